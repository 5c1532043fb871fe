"""Emits vector loads, stores and gathers, and loops over arrays in tiles of one vector."""

import contextlib
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxworld.backend.compiler.assembly import (
    BYTE,
    Assembler,
    Vector,
    constant,
    element_type,
    integer,
    lane_mask,
    padded_width,
    type_suffix,
    vector_type,
)
from jaxworld.backend.compiler.builder import BOOL, INT32, MAX_LANES
from jaxworld.backend.compiler.graph import Shape

_MAX_RUN = 32  # elements along the axis that a loop cuts into tiles
_MAX_SCALAR_LOADS = 4  # more lanes than this are gathered
_MAX_SPARSENESS = 4  # a run of memory is loaded whole if it is at most this many times the lanes wanted from it
_PERMUTE_LANES = 16  # of 32 bits, in a register of AVX-512


class Coordinate(NamedTuple):
    """Each lane's index along one axis: a compile-time part, plus an optional part that is computed at run time."""

    static: np.ndarray  # one for each lane
    dynamic: Vector | None = None

    @property
    def key(self) -> Hashable:
        """A hashable form, for memoising reads."""
        return self.static.tobytes(), self.dynamic and self.dynamic.name


Index = Sequence[Coordinate]


@dataclass(eq=False)
class Buffer:
    """Memory that holds an array in row-major order."""

    size: int  # bytes
    offset: int | None = None  # in the scratch space
    slot: int | None = None  # in the table
    symbol: str | None = None  # of a constant
    writable: bool = True


@functools.lru_cache(1024)
def full_index(shape: Shape) -> Index:
    """Returns the index of every element of a small array, in order."""
    return [Coordinate(places) for places in np.indices(shape, np.int32).reshape(len(shape), math.prod(shape))]


def lane_count(index: Index) -> int:
    """Returns how many elements an index names."""
    return len(index[0].static) if index else 1


def shift_coordinate(code: Assembler, coordinate: Coordinate, by: Vector) -> Coordinate:
    """Adds an offset to a coordinate."""
    if by.constant is not None:
        return Coordinate(coordinate.static + by.constant, coordinate.dynamic)
    return Coordinate(
        coordinate.static, by if coordinate.dynamic is None else code.binary("add", coordinate.dynamic, by)
    )


def scale_coordinate(code: Assembler, coordinate: Coordinate, factor: int) -> Coordinate:
    """Multiplies a coordinate by a constant."""
    if factor == 1:
        return coordinate
    dynamic = coordinate.dynamic and code.binary("mul", coordinate.dynamic, integer(factor))
    return Coordinate(coordinate.static * np.int32(factor), dynamic)


def as_vector(code: Assembler, coordinate: Coordinate) -> Vector:
    """Returns a coordinate as one int32 vector."""
    if coordinate.dynamic is None:
        return constant(coordinate.static, INT32)
    if not coordinate.static.any():
        return coordinate.dynamic
    return code.binary("add", coordinate.dynamic, constant(coordinate.static, INT32))


def flat_offset(code: Assembler, shape: Shape, index: Index) -> Coordinate:
    """Returns the row-major offsets, in elements, of an index into an array of that shape."""
    place = Coordinate(np.zeros(lane_count(index), np.int32))
    for axis, coordinate in enumerate(index):
        static, dynamic = scale_coordinate(code, coordinate, math.prod(shape[axis + 1 :]))
        place = Coordinate(place.static + static, place.dynamic)
        place = place if dynamic is None else shift_coordinate(code, place, dynamic)
    return place


class Tile(NamedTuple):
    """The elements that one iteration of a tiled loop covers."""

    places: Index
    lanes: int
    is_new: Vector | None  # false in the lanes that the tile before has covered; None if there never are any


def tile_shape(shape: Shape, overlap: bool = True) -> Shape:
    """Returns a tile that fits a vector: whole trailing axes and part of the next, which it divides unless
    `overlap`.
    """
    tile = [1] * len(shape)
    lanes = 1
    for axis in reversed(range(len(shape))):
        if lanes * shape[axis] > MAX_LANES:
            run = min(padded_width(MAX_LANES // lanes + 1) // 2, _MAX_RUN)
            tile[axis] = run if overlap else max(size for size in range(1, run + 1) if shape[axis] % size == 0)
            break
        tile[axis] = shape[axis]
        lanes *= shape[axis]
    return tuple(tile)


@contextlib.contextmanager
def tiles(code: Assembler, shape: Shape, tile: Shape, carries: list[Vector] | None = None) -> Iterator[Tile]:
    """Loops over an array. Where tiles do not divide an axis, the last one moves back over the one before."""
    index = []
    is_new = None
    with contextlib.ExitStack() as loops:
        for size, run, inside in zip(shape, tile, full_index(tile), strict=True):
            if run == size:
                index.append(inside)
                continue
            count = loops.enter_context(code.counted_loop(-(-size // run), [] if carries is None else carries))
            start = wanted = count if run == 1 else code.binary("mul", count, integer(run))
            if size % run:
                start = code.intrinsic("umin", wanted, integer(size - run))
                is_new = code.compare("icmp uge", constant(inside.static, INT32), code.binary("sub", wanted, start))
            index.append(Coordinate(inside.static, start))
        yield Tile(index, math.prod(tile), is_new)


class Memory:
    """Emits accesses to buffers. With `has_permute` it uses AVX-512, which reads a small table faster than a gather."""

    def __init__(self, code: Assembler, has_permute: bool) -> None:
        self._code = code
        self._has_permute = has_permute

    def pointer(self, buffer: Buffer) -> str:
        """Returns the name of a buffer's address."""
        if buffer.symbol is not None:
            return buffer.symbol
        if buffer.slot is None:
            return self._code.emit_pure(f"getelementptr i8, ptr %scratch, i64 {buffer.offset}")
        entry = self._code.emit_pure(f"getelementptr ptr, ptr %table, i64 {buffer.slot}")
        return self._code.emit_pure(f"load ptr, ptr {entry}, !invariant.load !0")

    def copy(self, target: Buffer, source: Buffer, size: int) -> None:
        """Copies `size` bytes."""
        self._code.declare("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        pointers = f"ptr {self.pointer(target)}, ptr {self.pointer(source)}"
        self._code.emit(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {size}, i1 false)")

    def load(self, buffer: Buffer, dtype: np.dtype, place: Coordinate) -> Vector:
        """Loads elements by the cheapest means: one vector load, a permute, a gather or scalar loads."""
        if dtype == BOOL:
            return self._code.compare("icmp ne", self.load(buffer, BYTE, place), constant(0, BYTE))
        lanes = len(place.static)
        if place.dynamic is None or place.dynamic.lanes == 1:
            first, span = _extent(place.static)
            if span <= _MAX_SPARSENESS * lanes:
                run = self._load_run(buffer, dtype, self._address(buffer, dtype, place.dynamic, first), span)
                return self._code.shuffle(run, (place.static - first).tolist())
        places = as_vector(self._code, place)
        count = buffer.size // dtype.itemsize
        if lanes > 2 and self.can_look_up(dtype, count):
            return self.look_up(self._load_run(buffer, dtype, self.pointer(buffer), count), places)
        if lanes > _MAX_SCALAR_LOADS and buffer.size >= 4:
            return self._gather(buffer, dtype, places)
        result = constant(0, dtype)
        for lane in range(lanes):
            address = self._address(buffer, dtype, self._code.shuffle(places, [lane]), 0)
            result = self._code.insert_lanes(result, lanes, self._load_run(buffer, dtype, address, 1), [lane])
        return result

    def store(self, buffer: Buffer, place: Coordinate, vector: Vector) -> None:
        """Stores a vector. Its lanes must go to distinct offsets, whose run-time part is one scalar."""
        code = self._code
        lanes = len(place.static)
        vector = code.cast("zext", vector, BYTE) if vector.dtype == BOOL else vector
        first, span = _extent(place.static)
        offsets = (place.static - first).tolist()
        if span > _MAX_SPARSENESS * lanes or (span > lanes and lanes <= _MAX_SCALAR_LOADS):
            for lane, offset in enumerate(offsets):
                self._store_run(
                    self._address(buffer, vector.dtype, place.dynamic, first + offset), code.shuffle(vector, [lane])
                )
            return
        address = self._address(buffer, vector.dtype, place.dynamic, first)
        if offsets != list(range(span)):
            vector = code.insert_lanes(self._load_run(buffer, vector.dtype, address, span), span, vector, offsets)
        self._store_run(address, code.splat(vector, span))

    def can_look_up(self, dtype: np.dtype, count: int) -> bool:
        """Returns whether `look_up` can index a table of that dtype and length."""
        return self._has_permute and dtype.itemsize <= 4 and count <= MAX_LANES

    def look_up(self, table: Vector, places: Vector) -> Vector:
        """Indexes a table that is held in registers, with permutes."""
        code = self._code
        dtype = table.dtype
        if table.lanes == 1:
            return table
        words = code.cast("bitcast" if dtype.itemsize == 4 else "zext", table, INT32)
        words = Vector(INT32, padded_width(words.lanes), code.emit_pure(f"freeze {words}"))
        quarters = [
            self._slice_sixteen(words, first)
            for first in range(0, max(words.lanes, 2 * _PERMUTE_LANES), _PERMUTE_LANES)
        ]
        result = constant(0, INT32)
        for first in range(0, places.lanes, _PERMUTE_LANES):
            indices = self._slice_sixteen(places, first)
            indices = indices._replace(name=code.emit_pure(f"freeze {indices}"))
            halves = [
                code.call("llvm.x86.avx512.vpermi2var.d.512", indices, low, indices, high)
                for low, high in zip(quarters[::2], quarters[1::2], strict=True)
            ]
            looked_up = halves[0]
            if len(halves) > 1:
                looked_up = code.select(code.compare("icmp ult", indices, integer(2 * _PERMUTE_LANES)), *halves)
            wanted = range(first, min(first + _PERMUTE_LANES, places.lanes))
            looked_up = code.shuffle(looked_up, range(len(wanted)))
            result = (
                looked_up if len(wanted) == places.lanes else code.insert_lanes(result, places.lanes, looked_up, wanted)
            )
        return code.cast("bitcast" if dtype.itemsize == 4 else "trunc", result, dtype)

    def _slice_sixteen(self, vector: Vector, first: int) -> Vector:
        """Sixteen lanes from one on. Those past the end hold anything."""
        mask = lane_mask(
            [lane % padded_width(vector.lanes) for lane in range(first, first + _PERMUTE_LANES)], _PERMUTE_LANES
        )
        return Vector(
            INT32, _PERMUTE_LANES, self._code.emit_pure(f"shufflevector {vector}, {vector.type} poison, {mask}")
        )

    def _address(self, buffer: Buffer, dtype: np.dtype, dynamic: Vector | None, static: int) -> str:
        address = self.pointer(buffer)
        for offset in (dynamic, integer(static) if static else None):
            if offset is not None:
                address = self._code.emit_pure(f"getelementptr {element_type(dtype)}, ptr {address}, {offset}")
        return address

    def _load_run(self, buffer: Buffer, dtype: np.dtype, address: str, count: int) -> Vector:
        code = self._code
        exact = _exact_type(dtype, count)
        load = f"load {exact}, ptr {address}, align {min(dtype.itemsize, 4)}"
        name = code.emit_value(load) if buffer.writable else code.emit_pure(f"{load}, !invariant.load !0")
        if count != padded_width(count):
            name = code.emit_pure(
                f"shufflevector {exact} {name}, {exact} poison, {lane_mask(range(count), padded_width(count))}"
            )
        return Vector(dtype, count, name)

    def _store_run(self, address: str, vector: Vector) -> None:
        name = vector.name
        count = vector.lanes
        if count != padded_width(count):
            name = self._code.emit_pure(
                f"shufflevector {vector}, {vector.type} poison, {lane_mask(range(count), count)}"
            )
        self._code.emit(
            f"store {_exact_type(vector.dtype, count)} {name}, ptr {address}, align {min(vector.dtype.itemsize, 4)}"
        )

    def _gather(self, buffer: Buffer, dtype: np.dtype, places: Vector) -> Vector:
        """Emits a gather. Hardware gathers only whole words, so narrower elements are shifted out of theirs."""
        code = self._code
        if dtype.itemsize >= 4:
            return self._gather_words(buffer, dtype, dtype, places)
        firsts = code.intrinsic("umin", places, integer((buffer.size - 4) // dtype.itemsize))
        shifts = code.binary("mul", code.binary("sub", places, firsts), integer(8 * dtype.itemsize))
        return code.cast("trunc", code.binary("lshr", self._gather_words(buffer, dtype, INT32, firsts), shifts), dtype)

    def _gather_words(self, buffer: Buffer, unit: np.dtype, dtype: np.dtype, places: Vector) -> Vector:
        code = self._code
        lanes = places.lanes
        width = padded_width(places.lanes)
        function = f"@llvm.masked.gather.{type_suffix(dtype, lanes)}.v{width}p0"
        result = vector_type(dtype, lanes)
        pointers = f"<{width} x ptr>"
        flags = f"<{width} x i1>"
        code.declare(f"declare {result} {function}({pointers}, i32, {flags}, {result})")
        addresses = code.emit_pure(f"getelementptr {element_type(unit)}, ptr {self.pointer(buffer)}, {places}")
        mask = code.splat(constant(np.arange(width) < lanes, BOOL), width)
        gather = f"call {result} {function}({pointers} {addresses}, i32 1, {mask}, {result} zeroinitializer)"
        return Vector(dtype, lanes, code.emit_value(gather))


def _extent(places: np.ndarray) -> tuple[int, int]:
    """The first place, and the length of the run from there to the last."""
    listed = places.tolist()
    return min(listed), max(listed) - min(listed) + 1


def _exact_type(dtype: np.dtype, count: int) -> str:
    return element_type(dtype) if count == 1 else f"<{count} x {element_type(dtype)}>"
