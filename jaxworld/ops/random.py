"""Random numbers from an integer hash. On a CPU, one call of `jax.random` costs more than a small stage's tick."""

import math
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

_GOLDEN_RATIO = 0x9E3779B9  # 2**32 divided by it, which spreads consecutive counters evenly


class HashRng(NamedTuple):
    """A stateless, counter-based random number generator.

    Each draw is named by a `site` string. Draws with different names are independent, and the same name gives the same
    numbers again, so adding a draw disturbs no other.
    """

    seed: UInt32[Array, ""]  # the seed

    @classmethod
    def from_key(cls, key: PRNGKeyArray) -> "HashRng":
        """Returns a generator that is seeded from a JAX key."""
        return cls(jax.random.key_data(key)[-1])

    def fold_in(self, site: str | Array) -> "HashRng":
        """Returns an independent generator for a name or an integer, as `jax.random.fold_in` does."""
        salt = zlib.crc32(site.encode()) if isinstance(site, str) else site
        return HashRng(hash32(self.seed ^ jnp.asarray(salt, jnp.uint32)))

    def uniform(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draws from the uniform distribution on [0, 1), with 24 bits each."""
        counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) * jnp.uint32(_GOLDEN_RATIO)
        return (hash32(self.fold_in(site).seed + counters) >> 8).astype(jnp.int32) / 2**24

    def triangular(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draws from the triangular distribution on (-1, 1), whose mode is 0."""
        return self.uniform(f"{site}+", shape) - self.uniform(f"{site}-", shape)


def hash32(word: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Returns a cheap integer hash, in which every input bit affects every output bit."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * jnp.uint32(0x846CA68B)
    return word ^ (word >> 16)
