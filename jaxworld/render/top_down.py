"""The map view: a whole level from above."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take

_MARGIN = 1.06
_OUTSIDE, _WALL, _SHUT = (18, 18, 24), (235, 235, 235), (190, 150, 60)
_LOW, _HIGH = (52, 66, 92), (132, 150, 160)  # floors, shaded by their height over the first player's
_HEIGHT_RANGE = 96.0
_MARKERS = {
    Semantic.PLAYER: (255, 255, 255),
    Semantic.MONSTER: (240, 60, 50),
    Semantic.CORPSE: (110, 40, 40),
    Semantic.PROJECTILE: (255, 150, 30),
    Semantic.WEAPON: (250, 220, 60),
    Semantic.AMMO: (200, 180, 90),
    Semantic.HEALTH: (80, 160, 255),
    Semantic.ARMOUR: (60, 200, 170),
    Semantic.KEY: (240, 90, 230),
    Semantic.POWERUP: (170, 110, 255),
    Semantic.GOAL: (70, 255, 90),
}
_OTHER_MARKER = (30, 34, 40)


class Survey(NamedTuple):
    """The terrain at each pixel."""

    floor: Float[Array, "height width"]
    shut: Bool[Array, "height width"]
    inside: Bool[Array, "height width"]


def framing(world: World, state: State, resolution: tuple[int, int]) -> tuple[Float[Array, "2"], Float[Array, ""]]:
    """The point in the middle of the map, and the side of a pixel, in world units."""
    low, high = world.terrain.bounds(state.terrain)
    return (low + high) / 2, _MARGIN * jnp.max((high - low) / jnp.array(resolution[::-1], float))


def draw_top_down(
    world: World,
    state: State,
    classes: Int[Array, " slots"],
    survey: Callable[[Array, Array], Survey],
    resolution: tuple[int, int],
) -> UInt8[Array, "height width 3"]:
    kinds, players = world.kinds, world.seats
    height, width = resolution
    centre, pixel = framing(world, state, resolution)
    rows, columns = jnp.indices(resolution)
    x = centre[0] + (columns + 0.5 - width / 2) * pixel
    y = centre[1] - (rows + 0.5 - height / 2) * pixel
    floor, shut, is_inside = survey(x, y)
    entities = state.entities

    def paint(image: Array, where: Array, colour: Array | tuple[int, int, int]) -> Array:
        return jnp.where(where[..., None], jnp.asarray(colour, float)[None, None], image)

    rise = 0.5 + 0.5 * jnp.tanh((floor - entities.floor[0]) / _HEIGHT_RANGE)[..., None]
    image = (1 - rise) * jnp.array([[_LOW]]) + rise * jnp.array([[_HIGH]])
    image = paint(paint(image, shut, _SHUT), ~is_inside, _OUTSIDE)
    inside = jnp.pad(is_inside, 1)
    beside = inside[:-2, 1:-1] | inside[2:, 1:-1] | inside[1:-1, :-2] | inside[1:-1, 2:]
    image = paint(image, ~is_inside & beside, _WALL)

    colours = np.array([_MARKERS.get(semantic, _OTHER_MARKER) for semantic in Semantic])

    def mark(image: Array, slot: Int[Array, ""]) -> tuple[Array, None]:
        to_x, to_y = x - entities.position[slot, 0], y - entities.position[slot, 1]
        radius = jnp.maximum(take(kinds.radius, entities.kind[slot]), jnp.where(slot < players, 2.5, 1.0) * pixel)
        cos, sin = jnp.cos(entities.yaw[slot]), jnp.sin(entities.yaw[slot])
        ahead, aside = to_x * cos + to_y * sin, jnp.abs(to_x * sin - to_y * cos)
        arrow = (ahead > -radius) & (3 * aside < 2 * radius - ahead)
        shape = jnp.where(slot < players, arrow, to_x**2 + to_y**2 < radius**2)
        return paint(image, shape & entities.active[slot], take(colours, classes[slot])), None

    return lax.scan(mark, image, jnp.arange(len(classes)), reverse=True)[0].astype(jnp.uint8)
