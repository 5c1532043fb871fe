"""Ray casting for the array renderer: finds the face that each pixel shows, with one ray for each screen column.

As in Doom, a column keeps a window of open rows. Each face that its ray crosses, from front to back, covers some rows
at the top and at the bottom of the window, until it closes.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from jaxworld.core.frame import FAR
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip
from jaxworld.render.atlas import Atlas, shade_at_depth, wrap_texel
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import MID_TEXTURE_OWNER, Strips, first_pixel
from jaxworld.render.sectors.surfaces import HAS_MID_TEXTURE, MID_TEXTURE, OPEN_SKY, PARTS, Surfaces, SurfaceTexture
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain

MIN_DEPTH = 0.05  # world units; a nearer face is drawn at this depth

_BLOCK_SIZE = 8  # faces that are collected between two passes over the pixels
_EDGES_PER_FACE = 2  # edges that a ray may cross in search of each of them

# Rays over the floor plan: the x and y of their origin, and of their directions per unit of depth.
Rays2D = tuple[Array, Array, Array, Array]


class ColumnHits(NamedTuple):
    """What the rays have hit. Rows and faces have 16 bits if they fit, which halves the cost of a pass over pixels."""

    hit: UInt[Array, "height width"]  # 2 * face + 1 on a face's walls, and 2 * face on the flats in front of it
    # The rows from `top` up to `bottom` are open. In the end the two are equal, with ceilings and upper walls above.
    top: Int[Array, " width"]
    bottom: Int[Array, " width"]
    max_depth: Float[Array, " width"]  # the depth of the last visible face; 0 if the camera is outside the level
    mid_textures: Any  # a DepthBuffer, or the Layers of a smooth frame


def cast_columns(
    terrain: SectorTerrain, surfaces: Surfaces, atlas: Atlas, camera: Camera, cell: Int[Array, ""], buffer: Any
) -> ColumnHits:
    """Walks each column's ray through the mesh until every column is closed, so that no ray is cut short.

    Args:
        cell: The triangle that holds the camera.
        buffer: An empty DepthBuffer or Layers, into which mid textures are drawn.
    """
    edges = terrain.edges
    rays = (camera.x, camera.y, *camera.column_rays())

    def walk_block(carry: tuple[Array, Array, ColumnHits]) -> tuple[Array, Array, ColumnHits]:
        steps, edge, hits = carry
        crossed = []
        for _ in range(_BLOCK_SIZE):
            for _ in range(_EDGES_PER_FACE - 1):
                edge = jnp.where(edges.is_face(edge), edge, edges.next_edge(edge, *rays))
            crossed.append(edge)
            edge = edges.next_edge(edge, *rays)
        return (
            steps + _BLOCK_SIZE,
            edge,
            _clip_columns(terrain, surfaces, atlas, camera, rays, jnp.stack(crossed), hits),
        )

    def any_open(carry: tuple[Array, Array, ColumnHits]) -> Array:
        steps, _, hits = carry
        return any_in_batch(hits.top < hits.bottom) & (steps < edges.longest_walk)

    top = jnp.zeros(camera.width, jnp.int16)
    bottom = top + jnp.where(terrain.sector_at(cell) == VOID, 0, camera.height).astype(top.dtype)
    hit = camera.full_image(jnp.zeros((), jnp.uint16 if edges.faces < 2**15 else jnp.uint32))
    hits = ColumnHits(hit, top, bottom, jnp.zeros(camera.width), buffer)
    _, _, hits = lax.while_loop(any_open, walk_block, (jnp.int32(0), edges.first_edge(cell, *rays), hits))
    return hits


def _clip_columns(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    atlas: Atlas,
    camera: Camera,
    rays: Rays2D,
    crossed: Int[Array, "block width"],
    hits: ColumnHits,
) -> ColumnHits:
    """Lets each face among the `crossed` edges, in order, take the open rows that its flats and walls cover."""
    is_face = terrain.edges.is_face(crossed)
    face = jnp.where(is_face, crossed, 0)
    flags = surfaces.flags(face)
    x, y, dx, dy = rays
    depth, ceiling_rows, floor_rows = project_face(terrain, surfaces, camera, (x, y, dx[None], dy[None]), face)
    ceiling_rows = [jnp.where(is_face, row, 0).astype(jnp.int16) for row in ceiling_rows]
    floor_rows = [jnp.where(is_face, row, camera.height).astype(jnp.int16) for row in floor_rows]

    hit, top, bottom, max_depth, mid_textures = hits
    rows = camera.rows.astype(jnp.int16)
    flat_hits = (2 * face).astype(hit.dtype)
    mid_texture_bits = jnp.zeros(camera.width, jnp.uint32)
    for index in range(len(crossed)):
        max_depth = jnp.where(is_face[index] & (top < bottom), depth[index], max_depth)
        # All open rows are marked. Those that stay open are overwritten by what lies behind.
        for is_wall in range(2):
            hit = jnp.where((rows >= top[None]) & (rows < bottom[None]), flat_hits[index, None] + is_wall, hit)
            top = jnp.clip(ceiling_rows[is_wall][index], top, bottom)
            bottom = jnp.clip(floor_rows[is_wall][index], top, bottom)
        shows_mid_texture = is_face[index] & (flags[index] & HAS_MID_TEXTURE != 0) & (top < bottom)
        mid_texture_bits |= shows_mid_texture.astype(jnp.uint32) << index

    def mid_texture_strips(index: Int[Array, " width"]) -> Strips:
        column_face = take(face, (index, jnp.arange(camera.width)))
        strips, _, _ = project_mid_texture(terrain, surfaces, camera, rays, column_face)
        return strips

    if surfaces.screens is not None:
        mid_textures = mid_textures.draw_items(camera, atlas, mid_texture_bits, mid_texture_strips)
    return ColumnHits(hit, top, bottom, max_depth, mid_textures)


def project_face(
    terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, rays: Rays2D, face: Int[Array, "*#n"]
) -> tuple[Float[Array, "*n"], list[Int[Array, "*n"]], list[Int[Array, "*n"]]]:
    """Projects a face into the columns whose rays cross it.

    Returns:
        Its depth, the first rows below its near and far ceilings, and the first rows below its near and far floors.
    """
    depth = jnp.maximum(terrain.edges.edge_plane(face).intersect_ray(*rays), MIN_DEPTH)
    near_sector, far_sector = terrain.edges.sectors(face)
    near_floor, near_ceiling = terrain.span(near_sector)
    far_floor, far_ceiling = terrain.span(far_sector)

    def first_row_below(z: Float[Array, "*#n"]) -> Int[Array, "*n"]:
        return first_pixel(camera.project_row(z, depth), camera.height)

    # Ceilings that are both sky clip nothing, unless the far sector is closed.
    ceilings_clip = (surfaces.flags(face) & OPEN_SKY == 0) | (far_ceiling <= jnp.maximum(near_floor, far_floor))
    ceiling_rows = [jnp.where(ceilings_clip, first_row_below(z), 0) for z in (near_ceiling, far_ceiling)]
    floor_rows = [first_row_below(z) for z in (near_floor, far_floor)]
    return depth, ceiling_rows, floor_rows


def project_mid_texture(
    terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, rays: Rays2D, face: Int[Array, "*n"]
) -> tuple[Strips, Float[Array, "*n"], SurfaceTexture]:
    """Projects a face's mid texture, which is clipped to the opening and does not repeat vertically.

    Returns:
        Its strips, their u coordinate in texels, and the surface's texture.
    """
    assert surfaces.screens is not None
    x, y, dx, dy = rays
    plane = terrain.edges.edge_plane(face)
    depth = clip(plane.intersect_ray(*rays), MIN_DEPTH, FAR)
    texture = surfaces.look_up(face * PARTS + MID_TEXTURE)

    near_sector, far_sector = terrain.edges.sectors(face)
    near_floor, near_ceiling = terrain.span(near_sector)
    far_floor, far_ceiling = terrain.span(far_sector)
    floor = jnp.maximum(near_floor, far_floor)
    ceiling = jnp.minimum(near_ceiling, far_ceiling)
    world_height = texture.height / texture.scale_v
    stands_on_floor = take(surfaces.screens, 2 * face + 1) > 0
    top_z = jnp.where(stands_on_floor, floor + world_height, ceiling) + take(surfaces.screens, 2 * face)

    u = plane.along(x + depth * dx, y + depth * dy) * texture.scale_u + texture.offset_u
    strips = Strips(
        depth=depth,
        top=camera.project_row(jnp.minimum(top_z, ceiling), depth),
        bottom=camera.project_row(jnp.maximum(top_z - world_height, floor), depth),
        origin=camera.project_row(top_z, depth),
        texels_per_row=depth * texture.scale_v / camera.focal_y,
        start=texture.start + wrap_texel(u, texture.width) * texture.height,
        length=texture.height,
        style=shade_at_depth(texture.light + camera.extra_light, depth),
        owner=MID_TEXTURE_OWNER - face,
    )
    return strips, u, texture
