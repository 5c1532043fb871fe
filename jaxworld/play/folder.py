"""The one folder that the page may read and write. It holds saves, recordings and the user's checkpoints."""

import collections
import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.errors import JaxworldOSError, JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path, check_writable, wrap_os_errors
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.checkpoints.manifest import MANIFEST, MAX_MANIFEST_BYTES, is_checkpoint
from jaxworld.storage.pretrained import PRETRAINED_DIR, pretrained_names
from jaxworld.storage.recordings.store import ZARR_JSON

# The two subfolders that the page writes to
SAVES = "saves"
RECORDINGS = "recordings"
# The limits of the search for checkpoints
MAX_SEARCH_DEPTH = 4
MAX_SEARCHED_FOLDERS = 2000

_VALID_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")


class CheckpointInfo(NamedTuple):
    """What a checkpoint's manifest says, which is enough to list it without loading it."""

    path: Path
    type: str  # the stored name of the class that it holds
    replaces: str | None  # for a learned stage, the stage that it was trained to replace
    fingerprint: str | None  # for a State
    notes: Any


class PlayFolder:
    """Gives the page access to one folder. No name and no symbolic link leads out of it."""

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        with wrap_os_errors(self.path, "read"):
            if self.path.exists() and not self.path.is_dir():
                raise JaxworldOSError(f"{self.path}: this is a file, not a folder")
        self._reserved: set[Path] = set()  # for writes that may not have finished

    def path_for(self, subfolder: str, name: str) -> Path:
        """Checks a name that the page sent, and returns its path."""
        name = name.strip()
        if not _VALID_NAME.fullmatch(name):
            raise JaxworldValueError(
                f"{name!r:.80} cannot be a name. Use up to 60 letters and digits, with spaces, dots or dashes between."
            )
        path = self.path / subfolder / name
        self._check_inside(path)
        return path

    def reserve(self, subfolder: str, name: str, default_stem: str, overwrite: bool = False) -> Path:
        """Reserves a path to write to. A blank name gets the first free one of `STEM-1`, `STEM-2` and so on."""
        if name.strip():
            path = self.path_for(subfolder, name)
        else:
            numbered = (self.path_for(subfolder, f"{default_stem}-{number}") for number in itertools.count(1))
            path = next(path for path in numbered if not self._is_taken(path))
        if self._is_taken(path) and not overwrite:
            raise JaxworldOSError(f"{subfolder}/{path.name} already exists. Choose another name.")
        check_writable(path)
        self._reserved.add(path)
        return path

    def clear_reservations(self) -> None:
        """Call it when no write is pending, so that a name is free again once its files are deleted."""
        self._reserved.clear()

    def load(self, path: Path) -> Any:
        """Loads a checkpoint of this folder, or a pretrained one."""
        if not path.is_relative_to(PRETRAINED_DIR):
            with wrap_os_errors(path, "read"):
                for entry in (path, *path.rglob("*")):
                    self._check_inside(entry)
        return load(path)

    def load_save(self, path: Path) -> tuple[Any, list[float] | None]:
        """Loads a saved state, and each player's return so far. The returns are None unless the page saved it."""
        state = self.load(path)
        info = _read_info(path)
        returns = info.notes.get("returns") if info and isinstance(info.notes, dict) else None
        return state, returns

    def list_checkpoints(self) -> dict[str, CheckpointInfo]:
        """Lists the pretrained checkpoints by name, and this folder's by a path such as "./runs/quick/final"."""
        paths = {name: PRETRAINED_DIR / name for name in pretrained_names()}
        pretrained_paths = set(paths.values())
        for path in self._find_checkpoints():
            if path not in pretrained_paths:
                paths[f"./{path.relative_to(self.path).as_posix()}"] = path
        return {name: info for name, path in paths.items() if (info := _read_info(path))}

    def _find_checkpoints(self) -> Iterator[Path]:
        """Searches breadth first, in case the search is cut short. It follows no link and enters no recording."""
        queue = collections.deque([self.path])
        for _ in range(MAX_SEARCHED_FOLDERS):
            if not queue:
                return
            folder = queue.popleft()
            depth = len(folder.parts) - len(self.path.parts)
            with contextlib.suppress(OSError):
                if not (folder / MANIFEST).is_symlink() and is_checkpoint(folder):
                    yield folder
                elif depth < MAX_SEARCH_DEPTH and not (folder / ZARR_JSON).exists():
                    children = [entry for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
                    queue.extend(sorted(Path(entry) for entry in children if not entry.name.startswith((".", "__"))))

    def _is_taken(self, path: Path) -> bool:
        return path in self._reserved or os.path.lexists(path)

    def _check_inside(self, path: Path) -> None:
        if not as_path(path).is_relative_to(self.path):
            raise JaxworldOSError(f"{path}: a link leads this out of {self.path}, so it is left alone")


def _read_info(path: Path) -> CheckpointInfo | None:
    """Returns None for a checkpoint that is damaged, or whose root is a plain container."""
    try:
        with (path / MANIFEST).open("rb") as file:
            manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
        root = manifest["tree"]
        strings = {name: value for name, value in root["static"].items() if isinstance(value, str)}
        return CheckpointInfo(
            path, str(root["type"]), strings.get("replaces"), strings.get("fingerprint"), manifest.get("notes")
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
