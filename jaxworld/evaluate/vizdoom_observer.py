"""Runs an agent's own observation function in ViZDoom, on stand-ins for the world and the state.

The stand-ins have what ViZDoom can tell: the frame's colour and depth, and the player's own numbers. Reading anything
else is an error that names it.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxworld.core.frame import resample_indices
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.observations import call_observer
from jaxworld.ops.angles import wrap_angle
from jaxworld.vizdoom.process import import_vizdoom
from jaxworld.vizdoom.tasks import Task

# By jaxworld's name, the game variable that gives it
_ATTRIBUTES = {"armour": "ARMOR", "bullets": "AMMO2", "shells": "AMMO3", "rockets": "AMMO5", "cells": "AMMO6"}
_USER_VARIABLES = {f"user{number}": f"USER{number}" for number in range(1, 61)}
_POSITION = ("POSITION_X", "POSITION_Y", "POSITION_Z")
_VELOCITY = ("VELOCITY_X", "VELOCITY_Y", "VELOCITY_Z")
_GAME_VARIABLES = ("HEALTH", "ANGLE", "PITCH", *_POSITION, *_VELOCITY, *_ATTRIBUTES.values(), *_USER_VARIABLES.values())


class _Readings(NamedTuple):
    """What ViZDoom tells in one step."""

    rgb: UInt8[Array | np.ndarray, "height width 3"]
    depth: Float[Array | np.ndarray, "height width"] | None
    variables: Float[Array | np.ndarray, " variables"]  # those of _GAME_VARIABLES


class VizdoomObserver:
    """Gives an agent with a user's observation function its observations in ViZDoom.

    Making it raises if the function reads something that ViZDoom cannot tell.

    Attributes:
        example: Zeros, of the observation's shapes.
        reads_depth: Whether the function uses the depth, so that the task must be opened with `labels`.
    """

    def __init__(self, agent: Agent, resolution: tuple[int, int]) -> None:
        self._observe = jax.jit(functools.partial(_observe, agent, set()))
        names_read: set[str] = set()
        blank = _Readings(
            jnp.zeros((*resolution, 3), jnp.uint8), jnp.zeros(resolution), jnp.zeros(len(_GAME_VARIABLES))
        )
        shapes = jax.eval_shape(functools.partial(_observe, agent, names_read), blank)
        self.example = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self.reads_depth = "depth" in names_read

    def __call__(self, task: Task) -> Any:
        """Returns the observation of the task's current state."""
        variables = [getattr(import_vizdoom().GameVariable, name) for name in _GAME_VARIABLES]
        depth = task.semantic_view().depth if self.reads_depth else None
        return self._observe(_Readings(task.screen(), depth, np.array(task.read_variables(variables), np.float32)))


def _observe(agent: Agent, names_read: set[str], readings: _Readings) -> Any:
    assert agent.user_observer is not None and agent.resolution is not None
    world = _make_world(readings, agent.resolution, names_read)
    return call_observer(agent.user_observer, world, _make_state(jnp.asarray(readings.variables)), 0)


def _make_world(readings: _Readings, resolution: tuple[int, int], names_read: set[str]) -> "_StandIn":
    def render(state: Any, player: Any = 0, smooth: bool = False) -> _StandIn:
        if smooth:
            _refuse("a smooth frame", "an ordinary one")
        pixels = resample_indices(resolution, readings.rgb.shape[:2])
        depth = None if readings.depth is None else readings.depth[pixels]
        return _StandIn("frame.{}", {"rgb": readings.rgb[pixels], "depth": depth}, names_read)

    def with_resolution(other: tuple[int, int]) -> _StandIn:
        return _make_world(readings, other, names_read)

    members = {"render": render, "resolution": resolution, "with_resolution": with_resolution, "players": 1}
    return _StandIn("world.{}", members)


def _make_state(variables: Float[Array, " variables"]) -> "_StandIn":
    values = dict(zip(_GAME_VARIABLES, variables, strict=True))
    fields = {
        "health": values["HEALTH"],
        "position": jnp.stack([values[name] for name in _POSITION]),
        "velocity": jnp.stack([values[name] for name in _VELOCITY]),
        "yaw": wrap_angle(jnp.radians(values["ANGLE"])),
        "pitch": -jnp.radians(values["PITCH"]),
    }
    entities: dict[str, Any] = {name: _PlayerRow(name, value) for name, value in fields.items()}
    attributes = {name: _PlayerRow(f'attributes["{name}"]', values[key]) for name, key in _ATTRIBUTES.items()}
    entities["attributes"] = _StandIn('state.entities.attributes["{}"]', attributes)
    user_variables = _StandIn('state.variables["{}"]', {name: values[key] for name, key in _USER_VARIABLES.items()})
    return _StandIn("state.{}", {"entities": _StandIn("state.entities.{}", entities), "variables": user_variables})


class _StandIn:
    """Has some of an object's attributes, or of a dict's items. `pattern` turns the name of one into its full path."""

    def __init__(self, pattern: str, members: Mapping[str, Any], names_read: set[str] | None = None) -> None:
        self._pattern = pattern
        self._members = members
        self._names_read = set() if names_read is None else names_read

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            _refuse(self._pattern.format(name), join_names(self._members))
        self._names_read.add(name)
        return self._members[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dtype", "shape"):  # JAX and NumPy ask any object for these
            raise AttributeError(name)
        return self[name]


class _PlayerRow:
    """Stands for an array over the entities, of which ViZDoom tells only the player's row."""

    def __init__(self, name: str, row: Array) -> None:
        self._path = f"state.entities.{name}"
        self._row = row

    def __getitem__(self, index: Any) -> Array:
        slots = index[0] if isinstance(index, tuple) else index
        is_player = isinstance(slots, int) and slots == 0
        is_player_slice = isinstance(slots, slice) and slots in (slice(1), slice(0, 1))
        if not (is_player or is_player_slice):
            _refuse(f"{self._path} of other entities", f"{self._path}[0]")
        return self._row[None][index]

    def _refuse_all(self, *_: Any) -> NoReturn:
        _refuse(f"all of {self._path}", f"{self._path}[0]")

    __getattr__ = __iter__ = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __gt__ = _refuse_all


def _refuse(wanted: str, available: str) -> NoReturn:
    raise JaxworldValueError(f"it reads {wanted}, which ViZDoom cannot give. There it has {available}.")
