"""A level's scripts after compilation."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxworld.stages.acs.instructions import Instruction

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
