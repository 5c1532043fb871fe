"""Evaluates the arguments of DECORATE's properties and actions, as far as they are constants or rolls of a die."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxworld.worlds.formats.wad.decorate import Call, Expression, unquote

_MAX_OPERANDS = 64  # in one expression, with those of the constants that it names
_MAX_VALUE = 2**31
_NUMBER = re.compile(r"0x[\da-f]{1,8}|\d{1,10}\.?\d{0,20}|\.\d{1,20}")


class UnsupportedError(Exception):
    """A class uses something that no kind can express. This becomes a user's error only if the world uses the class."""

    def __init__(self, what: str, place: str = "") -> None:
        super().__init__(f"{what} at {place}" if place else what)


class Dice(NamedTuple):
    """The value `damage * random(1, dice)`."""

    damage: float
    dice: int


def _divide(left: float, right: float) -> float:
    return int(left / right) if isinstance(left, int) and isinstance(right, int) else left / right


# From the loosest binding to the tightest
_OPERATORS: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"|": operator.or_},
    {"<<": lambda left, right: left << min(right, 32), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide},
)


@dataclass(frozen=True)
class Arguments:
    """The arguments of one property or action. A method's `default` is for an argument that is left out."""

    call: Call
    constants: Mapping[str, Expression]

    def __len__(self) -> int:
        return len(self.call.arguments)

    def unsupported(self, detail: str = "") -> UnsupportedError:
        """Returns the error that names the call, and optionally what is wrong with it."""
        return UnsupportedError(f"{self.call.name} {detail}".strip(), self.call.place)

    def text(self, index: int, default: str | None = None) -> str:
        """Returns a name or a string in lower case."""
        if index < len(self):
            return "".join(map(unquote, self.call.arguments[index])).lower()
        if default is None:
            raise self.unsupported("with too few arguments")
        return default

    def dice(self, index: int, default: float | None = None) -> Dice:
        """Returns a constant, which is a die with one face, or a multiple of `random(1, N)`."""
        if index >= len(self) and default is not None:
            return Dice(default, 1)
        text = self.text(index)
        try:
            return _Evaluator(self.constants).evaluate(self.call.arguments[index])
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise self.unsupported(f"with the value `{text[:40]}`") from None

    def number(self, index: int, default: float | None = None) -> float:
        """Returns a constant."""
        value = self.dice(index, default)
        if value.dice != 1:
            raise self.unsupported("with a random value")
        return value.damage

    def require(self, index: int, value: float, what: str) -> None:
        """Raises unless an argument, which is called `what`, has the given value or is left out."""
        if self.number(index, value) != value:
            raise self.unsupported(f"with {what}")

    def limit(self, count: int) -> None:
        """Raises if there are more than `count` arguments."""
        if len(self) > count:
            raise self.unsupported(f"with more than {count} arguments" if count else "with arguments")


class _Evaluator:
    """Evaluates one expression by precedence climbing. It raises built-in errors for whatever it cannot evaluate."""

    def __init__(self, constants: Mapping[str, Expression]) -> None:
        self._constants = constants
        self._tokens: list[str] = []  # those that are left, with the next one last
        self._operands = 0

    def evaluate(self, expression: Expression) -> Dice:
        self._push(expression)
        value = self._operand()
        if self._tokens:
            raise ValueError("unbalanced parentheses")
        return value

    def _push(self, expression: Expression) -> None:
        self._tokens += [")", *(token.lower() for token in reversed(expression)), "("]

    def _expect(self, token: str) -> None:
        if self._tokens.pop() != token:
            raise ValueError(f"expected {token}")

    def _binary(self, level: int = 0) -> Dice:
        if level == len(_OPERATORS):
            return self._operand()
        left = self._binary(level + 1)
        while self._tokens[-1] in _OPERATORS[level]:
            symbol = self._tokens.pop()
            right = self._binary(level + 1)
            if min(left.dice, right.dice) > 1 or (symbol != "*" and max(left.dice, right.dice) > 1):
                raise ValueError("not one die")
            left = Dice(_OPERATORS[level][symbol](left.damage, right.damage), left.dice * right.dice)
            if abs(left.damage) > _MAX_VALUE:
                raise OverflowError
        return left

    def _operand(self) -> Dice:
        self._operands += 1
        if self._operands > _MAX_OPERANDS:
            raise ValueError("too long, or a constant that names itself")
        token = self._tokens.pop()
        if token == "-":
            value = self._operand()
            return Dice(-value.damage, value.dice)
        if token == "(":
            value = self._binary()
            self._expect(")")
            return value
        if token.partition("[")[0] == "random":
            return self._random()
        if _NUMBER.fullmatch(token):
            return Dice(float(token) if "." in token else int(token, 16 if "x" in token else 10), 1)
        self._push(self._constants[token])
        return self._operand()

    def _random(self) -> Dice:
        self._expect("(")
        low = self._binary()
        self._expect(",")
        high = self._binary()
        self._expect(")")
        if low != Dice(1, 1) or high.dice != 1 or high.damage < 1:
            raise ValueError("not a die")
        return Dice(1, int(high.damage))
