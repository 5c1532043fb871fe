"""Sampling a network's outputs, and teacher forcing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.learned.entities.sampling import RandomSampler, TeacherForcing
from jaxworld.ops.random import HashRng

PROBABILITIES = np.array([0.6, 0.0005, 0.3, 0.0995], np.float32)
GAUSSIAN = np.array([[0.0, 5.0, np.log(np.e - 1)]], np.float32)  # a mean of 5 and a standard deviation of 1


@jax.jit
def sample_many(temperature, min_p):
    sampler = RandomSampler(HashRng(jnp.uint32(1)), temperature, min_p)

    def sample(index):
        forked = sampler.fork(index)
        return forked.categorical("a", jnp.log(PROBABILITIES)), forked.gaussian_mixture("b", jnp.array(GAUSSIAN))[0]

    return jax.vmap(sample)(jnp.arange(40_000))


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_the_temperature_flattens_probabilities_and_widens_gaussians(temperature):
    choices, values = jax.device_get(sample_many(temperature, 0.0))
    weights = PROBABILITIES ** (1 / temperature)
    np.testing.assert_allclose(np.bincount(choices, minlength=4) / len(choices), weights / weights.sum(), atol=0.01)
    np.testing.assert_allclose([values.mean(), values.var() / temperature], [5, 1], atol=0.05)


def test_a_temperature_of_zero_gives_the_mode():
    choices, values = sample_many(0.0, 0.0)
    assert set(choices.tolist()) == {0}
    assert set(values.tolist()) == {5.0}


def test_min_p_cuts_off_rare_choices():
    assert 1 in sample_many(1.0, 0.0)[0].tolist()
    assert set(sample_many(1.0, 0.002)[0].tolist()) == {0, 2, 3}


def test_teacher_forcing_returns_the_target_and_stores_its_cross_entropy():
    teacher = TeacherForcing({"a": jnp.int32(2), "b": jnp.int32(1)})
    assert teacher.categorical("a", jnp.log(PROBABILITIES)) == 2
    teacher.categorical("b", jnp.log(PROBABILITIES), mask=False)
    np.testing.assert_allclose([teacher.losses["a"], teacher.losses["b"]], [-np.log(0.3), 0], atol=1e-5)
