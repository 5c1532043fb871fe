"""Training and scoring completion and discovery."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate.growth import nearest_known, score_completion, score_discovery
from jaxworld.learned.growth import unexplored
from jaxworld.terrain.voxels.crops import CropShape
from jaxworld.train import train
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.growth.dataset import load_crops
from tests.learned.growth.rooms import rooms

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

TINY = {"side": 16, "layers": 8, "below": 2, "width": 16, "depth": 1, "views": 24}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A recording of poses all over the first room, made in the world without voxels."""
    folder = tmp_path_factory.mktemp("growth")
    rng = np.random.default_rng(0)
    (folder / "rooms.toml").write_text(rooms().replace("voxels = 16", ""))
    world = jw.make(folder / "rooms.toml")
    start = jax.device_get(world.reset(jax.random.key(0)).entities)
    rows = {name: np.repeat(getattr(start, name)[None], 24, axis=0) for name in ("position", "yaw", "kind", "active")}
    rows["position"][1:, 0, :2] += rng.uniform((-40, -60), (150, 60), (23, 2))
    rows["yaw"][1:, 0] = rng.uniform(-np.pi, np.pi, 23)
    about = {"source": str(folder / "rooms.toml"), "options": {}, "kinds": world.kinds.names}
    jw.Recorder(folder / "poses", about).add({f"state/entities/{name}": field for name, field in rows.items()})
    return folder / "poses"


def config(recording, name, **settings):
    return {
        "learner": "supervised",
        "steps": 1200,
        "data": {"recordings": [str(recording)]},
        "model": {"name": name} | TINY | settings,
        "optimiser": {"batch": 8, "batches": 50, "learning_rate": 0.01},
    }


def test_an_example_is_what_the_stage_sees_in_a_world(recording):
    shape = CropShape(48, 16, 4)
    data = Dataset([recording], "data")
    example = jax.tree.map(lambda field: field[0], load_crops(data, shape, 16.0, 1, ("gem",)))
    solid, seen, inside = example.unpack_masks()
    truth = jw.make(recording.parent / "rooms.toml", voxels=16)
    world = unexplored(truth)

    @jax.jit
    def read_crop(world, truth, key):
        state = world.reset(key)
        crop = world.terrain.crop(state, 0, shape)
        known = state.terrain.edits.known
        return crop.solid(truth.reset(key).terrain), crop.read(known), crop.read(known | ~known)

    for actual, expected in zip((solid, seen, inside), read_crop(world, truth, jax.random.key(0)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    x, y = np.nonzero(example.kind == 0)
    assert seen[x, y, example.layer[x, y]].tolist() == [True, False, False]


def test_trained_completion_beats_copying_the_nearest_voxel(recording, tmp_path):
    settings = config(recording, "completion")
    train(settings | {"model": settings["model"] | {"refine": True}}, tmp_path)
    scores = score_completion(jw.load(tmp_path / "final"), [recording], 24)
    assert scores["model"]["solid"] > max(scores["nearest"]["solid"], scores["all solid"]["solid"]) + 0.1
    assert scores["model"]["near"] > scores["nearest"]["near"]


def test_trained_discovery_beats_a_uniform_baseline(recording, tmp_path):
    train(config(recording, "discovery"), tmp_path)
    scores = score_discovery(jw.load(tmp_path / "final"), [recording], 24)
    assert scores["model"]["place"] < scores["even"]["place"] - 0.5
    assert scores["model"]["entities"] == pytest.approx(scores["even"]["entities"], rel=0.5)


def test_the_baseline_copies_the_nearest_known_voxel():
    solid = np.array([[[1, 0, 0, 1, 1, 0]]], bool)
    known = np.array([[[1, 0, 0, 0, 0, 1]]], bool)
    assert nearest_known(solid, known).ravel().tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(("settings", "message"), [({"side": 20}, "side"), ({"below": 8}, "less than `layers`")])
def test_an_impossible_crop_is_refused(recording, tmp_path, settings, message):
    with pytest.raises(jw.JaxworldError, match=message):
        train(config(recording, "completion", **settings), tmp_path)
