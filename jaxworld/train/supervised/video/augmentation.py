"""Data augmentation for frames.

The renderer's augmentation recolours walls, floors and ceilings, so that it does not learn to rely on their colours.
The judges' augmentation degrades real frames, so that they resemble generated ones.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.learned.judges import SIDE, Images
from jaxworld.learned.video.tokenizer import Patches, normalise_pixels
from jaxworld.ops.masks import select_first
from jaxworld.ops.numerics import clip
from jaxworld.render.atlas import smooth_brightness

BODY_CLASSES = (Semantic.MONSTER, Semantic.CORPSE)

_SURFACES = (Semantic.WALL, Semantic.FLOOR, Semantic.CEILING)

# For the renderer
_TYPICAL_LIGHT = 160.0  # a sector's light level
_BRIGHTNESS_STD = 0.25  # of the log of a random gain, shared by the three channels
_TINT_STD = 0.1  # of the log of a random gain, for each channel
_ALBEDO_OFFSET = 6.0  # added to each channel, so that a black surface does not get a huge gain

# For the judges
_DEGRADE_PROBABILITY = 0.65
_REPAINT_SURFACES_PROBABILITY = 0.5  # of a degraded example
_REPAINT_BODIES_PROBABILITY = 0.2  # of a degraded example
_MAX_BLUR_SIGMA = 1.1  # pixels
_MAX_NOISE_STD = 0.07  # as a fraction of white
_COLOUR_CAST = 0.12  # as a fraction of white

Gains = Float[Array, "batch surfaces 3"]  # a factor for each colour channel of the walls, the floors and the ceilings


def colour_swap_gains(
    rgb: UInt8[Array, "batch height width 3"],
    depth: Float[Array, "batch height width"],
    semantic: UInt8[Array, "batch height width"],
    selected: Bool[Array, " batch"],
    key: PRNGKeyArray,
) -> Gains:
    """Returns the gains that give each selected frame's surfaces the mean colours of another selected frame's.

    A renderer cannot memorise the colours of such places, so it learns to hedge in a place that it does not know.
    """
    rgb, depth, semantic = (field[:, ::2, ::2] for field in (rgb, depth, semantic))
    masks = jnp.stack([semantic == surface for surface in _SURFACES], axis=1).astype(jnp.float32)

    # Divide out the shading by distance, to estimate each surface's own colour.
    shading = smooth_brightness(jnp.float32(_TYPICAL_LIGHT), 1 / jnp.maximum(depth, 1))
    total_shading = jnp.einsum("bsyx,byx->bs", masks, shading)
    total_colour = jnp.einsum("bsyx,byxc->bsc", masks, rgb.astype(jnp.float32))
    albedo = total_colour / jnp.maximum(total_shading, 1e-3)[..., None] + _ALBEDO_OFFSET

    takes_part = selected[:, None] & (total_shading > 0)
    donors = jnp.argmax(takes_part[None] * (1 + jax.random.uniform(key, (len(rgb), len(rgb), 1))), axis=1)
    return jnp.where(takes_part[..., None], jnp.take_along_axis(albedo, donors[..., None], axis=0) / albedo, 1)


def colour_jitter_gains(key: PRNGKeyArray, batch_size: int) -> Gains:
    """Returns random gains near 1, which change each surface's brightness and tint."""
    noise = jax.random.normal(key, (batch_size, len(_SURFACES), 4))
    return jnp.exp(_BRIGHTNESS_STD * noise[..., :1] + _TINT_STD * noise[..., 1:])


def apply_gains(colours: Patches, semantic: Patches, gains: Gains) -> Patches:
    """Multiplies the normalised pixels of each surface by its gains. Other classes stay as they are."""
    black, white = normalise_pixels(np.array([0, 255]))
    gains_by_surface = list(gains.swapaxes(0, 1)[:, :, None, None, :, None])
    gain = select_first([semantic == surface for surface in _SURFACES], gains_by_surface, 1)
    return clip(black + (colours - black) * gain, black, white)


def degrade_images(images: Images, semantic: UInt8[Array, "batch frames side side"], key: PRNGKeyArray) -> Images:
    """Repaints classes, desaturates, tints, blurs and adds noise. An example's frames differ only in their noise."""
    uniform_key, noise_key = jax.random.split(key)
    samples = iter(jax.random.uniform(uniform_key, (32, len(images), 1, 3, 1, 1)))

    def uniform_rgb() -> Float[Array, "batch 1 3 1 1"]:
        return next(samples)

    def uniform() -> Float[Array, "batch 1 1 1 1"]:
        return next(samples)[:, :, :1]

    is_degraded = uniform() < _DEGRADE_PROBABILITY
    grey = (images[:, :, :1] + images[:, :, 1:2] + images[:, :, 2:]) / 3

    # Blend each class towards a random colour, keeping its shading.
    repaints = ((_SURFACES, _REPAINT_SURFACES_PROBABILITY), (BODY_CLASSES, _REPAINT_BODIES_PROBABILITY))
    for classes, probability in repaints:
        is_repainted = is_degraded & (uniform() < probability)
        for member in classes:
            paint = (0.7 * uniform() + 0.3 * uniform_rgb()) * (0.3 + 1.5 * grey)
            images += is_repainted * jnp.sqrt(uniform()) * (semantic == member)[:, :, None] * (paint - images)

    images += is_degraded * uniform() ** 2 * 0.7 * (grey - images)  # saturation
    images *= 1 + is_degraded * (0.7 * (uniform() - 0.6) + 2 * _COLOUR_CAST * (uniform_rgb() - 0.5))  # gain
    images += is_degraded * _COLOUR_CAST * (uniform_rgb() - 0.5)  # offset

    square_distance = np.square(np.arange(SIDE)[:, None] - np.arange(SIDE)[None]).astype(np.float32)
    sigma = is_degraded * uniform() * _MAX_BLUR_SIGMA
    blur = jax.nn.softmax(-square_distance[None] / (2 * jnp.square(sigma) + 1e-3).reshape(-1, 1, 1))
    images = jnp.einsum("bfkyx,bry,bcx->bfkrc", images, blur, blur)

    noise = jax.random.normal(noise_key, (1, *images.shape[1:]))
    return jnp.clip(images + is_degraded * uniform() ** 2 * _MAX_NOISE_STD * noise, 0, 1)
