"""The nearest few sprites and see-through walls over each pixel, for a smooth frame to blend."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxworld.ops.bits import pack_bits, pop_bit
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.ops.searching import for_each_group
from jaxworld.render.atlas import Atlas
from jaxworld.render.camera import Camera
from jaxworld.render.overlay import Strips
from jaxworld.render.sprites import Placed

LAYERS = 3
_GROUP = 32
_BLUR = 1.5  # pixels by which filtering can spread a picture, beyond half a texel


class Layers(NamedTuple):
    """From the nearest back. They go by bounding boxes, so a layer may be clear at its pixel."""

    depth: Float[Array, "layers height width"]  # infinite where there is none
    owner: Int[Array, "layers height width"]

    @classmethod
    def empty(cls, camera: Camera) -> "Layers":
        shape = (LAYERS, camera.height, camera.width)
        return cls(jnp.full(shape, jnp.inf, float), jnp.zeros(shape, jnp.int32))

    def draw_layers(
        self, camera: Camera, atlas: Atlas, covers: UInt32[Array, " width"], strips_of: Callable[[Array], Strips]
    ) -> "Layers":
        """As an overlay's."""

        def insert(carry: tuple[UInt32[Array, " width"], Layers]) -> tuple[Array, Layers]:
            waiting, layers = carry
            item, rest = pop_bit(waiting)
            strips = Strips(*(field[None] for field in strips_of(item)))
            margin = _BLUR + 0.5 / strips.rate
            touched = (
                (waiting != 0)[None] & (camera.rows > strips.top - margin) & (camera.rows < strips.bottom + margin)
            )
            depth = jnp.where(touched, strips.depth, jnp.inf)[None]
            yields = depth < layers.depth
            follows = jnp.concatenate([jnp.zeros_like(yields[:1]), yields[:-1]])
            fields = zip((depth, strips.owner[None]), layers, strict=True)
            return rest, Layers(
                *(jnp.where(follows, jnp.roll(old, 1, axis=0), jnp.where(yields, new, old)) for new, old in fields)
            )

        return lax.while_loop(lambda carry: any_in_batch(carry[0] != 0), insert, (covers, self))[1]

    def with_sprites(self, camera: Camera, atlas: Atlas, placed: Placed, reach: Float[Array, " width"]) -> "Layers":
        """Adds those that are nearer than a column's `reach`."""
        margin = _BLUR + 0.5 / placed.rate
        left, right = placed.left - margin, placed.left + placed.width / placed.rate + margin

        def add(items: Int[Array, " group"], exists: Array, layers: Layers) -> Layers:
            columns, strips = jnp.arange(camera.width)[None], Strips(*(take(field, items) for field in placed.strips))
            covers = (columns > take(left, items)[:, None]) & (columns < take(right, items)[:, None])
            covers &= exists[:, None] & (strips.depth[:, None] < reach[None])
            return layers.draw_layers(
                camera, atlas, pack_bits(covers), lambda item: Strips(*(take(field, item) for field in strips))
            )

        in_view = (placed.width > 0) & (right > 0) & (left < camera.width) & (placed.strips.depth < reach.max())
        return for_each_group(in_view, _GROUP, add, self)
