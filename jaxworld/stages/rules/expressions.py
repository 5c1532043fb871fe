"""Evaluates a `Term` to an array that broadcasts to the match table."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.numerics import clip_to_unit
from jaxworld.ops.surrogates import Softness, gradient_only, penetration_depth
from jaxworld.stages import surrogates
from jaxworld.stages.level.sector_changes import is_any_moving
from jaxworld.stages.rules import queries, state_keys
from jaxworld.stages.rules.program import MAX_NUMBER, Term
from jaxworld.stages.rules.scope import EntityRef, Scope
from jaxworld.stages.rules.sector_calls import decode_tags

_MIN_DIVISOR = 1e-9  # anything smaller counts as zero


def _guard_zero_divisor(divide: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Wraps a division so that a divisor of zero gives 0, with a finite gradient."""

    def guarded(left: Array, right: Array) -> Array:
        is_zero = jnp.abs(right) < _MIN_DIVISOR
        return jnp.where(is_zero, 0.0, divide(left, jnp.where(is_zero, 1.0, right)))

    return guarded


# Each takes its operands as numbers.
_NUMERIC_OPS: dict[str, Callable[..., Array]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _guard_zero_divisor(operator.truediv),
    "//": _guard_zero_divisor(operator.floordiv),
    "%": _guard_zero_divisor(operator.mod),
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
    "sqrt": queries.safe_sqrt,
    "sin": lambda degrees: jnp.sin(jnp.radians(degrees)),
    "cos": lambda degrees: jnp.cos(jnp.radians(degrees)),
}
# Each takes a uniform draw from [0, 1), and then its operands as numbers.
_RANDOM_OPS: dict[str, Callable[..., Array]] = {
    "uniform": lambda draw, low, high: low + draw * (high - low),
    "integer": lambda draw, low, high: jnp.ceil(low) + jnp.floor(draw * (jnp.floor(high) - jnp.ceil(low) + 1)),
    "chance": operator.lt,
}
# Each takes two entities.
_PAIR_QUERIES: dict[str, Callable[[Scope, EntityRef, EntityRef], Array]] = {
    "same": queries.is_same,
    "distance": queries.distance,
    "touching": queries.touching,
    "in_sight": queries.in_sight,
    "sees": queries.sees,
}
# Each takes an entity and the term's `name`.
_NAME_QUERIES: dict[str, Callable[[Scope, EntityRef, str], Array]] = {
    "field": queries.field,
    "event": queries.event,
    "gap": queries.distance_to_places,
    "pressed": lambda scope, player, button: player.read(getattr(scope.action, button)) > 0.5,
}
# Each takes its operands and the term's `group`.
_GROUP_QUERIES: dict[str, Callable[..., Any]] = {
    "count": queries.count,
    "is_kind": queries.is_kind,
    "nearest": queries.nearest,
    "killer": queries.killer,
}

# The booleans and the events that have a surrogate gradient in a world with softness
_SOFT_OPS = {"<", "<=", ">", ">=", "and", "or", "not", "touching", "chance", "pressed", "event"}
_SOFT_EVENTS: dict[str, Callable[[Softness, World, State], Array]] = {
    state_keys.TAKEN: lambda softness, world, state: surrogates.soft_contact(softness, world, state).max(axis=0),
    state_keys.DIED: lambda softness, world, state: surrogates.soft_death(softness, state),
    state_keys.DAMAGE: lambda softness, world, state: 2 * softness.degree(state.events[state_keys.DAMAGE]) - 1,
}


def evaluate(scope: Scope, term: Term) -> Any:
    """Evaluates a term of any type. An entity gives an `EntityRef`, and anything else an array."""
    op = term.op
    args = term.args
    if op == "%" and any(node.op == "tick" for node in args[0].walk()):
        divisor = evaluate_number(scope, args[1])
        return _NUMERIC_OPS[op](_reduce_tick(scope, args[0], divisor), divisor)
    if op in _NUMERIC_OPS:
        return _NUMERIC_OPS[op](*(evaluate_number(scope, arg) for arg in args))
    if op in _RANDOM_OPS:
        draw = scope.rng.uniform(term.name, scope.mask.shape)
        return _RANDOM_OPS[op](draw, *(evaluate_number(scope, arg) for arg in args))
    if op in _PAIR_QUERIES:
        return _PAIR_QUERIES[op](scope, evaluate(scope, args[0]), evaluate(scope, args[1]))
    if op in _NAME_QUERIES:
        return _NAME_QUERIES[op](scope, evaluate(scope, args[0]), term.name)
    if op in _GROUP_QUERIES:
        return _GROUP_QUERIES[op](scope, *(evaluate(scope, arg) for arg in args), term.group)
    match op:
        case "and" | "or":
            return _short_circuit(scope, op, args)
        case "not":
            return ~evaluate_boolean(scope, args[0])
        case "if":
            return _evaluate_conditional(scope, *args)
        case "number":
            return scope.world.numbers[term.name]
        case "variable":
            return scope.state.variables[term.name]
        case "true" | "false":
            return jnp.array(op == "true")
        case "tick" | "level":
            return getattr(scope.state, op)
        case "every":
            return scope.state.tick % evaluate_integer(scope, args[0], minimum=1) == 0
        case "activated":
            return jnp.any(scope.triggers(term.name) & (scope.state.events[state_keys.TRIGGERED] > 0))
        case "moving":
            return is_any_moving(scope.world, scope.state, decode_tags(term.name))
        case "player":
            return EntityRef.over_range(range(1), axis=0)
        case "self" | "other":
            return scope.bindings[op]
    return scope.bindings[term.name]  # a local or a captured value


def evaluate_number(scope: Scope, term: Term) -> Float[Array, "..."]:
    """Evaluates a term as a float. A boolean gives 1 or 0, with a surrogate gradient in a world with softness."""
    if scope.world.softness and term.op in _SOFT_OPS:
        return evaluate_boolean(scope, term) + gradient_only(evaluate_soft(scope, term))
    return jnp.asarray(evaluate(scope, term), float)


def evaluate_finite(scope: Scope, term: Term) -> Float[Array, "..."]:
    """Evaluates a number that will be stored in the state. NaN becomes 0, and the rest is clipped to `MAX_NUMBER`."""
    value = evaluate_number(scope, term)
    return jnp.clip(jnp.where(jnp.isnan(value), 0.0, value), -MAX_NUMBER, MAX_NUMBER)


def evaluate_integer(scope: Scope, term: Term, minimum: int) -> Int[Array, "..."]:
    """Evaluates a number, and rounds it to an integer from `minimum` to `MAX_NUMBER`."""
    return jnp.clip(jnp.round(evaluate_finite(scope, term)), minimum, int(MAX_NUMBER)).astype(jnp.int32)


def evaluate_boolean(scope: Scope, term: Term) -> Bool[Array, "..."]:
    """Evaluates a boolean. The result is valid only for the scope's matches, as no ray is cast for the other cells."""
    if scope.world.softness:
        scope = scope.replace(world=scope.world.replace(softness=None))
    return jnp.asarray(evaluate(scope, term), bool)


def evaluate_soft(scope: Scope, term: Term) -> Float[Array, "..."]:
    """Evaluates a boolean in fuzzy logic, as a degree from 0 to 1, for its gradient. The world must have softness.

    Equality, sight and timers have no soft form, and give exactly 0 or 1.
    """
    softness = scope.world.softness
    assert softness is not None
    args = term.args
    match term.op:
        case "<" | "<=" | ">" | ">=":
            difference = evaluate_finite(scope, args[0]) - evaluate_finite(scope, args[1])
            return softness.degree(difference if term.op in (">", ">=") else -difference)
        case "and":
            return math.prod((evaluate_soft(scope, arg) for arg in args), start=jnp.ones(()))
        case "or" | "not":
            all_false = math.prod((1 - evaluate_soft(scope, arg) for arg in args), start=jnp.ones(()))
            return all_false if term.op == "not" else 1 - all_false
        case "touching":
            contact = queries.contact(scope, evaluate(scope, args[0]), evaluate(scope, args[1]))
            return contact.is_possible * softness.degree(penetration_depth(contact.dx, contact.dy, contact.reach))
        case "chance":
            return _clip_to_probability(evaluate_finite(scope, args[0]))
        case "pressed":
            return _clip_to_probability(evaluate(scope, args[0]).read(getattr(scope.action, term.name)))
        case "event" if term.name in _SOFT_EVENTS and term.name in scope.state.events:
            return evaluate(scope, args[0]).read(_SOFT_EVENTS[term.name](softness, scope.world, scope.state))
    return evaluate_boolean(scope, term).astype(float)


def _clip_to_probability(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Clips to [0, 1], and keeps the whole gradient at both ends."""
    return (clip_to_unit(2 * value - 1) + 1) / 2


def _reduce_tick(scope: Scope, term: Term, divisor: Float[Array, "..."]) -> Float[Array, "..."]:
    """Evaluates the left side of a `%` to a smaller number with the same remainder.

    A float32 cannot tell apart the ticks past 2**24, so a large tick is first reduced in integer arithmetic.
    """
    if term.op in ("+", "-"):
        return _NUMERIC_OPS[term.op](*(_reduce_tick(scope, arg, divisor) for arg in term.args))
    if term.op != "tick":
        return evaluate_number(scope, term)
    tick = scope.state.tick
    period = jnp.clip(lax.stop_gradient(divisor), 1, MAX_NUMBER).astype(jnp.int32)
    should_reduce = (tick > 2**23) & (period.astype(float) == divisor)
    return jnp.where(should_reduce, tick % period, tick).astype(float)


def _short_circuit(scope: Scope, op: str, operands: tuple[Term, ...]) -> Bool[Array, "..."]:
    """Evaluates `and` or `or`. Each operand's scope has only the matches that are still undecided."""
    result = evaluate_boolean(scope, operands[0])
    for operand in operands[1:]:
        if op == "and":
            result = result & evaluate_boolean(scope.where(result), operand)
        else:
            result = result | evaluate_boolean(scope.where(~result), operand)
    return result


def _evaluate_conditional(scope: Scope, condition: Term, if_true: Term, if_false: Term) -> Float[Array, "..."]:
    holds = evaluate_boolean(scope, condition)
    true_value = evaluate_number(scope.where(holds), if_true)
    false_value = evaluate_number(scope.where(~holds), if_false)
    value = jnp.where(holds, true_value, false_value)
    if scope.world.softness:
        jump = lax.stop_gradient(jnp.nan_to_num(true_value - false_value))
        value += gradient_only(evaluate_soft(scope, condition)) * jump
    return value
