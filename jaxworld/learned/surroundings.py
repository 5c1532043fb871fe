"""What a walking body perceives: rays along the world's axes, since its square does not turn, and the ground."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.arrays import between, divide, take
from jaxworld.core.protocols import STOPS_PLAYERS, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rules.bodies import Boxes

RAYS = 64  # counter-clockwise from +x; a multiple of 8, so that one passes through each corner of the body
REACH = 4.0  # in radii of the body
KNEE, BROW = 24.5, 0.5  # the rays' heights: over the feet, and under the top of the head

_ANGLES = np.arange(RAYS) * (2 * np.pi / RAYS)
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1).round(12)
_NEAREST_BODIES = 4
_FOOTPRINTS = (1.0, 0.99, 0.9, 0.5, 0.0)  # as shares of the radius


class Scan(NamedTuple):
    """What each ray meets first, at the knee or the brow."""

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
    reach, heights = REACH * body.radius, jnp.stack([jnp.minimum(KNEE, body.height / 2), body.height - BROW])
    rays = jnp.broadcast_to(reach * jnp.asarray(np.pad(DIRECTIONS, ((0, 0), (0, 1))), position.dtype), (2, RAYS, 3))
    origins = jnp.broadcast_to(position, rays.shape).at[..., 2].add(heights[:, None])
    cells = jnp.broadcast_to(state.entities.cell[slot], (2, RAYS))
    free, pull_back = jax.vjp(lambda at: world.terrain.trace(state.terrain, cells, at, rays, STOPS_PLAYERS), origins)
    # A ray grows fastest when its origin moves along the normal of what it meets, on any terrain.
    normals = jax.lax.stop_gradient(pull_back(jnp.ones_like(free))[0])
    knee_first = free[0] <= free[1]
    distance = reach * jnp.where(knee_first, free[0], free[1])
    x, y = (jnp.where(knee_first, normals[0, :, axis], normals[1, :, axis]) for axis in range(2))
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
        enters.append(divide(offset - jnp.sign(part) * radius, part))
        leaves.append(divide(offset + jnp.sign(part) * radius, part))
    enter = jnp.maximum(*enters)
    meets = take(level, nearest)[:, None] & (enter >= 0) & (enter < jnp.minimum(*leaves))
    distances = jnp.where(meets, enter, 2 * REACH * body.radius)
    distance = between(jnp.min(distances, axis=0), 0.0, jnp.inf)
    across_x = jnp.any((distances == distance[None]) & (enters[0] > enters[1]), axis=0)
    sides = np.where(DIRECTIONS[:, 0] > 0, np.pi, 0), np.where(DIRECTIONS[:, 1] > 0, -np.pi / 2, np.pi / 2)
    return Scan(distance, jnp.where(across_x, *sides), jnp.ones(RAYS, bool))
