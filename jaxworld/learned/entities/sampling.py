"""A network makes its choices one after another, through a `Drawer`. So one definition both samples and trains."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.ops.random import HashRng

_COLDEST = 1e-3
_LEAST_SPREAD = 2e-3  # of a value of about unit size


class Drawer(Protocol):
    def choose(self, name: str, logits: Float[Array, " choices"], counts: Bool[Array, ""] | bool = True) -> Array:
        """One of the choices. Unless it `counts`, nothing will come of it."""

    def draw(self, name: str, numbers: Float[Array, "parts 2*size+1"], counts: Bool[Array, ""] | bool = True) -> Array:
        """A vector from a mixture of normals. Each row has a part's logit, means and raw spreads."""


class Sampler(NamedTuple):
    dice: HashRng
    temperature: Float[Array, ""]  # divides logits, and multiplies variances
    least_chance: Float[Array, ""]  # relative to the likeliest; over thousands of ticks, freak choices would add up

    def choose(
        self, name: str, logits: Float[Array, " choices"], counts: Bool[Array, ""] | bool = True
    ) -> Int[Array, ""]:
        odds = jnp.exp((logits - jnp.max(logits)) / jnp.maximum(self.temperature, _COLDEST))
        odds = jnp.where(odds >= jnp.minimum(self.least_chance, 1), odds, 0)
        # A running sum as a product, which a CPU does several times faster.
        through = jnp.matmul(odds, np.tri(len(odds), dtype=np.float32).T, precision="highest")
        return jnp.sum(through[:-1] <= self.dice.uniform(name) * through[-1], dtype=jnp.int32)

    def draw(
        self, name: str, numbers: Float[Array, "parts 2*size+1"], counts: Bool[Array, ""] | bool = True
    ) -> Float[Array, " size"]:
        logits, means, spreads = _parts(numbers)
        part = self.choose(f"{name} part", logits)
        noise = jax.scipy.special.ndtri(0.001 + 0.998 * self.dice.uniform(name, means.shape[1:]))
        return means[part] + spreads[part] * jnp.sqrt(jnp.maximum(self.temperature, 0)) * noise


class Teacher:
    """Answers with what really happened, and notes how unlikely the network found it."""

    def __init__(self, answers: Mapping[str, Array]) -> None:
        self.answers = answers
        self.losses: dict[str, Float[Array, ""]] = {}

    def choose(
        self, name: str, logits: Float[Array, " choices"], counts: Bool[Array, ""] | bool = True
    ) -> Int[Array, ""]:
        answer = self.answers[name]
        self.losses[name] = -jnp.sum(jax.nn.log_softmax(logits), where=(jnp.arange(len(logits)) == answer) & counts)
        return answer

    def draw(
        self, name: str, numbers: Float[Array, "parts 2*size+1"], counts: Bool[Array, ""] | bool = True
    ) -> Float[Array, " size"]:
        answer, (logits, means, spreads) = self.answers[name], _parts(numbers)
        fits = -jnp.sum(((answer[None] - means) / spreads) ** 2 / 2 + jnp.log(spreads / _LEAST_SPREAD), axis=1)
        # The gradient of a narrow normal would drown those of the choices, so each is scaled by its spread.
        scale = jax.lax.stop_gradient(jnp.minimum(jnp.exp(jnp.mean(jnp.log(spreads[jnp.argmax(fits)]))), 1))
        self.losses[name] = jnp.where(counts, -scale * jax.nn.logsumexp(jax.nn.log_softmax(logits) + fits), 0)
        return answer


def _parts(numbers: Float[Array, "parts 2*size+1"]) -> tuple[Array, Array, Array]:
    means, raw = jnp.split(numbers[:, 1:], 2, axis=1)
    return numbers[:, 0], means, _LEAST_SPREAD + jax.nn.softplus(raw)
