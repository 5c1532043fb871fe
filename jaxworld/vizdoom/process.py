"""Starts a ViZDoom process without a window, and cleans up after it."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from jaxworld.errors import JaxworldError, JaxworldValueError, install_advice
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map

RESOLUTION = (120, 160)  # height and width of ViZDoom's smallest screen
_PLAYER_START = 1  # the thing type of player 1's start

# A script that only starts and closes a game. Its arguments are the IWAD, the scenario and the map.
_TRIAL_SCRIPT = """
import sys, vizdoom
game = vizdoom.DoomGame()
game.set_doom_game_path(sys.argv[1])
game.set_doom_scenario_path(sys.argv[2])
game.set_doom_map(sys.argv[3])
game.set_window_visible(False)
game.init()
game.close()
"""
_TRIAL_TIMEOUT = 120  # seconds

# A script that waits for its input to close, which happens when its parent dies. It then kills whatever still runs in
# the folder that is its argument, and removes the folder.
_WATCHDOG_SCRIPT = """
import contextlib, os, shutil, sys
sys.stdin.read()
import psutil
for process in psutil.process_iter(["cwd", "name"]):
    if process.info["cwd"] == os.path.realpath(sys.argv[1]) and process.info["name"].startswith(("vizdoom", "python")):
        with contextlib.suppress(psutil.Error):
            process.kill()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def import_vizdoom() -> Any:
    """Imports and returns the `vizdoom` library, or raises an error that names the extra to install."""
    try:
        import vizdoom as vzd
    except ImportError as error:
        raise JaxworldError(f"ViZDoom is not installed. {install_advice('doom')}.") from error
    return vzd


def wad_path(wad: str | Path) -> Path:
    """Returns the absolute path of a WAD, given its path, "freedoom1" or "freedoom2"."""
    return installed_iwad(str(wad)).resolve() if wad in GAMES else Path(wad).expanduser().resolve()


def has_player_start(wad: Wad, map_name: str | None = None) -> bool:
    """Returns whether a map, by default the first, has a start for player 1."""
    return bool((read_map(wad, map_name).things.type == _PLAYER_START).any())


@contextlib.contextmanager
def run_game(game: Any, name: str, resolution: tuple[int, int] = RESOLUTION, greyscale: bool = False) -> Iterator[Any]:
    """Runs a configured `vizdoom.DoomGame` in a temporary folder, and closes it afterwards.

    Args:
        game: A game that has not been started.
        name: What error messages call it.
        resolution: The screen's height and width, which must be a size that ViZDoom has.
        greyscale: Whether the screen has one channel in place of three.

    Raises:
        JaxworldValueError: If ViZDoom cannot start the map.
        JaxworldError: In place of any exception of ViZDoom's own, also from inside the block.
    """
    vzd = import_vizdoom()
    vizdoom_errors = tuple(getattr(vzd, member) for member in dir(vzd) if member.endswith("Exception"))
    _check_startable(game, _resolve_wads(game))
    height, width = resolution
    game.set_mode(vzd.Mode.PLAYER)
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    game.set_audio_buffer_enabled(False)
    game.set_console_enabled(False)
    game.set_screen_format(vzd.ScreenFormat.GRAY8 if greyscale else vzd.ScreenFormat.RGB24)
    game.set_screen_resolution(getattr(vzd.ScreenResolution, f"RES_{width}X{height}"))
    with _working_folder() as folder:
        game.set_doom_config_path(str(Path(folder) / "vizdoom.ini"))
        try:
            # ViZDoom writes into the working directory that it inherits, and has no setting for another.
            with contextlib.chdir(folder):
                game.init()
            yield game
        except vizdoom_errors as error:
            raise JaxworldError(f"{name}: ViZDoom failed: {error}") from error
        finally:
            game.close()


@contextlib.contextmanager
def _working_folder() -> Iterator[str]:
    """Yields a temporary folder, which a watchdog process cleans up if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="jaxworld-vizdoom-") as folder:
        command = [sys.executable, "-P", "-c", _WATCHDOG_SCRIPT, folder]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        ) as watchdog:
            try:
                yield folder
            finally:
                watchdog.kill()


def _resolve_wads(game: Any) -> list[Wad]:
    """Makes the game's paths absolute, and returns its WADs: the scenario first, if it has one, and then the IWAD."""
    iwad = game.get_doom_game_path()
    if iwad and not Path(iwad).exists() and Path(iwad).stem in GAMES:
        iwad = Path(iwad).stem
    wads = [Wad.open(wad_path(iwad or "freedoom2"))]
    game.set_doom_game_path(str(wads[0].path))
    if scenario := game.get_doom_scenario_path():
        wads.insert(0, Wad.open(wad_path(scenario)))
        game.set_doom_scenario_path(str(wads[0].path))
    return wads


def _check_startable(game: Any, wads: list[Wad]) -> None:
    """Raises for a map that would crash or hang ViZDoom. The WADs that ship with ViZDoom need no trial run."""
    map_name = game.get_doom_map()
    map_wad = next((wad for wad in wads if map_name.upper() in wad.maps), wads[0])
    if not has_player_start(map_wad, map_name):
        raise JaxworldValueError(
            f"{map_wad.path}, map {map_name.upper()}: it has no start for player 1, which ViZDoom needs."
        )
    library_folder = Path(import_vizdoom().__file__).resolve().parent
    if all(wad.path.is_relative_to(library_folder) for wad in wads):
        return
    digests = tuple(wad.digest for wad in wads)
    if not _trial_succeeds(game.get_doom_game_path(), game.get_doom_scenario_path(), map_name, digests):
        raise JaxworldValueError(
            f"{wads[0].path}: ViZDoom failed to start map {map_name.upper()}. Look for a mistake in the file's "
            "DECORATE, MAPINFO or map lumps, by opening it in ViZDoom with the console enabled."
        )


@functools.cache
def _trial_succeeds(iwad: str, scenario: str, map_name: str, digests: tuple[str, ...]) -> bool:
    """Starts the map from a spare Python process, since a ViZDoom that dies on starting takes Python down with it.

    `digests` is only part of the cache's key, so that a file which has changed is tried again.
    """
    with _working_folder() as folder:
        command = [sys.executable, "-c", _TRIAL_SCRIPT, iwad, scenario, map_name]
        trial = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            return trial.wait(_TRIAL_TIMEOUT) == 0
        except psutil.TimeoutExpired:
            return False
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*trial.children(), trial]:
                    process.kill()
