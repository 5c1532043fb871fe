"""A k-buffer: the nearest few sprites and mid textures at each pixel, which a smooth frame blends."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.ops.bits import pack_bits, pop_bit
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.searching import for_each_group
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.depth_buffer import Strips
from jaxworld.render.sprites import Billboards

_LAYER_COUNT = 3
_GROUP_SIZE = 32  # sprites that are drawn together, one for each bit of a word
_FILTER_RADIUS = 1.5  # pixels by which filtering can spread a picture, beyond half a texel


class Layers(NamedTuple):
    """The layers at each pixel, from front to back. Bounding boxes decide them, so a layer may be transparent there."""

    depth: Float[Array, "layers height width"]  # world units; infinite where the layer is empty
    owner: Int[Array, "layers height width"]  # as in `Strips`

    @classmethod
    def empty(cls, camera: Camera) -> "Layers":
        """Returns layers in which nothing is drawn."""
        shape = (_LAYER_COUNT, camera.height, camera.width)
        return cls(jnp.full(shape, jnp.inf, float), jnp.zeros(shape, jnp.int32))

    def draw_items(
        self, camera: Camera, atlas: Atlas, coverage: UInt32[Array, " width"], get_strips: Callable[[Array], Strips]
    ) -> "Layers":
        """Inserts up to 32 items in order of depth. The arguments are those of `DepthBuffer.draw_items`."""

        def insert_next(carry: tuple[UInt32[Array, " width"], Layers]) -> tuple[Array, Layers]:
            pending, layers = carry
            item, remaining = pop_bit(pending)
            strips = Strips(*(field[None] for field in get_strips(item)))
            margin = _FILTER_RADIUS + 0.5 / strips.texels_per_row
            covered = (
                (pending != 0)[None] & (camera.rows > strips.top - margin) & (camera.rows < strips.bottom + margin)
            )
            depth = jnp.where(covered, strips.depth, jnp.inf)[None]
            # The item takes the first layer that is behind it, and pushes the rest back by one.
            is_behind = depth < layers.depth
            is_pushed = jnp.concatenate([jnp.zeros_like(is_behind[:1]), is_behind[:-1]])

            def insert(new: Array, old: Array) -> Array:
                return jnp.where(is_pushed, jnp.roll(old, 1, axis=0), jnp.where(is_behind, new, old))

            return remaining, Layers(insert(depth, layers.depth), insert(strips.owner[None], layers.owner))

        _, layers = lax.while_loop(lambda carry: any_in_batch(carry[0] != 0), insert_next, (coverage, self))
        return layers

    def draw_sprites(
        self, camera: Camera, atlas: Atlas, billboards: Billboards, max_depth: Float[Array, " width"]
    ) -> "Layers":
        """Inserts the billboards that are nearer than a column's `max_depth`."""
        margin = _FILTER_RADIUS + 0.5 / billboards.texels_per_column
        left = billboards.left - margin
        right = billboards.left + billboards.width / billboards.texels_per_column + margin

        def draw_group(items: Int[Array, " group"], exists: Bool[Array, " group"], layers: Layers) -> Layers:
            columns = jnp.arange(camera.width)[None]
            strips = _take_strips(billboards.strips, items)
            coverage = (columns > take(left, items)[:, None]) & (columns < take(right, items)[:, None])
            coverage &= exists[:, None] & (strips.depth[:, None] < max_depth[None])
            return layers.draw_items(camera, atlas, pack_bits(coverage), lambda item: _take_strips(strips, item))

        on_screen = (billboards.width > 0) & (right > 0) & (left < camera.width)
        visible = on_screen & (billboards.strips.depth < max_depth.max())
        return for_each_group(visible, _GROUP_SIZE, draw_group, self)


def _take_strips(strips: Strips, index: Int[Array, "*n"]) -> Strips:
    return Strips(*(take(field, index) for field in strips))
