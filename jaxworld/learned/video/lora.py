"""LoRA: a low-rank update to each weight matrix of a trained transformer, which can be dropped again."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray

Weights = dict[str, Any]  # nested Flax parameters


def init_adapters(weights: Weights, rank: int, key: PRNGKeyArray) -> Weights:
    """Returns a `down` and an `up` matrix for each kernel in `weights`. `up` starts at zero, as no change."""
    shapes = {path[:-1]: leaf.shape for path, leaf in sorted(flatten_dict(weights).items()) if path[-1] == "kernel"}
    adapters = {}
    for index, (layer, (inputs, outputs)) in enumerate(shapes.items()):
        adapters[(*layer, "down")] = jax.random.normal(jax.random.fold_in(key, index), (inputs, rank)) * inputs**-0.5
        adapters[(*layer, "up")] = jnp.zeros((rank, outputs))
    return unflatten_dict(adapters)


def merge_adapters(weights: Weights, adapters: Weights) -> Weights:
    """Returns `weights` with `down @ up` added to each kernel that has an adapter."""
    merged = flatten_dict(weights)
    factors = flatten_dict(adapters)
    for layer in sorted({path[:-1] for path in factors}):
        merged[(*layer, "kernel")] += factors[(*layer, "down")] @ factors[(*layer, "up")]
    return unflatten_dict(merged)
