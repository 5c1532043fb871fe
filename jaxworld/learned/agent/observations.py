"""Calls a user's observation function and checks its result, and resizes and stacks observations."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.ops.trees import named_leaves, strong_array
from jaxworld.rollouts.user_functions import report_failures

# The path, the shape and the dtype of each array of an observation, in flattening order
ObservationSpec = tuple[tuple[str, tuple[int, ...], str], ...]


def call_observer(observer: UserCode, world: Any, state: Any, player: Any) -> Any:
    """Returns the result of a user's `observe` as a pytree of arrays. It gets `player` only if there are several."""
    function = observer.require("observe")
    what = f"the observation function {observer.name}"
    arguments = (world, state) if world.players == 1 else (world, state, player)
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        wanted = "(world, state)" if world.players == 1 else "(world, state, player) in a world with several players"
        raise JaxworldValueError(f"{what} must take {wanted}") from None

    with report_failures(what):
        try:
            observation = function(*arguments)
        except JaxworldError as error:
            raise error.with_prefix(what) from error
    if not any(np.size(leaf) for leaf in jax.tree.leaves(observation)):
        raise JaxworldValueError(f"{what} must return an array or a pytree of arrays, not {observation!r:.60}")
    for path, leaf in named_leaves(observation).items():
        dtype = np.dtype(type(leaf)) if isinstance(leaf, int | float) else getattr(leaf, "dtype", np.dtype(object))
        if not any(jnp.issubdtype(dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating)):
            found = getattr(leaf, "dtype", type(leaf).__name__)
            raise JaxworldValueError(f"{what} must return real numbers, but {path or 'its result'} is a {found}")
    return jax.tree.map(strong_array, observation)


def observation_spec(observation: Any) -> ObservationSpec:
    """Returns the spec of an observation, whose leaves may be arrays or their shapes."""
    spec = []
    for path, leaf in named_leaves(observation).items():
        array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        spec.append((path, tuple(array.shape), str(dtype)))
    return tuple(spec)


def describe_spec(spec: ObservationSpec) -> str:
    """Puts a spec into words, such as "depth: float32[32, 48], health: float32[]"."""
    return ", ".join(f"{path}: " * bool(path) + f"{dtype}{list(shape)}" for path, shape, dtype in spec) or "nothing"


def average_frame(frame: UInt8[Any, "height width 3"], resolution: tuple[int, int]) -> UInt8[Any, "rows columns 3"]:
    """Resizes a JAX or NumPy frame, so that each new pixel is the mean of the area that it covers."""
    height, width, _ = frame.shape
    rows = _area_weights(resolution[0], height) @ frame.reshape(height, -1).astype(np.float32)
    resized = _area_weights(resolution[1], width)[None] @ rows.reshape(-1, width, 3)
    return resized.round().astype(np.uint8)


def _area_weights(new_size: int, old_size: int) -> Float[np.ndarray, "new_size old_size"]:
    edges = np.linspace(0, old_size, new_size + 1)[:, None]
    covered = np.clip(edges - np.arange(old_size), 0, 1)  # the part of each old pixel that lies before each edge
    return (np.diff(covered, axis=0) * new_size / old_size).astype(np.float32)


def push_frame(stack: Any, observation: Any, is_first: Bool[Array, ""]) -> Any:
    """Adds an observation to a stack of the latest ones, in which each array has a leading axis, oldest first.

    An episode's first observation fills the whole stack, as in Gymnasium's `FrameStackObservation`.
    """

    def push(frames: Array, newest: Array) -> Array:
        return jnp.where(is_first, newest[None], jnp.concatenate([frames[1:], newest[None]]))

    return jax.tree.map(push, stack, observation)
