"""The compiled scripts of all of a world's levels, as arrays. Levels with different scripts share one machine."""

from typing import NamedTuple

from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import Attribute
from jaxworld.core.kinds import Pool

NO_KIND = -1
ANY_KIND = -2  # for the empty name, with which a script counts things of every class
LEFT_OUT = -3  # for a monster in a world without monsters: spawning it succeeds, and nothing appears
NO_SCRIPT = 2**16  # a number that no script has. Those after it are for the scripts that only run a special.

# Only the first state needs this, to give the things that a map places their specials.
PLACED_SPECIAL = Attribute("placed_special", Pool.ITEMS, "row of `Starts.things`")


class Code(struct.PyTreeNode):
    """The instructions, and the layout of the memory that they address."""

    # The opcode, the mode and the value of `destination`, `a` and `b`, and `extra`
    instructions: Int[Array, "levels instructions 8"]
    script_number: Int[Array, "levels scripts"]  # padded with -NO_SCRIPT
    script_address: Int[Array, "levels scripts"]
    shared: Int[Array, "levels shared"]  # the initial values of the cells that all threads share
    global_address: Int[Array, "levels globals"]  # of each of `global_numbers`
    first_trigger: Int[Array, " levels"]  # the first of the level's triggers that only its scripts activate
    global_numbers: tuple[int, ...] = struct.field(pytree_node=False)  # 0, the reward, and the USER variables
    operations: tuple[str, ...] = struct.field(pytree_node=False)  # in the order of their opcodes; queries come first
    threads: int = struct.field(pytree_node=False)
    stack_size: int = struct.field(pytree_node=False)  # cells for each thread
    max_frame: int = struct.field(pytree_node=False)  # the last cell of a stack at which a frame can begin


class Starts(NamedTuple):
    """What starts scripts. A row is a script's number, a `StartMode` and five arguments."""

    first: Int[Array, "levels threads 2"]  # the script and the activator of each thread that begins with the level
    things: Int[Array, "levels rows 7"] | None  # for PLACED_SPECIAL
    lines: Int[Array, "levels triggers 7"] | None
    respawn: Int[Array, "levels scripts"] | None  # the numbers of the RESPAWN scripts
    death: Int[Array, "levels scripts"] | None


class Strings(NamedTuple):
    """What each string stands for. The last row is for a number that is no string."""

    length: Int[Array, "levels strings"]
    script: Int[Array, "levels strings"]  # the number of the script with this name
    kind: Int[Array, "levels strings"]  # of the class with this name
    replacement: Int[Array, "levels strings"]  # the kind that replaces that class, or else its own
    spawns: Int[Array, "levels strings"]  # the same, if scripts can spawn it
    flat: Int[Array, "levels strings"]  # an index into the level's `SectorChanges.flats`, or -1
    wall_texture: Int[Array, "levels strings"]  # likewise


class Items(struct.PyTreeNode):
    """What each string means as an inventory item. An inventory has one number for each of `fields`."""

    amount: Float[Array, "levels strings fields"]  # that one gift adds
    amount_each: Float[Array, "levels strings fields"]  # that it adds for each unit that the script asks for
    limit: Float[Array, "levels strings fields"]
    is_counted: Bool[Array, "levels strings fields"]  # the field that says how many a player has
    weapon: Int[Array, "levels strings"]  # or -1
    fields: tuple[str, ...] = struct.field(pytree_node=False)  # "health", and the names of attributes
