"""The state of the ACS machine: its memory, its threads, and the specials that scripts have given to things."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Int

from jaxworld.core.state import State
from jaxworld.ops.indexing import level_row, take
from jaxworld.stages.acs.instructions import EXTRA_ARGUMENTS, SCRATCH, START_ARGUMENTS, StartMode
from jaxworld.stages.acs.tables import NO_SCRIPT, PLACED_SPECIAL, Code, Starts

# Values of `Threads.wake` that no tick reaches, and one that every tick is past
FREE = 2**31 - 1
SUSPENDED = FREE - 1
AT_ONCE = -FREE
NOBODY = -1  # the activator of a script that the level itself started
START_ROW = 2 + START_ARGUMENTS


class Threads(struct.PyTreeNode):
    """The running scripts, in a fixed number of slots."""

    wake: Int[Array, " threads"]  # the tick at which it runs next
    serial: Int[Array, " threads"]  # counts up as threads start. Within a tick, the newest runs first.
    script: Int[Array, " threads"]  # its number
    is_exclusive: Bool[Array, " threads"]  # it was started ONCE_AT_A_TIME, so other scripts can find it by number
    address: Int[Array, " threads"]  # of its next instruction
    frame: Int[Array, " threads"]  # where the running function's frame begins, from the start of the thread's stack
    activator: Int[Array, " threads"]  # an entity slot, or NOBODY
    activator_id: Int[Array, " threads"]  # which tells whether that slot still holds the same entity
    result_cell: Int[Array, " threads"]  # where its starter expects its result

    def with_slot(self, slot: Int[Array, ""], **fields: Any) -> "Threads":
        """Overwrites some fields of one thread. A slot past the end changes nothing."""
        is_slot = jnp.arange(len(self.wake)) == slot
        return self.replace(**{name: jnp.where(is_slot, new, getattr(self, name)) for name, new in fields.items()})


class ThingSpecials(struct.PyTreeNode):
    """The script that each entity starts when it dies or is picked up."""

    owner: Int[Array, " slots"]  # the id of the entity that the row was written for, or -1
    start: Int[Array, "slots 7"]  # a row as in `Starts`


class Machine(struct.PyTreeNode):
    """The memory of the scripts' stage."""

    cells: Int[Array, " cells"]  # the shared cells, and then each thread's stack
    threads: Threads
    next_serial: Int[Array, ""]
    dropped: Int[Array, ""]  # the scripts of this tick that found no free thread
    is_leaving: Bool[Array, ""]  # a script has taken the exit, so the next tick is the last
    things: ThingSpecials | None
    old_buttons: Int[Array, " players"] | None  # ACS's bits for the buttons of the previous tick, if a script asks


def stack_address(code: Code, thread: Int[Array, ""] | int) -> Int[Array, ""]:
    """Returns the index in `Machine.cells` at which a thread's stack begins."""
    return jnp.asarray(code.shared.shape[1] + thread * code.stack_size, jnp.int32)


def initial_machine(code: Code, starts: Starts, state: State, players: int) -> Machine:
    """Returns the machine with the level's OPEN and ENTER scripts ready to run."""
    level = state.terrain.index
    ids = state.entities.id
    script, activator = level_row(starts.first, level).T
    is_match = script[:, None] == level_row(code.script_number, level)[None]
    zeros = jnp.zeros_like(script)
    threads = Threads(
        wake=jnp.where(script == NO_SCRIPT, jnp.int32(FREE), jnp.int32(AT_ONCE)),
        serial=jnp.arange(code.threads, dtype=jnp.int32),
        script=script,
        is_exclusive=zeros > 0,
        address=jnp.max(jnp.where(is_match, level_row(code.script_address, level)[None], 0), axis=1),
        frame=zeros,
        activator=activator,
        activator_id=take(ids, jnp.maximum(activator, 0)),
        result_cell=zeros + SCRATCH.value,
    )
    things = None
    if starts.things is not None:
        row = jnp.zeros_like(ids)
        if PLACED_SPECIAL.is_in(state.entities):
            row = PLACED_SPECIAL.read(state.entities).astype(jnp.int32)
        things = ThingSpecials(jnp.where(row > 0, ids, -1), take(level_row(starts.things, level), row))
    return Machine(
        cells=jnp.pad(level_row(code.shared, level), (0, code.threads * code.stack_size + EXTRA_ARGUMENTS)),
        threads=threads,
        next_serial=jnp.int32(code.threads),
        dropped=jnp.int32(0),
        is_leaving=jnp.array(False),
        things=things,
        old_buttons=jnp.zeros(players, jnp.int32) if "player_input:old_buttons" in code.operations else None,
    )


def start_script(
    code: Code,
    state: State,
    machine: Machine,
    row: Int[Array, "7"],
    activator: Int[Array, ""],
    wake: Int[Array, ""],
    result_cell: Int[Array, ""] | int = SCRATCH.value,
) -> tuple[Machine, Bool[Array, ""]]:
    """Starts a thread, or resumes a suspended one. Returns whether it did either.

    Args:
        code: The programs.
        state: The world's state.
        machine: The machine's.
        row: The script's number, a `StartMode` and the script's arguments.
        activator: The slot of the entity on whose behalf it runs, or NOBODY.
        wake: The tick at which it first runs.
        result_cell: Where the script's result goes.
    """
    threads = machine.threads
    number = row[0]
    is_exclusive = row[1] == int(StartMode.ONCE_AT_A_TIME)
    level = state.terrain.index
    is_script = level_row(code.script_number, level) == number
    is_instance = find_instances(threads, number) & is_exclusive
    resumes = is_instance & (threads.wake == SUSPENDED)
    is_wanted = jnp.any(is_script) & ~jnp.any(is_instance)

    slots = jnp.arange(code.threads, dtype=jnp.int32)
    slot = jnp.min(jnp.where((threads.wake == FREE) & is_wanted, slots, code.threads))
    has_slot = slot < code.threads
    threads = threads.replace(wake=jnp.where(resumes, wake, threads.wake)).with_slot(
        slot,
        wake=wake,
        serial=machine.next_serial,
        script=number,
        is_exclusive=is_exclusive,
        address=jnp.max(jnp.where(is_script, level_row(code.script_address, level), 0)),
        frame=0,
        activator=activator,
        activator_id=take(state.entities.id, jnp.maximum(activator, 0)),
        result_cell=result_cell,
    )
    # Without a slot, the arguments land in the spare cells after the last stack.
    cells = machine.cells.at[stack_address(code, slot) + jnp.arange(START_ARGUMENTS)].set(row[2:], mode="drop")
    machine = machine.replace(
        cells=cells,
        threads=threads,
        next_serial=machine.next_serial + 1,
        dropped=machine.dropped + (is_wanted & ~has_slot),
    )
    return machine, has_slot | jnp.any(resumes)


def find_instances(threads: Threads, number: Int[Array, ""]) -> Bool[Array, " threads"]:
    """Returns which threads other scripts can find under a script's number."""
    return (threads.wake != FREE) & threads.is_exclusive & (threads.script == number)
