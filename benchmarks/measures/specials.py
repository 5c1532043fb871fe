"""A map's doors, lifts and teleports, set off by the same keys here and in the engine."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.action import press
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.record.players import fits_at
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.maps import START_TICK, Pose
from jaxworld.vizdoom.process import running, vizdoom
from jaxworld.worlds.formats.wad.container import Wad
from measures.sites import Site, stand

KEYS = ("move_forward", "use")
_DISTANCE = 24.0  # from the line, at the start
_SETTLING, _WALK = 3, 10  # ticks
_JUMP, _STILL = 40.0, 1e-3  # units in a tick


class Course(NamedTuple):
    """Before the first tick and after each."""

    heights: Float[np.ndarray, "ticks sectors 2"]
    position: Float[np.ndarray, "ticks 2"]

    def moments(self) -> dict[Any, list[int]]:
        """The ticks at which each plane starts, stops or turns, and at which the player is teleported and walks on."""
        motion = np.diff(self.heights, axis=0, prepend=self.heights[:1])
        turns = np.diff(np.sign(motion) * (np.abs(motion) > _STILL), axis=0) != 0
        found: dict[Any, list[int]] = {
            (sector, plane): np.flatnonzero(turns[:, sector, plane]).tolist()
            for sector, plane in np.argwhere(turns.any(axis=0)).tolist()
        }
        travel = np.abs(np.diff(self.position, axis=0)).max(axis=1)
        for jump in np.flatnonzero(travel > _JUMP)[:1].tolist():
            found["teleport"] = [jump, *(jump + 1 + np.flatnonzero(travel[jump + 1 :] > _STILL)[:1]).tolist()]
        return found


class SpecialTrial(NamedTuple):
    line: int
    ours: Course
    engine: Course

    @property
    def lag(self) -> float | None:
        """The most ticks between the same moment in both; infinite if they differ in kind, None if there are none."""
        ours, theirs = self.ours.moments(), self.engine.moments()
        if {key: len(ticks) for key, ticks in ours.items()} != {key: len(ticks) for key, ticks in theirs.items()}:
            return float("inf")
        return max((float(np.abs(np.subtract(ours[key], theirs[key])).max()) for key in ours), default=None)

    @property
    def misplacement(self) -> float:
        """The greatest difference between the heights that a plane reaches."""
        return max(
            float(np.abs(most(self.ours.heights, 0) - most(self.engine.heights, 0)).max()) for most in (np.min, np.max)
        )


def try_specials(site: Site, lines: list[int], ticks: int) -> Iterator[SpecialTrial]:
    """From before each line with room there, the player uses it, walks at it a little, and walks on if teleported."""
    with _open_engine(site) as game:
        for line in lines:
            start, end = site.map.layout.lines.ends[line]
            inward = (end - start)[::-1] * (-1, 1) / np.hypot(*(end - start))
            xy = np.round((start + end) / 2 - _DISTANCE * inward)
            if not fits_at(site.world, site.start, xy[None])[0]:
                continue
            held, yaw, clock, engine = _play_engine(game, Pose(xy[0], xy[1], np.arctan2(inward[1], inward[0])), ticks)
            if np.array_equal(engine.position[0], xy):
                heights, position = jax.device_get(_play(site.world, stand(site, Pose(xy[0], xy[1], yaw), clock), held))
                count = len(engine.position)
                yield SpecialTrial(line, Course(heights[:count, : engine.heights.shape[1]], position[:count]), engine)


@jax.jit
def _play(world: World, state: State, held: Bool[Array, "ticks keys"]) -> tuple[Array, Array]:
    terrain = cast(SectorTerrain, world.terrain)

    def tick(state: State, keys: Array) -> tuple[State, tuple[Array, Array]]:
        heights = jnp.stack(terrain.during(state.terrain).span(jnp.arange(1, len(terrain.heights))), axis=1)
        return world.step(state, press(KEYS, keys)), (heights, state.entities.position[0, :2])

    return jax.lax.scan(tick, state, held)[1]


def _play_engine(game: Any, pose: Pose, ticks: int) -> tuple[Bool[np.ndarray, "ticks keys"], float, float, Course]:
    """Also the keys that it held, and the yaw and the clock at its start."""
    game.new_episode()
    for command in ("god", f"warp {int(pose.x)} {int(pose.y)}"):
        game.send_game_command(command)
    game.make_action([0, 0, (game.get_state().game_variables[2] - np.degrees(pose.yaw) + 180) % 360 - 180])
    game.make_action([0, 0, 0], _SETTLING)
    held, clock, heights, readings = np.zeros((ticks, len(KEYS)), bool), game.get_episode_time(), [], []
    held[0, 1] = held[1:_WALK, 0] = True
    for tick, keys in enumerate(held):
        if (state := game.get_state()) is None:
            break
        heights.append([(sector.floor_height, sector.ceiling_height) for sector in state.sectors])
        readings.append(state.game_variables)
        if tick and np.abs(readings[-1] - readings[-2])[:2].max() > _JUMP:
            held[tick : tick + 3 * _WALK, 0] = True
        game.make_action([*keys.tolist(), 0])
    return held, float(np.radians(readings[0][2])), clock, Course(np.array(heights), np.array(readings)[:, :2])


@contextlib.contextmanager
def _open_engine(site: Site) -> Iterator[Any]:
    module = vizdoom()
    game = module.DoomGame()
    (game.set_doom_game_path if Wad.open(site.wad).is_game else game.set_doom_scenario_path)(str(site.wad))
    game.set_doom_map(site.map.name)
    game.set_available_buttons([getattr(module.Button, name.upper()) for name in (*KEYS, "turn_left_right_delta")])
    game.set_available_game_variables(
        [getattr(module.GameVariable, name) for name in ("POSITION_X", "POSITION_Y", "ANGLE")]
    )
    game.set_episode_start_time(START_TICK)
    game.set_sectors_info_enabled(True)
    game.add_game_args("-nomonsters +sv_cheats 1")
    with running(game, str(site.wad)):
        yield game
