"""Sampling a network's choices, and scoring them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.learned.entities.sampling import Sampler, Teacher
from jaxworld.ops.random import HashRng

CHANCES = np.array([0.6, 0.0005, 0.3, 0.0995], np.float32)


@jax.jit
def draws(temperature, least_chance):
    def one(number):
        sampler = Sampler(HashRng(jnp.uint32(1)).fork(number), temperature, least_chance)
        return sampler.choose("a", jnp.log(CHANCES)), sampler.draw("b", jnp.array([[0.0, 5.0, np.log(np.e - 1)]]))[0]

    return jax.vmap(one)(jnp.arange(40_000))


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_the_temperature_flattens_chances_and_widens_normals(temperature):
    choices, values = draws(temperature, 0.0)
    odds = CHANCES ** (1 / temperature)
    np.testing.assert_allclose(np.bincount(choices, minlength=4) / len(choices), odds / odds.sum(), atol=0.01)
    np.testing.assert_allclose([values.mean(), values.var() / temperature], [5, 1], atol=0.05)


def test_no_temperature_gives_the_likeliest():
    choices, values = draws(0.0, 0.0)
    assert set(choices.tolist()) == {0} and set(values.tolist()) == {5.0}


def test_freak_choices_are_cut_off():
    assert 1 in draws(1.0, 0.0)[0]
    assert set(draws(1.0, 0.002)[0].tolist()) == {0, 2, 3}


def test_a_teacher_gives_the_answer_and_notes_its_surprise():
    teacher = Teacher({"a": jnp.int32(2), "b": jnp.int32(1)})
    assert teacher.choose("a", jnp.log(CHANCES)) == 2
    teacher.choose("b", jnp.log(CHANCES), counts=False)
    np.testing.assert_allclose([teacher.losses["a"], teacher.losses["b"]], [-np.log(0.3), 0], atol=1e-5)
