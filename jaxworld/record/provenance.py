"""What a recording says of where it comes from. It names no folder, and all that decides its episodes."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.backend.keys import without_key
from jaxworld.core.world import World
from jaxworld.ops.trees import is_pytree
from jaxworld.worlds.recorded import is_from_first_release
from jaxworld.worlds.recorded_files import shareable_source

_MAX_LISTED = 16  # numbers of a parameter; a larger one is noted by its digest
# A recording of jaxworld 0.1 has none of these, and one of a `World` has no view.
_OPTIONAL = ("params", "view", "player_digest", "state_of", "episode")


def world_about(world: World, written: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """`written` and `options` are what `jw.make` was given."""
    kept = json.loads(world.options) | ({"resolution": world.resolution} if "resolution" in options else {})
    if "iwad" in options:
        shareable_source(str(options["iwad"]), world.origin)
    return {"source": shareable_source(written, world.origin), "options": dict(sorted(kept.items()))}


def params_about(world: World) -> dict[str, Any]:
    arrays = {name: np.asarray(value) for name, value in world.params.items()}
    return {
        name: array.tolist() if array.size <= _MAX_LISTED and np.isfinite(array).all() else _digest([array])
        for name, array in arrays.items()
    }


def player_about(player: Any) -> dict[str, Any]:
    """An agent's name stays while it trains, so its weights are noted too."""
    leaves = [leaf for leaf in jax.tree.leaves(player) if hasattr(leaf, "dtype")] if is_pytree(player) else []
    return {"player_digest": _digest(leaves)} if leaves else {}


def _digest(arrays: list[Any]) -> str:
    return hashlib.sha256(b"".join(np.asarray(without_key(array)).tobytes() for array in arrays)).hexdigest()[:16]


def as_stored(about: dict[str, Any], stored: Mapping[str, Any] | None, is_made: bool) -> dict[str, Any]:
    """`about` in the words of the recording that is there, wherever both say the same. `is_made`: of a `World`."""
    if stored is None:
        return about
    is_old = is_from_first_release(stored)
    about = {name: value for name, value in about.items() if name in stored or not (is_old and name in _OPTIONAL)}
    if is_made and "view" in stored:
        about["view"] = stored["view"]
    if about["fingerprint"] == stored.get("fingerprint"):  # which vouches for files that have moved
        about["source"] = stored["source"] if is_old or "state_of" not in about else about["source"]
        options = dict(stored.get("options", {}))
        if "iwad" in about["options"] and "iwad" in options:
            about["options"] = about["options"] | {"iwad": options["iwad"]}
        if is_old and (is_made or _chosen(options) == _chosen(about["options"])):
            about["options"] = options
    if is_old and Path(about["player"]).name == Path(str(stored.get("player"))).name:
        about["player"] = stored["player"]
    return about


def _chosen(options: Mapping[str, Any]) -> str:
    """Without those that do not change an episode."""
    kept = {name: value for name, value in options.items() if name not in ("slots", "ignore_scripts")}
    return json.dumps(kept, sort_keys=True)
