"""An IR builder that writes one LLVM function as text, in terms of short vectors."""

import contextlib
import struct
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxworld.backend.compiler.builder import BOOL, INT32

BYTE = np.dtype(np.uint8)  # a flag in memory
SYMBOL = "SYMBOL"  # stands for the function's name until its text is hashed


def element_type(dtype: np.dtype) -> str:
    """Returns LLVM's name for a scalar type."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def padded_width(lanes: int) -> int:
    """Rounds lanes up to a power of two. LLVM splits vectors of other widths wherever they cross a branch."""
    return 1 << (lanes - 1).bit_length()


def vector_type(dtype: np.dtype, lanes: int) -> str:
    """Returns LLVM's type for so many lanes: a scalar for one, and otherwise a padded vector."""
    return element_type(dtype) if lanes == 1 else f"<{padded_width(lanes)} x {element_type(dtype)}>"


def type_suffix(dtype: np.dtype, lanes: int) -> str:
    """Returns a type as it is spelt in an intrinsic's name, such as v8f32."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else element_type(dtype)
    return element if lanes == 1 else f"v{padded_width(lanes)}{element}"


class Vector(NamedTuple):
    """An SSA value of some lanes. One lane is a scalar, which also stands for any number of equal lanes.

    The padding lanes are undefined, so they must never be stored, reduced or used as addresses.
    """

    dtype: np.dtype
    lanes: int
    name: str
    constant: np.ndarray | None = None

    @property
    def type(self) -> str:
        """The LLVM type."""
        return vector_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(numbers: Any, dtype: np.dtype) -> Vector:
    """Returns a constant vector, or a scalar if all its numbers are equal."""
    array = np.asarray(numbers, dtype).ravel()
    if array.tobytes() == array[:1].tobytes() * len(array):
        return Vector(dtype, 1, _literal(array[0].item(), dtype), array[:1])
    element = element_type(dtype)
    items = [f"{element} {_literal(number, dtype)}" for number in array.tolist()]
    items += items[-1:] * (padded_width(len(array)) - len(array))
    return Vector(dtype, len(array), f"<{', '.join(items)}>", array)


def _literal(number: float, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", number).hex()
    return str(number).lower()


def integer(number: int) -> Vector:
    """Returns an int32 constant."""
    return constant(number, INT32)


def lane_mask(lanes: Sequence[int], width: int) -> str:
    """Returns the mask operand of a `shufflevector`, padded to `width`."""
    items = [f"i32 {lane}" for lane in lanes] + ["i32 poison"] * (width - len(lanes))
    return f"<{width} x i32> <{', '.join(items)}>"


class Assembler:
    """Collects the instructions of one function, and reuses the results of pure ones."""

    def __init__(self) -> None:
        self.block = "entry"
        self.memo: dict[Hashable, Any] = {}  # what has been computed on every path to here
        self._lines: list[str] = []
        self._globals: dict[str, None] = {}
        self._names = 0

    def text(self) -> str:
        """Returns the whole module."""
        head = f"define void @{SYMBOL}(ptr noalias %table, ptr noalias align 64 %scratch, ptr noalias %fuel) #0 {{"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        return "\n".join([*self._globals, head, "entry:", *self._lines, "ret void", "}", attributes, "!0 = !{}", ""])

    def fresh_name(self) -> str:
        """Returns an unused name for a value or a block."""
        self._names += 1
        return f"v{self._names}"

    def declare(self, line: str) -> None:
        """Adds a global declaration, once."""
        self._globals[line] = None

    def emit(self, instruction: str) -> None:
        """Emits an instruction that has no result."""
        self._lines.append(instruction)

    def emit_value(self, instruction: str) -> str:
        """Emits an instruction whose result depends on memory, and returns the name of the result."""
        name = f"%{self.fresh_name()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def emit_pure(self, instruction: str) -> str:
        """Emits a pure instruction unless an equal one dominates this point, and returns its result's name."""
        if instruction not in self.memo:
            self.memo[instruction] = self.emit_value(instruction)
        return self.memo[instruction]

    def reserve_line(self) -> int:
        """Leaves a line empty, for an instruction such as a phi whose operands are not known yet."""
        self._lines.append("")
        return len(self._lines) - 1

    def fill_line(self, line: int, instruction: str) -> None:
        """Writes the instruction of a reserved line."""
        self._lines[line] = instruction

    def start_block(self, label: str) -> None:
        """Begins a basic block."""
        self.emit(f"{label}:")
        self.block = label

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Encloses code that may not run. Its results are not reused after it."""
        outside = self.memo
        self.memo = dict(outside)
        yield
        self.memo = outside

    @contextlib.contextmanager
    def if_block(self, flag: Vector) -> Iterator[None]:
        """Encloses code that runs only if a scalar flag is set."""
        then = self.fresh_name()
        after = self.fresh_name()
        self.emit(f"br {flag}, label %{then}, label %{after}")
        self.start_block(then)
        with self.scope():
            yield
        self.emit(f"br label %{after}")
        self.start_block(after)

    @contextlib.contextmanager
    def counted_loop(self, count: int, carries: list[Vector]) -> Iterator[Vector]:
        """Encloses a loop of one or more iterations, and yields its counter. The body updates the list `carries`."""
        if count == 1:
            yield integer(0)
            return
        before = self.block
        head = self.fresh_name()
        after = self.fresh_name()
        self.emit(f"br label %{head}")
        self.start_block(head)
        firsts = [integer(0), *carries]
        phis = [Vector(item.dtype, item.lanes, f"%{self.fresh_name()}") for item in firsts]
        lines = [self.reserve_line() for _ in phis]
        carries[:] = phis[1:]
        yield phis[0]
        following = self.binary("add nuw nsw", phis[0], integer(1))
        self.emit(f"br {self.compare('icmp ult', following, integer(count))}, label %{head}, label %{after}")
        for line, phi, first, next_value in zip(lines, phis, firsts, [following, *carries], strict=True):
            self.fill_line(
                line, f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{next_value.name}, %{self.block}]"
            )
        self.start_block(after)

    def splat(self, vector: Vector, lanes: int) -> Vector:
        """Broadcasts a scalar to a vector of so many lanes. Such a vector is returned as it is."""
        if vector.lanes == lanes:
            return vector
        assert vector.lanes == 1
        if vector.constant is not None:
            return Vector(vector.dtype, lanes, f"splat ({vector})", vector.constant.repeat(lanes))
        wide = vector_type(vector.dtype, lanes)
        first = self.emit_pure(f"insertelement {wide} poison, {vector}, i32 0")
        mask = f"<{padded_width(lanes)} x i32> zeroinitializer"
        return Vector(vector.dtype, lanes, self.emit_pure(f"shufflevector {wide} {first}, {wide} poison, {mask}"))

    def broadcast_lanes(self, *vectors: Vector) -> list[Vector]:
        """Broadcasts vectors to the lanes of the widest."""
        lanes = max(vector.lanes for vector in vectors)
        return [self.splat(vector, lanes) for vector in vectors]

    def shuffle(self, vector: Vector, lanes: Sequence[int]) -> Vector:
        """Returns the given lanes of a vector."""
        if vector.lanes == 1:
            return vector
        if vector.constant is not None:
            return constant(vector.constant[list(lanes)], vector.dtype)
        if len(set(lanes)) == 1:
            return Vector(vector.dtype, 1, self.emit_pure(f"extractelement {vector}, i32 {lanes[0]}"))
        if padded_width(len(lanes)) == padded_width(vector.lanes) and list(lanes) == list(range(len(lanes))):
            return vector._replace(lanes=len(lanes))
        mask = lane_mask(lanes, padded_width(len(lanes)))
        return Vector(vector.dtype, len(lanes), self.emit_pure(f"shufflevector {vector}, {vector.type} poison, {mask}"))

    def insert_lanes(self, base: Vector, lanes: int, piece: Vector, places: Sequence[int]) -> Vector:
        """Returns `base`, of so many lanes, with the lanes of `piece` written at `places`."""
        base = self.splat(base, lanes)
        if len(places) == 1:
            return Vector(base.dtype, lanes, self.emit_pure(f"insertelement {base}, {piece}, i32 {places[0]}"))
        wide = self.shuffle(piece, [*range(len(places)), *[0] * (lanes - len(places))])
        sources = list(range(lanes))
        for number, place in enumerate(places):
            sources[place] = padded_width(lanes) + number
        instruction = f"shufflevector {base}, {self.splat(wide, lanes)}, {lane_mask(sources, padded_width(lanes))}"
        return Vector(base.dtype, lanes, self.emit_pure(instruction))

    def binary(self, instruction: str, left: Vector, right: Vector) -> Vector:
        """Emits an instruction of two operands."""
        left, right = self.broadcast_lanes(left, right)
        return Vector(left.dtype, left.lanes, self.emit_pure(f"{instruction} {left}, {right.name}"))

    def compare(self, instruction: str, left: Vector, right: Vector) -> Vector:
        """Emits a comparison."""
        return self.binary(instruction, left, right)._replace(dtype=BOOL)

    def select(self, flag: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        """Emits a choice, lane by lane."""
        lanes = max(flag.lanes, chosen.lanes, otherwise.lanes)
        chosen = self.splat(chosen, lanes)
        otherwise = self.splat(otherwise, lanes)
        return Vector(chosen.dtype, lanes, self.emit_pure(f"select {self.splat(flag, lanes)}, {chosen}, {otherwise}"))

    def cast(self, instruction: str, vector: Vector, dtype: np.dtype) -> Vector:
        """Emits a conversion, unless the LLVM type stays the same."""
        target = vector_type(dtype, vector.lanes)
        name = vector.name if target == vector.type else self.emit_pure(f"{instruction} {vector} to {target}")
        return Vector(dtype, vector.lanes, name)

    def call(self, function: str, result: Vector, *arguments: Vector | str, flags: str = "") -> Vector:
        """Emits a call of a pure function, whose result has the type of `result`."""
        types = ", ".join(item.type if isinstance(item, Vector) else item.split()[0] for item in arguments)
        self.declare(f"declare {result.type} @{function}({types}) nounwind willreturn memory(none)")
        name = self.emit_pure(f"call {flags}{result.type} @{function}({', '.join(map(str, arguments))})")
        return Vector(result.dtype, result.lanes, name)

    def intrinsic(self, name: str, *operands: Vector, flag: str | None = None) -> Vector:
        """Emits a call of an elementwise LLVM intrinsic."""
        first, *others = self.broadcast_lanes(*operands)
        function = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
        return self.call(function, first, first, *others, *([flag] if flag else []))
