"""Compiles a world file's `[[spawns]]` and `[[rules]]`, and reports each error at its key in the file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxworld.config.tables import KeyPath
from jaxworld.core.attributes import HEIGHT
from jaxworld.core.kinds import Kinds
from jaxworld.core.stage import Stage
from jaxworld.errors import match_name
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.stages.context import BuildContext
from jaxworld.stages.rules.checker import TypeChecker, check_effect, check_spawn_setting
from jaxworld.stages.rules.parser import find_identifiers, parse_expression, parse_statement
from jaxworld.stages.rules.program import KindGroup, NamedTerms, Rule, RuleEffect, Term, capture_values
from jaxworld.stages.rules.properties import add_property_fields
from jaxworld.stages.rules.scope import PlaceSet
from jaxworld.stages.rules.stage import InitialSpawns, RuleStage
from jaxworld.stages.rules.symbols import CATEGORIES, SymbolTable, check_new_name, find_fields, find_kind_arguments
from jaxworld.worlds.contents import Contents, Spots, gather_contents, join_spots, pad_by_level
from jaxworld.worlds.level import Level
from jaxworld.worlds.sector_rules import sector_names
from jaxworld.worlds.spec import Expression, RuleSpec, Source, SpawnSpec

MAX_EFFECTS = 32  # in one rule
MAX_PAIRS = 2**18  # of the slots that `each` and `other` range over


class CompiledRules(NamedTuple):
    """What a world file's spawns and rules compile to."""

    numbers: dict[str, Any]  # becomes `world.numbers`
    initial_spawns: InitialSpawns | None  # what runs at a reset, if the file has spawns
    stage: Stage | None  # what runs in every tick, if it has rules


class References(NamedTuple):
    """The names that a world file's spawns and rules use."""

    kinds: set[str]
    spawned: set[str]  # the kinds that rules spawn
    identifiers: set[str]  # every name, field and function


def find_references(source: Source, known: Collection[str]) -> References:
    """Finds the names that the spawns and rules use, before there is a world to check them against.

    Args:
        source: The world file.
        known: The names of all the kinds that the world could have.
    """
    references = References(set(), set(), set())

    def add_kind(spelling: str, allow_category: bool) -> str:
        name = match_name(spelling, [*known, *CATEGORIES] if allow_category else known, "kind")
        if name in known:
            references.kinds.add(name)
        return name

    for index, spawn in enumerate(source.spec.spawns):
        references.identifiers.update(name.casefold() for name in spawn.set)
        with source.errors_at(("spawns", index, "kind")):
            add_kind(spawn.kind, allow_category=False)
    for index, rule in enumerate(source.spec.rules):
        for field in ("each", "other"):
            for key, name in _list_entries(("rules", index, field), getattr(rule, field)):
                with source.errors_at(key):
                    add_kind(name, allow_category=True)
    for key, text in _all_code(source):
        with source.errors_at(key):
            tree = parse_statement(str(text))
            references.identifiers.update(find_identifiers(tree))
            for name, callee in find_kind_arguments(tree):
                if callee == "spawn":
                    references.spawned.add(add_kind(name, allow_category=False))
                else:
                    add_kind(name, allow_category=True)
    return references


def add_rule_properties(context: BuildContext) -> None:
    """Adds the properties that the spawns and rules read or set, before the stages are built."""
    source = context.source
    fields = {name.casefold() for spawn in source.spec.spawns for name in spawn.set}
    for key, text in _all_code(source):
        with source.errors_at(key):
            fields.update(find_fields(parse_statement(str(text))))
    add_property_fields(context, fields)


def compile_rules(
    source: Source, kinds: Kinds, levels: Sequence[Level], attributes: Mapping[str, int], queue_slots: Sequence[int]
) -> CompiledRules:
    """Compiles the spawns and rules of a world file.

    Args:
        source: The world file.
        kinds: The world's kinds.
        levels: The world's levels, for their tags.
        attributes: For each attribute, the number of leading slots that have it.
        queue_slots: For each rule, how many of its matches can wait for their delay.
    """
    spec = source.spec
    _check_declarations(source)
    contents = gather_contents(levels)
    trigger_tags = [[trigger.tag for trigger in level.specials.triggers] for level in levels]
    symbols = SymbolTable(
        kinds=kinds,
        attributes=attributes,
        params=spec.params,
        variables=spec.variables,
        place_tags=_find_place_tags(source, contents),
        default_reach=spec.terrain.cell / 2,
        trigger_tags=sorted({tag for level_tags in trigger_tags for tag in level_tags} - {""}),
    )

    spawns = []
    for index in range(len(spec.spawns)):
        if spawn := _compile_spawn(source, symbols, index):
            spawns.append(spawn)
    initial_spawns = InitialSpawns(_pop_place_sets(symbols, contents), tuple(spawns)) if spawns else None
    if symbols.trigger_sets:
        source.fail(("spawns",), "a spawn cannot ask whether a special was activated")

    symbols.sectors = sector_names(levels)
    rules = []
    for index, label in enumerate(_rule_labels(source)):
        rule = _compile_rule(source, symbols, index, label, queue_slots[index])
        can_match = all(group.slots for group in (rule.each, rule.other) if group)
        if can_match:
            rules.append(rule)
    trigger_sets: Any = {}
    for name, tags in symbols.trigger_sets.items():
        trigger_sets[name] = pad_rows([[tag in tags for tag in level_tags] for level_tags in trigger_tags], False)
    place_sets = _pop_place_sets(symbols, contents)
    stage = RuleStage(place_sets, trigger_sets, tuple(rules), HEIGHT.name in attributes) if rules else None

    numbers = {name: np.float64(value) for name, value in (spec.params | symbols.literals).items()}
    return CompiledRules(numbers, initial_spawns, stage)


def pack_place_set(places: Spots, levels: int) -> PlaceSet:
    """Packs the places of all levels into padded arrays."""
    poses = places.pose[:, :3].astype(jax.dtypes.canonicalize_dtype(float))
    return from_numpy(PlaceSet)(pad_by_level(places.level, poses, levels), places.counts(levels))


def _find_place_tags(source: Source, contents: Contents) -> dict[str, list[str]]:
    """Returns the tags of the first level, and of the first that lacks each tag, by the name that messages use."""
    has_tag = {tag: spots.counts(contents.levels) > 0 for tag, spots in contents.tagged.items()}
    place_tags = {}
    for index in sorted({0, *(int(levels.argmin()) for levels in has_tag.values())}):
        name = "the grid" if isinstance(source.spec.terrain.grid, str) else contents.name(index)
        place_tags[name] = [tag for tag, levels in has_tag.items() if levels[index]]
    return place_tags


def _pop_place_sets(symbols: SymbolTable, contents: Contents) -> dict[str, PlaceSet]:
    """Packs the place sets that were collected since the last call, so that spawns and rules hold only their own."""
    packed = {}
    for name, tags in symbols.place_sets.items():
        places = contents.tagged[tags[0]] if len(tags) == 1 else join_spots([contents.tagged[tag] for tag in tags])[0]
        packed[name] = pack_place_set(places, contents.levels)
    symbols.place_sets.clear()
    return packed


def _check_declarations(source: Source) -> None:
    for name in source.spec.params:
        with source.errors_at(("params", name)):
            check_new_name(name, taken=())
    for name in source.spec.variables:
        with source.errors_at(("variables", name)):
            check_new_name(name, taken=source.spec.params)


def _list_entries(key: KeyPath, value: Any) -> list[tuple[KeyPath, Any]]:
    """Returns the key and the value of each entry of a setting that may be absent, a single value or a list."""
    if isinstance(value, list):
        return [((*key, index), item) for index, item in enumerate(value)]
    return [] if value is None else [(key, value)]


def _all_code(source: Source) -> Iterator[tuple[KeyPath, Expression]]:
    """Yields every expression and effect in the file, with its key."""
    for index, spawn in enumerate(source.spec.spawns):
        for field in ("at", "angle"):
            yield from _list_entries(("spawns", index, field), getattr(spawn, field))
        for name, text in spawn.set.items():
            yield ("spawns", index, "set", name), text
    for index, rule in enumerate(source.spec.rules):
        if not 1 <= len(_list_entries((), rule.then)) <= MAX_EFFECTS:
            source.fail(("rules", index, "then"), f"a rule needs from 1 to {MAX_EFFECTS} effects")
        for field in ("when", "after", "then"):
            yield from _list_entries(("rules", index, field), getattr(rule, field))


def _spawn_label(index: int) -> str:
    return f"spawn{index + 1}"


def _rule_labels(source: Source) -> list[str]:
    """Returns each rule's unique label, which names its literals in `world.params`."""
    spawn_labels = [_spawn_label(index) for index in range(len(source.spec.spawns))]
    labels: list[str] = []
    for index, rule in enumerate(source.spec.rules):
        label = (rule.name or f"rule{index + 1}").casefold()
        if label in labels or label in spawn_labels:
            source.fail(("rules", index, "name"), f"another rule or spawn is already called {label!r}")
        labels.append(label)
    return labels


def _compile_number(source: Source, key: KeyPath, checker: TypeChecker, text: Expression) -> Term:
    with source.errors_at(key):
        return checker.check_number(parse_expression(str(text)))


def _resolve_kinds(
    source: Source, key: KeyPath, symbols: SymbolTable, names: str | list[str] | None
) -> KindGroup | None:
    if names is None:
        return None
    if names == []:
        source.fail(key, "this list of kinds is empty")
    with source.errors_at(key):
        return symbols.resolve_kinds([names] if isinstance(names, str) else names)


def _compile_rule(source: Source, symbols: SymbolTable, index: int, label: str, queue_slots: int) -> Rule:
    entry: RuleSpec = source.spec.rules[index]
    key = ("rules", index)
    each = _resolve_kinds(source, (*key, "each"), symbols, entry.each)
    other = _resolve_kinds(source, (*key, "other"), symbols, entry.other)
    if other and not each:
        source.fail((*key, "other"), "`other` pairs with `each`, and this rule has none")
    pairs = len(each.slots) * len(other.slots) if each and other else 0
    if pairs > MAX_PAIRS:
        source.fail((*key, "other"), f"this rule ranges over {pairs:,} pairs of slots; the limit is {MAX_PAIRS:,}")

    checker = TypeChecker(symbols, label, each, other)
    with source.errors_at((*key, "when")):
        when = checker.check_boolean(parse_expression(entry.when))
    after = None if entry.after is None else _compile_number(source, (*key, "after"), checker, entry.after)
    effects = []
    for effect_key, text in _list_entries((*key, "then"), entry.then):
        with source.errors_at(effect_key):
            effects.append(check_effect(checker, parse_statement(text)))

    rule = Rule(label, tuple(effects), each, other, when, entry.once, after)
    if after is None:
        return rule
    return capture_values(rule._replace(slots=queue_slots, capped=entry.capped))


def _compile_spawn(source: Source, symbols: SymbolTable, index: int) -> Rule | None:
    """Compiles a spawn to a rule that runs once. Returns None if it has nothing to place."""
    entry: SpawnSpec = source.spec.spawns[index]
    key = ("spawns", index)
    checker = TypeChecker(symbols, _spawn_label(index))
    group = symbols.resolve_kinds([entry.kind])

    place_set = ""
    if entry.tag is not None:
        if entry.at is not None:
            source.fail((*key, "tag"), "give either `at` or `tag`, not both")
        with source.errors_at((*key, "tag")):
            place_set = symbols.add_place_set([str(tag).casefold() for _, tag in _list_entries(key, entry.tag)])
    pose = _compile_pose(source, key, checker, entry)
    settings = []
    for name, text in entry.set.items():
        with source.errors_at((*key, "set", name)):
            stored_name = check_spawn_setting(checker, group, name.casefold())
        settings.append((stored_name, _compile_number(source, (*key, "set", name), checker, text)))
    site = checker.new_site()

    if not _is_player(entry):
        effect = RuleEffect("spawn", None, place_set, pose, site, group, tuple(settings), copies=entry.count)
        return Rule(checker.label, (effect,)) if entry.count else None

    # Players exist already, so their spawn is a teleport followed by assignments.
    players = _players_placed_by(source, group, index)
    player = Term("self", group=players)
    effects = [RuleEffect("teleport", player, place_set, pose, site)]
    effects += [RuleEffect("set", player, name, (("value", term),)) for name, term in settings]
    return Rule(checker.label, tuple(effects), players) if players.slots else None


def _compile_pose(source: Source, key: KeyPath, checker: TypeChecker, entry: SpawnSpec) -> NamedTerms:
    """Compiles whichever of x, y, z and angle a spawn gives."""
    pose = []
    for axis, (axis_key, text) in zip("xyz", _list_entries((*key, "at"), entry.at), strict=False):
        pose.append((axis, _compile_number(source, axis_key, checker, text)))
    if entry.angle is not None:
        pose.append(("angle", _compile_number(source, (*key, "angle"), checker, entry.angle)))
    return tuple(pose)


def _is_player(entry: SpawnSpec) -> bool:
    return entry.kind.strip().casefold() == "player"


def _players_placed_by(source: Source, players: KindGroup, index: int) -> KindGroup:
    """Each spawn of players takes the next `count` of them, and the last takes all that are left."""
    spawns = source.spec.spawns
    start = sum(entry.count for entry in spawns[:index] if _is_player(entry))
    is_last = not any(map(_is_player, spawns[index + 1 :]))
    stop = players.stop if is_last else start + spawns[index].count
    return players._replace(start=min(start, players.stop), stop=min(stop, players.stop))
