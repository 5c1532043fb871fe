"""A sector terrain's walls, flats and grates in a smooth frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import clip, safe_divide
from jaxworld.render.atlas import FULL_LIGHT, brightness_of
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import OPAQUE, SCREEN_OWNER
from jaxworld.render.sectors.ray_casting import Columns, hang_screen
from jaxworld.render.sectors.surfaces import Paint
from jaxworld.render.sectors.texturing import SKY_TEXELS_A_SLOPE, Rows, Spots
from jaxworld.render.smooth.filtering import Colour, Sample
from jaxworld.render.smooth.frame import Sheet, SmoothBackdrop
from jaxworld.render.smooth.silhouettes import soften_edges
from jaxworld.terrain.sectors.terrain import SectorTerrain

if TYPE_CHECKING:
    from jaxworld.render.sectors.renderer import SectorRenderer


def paint_smoothly(
    renderer: "SectorRenderer", terrain: SectorTerrain, camera: Camera, columns: Columns, spots: Spots
) -> SmoothBackdrop:
    def screen(owner: Int[Array, "height width"]) -> Sheet:
        return _screen(renderer, terrain, camera, jnp.maximum(SCREEN_OWNER - owner, 0))

    colour = soften_edges(_backdrop(renderer, terrain, camera, spots), terrain, renderer.surfaces, camera, spots)
    has_screens = renderer.surfaces.screens is not None
    return SmoothBackdrop(colour, columns.overlay, columns.reach, spots.face_depth, screen if has_screens else None)


def _backdrop(renderer: SectorRenderer, terrain: SectorTerrain, camera: Camera, spots: Spots) -> Colour:
    paint, upwards = spots.paint, jnp.maximum(jnp.abs(camera.upwards), 0.5 / camera.focal_y)
    depth, measure = spots.depth(camera.upwards), Rows.of(camera).lever(spots.is_upright)
    across = jnp.where(spots.is_wall, depth / _facing(terrain, camera, spots.face), depth) * paint.scale_u
    down = jnp.where(spots.is_wall, depth, depth / upwards) * paint.scale_v
    across, down = (jnp.where(paint.is_sky, SKY_TEXELS_A_SLOPE, rate) for rate in (across, down))
    rates = across / camera.focal_x, down / camera.focal_y
    sample = Sample(paint.start, paint.width, paint.height, *(spots.u.at(measure), spots.v.at(measure), *rates), True)
    light = _light(renderer, camera, spots.face, spots.is_wall, paint)
    brightness = jnp.where(paint.is_sky, 1, brightness_of(light, spots.nearness.at(Rows.of(camera).steepness)))
    return renderer.pyramids.sample(sample)[:3] * brightness[None]


def _facing(terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]) -> Float[Array, "height width"]:
    """How squarely each column's ray meets a face."""
    plane, (dx, dy) = terrain.edges.plane_of(face), camera.rays()
    return clip(jnp.abs(plane.normal_x * dx[None] + plane.normal_y * dy[None]), 0.01, 2)


def _light(
    renderer: SectorRenderer, camera: Camera, face: Int[Array, "height width"], is_wall: Any, paint: Paint
) -> Array:
    surfaces = renderer.surfaces
    light = take(renderer.light, take(surfaces.sector, face)) + is_wall * take(surfaces.contrast, face)
    return clip(light, 0, FULL_LIGHT) + paint.change + camera.glare


def _screen(
    renderer: SectorRenderer, terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]
) -> Sheet:
    dx, dy = camera.rays()
    strips, u, paint = hang_screen(terrain, renderer.surfaces, camera, (camera.x, camera.y, dx[None], dy[None]), face)
    across = safe_divide(strips.depth * paint.scale_u, _facing(terrain, camera, face) * camera.focal_x)
    v = clip((camera.rows - strips.origin) * strips.rate, 0.5, paint.height - 0.5)
    cover = clip(camera.rows + 0.5 - strips.top, 0, 1) * clip(strips.bottom + 0.5 - camera.rows, 0, 1)
    sample = Sample(paint.start, paint.width, paint.height, u, v, across, strips.rate, True)
    return Sheet(sample, strips.depth, _light(renderer, camera, face, True, paint), jnp.int32(OPAQUE), cover)
