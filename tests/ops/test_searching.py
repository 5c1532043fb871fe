import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.ops.searching import for_each_group, for_each_true, search_where

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


@pytest.mark.parametrize("group_size", [None, 4])
def test_each_flag_is_visited_once_whatever_the_other_worlds_hold(group_size):
    flags = np.random.default_rng(0).random((2, 3, 70)) < np.array([0, 0.1, 1])[:, None]

    def visit(index, exists, counts):
        return counts.at[index].add(exists)

    def count_visits(row):
        zeros = jnp.zeros(70, jnp.int32)
        return for_each_group(row, group_size, visit, zeros) if group_size else for_each_true(row, visit, zeros)

    np.testing.assert_array_equal(jax.vmap(jax.vmap(count_visits))(flags), flags)


@pytest.mark.parametrize("shape", [(), (1,), (40,), (2, 5)])
def test_a_search_fills_each_world_s_flagged_rows_from_that_world_s_numbers(shape):
    rng = np.random.default_rng(0)
    flags = rng.random((*shape, 7)) < 0.4
    numbers = rng.integers(99, size=(*shape, 7))

    def search(flags, numbers):
        return search_where(flags, lambda index: numbers[index] * numbers.sum() + index, jnp.full(7, -1))

    for _ in shape:
        search = jax.vmap(search)
    expected = np.where(flags, numbers * numbers.sum(-1, keepdims=True) + np.arange(7), -1)
    np.testing.assert_array_equal(jax.jit(search)(flags, numbers), expected)
