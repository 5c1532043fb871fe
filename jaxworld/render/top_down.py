"""The map view: a whole level from above, with a marker for each entity."""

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

_MARGIN = 1.06  # the size of the view over that of the level
_OUTSIDE_COLOUR = (18, 18, 24)
_WALL_COLOUR = (235, 235, 235)
_CLOSED_COLOUR = (190, 150, 60)
# A floor's colour lies between these two, by its height relative to the first player's floor.
_LOW_FLOOR_COLOUR = (52, 66, 92)
_HIGH_FLOOR_COLOUR = (132, 150, 160)
_HEIGHT_SCALE = 96.0  # world units
_MARKER_COLOURS = {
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
_DEFAULT_MARKER_COLOUR = (30, 34, 40)

_Image = Float[Array, "height width 3"]  # from 0 to 255


class MapSamples(NamedTuple):
    """The terrain under each pixel of the map view."""

    floor: Float[Array, "height width"]  # its height, in world units
    closed: Bool[Array, "height width"]  # whether the ceiling meets the floor, as in a closed door
    inside: Bool[Array, "height width"]  # whether the pixel is in the level


def fit_map_view(world: World, state: State, resolution: tuple[int, int]) -> tuple[Float[Array, "2"], Float[Array, ""]]:
    """Fits the level into the map view. Returns the point at its centre and the side of a pixel, in world units."""
    low, high = world.terrain.bounds(state.terrain)
    centre = (low + high) / 2
    pixel_size = _MARGIN * jnp.max((high - low) / jnp.array(resolution[::-1], float))
    return centre, pixel_size


def draw_top_down(
    world: World,
    state: State,
    semantic_classes: Int[Array, " slots"],
    sample_terrain: Callable[[Array, Array], MapSamples],
    resolution: tuple[int, int],
) -> UInt8[Array, "height width 3"]:
    """Draws the map view, with north up. Players are arrows, and other entities are discs.

    Args:
        semantic_classes: Each entity's class, which chooses the colour of its marker.
        sample_terrain: Returns the terrain at the world x and y of each pixel.
    """
    height, width = resolution
    centre, pixel_size = fit_map_view(world, state, resolution)
    rows, columns = jnp.indices(resolution)
    x = centre[0] + (columns + 0.5 - width / 2) * pixel_size
    y = centre[1] - (rows + 0.5 - height / 2) * pixel_size
    entities = state.entities
    image = _draw_terrain(sample_terrain(x, y), entities.floor[0])
    colours = np.array([_MARKER_COLOURS.get(semantic, _DEFAULT_MARKER_COLOUR) for semantic in Semantic])

    def draw_marker(image: _Image, slot: Int[Array, ""]) -> tuple[_Image, None]:
        dx = x - entities.position[slot, 0]
        dy = y - entities.position[slot, 1]
        is_player = slot < world.seats
        min_radius = jnp.where(is_player, 2.5, 1.0) * pixel_size
        radius = jnp.maximum(take(world.kinds.radius, entities.kind[slot]), min_radius)
        cos = jnp.cos(entities.yaw[slot])
        sin = jnp.sin(entities.yaw[slot])
        ahead = dx * cos + dy * sin
        sideways = jnp.abs(dx * sin - dy * cos)
        arrow = (ahead > -radius) & (3 * sideways < 2 * radius - ahead)
        disc = dx**2 + dy**2 < radius**2
        marker = jnp.where(is_player, arrow, disc) & entities.active[slot]
        return _fill(image, marker, take(colours, semantic_classes[slot])), None

    # Players have the first slots, so in reverse they are drawn on top.
    image, _ = lax.scan(draw_marker, image, jnp.arange(len(semantic_classes)), reverse=True)
    return image.astype(jnp.uint8)


def _draw_terrain(samples: MapSamples, reference_floor: Float[Array, ""]) -> _Image:
    elevation = 0.5 + 0.5 * jnp.tanh((samples.floor - reference_floor) / _HEIGHT_SCALE)[..., None]
    image = (1 - elevation) * jnp.array([[_LOW_FLOOR_COLOUR]]) + elevation * jnp.array([[_HIGH_FLOOR_COLOUR]])
    image = _fill(image, samples.closed, _CLOSED_COLOUR)
    image = _fill(image, ~samples.inside, _OUTSIDE_COLOUR)
    padded = jnp.pad(samples.inside, 1)
    borders_level = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    return _fill(image, ~samples.inside & borders_level, _WALL_COLOUR)


def _fill(image: _Image, mask: Bool[Array, "height width"], colour: Array | tuple[int, int, int]) -> _Image:
    return jnp.where(mask[..., None], jnp.asarray(colour, float)[None, None], image)
