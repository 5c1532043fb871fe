"""Reads one world file, without following `extends`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from jaxworld.config.files import read_text
from jaxworld.config.layers import Layer
from jaxworld.config.toml_scanner import outline
from jaxworld.config.validation import check_tables
from jaxworld.errors import JaxworldValueError

_POSITION = re.compile(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", re.DOTALL)
# What to say instead of tomllib's message: by a pattern in that message, and one in the line that it blames.
_CAUSES = (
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


def read_toml(path: Path) -> Layer:
    """Any TOML file's tables, unchecked, with keys in lower case."""
    text, lines = outline(read_text(path), str(path))
    return Layer(_parse(text, path, max(lines.values(), default=1)), {k: f"{path}, line {n}" for k, n in lines.items()})


def read_world_file(path: Path) -> Layer:
    layer = read_toml(path)
    tables = check_tables(layer.tables, lambda key: layer.where(key, str(path)))
    names: set[str] = set()
    for index, rule in enumerate(tables.get("rules", [])):
        if (name := rule.get("name", "").casefold()) in names:
            raise JaxworldValueError(f"{layer.places['rules', index, 'name']}: another rule is called {rule['name']!r}")
        names |= {name} - {""}
    return Layer(tables, layer.places)


def _parse(text: str, path: Path, last_line: int) -> dict[str, Any]:
    try:
        return tomllib.loads(text + "\n")
    except ValueError as error:
        found = _POSITION.fullmatch(str(error))
        if not found:  # Python refuses to read an integer of thousands of digits
            number = next((n for n, line in enumerate(text.split("\n"), 1) if re.search(r"[\d_]{100}", line)), 1)
            raise JaxworldValueError(f"{path}, line {number}: this number is too long") from None
    if not found[2]:
        raise JaxworldValueError(f"{path}, line {last_line}: the file ends inside a string or a list. Close it.")
    line = text.split("\n")[int(found[2]) - 1]
    known = (cause for said, seen, cause in _CAUSES if re.search(said, found[1]) and re.search(seen, line))
    raise JaxworldValueError(f"{path}, line {found[2]}: {next(known, f'this is not valid TOML ({found[1]})')}")
