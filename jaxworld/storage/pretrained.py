"""The trained models that come with the package."""

import os
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldValueError, match_name, suggestion
from jaxworld.storage.atomic import surviving
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.checkpoints.manifest import MANIFEST

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "checkpoints" if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent / "checkpoints"


def pretrained_names() -> list[str]:
    return sorted(path.parent.relative_to(SHIPPED).as_posix() for path in SHIPPED.glob(f"*/*/{MANIFEST}"))


def pretrained(name: str) -> Any:
    """A shipped model, such as "agents/basic"."""
    if not isinstance(name, str):
        raise JaxworldValueError(
            f'pretrained takes a name such as "agents/basic", not {name!r:.80}. For a path, use load.'
        )
    return load(SHIPPED / match_name(name, pretrained_names(), "pretrained model"))


def find_model_source(written: str, folder: Path = Path(), where: str = "") -> str:
    """A shipped name, or else the absolute path of a checkpoint. A finished run's folder stands for its model."""
    names = {name.casefold(): name for name in pretrained_names()}
    if name := names.get(written.strip().casefold()):
        return name
    path = Path(os.path.abspath(folder / os.path.expanduser(written)))  # noqa: PTH100, PTH111 (no error, no links followed)
    for found in (path / "final", path):
        if written.strip() and os.path.isfile(surviving(found) / MANIFEST):  # noqa: PTH113 (Path.is_file raises for a long name)
            return str(found)
    raise JaxworldValueError(
        f"{where + ': ' if where else ''}{written!r:.200} is neither a shipped model nor the folder of a checkpoint. "
        f"{suggestion(written[:80], names.values())}"
    )


def open_model(written: str, folder: Path = Path(), where: str = "") -> Any:
    """The model with a shipped name, or at a path relative to `folder`. `where` is the place that named it."""
    return load(SHIPPED / find_model_source(written, folder, where))
