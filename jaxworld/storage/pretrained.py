"""The pretrained models that ship with the package, and the lookup of a model by name or path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, match_name, suggest_name
from jaxworld.storage.atomic import find_surviving_copy
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.checkpoints.manifest import MANIFEST

_PACKAGE = Path(__file__).parents[1]
# A wheel has the checkpoints inside the package, and a checkout has them beside it.
PRETRAINED_DIR = _PACKAGE / "checkpoints" if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent / "checkpoints"


def pretrained_names() -> list[str]:
    """Returns the names that `pretrained` takes, sorted."""
    manifests = PRETRAINED_DIR.glob(f"*/*/{MANIFEST}")
    return sorted(path.parent.relative_to(PRETRAINED_DIR).as_posix() for path in manifests)


def pretrained(name: str) -> Any:
    """Loads a pretrained model that ships with jaxworld. Nothing is downloaded.

    Args:
        name: The model's name, such as "agents/basic" or "doom/movement", in any letter case.

    Returns:
        The model: an agent, a learned stage, a neural renderer, a judge or a whole world. The world
        "doom/take_cover" is the learned one, and `jw.make` gives the rule-based world of that name.

    Raises:
        ValueError: No model has that name. The message offers the nearest. For a checkpoint's path, use `jw.load`.
    """
    if not isinstance(name, str):
        raise JaxworldValueError(
            f'pretrained takes a name such as "agents/basic", not {name!r:.80}. For a path, use load.'
        )
    return load(PRETRAINED_DIR / match_name(name, pretrained_names(), "pretrained model"))


def find_model_source(source: str, folder: Path = Path(), where: str = "") -> str:
    """Resolves a model as a user named it, without loading it.

    Args:
        source: A pretrained model's name, a checkpoint's path, or the folder of a finished training run.
        folder: What a relative path is relative to.
        where: The place that named the model, such as a flag, for the error message.

    Returns:
        The pretrained model's exact name, or else the checkpoint's absolute path.
    """
    names = {name.casefold(): name for name in pretrained_names()}
    if name := names.get(source.strip().casefold()):
        return name
    # Unlike Path's methods, these os.path functions follow no links and never raise, not even for a long name.
    path = Path(os.path.abspath(folder / os.path.expanduser(source)))  # noqa: PTH100, PTH111
    for candidate in (path / "final", path):
        if source.strip() and os.path.isfile(find_surviving_copy(candidate) / MANIFEST):  # noqa: PTH113
            return str(candidate)
    prefix = f"{where}: " if where else ""
    raise JaxworldValueError(
        f"{prefix}{source!r:.200} is neither a shipped model nor the folder of a checkpoint. "
        f"{suggest_name(source[:80], names.values())}"
    )


def open_model(source: str, folder: Path = Path(), where: str = "") -> Any:
    """Loads a model by its pretrained name or its path. The arguments are those of `find_model_source`."""
    return load(PRETRAINED_DIR / find_model_source(source, folder, where))  # an absolute path discards the left side


def open_saved_world(source: str, options: Mapping[str, Any]) -> World:
    """Loads a `World` by its pretrained name or its path. Of the options of `jw.make`, it takes only `resolution`."""
    if refused := [option for option, value in options.items() if value is not None and option != "resolution"]:
        raise JaxworldValueError(
            f"{source} is a World that is already made, so it is too late for {join_names(refused)}"
        )
    world = open_model(source)
    if hasattr(world, "as_world"):  # a video model
        world = world.as_world(source if source in pretrained_names() else Path(source).name)
    if not isinstance(world, World):
        raise JaxworldValueError(f"{source} is not a World but of type {type(world).__name__}")
    return world.with_resolution(options.get("resolution") or world.resolution)
