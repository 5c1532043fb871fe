"""A Term as an array, with an entry for each match or one for them all."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.rules.language import senses
from jaxworld.rules.language.scope import Scope, Subject
from jaxworld.rules.language.tree import LARGEST, Term

_TINY = 1e-9


def _by_nonzero(operation: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def guarded(left: Array, right: Array) -> Array:
        zero = jnp.abs(right) < _TINY
        return jnp.where(zero, 0.0, operation(left, jnp.where(zero, 1.0, right)))

    return guarded


_OF_NUMBERS: dict[str, Callable[..., Array]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _by_nonzero(operator.truediv),
    "//": _by_nonzero(operator.floordiv),
    "%": _by_nonzero(operator.mod),
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "negative": operator.neg,
    "min": lambda *values: functools.reduce(jnp.minimum, values),
    "max": lambda *values: functools.reduce(jnp.maximum, values),
    "abs": jnp.abs,
    "floor": jnp.floor,
    "clamp": jnp.clip,
    "sqrt": senses.root,
    "sin": lambda degrees: jnp.sin(jnp.radians(degrees)),
    "cos": lambda degrees: jnp.cos(jnp.radians(degrees)),
}
_OF_CHANCE: dict[str, Callable[..., Array]] = {
    "uniform": lambda draw, low, high: low + draw * (high - low),
    "integer": lambda draw, low, high: jnp.ceil(low) + jnp.floor(draw * (jnp.floor(high) - jnp.ceil(low) + 1)),
    "chance": operator.lt,
}
_OF_PAIRS: dict[str, Callable[[Scope, Subject, Subject], Array]] = {
    sense.__name__: sense for sense in (senses.same, senses.distance, senses.touching, senses.in_sight, senses.sees)
}
_BY_NAME: dict[str, Callable[[Scope, Subject, str], Array]] = {
    "field": senses.field,
    "event": senses.event,
    "gap": senses.gap,
    "pressed": lambda scope, player, button: player.read(getattr(scope.action, button)) > 0.5,
}
_BY_GROUP: dict[str, Callable[..., Any]] = {
    sense.__name__: sense for sense in (senses.count, senses.is_kind, senses.nearest, senses.killer)
}


def number(scope: Scope, term: Term) -> Float[Array, "..."]:
    return jnp.asarray(evaluate(scope, term), float)


def storable(scope: Scope, term: Term) -> Float[Array, "..."]:
    """A number that is finite whatever the arithmetic did, since it will stay in the state."""
    value = number(scope, term)
    return jnp.clip(jnp.where(jnp.isnan(value), 0.0, value), -LARGEST, LARGEST)


def whole(scope: Scope, term: Term, least: int, most: int) -> Array:
    return jnp.clip(jnp.round(storable(scope, term)), least, most).astype(jnp.int32)


def truth(scope: Scope, term: Term) -> Bool[Array, "..."]:
    """It holds only where the scope's mask is set: rays are not traced for the other matches."""
    return jnp.asarray(evaluate(scope, term), bool)


def evaluate(scope: Scope, term: Term) -> Any:
    """An array, or a Subject for an entity."""
    op, args = term.op, term.args
    if op in _OF_NUMBERS:
        return _OF_NUMBERS[op](*(number(scope, arg) for arg in args))
    if op in _OF_CHANCE:
        return _OF_CHANCE[op](scope.dice.uniform(term.name, scope.mask.shape), *(number(scope, arg) for arg in args))
    if op in _OF_PAIRS:
        return _OF_PAIRS[op](scope, evaluate(scope, args[0]), evaluate(scope, args[1]))
    if op in _BY_NAME:
        return _BY_NAME[op](scope, evaluate(scope, args[0]), term.name)
    if op in _BY_GROUP:
        return _BY_GROUP[op](scope, *(evaluate(scope, arg) for arg in args), term.group)
    if op in ("and", "or", "not", "if"):
        return _logic(scope, op, args)
    match op:
        case "number":
            return scope.world.numbers[term.name]
        case "variable":
            return scope.state.variables[term.name]
        case "true" | "false":
            return jnp.array(op == "true")
        case "tick" | "level":
            return getattr(scope.state, op)
        case "every":
            return scope.state.tick % whole(scope, args[0], 1, int(LARGEST)) == 0
        case "player":
            return Subject.along(range(1), 0)
    return scope.bound[term.name or op]


def _logic(scope: Scope, op: str, args: tuple[Term, ...]) -> Array:
    """Later operands are asked only where they matter."""
    result = truth(scope, args[0])
    if op == "if":
        return jnp.where(result, number(scope.where(result), args[1]), number(scope.where(~result), args[2]))
    for arg in args[1:]:
        result = result & truth(scope.where(result), arg) if op == "and" else result | truth(scope.where(~result), arg)
    return ~result if op == "not" else result
