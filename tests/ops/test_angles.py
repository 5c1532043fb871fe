import jax
import numpy as np
import pytest

from jaxworld.ops.angles import cos_sin, vector_angle

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

ANGLES = np.append(np.linspace(-7, 7, 1001), np.arange(-3, 4) * np.pi / 4).astype(np.float32)


def test_the_polynomials_agree_with_numpy_at_every_angle():
    x = np.cos(ANGLES)
    y = np.sin(ANGLES)
    np.testing.assert_allclose(cos_sin(ANGLES), [x, y], atol=1e-6)
    np.testing.assert_allclose(vector_angle(300 * x, 300 * y), np.arctan2(y, x), atol=1e-6)


def test_their_gradients_are_right_and_stay_finite_at_the_origin():
    x = np.cos(ANGLES)
    y = np.sin(ANGLES)
    np.testing.assert_allclose(jax.vmap(jax.jacfwd(cos_sin))(ANGLES), [-y, x], atol=1e-4)
    np.testing.assert_allclose(jax.vmap(jax.grad(vector_angle, (0, 1)))(x, y), [-y, x], atol=1e-4)
    assert np.isfinite(jax.grad(vector_angle, (0, 1))(0.0, 0.0)).all()
