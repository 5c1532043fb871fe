"""Counts what the host does to run a compiled GPU program: the kernels that it launches, and its waits for the GPU.

The host waits wherever it must read a result to know what comes next: at a conditional, and at each test of a loop
whose trip count XLA does not know.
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
# Operations that launch no kernel.
_FREE_OPERATIONS = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}


class Counts(NamedTuple):
    """Kernel launches, and waits of the host."""

    launches: float
    waits: float


class Program:
    """A scheduled HLO module, parsed from `compile().as_text()`."""

    def __init__(self, text: str) -> None:
        computations = _COMPUTATION.findall(text)
        self._instructions = {name: _INSTRUCTION.findall(body) for _, name, body in computations}
        (self._entry,) = (name for is_entry, name, _ in computations if is_entry)

    def static_counts(self) -> Counts:
        """Counts every kernel and every point of waiting once, however often it runs."""
        return self._count(self._entry, 1, None)

    def dynamic_counts(self, iterations: Mapping[int, float]) -> Counts:
        """Counts one run, given the iterations of each loop of `number_loops`. Both branches of a conditional count."""
        return self._count(self._entry, 1, iterations)

    def _count(self, computation: str, calls: float, iterations: Mapping[int, float] | None) -> Counts:
        """Counts a computation that is called `calls` times, with everything that it calls."""
        launches = 0.0
        waits = 0.0
        callees: list[tuple[str, float]] = []  # each with its number of calls
        for operation, operands in self._instructions[computation]:
            if operation == "while":
                condition, body = re.findall(r"condition=%([\w.\-]+), body=%([\w.\-]+)", operands)[0]
                trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', operands)
                if iterations is None:
                    body_calls = 1.0
                elif trip_count:
                    body_calls = calls * int(trip_count[1])
                else:
                    body_calls = iterations[int(re.findall(r"loop_(\d+)", operands)[-1])]
                callees.append((body, body_calls))
                if not trip_count:
                    tests = 1.0 if iterations is None else body_calls + calls
                    callees.append((condition, tests))
                    waits += tests
            elif operation == "conditional":
                branches = re.findall(r"branch_computations=\{(.*?)\}", operands)[0]
                callees += [(branch, calls) for branch in re.findall(r"%([\w.\-]+)", branches)]
                waits += calls
            elif operation == "call":
                callees.append((re.findall(r"to_apply=%([\w.\-]+)", operands)[0], calls))
            elif operation not in _FREE_OPERATIONS:
                launches += calls
        for callee, callee_calls in callees:
            counts = self._count(callee, callee_calls, iterations)
            launches += counts.launches
            waits += counts.waits
        return Counts(launches, waits)


def number_loops(program: ClosedJaxpr, iterations: Counter[int] | None = None) -> ClosedJaxpr:
    """Puts a number in the name of each `while_loop`. If `iterations` is given, running the result counts into it."""
    numbers = itertools.count()

    def rewrite(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr) and value.jaxpr is not value:
            return ClosedJaxpr(rewrite(value.jaxpr), value.consts)
        if isinstance(value, Jaxpr):
            return _with_equations(value, [rewrite_equation(equation) for equation in value.eqns])
        return tuple(map(rewrite, value)) if type(value) is tuple else value

    def rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
        params = {name: rewrite(value) for name, value in equation.params.items()}
        source = equation.source_info
        if equation.primitive.name == "while":
            number = next(numbers)
            source = source.replace(name_stack=source.name_stack.extend(f"loop_{number}"))
            if iterations is not None:
                count = functools.partial(iterations.update, [number])
                params["body_jaxpr"] = _prepend_callback(count, params["body_jaxpr"])
        effects = equation.effects.union(*(inner.effects for inner in jax.extend.core.jaxprs_in_params(params)))
        return equation.replace(params=params, source_info=source, effects=effects)

    live, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    return ClosedJaxpr(rewrite(live), program.consts)


def _prepend_callback(callback: Callable[[], None], body: ClosedJaxpr) -> ClosedJaxpr:
    call = jax.make_jaxpr(lambda: jax.debug.callback(callback))()
    return ClosedJaxpr(_with_equations(body.jaxpr, [*call.eqns, *body.eqns]), body.consts)


def _with_equations(jaxpr: Jaxpr, equations: list[JaxprEqn]) -> Jaxpr:
    return jaxpr.replace(eqns=equations, effects=set().union(*(equation.effects for equation in equations)))
