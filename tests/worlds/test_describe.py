"""`describe`, which reports what a world holds."""

import json

import jax
import pytest

import jaxworld as jw
from jaxworld.worlds.describe import describe
from tests import wadkit

ROOM = [wadkit.Room(wadkit.box(0, 0, 512, 512))]
START, IMP, LOST_SOUL, BARREL, BLUE_CARD = (
    wadkit.Thing(64 * index, 256, number) for index, number in enumerate((1, 3001, 3006, 2035, 5), 1)
)


def test_describe_gives_the_size_of_a_real_state():
    facts, world = describe("maze", levels=2), jw.make("maze", levels=2)
    state = world.reset(jax.random.key(0))
    arrays = jax.tree.leaves(state.replace(key=jax.random.key_data(state.key)))
    assert facts["state_bytes"] == sum(array.nbytes for array in arrays)
    assert (facts["slots"], facts["fingerprint"]) == (len(state.entities.id), world.fingerprint)
    assert json.loads(json.dumps(facts)) == facts


def test_describe_says_what_a_map_holds_and_what_is_not_simulated(tmp_path):
    drawing = wadkit.draw(ROOM, [START, IMP, LOST_SOUL, BARREL, BLUE_CARD])
    drawing.lines[0]["special"] = 80
    drawing.sides[0]["texturemiddle"] = "NOSUCH"
    with pytest.warns(jw.JaxworldWarning, match="NOSUCH"):
        facts = describe(wadkit.write_map(tmp_path / "room.wad", drawing))
    (level,) = facts["maps"]
    assert (level["name"], level["format"], level["lines"], level["sectors"]) == ("MAP01", "udmf", 4, 1)
    assert level["things"] == {"imp": 1, "lost_soul": 1, "barrel": 1, "blue_card": 1}
    assert facts["missing_pictures"] == ["NOSUCH"]
    notes = "\n".join(facts["not_simulated"])
    assert "line specials: 80 (x1)" in notes and "things" not in notes
