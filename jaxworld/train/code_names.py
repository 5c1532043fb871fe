"""The values by which a training config names a user's Python code."""

from pathlib import Path
from typing import Any

from jaxworld.config.tables import KeyPath, Normaliser
from jaxworld.errors import match_name

PASSED_IN_PYTHON = "(passed to train)"  # stands in a run's config for an argument of `train`


def is_code_name(name: str) -> bool:
    """Returns whether a setting is meant as "file.py:name" or "module:name", though it may be malformed."""
    return ":" in name or name.lower().endswith(".py")


def is_file_code_name(name: str) -> bool:
    """Returns whether a setting is meant as "file.py:name". A world's source can be that, but not "module:name"."""
    return name.lower().endswith(".py") or name.rpartition(":")[0].lower().endswith(".py")


def short_code_name(name: str) -> str:
    """Returns a name without its file's folder."""
    return Path(name).name


def choice_or_code(*choices: str) -> Normaliser:
    """Returns `Annotated` metadata for a string that is one of the choices, in any letter case, or names code."""

    def normalise(value: Any, key: KeyPath) -> Any:
        if not isinstance(value, str) or is_code_name(value) or value == PASSED_IN_PYTHON:
            return value
        return match_name(value, choices, str(key[-1]))

    return Normaliser(normalise)
