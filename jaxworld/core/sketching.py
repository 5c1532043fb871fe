"""Traces a program with our own large functions left as single operations, which takes a fraction of the time.

A sketch cannot run. It tells whether the program draws, and names the program for the cache.
"""

import dataclasses
import enum
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.core.compiling import equations
from jaxworld.core.trees import is_key, without_key

T = TypeVar("T")

_SKETCHING = jax.make_user_context(False)  # `jit` keeps sketches apart from real traces
_PREFIX, _UNKNOWN = "jaxworld_", "unknown"
_PLAIN = (type(None), bool, int, float, str, bytes, range, enum.Enum, np.dtype, np.generic)


def sketching() -> AbstractContextManager[Any]:
    return _SKETCHING(True)


def is_sketching() -> bool:
    return bool(_SKETCHING.value)


def stand_in(name: str, like: T, *given: Any) -> T:
    """Takes the place of our function `name` of the `given` trees. Its result is shaped `like` that."""
    leaves, structure = jax.tree.flatten(given)
    try:
        about = repr([*_described(structure), *(repr(jax.typeof(leaf)) for leaf in leaves)])
    except LookupError:
        about = _UNKNOWN
    shapes, made = jax.tree.flatten(like)

    def call(about: str, *leaves: Any) -> list[Any]:
        plain = [jax.eval_shape(without_key, one) if is_key(one) else one for one in shapes]
        plain = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in plain]
        opaque = jax.ffi.ffi_call(_PREFIX + name, plain, has_side_effect=about == _UNKNOWN, vmap_method="expand_dims")
        results = opaque(*(jnp.asarray(without_key(leaf)) for leaf in leaves), about=about)
        return [
            jax.random.wrap_key_data(result, impl=jax.random.key_impl(one)) if is_key(one) else result
            for result, one in zip(results, shapes, strict=True)
        ]

    def derivative(primals: tuple[Any, ...], _: Any) -> tuple[list[Any], list[Any]]:
        results = call(_UNKNOWN, *jax.lax.stop_gradient(primals))
        return results, [np.zeros(one.shape, jax.typeof(one).to_tangent_aval().dtype) for one in results]

    sealed = jax.custom_jvp(lambda *leaves: call(about, *leaves))
    sealed.defjvp(derivative)
    return jax.tree.unflatten(made, sealed(*leaves))


def calls(sketch: Any, name: str) -> bool:
    """Whether a jaxpr has a stand-in for `name`."""
    return any(step.params.get("target_name") == _PREFIX + name for step in equations(sketch))


def is_complete(sketch: Any) -> bool:
    """Whether the jaxpr and our own code settle the whole program. A user's stage or a derivative leaves it open."""
    return not any(("about", _UNKNOWN) in step.params.get("attributes", ()) for step in equations(sketch))


def _described(value: Any) -> Iterator[str]:
    """Words that are the same in any process. It raises LookupError at code that is not ours."""
    if isinstance(value, jax.tree_util.PyTreeDef):
        yield from _described((value.node_data(), value.children()))
    elif isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, type):
        if value.__module__.partition(".")[0] not in ("builtins", "jaxworld"):
            raise LookupError(value)
        yield f"{value.__module__}.{value.__qualname__}"
    else:
        if dataclasses.is_dataclass(value):
            parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        elif isinstance(value, tuple | list):
            parts = list(value)
        else:
            raise LookupError(value)
        yield from (*_described(type(value)), str(len(parts)))
        for part in parts:
            yield from _described(part)
