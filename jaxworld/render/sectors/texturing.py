"""Texture mapping and lighting of walls, flats and the sky, in closed form from the face that each pixel shows.

Within one screen column, a surface's texture coordinates and inverse depth are linear in a term that depends only on
the row. `map_surface` computes the coefficients, and `texel_address` and `depth_and_shade` evaluate them in rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt, UInt32

from jaxworld.core.frame import FAR, Semantic
from jaxworld.ops.angles import vector_angle
from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, floor_to_int, safe_divide
from jaxworld.render.atlas import FULLBRIGHT, TRANSPARENT, Atlas, shade_at_inverse_depth
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import DepthBuffer, encode_depth
from jaxworld.render.sectors.ray_casting import MIN_DEPTH
from jaxworld.render.sectors.surfaces import CEILING, FLOOR, LOWER_WALL, PARTS, UPPER_WALL, Surfaces, SurfaceTexture
from jaxworld.terrain.sectors.terrain import SectorTerrain

SKY_TEXELS_PER_SLOPE = 160.0  # rows of the sky per unit of a ray's slope
_SKY_TEXELS_PER_TURN = 1024
_SKY_EAST_U = 0.1  # the sky's u coordinate towards +x
_SKY_HORIZON_V = 200.0
# A sky with a height in this range is stretched, so that looking up does not show its edge.
_SHORT_SKY_HEIGHTS = (128, 200)
_STRETCHED_SKY_HEIGHT = 228
_STRETCHED_SKY_OFFSET = 0.5  # texels

_MIN_FLAT_SLOPE = 2**-12  # of a ray to a flat
_ALMOST_ONE = 1 - 2**-24  # the largest float32 below 1


class Linear(NamedTuple):
    """A quantity that is linear, down a screen column, in one of the `RowTerms`."""

    intercept: Float[Array, "n width"]
    slope: Float[Array, "n width"]

    def at(self, term: Float[Array, "height #width"]) -> Float[Array, "height width"]:
        """Evaluates the quantity in the rows that have these terms."""
        return self.intercept + self.slope * term


class RowTerms(NamedTuple):
    """The terms of texture mapping that depend only on the screen row, for all rows or for one.

    Doom samples a flat's texel half a pixel higher than a wall's, and its light one pixel higher.
    """

    slope: Float[Array, "*rows"]  # how far the rays go up per unit of depth
    flat_depth: Float[Array, "*rows"]  # the depth of a flat one unit above or below the eye, for its texel
    flat_inverse_depth: Float[Array, "*rows"]  # one over the depth of such a flat, for its light

    @classmethod
    def from_camera(cls, camera: Camera) -> "RowTerms":
        """Returns the terms of all of a camera's rows."""
        slope = camera.row_slopes
        pixel_slope = camera.doom_pixel_slopes[0]
        flat_slope = clip(jnp.abs(slope + pixel_slope / 2), _MIN_FLAT_SLOPE, jnp.inf)
        return cls(slope, 1 / flat_slope, jnp.abs(slope + pixel_slope))

    def uv_term(self, is_vertical: Bool[Array, "*pixels"]) -> Float[Array, "*pixels"]:
        """Returns the term in which a surface's texture coordinates are linear."""
        return jnp.where(is_vertical, self.slope, self.flat_depth)


class ColumnTerms(NamedTuple):
    """The terms of texture mapping that depend only on the screen column."""

    dx: Float[Array, "*width"]  # the ray's direction in the world, per unit of depth
    dy: Float[Array, "*width"]
    flat_dx: Float[Array, "*width"]  # the same for a flat's texel, which Doom samples one pixel farther right
    flat_dy: Float[Array, "*width"]
    bearing: Float[Array, "*width"]  # the ray's angle, in radians anticlockwise from +x

    @classmethod
    def from_camera(cls, camera: Camera) -> "ColumnTerms":
        """Returns the terms of all of a camera's columns."""
        bearing = camera.yaw - vector_angle(jnp.ones(()), camera.column_slopes)
        dx, dy = camera.column_rays()
        flat_dx, flat_dy = camera.column_rays(camera.doom_pixel_slopes[1])
        return cls(dx, dy, flat_dx, flat_dy, bearing)


class SurfaceMapping(NamedTuple):
    """How a surface maps to a screen column. It holds for every row in which the column shows that surface."""

    face: Int[Array, "n width"]
    is_wall: Bool[Array, "n width"]
    is_upper: Bool[Array, "n width"]  # a ceiling or an upper wall
    texture: SurfaceTexture
    anchor_height: Float[Array, "n width"]  # of the texture's anchor, in world units above the eye
    u: Linear  # texels, in `RowTerms.uv_term`
    v: Linear
    inverse_depth: Linear  # for lighting, in `RowTerms.flat_inverse_depth`
    # The face's depth, even on the flats in front of it. Sprites are tested against this, so a floor does not cut off
    # feet that sink into it.
    face_depth: Float[Array, "n width"]

    @property
    def is_vertical(self) -> Bool[Array, "n width"]:
        """Whether the surface is mapped like a wall, as the sky is too."""
        return self.is_wall | self.texture.is_sky

    @property
    def semantic(self) -> Int[Array, "n width"]:
        """The surface's class in the semantic segmentation."""
        flat = jnp.where(self.is_upper, Semantic.CEILING, Semantic.FLOOR)
        return jnp.where(self.texture.is_sky, Semantic.SKY, jnp.where(self.is_wall, Semantic.WALL, flat))

    def depth(self, row_slopes: Float[Array, "*rows"]) -> Float[Array, "height width"]:
        """Returns the surface's depth in the rows that have these slopes."""
        flat_depth = jnp.clip(jnp.abs(safe_divide(self.anchor_height, row_slopes)), MIN_DEPTH, self.face_depth)
        return jnp.where(self.texture.is_sky, FAR, jnp.where(self.is_wall, self.face_depth, flat_depth))


def map_hits(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    camera: Camera,
    hit: UInt[Array, "n width"],
    is_upper: Bool[Array, "n width"],
    texture_seed: UInt32[Array, ""],
) -> SurfaceMapping:
    """Maps the surface of every pixel, given `ColumnHits.hit`."""
    columns = ColumnTerms(*(term[None] for term in ColumnTerms.from_camera(camera)))
    face = hit.astype(jnp.int32) >> 1
    is_wall = hit & 1 == 1
    return map_surface(terrain, surfaces, camera, columns, face, is_wall, is_upper, texture_seed)


def map_surface(
    terrain: SectorTerrain,
    surfaces: Surfaces,
    camera: Camera,
    columns: ColumnTerms,
    face: Int[Array, "*#n"],
    is_wall: Bool[Array, "*#n"] | bool,
    is_upper: Bool[Array, "*#n"],
    texture_seed: UInt32[Array, ""],
) -> SurfaceMapping:
    """Maps a face's ceiling, floor, upper wall or lower wall to some screen columns."""
    is_wall = jnp.asarray(is_wall)
    part = jnp.where(is_wall, jnp.where(is_upper, UPPER_WALL, LOWER_WALL), jnp.where(is_upper, CEILING, FLOOR))
    texture = surfaces.look_up(face * PARTS + part, texture_seed)
    anchor_height = terrain.height(texture.anchor) - camera.z

    plane = terrain.edges.edge_plane(face)
    face_depth = clip(plane.intersect_ray(camera.x, camera.y, columns.dx, columns.dy), MIN_DEPTH, FAR)
    along_wall = plane.along(camera.x + face_depth * columns.dx, camera.y + face_depth * columns.dy)
    flat_distance = jnp.abs(anchor_height)
    u = jnp.where(is_wall, along_wall, camera.x) * texture.scale_u + texture.offset_u
    v = jnp.where(is_wall, anchor_height, -camera.y) * texture.scale_v + texture.offset_v
    du = jnp.where(is_wall | texture.is_sky, 0, flat_distance * columns.flat_dx) * texture.scale_u
    dv = -jnp.where(is_wall, face_depth, flat_distance * columns.flat_dy) * texture.scale_v
    inverse_distance = 1 / jnp.where(is_wall, face_depth, jnp.maximum(flat_distance, MIN_DEPTH))

    sky_u, sky_v = map_sky(texture.height, columns.bearing)
    half_pixel_slope = camera.doom_pixel_slopes[0] / 2
    u = jnp.where(texture.is_sky, sky_u, u)
    v = jnp.where(texture.is_sky, sky_v.at(jnp.asarray(half_pixel_slope)), v)
    dv = jnp.where(texture.is_sky, sky_v.slope, dv)
    return SurfaceMapping(
        face=face,
        is_wall=is_wall,
        is_upper=is_upper,
        texture=texture,
        anchor_height=anchor_height,
        u=Linear(u, du),
        v=Linear(v, dv),
        inverse_depth=Linear(jnp.where(is_wall, inverse_distance, 0), jnp.where(is_wall, 0, inverse_distance)),
        face_depth=face_depth,
    )


def map_sky(sky_height: Int[Array, "*n"], bearing: Float[Array, "*#n"]) -> tuple[Float[Array, "*#n"], Linear]:
    """Returns the sky's u coordinate at a ray's bearing, and its v coordinate as a function of the ray's slope."""
    is_short = (sky_height >= _SHORT_SKY_HEIGHTS[0]) & (sky_height < _SHORT_SKY_HEIGHTS[1])
    scale = jnp.where(is_short, sky_height / _STRETCHED_SKY_HEIGHT, 1)
    v = Linear(_SKY_HORIZON_V * scale + _STRETCHED_SKY_OFFSET * is_short, -SKY_TEXELS_PER_SLOPE * scale)
    u = bearing * (_SKY_TEXELS_PER_TURN / (2 * jnp.pi)) + _SKY_EAST_U
    return u, v


def texel_address(rows: RowTerms, mapping: SurfaceMapping) -> Int[Array, "*pixels"]:
    """Returns the atlas address of each pixel's texel."""

    def wrapped_texel(coordinate: Linear, term: Array, size: Array) -> Int[Array, "*pixels"]:
        repeats = Linear(coordinate.intercept / size, coordinate.slope / size).at(term)
        return floor_to_int(jnp.minimum(repeats - jnp.floor(repeats), _ALMOST_ONE) * size)

    texture = mapping.texture
    # A wall's texel column is the same in every row. Saying so lets a kernel compute it once.
    column = wrapped_texel(mapping.u, jnp.where(mapping.is_vertical, 0, rows.flat_depth), texture.width)
    column_start = texture.start + column * texture.height
    return column_start + wrapped_texel(mapping.v, rows.uv_term(mapping.is_vertical), texture.height)


def depth_and_shade(camera: Camera, rows: RowTerms, mapping: SurfaceMapping) -> Int[Array, "*pixels"]:
    """Returns each pixel's fragment, without its palette index."""
    light = jnp.where(mapping.texture.is_sky, FULLBRIGHT, mapping.texture.light + camera.extra_light)
    inverse_depth = mapping.inverse_depth.at(jnp.where(mapping.is_vertical, 0, rows.flat_inverse_depth))
    shade = shade_at_inverse_depth(light, inverse_depth)
    return encode_depth(mapping.face_depth) | shade << 8


def fetch_texels(
    atlas: Atlas, address: Int[Array, "height width"], fragments: Int[Array, "height width"]
) -> DepthBuffer:
    """Completes fragments with the palette indices at some atlas addresses. Transparent texels count as opaque."""
    palette_index = take(atlas.texels, address).astype(jnp.int32) & (TRANSPARENT - 1)
    return DepthBuffer(fragments | palette_index)
