"""Triggers a map's doors, lifts and teleports with the same keys in jaxworld and in ViZDoom, and compares timings."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.random_starts import player_fits
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.env import START_TICK, Pose
from jaxworld.vizdoom.process import import_vizdoom, run_game
from jaxworld.worlds.formats.wad.container import Wad
from measures.maps import LoadedMap, state_at

_KEYS = ("move_forward", "use")
_START_DISTANCE = 24.0  # map units in front of the line
_SETTLING_TICKS = 3
_WALK_TICKS = 10
# Movement in one tick, in map units.
_MIN_TELEPORT = 40.0
_MIN_MOTION = 1e-3


class Trace(NamedTuple):
    """The sectors and the player, before the first tick and after each."""

    heights: Float[np.ndarray, "ticks sectors 2"]  # of the floor and the ceiling
    position: Float[np.ndarray, "ticks 2"]

    def event_ticks(self) -> dict[Any, list[int]]:
        """Returns the ticks at which things happen.

        The key (sector, plane) has those at which that plane starts, stops or reverses. "teleport" has the tick of the
        player's first teleport, and the tick at which it walks on.
        """
        motion = np.diff(self.heights, axis=0, prepend=self.heights[:1])
        changes = np.diff(np.sign(motion) * (np.abs(motion) > _MIN_MOTION), axis=0) != 0
        events: dict[Any, list[int]] = {
            (sector, plane): np.flatnonzero(changes[:, sector, plane]).tolist()
            for sector, plane in np.argwhere(changes.any(axis=0)).tolist()
        }
        travel = np.abs(np.diff(self.position, axis=0)).max(axis=1)
        if teleports := np.flatnonzero(travel > _MIN_TELEPORT).tolist():
            teleport = teleports[0]
            later_moves = teleport + 1 + np.flatnonzero(travel[teleport + 1 :] > _MIN_MOTION)
            events["teleport"] = [teleport, *later_moves[:1].tolist()]
        return events


class SpecialTrial(NamedTuple):
    """What triggering one line does in jaxworld and in ViZDoom."""

    line: int
    ours: Trace
    reference: Trace

    @property
    def lag(self) -> float | None:
        """The most ticks between the same event in both. It is infinite if the events differ, and None without any."""
        ours = self.ours.event_ticks()
        reference = self.reference.event_ticks()
        if {key: len(ticks) for key, ticks in ours.items()} != {key: len(ticks) for key, ticks in reference.items()}:
            return float("inf")
        return max((float(np.abs(np.subtract(ours[key], reference[key])).max()) for key in ours), default=None)

    @property
    def height_error(self) -> float:
        """The greatest difference between the lowest or the highest heights that a plane reaches."""
        lowest = np.abs(self.ours.heights.min(axis=0) - self.reference.heights.min(axis=0))
        highest = np.abs(self.ours.heights.max(axis=0) - self.reference.heights.max(axis=0))
        return float(max(lowest.max(), highest.max()))


class _VizdoomRun(NamedTuple):
    """A trace, and what jaxworld needs to repeat it."""

    trace: Trace
    pressed: Bool[np.ndarray, "ticks keys"]
    start_yaw: float
    start_tick: float


def compare_specials(loaded: LoadedMap, lines: list[int], ticks: int) -> Iterator[SpecialTrial]:
    """Yields a trial for each line that has room in front of it.

    The player uses the line, walks at it for a moment, and walks on if it is teleported.
    """
    with _open_game(loaded) as game:
        for line in lines:
            start, end = loaded.map.layout.lines.ends[line]
            facing = (end - start)[::-1] * (-1, 1) / np.hypot(*(end - start))
            xy = np.round((start + end) / 2 - _START_DISTANCE * facing)
            if not player_fits(loaded.world, loaded.start, xy[None])[0]:
                continue
            run = _play_vizdoom(game, Pose(xy[0], xy[1], np.arctan2(facing[1], facing[0])), ticks)
            if not np.array_equal(run.trace.position[0], xy):
                continue
            state = state_at(loaded, Pose(xy[0], xy[1], run.start_yaw), run.start_tick)
            heights, position = jax.device_get(_play_jaxworld(loaded.world, state, run.pressed))
            length, sectors, _ = run.trace.heights.shape
            yield SpecialTrial(line, Trace(heights[:length, :sectors], position[:length]), run.trace)


@jax.jit
def _play_jaxworld(world: World, state: State, pressed: Bool[Array, "ticks keys"]) -> tuple[Array, Array]:
    terrain = cast(SectorTerrain, world.terrain)

    def tick(state: State, keys: Array) -> tuple[State, tuple[Array, Array]]:
        heights = jnp.stack(terrain.with_state(state.terrain).span(jnp.arange(1, len(terrain.heights))), axis=1)
        return world.step(state, action_from_buttons(_KEYS, keys)), (heights, state.entities.position[0, :2])

    return jax.lax.scan(tick, state, pressed)[1]


def _play_vizdoom(game: Any, pose: Pose, ticks: int) -> _VizdoomRun:
    game.new_episode()
    game.send_game_command("god")
    game.send_game_command(f"warp {int(pose.x)} {int(pose.y)}")
    _, _, angle = game.get_state().game_variables
    game.make_action([0, 0, (angle - np.degrees(pose.yaw) + 180) % 360 - 180])
    game.make_action([0, 0, 0], _SETTLING_TICKS)
    start_tick = game.get_episode_time()

    forward = _KEYS.index("move_forward")
    pressed = np.zeros((ticks, len(_KEYS)), bool)
    pressed[0, _KEYS.index("use")] = True
    pressed[1:_WALK_TICKS, forward] = True
    heights = []
    poses = []  # x, y and the angle in degrees
    for tick in range(ticks):
        state = game.get_state()
        if state is None:
            break
        heights.append([(sector.floor_height, sector.ceiling_height) for sector in state.sectors])
        poses.append(state.game_variables)
        if tick and np.abs(poses[-1] - poses[-2])[:2].max() > _MIN_TELEPORT:
            pressed[tick : tick + 3 * _WALK_TICKS, forward] = True
        game.make_action([*pressed[tick].tolist(), 0])
    trace = Trace(np.array(heights), np.array(poses)[:, :2])
    return _VizdoomRun(trace, pressed, float(np.radians(poses[0][2])), start_tick)


@contextlib.contextmanager
def _open_game(loaded: LoadedMap) -> Iterator[Any]:
    vzd = import_vizdoom()
    game = vzd.DoomGame()
    if Wad.open(loaded.wad).is_game:
        game.set_doom_game_path(str(loaded.wad))
    else:
        game.set_doom_scenario_path(str(loaded.wad))
    game.set_doom_map(loaded.map.name)
    game.set_available_buttons([getattr(vzd.Button, name.upper()) for name in (*_KEYS, "turn_left_right_delta")])
    game.set_available_game_variables(
        [vzd.GameVariable.POSITION_X, vzd.GameVariable.POSITION_Y, vzd.GameVariable.ANGLE]
    )
    game.set_episode_start_time(START_TICK)
    game.set_sectors_info_enabled(True)
    game.add_game_args("-nomonsters +sv_cheats 1")
    with run_game(game, str(loaded.wad)):
        yield game
