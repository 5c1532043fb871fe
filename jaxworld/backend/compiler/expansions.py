"""Primitives that the compiler lacks, written as small JAX functions of simpler ones."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

from jaxworld.backend.promotion import standard_promotion

# Threefry-2x32 with 20 rounds (Salmon et al., 2011)
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_KEY_INJECTIONS = 5
_WINITZKI = 0.147
_NEWTON_STEPS = 4


def _threefry(key0: Array, key1: Array, left: Array, right: Array) -> list[UInt32[Array, "*n"]]:
    keys = [key0, key1, key0 ^ key1 ^ np.uint32(_PARITY)]
    left, right = jnp.broadcast_arrays(left + key0, right + key1)
    for injection in range(1, _KEY_INJECTIONS + 1):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            left += right
            right = left ^ (right << np.uint32(bits) | right >> np.uint32(32 - bits))
        left += keys[injection % 3]
        right += keys[(injection + 1) % 3] + np.uint32(injection)
    return [left, right]


def _vmap_n(function: Callable[..., Array], axes: int) -> Callable[..., Array]:
    return function if not axes else jax.vmap(_vmap_n(function, axes - 1))


def _as_keys(words: UInt32[Array, "*n 2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _random_seed(seeds: Array, impl: Any) -> PRNGKeyArray:
    return _as_keys(_vmap_n(threefry_prng_impl.seed, seeds.ndim)(seeds))


def _random_split(keys: PRNGKeyArray, shape: Sequence[int]) -> PRNGKeyArray:
    split = _vmap_n(lambda words: threefry_prng_impl.split(words, shape), keys.ndim)
    return _as_keys(split(jax.random.key_data(keys)))


def _random_fold_in(keys: PRNGKeyArray, data: Array) -> PRNGKeyArray:
    shape = jnp.broadcast_shapes(keys.shape, data.shape)
    words = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2))
    return _as_keys(_vmap_n(threefry_prng_impl.fold_in, len(shape))(words, jnp.broadcast_to(data, shape)))


def _random_bits(keys: PRNGKeyArray, bit_width: int, shape: Sequence[int], **_: Any) -> Array:
    draw = _vmap_n(lambda words: threefry_prng_impl.random_bits(words, bit_width, shape), keys.ndim)
    return draw(jax.random.key_data(keys))


def _iota_2x32(shape: Sequence[int]) -> list[UInt32[Array, "*n"]]:
    """The high and the low words of each element's place. No array here is long enough to need the high ones."""
    return [jnp.zeros(shape, jnp.uint32), lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)]


def _arg_extreme(extreme: Callable[..., Array], operand: Array, axes: Sequence[int], index_dtype: Any) -> Array:
    """The first of equal values wins, and NaN beats every number."""
    (axis,) = axes
    wins = (operand == extreme(operand, axis=axis, keepdims=True)) | (operand != operand)
    places = lax.broadcasted_iota(jnp.int32, operand.shape, axis)
    return jnp.min(jnp.where(wins, places, operand.shape[axis] - 1), axis=axis).astype(index_dtype)


def _cumulative(combine: Callable[[Array, Array], Array], operand: Array, axis: int, reverse: bool) -> Array:
    """A Hillis-Steele scan: each pass combines every element with one twice as far before it."""
    totals = jnp.flip(operand, axis) if reverse else operand
    length = operand.shape[axis]
    distance = 1
    while distance < length:
        done, rest = lax.split(totals, (distance, length - distance), axis)
        earlier = lax.slice_in_dim(totals, 0, length - distance, axis=axis)
        totals = lax.concatenate([done, combine(earlier, rest)], axis)
        distance *= 2
    return jnp.flip(totals, axis) if reverse else totals


def _erf_inv(x: Array) -> Array:
    """Winitzki's approximation, good to 0.2%, and then Newton's method, in the tails on the finer `erfc`."""
    size = jnp.abs(x)
    logarithm = jnp.log1p(-size) + jnp.log1p(size)
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    root = jnp.sqrt(jnp.maximum(jnp.sqrt(middle**2 - logarithm / _WINITZKI) - middle, 0))
    for _ in range(_NEWTON_STEPS):
        excess = jnp.where(size < 0.5, lax.erf(root) - size, 1 - size - lax.erfc(root))
        root -= excess * jnp.exp(root**2) * (math.sqrt(math.pi) / 2)
    return jnp.sign(x) * jnp.where(size == 1, jnp.inf, root)


def _pad(operand: Array, filler: Array, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (before, after, between) in enumerate(padding_config):
        length = operand.shape[axis]
        if between and length > 1:
            column = jnp.expand_dims(operand, axis + 1)
            spaced = lax.concatenate([column, _block(column, filler, axis + 1, between)], axis + 1)
            operand = lax.slice_in_dim(
                lax.collapse(spaced, axis, axis + 2), 0, length + (length - 1) * between, axis=axis
            )
        pieces = [_block(operand, filler, axis, max(before, 0)), operand, _block(operand, filler, axis, max(after, 0))]
        operand = lax.concatenate(pieces, axis)
        operand = lax.slice_in_dim(operand, max(-before, 0), operand.shape[axis] - max(-after, 0), axis=axis)
    return operand


def _block(like: Array, filler: Array, axis: int, length: int) -> Array:
    return lax.broadcast(filler, (*like.shape[:axis], length, *like.shape[axis + 1 :]))


def _tile(operand: Array, reps: Sequence[int]) -> Array:
    pairs = [size for pair in zip(reps, operand.shape, strict=True) for size in pair]
    repeated = lax.broadcast_in_dim(operand, pairs, range(1, len(pairs), 2))
    return repeated.reshape([count * size for count, size in zip(reps, operand.shape, strict=True)])


def is_row_times_matrix(left: Any, right: Any, dimension_numbers: Any) -> bool:
    """Returns whether a `dot_general` is that of a dense layer on a single example."""
    is_plain = dimension_numbers == (((left.ndim - 1,), (0,)), ((), ()))
    return is_plain and right.ndim == 2 and left.size == right.shape[0]


def _dot_general(left: Array, right: Array, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Array:
    """Forms every product, laid out as [batch, left free, right free, contracted], and sums them."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    dtype = preferred_element_type or left.dtype
    if is_row_times_matrix(left, right, dimension_numbers):  # the matrix is then read in the order of its memory
        products = left.reshape(-1, 1).astype(dtype) * right.astype(dtype)
        return jnp.sum(products, axis=0, dtype=dtype).reshape(*left.shape[:-1], right.shape[1])
    left_free = [axis for axis in range(left.ndim) if axis not in (*left_summed, *left_batch)]
    right_free = [axis for axis in range(right.ndim) if axis not in (*right_summed, *right_batch)]
    left = left.transpose(*left_batch, *left_free, *left_summed).astype(dtype)
    right = right.transpose(*right_batch, *right_free, *right_summed).astype(dtype)
    batch = len(left_batch)
    middle = len(left_batch) + len(left_free)
    kept = middle + len(right_free)
    products = jnp.expand_dims(left, range(middle, kept)) * jnp.expand_dims(right, range(batch, middle))
    return jnp.sum(products, axis=range(kept, products.ndim), dtype=dtype)


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "threefry2x32": _threefry,
    "random_seed": _random_seed,
    "random_split": _random_split,
    "random_fold_in": _random_fold_in,
    "random_bits": _random_bits,
    "iota_2x32_shape": _iota_2x32,
    "argmax": functools.partial(_arg_extreme, jnp.max),
    "argmin": functools.partial(_arg_extreme, jnp.min),
    "cumsum": functools.partial(_cumulative, lax.add),
    "cumprod": functools.partial(_cumulative, lax.mul),
    "cummax": functools.partial(_cumulative, lax.max),
    "cummin": functools.partial(_cumulative, lax.min),
    "erf_inv": _erf_inv,
    "pad": _pad,
    "tile": _tile,
    "dot_general": _dot_general,
    "rsqrt": lambda x, **_: 1 / lax.sqrt(x),
    "logistic": lambda x, **_: 1 / (1 + lax.exp(-x)),
}


@functools.lru_cache(512)
def expand(name: str, operands: tuple[jax.ShapeDtypeStruct, ...], params: tuple[tuple[str, Any], ...], *_: Any) -> Any:
    """Returns the closed jaxpr that replaces a primitive. Further arguments are only part of the cache key."""
    with standard_promotion():
        return jax.make_jaxpr(functools.partial(EXPANSIONS[name], **dict(params)))(*operands)
