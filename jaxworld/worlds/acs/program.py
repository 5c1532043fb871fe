"""A level's scripts after compilation."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxworld.stages.acs.instructions import Instruction, Mode, Opcode, Operand, ScriptType

Special = tuple[int, ...]  # a line special's number and its five arguments
StartRow = tuple[int, ...]  # a script's number, a `StartMode` and the script's arguments


class Role(enum.Enum):
    """What a string stands for where it is used. The values are the letters of pcodes.toml."""

    SPAWNED_CLASS = "s"
    COUNTED_CLASS = "c"
    ITEM = "i"
    FLAT = "f"
    WALL_TEXTURE = "w"


class EntryPoint(NamedTuple):
    """A script that a thread can run."""

    number: int
    type: int  # a `ScriptType`, or another number if no event starts it
    address: int  # of its first instruction
    title: str  # such as "maze.wad, lump BEHAVIOR, script 3", for messages


@dataclass
class Program:
    """The instructions of a map's scripts and libraries, and all that is known about them without running them."""

    instructions: list[Instruction] = field(default_factory=list)
    scripts: list[EntryPoint] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)  # the initial values of the cells that all threads share
    global_addresses: dict[int, int] = field(default_factory=dict)  # by the number of a global variable
    stack_size: int = 0  # cells for each thread
    max_frame: int = 0  # the last cell of a thread's stack at which a frame can begin

    strings: list[str] = field(default_factory=list)
    script_numbers: dict[str, int] = field(default_factory=dict)  # of named scripts, by their names in lower case
    constant_strings: defaultdict[Role, set[int]] = field(default_factory=lambda: defaultdict(set))
    computed_roles: set[Role] = field(default_factory=set)  # those for which some string is chosen at run time

    starts: dict[Special, StartRow] = field(default_factory=dict)  # for the specials of the map's lines and things
    triggers: list[Special] = field(default_factory=list)  # the level's own specials that the scripts activate
    unsupported: dict[str, None] = field(default_factory=dict)  # an ordered set of what jaxworld lacks
    has_sound_or_text: bool = False

    @property
    def operations(self) -> set[str]:
        """The names of the operations that the program uses."""
        return {instruction.opcode for instruction in self.instructions if isinstance(instruction.opcode, str)}

    @property
    def always_disarms(self) -> bool:
        """Whether every player's inventory is certain to be cleared in a level's first tick."""
        first_scripts = [script for script in self.scripts if script.type in (ScriptType.OPEN, ScriptType.ENTER)]
        return "set_activator" not in self.operations and any(map(self._clears_before_yielding, first_scripts))

    def _clears_before_yielding(self, script: EntryPoint) -> bool:
        """Follows every path from a script's start. A call leads both into its function and past it."""
        pending = [script.address]
        seen = set()
        is_reached = False
        while pending:
            address = pending.pop()
            if address in seen:
                continue
            seen.add(address)
            opcode, _, a, b, extra = self.instructions[address]
            if opcode == "clear_inventory" and a == Operand(Mode.CONSTANT, 0):
                is_reached = True
                continue
            if opcode in ("delay", "suspend", "terminate"):
                return False
            is_jump = opcode in (Opcode.JUMP_IF, Opcode.JUMP_UNLESS)
            is_taken = (a.value != 0) == (opcode == Opcode.JUMP_IF) if a.mode == Mode.CONSTANT else None
            if is_jump and b.mode == Mode.CONSTANT and is_taken is not False:
                pending.append(b.value)
            if not (is_jump and is_taken) or extra > 0:
                pending.append(address + 1)
        return is_reached
