"""Emits the operations on arrays, and tracks where each array is stored.

A small array is a vector in registers. A large one is in a buffer, or else is deferred: its reader computes just the
elements that it needs, which fuses chains of operations into one loop.
"""

import functools
import math

import numpy as np

from jaxworld.backend.compiler import arithmetic
from jaxworld.backend.compiler.assembly import Assembler, Vector, constant, padded_width, vector_type
from jaxworld.backend.compiler.builder import MAX_LANES, identity_element
from jaxworld.backend.compiler.graph import Axis, Node, Shape, Value
from jaxworld.backend.compiler.memory import (
    Buffer,
    Coordinate,
    Index,
    Memory,
    as_vector,
    flat_offset,
    full_index,
    lane_count,
    scale_coordinate,
    shift_coordinate,
    tile_shape,
    tiles,
)

_ALIGNMENT = 64  # bytes
# elements
_MIN_LARGE_GATHER = 1024
_GATHER_UNROLL = 16
_MAX_UNROLLED = 4  # elements of a reduction


def is_small(value: Value) -> bool:
    """Returns whether an array fits in one vector."""
    return value.size <= MAX_LANES


def is_large_gather(node: Node) -> bool:
    """Returns whether a gather gets its own scalar loop, which for a large one is twice as fast as vector gathers."""
    if node.operation != "view" or node.outputs[0].size < _MIN_LARGE_GATHER or is_small(node.inputs[0]):
        return False
    return any(
        start.node is None or start.node.operation != "view" or start.node.inputs[0].size >= start.size
        for start in node.inputs[1:]
    )


def byte_size(value: Value) -> int:
    """Returns an array's size in bytes."""
    return value.size * value.dtype.itemsize


class Arrays:
    """The locations of one function's arrays, its scratch allocator, and the code that reads and writes them."""

    def __init__(self, code: Assembler, has_permute: bool) -> None:
        self.code = code
        self.memory = Memory(code, has_permute)
        self.places: dict[Value, Vector | Buffer | Node] = {}  # a deferred array has its node
        self.scratch = 0  # bytes in use
        self._free: dict[int, list[Buffer]] = {}  # by size
        self._constants: dict[Value, Buffer] = {}

    def allocate(self, size: int) -> Buffer:
        """Returns a buffer of `size` bytes in the scratch space, reusing a released one if there is one."""
        if self._free.get(size):
            return self._free[size].pop()
        alignment = min(padded_width(max(size, 1)), _ALIGNMENT)
        offset = -(-self.scratch // alignment) * alignment
        self.scratch = offset + size
        return Buffer(size, offset)

    def release(self, buffer: Buffer) -> None:
        """Makes a buffer available to later allocations."""
        self._free.setdefault(buffer.size, []).append(buffer)

    def read_all(self, value: Value) -> Vector:
        """Returns all of a small array as one vector."""
        place = self.places.get(value)
        return place if isinstance(place, Vector) else self.read(value, full_index(value.shape))

    def read(self, value: Value, index: Index) -> Vector:
        """Returns an array's elements at an index, computing them if the array is deferred."""
        key = value, *(coordinate.key for coordinate in index)
        if key not in self.code.memo:
            place = self.places.get(value)
            elements = self.evaluate(place, index) if isinstance(place, Node) else self._read_stored(value, index)
            self.code.memo[key] = elements
        return self.code.memo[key]

    def _read_stored(self, value: Value, index: Index) -> Vector:
        where = self.places.get(value)
        at = flat_offset(self.code, value.shape, index)
        if value.constant is not None and (at.dynamic is None or value.size == 1):
            return constant(value.constant.ravel()[at.static % value.size], value.dtype)
        if isinstance(where, Vector):
            if at.dynamic is None or where.lanes == 1:
                return self.code.shuffle(where, at.static.tolist())
            if at.dynamic.lanes > 1 and self.memory.can_look_up(value.dtype, value.size):
                return self.memory.look_up(where, as_vector(self.code, at))
        return self.memory.load(self.to_buffer(value), value.dtype, at)

    def to_buffer(self, value: Value) -> Buffer:
        """Returns a read-only buffer that holds the array, storing it first if need be."""
        place = self.places.get(value)
        if isinstance(place, Buffer):
            return place
        if value.constant is not None:
            return self._constant_buffer(value, value.constant)
        if (key := ("stored", value)) not in self.code.memo:
            self.code.memo[key] = self.copy_to_buffer(value)
        return self.code.memo[key]

    def _constant_buffer(self, value: Value, array: np.ndarray) -> Buffer:
        if value not in self._constants:
            symbol = f"@{self.code.fresh_name()}"
            escaped = "\\" + array.tobytes().hex("\\") if array.size else ""
            self.code.declare(f'{symbol} = private constant [{array.nbytes} x i8] c"{escaped}", align {_ALIGNMENT}')
            self._constants[value] = Buffer(array.nbytes, symbol=symbol, writable=False)
        return self._constants[value]

    def copy_to_buffer(self, value: Value) -> Buffer:
        """Returns a new, writable buffer that holds the array."""
        buffer = self.allocate(byte_size(value))
        self.write(buffer, value)
        return buffer

    def write(self, buffer: Buffer, value: Value) -> None:
        """Stores an array in a given buffer."""
        place = self.places.get(value)
        if place is buffer or not value.size:
            return
        if isinstance(place, Node):
            self.fill(buffer, place)
        elif is_small(value):
            self.store_all(buffer, self.read_all(value), value.size)
        else:
            self.memory.copy(buffer, self.to_buffer(value), byte_size(value))

    def store_all(self, buffer: Buffer, vector: Vector, size: int) -> None:
        """Stores a vector of `size` lanes at the start of a buffer."""
        self.memory.store(buffer, full_index((size,))[0], vector)

    def _store(self, buffer: Buffer, shape: Shape, index: Index, vector: Vector) -> None:
        self.memory.store(buffer, flat_offset(self.code, shape, index), vector)

    def evaluate(self, node: Node, index: Index) -> Vector:
        """Computes the elements at an index of an operation that can be deferred."""
        operand = node.inputs[:1]
        result = node.outputs[0]
        match node.operation:
            case "iota":
                return as_vector(self.code, index[node.params])
            case "view":
                starts = [self.read(start, index) for start in node.inputs[1:]]
                return self.read(operand[0], self._operand_index(node.params, index, starts))
            case "reshape":
                return self.memory.load(
                    self.to_buffer(operand[0]), result.dtype, flat_offset(self.code, result.shape, index)
                )
        return arithmetic.apply(
            self.code, node.operation, [self.read(operand_value, index) for operand_value in node.inputs], result.dtype
        )

    def _operand_index(self, axes: tuple[Axis, ...], index: Index, starts: list[Vector]) -> Index:
        """Translates an index into a view, or into a scatter's updates, to an index into the operand."""
        moving = iter(starts)
        origin = Coordinate(np.zeros(lane_count(index), np.int32))
        located = []
        for axis in axes:
            static, dynamic = (
                origin
                if axis.source_axis is None
                else scale_coordinate(self.code, index[axis.source_axis], axis.stride)
            )
            coordinate = Coordinate(static + np.int32(axis.offset), dynamic)
            located.append(shift_coordinate(self.code, coordinate, next(moving)) if axis.has_start else coordinate)
        return located

    def compute_small(self, node: Node) -> Vector:
        """Computes a small result in registers. Scatters and reductions of large arrays do not come here."""
        result = node.outputs[0]
        match node.operation:
            case "concatenate":
                return self._concatenate_small(node)
            case "reduce":
                (operand,) = node.inputs
                combiner, axes = node.params
                lanes = np.moveaxis(np.arange(operand.size).reshape(operand.shape), axes, range(len(axes)))
                return arithmetic.fold_lanes(
                    self.code, combiner, self.read_all(operand), lanes.reshape(-1, result.size)
                )
            case "reshape" if is_small(node.inputs[0]):
                return self._bitcast_small(node.inputs[0], result)
            case "iota" | "view" | "reshape":
                return self.evaluate(node, full_index(result.shape))
        return arithmetic.apply(
            self.code, node.operation, [self.read_all(operand_value) for operand_value in node.inputs], result.dtype
        )

    def _bitcast_small(self, operand: Value, result: Value) -> Vector:
        if operand.dtype == result.dtype:
            return self.read_all(operand)
        vector = self.code.splat(self.read_all(operand), operand.size)
        name = self.code.emit_pure(f"bitcast {vector} to {vector_type(result.dtype, result.size)}")
        return Vector(result.dtype, result.size, name)

    def _concatenate_small(self, node: Node) -> Vector:
        result = node.outputs[0]
        axis = node.params
        ends = np.cumsum([piece.shape[axis] for piece in node.inputs[:-1]])
        places = np.split(np.arange(result.size).reshape(result.shape), ends, axis)
        joined = constant(0, result.dtype)
        for piece, own_lanes in zip(node.inputs, places, strict=True):
            joined = self.code.insert_lanes(joined, result.size, self.read_all(piece), own_lanes.ravel().tolist())
        return joined

    def fill(self, buffer: Buffer, node: Node) -> None:
        """Computes the result of any operation but a scatter into memory."""
        shape = node.outputs[0].shape
        if node.operation == "reduce":
            self._reduce(buffer, node)
        elif node.operation == "concatenate":
            offset = 0
            for piece in node.inputs:
                axes = tuple(Axis(axis, offset if axis == node.params else 0) for axis in range(len(shape)))
                with tiles(self.code, piece.shape, tile_shape(piece.shape)) as tile:
                    self._store(
                        buffer, shape, self._operand_index(axes, tile.places, []), self.read(piece, tile.places)
                    )
                offset += piece.shape[node.params]
        elif is_large_gather(node):
            with tiles(self.code, shape, (*[1] * (len(shape) - 1), min(shape[-1], _GATHER_UNROLL))) as tile:
                for lane in range(tile.lanes):
                    index = [Coordinate(static[lane : lane + 1], dynamic) for static, dynamic in tile.places]
                    self._store(buffer, shape, index, self.evaluate(node, index))
        else:
            with tiles(self.code, shape, tile_shape(shape)) as tile:
                self._store(buffer, shape, tile.places, self.evaluate(node, tile.places))

    def _reduce(self, buffer: Buffer, node: Node) -> None:
        """Emits a reduction. It is vectorised along the results, or along the last axis if that is long and reduced."""
        code = self.code
        (operand,) = node.inputs
        result = node.outputs[0]
        combiner, axes = node.params
        reduced = tuple(operand.shape[axis] for axis in axes)
        combine = functools.partial(arithmetic.ELEMENTWISE[combiner], code)
        is_short = math.prod(reduced) <= _MAX_UNROLLED
        across = not is_short and (result.size == 1 or len(operand.shape) - 1 in axes)
        inner_tile = tile_shape(reduced) if across else (1,) * len(reduced)
        with tiles(code, result.shape, (1,) * len(result.shape) if across else tile_shape(result.shape)) as outer:
            lanes = outer.lanes * math.prod(inner_tile)
            if is_short:
                parts = [[Coordinate(np.array([at], np.int32)) for at in place] for place in np.ndindex(reduced)]
                total = functools.reduce(
                    combine, (self.read(operand, _interleave_indices(part, outer.places, axes)) for part in parts)
                )
            else:
                neutral = constant(identity_element(combiner, result.dtype), result.dtype)
                totals = [code.splat(neutral, lanes)]
                with tiles(code, reduced, inner_tile, totals) as inner:
                    elements = self.read(operand, _interleave_indices(inner.places, outer.places, axes))
                    if inner.is_new is not None and combiner in ("add", "mul", "xor"):
                        elements = code.select(inner.is_new, elements, neutral)
                    totals[0] = combine(totals[0], elements)
                total = arithmetic.fold_lanes(code, combiner, totals[0], np.arange(lanes).reshape(-1, outer.lanes))
            self._store(buffer, result.shape, outer.places, total)

    def scatter(self, buffer: Buffer, node: Node) -> None:
        """Emits a scatter into a buffer that already holds its operand."""
        code = self.code
        operand, updates, valid, *starts = node.inputs
        combiner, axes, looped = node.params
        window = tuple(size for axis, size in enumerate(updates.shape) if axis not in looped)
        with tiles(code, valid.shape, (1,) * len(valid.shape)) as outer, code.if_block(self.read(valid, outer.places)):
            corner = [self.read(start, outer.places) for start in starts]
            with tiles(code, window, tile_shape(window, overlap=combiner is None)) as inner:
                index = _interleave_indices(outer.places, inner.places, looped)
                place = flat_offset(code, operand.shape, self._operand_index(axes, index, corner))
                new = self.read(updates, index)
                if combiner is not None:
                    new = arithmetic.ELEMENTWISE[combiner](code, self.memory.load(buffer, operand.dtype, place), new)
                self.memory.store(buffer, place, new)


def _interleave_indices(selected: Index, others: Index, axes: tuple[int, ...]) -> Index:
    """Merges two indices, with `selected` at `axes` and `others` at the rest. One of them has a single lane."""
    lanes = max(lane_count(selected), lane_count(others))
    sources = (iter(others), iter(selected))
    coordinates = (next(sources[axis in axes]) for axis in range(len(selected) + len(others)))
    return [Coordinate(np.broadcast_to(static, lanes), dynamic) for static, dynamic in coordinates]
