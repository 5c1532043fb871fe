"""Cuts a batch into chunks, so that what is computed on the way fits in memory."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, Int

T = TypeVar("T")

_CHUNK_ELEMENTS = {"cpu": 2**27, "accelerator": 2**31}  # of all the arrays that one step of a chunk makes
_MAX_CHUNK_WORLDS = 2**13
_ARRAY_RENDERER_PIXELS = {"cpu": 2**14, "accelerator": 2**24}  # it keeps some forty bytes for each


def _device() -> str:
    return "cpu" if jax.default_backend() == "cpu" else "accelerator"


def frames_in_chunk(resolution: tuple[int, int]) -> int:
    """How many worlds XLA should draw at a time."""
    return max(_ARRAY_RENDERER_PIXELS[_device()] // (resolution[0] * resolution[1]), 1)


def worlds_in_chunk(function: Callable[[Any], Any], worlds: Any) -> int:
    """How many of a batch to give a function of one world at a time."""
    elements = _elements_made(jax.make_jaxpr(jax.vmap(function))(worlds).jaxpr)
    return min(max(_CHUNK_ELEMENTS[_device()] * _batch_size(worlds) // max(elements, 1), 1), _MAX_CHUNK_WORLDS)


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


def _cut(batch: int, most: int) -> Int[Array, "chunks chunk"]:
    """The worlds of equal chunks. The last world fills up the last chunk."""
    chunks = -(-batch // most)
    chunk = -(-batch // chunks)
    return jnp.minimum(jnp.arange(chunks * chunk, dtype=jnp.int32), batch - 1).reshape(chunks, chunk)


def map_worlds(function: Callable[[Any], tuple[Any, Any]], worlds: Any, chunk: int) -> tuple[Any, Any]:
    """`vmap(function, out_axes=(0, 1))(worlds)`, for at most `chunk` worlds at a time."""
    batched, batch = jax.vmap(function, out_axes=(0, 1)), _batch_size(worlds)
    if batch <= chunk:
        return batched(worlds)
    leading, second = lax.map(lambda some: batched(jax.tree.map(lambda field: field[some], worlds)), _cut(batch, chunk))
    return (
        jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:batch], leading),
        jax.tree.map(lambda field: lax.collapse(field.swapaxes(0, 1), 1, 3)[:, :batch], second),
    )


def in_chunks(function: Callable[..., T], size: int) -> Callable[..., T]:
    """`function`, which under `vmap` takes at most `size` of the batch at a time. Its derivative takes all at once."""
    function = jax.jit(function)  # so that it is traced once, and not again for each rule
    chunked = jax.custom_batching.custom_vmap(function)

    @chunked.def_vmap
    def over_batch(batch: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
        def one_world(own: Any) -> tuple[T, None]:
            merged = jax.tree.map(lambda shared, mine: shared if mine is None else mine, arguments, own)
            return function(*merged), None

        result, _ = map_worlds(
            one_world, jax.tree.map(lambda leaf, flag: leaf if flag else None, arguments, tuple(batched)), size
        )
        return result, jax.tree.map(lambda _: True, result)

    either = jax.custom_jvp(lambda *arguments: chunked(*arguments))
    either.defjvp(lambda given, tangents: jax.jvp(function, given, tangents))
    return either
