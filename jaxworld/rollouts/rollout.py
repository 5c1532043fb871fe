"""Many worlds for many steps.

MERGED: A scan whose backward pass needs memory for only about the square root of its length."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Int, PRNGKeyArray

from jaxworld.backend.chunks import map_worlds, worlds_in_chunk
from jaxworld.backend.jit_cache import jit_for
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.backend.sharding import Split, local_devices_of, on_shards, split_of, within_reach
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key, checked_state
from jaxworld.core.display import Shown
from jaxworld.core.state import State
from jaxworld.core.traced_errors import is_tracing, require_room
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.masks import tree_where
from jaxworld.rollouts.policies import call_held, check_script, choose, hold_function, hold_policy, is_agent, start
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.rollouts.user_functions import Held
from jaxworld.validation import as_count

_Runner = tuple[State, Any]  # one world, and its agent's carry


class _Pair(NamedTuple):
    states: State
    records: Any


class RolloutResult(_Pair, Shown):
    """The last states and the records, as a named tuple that a notebook shows as a video."""

    job: "_Job | None" = None  # what made it; no transformation or copy keeps this

    def __getstate__(self) -> None:
        return None


def rollout(
    world: World,
    states: State,
    policy: Any,
    key: PRNGKeyArray,
    *,
    steps: int,
    repeat: int | None = None,
    auto_reset: bool = True,
    record: Callable[[World, State], Any] | None = None,
) -> RolloutResult:
    """Steps a batch of states, and returns the last ones and the records, shaped [steps, batch, ...].

    Args:
        policy: `policy(world, state, key) -> Action`, an agent, or an Action with fields of shape [steps, batch].
            An agent plays every player, each with its own view and carry.
        repeat: the ticks for which each action is held: 1 by default, or an agent's own `repeat`.
        auto_reset: start a new episode, on a random level, once the last state of the old one is recorded.
        record: `record(world, state)` after each step. It sees the reward summed over the step's ticks.

    States that `jax.sharding` has spread along the batch run where they are, and the results are spread alike.
    Under `jax.grad`, the memory grows with the square root of `steps`.
    A `policy` or `record` that is new or has changed compiles again, unless it is a pytree with new numbers.
    It raises if a world runs out of room. Under `jit`, `vmap` or `grad` it cannot, so read `states.overflow`.
    """
    states = checked_state(world, states, batch=True)
    batch, steps = as_count(len(states.tick), "the batch size"), as_count(steps, "steps", least=0)
    repeat = as_count(getattr(policy, "repeat", 1) if repeat is None else repeat, "repeat")
    if isinstance(policy, Action):
        policy = check_script(policy, steps, batch)
    elif not (callable(policy) or is_agent(policy)):
        raise JaxworldValueError(f"policy must be a function, an agent or a jw.Action, not {type(policy).__name__}")
    if record is not None and not callable(record):
        raise JaxworldValueError(f"record must be a function of (world, state), not {type(record).__name__}")
    one = jax.tree.map(lambda field: jax.ShapeDtypeStruct(field.shape[1:], field.dtype), states)
    held = hold_policy(policy, world, one), hold_function(record, world, one)
    job = _Job(world, states, *held, as_key(key), steps, repeat, auto_reset)
    split = split_of(states, batch)
    if is_tracing():
        return RolloutResult(*job.program(job, split))
    job = job if split is None else within_reach(job, split)
    leaves, structure = jax.tree.flatten(job)
    needed = 2 * _result_bytes(structure, tuple(map(jax.typeof, leaves)), split)
    require_device_memory(
        needed if split is None else int(needed * split.share_of_one_memory),
        f"this rollout of {batch:,} worlds",
        "Use fewer worlds or steps, or record less.",
        local_devices_of(states) if split is None else split.local_devices,
    )
    result = RolloutResult(*job.program(job, split))
    require_room(world.name, result.states.overflow)
    result.job = job if split is None else None
    return result


class _Job(struct.PyTreeNode):
    world: World
    states: State
    policy: Held
    record: Held
    key: PRNGKeyArray
    steps: int = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    auto_reset: bool = struct.field(pytree_node=False)

    @property
    def program(self) -> Any:
        return jit_for(self.world.origin, _run, 1)

    def batch_axes(self) -> "_Job":
        """Which axis of each leaf is the batch, or -1."""
        axes = jax.tree.map(lambda _: -1, self).replace(states=jax.tree.map(lambda _: 0, self.states))
        if isinstance(self.policy.value, Action):
            return axes.replace(policy=jax.tree.map(lambda field: 1 if field.ndim else -1, self.policy))
        return axes

    def again(self, worlds: int, steps: int, record: Callable[[World, State], Any]) -> Any:
        """Other records of the first worlds' first steps."""
        states = jax.tree.map(lambda field: field[:worlds], self.states)
        return self.program(self.replace(states=states, steps=min(steps, self.steps), record=Held.of(record)), None)[1]

    def run(self, first: Int[Array, ""] | int) -> tuple[State, Any]:
        """The rollout of a shard, whose first world has that place in the whole batch."""

        def begin(state: State) -> _Runner:
            return state, start(self.policy.value, self.world)

        def advancer(index: Int[Array, ""]) -> Callable[[_Runner, Int[Array, ""]], tuple[_Runner, Any]]:
            """A world's keys follow from its place in the batch, not from how the batch is cut."""
            return functools.partial(self._advance, index, jax.random.fold_in(self.key, first + index))

        def play(own: tuple[Int[Array, ""], State]) -> tuple[State, Any]:
            (state, _), records = scan_in_blocks(advancer(own[0]), begin(own[1]), self.steps)
            return state, records

        worlds = jnp.arange(len(self.states.tick), dtype=jnp.int32), self.states
        chunk = worlds_in_chunk(lambda own: advancer(own[0])(begin(own[1]), jnp.int32(0)), worlds)
        return map_worlds(play, worlds, chunk)

    def _advance(
        self, index: Int[Array, ""], key: PRNGKeyArray, runner: _Runner, step: Int[Array, ""]
    ) -> tuple[_Runner, Any]:
        """One world's step."""
        world, policy = self.world, self.policy.value
        state, carry = runner
        if isinstance(policy, Action):
            action = jax.tree.map(lambda field: field[step, index] if field.ndim else field, policy)
        else:
            action, carry = choose(policy, world, state, carry, jax.random.fold_in(key, step))
        last, state = transition(world, state, action, self.repeat, AutoReset() if self.auto_reset else None)
        if self.auto_reset:
            carry = tree_where(last.ended, start(policy, world), carry)
        return (state, carry), None if self.record.value is None else call_held(world, last, self.record)


@functools.lru_cache(16)  # asking `jit` for its trace takes as long as a short rollout
def _result_bytes(structure: PyTreeDef, avals: tuple[Any, ...], split: Split | None) -> int:
    job = structure.unflatten(avals)
    return tree_bytes(job.program.eval_shape(job, split))


def _run(job: _Job, split: Split | None) -> tuple[State, Any]:
    return job.run(0) if split is None else on_shards(_Job.run, job, job.batch_axes(), split, len(job.states.tick))


_ONE_BLOCK = 64  # steps; keeping so few states costs less than playing them again


def scan_in_blocks(advance: Callable[[Any, Int[Array, ""]], tuple[Any, Any]], carry: Any, steps: int) -> Any:
    """`lax.scan(advance, carry, arange(steps))`. A backward pass keeps each block's first carry, and plays it again."""
    advance = jax.checkpoint(advance, prevent_cse=False)
    if steps <= _ONE_BLOCK:
        return lax.scan(advance, carry, jnp.arange(steps))
    root = math.isqrt(steps)
    size = min(range(root // 2, 2 * root), key=lambda size: (steps % size > 0, abs(size - root)))
    blocks = -(-steps // size)

    def advance_unless_past(carry: Any, step: Int[Array, ""]) -> tuple[Any, Any]:
        """A second scan for the steps that are left over would compile the step twice."""
        after, output = advance(carry, jnp.minimum(step, steps - 1))
        return jax.tree.map(lambda new, old: jnp.where(step < steps, new, old), after, carry), output

    def run_block(carry: Any, numbers: Int[Array, " size"]) -> tuple[Any, Any]:
        return lax.scan(advance_unless_past if steps % size else advance, carry, numbers)

    numbers = jnp.arange(blocks * size).reshape(blocks, size)
    carry, outputs = lax.scan(jax.checkpoint(run_block, prevent_cse=False), carry, numbers)
    return carry, jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:steps], outputs)
