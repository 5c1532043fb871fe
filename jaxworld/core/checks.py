"""Validation of the arguments that users pass in. It adds nothing to a compiled program."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxworld.backend.forking import require_threads
from jaxworld.backend.keys import is_key
from jaxworld.core.action import Action
from jaxworld.core.stage import declared_attributes, declared_events
from jaxworld.core.state import Entities, State
from jaxworld.core.state_migration import migrate_state
from jaxworld.core.traced_errors import is_out_of_range, raise_if
from jaxworld.core.variants import differ_only_in_stages
from jaxworld.errors import JaxworldValueError, join_names

if TYPE_CHECKING:
    from jaxworld.core.world import World

_RAW_KEY_SHAPES = ((2,), (4,))  # of the uint32 keys from jax.random.PRNGKey, depending on the generator


def as_key(key: Any) -> PRNGKeyArray:
    """Returns one typed key, given a typed key or a raw uint32 one."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.shape in _RAW_KEY_SHAPES:
        key = jax.random.wrap_key_data(key)
    if not (is_key(key) and key.shape == ()):
        actual = f"an array of shape {key.shape}" if hasattr(key, "shape") else repr(key)
        raise JaxworldValueError(
            f"expected one key, such as jax.random.key(0), not {actual}. For a batch, use jax.vmap."
        )
    return key


def check_index(index: Any, count: int, what: str) -> None:
    """Raises unless `0 <= index < count`.

    Under `jit` the index is unknown and always passes, so the caller must also turn its result into NaN.
    """
    numbering = f"they are numbered from 0 to {count - 1}"
    if isinstance(index, jax.core.Tracer):
        raise_if(is_out_of_range(index, count), lambda: f"the batch has a {what} that does not exist: {numbering}")
    elif np.ndim(index) or not 0 <= index < count or index % 1:
        raise JaxworldValueError(f"there is no {what} {index}: {numbering}")


def check_action(action: Any) -> Action:
    """Returns `action`, or raises if it is not an `Action`."""
    if not isinstance(action, Action):
        raise JaxworldValueError(f"step takes a jw.Action, such as jw.Action(forward=1.0), not {type(action).__name__}")
    return action


def check_runtime(world: World) -> None:
    """Raises if this process was forked after JAX started, or JAX's precision is not the one that made the world."""
    require_threads()
    world_dtype = jnp.result_type(world.kinds.radius)
    current_dtype = jnp.result_type(float)
    if world_dtype != current_dtype:
        raise JaxworldValueError(
            f"{world.label} was made in {world_dtype}, and JAX now computes in {current_dtype}. "
            "Set jax_enable_x64 before jw.make."
        )


def validate_state(world: World, state: Any, memory: bool = True, batch: bool = False) -> State:
    """Checks that a state belongs to a world, and returns it in the form that stages expect.

    Args:
        world: The world that is to use the state.
        state: What the user passed.
        memory: Whether the state must also have the memory and the attributes of the world's current stages.
        batch: Whether to expect one leading batch axis instead of none.

    Returns:
        The state with a typed key and with all of the world's entity slots.
    """
    check_runtime(world)
    if not isinstance(state, State):
        raise JaxworldValueError(f"expected a State from world.reset, not {type(state).__name__}")
    _check_fingerprint(world, state)
    _check_shapes(state, batch)
    if memory:
        _check_fits_stages(world, state)
    _check_precision(world, state)
    if not is_key(state.key):
        state = state.replace(key=_wrap_raw_key(state.key, jnp.shape(state.tick)))
    return migrate_state(world, state)


def _check_fingerprint(world: World, state: State) -> None:
    if state.fingerprint == world.origin:
        return
    if differ_only_in_stages(state.fingerprint, world.origin):
        raise JaxworldValueError(
            f"this is the {world.dynamics} {world.name}, and the state is from a version of it with other stages. "
            "Call world.adopt(state)."
        )
    raise JaxworldValueError(
        f"this state is from another world: its fingerprint is {state.fingerprint}, and that of {world.label} is "
        f"{world.origin}. Make the world with the same source, options and version of jaxworld."
    )


def _check_shapes(state: State, batch: bool) -> None:
    batch_shape = jnp.shape(state.tick)
    if batch and len(batch_shape) != 1:
        raise JaxworldValueError(
            f"expected a batch of states along one axis, as jax.vmap(world.reset) makes, not shape {batch_shape}"
        )
    if not batch and batch_shape:
        raise JaxworldValueError(f"expected one state, not a batch of shape {batch_shape}. Use jax.vmap or jw.rollout.")

    slots = jnp.shape(state.entities.id)[len(batch_shape) :]
    for field in dataclasses.fields(Entities):
        if field.name == "attributes":
            continue
        components = (3,) if field.name in ("position", "velocity") else ()
        expected = (*batch_shape, *slots, *components)
        actual = jnp.shape(getattr(state.entities, field.name))
        if actual != expected:
            raise JaxworldValueError(f"state.entities.{field.name} has shape {actual}; it must have shape {expected}")


def _check_fits_stages(world: World, state: State) -> None:
    stages_with_memory = {name for name, stage in world.stages.items() if hasattr(stage, "init")}
    if mismatched := stages_with_memory ^ state.memory.keys():
        raise JaxworldValueError(
            f"this state was made with other stages ({join_names(sorted(mismatched))}). Call world.adopt(state)."
        )
    if missing := declared_attributes(world.stages).keys() - state.entities.attributes.keys():
        raise JaxworldValueError(
            f"this state lacks attributes that a stage adds ({join_names(sorted(missing))}). Call world.adopt(state)."
        )
    if missing := declared_events(world.stages).keys() - state.events.keys():
        raise JaxworldValueError(
            f"this state lacks events that a stage adds ({join_names(sorted(missing))}). Call world.adopt(state)."
        )


def _check_precision(world: World, state: State) -> None:
    state_dtype = state.entities.position.dtype
    current_dtype = jnp.result_type(float)
    if state_dtype != current_dtype:
        raise JaxworldValueError(
            f"this state is in {state_dtype}, and {world.label} is in {current_dtype}. "
            "Give jax_enable_x64 the setting under which the state was made."
        )


def _wrap_raw_key(key: Any, batch_shape: tuple[int, ...]) -> PRNGKeyArray:
    is_uint32 = getattr(key, "dtype", None) == jnp.uint32
    if not is_uint32 or key.shape[:-1] != batch_shape or key.shape[-1:] not in _RAW_KEY_SHAPES:
        raise JaxworldValueError(f"state.key must be a key such as jax.random.key(0), not {key!r:.60}")
    return jax.random.wrap_key_data(key)
