"""The one folder that a page can read and write: its saves, recordings and checkpoints."""

import collections
import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, check_writable, os_errors
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.checkpoints.manifest import MANIFEST, MAX_MANIFEST_BYTES, is_checkpoint
from jaxworld.storage.pretrained import SHIPPED, pretrained_names
from jaxworld.storage.recordings.store import METADATA

SAVES, RECORDINGS = "saves", "recordings"
MOST_DEPTH, MOST_FOLDERS = 4, 2000  # searched for checkpoints

_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")


class Checkpoint(NamedTuple):
    path: Path
    type: str  # the class of what it holds
    replaces: str | None  # the stage that it says it is for
    fingerprint: str | None  # of a State
    notes: Any


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        with os_errors(self.path, "read"):
            if self.path.exists() and not self.path.is_dir():
                raise JaxworldValueError(f"{self.path}: this is a file, not a folder")
        self._promised: set[Path] = set()  # to writes that may not have ended

    def place(self, shelf: str, name: str) -> Path:
        if not _NAME.fullmatch(name := name.strip()):
            raise JaxworldValueError(
                f"{name!r:.80} cannot be a name. Use up to 60 letters and digits, with spaces, dots or dashes between."
            )
        return self._inside(self.path / shelf / name)

    def claim(self, shelf: str, name: str, stem: str, overwrite: bool = False) -> Path:
        """A place to write. For a blank name, it is the first free one of `stem-1`, `stem-2` and so on."""
        if name.strip():
            path = self.place(shelf, name)
        else:
            numbered = (self.place(shelf, f"{stem}-{number}") for number in itertools.count(1))
            path = next(path for path in numbered if not self._is_taken(path))
        if self._is_taken(path) and not overwrite:
            raise JaxworldValueError(f"{shelf}/{path.name} already exists. Choose another name.")
        check_writable(path)
        self._promised.add(path)
        return path

    def forget_claims(self) -> None:
        """For when no write is under way, so that a name is free again once its files are deleted."""
        self._promised.clear()

    def load(self, path: Path) -> Any:
        """A checkpoint of the folder, or one that comes with the package."""
        if not path.is_relative_to(SHIPPED):
            with os_errors(path, "read"):
                for part in (path, *path.rglob("*")):
                    self._inside(part)
        return load(path)

    def load_save(self, path: Path) -> tuple[Any, list[float] | None]:
        """A state, and each player's return so far if the page saved it."""
        saved, found = self.load(path), _glance(path)
        return saved, found.notes.get("returns") if found and isinstance(found.notes, dict) else None

    def checkpoints(self) -> dict[str, Checkpoint]:
        """The shipped ones by their names, and the folder's own as "./runs/quick/final". None is loaded."""
        paths = {name: SHIPPED / name for name in pretrained_names()}
        paths |= {
            f"./{path.relative_to(self.path).as_posix()}": path for path in self._search() if path not in paths.values()
        }
        return {name: found for name, path in paths.items() if (found := _glance(path))}

    def _search(self) -> Iterator[Path]:
        """Shallow ones first, in case the search is cut short. It follows no link."""
        waiting = collections.deque([self.path])
        for _ in range(MOST_FOLDERS):
            if not waiting:
                return
            folder = waiting.popleft()
            with contextlib.suppress(OSError):
                if not (folder / MANIFEST).is_symlink() and is_checkpoint(folder):
                    yield folder
                elif len(folder.parts) - len(self.path.parts) < MOST_DEPTH and not (folder / METADATA).exists():
                    inner = [entry for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
                    waiting.extend(sorted(Path(entry) for entry in inner if not entry.name.startswith((".", "__"))))

    def _is_taken(self, path: Path) -> bool:
        return path in self._promised or os.path.lexists(path)

    def _inside(self, path: Path) -> Path:
        if not as_path(path).is_relative_to(self.path):
            raise JaxworldValueError(f"{path}: a link leads this out of {self.path}, so it is left alone")
        return path


def _glance(path: Path) -> Checkpoint | None:
    try:
        with (path / MANIFEST).open("rb") as file:
            manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
        tree = manifest["tree"]
        texts = {name: value for name, value in tree["static"].items() if isinstance(value, str)}
        return Checkpoint(
            path, str(tree["type"]), texts.get("replaces"), texts.get("fingerprint"), manifest.get("notes")
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # it is damaged, or holds plain containers
