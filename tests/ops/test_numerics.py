import jax
import numpy as np
import pytest

from jaxworld.ops.numerics import floor_to_int

pytestmark = pytest.mark.usefixtures("inside_jaxworld")


def test_floor_to_int_rounds_down():
    values = np.append(np.random.default_rng(0).uniform(0, 70_000, 500), [0, 0.999, 1, 4095.5]).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(floor_to_int)(values), np.floor(values))
