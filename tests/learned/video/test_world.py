"""The shipped video model of doom/basic as a world, against what the real task gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.video.whitening import Whitening

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def world():
    return jw.pretrained("doom/basic_video").as_world()


def collect(world, **held):
    actions = {name: jnp.full((12, 16), held.get(name, 0.0)) for name in ("strafe", "attack")}
    states = jax.vmap(world.reset)(jax.random.split(KEY, 16))
    return jax.device_get(jw.collect(world, states, jw.Action(**actions), KEY, steps=12, repeat=4).transitions)


def test_waiting_costs_what_it_does_in_the_real_task_and_ends_nothing(world):
    transitions = collect(world)
    assert transitions.observation.shape == (12, 16, 20, 40, 3)
    assert np.mean(transitions.reward == -4) > 0.97
    assert not transitions.terminated.any()


def test_a_shot_costs_five_and_a_kill_pays_and_ends_the_episode(world):
    transitions = collect(world, attack=1.0)
    assert 0.15 < np.mean(transitions.reward == -9) < 0.35  # the pistol fires every 14 ticks
    assert transitions.terminated.any()
    assert np.mean(transitions.reward[transitions.terminated] > 90) > 0.8


def test_the_timeout_is_a_parameter(world):
    truncated = collect(world.with_params({"video/timeout": 20.0})).truncated
    assert np.flatnonzero(truncated.all(axis=1)).tolist() == [4, 9]


def test_what_it_does_not_have_is_refused(world):
    for observe in ("state", "depth"):
        with pytest.raises(jw.JaxworldError, match=r"only RGB frames|have no depth"):
            jw.Env(world, observe=observe).reset(KEY)
    with pytest.raises(jw.JaxworldError, match="outcomes = true"):
        jw.pretrained("doom/video").as_world()


def test_whitening_decorrelates_the_colours_and_can_be_undone():
    rng = np.random.default_rng(0)
    patches = np.float32(rng.normal(size=(64, 1, 16)) + 0.3 * rng.normal(size=(64, 3, 16)))
    whitening = Whitening.fit(patches)
    white = whitening.apply(jnp.asarray(patches))
    np.testing.assert_allclose(np.cov(np.moveaxis(white, 1, 0).reshape(3, -1)), np.eye(3) / 4, atol=0.01)
    np.testing.assert_allclose(whitening.undo(white), patches, atol=1e-4)
