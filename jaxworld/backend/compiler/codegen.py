"""Generates one LLVM function from the IR: its control flow, its calls and the assignment of arrays to buffers."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxworld.backend.compiler.arrays import Arrays, byte_size, is_large_gather, is_small
from jaxworld.backend.compiler.assembly import SYMBOL, Assembler, Vector, constant
from jaxworld.backend.compiler.builder import BOOL
from jaxworld.backend.compiler.graph import Node, Region, Value, remove_dead_code, sink_into_branches
from jaxworld.backend.compiler.importer import import_program
from jaxworld.backend.compiler.interface import Interface
from jaxworld.backend.compiler.memory import Buffer

_CONTROL = ("cond", "while", "call")
_NEVER_DEFERRED = (*_CONTROL, "scatter", "reduce", "concatenate")
_POINTER_BYTES = 8
_SCRATCH_ALIGNMENT = 64
_FUEL = np.dtype(np.int64)


def generate(closed_jaxpr: Any, successors: dict[int, int], has_permute: bool) -> tuple[Interface, str]:
    """A kernel's interface and its LLVM module.

    Args:
        successors: results that are the next values of arguments, each with its argument. They are updated in place.
        has_permute: whether the code may use AVX-512.
    """
    program = import_program(closed_jaxpr)
    arguments = program.arguments
    results = program.results
    kept = {result: argument for result, argument in successors.items() if results[result] is arguments[argument]}
    updates = {result: argument for result, argument in successors.items() if result not in kept}
    writes = tuple(result for result in range(len(results)) if result not in kept)
    program.results = [results[result] for result in writes]
    remove_dead_code(program)
    sink_into_branches(program)

    used = set(program.uses()) - {arguments[argument] for argument in updates.values()}
    reads = tuple(number for number, argument in enumerate(arguments) if argument in used)
    function = _Function(has_permute)
    destinations = [Buffer(byte_size(result), slot=slot) for slot, result in enumerate(program.results, len(reads))]
    for slot, number in enumerate(reads):
        function.places[arguments[number]] = Buffer(byte_size(arguments[number]), slot=slot, writable=False)
    for result, destination in zip(writes, destinations, strict=True):
        if result in updates:
            function.places[arguments[updates[result]]] = destination
        else:
            function.targets[results[result]] = destination
    function.emit(program, {arguments[number] for number in updates.values()}, destinations)

    text, scratch = function.finish()
    symbol = "k" + hashlib.sha256(text.encode()).hexdigest()[:40]
    symbols = dict.fromkeys([symbol, *(name for callee in function.callees for name in callee.symbols)])
    return Interface(symbol, reads, writes, updates, kept, scratch, tuple(symbols)), text.replace(SYMBOL, symbol)


def _deferred_nodes(region: Region) -> set[Node]:
    """Returns the large operations to fuse into their readers: views, and any of which no element is read twice."""
    demands: dict[Value, dict[Node, int]] = {}  # how many elements each stored node reads
    stored = set(region.results)
    deferred = set()
    for node in reversed(region.nodes):
        result = node.outputs[0]
        if node.operation in _CONTROL:
            for value in node.uses():
                demands.setdefault(value, {})[node] = value.size + 1
            stored.update(
                child.inputs[0] for inner in node.regions for child in inner.walk() if child.operation == "reshape"
            )
            continue
        demand = demands.get(result, {})
        is_free = node.operation in ("iota", "reshape") or (node.operation == "view" and len(node.inputs) == 1)
        if is_small(result) or result in stored or node.operation in _NEVER_DEFERRED or is_large_gather(node):
            demand = {}
        elif is_free or sum(demand.values()) <= result.size:
            deferred.add(node)
        else:
            demand = {}
        if node.operation in ("reshape", "scatter"):
            stored.add(node.inputs[0])
        elif is_large_gather(node):
            stored.update(node.inputs[1:])
        for value in node.inputs:
            own = demands.setdefault(value, {})
            elements = value.size if node.operation in _NEVER_DEFERRED else result.size
            for reader, count in (demand or {node: elements}).items():
                own[reader] = max(own.get(reader, 0), count)
    return deferred


def _update_source(value: Value, candidates: set[Value]) -> Value | None:
    """Returns the candidate from which a value comes by in-place updates alone, or None."""
    node = value.node
    if value in candidates or node is None:
        return value if value in candidates else None
    number = node.outputs.index(value)
    if node.operation in ("scatter", "while"):
        return _update_source(node.inputs[number], candidates)
    return _update_source(node.regions[0].results[number], candidates) if node.operation == "cond" else None


class _Function:
    """The function being generated.

    An array is *dying* at a node if it is in writable memory and nothing later reads it, so that its buffer can be
    reused.
    """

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
        seen = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value not in seen:
                seen.add(value)
                pending += value.node.inputs if value.node in self._deferred else ()  # type: ignore[union-attr]
        return {value for value in seen if value.node not in self._deferred}

    def emit(self, region: Region, owned: set[Value], destinations: Sequence[Buffer | None]) -> list[Vector | None]:
        """Emits a region and writes each result to its destination. Returns those without one as vectors.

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

        owned = set(owned)
        temporaries = dict[Value, Buffer]()
        for node in region.nodes:
            if node in self._deferred:
                self.places[node.outputs[0]] = node
                continue
            dying = {
                value for value in last_read.get(node, ()) if value in owned and isinstance(self.places[value], Buffer)
            }
            self._emit_node(node, dying)
            owned.update(node.outputs)
            if node.operation not in (*_CONTROL, "scatter"):
                self._free_temporaries(node, dying, temporaries)
        return self._write_results(region.results, destinations)

    def _free_temporaries(self, node: Node, dying: set[Value], temporaries: dict[Value, Buffer]) -> None:
        """Frees the large intermediate arrays that a node was the last to read, and notes its own."""
        for value in [value for value in temporaries if value in dying]:
            self.arrays.release(temporaries.pop(value))
        result = node.outputs[0]
        place = self.places[result]
        if isinstance(place, Buffer) and not is_small(result) and place.slot is None:
            temporaries[result] = place

    def _emit_node(self, node: Node, dying: set[Value]) -> None:
        result = node.outputs[0]
        if node.operation == "cond":
            self._cond(node, dying)
        elif node.operation == "while":
            self._while(node, dying)
        elif node.operation == "call":
            self._call(node, dying)
        elif node.operation == "scatter":
            operand = node.inputs[0]
            in_place = operand in dying and operand not in self._sources(node.inputs[1:])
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
        return self.arrays.to_buffer(value) if in_place else self.arrays.copy_to_buffer(value)

    def _write_results(self, results: Sequence[Value], destinations: Sequence[Buffer | None]) -> list[Vector | None]:
        """Moves results to their destinations as a parallel copy.

        A result that lies in the destination of another is saved first.
        """
        pairs = list(zip(results, destinations, strict=True))
        vectors = [
            None if destination else self.code.splat(self.arrays.read_all(value), value.size)
            for value, destination in pairs
        ]
        moving = [
            (value, destination)
            for value, destination in pairs
            if destination and value.size and self.places.get(value) is not destination
        ]
        overwritten = {destination for _, destination in moving}
        saved_copies = {}
        for value, _ in moving:
            places = [self.places.get(source) for source in self._sources([value])]
            if any(isinstance(place, Buffer) and place in overwritten for place in places):
                saved_copies[value] = self.arrays.copy_to_buffer(value)
        for value, destination in moving:
            if value in saved_copies:
                self.arrays.memory.copy(destination, saved_copies[value], byte_size(value))
            else:
                self.arrays.write(destination, value)
        return vectors

    def _cond(self, node: Node, dying: set[Value]) -> None:
        """Emits a branch. A result stays in the buffer of an array that some branch updates or passes through."""
        code = self.code
        reusable = set(dying)
        destinations: list[Buffer | None] = []
        for number, output in enumerate(node.outputs):
            origins = (_update_source(branch.results[number], reusable) for branch in node.regions)
            same = next(filter(None, origins), None)
            if same is not None:
                reusable.remove(same)
                destinations.append(self.arrays.to_buffer(same))
            else:
                destinations.append(None if is_small(output) else self.arrays.allocate(byte_size(output)))

        index = self.arrays.read_all(node.inputs[0])
        labels = [code.fresh_name() for _ in node.regions]
        after = code.fresh_name()
        if index.dtype == BOOL:
            code.emit(f"br {index}, label %{labels[1]}, label %{labels[0]}")
        else:
            cases = " ".join(f"{index.type} {number}, label %{label}" for number, label in enumerate(labels[:-1]))
            code.emit(f"switch {index}, label %{labels[-1]} [{cases}]")
        incoming = []
        for label, branch in zip(labels, node.regions, strict=True):
            code.start_block(label)
            with code.scope():
                vectors = self.emit(branch, dying, destinations)
            incoming.append((code.block, vectors))
            code.emit(f"br label %{after}")
        code.start_block(after)
        for number, (output, destination) in enumerate(zip(node.outputs, destinations, strict=True)):
            self.places[output] = destination or self._phi(
                output, [(block, vectors[number]) for block, vectors in incoming]
            )

    def _phi(self, like: Value, incoming: Sequence[tuple[str, Vector | None]]) -> Vector:
        phi = Vector(like.dtype, like.size, f"%{self.code.fresh_name()}")
        self.code.emit(_phi_instruction(phi, incoming))
        return phi

    def _while(self, node: Node, dying: set[Value]) -> None:
        """Emits a loop. Large carries stay in memory, as do all carries of a loop that calls kernels.

        Small carries in memory are copied first, so that they share cache lines and do not lie a whole batch apart.
        """
        code = self.code
        test, body = node.regions
        reusable = dying - self._sources([*test.uses(), *body.uses()])
        calls = any(inner.operation == "call" for inner in body.walk())
        destinations: list[Buffer | None] = []
        for first in node.inputs:
            if is_small(first) and not calls:
                destinations.append(None)
            else:
                destinations.append(self._writable(first, in_place=first in reusable and not is_small(first)))
            reusable.discard(first)
        initial_values = [
            None if destination else code.splat(self.arrays.read_all(value), value.size)
            for value, destination in zip(node.inputs, destinations, strict=True)
        ]

        self._spill_tables(body)

        before = code.block
        head = code.fresh_name()
        body_label = code.fresh_name()
        after = code.fresh_name()
        code.emit(f"br label %{head}")
        code.start_block(head)
        lines = [code.reserve_line() for _ in destinations]
        for carry, output, destination in zip(body.arguments, node.outputs, destinations, strict=True):
            self.places[carry] = self.places[output] = destination or Vector(
                carry.dtype, carry.size, f"%{code.fresh_name()}"
            )
        (condition,) = self.emit(test, set(), [None])
        assert condition is not None
        condition = condition if node.params else code.binary("and", condition, self._has_fuel())
        code.emit(f"br {condition}, label %{body_label}, label %{after}")
        code.start_block(body_label)
        with code.scope():
            next_values = self.emit(body, set(body.arguments), destinations)
        code.emit(f"br label %{head}")
        for line, carry, entering, next_value in zip(lines, body.arguments, initial_values, next_values, strict=True):
            if isinstance(phi := self.places[carry], Vector):
                code.fill_line(line, _phi_instruction(phi, [(before, entering), (code.block, next_value)]))
        code.start_block(after)

    def _spill_tables(self, body: Region) -> None:
        """Stores the register tables that a loop indexes once before the loop, and not in each iteration."""
        for node in body.walk():
            is_gather = node.operation == "view" and len(node.inputs) > 1
            if is_gather and isinstance(self.places.get(node.inputs[0]), Vector):
                self.arrays.to_buffer(node.inputs[0])

    def _has_fuel(self) -> Vector:
        """Counts one iteration. Once the fuel is spent, every loop ends and the runtime reports an error."""
        left = self.code.binary(
            "sub", Vector(_FUEL, 1, self.code.emit_value("load i64, ptr %fuel")), constant(1, _FUEL)
        )
        self.code.emit(f"store {left}, ptr %fuel")
        return self.code.compare("icmp sgt", left, constant(0, _FUEL))

    def _call(self, node: Node, dying: set[Value]) -> None:
        code = self.code
        callee = node.params
        read = node.inputs[: len(callee.reads)]
        updated = dict(zip(callee.updates, node.inputs[len(callee.reads) :], strict=True))
        buffers = [self.arrays.to_buffer(value) for value in read]
        reusable = dying - set(read)
        for result, output in zip(callee.writes, node.outputs, strict=True):
            if result in updated:
                buffers.append(self._writable(updated[result], updated[result] in reusable))
                reusable.discard(updated[result])
            else:
                buffers.append(self._new_buffer(output))
            self.places[output] = buffers[-1]
        table = self.arrays.memory.pointer(self.arrays.allocate(_POINTER_BYTES * len(buffers)))
        for slot, buffer in enumerate(buffers):
            entry = code.emit_pure(f"getelementptr ptr, ptr {table}, i64 {slot}")
            code.emit(f"store ptr {self.arrays.memory.pointer(buffer)}, ptr {entry}")
        code.declare(f"declare void @{callee.symbol}(ptr, ptr, ptr) nounwind")
        code.emit(f"call void @{callee.symbol}(ptr {table}, ptr %rest, ptr %fuel)")
        self.callees.append(callee)


def _phi_instruction(phi: Vector, incoming: Sequence[tuple[str, Vector | None]]) -> str:
    options = ", ".join(f"[{vector.name}, %{block}]" for block, vector in incoming if vector)
    return f"{phi.name} = phi {phi.type} {options}"
