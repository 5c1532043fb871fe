"""What the release 90dc865 stored still opens."""

from pathlib import Path

import jax

import jaxworld as jw
from tests.conftest import assert_same

RELEASED = Path(__file__).with_name("released")


def test_a_saved_world_opens_and_plays_as_one_that_is_made_now():
    """It has the three stages whose field `idle_slots` has gone since."""
    made = jw.make("examples/last_stand", resolution=(8, 8))
    assert {"weapons", "damage", "pickups"} <= made.stages.keys()
    assert_same(jw.load(RELEASED / "last_stand", like=made), made)
    saved, key, action = jw.load(RELEASED / "last_stand"), jax.random.key(0), jw.Action(forward=1.0, attack=1.0)
    assert_same(saved.step(saved.reset(key), action), made.step(made.reset(key), action))
