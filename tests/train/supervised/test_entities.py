"""The models of entities and events, trained on a game whose rules are written here in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.entities.features import ATTACK_POSE
from jaxworld.storage.recordings.states import fields_of
from jaxworld.train import train
from jaxworld.train.supervised.entities.episode import Episode

TICKS = 40
THROW = 10  # the first row that has the ball
WALKER, THROWER, ABSENT, BALL = 1, 2, 3, 17  # slots
VELOCITY = np.array([-5.0, 0.0, 0.0])


@pytest.fixture(scope="module")
def world():
    return jw.make("doom/take_cover")


@pytest.fixture(scope="module")
def recording(world, tmp_path_factory):
    """One imp walks north by 4 units on every second tick. Another throws a ball, and each tick has a reward of 3."""
    start = jax.device_get(world.reset(jax.random.key(0)).replace(key=np.zeros(2, np.uint32)))
    states = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], TICKS + 1, axis=0), start)
    tick = np.arange(TICKS + 1, dtype=np.int32)
    entities = states.entities
    entities.since[:] = 0
    entities.active[:, ABSENT] = False
    entities.position[:, WALKER, 1] += 4 * ((tick + 1) // 2)
    entities.activity[1:, WALKER] = 1
    entities.kind[:, THROWER] = entities.kind[:, WALKER]

    ball = np.s_[THROW:, BALL]
    entities.active[ball] = True
    entities.id[ball] = 99
    entities.kind[ball] = world.kinds.index("imp_ball")
    entities.position[ball] = entities.position[0, THROWER] + [0, 0, 32] + np.outer(tick[THROW:] - THROW + 1, VELOCITY)
    entities.velocity[ball] = VELOCITY
    entities.yaw[ball] = np.pi

    fields = fields_of(states.replace(tick=tick, reward=np.full((TICKS + 1, 1), 3, np.float32)))
    path = tmp_path_factory.mktemp("game") / "recording"
    observed = [name for name in fields if not name.endswith("activity")]
    jw.Recorder(path, {"source": "doom/take_cover"}, observed).add(fields)
    return path


def train_stage(recording, out, name, **settings):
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
    episode = Episode(world, world.reset(jax.random.key(0)), jw.Recording(recording), 0, wind_up=6)
    assert np.transpose(episode.spawns).tolist() == [[THROW - 1, BALL, THROWER]]
    features = episode.entity_features(BALL + 1)
    assert np.flatnonzero(features.pose[:, THROWER] == ATTACK_POSE)[0] == THROW - 6
    assert features.pose_ticks[THROW - 1, THROWER] == 6
    assert not episode.has_pose[-6:, THROWER].any()
    assert episode.has_target[:, 0].all()


def test_the_push_of_a_hit_is_hidden_from_the_tick_that_must_predict_it(world, recording, tmp_path):
    fields = {name: field.copy() for name, field in jw.Recording(recording).episode(0).items()}
    fields["state/entities/health"][20:, 0] -= 30
    fields["state/entities/velocity"][:, 0, 0] = np.where(np.arange(TICKS + 1) < 20, 1, 9)
    jw.Recorder(tmp_path / "hit", {"source": "doom/take_cover"}).add(fields)
    episode = Episode(world, world.reset(jax.random.key(0)), jw.Recording(tmp_path / "hit"), 0, wind_up=6)
    assert episode.entity_features(1).velocity[18:21, 0, 0].tolist() == [1, 1, 9]


def test_the_trained_stages_replay_the_game(world, recording, tmp_path):
    learned = world
    for name in world.stages:
        learned = learned.without_stage(name)
    for name in ("events", "entities"):
        learned = learned.with_stage(name, train_stage(recording, tmp_path, name))

    state = learned.adopt(world.reset(jax.random.key(1)))
    entities = state.entities.with_slot(ABSENT, active=False).replace(since=jnp.zeros_like(state.entities.since))
    state = state.replace(entities=entities)
    total_reward = 0
    for _ in range(TICKS - 2):
        state = learned.step(state, jw.Action())
        total_reward += state.reward.item()

    expected = jw.Recording(recording).episode(0)
    active = expected["state/entities/active"][TICKS - 2]
    positions = expected["state/entities/position"][TICKS - 2]
    np.testing.assert_array_equal(state.entities.active, active)
    np.testing.assert_allclose(np.asarray(state.entities.position)[active], positions[active], atol=10)
    assert total_reward == 3 * (TICKS - 2)


def test_an_attribute_that_was_not_recorded_is_refused(recording, tmp_path):
    with pytest.raises(jw.JaxworldError, match="has no state/entities/attributes/mana"):
        train_stage(recording, tmp_path, "events", attributes=["mana"])
