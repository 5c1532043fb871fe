"""A memory renderer, trained on one small room and then fitted to a second."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.record import record
from jaxworld.train import train

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

KEY = jax.random.key(0)
SIZE = (16, 16)
TINY = {"name": "memory_renderer", "resolution": SIZE, "width": 4, "place_size": 256, "sprite_size": 16}
ROOMS = {"first": "brick", "second": "plaster"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("appearance")
    for name, wall in ROOMS.items():
        path = folder / f"{name}.toml"
        path.write_text(f'[terrain]\ngrid = "@."\nlegend."." = {{ wall = "{wall}", floor_texture = "{wall}" }}')
        record(path, folder / name, episodes=2, steps=31, repeat=3, channels="state,rgb", resolution=SIZE)
    return folder


def train_renderer(folder, room, out, **settings):
    config = {
        "learner": "supervised",
        "steps": 8 * 60,
        "data": {"recordings": [folder / room]},
        "model": TINY | settings,
        "optimiser": {"batch": 8, "batches": 60, "learning_rate": 0.02},
    }
    return jw.load(train(config, folder / out).out / "final")


def draw(renderer, folder, room):
    """Returns the drawing of a room's first frame, and its error as a fraction of the mean colour's."""
    world = jw.make(folder / f"{room}.toml", resolution=SIZE)
    frame = world.render(world.reset(KEY))
    rgb = np.float32(renderer.draw(frame, renderer.start(capacity=0), KEY)[0])
    truth = np.float32(frame.rgb)
    return rgb, np.square(rgb - truth).mean() / np.square(truth - truth.mean(axis=(0, 1))).mean()


def test_a_second_place_is_added_and_the_first_stays_as_it_was(folder):
    first = train_renderer(folder, "first", "one_room")
    both = train_renderer(folder, "second", "two_rooms", base=str(folder / "one_room"))
    assert first.memory.table.dtype == both.memory.table.dtype == np.int8
    chex.assert_trees_all_equal((both.weights, both.memory.decoder), (first.weights, first.memory.decoder))

    rgb, error = draw(first, folder, "first")
    assert error < 0.5
    np.testing.assert_array_equal(draw(both, folder, "first")[0], rgb)
    assert draw(both, folder, "second")[1] < 0.5 * draw(first, folder, "second")[1]
    with pytest.raises(jw.JaxworldError, match="no new place or sprite"):
        train_renderer(folder, "first", "again", base=str(folder / "two_rooms"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"place_size": 100}, "must be a power of two, such as 128"),
        ({"remembered": ["maze"]}, "`remembered` names maze"),
        ({"base": "agents/basic"}, "must be a memory_renderer"),
    ],
)
def test_a_config_that_cannot_be_trained_is_refused(folder, settings, message):
    with pytest.raises(jw.JaxworldError, match=message):
        train_renderer(folder, "first", "refused", **settings)
