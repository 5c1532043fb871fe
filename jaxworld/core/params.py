"""The tunable leaves of a world's parts, under stable names."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxworld.core.traced_errors import nan_where, refuse_where
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.ops.trees import is_float, is_under, named_leaves

_ADDED_UP = ("outcome/living_reward", "movement/friction")


def _tunables(owner: str, part: Any) -> dict[str, int]:
    """Where each tunable lies among the part's leaves. The world's numbers go under the rules' name."""
    declared = getattr(part, "tunable", None)
    owner = "rules" if owner == "numbers" else owner
    return {
        f"{owner}/{name}": place
        for place, (name, leaf) in enumerate(named_leaves(part, "/").items())
        if is_float(leaf) and (declared is None or is_under(name, declared, "/"))
    }


def read_params(parts: Mapping[str, Any]) -> dict[str, Array]:
    params: dict[str, Array] = {}
    for owner, part in parts.items():
        leaves = jax.tree.leaves(part)
        params |= {name: jnp.asarray(leaves[place]) for name, place in _tunables(owner, part).items()}
    return params


def write_params(parts: Mapping[str, Any], some: Mapping[str, Any]) -> dict[str, Any]:
    known = read_params(parts)
    values, flags = {}, []
    for given, value in some.items():
        name = match_name(given, known, "parameter")
        try:
            array = jnp.asarray(value, known[name].dtype)
        except (TypeError, ValueError) as error:
            raise JaxworldValueError(f"parameter {name!r} must be a number or an array, not {value!r}") from error
        if array.shape not in ((), known[name].shape):
            raise JaxworldValueError(
                f"parameter {name!r} has shape {known[name].shape}, not {array.shape}. "
                "To vary it over a batch, call with_params under jax.vmap."
            )
        if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(value)):
            flags.append(jnp.any(jnp.isnan(array)))
        elif np.isnan(np.asarray(value, float)).any():
            raise JaxworldValueError(f"parameter {name!r} is NaN")
        values[name] = jnp.broadcast_to(array, known[name].shape)
    if flags:
        has_nan = jnp.any(jnp.stack(flags))
        refuse_where(has_nan, lambda: f"one of the parameters {listing(some)} is NaN in the batch")
        # A comparison would swallow the NaN, so it is passed on to what every step adds up.
        values |= {name: nan_where(has_nan, values.get(name, known[name])) for name in _ADDED_UP if name in known}
    changed = {}
    for owner, part in parts.items():
        leaves, structure = jax.tree.flatten(part)
        written = {name: place for name, place in _tunables(owner, part).items() if name in values}
        for name, place in written.items():
            leaves[place] = values[name]
        changed[owner] = jax.tree.unflatten(structure, leaves)
        if written and hasattr(part, "derived"):
            changed[owner] = changed[owner].derived([name.partition("/")[2] for name in written])
    return changed
