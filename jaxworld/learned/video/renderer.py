"""The neural renderer: depth, semantic classes and a few earlier frames to RGB."""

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
from jaxworld.learned.video.diffusion import MOST_STEPS, sample
from jaxworld.learned.video.frame_conditioning import describe
from jaxworld.learned.video.tokenizer import Latents, Tokenizer
from jaxworld.learned.video.transformer import Conditions, VideoDesign, VideoTransformer
from jaxworld.ops.masks import tree_where
from jaxworld.validation import as_count

REAL, DRAWN = 1.0, -1.0


class DrawnFrames(NamedTuple):
    """A renderer's carry, oldest first. Training gives it a batch axis."""

    latents: Float[Array, "*batch history tokens width"]  # 0 where there was no frame
    known: Float[Array, "*batch history"]  # REAL, DRAWN, or 0

    def then(self, latent: Latents, known: Float[Array, "*batch"]) -> "DrawnFrames":
        """The first frame stands for all before it."""
        new = DrawnFrames(latent[..., None, :, :], known[..., None])
        old = DrawnFrames(self.latents[..., 1:, :, :], self.known[..., 1:])
        pairs = zip(tree_where(old.known == 0, new, old), new, strict=True)
        return DrawnFrames(*(jnp.concatenate(pair, axis=known.ndim) for pair in pairs))


class NeuralRenderer(struct.PyTreeNode):
    """`carry = renderer.start()`, then `rgb, carry = renderer.draw(frame, carry, key)` every `repeat` ticks."""

    weights: dict[str, Any]
    tokenizer: Tokenizer
    temperature: Float[Array, ""]  # multiplies the noise that sampling starts from
    design: VideoDesign = struct.field(pytree_node=False)
    history: int = struct.field(pytree_node=False)  # the earlier frames that it sees
    repeat: int = struct.field(pytree_node=False)  # the ticks between frames in training
    steps: int = struct.field(pytree_node=False)  # of sampling

    def __repr__(self) -> str:
        return f"NeuralRenderer(resolution={self.resolution}, repeat={self.repeat}, steps={self.steps})"

    @property
    def resolution(self) -> tuple[int, int]:
        return self.tokenizer.tiling.resolution

    def start(self, frames: UInt8[Array, "n height width 3"] | None = None) -> DrawnFrames:
        """With no history, or going on from real frames, whose look it then keeps for a while."""
        shape = (self.history, self.tokenizer.tiling.tokens, self.tokenizer.width)
        carry = DrawnFrames(jnp.zeros(shape, jnp.float32), jnp.zeros(self.history, jnp.float32))
        if frames is not None:
            check_frames(frames, self.resolution)
            for latent in self.tokenizer.encode(jnp.asarray(frames)[-self.history :, None]):
                carry = carry.then(latent, jnp.float32(REAL))
        return carry

    @standard_promotion()
    def draw(
        self, frame: Frame, carry: DrawnFrames, key: PRNGKeyArray
    ) -> tuple[UInt8[Array, "height width 3"], DrawnFrames]:
        """Reads only `frame.depth` and `frame.semantic`, so under `jit` no texture is looked up."""
        if not isinstance(frame, Frame):
            raise JaxworldValueError(f"draw takes a Frame from world.render, not {type(frame).__name__}")
        if (shape := np.shape(frame.depth)) != self.resolution or np.shape(frame.semantic) != shape:
            raise JaxworldValueError(
                f"this renderer draws one frame of {self.resolution} pixels, not shape {shape}. "
                f"Make the world with resolution={self.resolution}, and use jax.vmap for a batch."
            )
        if not isinstance(carry, DrawnFrames) or np.shape(carry.known) != (self.history,):
            raise JaxworldValueError("the carry must come from this renderer's start() or draw()")
        as_count(self.steps, "a renderer's steps", most=MOST_STEPS)
        return _draw(self, frame.depth, frame.semantic, carry, as_key(key))

    def conditions(
        self, depth: Float[Array, "batch height width"], semantic: UInt8[Array, "batch height width"], past: DrawnFrames
    ) -> Conditions:
        maps, marks = jax.vmap(functools.partial(describe, self.tokenizer.tiling))(depth, semantic)
        return Conditions(past.latents[:, None], past.known[:, None], maps[:, None], marks[:, None])

    def denoise(self, noisy: Latents, level: Float[Array, " batch"], given: Conditions) -> Latents:
        """One frame for each of a batch."""
        network = VideoTransformer(self.design)
        return network.run(self.weights, self.tokenizer, noisy[:, None], level[:, None], given)[:, 0]


def check_frames(frames: Any, resolution: tuple[int, int], least: int = 0) -> None:
    shape, dtype = np.shape(frames), getattr(frames, "dtype", type(frames).__name__)
    if shape[1:] != (*resolution, 3) or dtype != np.uint8 or shape[0] < least:
        raise JaxworldValueError(
            f"expected {f'at least {least} ' * bool(least)}uint8 frames of shape [frames, {resolution[0]}, "
            f"{resolution[1]}, 3], not {dtype} of shape {shape}"
        )


@jax.jit
def _draw(
    renderer: NeuralRenderer,
    depth: Float[Array, "height width"],
    semantic: UInt8[Array, "height width"],
    carry: DrawnFrames,
    key: PRNGKeyArray,
) -> tuple[UInt8[Array, "height width 3"], DrawnFrames]:
    given = renderer.conditions(*jax.tree.map(lambda field: field[None], (depth, semantic, carry)))
    latent = sample(
        lambda noisy, level: renderer.denoise(noisy, level[None], given),
        carry.latents[:1].shape,
        key,
        renderer.steps,
        renderer.temperature,
    )[0]
    return renderer.tokenizer.decode(latent)[0], carry.then(latent, jnp.float32(DRAWN))
