"""The inspector panel: lists the numbers of a state, and edits them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxworld.core.checks import check_index
from jaxworld.core.kinds import Activity
from jaxworld.core.protocols import MAX_SPEED
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.play.compiled_world import CompiledWorld

_DEGREES_PER_RADIAN = 180 / math.pi
_MAX_ARRAY_ELEMENTS = 16  # a larger attribute or variable is not shown
_MAX_VALUE = 1e9
_MAX_COORDINATE = 1e5
_MAX_PITCH_DEGREES = 89.0


class _Field(NamedTuple):
    """One number that the inspector shows."""

    group: str  # "entity", "attributes", "variables" or "world"
    label: str  # its first word is the name of the array in the state
    array: Any  # the state's leaf that holds it
    indices: tuple[int, ...]
    scale: float = 1.0  # from the state's unit to the page's
    minimum: float = -_MAX_VALUE  # in the page's unit
    maximum: float = _MAX_VALUE

    @property
    def name(self) -> str:
        return f"{self.group}/{self.label}"

    def to_json(self) -> dict[str, Any]:
        value = np.asarray(self.array)[self.indices].item()
        if isinstance(value, float):
            value = f"{round(value * self.scale, 3) + 0:.9g}"  # adding 0 turns -0.0 into 0.0
        elif not isinstance(value, bool):
            value = str(value)
        return {"name": self.name, "group": self.group, "label": self.label, "value": value}


def inspect_state(world: World, state: State, slot: int) -> dict[str, Any]:
    """Returns the inspector's message: the list of entities, and the fields of the one in `slot` and of the world."""
    kinds = np.asarray(state.entities.kind).tolist()
    active = np.asarray(state.entities.active)
    if slot >= len(kinds):
        slot = 0
    listed_slots = sorted({slot, *np.flatnonzero(active).tolist()})
    activity = Activity(int(np.asarray(state.entities.activity)[slot])).name.lower()
    return {
        "slot": slot,
        "entities": [[listed, world.kinds.names[kinds[listed]]] for listed in listed_slots],
        "activity": activity if active[slot] else "gone",
        "fields": [field.to_json() for field in _list_fields(world, state, slot)],
    }


def edit_field(compiled: CompiledWorld, state: State, slot: int, name: str, value: float) -> State:
    """Returns the state with one of the inspector's fields set to `value`, which is in the page's unit.

    A new position puts the entity at rest. A new x or y also puts it on the floor.
    """
    check_index(slot, len(state.entities.id), "entity slot")
    fields = {field.name: field for field in _list_fields(compiled.world, state, slot)}
    field = fields[match_name(name, fields, "field")]
    array = np.array(field.array)
    _check_value(field, array.dtype, value)
    array[field.indices] = value / field.scale
    if field.group != "entity" or field.label not in ("x", "y", "z"):
        return _replace_array(state, field, jax.device_put(array))
    x, y, z = array[slot]
    yaw = np.asarray(state.entities.yaw)[slot]
    moved = compiled.place(state, slot, x, y, z if field.label == "z" else None, yaw)
    if moved is None:
        raise JaxworldValueError(f"there is no room at x = {x:g}, y = {y:g}")
    return moved


def _check_value(field: _Field, dtype: np.dtype, value: float) -> None:
    is_float = dtype.kind == "f"
    minimum = 0.0
    maximum = 1.0
    if dtype.kind != "b":
        limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
        minimum = max(field.minimum, float(limits.min))
        maximum = min(field.maximum, float(limits.max))
    if not minimum <= value <= maximum or (not is_float and value != round(value)):
        noun = "number" if is_float else "whole number"
        raise JaxworldValueError(f"{field.label} must be a {noun} from {minimum:,.0f} to {maximum:,.0f}, not {value:g}")


def _replace_array(state: State, field: _Field, array: jax.Array) -> State:
    """Finds the leaf by name and not by identity, since two leaves with equal values may be one array."""
    name = field.label.partition(" ")[0]
    entities = state.entities
    match field.group:
        case "world":
            return state.replace(**{name: array})
        case "variables":
            return state.replace(variables=state.variables | {name: array})
        case "attributes":
            return state.replace(entities=entities.replace(attributes=entities.attributes | {name: array}))
        case _:
            return state.replace(entities=entities.replace(**{name: array}))


def _list_fields(world: World, state: State, slot: int) -> Iterator[_Field]:
    if np.asarray(state.entities.id)[slot]:  # a slot that was never used holds no entity to show or revive
        yield from _entity_fields(world, state, slot)
    for name, array in state.variables.items():
        yield from _element_fields("variables", name, array, ())
    yield _Field("world", "tick", state.tick, (), minimum=0)
    yield _Field("world", "terminated", state.terminated, ())
    yield _Field("world", "truncated", state.truncated, ())


def _entity_fields(world: World, state: State, slot: int) -> Iterator[_Field]:
    entities = state.entities
    for axis, name in enumerate("xyz"):
        yield _Field("entity", name, entities.position, (slot, axis), 1, -_MAX_COORDINATE, _MAX_COORDINATE)
    yield _Field("entity", "health", entities.health, (slot,))
    yield _Field("entity", "yaw °", entities.yaw, (slot,), _DEGREES_PER_RADIAN, -360, 360)
    yield _Field(
        "entity", "pitch °", entities.pitch, (slot,), _DEGREES_PER_RADIAN, -_MAX_PITCH_DEGREES, _MAX_PITCH_DEGREES
    )
    for axis, name in enumerate("xyz"):
        yield _Field("entity", f"velocity {name}", entities.velocity, (slot, axis), 1, -MAX_SPEED, MAX_SPEED)
    if slot >= world.seats:  # a player cannot be removed
        yield _Field("entity", "active", entities.active, (slot,))
    for name, array in entities.attributes.items():
        if slot < len(array):
            yield from _element_fields("attributes", name, array, (slot,))


def _element_fields(group: str, name: str, array: jax.Array, prefix: tuple[int, ...]) -> Iterator[_Field]:
    """Yields a field for each element of `array[prefix]`, with a label such as "ammo 2"."""
    shape = array.shape[len(prefix) :]
    if math.prod(shape) <= _MAX_ARRAY_ELEMENTS:
        for index in np.ndindex(shape):
            yield _Field(group, " ".join([name, *map(str, index)]), array, (*prefix, *index))
