"""Whether bodies stay in the map, judged from its lines alone and not by the simulator's own collision code."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import shapely
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import press
from jaxworld.core.protocols import STOPS_PLAYERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rollouts.rollout import rollout
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.vizdoom.maps import KEYS
from measures.sites import Site, stand, standing_poses
from measures.walks import random_keys

BODIES, TICKS = 32, 500  # of one rollout
_STEP, _CROUCHED = 24.0, 28.0  # the highest step and the lowest gap that a player gets through
_ROUNDING = 0.01  # units
_MOUSE_SPREAD = 0.05  # radians a tick
_PROBE = np.array([1.0, 0.3819660113]) * 1e5  # at a slope that runs through no corner


class Containment(NamedTuple):
    ticks: int
    crossings: int  # ticks in which a body's centre passed a line that should stop it, or it climbed too high a step
    outside: int  # bodies that ended outside the map


def check_containment(site: Site, ticks: int, random: np.random.Generator) -> Containment:
    """At least `ticks` ticks of running, jumping, crouching and mouse turns, from random places."""
    rounds, crossings, outside = -(-ticks // (BODIES * TICKS)), 0, 0
    # The judge knows the map only as it starts.
    world = functools.reduce(World.without_stage, {"triggers"}.intersection(site.world.stages), site.world)
    for _ in range(rounds):
        starts = _stack([stand(site, pose) for pose in standing_poses(site, BODIES, random)])
        held = [random_keys(random, TICKS, running=True, jump=0.3, crouch=0.05) for _ in range(BODIES)]
        action = press(KEYS, np.stack(held, axis=1)).replace(yaw=random.normal(0, _MOUSE_SPREAD, (TICKS, BODIES)))
        _, later = rollout(world, starts, action, jax.random.key(0), steps=TICKS, auto_reset=False, record=_feet)
        paths = np.concatenate([np.asarray(starts.entities.position)[None, :, 0], later]).astype(float)
        crossings += count_crossings(site.map.layout, paths)
        outside += int((~is_inside(site.map.layout, paths[-1, :, :2])).sum())
    return Containment(rounds * BODIES * TICKS, crossings, outside)


def count_crossings(layout: Layout, paths: Float[np.ndarray, "ticks bodies 3"]) -> int:
    """A line stops a player by a flag, by having one side, or by a step too high or a gap too low."""
    moves = np.stack([paths[:-1], paths[1:]], axis=2).reshape(-1, 2, 3)
    finite = np.isfinite(moves).all(axis=(1, 2))
    moves, lines = moves[finite], layout.lines
    tree = shapely.STRtree(shapely.linestrings(lines.ends))
    move, line = tree.query(shapely.linestrings(moves[..., :2]), predicate="intersects")
    sides = lines.sector[line]
    floor, ceiling = layout.sectors.floor[sides].max(axis=1), layout.sectors.ceiling[sides].min(axis=1)
    feet = moves[move, :, 2]
    stopped = (sides == NO_SECTOR).any(axis=1) | (lines.stops[line] & STOPS_PLAYERS != 0)
    stopped |= (floor > feet[:, 0] + _STEP) | (ceiling - np.maximum(floor, feet.min(axis=1)) < _CROUCHED)
    # A body is lifted as soon as its edge meets a step, before its centre gets to the line.
    climbs = np.flatnonzero(moves[:, 1, 2] - moves[:, 0, 2] > _STEP + _ROUNDING)
    return len(np.union1d(move[stopped], climbs)) + int((~finite).sum())


def is_inside(layout: Layout, points: Float[np.ndarray, "points 2"]) -> Bool[np.ndarray, " points"]:
    """The first line that a ray from the point meets has a sector on the side that faces it."""
    start, along = layout.lines.ends[:, 0], layout.lines.ends[:, 1] - layout.lines.ends[:, 0]
    to_start = start[None] - points[:, None]
    across = _cross(_PROBE, along)
    share, place = _cross(to_start, along) / across, _cross(to_start, _PROBE) / across
    share = np.where((share >= 0) & (place >= 0) & (place <= 1), share, np.inf)
    first = share.argmin(axis=1)
    on_left = (across[first] > 0).astype(int)
    return np.isfinite(share.min(axis=1)) & (layout.lines.sector[first, on_left] != NO_SECTOR)


def _cross(a: Float[np.ndarray, "*n 2"], b: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _feet(world: World, state: State) -> Float[Array, "3"]:
    return state.entities.position[0]


_stack = jax.jit(lambda states: jax.tree.map(lambda *fields: jnp.stack(fields), *states))
