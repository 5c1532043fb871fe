"""The world in which a recording was made, and what its states look like there."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jaxtyping import Array

from jaxworld.core.errors import JaxworldError
from jaxworld.core.state import State
from jaxworld.core.trees import in_batches
from jaxworld.core.world import World
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.making import make

_ROWS = 64  # in one call


def recorded_world(about: Mapping[str, Any], path: object) -> World:
    """`about` is the recording's. Its states must still mean the same in the world that it names."""
    source, options = about.get("source"), about.get("options", {})
    if not isinstance(source, str) or not isinstance(options, dict):
        raise JaxworldError(
            f"{path}: this recording names no world, so its states have no terrain. Use jaxworld record."
        )
    try:
        world = make(source, **options)
    except JaxworldError as error:
        raise JaxworldError(f"{path}: the world of this recording cannot be made: {error}") from None
    if tuple(about.get("kinds", world.kinds.names)) != world.kinds.names:
        raise JaxworldError(f"{path}: {source} has other kinds now than when this was recorded. Record it again.")
    return world


def drawn_channels(world: World, like: State, states: Fields, names: tuple[str, ...]) -> Fields:
    """The named channels of the first player's frames, for the `state/...` fields of an episode."""
    return for_rows(_drawing(names), world, like, states)


def for_rows(program: Callable[..., Any], world: World, like: State, states: Fields) -> Any:
    return in_batches(functools.partial(program, world, like), _ROWS, states)


@functools.cache
def _drawing(names: tuple[str, ...]) -> Any:
    def draw(world: World, like: State, fields: Fields) -> dict[str, Array]:
        def channels(state: State) -> dict[str, Array]:
            frame = world.render(state)
            return {name: getattr(frame, name) for name in names}

        return jax.vmap(channels)(states_of(fields, like))

    return jax.jit(draw)
