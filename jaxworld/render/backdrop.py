"""Walls, flats and sky: each pixel in closed form from the face that it shows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.core.arrays import divide, take
from jaxworld.core.frame import FAR, Semantic
from jaxworld.render.atlas import CLEAR, Atlas, shade_of, wrap
from jaxworld.render.camera import Camera
from jaxworld.render.columns import NEAREST, Columns
from jaxworld.render.surfaces import CEILING, FLOOR, LOWER_WALL, PARTS, UPPER_WALL, Surfaces
from jaxworld.terrain.sectors.terrain import SectorTerrain

_SKY_TEXELS_A_TURN = 1024
_SKY_HORIZON, _SKY_TEXELS_A_SLOPE = 100.0, 160.0


class Backdrop(NamedTuple):
    shaded: Int[Array, "height width"]  # shade << 8 | palette index
    depth: Float[Array, "height width"]
    semantic: Int[Array, "height width"]
    # The depth of the face, even on the flats before it. Sprites clip against this, so feet may sink into a floor.
    face_depth: Float[Array, "height width"]


def paint_backdrop(
    terrain: SectorTerrain, surfaces: Surfaces, atlas: Atlas, camera: Camera, columns: Columns, skin: UInt32[Array, ""]
) -> Backdrop:
    dx, dy = (ray[None] for ray in camera.rays())
    face, is_wall, above = columns.hit >> 1, columns.hit & 1 == 1, camera.rows < columns.top[None]
    part = jnp.where(is_wall, jnp.where(above, UPPER_WALL, LOWER_WALL), jnp.where(above, CEILING, FLOOR))
    paint = surfaces.paint(face * PARTS + part, skin)
    anchor = take(terrain.heights.ravel(), paint.anchor) - camera.z

    face_depth = jnp.maximum(terrain.edges.distance(face, camera.x, camera.y, dx, dy), NEAREST)
    depth = jnp.where(is_wall, face_depth, jnp.clip(jnp.abs(divide(anchor, camera.upwards)), NEAREST, face_depth))
    x, y = camera.x + depth * dx, camera.y + depth * dy
    normal_x, normal_y = terrain.edges.normal(face)
    u = jnp.where(is_wall, normal_y * x - normal_x * y, x) * paint.scale_u + paint.offset_u
    v = jnp.where(is_wall, anchor - depth * camera.upwards, -y) * paint.scale_v + paint.offset_v

    bearing = lax.optimization_barrier(camera.yaw - jnp.arctan(camera.rightwards))[None]
    u = jnp.where(paint.is_sky, bearing * (_SKY_TEXELS_A_TURN / (2 * jnp.pi)), u)
    v = jnp.where(paint.is_sky, _SKY_HORIZON - _SKY_TEXELS_A_SLOPE * camera.upwards, v)
    texel = take(atlas.texels, paint.start + wrap(u, paint.width) * paint.height + wrap(v, paint.height))
    shade = jnp.where(paint.is_sky, 0, shade_of(paint.light, depth))

    semantic = jnp.where(is_wall, Semantic.WALL, jnp.where(above, Semantic.CEILING, Semantic.FLOOR))
    return Backdrop(
        shaded=shade << 8 | texel.astype(jnp.int32) & (CLEAR - 1),
        depth=jnp.where(paint.is_sky, FAR, depth),
        semantic=jnp.where(paint.is_sky, Semantic.SKY, semantic),
        face_depth=face_depth,
    )
