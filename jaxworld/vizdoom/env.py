"""A ViZDoom environment that plays the map and the settings of a jaxworld world, and reports its internal state."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from jaxworld.core.action import MOUSE_STEP
from jaxworld.core.state import Entities
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.render.camera import DOOM_ASPECT_RATIO
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.map_settings import MapSettings
from jaxworld.vizdoom.objects import ObjectTable, ObjectTracker, vizdoom_names
from jaxworld.vizdoom.process import RESOLUTION, import_vizdoom, run_game
from jaxworld.vizdoom.static_maps import strip_specials
from jaxworld.vizdoom.tasks import load_config
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.spec import Source

START_TICK = 15  # well after the first ticks, in which ViZDoom ignores the player's input
MOUSE_BUTTONS = ("TURN_LEFT_RIGHT_DELTA", "LOOK_UP_DOWN_DELTA")
# Some of ViZDoom's heights and widths, by their aspect ratio
_SCREEN_SIZES = {
    4 / 3: (RESOLUTION, (240, 320), (480, 640), (600, 800), (768, 1024), (960, 1280), (1200, 1600)),
    16 / 10: ((125, 200), (250, 400), (500, 800), (640, 1024), (800, 1280), (1000, 1600)),
    16 / 9: ((144, 256), (288, 512), (576, 1024), (720, 1280), (900, 1600), (1080, 1920)),
}
GAME_VARIABLES = (
    "POSITION_X",
    "POSITION_Y",
    "POSITION_Z",
    "VELOCITY_X",
    "VELOCITY_Y",
    "VELOCITY_Z",
    "ANGLE",
    "PITCH",
    "CAMERA_POSITION_Z",
    "HEALTH",
    "DAMAGE_TAKEN",
    "DEAD",
    *vizdoom_names()["attributes"].values(),
)
_SETTLING_TICKS = 2  # after a warp


class Pose(NamedTuple):
    """Where the player stands on the map, and which way it looks."""

    x: float  # map units
    y: float
    yaw: float  # radians, counter-clockwise from +x
    pitch: float = 0.0  # radians, up being positive


class TimeStep(NamedTuple):
    """What ViZDoom reports after a reset or a step, in its own units."""

    tick: int  # on jaxworld's clock, which starts at 0
    reward: float
    ended: bool
    variables: Float[np.ndarray, " variables"]  # in the order of GAME_VARIABLES
    objects: ObjectTable | None  # None if objects are not tracked, and once the episode has ended
    shift: Float[np.ndarray, " movers"] | None  # of each moving plane from its first height; None likewise
    next_id: int  # that a new entity would get
    overflow: int  # objects that have found no free slot


class SensorConfig(NamedTuple):
    """What ViZDoom is to report. Each costs time in every step."""

    screen: tuple[int, int] = RESOLUTION  # one of `screen_sizes`
    objects: bool = True
    labels: bool = False  # the label buffer and the depth buffer


class VizdoomEnv:
    """One ViZDoom process, stepped like an environment.

    It has no timeout, because ViZDoom reports no state for the step that ends an episode. The caller truncates.

    Attributes:
        tracker: The objects of the current episode.
        game_state: The latest `vizdoom.GameState`, with its buffers. It is None once the episode has ended.
    """

    def __init__(self, game: Any, source: Source, world: World, initial_entities: Entities) -> None:
        self._game = game
        self._episode = source.spec.episode
        self._kinds = world.kinds
        self._initial_entities = initial_entities
        self._variables = [getattr(import_vizdoom().GameVariable, name) for name in GAME_VARIABLES]
        self._moving_planes = _MovingPlanes(world.terrain) if game.is_sectors_info_enabled() else None
        self.tracker = ObjectTracker(world.kinds, initial_entities)
        self.game_state: Any = None

    @property
    def pitch(self) -> float:
        """The player's pitch in radians, up being positive."""
        return -math.radians(self._game.get_game_variable(import_vizdoom().GameVariable.PITCH))

    def reset(self, seed: int, pose: Pose | None = None) -> TimeStep:
        """Starts an episode, at `pose` or else at the map's own start."""
        self._game.set_seed(seed)
        self._game.new_episode()
        if not self._episode.combat:
            self._game.send_game_command("god")
        if pose is not None:
            self._warp(pose)
        self.tracker = ObjectTracker(self._kinds, self._initial_entities)
        return self._read(reward=0.0, min_tick=0)

    def step(self, pressed: Sequence[float], yaw: float, pitch: float, ticks: int, previous: TimeStep) -> TimeStep:
        """Holds an action for some ticks.

        Args:
            pressed: The value of each button.
            yaw: The mouse's turn to the left, in radians a tick. It is rounded to MOUSE_STEP.
            pitch: Its turn upwards, likewise.
            ticks: How long to hold the action.
            previous: The time step before this one.
        """
        reward = self._game.make_action([*pressed, *_mouse_deltas(yaw, pitch)], ticks)
        return self._read(reward, min_tick=previous.tick + 1)

    def _warp(self, pose: Pose) -> None:
        game = self._game
        no_keys = [0.0] * (game.get_available_buttons_size() - len(MOUSE_BUTTONS))
        ticks_to_wait = START_TICK - game.get_episode_time()
        if ticks_to_wait > 0:
            game.make_action([*no_keys, 0, 0], ticks_to_wait)
        game.send_game_command(f"warp {round(pose.x)} {round(pose.y)}")
        turn = pose.yaw - math.radians(game.get_game_variable(import_vizdoom().GameVariable.ANGLE))
        game.make_action([*no_keys, *_mouse_deltas(math.remainder(turn, 2 * math.pi), 0)])
        game.make_action([*no_keys, 0, 0], _SETTLING_TICKS)

    def _read(self, reward: float, min_tick: int) -> TimeStep:
        game = self._game
        state = game.get_state()
        self.game_state = state
        # Leaving the level resets ViZDoom's clock, and ours must go on.
        tick = max(game.get_episode_time() - self._episode.start_tick, min_tick)
        objects = None
        shift = None
        if state is None:
            variables = np.array([game.get_game_variable(variable) for variable in self._variables])
        else:
            variables = state.game_variables
            if (reported := state.objects) is not None:  # each read of `objects` builds the list anew
                objects = self.tracker.update(reported)
            if self._moving_planes:
                shift = self._moving_planes.read_shift(state.sectors)
        ended = state is None
        return TimeStep(tick, reward, ended, variables, objects, shift, self.tracker.next_id, self.tracker.overflow)


class _MovingPlanes:
    """Reads the heights of the floors and the ceilings that can move."""

    def __init__(self, terrain: Any) -> None:
        mover_by_plane = np.asarray(terrain.moving.mover)
        planes = np.flatnonzero(mover_by_plane)
        self._mover_count = terrain.moving.movers
        self._movers = mover_by_plane[planes]
        self._initial_heights = np.asarray(terrain.heights).ravel()[planes]
        # Each sector has two planes. jaxworld's sector 0 is the void, so the map's sectors are numbered one higher.
        self._sector_fields = [
            (plane // 2 - 1, "ceiling_height" if plane % 2 else "floor_height") for plane in planes.tolist()
        ]

    def read_shift(self, sectors: Sequence[Any]) -> Float[np.ndarray, " movers"]:
        heights = [getattr(sectors[sector], field) for sector, field in self._sector_fields]
        shift = np.zeros(self._mover_count, np.float32)
        shift[self._movers] = heights - self._initial_heights
        return shift


def screen_sizes(world: World) -> tuple[tuple[int, int], ...]:
    """Returns ViZDoom's screens whose field of view is nearest to a world's, from the smallest to the largest."""
    aspect_ratio = DOOM_ASPECT_RATIO * getattr(world.renderer, "widening", 1)
    return _SCREEN_SIZES[min(_SCREEN_SIZES, key=lambda ratio: abs(ratio - aspect_ratio))]


def has_moving_planes(world: World) -> bool:
    """Returns whether any floor or ceiling of the world can move."""
    moving = world.terrain.moving if isinstance(world.terrain, SectorTerrain) else None
    return moving is not None and bool(np.asarray(moving.mover).any())


def check_playable(source: Source) -> None:
    """Raises if ViZDoom cannot play this world."""
    terrain = source.spec.terrain
    if not terrain.wad:
        cause = "it is no map of a WAD. Name one such as freedoom2/MAP01, or a task such as doom/basic"
    elif source.spec.episode.total_players > 1:
        cause = "it has more than one player or bot"
    elif isinstance(terrain.map, list) and len(terrain.map) > 1:
        cause = "it has several maps. Record one at a time"
    elif terrain.textures:
        cause = "it redraws its textures"
    else:
        return
    raise JaxworldValueError(f"ViZDoom cannot play {source.name}: {cause}.")


@contextlib.contextmanager
def open_env(
    source: Source,
    world: World,
    initial_entities: Entities,
    config: Path | None,
    buttons: Sequence[str],
    sensors: SensorConfig,
) -> Iterator[VizdoomEnv]:
    """Starts a ViZDoom process that plays a world's map.

    Args:
        source: The world's source, which has passed `check_playable`.
        world: The world that was built from it.
        initial_entities: The entities of one of its first states, as NumPy arrays.
        config: The .cfg that the source extends, if any.
        buttons: The player's buttons. It always has a mouse too.
        sensors: What ViZDoom is to report.
    """
    terrain = source.spec.terrain
    game = load_config(config) if config else import_vizdoom().DoomGame()
    map_settings = MapSettings.of(source)
    map_settings.configure(game)
    _configure_episode(game, source)
    _configure_buttons(game, buttons)
    _configure_rendering(game, source)
    _configure_sensors(game, sensors, has_moving_planes(world))

    with tempfile.TemporaryDirectory(prefix="jaxworld-vizdoom-") as folder:
        if terrain.is_static:
            is_damaging = np.asarray(getattr(world.terrain, "damage", [0]))[1:] > 0
            wad = Wad.open(cast(Path, map_settings.wad))
            static_wad = Path(folder) / wad.path.name
            static_wad.write_bytes(strip_specials(wad, cast(str, map_settings.map), is_damaging))
            game.set_doom_scenario_path(str(static_wad))
        with run_game(game, source.name, sensors.screen, source.spec.view.greyscale):
            yield VizdoomEnv(game, source, world, initial_entities)


def _configure_episode(game: Any, source: Source) -> None:
    episode = source.spec.episode
    game.set_episode_start_time(episode.start_tick)
    game.set_episode_timeout(0)
    game.set_living_reward(episode.living_reward)
    game.set_death_penalty(episode.death_penalty)
    game.set_map_exit_reward(episode.exit_reward)
    game.add_game_args("+sv_cheats 1 +cl_showsecretmessage 0")


def _configure_buttons(game: Any, buttons: Sequence[str]) -> None:
    vzd = import_vizdoom()
    game.set_available_buttons([getattr(vzd.Button, name.upper()) for name in (*buttons, *MOUSE_BUTTONS)])
    for name in MOUSE_BUTTONS:
        game.set_button_max_value(getattr(vzd.Button, name), 0)  # which means no limit


def _configure_rendering(game: Any, source: Source) -> None:
    """Turns off whatever jaxworld does not draw."""
    view = source.spec.view
    game.set_render_hud(view.status_bar)
    game.set_render_weapon(view.weapon and source.spec.episode.combat)
    game.set_render_crosshair(view.crosshair)
    game.set_render_messages(False)
    game.set_render_screen_flashes(False)
    game.set_render_decals(False)
    game.set_render_particles(False)
    game.set_render_all_frames(False)


def _configure_sensors(game: Any, sensors: SensorConfig, reports_sectors: bool) -> None:
    game.set_available_game_variables([getattr(import_vizdoom().GameVariable, name) for name in GAME_VARIABLES])
    game.set_objects_info_enabled(sensors.objects)
    game.set_sectors_info_enabled(reports_sectors)
    game.set_labels_buffer_enabled(sensors.labels)
    game.set_depth_buffer_enabled(sensors.labels)
    game.set_automap_buffer_enabled(False)
    game.set_notifications_buffer_enabled(False)


def _mouse_deltas(yaw: float, pitch: float) -> list[float]:
    """Converts radians to the values of MOUSE_BUTTONS. ViZDoom rounds down, so each is the middle of its step."""
    steps = (round(-yaw / MOUSE_STEP), round(pitch / MOUSE_STEP))
    return [math.degrees((step + 0.5) * MOUSE_STEP) if step else 0.0 for step in steps]
