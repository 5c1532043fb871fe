"""Builds a recording's `about`: the metadata that says how it was made.

It holds everything that decides the episodes, so that a recording is resumed only with the same settings. It names no
folder of the user's machine, so that it can be shared.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.core.world import World
from jaxworld.ops.trees import hash_leaves, is_pytree
from jaxworld.worlds.recorded import is_from_first_release
from jaxworld.worlds.recorded_files import FILE_OPTIONS, remember_option_files, shareable_source

_MAX_LISTED_VALUES = 16  # a parameter with more values than this is noted by its digest
# A recording from jaxworld 0.1 has none of these keys.
_NEWER_KEYS = ("params", "view", "player_digest", "state_of", "episode")
# Options of `jw.make` that do not change what happens in an episode.
_NEUTRAL_OPTIONS = ("slots", "ignore_scripts")


def describe_world(world: World, source: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the "source" and the "options" that make the world again, from those that `jw.make` was given."""
    noted = json.loads(world.options)
    if "resolution" in options:
        noted["resolution"] = world.resolution
    remember_option_files(options, noted, world.origin)
    return {"source": shareable_source(source, world.origin), "options": dict(sorted(noted.items()))}


def describe_params(world: World) -> dict[str, Any]:
    """Returns each of the world's parameters as numbers for JSON, or as a digest if it is large or not finite."""
    described = {}
    for name, value in world.params.items():
        array = np.asarray(value)
        is_listed = array.size <= _MAX_LISTED_VALUES and np.isfinite(array).all()
        described[name] = array.tolist() if is_listed else _digest([array])
    return described


def describe_player(player: Any) -> dict[str, Any]:
    """Returns a digest of an agent's weights, if it has any. Its name is not enough, as that stays while it trains."""
    arrays = [leaf for leaf in jax.tree.leaves(player) if hasattr(leaf, "dtype")] if is_pytree(player) else []
    return {"player_digest": _digest(arrays)} if arrays else {}


def reconcile(about: dict[str, Any], stored: Mapping[str, Any] | None, from_world_object: bool) -> dict[str, Any]:
    """Rewords `about` to match an existing recording's, wherever the two mean the same.

    The writer refuses to resume if they differ at all, so only real differences may remain.

    Args:
        about: The metadata of the present call.
        stored: The metadata of the recording that is being resumed, or None for a new one.
        from_world_object: Whether the present call was given a `World`, which knows less than a source does.
    """
    if stored is None:
        return about
    is_old = is_from_first_release(stored)
    absent_keys = [key for key in _NEWER_KEYS if key not in stored] if is_old else []
    absent_keys += [] if "dynamics" in stored else ["dynamics"]  # which the fingerprint decides anyway
    about = {key: value for key, value in about.items() if key not in absent_keys}
    if from_world_object and "view" in stored:
        about["view"] = stored["view"]

    # With equal fingerprints it is the same world, even if its files have moved.
    if about["fingerprint"] == stored.get("fingerprint"):
        if is_old or "state_of" not in about:
            about["source"] = stored["source"]
        stored_options = dict(stored.get("options", {}))
        for name in about["options"].keys() & stored_options.keys() & FILE_OPTIONS:
            about["options"] = about["options"] | {name: stored_options[name]}
        if is_old and (from_world_object or _effective_options(stored_options) == _effective_options(about["options"])):
            about["options"] = stored_options

    # Version 0.1 noted an agent's whole path.
    if is_old and Path(about["player"]).name == Path(str(stored.get("player"))).name:
        about["player"] = stored["player"]
    return about


def _digest(arrays: list[Any]) -> str:
    return hash_leaves(arrays)[:16]


def _effective_options(options: Mapping[str, Any]) -> str:
    """Returns the options that change an episode, as JSON, in which a tuple equals a list."""
    return json.dumps({name: value for name, value in options.items() if name not in _NEUTRAL_OPTIONS}, sort_keys=True)
