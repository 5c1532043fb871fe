"""The engine set up to play what one of our worlds describes, read a step at a time."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from jaxworld.core.state import Entities
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.terrain import SectorTerrain
from jaxworld.vizdoom.maps import MOUSE, START_TICK, Pose
from jaxworld.vizdoom.objects import Objects, Roster, engine_names
from jaxworld.vizdoom.process import RESOLUTION, running, vizdoom, wad_path
from jaxworld.vizdoom.static_maps import stilled_wad
from jaxworld.vizdoom.tasks import load_config
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.spec import Source

MOUSE_STEP = 2 * math.pi / 65536  # radians; the engine turns by whole numbers of these
SCREENS = (RESOLUTION, (240, 320), (480, 640), (600, 800), (768, 1024), (960, 1280), (1200, 1600))
VARIABLES = (
    *(f"{vector}_{axis}" for vector in ("POSITION", "VELOCITY") for axis in "XYZ"),
    *("ANGLE", "PITCH", "CAMERA_POSITION_Z", "HEALTH", "DAMAGE_TAKEN", "DEAD"),
    *engine_names()["attributes"].values(),
)
_SETTLING = 2  # ticks after a warp


class Reading(NamedTuple):
    """What the engine shows after a step, in its own units."""

    tick: int  # of our clock
    reward: float
    ended: bool
    variables: Float[np.ndarray, " variables"]
    objects: Objects | None  # None if they are not watched, and once the episode has ended
    shift: Float[np.ndarray, " movers"] | None  # likewise
    next_id: int
    overflow: int


class Needs(NamedTuple):
    """Each costs time in every step."""

    screen: tuple[int, int] = RESOLUTION  # one of SCREENS
    objects: bool = True
    labels: bool = False  # and depth


class Twin:
    """One engine process. It has no timeout, as it shows nothing of the step in which it ends an episode."""

    def __init__(self, game: Any, source: Source, world: World, start: Entities) -> None:
        self._game, self._episode, self._kinds, self._start = game, source.spec.episode, world.kinds, start
        self._variables = [getattr(vizdoom().GameVariable, name) for name in VARIABLES]
        self._movers = _Movers(world.terrain) if game.is_sectors_info_enabled() else None
        self.roster = Roster(world.kinds, start)
        self.shown: Any = None  # the engine's state, with its buffers; None once the episode has ended

    @property
    def pitch(self) -> float:
        """In radians; up is +."""
        return -math.radians(self._game.get_game_variable(vizdoom().GameVariable.PITCH))

    def reset(self, seed: int, pose: Pose | None = None) -> Reading:
        game = self._game
        game.set_seed(seed)
        game.new_episode()
        if not self._episode.combat:
            game.send_game_command("god")
        if pose is not None:
            idle = [0.0] * (game.get_available_buttons_size() - len(MOUSE))
            if (wait := START_TICK - game.get_episode_time()) > 0:
                game.make_action([*idle, 0, 0], wait)
            game.send_game_command(f"warp {round(pose.x)} {round(pose.y)}")
            turn = pose.yaw - math.radians(game.get_game_variable(vizdoom().GameVariable.ANGLE))
            game.make_action([*idle, *_deltas(math.remainder(turn, 2 * math.pi), 0)])
            game.make_action([*idle, 0, 0], _SETTLING)
        self.roster = Roster(self._kinds, self._start)
        return self._read(0.0, 0)

    def step(self, held: Sequence[float], left: float, up: float, ticks: int, last: Reading) -> Reading:
        """Holds the buttons, and turns by `left` and `up` radians a tick, each rounded to MOUSE_STEP."""
        return self._read(self._game.make_action([*held, *_deltas(left, up)], ticks), last.tick + 1)

    def _read(self, reward: float, earliest: int) -> Reading:
        game, roster = self._game, self.roster
        self.shown = shown = game.get_state()
        tick = max(game.get_episode_time() - self._episode.start_tick, earliest)  # leaving the level resets the clock
        if shown is None:
            variables, objects, shift = np.array([*map(game.get_game_variable, self._variables)]), None, None
        else:
            variables = shown.game_variables
            objects = None if (things := shown.objects) is None else roster.call(things)
            shift = self._movers.shift(shown.sectors) if self._movers else None
        return Reading(tick, reward, shown is None, variables, objects, shift, roster.next_id, roster.overflow)


class _Movers:
    """The floors and ceilings that can move. Our sectors are the map's, after the void."""

    def __init__(self, terrain: Any) -> None:
        mover = np.asarray(terrain.moving.mover)
        planes = np.flatnonzero(mover)
        self._count, self._mover = terrain.moving.movers, mover[planes]
        self._rest = np.asarray(terrain.heights).ravel()[planes]
        self._places = [(plane // 2 - 1, ("floor_height", "ceiling_height")[plane % 2]) for plane in planes.tolist()]

    def shift(self, sectors: Sequence[Any]) -> Float[np.ndarray, " movers"]:
        shift = np.zeros(self._count, np.float32)
        shift[self._mover] = [getattr(sectors[sector], height) for sector, height in self._places] - self._rest
        return shift


def has_movers(world: World) -> bool:
    moving = world.terrain.moving if isinstance(world.terrain, SectorTerrain) else None
    return moving is not None and bool(np.asarray(moving.mover).any())


def check_playable(source: Source) -> None:
    """Refuses a world that the engine cannot stand in for."""
    terrain, episode = source.spec.terrain, source.spec.episode
    refusals = {
        "it is no map of a WAD. Name one such as freedoom2/MAP01, or a task such as doom/basic": not terrain.wad,
        "it has more than one player or bot": episode.taken_seats > 1,
        "it has several maps. Record one at a time": isinstance(terrain.map, list) and len(terrain.map) > 1,
        "it redraws its textures": bool(terrain.textures),
    }
    if cause := next((cause for cause, holds in refusals.items() if holds), None):
        raise JaxworldValueError(f"ViZDoom cannot play {source.name}: {cause}.")


@contextlib.contextmanager
def open_twin(
    source: Source, world: World, start: Entities, config: Path | None, buttons: Sequence[str], needs: Needs
) -> Iterator[Twin]:
    """`start` is a first state's entities on the host, and `config` the .cfg that the source extends, if any."""
    module, terrain, episode, view = vizdoom(), source.spec.terrain, source.spec.episode, source.spec.view
    game = load_config(config) if config else module.DoomGame()
    wad = Wad.open(wad_path(cast(str, terrain.wad)))
    map = wad.find_map(terrain.map[0] if isinstance(terrain.map, list) else terrain.map)[0]
    game.set_doom_game_path(str(wad.path if wad.is_game else wad_path(terrain.iwad)))
    game.set_doom_scenario_path("" if wad.is_game else str(wad.path))
    game.set_doom_map(map)
    game.set_doom_skill(episode.skill)
    game.set_episode_start_time(episode.start_tick)
    game.set_episode_timeout(0)
    game.set_living_reward(episode.living_reward)
    game.set_death_penalty(episode.death_penalty)
    game.set_map_exit_reward(episode.exit_reward)
    game.add_game_args("+sv_cheats 1 +cl_showsecretmessage 0" + " -nomonsters" * (not terrain.monsters))
    game.set_available_buttons([getattr(module.Button, name.upper()) for name in (*buttons, *MOUSE)])
    game.set_available_game_variables([getattr(module.GameVariable, name) for name in VARIABLES])
    for delta in MOUSE:
        game.set_button_max_value(getattr(module.Button, delta), 0)
    drawn = {"hud": view.status_bar, "weapon": view.weapon and episode.combat, "crosshair": view.crosshair}
    for extra in (*drawn, "messages", "screen_flashes", "decals", "particles", "all_frames"):
        getattr(game, f"set_render_{extra}")(drawn.get(extra, False))
    served = {"objects_info": needs.objects, "sectors_info": has_movers(world)}
    served |= dict.fromkeys(("labels_buffer", "depth_buffer"), needs.labels)
    for extra in (*served, "automap_buffer", "notifications_buffer"):
        getattr(game, f"set_{extra}_enabled")(served.get(extra, False))

    with tempfile.TemporaryDirectory(prefix="jaxworld-engine-") as folder:
        if terrain.is_still:
            hurts = np.asarray(getattr(world.terrain, "damage", [0]))[1:] > 0
            (copy := Path(folder) / wad.path.name).write_bytes(stilled_wad(wad, map, hurts))
            game.set_doom_scenario_path(str(copy))
        with running(game, source.name, needs.screen, view.greyscale):
            yield Twin(game, source, world, start)


def _deltas(left: float, up: float) -> list[float]:
    """The engine rounds down, so each is given as the middle of its step."""
    steps = round(-left / MOUSE_STEP), round(up / MOUSE_STEP)
    return [math.degrees((step + 0.5) * MOUSE_STEP) if step else 0.0 for step in steps]
