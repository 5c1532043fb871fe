"""Makes the world of a recording again, and renders the recorded states in it."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jaxtyping import Array

from jaxworld.core.state import State
from jaxworld.core.variants import differ_only_in_stages
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldValueError, warn
from jaxworld.ops.trees import map_in_batches
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import states_of
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS
from jaxworld.worlds.make import make
from jaxworld.worlds.recorded_files import candidate_paths, find_option_files

_BATCH_SIZE = 64  # rows of a recording in one call


def is_from_first_release(about: Mapping[str, Any]) -> bool:
    """Returns whether a recording's metadata is from jaxworld 0.1, which stored no parameters."""
    return "params" not in about


def first_release_options(about: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that `jw.make` needs, besides those stored, to give an old recording's states their shapes.

    jaxworld 0.1 gave every kind that rules spawn the same number of slots, where later versions estimate it.
    """
    is_world_file = str(about.get("source")).casefold().endswith(".toml")
    return {"slots": DEFAULT_SLOTS} if is_world_file and is_from_first_release(about) else {}


def make_recorded_world(about: Mapping[str, Any], path: object, **overrides: Any) -> World:
    """Makes the world whose states a recording holds. Its parameters are the world's defaults, not the recorded ones.

    Args:
        about: The recording's metadata.
        path: The recording's folder or URL, for messages and to find files beside it.
        **overrides: Options of `jw.make` that replace the recorded ones.
    """
    source = about.get("state_of", about.get("source"))
    options = about.get("options", {})
    if not isinstance(source, str) or not isinstance(options, dict):
        raise JaxworldValueError(
            f"{path}: this recording names no world, so its states have no terrain. Use jaxworld record."
        )
    fingerprint = str(about.get("fingerprint", ""))
    folder = Path(str(path))

    options = first_release_options(about) | options
    if is_from_first_release(about):  # 0.1 loaded any task that had rules, whatever else in it was not simulated
        options.setdefault("ignore_scripts", True)
    options = find_option_files(options, fingerprint, folder)

    candidates = candidate_paths(source, fingerprint, folder)
    if not candidates:
        raise JaxworldFileNotFoundError(
            f"{path}: it was recorded in {source}, which is not here. Put that file beside the recording, or in the "
            "working directory."
        )
    try:
        for candidate in candidates:
            world = make(candidate, **options)
            fingerprint_matches = world.origin == fingerprint.partition("+")[0]
            if fingerprint_matches:
                break
        if overrides:
            world = make(candidate, **options | overrides)
    except JaxworldError as error:
        raise error.with_prefix(f"{path}: the world of this recording cannot be made") from None

    if not overrides and tuple(about.get("kinds", world.kinds.names)) != world.kinds.names:
        raise JaxworldValueError(f"{path}: {source} has other kinds now than when this was recorded. Record it again.")
    is_from_a_model = "model" in about or differ_only_in_stages(fingerprint, world.origin)
    if fingerprint and not fingerprint_matches and not is_from_a_model:
        message = f"{path}: {source} is not the world that this was recorded in; its fingerprint was {fingerprint}."
        if not is_from_first_release(about):
            raise JaxworldValueError(f"{message} Restore its files, or record it again.")
        warn(message)
    return world


def render_recorded_states(world: World, like: State, states: Fields, names: tuple[str, ...]) -> Fields:
    """Renders the first player's view of recorded states.

    Args:
        world: The recording's world.
        like: Any state of that world, which supplies the structure and the fields that were not recorded.
        states: The `state/...` fields of an episode, with a row for each step.
        names: The channels of `Frame` to return, such as ("rgb", "depth").
    """
    return map_recorded_states(_channel_renderer(names), world, like, states)


def map_recorded_states(function: Callable[..., Any], world: World, like: State, states: Fields) -> Any:
    """Calls `function(world, like, rows)` on recorded states in batches of one size, and concatenates the results."""
    return map_in_batches(functools.partial(function, world, like), _BATCH_SIZE, states)


@functools.cache
def _channel_renderer(names: tuple[str, ...]) -> Callable[[World, State, Fields], dict[str, Array]]:
    def render_batch(world: World, like: State, fields: Fields) -> dict[str, Array]:
        def render(state: State) -> dict[str, Array]:
            frame = world.render(state)
            return {name: getattr(frame, name) for name in names}

        return jax.vmap(render)(states_of(fields, like))

    return jax.jit(render_batch)
