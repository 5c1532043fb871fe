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
        enters.append(divide(offset - jnp.sign(part) * radius, part))
        leaves.append(divide(offset + jnp.sign(part) * radius, part))
    enter = jnp.maximum(*enters)
    meets = take(level, nearest)[:, None] & (enter >= 0) & (enter < jnp.minimum(*leaves))
    distances = jnp.where(meets, enter, 2 * REACH * body.radius)
    distance = between(jnp.min(distances, axis=0), 0.0, jnp.inf)
    across_x = jnp.any((distances == distance[None]) & (enters[0] > enters[1]), axis=0)
    sides = np.where(DIRECTIONS[:, 0] > 0, np.pi, 0), np.where(DIRECTIONS[:, 1] > 0, -np.pi / 2, np.pi / 2)
    return Scan(distance, jnp.where(across_x, *sides), jnp.ones(RAYS, bool))
