"""The camera against the formulas in docs/camera.md."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxworld.render.camera import Camera

YAW = 0.7
PITCH = -0.3


def make_camera(height, width, shear=0.0, **options):
    zero = jnp.zeros(())
    return Camera(zero, zero, zero, jnp.float32(YAW), jnp.float32(shear), height, width, **options)


@pytest.mark.parametrize(
    ("resolution", "intrinsics"),
    [((120, 160), (80, 96, 80, 59)), ((64, 64), (32, 51.2, 31.7, 31.233)), ((480, 640), (320, 384, 320, 239))],
)
def test_intrinsics_are_those_of_the_manual(resolution, intrinsics):
    camera = make_camera(*resolution)
    assert (camera.focal_x, camera.focal_y, camera.centre, float(camera.horizon)) == pytest.approx(intrinsics, abs=1e-3)


def test_shear_and_the_status_bar_move_only_the_horizon():
    camera = make_camera(120, 160, shear=np.tan(PITCH), view_shift=0.08)
    assert float(camera.horizon) == pytest.approx(59 - 0.08 * 120 + 96 * np.tan(PITCH))
    assert camera.centre == 80


def test_a_pitched_camera_rotates_its_rays():
    forward = np.array([np.cos(YAW) * np.cos(PITCH), np.sin(YAW) * np.cos(PITCH), np.sin(PITCH)])
    right = np.array([np.sin(YAW), -np.cos(YAW), 0])
    up = np.cross(right, forward)
    v, u = np.indices((120, 160))[..., None]
    rays = make_camera(120, 160, pitch=jnp.float32(PITCH)).pixel_rays()
    np.testing.assert_allclose(np.stack(rays, axis=-1), forward + (u - 80) / 80 * right + (59 - v) / 96 * up, atol=1e-5)
