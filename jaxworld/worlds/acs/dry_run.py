"""Runs a level's scripts in plain Python, without a world, to learn how many entities and threads they need.

A state has a fixed size, so both are decided when the world is built. Here a spawn succeeds unless something that can
never leave is in the way, and a question about the world gets a random answer. An idle player leaves everything in
place, which is the worst case for scripts that keep spawning. A busy one kills and picks up things at a high rate,
which is the worst for those that react.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jaxworld.core.kinds import Pool
from jaxworld.errors import JaxworldValueError
from jaxworld.stages.acs.instructions import (
    FIXED_ONE,
    MAX_INSTRUCTIONS_PER_TICK,
    START_ARGUMENTS,
    TERMINATE_ADDRESS,
    Mode,
    Opcode,
    ScriptType,
    StartMode,
)
from jaxworld.worlds.acs.program import Program, StartRow

MAX_SPAWNED = 2048  # slots for each pool
MAX_THREADS = 1024

_MAX_INSTRUCTIONS = 600_000  # in one run, after which the rest of the episode is left out
_EVENT_INTERVAL = 8  # ticks between a busy player's kills and pickups
_MASSACRE_TICK = 256  # at which a busy player kills and picks up everything
_SEEDS = 3  # for each sort of player
_SPARE_SLOTS = 2
_DEVIATIONS = 4  # by which a count that depends on chance may exceed the largest that was seen
_UNSEEN_SLOTS = 4  # for a pool into which the scripts could spawn, and never did
_LEVEL_SIZE = 2048 * FIXED_ONE
_FIXING_OPERATIONS = {"set_property:speed", "set_property:damage_factor"}
_LENGTHS = ("position", "floor_height", "ceiling_height")


class ThingKind(NamedTuple):
    """What the dry run knows of a kind."""

    name: str
    pool: Pool
    lifetime: float = math.inf  # ticks after which it vanishes
    radius: float = 0  # 0 if it is not solid


@dataclass(eq=False)
class Thing:
    """An entity, without its body."""

    kind: ThingKind
    tid: int = 0
    start: StartRow | None = None  # its special
    is_spawned: bool = False  # by a script, as opposed to the map
    is_dead: bool = False
    frees_slot_at: float = math.inf  # a tick
    xy: tuple[int, int] = (0, 0)  # where it was spawned, in fixed point
    zeroed: frozenset[str] = frozenset()  # the operations that have set one of its properties to 0

    @property
    def is_fixture(self) -> bool:
        """Whether it can neither walk nor be hurt, and so blocks its place for good."""
        return self.is_spawned and self.zeroed >= _FIXING_OPERATIONS


class Needs(NamedTuple):
    """The room that a level's scripts need."""

    entities: Counter[str]  # by kind, beyond those that the map places
    threads: int


@dataclass(eq=False)
class _Thread:
    number: int
    title: str
    address: int
    stack: list[int]
    wake: float
    is_exclusive: bool
    frame: int = 0


@dataclass
class _Peaks:
    """The most that one run had at a time."""

    entities: dict[Pool, Counter[str]] = field(default_factory=lambda: {pool: Counter() for pool in Pool})
    threads: int = 0


def _wrap(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _fixed_divide(a: int, b: int) -> int:
    if abs(a) >> 15 >= abs(b):
        return -(2**31) if (a < 0) != (b < 0) else 2**31 - 1
    return _divide(a * FIXED_ONE, b)


EXACT_ARITHMETIC: dict[Opcode, Callable[[int, int], int]] = {
    Opcode.ADD: lambda a, b: a + b,
    Opcode.SUBTRACT: lambda a, b: a - b,
    Opcode.MULTIPLY: lambda a, b: a * b,
    Opcode.DIVIDE: _divide,
    Opcode.MODULUS: lambda a, b: a - b * _divide(a, b),
    Opcode.EQUAL: lambda a, b: a == b,
    Opcode.NOT_EQUAL: lambda a, b: a != b,
    Opcode.LESS: lambda a, b: a < b,
    Opcode.LESS_OR_EQUAL: lambda a, b: a <= b,
    Opcode.LOGICAL_AND: lambda a, b: bool(a and b),
    Opcode.LOGICAL_OR: lambda a, b: bool(a or b),
    Opcode.AND: lambda a, b: a & b,
    Opcode.OR: lambda a, b: a | b,
    Opcode.XOR: lambda a, b: a ^ b,
    Opcode.SHIFT_LEFT: lambda a, b: a << (b % 32),
    Opcode.SHIFT_RIGHT: lambda a, b: a >> (b % 32),
    Opcode.FIXED_MULTIPLY: lambda a, b: a * b // FIXED_ONE,
    Opcode.FIXED_DIVIDE: _fixed_divide,
    Opcode.SINE: lambda a, b: int(math.sin((a + b) * math.tau / FIXED_ONE) * FIXED_ONE),
    Opcode.VECTOR_ANGLE: lambda a, b: math.floor(math.atan2(b, a) / math.tau * FIXED_ONE) % FIXED_ONE,
}


@dataclass(frozen=True)
class Setting:
    """What a dry run needs besides the program.

    Attributes:
        kinds: The kind that each string spawns, for those that can.
        things: Those that the map places.
        line_starts: The scripts that its lines start.
        players: How many there are, with the bots.
        skill: From 1 to 5.
        ticks: The length of an episode.
    """

    kinds: Mapping[int, ThingKind]
    things: Sequence[Thing]
    line_starts: Sequence[StartRow]
    players: int
    skill: int
    ticks: int


def estimate_needs(program: Program, setting: Setting) -> Needs:
    """Returns the room that a program needs, with a margin.

    Raises:
        JaxworldValueError: If a script certainly never yields.
    """
    runs = [[_DryRun(program, setting, seed, is_busy).run() for seed in range(_SEEDS)] for is_busy in (False, True)]
    entities: Counter[str] = Counter()
    for pool in Pool:
        candidates = [kind.name for kind in setting.kinds.values() if kind.pool == pool]
        fullest = max((peaks.entities[pool] for alike in runs for peaks in alike), key=Counter.total)
        slots = max(_with_margin([peaks.entities[pool].total() for peaks in alike]) for alike in runs)
        if fullest:
            entities += fullest
            entities[fullest.most_common(1)[0][0]] += min(slots, MAX_SPAWNED) - fullest.total()
        elif candidates:
            entities[candidates[0]] = _UNSEEN_SLOTS
    threads = max(_with_margin([peaks.threads for peaks in alike]) for alike in runs)
    return Needs(entities, min(threads, MAX_THREADS))


def _with_margin(counts: list[int]) -> int:
    """A count that depends on chance gets a margin by its own range, and by that of a count of random events."""
    largest = max(counts)
    spread = largest - min(counts)
    margin = min(_DEVIATIONS * math.sqrt(largest), _DEVIATIONS * spread + math.sqrt(largest)) if spread else 0
    return largest + _SPARE_SLOTS + math.ceil(margin)


class _DryRun:
    """One episode."""

    def __init__(self, program: Program, setting: Setting, seed: int, is_busy: bool) -> None:
        self._program = program
        self._setting = setting
        self._is_busy = is_busy
        self._rng = random.Random(seed)
        self._scripts = {script.number: script for script in program.scripts}
        self._shared = list(program.shared)
        self._things = [replace(thing) for thing in setting.things]
        self._threads: list[_Thread] = []
        self._tick = 0
        self._instructions = 0
        self._has_guessed = False  # so far, a real episode might have gone differently
        self._peaks = _Peaks()

    def run(self) -> _Peaks:
        for _ in range(self._setting.players):
            self._start_all(ScriptType.ENTER)
        self._start_all(ScriptType.OPEN)
        for tick in range(self._setting.ticks):
            self._tick = tick
            if self._is_busy and self._tick and self._tick % _EVENT_INTERVAL == 0:
                self._play()
            for thread in self._threads[::-1]:
                if thread.wake <= self._tick:
                    self._run_thread(thread)
            if self._instructions > _MAX_INSTRUCTIONS:
                break
        return self._peaks

    def _play(self) -> None:
        """Does what a busy player might."""
        self._has_guessed = True
        targets = [thing for thing in self._present() if not thing.is_dead and (thing.start or thing.is_spawned)]
        targets = [thing for thing in targets if thing.kind.pool in (Pool.ACTORS, Pool.ITEMS) and not thing.is_fixture]
        if targets and self._tick != _MASSACRE_TICK:
            targets = [self._rng.choice(targets)]
        for thing in targets:
            thing.is_dead = True
            if thing.kind.pool == Pool.ITEMS:
                thing.frees_slot_at = self._tick + 1
            if thing.start and (thread := self._start(thing.start, self._tick)):
                self._run_thread(thread)
        if self._setting.line_starts:
            self._start(self._rng.choice(self._setting.line_starts), self._tick)
        if self._setting.players > 1 or self._tick == _MASSACRE_TICK:
            self._start_all(ScriptType.DEATH)
            self._start_all(ScriptType.RESPAWN)

    def _start_all(self, script_type: ScriptType) -> None:
        for script in self._program.scripts:
            if script.type == script_type:
                self._start((script.number, StartMode.ALWAYS), self._tick)

    def _start(self, row: Sequence[int], wake: int) -> _Thread | None:
        number, mode, *arguments = row[: 2 + START_ARGUMENTS]
        is_exclusive = mode == StartMode.ONCE_AT_A_TIME
        if is_exclusive and (instances := self._instances(number)):
            if instances[0].wake == math.inf:
                instances[0].wake = wake
            return None
        if number not in self._scripts or len(self._threads) >= MAX_THREADS:
            return None
        script = self._scripts[number]
        stack = arguments + [0] * (self._program.stack_size + 2 * START_ARGUMENTS)
        self._threads.append(_Thread(number, script.title, script.address, stack, wake, is_exclusive))
        self._peaks.threads = max(self._peaks.threads, len(self._threads))
        return self._threads[-1]

    def _instances(self, number: int) -> list[_Thread]:
        return [thread for thread in self._threads if thread.is_exclusive and thread.number == number]

    def _end(self, thread: _Thread) -> None:
        thread.wake = math.inf
        if thread in self._threads:
            self._threads.remove(thread)

    def _run_thread(self, thread: _Thread) -> None:
        limit = self._instructions + MAX_INSTRUCTIONS_PER_TICK
        while thread.wake <= self._tick:
            self._instructions += 1
            if self._instructions > limit and not self._has_guessed:
                raise JaxworldValueError(
                    f"{thread.title}: it never yields. It ran {MAX_INSTRUCTIONS_PER_TICK:,} instructions in one tick, "
                    "which is the limit. A loop that is meant to go on needs a Delay."
                )
            is_inside = 0 <= thread.address < len(self._program.instructions)
            is_inside &= 0 <= thread.frame <= self._program.max_frame
            try:
                if is_inside and self._instructions <= min(limit, 2 * _MAX_INSTRUCTIONS):
                    self._execute(thread)
                    continue
            except IndexError:  # damaged bytecode can return to anywhere
                pass
            self._end(thread)

    def _execute(self, thread: _Thread) -> None:
        opcode, destination, a_operand, b_operand, extra = self._program.instructions[thread.address]
        memories = (None, self._shared, thread.stack)
        offsets = (0, 0, thread.frame)

        def read(mode: Mode, value: int) -> int:
            memory = memories[mode]
            return value if memory is None else memory[offsets[mode] + value]

        a = read(*a_operand)
        b = read(*b_operand)
        cell = offsets[destination.mode] + destination.value
        thread.address += 1
        result = a
        if isinstance(opcode, str):
            first = thread.frame + extra
            result = self._call(thread, opcode, [a, b, *thread.stack[first : first + 6]])
        elif opcode in (Opcode.JUMP_IF, Opcode.JUMP_UNLESS):
            if bool(a) == (opcode == Opcode.JUMP_IF):
                thread.address = b
                thread.frame += extra
        elif opcode == Opcode.RANDOM:
            self._has_guessed = True
            result = self._rng.randint(min(a, b), max(a, b))
        elif opcode == Opcode.LOAD:
            result = read(a_operand.mode, a_operand.value + b) if 0 <= b < abs(extra) else 0
        elif opcode == Opcode.STORE:
            if not 0 <= b < abs(extra):
                return
            cell += b
        elif b == 0 and opcode in (Opcode.DIVIDE, Opcode.MODULUS):
            thread.address = TERMINATE_ADDRESS
        else:
            result = _wrap(EXACT_ARITHMETIC[opcode](a, b))
        (thread.stack if destination.mode == Mode.FRAME else self._shared)[cell] = result

    def _call(self, thread: _Thread, operation: str, arguments: list[int]) -> int:
        """Carries out an operation as far as it matters here, and returns its result."""
        first = arguments[0]
        match operation:
            case "terminate":
                self._end(thread)
            case "suspend":
                thread.wake = math.inf
            case "delay":
                thread.wake = self._tick + max(first, 0)
            case "start":
                self._has_guessed |= arguments[1] == StartMode.WITH_RESULT
                self._start(arguments, self._tick + 1)
            case "terminate_script":
                for instance in self._instances(first):
                    self._end(instance)
            case "suspend_script":
                for instance in self._instances(first):
                    instance.wake = math.inf
            case "is_running":
                return len(self._instances(first))
            case "script_number":
                strings = self._program.strings
                return self._program.script_numbers.get(strings[first].casefold(), 0) if first >= 0 else 0
            case "timer":
                return self._tick
            case "skill":
                return self._setting.skill - 1
            case "player_count":
                return self._setting.players
            case "is_moving":
                return 0
            case _:
                return self._call_on_things(operation, arguments)
        return 1

    def _call_on_things(self, operation: str, arguments: list[int]) -> int:
        first, second, third, *_ = arguments
        self._has_guessed = True
        match operation:
            case "spawn":
                xy = (third, arguments[3])
                return 0 if self._is_blocked(first, xy) else self._spawn(first, second, 1, xy)
            case _ if operation in _FIXING_OPERATIONS:
                for thing in self._tagged(first):
                    thing.zeroed = thing.zeroed - {operation} if second else thing.zeroed | {operation}
            case "spawn_at_spots":
                return self._spawn(first, second, max(len(self._tagged(third)), 1))
            case "remove":
                for thing in self._tagged(first):
                    thing.frees_slot_at = self._tick + thing.is_dead
                    thing.tid = 0
            case "change_tid":
                for thing in self._tagged(first):
                    thing.tid = second
            case "set_thing_special":
                for thing in self._tagged(first):
                    thing.start = tuple(arguments[1:])
            case "count":
                kind = self._setting.kinds.get(first)
                things = self._tagged(second) if second else self._present()
                return sum(not thing.is_dead and kind in (None, thing.kind) for thing in things)
            case "unused_tid":
                return max([first, *(thing.tid + 1 for thing in self._things), 1])
            case "set_position":
                pass
            case _:
                return (
                    self._rng.randint(-_LEVEL_SIZE, _LEVEL_SIZE) if operation in _LENGTHS else self._rng.randint(0, 2)
                )
        return 1

    def _present(self) -> list[Thing]:
        self._things = [thing for thing in self._things if thing.frees_slot_at > self._tick]
        return self._things

    def _tagged(self, tid: int) -> list[Thing]:
        return [thing for thing in self._present() if tid and thing.tid == tid]

    def _is_blocked(self, string: int, xy: tuple[int, int]) -> bool:
        kind = self._setting.kinds.get(string)
        if kind is None or not kind.radius:
            return False
        fixtures = [thing for thing in self._present() if thing.is_fixture and thing.kind.radius]
        distances = [max(abs(thing.xy[0] - xy[0]), abs(thing.xy[1] - xy[1])) / FIXED_ONE for thing in fixtures]
        return any(
            distance < thing.kind.radius + kind.radius for thing, distance in zip(fixtures, distances, strict=True)
        )

    def _spawn(self, string: int, tid: int, count: int, xy: tuple[int, int] = (0, 0)) -> int:
        kind = self._setting.kinds.get(string)
        if kind is None:
            return 1
        self._instructions += len(self._things)  # what the next lines cost
        in_pool: Iterable[Thing] = [
            thing for thing in self._present() if thing.is_spawned and thing.kind.pool == kind.pool
        ]
        population = Counter(thing.kind.name for thing in in_pool)
        count = min(count, MAX_SPAWNED - population.total())
        self._things += [
            Thing(kind, tid, is_spawned=True, frees_slot_at=self._tick + kind.lifetime, xy=xy) for _ in range(count)
        ]
        population[kind.name] += count
        self._peaks.entities[kind.pool] = max(self._peaks.entities[kind.pool], population, key=Counter.total)
        return max(count, 1)
