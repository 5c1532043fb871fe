"""The pinhole camera: the ray that each pixel samples, and the projection of points to pixels.

Depth is measured along the view axis, so a ray's direction is scaled to advance one unit of depth. Pixel coordinates
are whole numbers at the points that the pixels sample. docs/camera.md gives the formulas.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

# Doom's view on a 4:3 screen is 90 degrees wide, and stretches the world vertically by 1.2. A wider screen adds to its
# sides. The resolution changes neither.
DOOM_ASPECT_RATIO = 4 / 3
FOCAL_RATIOS = (0.8, 0.5)  # the vertical and horizontal focal lengths, as fractions of the frame's height and width
_REFERENCE_RESOLUTION = (120, 160)  # ViZDoom's smallest. A smaller frame samples like one resized from this.


class Camera(NamedTuple):
    """A camera's pose and resolution.

    In sector terrain, looking up or down shears the image (y-shearing). Walls stay upright, so a whole column of
    pixels is one ray over the floor plan. In voxel terrain the camera really rotates, by `pitch`.
    """

    x: Float[Array, ""]  # the eye, in world units
    y: Float[Array, ""]
    z: Float[Array, ""]
    yaw: Float[Array, ""]  # radians, anticlockwise from +x
    shear: Float[Array, ""]  # the tangent of the pitch; 0 if `pitch` is set
    height: int  # pixels
    width: int
    extra_light: Float[Array, ""] | float = 0.0  # added to every light level
    view_shift: float = 0.0  # how far the status bar moves the view up, as a fraction of the height
    pitch: Float[Array, ""] | None = None  # radians, up is positive; set only for a camera that really rotates
    widening: float = 1.0  # the screen's aspect ratio divided by Doom's

    @property
    def focal_y(self) -> float:
        """The vertical focal length, in pixels."""
        return FOCAL_RATIOS[0] * self.height

    @property
    def focal_x(self) -> float:
        """The horizontal focal length, in pixels."""
        return FOCAL_RATIOS[1] * self.width / self.widening

    @property
    def _doom_pixel_size(self) -> tuple[float, float]:
        """The rows and columns that one of Doom's pixels covers: 1, or less below the reference resolution."""
        return min(self.height / _REFERENCE_RESOLUTION[0], 1), min(self.width / _REFERENCE_RESOLUTION[1], 1)

    @property
    def doom_pixel_slopes(self) -> tuple[float, float]:
        """What a step of one of Doom's pixels adds to `row_slopes` and to `column_slopes`."""
        rows, columns = self._doom_pixel_size
        return rows / self.focal_y, columns / self.focal_x

    # Doom samples a pixel at its bottom-left corner, so the principal point is half of its pixel up and to the right.
    @property
    def horizon(self) -> Float[Array, ""]:
        """The fractional row of the principal point. Unless `pitch` is set, the rays of that row are level."""
        return self.height * (0.5 - self.view_shift) - 0.5 - self._doom_pixel_size[0] / 2 + self.focal_y * self.shear

    @property
    def centre(self) -> float:
        """The fractional column of the principal point, whose rays go straight ahead."""
        return self.width / 2 - 0.5 + self._doom_pixel_size[1] / 2

    @property
    def rows(self) -> Float[Array, "height 1"]:
        """The row numbers, from 0 at the top."""
        return jnp.arange(self.height, dtype=float)[:, None]

    @property
    def column_slopes(self) -> Float[Array, " width"]:
        """How far each column's rays go to the right per unit of depth."""
        return (jnp.arange(self.width, dtype=float) - self.centre) / self.focal_x

    @property
    def row_slopes(self) -> Float[Array, "height 1"]:
        """How far each row's rays go up per unit of depth."""
        return (self.horizon - self.rows) / self.focal_y

    def full_image(self, value: Array) -> Array:
        """Returns a `[height, width]` image filled with one value."""
        return jnp.full((self.height, self.width), value)

    def column_rays(self, extra_slope: float = 0.0) -> tuple[Float[Array, " width"], Float[Array, " width"]]:
        """Returns the world x and y of each column's ray direction, with `extra_slope` added to `column_slopes`."""
        cos = jnp.cos(self.yaw)
        sin = jnp.sin(self.yaw)
        right = self.column_slopes + extra_slope
        return cos + right * sin, sin - right * cos

    def pixel_rays(self) -> tuple[Float[Array, "height width"], ...]:
        """Returns the world x, y and z of each pixel's ray direction. The camera must have a `pitch`."""
        assert self.pitch is not None
        cos_pitch = jnp.cos(self.pitch)
        sin_pitch = jnp.sin(self.pitch)
        right = self.column_slopes[None]
        ahead = cos_pitch - self.row_slopes * sin_pitch
        up = sin_pitch + self.row_slopes * cos_pitch
        cos_yaw = jnp.cos(self.yaw)
        sin_yaw = jnp.sin(self.yaw)
        return tuple(jnp.broadcast_arrays(ahead * cos_yaw + right * sin_yaw, ahead * sin_yaw - right * cos_yaw, up))

    def ray_matrix(self) -> Float[Array, "3 3"]:
        """Returns the matrix from a point `(x, y, 1)` of the frame to its ray, as `View.rays` describes it."""
        cos = jnp.cos(self.yaw)
        sin = jnp.sin(self.yaw)
        zero = jnp.zeros_like(cos)
        ahead = jnp.stack([cos, sin, zero])
        right = jnp.stack([sin, -cos, zero])
        up = jnp.stack([zero, zero, zero + 1])
        if self.pitch is not None:
            level_ahead = ahead
            ahead = level_ahead * jnp.cos(self.pitch) + up * jnp.sin(self.pitch)
            up = up * jnp.cos(self.pitch) - level_ahead * jnp.sin(self.pitch)
        top_left = ahead - right * (self.centre + 0.5) / self.focal_x + up * (self.horizon + 0.5) / self.focal_y
        return jnp.stack([right * self.width / self.focal_x, -up * self.height / self.focal_y, top_left], axis=1)

    def to_view_space(
        self, x: Float[Array, "*n"], y: Float[Array, "*n"]
    ) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns how far a world point lies ahead of the camera and to its right, on the floor plan."""
        cos = jnp.cos(self.yaw)
        sin = jnp.sin(self.yaw)
        ahead = (x - self.x) * cos + (y - self.y) * sin
        right = (x - self.x) * sin - (y - self.y) * cos
        return ahead, right

    def locate_billboard(
        self, position: Float[Array, "n 3"], body_height: Float[Array, "*n"]
    ) -> tuple[Float[Array, "*n"], Float[Array, "*n"], Float[Array, "*n"]]:
        """Locates the billboard of a body whose feet are at `position`.

        If the camera has a `pitch`, the billboard rotates about the middle of the body to face it.

        Returns:
            The billboard's depth, its offset to the right, and the z that projects to the row of its feet.
        """
        x, y, z = position.T
        ahead, right = self.to_view_space(x, y)
        if self.pitch is None:
            return ahead, right, z
        cos = jnp.cos(self.pitch)
        sin = jnp.sin(self.pitch)
        up = z + body_height / 2 - self.z
        depth = ahead * cos + up * sin
        feet_z = self.z + up * cos - ahead * sin - body_height / 2
        return depth, right, feet_z

    def project_column(self, right: Float[Array, "*n"], depth: Float[Array, "*n"], rounded: bool) -> Float[Array, "*n"]:
        """Projects a sprite's left or right edge to a fractional column.

        With `rounded`, the edge is rounded down to one of Doom's pixels, as Doom does. Without, it moves left by half
        of such a pixel, which is the same on average.
        """
        pixel_width = self._doom_pixel_size[1]
        doom_pixels = right / depth * (self.focal_x / pixel_width)
        doom_pixels = jnp.floor(doom_pixels) if rounded else doom_pixels - 0.5
        return self.centre + doom_pixels * pixel_width

    def project_row(self, z: Float[Array, "*n"], depth: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Projects a world height at a depth to a fractional row."""
        return self.horizon - (z - self.z) * (self.focal_y / depth)
