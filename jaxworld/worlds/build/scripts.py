"""Builds the stage that runs the levels' ACS, and finds the kinds, attributes and slots that their scripts need."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.splashes import BLOOD_KIND, PUFF_KIND
from jaxworld.errors import warn
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.stages.acs.instructions import TERMINATE_ADDRESS, ZERO_CELL, Instruction, Opcode, ScriptType
from jaxworld.stages.acs.interpreter import FIRST_OPERATION
from jaxworld.stages.acs.machine import NOBODY, START_ROW
from jaxworld.stages.acs.operations import QUERIES, is_registered
from jaxworld.stages.acs.stage import Scripts, user_variable
from jaxworld.stages.acs.tables import ANY_KIND, LEFT_OUT, NO_KIND, NO_SCRIPT, PLACED_SPECIAL, Code, Starts, Strings
from jaxworld.stages.attributes import RESPAWNED, TID
from jaxworld.stages.context import BuildContext
from jaxworld.stages.level.triggers import TRIGGERED
from jaxworld.stages.monsters.goals import add_goals
from jaxworld.stages.player.weapons import ownership
from jaxworld.stages.properties import add_falling, add_properties
from jaxworld.worlds.acs import dry_run
from jaxworld.worlds.acs.program import Program, Role
from jaxworld.worlds.art.assets import INVISIBLE_SPRITE
from jaxworld.worlds.build.kind_table import DEFAULT_EPISODE_TICKS, KindTable, choose_pool
from jaxworld.worlds.build.script_items import add_inventory, build_items
from jaxworld.worlds.doom.scripts import picture_name
from jaxworld.worlds.formats.cfg import with_counted_kills
from jaxworld.worlds.level import Level, LevelScripts
from jaxworld.worlds.spec import KindSpec, Source

MAX_USER_VARIABLE = 60

_NO_START = (NO_SCRIPT, *[0] * (START_ROW - 1))
_SPAWNING_OPERATIONS = {"spawn", "spawn_at_spots", "set_position"}


def find_script_kinds(levels: Sequence[Level]) -> tuple[set[str], set[str]]:
    """Returns the kinds that the levels' scripts can spawn or move, and those that they only count or give."""
    placed = set()
    named = set()
    for level in levels:
        if level.scripts is None:
            continue
        classes = level.scripts.classes
        placed |= {actor.spawns for actor in classes[Role.SPAWNED_CLASS].values() if actor.spawns}
        named |= {actor.kind for actor in classes[Role.ITEM].values() if actor.kind}
        if "set_position" in level.scripts.program.operations:
            placed |= {thing.kind for thing in level.things if thing.attributes.get(TID.name)}
    return placed, named


def without_lost_weapons(table: KindTable, levels: Sequence[Level], rule_words: Collection[str]) -> KindTable:
    """Leaves out the weapons of a world whose scripts take them away at once, and in which none can be had."""
    spec = table.source.spec
    is_disarmed = all(level.scripts and level.scripts.program.always_disarms for level in levels)
    can_be_given = any(ownership(name).name in {*table.pickup_fields, *rule_words} for name in table.weapons)
    is_mentioned = {"fired", *(weapon.ammo for weapon in table.weapons.values())} & set(rule_words)
    if not is_disarmed or can_be_given or is_mentioned or spec.episode.respawn or spec.weapons:
        return table
    player = table.kinds["player"].model_copy(update={"weapons": []})
    return dataclasses.replace(table, kinds=table.kinds | {"player": player}, weapons={})


def with_splashes(table: KindTable, library: Mapping[str, KindSpec], levels: Sequence[Level]) -> KindTable:
    """Adds the kinds of blood and of bullets' puffs to a world that has scripts and bullets."""
    attacks = [*table.ranged_attacks, *(weapon.attack for weapon in table.weapons.values())]
    has_bullets = table.source.spec.episode.combat and any(attack.bullets for attack in attacks)
    if not (has_bullets and any(level.scripts for level in levels)):
        return table
    return dataclasses.replace(table, kinds=table.kinds | {name: library[name] for name in (BLOOD_KIND, PUFF_KIND)})


def with_room_for_scripts(table: KindTable, level: Level) -> Level:
    """Returns the level with the entities and threads that its scripts need. `slots` under [episode] overrides both."""
    scripts = level.scripts
    if scripts is None:
        return level
    episode = table.source.spec.episode
    lifetimes = dict(zip(table.kinds, _lifetimes(table), strict=True))

    def describe(name: str) -> dry_run.ThingKind:
        kind = table.kinds[name]
        return dry_run.ThingKind(name, choose_pool(name, kind), lifetimes[name] or math.inf, kind.radius * kind.solid)

    def placed_start(row: float) -> tuple[int, ...] | None:
        return scripts.program.starts[scripts.thing_specials[int(row) - 1]] if row else None

    setting = dry_run.Setting(
        kinds={string: describe(kind) for string, kind in _spawned_kinds(table, scripts).items() if kind},
        things=[
            dry_run.Thing(
                describe(thing.kind),
                int(thing.attributes.get(TID.name, 0)),
                placed_start(thing.attributes.get(PLACED_SPECIAL.name, 0)),
            )
            for thing in level.things
        ],
        line_starts=list(scripts.line_starts.values()),
        players=episode.total_players,
        skill=episode.skill,
        ticks=episode.start_tick + (episode.timeout or DEFAULT_EPISODE_TICKS),
    )
    entities, threads = dry_run.estimate_needs(scripts.program, setting)
    if episode.slots is not None:
        entities = Counter({kind.name: episode.slots for kind in setting.kinds.values()})
        threads = max(threads, min(episode.slots, dry_run.MAX_THREADS))
    return dataclasses.replace(level, scripts=dataclasses.replace(scripts, entities=entities, threads=threads))


def adapt_to_scripts(source: Source, levels: Sequence[Level]) -> Source:
    """Adds the variables that show the scripts' globals, and pays `kill_reward` for monsters that they remove."""
    if not any(level.scripts for level in levels):
        return source
    if source.is_port:
        source.fail(
            ("terrain", "wad"),
            "this WAD has ACS scripts, and the world's rules stand in for those of another. To run the WAD's own, give "
            "it to the task's .cfg. To keep the rules instead, set `ignore_scripts`.",
        )
    if source.spec.spawns and "ignore_scripts" not in source.spec.model_fields_set:
        warn(
            f"{source.name} has [[spawns]], and its map's ACS scripts run too. If it is a port of them, set "
            "`ignore_scripts = true`. If it adds to them, set that to false."
        )
    variables = {user_variable(number): 0.0 for number in _global_numbers(levels) if number}
    spec = source.spec.model_copy(update={"variables": source.spec.variables | variables})
    return dataclasses.replace(source, spec=with_counted_kills(spec))


def prepare_for_scripts(context: BuildContext, levels: Sequence[Level]) -> None:
    """Adds the attributes that the scripts need, before any stage is built."""
    scripted = [level.scripts for level in levels if level.scripts]
    if not scripted:
        return
    operations = set().union(*(scripts.program.operations for scripts in scripted))
    context.add(TID)
    if any(scripts.thing_specials for scripts in scripted):
        context.add(PLACED_SPECIAL)
    if _scripts_of_type(levels, ScriptType.RESPAWN) is not None and context.spec.episode.respawn:
        context.add(RESPAWNED)

    properties = {name.partition(":")[2] for name in operations if name.startswith(("get_property", "set_property"))}
    if operations & {"damage", "damage_activator"}:
        properties.add("damage")
    add_properties(context, properties)
    add_goals(context, hate="hate" in operations, patrol="set_goal" in operations)
    if operations & _SPAWNING_OPERATIONS or any(level.changes.floors and level.things for level in levels):
        add_falling(context)
    add_inventory(context, scripted)


def build_scripts(context: BuildContext, levels: Sequence[Level]) -> Scripts | None:
    """Builds the stage if some level has scripts."""
    if not any(level.scripts for level in levels):
        return None
    table = context.kind_table
    episode = context.spec.episode
    scripts = [level.scripts or LevelScripts(Program(shared=[0] * (ZERO_CELL + 1))) for level in levels]
    code = _pack_code(scripts, _global_numbers(levels))
    drops = np.array([table.index(kind.drops) if context.has_combat else -1 for kind in table.kinds.values()])
    lifetimes = np.array(_lifetimes(table))
    return from_numpy(Scripts)(
        code=code,
        starts=_pack_starts(context, levels, scripts, code),
        strings=_pack_strings(table, scripts),
        items=build_items(context, scripts),
        exit_reward=np.float64(episode.exit_reward),
        drops=drops if (drops >= 0).any() else None,
        lifetimes=lifetimes if lifetimes.any() else None,
        skill=episode.skill,
        is_deathmatch=episode.respawn is not None,
    )


def _global_numbers(levels: Sequence[Level]) -> tuple[int, ...]:
    numbers = {number for level in levels if level.scripts for number in level.scripts.program.global_addresses}
    return tuple(sorted(number for number in numbers if number <= MAX_USER_VARIABLE))


def _lifetimes(table: KindTable) -> list[int]:
    """Returns the ticks for which each kind is there if it is only a passing effect, such as a teleport's fog, or 0."""
    lifetimes = []
    for (name, kind), clip in zip(table.kinds.items(), table.clips_for(Activity.IDLE), strict=True):
        ends_unseen = all(row.sprite == INVISIBLE_SPRITE for row in clip.rows[-clip.loop :])
        is_effect = choose_pool(name, kind) == Pool.ITEMS and not kind.gives and ends_unseen
        lifetimes.append(len(clip.rows) - clip.loop if is_effect else 0)
    return lifetimes


def _spawned_kinds(table: KindTable, scripts: LevelScripts) -> dict[int, str | None]:
    """Returns the kind that each string spawns. It is None for a monster in a world without monsters."""
    has_monsters = table.source.spec.terrain.monsters
    return {
        string: actor.spawns if has_monsters or table.kinds[actor.spawns].category != "monster" else None
        for string, actor in scripts.classes.get(Role.SPAWNED_CLASS, {}).items()
        if actor.spawns
    }


def _pack_code(scripts: Sequence[LevelScripts], global_numbers: tuple[int, ...]) -> Code:
    programs = [level.program for level in scripts]
    names = set().union(*(program.operations for program in programs))
    operations = tuple(sorted(names, key=lambda name: (not is_registered(QUERIES, name), name)))

    def encode(instruction: Instruction) -> tuple[int, ...]:
        opcode = instruction.opcode
        number = opcode if isinstance(opcode, Opcode) else FIRST_OPERATION + operations.index(opcode)
        return (number, *instruction.destination, *instruction.a, *instruction.b, instruction.extra)

    terminate = encode(next(program for program in programs if program.instructions).instructions[TERMINATE_ADDRESS])
    stack_size = max(program.stack_size for program in programs)
    recursion_margins = [program.stack_size - program.max_frame for program in programs]
    return from_numpy(Code)(
        instructions=pad_rows([[*map(encode, program.instructions), terminate] for program in programs], terminate),
        script_number=pad_rows([[script.number for script in program.scripts] for program in programs], -NO_SCRIPT),
        script_address=pad_rows([[script.address for script in program.scripts] for program in programs], 0),
        shared=pad_rows([program.shared for program in programs], 0),
        global_address=pad_rows(
            [[program.global_addresses.get(number, ZERO_CELL) for number in global_numbers] for program in programs], 0
        ),
        first_trigger=np.array([level.first_trigger for level in scripts]),
        global_numbers=global_numbers,
        operations=operations,
        threads=max(level.threads for level in scripts),
        stack_size=stack_size + max(recursion_margins),
        max_frame=stack_size,
    )


def _scripts_of_type(levels: Sequence[Level], script_type: ScriptType) -> Any:
    """Returns the numbers of each level's scripts of one type, or None if no level has any."""
    rows = [_numbers_of_type(level.scripts.program, script_type) if level.scripts else [] for level in levels]
    return pad_rows(rows, NO_SCRIPT) if any(rows) else None


def _numbers_of_type(program: Program, script_type: ScriptType) -> list[int]:
    return sorted(script.number for script in program.scripts if script.type == script_type)


def _pack_starts(context: BuildContext, levels: Sequence[Level], scripts: Sequence[LevelScripts], code: Code) -> Starts:
    first = []
    for level in scripts:
        players = range(context.pool_end(Pool.PLAYERS))
        rows = [(number, player) for player in players for number in _numbers_of_type(level.program, ScriptType.ENTER)]
        rows += [(number, NOBODY) for number in _numbers_of_type(level.program, ScriptType.OPEN)]
        if len(rows) > code.threads:
            context.source.fail(("terrain",), f"{len(rows):,} scripts start at once; the limit is {code.threads:,}")
        first.append(rows + [(NO_SCRIPT, NOBODY)] * (code.threads - len(rows)))

    things = None
    if "set_thing_special" in code.operations or context.has(PLACED_SPECIAL):
        starts = [[_NO_START, *map(level.program.starts.__getitem__, level.thing_specials)] for level in scripts]
        things = pad_rows(starts, _NO_START)
    lines = None
    if any(level.line_starts for level in scripts):
        triggers = range(cast(int, context.events[TRIGGERED.name][0]))
        lines = np.array([[level.line_starts.get(trigger, _NO_START) for trigger in triggers] for level in scripts])
    respawn = _scripts_of_type(levels, ScriptType.RESPAWN)
    return from_numpy(Starts)(np.array(first), things, lines, respawn, _scripts_of_type(levels, ScriptType.DEATH))


def _pack_strings(table: KindTable, scripts: Sequence[LevelScripts]) -> Strings:
    no_string = (0, NO_SCRIPT, NO_KIND, NO_KIND, NO_KIND, -1, -1)
    rows = [[*_describe_strings(table, level), no_string] for level in scripts]
    return from_numpy(Strings)(*np.moveaxis(pad_rows(rows, no_string), -1, 0))


def _describe_strings(table: KindTable, scripts: LevelScripts) -> list[tuple[int, ...]]:
    """Returns the fields of `Strings` for each string of one level."""
    program = scripts.program
    spawned = _spawned_kinds(table, scripts)
    counted = scripts.classes.get(Role.COUNTED_CLASS, {})

    def kind_index(name: str | None) -> int:
        return table.index(name) if name in table.kinds else NO_KIND

    def picture_index(pictures: tuple[str, ...], string: str) -> int:
        return pictures.index(picture_name(string)) if picture_name(string) in pictures else -1

    rows: list[tuple[int, ...]] = []
    for index, string in enumerate(program.strings):
        actor = counted.get(index)
        kinds = (kind_index(actor.kind), kind_index(actor.spawns)) if actor else (NO_KIND if string else ANY_KIND,) * 2
        spawns = LEFT_OUT if index in spawned and spawned[index] is None else kind_index(spawned.get(index))
        script = program.script_numbers.get(string.casefold(), NO_SCRIPT)
        pictures = picture_index(scripts.changes.flats, string), picture_index(scripts.changes.wall_textures, string)
        rows.append((len(string), script, *kinds, spawns, *pictures))
    return rows
