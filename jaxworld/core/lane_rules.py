"""How each operation is done on arrays whose first axis has been rolled round to be the last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxworld.core.arrays import between, computed, take, whole
from jaxworld.core.liveness import shape_of

# An array as it was written, under False, and rolled, under True. Either is made when it is first read.
# If it is some rows of another array, then ROWS has that one, whether it rolls, and the rows' numbers.
Value = dict[Any, Any]
ROWS = "rows"
# Gives the rolled result, or None if it cannot.
Rule = Callable[[JaxprEqn, list[Value]], Any]

_ELEMENTWISE = (
    *("abs", "add", "and", "atan2", "ceil", "clamp", "clz", "convert_element_type", "copy", "cos", "div", "eq", "exp"),
    *("floor", "ge", "gt", "integer_pow", "is_finite", "le", "log", "lt", "max", "min", "mul", "ne", "neg", "not"),
    *("optimization_barrier", "or", "population_count", "pow", "rem", "round", "rsqrt", "select_n", "shift_left"),
    *("shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sqrt", "square", "stop_gradient", "sub"),
    *("tan", "tanh", "xor"),
)
_MOST_UNROLLED = 3
_EACH_AXIS = ("limit_indices", "padding_config", "shape", "slice_sizes", "start_indices", "strides")  # parameters
# The parameter that names axes of the operands, for operations that keep all axes and for those that drop them.
_ALONG = {"concatenate": "dimension", "cumsum": "axis", "iota": "dimension", "rev": "dimensions", "split": "axis"}
_DROPPED = {"squeeze": "dimensions", "unstack": "axis", "argmax": "axes", "argmin": "axes"}
_DROPPED |= {f"reduce_{name}": "axes" for name in ("and", "max", "min", "or", "sum")}


def read(value: Value, rolled: bool) -> Any:
    if rolled not in value:
        other = value[not rolled]
        value[rolled] = other if np.ndim(other) < 2 else jnp.moveaxis(other, *((0, -1) if rolled else (-1, 0)))
    return value[rolled]


def bind(step: JaxprEqn, operands: Sequence[Any], **changes: Any) -> Any:
    return step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params | changes))


def roll(entries: Sequence[Any]) -> tuple[Any, ...]:
    return (*entries[1:], *entries[:1])


def _moved(axes: Any, rank: int) -> Any:
    return tuple(sorted((axis - 1) % rank for axis in axes)) if isinstance(axes, Sequence) else (axes - 1) % rank


def _same_axes(step: JaxprEqn, given: list[Value]) -> Any:
    changes: dict[str, Any] = {name: roll(step.params[name]) for name in _EACH_AXIS if step.params.get(name)}
    if name := _ALONG.get(step.primitive.name):
        changes[name] = _moved(step.params[name], len(shape_of(step.outvars[0])))
    return bind(step, [read(one, True) for one in given], **changes)


def _fewer_axes(step: JaxprEqn, given: list[Value]) -> Any:
    name = _DROPPED[step.primitive.name]
    if 0 in np.atleast_1d(step.params[name]) and len(shape_of(step.outvars[0])) > 1:
        return None
    operand = read(given[0], True)
    if np.size(operand) > _MOST_UNROLLED * math.prod(shape_of(step.outvars[0])) and shape_of(step.outvars[0]):
        operand = computed(operand)  # a long loop that works out what it reduces does not vectorise along the lanes
    return bind(step, [operand], **{name: _moved(step.params[name], len(shape_of(step.invars[0])))})


def _stack(step: JaxprEqn, given: list[Value]) -> Any:
    axis = step.params["axis"]
    return bind(step, [read(one, True) for one in given], axis=axis - 1) if axis else None


def truncated(value: Any) -> Any:
    """Float32 to int32, in two halves that each fit in a float's fraction. XLA's own way does not vectorise."""
    value = jnp.trunc(between(jnp.where(value == value, value, 0), -(2.0**31), 2.0**31))
    high = jnp.floor(value * 2**-16)
    halves = whole(high + 2**15) - 2**15, whole(value - high * 2**16)
    return jnp.where(high == 2**15, 2**31 - 1, halves[0] << 16 | halves[1])


def _bitcast(step: JaxprEqn, given: list[Value]) -> Any:
    return _same_axes(step, given) if shape_of(step.invars[0]) == shape_of(step.outvars[0]) else None


def _broadcast(step: JaxprEqn, given: list[Value]) -> Any:
    shape, axes = step.params["shape"], step.params["broadcast_dimensions"]
    return lax.broadcast_in_dim(read(given[0], 0 in axes), roll(shape), _moved(axes, len(shape)))


def _reshape(step: JaxprEqn, given: list[Value]) -> Any:
    shape = shape_of(step.outvars[0])
    keeps_first = step.params["dimensions"] is None and shape[:1] == shape_of(step.invars[0])[:1]
    return lax.reshape(read(given[0], True), roll(shape)) if keeps_first else None


def _transpose(step: JaxprEqn, given: list[Value]) -> Any:
    order = step.params["permutation"]
    return lax.transpose(read(given[0], True), [_moved(axis, len(order)) for axis in roll(order)])


def _dynamic(step: JaxprEqn, given: list[Value]) -> Any:
    arrays = len(given) - len(shape_of(step.invars[0]))
    return _same_axes(step, [*given[:arrays], *roll(given[arrays:])])


def _scatter(step: JaxprEqn, given: list[Value]) -> Any:
    """Each world has indices of its own, or all share them."""
    numbers, (operand, indices, updates) = step.params["dimension_numbers"], (len(shape_of(one)) for one in step.invars)
    own = numbers.operand_batching_dims[:1] == numbers.scatter_indices_batching_dims[:1] == (0,)
    if own == (0 in numbers.update_window_dims) or (not own and 0 in numbers.inserted_window_dims):
        return None
    if not own and 0 in numbers.operand_batching_dims:
        return None
    places = jnp.moveaxis(read(given[1], True), -1, -2) if own else read(given[1], False)
    batching = numbers.scatter_indices_batching_dims
    moved = lax.ScatterDimensionNumbers(
        _moved(numbers.update_window_dims, updates),
        _moved(numbers.inserted_window_dims, operand),
        tuple(_moved(axis, operand) for axis in numbers.scatter_dims_to_operand_dims),
        tuple(_moved(axis, operand) for axis in numbers.operand_batching_dims),
        tuple(_moved(axis, indices - 1) for axis in batching) if own else batching,
    )
    operands = read(given[0], True), places, read(given[2], True)
    return bind(step, operands, dimension_numbers=moved, indices_are_sorted=False)


def as_update(step: JaxprEqn, given: list[Value], rolled: bool) -> Value | None:
    """`vmap` makes a scatter even of an update at a place that all worlds share, and XLA then tests each number."""
    numbers, is_shared = step.params["dimension_numbers"], len(shape_of(step.invars[1])) == 1
    is_clipped = step.params["mode"] == lax.GatherScatterMode.CLIP
    if not is_clipped or not is_shared or numbers.inserted_window_dims or numbers.operand_batching_dims:
        return None
    place = read(given[1], False)
    parts = dict(zip(numbers.scatter_dims_to_operand_dims, jnp.unstack(place), strict=True))
    starts = [parts.get(axis, np.zeros((), place.dtype)) for axis in range(len(shape_of(step.outvars[0])))]
    field, rows = read(given[0], rolled), read(given[2], rolled)
    return {
        rolled: lax.dynamic_update_slice(field, rows, roll(starts) if rolled else starts, allow_negative_indices=False)
    }


def gather(step: JaxprEqn, given: list[Value], rolled: bool) -> Value:
    """As a lookup of single numbers in the flat operand, which is `rolled` or not. XLA's own way is to build, and then
    take apart, an array with every coordinate of every index."""
    numbers, sizes, shape = step.params["dimension_numbers"], step.params["slice_sizes"], shape_of(step.outvars[0])
    source, (array, rolled, rows) = shape_of(step.invars[0]), (given[0], rolled, None)
    if ROWS in given[0] and numbers.operand_batching_dims[:1] == (0,):  # the rows need never be copied
        array, rolled, rows = given[0][ROWS]
    table = read(array, rolled)
    fills = step.params["mode"] not in (lax.GatherScatterMode.PROMISE_IN_BOUNDS, lax.GatherScatterMode.CLIP)
    if fills or not shape or not 0 < np.size(table) < 2**31:
        return _as_written(step, given)
    strides = np.cumprod([1, *np.shape(table)[:0:-1]])[::-1]
    strides = np.roll(strides, int(rolled)).astype(np.int32)
    indexed = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    sliced = [
        axis for axis in range(len(source)) if axis not in numbers.collapsed_slice_dims + numbers.operand_batching_dims
    ]
    batched = [indexed[axis] for axis in numbers.start_indices_batching_dims]
    terms = [
        lax.broadcast_in_dim(rows * strides[0], roll(shape), [_moved(along, len(shape))])
        if axis == 0 and rows is not None
        else lax.broadcasted_iota(np.int32, roll(shape), _moved(along, len(shape))) * strides[axis]
        for axis, along in zip((*sliced, *numbers.operand_batching_dims), (*numbers.offset_dims, *batched), strict=True)
        if shape[along] > 1 or rows is not None
    ]
    indices = read(given[1], 0 in indexed)
    for part, axis in enumerate(numbers.start_index_map):
        start = lax.index_in_dim(indices, part, -2 if 0 in indexed else -1, keepdims=False).astype(np.int32)
        if len(source) > 1:  # XLA clamps a flat index itself
            start = lax.clamp(np.int32(0), start, np.int32(source[axis] - sizes[axis])) * strides[axis]
        terms.append(lax.broadcast_in_dim(start, roll(shape), _moved(indexed, len(shape))))
    if not terms or (len(source) == 1 and sizes[0] > 1):
        return _as_written(step, given)
    found: Value = {True: take(table.reshape(-1), sum(terms[1:], terms[0]))}
    takes_rows = numbers.collapsed_slice_dims == numbers.start_index_map == (0,) and indexed == [0]
    if takes_rows and shape[1:] == source[1:] and len(source) > 1:
        found[ROWS] = given[0], rolled, lax.clamp(0, read(given[1], False)[:, 0].astype(np.int32), source[0] - 1)
    return found


def _as_written(step: JaxprEqn, given: list[Value]) -> Value:
    return {False: bind(step, [read(one, False) for one in given])}


RULES: dict[str, Rule] = {
    **dict.fromkeys((*_ELEMENTWISE, *_ALONG, "pad", "slice"), _same_axes),
    **dict.fromkeys(_DROPPED, _fewer_axes),
    **dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), _dynamic),
    **dict.fromkeys(("scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul"), _scatter),
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "stack": _stack,
    "transpose": _transpose,
}
