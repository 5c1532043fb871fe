"""The `kernel` decorator, which compiles a function of one world to machine code, and the caching of its traces."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree_util import PyTreeDef

from jaxworld.backend import cache
from jaxworld.backend.compiler import library, native
from jaxworld.backend.compiler.codegen import generate
from jaxworld.backend.compiler.importer import first_unsupported, unsupported_array
from jaxworld.backend.compiler.interface import KERNEL, Interface
from jaxworld.backend.compiler.runtime import Program
from jaxworld.backend.dispatch import BACKEND
from jaxworld.backend.primitive import bind
from jaxworld.backend.progress import PROGRESS
from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.signatures import ForeignError, decode_structure, encode_structure, signature

Function = TypeVar("Function", bound=Callable[..., Any])
Shapes = tuple[jax.ShapeDtypeStruct, ...]

_KEPT_STRUCTURES = 32  # for each function
_KEPT_TRACES = 128  # a trace takes about a megabyte, and few are needed twice


def kernel(
    function: Function,
    static: Sequence[str] = (),
    cpu_version: Callable[..., Any] | None = None,
    optional_results: bool = False,
) -> Function:
    """Like `jax.jit`, for a function of one world. On a CPU it runs as machine code, one world at a time.

    A function that does something which the generator lacks runs through XLA, and the kernels that it calls remain.

    Args:
        static: the names of its static arguments, which are passed by keyword. The others are passed by position.
        cpu_version: one with the same results, written for the generator. Derivatives still come from `function`.
        optional_results: a program that reads only some results gets code for just those. Otherwise all share one.
    """

    def dispatch(*arguments: Any, **settings: Any) -> Any:
        if BACKEND.value != "kernels":
            return function(*arguments, **settings)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple(_shape_of(jax.typeof(leaf)) for leaf in leaves)
        call = Call(function, cpu_version or function, structure, shapes, tuple(sorted(settings.items())))
        if not call.can_be_kernel():
            return jax.tree.unflatten(call.result_structure, _flat_function(call, function)(*leaves))
        return jax.tree.unflatten(call.result_structure, bind(Kernel(call, optional_results), leaves))

    @functools.lru_cache(_KEPT_STRUCTURES)
    def jitted(structure: PyTreeDef) -> Any:
        """One `jit` for each structure of arguments, so that what JAX keeps for it goes when it does."""
        return jax.jit(functools.wraps(function)(functools.partial(dispatch)), static_argnames=static)

    @functools.wraps(function)
    @standard_promotion()
    def wrapper(*arguments: Any, **settings: Any) -> Any:
        return jitted(jax.tree.structure(arguments))(*arguments, **settings)

    return cast(Function, wrapper)


def _shape_of(aval: Any) -> jax.ShapeDtypeStruct:
    """Returns an abstract value's shape and dtype. The sharding is dropped, since a single world has none."""
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


@functools.lru_cache(_KEPT_TRACES)
def _flat_function(call: Call, function: Callable[..., Any]) -> Any:
    """Returns `function` jitted over flat lists of leaves. JAX keeps its trace while this cache holds it."""

    @standard_promotion()
    def flat(*leaves: Any) -> list[Any]:
        result = function(*jax.tree.unflatten(call.structure, leaves), **dict(call.settings))
        results, call.result_structure = jax.tree.flatten(result)
        return results

    flat.__name__ = flat.__qualname__ = function.__name__
    return jax.jit(flat)


@functools.lru_cache(_KEPT_TRACES)
def _trace(call: Call) -> Any:
    """Returns the closed jaxpr that the compiler takes."""
    PROGRESS.note(f"tracing {call}")
    return _flat_function(call, call.cpu_version).trace(*call.shapes).jaxpr


@dataclasses.dataclass(eq=False)
class Call:
    """A function together with the structure, shapes and static values of its arguments."""

    function: Callable[..., Any]
    cpu_version: Callable[..., Any]
    structure: PyTreeDef
    shapes: Shapes
    settings: tuple[tuple[str, Any], ...]
    result_structure: PyTreeDef = dataclasses.field(init=False)
    result_shapes: Shapes = dataclasses.field(init=False)

    def __str__(self) -> str:
        return " ".join(
            [self.function.__name__.strip("_"), *(value for _, value in self.settings if isinstance(value, str))]
        )

    @standard_promotion()
    def record_name(self, *what: Any) -> str | None:
        """Returns the cache key for something about this call, or None if the call involves a user's class."""
        return signature(
            self.function, self.cpu_version, self.structure, repr(_types(self.shapes)), self.settings, what
        )

    def can_be_kernel(self) -> bool:
        """Returns whether the compiler supports this call. Also sets `result_structure` and `result_shapes`."""
        name = self.record_name("results")
        if self._load_cached_results(_read_record(name)):
            return True
        closed = _trace(self)
        self.result_shapes = tuple(map(_shape_of, closed.out_avals))
        closes_over_tracers = len(closed.in_avals) > len(self.shapes)  # `jit` makes arguments of them
        if closed.effects or closes_over_tracers or any(isinstance(item, jax.core.Tracer) for item in closed.consts):
            return False
        if first_unsupported(closed.jaxpr) or any(map(unsupported_array, closed.out_avals)):
            return False
        with contextlib.suppress(ForeignError):
            argument = self._updated_argument()
            structure = encode_structure(self.result_structure) if argument is None else argument
            _write_record(name, [structure, _types(self.result_shapes)])
        return True

    def _load_cached_results(self, record: Any) -> bool:
        if record is None:
            return False
        structure, types = record
        try:
            is_argument = isinstance(structure, int)
            self.result_structure = self.structure.children()[structure] if is_argument else decode_structure(structure)
        except KeyError:
            return False
        self.result_shapes = tuple(
            jax.ShapeDtypeStruct(shape, _dtype_named(name), weak_type=weak) for shape, name, weak in types
        )
        return True

    def _updated_argument(self) -> int | None:
        """Returns the position of the argument with the result's structure, such as the state, or None."""
        arguments = self.structure.children()
        return next((at for at, argument in enumerate(arguments) if argument == self.result_structure), None)

    def successors(self) -> dict[int, int]:
        """Maps each result leaf that is the next value of an argument leaf to that leaf, for updating in place."""
        if (argument := self._updated_argument()) is None:
            return {}
        first = sum(earlier.num_leaves for earlier in self.structure.children()[:argument])
        pairs = enumerate(zip(self.shapes[first:], self.result_shapes, strict=False))
        return {at: first + at for at, (old, new) in pairs if (old.shape, old.dtype) == (new.shape, new.dtype)}


class Kernel:
    """The machine code of a call, for all of its results or some. It is made on the first lowering for a CPU."""

    def __init__(self, call: Call, optional_results: bool, results: Sequence[int] | None = None) -> None:
        self._call = call
        self.optional_results = optional_results
        self._results = tuple(range(len(call.result_shapes)) if results is None else results)
        self.shapes = call.shapes
        self.result_shapes = [call.result_shapes[at] for at in self._results]
        self._parts: dict[tuple[int, ...], Kernel] = {}
        self._interface: Interface | None = None
        self._objects: dict[str, library.ObjectFile] = {}

    def __repr__(self) -> str:
        return str(self._call)

    def only(self, wanted: Sequence[bool]) -> Kernel:
        """Returns a kernel that computes only the results for which `wanted` is True."""
        results = tuple(itertools.compress(self._results, wanted))
        return self._parts.setdefault(results, Kernel(self._call, self.optional_results, results))

    def reference(self, *leaves: Any) -> list[Any]:
        """Runs the plain JAX function on flat leaves."""
        results = _flat_function(self._call, self._call.function)(*leaves)
        return [results[at] for at in self._results]

    @property
    def interface(self) -> Interface:
        """The calling convention. The first use reads it from the cache, or generates the code and starts LLVM."""
        if self._interface is None:
            name = self._call.record_name(self._results, tuple(native.host()))
            self._interface = self._load_cached(_read_record(name)) or self._generate(name)
        return self._interface

    def load(self) -> Program:
        """Waits for the compiler, and loads the machine code into this process."""
        interface = self.interface
        return library.load(interface, [self._objects[symbol] for symbol in interface.symbols])

    def _generate(self, record_name: str | None) -> Interface:
        closed = _trace(self._call)
        if _types(closed.out_avals) != _types(self._call.result_shapes):
            raise RuntimeError(f"{self} is being compiled under other settings of JAX than it was traced under")
        wanted = [at in self._results for at in range(len(closed.out_avals))]
        if not all(wanted) or any(callee.optional_results for callee in _callees(closed.jaxpr)):
            closed = ClosedJaxpr(dce_jaxpr(closed.jaxpr, wanted, instantiate=True)[0], closed.consts)
        successors = self._call.successors() if all(wanted) else {}
        interface, module = generate(closed, successors, native.host().has_permute)
        PROGRESS.note(f"{self} is written")
        self._objects = {interface.symbol: library.provide(interface.symbol, module)}
        for callee in _callees(closed.jaxpr):
            self._objects |= callee._objects
        _write_record(record_name, interface.to_json())
        return interface

    def _load_cached(self, record: Any) -> Interface | None:
        if record is None:
            return None
        interface = Interface.from_json(record)
        self._objects = {symbol: cached for symbol in interface.symbols if (cached := library.find(symbol))}
        return interface if len(self._objects) == len(interface.symbols) else None


def _read_record(name: str | None) -> Any:
    stored = name and cache.read(f"{name}.json")
    return json.loads(stored) if stored else None


def _write_record(name: str | None, record: Any) -> None:
    if name is not None:
        cache.write(f"{name}.json", json.dumps(record).encode())


def _types(shapes: Sequence[Any]) -> list[tuple[tuple[int, ...], str, bool]]:
    return [(item.shape, str(item.dtype), item.weak_type) for item in shapes]


def _dtype_named(name: str) -> Any:
    return jax.random.key_dtype("threefry2x32") if name == "key<fry>" else np.dtype(name)


def _callees(jaxpr: Any) -> list[Kernel]:
    direct = [equation.params["kernel"] for equation in jaxpr.eqns if equation.primitive.name == KERNEL]
    return direct + [callee for inner in subjaxprs(jaxpr) for callee in _callees(inner)]
