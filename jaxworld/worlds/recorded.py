"""The world in which a recording was made, and what its states look like there."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, warn
from jaxworld.ops.trees import in_batches
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS
from jaxworld.worlds.make import make
from jaxworld.worlds.recorded_files import places_of

_ROWS = 64  # in one call


def is_from_first_release(about: Mapping[str, Any]) -> bool:
    """jaxworld 0.1 noted no parameters, and gave all that rules spawn the same room."""
    return "params" not in about


def first_release_options(about: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `jw.make` that give the states of a recording their shape, besides those that it notes."""
    is_own = str(about.get("source")).casefold().endswith(".toml")
    return {"slots": DEFAULT_SLOTS} if is_own and is_from_first_release(about) else {}


def recorded_world(about: Mapping[str, Any], path: object, **changes: Any) -> World:
    """The world whose states the recording at `path` holds, with its own parameters. `changes` are for `jw.make`."""
    source, options = about.get("state_of", about.get("source")), about.get("options", {})
    if not isinstance(source, str) or not isinstance(options, dict):
        raise JaxworldValueError(
            f"{path}: this recording names no world, so its states have no terrain. Use jaxworld record."
        )
    fingerprint, folder = str(about.get("fingerprint", "")), Path(str(path))
    options = first_release_options(about) | options
    if is_from_first_release(about):  # it loaded a task with rules whatever else that had
        options.setdefault("ignore_scripts", True)
    if isinstance(iwad := options.get("iwad"), str):
        options["iwad"] = next(iter(places_of(iwad, fingerprint, folder)), str(iwad))
    if not (places := places_of(source, fingerprint, folder)):
        raise JaxworldValueError(
            f"{path}: it was recorded in {source}, which is not here. Put that file beside the recording, or in the "
            "working directory."
        )
    try:
        for place in places:
            if is_same := (world := make(place, **options)).origin == fingerprint.partition("+")[0]:
                break
        world = make(place, **options | changes) if changes else world
    except JaxworldError as error:
        raise JaxworldValueError(f"{path}: the world of this recording cannot be made: {error}") from None
    if not changes and tuple(about.get("kinds", world.kinds.names)) != world.kinds.names:
        raise JaxworldValueError(f"{path}: {source} has other kinds now than when this was recorded. Record it again.")
    if fingerprint and not is_same and "model" not in about:
        message = f"{path}: {source} is not the world that this was recorded in; its fingerprint was {fingerprint}."
        if not is_from_first_release(about):
            raise JaxworldValueError(f"{message} Restore its files, or record it again.")
        warn(message)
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
