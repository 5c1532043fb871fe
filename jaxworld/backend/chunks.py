"""Cuts a batch into chunks, so that what is computed on the way fits in memory."""

import functools
import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params
from jaxtyping import Array, Int

from jaxworld.backend.dispatch import BACKEND, by_platform
from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldValueError

T = TypeVar("T")

_CPU_ELEMENTS = 2**27  # of all the arrays that one step of a chunk makes
_MAX_CPU_WORLDS = 2**13
_CARD_SHARE = 0.5  # of a card's memory, for a chunk's `_peak_bytes`. XLA's fusion leaves a third of those or less.
_DEFAULT_CARD_BYTES = 16 * 2**30  # where a program is compiled for a card that is not there


def _checked_chunk(worlds: Any, source: str) -> int:
    if not str(worlds).strip().isdecimal() or int(worlds) < 1:
        raise JaxworldValueError(f"{source} must be a whole number of worlds, 1 or more, not {worlds!r}")
    return int(worlds)


_FROM_ENVIRONMENT = os.environ.get("JAXWORLD_CHUNK")
_CHUNK = jax.make_user_context(_checked_chunk(_FROM_ENVIRONMENT, "JAXWORLD_CHUNK") if _FROM_ENVIRONMENT else None)


def use_chunks(worlds: int) -> AbstractContextManager[Any]:
    """Returns a context in which XLA runs at most `worlds` worlds at a time.

    Smaller chunks need less memory and give the same results. The variable JAXWORLD_CHUNK sets this for a whole
    process. By default, the size follows from the device's memory.

    Args:
        worlds: the largest number of worlds in one chunk, 1 or more.

    Returns:
        A context manager. It applies to programs that are traced inside it.
    """
    return _CHUNK(_checked_chunk(worlds, "a chunk"))


def worlds_in_chunk(function: Callable[[Any], Any], worlds: Any) -> int:
    """Returns how many worlds of a batch to give `function` at a time on the default device."""
    if _CHUNK.value is not None:
        return _CHUNK.value
    if jax.default_backend() != "cpu" or BACKEND.value == "accelerator":
        return _worlds_on_card(function, worlds)
    elements = _elements_made(jax.make_jaxpr(jax.vmap(function))(worlds).jaxpr)
    return min(max(_CPU_ELEMENTS * _batch_size(worlds) // max(elements, 1), 1), _MAX_CPU_WORLDS)


def _worlds_on_card(function: Callable[[Any], Any], worlds: Any) -> int:
    card_bytes = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _DEFAULT_CARD_BYTES)
    needed = _peak_bytes(jax.make_jaxpr(jax.vmap(function))(worlds).jaxpr)
    return max(int(_CARD_SHARE * card_bytes * _batch_size(worlds) / max(needed, 1)), 1)


def _peak_bytes(jaxpr: Jaxpr) -> int:
    """Returns the peak size of a program's intermediate arrays, if XLA were to fuse nothing."""
    inputs = {*jaxpr.invars, *jaxpr.constvars}
    live = {result for result in jaxpr.outvars if isinstance(result, Var)} - inputs
    live_bytes = peak = sum(map(_bytes, live))
    for equation in reversed(jaxpr.eqns):
        operands = {operand for operand in equation.invars if isinstance(operand, Var)} - inputs - live
        live_bytes += sum(map(_bytes, operands))
        peak = max(peak, live_bytes + max(map(_peak_bytes, jaxprs_in_params(equation.params)), default=0))
        live_bytes -= sum(map(_bytes, live.intersection(equation.outvars)))
        live |= operands
    return peak


def _bytes(variable: Var) -> int:
    aval: Any = variable.aval
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0


def _elements_made(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if inner := list(jaxprs_in_params(equation.params)):
            total += sum(map(_elements_made, inner))
        elif equation.primitive.name != "stop_gradient":  # which a world's tables pass through
            total += sum(getattr(result.aval, "size", 0) for result in equation.outvars)
    return total


def _batch_size(worlds: Any) -> int:
    return len(jax.tree.leaves(worlds)[0])


def _chunk_indices(batch: int, max_size: int) -> Int[Array, "chunks chunk"]:
    """Returns the worlds' indices in equal chunks. The last chunk is padded by repeating the last world."""
    chunks = -(-batch // max_size)
    chunk = -(-batch // chunks)
    return jnp.minimum(jnp.arange(chunks * chunk, dtype=jnp.int32), batch - 1).reshape(chunks, chunk)


def map_worlds(function: Callable[[Any], tuple[Any, Any]], worlds: Any, chunk: int) -> tuple[Any, Any]:
    """`vmap(function, out_axes=(0, 1))(worlds)`, for at most `chunk` worlds at a time."""
    batched = jax.vmap(function, out_axes=(0, 1))
    batch = _batch_size(worlds)
    if batch <= chunk:
        return batched(worlds)
    leading, second = lax.map(
        lambda indices: batched(jax.tree.map(lambda field: field[indices], worlds)), _chunk_indices(batch, chunk)
    )
    return (
        jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:batch], leading),
        jax.tree.map(lambda field: lax.collapse(field.swapaxes(0, 1), 1, 3)[:, :batch], second),
    )


def vmap_in_chunks(function: Callable[..., T], batched: Any, *arguments: Any, chunk: int | None = None) -> T:
    """Applies `vmap(function)` to the leaves for which `batched` is True, by default in chunks that fit a GPU."""

    def one_world(leaves: Any) -> tuple[T, None]:
        merged = jax.tree.map(
            lambda shared, batched_leaf: shared if batched_leaf is None else batched_leaf, arguments, leaves
        )
        return function(*merged), None

    worlds = jax.tree.map(lambda leaf, flag: leaf if flag else None, arguments, batched)
    return map_worlds(one_world, worlds, _CHUNK.value or chunk or _worlds_on_card(one_world, worlds))[0]


def in_chunks(function: Callable[..., T], cpu_chunk: int) -> Callable[..., T]:
    """Wraps `function` so that under `vmap` it takes a chunk of the batch at a time. Its derivative is not chunked."""
    function = jax.jit(function)  # so that it is traced once, and not again for each rule
    chunked = jax.custom_batching.custom_vmap(function)

    @chunked.def_vmap
    @standard_promotion()
    def over_batch(batch: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
        on_card = functools.partial(vmap_in_chunks, function, tuple(batched))
        result = by_platform(*arguments, cpu=functools.partial(on_card, chunk=cpu_chunk), accelerator=on_card)
        return result, jax.tree.map(lambda _: True, result)

    with_jvp = jax.custom_jvp(lambda *arguments: chunked(*arguments))
    with_jvp.defjvp(standard_promotion()(lambda inputs, tangents: jax.jvp(function, inputs, tangents)))
    return with_jvp
