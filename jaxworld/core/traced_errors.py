"""What can go wrong inside a compiled program, where nothing can raise.

A value that is known raises at once. One that is traced spoils its result with NaN. A lack of room is counted in
`state.overflow`, which whatever returns to Python checks.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.masks import any_in_batch

_anywhere = jax.jit(any_in_batch)


def is_tracing() -> bool:
    """Whether the caller is under `jit`, `grad` or `vmap`, even if only a closure holds a tracer."""
    with jax.extend.core.take_current_trace() as trace:
        return type(trace).__name__ != "EvalTrace"


def refuse_where(is_bad: Bool[Array, ""], message: Callable[[], str]) -> None:
    """Raises if the flag is known to be set in some world, as it is under a `vmap` that no `jit` encloses."""
    found = _anywhere(is_bad)
    if not isinstance(found, jax.core.Tracer) and found:
        raise JaxworldValueError(message())


def is_outside(index: Any, count: int) -> Bool[Array, ""]:
    return (index < 0) | (index >= count)


def nan_where(is_bad: Bool[Array, ""], value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(is_bad, jnp.nan, value)


def spoiled_where(is_bad: Bool[Array, ""], state: State) -> State:
    """With NaN for every position, yaw and reward."""
    entities = state.entities
    entities = entities.replace(position=nan_where(is_bad, entities.position), yaw=nan_where(is_bad, entities.yaw))
    return state.replace(entities=entities, reward=nan_where(is_bad, state.reward))


def require_room(world_name: str, overflow: Any) -> None:
    """`overflow` holds the counts of some states. Of an array that other processes share, this one's part is read."""
    shards = getattr(overflow, "addressable_shards", None)
    parts = [overflow] if shards is None else [shard.data for shard in shards]
    if lost := max(int(np.max(np.asarray(part), initial=0)) for part in parts):
        raise JaxworldValueError(
            f"{world_name}: {lost:,} of one world's spawns, delayed effects or edits found no room, so it no longer "
            "follows its rules. Raise `slots` of that kind or rule, or `terrain.edit_chunks`; or, if the limit is "
            'meant, set `capped = true` beside it. See "Room" in docs/rules.md.'
        )
