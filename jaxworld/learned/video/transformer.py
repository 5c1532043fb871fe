"""The diffusion transformer. Its conditioning is passed as data, so one network serves every model."""

import dataclasses
import functools
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.learned.layers import rms_norm
from jaxworld.learned.video.action_conditioning import CONTROL_PREFIX
from jaxworld.learned.video.attention import HEAD_WIDTH, attend
from jaxworld.learned.video.pixel_head import PixelHead
from jaxworld.learned.video.tokenizer import Latents, Patches, Tokenizer

_MODULATION_WIDTH = 32  # channels in the embedding of the noise level and the global features
_NUM_FREQUENCIES = 4  # in the Fourier features of the noise level
_MASKED_SCORE = np.float32(-1e4)

# The tokens stay flat between layers. A *group* is the tokens of one latent, so there are batch * latents groups.
Tokens = Float[Array, "batch*latents*tokens width"]


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The size of a `VideoTransformer`."""

    width: int
    depth: int  # the number of blocks
    precision: str = "float32"  # of the matrix products in the blocks and in attention; the tokens stay float32


class ConditioningInputs(NamedTuple):
    """What the transformer is conditioned on. A field that a model does not use is None or empty."""

    earlier: Float[Array, "batch latents history tokens width"]  # the latents before each, oldest first; 0 if unknown
    # Global features that modulate every block: which of the earlier latents are known, and the caption
    mood: Float[Array, "batch latents features"]
    maps: Patches | None = None  # features of each pixel
    marks: Float[Array, "batch latents tokens features"] | None = None  # features of each token
    sets: tuple[Float[Array, "batch latents items features"], ...] = ()  # read by cross-attention
    vectors: tuple[Float[Array, "batch latents features"], ...] = ()  # concatenated to every token


class VideoTransformer(nn.Module):
    """Predicts clean latents from noisy ones. A token attends to those of its own latent and of earlier latents."""

    design: TransformerConfig

    @nn.compact
    def __call__(
        self,
        tokenizer: Tokenizer,
        noisy: Latents,
        level: Float[Array, "batch latents"],
        conditioning: ConditioningInputs,
    ) -> Latents:
        batch, latents = noisy.shape[:2]
        groups = batch * latents
        width = self.design.width
        precision = self.design.precision

        x = self._embed_tokens(noisy, level, conditioning)
        modulation = _embed_modulation(level, conditioning.mood)
        sets = [
            _SetEmbedding(width // 2, name=f"{CONTROL_PREFIX}_set{index}")(items)
            for index, items in enumerate(conditioning.sets)
        ]
        vectors = [
            _dense(width // 2, f"{CONTROL_PREFIX}_vector{index}")(vector)
            for index, vector in enumerate(conditioning.vectors)
        ]

        for block in range(self.design.depth):
            if sets:
                cross_attention = _CrossAttention(precision, name=f"{CONTROL_PREFIX}_attend{block}")
                x += cross_attention(x, jnp.concatenate(sets, axis=1))
            if vectors:
                x += _Concatenation(name=f"{CONTROL_PREFIX}_join{block}")(x, jnp.reshape(sum(vectors), (groups, -1)))
            x = _Block(latents, precision, name=f"block{block}")(x, modulation)

        previous_frame = tokenizer.decode_normalised(conditioning.earlier[:, :, -1], frames=1)
        previous_frame = previous_frame.reshape(groups, 3, *tokenizer.tiling.resolution)
        patches = PixelHead(tokenizer.tiling, name="painter")(rms_norm(x), previous_frame, conditioning.maps)
        return tokenizer.encode_patches(patches).reshape(noisy.shape)

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Any) -> Latents:
        """Applies the network to the inputs of `__call__`. Weights that are stored in half precision are cast first."""
        return cast(Array, self.apply({"params": jax.tree.map(jnp.float32, weights)}, *inputs))

    @nn.nowrap
    def _embed_tokens(
        self, noisy: Latents, level: Float[Array, "batch latents"], conditioning: ConditioningInputs
    ) -> Tokens:
        """Sums a projection of each input that has a value for every token, and the position embeddings."""
        batch, latents, tokens, _ = noisy.shape
        width = self.design.width
        rows = batch * latents * tokens
        # The noisy input fades out at level 1. Pure noise says nothing, and a small network is slow to learn that.
        inputs = {
            "noisy": noisy * (1 - level**2)[..., None, None],
            "maps": conditioning.maps,
            "marks": conditioning.marks,
        }
        for index, latent in enumerate(jnp.unstack(conditioning.earlier, axis=2)):
            inputs[f"earlier{index}"] = latent
        x = sum(_dense(width, name)(value.reshape(rows, -1)) for name, value in inputs.items() if value is not None)
        position_embedding = self.param("places", nn.initializers.normal(0.3), (1, 1, tokens, width))
        time_embedding = self.param("times", nn.initializers.normal(0.1), (1, latents, 1, width))
        x = jnp.reshape(x, (batch, latents, tokens, width)) + position_embedding + time_embedding
        return x.reshape(rows, width)


def _embed_modulation(
    level: Float[Array, "batch latents"], global_features: Float[Array, "batch latents features"]
) -> Float[Array, "groups modulation"]:
    """Embeds the noise level and the global features. The layer's parameters belong to the calling module."""
    frequencies = np.pi / 2 * 2.0 ** np.arange(_NUM_FREQUENCIES, dtype=np.float32)
    phases = level.reshape(-1, 1) * frequencies[None]
    features = jnp.concatenate([jnp.cos(phases), jnp.sin(phases), global_features.reshape(level.size, -1)], axis=1)
    return nn.silu(_dense(_MODULATION_WIDTH, "mood")(features))


class _Block(nn.Module):
    """Block-causal self-attention and an MLP, each after an adaptive norm."""

    latents: int  # in one example
    precision: str

    @nn.compact
    def __call__(self, x: Tokens, modulation: Float[Array, "groups modulation"]) -> Tokens:
        width = x.shape[1]
        groups = len(modulation)
        batch = groups // self.latents
        dense = functools.partial(_dense, dtype=self.precision)

        def adaptive_norm(x: Tokens, name: str) -> Tokens:
            scale, shift = jnp.split(_dense(2 * width, name, zero_init=True)(modulation)[:, None], 2, axis=2)
            return (rms_norm(x).reshape(groups, -1, width) * (1 + scale) + shift).reshape(x.shape)

        normed = adaptive_norm(x, "attention_mood")
        queries = dense(width, "queries")(normed).reshape(batch, -1, width)
        keys = dense(width, "keys")(normed).reshape(batch, -1, width)
        values = dense(width, "values")(normed).reshape(batch, -1, width)
        latent_index = np.arange(len(x) // batch) // (len(x) // groups)
        causal_bias = np.where(latent_index[None] > latent_index[:, None], _MASKED_SCORE, np.float32(0))
        x += dense(width, "attended", zero_init=True)(attend(queries, keys, values, causal_bias).reshape(x.shape))

        hidden = nn.relu(dense(3 * width, "widen")(adaptive_norm(x, "widen_mood")))
        return x + dense(width, "narrow", zero_init=True)(hidden)


class _SetEmbedding(nn.Module):
    """Embeds the items that cross-attention reads, each with an embedding of its position in the set."""

    width: int

    @nn.compact
    def __call__(self, items: Float[Array, "batch latents items features"]) -> Float[Array, "groups items width"]:
        num_items, num_features = items.shape[2:]
        hidden = _dense(self.width, "features")(items.reshape(-1, num_features)).reshape(-1, num_items, self.width)
        position_embedding = self.param("order", nn.initializers.normal(0.5), (1, num_items, self.width))
        return nn.silu(hidden + position_embedding)


class _CrossAttention(nn.Module):
    """Lets each token attend to the items of its own latent."""

    precision: str

    @nn.compact
    def __call__(self, x: Tokens, items: Float[Array, "groups items item_width"]) -> Tokens:
        groups, _, item_width = items.shape
        width = max(item_width // HEAD_WIDTH, 1) * HEAD_WIDTH
        dense = functools.partial(_dense, dtype=self.precision)
        flat_items = items.reshape(-1, item_width)
        queries = dense(width, "queries")(rms_norm(x)).reshape(groups, -1, width)
        keys = dense(width, "keys")(flat_items).reshape(groups, -1, width)
        values = dense(width, "values")(flat_items).reshape(groups, -1, width)
        return dense(x.shape[1], "attended", zero_init=True)(attend(queries, keys, values).reshape(-1, width))


class _Concatenation(nn.Module):
    """An MLP on each token concatenated with its latent's vector.

    The first layer is split in two, so that the vector's half is computed once for all the tokens.
    """

    @nn.compact
    def __call__(self, x: Tokens, vector: Float[Array, "groups vector_width"]) -> Tokens:
        groups, width = vector.shape
        hidden = _dense(width, "token")(rms_norm(x)).reshape(groups, -1, width)
        hidden = nn.relu(hidden + _dense(width, "vector")(vector)[:, None])
        return _dense(x.shape[1], "joined", zero_init=True)(hidden.reshape(-1, width))


def _dense(width: int, name: str, zero_init: bool = False, dtype: str | None = None) -> nn.Dense:
    """Returns a layer. A branch that ends in a zero-initialised one can be added to a trained model without harm."""
    kernel_init = nn.initializers.zeros if zero_init else nn.initializers.lecun_normal()
    return nn.Dense(width, dtype=dtype, kernel_init=kernel_init, name=name)
