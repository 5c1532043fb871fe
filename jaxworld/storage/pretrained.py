"""The trained models that come with the package."""

from pathlib import Path
from typing import Any

from jaxworld.core.errors import JaxworldError, match_name
from jaxworld.storage.checkpoints import load
from jaxworld.storage.manifest import MANIFEST

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "checkpoints" if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent / "checkpoints"


def pretrained_names() -> list[str]:
    return sorted(path.parent.relative_to(_FOLDER).as_posix() for path in _FOLDER.glob(f"*/*/{MANIFEST}"))


def pretrained(name: str) -> Any:
    """A shipped model, such as "agents/basic"."""
    if not isinstance(name, str):
        raise JaxworldError(f'pretrained takes a name such as "agents/basic", not {name!r:.80}. For a path, use load.')
    return load(_FOLDER / match_name(name, pretrained_names(), "pretrained model"))
