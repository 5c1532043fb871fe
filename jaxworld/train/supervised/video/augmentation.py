"""Changes the colours of walls, floors and ceilings, so that a renderer learns what it may not rely on."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.learned.video.tokenizer import Patches, as_colours
from jaxworld.ops.masks import select_first
from jaxworld.ops.numerics import clip
from jaxworld.render.atlas import brightness_of

_SURFACES = (Semantic.WALL, Semantic.FLOOR, Semantic.CEILING)
_USUAL_LIGHT = 160.0
_BRIGHTNESS, _TINT = 0.25, 0.1  # spreads of the log of a random gain
_HAZE = 6.0  # added to each colour, so that a black surface gets no huge gain


def other_looks(
    rgb: UInt8[Array, "batch height width 3"],
    depth: Float[Array, "batch height width"],
    semantic: UInt8[Array, "batch height width"],
    chosen: Bool[Array, " batch"],
    key: PRNGKeyArray,
) -> Float[Array, "batch surfaces 3"]:
    """The gains that give each chosen frame's surfaces the colours of another chosen frame's.

    A renderer cannot learn such places by heart, and so hedges in a new one.
    """
    rgb, depth, semantic = (field[:, ::2, ::2] for field in (rgb, depth, semantic))
    masks = jnp.stack([semantic == surface for surface in _SURFACES], axis=1).astype(jnp.float32)
    lit = jnp.einsum("bsyx,byx->bs", masks, brightness_of(jnp.float32(_USUAL_LIGHT), 1 / jnp.maximum(depth, 1)))
    looks = jnp.einsum("bsyx,byxc->bsc", masks, rgb.astype(jnp.float32)) / jnp.maximum(lit, 1e-3)[..., None] + _HAZE
    offers = chosen[:, None] & (lit > 0)
    donors = jnp.argmax(offers[None] * (1 + jax.random.uniform(key, (len(rgb), len(rgb), 1))), axis=1)
    return jnp.where(offers[..., None], jnp.take_along_axis(looks, donors[..., None], axis=0) / looks, 1)


def random_looks(key: PRNGKeyArray, batch: int) -> Float[Array, "batch surfaces 3"]:
    noise = jax.random.normal(key, (batch, len(_SURFACES), 4))
    return jnp.exp(_BRIGHTNESS * noise[..., :1] + _TINT * noise[..., 1:])


def repainted(colours: Patches, semantic: Patches, gains: Float[Array, "batch surfaces 3"]) -> Patches:
    black, white = as_colours(np.array([0, 255]))
    own = list(gains.swapaxes(0, 1)[:, :, None, None, :, None])
    gain = select_first([semantic == surface for surface in _SURFACES], own, 1)
    return clip(black + (colours - black) * gain, black, white)
