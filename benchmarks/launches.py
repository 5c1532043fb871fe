"""Counts what a GPU's host does to run a compiled program: the kernels that it launches, and its waits for the card.

The host waits wherever it must read a result to know what comes next: at a conditional, and at each test of a loop
whose length XLA does not know.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = .*? ([a-z\-]+)\((.*)", re.MULTILINE)
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}


class Count(NamedTuple):
    launches: float
    waits: float


class Program:
    """A scheduled HLO module, from `compile().as_text()`."""

    def __init__(self, text: str) -> None:
        found = _COMPUTATION.findall(text)
        self._instructions = {name: _INSTRUCTION.findall(body) for _, name, body in found}
        (self._entry,) = (name for is_entry, name, _ in found if is_entry)

    def places(self) -> Count:
        """Every kernel and every place of waiting once, however often it runs."""
        return self._count(self._entry, 1, None)

    def run(self, turns: Mapping[int, float]) -> Count:
        """One run, in which the loops of `numbered_loops` take so many turns. Both arms of a conditional count."""
        return self._count(self._entry, 1, turns)

    def _count(self, computation: str, times: float, turns: Mapping[int, float] | None) -> Count:
        launches, waits, inner = 0.0, 0.0, []
        for operation, rest in self._instructions[computation]:
            if operation == "while":
                test, body = re.findall(r"condition=%([\w.\-]+), body=%([\w.\-]+)", rest)[0]
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                if turns is None:
                    bodies = tests = 1.0
                else:
                    bodies = times * int(known[1]) if known else turns[int(re.findall(r"loop_(\d+)", rest)[-1])]
                    tests = bodies + times
                inner += [(body, bodies)] if known else [(body, bodies), (test, tests)]
                waits += 0 if known else tests
            elif operation == "conditional":
                arms = re.findall(r"branch_computations=\{(.*?)\}", rest)[0]
                inner += [(arm, times) for arm in re.findall(r"%([\w.\-]+)", arms)]
                waits += times
            elif operation == "call":
                inner.append((re.findall(r"to_apply=%([\w.\-]+)", rest)[0], times))
            elif operation not in _FREE:
                launches += times
        counts = [self._count(name, often, turns) for name, often in inner]
        return Count(launches + sum(one.launches for one in counts), waits + sum(one.waits for one in counts))


def numbered_loops(program: ClosedJaxpr, turns: Counter[int] | None = None) -> ClosedJaxpr:
    """The program with a number in the name of each `while_loop`. As it runs, it counts their turns in `turns`."""
    numbers = itertools.count()

    def rewrite(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr) and value.jaxpr is not value:
            return ClosedJaxpr(rewrite(value.jaxpr), value.consts)
        if isinstance(value, Jaxpr):
            return _with_equations(value, [rewrite_equation(equation) for equation in value.eqns])
        return tuple(map(rewrite, value)) if type(value) is tuple else value

    def rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
        params, source = {name: rewrite(value) for name, value in equation.params.items()}, equation.source_info
        if equation.primitive.name == "while":
            number = next(numbers)
            source = source.replace(name_stack=source.name_stack.extend(f"loop_{number}"))
            if turns is not None:
                params["body_jaxpr"] = _calling(functools.partial(turns.update, [number]), params["body_jaxpr"])
        effects = equation.effects.union(*(inner.effects for inner in jax.extend.core.jaxprs_in_params(params)))
        return equation.replace(params=params, source_info=source, effects=effects)

    used, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    return ClosedJaxpr(rewrite(used), program.consts)


def _calling(callback: Callable[[], None], body: ClosedJaxpr) -> ClosedJaxpr:
    call = jax.make_jaxpr(lambda: jax.debug.callback(callback))()
    return ClosedJaxpr(_with_equations(body.jaxpr, [*call.eqns, *body.eqns]), body.consts)


def _with_equations(jaxpr: Jaxpr, equations: list[JaxprEqn]) -> Jaxpr:
    return jaxpr.replace(eqns=equations, effects=set().union(*(equation.effects for equation in equations)))
