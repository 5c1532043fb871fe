"""The stage that runs a level's ACS scripts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.traced_errors import SCRIPT_FAULT
from jaxworld.core.world import World
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import any_in_batch, if_any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import for_each_true
from jaxworld.ops.surrogates import with_gradient_of
from jaxworld.ops.trees import is_float
from jaxworld.stages.acs.arithmetic import from_fixed
from jaxworld.stages.acs.instructions import MAX_INSTRUCTIONS_PER_TICK, SCRATCH
from jaxworld.stages.acs.interpreter import FIRST_OPERATION, Registers, compute, decode, with_arguments
from jaxworld.stages.acs.machine import FREE, NOBODY, START_ROW, Machine, initial_machine, stack_address, start_script
from jaxworld.stages.acs.operations import CONTROLS, EFFECTS, Call, as_word, branch, is_registered, run_operation
from jaxworld.stages.acs.players import button_bits
from jaxworld.stages.acs.tables import NO_SCRIPT, Code, Items, Starts, Strings
from jaxworld.stages.attributes import ATTACKER, DIED, RESPAWNED, TAKEN
from jaxworld.stages.level.triggers import TRIGGERED, firing_time


class _Progress(NamedTuple):
    """What changes while the threads of one tick run."""

    state: State
    machine: Machine
    steps: Int[Array, ""]  # instructions so far


class Scripts(struct.PyTreeNode):
    """Starts the scripts that this tick's events call for, and runs every thread that is due until it yields.

    ACS's global variable 0 is the total reward, and each other that ViZDoom reports is the variable `userN`.
    """

    code: Code
    starts: Starts
    strings: Strings
    items: Items | None
    exit_reward: Float[Array, ""]
    drops: Int[Array, " kinds"] | None  # the item that each kind drops, or -1
    lifetimes: Int[Array, " kinds"] | None  # ticks for which a passing effect needs its slot; 0 for other kinds
    skill: int = struct.field(pytree_node=False)  # from 1 to 5
    is_deathmatch: bool = struct.field(pytree_node=False)

    tunable = ("exit_reward",)
    reads = ()
    writes = (
        "entities",
        "entities.cell",
        "terrain",
        "variables",
        "memory",
        "events",
        "next_id",
        "overflow",
        "reward",
        "terminated",
        "truncated",
    )

    def init(self, world: World, state: State) -> Machine:
        """Returns the machine at the start of a level."""
        return initial_machine(self.code, self.starts, state, world.seats)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray, *, stage_name: str) -> State:
        stage, world, action, detached = lax.stop_gradient((self, world, action, state))
        old_machine = detached.memory[stage_name]
        others = {name: memory for name, memory in detached.memory.items() if name != stage_name}
        was_spent = _find_spent_things(detached, old_machine)
        tick = _Tick(
            stage, world, action, HashRng.from_key(key), old_machine.next_serial, was_spent, old_machine.is_leaving
        )
        result, machine = tick.run(detached.replace(memory=others), old_machine)
        if machine.old_buttons is not None:
            machine = machine.replace(old_buttons=button_bits(action))

        memory = result.memory | {stage_name: machine.replace(dropped=jnp.int32(0))}
        result = result.replace(memory=memory, overflow=result.overflow + machine.dropped)
        result = jax.tree.map(_keep_gradient_if_unchanged, result, state)
        exits = old_machine.is_leaving
        result = result.replace(reward=state.reward + exits * self.exit_reward, terminated=state.terminated | exits)
        return self._publish_globals(result, old_machine, machine)

    def _publish_globals(self, state: State, before: Machine, after: Machine) -> State:
        addresses = level_row(self.code.global_address, state.terrain.index)
        for index, number in enumerate(self.code.global_numbers):
            value = take(after.cells, addresses[index])
            if number == 0:
                state = state.replace(reward=state.reward + from_fixed(value - take(before.cells, addresses[index])))
            else:
                state = state.replace(variables=state.variables | {user_variable(number): value.astype(float)})
        return state


def user_variable(number: int) -> str:
    """Returns the name in `state.variables` of the ACS global that ViZDoom reports as USER1, USER2 and so on."""
    return f"user{number}"


def _keep_gradient_if_unchanged(new: Any, old: Any) -> Any:
    """Scripts compute in integers, so what they write has no gradient. What they leave alone keeps its own."""
    if not is_float(new):
        return new
    return with_gradient_of(lambda old, new: jnp.where(old == new, old, 0), new, old, new)


class _Tick(NamedTuple):
    """The scheduler for one tick. As in ViZDoom, the newest thread that is due runs first."""

    stage: Scripts
    world: World
    action: Action
    rng: HashRng
    first_serial: Int[Array, ""]  # that a thread which starts in this tick gets
    was_spent: Bool[Array, " slots"]  # the things with a special that died or were picked up before any script ran
    is_over: Bool[Array, ""]  # the level is being left

    def run(self, state: State, machine: Machine) -> tuple[State, Machine]:
        state, machine = self._start_by_lines(state, machine)
        machine = self._start_by_players(state, machine)

        def run_all(progress: _Progress) -> _Progress:
            progress = lax.while_loop(lambda progress: any_in_batch(self._has_work(progress)), self._advance, progress)
            return branch(progress.steps >= MAX_INSTRUCTIONS_PER_TICK, _stop_after_fault, progress)

        progress = _Progress(state, machine, jnp.int32(0))
        state, machine, _ = if_any_in_batch(self._has_work(progress), run_all, progress, is_costly=True)
        # On an accelerator, a world that waits for others in its batch writes to the scratch cell meanwhile.
        return state, machine.replace(cells=machine.cells.at[SCRATCH.value].set(0))

    def _has_work(self, progress: _Progress) -> Bool[Array, ""]:
        state, machine, steps = progress
        is_due = (machine.threads.wake <= state.tick) & (machine.threads.serial >= 0)
        has_work = jnp.any(is_due) | jnp.any(_find_spent_things(state, machine))
        return has_work & ~self.is_over & (steps < MAX_INSTRUCTIONS_PER_TICK)

    def _start_by_lines(self, state: State, machine: Machine) -> tuple[State, Machine]:
        if self.stage.starts.lines is None:
            return state, machine
        rows = level_row(self.stage.starts.lines, state.terrain.index)
        activators = TRIGGERED.read(state) - 1
        fires = (activators >= 0) & (rows[:, 0] != NO_SCRIPT)

        def start(trigger: Int[Array, ""], exists: Bool[Array, ""], machine: Machine) -> Machine:
            return self._start(state, machine, exists, take(rows, trigger), take(activators, trigger))

        terrain = state.terrain.replace(fired_at=jnp.where(fires, firing_time(state), state.terrain.fired_at))
        return state.replace(terrain=terrain), for_each_true(fires, start, machine)

    def _start_by_players(self, state: State, machine: Machine) -> Machine:
        """Starts the DEATH and RESPAWN scripts."""
        for numbers, has_event in ((self.stage.starts.death, DIED), (self.stage.starts.respawn, RESPAWNED)):
            if numbers is None or not has_event.is_in(state):
                continue
            scripts = level_row(numbers, state.terrain.index)

            def start(
                pair: Int[Array, ""], exists: Bool[Array, ""], machine: Machine, scripts: Array = scripts
            ) -> Machine:
                player, script = jnp.divmod(pair, len(scripts))
                row = jnp.zeros(START_ROW, jnp.int32).at[0].set(take(scripts, script))
                return self._start(state, machine, exists, row, player)

            machine = for_each_true(has_event.read(state)[: self.world.seats].repeat(len(scripts)), start, machine)
        return machine

    def _start_by_thing(self, state: State, machine: Machine) -> Machine:
        """Starts the special of one thing that has died or been picked up.

        It waits until this tick's earlier ones have yielded, so that any number of deaths need only one thread.
        """
        things = machine.things
        if things is None:
            return machine
        is_spent = _find_spent_things(state, machine)
        is_new = machine.threads.serial >= jnp.maximum(self.first_serial, 0)
        is_busy = jnp.any((machine.threads.wake <= state.tick) & is_new)

        def start(machine: Machine) -> Machine:
            slots = jnp.arange(len(is_spent), dtype=jnp.int32)
            slot = jnp.max(jnp.where(is_spent, slots, 0))
            machine = machine.replace(things=things.replace(owner=jnp.where(slots == slot, -1, things.owner)))
            activator = _find_killer_or_taker(self.world, state, slot)
            wake = state.tick + ~take(self.was_spent, slot)  # what a script sets off waits for the next tick
            return start_script(self.stage.code, state, machine, take(things.start, slot), activator, wake)[0]

        return branch(jnp.any(is_spent) & ~is_busy, start, machine)

    def _start(
        self, state: State, machine: Machine, exists: Bool[Array, ""], row: Int[Array, "7"], activator: Int[Array, ""]
    ) -> Machine:
        started, _ = start_script(self.stage.code, state, machine, row, activator, state.tick)
        return tree_where(exists, started, machine)

    def _advance(self, progress: _Progress) -> _Progress:
        """Runs the newest thread that is due up to its next control or effect, and carries that out."""
        code = self.stage.code
        state, machine, steps = progress
        machine = self._start_by_thing(state, machine)
        serials = jnp.where(machine.threads.wake <= state.tick, machine.threads.serial, -1)
        newest = jnp.max(serials)
        thread = jnp.max(jnp.where(serials == newest, jnp.arange(code.threads, dtype=jnp.int32), 0))
        is_due = (newest >= 0) & ~self.is_over
        stack = stack_address(code, thread)

        call = Call(self.stage, self.world, state, self.action, machine, thread, self.rng)
        address = take(machine.threads.address, thread)
        frame = stack + take(machine.threads.frame, thread)
        registers = compute(call, Registers(machine.cells, address, frame, steps), is_due)
        is_running = is_due & (registers.steps < MAX_INSTRUCTIONS_PER_TICK)

        instruction = decode(call, registers)
        running_thread = jnp.where(is_running, thread, code.threads)
        threads = machine.threads.with_slot(
            running_thread, address=registers.address + 1, frame=registers.frame - stack
        )
        machine = machine.replace(cells=registers.cells, threads=threads)
        call = with_arguments(call._replace(machine=machine), registers, instruction)
        opcode = jnp.where(is_running, instruction.opcode, -1)
        state, result = self._dispatch(EFFECTS, "state", call, opcode, jnp.int32(1))
        machine, result = self._dispatch(CONTROLS, "machine", call._replace(state=state), opcode, result)

        cell = jnp.where(is_running, instruction.destination, len(machine.cells))
        machine = machine.replace(cells=machine.cells.at[cell].set(result, mode="drop"))
        return _Progress(state, machine, registers.steps + is_running)

    def _dispatch(
        self, registry: dict[str, Callable[..., Any]], field: str, call: Call, opcode: Int[Array, ""], result: Array
    ) -> tuple[Any, Int[Array, ""]]:
        """Carries out the operation if a registry has it. Returns the call's changed field, and the result."""

        def apply(name: str, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            changed = run_operation(registry, name, call._replace(**{field: carry[0]}))
            return (changed[0], as_word(changed[1])) if isinstance(changed, tuple) else (changed, carry[1])

        carry = getattr(call, field), result
        for index, name in enumerate(self.stage.code.operations):
            if is_registered(registry, name):
                carry = branch(opcode == FIRST_OPERATION + index, functools.partial(apply, name), carry)
        return carry


def _find_spent_things(state: State, machine: Machine) -> Bool[Array, " slots"]:
    """Returns which entities have a special, and have died or been picked up in this tick."""
    ids = state.entities.id
    is_spent = jnp.zeros(len(ids), bool)
    if machine.things is None:
        return is_spent
    for event in (DIED, TAKEN):
        if event.is_in(state):
            is_spent |= jnp.pad(event.read(state), (0, len(ids) - len(event.read(state))))
    return is_spent & (machine.things.owner == ids) & (ids >= 0)


def _find_killer_or_taker(world: World, state: State, slot: Int[Array, ""]) -> Int[Array, ""]:
    entities = state.entities
    offsets = entities.position[: world.seats] - take(entities.position, slot)[None]
    nearest_player = jnp.argmin(jnp.sum(offsets**2, axis=1)).astype(jnp.int32)
    killer = jnp.int32(NOBODY)
    if ATTACKER.is_in(entities):
        attackers = ATTACKER.read(entities)
        killer = take(attackers, jnp.minimum(slot, len(attackers) - 1)).astype(jnp.int32)
    return jnp.where(take(TAKEN.read(state), slot), nearest_player, killer) if TAKEN.is_in(state) else killer


def _stop_after_fault(progress: _Progress) -> _Progress:
    """Ends all threads and the episode, and leaves the mark that makes `check_overflow` raise."""
    state, machine, steps = progress
    threads = machine.threads.replace(wake=jnp.full_like(machine.threads.wake, FREE))
    state = state.replace(overflow=state.overflow | SCRIPT_FAULT, truncated=jnp.array(True))
    return _Progress(state, machine.replace(threads=threads), steps)
