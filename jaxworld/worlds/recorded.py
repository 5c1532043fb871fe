"""The world in which a recording was made, and what its states look like there."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from jaxtyping import Array

from jaxworld.backend import cache
from jaxworld.core.errors import JaxworldError, warn
from jaxworld.core.state import State
from jaxworld.core.trees import in_batches
from jaxworld.core.world import World
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.capacity import DEFAULT_SLOTS
from jaxworld.worlds.catalogue import GAMES, find_entry
from jaxworld.worlds.files import SCENARIO_PREFIX, shareable_path
from jaxworld.worlds.making import make

_ROWS = 64  # in one call


def shareable_source(written: str, fingerprint: str) -> str:
    """A world or a game as a recording names it. Where its file lies is noted in the user's cache, and only there."""
    if not _is_file(written):
        return written
    kept = shareable_path(written)
    if os.path.isfile(path := os.path.abspath(os.path.expanduser(written))):  # noqa: PTH100, PTH111, PTH113 (never raise)
        cache.write(_note_name(kept, fingerprint), os.fsencode(path))
    return kept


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
        raise JaxworldError(
            f"{path}: this recording names no world, so its states have no terrain. Use jaxworld record."
        )
    fingerprint, folder = str(about.get("fingerprint", "")), Path(str(path))
    options = first_release_options(about) | options
    if is_from_first_release(about):  # it loaded a task with rules whatever else that had
        options.setdefault("ignore_scripts", True)
    if isinstance(iwad := options.get("iwad"), str):
        options["iwad"] = next(_places(iwad, fingerprint, folder), iwad)
    if not (places := list(dict.fromkeys(_places(source, fingerprint, folder)))):
        raise JaxworldError(
            f"{path}: it was recorded in {source}, which is not here. Put that file beside the recording, or in the "
            "working directory."
        )
    try:
        for place in places:
            if is_same := (world := make(place, **options)).origin == fingerprint.partition("+")[0]:
                break
        world = make(place, **options | changes) if changes else world
    except JaxworldError as error:
        raise JaxworldError(f"{path}: the world of this recording cannot be made: {error}") from None
    if not changes and tuple(about.get("kinds", world.kinds.names)) != world.kinds.names:
        raise JaxworldError(f"{path}: {source} has other kinds now than when this was recorded. Record it again.")
    if fingerprint and not is_same and "model" not in about:
        message = f"{path}: {source} is not the world that this was recorded in; its fingerprint was {fingerprint}."
        if not is_from_first_release(about):
            raise JaxworldError(f"{message} Restore its files, or record it again.")
        warn(message)
    return world


def _is_file(written: str) -> bool:
    if written in GAMES or written.casefold().startswith(SCENARIO_PREFIX):
        return False
    try:
        return not find_entry(written).built_in
    except JaxworldError:
        return True


def _note_name(kept: str, fingerprint: str) -> str:
    return hashlib.sha256(os.fsencode(f"{fingerprint.partition('+')[0]} {kept}")).hexdigest() + ".place"


def _places(written: str, fingerprint: str, recording: Path) -> Iterator[str]:
    """Where a file that a recording names may be: as noted on this machine, here, or round the recording."""
    if not _is_file(written):
        yield written
        return
    noted = cache.read(_note_name(written, fingerprint))
    folders = [Path(), recording.absolute(), *recording.absolute().parents]
    places = [os.fsdecode(noted or b""), written, *(str(folder / shareable_path(written)) for folder in folders)]
    yield from filter(os.path.isfile, places)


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
