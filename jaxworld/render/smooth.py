"""A frame's colours as a differentiable function of the state and the world."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.arrays import between, computed, divide, take
from jaxworld.render.atlas import FULL_LIGHT, brightness_of
from jaxworld.render.backdrop import SKY_TEXELS_A_SLOPE, Spots, find_spots
from jaxworld.render.camera import Camera
from jaxworld.render.columns import cast_columns, hang_screen
from jaxworld.render.filtering import Colour, Sample
from jaxworld.render.layers import Layers
from jaxworld.render.overlay import ADDITIVE, HALF, OPAQUE, SCREEN_OWNER, SHADOW
from jaxworld.render.silhouettes import soften_edges
from jaxworld.render.sprites import Placed, place_entities
from jaxworld.terrain.sectors.terrain import SectorTerrain

if TYPE_CHECKING:
    from jaxworld.core.kinds import Kinds
    from jaxworld.core.state import State
    from jaxworld.render.renderer import SectorRenderer


class _Sheet(NamedTuple):
    """One see-through picture for each pixel."""

    sample: Sample
    depth: Float[Array, "height width"]
    light: Float[Array, "height width"]
    blend: Int[Array, "height width"]
    cover: Float[Array, "height width"]  # the share of the pixel that it is not cut off from


def draw_smooth(
    renderer: SectorRenderer, terrain: SectorTerrain, kinds: Kinds, state: State, player: Int[Array, ""] | int
) -> Float[Array, "height width 3"]:
    """As for an ordinary frame, loops find what each pixel shows, and formulas with gradients find its colour."""
    camera, slots = renderer.camera(state, player), jnp.arange(len(state.entities.id), dtype=jnp.int32)

    def light_of_cell(cell: Array) -> Array:
        return take(renderer.light, take(terrain.cell_sector, cell))

    placed = place_entities(renderer.sprites, kinds, state, light_of_cell, camera, slots, state.entities.active, False)
    own, fixed_terrain, fixed, fixed_placed = lax.stop_gradient((renderer, terrain, state, placed))
    fixed_camera = own.camera(fixed, player)
    cell = fixed_terrain.locate(fixed.terrain, fixed.entities.position[player, :2])
    columns = cast_columns(fixed_terrain, own.surfaces, own.atlas, fixed_camera, cell, Layers.empty(camera))
    layers: Layers = columns.overlay.with_sprites(fixed_camera, own.atlas, fixed_placed, columns.reach)

    spots = find_spots(terrain, renderer.surfaces, camera, columns, state.terrain.skin)
    colour = soften_edges(_backdrop(renderer, terrain, camera, spots), terrain, renderer.surfaces, camera, spots)

    def add_layer(colour: Colour, layer: tuple[Array, Array]) -> tuple[Colour, None]:
        shows, owner = layer
        sheet = _sprite(placed, camera, jnp.maximum(owner, 0))
        if renderer.surfaces.screens is not None:
            screen = _screen(renderer, terrain, camera, jnp.maximum(SCREEN_OWNER - owner, 0))
            sheet = jax.tree.map(lambda *pair: jnp.where(owner < 0, *pair), screen, sheet)
        return _over(renderer, sheet._replace(cover=sheet.cover * shows), colour), None

    # Empty layers are drawn too: a branch round them costs a backward pass more than it saves.
    shows = layers.depth < lax.stop_gradient(spots.face_depth)[None]
    colour = lax.scan(jax.checkpoint(add_layer, prevent_cse=False), colour, (shows, layers.owner), reverse=True)[0]
    if renderer.hands:
        held = renderer.hands.place(state, player, light_of_cell(cell) + camera.glare, camera)
        for item in range(len(held.width)):
            colour = _over(renderer, _sprite(held, camera, jnp.full((1, 1), item)), colour)
    rgb = jnp.moveaxis(colour, 0, -1) * (columns.reach > 0)[None, :, None]
    return jnp.where(rgb < 0, 0, jnp.where(rgb > 1, 1, rgb))  # `clip` would halve the gradient of black


def _backdrop(renderer: SectorRenderer, terrain: SectorTerrain, camera: Camera, spots: Spots) -> Colour:
    paint, upwards = spots.paint, jnp.maximum(jnp.abs(camera.upwards), 0.5 / camera.focal_y)
    across = jnp.where(spots.is_wall, spots.depth / _facing(terrain, camera, spots.face), spots.depth) * paint.scale_u
    down = jnp.where(spots.is_wall, spots.depth, spots.depth / upwards) * paint.scale_v
    across, down = (jnp.where(paint.is_sky, SKY_TEXELS_A_SLOPE, rate) for rate in (across, down))
    rates = across / camera.focal_x, down / camera.focal_y
    sample = Sample(paint.start, paint.width, paint.height, *computed((spots.u, spots.v, *rates)), True)
    light = _light(renderer, camera, spots.face, spots.is_wall)
    brightness = computed(jnp.where(paint.is_sky, 1, brightness_of(light, spots.nearness)))
    return renderer.pyramids.sample(sample)[:3] * brightness[None]


def _facing(terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]) -> Float[Array, "height width"]:
    """How squarely each column's ray meets a face."""
    plane, (dx, dy) = terrain.edges.plane_of(face), camera.rays()
    return between(jnp.abs(plane.normal_x * dx[None] + plane.normal_y * dy[None]), 0.01, 2)


def _light(renderer: SectorRenderer, camera: Camera, face: Int[Array, "height width"], is_wall: Any) -> Array:
    surfaces = renderer.surfaces
    light = take(renderer.light, take(surfaces.sector, face)) + is_wall * take(surfaces.contrast, face)
    return between(computed(light), 0, FULL_LIGHT) + camera.glare


def _sprite(placed: Placed, camera: Camera, item: Int[Array, "#height #width"]) -> _Sheet:
    own = computed(jax.tree.map(lambda field: take(field, item), placed))
    strips = own.strips
    u, v = (jnp.arange(camera.width)[None] - own.left) * own.rate, (camera.rows - strips.origin) * strips.rate
    sample = Sample(strips.start, own.width, strips.length, u, v, own.rate, strips.rate, False)
    return _Sheet(sample, strips.depth, own.light, strips.style >> 5, (own.width > 0).astype(float))


def _screen(
    renderer: SectorRenderer, terrain: SectorTerrain, camera: Camera, face: Int[Array, "height width"]
) -> _Sheet:
    dx, dy = camera.rays()
    strips, u, paint = hang_screen(terrain, renderer.surfaces, camera, (camera.x, camera.y, dx[None], dy[None]), face)
    across = divide(strips.depth * paint.scale_u, _facing(terrain, camera, face) * camera.focal_x)
    v = between((camera.rows - strips.origin) * strips.rate, 0.5, paint.height - 0.5)
    cover = between(camera.rows + 0.5 - strips.top, 0, 1) * between(strips.bottom + 0.5 - camera.rows, 0, 1)
    sample = Sample(paint.start, paint.width, paint.height, u, v, across, strips.rate, True)
    return _Sheet(sample, strips.depth, _light(renderer, camera, face, True), jnp.int32(OPAQUE), cover)


def _over(renderer: SectorRenderer, sheet: _Sheet, behind: Colour) -> Colour:
    front = renderer.pyramids.sample(computed(sheet.sample))
    modes = [sheet.blend == mode for mode in (HALF, ADDITIVE, SHADOW)]
    adds, hides = jnp.select(modes, [0.5, 1.0, 0.0], 1.0), jnp.select(modes, [0.5, 0.0, 0.25], 1.0)
    gain = computed(sheet.cover * adds * brightness_of(sheet.light, 1 / sheet.depth))
    left = computed(1 - sheet.cover * hides * front[3])
    return front[:3] * gain[None] + behind * left[None]
