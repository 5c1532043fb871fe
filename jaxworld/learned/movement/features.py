"""What a walking body perceives: rays along the world's axes, since its square does not turn, and the ground.

MERGED: Rays' ends as points, and the few planes through them that lie most in a move's way."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.protocols import STOPS_PLAYERS, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, safe_divide
from jaxworld.stages.collision import Boxes

RAYS = 64  # counter-clockwise from +x; a multiple of 8, so that one passes through each corner of the body
REACH = 4.0  # in radii of the body
TOE, KNEE, BROW = 0.5, 24.5, 0.5  # the rays' heights: two over the feet, and one under the top of the head

_ANGLES = np.arange(RAYS) * (2 * np.pi / RAYS)
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).round(12)
_NEAREST_BODIES = 4
_FOOTPRINTS = (1.0, 0.99, 0.9, 0.5, 0.0)  # as shares of the radius


class Scan(NamedTuple):
    """What each ray meets first, at any of its heights."""

    distance: Float[Array, " rays"]  # from the centre, at most REACH radii
    facing: Float[Array, " rays"]  # the angle of that surface's normal
    is_body: Bool[Array, " rays"]  # an entity, and not the terrain


class Underfoot(NamedTuple):
    cell: Int[Array, ""]
    floor: Float[Array, ""]
    ceiling: Float[Array, ""]


def body_of(world: World, state: State, slot: Int[Array, ""] | int) -> Body:
    kind = state.entities.kind[slot]
    return Body(take(world.kinds.radius, kind), take(world.kinds.height, kind), KNEE)


def scan(world: World, state: State, slot: Int[Array, ""] | int) -> Scan:
    position, body = state.entities.position[slot], body_of(world, state, slot)
    reach, knee = REACH * body.radius, jnp.minimum(KNEE, body.height / 2)
    rays = jnp.broadcast_to(reach * jnp.asarray(np.pad(DIRECTIONS, ((0, 0), (0, 1))), position.dtype), (3, RAYS, 3))
    origins = jnp.broadcast_to(position, rays.shape).at[..., 2].add(jnp.stack([knee, body.height - BROW, TOE])[:, None])
    cells = jnp.broadcast_to(state.entities.cell[slot], (3, RAYS))
    free, pull_back = jax.vjp(lambda at: world.terrain.trace(state.terrain, cells, at, rays, STOPS_PLAYERS), origins)
    # A ray grows fastest when its origin moves along the normal of what it meets, on any terrain.
    normals = jax.lax.stop_gradient(pull_back(jnp.ones_like(free))[0])
    # A step is no wall, unless there is too little room over it.
    over = jax.lax.stop_gradient(origins[0] + rays[0] * (free[2] + TOE / reach)[:, None])
    steps = jax.vmap(world.terrain.footing_at, (None, 0))(state.terrain, over)
    free = free.at[2].set(jnp.where(steps.clear & (steps.ceiling - steps.floor < body.height), free[2], 1))
    first = jnp.argmin(free, axis=0)[None]
    share, x, y = (jnp.take_along_axis(part, first, axis=0)[0] for part in (free, normals[..., 0], normals[..., 1]))
    distance = reach * share
    facing = jnp.where((x == 0) & (y == 0), jnp.asarray(_ANGLES + np.pi, x.dtype), jnp.arctan2(y, x))
    bodies = _scan_bodies(_others(world, state, slot), position, body)
    is_body = bodies.distance < distance
    return Scan(jnp.where(is_body, bodies.distance, distance), jnp.where(is_body, bodies.facing, facing), is_body)


def underfoot(world: World, state: State, slot: Int[Array, ""] | int, xy: Float[Array, "2"]) -> Underfoot:
    """The ground below the knee and the ceiling above the brow, were the body at `xy`.

    Whatever lies between those is a wall, and a footprint that overlaps one is narrowed until it does not.
    """
    body, position = body_of(world, state, slot), jnp.append(xy, state.entities.position[slot, 2])
    nearby = world.terrain.nearby(state.terrain, position)
    radii = body.radius * jnp.array(_FOOTPRINTS)
    found = jax.vmap(lambda radius: nearby.footing(position, body._replace(radius=radius)))(radii)
    fits = (found.floor <= position[2] + KNEE) & (found.ceiling >= position[2] + body.height - BROW)
    widest = jnp.argmax(fits.at[-1].set(True))
    floor = jnp.maximum(found.floor[widest], _others(world, state, slot).support(position, body))
    return Underfoot(found.cell[widest], floor, found.ceiling[widest])


def _others(world: World, state: State, slot: Int[Array, ""] | int) -> Boxes:
    return Boxes.solid(world.kinds, state.entities).without(jnp.asarray(slot, jnp.int32))


def _scan_bodies(boxes: Boxes, position: Float[Array, "3"], body: Body) -> Scan:
    level = boxes.present & (boxes.top > position[2] + KNEE) & (boxes.bottom < position[2] + body.height)
    gap = jnp.maximum(jnp.abs(boxes.x - position[0]), jnp.abs(boxes.y - position[1])) - boxes.radius
    ranking = jax.lax.stop_gradient(jnp.where(level, -gap, -jnp.inf))
    nearest = jax.lax.top_k(ranking, min(_NEAREST_BODIES, len(gap)))[1]
    radius, enters, leaves = take(boxes.radius, nearest)[:, None], [], []
    for centres, own, part in zip((boxes.x, boxes.y), position[:2], DIRECTIONS.T, strict=True):
        offset, part = (take(centres, nearest) - own)[:, None], jnp.asarray(np.where(part == 0, 1e-6, part))[None]
        enters.append(safe_divide(offset - jnp.sign(part) * radius, part))
        leaves.append(safe_divide(offset + jnp.sign(part) * radius, part))
    enter = jnp.maximum(*enters)
    meets = take(level, nearest)[:, None] & (enter >= 0) & (enter < jnp.minimum(*leaves))
    distances = jnp.where(meets, enter, 2 * REACH * body.radius)
    distance = clip(jnp.min(distances, axis=0), 0.0, jnp.inf)
    across_x = jnp.any((distances == distance[None]) & (enters[0] > enters[1]), axis=0)
    sides = np.where(DIRECTIONS[:, 0] > 0, np.pi, 0), np.where(DIRECTIONS[:, 1] > 0, -np.pi / 2, np.pi / 2)
    return Scan(distance, jnp.where(across_x, *sides), jnp.ones(RAYS, bool))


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
            share = clip(self.gap(*corner) / (jnp.maximum(self.closing(x, y), 0) + 1e-6), 0.0, 1.0)
            shares.append(jnp.where(gone_by, 1.0, share))
        return shares
