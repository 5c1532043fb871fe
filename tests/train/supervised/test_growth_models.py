"""Training and scoring completion and discovery."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate.growth import nearest_known, score_completion, score_discovery
from jaxworld.learned.growth import unexplored
from jaxworld.terrain.voxels.crops import CropShape
from jaxworld.train import train
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.growth.dataset import gather_scenes
from tests.learned.growth.rooms import rooms

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

TINY = {"side": 16, "layers": 8, "below": 2, "width": 16, "depth": 1, "views": 24}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Poses all over the first room, of the world as sectors."""
    folder, random = tmp_path_factory.mktemp("growth"), np.random.default_rng(0)
    (folder / "rooms.toml").write_text(rooms().replace("voxels = 16", ""))
    world = jw.make(folder / "rooms.toml")
    start = jax.device_get(world.reset(jax.random.key(0)).entities)
    rows = {name: np.repeat(getattr(start, name)[None], 24, axis=0) for name in ("position", "yaw", "kind", "active")}
    rows["position"][1:, 0, :2] += random.uniform((-40, -60), (150, 60), (23, 2))
    rows["yaw"][1:, 0] = random.uniform(-np.pi, np.pi, 23)
    about = {"source": str(folder / "rooms.toml"), "options": {}, "kinds": world.kinds.names}
    jw.Recorder(folder / "poses", about).add({f"state/entities/{name}": field for name, field in rows.items()})
    return folder / "poses"


def config(recording, name, **settings):
    tables = {"data": {"recordings": [str(recording)]}, "model": {"name": name} | TINY | settings}
    return tables | {
        "learner": "supervised",
        "steps": 1200,
        "optimiser": {"batch": 8, "batches": 50, "learning_rate": 0.01},
    }


def test_an_example_is_what_the_stage_meets_in_a_world(recording):
    shape, data = CropShape(48, 16, 4), Data([recording], "data")
    scene = jax.tree.map(lambda part: part[0], gather_scenes(data, shape, 16.0, 1, ("gem",)))
    solid, seen, inside = scene.unpacked()
    truth = jw.make(recording.parent / "rooms.toml", voxels=16)
    world = unexplored(truth)

    @jax.jit
    def met(world, truth, key):
        state = world.reset(key)
        crop, known = world.terrain.crop(state, 0, shape), state.terrain.edits.known
        return crop.solid(truth.reset(key).terrain), crop.read(known), crop.read(known | ~known)

    for found, expected in zip((solid, seen, inside), met(world, truth, jax.random.key(0)), strict=True):
        np.testing.assert_array_equal(found, expected)
    x, y = np.nonzero(scene.kind == 0)
    assert seen[x, y, scene.layer[x, y]].tolist() == [True, False, False]


def test_trained_completion_beats_copying_the_nearest_voxel(recording, tmp_path):
    train(config(recording, "completion"), tmp_path)
    scores = score_completion(jw.load(tmp_path / "final"), [recording], 24)
    assert scores["model"]["solid"] > max(scores["nearest"]["solid"], scores["all solid"]["solid"]) + 0.1


def test_trained_discovery_beats_an_even_spread(recording, tmp_path):
    train(config(recording, "discovery"), tmp_path)
    scores = score_discovery(jw.load(tmp_path / "final"), [recording], 24)
    assert scores["model"]["place"] < scores["even"]["place"] - 0.5
    assert scores["model"]["entities"] == pytest.approx(scores["even"]["entities"], rel=0.5)


def test_the_baseline_copies_the_nearest_known_voxel():
    solid, known = np.array([[[1, 0, 0, 1, 1, 0]], [[1, 0, 0, 0, 0, 1]]], bool)[:, None]
    assert nearest_known(solid, known).ravel().tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(("settings", "cause"), [({"side": 20}, "side"), ({"below": 8}, "less than `layers`")])
def test_a_crop_that_cannot_be_is_refused(recording, tmp_path, settings, cause):
    with pytest.raises(jw.JaxworldError, match=cause):
        train(config(recording, "completion", **settings), tmp_path)
