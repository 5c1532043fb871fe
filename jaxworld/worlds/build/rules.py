"""A world file's spawns and rules, handed to the rule language."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxworld.core.kinds import Kinds
from jaxworld.core.protocols import Stage
from jaxworld.errors import match_name
from jaxworld.ops.trees import from_numpy, padded_rows
from jaxworld.stages.rules.checker import Expressions, check_effect, check_setting
from jaxworld.stages.rules.parser import parse_expression, parse_statement, words_in
from jaxworld.stages.rules.program import KindGroup, Rule, RuleEffect, Term, keep_values
from jaxworld.stages.rules.scope import Marks
from jaxworld.stages.rules.stage import OpeningSpawns, WrittenRules
from jaxworld.stages.rules.vocabulary import CATEGORIES, Vocabulary, check_new_name, kinds_in
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Expression, Key, RuleSpec, Source, SpawnSpec

MAX_EFFECTS = 32  # in one rule
MAX_PAIRS = 2**18  # of slots that `each` and `other` range over


class Script(NamedTuple):
    numbers: dict[str, Any]  # becomes world.numbers
    opening: Any  # a pytree called as opening(world, state, key) -> state, or None
    stage: Stage | None


class Mentions(NamedTuple):
    kinds: set[str]  # that the spawns and rules name
    spawned: set[str]  # those of them that rules spawn
    words: set[str]  # every name, field and function


def mentions(source: Source, known: Collection[str]) -> Mentions:
    """What the text refers to, before there is a world to check it against."""
    found = Mentions(set(), set(), set())

    def note(name: str, use: str) -> None:
        name = match_name(name, known if use in ("spawn", "opening") else [*known, *CATEGORIES], "kind")
        if name in known:
            found.kinds.add(name)
        if use == "spawn":
            found.spawned.add(name)

    for index, spawn in enumerate(source.spec.spawns):
        found.words.update(name.casefold() for name in spawn.set)
        with source.blaming(("spawns", index, "kind")):
            note(spawn.kind, "opening")
    for index, rule in enumerate(source.spec.rules):
        for field in ("each", "other"):
            for key, name in _listed(("rules", index, field), getattr(rule, field)):
                with source.blaming(key):
                    note(name, field)
    for key, text in _texts(source):
        with source.blaming(key):
            found.words.update(words_in(tree := parse_statement(str(text))))
            for name, use in kinds_in(tree):
                note(name, use)
    return found


def build_script(
    source: Source, kinds: Kinds, levels: Sequence[Level], attributes: Mapping[str, int], waiting: Sequence[int]
) -> Script:
    """`attributes` says how many slots have each, and `waiting` how many matches of each rule can wait."""
    spec = source.spec
    for table, taken in (("params", ()), ("variables", spec.params)):
        for name in getattr(spec, table):
            with source.blaming((table, name)):
                check_new_name(name, taken)
    tags = {level.layout.name if spec.terrain.grid is None else "the grid": level.marks for level in levels}
    tagged = [[trigger.tag for trigger in level.wiring.triggers] for level in levels]
    vocabulary = Vocabulary(
        kinds,
        attributes,
        spec.params,
        spec.variables,
        tags,
        spec.terrain.cell / 2,
        sorted({tag for row in tagged for tag in row} - {""}),
    )

    def marks() -> dict[str, Marks]:
        places, vocabulary.places = vocabulary.places, {}
        return {
            name: pack_marks([[spot for tag in tags for spot in level.marks[tag]] for level in levels])
            for name, tags in places.items()
        }

    spawns = tuple(filter(None, (_spawn(source, vocabulary, index) for index in range(len(spec.spawns)))))
    opening = OpeningSpawns(marks(), spawns) if spawns else None
    if vocabulary.wires:
        source.refuse(("spawns",), "a spawn cannot ask whether a special was activated")
    checked = [_rule(source, vocabulary, index, label, waiting[index]) for index, label in enumerate(_labels(source))]
    rules = tuple(rule for rule in checked if all(group.slots for group in (rule.each, rule.other) if group))
    numbers = {name: np.float64(value) for name, value in (spec.params | vocabulary.literals).items()}
    wires: Any = {
        name: padded_rows([[tag in tags for tag in row] for row in tagged], False)
        for name, tags in vocabulary.wires.items()
    }
    return Script(numbers, opening, WrittenRules(marks(), wires, rules) if rules else None)


def pack_marks(spots: Sequence[Sequence[Spot]]) -> Marks:
    """Takes each level's."""
    poses = padded_rows([[spot[:3] for spot in some] for some in spots], (0.0, 0.0, 0.0))
    return from_numpy(Marks)(poses, np.array([len(some) for some in spots]))


def _listed(key: Key, value: Any) -> list[tuple[Key, Any]]:
    """Each entry, with its key, of what may be written alone or as a list."""
    if isinstance(value, list):
        return [((*key, index), item) for index, item in enumerate(value)]
    return [] if value is None else [(key, value)]


def _texts(source: Source) -> Iterator[tuple[Key, Expression]]:
    for index, spawn in enumerate(source.spec.spawns):
        for field in ("at", "angle"):
            yield from _listed(("spawns", index, field), getattr(spawn, field))
        yield from ((("spawns", index, "set", name), text) for name, text in spawn.set.items())
    for index, rule in enumerate(source.spec.rules):
        if not 1 <= len(_listed((), rule.then)) <= MAX_EFFECTS:
            source.refuse(("rules", index, "then"), f"a rule needs from 1 to {MAX_EFFECTS} effects")
        for field in ("when", "after", "then"):
            yield from _listed(("rules", index, field), getattr(rule, field))


def _labels(source: Source) -> list[str]:
    """What names each rule's literals in `world.params`."""
    labels = [f"spawn{index + 1}" for index in range(len(source.spec.spawns))]
    for index, rule in enumerate(source.spec.rules):
        labels.append((rule.name or f"rule{index + 1}").casefold())
        if labels[-1] in labels[:-1]:
            source.refuse(("rules", index, "name"), f"another rule or spawn is already called {labels[-1]!r}")
    return labels[len(source.spec.spawns) :]


def _number(source: Source, key: Key, checker: Expressions, text: Expression) -> Term:
    with source.blaming(key):
        return checker.number(parse_expression(str(text)))


def _group(source: Source, key: Key, vocabulary: Vocabulary, names: str | list[str] | None) -> KindGroup | None:
    if names == []:
        source.refuse(key, "this list of kinds is empty")
    with source.blaming(key):
        return None if names is None else vocabulary.group(name for _, name in _listed(key, names))


def _rule(source: Source, vocabulary: Vocabulary, index: int, label: str, waiting: int) -> Rule:
    entry: RuleSpec = source.spec.rules[index]
    key = ("rules", index)
    each, other = (_group(source, (*key, field), vocabulary, getattr(entry, field)) for field in ("each", "other"))
    if other and not each:
        source.refuse((*key, "other"), "`other` pairs with `each`, and this rule has none")
    if each and other and (pairs := len(each.slots) * len(other.slots)) > MAX_PAIRS:
        source.refuse((*key, "other"), f"this rule ranges over {pairs:,} pairs of slots; the limit is {MAX_PAIRS:,}")
    checker = Expressions(vocabulary, label, each, other)
    with source.blaming((*key, "when")):
        when = checker.truth(parse_expression(entry.when))
    after = None if entry.after is None else _number(source, (*key, "after"), checker, entry.after)
    effects = []
    for place, text in _listed((*key, "then"), entry.then):
        with source.blaming(place):
            effects.append(check_effect(checker, parse_statement(text)))
    rule = Rule(label, tuple(effects), each, other, when, entry.once, after)
    return keep_values(rule._replace(slots=waiting, capped=entry.capped)) if after else rule


def _spawn(source: Source, vocabulary: Vocabulary, index: int) -> Rule | None:
    entry: SpawnSpec = source.spec.spawns[index]
    key, checker = ("spawns", index), Expressions(vocabulary, f"spawn{index + 1}")
    group = vocabulary.group([entry.kind])
    if entry.at is not None and entry.tag is not None:
        source.refuse((*key, "tag"), "give either `at` or `tag`, not both")
    with source.blaming((*key, "tag")):
        tags = (
            "" if entry.tag is None else vocabulary.place([str(tag).casefold() for _, tag in _listed(key, entry.tag)])
        )
    pose = [*zip("xyz", _listed((*key, "at"), entry.at), strict=False)]
    pose += [("angle", given) for given in _listed((*key, "angle"), entry.angle)]
    values = tuple((name, _number(source, place, checker, text)) for name, (place, text) in pose)
    settings = []
    for name, text in entry.set.items():
        with source.blaming((*key, "set", name)):
            check_setting(checker, group, name.casefold())
        settings.append((name.casefold(), _number(source, (*key, "set", name), checker, text)))
    effect = RuleEffect("spawn", None, tags, values, checker.site(), group, tuple(settings), copies=entry.count)
    if not _is_player(entry):
        return Rule(checker.label, (effect,)) if entry.count else None
    players = _players_placed(source, group, index)
    who = Term("self", group=players)
    sets = (RuleEffect("set", who, name, (("value", term),)) for name, term in settings)
    effects = (RuleEffect("teleport", who, tags, values, effect.site), *sets)
    return Rule(checker.label, effects, players) if players.slots else None


def _is_player(entry: SpawnSpec) -> bool:
    return entry.kind.strip().casefold() == "player"


def _players_placed(source: Source, players: KindGroup, index: int) -> KindGroup:
    """Each of the players' spawns takes the next `count` of them, and the last takes all that are left."""
    spawns = source.spec.spawns
    start = sum(entry.count for entry in spawns[:index] if _is_player(entry))
    stop = start + spawns[index].count if any(map(_is_player, spawns[index + 1 :])) else players.stop
    return players._replace(start=min(start, players.stop), stop=min(stop, players.stop))
