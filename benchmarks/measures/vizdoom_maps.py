"""Runs a map in ViZDoom, with no monsters and with a player that can be put anywhere."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.errors import JaxworldValueError
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.env import MOUSE_BUTTONS, START_TICK, Pose
from jaxworld.vizdoom.process import RESOLUTION, import_vizdoom, run_game, wad_path
from jaxworld.worlds.formats.wad.container import Wad

KEYS = (*WALKING_BUTTONS, "speed", "jump", "crouch")

_GAME_VARIABLES = (
    "POSITION_X",
    "POSITION_Y",
    "POSITION_Z",
    "VELOCITY_X",
    "VELOCITY_Y",
    "VELOCITY_Z",
    "ANGLE",
    "PITCH",
    "CAMERA_POSITION_Z",
)
_EYE_HEIGHT = 41  # map units
_MAX_SETTLING_TICKS = 20
_DEPTH_ZOOM = 4  # in a frame this many times larger, the depth buffer saturates this many times farther away


class Trajectory(NamedTuple):
    """The player before the first tick and after each one, or at a single tick."""

    position: Float[np.ndarray, "*ticks 3"]  # map units
    velocity: Float[np.ndarray, "*ticks 3"]  # map units a tick
    yaw: Float[np.ndarray, "*ticks"]  # radians
    pitch: Float[np.ndarray, "*ticks"]  # radians, up being positive
    eye: Float[np.ndarray, "*ticks"]  # the camera's z
    tick: Float[np.ndarray, "*ticks"]  # since the level began

    @property
    def pose(self) -> Pose:
        """The pose, for a trajectory of a single tick."""
        return Pose(float(self.position[0]), float(self.position[1]), float(self.yaw), float(self.pitch))


class View(NamedTuple):
    """One of ViZDoom's frames."""

    rgb: UInt8[np.ndarray, "height width 3"]
    depth: Float[np.ndarray, "height width"]  # map units, up to MAX_DEPTH
    sprites: Bool[np.ndarray, "height width"]
    sky: Bool[np.ndarray, "height width"]  # and everything beyond MAX_DEPTH, which ViZDoom does not tell from it


class Walker:
    """One ViZDoom process, in which the player cannot be hurt."""

    def __init__(self, game: Any) -> None:
        self.game = game
        self._variables = [getattr(import_vizdoom().GameVariable, name) for name in _GAME_VARIABLES]
        self.restart()

    def restart(self) -> None:
        """Loads the map afresh, which shuts the doors and stops the player."""
        self.game.new_episode()
        self.game.send_game_command("god")

    def place(self, pose: Pose) -> Trajectory:
        """Moves a player who is at rest to the nearest whole x and y, and returns where it really stands."""
        if self.game.is_episode_finished():
            self.restart()
        current = _to_trajectory(self._read())
        self.game.send_game_command(f"warp {round(pose.x)} {round(pose.y)}")
        turn = (pose.yaw - current.yaw + np.pi) % (2 * np.pi) - np.pi
        self._step(np.zeros(len(KEYS)), turn, pose.pitch - current.pitch)
        # The eye rises slowly if the player lands on the edge of a step.
        for _ in range(_MAX_SETTLING_TICKS):
            self._step(np.zeros(len(KEYS)), 0, 0)
            current = _to_trajectory(self._read())
            if current.eye == current.position[2] + _EYE_HEIGHT:
                break
        return current

    def play(
        self, pressed: Bool[np.ndarray, "ticks keys"], mouse: Float[np.ndarray, "ticks 2"] | None = None
    ) -> Trajectory:
        """Presses KEYS, and turns left and up by `mouse` radians. If the level ends, the player stays where it was."""
        if pressed.ndim != 2 or pressed.shape[1] != len(KEYS):
            raise JaxworldValueError(
                f"pressed must have shape [ticks, {len(KEYS)}], one column a key, not {pressed.shape}"
            )
        if mouse is None:
            mouse = np.zeros((len(pressed), 2))
        rows = [self._read()]
        for keys, (yaw, pitch) in zip(pressed, mouse, strict=True):
            self._step(keys, yaw, pitch)
            rows.append(rows[-1] if self.game.is_episode_finished() else self._read())
        return _to_trajectory(np.array(rows))

    def _step(self, keys: np.ndarray, yaw: float, pitch: float) -> None:
        if not self.game.is_episode_finished():
            self.game.make_action([*keys.tolist(), -np.degrees(yaw), np.degrees(pitch)])

    def _read(self) -> Float[np.ndarray, " columns"]:
        """Returns _GAME_VARIABLES, and then the tick."""
        return np.array([*map(self.game.get_game_variable, self._variables), self.game.get_episode_time()])


class Viewer:
    """Two ViZDoom processes at the same pose: one with a small screen for colour, and one with a large for depth."""

    def __init__(self, small: Walker, large: Walker) -> None:
        self._small = small
        self._large = large

    def view(self, pose: Pose) -> tuple[Trajectory, View | None]:
        """Returns where the player really stands, and what it sees. That is None if standing there ends the level."""
        actual = self._small.place(pose)
        self._large.place(pose)
        small = self._small.game.get_state()
        large = self._large.game.get_state()
        if small is None or large is None:
            return actual, None
        # A pixel of the small frame samples its bottom-left corner.
        depth = buffers.decode_depth(large.depth_buffer)[_DEPTH_ZOOM - 1 :: _DEPTH_ZOOM, ::_DEPTH_ZOOM]
        sprites = small.labels_buffer >= buffers.FIRST_SPRITE_LABEL
        return actual, View(small.screen_buffer, depth, sprites, sky=depth >= buffers.MAX_DEPTH)


@contextlib.contextmanager
def open_walker(wad: str | Path, map_name: str | None = None) -> Iterator[Walker]:
    """Starts a Walker. `wad` is a path, "freedoom1" or "freedoom2", and the default map is its first."""
    with run_game(_configure_game(wad, map_name), str(wad)) as game:
        yield Walker(game)


@contextlib.contextmanager
def open_viewer(wad: str | Path, map_name: str | None = None) -> Iterator[Viewer]:
    """Starts a Viewer, with the arguments of `open_walker`."""
    small = _configure_game(wad, map_name)
    small.set_labels_buffer_enabled(True)
    large = _configure_game(wad, map_name)
    large.set_depth_buffer_enabled(True)
    large_resolution = (RESOLUTION[0] * _DEPTH_ZOOM, RESOLUTION[1] * _DEPTH_ZOOM)
    with run_game(small, str(wad)), run_game(large, str(wad), large_resolution):
        yield Viewer(Walker(small), Walker(large))


def _configure_game(wad: str | Path, map_name: str | None) -> Any:
    vzd = import_vizdoom()
    file = Wad.open(wad_path(wad))
    game = vzd.DoomGame()
    if file.is_game:
        game.set_doom_game_path(str(file.path))
    else:
        game.set_doom_scenario_path(str(file.path))
    game.set_doom_map(file.find_map(map_name)[0])
    game.set_available_buttons([getattr(vzd.Button, name.upper()) for name in KEYS + MOUSE_BUTTONS])
    game.set_episode_start_time(START_TICK)
    game.set_seed(0)
    game.add_game_args("-nomonsters +sv_cheats 1 +cl_showsecretmessage 0")
    for overlay in ("hud", "weapon", "crosshair", "messages", "screen_flashes", "decals", "particles"):
        getattr(game, f"set_render_{overlay}")(False)
    return game


def _to_trajectory(rows: Float[np.ndarray, "*ticks columns"]) -> Trajectory:
    yaw, pitch, eye, tick = np.moveaxis(rows[..., 6:], -1, 0)
    return Trajectory(rows[..., :3], rows[..., 3:6], np.radians(yaw), -np.radians(pitch), eye, tick)
