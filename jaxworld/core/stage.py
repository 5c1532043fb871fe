"""The stage contract: what a stage must have, what it may have, and the checks of its declarations."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.registry import stored_name
from jaxworld.core.state import Entities, State
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.ops.trees import is_pytree
from jaxworld.validation import as_count

if TYPE_CHECKING:
    from jaxworld.core.world import World

RULE_BASED = "rule-based"

_ENTITY_FIELDS = tuple(field.name for field in dataclasses.fields(Entities))
_STATE_PATHS = (*(field.name for field in dataclasses.fields(State)), *(f"entities.{name}" for name in _ENTITY_FIELDS))
# What follows one of these prefixes depends on the world.
_OPEN_PREFIXES = ("entities.attributes.", "variables.", "memory.", "events.", "terrain.")
_EVENT_DTYPES = {bool: bool, int: jnp.int32, float: float}


class Stage(Protocol):
    """One part of a step: a callable pytree that maps a state to the next.

    A stage needs only `writes` and `__call__`:

    ```python
    class Wind(struct.PyTreeNode):
        strength: jax.Array

        attributes = {"exposure": 1.0}
        reads = ("entities.attributes.exposure",)
        writes = ("entities.velocity",)

        def __call__(self, world, state, action, key):
            entities = state.entities
            push = self.strength * entities.attributes["exposure"]
            return state.replace(entities=entities.replace(velocity=entities.velocity.at[:, 0].add(push)))
    ```

    These members are optional:

    - `reads`: the attributes, events and variables that the stage uses without writing them, as paths such as
      "entities.attributes.hurt", "events.died" and "variables.score". It may name some that a world lacks. If it is
      declared, `check_stage` verifies that the stage uses no others.
    - `attributes`: a mapping from the names of new attributes to their initial values, each a number or an array with
      one entry per kind. `World.with_stage` adds them to every entity, as floats. Several stages may declare the same
      attribute; the last to run gives the initial value.
    - `events`: a mapping from the names of new events to `bool`, `int` or `float`. `World.with_stage` adds each to
      `state.events`, with one entry per entity slot. It is zero when a tick begins, so only later stages see it.
    - `weights`: a field of this name marks the stage as learned, for `World.dynamics`.
    - `init(world, state)`: returns the stage's initial memory, which is kept in `state.memory` under the stage's name.
    - A keyword parameter `stage_name` of `__call__`: receives the name under which the world runs the stage. A stage
      that uses `state.memory[stage_name]` and declares `writes = ("memory",)` works under any name.
    - `bind(world)`: returns the stage as it fits that world, for one that refers to kinds or attributes by name.
      `World.with_stage` calls it.
    - `period`: the stage runs on every n-th tick only.
    - `tunable`: the fields that appear in `world.params`. By default, all float fields do.
    - `slots`: a promise that the stage changes only this many of the first entity slots.
    """

    @property
    def writes(self) -> tuple[str, ...]:
        """The paths of the fields that the stage may change, such as "entities.velocity" or "reward".

        A path covers everything below it. After a stage that writes "entities.position", the core derives `cell` and
        `floor` again, unless the stage also lists "entities.cell".
        """

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        """Advances the stage's part of the state by one tick.

        Args:
            world: The world that runs the stage.
            state: The state as the previous stage left it.
            action: The input of the players and the bots. Every field has shape `[world.seats]`.
            key: A random key for this stage and this tick.

        Returns:
            A state with the same structure, shapes and dtypes.
        """


def name_keyword(stage: Any, name: str) -> dict[str, Any]:
    """Returns the keyword arguments that tell a stage its name: `stage_name` if it has that parameter, else none."""
    if "stage_name" in inspect.signature(stage).parameters:
        return {"stage_name": name}
    return {}


def declared_attributes(stages: Mapping[str, Stage]) -> dict[str, Any]:
    """Returns the initial value of each attribute that one of the stages lists in its `attributes`."""
    declared: dict[str, Any] = {}
    for stage in stages.values():
        declared.update(getattr(stage, "attributes", {}))
    return declared


def declared_events(stages: Mapping[str, Stage]) -> dict[str, np.dtype]:
    """Returns the dtype of each event that one of the stages lists in its `events`."""
    declared = {}
    for stage in stages.values():
        for name, event_type in getattr(stage, "events", {}).items():
            declared[name] = jnp.result_type(_EVENT_DTYPES[event_type])
    return declared


def describe_dynamics(stages: Mapping[str, Stage]) -> str:
    """Returns "rule-based", "learned", "partly learned" or "custom", as `World.dynamics` defines them."""
    are_learned = [_is_learned(stage) for stage in stages.values()]
    if any(are_learned):
        return "learned" if all(are_learned) else "partly learned"
    are_built_in = [stored_name(type(stage)) is not None for stage in stages.values()]
    return RULE_BASED if all(are_built_in) else "custom"


def _is_learned(stage: Stage) -> bool:
    return hasattr(stage, "weights") or type(stage).__module__.startswith("jaxworld.learned.")


def check_declarations(world: World, name: str, stage: Any) -> None:
    """Raises unless `stage` is a callable pytree whose declarations are well formed. It does not call the stage."""
    if not callable(stage) or not is_pytree(stage):
        raise JaxworldValueError(
            f"stage {name!r} must be a callable pytree, such as a flax.struct.dataclass with "
            f"__call__(self, world, state, action, key), not {type(stage).__name__}"
        )
    _check_paths(name, "writes", getattr(stage, "writes", None), example="entities.velocity")
    _check_paths(name, "reads", getattr(stage, "reads", ()), example="events.died")
    _check_attributes(world, name, getattr(stage, "attributes", {}))
    _check_events(world, name, getattr(stage, "events", {}))
    period = getattr(stage, "period", 1)
    if isinstance(period, numbers.Number):
        as_count(period, f"the period of stage {name!r}")


def _check_paths(name: str, member: str, declared: Any, example: str) -> None:
    if not isinstance(declared, tuple | list):
        raise JaxworldValueError(f'stage {name!r} must declare a tuple of what it {member}: {member} = ("{example}",)')
    for path in map(str, declared):
        if path not in _STATE_PATHS and not path.startswith(_OPEN_PREFIXES):
            raise JaxworldValueError(
                f"stage {name!r} {member} {path!r}, which is no field. {suggest_name(path, _STATE_PATHS)}"
            )


def _check_attributes(world: World, name: str, attributes: Any) -> None:
    if not isinstance(attributes, Mapping) or not all(isinstance(key, str) for key in attributes):
        raise JaxworldValueError(
            f'stage {name!r} must declare a mapping from names to initial values: attributes = {{"charge": 0.0}}'
        )
    built_in = world.kinds.attributes.keys() - declared_attributes(world.stages).keys()
    for attribute, initial in attributes.items():
        if attribute in built_in or attribute in _ENTITY_FIELDS:
            raise JaxworldValueError(
                f"stage {name!r} adds the attribute {attribute!r}, but the entities of {world.name} already have that "
                "name. Choose another, or leave it out of `attributes` to use theirs."
            )
        is_numeric = isinstance(initial, numbers.Real | np.bool_ | np.ndarray | jax.Array)
        if not is_numeric or np.shape(initial) not in ((), (len(world.kinds.names),)):
            raise JaxworldValueError(
                f"stage {name!r} must give the attribute {attribute!r} a number as its initial value, or an array with "
                f"one for each of the {len(world.kinds.names)} kinds, not {initial!r:.60}"
            )


def _check_events(world: World, name: str, events: Any) -> None:
    if not isinstance(events, Mapping) or not all(isinstance(key, str) for key in events):
        raise JaxworldValueError(
            f'stage {name!r} must declare a mapping from names to types: events = {{"bitten": bool}}'
        )
    built_in = [event for event, _, _ in world.spawner.events]
    other_stages = {other: stage for other, stage in world.stages.items() if other.casefold() != name.casefold()}
    shared = declared_events(other_stages)
    for event, event_type in events.items():
        if event in built_in:
            raise JaxworldValueError(
                f"stage {name!r} adds the event {event!r}, but {world.name} already has one of that name. "
                "Choose another, or leave it out of `events` to use that one."
            )
        if not any(event_type is known for known in _EVENT_DTYPES):
            raise JaxworldValueError(
                f"stage {name!r} must give the event {event!r} the type bool, int or float, not {event_type!r:.60}"
            )
        if event in shared and shared[event] != jnp.result_type(_EVENT_DTYPES[event_type]):
            raise JaxworldValueError(
                f"stage {name!r} declares the event {event!r} as {event_type.__name__}, and another stage declares it "
                f"as {shared[event]}"
            )
