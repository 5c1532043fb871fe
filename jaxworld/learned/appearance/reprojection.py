"""Moves the previous frame to the present view, by its depth and its camera."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float, UInt8, UInt32

from jaxworld.core.frame import Frame, Semantic, View, pixel_centres

_DEPTH_TOLERANCE = 0.08  # the fraction by which a point may be off the previous depth, and still count as seen


class Reprojected(NamedTuple):
    """The previous frame as the present camera would see it."""

    rgb: Float[Array, "height width 3"]  # from 0 to 1
    realness: Float[Array, "height width"]
    is_valid: Bool[Array, "height width"]  # the previous frame showed this point
    is_aligned: Bool[Array, ""]  # otherwise its camera is unknown, and it has not been moved


class PreviousFrame(NamedTuple):
    """The last frame that a renderer drew or was given."""

    rgb: UInt8[Array, "height width 3"]
    realness: Float[Array, "height width"]  # 1 for a real pixel, and less with each frame that has been drawn from it
    depth: Float[Array, "height width"]
    eye: Float[Array, "3"]  # this and the next two are as in `View`
    rays: Float[Array, "3 3"]
    place: UInt32[Array, ""]
    exists: Bool[Array, ""]
    has_camera: Bool[Array, ""]

    @classmethod
    def without_camera(cls, rgb: UInt8[Array, "height width 3"], exists: Bool[Array, ""] | bool) -> "PreviousFrame":
        """Returns a real frame of which only the colours are known, or no frame at all."""
        ones = jnp.ones(rgb.shape[:2], jnp.float32)
        eye = jnp.zeros(3, jnp.float32)
        return cls(
            rgb, ones, ones, eye, jnp.eye(3, dtype=jnp.float32), jnp.uint32(0), jnp.asarray(exists), jnp.array(False)
        )

    @classmethod
    def of(cls, frame: Frame, rgb: UInt8[Array, "height width 3"], realness: Float[Array, "..."]) -> "PreviousFrame":
        """Returns a frame with these colours."""
        view = cast(View, frame.view)
        realness = jnp.broadcast_to(realness, frame.depth.shape).astype(jnp.float32)
        return cls(rgb, realness, frame.depth, view.eye, view.rays, view.place, jnp.array(True), jnp.array(True))

    def reproject(self, frame: Frame) -> Reprojected:
        """Looks up each pixel of `frame` where this frame showed the same point."""
        height, width = frame.depth.shape
        offset = frame.position - self.eye[None, None]
        a, b, c = self.rays.T
        inverse = jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)]) / jnp.dot(a, jnp.cross(b, c))
        x, y, depth = (jnp.sum(offset * row[None, None], axis=-1) for row in inverse)

        # The held weapon and the status bar move with the camera.
        stays = ~self.has_camera | (frame.semantic >= Semantic.HELD_WEAPON)
        own_x, own_y = pixel_centres((height, width))
        x = jnp.where(stays, own_x, x / jnp.maximum(depth, 1))
        y = jnp.where(stays, own_y, y / jnp.maximum(depth, 1))
        depth = jnp.where(stays, frame.depth, depth)
        coordinates = [y * height - 0.5, x * width - 0.5]

        def sample(image: Float[Array, "height width"], order: int = 1) -> Float[Array, "height width"]:
            return map_coordinates(image, coordinates, order, mode="nearest")

        is_inside = (x > 0) & (x < 1) & (y > 0) & (y < 1)
        inverse_depth = sample(1 / jnp.maximum(self.depth, 1))  # which is linear across a plane
        is_same_point = is_inside & (jnp.abs(inverse_depth * depth - 1) < _DEPTH_TOLERANCE)
        is_valid = self.exists & (~self.has_camera | (is_same_point & (self.place == cast(View, frame.view).place)))
        rgb = jax.vmap(sample, -1, -1)(self.rgb.astype(jnp.float32) / 255)
        return Reprojected(rgb, jnp.where(is_valid, sample(self.realness, order=0), 0), is_valid, self.has_camera)
