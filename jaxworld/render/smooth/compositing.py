"""Draws a smooth frame, by alpha compositing sprites and mid textures over the terrain from back to front."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.attributes import RENDER_STYLE
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first
from jaxworld.render.atlas import smooth_brightness
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import ADDITIVE, BLEND_SHIFT, SHADOW, TRANSLUCENT
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.smooth.mipmaps import ColourImage, Mipmaps, TextureSample
from jaxworld.render.sprites import Billboards, hide_player, project_entities
from jaxworld.render.styles import Blends

if TYPE_CHECKING:
    from jaxworld.render.renderer import BaseRenderer


class LayerSample(NamedTuple):
    """The sprite or mid texture that one layer has at each pixel."""

    sample: TextureSample
    depth: Float[Array, "height width"]  # world units
    light: Float[Array, "height width"]  # the light level
    blend_mode: Int[Array, "height width"]
    coverage: Float[Array, "height width"]  # the fraction of the pixel that is left after clipping


class SmoothTerrainPass(NamedTuple):
    """The terrain of a smooth frame, before sprites and mid textures are blended over it."""

    colour: ColourImage
    layers: Layers  # holding the mid textures
    max_depth: Float[Array, " width"]  # the farthest that each column sees; 0 if the camera is outside the level
    occluder_depth: Float[Array, "height width"]  # layers beyond this depth are hidden
    # Samples the mid textures, given their owners in a layer. None if the terrain has none.
    sample_mid_textures: Callable[[Int[Array, "height width"]], LayerSample] | None


def draw_smooth(
    renderer: "BaseRenderer", world: World, state: State, player: Int[Array, ""] | int
) -> Float[Array, "height width 3"]:
    """Returns RGB from 0 to 1, as a differentiable function of the state and the world.

    As in an ordinary frame, loops without gradients find what each pixel shows. Formulas then compute its colour.
    """
    camera = renderer.camera(state, player)
    cell_light = functools.partial(renderer.cell_light, world, state)
    slots = jnp.arange(len(state.entities.id), dtype=jnp.int32)
    terrain = renderer.draw_terrain_smooth(world, state, player)
    active = hide_player(state, player).entities.active
    billboards = project_entities(
        renderer.sprites, world.kinds, state, cell_light, camera, slots, active, rounded=False
    )
    frozen_renderer, frozen_state, frozen_billboards = lax.stop_gradient((renderer, state, billboards))
    frozen_camera = frozen_renderer.camera(frozen_state, player)
    layers = terrain.layers.draw_sprites(frozen_camera, frozen_renderer.atlas, frozen_billboards, terrain.max_depth)

    def blend_layer(colour: ColourImage, inputs: tuple[Array, Array]) -> tuple[ColourImage, None]:
        visible, owner = inputs
        layer = _sample_sprites(billboards, camera, jnp.maximum(owner, 0))
        if terrain.sample_mid_textures is not None:
            mid_textures = terrain.sample_mid_textures(owner)
            layer = jax.tree.map(lambda mid, sprite: jnp.where(owner < 0, mid, sprite), mid_textures, layer)
        layer = layer._replace(coverage=layer.coverage * visible)
        if not RENDER_STYLE.is_in(state.entities):
            return _blend_over(renderer.pyramids, layer, colour), None
        blends = Blends.of(state.entities)
        factors = (
            jnp.where(owner < 0, 1, take(factor, jnp.maximum(owner, 0)))
            for factor in (blends.colour, blends.mean_opacity)
        )
        return _composite(renderer.pyramids, layer, colour, *factors), None

    # Empty layers are drawn too: a branch round them costs a backward pass more than it saves.
    visible = layers.depth < lax.stop_gradient(terrain.occluder_depth)[None]
    checkpointed = jax.checkpoint(blend_layer, prevent_cse=False)
    colour, _ = lax.scan(checkpointed, terrain.colour, (visible, layers.owner), reverse=True)

    if renderer.hands:
        light = cell_light(state.entities.cell[player]) + camera.extra_light
        weapon = renderer.hands.project(state, player, light, camera)
        for item in range(len(weapon.width)):
            colour = _blend_over(renderer.pyramids, _sample_sprites(weapon, camera, jnp.full((1, 1), item)), colour)

    rgb = jnp.moveaxis(colour, 0, -1) * (terrain.max_depth > 0)[None, :, None]
    return jnp.where(rgb < 0, 0, jnp.where(rgb > 1, 1, rgb))  # `clip` would halve the gradient of black


def _sample_sprites(billboards: Billboards, camera: Camera, item: Int[Array, "#height #width"]) -> LayerSample:
    """Returns where each pixel samples the billboard with the number `item`."""
    billboard = jax.tree.map(lambda field: take(field, item), billboards)
    strips = billboard.strips
    sample = TextureSample(
        start=strips.start,
        width=billboard.width,
        height=strips.length,
        u=(jnp.arange(camera.width)[None] - billboard.left) * billboard.texels_per_column,
        v=(camera.rows - strips.origin) * strips.texels_per_row,
        footprint_u=billboard.texels_per_column,
        footprint_v=strips.texels_per_row,
        repeats=False,
    )
    blend_mode = strips.style >> BLEND_SHIFT
    return LayerSample(sample, strips.depth, billboard.light, blend_mode, (billboard.width > 0).astype(float))


def _blend_over(mipmaps: Mipmaps, layer: LayerSample, background: ColourImage) -> ColourImage:
    """Composites a layer over the background, by its blend mode."""
    modes = [layer.blend_mode == mode for mode in (TRANSLUCENT, ADDITIVE, SHADOW)]
    colour_factor = select_first(modes, [0.5, 1.0, 0.0], 1.0)
    alpha_factor = select_first(modes, [0.5, 0.0, 0.25], 1.0)
    return _composite(mipmaps, layer, background, colour_factor, alpha_factor)


def _composite(
    mipmaps: Mipmaps, layer: LayerSample, background: ColourImage, colour_factor: Array, alpha_factor: Array
) -> ColourImage:
    """Lights a layer and composites it over the background, with its colour and its alpha scaled at each pixel."""
    rgba = mipmaps.sample(layer.sample)
    gain = layer.coverage * colour_factor * smooth_brightness(layer.light, 1 / layer.depth)
    transmittance = 1 - layer.coverage * alpha_factor * rgba[3]
    return rgba[:3] * gain[None] + background * transmittance[None]
