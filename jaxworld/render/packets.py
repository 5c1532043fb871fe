"""The scalar renderer's drawing loops for sprites and mid textures.

They work on a packet, a run of neighbouring columns that fills a SIMD vector, and draw it one row at a time.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.ops.searching import for_each_true
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import EMPTY, DepthBuffer, Strips, first_pixel, rasterise
from jaxworld.render.sprites import VisibleSprites

PACKET_SIZE = 16  # columns; a narrower frame is one packet

Carry = TypeVar("Carry")
Owners = TypeVar("Owners", Array, None)  # the owner of each pixel, or None if the caller does not need them


def slice_packet(columns: Array, left: Int[Array, ""]) -> Array:
    """Slices the packet that begins at column `left` from an array with one value per column."""
    return lax.dynamic_slice(columns, (left,), (min(PACKET_SIZE, len(columns)),), allow_negative_indices=False)


def update_row(image: Array, row: Int[Array, ""], left: Int[Array, ""], update: Callable[[Array], Array]) -> Array:
    """Applies `update` to the pixels, in one row of an image, of the packet that begins at column `left`."""
    old = lax.dynamic_slice(image, (row, left), (1, min(PACKET_SIZE, image.shape[1])), allow_negative_indices=False)
    return lax.dynamic_update_slice(image, update(old[0])[None], (row, left), allow_negative_indices=False)


def for_each_row(
    visible: Bool[Array, " packet"],
    first: Int[Array, "#packet"],
    end: Int[Array, "#packet"],
    draw_row: Callable[[Int[Array, ""], Carry], Carry],
    carry: Carry,
) -> Carry:
    """Calls `draw_row` for each row from the lowest `first` up to the highest `end` of the `visible` columns."""
    first_row = jnp.min(jnp.where(visible, first, EMPTY))
    end_row = jnp.max(jnp.where(visible, end, 0))
    return lax.fori_loop(first_row, end_row, draw_row, carry)


def draw_strips(
    camera: Camera, atlas: Atlas, strips: Strips, left: Int[Array, ""], buffer: DepthBuffer, owners: Owners
) -> tuple[DepthBuffer, Owners]:
    """Draws one strip in each column of the packet that begins at column `left`."""

    def draw_row(row: Int[Array, ""], carry: tuple[DepthBuffer, Owners]) -> tuple[DepthBuffer, Owners]:
        buffer, owners = carry
        new = rasterise(atlas, strips, row.astype(float))
        if owners is not None:
            current = lax.dynamic_slice(buffer.fragments, (row, left), (1, len(new)), allow_negative_indices=False)[0]
            owners = update_row(owners, row, left, lambda owner: jnp.where(new < current, strips.owner, owner))
        fragments = update_row(buffer.fragments, row, left, lambda old: jnp.minimum(old, new))
        return DepthBuffer(fragments), owners

    first = first_pixel(strips.top, camera.height)
    end = first_pixel(strips.bottom, camera.height)
    return for_each_row(strips.start >= 0, first, end, draw_row, (buffer, owners))


def draw_sprites_in_packets(
    camera: Camera, atlas: Atlas, visible: VisibleSprites, max_depth: Float[Array, " width"], buffer: DepthBuffer
) -> tuple[DepthBuffer, Int[Array, "height width"]]:
    """Draws the sprites one after another. Returns the depth buffer and the owner of each pixel."""
    lanes = min(PACKET_SIZE, camera.width)

    def draw_sprite(
        item: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[DepthBuffer, Array]
    ) -> tuple[DepthBuffer, Array]:
        billboard = jax.tree.map(lambda field: field[0], visible.project(item[None], exists[None]))
        first, end = (first_pixel(edge, camera.width) for edge in (billboard.left, billboard.right))

        def draw_packet(index: Int[Array, ""], carry: tuple[DepthBuffer, Array]) -> tuple[DepthBuffer, Array]:
            left = jnp.minimum(first + index * lanes, camera.width - lanes)
            columns = left + jnp.arange(lanes, dtype=jnp.int32)
            strips = billboard.unoccluded_strips(columns, slice_packet(max_depth, left))
            return draw_strips(camera, atlas, strips, left, *carry)

        packet_count = (end - first + lanes - 1) // lanes
        return lax.fori_loop(jnp.int32(0), packet_count, draw_packet, carry)

    owners = camera.full_image(jnp.int32(EMPTY))
    return for_each_true(visible.mask, draw_sprite, (buffer, owners))
