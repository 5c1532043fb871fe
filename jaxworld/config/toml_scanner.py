"""Scans TOML text before tomllib parses it, because tomllib keeps no line numbers and does not limit nesting.

The scan also puts keys and booleans in lower case. Text that is not TOML passes through, for tomllib to reject.
"""

import json
import re
import tomllib
from collections import Counter

from jaxworld.config.tables import KeyPath
from jaxworld.errors import JaxworldValueError

MAX_NESTING = 16  # of tables and arrays inside each other
# Of a world file and of a training config. Their keys are the characters of a grid.
_CASE_SENSITIVE_TABLES = (("terrain", "legend"), ("world", "legend"))

# Skips spaces and comments, and captures a multi-line string, a string, a bare word or any one other character.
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
_QUOTES = ('"', "'")
# By a multi-line string's quote character, its newlines and its escapes. Single quotes allow no escapes.
_NEWLINE_OR_ESCAPE = {'"': re.compile(r"\\[ \t]*+\n\s*|\\.|\n"), "'": re.compile(r"\n")}
_PUNCTUATION = frozenset(["", *"\n[]{}=,."])  # the empty token is the end of the text


def scan_toml(text: str, name: str) -> tuple[str, dict[KeyPath, int]]:
    """Scans TOML text.

    Args:
        text: The text, whose line endings are newlines.
        name: What to call the text in a message.

    Returns:
        The text with its keys and booleans in lower case, and the line number of each key and array item. The lines
        of a multi-line string count as its items.
    """
    scanner = _Scanner(text, name)
    scanner.scan_document()
    return "".join(scanner.output), scanner.line_numbers


class _Scanner:
    """A recursive-descent scanner with one token of lookahead, which copies the text to `output` as it goes."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.line = 1
        self.line_numbers: dict[KeyPath, int] = {}
        self.output: list[str] = []
        self._array_lengths: Counter[KeyPath] = Counter()  # the entries so far in each array of tables
        self._matches = _TOKEN.finditer(text)
        self._read_token()

    def _read_token(self) -> None:
        """Sets `token` to the next token, and copies the spaces and comments before it."""
        match = next(self._matches, None)
        self.token = match[1] if match else ""
        self.output.append(match[0].removesuffix(self.token) if match else "")

    def advance(self, replacement: str | None = None) -> None:
        """Copies the current token, or a replacement for it, and moves to the next."""
        self.output.append(self.token if replacement is None else replacement)
        self.line += self.token.count("\n")
        self._read_token()

    def accept(self, token: str) -> bool:
        """Advances if the current token is `token`, and returns whether it was."""
        if self.token != token:
            return False
        self.advance()
        return True

    def record_line(self, key: KeyPath) -> None:
        """Records the current line as a key's, unless the key has appeared before."""
        if len(key) > MAX_NESTING:
            raise JaxworldValueError(
                f"{self.name}, line {self.line}: this is nested too deeply; the limit is {MAX_NESTING}"
            )
        self.line_numbers.setdefault(key, self.line)

    def scan_document(self) -> None:
        table: KeyPath = ()
        while self.token:
            if self.accept("["):
                table = self.scan_header()
            else:
                self.scan_pair(table)
            while self.token and not self.accept("\n"):
                self.advance()

    def scan_header(self) -> KeyPath:
        """Scans `[table]` or `[[array]]` after its first bracket, and returns the key of the table that it opens."""
        is_array_entry = self.accept("[")
        key = self.scan_key(())
        if is_array_entry:
            index = self._array_lengths[key]
            self._array_lengths[key] += 1
            key = (*key, index)
            self.record_line(key)
        self.line_numbers[key] = self.line
        return key

    def scan_key(self, table: KeyPath) -> KeyPath:
        """Scans a dotted key inside `table`, and returns its whole path."""
        key = table
        while self.token not in _PUNCTUATION:
            is_quoted = self.token.startswith(_QUOTES)
            part = _unquote(self.token) if is_quoted else self.token
            if key in _CASE_SENSITIVE_TABLES or part == part.lower():
                self.advance()
            else:
                part = part.lower()
                self.advance(json.dumps(part, ensure_ascii=False) if is_quoted else part)
            key = (*key, part)
            self.record_line(key)
            if not self.accept("."):
                break
            if key in self._array_lengths:  # a path through an array of tables means its last entry
                key = (*key, self._array_lengths[key] - 1)
        return key

    def scan_pair(self, table: KeyPath) -> None:
        key = self.scan_key(table)
        if self.accept("=") and key != table:
            self.scan_value(key)

    def scan_value(self, key: KeyPath) -> None:
        if self.token in ("[", "{"):
            self.scan_array_or_inline_table(key)
            return
        if self.token.startswith(('"""', "'''")):
            self.record_string_lines(key)
        while self.token == "." or self.token not in _PUNCTUATION:
            is_boolean = self.token.lower() in ("true", "false")
            self.advance(self.token.lower() if is_boolean else None)

    def scan_array_or_inline_table(self, key: KeyPath) -> None:
        is_array = self.token == "["
        closing_bracket = "]" if is_array else "}"
        index = 0
        self.advance()
        while self.token and not self.accept(closing_bracket):
            opens_item = is_array and self.token in ("[", "{")
            if self.token in _PUNCTUATION and not opens_item:
                self.advance()
            elif is_array:
                self.record_line((*key, index))
                self.scan_value((*key, index))
                index += 1
            else:
                self.scan_pair(key)

    def record_string_lines(self, key: KeyPath) -> None:
        """Records the line in the file of each line of a multi-line string's value.

        They do not simply count up: TOML drops a newline straight after the quotes, and escapes add and remove others.
        """
        body = self.token[3:]
        file_line = self.line + 1 if body.startswith("\n") else self.line
        string_line = 0
        self.line_numbers[*key, 0] = file_line
        for sequence in _NEWLINE_OR_ESCAPE[self.token[0]].findall(body.removeprefix("\n")):
            file_line += sequence.count("\n")
            if sequence in ("\n", "\\n"):
                string_line += 1
            self.line_numbers.setdefault((*key, string_line), file_line)


def _unquote(token: str) -> str:
    try:
        return tomllib.loads(f"key = {token}")["key"]
    except tomllib.TOMLDecodeError:
        return ""
