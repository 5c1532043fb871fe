"""Writes a graph as one LLVM function: its branches, loops and calls, and which array may overwrite which."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxworld.backend.compiler.arrays import Arrays, byte_size, is_long_gather, is_small
from jaxworld.backend.compiler.assembly import SYMBOL, Assembler, Vector, constant
from jaxworld.backend.compiler.builder import BOOL
from jaxworld.backend.compiler.graph import Node, Region, Value, remove_dead_code, sink_into_branches
from jaxworld.backend.compiler.importer import import_program
from jaxworld.backend.compiler.interface import Interface
from jaxworld.backend.compiler.memory import Buffer

_CONTROL = ("cond", "while", "call")
_NEVER_DEFERRED = (*_CONTROL, "scatter", "reduce", "concatenate")
_POINTER_BYTES, _SCRATCH_ALIGNMENT = 8, 64
_FUEL = np.dtype(np.int64)


def generate(closed_jaxpr: Any, successors: dict[int, int], has_permute: bool) -> tuple[Interface, str]:
    """A kernel's interface and its LLVM module.

    Args:
        successors: results that are the next values of arguments, each with its argument. They are updated in place.
        has_permute: whether the code may use AVX-512.
    """
    program = import_program(closed_jaxpr)
    arguments, results = program.arguments, program.results
    kept = {result: argument for result, argument in successors.items() if results[result] is arguments[argument]}
    updates = {result: argument for result, argument in successors.items() if result not in kept}
    writes = tuple(result for result in range(len(results)) if result not in kept)
    program.results = [results[result] for result in writes]
    remove_dead_code(program)
    sink_into_branches(program)

    used = set(program.uses()) - {arguments[argument] for argument in updates.values()}
    reads = tuple(number for number, argument in enumerate(arguments) if argument in used)
    function = _Function(has_permute)
    homes = [Buffer(byte_size(result), slot=slot) for slot, result in enumerate(program.results, len(reads))]
    for slot, number in enumerate(reads):
        function.places[arguments[number]] = Buffer(byte_size(arguments[number]), slot=slot, writable=False)
    for result, home in zip(writes, homes, strict=True):
        if result in updates:
            function.places[arguments[updates[result]]] = home
        else:
            function.targets[results[result]] = home
    function.emit(program, {arguments[number] for number in updates.values()}, homes)

    text, scratch = function.finish()
    symbol = "k" + hashlib.sha256(text.encode()).hexdigest()[:40]
    symbols = dict.fromkeys([symbol, *(name for callee in function.callees for name in callee.symbols)])
    return Interface(symbol, reads, writes, updates, kept, scratch, tuple(symbols)), text.replace(SYMBOL, symbol)


def _deferred_nodes(region: Region) -> set[Node]:
    """The large operations that are not stored: views, and those whose readers would compute no element twice."""
    demands: dict[Value, dict[Node, int]] = {}  # how many elements each stored node reads
    stored, deferred = set(region.results), set()
    for node in reversed(region.nodes):
        result = node.outputs[0]
        if node.operation in _CONTROL:
            for value in node.uses():
                demands.setdefault(value, {})[node] = value.size + 1
            stored.update(one.inputs[0] for inner in node.regions for one in inner.walk() if one.operation == "reshape")
            continue
        demand = demands.get(result, {})
        is_free = node.operation in ("iota", "reshape") or (node.operation == "view" and len(node.inputs) == 1)
        if is_small(result) or result in stored or node.operation in _NEVER_DEFERRED or is_long_gather(node):
            demand = {}
        elif is_free or sum(demand.values()) <= result.size:
            deferred.add(node)
        else:
            demand = {}
        if node.operation in ("reshape", "scatter"):
            stored.add(node.inputs[0])
        elif is_long_gather(node):
            stored.update(node.inputs[1:])
        for value in node.inputs:
            own = demands.setdefault(value, {})
            for reader, count in (
                demand or {node: value.size if node.operation in _NEVER_DEFERRED else result.size}
            ).items():
                own[reader] = max(own.get(reader, 0), count)
    return deferred


def _origin(value: Value, candidates: set[Value]) -> Value | None:
    """The candidate from which a value comes by updates alone, if there is one."""
    node = value.node
    if value in candidates or node is None:
        return value if value in candidates else None
    number = node.outputs.index(value)
    if node.operation in ("scatter", "while"):
        return _origin(node.inputs[number], candidates)
    return _origin(node.regions[0].results[number], candidates) if node.operation == "cond" else None


class _Function:
    """An array is *expiring* at a node if it is in writable memory and nothing later reads it, so free to reuse."""

    def __init__(self, has_permute: bool) -> None:
        self.code = Assembler()
        self.arrays = Arrays(self.code, has_permute)
        self.places = self.arrays.places
        self.callees: list[Interface] = []
        self.targets: dict[Value, Buffer] = {}  # results that can be made where they belong, with no copy
        self._deferred: set[Node] = set()
        self._callee_scratch_line = self.code.reserve_line()

    def finish(self) -> tuple[str, int]:
        """The module, and the bytes of scratch space that it needs."""
        own = -(-self.arrays.scratch // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        self.code.fill_line(self._callee_scratch_line, f"%rest = getelementptr i8, ptr %scratch, i64 {own}")
        return self.code.text(), own + max((callee.scratch for callee in self.callees), default=0)

    def _sources(self, values: Iterable[Value]) -> set[Value]:
        """The stored arrays that reading these will read."""
        seen, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if value not in seen:
                seen.add(value)
                pending += value.node.inputs if value.node in self._deferred else ()  # type: ignore[union-attr]
        return {value for value in seen if value.node not in self._deferred}

    def emit(self, region: Region, owned: set[Value], homes: Sequence[Buffer | None]) -> list[Vector | None]:
        """Writes each result to its home, and returns those without one as vectors.

        Args:
            owned: the arrays from outside that nothing reads after the region.
        """
        self._deferred |= _deferred_nodes(region)
        last_readers: dict[Value, Node | None] = {}
        for node in region.nodes:
            if node not in self._deferred:
                last_readers.update(dict.fromkeys(self._sources(node.uses()), node))
        last_readers.update(dict.fromkeys(self._sources(region.results)))
        last_read: dict[Node | None, list[Value]] = {}
        for value, reader in last_readers.items():
            last_read.setdefault(reader, []).append(value)

        owned, temporaries = set(owned), dict[Value, Buffer]()
        for node in region.nodes:
            if node in self._deferred:
                self.places[node.outputs[0]] = node
                continue
            expiring = {one for one in last_read.get(node, ()) if one in owned and isinstance(self.places[one], Buffer)}
            self._emit_node(node, expiring)
            owned.update(node.outputs)
            if node.operation not in (*_CONTROL, "scatter"):
                self._recycle(node, expiring, temporaries)
        return self._deliver(region.results, homes)

    def _recycle(self, node: Node, expiring: set[Value], temporaries: dict[Value, Buffer]) -> None:
        """Frees the large intermediate arrays that a node was the last to read, and notes its own."""
        for value in [value for value in temporaries if value in expiring]:
            self.arrays.release(temporaries.pop(value))
        result = node.outputs[0]
        place = self.places[result]
        if isinstance(place, Buffer) and not is_small(result) and place.slot is None:
            temporaries[result] = place

    def _emit_node(self, node: Node, expiring: set[Value]) -> None:
        result = node.outputs[0]
        if node.operation == "cond":
            self._cond(node, expiring)
        elif node.operation == "while":
            self._while(node, expiring)
        elif node.operation == "call":
            self._call(node, expiring)
        elif node.operation == "scatter":
            operand = node.inputs[0]
            in_place = operand in expiring and operand not in self._sources(node.inputs[1:])
            self.places[result] = buffer = self._writable(operand, in_place)
            self.arrays.scatter(buffer, node)
        elif is_small(result) and (node.operation != "reduce" or is_small(node.inputs[0])):
            self.places[result] = self.arrays.compute_small(node)
        else:
            self.places[result] = buffer = self._new_buffer(result)
            self.arrays.fill(buffer, node)

    def _new_buffer(self, value: Value) -> Buffer:
        return self.targets.get(value) or self.arrays.allocate(byte_size(value))

    def _writable(self, value: Value, in_place: bool) -> Buffer:
        return self.arrays.buffer_of(value) if in_place else self.arrays.copy_of(value)

    def _deliver(self, results: Sequence[Value], homes: Sequence[Buffer | None]) -> list[Vector | None]:
        """All results move at once, so those that lie in another's home are read before any is written."""
        pairs = list(zip(results, homes, strict=True))
        vectors = [None if home else self.code.spread(self.arrays.whole(value), value.size) for value, home in pairs]
        moving = [(value, home) for value, home in pairs if home and value.size and self.places.get(value) is not home]
        overwritten = {home for _, home in moving}
        rescued = {}
        for value, _ in moving:
            places = [self.places.get(source) for source in self._sources([value])]
            if any(isinstance(place, Buffer) and place in overwritten for place in places):
                rescued[value] = self.arrays.copy_of(value)
        for value, home in moving:
            if value in rescued:
                self.arrays.memory.copy(home, rescued[value], byte_size(value))
            else:
                self.arrays.write(home, value)
        return vectors

    def _cond(self, node: Node, expiring: set[Value]) -> None:
        """A result stays in the memory of an array that some branch updates, or leaves as it is."""
        code, unclaimed = self.code, set(expiring)
        homes: list[Buffer | None] = []
        for number, output in enumerate(node.outputs):
            origins = (_origin(branch.results[number], unclaimed) for branch in node.regions)
            same = next(filter(None, origins), None)
            if same is not None:
                unclaimed.remove(same)
                homes.append(self.arrays.buffer_of(same))
            else:
                homes.append(None if is_small(output) else self.arrays.allocate(byte_size(output)))

        index, labels, after = (
            self.arrays.whole(node.inputs[0]),
            [code.fresh_name() for _ in node.regions],
            code.fresh_name(),
        )
        if index.dtype == BOOL:
            code.do(f"br {index}, label %{labels[1]}, label %{labels[0]}")
        else:
            cases = " ".join(f"{index.type} {number}, label %{label}" for number, label in enumerate(labels[:-1]))
            code.do(f"switch {index}, label %{labels[-1]} [{cases}]")
        arrivals = []
        for label, branch in zip(labels, node.regions, strict=True):
            code.start_block(label)
            with code.scope():
                vectors = self.emit(branch, expiring, homes)
            arrivals.append((code.block, vectors))
            code.do(f"br label %{after}")
        code.start_block(after)
        for number, (output, home) in enumerate(zip(node.outputs, homes, strict=True)):
            self.places[output] = home or self._phi(output, [(block, vectors[number]) for block, vectors in arrivals])

    def _phi(self, like: Value, arrivals: Sequence[tuple[str, Vector | None]]) -> Vector:
        phi = Vector(like.dtype, like.size, f"%{self.code.fresh_name()}")
        self.code.do(_phi_instruction(phi, arrivals))
        return phi

    def _while(self, node: Node, expiring: set[Value]) -> None:
        """Large carries stay in memory, and so do all those of a loop that calls kernels, which need them there.

        Small ones are then copied, so that they lie side by side in the cache and not a whole batch apart.
        """
        code, (test, body) = self.code, node.regions
        unclaimed = expiring - self._sources([*test.uses(), *body.uses()])
        calls = any(inner.operation == "call" for inner in body.walk())
        homes: list[Buffer | None] = []
        for first in node.inputs:
            homes.append(
                None
                if is_small(first) and not calls
                else self._writable(first, first in unclaimed and not is_small(first))
            )
            unclaimed.discard(first)
        firsts = [
            None if home else code.spread(self.arrays.whole(one), one.size)
            for one, home in zip(node.inputs, homes, strict=True)
        ]

        for inner in body.walk():  # a table in registers is stored for its lookups once, and not in each turn
            if (
                inner.operation == "view"
                and len(inner.inputs) > 1
                and isinstance(self.places.get(inner.inputs[0]), Vector)
            ):
                self.arrays.buffer_of(inner.inputs[0])

        before, head, turn, after = code.block, code.fresh_name(), code.fresh_name(), code.fresh_name()
        code.do(f"br label %{head}")
        code.start_block(head)
        lines = [code.reserve_line() for _ in homes]
        for carry, output, home in zip(body.arguments, node.outputs, homes, strict=True):
            self.places[carry] = self.places[output] = home or Vector(carry.dtype, carry.size, f"%{code.fresh_name()}")
        (going,) = self.emit(test, set(), [None])
        assert going is not None
        going = going if node.setting else code.binary("and", going, self._has_fuel())
        code.do(f"br {going}, label %{turn}, label %{after}")
        code.start_block(turn)
        with code.scope():
            laters = self.emit(body, set(body.arguments), homes)
        code.do(f"br label %{head}")
        for line, carry, entering, later in zip(lines, body.arguments, firsts, laters, strict=True):
            if isinstance(phi := self.places[carry], Vector):
                code.fill_line(line, _phi_instruction(phi, [(before, entering), (code.block, later)]))
        code.start_block(after)

    def _has_fuel(self) -> Vector:
        """Spends one turn. Once none is left, every loop ends and the runtime reports it."""
        left = self.code.binary("sub", Vector(_FUEL, 1, self.code.run("load i64, ptr %fuel")), constant(1, _FUEL))
        self.code.do(f"store {left}, ptr %fuel")
        return self.code.compare("icmp sgt", left, constant(0, _FUEL))

    def _call(self, node: Node, expiring: set[Value]) -> None:
        code, callee = self.code, node.setting
        read = node.inputs[: len(callee.reads)]
        updated = dict(zip(callee.updates, node.inputs[len(callee.reads) :], strict=True))
        buffers, unclaimed = [self.arrays.buffer_of(value) for value in read], expiring - set(read)
        for result, output in zip(callee.writes, node.outputs, strict=True):
            if result in updated:
                buffers.append(self._writable(updated[result], updated[result] in unclaimed))
                unclaimed.discard(updated[result])
            else:
                buffers.append(self._new_buffer(output))
            self.places[output] = buffers[-1]
        table = self.arrays.memory.pointer(self.arrays.allocate(_POINTER_BYTES * len(buffers)))
        for slot, buffer in enumerate(buffers):
            entry = code.compute(f"getelementptr ptr, ptr {table}, i64 {slot}")
            code.do(f"store ptr {self.arrays.memory.pointer(buffer)}, ptr {entry}")
        code.declare(f"declare void @{callee.symbol}(ptr, ptr, ptr) nounwind")
        code.do(f"call void @{callee.symbol}(ptr {table}, ptr %rest, ptr %fuel)")
        self.callees.append(callee)


def _phi_instruction(phi: Vector, arrivals: Sequence[tuple[str, Vector | None]]) -> str:
    options = ", ".join(f"[{vector.name}, %{block}]" for block, vector in arrivals if vector)
    return f"{phi.name} = phi {phi.type} {options}"
