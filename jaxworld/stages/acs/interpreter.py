"""Runs one thread's instructions, up to the first that changes the world or the threads."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.random import hash32
from jaxworld.stages.acs.arithmetic import ARITHMETIC, Word, random_between
from jaxworld.stages.acs.instructions import (
    EXTRA_ARGUMENTS,
    MAX_INSTRUCTIONS_PER_TICK,
    SCRATCH,
    TERMINATE_ADDRESS,
    Mode,
    Opcode,
)
from jaxworld.stages.acs.machine import stack_address
from jaxworld.stages.acs.operations import QUERIES, Call, as_word, branch, is_registered, run_operation

FIRST_OPERATION = len(Opcode)


class Registers(NamedTuple):
    """What changes while a thread computes."""

    cells: Int[Array, " cells"]
    address: Word  # of the next instruction
    frame: Word  # the index in `cells` at which the running function's frame begins
    steps: Word  # instructions of all threads in this tick. A fault sets it to the limit.


class Decoded(NamedTuple):
    """An instruction with its operands read."""

    opcode: Word
    destination: Word  # an index in `cells`
    a: Word
    a_cell: Word
    b: Word
    extra: Word


def decode(call: Call, registers: Registers) -> Decoded:
    """Fetches the thread's next instruction."""
    row = _fetch(call, registers.address)

    def cell(column: int) -> Word:
        mode = row[column]
        index = row[column + 1] + jnp.where(mode == int(Mode.FRAME), registers.frame, 0)
        return jnp.where(mode == int(Mode.CONSTANT), SCRATCH.value, index)

    def value(column: int) -> Word:
        return jnp.where(row[column] == int(Mode.CONSTANT), row[column + 1], take(registers.cells, cell(column)))

    return Decoded(opcode=row[0], destination=cell(1), a=value(3), a_cell=cell(3), b=value(5), extra=row[7])


def with_arguments(call: Call, registers: Registers, instruction: Decoded) -> Call:
    """Returns the call for an instruction that is an operation."""
    first = registers.frame + instruction.extra
    others = (take(registers.cells, first + index) for index in range(EXTRA_ARGUMENTS))
    return call._replace(arguments=(instruction.a, instruction.b, *others), result_cell=instruction.destination)


def compute(call: Call, registers: Registers, is_running: Bool[Array, ""]) -> Registers:
    """Runs arithmetic, jumps and queries, and stops in front of a control or an effect."""
    queries = [name for name in call.stage.code.operations if is_registered(QUERIES, name)]

    def can_go_on(registers: Registers) -> Bool[Array, ""]:
        is_pure = _fetch(call, registers.address)[0] < FIRST_OPERATION + len(queries)
        return is_running & is_pure & (registers.steps < MAX_INSTRUCTIONS_PER_TICK)

    def step(registers: Registers) -> Registers:
        return _execute(call, queries, registers, can_go_on(registers))

    return lax.while_loop(lambda registers: any_in_batch(can_go_on(registers)), step, registers)


def _fetch(call: Call, address: Word) -> list[Word]:
    instructions = call.stage.code.instructions
    level = call.state.terrain.index if len(instructions) > 1 else 0
    row = take(instructions, (level, address))
    return [row[column] for column in range(len(row))]


def _execute(call: Call, queries: list[str], registers: Registers, runs: Bool[Array, ""]) -> Registers:
    """Executes one instruction, if `runs` is set."""
    code = call.stage.code
    instruction = decode(call, registers)
    opcode, destination, a, a_cell, b, extra = instruction

    is_load = opcode == int(Opcode.LOAD)
    is_store = opcode == int(Opcode.STORE)
    is_in_array = (b >= 0) & (b < jnp.abs(extra))
    loaded = jnp.where(is_in_array, take(registers.cells, a_cell + jnp.where(is_load & is_in_array, b, 0)), 0)
    value = jnp.where(is_load, loaded, _calculate(opcode, a, b, call.rng.seed + registers.steps.astype(jnp.uint32)))
    if queries:
        answer = functools.partial(_answer, with_arguments(call, registers, instruction), queries, opcode)
        value = branch(runs & (opcode >= FIRST_OPERATION), answer, value)

    divides_by_zero = ((opcode == int(Opcode.DIVIDE)) | (opcode == int(Opcode.MODULUS))) & (b == 0)
    writes = runs & ~divides_by_zero & (~is_store | is_in_array)
    destination = jnp.where(writes, destination + jnp.where(is_store, b, 0), SCRATCH.value)

    jumps = jnp.where(a != 0, opcode == int(Opcode.JUMP_IF), opcode == int(Opcode.JUMP_UNLESS))
    address = jnp.where(jumps, b, jnp.where(divides_by_zero, TERMINATE_ADDRESS, registers.address + 1))
    frame = registers.frame + jnp.where(jumps, extra, 0)
    is_fault = frame - stack_address(code, call.thread) > code.max_frame
    is_fault |= (is_load | is_store) & ~is_in_array & (extra < 0)
    return Registers(
        cells=registers.cells.at[destination].set(jnp.where(writes, value, 0), mode="promise_in_bounds"),
        address=jnp.where(runs, address, registers.address),
        frame=jnp.where(runs, frame, registers.frame),
        steps=jnp.where(runs & is_fault, MAX_INSTRUCTIONS_PER_TICK, registers.steps + runs),
    )


def _calculate(opcode: Word, a: Word, b: Word, counter: Array) -> Word:
    """Returns the result of an arithmetic instruction, and `a` for any other."""

    def apply(function: Callable[[Word, Word], Array], a: Word, b: Word, _: Array) -> Word:
        return as_word(function(a, b))

    branches: list[Callable[..., Word]] = [
        functools.partial(apply, ARITHMETIC[Opcode(i)]) for i in range(Opcode.RANDOM)
    ]
    branches.append(lambda a, b, counter: random_between(a, b, hash32(hash32(counter))))
    branches.append(lambda a, b, _: a)
    return lax.switch(opcode, branches, a, b, counter)


def _answer(call: Call, queries: list[str], opcode: Word, value: Word) -> Word:
    for index, name in enumerate(queries):

        def ask(_: Word, name: str = name) -> Word:
            return as_word(run_operation(QUERIES, name, call))

        value = branch(opcode == FIRST_OPERATION + index, ask, value)
    return value
