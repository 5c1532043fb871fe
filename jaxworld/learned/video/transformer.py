"""The diffusion transformer. What it is conditioned on is data, so one network serves every model."""

import dataclasses
import functools
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxworld.learned.video.layers import HEAD, Painter, attend
from jaxworld.learned.video.tokenizer import Latents, Patches, Tokenizer

CONTROL = "control"  # the weights of all that reads `sets` and `vectors` have names that begin so
_MOOD = 32  # channels of the noise level and the style together
_OCTAVES = 4

Tokens = Float[Array, "batch*latents*tokens width"]


@dataclasses.dataclass(frozen=True)
class VideoDesign:
    width: int
    depth: int
    precision: str = "float32"  # of the products in attention and in the blocks; the tokens stay float32


class Conditions(NamedTuple):
    """Each field leads with [batch, latents]. One that a model does not use is None or empty."""

    earlier: Float[Array, "batch latents behind tokens width"]  # the latents before each, oldest first; 0 if unknown
    mood: Float[Array, "batch latents features"]  # scales every block: which of those are known, and the style
    maps: Patches | None = None
    marks: Float[Array, "batch latents tokens features"] | None = None
    sets: tuple[Float[Array, "batch latents items features"], ...] = ()  # read by cross-attention
    vectors: tuple[Float[Array, "batch latents features"], ...] = ()  # joined to every token


class VideoTransformer(nn.Module):
    """Predicts clean latents from noisy ones. A token sees those of its own latent and of earlier ones."""

    design: VideoDesign

    @nn.compact
    def __call__(
        self, tokenizer: Tokenizer, noisy: Latents, level: Float[Array, "batch latents"], given: Conditions
    ) -> Latents:
        batch, latents, tokens, _ = noisy.shape
        width, rows, groups = self.design.width, batch * latents * tokens, batch * latents
        # Pure noise says nothing, and a small network is slow to learn to look past it.
        inputs = {"noisy": noisy * (1 - level**2)[..., None, None], "maps": given.maps, "marks": given.marks}
        inputs |= {f"earlier{age}": latent for age, latent in enumerate(jnp.unstack(given.earlier, axis=2))}
        x = sum(_dense(width, name)(part.reshape(rows, -1)) for name, part in inputs.items() if part is not None)
        places = self.param("places", nn.initializers.normal(0.3), (1, 1, tokens, width))
        times = self.param("times", nn.initializers.normal(0.1), (1, latents, 1, width))
        x = (jnp.reshape(x, (batch, latents, tokens, width)) + places + times).reshape(rows, width)

        angles = level.reshape(-1, 1) * (np.pi / 2 * 2.0 ** np.arange(_OCTAVES, dtype=np.float32))[None]
        mood = jnp.concatenate([jnp.cos(angles), jnp.sin(angles), given.mood.reshape(groups, -1)], axis=1)
        mood = nn.silu(_dense(_MOOD, "mood")(mood))
        items = [_Embedding(width // 2, name=f"{CONTROL}_set{n}")(one) for n, one in enumerate(given.sets)]
        joined = [_dense(width // 2, f"{CONTROL}_vector{n}")(one) for n, one in enumerate(given.vectors)]
        precision = self.design.precision
        for block in range(self.design.depth):
            if items:
                x += _CrossAttention(precision, name=f"{CONTROL}_attend{block}")(x, jnp.concatenate(items, axis=1))
            if joined:
                x += _Concatenation(name=f"{CONTROL}_join{block}")(x, jnp.reshape(sum(joined), (groups, -1)))
            x = _Block(latents, precision, name=f"block{block}")(x, mood)
        source = tokenizer.colours(given.earlier[:, :, -1], frames=1).reshape(groups, 3, *tokenizer.tiling.resolution)
        patches = Painter(tokenizer.tiling, name="painter")(_normalised(x), source, given.maps)
        return tokenizer.from_patches(patches).reshape(noisy.shape)

    @nn.nowrap
    def run(self, weights: dict[str, Any], *inputs: Any) -> Latents:
        """The weights may be stored in half precision."""
        return cast(Array, self.apply({"params": jax.tree.map(jnp.float32, weights)}, *inputs))


class _Block(nn.Module):
    latents: int
    precision: str

    @nn.compact
    def __call__(self, x: Tokens, mood: Float[Array, "batch*latents mood"]) -> Tokens:
        width, batch = x.shape[1], len(mood) // self.latents
        dense = functools.partial(_dense, dtype=self.precision)

        def modulated(x: Tokens, name: str) -> Tokens:
            scale, shift = jnp.split(_dense(2 * width, name, zero=True)(mood)[:, None], 2, axis=2)
            return (_normalised(x).reshape(len(mood), -1, width) * (1 + scale) + shift).reshape(x.shape)

        own = modulated(x, "attention_mood")
        asked = [dense(width, name)(own).reshape(batch, -1, width) for name in ("queries", "keys", "values")]
        latent = np.arange(len(x) // batch) // (len(x) // len(mood))
        later = np.where(latent[None] > latent[:, None], np.float32(-1e4), np.float32(0))
        x += dense(width, "attended", zero=True)(attend(asked, later).reshape(x.shape))
        hidden = nn.relu(dense(3 * width, "widen")(modulated(x, "widen_mood")))
        return x + dense(width, "narrow", zero=True)(hidden)


class _Embedding(nn.Module):
    width: int

    @nn.compact
    def __call__(self, items: Float[Array, "batch latents items features"]) -> Float[Array, "groups items width"]:
        count, features = items.shape[2:]
        hidden = _dense(self.width, "features")(items.reshape(-1, features)).reshape(-1, count, self.width)
        return nn.silu(hidden + self.param("order", nn.initializers.normal(0.5), (1, count, self.width)))


class _CrossAttention(nn.Module):
    precision: str

    @nn.compact
    def __call__(self, x: Tokens, items: Float[Array, "groups items narrow"]) -> Tokens:
        groups, _, narrow = items.shape
        flat, width = items.reshape(-1, narrow), max(narrow // HEAD, 1) * HEAD
        inputs = {"queries": _normalised(x), "keys": flat, "values": flat}
        dense = functools.partial(_dense, dtype=self.precision)
        asked = [dense(width, name)(part).reshape(groups, -1, width) for name, part in inputs.items()]
        return dense(x.shape[1], "attended", zero=True)(attend(asked).reshape(-1, width))


class _Concatenation(nn.Module):
    @nn.compact
    def __call__(self, x: Tokens, vector: Float[Array, "groups narrow"]) -> Tokens:
        """A layer on the token and the vector side by side, whose second half is worked out once for all tokens."""
        groups, narrow = vector.shape
        hidden = _dense(narrow, "token")(_normalised(x)).reshape(groups, -1, narrow)
        hidden = nn.relu(hidden + _dense(narrow, "vector")(vector)[:, None])
        return _dense(x.shape[1], "joined", zero=True)(hidden.reshape(-1, narrow))


def _normalised(x: Tokens) -> Tokens:
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True) + 1e-6)


def _dense(width: int, name: str, zero: bool = False, dtype: str | None = None) -> nn.Dense:
    """A branch that ends in zeros starts as no change, so a trained model can take a new one."""
    initial = nn.initializers.zeros if zero else nn.initializers.lecun_normal()
    return nn.Dense(width, dtype=dtype, kernel_init=initial, name=name)
