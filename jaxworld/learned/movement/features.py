"""What a walking body senses: a ring of rays, like a lidar scan, and the floor and the ceiling.

The rays are fixed in the world's frame, because a body is an axis-aligned square that does not turn.
"""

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
from jaxworld.stages.player.movement import CROUCH

NUM_RAYS = 64  # counter-clockwise from +x; a multiple of 8, so that one passes through each corner of the body
RAY_LENGTH = 4.0  # in radii of the body
_RAY_ANGLES = np.arange(NUM_RAYS) * (2 * np.pi / NUM_RAYS)
RAY_DIRECTIONS = np.stack([np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)], axis=1).round(12)

# Each ray is cast at three heights, in units.
_TOE_HEIGHT = 0.5  # above the feet
_KNEE_HEIGHT = 24.5  # above the feet, and just above the highest step
_HEAD_MARGIN = 0.5  # below the top of the head
_KNEE, _HEAD, _TOE = range(3)  # their order in an array

_MAX_BODIES = 4  # the nearest solid entities, which the rays are also tested against
_FOOTPRINT_SCALES = (1.0, 0.99, 0.9, 0.5, 0.0)  # fractions of the radius

Slot = Int[Array, ""] | int


class RayScan(NamedTuple):
    """What each ray hits first, at any of its heights."""

    distance: Float[Array, " rays"]  # units from the body's centre, at most RAY_LENGTH radii
    normal_angle: Float[Array, " rays"]  # of the surface that it hits, in radians in the world's frame
    is_body: Bool[Array, " rays"]  # whether it hits an entity instead of the terrain


class Ground(NamedTuple):
    """The floor and the ceiling at one position."""

    cell: Int[Array, ""]  # of the terrain
    floor: Float[Array, ""]  # units, in the world's frame
    ceiling: Float[Array, ""]  # units, in the world's frame


def collision_body(world: World, state: State, slot: Slot) -> Body:
    """Returns the collision body of the player in `slot`, which can step up to the height of the middle rays."""
    kind = state.entities.kind[slot]
    height = take(world.kinds.height, kind) * (1 - CROUCH.read(state.entities)[slot])
    return Body(take(world.kinds.radius, kind), height, _KNEE_HEIGHT)


def scan_rays(world: World, state: State, slot: Slot) -> RayScan:
    """Casts the ring of rays from the entity in `slot`, against the terrain and the other solid entities."""
    position = state.entities.position[slot]
    body = collision_body(world, state, slot)
    distance, normal_angle = _scan_terrain(world, state, position, state.entities.cell[slot], body)
    body_distance, body_angle = _scan_bodies(_other_bodies(world, state, slot), position, body)
    is_body = body_distance < distance
    return RayScan(jnp.where(is_body, body_distance, distance), jnp.where(is_body, body_angle, normal_angle), is_body)


def find_ground(world: World, state: State, slot: Slot, xy: Float[Array, "2"]) -> Ground:
    """Finds the floor below the knee and the ceiling above the head, as if the entity in `slot` were at `xy`.

    Anything between those two heights is a wall. A footprint that overlaps a wall is shrunk until it does not.
    """
    body = collision_body(world, state, slot)
    position = jnp.append(xy, state.entities.position[slot, 2])
    nearby = world.terrain.nearby(state.terrain, position)
    radii = body.radius * jnp.array(_FOOTPRINT_SCALES)
    footings = jax.vmap(lambda radius: nearby.footing(position, body._replace(radius=radius)))(radii)
    floor_fits = footings.floor <= position[2] + _KNEE_HEIGHT
    ceiling_fits = footings.ceiling >= position[2] + body.height - _HEAD_MARGIN
    widest = jnp.argmax((floor_fits & ceiling_fits).at[-1].set(True))
    floor = jnp.maximum(footings.floor[widest], _other_bodies(world, state, slot).support_height(position, body))
    return Ground(footings.cell[widest], floor, footings.ceiling[widest])


def _other_bodies(world: World, state: State, slot: Slot) -> Boxes:
    return Boxes.solid(world.kinds, state.entities).without(jnp.asarray(slot, jnp.int32))


def _scan_terrain(
    world: World, state: State, position: Float[Array, "3"], cell: Int[Array, ""], body: Body
) -> tuple[Float[Array, " rays"], Float[Array, " rays"]]:
    """Returns each ray's distance to the terrain, and the angle of the normal there."""
    length = RAY_LENGTH * body.radius
    directions = jnp.asarray(np.pad(RAY_DIRECTIONS, ((0, 0), (0, 1))), position.dtype)
    rays = jnp.broadcast_to(length * directions, (3, NUM_RAYS, 3))
    heights = jnp.stack([jnp.minimum(_KNEE_HEIGHT, body.height / 2), body.height - _HEAD_MARGIN, _TOE_HEIGHT])
    origins = jnp.broadcast_to(position, rays.shape).at[..., 2].add(heights[:, None])
    cells = jnp.broadcast_to(cell, (3, NUM_RAYS))

    def trace(origins: Float[Array, "3 rays 3"]) -> Float[Array, "3 rays"]:
        return world.terrain.trace(state.terrain, cells, origins, rays, STOPS_PLAYERS)

    # A ray lengthens fastest when its origin moves along the normal of the surface that it hits. So the gradient gives
    # the normal on any terrain.
    fractions, pullback = jax.vjp(trace, origins)
    normals = jax.lax.stop_gradient(pullback(jnp.ones_like(fractions))[0])

    # What only the toe ray hits is a step. That is not a wall, unless the body does not fit above it.
    past_hit = fractions[_TOE] + _TOE_HEIGHT / length
    above_step = jax.lax.stop_gradient(origins[_KNEE] + rays[_KNEE] * past_hit[:, None])
    steps = jax.vmap(world.terrain.footing_at, (None, 0))(state.terrain, above_step)
    is_too_low = steps.clear & (steps.ceiling - steps.floor < body.height)
    fractions = fractions.at[_TOE].set(jnp.where(is_too_low, fractions[_TOE], 1))

    # Keep the nearest hit of the three heights. A ray that hits nothing gets a normal that faces the body.
    nearest = jnp.argmin(fractions, axis=0)[None]
    fraction = jnp.take_along_axis(fractions, nearest, axis=0)[0]
    normal_x = jnp.take_along_axis(normals[..., 0], nearest, axis=0)[0]
    normal_y = jnp.take_along_axis(normals[..., 1], nearest, axis=0)[0]
    facing_body = jnp.asarray(_RAY_ANGLES + np.pi, normal_x.dtype)
    normal_angle = jnp.where((normal_x == 0) & (normal_y == 0), facing_body, jnp.arctan2(normal_y, normal_x))
    return length * fraction, normal_angle


def _scan_bodies(
    boxes: Boxes, position: Float[Array, "3"], body: Body
) -> tuple[Float[Array, " rays"], Float[Array, " rays"]]:
    """Returns each ray's distance to the nearest boxes, and the angle of the normal there."""
    in_the_way = boxes.present & (boxes.top > position[2] + _KNEE_HEIGHT) & (boxes.bottom < position[2] + body.height)
    gap = jnp.maximum(jnp.abs(boxes.x - position[0]), jnp.abs(boxes.y - position[1])) - boxes.radius
    nearest = _smallest_indices(jnp.where(in_the_way, gap, jnp.inf), min(_MAX_BODIES, len(gap)))
    radius = take(boxes.radius, nearest)[:, None]

    # The slab test: the distances at which each ray enters and leaves each box, along x and then along y
    entries = []
    exits = []
    for centres, origin, directions in zip((boxes.x, boxes.y), position[:2], RAY_DIRECTIONS.T, strict=True):
        offset = (take(centres, nearest) - origin)[:, None]
        direction = jnp.asarray(np.where(directions == 0, 1e-6, directions))[None]
        entries.append(safe_divide(offset - jnp.sign(direction) * radius, direction))
        exits.append(safe_divide(offset + jnp.sign(direction) * radius, direction))
    entry = jnp.maximum(*entries)
    hits = take(in_the_way, nearest)[:, None] & (entry >= 0) & (entry < jnp.minimum(*exits))
    distances = jnp.where(hits, entry, 2 * RAY_LENGTH * body.radius)
    distance = clip(jnp.min(distances, axis=0), 0.0, jnp.inf)

    hits_x_face = jnp.any((distances == distance[None]) & (entries[0] > entries[1]), axis=0)
    x_face_angle = np.where(RAY_DIRECTIONS[:, 0] > 0, np.pi, 0)
    y_face_angle = np.where(RAY_DIRECTIONS[:, 1] > 0, -np.pi / 2, np.pi / 2)
    return distance, jnp.where(hits_x_face, x_face_angle, y_face_angle)


def _smallest_indices(values: Float[Array, " n"], count: int) -> Int[Array, " count"]:
    """Unlike `lax.top_k`, this compiles to a kernel. Once only infinities are left, an index may repeat."""
    indices = []
    for _ in range(count):
        indices.append(jnp.argmin(values))
        values = jnp.where(jnp.arange(len(values)) == indices[-1], jnp.inf, values)
    return jnp.stack(indices)
