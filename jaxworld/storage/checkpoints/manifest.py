"""A checkpoint's manifest.json, which holds the tree's structure and the checksum of every file."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.checkpoints.leaves import Node
from jaxworld.storage.checkpoints.orbax_store import is_array_store
from jaxworld.storage.versions import Format, Header, package_version

MANIFEST = "manifest.json"
ARRAY_FOLDER = "arrays"
MAX_MANIFEST_BYTES = 16 * 2**20

# By stored class name, the new name of each field
_FIELDS_RENAMED_IN_VERSION_2 = {
    "Seen": {"observation": "agent_input", "hints": "privileged_features"},
    "Lane": {"drawn": "episode_params", "seen": "obs", "memory": "rnn_state"},
    "Pupil": {"optimiser": "opt_state", "moments": "return_moments", "update": "num_updates"},
    "Carry": {"pupil": "train_state", "lanes": "rollout_state", "tally": "running_returns"},
    "Tally": {"total": "episode_return", "discounted": "discounted_return"},
}


def _find_nodes(tree: Node, *class_names: str) -> Iterator[Node]:
    """Yields the node of every instance of those stored classes, for a migration to change in place."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, list):
            stack += node
        elif isinstance(node, dict):
            stack += node.values()
            if node.get("type") in class_names and "fields" in node:
                yield node


def _migrate_to_version_2(manifest: Header) -> Header:
    """Drops the field `idle_slots` from three stages, and renames the fields of PPO's training state."""
    for node in _find_nodes(manifest["tree"], "Damage", "Pickups", "Weapons"):
        for group in ("static", "fields"):
            node[group].pop("idle_slots", None)
    for class_name, new_names in _FIELDS_RENAMED_IN_VERSION_2.items():
        for node in _find_nodes(manifest["tree"], class_name):
            node["fields"] = {new_names.get(name, name): value for name, value in node["fields"].items()}
    return manifest


FORMAT = Format("jaxworld-checkpoint", (_migrate_to_version_2,))


def is_checkpoint(folder: Path) -> bool:
    """Returns whether `folder` is a checkpoint, even a damaged one."""
    if not (folder / MANIFEST).is_file():
        return False
    with (folder / MANIFEST).open("rb") as file:
        return FORMAT.name.encode() in file.read(256) or is_array_store(folder / ARRAY_FOLDER)


def write_manifest(folder: Path, tree: Node, notes: Any) -> None:
    """Writes the manifest. The arrays must be in `folder` already, since it lists their files."""
    manifest = {
        "format": FORMAT.name,
        "format_version": FORMAT.version,
        "jaxworld_version": package_version(),
        "tree": tree,
        "notes": notes,
        "files": {name: _file_checksum(file) for name, file in _list_array_files(folder).items()},
    }
    text = json.dumps(manifest | {"checksum": checksum(manifest)}, separators=(",", ":"))
    if len(text) > MAX_MANIFEST_BYTES:
        raise JaxworldValueError(
            f"its manifest would take {len(text):,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}. "
            "Hold long lists of numbers and long strings in arrays."
        )
    (folder / MANIFEST).write_bytes(text.encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    """Verifies the manifest and every file that it lists, and returns it migrated to the current format."""
    if not is_checkpoint(folder):
        if is_array_store(folder / ARRAY_FOLDER):
            raise damage_error(f"{MANIFEST} is missing")
        raise JaxworldValueError(f"this is not a jaxworld checkpoint, which is a folder with a {MANIFEST} from jw.save")
    size = (folder / MANIFEST).stat().st_size
    if size > MAX_MANIFEST_BYTES:
        raise JaxworldValueError(f"its manifest takes {size:,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        FORMAT.check(manifest["format_version"], manifest.get("jaxworld_version"))
        if manifest.pop("checksum", None) != checksum(manifest):
            raise damage_error(f"{MANIFEST} does not match its checksum")
        file_checksums = dict(manifest["files"])
        manifest = FORMAT.migrate(manifest, manifest["format_version"])
    except JaxworldError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damage_error(f"{MANIFEST} is cut off or garbled") from error
    files = _list_array_files(folder)
    for name, expected in file_checksums.items():
        if name not in files:
            raise damage_error(f"{name} is missing")
        if _file_checksum(files[name]) != expected:
            raise damage_error(f"{name} does not match its checksum")
    return manifest


def damage_error(cause: str) -> JaxworldValueError:
    """Returns the error for a checkpoint that is no longer what was written."""
    return JaxworldValueError(f"this checkpoint is damaged: {cause}. Use another copy or an earlier checkpoint.")


def checksum(manifest: dict[str, Any]) -> str:
    """Returns the SHA-256 of JSON data in a canonical form, so that reformatting its file does no harm."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _list_array_files(folder: Path) -> dict[str, Path]:
    files = sorted(file for file in (folder / ARRAY_FOLDER).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file for file in files}


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
