"""Writes one function in LLVM's text form, in terms of short vectors."""

import contextlib
import struct
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxworld.backend.compiler.builder import BOOL, INT32

BYTE = np.dtype(np.uint8)  # a flag in memory
SYMBOL = "SYMBOL"  # stands for the function's name until its text is hashed


def element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def padded(lanes: int) -> int:
    """A vector's width in registers. LLVM takes other widths apart wherever they cross a branch."""
    return 1 << (lanes - 1).bit_length()


def vector_type(dtype: np.dtype, lanes: int) -> str:
    return element_type(dtype) if lanes == 1 else f"<{padded(lanes)} x {element_type(dtype)}>"


def type_suffix(dtype: np.dtype, lanes: int) -> str:
    """As in the names of intrinsics."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else element_type(dtype)
    return element if lanes == 1 else f"v{padded(lanes)}{element}"


class Vector(NamedTuple):
    """Some lanes in a register. One lane is a scalar, and also stands for any number of equal lanes.

    The lanes that pad it hold anything, so they must never be stored, reduced or used as addresses.
    """

    dtype: np.dtype
    lanes: int
    name: str
    constant: np.ndarray | None = None

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(numbers: Any, dtype: np.dtype) -> Vector:
    array = np.asarray(numbers, dtype).ravel()
    if array.tobytes() == array[:1].tobytes() * len(array):
        return Vector(dtype, 1, _literal(array[0].item(), dtype), array[:1])
    element = element_type(dtype)
    items = [f"{element} {_literal(number, dtype)}" for number in array.tolist()]
    items += items[-1:] * (padded(len(array)) - len(array))
    return Vector(dtype, len(array), f"<{', '.join(items)}>", array)


def _literal(number: float, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", number).hex()
    return str(number).lower()


def integer(number: int) -> Vector:
    return constant(number, INT32)


def lane_mask(lanes: Sequence[int], width: int) -> str:
    """The last operand of a shuffle."""
    items = [f"i32 {lane}" for lane in lanes] + ["i32 poison"] * (width - len(lanes))
    return f"<{width} x i32> <{', '.join(items)}>"


class Assembler:
    def __init__(self) -> None:
        self.block = "entry"
        self.memo: dict[Hashable, Any] = {}  # what has been computed on every path to here
        self._lines: list[str] = []
        self._globals: dict[str, None] = {}
        self._names = 0

    def text(self) -> str:
        head = f"define void @{SYMBOL}(ptr noalias %table, ptr noalias align 64 %scratch, ptr noalias %fuel) #0 {{"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join([*self._globals, head, "entry:", *self._lines, "ret void", "}", attributes, "!0 = !{}", ""])

    def fresh_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def run(self, instruction: str) -> str:
        """Emits an instruction whose result depends on memory, and names that."""
        name = f"%{self.fresh_name()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def compute(self, instruction: str) -> str:
        """Emits a pure instruction, unless its result is at hand."""
        if instruction not in self.memo:
            self.memo[instruction] = self.run(instruction)
        return self.memo[instruction]

    def reserve_line(self) -> int:
        self._lines.append("")
        return len(self._lines) - 1

    def fill_line(self, line: int, instruction: str) -> None:
        self._lines[line] = instruction

    def start_block(self, label: str) -> None:
        self.do(f"{label}:")
        self.block = label

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run. What it computes is forgotten after it."""
        outside = self.memo
        self.memo = dict(outside)
        yield
        self.memo = outside

    @contextlib.contextmanager
    def only_if(self, flag: Vector) -> Iterator[None]:
        then, after = self.fresh_name(), self.fresh_name()
        self.do(f"br {flag}, label %{then}, label %{after}")
        self.start_block(then)
        with self.scope():
            yield
        self.do(f"br label %{after}")
        self.start_block(after)

    @contextlib.contextmanager
    def counting(self, count: int, carries: list[Vector]) -> Iterator[Vector]:
        """A loop of at least one turn. It yields its counter, and the body replaces the `carries` in their list."""
        if count == 1:
            yield integer(0)
            return
        before, head, after = self.block, self.fresh_name(), self.fresh_name()
        self.do(f"br label %{head}")
        self.start_block(head)
        firsts = [integer(0), *carries]
        phis = [Vector(one.dtype, one.lanes, f"%{self.fresh_name()}") for one in firsts]
        lines = [self.reserve_line() for _ in phis]
        carries[:] = phis[1:]
        yield phis[0]
        following = self.binary("add nuw nsw", phis[0], integer(1))
        self.do(f"br {self.compare('icmp ult', following, integer(count))}, label %{head}, label %{after}")
        for line, phi, first, later in zip(lines, phis, firsts, [following, *carries], strict=True):
            self.fill_line(
                line, f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{later.name}, %{self.block}]"
            )
        self.start_block(after)

    def spread(self, vector: Vector, lanes: int) -> Vector:
        """A vector that really has so many lanes."""
        if vector.lanes == lanes:
            return vector
        assert vector.lanes == 1
        if vector.constant is not None:
            return Vector(vector.dtype, lanes, f"splat ({vector})", vector.constant.repeat(lanes))
        wide = vector_type(vector.dtype, lanes)
        first = self.compute(f"insertelement {wide} poison, {vector}, i32 0")
        mask = f"<{padded(lanes)} x i32> zeroinitializer"
        return Vector(vector.dtype, lanes, self.compute(f"shufflevector {wide} {first}, {wide} poison, {mask}"))

    def alike(self, *vectors: Vector) -> list[Vector]:
        lanes = max(vector.lanes for vector in vectors)
        return [self.spread(vector, lanes) for vector in vectors]

    def pick(self, vector: Vector, lanes: Sequence[int]) -> Vector:
        """The given lanes of a vector."""
        if vector.lanes == 1:
            return vector
        if vector.constant is not None:
            return constant(vector.constant[list(lanes)], vector.dtype)
        if len(set(lanes)) == 1:
            return Vector(vector.dtype, 1, self.compute(f"extractelement {vector}, i32 {lanes[0]}"))
        if padded(len(lanes)) == padded(vector.lanes) and list(lanes) == list(range(len(lanes))):
            return vector._replace(lanes=len(lanes))
        mask = lane_mask(lanes, padded(len(lanes)))
        return Vector(vector.dtype, len(lanes), self.compute(f"shufflevector {vector}, {vector.type} poison, {mask}"))

    def merge(self, base: Vector, lanes: int, piece: Vector, places: Sequence[int]) -> Vector:
        """`base`, of so many lanes, with the lanes of `piece` at some places."""
        base = self.spread(base, lanes)
        if len(places) == 1:
            return Vector(base.dtype, lanes, self.compute(f"insertelement {base}, {piece}, i32 {places[0]}"))
        wide = self.pick(piece, [*range(len(places)), *[0] * (lanes - len(places))])
        sources = list(range(lanes))
        for number, place in enumerate(places):
            sources[place] = padded(lanes) + number
        shuffle = f"shufflevector {base}, {self.spread(wide, lanes)}, {lane_mask(sources, padded(lanes))}"
        return Vector(base.dtype, lanes, self.compute(shuffle))

    def binary(self, instruction: str, left: Vector, right: Vector) -> Vector:
        left, right = self.alike(left, right)
        return Vector(left.dtype, left.lanes, self.compute(f"{instruction} {left}, {right.name}"))

    def compare(self, instruction: str, left: Vector, right: Vector) -> Vector:
        return self.binary(instruction, left, right)._replace(dtype=BOOL)

    def select(self, flag: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        lanes = max(flag.lanes, chosen.lanes, otherwise.lanes)
        chosen, otherwise = self.spread(chosen, lanes), self.spread(otherwise, lanes)
        return Vector(chosen.dtype, lanes, self.compute(f"select {self.spread(flag, lanes)}, {chosen}, {otherwise}"))

    def cast(self, instruction: str, vector: Vector, dtype: np.dtype) -> Vector:
        target = vector_type(dtype, vector.lanes)
        name = vector.name if target == vector.type else self.compute(f"{instruction} {vector} to {target}")
        return Vector(dtype, vector.lanes, name)

    def call(self, function: str, result: Vector, *arguments: Vector | str, flags: str = "") -> Vector:
        """A pure function, whose result is of the same type as `result`."""
        types = ", ".join(one.type if isinstance(one, Vector) else one.split()[0] for one in arguments)
        self.declare(f"declare {result.type} @{function}({types}) nounwind willreturn memory(none)")
        name = self.compute(f"call {flags}{result.type} @{function}({', '.join(map(str, arguments))})")
        return Vector(result.dtype, result.lanes, name)

    def intrinsic(self, name: str, *operands: Vector, flag: str | None = None) -> Vector:
        first, *others = self.alike(*operands)
        function = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
        return self.call(function, first, first, *others, *([flag] if flag else []))
