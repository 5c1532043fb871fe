"""Parses a TOML file, a mapping or a command-line override into plain tables, and keeps the line of each key."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.config.files import find_file, read_text
from jaxworld.config.tables import KeyPath, find_place
from jaxworld.config.toml_scanner import MAX_NESTING, scan_toml
from jaxworld.errors import JaxworldValueError

_TOMLLIB_MESSAGE = re.compile(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", re.DOTALL)
# Each row has a pattern for tomllib's message, a pattern for the line that it points at, and what to say instead.
_SYNTAX_ERRORS = (
    ("Cannot|Duplicate", "", "this key or table is already set above; keys match in any letter case"),
    ("", "[\u2018\u2019\u201c-\u201e\u00ab\u00bb]", 'this line has curly quotes. Type plain ones: "like this"'),
    ("", "[\u00a0\u2000-\u200b\u202f\u3000]", "this line has a no-break or invisible space. Type a plain one"),
    ("", "[\u2013\u2212]", "this line has a dash where a minus sign belongs. Type a plain one: -1"),
    ("nescaped|hex value|Escaped", "", "a backslash in quotes begins an escape. Write paths with forward slashes"),
    ("Expected newline", r"=\s*-?\d+,\d", "a number takes a decimal point and no commas, as in 1500.25"),
    ("Invalid value", r"=\s*[A-Za-z]", 'text must be in quotes, as in kind = "imp"'),
    ("Invalid value", r"=\s*-?\.\d", "a number needs a digit before its decimal point, as in 0.5"),
    ("Illegal character '.n'", "", "the quotes on this line are not closed"),
    ("Invalid statement", "^```", "this line is a Markdown code fence. Remove it, and the one at the end"),
    ("Unclosed array", "", "a comma or a closing ] is missing here or on the line above"),
)


class Document(NamedTuple):
    """A config that is parsed but not yet validated. Pass its `tables` and `where` to `build_model` for that."""

    tables: dict[str, Any]
    places: dict[KeyPath, str]  # of each key, such as "run.toml, line 12"
    name: str  # for a message about the whole config
    folder: Path  # that its paths are relative to

    def where(self, key: KeyPath) -> str:
        """Returns the place of a key, or else of the nearest table that encloses it, or else the config's name."""
        return find_place(self.places, key, self.name)


def read_document(source: str | os.PathLike[str] | Mapping[str, Any]) -> Document:
    """Reads a config from the path of a TOML file, or from a mapping of the same shape."""
    if isinstance(source, Mapping):
        return Document(to_toml_values(source, "the config"), {}, "the config", Path())
    if not isinstance(source, str | os.PathLike):
        raise JaxworldValueError(f"a config must be the path of a .toml file or a mapping, not {source!r:.80}")
    path = find_file(os.fsdecode(source), Path())
    if path.is_dir():
        raise JaxworldValueError(f"{path}: this is a directory. Pass a config, which is a .toml file.")
    return read_toml(path)


def read_toml(path: Path) -> Document:
    """Parses a TOML file, with its keys in lower case."""
    text, line_numbers = scan_toml(read_text(path), str(path))
    try:
        tables = tomllib.loads(text + "\n")
    except ValueError as error:
        line_number, cause = _explain_syntax_error(error, text, max(line_numbers.values(), default=1))
        raise JaxworldValueError(f"{path}, line {line_number}: {cause}") from None
    places = {key: f"{path}, line {line_number}" for key, line_number in line_numbers.items()}
    return Document(tables, places, str(path), path.parent)


def _explain_syntax_error(error: ValueError, text: str, last_key_line: int) -> tuple[int, str]:
    """Returns the line number of an error from tomllib, and its likely cause."""
    lines = text.split("\n")
    match = _TOMLLIB_MESSAGE.fullmatch(str(error))
    if not match:  # Python itself refuses to parse an integer of thousands of digits
        long_numbers = (number for number, line in enumerate(lines, 1) if re.search(r"[\d_]{100}", line))
        return next(long_numbers, 1), "this number is too long"
    if not match[2]:
        return last_key_line, "the file ends inside a string or a list. Close it."

    message = match[1]
    line_number = int(match[2])
    for message_pattern, line_pattern, cause in _SYNTAX_ERRORS:
        if re.search(message_pattern, message) and re.search(line_pattern, lines[line_number - 1]):
            return line_number, cause
    return line_number, f"this is not valid TOML ({message})"


def parse_override(text: str, where: str) -> tuple[str, Any]:
    """Parses KEY=VALUE from a command line into a dotted key and a value.

    The value is read as TOML. If it is not TOML, it is taken as a string whose quotes the shell has removed.

    Args:
        text: The argument, such as "ppo.learning_rate=3e-4".
        where: The flag that it was passed to, for messages.
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value) or "\n" in value:
        raise JaxworldValueError(f"{where} takes KEY=VALUE, such as ppo.learning_rate=3e-4, not {text!r:.80}")
    if re.fullmatch(r"-?\.\d+", value):  # TOML needs a digit before the point
        return key, float(value)
    statement, _ = scan_toml(f"value = {value}", where)
    try:
        return key, tomllib.loads(statement)["value"]
    except ValueError:
        if value[0] in "[{\"'":
            raise JaxworldValueError(
                f"{where}: {value!r:.80} is not valid TOML. Quote it for the shell, as in 'agent.hidden=[64, 64]'"
            ) from None
        return key, value


def to_toml_values(value: Any, name: str, depth: int = 0, keeps_case: bool = False) -> Any:
    """Converts Python values to those of a parsed file: keys in lower case, lists for all sequences, and no None.

    Args:
        value: A mapping, or any value inside one.
        name: What to call it in a message.
        depth: How many tables and lists enclose it.
        keeps_case: Whether it is a grid's legend, whose keys are characters.
    """
    if depth > MAX_NESTING:
        raise JaxworldValueError(f"{name}: this is nested too deeply; the limit is {MAX_NESTING}")
    if isinstance(value, Mapping):
        items = {str(key) if keeps_case else str(key).lower(): item for key, item in value.items() if item is not None}
        return {key: to_toml_values(item, name, depth + 1, key == "legend") for key, item in items.items()}
    if isinstance(value, list | tuple | range):
        return [to_toml_values(item, name, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.tolist() if hasattr(value, "tolist") else value
