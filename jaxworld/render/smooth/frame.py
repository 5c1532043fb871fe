"""A frame's colours as a differentiable function of the state and the world."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first
from jaxworld.render.atlas import brightness_of
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import ADDITIVE, HALF, SHADOW
from jaxworld.render.smooth.filtering import Colour, Pyramids, Sample
from jaxworld.render.smooth.layers import Layers
from jaxworld.render.sprites import Placed, place_entities, without_own_body

if TYPE_CHECKING:
    from jaxworld.render.renderer import PictureRenderer


class Sheet(NamedTuple):
    """One see-through picture for each pixel."""

    sample: Sample
    depth: Float[Array, "height width"]
    light: Float[Array, "height width"]
    blend: Int[Array, "height width"]
    cover: Float[Array, "height width"]  # the share of the pixel that it is not cut off from


class SmoothBackdrop(NamedTuple):
    colour: Colour
    layers: Layers  # with the terrain's see-through walls
    reach: Float[Array, " width"]
    hides: Float[Array, "height width"]  # the depth beyond which layers are hidden
    screen: Callable[[Int[Array, "height width"]], Sheet] | None  # those walls, by their owner in the layers


def draw_smooth(
    renderer: "PictureRenderer", world: World, state: State, player: Int[Array, ""] | int
) -> Float[Array, "height width 3"]:
    """As for an ordinary frame, loops find what each pixel shows, and formulas with gradients find its colour."""
    camera, slots = renderer.camera(state, player), jnp.arange(len(state.entities.id), dtype=jnp.int32)

    def light_of_cell(cell: Array) -> Array:
        return renderer.light_of_cell(world, state, cell)

    backdrop = renderer.smooth_backdrop(world, state, player)
    placed = place_entities(
        renderer.sprites,
        world.kinds,
        state,
        light_of_cell,
        camera,
        slots,
        without_own_body(state, player).entities.active,
        False,
    )
    own, fixed, fixed_placed = lax.stop_gradient((renderer, state, placed))
    layers = backdrop.layers.with_sprites(own.camera(fixed, player), own.atlas, fixed_placed, backdrop.reach)

    def add_layer(colour: Colour, layer: tuple[Array, Array]) -> tuple[Colour, None]:
        shows, owner = layer
        sheet = _sprite(placed, camera, jnp.maximum(owner, 0))
        if backdrop.screen is not None:
            sheet = jax.tree.map(lambda *pair: jnp.where(owner < 0, *pair), backdrop.screen(owner), sheet)
        return _over(renderer.pyramids, sheet._replace(cover=sheet.cover * shows), colour), None

    # Empty layers are drawn too: a branch round them costs a backward pass more than it saves.
    shows = layers.depth < lax.stop_gradient(backdrop.hides)[None]
    colour = lax.scan(
        jax.checkpoint(add_layer, prevent_cse=False), backdrop.colour, (shows, layers.owner), reverse=True
    )[0]
    if renderer.hands:
        held = renderer.hands.place(state, player, light_of_cell(state.entities.cell[player]) + camera.glare, camera)
        for item in range(len(held.width)):
            colour = _over(renderer.pyramids, _sprite(held, camera, jnp.full((1, 1), item)), colour)
    rgb = jnp.moveaxis(colour, 0, -1) * (backdrop.reach > 0)[None, :, None]
    return jnp.where(rgb < 0, 0, jnp.where(rgb > 1, 1, rgb))  # `clip` would halve the gradient of black


def _sprite(placed: Placed, camera: Camera, item: Int[Array, "#height #width"]) -> Sheet:
    own = jax.tree.map(lambda field: take(field, item), placed)
    strips = own.strips
    u, v = (jnp.arange(camera.width)[None] - own.left) * own.rate, (camera.rows - strips.origin) * strips.rate
    sample = Sample(strips.start, own.width, strips.length, u, v, own.rate, strips.rate, False)
    return Sheet(sample, strips.depth, own.light, strips.style >> 5, (own.width > 0).astype(float))


def _over(pyramids: Pyramids, sheet: Sheet, behind: Colour) -> Colour:
    front = pyramids.sample(sheet.sample)
    modes = [sheet.blend == mode for mode in (HALF, ADDITIVE, SHADOW)]
    adds, hides = select_first(modes, [0.5, 1.0, 0.0], 1.0), select_first(modes, [0.5, 0.0, 0.25], 1.0)
    gain = sheet.cover * adds * brightness_of(sheet.light, 1 / sheet.depth)
    left = 1 - sheet.cover * hides * front[3]
    return front[:3] * gain[None] + behind * left[None]
