"""PPO on small worlds whose right answers are known."""

import chex
import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.train import train
from jaxworld.train.metrics import read_metrics

# The cue is in the state for one step. Two steps later, it says whether pressing `use` wins the prize or loses it.
RECALL = """
terrain.grid = "@"
stages.movement = false

[episode]
buttons = ["use"]
combat = false

[params]
prize = 1

[variables]
cue = 0
secret = 0

[[rules]]
when = "tick == 0"
then = ["secret = 0.0001 * (2 * integer(0, 1) - 1)", "cue = 1e6 * secret"]

[[rules]]
when = "tick == 1"
then = "cue = 0"

[[rules]]
when = "tick == 3"
then = ["reward(prize if pressed(use) == (secret > 0) else -prize)", "end()"]
"""
# Pressing `use` wins if a lamp stands ahead, and loses if none does.
LAMP = """
terrain.grid = "@."
stages.movement = false
episode = { buttons = ["use"], combat = false }
kinds.lamp = { radius = 24, height = 64, slots = 1 }

[[spawns]]
kind = "player"
at = [20, 32]
angle = 0

[[rules]]
when = "tick == 0"
then = "spawn(lamp, x=80, y=32, count=integer(0, 1))"

[[rules]]
when = "tick == 1"
then = ["reward(1 if pressed(use) == (count(lamp) > 0) else -1)", "end()"]
"""
THORN = """
terrain.grid = "@"
stages.movement = false
episode = { buttons = ["use"], timeout = 8 }
rules = [{ when = "pressed(use)", then = "player.health = player.health - 1" }]
"""


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    """A config, and its uninterrupted run. The secret is in the state too, but far too small for a network to read."""
    folder = tmp_path_factory.mktemp("recall")
    (folder / "recall.toml").write_text(RECALL)
    config = {
        "steps": 40 * 32 * 16,
        "world": {"source": folder / "recall.toml"},
        "randomise": {"rules/prize": [2, 4]},
        "agent": {"observe": "state", "recurrent": True, "hidden": [32], "repeat": 1},
        "ppo": {"worlds": 32, "horizon": 16, "minibatches": 2, "learning_rate": 0.01},
    }
    return config, train(config, folder / "run").out


def test_a_recurrent_agent_learns_to_remember(recall):
    config, run = recall
    agent = jw.load(run / "final")
    assert score(agent, config["world"]["source"], episodes=64).mean_return > 0.9


def test_each_episode_draws_its_own_parameters(recall):
    returns = [row["return"] for row in read_metrics(recall[1])[-8:]]
    assert np.mean(returns) == pytest.approx(3, abs=0.25) and np.std(returns) < 0.25


def test_a_resumed_run_ends_bit_for_bit_where_an_uninterrupted_one_does(recall, tmp_path):
    config, run = recall
    train(config, tmp_path, callback=lambda metrics: metrics["update"] == 7)
    assert train(config, tmp_path).resumed_from == 7 * 32 * 16
    chex.assert_trees_all_equal(jw.load(tmp_path / "final"), jw.load(run / "final"))


def test_the_final_repeat_and_temperature_change_the_agent_and_not_its_training(recall, tmp_path):
    config, run = recall
    train(config | {"agent": config["agent"] | {"final_repeat": 2, "final_temperature": 0.25}}, tmp_path)
    plain = jw.load(run / "final")
    final = jw.load(tmp_path / "final")
    inputs = np.ones((1, 1, *plain.shape), np.float32), plain.start()[None], np.zeros((1, 1), bool)
    logits = [agent.network.run(agent.weights, *inputs)[0] for agent in (plain, final)]
    assert (plain.repeat, final.repeat) == (1, 2)
    np.testing.assert_allclose(logits[1], 4 * logits[0], rtol=1e-6)


def test_health_shaping_teaches_what_the_reward_does_not(tmp_path):
    (tmp_path / "thorn.toml").write_text(THORN)
    config = {"steps": 8192, "world": {"source": tmp_path / "thorn.toml"}, "agent": {"observe": "state", "repeat": 1}}
    result = train(config | {"ppo": {"worlds": 16, "learning_rate": 0.01, "health_weight": 1}}, tmp_path / "run")
    world = jw.make(tmp_path / "thorn.toml")
    agent = jw.load(tmp_path / "run" / "final")
    observation = jax.jit(jw.Agent.observe)(agent, world, world.reset(jax.random.key(0)))
    assert result.metrics["return"] == 0
    assert not any(agent.act(observation, agent.start(), jax.random.key(n))[0].use for n in range(10))


def test_the_nature_encoder_in_bfloat16_learns_to_answer_what_it_sees(tmp_path):
    (tmp_path / "lamp.toml").write_text(LAMP)
    config = {
        "steps": 16 * 32 * 6,
        "world": {"source": tmp_path / "lamp.toml", "resolution": [36, 36]},
        "agent": {"encoder": "nature", "precision": "bfloat16", "repeat": 1},
        "ppo": {"worlds": 32, "horizon": 6, "minibatches": 6, "epochs": 1, "learning_rate": 0.003},
    }
    agent = jw.load(train(config, tmp_path / "run").out / "final")
    assert (agent.encoder, agent.precision) == ("nature", "bfloat16")
    assert score(agent, tmp_path / "lamp.toml", episodes=64).mean_return > 0.6
