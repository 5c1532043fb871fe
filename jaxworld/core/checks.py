"""Checks of what users pass in. They cost nothing in a compiled program."""

from __future__ import annotations

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxworld.backend.forking import require_threads
from jaxworld.backend.keys import is_key
from jaxworld.core.action import Action
from jaxworld.core.state import Entities, State
from jaxworld.core.state_migration import widened
from jaxworld.core.traced_errors import is_outside, refuse_where
from jaxworld.errors import JaxworldValueError, listing, suggestion
from jaxworld.ops.trees import is_pytree
from jaxworld.validation import as_count

if TYPE_CHECKING:
    from jaxworld.core.world import World


_KEY_SHAPES = ((2,), (4,))  # of JAX's older keys, by generator


def as_key(key: Any) -> PRNGKeyArray:
    """One typed key, from either of JAX's two forms."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.shape in _KEY_SHAPES:
        key = jax.random.wrap_key_data(key)
    if not (is_key(key) and key.shape == ()):
        found = f"an array of shape {key.shape}" if hasattr(key, "shape") else repr(key)
        raise JaxworldValueError(
            f"expected one key, such as jax.random.key(0), not {found}. For a batch, use jax.vmap."
        )
    return key


def check_index(index: Any, count: int, what: str) -> None:
    """One that is traced can pass, so its caller also spoils the result."""
    numbering = f"they are numbered from 0 to {count - 1}"
    if isinstance(index, jax.core.Tracer):
        refuse_where(is_outside(index, count), lambda: f"the batch has a {what} that does not exist: {numbering}")
    elif np.ndim(index) or not 0 <= index < count or index % 1:
        raise JaxworldValueError(f"there is no {what} {index}: {numbering}")


def check_modes(world: World) -> None:
    require_threads()
    made, now = jnp.result_type(world.kinds.radius), jnp.result_type(float)
    if made != now:
        raise JaxworldValueError(
            f"{world.name} was made in {made}, and JAX now computes in {now}. Set jax_enable_x64 before jw.make."
        )


def checked_state(world: World, state: Any, memory: bool = True, batch: bool = False) -> State:
    """The state as the stages take it: with a typed key, and with all of the world's slots."""
    check_modes(world)
    if not isinstance(state, State):
        raise JaxworldValueError(f"expected a State from world.reset, not {type(state).__name__}")
    if state.fingerprint != world.origin:
        raise JaxworldValueError(
            f"this state is from another world: its fingerprint is {state.fingerprint}, and that of {world.name} is "
            f"{world.origin}. Make the world with the same source, options and version of jaxworld."
        )
    lead = jnp.shape(state.tick)
    if len(lead) != batch:
        raise JaxworldValueError(
            f"expected a batch of states along one axis, as jax.vmap(world.reset) makes, not shape {lead}"
            if batch
            else f"expected one state, not a batch of shape {lead}. Use jax.vmap or jw.rollout."
        )
    slots = jnp.shape(state.entities.id)[len(lead) :]
    for field in dataclasses.fields(Entities):
        wanted = (*lead, *slots, *((3,) if field.name in ("position", "velocity") else ()))
        if field.name != "attributes" and (shape := jnp.shape(getattr(state.entities, field.name))) != wanted:
            raise JaxworldValueError(f"state.entities.{field.name} has shape {shape}; it must have shape {wanted}")
    remembering = {name for name, stage in world.stages.items() if hasattr(stage, "init")}
    if memory and (odd := remembering ^ state.memory.keys()):
        raise JaxworldValueError(
            f"this state was made with other stages ({listing(sorted(odd))}). Call world.adopt(state)."
        )
    if (own := state.entities.position.dtype) != (wanted_dtype := jnp.result_type(float)):
        raise JaxworldValueError(
            f"this state is in {own}, and {world.name} is in {wanted_dtype}. "
            "Give jax_enable_x64 the setting under which the state was made."
        )
    if not is_key(state.key):
        state = state.replace(key=_typed_key(state.key, lead))
    return widened(world, state)


def _typed_key(key: Any, lead: tuple[int, ...]) -> PRNGKeyArray:
    if getattr(key, "dtype", None) != jnp.uint32 or key.shape[:-1] != lead or key.shape[-1:] not in _KEY_SHAPES:
        raise JaxworldValueError(f"state.key must be a key such as jax.random.key(0), not {key!r:.60}")
    return jax.random.wrap_key_data(key)


def check_action(action: Any) -> Action:
    if not isinstance(action, Action):
        raise JaxworldValueError(f"step takes a jw.Action, such as jw.Action(forward=1.0), not {type(action).__name__}")
    return action


def check_new_stage(name: str, stage: Any) -> None:
    if not callable(stage) or not is_pytree(stage):
        raise JaxworldValueError(
            f"stage {name!r} must be a callable pytree, such as a flax.struct.dataclass with "
            f"__call__(self, world, state, action, key), not {type(stage).__name__}"
        )
    writes = getattr(stage, "writes", None)
    if not isinstance(writes, tuple | list):
        raise JaxworldValueError(
            f'stage {name!r} must declare a tuple of what it writes: writes = ("entities.velocity",)'
        )
    fields = [field.name for field in dataclasses.fields(State)]
    fields += [f"entities.{field.name}" for field in dataclasses.fields(Entities)]
    open_ended = ("entities.attributes.", "variables.", "memory.", "events.", "terrain.")
    for written in map(str, writes):
        if written not in fields and not written.startswith(open_ended):
            raise JaxworldValueError(
                f"stage {name!r} writes {written!r}, which is no field. {suggestion(written, fields)}"
            )
    if isinstance(period := getattr(stage, "period", 1), numbers.Number):
        as_count(period, f"the period of stage {name!r}")
