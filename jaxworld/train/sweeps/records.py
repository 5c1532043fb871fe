"""Small files that many processes on many hosts write without a lock."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import os_errors


def publish(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Writes a record whole unless there is one, and returns the one that stands.

    A hard link is the one step that is both atomic and exclusive on network file systems too.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    with os_errors(path, "written"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(json.dumps(record, allow_nan=False) + "\n")
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, path)
        except FileExistsError:
            return read(path) or {}
        finally:
            draft.unlink(missing_ok=True)
    return record


def read(path: Path, *needed: str) -> dict[str, Any] | None:
    """The record, or None if there is none yet. `needed` are keys without which it counts as damaged."""
    with os_errors(path, "read"):
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return None
    try:
        record = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not record.keys() >= set(needed):
        raise JaxworldValueError(f"{path}: this file is damaged. Restore it, or delete it to have it made again.")
    return record
