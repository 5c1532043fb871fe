"""A user's function or object as an argument of `jit`, which never runs as it was before a change."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from flax import struct
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxworld.backend.keys import without_key
from jaxworld.backend.promotion import standard_promotion
from jaxworld.ops.trees import is_pytree

Trial = Callable[..., Any]


class Held(struct.PyTreeNode):
    """A pytree is traced. Anything else is compiled in, and `version` tells whether that program is still right."""

    traced: Any
    fixed: Any = struct.field(pytree_node=False)
    version: Hashable = struct.field(pytree_node=False, default=None)

    @classmethod
    def of(cls, value: Any, trial: Trial | None = None, *examples: Any) -> "Held":
        """Without a trial, a user's function or object is compiled anew each time that it is held.

        Args:
            trial: `trial(value, *examples)` does all that the program will do with the value. It is only traced.
        """
        if is_pytree(value):
            return cls(value, None)
        if _is_constant(value):
            return cls(None, value)
        return cls(None, _Identity(value), object() if trial is None else _version_of(value, trial, examples))

    @property
    def value(self) -> Any:
        if isinstance(self.fixed, _Identity):
            return self.fixed.value
        return self.traced if self.fixed is None else self.fixed


@dataclasses.dataclass(frozen=True, eq=False)
class _Identity:
    """Equal for the same object, and for the same method of the same object."""

    value: Any

    def _ids(self) -> tuple[int, int]:
        return id(getattr(self.value, "__self__", None)), id(getattr(self.value, "__func__", self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._ids() == other._ids()

    def __hash__(self) -> int:
        return hash(self._ids())


def _is_constant(value: Any) -> bool:
    """jaxworld's own functions and frozen dataclasses read nothing that can change."""
    is_ours = str(getattr(value, "__module__", "")).startswith("jaxworld.") and isinstance(value, Hashable)
    return isinstance(value, str) or (is_ours and not getattr(value, "__closure__", None))


def _version_of(value: Any, trial: Trial, examples: tuple[Any, ...]) -> Hashable:
    """What the value computes now, whichever attributes, closures and globals it reads for that."""
    with standard_promotion():
        closed = jax.make_jaxpr(lambda *arguments: trial(value, *arguments))(*examples)
    return _described(closed)


def _described(part: Any) -> Hashable:
    if isinstance(part, ClosedJaxpr) and not isinstance(part, Jaxpr):
        return _described(part.jaxpr), _described(part.consts)
    if isinstance(part, Jaxpr):
        return _described_jaxpr(part), _described(getattr(part, "consts", ()))
    if isinstance(part, tuple | list):
        return tuple(map(_described, part))
    if isinstance(part, jax.core.Tracer):
        return object()
    if isinstance(part, jax.Array | np.ndarray | np.generic):
        array = np.asarray(without_key(part))
        return array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()
    return part if isinstance(part, Hashable) else object()


def _described_jaxpr(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def described(variable: Any) -> Hashable:
        if isinstance(variable, Literal):
            return _described(np.asarray(variable.val))
        return numbers.setdefault(variable, len(numbers))

    inputs = tuple(map(described, (*jaxpr.constvars, *jaxpr.invars)))
    equations = tuple(
        (one.primitive, _parameters_of(one), *map(described, (*one.invars, *one.outvars))) for one in jaxpr.eqns
    )
    return len(inputs), equations, tuple(map(described, jaxpr.outvars))


def _parameters_of(equation: Any) -> Hashable:
    """A jitted function has the same jaxpr in every trace, so that is not read again."""
    if equation.primitive.name == "jit":
        return equation.params["jaxpr"]
    values = list(equation.params.values())
    if equation.primitive.name.startswith("custom_"):  # JAX wraps its rules anew in each trace
        values = [value for value in values if isinstance(value, Jaxpr | ClosedJaxpr)]
    return _described(values)
