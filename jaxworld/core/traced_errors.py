"""Reports errors from code that may be compiled, where nothing can raise.

A bad value that is known raises at once. One that is traced turns the result into NaN. A lack of room is counted in
`state.overflow`, which is checked whenever a result returns to Python.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.masks import any_in_batch

SCRIPT_FAULT = 2**30  # a bit of `state.overflow`, which an ACS script sets if it cannot go on

_jitted_any_in_batch = jax.jit(any_in_batch)


def is_tracing() -> bool:
    """Returns whether the caller runs under `jit`, `grad` or `vmap`, even if only a closure holds a tracer."""
    with jax.extend.core.take_current_trace() as trace:
        return type(trace).__name__ != "EvalTrace"


def raise_if(is_bad: Bool[Array, ""], message: Callable[[], str]) -> None:
    """Raises if the flag is known to be set in some world. It is known under a `vmap` that no `jit` encloses."""
    any_bad = _jitted_any_in_batch(is_bad)
    if not isinstance(any_bad, jax.core.Tracer) and any_bad:
        raise JaxworldValueError(message())


def is_out_of_range(index: Any, count: int) -> Bool[Array, ""]:
    """Returns whether `index` is not in `range(count)`."""
    return (index < 0) | (index >= count)


def nan_where(is_bad: Bool[Array, ""], value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns NaN if the flag is set, and otherwise `value`."""
    return jnp.where(is_bad, jnp.nan, value)


def nan_state_where(is_bad: Bool[Array, ""], state: State) -> State:
    """Sets every position, yaw and reward to NaN if the flag is set."""
    entities = state.entities
    entities = entities.replace(position=nan_where(is_bad, entities.position), yaw=nan_where(is_bad, entities.yaw))
    return state.replace(entities=entities, reward=nan_where(is_bad, state.reward))


def add_overflows(first: Int[Array, ""], second: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the `state.overflow` that stands for two episodes."""
    return (first % SCRIPT_FAULT + second % SCRIPT_FAULT) | ((first | second) & SCRIPT_FAULT)


def check_overflow(world_name: str, overflow: Any) -> None:
    """Raises if any world ran out of room, or one of its scripts could not go on.

    Args:
        world_name: For the message.
        overflow: `state.overflow` of one state or a batch. If it is sharded over several processes, only this
            process's shards are read.
    """
    shards = getattr(overflow, "addressable_shards", None)
    local_counts = [overflow] if shards is None else [shard.data for shard in shards]
    dropped = max(int(np.max(np.asarray(counts), initial=0)) for counts in local_counts)
    if dropped >= SCRIPT_FAULT:
        raise JaxworldValueError(
            f"{world_name}: an ACS script never yields, recurses too deeply, or uses a cell beyond a world or global "
            'array. Its episode was ended. See "Limits" in docs/scenarios.md.'
        )
    if dropped:
        raise JaxworldValueError(
            f"{world_name}: {dropped:,} of one world's spawns, delayed effects or edits found no room, so it no longer "
            "follows its rules. Raise `slots` of that kind or rule, the option `slots` for ACS scripts, or "
            "`terrain.edit_chunks`; or, if the limit is "
            'meant, set `capped = true` beside it. See "Room" in docs/rules.md.'
        )
