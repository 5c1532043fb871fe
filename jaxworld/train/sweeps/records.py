"""Small write-once JSON files, which many processes on many hosts can race to create without a lock."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import wrap_os_errors


def write_once(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Writes a record atomically, unless the file exists. Returns the record that the file then holds.

    The record goes to a temporary file, which is then hard-linked into place. That is the only operation that is both
    atomic and exclusive on network file systems too.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    with wrap_os_errors(path, "written"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("w", encoding="utf-8") as file:
                file.write(json.dumps(record, allow_nan=False) + "\n")
                file.flush()
                os.fsync(file.fileno())
            os.link(temporary_path, path)
            return record
        except FileExistsError:
            pass
        finally:
            temporary_path.unlink(missing_ok=True)
    return read(path) or {}


def read(path: Path, *required_keys: str) -> dict[str, Any] | None:
    """Returns the record in a file, or None if there is no such file. An empty file is an empty record.

    Raises:
        JaxworldValueError: If the file is not a JSON object, or lacks one of the required keys.
    """
    with wrap_os_errors(path, "read"):
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return None
    try:
        record = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not all(key in record for key in required_keys):
        raise JaxworldValueError(f"{path}: this file is damaged. Restore it, or delete it to have it made again.")
    return record
