"""Finds the face that each pixel shows, with one ray over the floor plan for each column."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.arrays import anywhere, take
from jaxworld.render.atlas import Atlas, shade_of, wrap
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import SCREEN_OWNER, Overlay, Strips
from jaxworld.render.surfaces import OPEN_SKY, PARTS, SCREEN, SCREENED, Surfaces
from jaxworld.terrain.sectors.edges import split_pair
from jaxworld.terrain.sectors.terrain import VOID, SectorTerrain

NEAREST = 0.05  # units; no face is nearer
_BLOCK = 4  # faces looked at between two passes over the pixels
_HOPS = 2  # edges crossed in search of each


class Columns(NamedTuple):
    hit: Int[Array, "height width"]  # 2 * face + 1 on the face's walls; 2 * face on the flats before it
    top: Float[Array, " width"]  # the rows from `top` up to `bottom` are still open
    bottom: Float[Array, " width"]  # in the end the two are equal, with ceilings and upper walls above them
    reach: Float[Array, " width"]  # the depth of the last face seen
    overlay: Overlay


def cast_columns(
    terrain: SectorTerrain, surfaces: Surfaces, atlas: Atlas, camera: Camera, cell: Int[Array, ""]
) -> Columns:
    """Walks until every column is closed, so no ray is ever cut short."""
    edges = terrain.edges
    line = (camera.x, camera.y, *camera.rays())

    def walk_block(carry: tuple[Array, Array, Columns]) -> tuple[Array, Array, Columns]:
        count, edge, columns = carry
        crossed = []
        for _ in range(_BLOCK):
            for _ in range(_HOPS - 1):
                edge = lax.optimization_barrier(jnp.where(edge < edges.faces, edge, edges.next(edge, *line)))
            crossed.append(edge)
            edge = lax.optimization_barrier(edges.next(edge, *line))
        return count + _BLOCK, edge, _narrow(terrain, surfaces, atlas, camera, line, jnp.stack(crossed), columns)

    def is_open(carry: tuple[Array, Array, Columns]) -> Array:
        return anywhere(carry[2].top < carry[2].bottom) & (carry[0] < edges.longest_walk)

    zero = jnp.zeros(camera.width)
    rows = jnp.where(take(terrain.cell_sector, cell) == VOID, 0, camera.height)
    columns = Columns(
        jnp.zeros((camera.height, camera.width), jnp.int32), zero, zero + rows, zero, Overlay.empty(camera)
    )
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
    edges = terrain.edges
    is_face = crossed < edges.faces
    face = jnp.where(is_face, crossed, 0)
    depth = jnp.maximum(edges.distance(face, line[0], line[1], line[2][None], line[3][None]), NEAREST)
    pair, traits = take(edges.sector_pair, face), jnp.where(is_face, take(surfaces.traits, face), 0)
    depth, pair, traits = lax.optimization_barrier((depth, pair, traits))
    (near_floor, near_ceiling), (far_floor, far_ceiling) = map(terrain.span, split_pair(pair))
    clips_above = is_face & (traits & OPEN_SKY == 0)
    ceiling_end, upper_end, lower_start, floor_start = lax.optimization_barrier(
        [
            jnp.where(clips, jnp.ceil(camera.row_of(z, depth)), otherwise)
            for z, clips, otherwise in (
                (near_ceiling, clips_above, 0),
                (far_ceiling, clips_above, 0),
                (far_floor, is_face, camera.height),
                (near_floor, is_face, camera.height),
            )
        ]
    )

    hit, top, bottom, reach, overlay = columns
    screened = []
    for at in range(_BLOCK):
        reach = jnp.where(is_face[at] & (top < bottom), depth[at], reach)
        hit = jnp.where((camera.rows >= top[None]) & (camera.rows < bottom[None]), 2 * face[at, None], hit)
        top = jnp.clip(ceiling_end[at], top, bottom)
        bottom = jnp.clip(floor_start[at], top, bottom)
        top, bottom = lax.optimization_barrier((top, bottom))
        hit = jnp.where((camera.rows >= top[None]) & (camera.rows < bottom[None]), 2 * face[at, None] + 1, hit)
        top = jnp.clip(upper_end[at], top, bottom)
        bottom = jnp.clip(lower_start[at], top, bottom)
        top, bottom = lax.optimization_barrier((top, bottom))
        screened.append((traits[at] & SCREENED != 0) & (top < bottom))

    if surfaces.screens is not None:
        overlay = overlay.draw_layers(
            camera,
            atlas,
            jnp.stack(screened),
            lambda at: _screen(terrain, surfaces, camera, line, take(face, (at, jnp.arange(camera.width)))),
        )
    return Columns(hit, top, bottom, reach, overlay)


def _screen(
    terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, line: tuple[Array, ...], face: Int[Array, " width"]
) -> Strips:
    """A see-through texture, drawn once in the opening of a face."""
    assert surfaces.screens is not None
    x, y, dx, dy = line
    depth = jnp.maximum(terrain.edges.distance(face, *line), NEAREST)
    paint = surfaces.paint(face * PARTS + SCREEN)
    floors, ceilings = zip(*map(terrain.span, terrain.edges.sectors(face)), strict=True)
    floor, ceiling, tall = jnp.maximum(*floors), jnp.minimum(*ceilings), paint.height / paint.scale_v
    head = jnp.where(take(surfaces.screens, 2 * face + 1) > 0, floor + tall, ceiling) + take(surfaces.screens, 2 * face)
    normal_x, normal_y = terrain.edges.normal(face)
    u = (normal_y * (x + depth * dx) - normal_x * (y + depth * dy)) * paint.scale_u + paint.offset_u
    return Strips(
        depth=depth,
        top=camera.row_of(jnp.minimum(head, ceiling), depth),
        bottom=camera.row_of(jnp.maximum(head - tall, floor), depth),
        origin=camera.row_of(head, depth),
        rate=depth * paint.scale_v / camera.focal_y,
        start=paint.start + wrap(u, paint.width) * paint.height,
        length=paint.height,
        style=shade_of(paint.light + camera.glare, depth),
        owner=jnp.full(face.shape, SCREEN_OWNER, jnp.int32),
    )
