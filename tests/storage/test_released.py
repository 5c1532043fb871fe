"""Files of release 90dc865 still open and resume, even under a later behaviour version. released/make.py wrote them."""

import json
import shutil
import tarfile
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.record import record
from jaxworld.storage.recordings.importing import import_videos
from jaxworld.storage.recordings.states import states_of
from jaxworld.train import sweep, train
from jaxworld.worlds.recorded import make_recorded_world
from tests.conftest import as_numpy, assert_same

RELEASED = Path(__file__).with_name("released")
WORLDS = json.loads((RELEASED / "worlds.json").read_text())
KEY = jax.random.key(0)
WALK = jw.Action(forward=1.0, turn=0.3)


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    with tarfile.open(RELEASED / "stored.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for file in RELEASED.glob("*.toml"):
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    for module in ("core.world", "train.manifest"):
        monkeypatch.setattr(f"jaxworld.{module}.BEHAVIOUR_VERSION", 1000)


def walk(world, state, ticks):
    for _ in range(ticks):
        state = world.step(state, WALK)
    return state


@pytest.mark.parametrize("name", WORLDS)
def test_a_built_in_world_still_takes_its_states(name):
    world = jw.make(name, resolution=(8, 8))
    numbers = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(jw.World.reset, world, KEY)))
    assert {"fingerprint": world.fingerprint, "state_numbers": numbers} == WORLDS[name]


@pytest.mark.parametrize("name", ["last_stand", "works"])
def test_a_saved_world_opens_and_plays_as_one_that_is_made_now(name):
    made = jw.make(f"examples/{name}", resolution=(8, 8))
    saved = jw.load(name)
    assert_same(jw.load(name, like=made), made)
    assert_same(walk(saved, saved.reset(KEY), 3), walk(made, made.reset(KEY), 3))


def test_a_state_goes_on_as_it_did():
    states = jw.load("maze_states")
    actual = walk(jw.make("maze"), states["now"], 25)
    chex.assert_trees_all_close(as_numpy(actual), as_numpy(states["later"]), rtol=1e-7, atol=1e-2)


def test_a_state_goes_on_in_a_world_that_has_more_slots_now():
    world = jw.make("coins.toml")
    states = jw.load("coins_states")
    now = states["now"]
    later = states["later"]
    actual = walk(world, now, 25)
    assert len(actual.entities.id) == 41 and len(later.entities.id) == 17
    assert actual.variables["late"] == later.variables["late"] == 3
    np.testing.assert_array_equal(actual.entities.id[:17], later.entities.id)
    np.testing.assert_allclose(actual.entities.position[:6], later.entities.position[:6], atol=1e-2)
    batch = jax.tree.map(lambda field: field[None], now)
    assert jw.rollout(world, batch, WALK, KEY, steps=380).states.tick[0] == 5


def test_a_recording_opens_and_goes_on():
    first = jw.Recording("recording").episode(1)
    grown = record("coins.toml", "recording", episodes=3, steps=20, channels="camera rgb", resolution=(8, 8))
    assert len(grown) == 3
    np.testing.assert_equal(grown.episode(1), first)
    recording = record("coins.toml", "states_recording", episodes=2, steps=20, channels="state")
    world = make_recorded_world(recording.about, recording.name)
    assert [states_of(episode, world.reset(KEY)).tick[-1] for episode in recording] == [20, 20]


def test_a_renderer_and_a_video_model_draw_what_they_drew():
    with tarfile.open(RELEASED / "models.tar.gz") as archive:
        archive.extractall(filter="data")
    drawn = jw.load("drawn")
    renderer = jw.load("renderer")
    rgb, _ = renderer.draw(drawn["frame"], renderer.start(), KEY)
    np.testing.assert_allclose(np.float32(rgb), np.float32(drawn["rgb"]), atol=1)
    video, _ = jw.load("video").advance(drawn["carry"], WALK, None, KEY)
    np.testing.assert_allclose(np.float32(video), np.float32(drawn["video"]), atol=1)


def test_an_imported_video_is_known_again():
    assert len(import_videos("clip.mp4", "imported", resolution=(8, 8))) == 1


def test_an_unfinished_run_goes_on():
    with pytest.warns(jw.JaxworldWarning, match="the simulator has changed"):
        result = train("run.toml", "run")
    assert (result.resumed_from, result.steps, result.finished) == (32, 96, True)


@pytest.mark.filterwarnings("ignore::jaxworld.JaxworldWarning")
def test_a_sweep_goes_on_and_its_model_plays():
    first = json.loads(Path("sweep/trials/0000/result.json").read_text())
    rows = {row.number: row for row in sweep("sweep.toml", "sweep").trials}
    assert [row.state for row in rows.values()] == ["complete"] * 2 and rows[0].values == first["values"]
    agent = jw.load("sweep/trials/0000/seed-0/final")
    action, _ = agent.act(np.zeros((8, 8, 3), np.uint8), agent.start(), KEY)
    assert isinstance(action, jw.Action)
