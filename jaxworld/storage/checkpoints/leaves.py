"""Arrays on their way to the host and back, with all that makes JAX treat them as before."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxworld.backend.keys import is_key
from jaxworld.errors import JaxworldValueError

Node = Any  # a piece of the manifest's JSON

ARRAYS = (jax.Array, np.ndarray, np.generic)
NUMBERS = {bool: jnp.bool_, int: jnp.integer, float: jnp.floating, complex: jnp.complexfloating}


def dtype_name(leaf: Any) -> str:
    return leaf.dtype.str if not is_key(leaf) and leaf.dtype.kind in "SU" else str(leaf.dtype)


def pack_array(leaf: Any, place: str) -> tuple[Node, Any]:
    """The manifest's entry for an array, and the array to `fetch`."""
    if isinstance(leaf, jax.core.Tracer):
        raise JaxworldValueError(f"{place} is being traced. Call save outside jit, vmap and grad.")
    form = "jax" if isinstance(leaf, jax.Array) else "numpy" if isinstance(leaf, np.ndarray) else "numpy scalar"
    node: Node = {"kind": "array", "form": form, "shape": list(leaf.shape), "dtype": dtype_name(leaf)}
    if form == "jax":
        if leaf.is_deleted():
            raise JaxworldValueError(f"{place} was deleted, as happens to an argument that is donated to jit")
        if is_key(leaf):
            impl, leaf = jax.random.key_impl(leaf), jax.random.key_data(leaf)
            if not isinstance(impl, str):
                raise JaxworldValueError(
                    f"{place} is a key of a custom generator. Save jax.random.key_data(key) instead."
                )
            node["key"] = {"impl": impl, "shape": list(leaf.shape)}
        elif leaf.weak_type:
            node["weak"] = True
        if is_spread(leaf) and len({device.process_index for device in leaf.devices()}) < jax.process_count():
            raise JaxworldValueError(f"{place} is spread over some of the processes. It must be on one, or on all.")
    elif leaf.dtype.hasobject or leaf.dtype.names or isinstance(leaf, np.ma.MaskedArray):
        raise JaxworldValueError(
            f"{place} is an array of objects, records or masked values. Save plain arrays instead."
        )
    return node, leaf


def is_spread(leaf: Any) -> bool:
    """Whether other processes hold parts or copies of an array."""
    return isinstance(leaf, jax.Array) and not leaf.is_fully_addressable


def fetch(leaf: Any) -> np.ndarray:
    """The data to store. Every process must ask for an array that is spread."""
    if is_spread(leaf) and not leaf.is_fully_replicated:
        leaf = multihost_utils.process_allgather(leaf, tiled=True)
    data = np.asarray(leaf, order="C")
    return data if _is_standard(data.dtype) else data.reshape(-1).view(np.uint8)


def _is_standard(dtype: np.dtype) -> bool:
    """Whether Orbax stores this dtype as it is. Any other goes as bytes."""
    return dtype.isnative and dtype.char in "?bhilqBHILQefdFD"


def unpack_array(node: Node, arrays: dict[str, np.ndarray]) -> np.ndarray:
    shape, dtype = (node["key"]["shape"], "uint32") if "key" in node else (node["shape"], node["dtype"])
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    data = arrays[node["data"]]
    return (
        data.astype(dtype, casting="equiv", copy=False) if _is_standard(np.dtype(dtype)) else data.view(dtype)
    ).reshape(shape)


def restore_array(node: Node, data: np.ndarray, like: Any, place: str) -> Any:
    """The array in the form and on the devices of `like`, or else as it was saved, on the default device."""
    form, sharding = node["form"], None
    if isinstance(like, jax.Array):
        # An array that was never placed must stay free to join others on any device.
        form, sharding = "jax", like.sharding if getattr(like, "committed", False) else None
    elif isinstance(like, jax.ShapeDtypeStruct) and like.sharding is not None:
        form, sharding = "jax", like.sharding
    elif isinstance(like, np.ndarray) and "key" not in node:
        form = "numpy"
    if form != "jax":
        return data if form == "numpy" else data[()]
    if jax.dtypes.canonicalize_dtype(data.dtype) != data.dtype:
        raise JaxworldValueError(f"{place} is {data.dtype}, which JAX would round. Turn on jax_enable_x64 to load it.")
    if sharding is None:
        array = jnp.asarray(data)
    else:
        try:
            array = jax.make_array_from_callback(data.shape, sharding, data.__getitem__, data.dtype)
        except ValueError as error:
            raise JaxworldValueError(f"{place} cannot take the sharding of `like`: {error}") from error
    if "key" in node:
        return jax.random.wrap_key_data(array, impl=node["key"]["impl"])
    return _weaken(array) if node.get("weak") and sharding is None else array


def _weaken(array: jax.Array) -> jax.Array:
    """Weak types promote differently, so losing one could change the future and would compile again."""
    weak = jnp.full(array.shape, array.dtype.type(0).item())
    return weak.at[...].set(array) if weak.dtype == array.dtype else array
