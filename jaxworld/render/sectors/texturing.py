"""Walls, flats and sky: each pixel in closed form from the face that it shows.

MERGED: Textures the terrain: each pixel's texel and shade, from the surface that it shows."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt, UInt32

from jaxworld.core.frame import FAR, Semantic
from jaxworld.ops.angles import bearing_of
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.render.atlas import CLEAR, Atlas, shade_by_nearness
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import Overlay, rank_of
from jaxworld.render.sectors.ray_casting import NEAREST
from jaxworld.render.sectors.surfaces import CEILING, FLOOR, LOWER_WALL, PARTS, UPPER_WALL, Paint, Surfaces
from jaxworld.render.sprites import GLOWING
from jaxworld.terrain.sectors.terrain import SectorTerrain

_SKY_TEXELS_A_TURN, _SKY_EAST = 1024, 0.1  # the second is the sky's column towards +x
_SKY_HORIZON, SKY_TEXELS_A_SLOPE = 200.0, 160.0
# A sky with this many rows is stretched to _STRETCHED_SKY of them, so that looking up does not show its edge.
_SHORT_SKIES, _STRETCHED_SKY, _STRETCHED_SHIFT = (128, 200), 228, 0.5
_LEAST_SLOPE = 2**-12  # of a ray to a flat


class Line(NamedTuple):
    """What changes evenly down a column, with some measure of the row."""

    base: Float[Array, "n width"]
    rate: Float[Array, "n width"]

    def at(self, measure: Float[Array, "height #width"]) -> Float[Array, "height width"]:
        return self.base + self.rate * measure


class Rows(NamedTuple):
    """The measures of each row of pixels, or of one.

    The game takes a flat's texel half a pixel higher and one farther right than a wall's, and its light one higher.
    """

    upwards: Float[Array, "*rows"]  # the slope of its rays
    run: Float[Array, "*rows"]  # how far they go for each unit of height, for a flat's texel
    steepness: Float[Array, "*rows"]  # for a flat's light

    @classmethod
    def of(cls, camera: Camera) -> "Rows":
        upwards, pixel = camera.upwards, camera.pixel_slopes[0]
        slope = clip(jnp.abs(upwards + pixel / 2), _LEAST_SLOPE, jnp.inf)
        return cls(upwards, 1 / slope, jnp.abs(upwards + pixel))

    def lever(self, is_upright: Bool[Array, "*pixels"]) -> Float[Array, "*pixels"]:
        """What a surface's texels change evenly with."""
        return jnp.where(is_upright, self.upwards, self.run)


class Rays(NamedTuple):
    """Each column's ray, as x and y for each unit of depth."""

    dx: Float[Array, "*width"]
    dy: Float[Array, "*width"]
    flat_dx: Float[Array, "*width"]  # the same for a flat's texels
    flat_dy: Float[Array, "*width"]
    bearing: Float[Array, "*width"]

    @classmethod
    def of(cls, camera: Camera) -> "Rays":
        bearing = camera.yaw - bearing_of(jnp.ones(()), camera.rightwards)
        return cls(*camera.rays(), *camera.rays(camera.pixel_slopes[1]), bearing)


class Spots(NamedTuple):
    """The surface that some pixels of each column show. All that holds for any pixel of it in that column."""

    face: Int[Array, "n width"]
    is_wall: Bool[Array, "n width"]
    above: Bool[Array, "n width"]  # a ceiling or an upper wall
    paint: Paint
    anchor: Float[Array, "n width"]  # the paint's, over the eye
    u: Line  # texels, by `lever`
    v: Line
    nearness: Line  # one over the depth at which it is lit, by `steepness`
    # The depth of the face, even on the flats before it. Sprites clip against this, so feet may sink into a floor.
    face_depth: Float[Array, "n width"]

    @property
    def is_upright(self) -> Bool[Array, "n width"]:
        return self.is_wall | self.paint.is_sky

    @property
    def semantic(self) -> Int[Array, "n width"]:
        flat = jnp.where(self.above, Semantic.CEILING, Semantic.FLOOR)
        return jnp.where(self.paint.is_sky, Semantic.SKY, jnp.where(self.is_wall, Semantic.WALL, flat))

    def depth(self, upwards: Float[Array, "*rows"]) -> Float[Array, "height width"]:
        to_flat = jnp.clip(jnp.abs(safe_divide(self.anchor, upwards)), NEAREST, self.face_depth)
        return jnp.where(self.paint.is_sky, FAR, jnp.where(self.is_wall, self.face_depth, to_flat))


def spots_of_hits(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    camera: Camera,
    hit: UInt[Array, "n width"],
    above: Bool[Array, "n width"],
    skin: UInt32[Array, ""],
) -> Spots:
    """`hit` is as in `Columns`."""
    rays = Rays(*(field[None] for field in Rays.of(camera)))
    return find_spots(terrain, surfaces, camera, rays, hit.astype(jnp.int32) >> 1, hit & 1 == 1, above, skin)


def find_spots(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    camera: Camera,
    rays: Rays,
    face: Int[Array, "*#n"],
    is_wall: Bool[Array, "*#n"] | bool,
    above: Bool[Array, "*#n"],
    skin: UInt32[Array, ""],
) -> Spots:
    dx, dy, flat_dx, flat_dy, bearing = rays
    pixel_up, is_wall = camera.pixel_slopes[0], jnp.asarray(is_wall)
    part = jnp.where(is_wall, jnp.where(above, UPPER_WALL, LOWER_WALL), jnp.where(above, CEILING, FLOOR))
    paint = surfaces.paint(face * PARTS + part, skin)
    anchor = terrain.height(paint.anchor) - camera.z

    plane = terrain.edges.plane_of(face)
    face_depth = clip(plane.distance(camera.x, camera.y, dx, dy), NEAREST, FAR)
    along, gap = plane.along(camera.x + face_depth * dx, camera.y + face_depth * dy), jnp.abs(anchor)
    u = jnp.where(is_wall, along, camera.x) * paint.scale_u + paint.offset_u
    v = jnp.where(is_wall, anchor, -camera.y) * paint.scale_v + paint.offset_v
    du = jnp.where(is_wall | paint.is_sky, 0, gap * flat_dx) * paint.scale_u
    dv = -jnp.where(is_wall, face_depth, gap * flat_dy) * paint.scale_v
    nearness = 1 / jnp.where(is_wall, face_depth, jnp.maximum(gap, NEAREST))

    sky_u, sky_v = sky_texels(paint.height, bearing)
    u = jnp.where(paint.is_sky, sky_u, u)
    v, dv = jnp.where(paint.is_sky, sky_v.at(jnp.asarray(pixel_up / 2)), v), jnp.where(paint.is_sky, sky_v.rate, dv)
    lit = Line(jnp.where(is_wall, nearness, 0), jnp.where(is_wall, 0, nearness))
    return Spots(face, is_wall, above, paint, anchor, Line(u, du), Line(v, dv), lit, face_depth)


def sky_texels(rows: Int[Array, "*n"], bearing: Float[Array, "*#n"]) -> tuple[Float[Array, "*#n"], Line]:
    """The column, and the row by a ray's slope."""
    is_short = (rows >= _SHORT_SKIES[0]) & (rows < _SHORT_SKIES[1])
    stretch = jnp.where(is_short, rows / _STRETCHED_SKY, 1)
    row = Line(_SKY_HORIZON * stretch + _STRETCHED_SHIFT * is_short, -SKY_TEXELS_A_SLOPE * stretch)
    return bearing * (_SKY_TEXELS_A_TURN / (2 * jnp.pi)) + _SKY_EAST, row


_ALMOST_ONE = 1 - 2**-24


def with_texels(atlas: Atlas, address: Int[Array, "height width"], look: Int[Array, "height width"]) -> Overlay:
    return Overlay(look | take(atlas.texels, address).astype(jnp.int32) & (CLEAR - 1))


def address_of(rows: Rows, spots: Spots) -> Int[Array, "*pixels"]:
    """Where each pixel's texel is in the atlas."""

    def texel(line: Line, measure: Array, size: Array) -> Int[Array, "*pixels"]:
        repeats = Line(line.base / size, line.rate / size).at(measure)
        return floor_to_int(jnp.minimum(repeats - jnp.floor(repeats), _ALMOST_ONE) * size)

    paint = spots.paint
    # A wall's column is the same in every row. Saying so lets a kernel work it out once.
    column = texel(spots.u, jnp.where(spots.is_upright, 0, rows.run), paint.width)
    return paint.start + column * paint.height + texel(spots.v, rows.lever(spots.is_upright), paint.height)


def look_of(camera: Camera, rows: Rows, spots: Spots) -> Int[Array, "*pixels"]:
    """Each pixel's rank and shade."""
    light = jnp.where(spots.paint.is_sky, GLOWING, spots.paint.light + camera.glare)
    shade = shade_by_nearness(light, spots.nearness.at(jnp.where(spots.is_upright, 0, rows.steepness)))
    return rank_of(spots.face_depth) | shade << 8
