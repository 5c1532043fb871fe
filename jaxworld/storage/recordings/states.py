"""Converts `State`s and `Action`s to the fields of a recording, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.keys import is_key, unwrap_key
from jaxworld.core.action import INTEGER_FIELDS, OPTIONAL_FIELDS, Action
from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_under, named_leaves
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording

# Every recording with actions has these. It has the optional fields only if its actions had them.
ACTION_FIELDS = tuple(field.name for field in dataclasses.fields(Action) if field.name not in OPTIONAL_FIELDS)

_STANDARD_NAMES = {"state/reward": "reward", "state/terminated": "is_terminal"}  # these are stored under both
_FILLED_IN_GROUPS = ("state/entities/attributes", "state/variables", "state/key")  # by a source that cannot see them


def fields_of(states: State, actions: Action | None = None) -> Fields:
    """Converts a trajectory to an episode that `Recorder.add` takes.

    Args:
        states: The states, with time first.
        actions: The action taken in each state. Each field is None, a scalar, or has shape `[T]` or `[T, players]`.

    Returns:
        NumPy arrays named `state/...`, `reward`, `is_terminal` and, with `actions`, `action/...`. Every action field
        has shape `[T, players]`.

    Raises:
        ValueError: The shape of an action field does not fit the states.
    """
    fields = {f"state/{name}": np.asarray(unwrap_key(leaf)) for name, leaf in named_leaves(states, "/").items()}
    fields |= {standard: fields[name] for name, standard in _STANDARD_NAMES.items()}
    if actions is None:
        return fields
    shape = fields["reward"].shape  # [T, players]
    for name, value in vars(actions).items():
        if value is None and name in OPTIONAL_FIELDS:
            continue
        array = np.asarray(0 if value is None else value, np.int32 if name in INTEGER_FIELDS else np.float32)
        if array.shape not in ((), shape[:-1], shape):
            raise JaxworldValueError(
                f"Action.{name} has shape {array.shape}, and these states need {shape[:-1]} or {shape}"
            )
        if array.shape != shape:
            array = array[..., None]
        fields[f"action/{name}"] = np.broadcast_to(array, shape).copy()
    return fields


def states_of(fields: Mapping[str, Any], like: State) -> State:
    """Builds states from recorded fields. It works under `jit`.

    Args:
        fields: One row, an episode or a batch of windows. Fields that the world lacks are ignored.
        like: One unbatched state of the world. It supplies whatever was not recorded.

    Returns:
        States with the same leading axes as the fields.

    Raises:
        ValueError: The fields hold no state, or they were recorded in a world with other shapes.
    """
    defaults = {f"state/{name}": leaf for name, leaf in named_leaves(like, "/").items()}
    recorded = {name: fields[standard] for name, standard in _STANDARD_NAMES.items() if standard in fields}
    recorded |= {name: fields[name] for name in defaults if name in fields}
    if not recorded:
        raise JaxworldValueError("these fields hold no state: none is named state/...")
    key_names = {name for name, leaf in defaults.items() if is_key(leaf)}
    for name in key_names & recorded.keys():
        recorded[name] = jax.random.wrap_key_data(jnp.asarray(recorded[name]))

    # The leaf of lowest rank shows the leading axes most reliably.
    reference = min(recorded, key=lambda name: jnp.ndim(defaults[name]))
    batch_rank = max(recorded[reference].ndim - jnp.ndim(defaults[reference]), 0)
    batch_shape = recorded[reference].shape[:batch_rank]

    def build_leaf(name: str, default: Any) -> jax.Array:
        shape = (*batch_shape, *jnp.shape(default))
        if name not in recorded:
            return jnp.broadcast_to(default, shape)
        value = recorded[name]
        if value.shape != shape:
            raise JaxworldValueError(
                f"{name} has shape {value.shape}, and this world needs {shape}. It was recorded in another world."
            )
        return value if name in key_names else jnp.asarray(value, default.dtype)

    leaves = [build_leaf(name, default) for name, default in defaults.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def actions_of(fields: Mapping[str, Any]) -> Action:
    """Builds actions from recorded fields.

    Args:
        fields: One row, an episode or a batch of windows.

    Returns:
        An `Action` of the `action/...` arrays. A field that was not recorded is None, which means 0.
    """
    return Action(**{name: fields.get(f"action/{name}") for name in (*ACTION_FIELDS, *OPTIONAL_FIELDS)})


def teacher_forced_fields(recording: Recording) -> list[str]:
    """Lists the fields of a recording that teacher forcing may copy into a simulated state.

    Args:
        recording: The recording.

    Returns:
        The names of the state and reward fields. It leaves out the stages' memory, which is their own, and attributes,
        variables and keys that the source only filled in.
    """
    return [
        name
        for name in recording.fields
        if is_under(name, ("state", "reward"), "/")
        and not is_under(name, ("state/memory",), "/")
        and (name in recording.observed or not is_under(name, _FILLED_IN_GROUPS, "/"))
    ]


def teacher_force(state: State, row: Mapping[str, Any]) -> State:
    """Applies teacher forcing: overwrites a simulated state with one recorded row.

    Args:
        state: The simulated state. It keeps whatever the row lacks.
        row: One row of recorded fields.

    Returns:
        The new state. It is never truncated, since the recording's time limit is no reason to stop simulating.
    """
    return states_of(row, state).replace(truncated=state.truncated & False)
