"""States and actions as the fields of a recording, and back.

MERGED: Holds a simulated state to a recorded one, while what the recording lacks runs on by the world's own rules."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.keys import is_key, without_key
from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.trees import is_under, named_leaves
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording

ACTION_FIELDS = tuple(field.name for field in dataclasses.fields(Action))

_ALSO_AS = {"state/reward": "reward", "state/terminated": "is_terminal"}


def fields_of(states: State, actions: Action | None = None) -> Fields:
    """`state/...`, `reward`, `is_terminal` and `action/...`, from states and actions with time first.

    An action's field is None, a scalar, or has shape [T] or [T, players]. All become [T, players].
    """
    fields = {f"state/{name}": np.asarray(without_key(leaf)) for name, leaf in named_leaves(states, "/").items()}
    fields |= {short: fields[name] for name, short in _ALSO_AS.items()}
    shape = fields["reward"].shape
    for name in ACTION_FIELDS if actions is not None else ():
        value = getattr(actions, name)
        array = np.asarray(0 if value is None else value, np.int32 if name == "weapon" else np.float32)
        if array.shape not in ((), shape[:-1], shape):
            raise JaxworldValueError(
                f"Action.{name} has shape {array.shape}, and these states need {shape[:-1]} or {shape}"
            )
        fields[f"action/{name}"] = np.broadcast_to(array if array.shape == shape else array[..., None], shape).copy()
    return fields


def states_of(fields: Mapping[str, Any], like: State) -> State:
    """States with the fields' leading axes. `like` is one state of the world, and gives what was not recorded.

    Recorded fields that the world lacks are left out. It works under `jit`.
    """
    leaves = {f"state/{name}": leaf for name, leaf in named_leaves(like, "/").items()}
    found = {name: fields[short] for name, short in _ALSO_AS.items() if short in fields}
    found |= {name: fields[name] for name in leaves if name in fields}
    if not found:
        raise JaxworldValueError("these fields hold no state: none is named state/...")
    keys = {name for name, leaf in leaves.items() if is_key(leaf)}
    found |= {name: jax.random.wrap_key_data(jnp.asarray(found[name])) for name in keys & found.keys()}
    first = min(found, key=lambda name: jnp.ndim(leaves[name]))
    lead = found[first].shape[: max(found[first].ndim - jnp.ndim(leaves[first]), 0)]

    def filled(name: str, leaf: Any) -> jax.Array:
        shape = (*lead, *jnp.shape(leaf))
        if name not in found:
            return jnp.broadcast_to(leaf, shape)
        if found[name].shape != shape:
            raise JaxworldValueError(
                f"{name} has shape {found[name].shape}, and this world needs {shape}. It was recorded in another world."
            )
        return found[name] if name in keys else jnp.asarray(found[name], leaf.dtype)

    return jax.tree.unflatten(jax.tree.structure(like), [filled(*named) for named in leaves.items()])


def actions_of(fields: Mapping[str, Any]) -> Action:
    """A field that was not recorded is None, which means 0."""
    return Action(**{name: fields.get(f"action/{name}") for name in ACTION_FIELDS})


_HIDDEN = (
    "state/entities/attributes",
    "state/variables",
    "state/key",
)  # a source that does not see these fills them in


def followed_fields(recording: Recording) -> list[str]:
    """The fields of a state that a world can be held to. A stage's memory is its own."""
    return [
        name
        for name in recording.fields
        if is_under(name, ("state", "reward"), "/")
        and not is_under(name, ("state/memory",), "/")
        and (name in recording.observed or not is_under(name, _HIDDEN, "/"))
    ]


def held_to(state: State, row: Mapping[str, Any]) -> State:
    """A recording's own time limit is no reason to stop."""
    return states_of(row, state).replace(truncated=state.truncated & False)
