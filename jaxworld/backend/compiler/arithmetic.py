"""Elementwise operations on vectors, with XLA's results for NaN, overflow and division by zero.

Nothing here is fused or reordered, so a result is the same at every level of optimisation.
"""

import functools
from collections.abc import Callable

import numpy as np

from jaxworld.backend.compiler.assembly import Assembler, Vector, constant, lane_mask, padded_width, type_suffix
from jaxworld.backend.compiler.builder import BOOL, COMPARISONS, identity_element

Operation = Callable[..., Vector]  # of an assembler and the operands

_DOUBLE = np.dtype(np.float64)
C_LIBRARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log1p", "pow", "cbrt", "erf", "erfc"),
)


def apply(code: Assembler, operation: str, operands: list[Vector], dtype: np.dtype) -> Vector:
    """Emits one elementwise operation, whose result is of type `dtype`."""
    if operation == "convert":
        return _convert(code, operands[0], dtype)
    if operation == "bitcast":
        return code.cast("bitcast", operands[0], dtype)
    return ELEMENTWISE[operation](code, *operands)


def fold_lanes(code: Assembler, combiner: str, vector: Vector, groups: np.ndarray) -> Vector:
    """Reduces a vector: each column of `groups` lists the lanes that are combined into one result."""
    vector = code.splat(vector, max(vector.lanes, int(groups.max()) + 1))
    if vector.dtype.kind != "f" and groups.shape[1] == 1 and len(groups) > 2:
        return _reduce_integers(code, combiner, vector, groups.ravel().tolist())
    odd_rows = []
    while len(groups) > 1:
        half = len(groups) // 2
        if len(groups) % 2 and combiner in ("min", "max", "and", "or"):  # a row may count twice
            half += 1
        elif len(groups) % 2:
            odd_rows.append(code.shuffle(vector, groups[-1].tolist()))
            groups = groups[:-1]
        halves = [code.shuffle(vector, rows.ravel().tolist()) for rows in (groups[:half], groups[-half:])]
        vector = ELEMENTWISE[combiner](code, *halves)
        groups = np.arange(half * groups.shape[1]).reshape(half, -1)
    return functools.reduce(
        functools.partial(ELEMENTWISE[combiner], code), odd_rows, code.shuffle(vector, groups[0].tolist())
    )


def _reduce_integers(code: Assembler, combiner: str, vector: Vector, lanes: list[int]) -> Vector:
    dtype = vector.dtype
    width = padded_width(len(lanes))
    neutral = code.splat(constant(identity_element(combiner, dtype), dtype), vector.lanes)
    mask = lane_mask([*lanes, *[padded_width(vector.lanes)] * (width - len(lanes))], width)
    filled = Vector(dtype, width, code.emit_pure(f"shufflevector {vector}, {neutral}, {mask}"))
    sign = ("s" if dtype.kind == "i" else "u") if combiner in ("min", "max") else ""
    return code.call(f"llvm.vector.reduce.{sign}{combiner}.{type_suffix(dtype, width)}", constant(0, dtype), filled)


def _by_kind(for_floats: str, for_integers: str, for_flags: str) -> Operation:
    def operation(code: Assembler, left: Vector, right: Vector) -> Vector:
        return code.binary({"f": for_floats, "b": for_flags}.get(left.dtype.kind, for_integers), left, right)

    return operation


def _compare(name: str, code: Assembler, left: Vector, right: Vector) -> Vector:
    if left.dtype.kind == "f":
        return code.compare("fcmp une" if name == "ne" else f"fcmp o{name}", left, right)
    sign = "" if name in ("eq", "ne") else "s" if left.dtype.kind == "i" else "u"
    return code.compare(f"icmp {sign}{name}", left, right)


def _extreme(name: str, code: Assembler, left: Vector, right: Vector) -> Vector:
    """Emits min or max. NaN in either operand gives NaN, and of two zeros either may come out."""
    if left.dtype.kind != "f":
        return code.intrinsic(("s" if left.dtype.kind == "i" else "u") + name, left, right)
    if right.constant is not None:
        left, right = right, left
    if left.constant is not None and not np.isnan(left.constant).any():
        return code.select(code.compare("fcmp ogt" if name == "max" else "fcmp olt", left, right), left, right)
    left, right = code.broadcast_lanes(left, right)
    return code.call(f"llvm.{name}imum.{type_suffix(left.dtype, left.lanes)}", left, left, right, flags="nsz ")


def _divide(name: str, code: Assembler, left: Vector, right: Vector) -> Vector:
    """`name` is "div" or "rem". Among integers, x / 0 has every bit set, x % 0 is x, and overflow wraps."""
    dtype = left.dtype
    signed = left.dtype.kind == "i"
    if dtype.kind == "f":
        return code.binary("fdiv", left, right) if name == "div" else _c_function("fmod", code, left, right)
    instruction = ("s" if signed else "u") + name
    if right.constant is not None and (right.constant > 0).all():
        return code.binary(instruction, left, right)
    all_ones = constant(~np.zeros((), dtype), dtype)
    right = Vector(dtype, right.lanes, code.emit_pure(f"freeze {right}"))  # a division traps in the padding too
    by_zero = code.compare("icmp eq", right, constant(0, dtype))
    by_minus_one = code.compare("icmp eq", right, all_ones) if signed else constant(False, BOOL)
    safe = code.select(code.binary("or", by_zero, by_minus_one), constant(1, dtype), right)
    if max(left.lanes, right.lanes) > 2 and dtype.itemsize <= 4:  # exact in doubles, which do have a vector division
        ratio = code.binary("fdiv", _convert(code, left, _DOUBLE), _convert(code, safe, _DOUBLE))
        result = code.cast("fptosi" if signed else "fptoui", ratio, dtype)
        result = result if name == "div" else code.binary("sub", left, code.binary("mul", result, safe))
    else:
        result = code.binary(instruction, left, safe)
    if name == "rem":
        return code.select(by_zero, left, result)
    return code.select(by_zero, all_ones, code.select(by_minus_one, _negate(code, left), result))


def _shift(instruction: str, code: Assembler, operand: Vector, amount: Vector) -> Vector:
    """A shift by the width or more moves every bit out."""
    last = constant(8 * operand.dtype.itemsize - 1, amount.dtype)
    if amount.constant is not None and ((amount.constant >= 0) & (amount.constant <= last.constant)).all():
        return code.binary(instruction, operand, amount)
    if instruction == "ashr":
        return code.binary(instruction, operand, code.intrinsic("umin", amount, last))
    in_range = code.compare("icmp ule", amount, last)
    return code.select(in_range, code.binary(instruction, operand, amount), constant(0, operand.dtype))


def _negate(code: Assembler, operand: Vector) -> Vector:
    if operand.dtype.kind == "f":
        return Vector(operand.dtype, operand.lanes, code.emit_pure(f"fneg {operand}"))
    return code.binary("sub", constant(0, operand.dtype), operand)


def _absolute(code: Assembler, operand: Vector) -> Vector:
    if operand.dtype.kind == "f":
        return code.intrinsic("fabs", operand)
    return code.intrinsic("abs", operand, flag="i1 false")


def _sign(code: Assembler, operand: Vector) -> Vector:
    zero = constant(0, operand.dtype)
    one = constant(1, operand.dtype)
    if operand.dtype.kind == "f":
        return code.select(code.compare("fcmp one", operand, zero), code.intrinsic("copysign", one, operand), operand)
    at_most_one = _extreme("min", code, operand, one)
    return _extreme("max", code, at_most_one, constant(-1, operand.dtype)) if operand.dtype.kind == "i" else at_most_one


def _is_finite(code: Assembler, operand: Vector) -> Vector:
    return code.compare("fcmp olt", _absolute(code, operand), constant(np.inf, operand.dtype))


def _invert(code: Assembler, operand: Vector) -> Vector:
    return code.binary("xor", operand, constant(~np.zeros((), operand.dtype), operand.dtype))


def _c_function(name: str, code: Assembler, *operands: Vector) -> Vector:
    """A function of the C library, called for each lane."""
    function = f"{name}f" if operands[0].dtype.itemsize == 4 else name
    lanes = max(operand.lanes for operand in operands)
    result = constant(0, operands[0].dtype)
    for lane in range(lanes):
        scalars = [code.shuffle(operand, [lane]) for operand in operands]
        lane_result = code.call(function, scalars[0], *scalars)
        result = lane_result if lanes == 1 else code.insert_lanes(result, lanes, lane_result, [lane])
    return result


def _convert(code: Assembler, operand: Vector, dtype: np.dtype) -> Vector:
    source = operand.dtype
    if dtype == BOOL:
        return _compare("ne", code, operand, constant(0, source))
    widens = dtype.itemsize > source.itemsize or source == BOOL
    signed = source.kind == "i"
    if source.kind != "f" and dtype.kind != "f":
        return code.cast(("sext" if signed else "zext") if widens else "trunc", operand, dtype)
    if source.kind != "f":
        return code.cast("sitofp" if signed else "uitofp", operand, dtype)
    if dtype.kind == "f":
        return code.cast("fpext" if widens else "fptrunc", operand, dtype)
    # It saturates, and NaN becomes 0. LLVM's own saturating conversion goes a lane at a time.
    limits = np.iinfo(dtype)
    result = code.cast("fptosi" if dtype.kind == "i" else "fptoui", operand, dtype)
    for test, bound, instead in (("oge", limits.max + 1, limits.max), ("ole", limits.min, limits.min), ("uno", 0, 0)):
        outside = code.compare(f"fcmp {test}", operand, constant(float(bound), source))
        result = code.select(outside, constant(instead, dtype), result)
    return result


def _intrinsic(name: str, flag: str | None = None) -> Operation:
    return lambda code, operand: code.intrinsic(name, operand, flag=flag)


ELEMENTWISE: dict[str, Operation] = {
    "add": _by_kind("fadd", "add", "or"),
    "sub": _by_kind("fsub", "sub", "xor"),
    "mul": _by_kind("fmul", "mul", "and"),
    **{name: _by_kind(name, name, name) for name in ("and", "or", "xor")},
    **{name: functools.partial(_compare, name) for name in COMPARISONS},
    **{name: functools.partial(_extreme, name) for name in ("min", "max")},
    **{name: functools.partial(_divide, name) for name in ("div", "rem")},
    **{name: functools.partial(_c_function, name) for name in C_LIBRARY},
    "shift_left": functools.partial(_shift, "shl"),
    "shift_right_logical": functools.partial(_shift, "lshr"),
    "shift_right_arithmetic": functools.partial(_shift, "ashr"),
    "neg": _negate,
    "abs": _absolute,
    "sign": _sign,
    "is_finite": _is_finite,
    "not": _invert,
    "select": Assembler.select,
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _intrinsic("round"),
    "round_even": _intrinsic("nearbyint"),
    "sqrt": _intrinsic("sqrt"),
    "population_count": _intrinsic("ctpop"),
    "clz": _intrinsic("ctlz", "i1 false"),
}
