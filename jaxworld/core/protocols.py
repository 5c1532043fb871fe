"""What a World needs from its terrain, renderer, spawner and stages."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.frame import Frame
from jaxworld.core.state import State

if TYPE_CHECKING:
    from jaxworld.core.world import World

# What a wall stops, whatever the heights on its two sides.
STOPS_PLAYERS, STOPS_MONSTERS, STOPS_PROJECTILES, STOPS_SHOTS, STOPS_SIGHT = (1 << bit for bit in range(5))
STOPS_ALL = 31

# The terrain's queries hold for bodies up to this size that move at most this far along each axis in a tick.
MAX_RADIUS = 128.0
MAX_SPEED = 30.0

UP = np.array([0, 0, 1], np.float32)


class Body(NamedTuple):
    """An upright box with axis-aligned sides."""

    radius: Float[Array, ""]
    height: Float[Array, ""]
    step: Float[Array, ""] | float = 0.0  # the highest ledge that it climbs
    stopped_by: Int[Array, ""] | int = STOPS_PLAYERS
    drop: Float[Array, ""] | None = None  # the deepest that it will step out over; None for any

    def is_stopped(
        self, floor: Float[Array, "*n"], ceiling: Float[Array, "*n"], feet: Float[Array, ""]
    ) -> Bool[Array, "*n"]:
        """Whether an opening is too low for it, or too high up."""
        return (ceiling - jnp.maximum(floor, feet) < self.height) | (floor - feet > self.step)


class Footing(NamedTuple):
    """The terrain under and over a body's whole footprint."""

    cell: Int[Array, ""]  # at its centre
    floor: Float[Array, ""]  # the highest
    ceiling: Float[Array, ""]  # the lowest
    drop: Float[Array, ""]  # the lowest floor
    clear: Bool[Array, ""]  # it is inside the level and touches nothing that stops it


class Nearby(Protocol):
    """The terrain within one tick's reach of a place."""

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        """Whether a body that came from a free place close by would overlap something that stops it."""

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """The share of a move before the body's first contact (above 1 for none), and that wall's unit direction."""

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing: ...


class Terrain(Protocol):
    """The geometry that a batch shares. `ground` is always `state.terrain`, which holds what can change."""

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> Any:
        """The first `state.terrain` of an episode on the index-th level."""

    def bounds(self, ground: Any) -> Float[Array, "2 2"]:
        """The level's least and greatest x and y."""

    def span_at(self, ground: Any, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """The floor and the ceiling."""

    def hazard(self, ground: Any, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """The damage that the floor does at a time to feet at height `z`."""

    def with_noise(self, ground: Any, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> Any:
        """The ground after noises in some cells. Wherever they carry to stays alert for good."""

    def is_alert(self, ground: Any, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]: ...

    def surface(self, ground: Any, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """A height from which a footing finds the floor that things stand on, of several above each other."""

    def footing_at(self, ground: Any, position: Float[Array, "3"]) -> Footing:
        """For a point. Outside the level, the floor and the ceiling are at its own height."""

    def nearby(self, ground: Any, position: Float[Array, "3"]) -> Nearby: ...

    def trace(
        self,
        ground: Any,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        """The share of each `ray` that is free, from 0 to 1. `cell` holds its origin. A zero ray costs nothing."""


class Renderer(Protocol):
    resolution: tuple[int, int]

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame: ...

    def derived(self, changed: Collection[str]) -> Renderer:
        """With whatever follows from these tunables made again."""

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]: ...


class Bots(Protocol):
    def __call__(self, world: World, state: State, slots: Int[Array, " n"], key: PRNGKeyArray) -> Action:
        """What the players in those slots do next."""


class Spawner(Protocol):
    @property
    def head_start(self) -> int:
        """What the level's own clock shows at tick 0."""

    def __call__(self, world: World, index: Int[Array, ""], key: PRNGKeyArray) -> State:
        """The first state of an episode on the index-th level, without the stages' memory."""


class Stage(Protocol):
    """One part of a step: a pytree that maps a state to a state.

    `writes` names the fields that it may change, such as "entities.velocity" or "reward". It may also have
    `init(world, state)`, which returns its first `state.memory[name]`; a `period`, to run on every n-th tick only;
    `tunable`, the fields that appear in `world.params` (by default all that hold floats); and `slots`, a promise that
    it changes only so many of the first entity slots. One that knows kinds or attributes by name has `bind(world)`,
    which `with_stage` calls for the stage that fits that world.
    """

    @property
    def writes(self) -> tuple[str, ...]: ...

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State: ...
