"""Many worlds for many steps: the fast path."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from jaxworld.core.action import Action
from jaxworld.core.arrays import if_anywhere, select
from jaxworld.core.checks import as_count, as_key, check_state
from jaxworld.core.errors import JaxworldError
from jaxworld.core.memory import tree_bytes
from jaxworld.core.policies import Held, check_script, choose, is_agent, start
from jaxworld.core.rematerialising import scan_in_blocks
from jaxworld.core.sharding import split_of, spread_shards
from jaxworld.core.showing import Shown
from jaxworld.core.sketching import calls, is_sketching, sketching, stand_in
from jaxworld.core.spreading import frames_in_chunk, in_chunks, is_tracing, spread, worlds_in_chunk
from jaxworld.core.state import State
from jaxworld.core.world import World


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
    A new `policy` or `record` function compiles again, so define them once.
    """
    check_state(world, states, batch=True)
    batch, steps = as_count(len(states.tick), "the batch size"), as_count(steps, "steps", least=0)
    repeat = as_count(getattr(policy, "repeat", 1) if repeat is None else repeat, "repeat")
    if isinstance(policy, Action):
        policy = check_script(policy, steps, batch)
    elif not (callable(policy) or is_agent(policy)):
        raise JaxworldError(f"policy must be a function, an agent or a jw.Action, not {type(policy).__name__}")
    if record is not None and not callable(record):
        raise JaxworldError(f"record must be a function of (world, state), not {type(record).__name__}")
    job = _Job(world, states, Held.of(policy), Held.of(record), as_key(key), steps, repeat, auto_reset, is_tracing())
    job, chunk = _fitted(job)
    if split := split_of(states, batch):
        return RolloutResult(*spread_shards(job, job.batch_axes(), split, batch, chunk))
    result = RolloutResult(*spread(job, batch, chunk))
    result.job = None if job.in_blocks else job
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
    in_blocks: bool = struct.field(pytree_node=False)  # it may be differentiated, so it must be able to forget
    films: bool = struct.field(pytree_node=False, default=False)  # the record draws
    first: Int[Array, ""] | None = None  # the place in the whole batch of a shard's first world

    def batch_axes(self) -> "_Job":
        """Which axis of each leaf is the batch, or -1."""
        axes = jax.tree.map(lambda _: -1, self).replace(states=jax.tree.map(lambda _: 0, self.states))
        if isinstance(self.policy.value, Action):
            return axes.replace(policy=jax.tree.map(lambda field: 1 if field.ndim else -1, self.policy))
        return axes

    def again(self, worlds: int, steps: int, record: Callable[[World, State], Any]) -> Any:
        """Other records of the first worlds' first steps."""
        states = jax.tree.map(lambda field: field[:worlds], self.states)
        job, chunk = _fitted(self.replace(states=states, steps=min(steps, self.steps), record=Held.of(record)))
        return spread(job, len(states.tick), chunk)[1]

    def __call__(self, index: Int[Array, ""]) -> tuple[State, Any]:
        """One world's rollout. Its keys follow from its place in the batch, not from how the batch is cut."""
        world, policy, record = self.world, self.policy.value, self.record.value
        world_key = jax.random.fold_in(self.key, index if self.first is None else self.first + index)
        first_carry = start(policy, world)
        if self.films and not self.in_blocks:  # so that it reads each frame while that is in the cache
            record = in_chunks(record, frames_in_chunk(world.resolution))

        def advance(carry: tuple[State, Any, Any], step: Int[Array, ""]) -> tuple[tuple[State, Any, Any], Any]:
            state, memory, spare = carry
            if isinstance(policy, Action):
                action = jax.tree.map(lambda field: field[step, index] if field.ndim else field, policy)
            else:
                action, memory = choose(policy, world, state, memory, jax.random.fold_in(world_key, step))
            state = hold_action(world, state, action, self.repeat)
            recorded = None if record is None else record(world, state)
            if self.auto_reset:
                memory = select(state.ended, first_carry, memory)
                state, spare = (spare or _Spare.none(state)).replace_if_ended(world, state)
            return (state, memory, None if self.in_blocks else spare), recorded

        state = jax.tree.map(lambda field: jnp.asarray(field)[index], self.states)
        if self.in_blocks:  # a backward pass would store each step's spare
            (state, *_), records = scan_in_blocks(advance, (state, first_carry, None), self.steps)
        else:
            first: Any = state, first_carry, _Spare.none(state) if self.auto_reset else None
            (state, *_), records = lax.scan(advance, first, jnp.arange(self.steps))
        return state, records


def hold_action(world: World, state: State, action: Action, ticks: int) -> State:
    """Several ticks of one action. The reward is their sum."""

    def tick(state: State, _: None) -> tuple[State, None]:
        after = world.step(state, action)
        return after.replace(reward=state.reward + after.reward), None

    return lax.scan(tick, state.replace(reward=jnp.zeros_like(state.reward)), length=ticks)[0]


class _Spare(NamedTuple):
    """The first state of a world's next episode, made ahead. A reset costs the same for one world as for a chunk."""

    state: State
    after: UInt32[Array, " words"]  # the key of the episode that it follows

    @classmethod
    def none(cls, state: State) -> "_Spare":
        return cls(state, ~jax.random.key_data(state.key))

    def replace_if_ended(self, world: World, state: State) -> tuple[State, "_Spare"]:
        """The next episode's key comes from the last one's, so episodes differ however the steps are cut."""
        own = jax.random.key_data(state.key)

        def renew(_: _Spare) -> _Spare:
            key = jax.random.split(state.key)[1]
            return _Spare(stand_in("reset", state, world, key) if is_sketching() else world.reset(key), own)

        spare = if_anywhere(state.ended & jnp.any(self.after != own), renew, self)
        return if_anywhere(state.ended, lambda state: select(state.ended, spare.state, state), state), spare


def _fitted(job: _Job) -> tuple[_Job, int]:
    """The job that knows whether its record draws, and the worlds in a chunk."""
    state = jax.tree.map(lambda field: jax.ShapeDtypeStruct(field.shape[1:], field.dtype), job.states)
    policy = Held.of(None) if isinstance(job.policy.value, Action) else job.policy
    looks, films = (bool(one.size) for one in _draws.eval_shape(job.world, state, policy, job.record, job.key))
    pixels = math.prod(job.world.resolution) * (job.world.players if looks else films)
    return job.replace(films=films), worlds_in_chunk(tree_bytes(state), pixels)


@jax.jit
def _draws(world: World, state: State, policy: Held, record: Held, key: PRNGKeyArray) -> list[Array]:
    """Whether the policy draws a frame, and whether the record does. Each answer is a size, so `jit` remembers it."""
    uses = (
        (policy, lambda: choose(policy.value, world, state, start(policy.value, world), key)),
        (record, lambda: record.value(world, state)),
    )
    with sketching():
        sketches = [() if held.value is None else jax.make_jaxpr(use)() for held, use in uses]
    return [jnp.zeros(int(calls(one, "render") or calls(one, "smooth"))) for one in sketches]
