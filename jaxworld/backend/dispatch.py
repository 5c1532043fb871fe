"""Chooses which form of a function runs.

`use_backend` is the user's switch between generated kernels, plain XLA and the accelerator's program. `by_platform`
picks one of two implementations when a program is lowered. Unlike `lax.platform_dependent`, it traces the
accelerator's implementation only for an accelerator, so a CPU pays nothing for it.
"""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool

from jaxworld.backend.compiler.interface import BY_PLATFORM
from jaxworld.errors import JaxworldValueError

T = TypeVar("T")
Flat = Callable[..., list[Array]]  # from leaves to leaves

BACKENDS = ("kernels", "xla", "accelerator")


def _checked_backend(name: str, source: str) -> str:
    if (backend := str(name).strip().lower()) not in BACKENDS:
        raise JaxworldValueError(f'{source} must be "kernels", "xla" or "accelerator", not {name!r}')
    return backend


BACKEND = jax.make_user_context(_checked_backend(os.environ.get("JAXWORLD_BACKEND") or "kernels", "JAXWORLD_BACKEND"))


def use_backend(name: str) -> AbstractContextManager[Any]:
    """Returns a context that chooses how worlds run. The variable JAXWORLD_BACKEND chooses for a whole process.

    Args:
        name: "kernels", the default, runs generated machine code on a CPU. "xla" gives plain XLA. "accelerator"
            gives the program that a GPU or TPU would get, even on a CPU.

    Returns:
        A context manager. It applies to programs that are traced inside it.
    """
    return BACKEND(_checked_backend(name, "the backend"))


by_platform_p = Primitive(BY_PLATFORM)
by_platform_p.multiple_results = True


def by_platform(*operands: Any, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """Returns `cpu(*operands)` on a CPU and `accelerator(*operands)` elsewhere, without a gradient.

    The two must give the same results, and neither may close over a traced value.
    """
    operands = lax.stop_gradient(operands)
    if BACKEND.value == "accelerator":
        return accelerator(*operands)
    leaves, structure = jax.tree.flatten(operands)
    program, shapes = jax.make_jaxpr(cpu, return_shape=True)(*operands)

    def flat_accelerator(*leaves: Any) -> list[Array]:
        return jax.tree.leaves(accelerator(*jax.tree.unflatten(structure, leaves)))

    results = by_platform_p.bind(*leaves, cpu=program, accelerator=flat_accelerator)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def is_accelerator() -> Bool[Array, ""]:
    """Returns whether the program runs on a GPU or TPU. XLA sees a constant, and removes branches on it."""
    return by_platform(cpu=lambda: jnp.array(False), accelerator=lambda: jnp.array(True))


@by_platform_p.def_abstract_eval
def _abstract_eval(*avals: Any, cpu: ClosedJaxpr, accelerator: Flat) -> list[Any]:
    return cpu.out_avals


@by_platform_p.def_impl
def _eager_impl(*operands: Array, cpu: ClosedJaxpr, accelerator: Flat) -> list[Array]:
    return jaxpr_as_fun(cpu)(*operands)


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, cpu: ClosedJaxpr, accelerator: Flat) -> Any:
    program = _batched(cpu, tuple(axes), tuple(map(jax.typeof, operands)))
    results = by_platform_p.bind(*operands, cpu=program, accelerator=jax.vmap(accelerator, tuple(axes)))
    return results, [0] * len(results)


@functools.lru_cache(64)  # a loop's rule batches its body several times
def _batched(program: ClosedJaxpr, axes: tuple[int | None, ...], avals: tuple[Any, ...]) -> ClosedJaxpr:
    return jax.make_jaxpr(jax.vmap(jaxpr_as_fun(program), axes))(*avals)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    results = by_platform_p.bind(*primals, **params)
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


def _lower_for_cpu(context: Any, *operands: Any, cpu: ClosedJaxpr, accelerator: Flat) -> Any:
    return mlir.lower_fun(jaxpr_as_fun(cpu), multiple_results=True)(context, *operands)


def _lower_for_accelerator(context: Any, *operands: Any, cpu: ClosedJaxpr, accelerator: Flat) -> Any:
    return mlir.lower_fun(accelerator, multiple_results=True)(context, *operands)


batching.primitive_batchers[by_platform_p] = _batch
ad.primitive_jvps[by_platform_p] = _jvp
mlir.register_lowering(by_platform_p, _lower_for_accelerator)
mlir.register_lowering(by_platform_p, _lower_for_cpu, platform="cpu")
