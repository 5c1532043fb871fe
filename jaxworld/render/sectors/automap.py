"""ViZDoom's automap: the level from above, centred on a player, with the lines and floors that the player has seen.

Each pixel finds the triangle under its bottom left corner, and casts a ray along its bottom edge and one along its left
edge. It shows a line if one of the two meets it, and otherwise the floor.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from jaxworld.backend import kernel
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch, select_first
from jaxworld.render.atlas import TRANSPARENT, pack_colours, shade_at_depth, unpack_colours, wrap_texel
from jaxworld.render.hud import StatusBar
from jaxworld.render.packets import PACKET_SIZE
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.render.sectors.surfaces import FLOOR, PARTS, Surfaces
from jaxworld.render.sectors.visibility import SeenEdges
from jaxworld.terrain.sectors.edges import Coordinate, EdgeIndex, Edges
from jaxworld.terrain.sectors.ray_casting import Ray, find_blocking_edge
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain

# ViZDoom's modes. Each shows what the one before does, and then: the whole level, the entities, and their boxes.
AUTOMAP_MODES = ("NORMAL", "WHOLE", "OBJECTS", "OBJECTS_WITH_SIZE")

_COLOURS = {  # red, green and blue, and then the grey
    "background": (111, 87, 67, 90),
    "wall": (47, 27, 11, 30),
    "floor_step": (139, 115, 91, 118),
    "ceiling_step": (75, 55, 27, 57),
    "plain_line": (139, 139, 139, 138),  # between two sectors of the same heights; the mode NORMAL leaves it out
    "player": (255, 235, 219, 238),
    "entity": (255, 255, 255, 254),
}
_ZOOM = 1 / 0.7  # relative to the scale at which the whole level would fit above the status bar
_FLOOR_LIGHT_DEPTH = 107.0  # a floor is as bright as it looks from this far away, in world units
_CORNER_MARGIN = 0.01  # pixels by which a sample is moved out of its corner, so that it lies on no line of the map
_DIAGONAL_SLACK = 1.001  # so that rounding cannot leave a line at 45 degrees to neither of a pixel's rays

# Markers, as line segments (ahead, left, ahead, left). The box is in radii, and the others are in world units.
_ARROW = np.array(
    [(-16, 0, 18, 0)]
    + [(tip, 0, tip - length, side) for tip, length in ((18, 9), (-16, 4.6), (-11.4, 4.6)) for side in (-4.6, 4.6)]
)
_TRIANGLE = np.array([(-8, -11.2, 16, 0), (16, 0, -8, 11.2), (-8, 11.2, -8, -11.2)])
_BOX = np.array([(-1.0, -1, 1, -1), (1, -1, 1, 1), (1, 1, -1, 1), (-1, 1, -1, -1)])
_COLUMNS_PER_MARKER_SAMPLE = 8  # a segment has a sample for every so many columns of the frame


class AutomapStyle(NamedTuple):
    """ViZDoom's settings for the automap."""

    mode: str = "NORMAL"  # one of AUTOMAP_MODES
    rotates: bool = False  # whether the player faces up, rather than north being up
    has_textures: bool = True  # whether floors are drawn
    greyscale: bool = False

    def shows(self, mode: str) -> bool:
        """Returns whether the automap has everything that a mode shows."""
        return AUTOMAP_MODES.index(self.mode) >= AUTOMAP_MODES.index(mode)

    def colour(self, name: str) -> np.uint32:
        """Returns the packed colour of a part of the map."""
        *rgb, grey = _COLOURS[name]
        return np.uint32(pack_colours(np.array(3 * [grey] if self.greyscale else rgb, np.uint8)))


class _View(NamedTuple):
    """The map between the world and the frame. Offsets are in pixels from the frame's centre, right and up."""

    centre: Float[Array, "2"]  # world units
    cos: Float[Array, ""]  # of the direction in the world that is to the right in the frame
    sin: Float[Array, ""]
    scale: Float[Array, ""]  # pixels per world unit

    def to_world(self, right: Coordinate, up: Coordinate) -> tuple[Coordinate, Coordinate]:
        x = self.centre[0] + (right * self.cos - up * self.sin) / self.scale
        y = self.centre[1] + (right * self.sin + up * self.cos) / self.scale
        return x, y

    def to_frame(self, x: Coordinate, y: Coordinate) -> tuple[Coordinate, Coordinate]:
        dx = (x - self.centre[0]) * self.scale
        dy = (y - self.centre[1]) * self.scale
        return dx * self.cos + dy * self.sin, dy * self.cos - dx * self.sin


class _Scene(NamedTuple):
    """What the pixels of one automap look up."""

    renderer: SectorRenderer
    terrain: SectorTerrain
    surfaces: Surfaces
    state: State
    view: _View
    seen: SeenEdges | None  # None if the whole level is shown
    sector_face: Int[Array, " sectors"]  # a face of each sector, which holds the texture of its floor


def _draw(
    world: World, state: State, seen: SeenEdges | None, *, player: int, style: AutomapStyle, in_packets: bool = False
) -> UInt8[Array, "height width 3"]:
    """Draws a player's automap at the world's resolution. `seen` is None in the modes that show the whole level."""
    renderer = cast(SectorRenderer, world.renderer)
    terrain, surfaces = renderer.current_scene(world, state)
    faces = jnp.arange(terrain.edges.faces, dtype=jnp.int32)
    sector_face = jnp.zeros(len(terrain.heights), jnp.int32).at[surfaces.near_sector(faces)].max(faces)
    view = _fit_view(world, state, player, style)
    draw_terrain = functools.partial(
        _draw_terrain, _Scene(renderer, terrain, surfaces, state, view, seen, sector_face), style
    )

    height, width = world.resolution
    packet_count = -(-height * width // PACKET_SIZE)
    pixels = jnp.arange(packet_count * PACKET_SIZE, dtype=jnp.int32)
    colours = lax.map(draw_terrain, pixels.reshape(-1, PACKET_SIZE)) if in_packets else draw_terrain(pixels)
    image = colours.ravel()[: height * width].reshape(height, width)
    return unpack_colours(_draw_markers(image, world, state, player, view, style))


def _draw_in_packets(world: World, state: State, seen: SeenEdges | None, *, player: int, style: AutomapStyle) -> Array:
    """Draws a few pixels at a time, so that on a CPU each walk through the mesh ends as soon as those are done."""
    return _draw(world, state, seen, player=player, style=style, in_packets=True)


draw_automap = kernel(_draw, static=["player", "style"], cpu_version=_draw_in_packets)


def _fit_view(world: World, state: State, player: int, style: AutomapStyle) -> _View:
    height, width = world.resolution
    rows = max(StatusBar.top_row(height, width), 1)  # ViZDoom leaves room for the bar, whether or not it draws one
    low, high = world.terrain.bounds(state.terrain)
    scale = _ZOOM * jnp.min(jnp.array([width, rows], float) / (high - low))
    angle = state.entities.yaw[player] - jnp.pi / 2 if style.rotates else jnp.zeros(())
    return _View(state.entities.position[player, :2], jnp.cos(angle), jnp.sin(angle), scale)


def _draw_terrain(scene: _Scene, style: AutomapStyle, pixels: Int[Array, " n"]) -> UInt32[Array, " n"]:
    """Returns the packed colours of the lines and floors at some pixels, which are numbered row by row."""
    height, width = scene.renderer.resolution
    right = (pixels % width - width // 2).astype(float) - _CORNER_MARGIN
    up = (height // 2 - pixels // width).astype(float) - _CORNER_MARGIN
    low, high = scene.terrain.bounds(scene.state.terrain)

    def nearest_in_mesh(right: Coordinate, up: Coordinate) -> tuple[Coordinate, Coordinate]:
        x, y = scene.view.to_world(right, up)
        return jnp.clip(x, low[0] - 1, high[0] + 1), jnp.clip(y, low[1] - 1, high[1] + 1)

    def draw(colour: UInt32[Array, " n"]) -> UInt32[Array, " n"]:
        x, y = nearest_in_mesh(right, up)
        cell = jax.vmap(functools.partial(scene.terrain.locate, scene.state.terrain))(jnp.stack([x, y], axis=1))
        if style.has_textures:
            colour = _draw_floor(scene, cell, x, y, colour)
        for end_x, end_y in (nearest_in_mesh(right + 1, up), nearest_in_mesh(right, up + 1)):
            colour = _draw_line(scene, style, cell, (x, y, end_x - x, end_y - y), colour)
        return colour

    x, y = scene.view.to_world(right, up)
    margin = 1 / scene.view.scale
    is_near_level = (x > low[0] - margin) & (x < high[0] + margin) & (y > low[1] - margin) & (y < high[1] + margin)
    background = jnp.full(pixels.shape, style.colour("background"))
    return jnp.where(is_near_level, if_any_in_batch(is_near_level, draw, background), background)


def _draw_floor(
    scene: _Scene, cell: Int[Array, " n"], x: Coordinate, y: Coordinate, colour: UInt32[Array, " n"]
) -> UInt32[Array, " n"]:
    atlas = scene.renderer.atlas
    sector = scene.terrain.sector_at(cell)
    texture = scene.surfaces.look_up(take(scene.sector_face, sector) * PARTS + FLOOR, scene.state.terrain.skin)
    column = wrap_texel(x * texture.scale_u + texture.offset_u, texture.width)
    row = wrap_texel(-y * texture.scale_v + texture.offset_v, texture.height)
    texel = take(atlas.texels, texture.start + column * texture.height + row).astype(jnp.int32) & (TRANSPARENT - 1)
    shade = shade_at_depth(texture.light, jnp.full(x.shape, _FLOOR_LIGHT_DEPTH))

    is_shown = (sector != VOID) & ~texture.is_sky
    if scene.seen is not None:
        sides = [take(scene.seen, take(scene.terrain.edges.leaving, 3 * cell + side)) for side in range(3)]
        is_shown &= sides[0] | sides[1] | sides[2]
    return jnp.where(is_shown, atlas.colour(shade << 8 | texel), colour)


def _draw_line(
    scene: _Scene, style: AutomapStyle, cell: Int[Array, " n"], ray: Ray, colour: UInt32[Array, " n"]
) -> UInt32[Array, " n"]:
    """Draws the first line that each ray meets within its length."""
    crosses = Partial(_passes_edge, scene.terrain, scene.seen, ray)
    edge = find_blocking_edge(scene.terrain.edges, cell, ray, crosses)
    kinds = _classify_edge(scene.terrain, edge)
    line_colour = select_first(list(kinds.values()), [style.colour(name) for name in kinds], style.colour("plain_line"))
    meets_line = _reaches_edge(scene.terrain.edges, ray, edge) & _is_drawn(scene.terrain, scene.seen, ray, edge)
    return jnp.where(meets_line, line_colour, colour)


def _passes_edge(terrain: SectorTerrain, seen: SeenEdges | None, ray: Ray, edge: EdgeIndex) -> Bool[Array, " n"]:
    return _reaches_edge(terrain.edges, ray, edge) & ~_is_drawn(terrain, seen, ray, edge)


def _reaches_edge(edges: Edges, ray: Ray, edge: EdgeIndex) -> Bool[Array, " n"]:
    x, y, dx, dy = ray
    return edges.edge_plane(edge).signed_distance(x + dx, y + dy) > 0


def _is_drawn(terrain: SectorTerrain, seen: SeenEdges | None, ray: Ray, edge: EdgeIndex) -> Bool[Array, " n"]:
    """Returns whether a ray that meets an edge draws it.

    Of a pixel's two rays, only the one that is more nearly at right angles to a line does, so lines are one pixel wide.
    """
    edges = terrain.edges
    *_, dx, dy = ray
    normal_x, normal_y, _ = edges.edge_plane(edge)
    is_square = _DIAGONAL_SLACK * (normal_x * dx + normal_y * dy) > jnp.abs(normal_x * dy - normal_y * dx)
    near, far = edges.sectors(edge)
    is_drawn = is_square & (edges.is_face(edge) | (near != far))  # an edge out of the void is no face
    if seen is None:
        return is_drawn
    is_step = functools.reduce(jnp.logical_or, _classify_edge(terrain, edge).values())
    return is_drawn & is_step & (take(seen, edge) | take(seen, _reverse_edge(edges, edge)))


def _classify_edge(terrain: SectorTerrain, edge: EdgeIndex) -> dict[str, Bool[Array, " n"]]:
    """Returns whether each edge is of a kind, by the name of the kind's colour. The first that holds counts."""
    near, far = terrain.edges.sectors(edge)
    near_floor, near_ceiling = terrain.span(near)
    far_floor, far_ceiling = terrain.span(far)
    return {
        "wall": (near == VOID) | (far == VOID),
        "floor_step": near_floor != far_floor,
        "ceiling_step": near_ceiling != far_ceiling,
    }


def _reverse_edge(edges: Edges, edge: EdgeIndex) -> EdgeIndex:
    """Returns the edge in the other direction. Of the three that leave the far triangle, it is the one not onward."""
    onward = [take(edges.onward, 2 * edge + side) for side in range(2)]
    far_cell = take(edges.near_cell, onward[0])
    leaving = [take(edges.leaving, 3 * far_cell + side) for side in range(3)]
    return jnp.clip(sum(leaving) - sum(onward), 0, len(edges.near_cell) - 1)


def _draw_markers(
    image: UInt32[Array, "height width"], world: World, state: State, player: int, view: _View, style: AutomapStyle
) -> UInt32[Array, "height width"]:
    entities = state.entities
    height, width = image.shape
    fractions = np.linspace(0, 1, max(width // _COLUMNS_PER_MARKER_SAMPLE, 2))[:, None, None]

    def draw(image: Array, shape: np.ndarray, size: Array, yaw: Array, slots: slice, colour: str) -> Array:
        """Draws a shape at the active entities among `slots`. `size` and `yaw` have a value for every slot."""
        points = (1 - fractions) * shape[:, :2] + fractions * shape[:, 2:]
        ahead, left = (jnp.asarray(axis.reshape(1, -1), float) for axis in points.T)
        cos = (size * jnp.cos(yaw))[slots, None]
        sin = (size * jnp.sin(yaw))[slots, None]
        x = entities.position[slots, 0, None] + ahead * cos - left * sin
        y = entities.position[slots, 1, None] + ahead * sin + left * cos
        right, up = view.to_frame(x, y)
        column = width // 2 + jnp.floor(right).astype(jnp.int32)
        row = jnp.where(entities.active[slots, None], height // 2 - jnp.floor(up).astype(jnp.int32), height)
        return image.at[row, column].set(style.colour(colour), mode="drop", wrap_negative_indices=False)

    ones = jnp.ones_like(entities.yaw)
    image = draw(image, _ARROW, ones, entities.yaw, slice(player, player + 1), "player")
    if style.shows("OBJECTS"):
        image = draw(image, _TRIANGLE, ones, entities.yaw, slice(None), "entity")
    if style.shows("OBJECTS_WITH_SIZE"):
        radius = take(world.kinds.radius, entities.kind)
        image = draw(image, _BOX, radius, jnp.zeros_like(radius), slice(None), "entity")
    return image
