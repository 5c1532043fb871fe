"""Parses DECORATE, ZDoom's language for actor classes, into definitions. `worlds/doom/actors` gives them a meaning.

Only broken syntax is an error here. A property or an action is read whether or not jaxworld simulates it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.text_lumps import read_lump_text

# The limits are for one WAD, with all that it includes.
MAX_DECORATE_BYTES = 2 * 2**20
MAX_ACTORS = 2048
MAX_STATES = 65536
MAX_INCLUDE_DEPTH = 16

_TOKEN = re.compile(
    r"""
    (?P<space>[\s\0]+|//[^\n]*|/\*.*?\*/)
    |(?P<token>
        "[A-Za-z\[\]\\]++"(?=[ \t]+-?\d)  # frames, among which a backslash escapes nothing
        |"(?:[^"\\]|\\.)*+"|'[^'\n]*'|[\w.\[\]\\\#$]+|::|<<|>>|(?!"|/\*)[!-~]
    )
    |(?P<unclosed>/\*|")
    |(?P<stray>.)
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NAME = re.compile(r"[\w.]+", re.ASCII)
_FRAMES = re.compile(r"[A-Za-z\[\]\\#]+")
_EDITOR_NUMBER = re.compile(r"\d{1,5}", re.ASCII)
_CLOSING_BRACKETS = {"(": ")", "{": "}"}
_FLOW_KEYWORDS = ("goto", "loop", "stop", "wait", "fail")
_STATE_KEYWORDS = ("bright", "fast", "slow", "nodelay", "canraise", "offset", "light")
_PROPERTIES_WITHOUT_VALUE = ("monster", "projectile", "clearflags", "skip_super", "inventory.defmaxamount")

Expression = tuple[str, ...]  # its tokens; a string keeps its quotes


class Call(NamedTuple):
    """A property or an action function, with its arguments. A flag is a property such as "+SOLID", without any."""

    name: str  # as it is written
    arguments: tuple[Expression, ...]
    place: str  # such as "DECORATE, line 12"


class Frame(NamedTuple):
    """One state: a sprite's frame that is shown for some ticks, and the action with which it begins."""

    sprite: str
    letter: str
    ticks: Expression
    keywords: frozenset[str]  # in lower case, such as "bright"
    action: Call | None
    place: str


class Label(NamedTuple):
    """Names the state that comes next."""

    name: str  # in lower case, such as "missile.rocket"


class Jump(NamedTuple):
    """Says where a sequence of states goes on."""

    keyword: str  # one of "goto", "loop", "stop", "wait" and "fail"
    place: str
    scope: str = ""  # of a goto, in lower case: "super", a class, or nothing
    label: str = ""
    offset: int = 0


@dataclass
class ActorDefinition:
    """One class as it is written."""

    name: str
    place: str
    parent: str = "Actor"
    replaces: str | None = None
    number: int | None = None  # the editor number
    is_old_style: bool = False  # it lacks the word `actor`, and its body is not read
    constants: dict[str, Expression] = field(default_factory=dict)  # its own, by lower-case name
    properties: list[Call] = field(default_factory=list)
    states: list[Frame | Label | Jump] = field(default_factory=list)


@dataclass
class Decorate:
    """All the DECORATE of one WAD."""

    actors: list[ActorDefinition] = field(default_factory=list)
    constants: dict[str, Expression] = field(default_factory=dict)  # by lower-case name
    num_bytes: int = 0
    num_states: int = 0


def read_decorate(wad: Wad) -> Decorate:
    """Parses every DECORATE lump of a WAD, and the lumps that those include."""
    decorate = Decorate()
    for lump in wad.lumps_named("DECORATE"):
        _Parser(wad, lump, decorate, depth=0).parse()
    return decorate


def unquote(token: str) -> str:
    """Returns a token without its quotes, if it has any."""
    return token[1:-1] if len(token) > 1 and token[0] in "\"'" else token


class _Token(NamedTuple):
    text: str  # "" at the end of the lump
    line: int


def _tokenise(lump: Lump) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(read_lump_text(lump)):
        if match.lastgroup == "token":
            yield _Token(match[0], line)
        elif match.lastgroup == "unclosed":
            what = "string" if match[0] == '"' else "comment"
            raise JaxworldValueError(f"{lump.place}, line {line}: this {what} never ends. The text may be cut off.")
        elif match.lastgroup == "stray":
            raise JaxworldValueError(f"{lump.place}, line {line}: DECORATE has no character {match[0]!r}.")
        line += match[0].count("\n")
    yield _Token("", line)


class _Parser:
    """Parses one lump by recursive descent, and adds what it defines to `decorate`."""

    def __init__(self, wad: Wad, lump: Lump, decorate: Decorate, depth: int) -> None:
        decorate.num_bytes += len(lump.view)
        if decorate.num_bytes > MAX_DECORATE_BYTES:
            raise JaxworldValueError(
                f"{lump.place}: there is too much DECORATE; the limit is {MAX_DECORATE_BYTES // 2**20} MB in all."
            )
        self._wad = wad
        self._lump = lump
        self._decorate = decorate
        self._depth = depth
        self._tokens = list(_tokenise(lump))
        self._index = 0

    def parse(self) -> None:
        while self._peek():
            if self._accept("#include"):
                self._include()
            elif self._peek() in ("const", "enum"):
                self._constants(self._decorate.constants)
            elif self._accept("damagetype"):  # it matters only to actors that name it, which are refused
                self._name("a damage type")
                self._bracketed("{")
            elif not self._accept(";"):
                self._actor()

    # Tokens

    def _peek(self, ahead: int = 0) -> str:
        """Returns a token in lower case, or "" at the end."""
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)].text.lower()

    def _take(self, expected: str) -> str:
        if not self._peek():
            self._fail_expecting(expected)
        self._index += 1
        return self._tokens[self._index - 1].text

    def _accept(self, text: str) -> bool:
        is_next = self._peek() == text
        self._index += is_next
        return is_next

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            self._fail_expecting(f"`{text}`")

    def _name(self, expected: str, pattern: re.Pattern[str] = _NAME) -> str:
        if not pattern.fullmatch(unquote(self._peek())):
            self._fail_expecting(expected)
        return unquote(self._take(expected))

    def _line_goes_on(self) -> bool:
        is_same_line = self._tokens[self._index].line == self._tokens[self._index - 1].line
        return is_same_line and self._peek() not in ("", "}")

    def _place(self) -> str:
        return f"{self._lump.name}, line {self._tokens[self._index].line}"

    def _fail(self, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self._lump.path}, lump {self._place()}: {cause}.")

    def _fail_expecting(self, expected: str) -> NoReturn:
        found = self._tokens[self._index].text
        self._fail(f"expected {expected}, not {found[:40]!r}" if found else f"the text is cut off before {expected}")

    def _bracketed(self, opening: str) -> list[Expression]:
        """Reads a pair of brackets, and returns what lies between them, split at its outermost commas."""
        self._expect(opening)
        closing = [_CLOSING_BRACKETS[opening]]
        parts: list[list[str]] = [[]]
        while True:
            if self._peek() in _CLOSING_BRACKETS.values() and self._peek() != closing[-1]:
                self._fail_expecting(f"`{closing[-1]}`")
            token = self._take(f"`{closing[-1]}`")
            if token in _CLOSING_BRACKETS:
                closing.append(_CLOSING_BRACKETS[token])
            elif token == closing[-1]:
                closing.pop()
            if not closing:
                return [tuple(part) for part in parts if part]
            if token == "," and len(closing) == 1:
                parts.append([])
            else:
                parts[-1].append(token)

    def _value(self) -> Expression:
        """Reads a number, a string, a name, `random(...)`, or an expression in parentheses."""
        start = self._index
        self._accept("-")
        if self._accept("random") or self._peek() == "(":
            self._bracketed("(")
        elif self._peek()[:1] in ('"', "'"):
            self._index += 1
        else:
            self._name("a value")
        return tuple(token.text for token in self._tokens[start : self._index])

    def _until_semicolon(self) -> Expression:
        tokens = []
        while not self._accept(";"):
            if self._peek() in ("{", "}"):
                self._fail_expecting("`;`")
            tokens.append(self._take("`;`"))
        return tuple(tokens)

    # Declarations

    def _include(self) -> None:
        name = unquote(self._peek())
        lump = self._wad.lump(name)
        if lump is None:
            self._fail(f"`#include` names {name[:40]!r}, and the file has no such lump")
        if self._depth >= MAX_INCLUDE_DEPTH:
            self._fail(f"`#include` goes in a circle, or more than {MAX_INCLUDE_DEPTH} lumps deep")
        self._index += 1
        _Parser(self._wad, lump, self._decorate, self._depth + 1).parse()

    def _constants(self, constants: dict[str, Expression]) -> None:
        if self._accept("const"):
            self._name("`int` or `float`")
            name = self._name("a constant's name")
            self._expect("=")
            constants[name.lower()] = self._until_semicolon()
            return
        self._expect("enum")
        base: Expression = ("0",)
        steps = 0
        for name, *rest in self._bracketed("{"):
            if rest:
                base = tuple(rest[1:])
                steps = 0
            constants[name.lower()] = ("(", *base[:64], ")", "+", str(steps))
            steps += 1
        self._accept(";")

    def _actor(self) -> None:
        if len(self._decorate.actors) >= MAX_ACTORS:
            self._fail(f"there are too many actors; the limit is {MAX_ACTORS:,}")
        place = self._place()
        is_old_style = not self._accept("actor")
        if is_old_style and self._peek() in ("pickup", "breakable", "projectile"):
            self._index += 1
        actor = ActorDefinition(self._name("an actor's name"), place, is_old_style=is_old_style)
        self._decorate.actors.append(actor)
        if is_old_style:
            self._old_style_body(actor)
            return

        if self._accept(":"):
            actor.parent = self._name("the parent's name")
        if self._accept("replaces"):
            actor.replaces = self._name("the name of the class that it replaces")
        if self._accept("-"):
            self._expect("1")
        elif self._peek()[:1].isdecimal():
            actor.number = int(self._name("an editor number", _EDITOR_NUMBER))
        self._expect("{")
        while not self._accept("}"):
            self._member(actor)

    def _old_style_body(self, actor: ActorDefinition) -> None:
        if self._peek() != "{":
            self._index -= 1
            self._fail_expecting("`actor`")
        body = " ".join(token for part in self._bracketed("{") for token in part)
        if match := re.search(r"\bdoomednum (\d{1,5})\b", body, re.IGNORECASE | re.ASCII):
            actor.number = int(match[1])

    def _member(self, actor: ActorDefinition) -> None:
        place = self._place()
        if self._peek() in ("const", "enum"):
            self._constants(actor.constants)
        elif self._peek() in ("var", "action"):  # declarations, which do nothing by themselves
            self._until_semicolon()
        elif self._accept("states"):
            self._states(actor)
        elif self._peek() in ("+", "-"):
            actor.properties.append(Call(self._take("a flag") + self._name("a flag"), (), place))
        elif not self._accept(";"):
            name = self._name("a property, a flag or `}`")
            actor.properties.append(Call(name, self._property_arguments(name), place))

    def _property_arguments(self, name: str) -> tuple[Expression, ...]:
        """Reads the values of a property. Commas between them are optional, and several properties may share a line."""
        is_flag_next = self._peek() == "+" or (self._peek() == "-" and not self._is_number(1))
        has_value = self._is_literal() or (self._line_goes_on() and not is_flag_next)
        if name.lower() in _PROPERTIES_WITHOUT_VALUE or not has_value:
            return ()
        arguments = [self._value()]
        while self._accept(",") or self._accept("|") or self._is_literal():
            arguments.append(self._value())
        return tuple(arguments)

    def _is_number(self, ahead: int) -> bool:
        return self._peek(ahead).removeprefix(".")[:1].isdecimal()

    def _is_literal(self) -> bool:
        return self._peek()[:1] in ('"', "'", "(") or self._is_number(self._peek() == "-")

    # States

    def _states(self, actor: ActorDefinition) -> None:
        self._expect("{")
        while not self._accept("}"):
            if self._peek(1) == ":":
                actor.states.append(Label(self._name("a label").lower()))
                self._expect(":")
            elif self._peek() in _FLOW_KEYWORDS:
                actor.states.append(self._jump())
            else:
                actor.states += self._frames()

    def _jump(self) -> Jump:
        place = self._place()
        keyword = self._take("a keyword").lower()
        if keyword != "goto":
            return Jump(keyword, place)
        scope = ""
        label = self._name("a label").lower()
        if self._accept("::"):
            scope = label
            label = self._name("a label").lower()
        offset = int(self._name("a number of states", _EDITOR_NUMBER)) if self._accept("+") else 0
        return Jump(keyword, place, scope, label, offset)

    def _frames(self) -> list[Frame]:
        """Reads one line of states, such as `TROO EF 8 Bright A_FaceTarget`."""
        place = self._place()
        if len(unquote(self._peek())) != 4:
            self._fail_expecting("a label, `}` or a sprite's name of four characters")
        sprite = unquote(self._take("a sprite")).upper()
        letters = self._name("frames, such as ABC", _FRAMES).upper()
        self._decorate.num_states += len(letters)
        if self._decorate.num_states > MAX_STATES:
            self._fail(f"there are too many states; the limit is {MAX_STATES:,}")
        if not self._line_goes_on():
            self._fail_expecting("a duration on the line of the frames")
        ticks = self._value()

        keywords = set()
        while self._line_goes_on() and self._peek() in _STATE_KEYWORDS:
            keywords.add(self._take("a keyword").lower())
            if self._peek() == "(":
                self._bracketed("(")
        action = None
        if self._peek() == "{":
            action = Call("a block of actions", tuple(self._bracketed("{")), place)
        elif self._line_goes_on() and self._peek() not in _FLOW_KEYWORDS:
            name = self._name("an action")
            action = Call(name, tuple(self._bracketed("(")) if self._peek() == "(" else (), place)
        return [Frame(sprite, letter, ticks, frozenset(keywords), action, place) for letter in letters]
