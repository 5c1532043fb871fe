"""The eye, and which ray each pixel samples."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

# The view is that of the game at 160x120: 90 degrees across, with pixels 1.2 times as tall as they are wide.
_REFERENCE = (120, 160)
FOCAL = (0.8, 0.5)  # as shares of the height and the width


class Camera(NamedTuple):
    """Looking up or down shears the picture, so walls stay upright and a column is one ray over the floor plan."""

    x: Float[Array, ""]
    y: Float[Array, ""]
    z: Float[Array, ""]
    yaw: Float[Array, ""]
    tilt: Float[Array, ""]  # the tangent of the pitch
    height: int
    width: int
    glare: Float[Array, ""] | float = 0.0  # added to every light
    lift: float = 0.0  # the share of the height by which the view's centre lies over the frame's
    pitch: Float[Array, ""] | None = None  # set, with no tilt, for a camera that really turns up and down

    @property
    def focal_y(self) -> float:
        return FOCAL[0] * self.height

    @property
    def focal_x(self) -> float:
        return FOCAL[1] * self.width

    @property
    def _game_pixel(self) -> tuple[float, float]:
        """The rows and the columns that one of the game's pixels covers."""
        return min(self.height / _REFERENCE[0], 1), min(self.width / _REFERENCE[1], 1)

    @property
    def pixel_slopes(self) -> tuple[float, float]:
        """What one of the game's pixels adds to `upwards` and to `rightwards`."""
        return self._game_pixel[0] / self.focal_y, self._game_pixel[1] / self.focal_x

    # The game samples a pixel's bottom-left corner. A smaller frame samples where a resized one has its centres.
    @property
    def horizon(self) -> Float[Array, ""]:
        """The row, as a fraction, whose rays are level."""
        return self.height * (0.5 - self.lift) - 0.5 - self._game_pixel[0] / 2 + self.focal_y * self.tilt

    @property
    def centre(self) -> float:
        """The column, as a fraction, whose ray goes straight ahead."""
        return self.width / 2 - 0.5 + self._game_pixel[1] / 2

    @property
    def rows(self) -> Float[Array, "height 1"]:
        return jnp.arange(self.height, dtype=float)[:, None]

    @property
    def rightwards(self) -> Float[Array, " width"]:
        """How far each column's ray goes to the right for each unit of depth."""
        return (jnp.arange(self.width, dtype=float) - self.centre) / self.focal_x

    @property
    def upwards(self) -> Float[Array, "height 1"]:
        return (self.horizon - self.rows) / self.focal_y

    def blank(self, value: Array) -> Array:
        """A frame of one value."""
        return jnp.full((self.height, self.width), value)

    def rays(self, aside: float = 0.0) -> tuple[Float[Array, " width"], Float[Array, " width"]]:
        """Each column's x and y for each unit of depth, with `aside` added to `rightwards`."""
        cos, sin, rightwards = jnp.cos(self.yaw), jnp.sin(self.yaw), self.rightwards + aside
        return cos + rightwards * sin, sin - rightwards * cos

    def in_view(self, x: Float[Array, "*n"], y: Float[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """How far a point is ahead, and how far to the right."""
        cos, sin = jnp.cos(self.yaw), jnp.sin(self.yaw)
        return (x - self.x) * cos + (y - self.y) * sin, (x - self.x) * sin - (y - self.y) * cos

    def pixel_rays(self) -> tuple[Float[Array, "height width"], ...]:
        """Each pixel's x, y and z for each unit of depth, with a `pitch`."""
        assert self.pitch is not None
        cos, sin, rightwards = jnp.cos(self.pitch), jnp.sin(self.pitch), self.rightwards[None]
        ahead, up = cos - self.upwards * sin, sin + self.upwards * cos
        cos, sin = jnp.cos(self.yaw), jnp.sin(self.yaw)
        return tuple(jnp.broadcast_arrays(ahead * cos + rightwards * sin, ahead * sin - rightwards * cos, up))

    def anchor(
        self, position: Float[Array, "n 3"], tall: Float[Array, "*n"]
    ) -> tuple[Float[Array, "*n"], Float[Array, "*n"], Float[Array, "*n"]]:
        """The depth of a body's picture, how far right it is, and the height of its feet for `row_of`.

        With a `pitch`, the picture turns about the body's middle to face the camera.
        """
        x, y, z = position.T
        ahead, right = self.in_view(x, y)
        if self.pitch is None:
            return ahead, right, z
        cos, sin, up = jnp.cos(self.pitch), jnp.sin(self.pitch), z + tall / 2 - self.z
        return ahead * cos + up * sin, right, self.z + up * cos - ahead * sin - tall / 2

    def column_of(self, right: Float[Array, "*n"], depth: Float[Array, "*n"], rounded: bool) -> Float[Array, "*n"]:
        """Where a sprite's side falls. The game rounds it down to a whole pixel of its own, so by half on average."""
        pixel = self._game_pixel[1]
        pixels = right / depth * (self.focal_x / pixel)
        return self.centre + (jnp.floor(pixels) if rounded else pixels - 0.5) * pixel

    def row_of(self, z: Float[Array, "*n"], depth: Float[Array, "*n"]) -> Float[Array, "*n"]:
        return self.horizon - (z - self.z) * (self.focal_y / depth)
