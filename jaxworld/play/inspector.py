"""The numbers of a state that the page shows, and changes to them."""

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
from jaxworld.play.programs import Programs

_DEGREES = 180 / math.pi
_MOST_PARTS = 16  # of an attribute that has several numbers
_LARGEST, _FARTHEST, _STEEPEST = 1e9, 1e5, 89.0


class _Field(NamedTuple):
    group: str
    label: str
    leaf: Any  # the state's own array
    place: tuple[int, ...]
    scale: float = 1.0  # from the state's unit to the page's
    least: float = -_LARGEST
    most: float = _LARGEST

    @property
    def name(self) -> str:
        return f"{self.group}/{self.label}"

    def described(self) -> dict[str, Any]:
        value = np.asarray(self.leaf)[self.place].item()
        text = f"{round(value * self.scale, 3) + 0:.9g}" if isinstance(value, float) else str(value)
        return {
            "name": self.name,
            "group": self.group,
            "label": self.label,
            "value": value if isinstance(value, bool) else text,
        }


def inspect(world: World, state: State, slot: int) -> dict[str, Any]:
    """The entities that there are, and the fields of the one in `slot` and of the world."""
    kinds, active = np.asarray(state.entities.kind).tolist(), np.asarray(state.entities.active)
    slot = slot if slot < len(kinds) else 0
    shown = sorted({slot, *np.flatnonzero(active).tolist()})
    activity = Activity(int(np.asarray(state.entities.activity)[slot])).name.lower()
    return {
        "slot": slot,
        "entities": [[each, world.kinds.names[kinds[each]]] for each in shown],
        "activity": activity if active[slot] else "gone",
        "fields": [field.described() for field in _fields(world, state, slot)],
    }


def edited(programs: Programs, state: State, slot: int, name: str, value: float) -> State:
    """A new position puts the entity at rest, and on the floor unless it is the height that changes."""
    check_index(slot, len(state.entities.id), "entity slot")
    fields = {field.name: field for field in _fields(programs.world, state, slot)}
    field = fields[match_name(name, fields, "field")]
    array = np.array(field.leaf)
    least, most = _range(field, array.dtype)
    if not least <= value <= most or (array.dtype.kind != "f" and value != round(value)):
        number = "number" if array.dtype.kind == "f" else "whole number"
        raise JaxworldValueError(f"{field.label} must be a {number} from {least:,.0f} to {most:,.0f}, not {value:g}")
    array[field.place] = value / field.scale
    if field.group == "entity" and field.label in ("x", "y", "z"):
        (x, y, z), yaw = array[slot], np.asarray(state.entities.yaw)[slot]
        if (moved := programs.move(state, slot, x, y, z if field.label == "z" else None, yaw)) is None:
            raise JaxworldValueError(f"there is no room at x = {x:g}, y = {y:g}")
        return moved
    return _with_leaf(state, field, jax.device_put(array))


def _with_leaf(state: State, field: _Field, leaf: jax.Array) -> State:
    """By name, since two fields that hold the same may share an array."""
    if field.group == "world":
        return state.replace(**{field.label: leaf})
    name = field.label.partition(" ")[0]
    if field.group == "variables":
        return state.replace(variables=state.variables | {name: leaf})
    change = {name: leaf} if field.group == "entity" else {"attributes": state.entities.attributes | {name: leaf}}
    return state.replace(entities=state.entities.replace(**change))


def _range(field: _Field, dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return max(field.least, float(limits.min)), min(field.most, float(limits.max))


def _fields(world: World, state: State, slot: int) -> Iterator[_Field]:
    entities = state.entities
    if np.asarray(entities.id)[slot]:  # a slot that was never used holds nothing to bring back
        for axis, name in enumerate("xyz"):
            yield _Field("entity", name, entities.position, (slot, axis), 1, -_FARTHEST, _FARTHEST)
        yield _Field("entity", "health", entities.health, (slot,))
        yield _Field("entity", "yaw °", entities.yaw, (slot,), _DEGREES, -360, 360)
        yield _Field("entity", "pitch °", entities.pitch, (slot,), _DEGREES, -_STEEPEST, _STEEPEST)
        for axis, name in enumerate("xyz"):
            yield _Field("entity", f"velocity {name}", entities.velocity, (slot, axis), 1, -MAX_SPEED, MAX_SPEED)
        if slot >= world.seats:
            yield _Field("entity", "active", entities.active, (slot,))
        for name, leaf in entities.attributes.items():
            yield from _parts("attributes", name, leaf, (slot,)) if slot < len(leaf) else ()
    for name, leaf in state.variables.items():
        yield from _parts("variables", name, leaf, ())
    yield _Field("world", "tick", state.tick, (), least=0)
    yield _Field("world", "terminated", state.terminated, ())
    yield _Field("world", "truncated", state.truncated, ())


def _parts(group: str, name: str, leaf: jax.Array, lead: tuple[int, ...]) -> Iterator[_Field]:
    if math.prod(shape := leaf.shape[len(lead) :]) <= _MOST_PARTS:
        for index in np.ndindex(shape):
            yield _Field(group, " ".join([name, *map(str, index)]), leaf, (*lead, *index))
