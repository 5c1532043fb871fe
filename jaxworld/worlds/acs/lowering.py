"""Translates ACS's p-codes, which work on a stack, to the instructions of a register machine.

A function's frame begins at its first argument, on its caller's stack. It holds the arguments, the other variables, the
arrays, the return address and then its own stack. The result replaces the first argument.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.stages.acs.instructions import (
    FIXED_ONE,
    SCRATCH,
    START_ARGUMENTS,
    TERMINATE_ADDRESS,
    Instruction,
    Mode,
    Opcode,
    Operand,
)
from jaxworld.worlds.acs.calls import SPECIAL_ARGUMENTS, Calls
from jaxworld.worlds.acs.emitter import ZERO, Emitter, constant, frame_cell
from jaxworld.worlds.acs.linking import Linker
from jaxworld.worlds.acs.pcodes import LINE_SPECIAL, VARIABLE_ACCESS, PCode, decode, pcode_table
from jaxworld.worlds.acs.program import EntryPoint, Program, Special
from jaxworld.worlds.formats.wad.behavior import Function, Module

MAX_STACK_CELLS = 4096  # for each thread
RECURSIVE_STACK_CELLS = 512  # for each thread of a program in which a function can call itself

_NEVER_STARTED = (12, 13, 14, 15)  # the script types LIGHTNING, UNLOADING, DISCONNECT and RETURN
_KILL_TYPE = 17
_BINARY = {
    "Add": Opcode.ADD,
    "Subtract": Opcode.SUBTRACT,
    "Multiply": Opcode.MULTIPLY,
    "Divide": Opcode.DIVIDE,
    "Modulus": Opcode.MODULUS,
    "Eq": Opcode.EQUAL,
    "Ne": Opcode.NOT_EQUAL,
    "Lt": Opcode.LESS,
    "Le": Opcode.LESS_OR_EQUAL,
    "AndLogical": Opcode.LOGICAL_AND,
    "OrLogical": Opcode.LOGICAL_OR,
    "AndBitwise": Opcode.AND,
    "OrBitwise": Opcode.OR,
    "EorBitwise": Opcode.XOR,
    "LShift": Opcode.SHIFT_LEFT,
    "RShift": Opcode.SHIFT_RIGHT,
    "FixedMul": Opcode.FIXED_MULTIPLY,
    "FixedDiv": Opcode.FIXED_DIVIDE,
    "VectorAngle": Opcode.VECTOR_ANGLE,
    "Random": Opcode.RANDOM,
}
_SWAPPED_BINARY = {"Gt": Opcode.LESS, "Ge": Opcode.LESS_OR_EQUAL}
_UNARY = {  # each with its second operand
    "UnaryMinus": (Opcode.MULTIPLY, -1),
    "NegateLogical": (Opcode.EQUAL, 0),
    "NegateBinary": (Opcode.XOR, -1),
    "Sin": (Opcode.SINE, 0),
    "Cos": (Opcode.SINE, FIXED_ONE // 4),
}
_UPDATES = {  # of a variable, by the beginning of the p-code's name
    "Add": Opcode.ADD,
    "Inc": Opcode.ADD,
    "Sub": Opcode.SUBTRACT,
    "Dec": Opcode.SUBTRACT,
    "Mul": Opcode.MULTIPLY,
    "Div": Opcode.DIVIDE,
    "Mod": Opcode.MODULUS,
    "And": Opcode.AND,
    "Or": Opcode.OR,
    "Eor": Opcode.XOR,
    "Ls": Opcode.SHIFT_LEFT,
    "Rs": Opcode.SHIFT_RIGHT,
}
_PUSHES = ("PushNumber", "PushByte", "PushBytes", "Push2Bytes", "Push3Bytes", "Push4Bytes", "Push5Bytes")
_JUMPS = ("Goto", "IfGoto", "IfNotGoto", "CaseGoto")
_ENDS = ("Terminate", "Goto", "Restart", "ReturnVoid", "ReturnVal")  # the next instruction does not follow these
_HUD_MESSAGE = ("MoreHudMessage", "EndHudMessage", "EndHudMessageBold")
_CALLS = (
    "Call",
    "CallDiscard",
    "CallFunc",
    "SetActorProperty",
    "GetActorProperty",
    "GetPlayerInput",
    "SetThingSpecial",
)
_WAITS = ("TagWait", "ScriptWait", "NamedScriptWait")
_OTHERS = ("Drop", "Dup", "Swap", "TagString")
_KNOWN = {*_BINARY, *_SWAPPED_BINARY, *_UNARY, *_PUSHES, *_JUMPS, *_ENDS, *_HUD_MESSAGE, *_CALLS, *_WAITS, *_OTHERS}


class _Source(NamedTuple):
    """Where a script or a function is, and what its frame holds."""

    module: int
    offset: int
    title: str
    arguments: int
    variables: int | None  # None for a script, which has as many as it uses
    arrays: tuple[int, ...]

    @property
    def return_cell(self) -> Operand:
        """The cell for a function's return address. It is never the first, which receives the result."""
        return frame_cell(max((self.variables or 0) + sum(self.arrays), 1))


@dataclass
class _Routine:
    """A script or a function that has been translated."""

    address: int
    frame_size: int
    calls: list[tuple[int, int, _Source]] = field(default_factory=list)  # the jump, the frame's shift and the callee


def compile_modules(
    modules: Sequence[Module], specials: Iterable[Special], map_number: int, is_level_special: Callable[[Special], bool]
) -> Program:
    """Compiles a map's scripts.

    Args:
        modules: The map's module and its libraries.
        specials: Those of the map's lines and things that the machine is to carry out.
        map_number: The number by which scripts refer to this map.
        is_level_special: Says whether the level's own stages can carry out a special.
    """
    program = Program(instructions=[Instruction("terminate", SCRATCH, ZERO, ZERO)])
    linker = Linker(modules, program)
    calls = Calls(program, map_number, is_level_special)
    program.starts = {special: calls.start_row(special) for special in specials}

    pending = []
    entry_points = {}
    for number, (module, script) in linker.scripts().items():
        if script.type == _KILL_TYPE:
            calls.refuse("KILL scripts")
        if script.type not in _NEVER_STARTED:
            title = f"{modules[module].place}, script {script.name or number}"
            source = _Source(module, script.offset, title, min(script.arguments, START_ARGUMENTS), None, script.arrays)
            entry_points[number] = (script.type, source)
            pending.append(source)
    routines: dict[_Source, _Routine] = {}
    for source in pending:  # the list grows by the functions that are called
        if source not in routines:
            routines[source] = _Lowering(program, linker, calls, source).run()
            pending += [callee for _, _, callee in routines[source].calls]

    for routine in routines.values():
        for jump, _, callee in routine.calls:
            program.instructions[jump] = program.instructions[jump]._replace(b=constant(routines[callee].address))
    for number, (script_type, source) in entry_points.items():
        program.scripts.append(EntryPoint(number, script_type, routines[source].address, source.title))
    stub_frames = [_emit_stub(program, calls, special, number) for special, number in calls.stubs.items()]
    _size_stack(program, routines, max([START_ARGUMENTS, *stub_frames]))
    return program


def _emit_stub(program: Program, calls: Calls, special: Special, number: int) -> int:
    """Adds a script that only runs a special, by default with the script's own arguments. Returns its frame's size."""
    out = Emitter(program, f"special {special[0]}", SPECIAL_ARGUMENTS)
    program.scripts.append(EntryPoint(number, 0, out.address, out.title))
    arguments = list(map(constant, special[1:])) or list(map(frame_cell, range(SPECIAL_ARGUMENTS)))
    calls.call_special(out, special[0], arguments, has_result=False)
    out.jump(constant(TERMINATE_ADDRESS))
    return out.frame_size


def _size_stack(program: Program, routines: dict[_Source, _Routine], min_size: int) -> None:
    """Makes room for the deepest chain of calls, or for a fixed depth if there is recursion."""
    sizes = {source: routine.frame_size for source, routine in routines.items()}
    is_settled = False
    while not is_settled and max(sizes.values(), default=0) <= MAX_STACK_CELLS:
        is_settled = True
        for source, routine in routines.items():
            size = max([sizes[source], *(shift + sizes[callee] for _, shift, callee in routine.calls)])
            is_settled &= size == sizes[source]
            sizes[source] = size
    if is_settled:
        program.stack_size = program.max_frame = max([min_size, *sizes.values()])
    else:
        largest_frame = max([min_size, *(routine.frame_size for routine in routines.values())])
        program.max_frame = max(RECURSIVE_STACK_CELLS, largest_frame)
        program.stack_size = program.max_frame + largest_frame


class _Lowering:
    """Translates one script or function, block by block."""

    def __init__(self, program: Program, linker: Linker, calls: Calls, source: _Source) -> None:
        self._linker = linker
        self._calls = calls
        self._source = source
        self._module = linker.modules[source.module]
        self._pcodes, self._labels = self._decode_reachable()

        accesses = [pcode for pcode in self._pcodes.values() if pcode.name.endswith("ScriptVar")]
        used = max([source.arguments, *(pcode.operands[0] + 1 for pcode in accesses)])
        self._variables = used if source.variables is None else source.variables
        if used > self._variables or any(pcode.operands[0] < 0 for pcode in accesses):
            self._module.fail(f"the routine at byte {source.offset:,} uses a variable that it does not have")
        self._cells = self._variables + sum(source.arrays)
        self._out = Emitter(program, source.title, max(self._cells, 1) + 1)
        self._routine = _Routine(self._out.address, 0)
        self._depths = {source.offset: 0}  # of the stack, at each label
        self._jumps: list[tuple[int, int]] = []  # the address of each jump, and the offset of its label
        self._hud_depth = 0

    def run(self) -> _Routine:
        out = self._out
        for index in range(self._source.arguments, self._cells):
            out.move(frame_cell(index), ZERO)

        addresses: dict[int, int] = {}
        pending = [self._source.offset]
        while pending:
            offset: int | None = pending.pop()
            if offset in addresses:
                continue
            known_jumps = len(self._jumps)
            assert offset is not None
            out.stack = [out.cell(depth) for depth in range(self._depths[offset])]
            while offset is not None:
                if offset in self._labels:
                    self._arrive_at(offset)
                    if offset in addresses:
                        self._jumps.append((out.jump(), offset))
                        break
                    addresses[offset] = out.address
                offset = self._lower(self._pcodes[offset])
            pending += [label for _, label in self._jumps[known_jumps:]]

        for jump, label in self._jumps:
            out.patch(jump, addresses[label])
        self._routine.frame_size = out.frame_size
        return self._routine

    def _decode_reachable(self) -> tuple[dict[int, PCode], set[int]]:
        """Returns the instructions by their offsets, and the offsets that a jump or the start leads to."""
        pcodes: dict[int, PCode] = {}
        labels = {self._source.offset}
        pending = [self._source.offset]
        while pending:
            offset = pending.pop()
            if offset in pcodes:
                continue
            pcode = pcodes[offset] = decode(self._module, offset)
            if pcode.name in _JUMPS:
                targets = pcode.operands[1::2] if pcode.name == "CaseGoto" else pcode.operands
                labels.update(targets)
                pending += targets
            if _is_known(pcode.name) and pcode.name not in _ENDS:
                pending.append(pcode.end)
        return pcodes, labels

    def _arrive_at(self, label: int) -> None:
        """Puts the stack in its cells, as every way to a label must, and checks that all agree on its depth."""
        self._out.spill(constants_too=True)
        depth = len(self._out.stack)
        if self._depths.setdefault(label, depth) != depth:
            self._module.fail(f"the stack has different depths on the ways to byte {label:,}")

    def _jump(self, opcode: Opcode, condition: Operand, label: int) -> None:
        self._arrive_at(label)
        self._jumps.append((self._out.emit(opcode, SCRATCH, condition), label))

    def _lower(self, pcode: PCode) -> int | None:
        """Translates one instruction. Returns the offset of the next, or None if none follows."""
        out = self._out
        name = pcode.name
        if not _is_known(name):
            self._calls.refuse(name)
            out.jump(constant(TERMINATE_ADDRESS))
            return None
        out.stack += map(constant, pcode.operands if name in _PUSHES else pcode.pushed)
        if name in _BINARY:
            left, right = out.pop(2)
            out.push_result(_BINARY[name], left, right)
        elif name in _SWAPPED_BINARY:
            left, right = out.pop(2)
            out.push_result(_SWAPPED_BINARY[name], right, left)
        elif name in _UNARY:
            self._unary(*_UNARY[name])
        elif access := VARIABLE_ACCESS.fullmatch(name):
            self._access(access[1], access[2], access[3] == "Array", pcode.operands[0])
        elif special := LINE_SPECIAL.fullmatch(name):
            self._calls.call_special(out, pcode.operands[0], out.pop(int(special[1])), bool(special[3]))
        elif name not in _PUSHES and not self._calls.call_pcode(out, name):
            self._control(pcode)
        return None if name in _ENDS else pcode.end

    def _unary(self, opcode: Opcode, second: int) -> None:
        (operand,) = self._out.pop(1)
        is_negated_constant = operand.mode == Mode.CONSTANT and opcode == Opcode.MULTIPLY and operand.value > -(2**31)
        if is_negated_constant:  # that is how a compiler writes a negative number
            self._out.stack.append(constant(-operand.value))
        else:
            self._out.push_result(opcode, operand, constant(second))

    def _access(self, action: str, scope: str, is_array: bool, index: int) -> None:
        """Translates a p-code that reads or changes a variable, or a cell of an array."""
        out = self._out
        variable, size = self._locate(scope, is_array, index)
        if action == "Push":
            if is_array:
                out.push_result(Opcode.LOAD, variable, out.pop_one(), size)
            else:
                out.stack.append(variable)
            return

        value = constant(1) if action in ("Inc", "Dec") else out.pop_one()
        subscript = out.pop_one() if is_array else ZERO
        out.spill()
        if not is_array:
            if action == "Assign":
                out.move(variable, value)
            else:
                out.emit(_UPDATES[action], variable, variable, value)
            return
        if action != "Assign":
            updated = out.cell(len(out.stack) + 2)
            out.emit(Opcode.LOAD, updated, variable, subscript, size)
            out.emit(_UPDATES[action], updated, updated, value)
            value = updated
        out.emit(Opcode.STORE, variable, value, subscript, size)

    def _locate(self, scope: str, is_array: bool, index: int) -> tuple[Operand, int]:
        """Returns the first cell of a variable or an array, and its size as LOAD and STORE take it."""
        if scope != "Script":
            address, size = self._linker.variable(scope, self._source.module, index, is_array)
            return Operand(Mode.SHARED, address), size if scope == "Map" else -size
        if not is_array:
            return frame_cell(index), 1
        arrays = self._source.arrays
        if not 0 <= index < len(arrays):
            self._module.fail(f"the routine at byte {self._source.offset:,} uses an array that it does not have")
        return frame_cell(self._variables + sum(arrays[:index])), arrays[index]

    def _control(self, pcode: PCode) -> None:
        """Translates jumps, calls, returns and the p-codes that rearrange the stack."""
        out = self._out
        match pcode.name:
            case "Goto":
                self._jump(Opcode.JUMP_UNLESS, ZERO, pcode.operands[0])
            case "IfGoto" | "IfNotGoto":
                opcode = Opcode.JUMP_IF if pcode.name == "IfGoto" else Opcode.JUMP_UNLESS
                self._jump(opcode, out.pop_one(), pcode.operands[0])
            case "CaseGoto":  # the value is popped only on the way to a case
                (subject,) = out.pop(1)
                for value, label in zip(pcode.operands[::2], pcode.operands[1::2], strict=True):
                    matches = out.cell(len(out.stack) + 1)
                    out.emit(Opcode.EQUAL, matches, subject, constant(value))
                    self._jump(Opcode.JUMP_IF, matches, label)
                out.stack.append(subject)
            case "Restart":
                out.stack.clear()
                self._jump(Opcode.JUMP_UNLESS, ZERO, self._source.offset)
            case "Call" | "CallDiscard":
                self._call(*self._linker.function(self._source.module, pcode.operands[0]), pcode.name == "Call")
            case "ReturnVoid" | "ReturnVal":
                if self._source.variables is None:
                    self._module.fail(f"the script at byte {self._source.offset:,} returns as if it were a function")
                out.move(frame_cell(0), out.pop(1)[0] if pcode.name == "ReturnVal" else ZERO)
                out.jump(self._source.return_cell)
            case "CallFunc":
                count, number = pcode.operands
                self._calls.call_function(out, number, count)
            case "Drop":
                out.pop(1)
            case "Dup":
                out.stack += out.pop(1)
                out.push_result(Opcode.ADD, out.stack[-1])
            case "Swap":
                lower, upper = out.pop(2)
                spare = out.cell(len(out.stack) + 2)
                out.move(spare, lower)
                out.push_result(Opcode.ADD, upper)
                out.push_result(Opcode.ADD, spare)
            case "TagString":
                (string,) = out.pop(1)
                first = self._linker.first_string(self._source.module)
                if string.mode == Mode.CONSTANT:
                    out.stack.append(constant(string.value % 2**16 + first))
                else:
                    out.push_result(Opcode.ADD, string, constant(first))
            case "MoreHudMessage":  # any number of arguments follow
                self._hud_depth = len(out.stack)
            case _:
                assert pcode.name in _HUD_MESSAGE, pcode.name
                out.pop(len(out.stack) - self._hud_depth)

    def _call(self, module: int, function: Function, has_result: bool) -> None:
        out = self._out
        title = f"{self._linker.modules[module].place}, function {function.name}"
        callee = _Source(module, function.offset, title, function.arguments, function.locals, function.arrays)
        if callee.return_cell.value > MAX_STACK_CELLS:
            raise JaxworldValueError(f"{title}: its arrays have more than {MAX_STACK_CELLS:,} cells, the limit.")
        out.spill(constants_too=True)
        out.pop(function.arguments)
        first = out.cell(len(out.stack))
        return_cell = out.cell(len(out.stack) + callee.return_cell.value)
        out.move(return_cell, constant(out.address + 2))
        self._routine.calls.append((out.jump(frame_shift=first.value), first.value, callee))
        out.jump(constant(out.address + 1), frame_shift=-first.value)
        if has_result:
            out.stack.append(first)


def _is_known(name: str) -> bool:
    """Returns whether jaxworld has a p-code."""
    table = pcode_table()
    is_listed = name in _KNOWN or name in table["calls"] or name in table["silent"]
    return is_listed or bool(VARIABLE_ACCESS.fullmatch(name) or LINE_SPECIAL.fullmatch(name))
