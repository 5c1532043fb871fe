"""Draws the walls, flats and mid textures of sector terrain in a smooth frame."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, safe_divide
from jaxworld.render.atlas import MAX_LIGHT, smooth_brightness
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import MID_TEXTURE_OWNER, OPAQUE
from jaxworld.render.sectors.ray_casting import MIN_DEPTH, ColumnHits, project_mid_texture
from jaxworld.render.sectors.surfaces import Surfaces, SurfaceTexture
from jaxworld.render.sectors.texturing import SKY_TEXELS_PER_SLOPE, RowTerms, SurfaceMapping
from jaxworld.render.smooth.antialiasing import SurfaceEdge, blend_edges
from jaxworld.render.smooth.compositing import LayerSample, SmoothTerrainPass
from jaxworld.render.smooth.mipmaps import ColourImage, TextureSample
from jaxworld.terrain.sectors.terrain import SectorTerrain

if TYPE_CHECKING:
    from jaxworld.render.sectors.renderer import SectorRenderer


def draw_sectors_smooth(
    renderer: "SectorRenderer", terrain: SectorTerrain, camera: Camera, hits: ColumnHits, mapping: SurfaceMapping
) -> SmoothTerrainPass:
    """Filters, lights and antialiases the surfaces that the rays hit."""

    def sample_mid_textures(owner: Int[Array, "height width"]) -> LayerSample:
        return _sample_mid_textures(renderer, terrain, camera, jnp.maximum(MID_TEXTURE_OWNER - owner, 0))

    colour = _shade_surfaces(renderer, terrain, camera, mapping)
    return SmoothTerrainPass(
        colour=_antialias(colour, terrain, renderer.surfaces, camera, mapping),
        layers=hits.mid_textures,
        max_depth=hits.max_depth,
        occluder_depth=mapping.face_depth,
        sample_mid_textures=None if renderer.surfaces.screens is None else sample_mid_textures,
    )


def _shade_surfaces(
    renderer: "SectorRenderer", terrain: SectorTerrain, camera: Camera, mapping: SurfaceMapping
) -> ColourImage:
    """Returns the filtered and lit colour of each pixel's surface."""
    texture = mapping.texture
    flat_slope = jnp.maximum(jnp.abs(camera.row_slopes), 0.5 / camera.focal_y)
    depth = mapping.depth(camera.row_slopes)
    uv_term = RowTerms.from_camera(camera).uv_term(mapping.is_vertical)

    # Texels per unit of a ray's slope. They grow with the depth, and at grazing angles.
    rate_u = jnp.where(mapping.is_wall, depth / _incidence(terrain, camera, mapping.face), depth) * texture.scale_u
    rate_v = jnp.where(mapping.is_wall, depth, depth / flat_slope) * texture.scale_v
    sample = TextureSample(
        start=texture.start,
        width=texture.width,
        height=texture.height,
        u=mapping.u.at(uv_term),
        v=mapping.v.at(uv_term),
        footprint_u=jnp.where(texture.is_sky, SKY_TEXELS_PER_SLOPE, rate_u) / camera.focal_x,
        footprint_v=jnp.where(texture.is_sky, SKY_TEXELS_PER_SLOPE, rate_v) / camera.focal_y,
        repeats=True,
    )
    light = _light_level(renderer, camera, mapping.face, mapping.is_wall, texture)
    inverse_depth = mapping.inverse_depth.at(RowTerms.from_camera(camera).flat_inverse_depth)
    brightness = jnp.where(texture.is_sky, 1, smooth_brightness(light, inverse_depth))
    return renderer.pyramids.sample(sample)[:3] * brightness[None]


def _antialias(
    colour: ColourImage, terrain: SectorTerrain, surfaces: Surfaces, camera: Camera, mapping: SurfaceMapping
) -> ColourImage:
    """Blends vertically across the edges of floors and ceilings, and then horizontally across the ends of walls."""
    near_sector, far_sector = terrain.edges.sectors(mapping.face)
    edge_z = terrain.height(2 * jnp.where(mapping.is_wall, far_sector, near_sector) + mapping.is_upper)
    row = camera.project_row(edge_z, mapping.face_depth)
    bottom_edge = SurfaceEdge(row, mapping.is_upper)
    top_edge = SurfaceEdge(row, ~mapping.is_upper)
    colour = blend_edges(colour, 0, bottom_edge, top_edge, mapping.face_depth)

    def wall_end(side: int) -> SurfaceEdge:
        x, y = (take(surfaces.ends, 4 * mapping.face + 2 * side + axis) for axis in range(2))
        depth, right = camera.to_view_space(x, y)
        column = camera.centre + right / jnp.maximum(depth, MIN_DEPTH) * camera.focal_x
        return SurfaceEdge(column, mapping.is_wall & (depth > MIN_DEPTH))

    right_edge = wall_end(1)
    left_edge = wall_end(0)
    return blend_edges(colour, 1, right_edge, left_edge, mapping.face_depth)


def _sample_mid_textures(
    renderer: "SectorRenderer", terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]
) -> LayerSample:
    """Returns where each pixel samples the mid texture of a face."""
    dx, dy = camera.column_rays()
    rays = (camera.x, camera.y, dx[None], dy[None])
    strips, u, texture = project_mid_texture(terrain, renderer.surfaces, camera, rays, face)
    footprint_u = safe_divide(strips.depth * texture.scale_u, _incidence(terrain, camera, face) * camera.focal_x)
    v = clip((camera.rows - strips.origin) * strips.texels_per_row, 0.5, texture.height - 0.5)
    coverage = clip(camera.rows + 0.5 - strips.top, 0, 1) * clip(strips.bottom + 0.5 - camera.rows, 0, 1)
    sample = TextureSample(
        texture.start, texture.width, texture.height, u, v, footprint_u, strips.texels_per_row, repeats=True
    )
    light = _light_level(renderer, camera, face, True, texture)
    return LayerSample(sample, strips.depth, light, jnp.int32(OPAQUE), coverage)


def _incidence(
    terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]
) -> Float[Array, "height width"]:
    """Returns the dot product of each column's ray with a face's normal, which is small at a grazing angle."""
    plane = terrain.edges.edge_plane(face)
    dx, dy = camera.column_rays()
    return clip(jnp.abs(plane.normal_x * dx[None] + plane.normal_y * dy[None]), 0.01, 2)


def _light_level(
    renderer: "SectorRenderer",
    camera: Camera,
    face: Int[Array, "height width"],
    is_wall: Bool[Array, "height width"] | bool,
    texture: SurfaceTexture,
) -> Float[Array, "height width"]:
    """Computes a surface's light level again from the sector's, since the packed one is an integer with no gradient."""
    surfaces = renderer.surfaces
    light = take(renderer.light, surfaces.near_sector(face)) + is_wall * take(surfaces.contrast, face)
    return clip(light, 0, MAX_LIGHT) + texture.change + camera.extra_light
