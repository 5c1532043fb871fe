"""The scalar renderer of sector terrain, which walks the mesh an edge at a time and draws each face as it meets it.

A packet of neighbouring columns walks together. Each iteration crosses one edge for all of the columns that are at it,
so the data of the edge and its surfaces is read once, and the columns fill a SIMD vector. The formulas are shared with
the array renderer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.indexing import take
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import DepthBuffer
from jaxworld.render.packets import PACKET_SIZE, draw_strips, for_each_row, slice_packet, update_row
from jaxworld.render.sectors.ray_casting import Rays2D, project_face, project_mid_texture
from jaxworld.render.sectors.surfaces import HAS_MID_TEXTURE, Surfaces
from jaxworld.render.sectors.texturing import (
    ColumnTerms,
    RowTerms,
    SurfaceMapping,
    depth_and_shade,
    map_surface,
    texel_address,
)
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain

_RowRange = tuple[Int[Array, " packet"], Int[Array, " packet"]]  # each column's first row, and the row after its last


class GBuffer(NamedTuple):
    """The terrain at each pixel. Texels are fetched afterwards, once for each pixel."""

    address: Int[Array, "height width"]  # of the texel in the atlas
    depth_and_shade: Int[Array, "height width"]  # a fragment without its palette index
    depth: Float[Array, "height width"]  # world units
    semantic: Int[Array, "height width"]


class RenderTargets(NamedTuple):
    """Everything that the scalar renderer writes for the terrain."""

    pixels: GBuffer
    mid_textures: DepthBuffer
    max_depth: Float[Array, " width"]  # the depth of the last visible face; 0 if the camera is outside the level


class _Packet(NamedTuple):
    """A packet of columns, and the scene that they look at."""

    terrain: SectorTerrain
    surfaces: Surfaces
    atlas: Atlas
    camera: Camera
    texture_seed: UInt32[Array, ""]
    left: Int[Array, ""]  # the first column
    columns: ColumnTerms  # of the packet's columns
    rows: RowTerms  # of all rows

    @property
    def rays(self) -> Rays2D:
        return self.camera.x, self.camera.y, self.columns.dx, self.columns.dy


class _Walk(NamedTuple):
    """The state of a packet's walk through the mesh."""

    edge: Int[Array, " packet"]  # the next that each column crosses
    top: Int[Array, " packet"]  # the rows from `top` up to `bottom` are still open
    bottom: Int[Array, " packet"]
    max_depth: Float[Array, " packet"]
    pixels: GBuffer
    mid_textures: DepthBuffer


def draw_sectors(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    atlas: Atlas,
    camera: Camera,
    cell: Int[Array, ""],
    texture_seed: UInt32[Array, ""],
) -> RenderTargets:
    """Draws the terrain, packet by packet. `cell` is the triangle that holds the camera."""
    columns = ColumnTerms.from_camera(camera)
    rows = RowTerms.from_camera(camera)
    lanes = min(PACKET_SIZE, camera.width)
    open_rows = jnp.where(terrain.sector_at(cell) == VOID, 0, camera.height).astype(jnp.int32)

    def draw_packet(index: Int[Array, ""], targets: RenderTargets) -> RenderTargets:
        left = jnp.minimum(index * lanes, camera.width - lanes).astype(jnp.int32)
        packet_columns = ColumnTerms(*(slice_packet(term, left) for term in columns))
        packet = _Packet(terrain, surfaces, atlas, camera, texture_seed, left, packet_columns, rows)
        top = jnp.zeros(lanes, jnp.int32)
        edge = terrain.edges.first_edge(cell, *packet.rays)
        walk = _Walk(edge, top, top + open_rows, jnp.zeros(lanes), targets.pixels, targets.mid_textures)
        walk = _walk_mesh(packet, walk)
        max_depth = lax.dynamic_update_slice(targets.max_depth, walk.max_depth, (left,))
        return RenderTargets(walk.pixels, walk.mid_textures, max_depth)

    pixels = GBuffer(*(camera.full_image(jnp.zeros((), dtype)) for dtype in (jnp.int32, jnp.int32, float, jnp.int32)))
    targets = RenderTargets(pixels, DepthBuffer.empty(camera), jnp.zeros(camera.width))
    packet_count = -(-camera.width // lanes)
    return lax.fori_loop(0, packet_count, draw_packet, targets)


def _walk_mesh(packet: _Packet, walk: _Walk) -> _Walk:
    """Crosses edges, drawing those that are faces, until all of the packet's columns are closed."""
    edges = packet.terrain.edges
    max_steps = len(walk.edge) * edges.longest_walk

    def any_open(carry: tuple[Array, Array, _Walk]) -> Array:
        steps, edge, _ = carry
        return (edge >= 0) & (steps < max_steps)

    def cross_edge(carry: tuple[Array, Array, _Walk]) -> tuple[Array, Array, _Walk]:
        steps, edge, walk = carry
        active = (walk.edge == edge) & (walk.top < walk.bottom)
        is_face = edges.is_face(edge)
        walk = lax.cond(is_face, lambda walk: _draw_face(packet, edge, active, walk), lambda walk: walk, walk)
        walk = walk._replace(edge=jnp.where(active, edges.next_edge(edge, *packet.rays), walk.edge))
        return steps + 1, _next_edge(walk), walk

    _, _, walk = lax.while_loop(any_open, cross_edge, (jnp.int32(0), _next_edge(walk), walk))
    return walk


def _next_edge(walk: _Walk) -> Int[Array, ""]:
    """Returns the edge to cross next, or -1 once all columns are closed.

    It is the highest that any column is at. Faces have the lowest numbers, so columns wait for each other at a face
    and then draw it together.
    """
    return jnp.max(jnp.where(walk.top < walk.bottom, walk.edge, -1))


def _draw_face(packet: _Packet, face: Int[Array, ""], active: Bool[Array, " packet"], walk: _Walk) -> _Walk:
    """Draws a face into the open rows of the `active` columns: its flats, its walls and then its mid texture."""
    terrain, surfaces, atlas, camera, *_ = packet
    depth, ceiling_rows, floor_rows = project_face(terrain, surfaces, camera, packet.rays, face)
    _, top, bottom, max_depth, pixels, mid_textures = walk
    for is_wall in (False, True):
        new_top = jnp.where(active, jnp.clip(ceiling_rows[is_wall], top, bottom), top)
        new_bottom = jnp.where(active, jnp.clip(floor_rows[is_wall], new_top, bottom), bottom)
        pixels = _draw_surfaces(packet, face, is_wall, (top, new_top), (new_bottom, bottom), pixels)
        top = new_top
        bottom = new_bottom

    def draw_mid_texture(buffer: DepthBuffer) -> DepthBuffer:
        strips, _, _ = project_mid_texture(terrain, surfaces, camera, packet.rays, face)
        buffer, _ = draw_strips(camera, atlas, strips.masked(active & (top < bottom)), packet.left, buffer, None)
        return buffer

    if surfaces.screens is not None:
        has_mid_texture = surfaces.flags(face) & HAS_MID_TEXTURE != 0
        mid_textures = lax.cond(has_mid_texture, draw_mid_texture, lambda buffer: buffer, mid_textures)
    return _Walk(walk.edge, top, bottom, jnp.where(active, depth, max_depth), pixels, mid_textures)


def _draw_surfaces(
    packet: _Packet, face: Int[Array, ""], is_wall: bool, upper: _RowRange, lower: _RowRange, pixels: GBuffer
) -> GBuffer:
    """Draws a face's upper and lower walls, or else its ceiling and floor, into the `upper` and `lower` rows."""

    def draw_surface(index: Int[Array, ""], pixels: GBuffer) -> GBuffer:
        is_upper = index == 0
        first = jnp.where(is_upper, upper[0], lower[0])
        end = jnp.where(is_upper, upper[1], lower[1])
        mapping = map_surface(
            packet.terrain, packet.surfaces, packet.camera, packet.columns, face, is_wall, is_upper, packet.texture_seed
        )

        def draw_row(row: Int[Array, ""], pixels: GBuffer) -> GBuffer:
            covered = (first <= row) & (row < end)

            def write(image: Array, new: Array) -> Array:
                return update_row(image, row, packet.left, lambda old: jnp.where(covered, new, old))

            return jax.tree.map(write, pixels, _shade_row(packet, mapping, row))

        def draw_rows(pixels: GBuffer) -> GBuffer:
            return for_each_row(first < end, first, end, draw_row, pixels)

        # Within each branch a kernel knows the flag, and so leaves out the other kind of surface's arithmetic.
        return lax.cond(mapping.is_vertical, draw_rows, draw_rows, pixels)

    # Surface 0 is the upper one and 1 the lower. The loop leaves out one that no column shows.
    has_upper, has_lower = (jnp.any(first < end).astype(jnp.int32) for first, end in (upper, lower))
    return lax.fori_loop(1 - has_upper, 1 + has_lower, draw_surface, pixels)


def _shade_row(packet: _Packet, mapping: SurfaceMapping, row: Int[Array, ""]) -> GBuffer:
    """Returns a surface's pixels in one row of the packet."""
    terms = RowTerms(*(take(term, (row, 0)) for term in packet.rows))
    return GBuffer(
        address=texel_address(terms, mapping),
        depth_and_shade=depth_and_shade(packet.camera, terms, mapping),
        depth=mapping.depth(terms.slope),
        semantic=mapping.semantic.astype(jnp.int32),
    )
