"""Lays a batch of worlds along the last axis of every small array, so that a CPU steps them in its vector lanes.

`vmap` puts the batch first, which leaves loops over three coordinates or six monsters innermost, and XLA keeps that
layout on a CPU. So the batched program is traced again here. An array's layout follows from its shape alone, and an
operation with no rule gets its operands as they were written, so any program gives the results that it would have.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array

from jaxworld.core.lane_rules import RULES, Value, as_update, bind, gather, read, roll, truncated
from jaxworld.core.liveness import CALLS, Flags, Liveness, shape_of
from jaxworld.core.searching import searches_at_once
from jaxworld.core.sketching import is_sketching

T = TypeVar("T")

_LEAST_LANES = 16
_TRUNCATION = np.float32, np.int32
_MOST_NUMBERS = 4095  # of one world's array; a larger one, such as a frame, vectorises as it is


def in_lanes(function: Callable[..., T], batch: int) -> Callable[..., T]:
    """`function`, which is a `vmap` over `batch` worlds. The result must not be differentiated or batched again."""
    if batch < _LEAST_LANES or jax.default_backend() != "cpu" or is_sketching():
        return function

    def laid_out(*arguments: Any) -> T:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        given, wanted = [{False: leaf} for leaf in jax.tree.leaves(arguments)], (True,) * len(program.out_avals)
        results = _Lanes(batch).run(program, given, wanted)
        return jax.tree.unflatten(jax.tree.structure(shapes), [read(one, False) for one in results])

    return laid_out


class _Lanes:
    """A value that nothing needs is never made, and is empty."""

    def __init__(self, batch: int) -> None:
        self._batch, self._needs = batch, Liveness().needs

    def rolls(self, variable: Any) -> bool:
        shape = shape_of(variable)
        is_small = (
            len(shape) > 1
            and shape[0] in (self._batch, searches_at_once(self._batch))
            and math.prod(shape[1:]) <= _MOST_NUMBERS
        )
        return is_small and _dtype_of(variable) != np.uint8

    def run(self, program: Any, given: Sequence[Value], wanted: Flags) -> list[Value]:
        known = dict(zip(program.jaxpr.constvars, ({False: one} for one in program.consts), strict=True))
        known.update(zip(program.jaxpr.invars, given, strict=True))

        def values(variables: Sequence[Any]) -> list[Value]:
            return [{False: one.val} if isinstance(one, Literal) else known.get(one, {}) for one in variables]

        for step, made in self._needs(program, wanted).steps:
            names = source_info_util.current_name_stack() + step.source_info.name_stack
            with source_info_util.user_context(step.source_info.traceback, name_stack=names), step.ctx.manager:
                known.update(zip(step.outvars, self._apply(step, values(step.invars), made), strict=True))
        return values(program.jaxpr.outvars)

    def _apply(self, step: JaxprEqn, given: list[Value], wanted: Flags) -> list[Value]:
        name, results = step.primitive.name, None
        if name == "stop_gradient":
            return given
        if name in CALLS:
            return self.run(step.params[CALLS[name]], given, wanted)
        if name == "cond" and (kept := _kept_by_first_branch(step)):
            return self._in_place(step, kept, given, wanted)
        if name in ("cond", "scan", "while"):
            return self._control(step, given, wanted)
        if name == "convert_element_type" and tuple(map(_dtype_of, (*step.invars, *step.outvars))) == _TRUNCATION:
            rolled = self.rolls(step.outvars[0])
            return [{rolled: truncated(read(given[0], rolled))}]
        if name == "scatter" and (update := as_update(step, given, self.rolls(step.outvars[0]))):
            return [update]
        if any(map(self.rolls, (*step.invars, *step.outvars))):
            if name in RULES and all(
                self.rolls(one) or math.prod(shape_of(one)) <= self._batch for one in step.outvars
            ):
                results = RULES[name](step, given)
            elif name == "gather" and math.prod(shape_of(step.outvars[0])) <= self._batch * _MOST_NUMBERS:
                return [gather(step, given, self.rolls(step.invars[0]))]
        if not (rolled := results is not None):
            results = bind(step, [read(one, False) for one in given])
        return [{rolled: one} for one in (results if step.primitive.multiple_results else [results])]

    def _control(self, step: JaxprEqn, given: list[Value], wanted: Flags) -> list[Value]:
        taken, made, params = list(map(self.rolls, step.invars)), list(map(self.rolls, step.outvars)), step.params
        changes: dict[str, Any]
        if "branches" in params:
            changes = {"branches": tuple(self._traced(one, taken[1:], made, wanted) for one in params["branches"])}
        elif "cond_jaxpr" in params:
            if params["cond_jaxpr"].out_avals[0].shape:  # each world has its own test, which goes by the first axis
                taken, made = [False] * len(taken), [False] * len(made)
            first, carried = params["cond_nconsts"], len(taken) - len(made)
            changes = {
                "cond_jaxpr": self._traced(params["cond_jaxpr"], taken[:first] + taken[carried:], [False], (True,)),
                "body_jaxpr": self._traced(params["body_jaxpr"], taken[first:], made, wanted),
            }
        else:  # what a scan slices or stacks keeps its layout
            body = params["jaxpr"]
            taken, made = (
                [self.rolls(one) and shape_of(one) == aval.shape for one, aval in zip(outer, inner, strict=True)]
                for outer, inner in ((step.invars, body.in_avals), (step.outvars, body.out_avals))
            )
            changes = {"jaxpr": self._traced(body, taken, made, wanted)}
        results = bind(step, _filled(given, [one.aval for one in step.invars], taken), **changes)
        return [{rolled: one} for rolled, one in zip(made, results, strict=True)]

    def _in_place(self, step: JaxprEqn, kept: list[int], given: list[Value], wanted: Flags) -> list[Value]:
        """An optional update, as a loop of at most one turn. XLA copies what a branch changes, but not a loop."""
        made = list(map(self.rolls, step.outvars))
        carried = {id(step.invars[place]): index for index, place in enumerate(kept) if wanted[index]}

        def only_wanted(values: Sequence[Value]) -> list[Array | None]:
            return [read(one, rolled) if flag else None for one, rolled, flag in zip(values, made, wanted, strict=True)]

        def update(carry: tuple[Any, list[Any]]) -> tuple[Any, list[Array | None]]:
            inputs = [
                dict(value) if (at := carried.get(id(one))) is None else {made[at]: carry[1][at]}
                for one, value in zip(step.invars[1:], given[1:], strict=True)
            ]
            return False, only_wanted(self.run(step.params["branches"][1], inputs, wanted))

        first = read(given[0], False) > 0, only_wanted([given[place] for place in kept])
        results = jax.lax.while_loop(lambda carry: carry[0], update, first)[1]
        return [{} if one is None else {rolled: one} for rolled, one in zip(made, results, strict=True)]

    def _traced(self, program: Any, taken: Sequence[bool], made: Sequence[bool], wanted: Flags) -> Any:
        def run(*given: Array) -> list[Array]:
            results = self.run(program, [{rolled: one} for rolled, one in zip(taken, given, strict=True)], wanted)
            return _filled(
                [one if flag else {} for one, flag in zip(results, wanted, strict=True)], program.out_avals, made
            )

        return jax.make_jaxpr(run)(*map(_like, program.in_avals, taken))


def _kept_by_first_branch(step: JaxprEqn) -> list[int] | None:
    """The operand that each result is, if the first of two branches does nothing."""
    first, *others = (branch.jaxpr for branch in step.params["branches"])
    places = {id(one): place for place, one in enumerate(first.invars, 1)}
    if len(others) != 1 or step.effects or not all(id(one) in places for one in first.outvars):
        return None
    return [places[id(one)] for one in first.outvars]


def _dtype_of(variable: Any) -> Any:
    return variable.aval.dtype


def _like(aval: Any, rolled: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(roll(aval.shape) if rolled else aval.shape, aval.dtype, weak_type=aval.weak_type)


def _filled(values: Sequence[Value], avals: Sequence[Any], layouts: Sequence[bool]) -> list[Array]:
    """Zeros stand in for what is not needed, and XLA drops them."""
    return [
        read(value, rolled) if value else jnp.zeros(_like(aval, rolled).shape, aval.dtype)
        for value, aval, rolled in zip(values, avals, layouts, strict=True)
    ]
