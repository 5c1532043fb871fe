import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.ops import bits, masks, searching

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


@pytest.mark.parametrize("length", [1, 31, 32, 33, 200, 9000])
def test_nth_true_finds_what_numpy_finds(length):
    flags = np.random.default_rng(length).random((20, length)) < np.linspace(0, 1, 20)[:, None]
    places, exist = jax.jit(jax.vmap(bits.nth_true, (0, None)))(flags, jnp.arange(length + 2))
    for row, found, exists in zip(flags, np.asarray(places), np.asarray(exist), strict=True):
        assert found[exists].tolist() == np.flatnonzero(row).tolist()


@pytest.mark.parametrize("group", [None, 4])
def test_each_flag_is_visited_once_whatever_the_other_worlds_hold(group):
    flags = np.random.default_rng(0).random((2, 3, 70)) < np.array([0, 0.1, 1])[:, None]

    def note(at, exists, seen):
        return seen.at[at].add(exists)

    def visits(row):
        none = jnp.zeros(70, jnp.int32)
        return searching.for_each_group(row, group, note, none) if group else searching.for_each_true(row, note, none)

    np.testing.assert_array_equal(jax.vmap(jax.vmap(visits))(flags), flags)


@pytest.mark.parametrize("shape", [(), (1,), (40,), (2, 5)])
def test_a_search_fills_each_world_s_flagged_rows_from_that_world_s_numbers(shape):
    random = np.random.default_rng(0)
    flags, numbers = random.random((*shape, 7)) < 0.4, random.integers(99, size=(*shape, 7))

    def search(flags, numbers):
        return searching.search_where(flags, lambda at: numbers[at] * numbers.sum() + at, jnp.full(7, -1))

    for _ in shape:
        search = jax.vmap(search)
    expected = np.where(flags, numbers * numbers.sum(-1, keepdims=True) + np.arange(7), -1)
    np.testing.assert_array_equal(jax.jit(search)(flags, numbers), expected)


def test_if_anywhere_skips_its_branch_for_a_whole_batch():
    ran = jax.vmap(lambda flag: masks.if_any_in_batch(flag, lambda count: count + 1, 0))
    assert ran(jnp.array([False, False])).tolist() == [0, 0]
    assert ran(jnp.array([False, True])).tolist() == [1, 1]


def test_whole_rounds_down():
    values = np.append(np.random.default_rng(0).uniform(0, 70_000, 500), [0, 0.999, 1, 4095.5]).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(masks.floor_to_int)(values), np.floor(values))
