"""The two networks of a warping video model.

`MotionNetwork` runs once for each frame. It sums up the previous frame in one scene vector, predicts the optical flow
that the actions cause, and warps that frame by it. `Denoiser` runs at each sampling step. It sharpens the warped frame,
and draws what has come into view.
"""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.learned.layers import rms_norm, stack_neighbours
from jaxworld.learned.video.action_conditioning import CONTROL_PREFIX
from jaxworld.learned.video.sampling import sample_bilinear
from jaxworld.learned.video.tokenizer import Tiling

# The networks' pixels are the tokenizer's normalised ones times this, so that a frame has about the variance of noise.
PIXEL_GAIN = 2.0

_SCENE_WIDTH_FACTOR = 4  # the scene vector's width, over that of a token
_SUMMARY_CHANNELS = 8  # of each patch, on the way into the scene vector and out of it
_CONTROL_WIDTH = 32
_CONTROL_HEADS = 4
_FLOW_SCALE = 1 / 8  # the fraction of the frame's width by which an output of 1 moves a pixel
_FREQUENCIES = np.array([1.5, 3, 6, 12], np.float32)  # of the noise level's Fourier features
_PRIOR_VARIANCE = 0.1  # of a pixel, given the network's guess, before training
_ZEROS = nn.initializers.zeros

Patches = Float[Array, "batch tokens 3 pixels"]
Scene = Float[Array, "batch scene_width"]


@dataclasses.dataclass(frozen=True)
class WarpingConfig:
    """The size of the two networks."""

    width: int  # of a token
    depth: int  # the number of the denoiser's blocks


class FrameConditioning(NamedTuple):
    """What a frame is generated from."""

    previous: Patches  # 0 if there is none
    style: Float[Array, "batch features"]  # whether there is a previous frame, and the caption
    sets: dict[str, Float[Array, "batch items features"]]  # read by cross-attention
    vectors: dict[str, Float[Array, "batch features"]]  # concatenated to the scene vector
    maps: Float[Array, "batch tokens features"] | None  # of each patch of the new frame


class Motion(NamedTuple):
    """The result of `MotionNetwork`."""

    scene: Scene
    flow: Float[Array, "batch tokens 2"]  # from each patch to its source: down and right
    warped: Patches


class MotionNetwork(nn.Module):
    """Predicts the scene vector and the flow. The layers that read `sets` and `vectors` are the action module."""

    design: WarpingConfig
    tiling: Tiling

    @nn.compact
    def __call__(self, conditioning: FrameConditioning) -> Motion:
        previous = conditioning.previous
        batch, tokens = previous.shape[:2]
        width = _SCENE_WIDTH_FACTOR * self.design.width
        summary = nn.silu(nn.Dense(_SUMMARY_CHANNELS, name="patches")(previous.reshape(batch, tokens, -1)))
        scene = rms_norm(nn.Dense(width, name="summary")(summary.reshape(batch, -1)))
        scene += nn.Dense(width, name="style")(conditioning.style)
        scene = _GatedMlp(name="look")(scene)

        normed = rms_norm(scene)
        codes = {
            name: _CrossAttention(name=f"{CONTROL_PREFIX}_attend_{name}")(normed, items)
            for name, items in conditioning.sets.items()
        }
        codes |= {
            name: nn.Dense(_CONTROL_WIDTH, use_bias=False, name=f"{CONTROL_PREFIX}_join_{name}")(vector)
            for name, vector in conditioning.vectors.items()
        }
        flow = jnp.zeros((batch, tokens * 2), previous.dtype)
        for name, code in sorted(codes.items()):
            scene_change, flow_change = _ControlOutput(tokens, name=f"{CONTROL_PREFIX}_{name}")(normed, code)
            scene += scene_change
            flow += flow_change
        flow = flow.reshape(batch, tokens, 2)
        return Motion(rms_norm(_GatedMlp(name="move")(scene)), flow, warp(self.tiling, previous, flow))


class Denoiser(nn.Module):
    """A rectified flow model that predicts the clean frame."""

    design: WarpingConfig
    tiling: Tiling

    @nn.compact
    def __call__(
        self, conditioning: FrameConditioning, motion: Motion, noisy: Patches, level: Float[Array, " batch"]
    ) -> Patches:
        batch, tokens, _, pixels = noisy.shape
        width = self.design.width
        noise_share = level[:, None, None, None]
        # The noisy frame is scaled as the best linear estimate of the clean one would be, so pure noise counts as 0.
        estimate = noisy * 0.7 * (1 - noise_share) / ((1 - noise_share) ** 2 / 2 + noise_share**2)
        inputs = [estimate, motion.warped, conditioning.previous, motion.flow, conditioning.maps]
        x = jnp.concatenate([part.reshape(batch, tokens, -1) for part in inputs if part is not None], axis=-1)
        x = _dense(width, "tokens", x) + self.param("places", nn.initializers.normal(0.3), (1, tokens, width))
        phases = level[:, None] * _FREQUENCIES[None]
        scene = motion.scene
        scene += nn.Dense(scene.shape[1], name="level")(jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=1))

        for block in range(self.design.depth):
            if block % 2 == 0:
                x, scene = _GlobalMixing(name=f"global{block}")(x, scene)
            x = _LocalMixing(self.tiling, name=f"local{block}")(x, scene)

        outputs = _dense(6 * pixels, "pixels", rms_norm(x), _ZEROS).reshape(batch, tokens, 6, pixels)
        guess, takes_warped, takes_still, log_variance = jnp.split(outputs, [3, 4, 5], axis=2)
        guess += nn.sigmoid(takes_warped) * (motion.warped - guess)
        guess += nn.sigmoid(takes_still - 2) * (conditioning.previous - guess)  # for what is fixed to the screen

        # The posterior mean of a Gaussian pixel, given the guess and the noisy frame.
        variance = nn.sigmoid(2 * log_variance + np.log(_PRIOR_VARIANCE).item())
        gain = variance * (1 - noise_share) / (variance * (1 - noise_share) ** 2 + noise_share**2 + 1e-5)
        return guess + gain * (noisy - (1 - noise_share) * guess)


def warp(tiling: Tiling, patches: Patches, flow: Float[Array, "batch tokens 2"]) -> Patches:
    """Samples a frame along a flow, which is interpolated between the centres of the patches."""
    batch = len(patches)
    height, width = tiling.resolution
    displacement = (flow * (_FLOW_SCALE * width)).reshape(batch, *tiling.grid, 2).transpose(0, 3, 1, 2)
    displacement = jax.image.resize(displacement, (batch, 2, height, width), "linear")
    sources = displacement + np.indices((height, width), np.float32)[None]
    rows, columns = (
        tiling.patchify(jnp.clip(sources[:, axis], 0, size - 1)[:, None, :, :, None])[:, :, :, 0]
        for axis, size in enumerate(tiling.resolution)
    )
    images = tiling.unpatchify(patches[:, :, None] / PIXEL_GAIN)[:, 0]
    return PIXEL_GAIN * jnp.concatenate(sample_bilinear(images, rows, columns), axis=2)


class _GatedMlp(nn.Module):
    @nn.compact
    def __call__(self, x: Scene) -> Scene:
        width = x.shape[1]
        normed = rms_norm(x)
        hidden = nn.silu(nn.Dense(width, name="gate")(normed)) * nn.Dense(width, name="value")(normed)
        return x + nn.Dense(width, name="output")(hidden) / 2


class _CrossAttention(nn.Module):
    """Lets the scene vector attend to a set of items."""

    @nn.compact
    def __call__(self, scene: Scene, items: Float[Array, "batch items features"]) -> Float[Array, "batch code"]:
        batch, num_items, _ = items.shape
        order = self.param("order", nn.initializers.normal(0.5), (1, num_items, 2 * _CONTROL_WIDTH))
        hidden = nn.silu(nn.Dense(2 * _CONTROL_WIDTH, name="features")(items) + order)
        queries, keys, values = (
            nn.Dense(_CONTROL_WIDTH, name=name)(x).reshape(batch, x.shape[1], _CONTROL_HEADS, -1)
            for name, x in (("queries", scene[:, None]), ("keys", hidden), ("values", hidden))
        )
        # Each head starts with a taste for the first items, which are the latest actions.
        recency = (
            -np.arange(num_items, dtype=np.float32)[None] * np.linspace(2, 0, _CONTROL_HEADS, dtype=np.float32)[:, None]
        )
        return 3 * jax.nn.dot_product_attention(queries, keys, values, recency[None, :, None]).reshape(batch, -1)


class _ControlOutput(nn.Module):
    """Turns one input's code into changes of the scene vector and of the flow, which are zero before training.

    The scene gates the code, because the same step moves a near wall more than a far one.
    """

    tokens: int

    @nn.compact
    def __call__(self, scene: Scene, code: Float[Array, "batch code"]) -> tuple[Scene, Float[Array, "batch tokens*2"]]:
        gated = code * nn.Dense(_CONTROL_WIDTH, kernel_init=_ZEROS, name="gate")(scene)
        both = jnp.concatenate([code, gated], axis=1)
        scene_change = 4 * nn.Dense(scene.shape[1], kernel_init=_ZEROS, name="scene")(both)
        return scene_change, nn.Dense(self.tokens * 2, kernel_init=_ZEROS, name="flow")(both)


class _GlobalMixing(nn.Module):
    """Updates the scene vector from all tokens, and each token from it.

    These layers run once for a frame and not for each token, so they can be wide enough to hold the layout of a room.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens width"], scene: Scene) -> tuple[Array, Scene]:
        batch, tokens, width = x.shape
        scene_width = scene.shape[1]
        summary = _dense(_SUMMARY_CHANNELS // 2, "patches", rms_norm(x)).reshape(batch, -1)
        scene += nn.Dense(scene_width, name="summary")(summary)
        scene += nn.Dense(scene_width, name="output")(nn.silu(nn.Dense(scene_width, name="hidden")(rms_norm(scene))))
        spread = nn.Dense(tokens * _SUMMARY_CHANNELS, name="spread")(rms_norm(scene)).reshape(batch, tokens, -1)
        return x + _dense(width, "tokens", spread) / 2, scene


class _LocalMixing(nn.Module):
    """An MLP on each token and a few channels of its eight neighbours. The scene vector shifts its hidden layer."""

    tiling: Tiling

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens width"], scene: Scene) -> Array:
        batch, tokens, width = x.shape
        rows, columns = self.tiling.grid
        normed = rms_norm(x)
        narrow = _dense(3 * width // 16, "narrow", normed).reshape(batch, rows, columns, -1)
        inputs = jnp.concatenate([normed, stack_neighbours(narrow).reshape(batch, tokens, -1)], axis=-1)
        shift = nn.Dense(2 * width, kernel_init=_ZEROS, name="shift")(rms_norm(scene))[:, None]
        return x + _dense(width, "output", nn.relu(_dense(2 * width, "hidden", inputs) + shift), _ZEROS)


def _dense(width: int, name: str, x: Array, init: nn.initializers.Initializer = nn.linear.default_kernel_init) -> Array:
    """Applies a layer to flattened tokens, which spares XLA a transpose in the backward pass."""
    return nn.Dense(width, kernel_init=init, name=name)(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], width)
