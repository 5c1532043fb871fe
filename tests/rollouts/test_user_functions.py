"""A user's function or agent never runs stale, and is compiled again only when it has changed."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.rollouts.user_functions import JitArgument

KEY = jax.random.key(0)
ROOM = """
terrain.grid = "..@.."
episode = { timeout = 8, combat = false }
rules = [{ then = "reward(player.x - 160)" }]
"""
SETTINGS = {"forward": 1.0}


class Walker:
    def __init__(self):
        self.weights = np.ones(3, np.float32)

    def start(self):
        return 0

    def observe(self, world, state):
        return state.tick

    def act(self, observation, carry, key):
        return jw.Action(forward=jnp.mean(self.weights)), carry


def policy_with_global(world, state, key):
    return jw.Action(forward=SETTINGS["forward"])


@pytest.fixture(scope="module")
def world(world_from):
    return world_from(ROOM, resolution=(8, 8))


def distance_walked(world, policy):
    states = jw.rollout(world, jax.vmap(world.reset)(KEY[None]), policy, KEY, steps=7).states
    return float(states.entities.position[0, 0, 0]) - 160


@pytest.mark.parametrize("play", [distance_walked, lambda world, agent: score(agent, world, episodes=2).mean_return])
def test_an_agent_whose_weights_changed_in_place_walks_the_other_way(world, play):
    agent = Walker()
    first = play(world, agent)
    agent.weights *= -1
    assert first > 5 and play(world, agent) == pytest.approx(-first, rel=1e-3)


def test_a_global_that_a_policy_or_an_observer_reads_is_read_again(world, monkeypatch):
    def observe(world, state):
        return jnp.asarray(SETTINGS["forward"])

    first = distance_walked(world, policy_with_global)
    first_observation, _ = jw.Env(world, observe=observe).reset(KEY)
    monkeypatch.setitem(SETTINGS, "forward", -1.0)
    assert distance_walked(world, policy_with_global) == pytest.approx(-first, rel=1e-3)
    assert (first_observation, jw.Env(world, observe=observe).reset(KEY)[0]) == (1, -1)


def test_a_function_keeps_its_cache_key_until_what_it_reads_changes(world):
    network = linen.Sequential([linen.Dense(4), jax.nn.relu, linen.Dense(1)])
    weights = network.init(KEY, jnp.ones(8 * 8 * 3))

    def apply_network(world, state):
        pixels = world.render(state).rgb.ravel().astype(float)
        return jax.lax.cond(state.tick > 0, lambda: network.apply(weights, pixels), lambda: jnp.zeros(1))

    def cache_key():
        return jax.tree.structure(JitArgument.wrap(apply_network, operator.call, world, world.reset(KEY)))

    first = cache_key()
    assert cache_key() == first
    weights = jax.tree.map(lambda weight: weight + 1, weights)
    assert cache_key() != first
