"""Rectified flow: a noisy latent lies on the line from the clean one, at level 0, to pure noise, at 1."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.learned.video.tokenizer import Latents

MOST_STEPS = 64


def draw_levels(key: PRNGKeyArray, shape: tuple[int, ...], pure: float) -> Float[Array, "*shape"]:
    """For training. The share `pure` is 1, where the conditions alone decide; of the rest, more are high than low."""
    return jnp.sqrt(jnp.minimum(jax.random.uniform(key, shape) / (1 - pure), 1))


def noised(clean: Latents, level: Float[Array, "*latents"], key: PRNGKeyArray) -> Latents:
    """The examples of a batch share their noise, which is slow to draw."""
    noise = jax.random.normal(key, (1, *clean.shape[1:]), clean.dtype)
    return clean + level[..., None, None] * (noise - clean)


def sample(
    denoise: Callable[[Latents, Float[Array, ""]], Latents],
    shape: tuple[int, ...],
    key: PRNGKeyArray,
    steps: int,
    temperature: Float[Array, ""],
) -> Latents:
    """Equal Euler steps. `denoise(noisy, level)` predicts the clean latent, so one step gives the mean."""

    def step(noisy: Latents, left: Float[Array, ""]) -> tuple[Latents, None]:
        return noisy + (denoise(noisy, left / steps) - noisy) / left, None

    noise = jnp.float32(temperature) * jax.random.normal(key, shape, jnp.float32)
    return lax.scan(step, noise, jnp.arange(steps, 0, -1, dtype=jnp.float32))[0]
