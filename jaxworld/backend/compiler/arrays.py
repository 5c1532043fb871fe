"""Where each array of a graph is while its code is written, and the code of the operations on arrays.

A small array is a vector in registers. A large one is in a buffer, or else is deferred: whoever reads some of it
computes just those elements, which fuses chains of operations into one loop.
"""

import functools
import math

import numpy as np

from jaxworld.backend.compiler import arithmetic
from jaxworld.backend.compiler.assembly import Assembler, Vector, constant, padded, vector_type
from jaxworld.backend.compiler.builder import MAX_LANES, identity_of
from jaxworld.backend.compiler.graph import Axis, Node, Shape, Value
from jaxworld.backend.compiler.memory import (
    Buffer,
    Coordinate,
    Index,
    Memory,
    as_vector,
    flat_place,
    lanes_of,
    scaled,
    shifted,
    tile_shape,
    tiles,
    whole_index,
)

_ALIGNMENT = 64  # bytes
_LONG_GATHER, _GATHERED_IN_A_TURN = 1024, 16  # elements
_MAX_UNROLLED = 4  # elements of a reduction


def is_small(value: Value) -> bool:
    return value.size <= MAX_LANES


def is_long_gather(node: Node) -> bool:
    """Such a gather has a loop of its own, an element at a time, which is about twice as fast as a vector gather."""
    if node.operation != "view" or node.outputs[0].size < _LONG_GATHER or is_small(node.inputs[0]):
        return False
    return any(
        start.node is None or start.node.operation != "view" or start.node.inputs[0].size >= start.size
        for start in node.inputs[1:]
    )


def byte_size(value: Value) -> int:
    return value.size * value.dtype.itemsize


class Arrays:
    def __init__(self, code: Assembler, has_permute: bool) -> None:
        self.code = code
        self.memory = Memory(code, has_permute)
        self.places: dict[Value, Vector | Buffer | Node] = {}  # a deferred array has its node
        self.scratch = 0  # bytes in use
        self._free: dict[int, list[Buffer]] = {}  # by size
        self._constants: dict[Value, Buffer] = {}

    def allocate(self, size: int) -> Buffer:
        if self._free.get(size):
            return self._free[size].pop()
        alignment = min(padded(max(size, 1)), _ALIGNMENT)
        offset = -(-self.scratch // alignment) * alignment
        self.scratch = offset + size
        return Buffer(size, offset)

    def release(self, buffer: Buffer) -> None:
        self._free.setdefault(buffer.size, []).append(buffer)

    def whole(self, value: Value) -> Vector:
        """All of a small array."""
        place = self.places.get(value)
        return place if isinstance(place, Vector) else self.read(value, whole_index(value.shape))

    def read(self, value: Value, index: Index) -> Vector:
        key = value, *(coordinate.key for coordinate in index)
        if key not in self.code.memo:
            place = self.places.get(value)
            found = self.evaluate(place, index) if isinstance(place, Node) else self._read_stored(value, index)
            self.code.memo[key] = found
        return self.code.memo[key]

    def _read_stored(self, value: Value, index: Index) -> Vector:
        where, at = self.places.get(value), flat_place(self.code, value.shape, index)
        if value.constant is not None and (at.dynamic is None or value.size == 1):
            return constant(value.constant.ravel()[at.static % value.size], value.dtype)
        if isinstance(where, Vector):
            if at.dynamic is None or where.lanes == 1:
                return self.code.pick(where, at.static.tolist())
            if at.dynamic.lanes > 1 and self.memory.can_look_up(value.dtype, value.size):
                return self.memory.look_up(where, as_vector(self.code, at))
        return self.memory.load(self.buffer_of(value), value.dtype, at)

    def buffer_of(self, value: Value) -> Buffer:
        """Memory that holds the array, for reading only."""
        place = self.places.get(value)
        if isinstance(place, Buffer):
            return place
        if value.constant is not None:
            return self._constant_buffer(value, value.constant)
        if (key := ("stored", value)) not in self.code.memo:
            self.code.memo[key] = self.copy_of(value)
        return self.code.memo[key]

    def _constant_buffer(self, value: Value, array: np.ndarray) -> Buffer:
        if value not in self._constants:
            symbol, escaped = f"@{self.code.fresh_name()}", "\\" + array.tobytes().hex("\\") if array.size else ""
            self.code.declare(f'{symbol} = private constant [{array.nbytes} x i8] c"{escaped}", align {_ALIGNMENT}')
            self._constants[value] = Buffer(array.nbytes, symbol=symbol, writable=False)
        return self._constants[value]

    def copy_of(self, value: Value) -> Buffer:
        buffer = self.allocate(byte_size(value))
        self.write(buffer, value)
        return buffer

    def write(self, buffer: Buffer, value: Value) -> None:
        place = self.places.get(value)
        if place is buffer or not value.size:
            return
        if isinstance(place, Node):
            self.fill(buffer, place)
        elif is_small(value):
            self.store_whole(buffer, self.whole(value), value.size)
        else:
            self.memory.copy(buffer, self.buffer_of(value), byte_size(value))

    def store_whole(self, buffer: Buffer, vector: Vector, size: int) -> None:
        self.memory.store(buffer, whole_index((size,))[0], vector)

    def _store(self, buffer: Buffer, shape: Shape, index: Index, vector: Vector) -> None:
        self.memory.store(buffer, flat_place(self.code, shape, index), vector)

    def evaluate(self, node: Node, index: Index) -> Vector:
        """Some elements of the result of an operation that can be deferred."""
        operand, result = node.inputs[:1], node.outputs[0]
        match node.operation:
            case "iota":
                return as_vector(self.code, index[node.setting])
            case "view":
                starts = [self.read(start, index) for start in node.inputs[1:]]
                return self.read(operand[0], self._located(node.setting, index, starts))
            case "reshape":
                return self.memory.load(
                    self.buffer_of(operand[0]), result.dtype, flat_place(self.code, result.shape, index)
                )
        return arithmetic.apply(self.code, node.operation, [self.read(one, index) for one in node.inputs], result.dtype)

    def _located(self, axes: tuple[Axis, ...], index: Index, starts: list[Vector]) -> Index:
        """The places in an operand that an index into a view of it, or into a scatter's updates, stands for."""
        moving, origin, located = iter(starts), Coordinate(np.zeros(lanes_of(index), np.int32)), []
        for axis in axes:
            static, dynamic = origin if axis.follows is None else scaled(self.code, index[axis.follows], axis.stride)
            coordinate = Coordinate(static + np.int32(axis.offset), dynamic)
            located.append(shifted(self.code, coordinate, next(moving)) if axis.has_start else coordinate)
        return located

    def compute_small(self, node: Node) -> Vector:
        """The whole result of any operation but a scatter, or a reduction of a large array."""
        result = node.outputs[0]
        match node.operation:
            case "concatenate":
                return self._concatenate_small(node)
            case "reduce":
                (operand,), (combiner, axes) = node.inputs, node.setting
                lanes = np.moveaxis(np.arange(operand.size).reshape(operand.shape), axes, range(len(axes)))
                return arithmetic.fold_lanes(self.code, combiner, self.whole(operand), lanes.reshape(-1, result.size))
            case "reshape" if is_small(node.inputs[0]):
                return self._reinterpreted(node.inputs[0], result)
            case "iota" | "view" | "reshape":
                return self.evaluate(node, whole_index(result.shape))
        return arithmetic.apply(self.code, node.operation, [self.whole(one) for one in node.inputs], result.dtype)

    def _reinterpreted(self, operand: Value, result: Value) -> Vector:
        if operand.dtype == result.dtype:
            return self.whole(operand)
        vector = self.code.spread(self.whole(operand), operand.size)
        name = self.code.compute(f"bitcast {vector} to {vector_type(result.dtype, result.size)}")
        return Vector(result.dtype, result.size, name)

    def _concatenate_small(self, node: Node) -> Vector:
        result, axis = node.outputs[0], node.setting
        ends = np.cumsum([piece.shape[axis] for piece in node.inputs[:-1]])
        places = np.split(np.arange(result.size).reshape(result.shape), ends, axis)
        joined = constant(0, result.dtype)
        for piece, own in zip(node.inputs, places, strict=True):
            joined = self.code.merge(joined, result.size, self.whole(piece), own.ravel().tolist())
        return joined

    def fill(self, buffer: Buffer, node: Node) -> None:
        """Computes the result of any operation but a scatter into memory."""
        shape = node.outputs[0].shape
        if node.operation == "reduce":
            self._reduce(buffer, node)
        elif node.operation == "concatenate":
            offset = 0
            for piece in node.inputs:
                axes = tuple(Axis(axis, offset if axis == node.setting else 0) for axis in range(len(shape)))
                with tiles(self.code, piece.shape, tile_shape(piece.shape)) as tile:
                    self._store(buffer, shape, self._located(axes, tile.places, []), self.read(piece, tile.places))
                offset += piece.shape[node.setting]
        elif is_long_gather(node):
            with tiles(self.code, shape, (*[1] * (len(shape) - 1), min(shape[-1], _GATHERED_IN_A_TURN))) as tile:
                for lane in range(tile.lanes):
                    index = [Coordinate(static[lane : lane + 1], dynamic) for static, dynamic in tile.places]
                    self._store(buffer, shape, index, self.evaluate(node, index))
        else:
            with tiles(self.code, shape, tile_shape(shape)) as tile:
                self._store(buffer, shape, tile.places, self.evaluate(node, tile.places))

    def _reduce(self, buffer: Buffer, node: Node) -> None:
        """The lanes run along the results, or, where the last axis is a long one to reduce, along that."""
        code, (operand,), result, (combiner, axes) = self.code, node.inputs, node.outputs[0], node.setting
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
                    combine, (self.read(operand, _woven(part, outer.places, axes)) for part in parts)
                )
            else:
                neutral = constant(identity_of(combiner, result.dtype), result.dtype)
                totals = [code.spread(neutral, lanes)]
                with tiles(code, reduced, inner_tile, totals) as inner:
                    found = self.read(operand, _woven(inner.places, outer.places, axes))
                    if inner.is_new is not None and combiner in ("add", "mul", "xor"):
                        found = code.select(inner.is_new, found, neutral)
                    totals[0] = combine(totals[0], found)
                total = arithmetic.fold_lanes(code, combiner, totals[0], np.arange(lanes).reshape(-1, outer.lanes))
            self._store(buffer, result.shape, outer.places, total)

    def scatter(self, buffer: Buffer, node: Node) -> None:
        """Updates a buffer that holds the operand."""
        code, (operand, updates, valid, *starts), (combiner, axes, looped) = self.code, node.inputs, node.setting
        window = tuple(size for axis, size in enumerate(updates.shape) if axis not in looped)
        with tiles(code, valid.shape, (1,) * len(valid.shape)) as outer, code.only_if(self.read(valid, outer.places)):
            corner = [self.read(start, outer.places) for start in starts]
            with tiles(code, window, tile_shape(window, overlap=combiner is None)) as inner:
                index = _woven(outer.places, inner.places, looped)
                place = flat_place(code, operand.shape, self._located(axes, index, corner))
                new = self.read(updates, index)
                if combiner is not None:
                    new = arithmetic.ELEMENTWISE[combiner](code, self.memory.load(buffer, operand.dtype, place), new)
                self.memory.store(buffer, place, new)


def _woven(some: Index, others: Index, axes: tuple[int, ...]) -> Index:
    """One index, with `some` at the given axes and `others` at the rest. One of the two has a single lane."""
    lanes, sources = max(lanes_of(some), lanes_of(others)), (iter(others), iter(some))
    coordinates = (next(sources[axis in axes]) for axis in range(len(some) + len(others)))
    return [Coordinate(np.broadcast_to(static, lanes), dynamic) for static, dynamic in coordinates]
