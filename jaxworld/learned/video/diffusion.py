"""The noise schedule and the sampler of a rectified flow.

A noisy latent lies on the straight line from the clean latent, at noise level 0, to pure noise, at level 1.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.learned.video.tokenizer import Latents

MAX_SAMPLING_STEPS = 64


def sample_noise_levels(key: PRNGKeyArray, shape: tuple[int, ...], pure_fraction: float) -> Float[Array, "*shape"]:
    """Samples noise levels for training.

    A fraction `pure_fraction` of them is exactly 1, where the network must rely on its conditioning alone. Among the
    rest, high levels are likelier than low ones.
    """
    return jnp.sqrt(jnp.minimum(jax.random.uniform(key, shape) / (1 - pure_fraction), 1))


def add_noise(clean: Latents, level: Float[Array, "*latents"], key: PRNGKeyArray) -> Latents:
    """Noises a batch of latents. All the examples share one sample of noise, because it is slow to generate."""
    noise = jax.random.normal(key, (1, *clean.shape[1:]), clean.dtype)
    return clean + level[..., None, None] * (noise - clean)


def sample_latent(
    denoise: Callable[[Latents, Float[Array, ""]], Latents],
    shape: tuple[int, ...],
    key: PRNGKeyArray,
    steps: int,
    temperature: Float[Array, ""],
) -> Latents:
    """Generates a latent from pure noise, in Euler steps of equal size.

    Args:
        denoise: Predicts the clean latent from a noisy one and its noise level.
        shape: The shape of the latent.
        key: The random key of the initial noise.
        steps: The number of steps. A single step gives the mean of the distribution.
        temperature: Multiplies the initial noise.
    """

    def euler_step(noisy: Latents, steps_left: Float[Array, ""]) -> tuple[Latents, None]:
        clean = denoise(noisy, steps_left / steps)
        return noisy + (clean - noisy) / steps_left, None

    noise = jnp.float32(temperature) * jax.random.normal(key, shape, jnp.float32)
    latent, _ = lax.scan(euler_step, noise, jnp.arange(steps, 0, -1, dtype=jnp.float32))
    return latent
