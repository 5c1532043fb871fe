"""A map in the engine, with no monsters and a player who can be put anywhere."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.errors import JaxworldValueError
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.process import RESOLUTION, running, vizdoom, wad_path
from jaxworld.worlds.formats.wad.container import Wad

KEYS = (*WALKING_BUTTONS, "speed", "jump", "crouch")
START_TICK = 15  # well after the first ticks, in which the engine ignores the player
MOUSE = ("TURN_LEFT_RIGHT_DELTA", "LOOK_UP_DOWN_DELTA")
_VECTORS = ("POSITION_X", "POSITION_Y", "POSITION_Z", "VELOCITY_X", "VELOCITY_Y", "VELOCITY_Z")
_READINGS = (*_VECTORS, "ANGLE", "PITCH", "CAMERA_POSITION_Z")
_EYE_HEIGHT, _MOST_SETTLING = 41, 20  # units, ticks
_DEPTH_ZOOM = 4  # the depth buffer saturates this many times farther in a frame this many times larger


class Pose(NamedTuple):
    x: float
    y: float
    yaw: float  # radians, counter-clockwise from +x
    pitch: float = 0.0  # radians, up is +


class Trajectory(NamedTuple):
    """The player before the first tick and after each one."""

    position: Float[np.ndarray, "*ticks 3"]
    velocity: Float[np.ndarray, "*ticks 3"]
    yaw: Float[np.ndarray, "*ticks"]
    pitch: Float[np.ndarray, "*ticks"]
    eye: Float[np.ndarray, "*ticks"]  # the camera's height
    tick: Float[np.ndarray, "*ticks"]  # since the level began

    @property
    def pose(self) -> Pose:
        """Of a single tick."""
        return Pose(float(self.position[0]), float(self.position[1]), float(self.yaw), float(self.pitch))


class View(NamedTuple):
    rgb: UInt8[np.ndarray, "height width 3"]
    depth: Float[np.ndarray, "height width"]  # in world units; saturates at FARTHEST_DEPTH
    sprites: Bool[np.ndarray, "height width"]
    sky: Bool[np.ndarray, "height width"]  # and all beyond FARTHEST_DEPTH: the engine does not tell them apart


class Walker:
    """One engine process. The player cannot be hurt."""

    def __init__(self, game: Any) -> None:
        self.game = game
        self._variables = [getattr(vizdoom().GameVariable, name) for name in _READINGS]
        self.restart()

    def restart(self) -> None:
        """Loads the map afresh, which shuts the doors and stops the player."""
        self.game.new_episode()
        self.game.send_game_command("god")

    def place(self, pose: Pose) -> Trajectory:
        """Moves a player who is at rest to the nearest whole x and y, and says where it really stands."""
        if self.game.is_episode_finished():
            self.restart()
        now = _trajectory(self._read())
        self.game.send_game_command(f"warp {round(pose.x)} {round(pose.y)}")
        turn = (pose.yaw - now.yaw + np.pi) % (2 * np.pi) - np.pi
        self._act(np.zeros(len(KEYS)), turn, pose.pitch - now.pitch)
        # The eye rises slowly if the player lands on the edge of a step.
        for _ in range(_MOST_SETTLING):
            self._act(np.zeros(len(KEYS)), 0, 0)
            now = _trajectory(self._read())
            if now.eye == now.position[2] + _EYE_HEIGHT:
                break
        return now

    def play(
        self, held: Bool[np.ndarray, "ticks keys"], mouse: Float[np.ndarray, "ticks 2"] | None = None
    ) -> Trajectory:
        """Holds KEYS, and turns left and up by `mouse` radians. If the level ends, the player stays where it was."""
        if held.ndim != 2 or held.shape[1] != len(KEYS):
            raise JaxworldValueError(f"held must have shape [ticks, {len(KEYS)}], one column a key, not {held.shape}")
        rows = [self._read()]
        for keys, (left, up) in zip(held, np.zeros((len(held), 2)) if mouse is None else mouse, strict=True):
            self._act(keys, left, up)
            rows.append(rows[-1] if self.game.is_episode_finished() else self._read())
        return _trajectory(np.array(rows))

    def _act(self, keys: np.ndarray, left: float, up: float) -> None:
        if not self.game.is_episode_finished():
            self.game.make_action([*keys.tolist(), -np.degrees(left), np.degrees(up)])

    def _read(self) -> Float[np.ndarray, " readings"]:
        return np.array([*map(self.game.get_game_variable, self._variables), self.game.get_episode_time()])


class Viewer:
    """Two engine processes at one pose: a small frame for the picture, and a large one for its depth."""

    def __init__(self, small: Walker, large: Walker) -> None:
        self._small, self._large = small, large

    def view(self, pose: Pose) -> tuple[Trajectory, View | None]:
        """Where the player really stands, and what it sees; None if standing there ends the level."""
        stands = self._small.place(pose)
        self._large.place(pose)
        small, large = self._small.game.get_state(), self._large.game.get_state()
        if small is None or large is None:
            return stands, None
        # A pixel samples its bottom-left corner.
        depth = buffers.depth_of(large.depth_buffer)[_DEPTH_ZOOM - 1 :: _DEPTH_ZOOM, ::_DEPTH_ZOOM]
        return stands, View(small.screen_buffer, depth, buffers.sprites_of(small), depth >= buffers.FARTHEST_DEPTH)


@contextlib.contextmanager
def open_walker(wad: str | Path, map: str | None = None) -> Iterator[Walker]:
    """`wad` is a path, "freedoom1" or "freedoom2"; `map` is by default its first."""
    with running(_configure(wad, map), str(wad)) as game:
        yield Walker(game)


@contextlib.contextmanager
def open_viewer(wad: str | Path, map: str | None = None) -> Iterator[Viewer]:
    small, large = _configure(wad, map), _configure(wad, map)
    small.set_labels_buffer_enabled(True)
    large.set_depth_buffer_enabled(True)
    zoomed = (RESOLUTION[0] * _DEPTH_ZOOM, RESOLUTION[1] * _DEPTH_ZOOM)
    with running(small, str(wad)), running(large, str(wad), zoomed):
        yield Viewer(Walker(small), Walker(large))


def _configure(wad: str | Path, map: str | None) -> Any:
    module, file = vizdoom(), Wad.open(wad_path(wad))
    game = module.DoomGame()
    if file.is_game:
        game.set_doom_game_path(str(file.path))
    else:
        game.set_doom_scenario_path(str(file.path))
    game.set_doom_map(file.find_map(map)[0])
    game.set_available_buttons([getattr(module.Button, name.upper()) for name in KEYS + MOUSE])
    game.set_episode_start_time(START_TICK)
    game.set_seed(0)
    game.add_game_args("-nomonsters +sv_cheats 1 +cl_showsecretmessage 0")
    for extra in ("hud", "weapon", "crosshair", "messages", "screen_flashes", "decals", "particles"):
        getattr(game, f"set_render_{extra}")(False)
    return game


def _trajectory(rows: Float[np.ndarray, "*ticks readings"]) -> Trajectory:
    yaw, pitch, eye, tick = np.moveaxis(rows[..., 6:], -1, 0)
    return Trajectory(rows[..., :3], rows[..., 3:6], np.radians(yaw), -np.radians(pitch), eye, tick)
