"""Passes a user's function or object to `jit` without ever running a stale program, and reports its failures.

`jit` compares a static argument by its hash. So it would keep running the old program after a user changes an
attribute, a closure or a global that their function reads. Here the function is traced on every call, and a fingerprint
of its jaxpr becomes part of the cache key.
"""

import contextlib
import dataclasses
import functools
import hashlib
import sysconfig
import traceback
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import struct
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxworld.backend.keys import unwrap_key
from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.ops.trees import is_pytree

_LIBRARY_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]) + "/")


@contextlib.contextmanager
def report_failures(what: str) -> Iterator[None]:
    """Raises a foreign exception again with the name of the user's code, such as "the encoder Net", and its line."""
    try:
        yield
    except (JaxworldError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise JaxworldValueError(f"{what} failed{_describe_line(error)}: {type(error).__name__}: {cause}") from error


@contextlib.contextmanager
def report_errors_of(role: str, function: Any) -> Iterator[None]:
    """Like `report_failures`, and also puts the function's name before an error of ours, such as a wrong shape.

    Args:
        role: What the function is for, such as "policy".
        function: The function that the block calls, and whose result it checks.
    """
    what = f"{role} {_name_of(function)}"
    with report_failures(what):
        try:
            yield
        except JaxworldError as error:
            raise error.with_prefix(what) from error


def _describe_line(error: Exception) -> str:
    """Returns " at FILE, line N" for the innermost frame that is in no library, or "" if there is none."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_LIBRARY_FOLDERS):
            return f" at {Path(frame.filename).name}, line {frame.lineno}"
    return ""


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return getattr(function, "__qualname__", type(function).__qualname__).rpartition("<locals>.")[2]


class JitArgument(struct.PyTreeNode):
    """Any value as an argument of `jit`. A pytree is traced, and anything else is static."""

    traced: Any  # the value if it is a pytree, else None
    static: Any = struct.field(pytree_node=False)  # the value if it is not a pytree, else None
    fingerprint: Hashable = struct.field(pytree_node=False, default=None)  # of what a static value computes

    @classmethod
    def wrap(cls, value: Any, probe: Callable[..., Any] | None = None, *example_args: Any) -> "JitArgument":
        """Wraps a value.

        Args:
            value: A pytree, a function or any other object.
            probe: `probe(value, *example_args)` must use the value in every way that the compiled program will. It is
                traced to fingerprint the value, and never run. Without a probe, a user's function or object is compiled
                again each time that it is wrapped.
            *example_args: Arrays, or their shapes, for `probe`.
        """
        if is_pytree(value):
            return cls(value, None)
        if _is_immutable(value):
            return cls(None, value)
        fingerprint = object() if probe is None else _trace_fingerprint(value, probe, example_args)
        return cls(None, _ByIdentity(value), fingerprint)

    @property
    def value(self) -> Any:
        """The value that was wrapped."""
        if isinstance(self.static, _ByIdentity):
            return self.static.value
        return self.traced if self.static is None else self.static


@dataclasses.dataclass(frozen=True, eq=False)
class _ByIdentity:
    """Compares and hashes a value by identity. Two bound methods are equal if their object and their function are."""

    value: Any

    def _ids(self) -> tuple[int, int]:
        return id(getattr(self.value, "__self__", None)), id(getattr(self.value, "__func__", self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self._ids() == other._ids()

    def __hash__(self) -> int:
        return hash(self._ids())


def _is_immutable(value: Any) -> bool:
    """Returns True for a string, and for jaxworld's own functions and frozen dataclasses, which cannot change."""
    if isinstance(value, str):
        return True
    is_from_jaxworld = str(getattr(value, "__module__", "")).startswith("jaxworld.")
    return is_from_jaxworld and isinstance(value, Hashable) and not getattr(value, "__closure__", None)


def _trace_fingerprint(value: Any, probe: Callable[..., Any], example_args: tuple[Any, ...]) -> Hashable:
    """Fingerprints what the value computes now, whichever attributes, closures and globals it reads to do so."""
    with standard_promotion():
        closed_jaxpr = jax.make_jaxpr(lambda *args: probe(value, *args))(*example_args)
    return _fingerprint(closed_jaxpr)


def _fingerprint(node: Any) -> Hashable:
    """Fingerprints any part of a jaxpr. What cannot be compared gets a new `object()`, which forces a compilation."""
    if isinstance(node, ClosedJaxpr) and not isinstance(node, Jaxpr):  # newer versions of JAX merge the two classes
        return _fingerprint(node.jaxpr), _fingerprint(node.consts)
    if isinstance(node, Jaxpr):
        return _fingerprint_jaxpr(node), _fingerprint(getattr(node, "consts", ()))
    if isinstance(node, tuple | list):
        return tuple(map(_fingerprint, node))
    if isinstance(node, jax.core.Tracer):
        return object()
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        array = np.asarray(unwrap_key(node))
        return array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()
    return node if isinstance(node, Hashable) else object()


def _fingerprint_jaxpr(jaxpr: Jaxpr) -> Hashable:
    """Fingerprints a jaxpr's equations. Variables are numbered in order of appearance, as each trace makes new ones."""
    variable_numbers: dict[Any, int] = {}

    def fingerprint_atom(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return _fingerprint(np.asarray(atom.val))
        return variable_numbers.setdefault(atom, len(variable_numbers))

    inputs = tuple(map(fingerprint_atom, (*jaxpr.constvars, *jaxpr.invars)))
    equations = []
    for equation in jaxpr.eqns:
        atoms = map(fingerprint_atom, (*equation.invars, *equation.outvars))
        equations.append((equation.primitive, _fingerprint_params(equation), *atoms))
    outputs = tuple(map(fingerprint_atom, jaxpr.outvars))
    return len(inputs), tuple(equations), outputs


def _fingerprint_params(equation: Any) -> Hashable:
    if equation.primitive.name == "jit":
        return equation.params["jaxpr"]  # JAX caches it, so it is the same object in every trace
    params = list(equation.params.values())
    if equation.primitive.name.startswith("custom_"):  # JAX wraps the derivative rules in new objects in every trace
        params = [param for param in params if isinstance(param, Jaxpr | ClosedJaxpr)]
    return _fingerprint(params)
