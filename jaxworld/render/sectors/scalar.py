"""The scalar renderer's sector terrain: it walks the mesh an edge at a time, and draws each face as it meets it.

A few neighbouring columns walk together. Each turn takes one edge for all of them that are at it, so what belongs to
the edge or its surfaces is read once, and the columns fill a vector. The formulas are the array renderer's own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import Overlay
from jaxworld.render.scalar_overlay import PACKET, draw_strips, for_each_row, packet_at, update_row
from jaxworld.render.sectors.ray_casting import face_rows, hang_screen
from jaxworld.render.sectors.surfaces import SCREENED, Surfaces
from jaxworld.render.sectors.texturing import Rays, Rows, Spots, address_of, find_spots, look_of
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain


class Pixels(NamedTuple):
    """The terrain in each pixel. Texels are looked up afterwards, once for each pixel."""

    address: Int[Array, "height width"]  # in the atlas
    look: Int[Array, "height width"]  # an overlay's rank, without the texel
    depth: Float[Array, "height width"]
    semantic: Int[Array, "height width"]


class Canvas(NamedTuple):
    pixels: Pixels
    overlay: Overlay  # the see-through walls
    reach: Float[Array, " width"]  # the depth of the last face seen; 0 outside the level


class _Walk(NamedTuple):
    edge: Int[Array, " packet"]  # the next that each column crosses
    top: Int[Array, " packet"]  # the rows from `top` up to `bottom` are still open
    bottom: Int[Array, " packet"]
    reach: Float[Array, " packet"]
    pixels: Pixels
    overlay: Overlay


class _Packet(NamedTuple):
    """Some neighbouring columns, and what they look at."""

    terrain: SectorTerrain
    surfaces: Surfaces
    atlas: Atlas
    camera: Camera
    skin: UInt32[Array, ""]
    left: Int[Array, ""]  # the first column
    rays: Rays
    rows: Rows

    @property
    def line(self) -> tuple[Array, ...]:
        return self.camera.x, self.camera.y, self.rays.dx, self.rays.dy


def draw_sectors(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    atlas: Atlas,
    camera: Camera,
    cell: Int[Array, ""],
    skin: UInt32[Array, ""],
) -> Canvas:
    """`cell` holds the camera."""
    rays, rows, lanes = Rays.of(camera), Rows.of(camera), min(PACKET, camera.width)
    open_rows = jnp.where(take(terrain.cell_sector, cell) == VOID, 0, camera.height).astype(jnp.int32)

    def draw_packet(number: Int[Array, ""], canvas: Canvas) -> Canvas:
        left = jnp.minimum(number * lanes, camera.width - lanes).astype(jnp.int32)
        packet = _Packet(
            terrain, surfaces, atlas, camera, skin, left, Rays(*(packet_at(one, left) for one in rays)), rows
        )
        top = jnp.zeros(lanes, jnp.int32)
        edge = terrain.edges.first(cell, *packet.line)
        walk = _walk(packet, _Walk(edge, top, top + open_rows, jnp.zeros(lanes), canvas.pixels, canvas.overlay))
        return Canvas(walk.pixels, walk.overlay, lax.dynamic_update_slice(canvas.reach, walk.reach, (left,)))

    pixels = Pixels(*(camera.blank(jnp.zeros((), dtype)) for dtype in (jnp.int32, jnp.int32, float, jnp.int32)))
    blank = Canvas(pixels, Overlay.empty(camera), jnp.zeros(camera.width))
    return lax.fori_loop(0, -(-camera.width // lanes), draw_packet, blank)


def _walk(packet: _Packet, first: _Walk) -> _Walk:
    edges = packet.terrain.edges

    def cross(carry: tuple[Array, Array, _Walk]) -> tuple[Array, Array, _Walk]:
        turns, edge, walk = carry
        here = (walk.edge == edge) & (walk.top < walk.bottom)
        walk = lax.cond(edge < edges.faces, lambda walk: _draw_face(packet, edge, here, walk), lambda same: same, walk)
        walk = walk._replace(edge=jnp.where(here, edges.next(edge, *packet.line), walk.edge))
        return turns + 1, _next_edge(walk), walk

    most_turns = len(first.edge) * edges.longest_walk
    start = jnp.int32(0), _next_edge(first), first
    return lax.while_loop(lambda carry: (carry[1] >= 0) & (carry[0] < most_turns), cross, start)[2]


def _next_edge(walk: _Walk) -> Int[Array, ""]:
    """-1 once all columns are closed. Faces have the lowest numbers, so columns wait for each other at those."""
    return jnp.max(jnp.where(walk.top < walk.bottom, walk.edge, -1))


def _draw_face(packet: _Packet, face: Int[Array, ""], here: Bool[Array, " packet"], walk: _Walk) -> _Walk:
    """The face takes the open rows that its flats cover, and then those that its walls do."""
    terrain, surfaces, _, camera, *_ = packet
    depth, above, below = face_rows(terrain, surfaces, camera, packet.line, face)
    top, bottom, pixels = walk.top, walk.bottom, walk.pixels
    for is_wall in (False, True):
        new_top = jnp.where(here, jnp.clip(above[is_wall], top, bottom), top)
        new_bottom = jnp.where(here, jnp.clip(below[is_wall], new_top, bottom), bottom)
        pixels = _draw_surfaces(packet, face, is_wall, (top, new_top), (new_bottom, bottom), pixels)
        top, bottom = new_top, new_bottom

    overlay = walk.overlay
    if surfaces.screens is not None:

        def draw_screen(overlay: Overlay) -> Overlay:
            strips = hang_screen(terrain, surfaces, camera, packet.line, face)[0]
            strips = strips._replace(start=jnp.where(here & (top < bottom), strips.start, -1))
            return draw_strips(camera, packet.atlas, strips, packet.left, overlay, None)[0]

        overlay = lax.cond(take(surfaces.traits, face) & SCREENED != 0, draw_screen, lambda same: same, overlay)
    return _Walk(walk.edge, top, bottom, jnp.where(here, depth, walk.reach), pixels, overlay)


def _draw_surfaces(
    packet: _Packet,
    face: Int[Array, ""],
    is_wall: bool,
    upper: tuple[Int[Array, " packet"], Int[Array, " packet"]],
    lower: tuple[Int[Array, " packet"], Int[Array, " packet"]],
    pixels: Pixels,
) -> Pixels:
    """A face's two walls, or its ceiling and its floor, each from its first rows up to its ends."""
    camera = packet.camera

    def draw(is_upper: Bool[Array, ""], pixels: Pixels) -> Pixels:
        first, end = (jnp.where(is_upper, *pair) for pair in zip(upper, lower, strict=True))
        spots = find_spots(packet.terrain, packet.surfaces, camera, packet.rays, face, is_wall, is_upper, packet.skin)

        def draw_row(row: Int[Array, ""], pixels: Pixels) -> Pixels:
            covered, new = (first <= row) & (row < end), _row_of(packet, spots, row)
            return jax.tree.map(
                lambda image, own: update_row(image, row, packet.left, lambda old: jnp.where(covered, own, old)),
                pixels,
                new,
            )

        def draw_rows(pixels: Pixels) -> Pixels:
            return for_each_row(first < end, first, end, draw_row, pixels)

        # Within each branch a kernel knows the flag, and so leaves out the other kind of surface's arithmetic.
        return lax.cond(spots.is_upright, draw_rows, draw_rows, pixels)

    # Surface 0 is the upper one and 1 the lower. The loop leaves out one that no column shows.
    has_upper, has_lower = (jnp.any(first < end).astype(jnp.int32) for first, end in (upper, lower))
    return lax.fori_loop(1 - has_upper, 1 + has_lower, lambda surface, pixels: draw(surface == 0, pixels), pixels)


def _row_of(packet: _Packet, spots: Spots, row: Int[Array, ""]) -> Pixels:
    own = Rows(*(take(measure, (row, 0)) for measure in packet.rows))
    address, look = address_of(own, spots), look_of(packet.camera, own, spots)
    return Pixels(address, look, spots.depth(own.upwards), spots.semantic.astype(jnp.int32))
