"""Checks that bodies stay inside a map. The check uses the map's lines alone, and not jaxworld's collision code."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import shapely
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import action_from_buttons
from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rollouts.rollout import rollout
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from measures.maps import LoadedMap, sample_poses, state_at
from measures.vizdoom_maps import KEYS
from measures.walks import random_keys

# The size of one rollout.
_BODIES = 32
_TICKS = 500

_MAX_STEP_HEIGHT = 24.0  # map units
_CROUCHED_HEIGHT = 28.0  # the lowest gap that a player gets through
_TOLERANCE = 0.01  # map units
_MOUSE_DEVIATION = 0.05  # radians a tick
_RAY = np.array([1.0, 0.3819660113]) * 1e5  # at an irrational slope, so that it passes through no vertex


class Containment(NamedTuple):
    """The counts of one check."""

    ticks: int
    crossings: int  # ticks in which a body's centre passed a line that should stop it, or it climbed too high a step
    outside: int  # bodies that ended outside the map


def check_containment(loaded: LoadedMap, ticks: int, rng: np.random.Generator) -> Containment:
    """Plays at least `ticks` ticks of random running, jumping, crouching and mouse turns, from random poses."""
    world = loaded.world
    if "triggers" in world.stages:  # the check knows the map only as it starts, so no door may open
        world = world.without_stage("triggers")
    rounds = math.ceil(ticks / (_BODIES * _TICKS))
    crossings = 0
    outside = 0
    for _ in range(rounds):
        starts = _stack([state_at(loaded, pose) for pose in sample_poses(loaded, _BODIES, rng)])
        pressed = [random_keys(rng, _TICKS, running=True, jump=0.3, crouch=0.05) for _ in range(_BODIES)]
        actions = action_from_buttons(KEYS, np.stack(pressed, axis=1))
        actions = actions.replace(yaw=rng.normal(0, _MOUSE_DEVIATION, (_TICKS, _BODIES)))
        _, positions = rollout(
            world, starts, actions, jax.random.key(0), steps=_TICKS, auto_reset=False, record=_player_position
        )
        paths = np.concatenate([np.asarray(starts.entities.position)[None, :, 0], positions]).astype(float)
        crossings += count_crossings(loaded.map.layout, paths)
        outside += int((~is_inside(loaded.map.layout, paths[-1, :, :2])).sum())
    return Containment(rounds * _BODIES * _TICKS, crossings, outside)


def count_crossings(layout: Layout, paths: Float[np.ndarray, "ticks bodies 3"]) -> int:
    """Counts the moves that pass a blocking line, climb too high a step, or are not finite.

    A line blocks a player by a flag, by having one side, or by a step that is too high or a gap that is too low.
    """
    moves = np.stack([paths[:-1], paths[1:]], axis=2).reshape(-1, 2, 3)
    is_finite = np.isfinite(moves).all(axis=(1, 2))
    moves = moves[is_finite]
    lines = layout.lines
    tree = shapely.STRtree(shapely.linestrings(lines.ends))
    move, line = tree.query(shapely.linestrings(moves[..., :2]), predicate="intersects")

    sectors = lines.sector[line]
    floor = layout.sectors.floor[sectors].max(axis=1)
    ceiling = layout.sectors.ceiling[sectors].min(axis=1)
    feet = moves[move, :, 2]
    is_one_sided = (sectors == NO_SECTOR).any(axis=1)
    is_flagged = lines.stops[line] & STOPS_PLAYERS != 0
    is_too_high = floor > feet[:, 0] + _MAX_STEP_HEIGHT
    is_too_low = ceiling - np.maximum(floor, feet.min(axis=1)) < _CROUCHED_HEIGHT
    blocked = move[is_one_sided | is_flagged | is_too_high | is_too_low]
    # A body is lifted as soon as its edge meets a step, before its centre gets to the line.
    climbs = np.flatnonzero(moves[:, 1, 2] - moves[:, 0, 2] > _MAX_STEP_HEIGHT + _TOLERANCE)
    return len(np.union1d(blocked, climbs)) + int((~is_finite).sum())


def is_inside(layout: Layout, points: Float[np.ndarray, "points 2"]) -> Bool[np.ndarray, " points"]:
    """Returns whether each point is in the map: the first line that a ray from it hits has a sector on that side."""
    line_start = layout.lines.ends[:, 0]
    line_vector = layout.lines.ends[:, 1] - line_start
    to_start = line_start[None] - points[:, None]
    determinant = _cross(_RAY, line_vector)
    along_ray = _cross(to_start, line_vector) / determinant
    along_line = _cross(to_start, _RAY) / determinant
    along_ray = np.where((along_ray >= 0) & (along_line >= 0) & (along_line <= 1), along_ray, np.inf)
    first_hit = along_ray.argmin(axis=1)
    side = (determinant[first_hit] > 0).astype(int)
    return np.isfinite(along_ray.min(axis=1)) & (layout.lines.sector[first_hit, side] != NO_SECTOR)


def _cross(a: Float[np.ndarray, "*n 2"], b: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _player_position(world: World, state: State) -> Float[Array, "3"]:
    return state.entities.position[0]


@jax.jit
def _stack(states: list[State]) -> State:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
