"""A Term as an array, with an entry for each match or one for them all."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.ops.surrogates import Softness, gradient_only, overlap
from jaxworld.stages import surrogates
from jaxworld.stages.rules import queries
from jaxworld.stages.rules.program import LARGEST, Term
from jaxworld.stages.rules.scope import Scope, Subject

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
    "sqrt": queries.root,
    "sin": lambda degrees: jnp.sin(jnp.radians(degrees)),
    "cos": lambda degrees: jnp.cos(jnp.radians(degrees)),
}
_OF_CHANCE: dict[str, Callable[..., Array]] = {
    "uniform": lambda draw, low, high: low + draw * (high - low),
    "integer": lambda draw, low, high: jnp.ceil(low) + jnp.floor(draw * (jnp.floor(high) - jnp.ceil(low) + 1)),
    "chance": operator.lt,
}
_OF_PAIRS: dict[str, Callable[[Scope, Subject, Subject], Array]] = {
    sense.__name__: sense
    for sense in (queries.same, queries.distance, queries.touching, queries.in_sight, queries.sees)
}
_BY_NAME: dict[str, Callable[[Scope, Subject, str], Array]] = {
    "field": queries.field,
    "event": queries.event,
    "gap": queries.gap,
    "pressed": lambda scope, player, button: player.read(getattr(scope.action, button)) > 0.5,
}
_BY_GROUP: dict[str, Callable[..., Any]] = {
    sense.__name__: sense for sense in (queries.count, queries.is_kind, queries.nearest, queries.killer)
}
_SOFT_TRUTHS = {"<", "<=", ">", ">=", "and", "or", "not", "touching", "chance", "pressed", "event"}
_SOFT_EVENTS: dict[str, Callable[[Softness, World, State], Array]] = {
    "taken": lambda softness, world, state: surrogates.reached(softness, world, state).max(axis=0),
    "died": lambda softness, world, state: surrogates.dying(softness, state),
    "damage": lambda softness, world, state: 2 * softness.degree(state.events["damage"]) - 1,
}


def number(scope: Scope, term: Term) -> Float[Array, "..."]:
    if scope.world.softness and term.op in _SOFT_TRUTHS:
        return truth(scope, term) + gradient_only(degree(scope, term))
    return jnp.asarray(evaluate(scope, term), float)


def storable(scope: Scope, term: Term) -> Float[Array, "..."]:
    """A number that is finite whatever the arithmetic did, since it will stay in the state."""
    value = number(scope, term)
    return jnp.clip(jnp.where(jnp.isnan(value), 0.0, value), -LARGEST, LARGEST)


def whole(scope: Scope, term: Term, least: int, most: int) -> Array:
    return jnp.clip(jnp.round(storable(scope, term)), least, most).astype(jnp.int32)


def truth(scope: Scope, term: Term) -> Bool[Array, "..."]:
    """It holds only where the scope's mask is set: rays are not traced for the other matches."""
    hard = scope.replace(world=scope.world.replace(softness=None)) if scope.world.softness else scope
    return jnp.asarray(evaluate(hard, term), bool)


def degree(scope: Scope, term: Term) -> Float[Array, "..."]:
    """How nearly a truth holds, in a world with softness. Equality, sight and timers are just 0 or 1."""
    softness, op, args = scope.world.softness, term.op, term.args
    assert softness is not None
    match op:
        case "<" | "<=" | ">" | ">=":
            excess = storable(scope, args[0]) - storable(scope, args[1])
            return softness.degree(excess if op[0] == ">" else -excess)
        case "and":
            return math.prod((degree(scope, arg) for arg in args), start=jnp.ones(()))
        case "or" | "not":
            neither = math.prod((1 - degree(scope, arg) for arg in args), start=jnp.ones(()))
            return neither if op == "not" else 1 - neither
        case "touching":
            possible, *gap = queries.contact(scope, evaluate(scope, args[0]), evaluate(scope, args[1]))
            return possible * softness.degree(overlap(*gap))
        case "chance":
            return _share(storable(scope, args[0]))
        case "pressed":
            return _share(evaluate(scope, args[0]).read(getattr(scope.action, term.name)))
        case "event" if term.name in _SOFT_EVENTS and term.name in scope.state.events:
            return evaluate(scope, args[0]).read(_SOFT_EVENTS[term.name](softness, scope.world, scope.state))
    return truth(scope, term).astype(float)


def _share(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return (clip_to_unit(2 * value - 1) + 1) / 2


def evaluate(scope: Scope, term: Term) -> Any:
    """An array, or a Subject for an entity."""
    op, args = term.op, term.args
    if op == "%" and any(part.op == "tick" for part in args[0].walk()):
        divisor = number(scope, args[1])
        return _OF_NUMBERS[op](_reduced(scope, args[0], divisor), divisor)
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
        case "activated":
            return jnp.any(scope.triggers(term.name) & (scope.state.events["triggered"] > 0))
        case "player":
            return Subject.along(range(1), 0)
    return scope.bound[term.name or op]


def _reduced(scope: Scope, term: Term, divisor: Float[Array, "..."]) -> Float[Array, "..."]:
    """A smaller number with the same remainder, since a float32 cannot tell apart the ticks past 2**24."""
    if term.op in ("+", "-"):
        return _OF_NUMBERS[term.op](*(_reduced(scope, arg, divisor) for arg in term.args))
    if term.op != "tick":
        return number(scope, term)
    period = jnp.clip(lax.stop_gradient(divisor), 1, LARGEST).astype(jnp.int32)
    is_exact = (scope.state.tick > 2**23) & (period.astype(float) == divisor)
    return jnp.where(is_exact, scope.state.tick % period, scope.state.tick).astype(float)


def _logic(scope: Scope, op: str, args: tuple[Term, ...]) -> Array:
    """Later operands are asked only where they matter."""
    result = truth(scope, args[0])
    if op == "if":
        chosen, otherwise = number(scope.where(result), args[1]), number(scope.where(~result), args[2])
        value = jnp.where(result, chosen, otherwise)
        if scope.world.softness:
            value += gradient_only(degree(scope, args[0])) * lax.stop_gradient(jnp.nan_to_num(chosen - otherwise))
        return value
    for arg in args[1:]:
        result = result & truth(scope.where(result), arg) if op == "and" else result | truth(scope.where(~result), arg)
    return ~result if op == "not" else result
