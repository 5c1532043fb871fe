"""Translates a jaxpr to the IR, with a rule for each primitive. Indices are clamped or masked as XLA does it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from jaxworld.backend.compiler.arithmetic import C_LIBRARY, ELEMENTWISE
from jaxworld.backend.compiler.builder import BOOL, INT32, Builder
from jaxworld.backend.compiler.expansions import EXPANSIONS, expand, is_row_times_matrix
from jaxworld.backend.compiler.graph import Axis, Node, Region, Value
from jaxworld.backend.compiler.interface import BY_PLATFORM, KERNEL, Interface

Rule = Callable[..., Value | list[Value]]  # of a builder, an equation and its operands

MAX_PRODUCTS = 1024  # in one `dot_general`. A larger one belongs to a network, which XLA runs better over the batch.
MAX_ROW_PRODUCTS = 32768  # of one row with a matrix. A small network then runs only on the entities that need it.
MAX_LIBRARY_CALLS = 2048  # of one `exp` or the like. XLA has vector forms of these, which suit a whole frame.
_MAX_BYTES = 2**31 - 1  # of one array, so that an int32 can address it
_KEY = np.dtype(np.uint64)  # holds both words of a key, which then moves like any other element
_NUMBERS = {np.dtype(name) for name in ("bool", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")}
RULES: dict[str, Rule] = {}
# Primitives that wrap a program, each with the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "remat2": "jaxpr",
    BY_PLATFORM: "cpu",
}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"}
_SCATTERS = {"scatter": None} | {f"scatter-{name}": name for name in ("add", "sub", "mul", "min", "max")}


def storage_type(dtype: Any) -> np.dtype | None:
    """Returns the dtype in which a kernel holds an element, or None if it cannot."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return _KEY if str(dtype) == "key<fry>" else None
    return dtype if isinstance(dtype, np.dtype) and dtype in _NUMBERS else None


def first_unsupported(jaxpr: Any) -> str | None:
    """Returns the name of something in a jaxpr that the compiler does not support, or None."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == KERNEL:
            if equation.params["batched"]:
                return "a batch of kernels"
            continue
        if name not in RULES or equation.effects or _is_special_case(equation):
            return name
        if name in _CALLS or name in ("cond", "while", "scan"):
            problems = [first_unsupported(inner) for inner in jaxprs_in_params(equation.params)]
        else:
            problems = [unsupported_array(variable.aval) for variable in equation.invars]
        problems += [unsupported_array(variable.aval) for variable in equation.outvars]
        for problem in problems:
            if problem:
                return problem
    return None


def unsupported_array(aval: Any) -> str | None:
    """Returns a description of an array whose dtype or size is not supported, or None."""
    dtype = storage_type(getattr(aval, "dtype", None))
    return str(aval) if dtype is None or aval.size * dtype.itemsize > _MAX_BYTES else None


def _is_special_case(equation: Any) -> bool:
    params = equation.params
    match equation.primitive.name:
        case "dot_general":
            summed = math.prod(equation.invars[0].aval.shape[axis] for axis in params["dimension_numbers"][0][0])
            left, right = (operand.aval for operand in equation.invars)
            is_row = is_row_times_matrix(left, right, params["dimension_numbers"])
            return summed * equation.outvars[0].aval.size > (MAX_ROW_PRODUCTS if is_row else MAX_PRODUCTS)
        case "scatter":
            return params["update_jaxpr"] is not None  # `.at[].apply`
        case "random_bits":  # jax 0.12 has further forms
            return params.get("num_streams", 1) != 1 or "order" in params
        case "cond":
            return params.get("branches_platforms") is not None
        case name if name in (*C_LIBRARY, "erf_inv", "logistic"):
            return equation.outvars[0].aval.size > MAX_LIBRARY_CALLS
    return False


def import_program(closed: Any) -> Region:
    """Returns the IR of a closed jaxpr."""
    builder = Builder()
    arguments = [Value(aval.shape, storage_type(aval.dtype) or BOOL) for aval in closed.in_avals]
    builder.region.arguments = arguments
    builder.region.results = _import_jaxpr(builder, closed, arguments)
    return builder.region


def _import_jaxpr(builder: Builder, program: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        values[variable] = _constant(builder, constant, variable.aval)

    def read(atom: Any) -> Value:
        return _constant(builder, atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = RULES[equation.primitive.name](builder, equation, *map(read, equation.invars))
        values.update(zip(equation.outvars, [results] if isinstance(results, Value) else results, strict=True))
    return list(map(read, jaxpr.outvars))


def _constant(builder: Builder, value: Any, aval: Any) -> Value:
    if isinstance(aval.dtype, np.dtype):
        return builder.constant(np.asarray(value).astype(aval.dtype))
    with jax.ensure_compile_time_eval():
        words = np.ascontiguousarray(jax.random.key_data(value))
    return builder.constant(words.view(_KEY).reshape(aval.shape))


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _result(equation: JaxprEqn) -> Value:
    """An array like the equation's first result."""
    return _value_like(equation.outvars[0].aval)


def _value_like(aval: Any) -> Value:
    dtype = storage_type(aval.dtype)
    assert dtype is not None
    return Value(aval.shape, dtype)


@_rule(*_CALLS)
def _inline(builder: Builder, equation: JaxprEqn, *operands: Value) -> list[Value]:
    return _import_jaxpr(builder, equation.params[_CALLS[equation.primitive.name]], operands)


@_rule(*EXPANSIONS)
def _expansion(builder: Builder, equation: Any, *operands: Value) -> list[Value]:
    shapes = tuple(jax.ShapeDtypeStruct(item.aval.shape, item.aval.dtype) for item in equation.invars)
    params = tuple(item for item in equation.params.items() if "sharding" not in item[0])  # one world has none
    with equation.ctx.manager:
        settings = jax.threefry_partitionable.value, jax.enable_x64.value
        program = expand(equation.primitive.name, shapes, params, settings)
    return _import_jaxpr(builder, program, operands)


@_rule("stop_gradient", "optimization_barrier", "copy", "name", "random_clone", "reshard")
def _identity(builder: Builder, equation: JaxprEqn, *operands: Value) -> list[Value]:
    return list(operands)


@_rule(*(ELEMENTWISE.keys() - {"convert", "select", "round_even"}))
def _elementwise(builder: Builder, equation: JaxprEqn, *operands: Value) -> Value:
    name = equation.primitive.name
    if name == "round" and equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        name = "round_even"
    if name in ("pow", "mul"):  # their operands may be of other types than the result
        operands = tuple(builder.convert(item, _result(equation).dtype) for item in operands)
    return builder.elementwise(name, *operands)


@_rule("add_any")
def _add_any(builder: Builder, equation: JaxprEqn, left: Value, right: Value) -> Value:
    return builder.elementwise("add", left, right)


@_rule("convert_element_type")
def _convert(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    return builder.convert(operand, _result(equation).dtype)


@_rule("select_n")
def _select(builder: Builder, equation: JaxprEqn, which: Value, chosen: Value, *others: Value) -> Value:
    for number, other in enumerate(others, 1):
        flag = which if which.dtype == BOOL else builder.elementwise("ge", which, number)
        chosen = builder.select(flag, other, chosen)
    return chosen


@_rule("clamp")
def _clamp(builder: Builder, equation: JaxprEqn, lowest: Value, operand: Value, highest: Value) -> Value:
    return builder.elementwise("min", builder.elementwise("max", operand, lowest), highest)


@_rule("integer_pow", "square")
def _integer_power(builder: Builder, equation: JaxprEqn, base: Value) -> Value:
    exponent = equation.params.get("y", 2)
    ones = builder.broadcast(builder.constant(1, base.dtype), base.shape, ())
    power = None
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            power = base if power is None else builder.elementwise("mul", power, base)
        base = builder.elementwise("mul", base, base)
    if power is None:
        return ones
    return builder.elementwise("div", ones, power) if exponent < 0 else power


@_rule("iota")
def _iota(builder: Builder, equation: JaxprEqn) -> Value:
    result = _result(equation)
    return builder.iota(result.shape, equation.params["dimension"], result.dtype)


@_rule("broadcast_in_dim")
def _broadcast(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    return builder.broadcast(operand, _result(equation).shape, equation.params["broadcast_dimensions"])


@_rule("reshape", "squeeze", "bitcast_convert_type", "random_wrap", "random_unwrap")
def _reshape(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    result = _result(equation)
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is not None:
        operand = _transposed(builder, operand, equation.params["dimensions"])
    if result.shape == operand.shape and result.dtype != operand.dtype:
        return builder.elementwise("bitcast", operand, dtype=result.dtype)
    return builder.reshape(operand, result.shape, result.dtype)


@_rule("transpose")
def _transpose(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    return _transposed(builder, operand, equation.params["permutation"])


def _transposed(builder: Builder, operand: Value, order: Sequence[int]) -> Value:
    axes = [Axis(list(order).index(axis)) for axis in range(len(order))]
    return builder.view(operand, tuple(operand.shape[axis] for axis in order), axes)


@_rule("rev")
def _reverse(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    flipped = equation.params["dimensions"]
    axes = [Axis(axis, size - 1, -1) if axis in flipped else Axis(axis) for axis, size in enumerate(operand.shape)]
    return builder.view(operand, operand.shape, axes)


@_rule("slice")
def _slice(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    firsts = equation.params["start_indices"]
    strides = equation.params["strides"] or [1] * len(firsts)
    axes = [Axis(axis, int(firsts[axis]), int(strides[axis])) for axis in range(len(firsts))]
    return builder.view(operand, _result(equation).shape, axes)


@_rule("split")
def _split(builder: Builder, equation: JaxprEqn, operand: Value) -> list[Value]:
    sizes = [int(size) for size in equation.params["sizes"]]
    axis = equation.params["axis"]
    return [builder.slice(operand, axis, sum(sizes[:number]), size) for number, size in enumerate(sizes)]


@_rule("unstack")
def _unstack(builder: Builder, equation: JaxprEqn, operand: Value) -> list[Value]:
    axis = equation.params["axis"]
    return [builder.at(operand, {axis: number}) for number in range(operand.shape[axis])]


@_rule("concatenate")
def _concatenate(builder: Builder, equation: JaxprEqn, *pieces: Value) -> Value:
    return builder.concatenate(pieces, equation.params["dimension"])


@_rule("stack")
def _stack(builder: Builder, equation: JaxprEqn, *pieces: Value) -> Value:
    axis = equation.params["axis"]
    shape = pieces[0].shape
    return builder.concatenate([builder.reshape(item, (*shape[:axis], 1, *shape[axis:])) for item in pieces], axis)


@_rule(*(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(builder: Builder, equation: JaxprEqn, operand: Value) -> Value:
    return builder.reduce(
        _REDUCTIONS[equation.primitive.name.removeprefix("reduce_")], operand, equation.params["axes"]
    )


@_rule("dynamic_slice")
def _dynamic_slice(builder: Builder, equation: JaxprEqn, operand: Value, *indices: Value) -> Value:
    shape = _result(equation).shape
    starts = [builder.broadcast(start, shape, ()) for start in _window_starts(builder, operand, shape, indices)]
    return builder.view(operand, shape, [Axis(axis, has_start=True) for axis in range(len(shape))], starts)


@_rule("dynamic_update_slice")
def _dynamic_update_slice(
    builder: Builder, equation: JaxprEqn, operand: Value, update: Value, *indices: Value
) -> Value:
    if update.shape == operand.shape:
        return update
    axes = [Axis(axis, has_start=True) for axis in range(len(operand.shape))]
    starts = _window_starts(builder, operand, update.shape, indices)
    return builder.scatter(None, operand, update, axes, starts, builder.constant(True), ())


def _window_starts(builder: Builder, operand: Value, window: Sequence[int], indices: Sequence[Value]) -> list[Value]:
    return [builder.clamped(*pair) for pair in zip(indices, np.subtract(operand.shape, window).tolist(), strict=True)]


def _indexed_starts(
    builder: Builder, operand: Value, window: Sequence[int], indices: Value, indexed: Sequence[int], checked: bool
) -> tuple[list[Value], Value]:
    """The clamped starts of a gather or a scatter by operand axis, and, if `checked`, which were in range before."""
    valid = builder.broadcast(builder.constant(True), indices.shape[:-1], ())
    starts = {}
    for place, axis in enumerate(indexed):
        index = builder.at(indices, {len(indices.shape) - 1: place})
        starts[axis] = builder.clamped(index, operand.shape[axis] - window[axis])
        if checked:
            valid = builder.elementwise(
                "and", valid, builder.elementwise("eq", index, builder.convert(starts[axis], index.dtype))
            )
    return [starts[axis] for axis in sorted(starts)], valid


@_rule("gather")
def _gather(builder: Builder, equation: JaxprEqn, operand: Value, indices: Value) -> Value:
    numbers = equation.params["dimension_numbers"]
    shape = _result(equation).shape
    looped = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    source_axis = _followed_axes(
        operand, numbers.offset_dims, numbers.collapsed_slice_dims, numbers.operand_batching_dims,
        [looped[axis] for axis in numbers.start_indices_batching_dims],
    )  # fmt: skip
    fills = equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    window = equation.params["slice_sizes"]
    starts, valid = _indexed_starts(builder, operand, window, indices, numbers.start_index_map, fills)
    axes = [Axis(item, has_start=axis in numbers.start_index_map) for axis, item in enumerate(source_axis)]
    gathered = builder.view(operand, shape, axes, [builder.broadcast(start, shape, looped) for start in starts])
    if not fills:
        return gathered
    filler = _constant(builder, equation.params["fill_value"], equation.outvars[0].aval.update(shape=()))
    return builder.select(builder.broadcast(valid, shape, looped), gathered, filler)


@_rule(*_SCATTERS)
def _scatter(builder: Builder, equation: JaxprEqn, operand: Value, indices: Value, updates: Value) -> Value:
    numbers = equation.params["dimension_numbers"]
    looped = [axis for axis in range(len(updates.shape)) if axis not in numbers.update_window_dims]
    source_axis = _followed_axes(
        operand, numbers.update_window_dims, numbers.inserted_window_dims, numbers.operand_batching_dims,
        [looped[axis] for axis in numbers.scatter_indices_batching_dims],
    )  # fmt: skip
    window = [1 if axis is None or axis in looped else updates.shape[axis] for axis in source_axis]
    indexed = numbers.scatter_dims_to_operand_dims
    drops = equation.params["mode"] != lax.GatherScatterMode.CLIP
    starts, valid = _indexed_starts(builder, operand, window, indices, indexed, drops)
    axes = [Axis(item, has_start=axis in indexed) for axis, item in enumerate(source_axis)]
    return builder.scatter(_SCATTERS[equation.primitive.name], operand, updates, axes, starts, valid, looped)


def _followed_axes(
    operand: Value, window: Sequence[int], dropped: Sequence[int], batching: Sequence[int], partners: Sequence[int]
) -> list[int | None]:
    """For each axis of the operand, the axis of the gathered or scattered array that runs along it."""
    source_axis = dict(zip(batching, partners, strict=True))
    windowed = [axis for axis in range(len(operand.shape)) if axis not in (*dropped, *batching)]
    source_axis.update(zip(windowed, window, strict=True))
    return [source_axis.get(axis) for axis in range(len(operand.shape))]


@_rule("cond")
def _cond(builder: Builder, equation: JaxprEqn, index: Value, *operands: Value) -> list[Value]:
    return builder.cond(
        index, [functools.partial(_import_jaxpr, builder, item, operands) for item in equation.params["branches"]]
    )


@_rule("while")
def _while(builder: Builder, equation: JaxprEqn, *operands: Value) -> list[Value]:
    """Imports a while loop. Under a `vmap` inside the kernel its test is an array, and finished elements are frozen."""
    params = equation.params
    test_end = params["cond_nconsts"]
    body_end = test_end + params["body_nconsts"]

    def flags(carries: list[Value]) -> Value:
        return _import_jaxpr(builder, params["cond_jaxpr"], [*operands[:test_end], *carries])[0]

    def test(carries: list[Value]) -> Value:
        condition = flags(carries)
        return builder.reduce("or", condition, range(len(condition.shape)))

    def body(carries: list[Value]) -> list[Value]:
        results = _import_jaxpr(builder, params["body_jaxpr"], [*operands[test_end:body_end], *carries])
        if not params["cond_jaxpr"].out_avals[0].shape:
            return results
        condition = flags(carries)
        return [
            builder.select(builder.broadcast(condition, new.shape, range(len(condition.shape))), new, old)
            for new, old in zip(results, carries, strict=True)
        ]

    return builder.loop(operands[body_end:], test, body, counted=False)


@_rule("scan")
def _scan(builder: Builder, equation: Any, *operands: Value) -> list[Value]:
    params = equation.params
    length = params["length"]
    step_jaxpr = params["jaxpr"]
    # JAX's versions count the operands in different ways. What is scanned or stacked has an axis more than in a turn.
    carried = sum(
        outer.aval.ndim == inner.ndim for outer, inner in zip(equation.outvars, step_jaxpr.out_avals, strict=True)
    )
    fixed = (
        sum(len(outer.shape) == inner.ndim for outer, inner in zip(operands, step_jaxpr.in_avals, strict=True))
        - carried
    )
    outputs = [_value_like(item.aval) for item in equation.outvars[carried:]]
    stacks = [builder.broadcast(builder.constant(0, item.dtype), item.shape, ()) for item in outputs]
    first = [builder.constant(0, INT32), *operands[fixed : fixed + carried], *stacks]
    if not length:
        return first[1:]

    def row_axes(array: Value) -> list[Axis]:
        return [Axis(None, has_start=True), *map(Axis, range(len(array.shape) - 1))]

    def body(carries: list[Value]) -> list[Value]:
        count = carries[0]
        row = builder.elementwise("sub", builder.constant(length - 1, INT32), count) if params["reverse"] else count
        rows = [
            builder.view(item, item.shape[1:], row_axes(item), [builder.broadcast(row, item.shape[1:], ())])
            for item in operands[fixed + carried :]
        ]
        results = _import_jaxpr(builder, step_jaxpr, [*operands[:fixed], *carries[1 : 1 + carried], *rows])
        stacked = [
            builder.scatter(None, stack, new, row_axes(stack), [row], builder.constant(True), ())
            for stack, new in zip(carries[1 + carried :], results[carried:], strict=True)
        ]
        return [builder.elementwise("add", count, 1), *results[:carried], *stacked]

    if length == 1:
        return body(first)[1:]
    return builder.loop(first, lambda carries: builder.elementwise("lt", carries[0], length), body, counted=True)[1:]


@_rule(KERNEL)
def _call(builder: Builder, equation: JaxprEqn, *operands: Value) -> list[Value]:
    """The node's inputs are what the other kernel reads and then what it updates. Its outputs are what that writes."""
    interface: Interface = equation.params["kernel"].interface
    results = [_value_like(item.aval) for item in equation.outvars]
    inputs = [operands[place] for place in (*interface.reads, *interface.updates.values())]
    builder.append(Node("call", inputs, [results[place] for place in interface.writes], interface))
    return [operands[interface.kept[place]] if place in interface.kept else new for place, new in enumerate(results)]
