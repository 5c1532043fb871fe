"""The exceptions and warnings that jaxworld raises, and helpers that word their messages."""

import difflib
import re
import warnings
from collections.abc import Iterable
from typing import Self

_MAX_LISTED = 12
# Control characters but for the tab and the new line, and those that turn the direction of text
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class JaxworldError(Exception):
    """Base of every error that jaxworld raises on purpose. Its message names the place and the cause.

    An error about a bad value is also a `ValueError`, and one about a file that is missing or cannot be read or written
    is also an `OSError`. The rest are about the environment, such as a missing extra or too little memory.
    """

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())

    def with_prefix(self, place: object) -> Self:
        """Returns an error of the same type whose message begins with `place`, such as a file's name."""
        return type(self)(f"{place}: {self}")


class JaxworldValueError(JaxworldError, ValueError):
    """An argument, a setting or the content of a file is wrong."""


class JaxworldOSError(JaxworldError, OSError):
    """A file or a folder cannot be read or written."""


class JaxworldFileNotFoundError(JaxworldOSError, FileNotFoundError):
    """A file or a folder does not exist."""


class JaxworldWarning(UserWarning):
    """Warns of input that could be used, but not quite as it was written."""


def escape_control_characters(text: str) -> str:
    """Returns the text with its control characters escaped, so that it is safe to print in a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def warn(message: str) -> None:
    """Issues a `JaxworldWarning`."""
    warnings.warn(escape_control_characters(message), JaxworldWarning, stacklevel=2)


def join_names(names: Iterable[object]) -> str:
    """Joins names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    more = f" and {len(words) - _MAX_LISTED} more" if len(words) > _MAX_LISTED else ""
    return ", ".join(words[:_MAX_LISTED]) + more


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest of the known names, or else lists them."""
    by_fold = {option.casefold(): option for option in known}
    if near := difflib.get_close_matches(name.casefold(), by_fold, n=1):
        return f"Did you mean {by_fold[near[0]]!r}?"
    return f"Choose from: {join_names(by_fold.values())}." if by_fold else "There are none."


def install_advice(extra: str) -> str:
    """Returns a sentence, without its full stop, on how to install an extra."""
    return f'Install the `{extra}` extra (`pip install ".[{extra}]"` in a checkout)'


def match_name(name: str, known: Iterable[str], what: str, where: str = "") -> str:
    """Returns the known spelling of `name`, whatever its letter case, or raises with the nearest miss."""
    options = list(known)
    if name in options:
        return name
    for option in options:
        if option.casefold() == name.strip().casefold():
            return option
    place = f"{where}: " if where else ""
    raise JaxworldValueError(f"{place}unknown {what} {name!r}. {suggest_name(name, options)}")
