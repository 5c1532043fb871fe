"""The points that a scan's rays hit, and the few planes through them that most obstruct a move.

Coordinates are in units, relative to the body's centre. The leading axis `n` is a batch of bodies.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.learned.movement.features import RAY_DIRECTIONS, RAY_LENGTH, RayScan
from jaxworld.ops.numerics import clip

NUM_PLANES = 4
LEADING_CORNERS = ((1, 1), (-1, 1), (1, -1))  # the corners of a body that lead a move towards +x and +y

_FAR = 1e3  # units
_MERGE_DISTANCE = 0.02  # units within which two parallel planes count as one
_PASSED_MARGIN = 0.1  # units by which a corner may be behind a plane and still count as in front of it


class HitPoints(NamedTuple):
    """The end of each ray, and the normal of the surface there."""

    x: Float[Array, "n rays"]
    y: Float[Array, "n rays"]
    normal_x: Float[Array, "n rays"]
    normal_y: Float[Array, "n rays"]
    is_hit: Bool[Array, "n rays"]  # False if the ray ends in the open
    is_body: Bool[Array, "n rays"]  # whether it hits an entity instead of the terrain

    @classmethod
    def from_scan(cls, scan: RayScan, radius: Float[Array, " n"]) -> "HitPoints":
        """Converts a batch of scans from polar coordinates."""
        x, y = (scan.distance * jnp.asarray(component, scan.distance.dtype)[None] for component in RAY_DIRECTIONS.T)
        is_hit = scan.distance < 0.999 * RAY_LENGTH * radius[:, None]
        return cls(x, y, jnp.cos(scan.normal_angle), jnp.sin(scan.normal_angle), is_hit, scan.is_body)

    def mirror(self, signs: Float[Array, "n 2"]) -> "HitPoints":
        """Returns the points reflected along each axis whose sign is -1."""
        sign_x = signs[:, :1]
        sign_y = signs[:, 1:]
        return self._replace(
            x=self.x * sign_x, y=self.y * sign_y, normal_x=self.normal_x * sign_x, normal_y=self.normal_y * sign_y
        )

    def distance_from(self, x: Float[Array, "n queries"], y: Float[Array, "n queries"]) -> Float[Array, "n queries"]:
        """Returns the Chebyshev distance from each query to the nearest point: the radius of a body that just fits."""
        dx = jnp.abs(self.x[:, None] - x[..., None])
        dy = jnp.abs(self.y[:, None] - y[..., None])
        return jnp.min(jnp.where(dx > dy, dx, dy), axis=2)

    def penetration(self, radius: Float[Array, "n 1"]) -> tuple[Float[Array, "n 1"], Float[Array, "n 2"]]:
        """Returns how deep the deepest point is inside the body, or 0 if none is inside, and the normal there."""
        depths = radius - jnp.maximum(jnp.abs(self.x), jnp.abs(self.y))
        deepest = jnp.argmax(depths, axis=1, keepdims=True)
        depth = jnp.take_along_axis(depths, deepest, axis=1)
        normal = [jnp.take_along_axis(component, deepest, axis=1) for component in (self.normal_x, self.normal_y)]
        return jnp.maximum(depth, 0), jnp.concatenate(normal, axis=1)


class ContactPlanes(NamedTuple):
    """The planes that a move heads towards, the most obstructive first."""

    exists: Bool[Array, "n planes"]  # False for padding
    is_body: Bool[Array, "n planes"]
    normal_x: Float[Array, "n planes"]
    normal_y: Float[Array, "n planes"]
    offset: Float[Array, "n planes"]  # the distance from the body's centre
    clearance: Float[Array, "n planes"]  # from the body after the free move to the plane's nearest point; < 0 inside
    # The ends of the segment that the rays hit, along the tangent (-normal_y, normal_x)
    low: Float[Array, "n planes"]
    high: Float[Array, "n planes"]

    @classmethod
    def find(
        cls, points: HitPoints, move_x: Float[Array, "n 1"], move_y: Float[Array, "n 1"], radius: Float[Array, "n 1"]
    ) -> "ContactPlanes":
        """Picks planes greedily. Each passes through the remaining point with the least clearance after the move."""
        clearances = jnp.maximum(jnp.abs(points.x - move_x), jnp.abs(points.y - move_y)) - radius
        opposes_move = points.is_hit & (move_x * points.normal_x + move_y * points.normal_y < 0)

        def pick_plane(remaining: Bool[Array, "n rays"], _: None) -> tuple[Bool[Array, "n rays"], ContactPlanes]:
            ray = jnp.argmin(jnp.where(remaining, clearances, _FAR), axis=1, keepdims=True)
            point = HitPoints(*(jnp.take_along_axis(field, ray, axis=1) for field in points))
            offset = -(point.x * point.normal_x + point.y * point.normal_y)
            offsets = -(points.x * point.normal_x + points.y * point.normal_y)
            is_parallel = points.normal_x * point.normal_x + points.normal_y * point.normal_y > 0.999
            on_plane = (jnp.abs(offsets - offset) < _MERGE_DISTANCE) & is_parallel
            along = points.y * point.normal_x - points.x * point.normal_y
            plane = cls(
                exists=remaining.any(axis=1, keepdims=True),
                is_body=point.is_body,
                normal_x=point.normal_x,
                normal_y=point.normal_y,
                offset=offset,
                clearance=jnp.take_along_axis(clearances, ray, axis=1),
                low=jnp.min(jnp.where(on_plane, along, _FAR), axis=1, keepdims=True),
                high=-jnp.min(jnp.where(on_plane, -along, _FAR), axis=1, keepdims=True),
            )
            return remaining & ~on_plane, plane

        _, planes = jax.lax.scan(pick_plane, opposes_move, length=NUM_PLANES)
        return cls(*(field[..., 0].T for field in planes))

    def approach(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """Returns the component of a vector towards each plane."""
        return -(x * self.normal_x + y * self.normal_y)

    def tangential(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """Returns the component of a vector along each plane."""
        return y * self.normal_x - x * self.normal_y

    def gap(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """Returns the signed distance from a point to each plane, which is negative behind the plane."""
        return self.offset - self.approach(x, y)

    def past_ends(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """Returns how far a point is past the ends of each plane's segment. It is negative between them."""
        along = self.tangential(x, y)
        return jnp.maximum(self.low - along, along - self.high)

    def times_of_impact(self, move_x: Array, move_y: Array, radius: Array) -> list[Float[Array, "n planes"]]:
        """Returns, for each of `LEADING_CORNERS`, the fraction of the move before it hits each plane.

        The fraction is 1 if the corner does not reach the plane, or has already gone round its end.
        """
        times = []
        for sign_x, sign_y in LEADING_CORNERS:
            corner = (radius * sign_x, radius * sign_y)
            gap = self.gap(*corner)
            has_passed = (gap < -_PASSED_MARGIN) & (self.past_ends(*corner) > 0)
            time = clip(gap / (jnp.maximum(self.approach(move_x, move_y), 0) + 1e-6), 0.0, 1.0)
            times.append(jnp.where(has_passed, 1.0, time))
        return times
