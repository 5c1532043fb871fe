"""LoRA: a change of low rank to each matrix of a trained transformer, which can be dropped again."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray

Weights = dict[str, Any]


def first_adapters(weights: Weights, rank: int, key: PRNGKeyArray) -> Weights:
    """They start as no change."""
    kernels = {path[:-1]: leaf.shape for path, leaf in sorted(flatten_dict(weights).items()) if path[-1] == "kernel"}
    adapters = {}
    for number, (path, (inputs, outputs)) in enumerate(kernels.items()):
        adapters[(*path, "down")] = jax.random.normal(jax.random.fold_in(key, number), (inputs, rank)) * inputs**-0.5
        adapters[(*path, "up")] = jnp.zeros((rank, outputs))
    return unflatten_dict(adapters)


def adapted(weights: Weights, adapters: Weights) -> Weights:
    flat, extra = flatten_dict(weights), flatten_dict(adapters)
    for path in {path[:-1] for path in extra}:
        flat[(*path, "kernel")] += extra[(*path, "down")] @ extra[(*path, "up")]
    return unflatten_dict(flat)
