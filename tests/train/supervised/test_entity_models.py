"""The models of entities and events, fitted to a game whose laws are written here in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.storage.recordings.states import fields_of
from jaxworld.train import train
from jaxworld.train.supervised.entities.dataset import History

TICKS, THROW, BALL = 40, 10, 17
VELOCITY = np.array([-5.0, 0.0, 0.0])


@pytest.fixture(scope="module")
def world():
    return jw.make("doom/take_cover")


@pytest.fixture(scope="module")
def recording(world, tmp_path_factory):
    """One imp walks north by 4 units on every second tick. Another throws a ball, and each tick is worth 3."""
    start = jax.device_get(world.reset(jax.random.key(0)).replace(key=np.zeros(2, np.uint32)))
    start = start.replace(entities=start.entities.replace(since=np.zeros_like(start.entities.since)))
    states = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], TICKS + 1, axis=0), start)
    own, tick = states.entities, np.arange(TICKS + 1, dtype=np.int32)
    own.active[:, 3] = False
    own.position[:, 1, 1] += 4 * ((tick + 1) // 2)
    own.kind[:, 2], own.activity[1:, 1] = own.kind[:, 1], 1
    own.active[THROW:, BALL], own.id[THROW:, BALL], own.kind[THROW:, BALL] = True, 99, world.kinds.index("imp_ball")
    own.position[THROW:, BALL] = own.position[0, 2] + [0, 0, 32] + np.outer(tick[THROW:] - THROW + 1, VELOCITY)
    own.velocity[THROW:, BALL], own.yaw[THROW:, BALL] = VELOCITY, np.pi
    fields = fields_of(states.replace(tick=tick, reward=np.full((TICKS + 1, 1), 3, np.float32)))
    path = tmp_path_factory.mktemp("game") / "recording"
    observed = [name for name in fields if not name.endswith("activity")]
    recorder = jw.Recorder(path, {"source": "doom/take_cover"}, observed)
    recorder.add(fields)
    return path


def fitted(recording, out, name, **settings):
    sizes = {"width": 16, "depth": 1, "neighbours": 1, "probes": [], "sight": False, "wind_up": 0, "temperature": 0}
    config = {
        "learner": "supervised",
        "steps": 64_000,
        "data": {"recordings": [recording]},
        "model": {"name": name, **sizes, **settings},
        "optimiser": {"batch": 32, "learning_rate": 0.005},
    }
    return jw.load(train(config, out / name).out / "final")


def test_a_throw_is_traced_to_its_parent_and_its_wind_up(world, recording):
    history = History(world, world.reset(jax.random.key(0)), jw.Recording(recording), 0, wind_up=6)
    assert np.transpose(history.births).tolist() == [[THROW - 1, BALL, 2]]
    crowd = history.crowd(BALL + 1)
    assert np.flatnonzero(crowd.pose[:, 2] == 2)[0] == THROW - 6 and crowd.elapsed[THROW - 1, 2] == 6
    assert not history.known[-6:, 2].any() and history.known[:, 0].all()


def test_the_fitted_stages_play_the_game_again(world, recording, tmp_path):
    learned = world
    for name in world.stages:
        learned = learned.without_stage(name)
    for name in ("events", "entities"):
        learned = learned.with_stage(name, fitted(recording, tmp_path, name))
    state, total = learned.reset(jax.random.key(1)), 0
    state = state.replace(
        entities=state.entities.with_slot(3, active=False).replace(since=jnp.zeros_like(state.entities.since))
    )
    for _ in range(TICKS - 2):
        total += (state := learned.step(state, jw.Action())).reward[0]
    truth = jw.Recording(recording).episode(0)
    active = truth["state/entities/active"][TICKS - 2]
    np.testing.assert_array_equal(state.entities.active, active)
    np.testing.assert_allclose(
        state.entities.position[active], truth["state/entities/position"][TICKS - 2, active], atol=10
    )
    assert total == 3 * (TICKS - 2)


def test_an_attribute_that_was_not_recorded_is_refused(recording, tmp_path):
    with pytest.raises(jw.JaxworldError, match="has no state/entities/attributes/mana"):
        fitted(recording, tmp_path, "events", attributes=["mana"])
