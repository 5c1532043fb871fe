"""Rays' ends as points, and the few planes through them that lie most in a move's way."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxworld.core.arrays import between
from jaxworld.learned.surroundings import DIRECTIONS, REACH, Scan

PLANES = 4
CORNERS = ((1, 1), (-1, 1), (1, -1))  # those that lead a move up and to the right

_FAR = 1e3  # units
_SAME = 0.02  # units between one plane and another that is taken for it
_BEHIND = 0.1  # units by which a corner may have passed a plane that it has yet to meet


class Points(NamedTuple):
    """Each ray's end, relative to the body's centre, and the normal of the surface there."""

    x: Float[Array, "n rays"]
    y: Float[Array, "n rays"]
    normal_x: Float[Array, "n rays"]
    normal_y: Float[Array, "n rays"]
    found: Bool[Array, "n rays"]
    is_body: Bool[Array, "n rays"]

    @classmethod
    def of(cls, scans: Scan, radius: Float[Array, " n"]) -> "Points":
        x, y = (scans.distance * jnp.asarray(part, scans.distance.dtype)[None] for part in DIRECTIONS.T)
        found = scans.distance < 0.999 * REACH * radius[:, None]
        return cls(x, y, jnp.cos(scans.facing), jnp.sin(scans.facing), found, scans.is_body)

    def mirrored(self, signs: Float[Array, "n 2"]) -> "Points":
        x, y = signs[:, :1], signs[:, 1:]
        return self._replace(x=self.x * x, y=self.y * y, normal_x=self.normal_x * x, normal_y=self.normal_y * y)

    def nearest(self, x: Float[Array, "n places"], y: Float[Array, "n places"]) -> Float[Array, "n places"]:
        """The half-side of the largest empty square round each place."""
        across = jnp.abs(self.x[:, None] - x[..., None]), jnp.abs(self.y[:, None] - y[..., None])
        return jnp.min(jnp.where(across[0] > across[1], *across), axis=2)

    def way_out(self, radius: Float[Array, "n 1"]) -> tuple[Float[Array, "n 1"], Float[Array, "n 2"]]:
        """How deep the deepest point is in the body, and its normal."""
        depth = radius - jnp.maximum(jnp.abs(self.x), jnp.abs(self.y))
        deepest = jnp.argmax(depth, axis=1, keepdims=True)
        depth, *normal = (jnp.take_along_axis(part, deepest, axis=1) for part in (depth, self.normal_x, self.normal_y))
        return jnp.maximum(depth, 0), jnp.concatenate(normal, axis=1)


class Planes(NamedTuple):
    """The first has the point that the free move brings deepest into the body. A move closes on each."""

    exists: Bool[Array, "n planes"]
    is_body: Bool[Array, "n planes"]
    normal_x: Float[Array, "n planes"]
    normal_y: Float[Array, "n planes"]
    offset: Float[Array, "n planes"]  # from the body's centre
    clearance: Float[Array, "n planes"]  # of that point, after the free move
    low: Float[Array, "n planes"]  # the ends of what was seen of it, along (-normal_y, normal_x)
    high: Float[Array, "n planes"]

    @classmethod
    def ahead(cls, points: Points, x: Float[Array, "n 1"], y: Float[Array, "n 1"], radius: Array) -> "Planes":
        clearance = jnp.maximum(jnp.abs(points.x - x), jnp.abs(points.y - y)) - radius
        left = points.found & (x * points.normal_x + y * points.normal_y < 0)

        def pick(left: Array, _: None) -> tuple[Array, Planes]:
            ray = jnp.argmin(jnp.where(left, clearance, _FAR), axis=1, keepdims=True)
            own = Points(*(jnp.take_along_axis(part, ray, axis=1) for part in points))
            offsets = -(points.x * own.normal_x + points.y * own.normal_y)
            offset = -(own.x * own.normal_x + own.y * own.normal_y)
            parallel = points.normal_x * own.normal_x + points.normal_y * own.normal_y > 0.999
            same, places = (
                (jnp.abs(offsets - offset) < _SAME) & parallel,
                points.y * own.normal_x - points.x * own.normal_y,
            )
            low, high = (
                sign * jnp.min(jnp.where(same, sign * places, _FAR), axis=1, keepdims=True) for sign in (1, -1)
            )
            seen = own.is_body, own.normal_x, own.normal_y, offset, jnp.take_along_axis(clearance, ray, axis=1)
            return left & ~same, cls(left.any(axis=1, keepdims=True), *seen, low, high)

        return cls(*(part[..., 0].T for part in jax.lax.scan(pick, left, length=PLANES)[1]))

    def closing(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        return -(x * self.normal_x + y * self.normal_y)

    def along(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        return y * self.normal_x - x * self.normal_y

    def gap(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """From a point."""
        return self.offset - self.closing(x, y)

    def beyond(self, x: Array, y: Array) -> Float[Array, "n planes"]:
        """How far a point is to the side of what was seen; negative if it is in front of that."""
        return jnp.maximum(self.low - self.along(x, y), self.along(x, y) - self.high)

    def shares(self, x: Array, y: Array, radius: Array) -> list[Float[Array, "n planes"]]:
        """Of the move, before each leading corner meets the plane; at most 1, which it is for one that has gone by."""
        shares = []
        for corner in ((radius * signs[0], radius * signs[1]) for signs in CORNERS):
            gone_by = (self.gap(*corner) < -_BEHIND) & (self.beyond(*corner) > 0)
            share = between(self.gap(*corner) / (jnp.maximum(self.closing(x, y), 0) + 1e-6), 0.0, 1.0)
            shares.append(jnp.where(gone_by, 1.0, share))
        return shares
