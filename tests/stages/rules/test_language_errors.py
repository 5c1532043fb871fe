"""Every mistake in a rule raises an error when the world is made, which names its key and its cause."""

import functools
from typing import Any

import pytest

from jaxworld.config.tables import merge
from jaxworld.errors import JaxworldError
from jaxworld.worlds.build.assemble import Assembly, assemble
from jaxworld.worlds.build.rules import CompiledRules, compile_rules, find_references
from jaxworld.worlds.spec import Source, WorldSpec

BASE = {
    "terrain": {"grid": "@.p", "legend": {"p": {"tag": "pad"}}},
    "params": {"bonus": 1},
    "variables": {"score": 0},
    "kinds": {
        "player": {"attributes": {"stamina": 1}},
        "robot": {"health": 5, "category": "monster", "slots": 2},
        "coin": {"slots": 600},
    },
}


def make_source(**tables: Any) -> Source:
    return Source("game", WorldSpec(**merge(BASE, tables)), lambda key: "/".join(map(str, key)))


@functools.cache
def base_assembly() -> Assembly:
    return assemble(make_source(), (8, 8))


def compile_tables(**tables: Any) -> CompiledRules:
    kinds = base_assembly().world.kinds
    source = make_source(**tables)
    find_references(source, [*kinds.names, "imp"])
    return compile_rules(source, kinds, base_assembly().levels, {"stamina": 1}, [8] * len(source.spec.rules))


def error_message(**tables: Any) -> str:
    with pytest.raises(JaxworldError) as caught:
        compile_tables(**tables)
    return str(caught.value)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("", "empty"),
        ("score >", "cannot read"),
        ("score > 1 && true", "Write `and` for &&"),
        ("score = 1", "To compare, use =="),
        ("a\0b", "cannot read"),
        ("1 + " * 300 + "1", "the limit is 1,000"),
        ("(" * 33 + "true" + ")" * 33, "nested more than 32"),
        ("not " * 33 + "true", "nested more than 32"),
        ("-" * 990 + "1", "nested more than 32"),
        ("1e10 > 0", "must lie within"),
        ("9" * 900 + " > 0", "must lie within"),
        ("scor > 1", "Did you mean 'score'?"),
        ("score", "is a number, where true or false belongs"),
        ("self", "is an entity, where true or false belongs"),
        ("self + 1 > 0", "is an entity, where a number belongs"),
        ("score.x > 0", "is a number, where an entity belongs"),
        ("self > player", "only be compared with another"),
        ("self == 1", "only be compared with another"),
        ("(self if true else player).alive", "chooses an entity"),
        ("other.alive", "only a rule with the key `other`"),
        ("coin > 0", "is a kind, not a value"),
        ("stamina > 0", "as in player.stamina"),
        ("player.stamnia > 0", "Did you mean 'stamina'?"),
        ("self.stamina > 0", "'robot' has no attribute 'stamina'"),
        ("player.__class__", "unknown attribute"),
        ("__import__('os')", "unknown function"),
        ("player.x()", "is not a function"),
        ("2 ** 3 > 0", "not part of the rule language"),
        ("[1][0] > 0", "not part of the rule language"),
        ("1 in [1]", "not part of the rule language"),
        ("'yes'", "not part of the rule language"),
        ("lambda: 1", "not part of the rule language"),
        ("tuching(self, player)", "Did you mean 'touching'?"),
        ("touching(self)", "lacks `b`. Write touching(a, b)"),
        ("chance(1, 2)", "too many arguments"),
        ("chance(1, probability=1)", "twice"),
        ("every(tick=1)", "Did you mean 'ticks'?"),
        ("end()", "is an effect and has no value"),
        ("count(impp) > 0", "Did you mean 'imp'?"),
        ("count(1 + 1) > 0", "expected the name of a kind"),
        ("inside(self, pads)", "the grid has no place tagged 'pads'. Did you mean 'pad'?"),
        ("pressed(jmp)", "Did you mean 'jump'?"),
        ("fired(self)", "can be 'robot', which is not a player"),
        ("taken(self)", "can be 'robot', which is not an item"),
        ("died(nearest(coin))", "can be 'coin', which cannot be hurt"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_bad_condition_is_refused(when: str, cause: str) -> None:
    message = error_message(rules=[{"then": "end()"}, {"each": "robot", "when": when, "then": "end()"}])
    assert message.startswith("rules/1/when: ") and cause in message


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        ("score + 1", "is not an effect"),
        ("chance(1)", "is not an effect"),
        ("import os", "is not an effect"),
        ("score = bonus = 1", "is not an effect"),
        ("end(); end()", "its own string"),
        ("rewards(1)", "Did you mean 'reward'?"),
        ("scores += 1", "Did you mean 'score'?"),
        ("score **= 2", "not part of the rule language"),
        ("bonus = 2", "cannot change"),
        ("a = 2", "cannot change"),
        ("score, a = 1, 2", "cannot be set"),
        ("score = self", "is an entity"),
        ("self.x = 1", "Use teleport()"),
        ("self.stamina = 1", "has no attribute"),
        ("let a = 2", "already in use"),
        ("let tick = 2", "cannot be a name"),
        ("let b = self", "is an entity"),
        ("remove(player)", "cannot be removed"),
        ("damage(nearest(coin), 1)", "cannot be hurt"),
        ("damage(self, 1)", "needs combat"),
        ("give(player, stam, 1)", "Did you mean 'stamina'?"),
        ("reward(1, self)", "is not a player"),
        ("spawn(player)", "cannot spawn a player"),
        ("spawn(monster)", "unknown kind 'monster'"),
        ("spawn([coin, robot])", "expected the name of one kind"),
        ("spawn(coin, 1, 2)", "too many arguments without a name"),
        ("spawn(coin, x=1)", "both x and y"),
        ("spawn(coin, x=1, y=1, tag=pad)", "not both"),
        ("spawn(coin, angel=1)", "Did you mean 'angle'?"),
        ("spawn(coin, stamina=1)", "'coin' has no attribute"),
        ("spawn(coin, retry=score > 0)", "written as true or false"),
        ("teleport(self, tag=[pad, 7])", "no place tagged '7'"),
    ],
)
def test_a_bad_effect_is_refused(effect: str, cause: str) -> None:
    message = error_message(rules=[{"each": "robot", "then": ["let a = 1", effect]}])
    assert message.startswith("rules/0/then/1: ") and cause in message


@pytest.mark.parametrize(
    ("tables", "start"),
    [
        ({"rules": [{"each": ["coin", "robto"], "then": "end()"}]}, "rules/0/each/1: unknown kind 'robto'. Did you"),
        ({"rules": [{"each": [], "then": "end()"}]}, "rules/0/each: this list of kinds is empty"),
        ({"rules": [{"other": "coin", "then": "end()"}]}, "rules/0/other: `other` pairs with `each`"),
        ({"rules": [{"each": "coin", "other": "coin", "then": "end()"}]}, "rules/0/other: this rule ranges over 360,"),
        ({"rules": [{"after": "player", "then": "end()"}]}, "rules/0/after: `player` is an entity"),
        ({"rules": [{"then": []}]}, "rules/0/then: a rule needs from 1 to 32"),
        ({"rules": [{"then": ["end()"] * 33}]}, "rules/0/then: a rule needs from 1 to 32"),
        ({"rules": [{"then": "end()"}, {"name": "Rule1", "then": "end()"}]}, "rules/1/name: another rule"),
        ({"spawns": [{"kind": "coins"}]}, "spawns/0/kind: unknown kind 'coins'"),
        ({"spawns": [{"kind": "coin", "at": [1, "self.x"]}]}, "spawns/0/at/1: there is no `self`"),
        ({"spawns": [{"kind": "coin", "at": [1, 1], "tag": "pad"}]}, "spawns/0/tag: give either"),
        ({"spawns": [{"kind": "coin", "tag": "exit"}]}, "spawns/0/tag: the grid has no place tagged 'exit'"),
        ({"spawns": [{"kind": "coin", "angle": "north"}]}, "spawns/0/angle: unknown name 'north'"),
        ({"spawns": [{"kind": "coin", "set": {"helth": 1}}]}, "spawns/0/set/helth: unknown attribute 'helth'. Did"),
        ({"params": {"top speed": 1}}, "params/top speed: 'top speed' cannot be a name"),
        ({"variables": {"level": 1}}, "variables/level: 'level' cannot be a name"),
        ({"variables": {"bonus": 1}}, "variables/bonus: the name 'bonus' is already in use"),
    ],
)
def test_a_bad_table_is_refused(tables: dict[str, Any], start: str) -> None:
    assert error_message(**tables).startswith(start)


def test_references_tell_named_kinds_from_spawned_ones() -> None:
    rule = {"each": ["Imp", "monster"], "when": "DIED(self) and count(demon) > 0", "then": "spawn(clip, health=2)"}
    references = find_references(
        make_source(rules=[rule], spawns=[{"kind": "cell"}]), ["imp", "demon", "clip", "cell", "baron"]
    )
    assert references.kinds == {"imp", "demon", "clip", "cell"}
    assert references.spawned == {"clip"}
    assert references.identifiers == {"died", "self", "count", "demon", "spawn", "clip", "health"}


def test_literals_are_named_by_their_rule_and_their_place_in_it() -> None:
    rules = [{"name": "Pay", "when": "tick > 7", "after": 3, "then": "reward(-2.5)"}, {"then": "score = 4"}]
    numbers = compile_tables(rules=rules, spawns=[{"kind": "coin", "angle": 90}]).numbers
    assert numbers == {"bonus": 1, "pay/1": 7, "pay/2": 3, "pay/3": -2.5, "rule2/1": 4, "spawn1/1": 90}


def test_a_rule_over_a_category_that_the_world_lacks_is_left_out() -> None:
    assert compile_tables(rules=[{"each": "powerup", "then": "remove(self)"}]).stage is None
