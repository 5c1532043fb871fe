"""The instruction set of the register machine that runs ACS. All values are 32-bit integers.

An instruction reads two operands, `a` and `b`, and writes its result to a third, `destination`. Each operand is a
constant, a cell that all threads share, or a cell in the frame of the running script or function.
"""

import enum
from typing import NamedTuple

FIXED_ONE = 65536  # 1.0 in ACS's fixed-point numbers, and a whole turn in its angles
MAX_INSTRUCTIONS_PER_TICK = 500_000  # for all threads together
START_ARGUMENTS = 5  # that a new thread receives
EXTRA_ARGUMENTS = 6  # that an operation can have beyond `a` and `b`
TERMINATE_ADDRESS = 0  # every program begins with an instruction that ends the thread


class Opcode(enum.IntEnum):
    """What an instruction does. The numbers after the last stand for the operations that a world uses."""

    ADD = 0
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()  # a division by zero ends the thread
    MODULUS = enum.auto()  # likewise
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()
    LESS_OR_EQUAL = enum.auto()
    LOGICAL_AND = enum.auto()
    LOGICAL_OR = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHIFT_LEFT = enum.auto()
    SHIFT_RIGHT = enum.auto()
    FIXED_MULTIPLY = enum.auto()
    FIXED_DIVIDE = enum.auto()
    SINE = enum.auto()  # of a + b
    VECTOR_ANGLE = enum.auto()
    RANDOM = enum.auto()  # from a to b, both included
    # An array has `extra` cells. Outside them it reads 0 and ignores writes, or it is a fault if `extra` is negative.
    LOAD = enum.auto()  # destination = a[b]
    STORE = enum.auto()  # destination[b] = a
    # These go to the address `b`, and move the frame by `extra` cells, which is how functions are called.
    JUMP_IF = enum.auto()
    JUMP_UNLESS = enum.auto()


class Mode(enum.IntEnum):
    """Where an operand is."""

    CONSTANT = 0
    SHARED = 1
    FRAME = 2


class Operand(NamedTuple):
    """A constant, or the index of a cell."""

    mode: Mode
    value: int


SCRATCH = Operand(Mode.SHARED, 0)  # receives the results that nothing uses
ZERO_CELL = 1  # a shared cell that is never written


class Instruction(NamedTuple):
    """One instruction. If it is an operation, its arguments are `a`, `b` and the frame's cells from `extra` on."""

    opcode: Opcode | str  # or the name of an operation
    destination: Operand
    a: Operand
    b: Operand
    extra: int = 0


class StartMode(enum.IntEnum):
    """How a script is started."""

    ALWAYS = 0
    ONCE_AT_A_TIME = 1  # if an instance that was started like this still exists, that one resumes instead
    WITH_RESULT = 2  # it runs at once, and its starter waits for it to yield


class ScriptType(enum.IntEnum):
    """The events that start a script without a special."""

    OPEN = 1  # the level begins
    RESPAWN = 2  # a player comes back
    DEATH = 3  # a player dies
    ENTER = 4  # a player enters the level
