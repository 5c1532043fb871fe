"""Finds the face that each pixel shows, with one ray over the floor plan for each column."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from jaxworld.core.frame import FAR
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.numerics import clip
from jaxworld.render.atlas import Atlas, shade_of, wrap
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import SCREEN_OWNER, Strips, first_pixel
from jaxworld.render.sectors.surfaces import OPEN_SKY, PARTS, SCREEN, SCREENED, Paint, Surfaces
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain

NEAREST = 0.05  # units; no face is nearer

_BLOCK = 8  # faces looked at between two passes over the pixels
_HOPS = 2  # edges crossed in search of each


class Columns(NamedTuple):
    """Rows and face numbers have 16 bits where they can, which halves the cost of a pass over the pixels."""

    hit: UInt[Array, "height width"]  # 2 * face + 1 on the face's walls; 2 * face on the flats before it
    top: Int[Array, " width"]  # the rows from `top` up to `bottom` are still open
    bottom: Int[Array, " width"]  # in the end the two are equal, with ceilings and upper walls above them
    reach: Float[Array, " width"]  # the depth of the last face seen; 0 outside the level
    overlay: Any  # an Overlay or Layers, with the see-through walls drawn in


def cast_columns(
    terrain: SectorTerrain, surfaces: Surfaces, atlas: Atlas, camera: Camera, cell: Int[Array, ""], overlay: Any
) -> Columns:
    """Walks until every column is closed, so no ray is ever cut short."""
    edges = terrain.edges
    line = camera.x, camera.y, *camera.rays()

    def walk_block(carry: tuple[Array, Array, Columns]) -> tuple[Array, Array, Columns]:
        count, edge, columns = carry
        crossed = []
        for _ in range(_BLOCK):
            for _ in range(_HOPS - 1):
                edge = jnp.where(edge < edges.faces, edge, edges.next(edge, *line))
            crossed.append(edge)
            edge = edges.next(edge, *line)
        return count + _BLOCK, edge, _narrow(terrain, surfaces, atlas, camera, line, jnp.stack(crossed), columns)

    def is_open(carry: tuple[Array, Array, Columns]) -> Array:
        return any_in_batch(carry[2].top < carry[2].bottom) & (carry[0] < edges.longest_walk)

    top = jnp.zeros(camera.width, jnp.int16)
    bottom = top + jnp.where(take(terrain.cell_sector, cell) == VOID, 0, camera.height).astype(top.dtype)
    hit = camera.blank(jnp.zeros((), jnp.uint16 if edges.faces < 2**15 else jnp.uint32))
    columns = Columns(hit, top, bottom, jnp.zeros(camera.width), overlay)
    return lax.while_loop(is_open, walk_block, (jnp.int32(0), edges.first(cell, *line), columns))[2]


def _narrow(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    atlas: Atlas,
    camera: Camera,
    line: tuple[Array, ...],
    crossed: Int[Array, "block width"],
    columns: Columns,
) -> Columns:
    """Each face in turn takes the open rows that its flats and walls cover."""
    is_face = crossed < terrain.edges.faces
    face = jnp.where(is_face, crossed, 0)
    traits = take(surfaces.traits, face)
    depth, above, below = face_rows(terrain, surfaces, camera, (*line[:2], line[2][None], line[3][None]), face)
    above = [jnp.where(is_face, row, 0).astype(jnp.int16) for row in above]
    below = [jnp.where(is_face, row, camera.height).astype(jnp.int16) for row in below]
    hit, top, bottom, reach, overlay = columns
    rows, marks = camera.rows.astype(jnp.int16), (2 * face).astype(hit.dtype)
    screened = jnp.zeros(camera.width, jnp.uint32)
    for at in range(len(crossed)):
        reach = jnp.where(is_face[at] & (top < bottom), depth[at], reach)
        for is_wall in range(2):
            hit = jnp.where((rows >= top[None]) & (rows < bottom[None]), marks[at, None] + is_wall, hit)
            top = jnp.clip(above[is_wall][at], top, bottom)
            bottom = jnp.clip(below[is_wall][at], top, bottom)
        screened |= (is_face[at] & (traits[at] & SCREENED != 0) & (top < bottom)).astype(jnp.uint32) << at

    if surfaces.screens is not None:
        overlay = overlay.draw_layers(
            camera,
            atlas,
            screened,
            lambda at: hang_screen(terrain, surfaces, camera, line, take(face, (at, jnp.arange(camera.width))))[0],
        )
    return Columns(hit, top, bottom, reach, overlay)


def face_rows(
    terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, line: tuple[Array, ...], face: Int[Array, "*#n"]
) -> tuple[Float[Array, "*n"], list[Int[Array, "*n"]], list[Int[Array, "*n"]]]:
    """A face's depth, the first rows under its near and far ceilings, and those under its near and far floors."""
    depth = jnp.maximum(terrain.edges.plane_of(face).distance(*line), NEAREST)
    (near_floor, near_ceiling), (far_floor, far_ceiling) = map(terrain.span, terrain.edges.sectors(face))

    def first_row_under(z: Float[Array, "*#n"]) -> Int[Array, "*n"]:
        return first_pixel(camera.row_of(z, depth), camera.height)

    # Open sky clips nothing, unless the sector beyond is shut.
    roofed = (take(surfaces.traits, face) & OPEN_SKY == 0) | (far_ceiling <= jnp.maximum(near_floor, far_floor))
    above = [jnp.where(roofed, first_row_under(z), 0) for z in (near_ceiling, far_ceiling)]
    return depth, above, [first_row_under(z) for z in (near_floor, far_floor)]


def hang_screen(
    terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, line: tuple[Array, ...], face: Int[Array, "*n"]
) -> tuple[Strips, Float[Array, "*n"], Paint]:
    """A see-through texture, drawn once in the opening of a face; the texel across it; and its paint."""
    assert surfaces.screens is not None
    x, y, dx, dy = line
    plane = terrain.edges.plane_of(face)
    depth = clip(plane.distance(*line), NEAREST, FAR)
    paint = surfaces.paint(face * PARTS + SCREEN)
    floors, ceilings = zip(*map(terrain.span, terrain.edges.sectors(face)), strict=True)
    floor, ceiling, tall = jnp.maximum(*floors), jnp.minimum(*ceilings), paint.height / paint.scale_v
    head = jnp.where(take(surfaces.screens, 2 * face + 1) > 0, floor + tall, ceiling) + take(surfaces.screens, 2 * face)
    u = plane.along(x + depth * dx, y + depth * dy) * paint.scale_u + paint.offset_u
    strips = Strips(
        depth=depth,
        top=camera.row_of(jnp.minimum(head, ceiling), depth),
        bottom=camera.row_of(jnp.maximum(head - tall, floor), depth),
        origin=camera.row_of(head, depth),
        rate=depth * paint.scale_v / camera.focal_y,
        start=paint.start + wrap(u, paint.width) * paint.height,
        length=paint.height,
        style=shade_of(paint.light + camera.glare, depth),
        owner=SCREEN_OWNER - face,
    )
    return strips, u, paint
