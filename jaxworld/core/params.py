"""Reads and writes the tunable leaves of a world's components, under names such as "movement/friction"."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxworld.core.traced_errors import nan_where, raise_if
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.ops.trees import is_float, is_under, named_leaves

# A parameter that is only compared would hide a traced NaN. These enter every step's arithmetic, so they carry it.
_NAN_CARRIERS = ("outcome/living_reward", "movement/friction")


def read_params(components: Mapping[str, Any]) -> dict[str, Array]:
    """Returns the parameters of all components, each under its component's name."""
    params: dict[str, Array] = {}
    for owner, component in components.items():
        leaves = jax.tree.leaves(component)
        for name, index in _leaf_indices(owner, component).items():
            params[name] = jnp.asarray(leaves[index])
    return params


def write_params(components: Mapping[str, Any], updates: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the components with some parameters replaced."""
    values = _validate_updates(read_params(components), updates)
    return {owner: _write_component(owner, component, values) for owner, component in components.items()}


def _leaf_indices(owner: str, component: Any) -> dict[str, int]:
    """Returns the index of each parameter among the component's leaves."""
    tunable = getattr(component, "tunable", None)
    prefix = "rules" if owner == "numbers" else owner  # `World.numbers` holds the constants of the rules
    return {
        f"{prefix}/{name}": index
        for index, (name, leaf) in enumerate(named_leaves(component, "/").items())
        if is_float(leaf) and (tunable is None or is_under(name, tunable, "/"))
    }


def _validate_updates(current: dict[str, Array], updates: Mapping[str, Any]) -> dict[str, Array]:
    """Returns the updates under their exact names, with the shapes and dtypes of the current values."""
    values = {}
    traced_nans: list[Bool[Array, ""]] = []
    for key, value in updates.items():
        name = match_name(key, current, "parameter")
        array = _as_param(name, value, current[name])
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            traced_nans.append(jnp.any(jnp.isnan(array)))
        elif np.isnan(np.asarray(value, float)).any():
            raise JaxworldValueError(f"parameter {name!r} is NaN")
        values[name] = jnp.broadcast_to(array, current[name].shape)

    if traced_nans:
        has_nan = jnp.any(jnp.stack(traced_nans))
        raise_if(has_nan, lambda: f"one of the parameters {join_names(updates)} is NaN in the batch")
        for name in _NAN_CARRIERS:
            if name in current:
                values[name] = nan_where(has_nan, values.get(name, current[name]))
    return values


def _as_param(name: str, value: Any, current: Array) -> Array:
    try:
        array = jnp.asarray(value, current.dtype)
    except (TypeError, ValueError) as error:
        raise JaxworldValueError(f"parameter {name!r} must be a number or an array, not {value!r}") from error
    if array.shape not in ((), current.shape):
        raise JaxworldValueError(
            f"parameter {name!r} has shape {current.shape}, not {array.shape}. "
            "To vary it over a batch, call with_params under jax.vmap."
        )
    return array


def _write_component(owner: str, component: Any, values: dict[str, Array]) -> Any:
    leaves, structure = jax.tree.flatten(component)
    changed = []
    for name, index in _leaf_indices(owner, component).items():
        if name in values:
            leaves[index] = values[name]
            changed.append(name.partition("/")[2])
    component = jax.tree.unflatten(structure, leaves)
    if changed and hasattr(component, "derived"):
        return component.derived(changed)
    return component
