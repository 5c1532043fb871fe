"""What a `World` needs from its terrain, renderer, bots and spawner, and the types of the terrain's queries."""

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

# Bit flags for what a wall blocks, whatever the heights on its two sides.
STOPS_PLAYERS = 1
STOPS_MONSTERS = 2
STOPS_PROJECTILES = 4
STOPS_SHOTS = 8
STOPS_SIGHT = 16
STOPS_ALL = 31

# The terrain's queries are correct for bodies within these limits.
MAX_RADIUS = 128.0  # units
MAX_SPEED = 30.0  # units per tick, along each axis

UP = np.array([0, 0, 1], np.float32)


class Body(NamedTuple):
    """The collision shape of an entity: an upright box with axis-aligned sides. Lengths are in world units."""

    radius: Float[Array, ""]
    height: Float[Array, ""]
    step: Float[Array, ""] | float = 0.0  # the highest ledge that it climbs
    stopped_by: Int[Array, ""] | int = STOPS_PLAYERS
    drop: Float[Array, ""] | None = None  # the deepest drop that it steps out over; None for any

    def is_stopped(
        self, floor: Float[Array, "*n"], ceiling: Float[Array, "*n"], feet: Float[Array, ""]
    ) -> Bool[Array, "*n"]:
        """Returns whether an opening is too low for the body, or too far above its feet."""
        return (ceiling - jnp.maximum(floor, feet) < self.height) | (floor - feet > self.step)


class Footing(NamedTuple):
    """The terrain under and over a body's whole footprint. Heights are in world units."""

    cell: Int[Array, ""]  # the triangle or voxel at the body's centre
    floor: Float[Array, ""]  # the highest floor
    ceiling: Float[Array, ""]  # the lowest ceiling
    drop: Float[Array, ""]  # the lowest floor
    clear: Bool[Array, ""]  # the body is inside the level and touches nothing that blocks it


class Nearby(Protocol):
    """The part of the terrain that a body can reach from one position in one tick."""

    def blocks(self, position: Float[Array, "3"], body: Body) -> Bool[Array, ""]:
        """Returns whether a body that came from a free position close by would overlap something that blocks it."""

    def sweep(
        self, position: Float[Array, "3"], move: Float[Array, "2"], body: Body
    ) -> tuple[Float[Array, ""], Float[Array, "2"]]:
        """Returns the fraction of a move before the first contact (above 1 for none) and that wall's unit direction."""

    def footing(self, position: Float[Array, "3"], body: Body) -> Footing:
        """Returns the floor and the ceiling for a body at `position`."""


class Terrain(Protocol):
    """The level geometry, which a batch shares. `ground` is always `state.terrain`, the part that can change."""

    def start(self, index: Int[Array, ""], key: PRNGKeyArray) -> Any:
        """Returns the initial `state.terrain` of an episode on the level with that index."""

    def bounds(self, ground: Any) -> Float[Array, "2 2"]:
        """Returns the level's minimum x and y, and then its maximum."""

    def span_at(self, ground: Any, cell: Int[Array, "*n"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
        """Returns the floor and ceiling heights of each cell."""

    def hazard(self, ground: Any, cell: Int[Array, "*n"], z: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """Returns the damage that each hit of a damaging floor does to feet at height `z`."""

    def with_noise(self, ground: Any, cell: Int[Array, " n"], made: Bool[Array, " n"]) -> Any:
        """Returns `ground` after noises in some cells. Every cell that hears one stays alert for the whole episode."""

    def is_alert(self, ground: Any, cell: Int[Array, "*n"]) -> Bool[Array, "*n"]:
        """Returns whether a noise has ever reached each cell."""

    def surface(self, ground: Any, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """Returns a height from which `footing` finds the floor that things stand on, if several are stacked."""

    def footing_at(self, ground: Any, position: Float[Array, "3"]) -> Footing:
        """Returns the footing of a point. Outside the level, the floor and the ceiling are at the point's height."""

    def nearby(self, ground: Any, position: Float[Array, "3"]) -> Nearby:
        """Returns the terrain that a body at `position` can reach in one tick."""

    def trace(
        self,
        ground: Any,
        cell: Int[Array, "*rays"],
        origin: Float[Array, "*rays 3"],
        ray: Float[Array, "*rays 3"],
        stopped_by: int,
    ) -> Float[Array, "*rays"]:
        """Casts rays, and returns the fraction of each that is unobstructed, from 0 to 1.

        `cell` is the cell that holds `origin`. A ray of length zero costs nothing.
        """


class Renderer(Protocol):
    """Draws frames from a state."""

    resolution: tuple[int, int]  # height and width

    def render(self, world: World, state: State, player: Int[Array, ""] | int, smooth: bool) -> Frame:
        """Returns a player's view."""

    def derived(self, changed: Collection[str]) -> Renderer:
        """Returns the renderer with everything recomputed that depends on the `changed` parameters."""

    def top_down(self, world: World, state: State, resolution: tuple[int, int]) -> UInt8[Array, "height width 3"]:
        """Returns a map of the level and its entities."""


class Bots(Protocol):
    """The policy of the players that no action controls."""

    def __call__(self, world: World, state: State, slots: Int[Array, " n"], key: PRNGKeyArray) -> Action:
        """Returns the next action of the players in `slots`."""


class Spawner(Protocol):
    """Makes the initial state of an episode."""

    @property
    def events(self) -> tuple[tuple[str, Any, str], ...]:
        """The name, the shape and the dtype of each event that the world was made with."""

    @property
    def head_start(self) -> int:
        """The time on the level's own clock when `state.tick` is 0, in ticks."""

    @property
    def warm_up(self) -> tuple[str, ...]:
        """The stages that run during that time, with no button held."""

    @property
    def warm_up_stages(self) -> dict[str, Any] | None:
        """Those stages by name, if they are not the world's own."""

    def __call__(self, world: World, index: Int[Array, ""], key: PRNGKeyArray) -> State:
        """Returns the initial state on the level with that index. `World.adopt` then adds what the stages need."""
