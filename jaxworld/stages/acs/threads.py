"""The operations by which scripts wait, end, and start one another."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxworld.ops.indexing import take
from jaxworld.stages.acs.arithmetic import Word
from jaxworld.stages.acs.instructions import SCRATCH, StartMode
from jaxworld.stages.acs.machine import FREE, NOBODY, START_ROW, SUSPENDED, Machine, find_instances, start_script
from jaxworld.stages.acs.operations import Call, control, query

_MAX_DELAY = 2**30  # ticks


@control
def terminate(call: Call) -> Machine:
    """Ends the calling thread."""
    return _update_thread(call, wake=FREE)


@control
def suspend(call: Call) -> Machine:
    """Stops the calling thread until its script is started again."""
    return _update_thread(call, wake=SUSPENDED, result_cell=SCRATCH.value)


@control
def delay(call: Call) -> Machine:
    """Stops the calling thread for some ticks. It goes on at once after a delay of 0 or less."""
    ticks = jnp.clip(call.arguments[0], 0, _MAX_DELAY)
    result_cell = jnp.where(ticks > 0, SCRATCH.value, take(call.machine.threads.result_cell, call.thread))
    return _update_thread(call, wake=call.state.tick + ticks, result_cell=result_cell)


@control
def start(call: Call) -> tuple[Machine, Bool[Array, ""]]:
    """Starts a script. It first runs in the next tick, unless the caller waits for its result."""
    row = jnp.stack(call.arguments[:START_ROW])
    has_result = row[1] == int(StartMode.WITH_RESULT)
    wake = call.state.tick + ~has_result
    result_cell = jnp.where(has_result, call.result_cell, SCRATCH.value)
    return start_script(call.stage.code, call.state, call.machine, row, call.activator, wake, result_cell)


@control
def set_result(call: Call) -> Machine:
    """Sets the value that the thread's starter gets."""
    cell = take(call.machine.threads.result_cell, call.thread)
    return call.machine.replace(cells=call.machine.cells.at[cell].set(call.arguments[0]))


@control
def suspend_script(call: Call) -> Machine:
    """Suspends a script by its number."""
    return _set_wake_by_number(call, SUSPENDED)


@control
def terminate_script(call: Call) -> Machine:
    """Ends a script by its number."""
    return _set_wake_by_number(call, FREE)


@query
def is_running(call: Call) -> Bool[Array, ""]:
    """Returns whether a script with a number has been started and has not ended."""
    return jnp.any(find_instances(call.machine.threads, call.arguments[0]))


@query
def script_number(call: Call) -> Word:
    """Returns the number of a named script."""
    return call.look_up(call.stage.strings.script, call.arguments[0])


@control
def set_activator(call: Call) -> tuple[Machine, Bool[Array, ""]]:
    """Makes the thread run on behalf of the entity with a thing id, or of nobody if there is none."""
    tid = call.arguments[0]
    slot, exists = call.find(tid)
    exists &= tid != 0
    activator = jnp.where(exists, slot, NOBODY)
    return _update_thread(call, activator=activator, activator_id=take(call.state.entities.id, slot)), exists


@control
def set_thing_special(call: Call) -> Machine:
    """Gives the entities with a thing id a script to start when they die or are picked up."""
    tid, *row = call.arguments
    things = call.machine.things
    assert things is not None
    is_selected = call.select(tid)
    things = things.replace(
        owner=jnp.where(is_selected, call.state.entities.id, things.owner),
        start=jnp.where(is_selected[:, None], jnp.stack(row)[None], things.start),
    )
    return call.machine.replace(things=things)


def _update_thread(call: Call, **fields: Int[Array, ""] | int) -> Machine:
    return call.machine.replace(threads=call.machine.threads.with_slot(call.thread, **fields))


def _set_wake_by_number(call: Call, wake: int) -> Machine:
    threads = call.machine.threads
    is_instance = find_instances(threads, call.arguments[0])
    return call.machine.replace(threads=threads.replace(wake=jnp.where(is_instance, wake, threads.wake)))
