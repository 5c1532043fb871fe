"""The supervised learner, with the residual and the movement as its models."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import open_loop
from jaxworld.train import train
from jaxworld.train.config import read_config
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.movement.model import MovementModel, MovementSettings
from tests.icy import ICE, icy_recording

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

VALID = """learner = "supervised"
steps = 100
[data]
recordings = ["walks"]
[model]
name = "residual"
stage = "movement"
"""


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    return icy_recording(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def config(walks):
    return {
        "learner": "supervised",
        "steps": 64_000,
        "data": {"recordings": [walks.parent]},
        "model": {"name": "Residual", "stage": "movement", "fields": ["entities.velocity"], "width": 8, "depth": 1},
        "optimiser": {"batch": 64, "batches": 250, "learning_rate": 0.01},
    }


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    return train(config, tmp_path_factory.mktemp("run")).out


def test_a_residual_learns_what_its_rule_gets_wrong(walks, run):
    rule_based = open_loop("written", walks, ticks=20, rollouts=16)
    corrected = open_loop(run, walks, ticks=20, rollouts=16)
    assert corrected.curve("position")[1, -1] < rule_based.curve("position")[1, -1] / 10


def test_a_resumed_run_ends_like_an_uninterrupted_one(config, run, tmp_path):
    assert not train(config, tmp_path, callback=lambda metrics: metrics["update"] == 2).finished
    assert train(config, tmp_path).resumed_from == 32_000
    chex.assert_trees_all_equal(jw.load(tmp_path / "final"), jw.load(run / "final"))


def test_a_residual_keeps_its_rules_parameters_and_wraps_it_once(walks, run):
    world = jw.make(walks.with_name("room.toml"))
    residual = jw.load(run / "final")
    twice = world.with_stage("movement", residual).with_stage("movement", residual)
    assert twice.params["movement/rule/friction"] == world.params["movement/friction"]
    with pytest.raises(jw.JaxworldError, match="unknown stage 'movement'"):
        world.without_stage("movement").with_stage("movement", residual)


def test_the_movement_finds_the_recorded_thrust_and_drag_and_has_a_gradient(walks):
    data = Dataset([walks], "the test")
    model = MovementModel(MovementSettings(width=4, depth=1, ticks=500), data)
    weights = jax.jit(model.init)(jax.random.key(0))
    batch = next(model.batches(data, 16, 0, 0))
    stage = model.export(weights)
    params = data.world().params
    np.testing.assert_allclose(stage.thrust[:2], [params["movement/thrust"], params["movement/strafe_thrust"]], 2e-3)
    np.testing.assert_allclose(stage.retention[1], ICE["movement/friction"], 1e-4)
    gradient, _ = jax.jit(jax.grad(model.loss, has_aux=True))(weights, batch, jax.random.key(0))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert all(any(map(np.any, jax.tree.leaves(network))) for network in gradient.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID.replace("residual", "resdual"), "line 6.*Did you mean 'residual'"),
        (VALID + 'size = "huge"', "line 8.*small, full"),
        (VALID + "widht = 3", "line 8.*Did you mean 'width'"),
        (VALID.replace('stage = "movement"', ""), "line 5.*needs the key `stage`"),
        (VALID.replace('"movement"', '"outcom"'), "Did you mean 'outcome'"),
        (VALID + 'fields = ["entities.health"]', "unknown field 'entities.health'"),
        (VALID.replace("walks", "nowhere"), "line 4.*nowhere: no such folder"),
        (VALID.replace('["walks"]', '["walks"]\nheld_out = ["."]'), "line 5.*also trained on"),
        (VALID.replace('recordings = ["walks"]', ""), "line 3.*needs `recordings`"),
        (VALID + "[ppo]\nworlds = 2", r"line 8.*takes no \[ppo\]"),
        (VALID.replace('learner = "supervised"', ""), 'line 3.*Add learner = "supervised"'),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(walks, tmp_path, text, message):
    walks.with_name("run.toml").write_text(text)
    with pytest.raises(jw.JaxworldError, match=message):
        train(walks.with_name("run.toml"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_config_can_name_a_saved_world_in_place_of_a_source(walks, tmp_path):
    jw.save(tmp_path / "world", jw.make(walks.with_name("room.toml")).with_params(ICE))
    (tmp_path / "run.toml").write_text('steps = 1\n[world]\nmodel = "world"\nresolution = [6, 8]')
    world = read_config(tmp_path / "run.toml").make_world()
    assert world.resolution == (6, 8)
    assert world.params["movement/friction"] == np.float32(ICE["movement/friction"])
    with pytest.raises(jw.JaxworldError, match="takes no `skill`"):
        read_config(tmp_path / "run.toml").with_overrides({"world.skill": 3})
    with pytest.raises(jw.JaxworldError, match="not a whole world"):
        read_config(tmp_path / "run.toml").with_overrides({"world.model": "agents/basic"}).make_world()
