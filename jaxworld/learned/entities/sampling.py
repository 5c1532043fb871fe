"""Autoregressive sampling and teacher forcing.

A network produces its outputs one after another, and passes the distribution of each to a `Sampler`. At inference time
that is a `RandomSampler`, and in training it is `TeacherForcing`, so one definition of the network serves both.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.ops.random import HashRng

_MIN_TEMPERATURE = 1e-3
_MIN_STD = 2e-3  # for values of about unit scale

# A row for each component of a Gaussian mixture: its logit, its means, and its standard deviations before the softplus
MixtureParams = Float[Array, "components 2*size+1"]
Mask = Bool[Array, ""] | bool


class Sampler(Protocol):
    """Turns a network's distributions into values.

    `name` identifies an output: it seeds the random draw, and it is the key of the target and of the loss. `mask` is
    False if the value will not be used, which leaves it out of the loss.
    """

    def categorical(self, name: str, logits: Float[Array, " choices"], mask: Mask = True) -> Int[Array, ""]:
        """Returns the index of one choice."""

    def gaussian_mixture(self, name: str, params: MixtureParams, mask: Mask = True) -> Float[Array, " size"]:
        """Returns a vector from a mixture of diagonal Gaussians."""


class RandomSampler(NamedTuple):
    """Samples each output from the network's distribution."""

    rng: HashRng
    temperature: Float[Array, ""]  # divides the logits, and multiplies the variances
    # Min-p sampling: a choice with less than this fraction of the likeliest one's probability is never drawn. Without
    # it, rare mistakes would add up over thousands of ticks.
    min_p: Float[Array, ""]

    def fork(self, slot: Int[Array, ""]) -> "RandomSampler":
        """Returns a sampler with an independent random stream for one slot."""
        return self._replace(rng=self.rng.fold_in(slot))

    def categorical(self, name: str, logits: Float[Array, " choices"], mask: Mask = True) -> Int[Array, ""]:
        """Samples the index of one choice."""
        weights = jnp.exp((logits - jnp.max(logits)) / jnp.maximum(self.temperature, _MIN_TEMPERATURE))
        weights = jnp.where(weights >= jnp.minimum(self.min_p, 1), weights, 0)
        # A CPU computes this product several times faster than `jnp.cumsum`.
        cumulative = jnp.matmul(weights, np.tri(len(weights), dtype=np.float32).T, precision="highest")
        return jnp.sum(cumulative[:-1] <= self.rng.uniform(name) * cumulative[-1], dtype=jnp.int32)

    def gaussian_mixture(self, name: str, params: MixtureParams, mask: Mask = True) -> Float[Array, " size"]:
        """Samples a vector. The Gaussians are truncated at about three standard deviations."""
        logits, means, stds = _unpack_mixture(params)
        component = self.categorical(f"{name} part", logits)
        noise = jax.scipy.special.ndtri(0.001 + 0.998 * self.rng.uniform(name, means.shape[1:]))
        return means[component] + stds[component] * jnp.sqrt(jnp.maximum(self.temperature, 0)) * noise


class TeacherForcing:
    """Returns the recorded target in place of each sample, and collects the losses.

    Attributes:
        targets: The true value of each output, by name.
        losses: The negative log-probability of each target that the network has asked for so far.
    """

    def __init__(self, targets: Mapping[str, Array]) -> None:
        self.targets = targets
        self.losses: dict[str, Float[Array, ""]] = {}

    def categorical(self, name: str, logits: Float[Array, " choices"], mask: Mask = True) -> Int[Array, ""]:
        """Returns the target, and stores its cross-entropy."""
        target = self.targets[name]
        is_target = jnp.arange(len(logits)) == target
        self.losses[name] = -jnp.sum(jax.nn.log_softmax(logits), where=is_target & mask)
        return target

    def gaussian_mixture(self, name: str, params: MixtureParams, mask: Mask = True) -> Float[Array, " size"]:
        """Returns the target, and stores its scaled negative log-likelihood."""
        target = self.targets[name]
        logits, means, stds = _unpack_mixture(params)
        log_probs = -jnp.sum(((target[None] - means) / stds) ** 2 / 2 + jnp.log(stds / _MIN_STD), axis=1)
        # The gradient of a narrow Gaussian would drown those of the categorical outputs. So the loss is scaled by the
        # standard deviation of the component that fits best.
        best_std = jnp.exp(jnp.mean(jnp.log(stds[jnp.argmax(log_probs)])))
        scale = jax.lax.stop_gradient(jnp.minimum(best_std, 1))
        log_prob = jax.nn.logsumexp(jax.nn.log_softmax(logits) + log_probs)
        self.losses[name] = jnp.where(mask, -scale * log_prob, 0)
        return target


def _unpack_mixture(
    params: MixtureParams,
) -> tuple[Float[Array, " components"], Float[Array, "components size"], Float[Array, "components size"]]:
    """Returns the logits, the means and the standard deviations."""
    means, raw_stds = jnp.split(params[:, 1:], 2, axis=1)
    return params[:, 0], means, _MIN_STD + jax.nn.softplus(raw_stds)
