"""Moves array leaves to the host and back, keeping their dtypes, weak types and PRNG implementations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxworld.backend.keys import is_key
from jaxworld.errors import JaxworldValueError

Node = Any  # the manifest's JSON for one subtree

ARRAY_TYPES = (jax.Array, np.ndarray, np.generic)
NUMBER_DTYPES = {bool: jnp.bool_, int: jnp.integer, float: jnp.floating, complex: jnp.complexfloating}


def dtype_name(leaf: Any) -> str:
    """Returns the name of an array's dtype, as the manifest stores it."""
    is_text = not is_key(leaf) and leaf.dtype.kind in "SU"
    return leaf.dtype.str if is_text else str(leaf.dtype)


def is_multi_host(leaf: Any) -> bool:
    """Returns whether other processes hold shards or replicas of an array."""
    return isinstance(leaf, jax.Array) and not leaf.is_fully_addressable


def pack_array(leaf: Any, path: str) -> tuple[Node, Any]:
    """Returns an array's manifest node, and the array to pass to `to_host`. `path` names it in error messages."""
    if isinstance(leaf, jax.core.Tracer):
        raise JaxworldValueError(f"{path} is being traced. Call save outside jit, vmap and grad.")
    if isinstance(leaf, jax.Array):
        return _pack_jax_array(leaf, path)
    if leaf.dtype.hasobject or leaf.dtype.names or isinstance(leaf, np.ma.MaskedArray):
        raise JaxworldValueError(f"{path} is an array of objects, records or masked values. Save plain arrays instead.")
    return _array_node(leaf, "numpy" if isinstance(leaf, np.ndarray) else "numpy scalar"), leaf


def to_host(leaf: Any) -> np.ndarray:
    """Returns the data to store. For a multi-host array this is a collective, so every process must call it."""
    if is_multi_host(leaf) and not leaf.is_fully_replicated:
        leaf = multihost_utils.process_allgather(leaf, tiled=True)
    data = np.asarray(leaf, order="C")
    return data if _orbax_supports(data.dtype) else data.reshape(-1).view(np.uint8)


def unpack_array(node: Node, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Returns a node's stored data with its saved shape and dtype. A PRNG key stays raw key data."""
    if "key" in node:
        shape = node["key"]["shape"]
        dtype = "uint32"
    else:
        shape = node["shape"]
        dtype = node["dtype"]
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    data = arrays[node["data"]]
    if _orbax_supports(np.dtype(dtype)):
        return data.astype(dtype, casting="equiv", copy=False).reshape(shape)
    return data.view(dtype).reshape(shape)


def restore_array(node: Node, data: np.ndarray, like: Any, path: str) -> Any:
    """Makes unpacked data a JAX or NumPy array like the template. Without one, it is of the type that was saved."""
    form = node["form"]
    sharding = None
    if isinstance(like, jax.Array):
        form = "jax"
        # An uncommitted array must stay uncommitted, so that it can join others on any device.
        sharding = like.sharding if getattr(like, "committed", False) else None
    elif isinstance(like, jax.ShapeDtypeStruct) and like.sharding is not None:
        form = "jax"
        sharding = like.sharding
    elif isinstance(like, np.ndarray) and "key" not in node:
        form = "numpy"
    if form != "jax":
        return data if form == "numpy" else data[()]
    array = _to_device(data, sharding, path)
    if "key" in node:
        return jax.random.wrap_key_data(array, impl=node["key"]["impl"])
    return _make_weakly_typed(array) if node.get("weak") and sharding is None else array


def _array_node(leaf: Any, form: str) -> Node:
    return {"kind": "array", "form": form, "shape": list(leaf.shape), "dtype": dtype_name(leaf)}


def _pack_jax_array(leaf: Any, path: str) -> tuple[Node, jax.Array]:
    node = _array_node(leaf, "jax")
    if leaf.is_deleted():
        raise JaxworldValueError(f"{path} was deleted, as happens to an argument that is donated to jit")
    if is_key(leaf):
        impl = jax.random.key_impl(leaf)
        if not isinstance(impl, str):
            raise JaxworldValueError(f"{path} is a key of a custom generator. Save jax.random.key_data(key) instead.")
        leaf = jax.random.key_data(leaf)
        node["key"] = {"impl": impl, "shape": list(leaf.shape)}
    elif leaf.weak_type:
        node["weak"] = True
    if is_multi_host(leaf) and len({device.process_index for device in leaf.devices()}) < jax.process_count():
        raise JaxworldValueError(f"{path} is spread over some of the processes. It must be on one, or on all.")
    return node, leaf


def _orbax_supports(dtype: np.dtype) -> bool:
    """Returns whether Orbax stores this dtype as it is. Any other is stored as bytes."""
    return dtype.isnative and dtype.char in "?bhilqBHILQefdFD"


def _to_device(data: np.ndarray, sharding: jax.sharding.Sharding | None, path: str) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(data.dtype) != data.dtype:
        raise JaxworldValueError(f"{path} is {data.dtype}, which JAX would round. Turn on jax_enable_x64 to load it.")
    if sharding is None:
        return jnp.asarray(data)
    try:
        return jax.make_array_from_callback(data.shape, sharding, data.__getitem__, data.dtype)
    except ValueError as error:
        raise JaxworldValueError(f"{path} cannot take the sharding of `like`: {error}") from error


def _make_weakly_typed(array: jax.Array) -> jax.Array:
    """Weak types promote differently, so losing one could change later results and would cause a recompilation."""
    weak = jnp.full(array.shape, array.dtype.type(0).item())
    return weak.at[...].set(array) if weak.dtype == array.dtype else array
