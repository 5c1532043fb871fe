"""The neural renderer, which draws RGB from depth, semantic segmentation and a few earlier frames."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.checks import as_key
from jaxworld.core.frame import Frame
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.video.checks import check_frame, check_frames
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS, sample_latent
from jaxworld.learned.video.frame_conditioning import encode_frame
from jaxworld.learned.video.tokenizer import Latents, Tokenizer
from jaxworld.learned.video.transformer import ConditioningInputs, TransformerConfig, VideoTransformer
from jaxworld.ops.masks import tree_where
from jaxworld.validation import as_count

# Where a frame in the history came from. 0 marks an empty place.
REAL = 1.0
GENERATED = -1.0


class FrameHistory(NamedTuple):
    """A renderer's carry: its most recent frames, oldest first. In training, each field has a leading batch axis."""

    latents: Float[Array, "*batch history tokens width"]  # 0 where there is no frame
    known: Float[Array, "*batch history"]  # REAL, GENERATED, or 0 where there is no frame

    def push(self, latent: Latents, source: Float[Array, "*batch"]) -> "FrameHistory":
        """Drops the oldest frame and appends one that is `REAL` or `GENERATED`. It also fills any empty places."""
        new = FrameHistory(latent[..., None, :, :], source[..., None])
        old = FrameHistory(self.latents[..., 1:, :, :], self.known[..., 1:])
        old = tree_where(old.known == 0, new, old)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=source.ndim), old, new)


class NeuralRenderer(struct.PyTreeNode):
    """A diffusion model that draws a frame's RGB from its depth and its semantic classes.

    Begin with `carry = renderer.start()`. Then call `rgb, carry = renderer.draw(frame, carry, key)` every `repeat`
    ticks.

    Attributes:
        weights: The Flax parameters of the transformer.
        tokenizer: Converts between frames and latents.
        temperature: Multiplies the noise that sampling starts from.
        design: The size of the transformer.
        history: The number of earlier frames that it is conditioned on.
        repeat: The ticks between frames in its training data.
        steps: The number of sampling steps for each frame.
    """

    weights: dict[str, Any]
    tokenizer: Tokenizer
    temperature: Float[Array, ""]
    design: TransformerConfig = struct.field(pytree_node=False)
    history: int = struct.field(pytree_node=False)
    repeat: int = struct.field(pytree_node=False)
    steps: int = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        return f"NeuralRenderer(resolution={self.resolution}, repeat={self.repeat}, steps={self.steps})"

    @property
    def resolution(self) -> tuple[int, int]:
        """The height and the width of its frames."""
        return self.tokenizer.tiling.resolution

    def start(self, frames: UInt8[Array, "n height width 3"] | None = None) -> FrameHistory:
        """Returns the first carry.

        Args:
            frames: Real frames to continue from, whose look the renderer then keeps for a while. Without them, the
                history is empty.

        Raises:
            JaxworldValueError: If the frames are not uint8, or not of the renderer's resolution.
        """
        shape = (self.history, self.tokenizer.tiling.tokens, self.tokenizer.width)
        carry = FrameHistory(jnp.zeros(shape, jnp.float32), jnp.zeros(self.history, jnp.float32))
        if frames is not None:
            check_frames(frames, self.resolution)
            for latent in self.tokenizer.encode(jnp.asarray(frames)[-self.history :, None]):
                carry = carry.push(latent, jnp.float32(REAL))
        return carry

    @standard_promotion()
    def draw(
        self, frame: Frame, carry: FrameHistory, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "height width 3"], FrameHistory]:
        """Draws one frame. For a batch, use `jax.vmap`.

        Args:
            frame: The result of `world.render`. Only its `depth` and `semantic` are read, so under `jit` the world
                looks up no textures.
            carry: The result of `start`, or the carry from the previous call.
            key: A random key.

        Returns:
            The RGB image, and the carry for the next call.

        Raises:
            JaxworldValueError: If the frame or the carry does not fit the renderer.
        """
        check_frame(frame, self.resolution, "draw")
        if not isinstance(carry, FrameHistory) or np.shape(carry.known) != (self.history,):
            raise JaxworldValueError("the carry must come from this renderer's start() or draw()")
        as_count(self.steps, "a renderer's steps", most=MAX_SAMPLING_STEPS)
        return _draw(self, frame.depth, frame.semantic, carry, as_key(key))

    def build_conditioning(
        self,
        depth: Float[Array, "batch height width"],
        semantic: UInt8[Array, "batch height width"],
        history: FrameHistory,
    ) -> ConditioningInputs:
        """Returns the transformer's conditioning for a batch of frames."""
        pixel_features, height_codes = jax.vmap(functools.partial(encode_frame, self.tokenizer.tiling))(depth, semantic)
        return ConditioningInputs(
            earlier=history.latents[:, None],
            mood=history.known[:, None],
            maps=pixel_features[:, None],
            marks=height_codes[:, None],
        )

    def denoise(self, noisy: Latents, level: Float[Array, " batch"], conditioning: ConditioningInputs) -> Latents:
        """Predicts the clean latent of each frame in a batch."""
        network = VideoTransformer(self.design)
        return network.run(self.weights, self.tokenizer, noisy[:, None], level[:, None], conditioning)[:, 0]


@jax.jit
def _draw(
    renderer: NeuralRenderer,
    depth: Float[Array, "height width"],
    semantic: UInt8[Array, "height width"],
    carry: FrameHistory,
    key: PRNGKeyArray,
) -> tuple[UInt8[Array, "height width 3"], FrameHistory]:
    batch_of_one = jax.tree.map(lambda field: field[None], (depth, semantic, carry))
    conditioning = renderer.build_conditioning(*batch_of_one)

    def denoise(noisy: Latents, level: Float[Array, ""]) -> Latents:
        return renderer.denoise(noisy, level[None], conditioning)

    shape = (1, *carry.latents.shape[1:])
    latent = sample_latent(denoise, shape, key, renderer.steps, renderer.temperature)[0]
    return renderer.tokenizer.decode(latent)[0], carry.push(latent, jnp.float32(GENERATED))
