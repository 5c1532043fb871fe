"""Builds the terrain of a stack of grids: one mesh for all levels, and each level's styles."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8, UInt16

from jaxworld.core.stage import Stage
from jaxworld.ops.trees import from_numpy
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.render.sectors.shared_grid import MOVES, SharedGridSurfaces
from jaxworld.render.sectors.surfaces import OPEN_SKY, pack_pictures
from jaxworld.stages.context import TerrainFeatures
from jaxworld.stages.level.movers import MoverCommands, MoverTable, SectorMovers
from jaxworld.stages.level.triggers import TriggerLines, Triggers
from jaxworld.terrain.sectors.collision import Walls
from jaxworld.terrain.sectors.combined_mesh import join_levels
from jaxworld.terrain.sectors.layout import SKY, Layout
from jaxworld.terrain.sectors.mesh import locate, triangulate
from jaxworld.terrain.sectors.packing import pack_terrain
from jaxworld.terrain.sectors.shared_grid import RUN_BITS, SOLID, SharedGridEdges, SharedGridTerrain
from jaxworld.terrain.sectors.sound import SoundZones
from jaxworld.terrain.sectors.terrain import VOID_HEIGHT, MoverMap
from jaxworld.worlds.art.assets import Assets
from jaxworld.worlds.build.sectors import texture_pool
from jaxworld.worlds.build.specials import LevelSpecials
from jaxworld.worlds.contents import Located, Spots, pad_by_level
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout
from jaxworld.worlds.level import GridStack, Level, Spot
from jaxworld.worlds.spec import Source

# Each side of a square: the step to its neighbour in rows and columns, and its ends in squares from the centre. Walking
# from the first end to the second, the neighbour is on the right.
_STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_SIDE_ENDS = np.array([(-1, -1, 1, -1), (1, -1, 1, 1), (1, 1, -1, 1), (-1, 1, -1, -1)]) / 2


class _Borders(NamedTuple):
    """The sides at which the squares of a style meet other open squares, sorted by level."""

    level: Int[np.ndarray, " n"]
    ends: Float[np.ndarray, "n 4"]
    neighbour: Int[np.ndarray, " n"]  # the sector on the other side


class SharedGridBuilder:
    """The terrain builder for a stack of grids. `terrain.py` describes its methods.

    Style i of the stack is sector i + 1, after the void. All levels have the same triggers and movers.
    """

    def __init__(self, source: Source, level: Level) -> None:
        self._source = source
        self._level = level
        self._stack = stack = cast(GridStack, level.stack)
        _, rows, columns = stack.squares.shape
        own_sectors = np.arange(rows * columns).reshape(rows, columns)
        layout = grid_layout(level.layout.name, own_sectors, [CellStyle()] * own_sectors.size, stack.cell_size)
        self._plan = join_levels([layout], [triangulate(layout)])
        self._centres = cell_centre(*np.divmod(own_sectors.ravel(), columns), rows, stack.cell_size)
        self._centre_cells = locate(self._plan.meshes[0], self._centres)

        is_solid = np.array([True, *(style.solid for style in stack.styles)])
        style_values = (np.arange(len(is_solid)) + SOLID * is_solid).astype(np.uint16)
        self._squares = style_values[stack.squares + 1]  # as in `SharedGridEdges`

        self._specials = LevelSpecials(level, self._plan.meshes[0], first_sector=1)
        specials = [trigger.special for trigger in level.specials.triggers]
        self.features = TerrainFeatures(
            has_damaging_floors=bool(level.damage.any()),
            has_crushers=any(special.crush for special in specials),
            keys=tuple(sorted({key for special in specials for key in special.lock})),
            specials=[self._specials] if specials else (),
        )

    def sizes(self, index: int) -> dict[str, int]:
        """Returns the numbers of squares and triangles, which are the same in every level."""
        return {"squares": len(self._centres), "triangles": len(self._plan.cell_sector)}

    def locate(self, spots: Spots, radius: Float[np.ndarray, " n"]) -> Located:
        """Returns each body's position and triangle. All stand at the centres of open squares."""
        _, rows, columns = self._squares.shape
        xy = spots.pose[:, :2]
        column, row_from_bottom = (xy // self._stack.cell_size).astype(np.int32).T
        return xy, self._centre_cells[(rows - 1 - row_from_bottom) * columns + column]

    def fallback_start(self, index: int) -> Spot:
        """Returns the centre of the level's first open square."""
        return Spot(*self._centres[(self._squares[index] < SOLID).argmax()].tolist())

    def build_terrain(self, radius: float) -> SharedGridTerrain:
        """Packs the mesh for bodies up to `radius`."""
        mesh = pack_terrain(self._plan, np.zeros(len(self._centres)), radius)
        sectors = cast(Layout, self._level.layout).sectors
        heights = np.vstack([[VOID_HEIGHT, VOID_HEIGHT], np.column_stack([sectors.floor, sectors.ceiling])])
        damage = np.append(0.0, self._level.damage)
        squares = self._squares.reshape(len(self._squares), -1)
        square_style = np.pad(squares, ((0, 0), (1, 0)), constant_values=SOLID)
        return from_numpy(SharedGridTerrain)(
            heights=heights,
            damage=damage,
            acoustics=from_numpy(SoundZones)(np.minimum(np.arange(len(heights)), 1), None, 2),
            cell_sector=mesh.cell_sector,
            edges=from_numpy(SharedGridEdges)(
                **vars(mesh.edges), square_style=square_style.ravel(), squares=square_style.shape[1]
            ),
            walls=mesh.walls,
            grid=mesh.grid,
            moving=self._mover_map(damage),
            boxes=self._bounding_boxes(self._squares < SOLID).reshape(-1, 2, 2),
            runs=_measure_runs(mesh.walls, square_style, self._stack.cell_size).ravel(),
        )

    def renderer(self, assets: Assets, atlas: AtlasBuilder) -> Callable[..., Any]:
        """Adds the styles' textures to the atlas, and returns the renderer's constructor."""
        styles = [self._stack.styles[0], *self._stack.styles]  # the void is never drawn, so any style does for it
        pictures = []
        flags = []
        for style in styles:
            flats = (style.wall, style.wall) if style.solid else (style.floor_texture, style.ceiling_texture)
            pictures += [assets.texture("sky" if name == SKY else name) for name in (*flats, style.wall)]
            flags.append(OPEN_SKY * (flats[1] == SKY) + MOVES * style.moves)
        flags[0] = 0

        plan = self._plan
        faces = plan.order[: plan.faces]
        pool = texture_pool(self._source, plan, assets)
        light = np.array([style.light for style in styles], float)
        surfaces = from_numpy(SharedGridSurfaces)(
            words=pack_pictures(pictures, atlas),
            scales=None,
            screens=None,
            traits=np.array(flags),
            pool=pack_pictures(pool, atlas) if pool else None,
            sector=plan.near[faces],
            contrast=plan.lines("light")[plan.line[faces], plan.side[faces]],
            ends=np.column_stack([plan.start[faces], plan.end[faces]]).ravel(),
            effects=None,
            style_light=light,
            style_ceiling=np.array([style.ceiling for style in styles], float),
        )
        return functools.partial(from_numpy(SectorRenderer), surfaces=surfaces, light=light, lamps=None)

    def place_specials(self, stage: Stage) -> Stage:
        """Fills in where each level's triggers and movers are, in a stage that was built from what they do."""
        if isinstance(stage, Triggers):
            lines = self._trigger_lines()
            return stage.replace(lines=lines, causes=int(np.bitwise_or.reduce(lines.causes, axis=None)))
        if isinstance(stage, SectorMovers):
            orders = MoverCommands(*map(self._for_every_level, stage.orders))
            return stage.replace(movers=self._mover_table(stage.movers), orders=orders)
        return stage

    def _mover_map(self, damage: Float[np.ndarray, " sectors"]) -> MoverMap | None:
        if not self._specials.triggers:
            return None
        mover = np.zeros((len(damage), 2), int)
        for (style, plane), number in self._specials.movers.items():
            mover[1 + style, plane] = number
        return from_numpy(MoverMap)(mover.ravel(), damage, 1 + int(mover.max()), len(self._specials.triggers))

    def _trigger_lines(self) -> TriggerLines:
        borders = [self._find_borders(style) for style in self._stack.trigger_styles]
        level, ends, _ = (np.concatenate(column) for column in zip(*borders, strict=True))
        trigger = np.repeat(np.arange(len(borders)), [len(border.level) for border in borders])
        causes = np.array([trigger.causes for trigger in self._specials.triggers])[trigger]
        order = np.argsort(level, kind="stable")
        columns = (pad_by_level(level[order], column[order], len(self._squares)) for column in (ends, causes, trigger))
        return from_numpy(TriggerLines)(*columns)

    def _mover_table(self, template: MoverTable) -> MoverTable:
        levels = len(self._squares)
        boxes = [np.zeros((levels, 4))]  # of mover 0, which never moves
        neighbours = [np.zeros((levels, 1), int)]
        for style, _ in self._specials.movers:
            borders = self._find_borders(style)
            boxes.append(self._bounding_boxes(self._stack.squares == style))
            neighbours.append(pad_by_level(borders.level, borders.neighbour, levels))
        width = max(table.shape[1] for table in neighbours)
        return from_numpy(MoverTable)(
            plane=self._for_every_level(template.plane),
            sector=self._for_every_level(template.sector),
            box=np.stack(boxes, axis=1),
            neighbours=np.stack([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in neighbours], axis=1),
        )

    def _for_every_level(self, table: Any) -> Any:
        return np.repeat(table, len(self._squares), axis=0)

    def _find_borders(self, style: int) -> _Borders:
        level, row, column = (axis[:, None] for axis in np.nonzero(self._stack.squares == style))
        padded = np.pad(self._squares, ((0, 0), (1, 1), (1, 1)), constant_values=SOLID)
        neighbour = padded[level, 1 + row + _STEPS[:, 0], 1 + column + _STEPS[:, 1]]
        centre = self._centres[row * self._squares.shape[2] + column]
        ends = np.tile(centre, 2) + _SIDE_ENDS * self._stack.cell_size
        is_border = (neighbour < SOLID) & (neighbour != 1 + style)
        return _Borders(level[np.nonzero(is_border)[0], 0], ends[is_border], neighbour[is_border].astype(int))

    def _bounding_boxes(self, is_inside: Bool[np.ndarray, "levels rows columns"]) -> Float[np.ndarray, "levels 4"]:
        """Returns the minimum x and y, and then the maximum, of some squares in each level."""
        by_axis = (is_inside.max(axis=1), is_inside.max(axis=2)[:, ::-1])
        low = [occupied.argmax(axis=1) for occupied in by_axis]
        high = [occupied.shape[1] - occupied[:, ::-1].argmax(axis=1) for occupied in by_axis]
        return np.column_stack(low + high) * self._stack.cell_size


def _measure_runs(
    walls: Walls, square_style: UInt16[np.ndarray, "levels squares"], cell_size: float
) -> UInt8[np.ndarray, "levels walls"]:
    """Returns `SharedGridTerrain.runs`. A wall goes on for as long as the styles on its two sides stay the same."""
    start, end = np.round(np.reshape(walls.ends, (-1, 2, 2)) / cell_size).astype(int).swapaxes(0, 1)
    step = end - start
    index_by_place = {tuple(place): index for index, place in enumerate(np.hstack([start, step]).tolist())}
    right = np.asarray(walls.sector_pair) >> 16
    left = np.where(np.asarray(walls.stops) == 0, np.asarray(walls.sector_pair) & 0xFFFF, 0)
    by_square = np.ascontiguousarray(square_style.T)

    runs: np.ndarray = np.zeros((len(start), len(square_style)), np.uint8)
    for direction in (-1, 1):
        places = np.hstack([start + direction * step, step]).tolist()
        following = np.array([index_by_place.get(tuple(place), 0) for place in places])
        goes_on = (by_square[left] == by_square[left[following]]) & (by_square[right] == by_square[right[following]])
        goes_on[following == 0] = False
        count = np.zeros_like(runs)
        for _ in range(2**RUN_BITS - 1):
            count = (count[following] + 1) * goes_on
        runs = runs << RUN_BITS | count
    return runs.T
