"""Holds a simulated state to a recorded one, while what the recording lacks runs on by the world's own rules."""

from collections.abc import Mapping
from typing import Any

from jaxworld.core.state import State
from jaxworld.core.trees import is_under
from jaxworld.storage.recordings.recording import Recording
from jaxworld.storage.recordings.states import states_of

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
