"""Writes the instructions of one script or function, and keeps track of ACS's stack while it does.

The depth of the stack is the same whenever an instruction runs, so each place on it is a cell of the frame. A constant
or a variable that is pushed costs no instruction: it becomes an operand of whatever pops it.
"""

from collections.abc import Sequence

from jaxworld.errors import JaxworldValueError
from jaxworld.stages.acs.instructions import EXTRA_ARGUMENTS, SCRATCH, Instruction, Mode, Opcode, Operand
from jaxworld.worlds.acs.program import Program

MAX_INSTRUCTIONS = 2**16
MAX_FRAME_CELLS = 2048


def constant(value: int) -> Operand:
    """Returns the operand for a number."""
    return Operand(Mode.CONSTANT, value)


def frame_cell(index: int) -> Operand:
    """Returns the operand for a cell of the frame."""
    return Operand(Mode.FRAME, index)


ZERO = constant(0)


class Emitter:
    """Appends to a program. The frame has `variables` cells of its own, followed by those of the stack.

    Attributes:
        title: The file and the script or function, for messages.
        stack: The operands that are on the stack.
        frame_size: The cells that the frame needs so far.
    """

    def __init__(self, program: Program, title: str, variables: int) -> None:
        self.title = title
        self.stack: list[Operand] = []
        self.frame_size = 0
        self._instructions = program.instructions
        self._variables = variables
        self.cell(0)

    @property
    def address(self) -> int:
        """The address of the next instruction."""
        return len(self._instructions)

    def cell(self, depth: int) -> Operand:
        """Returns the cell for a place on the stack."""
        self.frame_size = max(self.frame_size, self._variables + depth + 1)
        if self.frame_size > MAX_FRAME_CELLS:
            raise JaxworldValueError(f"{self.title}: it needs more than {MAX_FRAME_CELLS:,} cells, which is the limit.")
        return frame_cell(self._variables + depth)

    def emit(self, opcode: Opcode | str, destination: Operand, a: Operand, b: Operand = ZERO, extra: int = 0) -> int:
        """Appends an instruction, and returns its address."""
        if self.address >= MAX_INSTRUCTIONS:
            raise JaxworldValueError(
                f"{self.title}: the scripts exceed the limit of {MAX_INSTRUCTIONS:,} instructions."
            )
        self._instructions.append(Instruction(opcode, destination, a, b, extra))
        return self.address - 1

    def move(self, destination: Operand, source: Operand) -> None:
        """Copies a value."""
        if destination != source:
            self.emit(Opcode.ADD, destination, source)

    def jump(self, target: Operand = ZERO, frame_shift: int = 0) -> int:
        """Jumps unconditionally. A target that is not known yet can be given to `patch`, with the result."""
        return self.emit(Opcode.JUMP_UNLESS, SCRATCH, ZERO, target, frame_shift)

    def patch(self, jump: int, target: int) -> None:
        """Sets the target of the jump at an address."""
        self._instructions[jump] = self._instructions[jump]._replace(b=constant(target))

    def pop_one(self) -> Operand:
        """Takes the top operand off the stack."""
        return self.pop(1)[0]

    def pop(self, count: int) -> list[Operand]:
        """Takes operands off the stack, and returns them from the lowest to the highest."""
        if not 0 <= count <= len(self.stack):
            raise JaxworldValueError(f"{self.title}: its bytecode is damaged: it pops more values than it has pushed.")
        depth = len(self.stack) - count
        popped = self.stack[depth:]
        del self.stack[depth:]
        return popped

    def push_result(self, opcode: Opcode, a: Operand, b: Operand = ZERO, extra: int = 0) -> None:
        """Appends an instruction whose result goes on the stack."""
        result = self.cell(len(self.stack))
        self.emit(opcode, result, a, b, extra)
        self.stack.append(result)

    def spill(self, constants_too: bool = False) -> None:
        """Copies the variables on the stack to its cells, as is needed before anything may change them."""
        for depth, operand in enumerate(self.stack):
            if constants_too or operand.mode != Mode.CONSTANT:
                self.stack[depth] = self.cell(depth)
                self.move(self.stack[depth], operand)

    def call_operation(self, name: str, arguments: Sequence[Operand], has_result: bool = False) -> None:
        """Calls an operation. Its arguments may lie in the cells of operands that were just popped."""
        self.spill()
        a, b, *others = [*arguments, ZERO, ZERO][: max(len(arguments), 2)]
        assert len(others) <= EXTRA_ARGUMENTS
        used = [operand.value + 1 - self._variables for operand in arguments if operand.mode == Mode.FRAME]
        first_free = max([len(self.stack), *used])
        for index, operand in enumerate(others):
            self.move(self.cell(first_free + index), operand)
        result = self.cell(len(self.stack)) if has_result else SCRATCH
        self.emit(name, result, a, b, self.cell(first_free).value)
        if has_result:
            self.stack.append(result)
