"""The terrain of sectors: its tables, its state, and its implementation of the `Terrain` protocol."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxworld.core.protocols import Footing
from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import tree_where
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.terrain.sectors.changes import ChangeState, ChangeTables, FloorDamage
from jaxworld.terrain.sectors.collision import NearbyWalls, WallRows, Walls
from jaxworld.terrain.sectors.edges import Coordinate, EdgeIndex, Edges
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL
from jaxworld.terrain.sectors.ray_casting import find_blocking_edge
from jaxworld.terrain.sectors.sound import SoundZones

VOID = 0  # the sector of everything outside a level
VOID_HEIGHT = -1e6  # of its floor and its ceiling
_MAX_SECTORS_TO_SHIFT = 4096  # with more, adding the shifts to every height costs more than it saves
_TOLERANCE = 4e-3  # world units; above float32's error in a distance from an edge


class SectorState(struct.PyTreeNode):
    """The part of a sector terrain that can change: `state.terrain`."""

    index: Int[Array, ""]  # which of the terrain's levels
    skin: UInt32[Array, ""]  # seeds this episode's textures, if the world has a pool, and its lights' flicker
    alert: Bool[Array, " zones"]  # whether a noise has reached each sound zone
    # The next three are None in a world where nothing moves and no level has a special.
    shift: Float[Array, " movers"] | None = None  # how far each floor, ceiling or light has moved; 0 for mover 0
    resurfaced: Bool[Array, " movers"] | None = None  # whether the floor has taken another's texture and damage
    fired_at: Int[Array, " triggers"] | None = None  # the tick after each trigger last had an effect; 0 for never
    changes: ChangeState | None = None  # what scripts and rules have changed, if they can


class MoverMap(struct.PyTreeNode):
    """Maps each floor and ceiling to its mover, which is its index in `SectorState.shift`."""

    mover: Int[Array, " 2*sectors"]  # the floor's and the ceiling's; 0 for one that never moves
    later_damage: Float[Array, " sectors"]  # of the floor, once it is resurfaced
    movers: int = struct.field(pytree_node=False)  # the most in any level
    triggers: int = struct.field(pytree_node=False)  # the most in any level


class TileGrid(struct.PyTreeNode):
    """A spatial index: square tiles over each level, each with a triangle to start from and a list of walls."""

    box: Float[Array, "levels 2 2"]  # the minimum and the maximum x and y of the level's lines, in world units
    size: Float[Array, " levels"]  # the side of a tile, in world units
    shape: Int[Array, "levels 2"]  # tiles along x and y
    first: Int[Array, " levels"]  # the level's first tile
    cell: Int[Array, " tiles"]  # the triangle at the tile's centre
    wall_start: Int[Array, " tiles+1"]  # where the tile's part of `wall_list` begins
    wall_list: Int[Array, " listed"]  # for each tile, the walls that a body in it can touch within a tick
    most_walls: int = struct.field(pytree_node=False)  # the length to which a tile's list is padded

    def find_tile(self, index: Int[Array, ""], xy: Float[Array, "2"]) -> tuple[Int[Array, ""], Float[Array, "2"]]:
        """Returns the tile of the index-th level that is nearest to a point, and that tile's centre."""
        box, size, shape, first = level_row((self.box, self.size, self.shape, self.first), index)
        column = floor_to_int(clip((xy[0] - box[0, 0]) / size, 0, shape[0] - 1))
        row = floor_to_int(clip((xy[1] - box[0, 1]) / size, 0, shape[1] - 1))
        return first + row * shape[0] + column, box[0] + (jnp.stack([column, row]) + 0.5) * size


class SectorTerrain(struct.PyTreeNode):
    """Any number of levels as one triangle mesh, behind the `Terrain` protocol. Each keeps its own coordinates."""

    heights: Float[Array, "sectors 2"]  # of the floor and the ceiling at the start, in world units
    damage: Float[Array, " sectors"]  # that the floor does at a time
    acoustics: SoundZones
    cell_sector: Int[Array, " cells"]  # each triangle's sector
    edges: Edges
    walls: Walls
    grid: TileGrid
    moving: MoverMap | None = None
    shift: Float[Array, " movers"] | None = None  # a state's shifts, in a terrain that has been given a state
    changes: ChangeTables | None = None  # None if no script or rule changes a sector
    damage_interval: Int[Array, " sectors"] | None = None  # ticks; this and the next are None if no floor has its own
    leakiness: Float[Array, " sectors"] | None = None  # the probability that a hit gets through a radiation suit

    tunable = ("heights", "damage")

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> SectorState:
        """Returns the first `state.terrain` of an episode on the index-th level."""
        ground = SectorState(index, jax.random.bits(key, (), jnp.uint32), jnp.zeros(self.acoustics.zones, bool))
        if self.changes is not None:
            ground = ground.replace(changes=self.changes.start())
        if self.moving is None:
            return ground
        return ground.replace(
            shift=jnp.zeros(self.moving.movers),
            resurfaced=jnp.zeros(self.moving.movers, bool),
            fired_at=jnp.zeros(self.moving.triggers, jnp.int32),
        )

    def with_state(self, ground: SectorState) -> "SectorTerrain":
        """Returns the terrain whose `height` and `span` are those of a state, after its doors and lifts have moved."""
        return self.replace(shift=ground.shift)

    def with_shifts_applied(self) -> "SectorTerrain":
        """Returns the same terrain with its shifts added to `heights`, which makes each later lookup cheaper.

        It is for a caller, such as a renderer, that will look up more heights than there are.
        """
        if self.moving is None or self.shift is None or len(self.heights) > _MAX_SECTORS_TO_SHIFT:
            return self
        return self.replace(heights=self.heights + take(self.shift, self.moving.mover).reshape(-1, 2), shift=None)

    def bounds(self, ground: SectorState) -> Float[Array, "2 2"]:
        """Returns the level's minimum and maximum x and y."""
        return level_row(self.grid.box, ground.index)

    def sector_at(self, cell: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the sector of each triangle. Call `with_state` first."""
        return take(self.cell_sector, cell)

    def look_up_walls(self, walls: Int[Array, " n"]) -> WallRows:
        """Returns some walls by index. Call `with_state` first."""
        return self.walls.look_up(walls)

    def height(self, plane: Int[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the height of a floor or a ceiling. Plane 2s is the floor of sector s, and 2s + 1 its ceiling."""
        height = take(self.heights.ravel(), plane)
        if self.moving is None or self.shift is None:
            return height
        return height + take(self.shift, take(self.moving.mover, plane))

    def span(self, sector: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns the heights of a sector's floor and ceiling."""
        return self.height(2 * sector), self.height(2 * sector + 1)

    def span_at(self, ground: SectorState, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns the current heights of a cell's floor and ceiling."""
        terrain = self.with_state(ground)
        return terrain.span(terrain.sector_at(cell))

    def surface(self, ground: SectorState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """Returns a height from which to look for the floor. Any will do, since a point has only one floor."""
        return jnp.zeros((), xy.dtype)

    def hazard(self, ground: SectorState, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the damage that a cell's floor does at a time to feet at height `z`."""
        damage = self.floor_damage(ground, cell).amount
        floor, _ = self.span_at(ground, cell)
        return jnp.where(z <= floor + _TOLERANCE, damage, 0.0)

    def floor_damage(self, ground: SectorState, cell: Int[Array, "*n"]) -> FloorDamage:
        """Returns how a cell's floor hurts now."""
        sector = self.with_state(ground).sector_at(cell)
        amount = take(self.damage, sector)
        if self.moving is not None and ground.resurfaced is not None:
            is_resurfaced = take(ground.resurfaced, take(self.moving.mover, 2 * sector))
            amount = jnp.where(is_resurfaced, take(self.moving.later_damage, sector), amount)
        interval: Any = DAMAGE_INTERVAL if self.damage_interval is None else take(self.damage_interval, sector)
        leakiness: Any = 0.0 if self.leakiness is None else take(self.leakiness, sector)
        own = FloorDamage(amount, interval, leakiness)
        if self.changes is None or ground.changes is None or ground.changes.damage is None:
            return own
        group = take(self.changes.sector_group, sector)
        changed = jax.tree.map(lambda field: take(field, group), ground.changes.damage)
        return tree_where(changed.interval > 0, changed, own)

    def with_noise(self, ground: SectorState, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> SectorState:
        """Returns the state after noises are `made` in some cells. Every zone that hears one stays alert."""
        span = lax.stop_gradient(self.with_state(ground)).span
        alert = ground.alert if self.changes is not None and self.changes.planes else None
        reached = self.acoustics.propagate(ground.index, self.with_state(ground).sector_at(cell), made, span, alert)
        return ground.replace(alert=ground.alert | reached)

    def is_alert(self, ground: SectorState, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        """Returns whether a noise has reached a cell in this episode."""
        return take(ground.alert, take(self.acoustics.zone, self.with_state(ground).sector_at(cell)))

    def locate(self, ground: SectorState, xy: Float[Array, "2"]) -> Int[Array, ""]:
        """Returns the triangle that contains a point, by a straight walk from its tile's centre.

        A point far outside the level gets a triangle of the void.
        """
        edges, grid, xy = lax.stop_gradient((self.edges, self.grid, xy))
        box = level_row(grid.box, ground.index)
        xy = jnp.clip(xy, box[0] - 1, box[1] + 1)
        tile, centre = grid.find_tile(ground.index, xy)
        crosses = Partial(_is_beyond_edge, edges, xy)
        edge = find_blocking_edge(edges, take(grid.cell, tile), (*centre, *(xy - centre)), crosses)
        return take(edges.near_cell, edge)

    def footing_at(self, ground: SectorState, position: Float[Array, "3"]) -> Footing:
        """Returns the cell, floor and ceiling at a point. In the void, both heights are the point's own."""
        cell = self.locate(ground, position[:2])
        sector = self.with_state(ground).sector_at(cell)
        floor, ceiling = self.span_at(ground, cell)
        floor = jnp.where(sector == VOID, position[2], floor)
        ceiling = jnp.where(sector == VOID, position[2], ceiling)
        return Footing(cell=cell, floor=floor, ceiling=ceiling, drop=floor, clear=sector != VOID)

    def nearby(self, ground: SectorState, position: Float[Array, "3"]) -> NearbyWalls:
        """Returns the walls that a body at a position can reach within a tick."""
        return NearbyWalls.gather(self.with_state(ground), ground, self._list_walls(ground, position))

    def sectors_under(
        self, ground: SectorState, cell: Int[Array, ""], position: Float[Array, "3"], radius: Float[Array, ""]
    ) -> Int[Array, " n"]:
        """Returns the sectors that a body overlaps, with repeats. `cell` is the triangle at its centre."""
        terrain = self.with_state(ground)
        walls = self._list_walls(ground, position)
        is_straddled = NearbyWalls.gather(terrain, ground, walls).straddles(position, radius)
        rows = terrain.look_up_walls(walls)
        sides = (rows.left, rows.right)
        centre = terrain.sector_at(cell)
        return jnp.concatenate([*(jnp.where(is_straddled, side, centre) for side in sides), centre[None]])

    def _list_walls(self, ground: SectorState, position: Float[Array, "3"]) -> Int[Array, " walls"]:
        tile, _ = self.grid.find_tile(ground.index, lax.stop_gradient(position[:2]))
        entries = take(self.grid.wall_start, tile) + jnp.arange(self.grid.most_walls)
        is_listed = entries < take(self.grid.wall_start, tile + 1)
        return jnp.where(is_listed, take(self.grid.wall_list, jnp.where(is_listed, entries, 0)), 0)

    def trace(
        self,
        ground: SectorState,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        """Returns the fraction of each ray, from 0 to 1, before it hits a wall, a floor or a ceiling.

        The search for the last triangle has no gradient. The distance within it is in closed form, and has one.
        """
        terrain = self.with_state(ground)
        edge = terrain._cast(cell, origin, ray, stopped_by)
        x, y, z = jnp.moveaxis(origin, -1, 0)
        dx, dy, dz = jnp.moveaxis(ray, -1, 0)
        sector, _ = terrain.edges.sectors(edge)
        floor, ceiling = terrain.span(sector)
        to_wall = jnp.where((dx == 0) & (dy == 0), 1.0, self.edges.edge_plane(edge).intersect_ray(x, y, dx, dy))
        to_flat = jnp.where(dz == 0, 1.0, safe_divide(jnp.where(dz < 0, floor, ceiling) - z, dz))
        return jnp.where(sector == VOID, 0.0, jnp.clip(jnp.minimum(to_wall, to_flat), 0.0, 1.0))

    def trace_2d(
        self, ground: SectorState, cell: Int[Array, " rays"], xy: Float[Array, "rays 2"], ray: Float[Array, "rays 2"]
    ) -> Float[Array, " rays"]:
        """Returns the fraction of each 2D ray before an edge with no opening at any height. It may exceed 1."""
        origin_3d = jnp.pad(xy, ((0, 0), (0, 1)))
        ray_3d = jnp.pad(ray, ((0, 0), (0, 1)))
        edge = self.with_state(ground)._cast(cell, origin_3d, ray_3d, stopped_by=None)
        return self.edges.edge_plane(edge).intersect_ray(*xy.T, *ray.T)

    def _cast(
        self,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int | None,
    ) -> EdgeIndex:
        """Returns the first edge that each ray does not cross. If `stopped_by` is None, it crosses any opening."""
        x, y, z = jnp.moveaxis(origin, -1, 0)
        dx, dy, dz = jnp.moveaxis(ray, -1, 0)
        crosses = Partial(functools.partial(_crosses_edge, stopped_by), self, (x, y, z), (dx, dy, dz))
        return find_blocking_edge(self.edges, cell, (x, y, dx, dy), crosses)


def _is_beyond_edge(edges: Edges, xy: Float[Array, "2"], edge: EdgeIndex) -> Bool[Array, "*rays"]:
    return edges.edge_plane(edge).signed_distance(xy[0], xy[1]) > _TOLERANCE


def _crosses_edge(
    stopped_by: int | None,
    terrain: SectorTerrain,
    origin: tuple[Coordinate, ...],
    ray: tuple[Coordinate, ...],
    edge: EdgeIndex,
) -> Bool[Array, "*rays"]:
    """Returns whether each ray reaches an edge within its own length, and passes through the opening there."""
    x, y, z = origin
    dx, dy, dz = ray
    edges = terrain.edges
    fraction = edges.edge_plane(edge).intersect_ray(x, y, dx, dy)
    near, far = edges.sectors(edge)
    near_floor, near_ceiling = terrain.span(near)
    far_floor, far_ceiling = terrain.span(far)
    bottom = jnp.maximum(near_floor, far_floor)
    top = jnp.minimum(near_ceiling, far_ceiling)
    if stopped_by is None:
        is_open = bottom < top
    else:
        height = z + fraction * dz
        is_open = (bottom <= height) & (height < top) & (take(edges.stops, edge) & stopped_by == 0)
    return is_open & (fraction < 1) & ((dx != 0) | (dy != 0))
