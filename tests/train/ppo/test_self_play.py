"""One policy for several players, in training and in rollouts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.agent.features import state_features
from jaxworld.train import train
from jaxworld.train.metrics import read_metrics

# Each player has a cue of its own for one step. Whoever answers it rightly two steps later takes the other's point.
QUIZ = """
terrain.grid = "@.@"
stages.movement = false
kinds.player.attributes = { cue = 0, secret = 0 }

[episode]
players = 2
buttons = ["use"]
combat = false

[[rules]]
each = "player"
when = "tick == 0"
then = ["self.secret = 0.0001 * (2 * integer(0, 1) - 1)", "self.cue = 1e6 * self.secret"]

[[rules]]
each = "player"
when = "tick == 1"
then = "self.cue = 0"

[[rules]]
each = "player"
other = "player"
when = "tick == 3 and pressed(use, self) == (self.secret > 0)"
then = ["reward(1, self)", "reward(-1, other)", "self.cue = 1"]

[[rules]]
when = "tick == 3"
then = "end()"
"""


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    """The world, and a run of self-play in it."""
    folder = tmp_path_factory.mktemp("quiz")
    (folder / "quiz.toml").write_text(QUIZ)
    config = {
        "steps": 50 * 16 * 20,
        "world": {"source": folder / "quiz.toml"},
        "agent": {"observe": "state", "recurrent": True, "hidden": [32], "repeat": 1},
        "ppo": {"worlds": 16, "horizon": 20, "minibatches": 2, "learning_rate": 0.01},
    }
    return jw.make(folder / "quiz.toml"), train(config, folder / "run").out


def _reset(world, count):
    return jax.vmap(world.reset)(jax.random.split(jax.random.key(0), count))


def test_every_player_learns_from_its_own_view_memory_and_reward(quiz):
    world, run = quiz
    agent = jw.load(run / "final")
    _, is_right = jw.rollout(
        world, _reset(world, 64), agent, jax.random.key(1), steps=8, record=lambda _, s: s.entities.attributes["cue"]
    )
    assert np.asarray(is_right)[[3, 7], :, :2].mean(axis=1).min() > 0.9


def test_metrics_show_progress_when_returns_cancel(quiz):
    rows = read_metrics(quiz[1])
    assert {row["return"] for row in rows} == {0} and {row["episodes"] for row in rows} == {16 * 20 // 5}
    # Guessing, one of the two wins in half of the episodes. Knowing, they draw.
    assert rows[0]["best_return"] == pytest.approx(0.5, abs=0.2) and rows[-1]["best_return"] < 0.15
    assert all(row["gain"] == pytest.approx(row["best_return"] / 2 / 4) for row in rows)


def test_players_who_trade_places_trade_their_features(quiz):
    world, _ = quiz
    poses = [{"x": 40.0, "y": 20.0, "yaw": 0.3}, {"x": 150.0, "y": 40.0, "yaw": 2.0}]

    def features(poses):
        state = world.reset(jax.random.key(0))
        for slot, pose in enumerate(poses):
            state = world.place(state, entity=slot, **pose)
        return np.asarray(_both_features(world, state))

    first = features(poses)
    np.testing.assert_allclose(first, features(poses[::-1])[::-1], atol=1e-6)
    assert np.abs(first[0] - first[1]).max() > 1
    with pytest.raises(jw.JaxworldError, match="no player 2"):
        state_features(world, world.reset(jax.random.key(0)), 2)


@jax.jit
def _both_features(world, state):
    return jax.vmap(lambda player: state_features(world, state, player))(jnp.arange(2))


class _SinglePlayerAgent:
    def start(self):
        return None

    def observe(self, world, state):
        return None

    def act(self, observation, carry, key):
        return jw.Action(), None


def test_an_agent_that_observes_only_one_player_is_refused(quiz):
    with pytest.raises(jw.JaxworldError, match=r"_SinglePlayerAgent.observe must take \(world, state, player\)"):
        jw.rollout(quiz[0], _reset(quiz[0], 64), _SinglePlayerAgent(), jax.random.key(0), steps=1)
