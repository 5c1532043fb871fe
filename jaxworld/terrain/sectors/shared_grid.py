"""The terrain of many grids that share one mesh, so that a level costs about four bytes for each of its squares.

The mesh is that of a grid in which every square is a sector of its own. Square 0 is the outside. A level gives each
square a style, from a table that all levels share, and the styles are the terrain's real sectors. So whether an edge is
a wall, a step or nothing is decided when it is looked up.
"""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt16

from jaxworld.core.protocols import STOPS_ALL
from jaxworld.ops.indexing import level_row, take
from jaxworld.terrain.sectors.collision import FAR_AWAY, WallRows
from jaxworld.terrain.sectors.edges import EdgeIndex, Edges, unpack_sector_pair
from jaxworld.terrain.sectors.terrain import VOID, SectorState, SectorTerrain

SOLID = 2**15  # is added to the style of a solid square. The outside is the solid style 0.
MAX_STYLES = SOLID - 1
RUN_BITS = 4  # of a count of the sides by which a wall goes on


class SharedGridEdges(Edges):
    """The edges of the shared mesh. `sector_pair` holds squares, which the current level maps to sectors."""

    square_style: UInt16[Array, " levels*squares"]
    squares: int = struct.field(pytree_node=False)  # in one level, with the outside
    level: Int[Array, ""] | None = None  # the index of the current level, in a terrain that has been given a state

    def style(self, square: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the style of some squares, plus SOLID for those that are."""
        assert self.level is not None, "call with_state first"
        return take(self.square_style, self.level * self.squares + square).astype(jnp.int32)

    def sector(self, square: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the sector of some squares. Solid ones are void."""
        style = self.style(square)
        return jnp.where(style >= SOLID, VOID, style)

    def styles(self, edge: EdgeIndex) -> tuple[Int[Array, "*rays"], Int[Array, "*rays"]]:
        """Returns the styles on an edge's near side and on its far side."""
        near, far = unpack_sector_pair(take(self.sector_pair, edge))
        return self.style(near), self.style(far)

    def sectors(self, edge: EdgeIndex) -> tuple[Int[Array, "*rays"], Int[Array, "*rays"]]:
        """Returns the sectors on an edge's near side and on its far side."""
        near, far = unpack_sector_pair(take(self.sector_pair, edge))
        return self.sector(near), self.sector(far)

    def is_face(self, edge: EdgeIndex) -> Bool[Array, "*rays"]:
        """Returns whether an edge has surfaces to draw in the current level."""
        near, far = self.styles(edge)
        return (near != far) & (near < SOLID)


class SharedGridTerrain(SectorTerrain):
    """A sector terrain over the shared mesh. `cell_sector` and `walls` hold squares, and `grid` has one level."""

    edges: SharedGridEdges
    boxes: Float[Array, "levels 2 2"] = struct.field(kw_only=True)  # the bounds of each level's open squares
    # By how many sides each side's wall goes on, as `before << RUN_BITS | after`. Doom's slide along a wall depends on
    # the wall's length, so a level plays as it would with a mesh of its own only if its walls are whole.
    runs: UInt8[Array, " levels*walls"] = struct.field(kw_only=True)

    def with_state(self, ground: SectorState) -> "SharedGridTerrain":
        """Returns the terrain of a state's level, after its doors and lifts have moved."""
        return self.replace(shift=ground.shift, edges=self.edges.replace(level=ground.index))

    def bounds(self, ground: SectorState) -> Float[Array, "2 2"]:
        """Returns the level's minimum and maximum x and y."""
        return level_row(self.boxes, ground.index)

    def sector_at(self, cell: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the sector of each triangle."""
        return self.edges.sector(take(self.cell_sector, cell))

    def look_up_walls(self, walls: Int[Array, " n"]) -> WallRows:
        """Returns the walls that some sides of squares are part of. A side that separates nothing is moved far away."""
        sides = self.walls.look_up(walls)
        left = self.edges.sector(jnp.where(sides.stops == STOPS_ALL, 0, sides.left))
        right = self.edges.sector(sides.right)

        assert self.edges.level is not None
        run = take(self.runs, self.edges.level * len(self.walls.stops) + walls).astype(jnp.int32)
        before = (run >> RUN_BITS).astype(sides.x.dtype)
        after = (run & (2**RUN_BITS - 1)).astype(sides.x.dtype)
        x = sides.x - before * (sides.end_x - sides.x)
        y = sides.y - before * (sides.end_y - sides.y)
        end_x = sides.end_x + after * (sides.end_x - sides.x)
        end_y = sides.end_y + after * (sides.end_y - sides.y)

        # A one-sided wall has its open square on the right.
        is_reversed = right == VOID
        is_one_sided = is_reversed | (left == VOID)

        def end(if_forward: Float[Array, " n"], if_reversed: Float[Array, " n"]) -> Float[Array, " n"]:
            return jnp.where(left == right, FAR_AWAY, jnp.where(is_reversed, if_reversed, if_forward))

        return WallRows(
            x=end(x, end_x),
            y=end(y, end_y),
            end_x=end(end_x, x),
            end_y=end(end_y, y),
            left=jnp.where(left == VOID, right, left),
            right=jnp.where(is_reversed, left, right),
            stops=jnp.where(is_one_sided, STOPS_ALL, sides.stops),
        )
