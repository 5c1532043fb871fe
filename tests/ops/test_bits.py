import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.ops.bits import nth_true

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


@pytest.mark.parametrize("length", [1, 31, 32, 33, 200, 9000])
def test_nth_true_finds_what_numpy_finds(length):
    flags = np.random.default_rng(length).random((20, length)) < np.linspace(0, 1, 20)[:, None]
    indices, exists = jax.jit(jax.vmap(nth_true, (0, None)))(flags, jnp.arange(length + 2))
    for row, row_indices, row_exists in zip(flags, np.asarray(indices), np.asarray(exists), strict=True):
        assert row_indices[row_exists].tolist() == np.flatnonzero(row).tolist()
