import jax
import jax.numpy as jnp
import pytest

from jaxworld.ops.masks import if_any_in_batch

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def test_if_any_in_batch_takes_or_skips_its_branch_for_a_whole_batch():
    count_calls = jax.vmap(lambda flag: if_any_in_batch(flag, lambda count: count + 1, 0))
    assert count_calls(jnp.array([False, False])).tolist() == [0, 0]
    assert count_calls(jnp.array([False, True])).tolist() == [1, 1]
