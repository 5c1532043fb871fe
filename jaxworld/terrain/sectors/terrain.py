"""The sector terrain's tables and queries."""

import functools

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxworld.core.protocols import Footing
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.terrain.sectors.collision import NearbyWalls, Walls
from jaxworld.terrain.sectors.edges import Coordinate, Edge, Edges
from jaxworld.terrain.sectors.ray_casting import last_edge
from jaxworld.terrain.sectors.sound import Acoustics

VOID = 0  # the sector of everything outside a level
VOID_HEIGHT = -1e6  # its floor and its ceiling
_MOST_SETTLED = 4096  # sectors
_ON_EDGE = 4e-3  # units; above float32's error in a distance from an edge


class SectorState(struct.PyTreeNode):
    index: Int[Array, ""]  # which of the terrain's levels
    skin: UInt32[Array, ""]  # picks this episode's textures, if the world has a pool, and its lights' flicker
    alert: Bool[Array, " zones"]  # a noise has carried there
    # The rest are None in a world where nothing can be set off.
    shift: Float[Array, " movers"] | None = None  # of each floor, ceiling or light that can move; 0 for mover 0
    resurfaced: Bool[Array, " movers"] | None = None  # the floor has taken another's texture and damage
    fired_at: Int[Array, " triggers"] | None = None  # the tick after each last had an effect; 0 for never


class Moving(struct.PyTreeNode):
    """Which of a level's movers each floor and ceiling is."""

    mover: Int[Array, " 2*sectors"]  # 0 for one that stays
    later_damage: Float[Array, " sectors"]  # of the floor, once it is resurfaced
    movers: int = struct.field(pytree_node=False)  # in any one level
    triggers: int = struct.field(pytree_node=False)


class Grid(struct.PyTreeNode):
    """Square tiles over each level, which say where to start looking."""

    box: Float[Array, "levels 2 2"]  # the least and the greatest x and y of the level's lines
    size: Float[Array, " levels"]  # of a tile
    shape: Int[Array, "levels 2"]  # tiles along x and y
    first: Int[Array, " levels"]  # the level's first tile
    cell: Int[Array, " tiles"]  # the triangle at the tile's centre
    wall_start: Int[Array, " tiles+1"]  # where the tile's part of `wall_list` begins
    wall_list: Int[Array, " listed"]  # the walls that a body in the tile can touch within a tick
    most_walls: int = struct.field(pytree_node=False)  # in any one tile

    def tile(self, index: Int[Array, ""], xy: Float[Array, "2"]) -> tuple[Int[Array, ""], Float[Array, "2"]]:
        """The tile nearest to a point, and its centre."""
        box, size, shape, first = level_row((self.box, self.size, self.shape, self.first), index)
        across, up = [floor_to_int(clip((xy[at] - box[0, at]) / size, 0, shape[at] - 1)) for at in range(2)]
        return first + up * shape[0] + across, box[0] + (jnp.stack([across, up]) + 0.5) * size


class SectorTerrain(struct.PyTreeNode):
    """Any number of levels as one triangle mesh. Each level keeps its own coordinates."""

    heights: Float[Array, "sectors 2"]  # floor and ceiling
    damage: Float[Array, " sectors"]  # of the floor
    acoustics: Acoustics
    cell_sector: Int[Array, " cells"]
    edges: Edges
    walls: Walls
    grid: Grid
    moving: Moving | None = None
    shift: Float[Array, " movers"] | None = None  # only `during` sets it

    tunable = ("heights", "damage")

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> SectorState:
        ground = SectorState(index, jax.random.bits(key, (), jnp.uint32), jnp.zeros(self.acoustics.zones, bool))
        if self.moving is None:
            return ground
        return ground.replace(
            shift=jnp.zeros(self.moving.movers),
            resurfaced=jnp.zeros(self.moving.movers, bool),
            fired_at=jnp.zeros(self.moving.triggers, jnp.int32),
        )

    def during(self, ground: SectorState) -> "SectorTerrain":
        """The terrain whose `height` and `span` are those of a state."""
        return self.replace(shift=ground.shift)

    def settled(self) -> "SectorTerrain":
        """The same terrain with its shifts added in, for a caller that will read more heights than there are."""
        if self.moving is None or self.shift is None or len(self.heights) > _MOST_SETTLED:
            return self
        return self.replace(heights=self.heights + take(self.shift, self.moving.mover).reshape(-1, 2), shift=None)

    def bounds(self, ground: SectorState) -> Float[Array, "2 2"]:
        return level_row(self.grid.box, ground.index)

    def height(self, plane: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Plane 2s is sector s's floor, and the next its ceiling."""
        height = take(self.heights.ravel(), plane)
        if self.moving is None or self.shift is None:
            return height
        return height + take(self.shift, take(self.moving.mover, plane))

    def span(self, sector: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """The floor and the ceiling."""
        return self.height(2 * sector), self.height(2 * sector + 1)

    def span_at(self, ground: SectorState, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        return self.during(ground).span(take(self.cell_sector, cell))

    def surface(self, ground: SectorState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        return jnp.zeros((), xy.dtype)

    def hazard(self, ground: SectorState, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        sector = take(self.cell_sector, cell)
        damage = take(self.damage, sector)
        if self.moving is not None and ground.resurfaced is not None:
            changed = take(ground.resurfaced, take(self.moving.mover, 2 * sector))
            damage = jnp.where(changed, take(self.moving.later_damage, sector), damage)
        return jnp.where(z <= self.span_at(ground, cell)[0] + _ON_EDGE, damage, 0.0)

    def with_noise(self, ground: SectorState, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> SectorState:
        span = lax.stop_gradient(self.during(ground)).span
        reached = self.acoustics.spread(ground.index, take(self.cell_sector, cell), made, span)
        return ground.replace(alert=ground.alert | reached)

    def is_alert(self, ground: SectorState, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        return take(ground.alert, take(self.acoustics.zone, take(self.cell_sector, cell)))

    def locate(self, ground: SectorState, xy: Float[Array, "2"]) -> Int[Array, ""]:
        """The triangle that holds a point, by a straight walk from its tile's centre. Far outside, a void one."""
        edges, grid, xy = lax.stop_gradient((self.edges, self.grid, xy))
        box = level_row(grid.box, ground.index)
        xy = jnp.clip(xy, box[0] - 1, box[1] + 1)
        tile, centre = grid.tile(ground.index, xy)
        edge = last_edge(edges, take(grid.cell, tile), (*centre, *(xy - centre)), Partial(_is_beyond, edges, xy))
        return take(edges.near_cell, edge)

    def footing_at(self, ground: SectorState, position: Float[Array, "3"]) -> Footing:
        cell = self.locate(ground, position[:2])
        sector = take(self.cell_sector, cell)
        floor, ceiling = (jnp.where(sector == VOID, position[2], height) for height in self.span_at(ground, cell))
        floor, ceiling, inside = floor, ceiling, sector != VOID
        return Footing(cell, floor, ceiling, floor, inside)

    def nearby(self, ground: SectorState, position: Float[Array, "3"]) -> NearbyWalls:
        tile, _ = self.grid.tile(ground.index, lax.stop_gradient(position[:2]))
        places = take(self.grid.wall_start, tile) + jnp.arange(self.grid.most_walls)
        listed = places < take(self.grid.wall_start, tile + 1)
        walls = jnp.where(listed, take(self.grid.wall_list, jnp.where(listed, places, 0)), 0)
        return NearbyWalls.gather(self.during(ground), ground, walls)

    def trace(
        self,
        ground: SectorState,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        now = self.during(ground)
        edge = now._last_edge(cell, origin, ray, stopped_by)
        (x, y, z), (dx, dy, dz) = jnp.moveaxis(origin, -1, 0), jnp.moveaxis(ray, -1, 0)
        near, _ = self.edges.sectors(edge)
        floor, ceiling = now.span(near)
        to_wall = jnp.where((dx == 0) & (dy == 0), 1.0, self.edges.plane_of(edge).distance(x, y, dx, dy))
        to_flat = jnp.where(dz == 0, 1.0, safe_divide(jnp.where(dz < 0, floor, ceiling) - z, dz))
        return jnp.where(near == VOID, 0.0, jnp.clip(jnp.minimum(to_wall, to_flat), 0.0, 1.0))

    def reach(
        self, ground: SectorState, cell: Int[Array, " rays"], xy: Float[Array, "rays 2"], ray: Float[Array, "rays 2"]
    ) -> Float[Array, " rays"]:
        """The share of each ray before an edge with no opening at any height. It may exceed 1."""
        start, level = (jnp.pad(part, ((0, 0), (0, 1))) for part in (xy, ray))
        return self.edges.plane_of(self.during(ground)._last_edge(cell, start, level, None)).distance(*xy.T, *ray.T)

    def _last_edge(
        self,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int | None,
    ) -> Int[Array, "*rays"]:
        """The first edge that each ray does not get across. With nothing `stopped_by`, any opening will do."""
        starts, runs = tuple(jnp.moveaxis(origin, -1, 0)), tuple(jnp.moveaxis(ray, -1, 0))
        passes = Partial(functools.partial(_gets_across, stopped_by), self, starts, runs)
        return last_edge(self.edges, cell, (starts[0], starts[1], runs[0], runs[1]), passes)


def _is_beyond(edges: Edges, xy: Float[Array, "2"], edge: Edge) -> Bool[Array, "*rays"]:
    return edges.plane_of(edge).height_over(xy[0], xy[1]) > _ON_EDGE


def _gets_across(
    stopped_by: int | None,
    terrain: SectorTerrain,
    origin: tuple[Coordinate, ...],
    ray: tuple[Coordinate, ...],
    edge: Edge,
) -> Bool[Array, "*rays"]:
    x, y, z = origin
    dx, dy, dz = ray
    edges = terrain.edges
    share = edges.plane_of(edge).distance(x, y, dx, dy)
    (near_floor, near_ceiling), (far_floor, far_ceiling) = map(terrain.span, edges.sectors(edge))
    bottom = jnp.maximum(near_floor, far_floor)
    top = jnp.minimum(near_ceiling, far_ceiling)
    is_open = bottom < top
    if stopped_by is not None:
        height = z + share * dz
        is_open = (bottom <= height) & (height < top) & (take(edges.stops, edge) & stopped_by == 0)
    return is_open & (share < 1) & ((dx != 0) | (dy != 0))
