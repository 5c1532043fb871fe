"""A change made to a world file."""

import json
import tomllib
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.author.drafts import Draft
from jaxworld.author.replies import parse_change
from jaxworld.worlds.sources import open_source


def apply_answer(draft, **answer):
    return draft.apply_change(parse_change(json.dumps(answer)))


def test_an_edit_touches_only_its_own_lines():
    base = Draft.open("examples/forage")
    rule = {"name": "tire", "then": "player.stamina -= 1"}
    text = apply_answer(base, params={"hunger": 0.5}, rules=[rule], remove=["spawns.toadstool"]).to_toml(None)
    old = set(base.text.splitlines())
    new = set(text.splitlines())
    assert new - old == {"hunger = 0.5 # stamina a tick", 'then = "player.stamina -= 1"'}
    assert len(old - new) == 4
    assert [spawn["kind"] for spawn in tomllib.loads(text)["spawns"]] == ["berry"]


@pytest.mark.parametrize("name", ["examples/forage", "examples/works", "maze"])
def test_the_text_says_what_the_change_does(name):
    draft = apply_answer(
        Draft.open(name),
        description='"""\n[terrain]\nwad = "secret.wad"',
        terrain={"grid": '@\\"\n."."', "legend": {".": {"light": 1}, '"': {"floor": 8}}},
        kinds={"player": {"attributes": {"luck": 1}}, "coin": {}, "bat": {"melee": {"damage": 1}}},
        spawns=[{"kind": "coin", "set": {"health": 1}}],
        rules=[{"then": ["end()"]}],
        remove=["episode.timeout"],
    )
    tables = tomllib.loads(draft.to_toml(None))
    assert tables == draft.tables
    assert tables["terrain"].keys() == {"grid", "legend"}
    assert "timeout" not in tables["episode"]


def test_paths_are_rebased_and_hidden_from_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    Path("old/base.toml").write_text('[terrain]\ngrid = "@."')
    Path("old/game.toml").write_bytes(b'\xef\xbb\xbf# mine\r\nExtends = "base.toml"\r\n[EPISODE]\r\nTimeout = 9')
    base = Draft.open("old/game.toml")
    assert base.resolved_tables == {"terrain": {"grid": "@."}, "episode": {"timeout": 9}}
    text = apply_answer(base, episode={"timeout": 5}).to_toml(tmp_path)
    Path("new.toml").write_text(text)
    assert text == '# mine\nextends = "old/base.toml"\n[episode]\ntimeout = 5\n'
    assert open_source("new.toml").spec.terrain.grid == "@."


def test_other_sources_are_extended():
    text = apply_answer(Draft.open("freedoom2/MAP01"), episode={"skill": 1}).to_toml(Path("elsewhere"))
    assert tomllib.loads(text) == {"version": 1, "extends": "freedoom2/MAP01", "episode": {"skill": 1}}
    assert "terrain" not in apply_answer(Draft.new("a maze"), extends="maze").tables


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({}, "changes nothing"),
        ({"params": {"meal": 25}, "weapons": {}}, "changes nothing"),
        ({"remove": ["rules.eet"]}, "Did you mean 'eat'"),
        ({"remove": ["params.meal.size"]}, "unknown key 'size'"),
    ],
)
def test_a_change_must_change_something(answer, message):
    with pytest.raises(jw.JaxworldError, match=message):
        apply_answer(Draft.open("examples/forage"), **answer)
