"""A pass over TOML text ahead of tomllib, which keeps no line numbers and limits no nesting.

It also puts keys and booleans in lower case. Text that is not TOML passes through for tomllib to refuse.
"""

import json
import re
import tomllib
from collections import Counter

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.spec import Key

MAX_NESTING = 16  # tables and arrays inside each other
_KEEPS_CASE = ("terrain", "legend")

# Every branch succeeds once begun, even on an unclosed string, which keeps the scan linear.
_TOKEN = re.compile(
    r"""
    (?:[^\S\n]|\#[^\n]*+)*+
    ( \"{3} (?:[^"\\]|\\.|"(?!""))*+ "{0,5} | '{3} (?:[^']|'(?!''))*+ '{0,5}
    | " (?:[^"\\\n]|\\[^\n])*+ "? | ' [^'\n]*+ '?
    | [^\s\[\]{}=,."'\#]++ | . | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)
_BREAKS = {'"': re.compile(r"\\[ \t]*+\n\s*|\\.|\n"), "'": re.compile(r"\n")}
_PUNCTUATION = frozenset(["", *"\n[]{}=,."])


def outline(text: str, name: str) -> tuple[str, dict[Key, int]]:
    """The tidied text, and the line of each key, array item and line of a string."""
    scanner = _Scanner(text, name)
    scanner.document()
    return "".join(scanner.passed), scanner.lines


class _Scanner:
    def __init__(self, text: str, name: str) -> None:
        self.name, self.line = name, 1
        self.lines: dict[Key, int] = {}
        self.passed: list[str] = []
        self._entries: Counter[Key] = Counter()  # so far, in each array of tables
        self._tokens = _TOKEN.finditer(text)
        self._look()

    def _look(self) -> None:
        found = next(self._tokens, None)
        self.token = found[1] if found else ""
        self.passed.append(found[0].removesuffix(self.token) if found else "")

    def take(self, instead: str | None = None) -> None:
        self.passed.append(self.token if instead is None else instead)
        self.line += self.token.count("\n")
        self._look()

    def accept(self, token: str) -> bool:
        if present := self.token == token:
            self.take()
        return present

    def mark(self, key: Key) -> Key:
        if len(key) > MAX_NESTING:
            raise JaxworldValueError(
                f"{self.name}, line {self.line}: this is nested too deeply; the limit is {MAX_NESTING}"
            )
        self.lines.setdefault(key, self.line)
        return key

    def document(self) -> None:
        table: Key = ()
        while self.token:
            if self.accept("["):
                table = self.header()
            else:
                self.pair(table)
            while self.token and not self.accept("\n"):
                self.take()

    def header(self) -> Key:
        is_entry = self.accept("[")
        key = self.key(())
        if is_entry:
            self._entries[key] += 1
            key = self.mark((*key, self._entries[key] - 1))
        self.lines[key] = self.line
        return key

    def key(self, key: Key) -> Key:
        while self.token not in _PUNCTUATION:
            quoted = self.token[0] in _BREAKS
            part = _unquoted(self.token) if quoted else self.token
            if key == _KEEPS_CASE or part == part.lower():
                self.take()
            else:
                part = part.lower()
                self.take(json.dumps(part, ensure_ascii=False) if quoted else part)
            key = self.mark((*key, part))
            if not self.accept("."):
                break
            if key in self._entries:
                key = (*key, self._entries[key] - 1)
        return key

    def pair(self, table: Key) -> None:
        key = self.key(table)
        if self.accept("=") and key != table:
            self.value(key)

    def value(self, key: Key) -> None:
        if self.token in ("[", "{"):
            return self.items(key)
        if self.token.startswith(('"""', "'''")):
            self.string_lines(key)
        while self.token == "." or self.token not in _PUNCTUATION:
            self.take(self.token.lower() if self.token.lower() in ("true", "false") else None)

    def items(self, key: Key) -> None:
        is_array, index = self.token == "[", 0
        self.take()
        while self.token and not self.accept("]" if is_array else "}"):
            if self.token in _PUNCTUATION and not (is_array and self.token in ("[", "{")):
                self.take()
            elif is_array:
                self.value(self.mark((*key, index)))
                index += 1
            else:
                self.pair(key)

    def string_lines(self, key: Key) -> None:
        """TOML drops a newline straight after the quotes, and escapes can add and remove others."""
        body = self.token[3:]
        line, number = self.line + body.startswith("\n"), 0
        self.lines[*key, 0] = line
        for found in _BREAKS[self.token[0]].findall(body.removeprefix("\n")):
            line += found.count("\n")
            number += found in ("\n", "\\n")
            self.lines.setdefault((*key, number), line)


def _unquoted(token: str) -> str:
    try:
        return tomllib.loads(f"key = {token}")["key"]
    except tomllib.TOMLDecodeError:
        return ""
