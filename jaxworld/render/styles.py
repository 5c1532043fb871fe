"""The properties that change how an entity is drawn during an episode: its render style, its alpha and its scale."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxworld.core.attributes import ALPHA, RENDER_STYLE, Attribute, RenderStyle
from jaxworld.core.kinds import Kinds
from jaxworld.core.state import Entities
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import select_first
from jaxworld.ops.random import hash32
from jaxworld.render.pictures import SHADES

_FUZZ_OPACITY = 0.29  # how much the shimmer darkens the background, on average
_FUZZ_STEP = 0.1875  # ViZDoom darkens a pixel by this much, once or several times over
_SHADOW_OPACITY = 0.3
_SOUL_OPACITY = 0.75
_MEAN_SHADED_OPACITY = 0.4  # what a smooth frame uses, since its mipmaps have no palette indices
_MIN_SCALE = 1e-3
_WEIGHT_ONE = 256  # blend weights are integers, with this for 1


class Blends(NamedTuple):
    """How sprites combine with what is behind them: `colour * sprite + (1 - opacity) * background`."""

    colour: Float[Array, " n"]
    opacity: Float[Array, " n"]
    is_shaded: Bool[Array, " n"]  # each texel's palette index and light multiply the opacity
    is_fuzzy: Bool[Array, " n"]  # the opacity varies at random from pixel to pixel

    @classmethod
    def of(cls, entities: Entities, slots: Int[Array, " n"] | slice = slice(None)) -> "Blends":
        """Returns the blends of the entities in some slots. A number that is no `RenderStyle` counts as NORMAL."""
        style = take(RENDER_STYLE.read(entities), slots)
        alpha = jnp.clip(take(ALPHA.read(entities), slots), 0, 1)
        # A stencil or a shade has the fill colour, which is black. So adding one changes nothing.
        weights = {
            RenderStyle.NONE: (0.0, 0.0),
            RenderStyle.FUZZY: (0.0, _FUZZ_OPACITY),
            RenderStyle.SOUL_TRANS: (_SOUL_OPACITY, _SOUL_OPACITY),
            RenderStyle.OPT_FUZZY: (0.0, _FUZZ_OPACITY),
            RenderStyle.STENCIL: (0.0, 1.0),
            RenderStyle.ADD_STENCIL: (0.0, 0.0),
            RenderStyle.ADD_SHADED: (0.0, 0.0),
            RenderStyle.TRANSLUCENT: (alpha, alpha),
            RenderStyle.ADD: (alpha, 0.0),
            RenderStyle.SHADED: (0.0, alpha),
            RenderStyle.TRANSLUCENT_STENCIL: (0.0, alpha),
            RenderStyle.SHADOW: (0.0, _SHADOW_OPACITY),
            RenderStyle.SUBTRACT: (-alpha, 0.0),
        }
        conditions = [style == int(candidate) for candidate in weights]
        colour, opacity = (select_first(conditions, column, 1.0) for column in zip(*weights.values(), strict=True))
        is_fuzzy = (style == int(RenderStyle.FUZZY)) | (style == int(RenderStyle.OPT_FUZZY))
        return cls(colour, opacity, style == int(RenderStyle.SHADED), is_fuzzy)

    @property
    def is_visible(self) -> Bool[Array, " n"]:
        """Whether the sprite changes any pixel."""
        return (self.colour != 0) | (self.opacity != 0)

    @property
    def is_opaque(self) -> Bool[Array, " n"]:
        """Whether the sprite simply replaces the background."""
        return (self.colour == 1) & (self.opacity == 1)

    @property
    def mean_opacity(self) -> Float[Array, " n"]:
        """The opacity of an average texel."""
        return self.opacity * jnp.where(self.is_shaded, _MEAN_SHADED_OPACITY, 1)

    def apply(
        self,
        index: Int[Array, "*pixels"],
        shaded_index: Int[Array, "*pixels"],
        front: UInt32[Array, "*pixels"],
        back: UInt32[Array, "*pixels"],
        tick: Int[Array, ""],
    ) -> UInt32[Array, "*pixels"]:
        """Blends packed colours. Each pixel has the blend at `index`, and the texel `shade << 8 | palette index`."""
        # A gather is the costly part, so one word holds all the fields.
        colour, opacity = (jnp.round(weight * _WEIGHT_ONE).astype(jnp.int32) for weight in (self.colour, self.opacity))
        flags = self.is_fuzzy.astype(jnp.int32) << 1 | self.is_shaded.astype(jnp.int32)
        word = take(colour << 11 | opacity << 2 | flags, index)
        colour = word >> 11
        opacity = jnp.where((word & 2) == 2, _fuzz_opacity(index.shape, tick), word >> 2 & 0x1FF)
        shaded_opacity = opacity * (shaded_index & 0xFF) * (SHADES - (shaded_index >> 8)) // (256 * SHADES)
        transmittance = _WEIGHT_ONE - jnp.where((word & 1) == 1, shaded_opacity, opacity)

        blended = jnp.zeros_like(front)
        for shift in (0, 8, 16):
            sprite, background = ((packed >> shift & 0xFF).astype(jnp.int32) for packed in (front, back))
            channel = jnp.clip((colour * sprite + transmittance * background) >> 8, 0, 255)
            blended |= channel.astype(jnp.uint32) << shift
        return blended


def _fuzz_opacity(shape: tuple[int, ...], tick: Int[Array, ""]) -> Int[Array, "*pixels"]:
    """Returns a random opacity for each pixel. Half are darkened once, a quarter twice and the rest three times."""
    pixel = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    draw = hash32(pixel + hash32(tick.astype(jnp.uint32))) & 3
    once, twice, thrice = (round(_WEIGHT_ONE * (1 - (1 - _FUZZ_STEP) ** times)) for times in (1, 2, 3))
    return select_first([draw == 0, draw == 1], [thrice, twice], once).astype(jnp.int32)


def relative_scale(
    scale: Attribute, kinds: Kinds, entities: Entities, slots: Int[Array, "*n"] | slice
) -> Float[Array, "*n"]:
    """Returns SCALE_X or SCALE_Y as a multiple of the kind's own scale, which the sprite table has already."""
    size = jnp.maximum(jnp.abs(take(scale.read(entities), slots)), _MIN_SCALE)
    return size / take(kinds.attributes[scale.name], take(entities.kind, slots))
