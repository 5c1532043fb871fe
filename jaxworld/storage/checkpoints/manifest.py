"""The file that says what a checkpoint holds, and proves that it is whole."""

import hashlib
import json
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.checkpoints.leaves import Node
from jaxworld.storage.checkpoints.migrations import drop_idle_slots
from jaxworld.storage.checkpoints.orbax_store import is_array_store
from jaxworld.storage.versions import Format, release

FORMAT = Format("jaxworld-checkpoint", (drop_idle_slots,))
MANIFEST, ARRAY_FOLDER = "manifest.json", "arrays"
MAX_MANIFEST_BYTES = 16 * 2**20


def is_checkpoint(folder: Path) -> bool:
    """True for a damaged one too."""
    if not (folder / MANIFEST).is_file():
        return False
    with (folder / MANIFEST).open("rb") as file:
        return FORMAT.name.encode() in file.read(256) or is_array_store(folder / ARRAY_FOLDER)


def write_manifest(folder: Path, tree: Node, notes: Any) -> None:
    manifest = {
        "format": FORMAT.name,
        "format_version": FORMAT.version,
        "jaxworld_version": release(),
        "tree": tree,
        "notes": notes,
        "files": {name: _file_checksum(file) for name, file in _array_files(folder).items()},
    }
    text = json.dumps(manifest | {"checksum": checksum(manifest)}, separators=(",", ":"))
    if len(text) > MAX_MANIFEST_BYTES:
        raise JaxworldValueError(
            f"its manifest would take {len(text):,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}. "
            "Hold long lists of numbers and long strings in arrays."
        )
    (folder / MANIFEST).write_bytes(text.encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest in the newest format, once it and every file that it lists have matched their checksums."""
    if not is_checkpoint(folder):
        if is_array_store(folder / ARRAY_FOLDER):
            raise damaged(f"{MANIFEST} is missing")
        raise JaxworldValueError(f"this is not a jaxworld checkpoint, which is a folder with a {MANIFEST} from jw.save")
    if (size := (folder / MANIFEST).stat().st_size) > MAX_MANIFEST_BYTES:
        raise JaxworldValueError(f"its manifest takes {size:,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        FORMAT.check(manifest["format_version"], manifest.get("jaxworld_version"))
        if manifest.pop("checksum", None) != checksum(manifest):
            raise damaged(f"{MANIFEST} does not match its checksum")
        listed = dict(manifest["files"])
        manifest = FORMAT.migrate(manifest, manifest["format_version"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(f"{MANIFEST} is cut off or garbled") from error
    present = _array_files(folder)
    for name, expected in listed.items():
        if name not in present:
            raise damaged(f"{name} is missing")
        if _file_checksum(present[name]) != expected:
            raise damaged(f"{name} does not match its checksum")
    return manifest


def damaged(cause: str) -> JaxworldError:
    return JaxworldValueError(f"this checkpoint is damaged: {cause}. Use another copy or an earlier checkpoint.")


def checksum(manifest: dict[str, Any]) -> str:
    """Of the content and not the bytes, so a manifest may be reformatted."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _array_files(folder: Path) -> dict[str, Path]:
    files = sorted(file for file in (folder / ARRAY_FOLDER).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file for file in files}


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
