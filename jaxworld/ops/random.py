"""Chance from a hash. On a CPU, each call of `jax.random` costs more than a small stage's whole tick."""

import math
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


class HashRng(NamedTuple):
    word: UInt32[Array, ""]

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "HashRng":
        return cls(jax.random.key_data(key)[-1])

    def fork(self, site: str | Array) -> "HashRng":
        salt = zlib.crc32(site.encode()) if isinstance(site, str) else site
        return HashRng(hash32(self.word ^ jnp.asarray(salt, jnp.uint32)))

    def uniform(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """In [0, 1). Each site draws apart from every other."""
        places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) * jnp.uint32(0x9E3779B9)
        return (hash32(self.fork(site).word + places) >> 8).astype(jnp.int32) / 2**24

    def swing(self, site: str, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
        """In (-1, 1), and likeliest at 0."""
        return self.uniform(f"{site}+", shape) - self.uniform(f"{site}-", shape)


def hash32(word: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """A cheap integer hash in which every input bit reaches every output bit."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * jnp.uint32(0x846CA68B)
    return word ^ (word >> 16)
