"""The distributions over actions that a policy network's output stands for. Each may have any batch axes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int

_MIN_UNIFORM = 2.0**-24  # a uniform number may be exactly 0, whose normal quantile is infinite
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    """One choice among several. A sample is its index."""

    log_probs: Float[Array, "*batch choices"]

    @classmethod
    def from_logits(cls, logits: Float[Array, "*batch choices"]) -> "Categorical":
        """Normalises the logits."""
        return cls(jax.nn.log_softmax(logits))

    def sample(self, uniform: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
        """Inverts the cumulative distribution at a random number in [0, 1)."""
        cdf = jnp.cumsum(jnp.exp(self.log_probs), axis=-1)
        return jnp.sum(cdf[..., :-1] <= uniform[..., None], axis=-1, dtype=jnp.int32)

    def mode(self) -> Int[Array, "*batch"]:
        """Returns the likeliest choice."""
        return jnp.argmax(self.log_probs, axis=-1)

    def log_prob(self, index: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
        """Returns the log probability of a choice."""
        return jnp.sum(self.log_probs * jax.nn.one_hot(index, self.log_probs.shape[-1]), axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        """Returns the entropy, in nats."""
        return -jnp.sum(jnp.exp(self.log_probs) * self.log_probs, axis=-1)


class FactoredSample(NamedTuple):
    """A sample of a `Factored` distribution."""

    indices: tuple[Int[Array, "*batch"], ...]  # the choice in each group
    values: Float[Array, "*batch continuous"]  # before clipping; 1 is each continuous action's limit


class Factored(NamedTuple):
    """Independent choices, one in each group, and a diagonal Gaussian over the continuous actions."""

    groups: tuple[Categorical, ...]
    mean: Float[Array, "*batch continuous"]
    log_std: Float[Array, "*batch continuous"]

    def sample(self, uniform: Float[Array, "*batch groups+continuous"]) -> FactoredSample:
        """Inverts each part's cumulative distribution at its own random number in [0, 1)."""
        indices = tuple(group.sample(uniform[..., number]) for number, group in enumerate(self.groups))
        normal = ndtri(jnp.maximum(uniform[..., len(self.groups) :], _MIN_UNIFORM))
        return FactoredSample(indices, self.mean + jnp.exp(self.log_std) * normal)

    def mode(self) -> FactoredSample:
        """Returns the likeliest sample."""
        return FactoredSample(tuple(group.mode() for group in self.groups), self.mean)

    def log_prob(self, sample: FactoredSample) -> Float[Array, "*batch"]:
        """Returns the joint log density of a sample."""
        normal = (sample.values - self.mean) * jnp.exp(-self.log_std)
        log_density = jnp.sum(-0.5 * normal**2 - self.log_std - _LOG_SQRT_2PI, axis=-1)
        log_probs = (group.log_prob(index) for group, index in zip(self.groups, sample.indices, strict=True))
        return sum(log_probs, log_density)

    def entropy(self) -> Float[Array, "*batch"]:
        """Returns the sum of the parts' entropies, in nats."""
        gaussian_entropy = jnp.sum(self.log_std + _LOG_SQRT_2PI + 0.5, axis=-1)
        return sum((group.entropy() for group in self.groups), gaussian_entropy)
