"""The surfaces of grids that share one mesh. A face's are composed from the styles of the squares on its two sides."""

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.render.atlas import MAX_LIGHT
from jaxworld.render.sectors.surfaces import (
    ANCHOR_SHIFT,
    CEILING,
    FLOOR,
    OFFSET_STEPS,
    OPEN_SKY,
    PARTS,
    SIZE_BITS,
    SKY_BIT,
    UPPER_WALL,
    Surfaces,
)
from jaxworld.terrain.sectors.shared_grid import SOLID, SharedGridEdges
from jaxworld.terrain.sectors.terrain import SectorTerrain

MOVES = 4  # a flag of a style, beside OPEN_SKY: its floor or its ceiling can move
_FLOOR_PICTURE, _CEILING_PICTURE, _WALL_PICTURE = range(3)


class SharedGridSurfaces(Surfaces):
    """Gives each face the words that `build_surfaces` would have stored for it, had the level a mesh of its own.

    Here `words` has the address and the packed size of each style's floor, ceiling and wall, and `traits` has each
    style's flags. `sector` is not used.
    """

    style_light: Float[Array, " styles"] = struct.field(kw_only=True)
    style_ceiling: Float[Array, " styles"] = struct.field(kw_only=True)  # its height as the level was drawn
    edges: SharedGridEdges | None = None  # the current level's, while a frame is being drawn

    def on_terrain(self, terrain: SectorTerrain) -> "SharedGridSurfaces":
        """Returns the surfaces of the level that the terrain has been given."""
        return self.replace(edges=terrain.edges)

    def flags(self, face: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns OPEN_SKY for the faces that have sky on both sides."""
        near, far = self._styles(face)
        return take(self.traits, near & (SOLID - 1)) & take(self.traits, far & (SOLID - 1)) & OPEN_SKY

    def near_sector(self, face: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the sector in front of some faces."""
        assert self.edges is not None
        near, _ = self.edges.sectors(face)
        return near

    def with_light(self, light: Float[Array, " styles"]) -> "SharedGridSurfaces":
        """Returns the surfaces under new light levels."""
        return self.replace(style_light=lax.stop_gradient(light))

    def read_words(self, surface: Int[Array, "*n"]) -> tuple[UInt32[Array, "*n"], ...]:
        """Composes the four words of some surfaces."""
        face = lax.div(surface, jnp.full_like(surface, PARTS))
        part = surface - face * PARTS
        near, far = self._styles(face)
        is_one_sided = far >= SOLID
        near = near & (SOLID - 1)
        far = far & (SOLID - 1)
        near_flags = take(self.traits, near)
        far_flags = take(self.traits, far)
        has_open_sky = near_flags & far_flags & OPEN_SKY != 0
        is_wall = (part != FLOOR) & (part != CEILING)
        is_upper = part == UPPER_WALL

        # A wall has the texture of the square behind it, and the rim of the grid that of the square in front.
        shows_ceiling = (part == CEILING) | (is_upper & has_open_sky)
        picture = jnp.where(is_wall, 3 * jnp.where(far == 0, near, far) + _WALL_PICTURE, 3 * near + _FLOOR_PICTURE)
        picture = jnp.where(shows_ceiling, 3 * near + _CEILING_PICTURE, picture)
        start = take(self.words, 2 * picture)
        size = take(self.words, 2 * picture + 1)
        is_sky = shows_ceiling & (near_flags & OPEN_SKY != 0)

        # A wall's texture hangs from the near ceiling. On a step that can move, it moves with the step.
        is_moving_step = ~is_one_sided & ((near_flags | far_flags) & MOVES != 0)
        stands_on_floor = (part == FLOOR) | (is_wall & is_one_sided & (near_flags & MOVES != 0))
        anchor = 2 * near + ~stands_on_floor
        anchor = jnp.where(is_wall & ~is_upper & has_open_sky, 2 * far + 1, anchor)
        anchor = jnp.where(is_wall & is_moving_step, 2 * far + is_upper, anchor)
        shift = jnp.round(-take(self.style_ceiling, near) * OFFSET_STEPS).astype(jnp.int32)
        period = (size % 2**SIZE_BITS).astype(jnp.int32) * OFFSET_STEPS
        offset = jnp.where(is_wall & ~is_moving_step, shift % period, 0)

        light = take(self.style_light, near) + jnp.where(is_wall, take(self.contrast, face), 0)
        header = anchor << ANCHOR_SHIFT | is_sky * SKY_BIT | jnp.clip(light, 0, MAX_LIGHT).astype(jnp.int32)
        return header.astype(jnp.uint32), start, size, offset.astype(jnp.uint32)

    def _styles(self, face: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Int[Array, "*n"]]:
        assert self.edges is not None, "call on_terrain first"
        return self.edges.styles(face)
