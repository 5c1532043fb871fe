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

    word: UInt32[Array, ""]  # the seed

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "HashRng":
        """Returns a generator that is seeded from a JAX key."""
        return cls(jax.random.key_data(key)[-1])

    def fork(self, site: str | Array) -> "HashRng":
        """Returns an independent generator for a name or an integer, as `jax.random.fold_in` does."""
        salt = zlib.crc32(site.encode()) if isinstance(site, str) else site
        return HashRng(hash32(self.word ^ jnp.asarray(salt, jnp.uint32)))

    def uniform(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draws from the uniform distribution on [0, 1), with 24 bits each."""
        counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) * jnp.uint32(_GOLDEN_RATIO)
        return (hash32(self.fork(site).word + counters) >> 8).astype(jnp.int32) / 2**24

    def swing(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """Draws from the triangular distribution on (-1, 1), whose mode is 0."""
        return self.uniform(f"{site}+", shape) - self.uniform(f"{site}-", shape)


def hash32(word: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Returns a cheap integer hash, in which every input bit affects every output bit."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * jnp.uint32(0x846CA68B)
    return word ^ (word >> 16)
