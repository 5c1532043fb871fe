import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.core import arrays


@pytest.mark.parametrize("length", [1, 31, 32, 33, 200])
def test_nth_true_finds_what_numpy_finds(length):
    flags = np.random.default_rng(length).random((20, length)) < np.linspace(0, 1, 20)[:, None]
    places, exist = jax.jit(jax.vmap(arrays.nth_true, (0, None)))(flags, jnp.arange(length + 2))
    for row, found, exists in zip(flags, np.asarray(places), np.asarray(exist), strict=True):
        assert found[exists].tolist() == np.flatnonzero(row).tolist()


def test_for_each_true_visits_each_flag_once_whatever_the_other_worlds_hold():
    flags = np.random.default_rng(0).random((2, 3, 70)) < np.array([0, 0.1, 1])[:, None]

    def visits(row):
        return arrays.for_each_true(row, 4, lambda at, exists, seen: seen.at[at].add(exists), jnp.zeros(70, jnp.int32))

    np.testing.assert_array_equal(jax.vmap(jax.vmap(visits))(flags), flags)


def test_if_anywhere_skips_its_branch_for_a_whole_batch():
    ran = jax.vmap(lambda flag: arrays.if_anywhere(flag, lambda count: count + 1, 0))
    assert ran(jnp.array([False, False])).tolist() == [0, 0]
    assert ran(jnp.array([False, True])).tolist() == [1, 1]


def test_whole_rounds_down():
    values = np.append(np.random.default_rng(0).uniform(0, 70_000, 500), [0, 0.999, 1, 4095.5]).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(arrays.whole)(values), np.floor(values))
