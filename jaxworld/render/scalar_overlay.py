"""The scalar renderer's sprites and see-through walls, drawn one after another and a row of a few columns at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.ops.searching import for_each_true
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import NOBODY, Overlay, Strips, first_pixel, look_up
from jaxworld.render.sprites import InView

T = TypeVar("T")
Owners = TypeVar("Owners", Array, None)  # of each pixel, if they are wanted

PACKET = 16  # columns that are drawn together


def packet_at(columns: Array, left: Int[Array, ""]) -> Array:
    return lax.dynamic_slice(columns, (left,), (min(PACKET, len(columns)),), allow_negative_indices=False)


def update_row(image: Array, row: Int[Array, ""], left: Int[Array, ""], update: Callable[[Array], Array]) -> Array:
    """Changes a packet's pixels in one row."""
    old = lax.dynamic_slice(image, (row, left), (1, min(PACKET, image.shape[1])), allow_negative_indices=False)
    return lax.dynamic_update_slice(image, update(old[0])[None], (row, left), allow_negative_indices=False)


def for_each_row(
    shows: Bool[Array, " packet"],
    first: Int[Array, "#packet"],
    end: Int[Array, "#packet"],
    draw: Callable[[Int[Array, ""], T], T],
    value: T,
) -> T:
    """Draws every row that lies from `first` up to `end` in any column that shows."""
    return lax.fori_loop(jnp.min(jnp.where(shows, first, NOBODY)), jnp.max(jnp.where(shows, end, 0)), draw, value)


def draw_strips(
    camera: Camera, atlas: Atlas, strips: Strips, left: Int[Array, ""], overlay: Overlay, owners: Owners
) -> tuple[Overlay, Owners]:
    """Draws a strip in each column of the packet that begins at `left`."""

    def draw_row(row: Int[Array, ""], images: tuple[Overlay, Owners]) -> tuple[Overlay, Owners]:
        (ranks,), owners = images
        rank = look_up(atlas, strips, row.astype(float))
        if owners is not None:
            old = lax.dynamic_slice(ranks, (row, left), (1, len(rank)), allow_negative_indices=False)[0]
            owners = update_row(owners, row, left, lambda owner: jnp.where(rank < old, strips.owner, owner))
        return Overlay(update_row(ranks, row, left, lambda old: jnp.minimum(old, rank))), owners

    first, end = (first_pixel(edge, camera.height) for edge in (strips.top, strips.bottom))
    return for_each_row(strips.start >= 0, first, end, draw_row, (overlay, owners))


def draw_sprites(
    camera: Camera, atlas: Atlas, in_view: InView, reach: Float[Array, " width"], overlay: Overlay
) -> tuple[Overlay, Int[Array, "height width"]]:
    """Also returns each pixel's owner."""
    lanes = min(PACKET, camera.width)

    def draw_sprite(
        item: Int[Array, ""], exists: Bool[Array, ""], images: tuple[Overlay, Array]
    ) -> tuple[Overlay, Array]:
        placed = jax.tree.map(lambda field: field[0], in_view.place(item[None], exists[None]))
        first, end = (first_pixel(side, camera.width) for side in (placed.left, placed.right))

        def draw_packet(number: Int[Array, ""], images: tuple[Overlay, Array]) -> tuple[Overlay, Array]:
            left = jnp.minimum(first + number * lanes, camera.width - lanes)
            strips = placed.strips_before(left + jnp.arange(lanes, dtype=jnp.int32), packet_at(reach, left))
            return draw_strips(camera, atlas, strips, left, *images)

        return lax.fori_loop(jnp.int32(0), (end - first + lanes - 1) // lanes, draw_packet, images)

    return for_each_true(in_view.flags, draw_sprite, (overlay, camera.blank(jnp.int32(NOBODY))))
