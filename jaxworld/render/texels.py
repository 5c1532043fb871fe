"""Textures the terrain: each pixel's texel and shade, from the surface that it shows."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxworld.core.arrays import take, whole
from jaxworld.render.atlas import CLEAR, Atlas, shade_by_nearness
from jaxworld.render.backdrop import Line, Rows, Spots
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import Overlay, rank_of
from jaxworld.render.sprites import GLOWING

_ALMOST_ONE = 1 - 2**-24


def with_texels(atlas: Atlas, address: Int[Array, "height width"], look: Int[Array, "height width"]) -> Overlay:
    return Overlay(look | take(atlas.texels, address).astype(jnp.int32) & (CLEAR - 1))


def address_of(rows: Rows, spots: Spots) -> Int[Array, "*pixels"]:
    """Where each pixel's texel is in the atlas."""

    def texel(line: Line, measure: Array, size: Array) -> Int[Array, "*pixels"]:
        repeats = Line(line.base / size, line.rate / size).at(measure)
        return whole(jnp.minimum(repeats - jnp.floor(repeats), _ALMOST_ONE) * size)

    paint = spots.paint
    # A wall's column is the same in every row. Saying so lets a kernel work it out once.
    column = texel(spots.u, jnp.where(spots.is_upright, 0, rows.run), paint.width)
    return paint.start + column * paint.height + texel(spots.v, rows.lever(spots.is_upright), paint.height)


def look_of(camera: Camera, rows: Rows, spots: Spots) -> Int[Array, "*pixels"]:
    """Each pixel's rank and shade."""
    light = jnp.where(spots.paint.is_sky, GLOWING, spots.paint.light + camera.glare)
    shade = shade_by_nearness(light, spots.nearness.at(jnp.where(spots.is_upright, 0, rows.steepness)))
    return rank_of(spots.face_depth) | shade << 8
