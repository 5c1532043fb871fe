"""`jw.rollout`: steps a batch of worlds with a policy, in one compiled loop."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Int, PRNGKeyArray

from jaxworld.backend.chunks import map_worlds, worlds_in_chunk
from jaxworld.backend.jit_cache import jit_for
from jaxworld.backend.resources import require_device_memory, tree_bytes
from jaxworld.backend.sharding import BatchSharding, batch_sharding, committed_devices, map_shards, replicate_on_mesh
from jaxworld.core.action import Action
from jaxworld.core.checks import as_key, validate_state
from jaxworld.core.display import Shown
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow, is_tracing
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.masks import tree_where
from jaxworld.rollouts.policies import (
    call_state_function,
    check_action_sequence,
    check_carry,
    initial_carry,
    is_agent,
    select_action,
    wrap_policy,
    wrap_state_function,
)
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.validation import as_count

# Up to this length a scan is not split into blocks: storing so few carries costs less than recomputing them.
_MAX_UNBLOCKED_STEPS = 64

_ScanCarry = tuple[State, Any]  # one world's state, and its policy's carry
_ScanBody = Callable[[Any, Int[Array, ""]], tuple[Any, Any]]  # from a carry and a step number to a carry and an output


class _StatesAndRecords(NamedTuple):
    states: State
    records: Any


class RolloutResult(_StatesAndRecords, Shown):
    """What `jw.rollout` returns: the named tuple `(states, records)`, which a notebook shows as a video.

    Attributes:
        states: The state of each world after the last step, with a leading [batch] axis.
        records: What `record` returned after each step, with leading [steps, batch] axes. None without `record`.
    """

    # The action repeat, which sets the frame rate of a notebook's video. Copies and JAX's transformations drop it.
    repeat: int | None = None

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
    """Steps a batch of worlds with a policy, and records what you ask for after each step.

    The loop compiles itself, and also works under `jit`, `vmap` and `grad`. Under `grad`, memory grows with the square
    root of `steps`. A `policy` or `record` that is new or has changed is compiled again, unless it is a pytree in
    which only the arrays have changed. If `states` is sharded along the batch, each shard runs on its own device and
    the results are sharded in the same way.

    Args:
        world: The world, which the whole batch shares.
        states: The states to start from, with a leading [batch] axis, as `jax.vmap(world.reset)` gives them.
        policy: A function `policy(world, state, key) -> Action` of a single world; or an agent, which plays every
            player with that player's own view and carry; or an `Action` whose fields have shape [steps, batch].
        key: The random key for the policy. The worlds' own randomness comes from `states.key`.
        steps: The number of steps.
        repeat: The action repeat: the number of ticks in a step. The default is an agent's own `repeat`, or else 1.
        auto_reset: Whether a new episode starts, on a random level, once the final state of the last is recorded.
        record: A function `record(world, state)` of a single world, which returns any pytree. It is called after each
            step, and `state.reward` is then the sum over the step's ticks.

    Returns:
        The named tuple `(states, records)`: the last states, and the records with leading [steps, batch] axes.

    Raises:
        JaxworldError: If an argument is wrong, the result would not fit in memory, or a world overflows its capacity.
            Under `jit`, `vmap` or `grad` an overflow cannot raise, so check `states.overflow`.
    """
    if record is not None and not callable(record):
        raise JaxworldValueError(f"record must be a function of (world, state), not {type(record).__name__}")
    states = validate_state(world, states, batch=True)
    recorder = _StateRecorder(wrap_state_function(record, "record", world, abstract_state(states)))
    job = RolloutJob.create(world, states, policy, key, recorder, steps=steps, repeat=repeat, auto_reset=auto_reset)
    states, _, records = job.run()
    result = RolloutResult(states, records)
    if not is_tracing():
        result.repeat = job.repeat
    return result


def abstract_state(states: State) -> State:
    """Returns the shapes and dtypes of one state of a batch."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), states)


class StepRecorder(Protocol):
    """A pytree that says what a rollout keeps of each step."""

    def __call__(self, world: World, before: State, action: Action, after: State) -> Any:
        """Returns the record of one world's step. `after` is the state before any reset."""


class _StateRecorder(struct.PyTreeNode):
    """Records what a user's function returns for the state after each step."""

    function: JitArgument  # of None, to record nothing

    def __call__(self, world: World, before: State, action: Action, after: State) -> Any:
        return None if self.function.value is None else call_state_function(world, after, self.function, role="record")


class RolloutJob(struct.PyTreeNode):
    """The loop behind `jw.rollout` and `jw.collect`: their checked arguments, as a single argument of `jit`."""

    world: World
    states: State  # [batch, ...]
    carry: Any  # an agent's, [batch, ...]; None starts each world from the agent's `start()`
    policy: JitArgument
    recorder: StepRecorder
    key: PRNGKeyArray
    steps: int = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    auto_reset: bool = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        world: World,
        states: State,
        policy: Any,
        key: PRNGKeyArray,
        recorder: StepRecorder,
        *,
        steps: int,
        repeat: int | None,
        auto_reset: bool = True,
        carry: Any = None,
    ) -> "RolloutJob":
        """Checks a user's arguments, apart from `states`, which must come from `validate_state`."""
        batch = as_count(len(states.tick), "the batch size")
        steps = as_count(steps, "steps", least=0)
        repeat = as_count(getattr(policy, "repeat", 1) if repeat is None else repeat, "repeat")
        if isinstance(policy, Action):
            policy = check_action_sequence(policy, steps, batch)
        elif not (callable(policy) or is_agent(policy)):
            raise JaxworldValueError(f"policy must be a function, an agent or a jw.Action, not {type(policy).__name__}")
        if carry is not None:
            check_carry(carry, policy, world, batch)
        wrapped_policy = wrap_policy(policy, world, abstract_state(states))
        return cls(world, states, carry, wrapped_policy, recorder, as_key(key), steps, repeat, auto_reset)

    def run(self) -> tuple[State, Any, Any]:
        """Returns the last states, the policy's last carry, and the records with leading [steps, batch] axes."""
        split = batch_sharding(self.states, len(self.states.tick))
        if is_tracing():
            (states, carry), records = self.program(self, split)
            return states, carry, records

        job = self if split is None else replicate_on_mesh(self, split)
        _check_memory(job, split)
        (states, carry), records = job.program(job, split)
        check_overflow(self.world.label, states.overflow)
        return states, carry, records

    @property
    def program(self) -> Any:
        """The jitted function from a job and its sharding to the last states and carry, and the records."""
        return jit_for(self.world.origin, _run, 1)

    def batch_axes(self) -> "RolloutJob":
        """Returns a job whose leaves are the index of each array's batch axis, or -1 where it has none."""
        states, carry = jax.tree.map(lambda _: 0, (self.states, self.carry))
        axes = jax.tree.map(lambda _: -1, self).replace(states=states, carry=carry)
        if isinstance(self.policy.value, Action):
            return axes.replace(policy=jax.tree.map(lambda field: 1 if field.ndim else -1, self.policy))
        return axes

    def run_shard(self, offset: Int[Array, ""] | int) -> tuple[_ScanCarry, Any]:
        """Runs the worlds of one shard. `offset` is the index of its first world in the whole batch."""

        def prepare(index: Int[Array, ""], state: State, carry: Any) -> tuple[_ScanBody, _ScanCarry]:
            # A world's keys depend on its index in the whole batch, so sharding and chunking do not change results.
            body = functools.partial(self._step, index, jax.random.fold_in(self.key, offset + index))
            return body, (state, initial_carry(self.policy.value, self.world) if carry is None else carry)

        def run_first_step(row: tuple[Int[Array, ""], State, Any]) -> Any:
            body, first = prepare(*row)
            return body(first, jnp.int32(0))

        def run_world(row: tuple[Int[Array, ""], State, Any]) -> tuple[_ScanCarry, Any]:
            return scan_in_blocks(*prepare(*row), self.steps)

        rows = jnp.arange(len(self.states.tick), dtype=jnp.int32), self.states, self.carry
        return map_worlds(run_world, rows, worlds_in_chunk(run_first_step, rows))

    def _step(
        self, index: Int[Array, ""], key: PRNGKeyArray, carry: _ScanCarry, step: Int[Array, ""]
    ) -> tuple[_ScanCarry, Any]:
        """Takes one step in the world at `index` in the shard, and returns the next carry and the step's record."""
        world = self.world
        policy = self.policy.value
        state, policy_carry = carry
        if isinstance(policy, Action):
            action = jax.tree.map(lambda field: field[step, index] if field.ndim else field, policy)
        else:
            action, policy_carry = select_action(policy, world, state, policy_carry, jax.random.fold_in(key, step))

        result = transition(world, state, action, self.repeat, AutoReset() if self.auto_reset else None)
        if self.auto_reset:
            policy_carry = tree_where(result.before_reset.ended, initial_carry(policy, world), policy_carry)
        return (result.state, policy_carry), self.recorder(world, state, action, result.before_reset)


def _run(job: RolloutJob, split: BatchSharding | None) -> tuple[_ScanCarry, Any]:
    if split is None:
        return job.run_shard(0)
    return map_shards(RolloutJob.run_shard, job, job.batch_axes(), split, len(job.states.tick))


def _check_memory(job: RolloutJob, split: BatchSharding | None) -> None:
    """Raises unless the devices have memory for two copies of the result."""
    leaves, treedef = jax.tree.flatten(job)
    needed_bytes = 2 * _result_bytes(treedef, tuple(map(jax.typeof, leaves)), split)
    require_device_memory(
        needed_bytes if split is None else int(needed_bytes * split.share_of_one_memory),
        f"this rollout of {len(job.states.tick):,} worlds",
        "Use fewer worlds or steps, or record less.",
        committed_devices(job.states) if split is None else split.local_devices,
    )


@functools.lru_cache(16)  # `eval_shape` takes as long as a short rollout
def _result_bytes(treedef: PyTreeDef, avals: tuple[Any, ...], split: BatchSharding | None) -> int:
    job = treedef.unflatten(avals)
    return tree_bytes(job.program.eval_shape(job, split))


def scan_in_blocks(body: _ScanBody, carry: Any, steps: int) -> Any:
    """Computes `lax.scan(body, carry, arange(steps))`, with a backward pass whose memory grows as `sqrt(steps)`.

    This is two-level gradient checkpointing. The backward pass stores only the first carry of each block of steps, and
    recomputes the block from it.
    """
    body = jax.checkpoint(body, prevent_cse=False)
    if steps <= _MAX_UNBLOCKED_STEPS:
        return lax.scan(body, carry, jnp.arange(steps))
    block_size = _choose_block_size(steps)
    num_blocks = math.ceil(steps / block_size)

    def padded_body(carry: Any, step: Int[Array, ""]) -> tuple[Any, Any]:
        # The last block is padded with steps that change nothing. A shorter scan for it would compile the body twice.
        next_carry, output = body(carry, jnp.minimum(step, steps - 1))
        return jax.tree.map(lambda new, old: jnp.where(step < steps, new, old), next_carry, carry), output

    def run_block(carry: Any, block_steps: Int[Array, " block_size"]) -> tuple[Any, Any]:
        return lax.scan(padded_body if steps % block_size else body, carry, block_steps)

    steps_by_block = jnp.arange(num_blocks * block_size).reshape(num_blocks, block_size)
    carry, outputs = lax.scan(jax.checkpoint(run_block, prevent_cse=False), carry, steps_by_block)
    return carry, jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:steps], outputs)


def _choose_block_size(steps: int) -> int:
    """Returns a size near the square root of `steps`, preferring one that divides it and so needs no padding."""
    root = math.isqrt(steps)
    return min(range(root // 2, 2 * root), key=lambda size: (steps % size > 0, abs(size - root)))
