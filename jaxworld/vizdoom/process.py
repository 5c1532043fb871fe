"""Starts the engine without a window, and cleans up after it."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from jaxworld.errors import JaxworldValueError, install_advice
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.maps import read_map

RESOLUTION = (120, 160)  # the engine's smallest
_PLAYER_START = 1  # its thing type
_TRIAL_SECONDS = 120
_TRIAL = """
import sys, vizdoom
game = vizdoom.DoomGame()
game.set_doom_game_path(sys.argv[1])
game.set_doom_scenario_path(sys.argv[2])
game.set_doom_map(sys.argv[3])
game.set_window_visible(False)
game.init()
game.close()
"""
# Its input ends when the process that started it does.
_SWEEPER = """
import contextlib, os, shutil, sys
sys.stdin.read()
import psutil
for process in psutil.process_iter(["cwd", "name"]):
    if process.info["cwd"] == os.path.realpath(sys.argv[1]) and process.info["name"].startswith(("vizdoom", "python")):
        with contextlib.suppress(psutil.Error):
            process.kill()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def vizdoom() -> Any:
    try:
        import vizdoom as module
    except ImportError as error:
        raise JaxworldValueError(f"ViZDoom is not installed. {install_advice('doom')}.") from error
    return module


def wad_path(wad: str | Path) -> Path:
    """Takes a path, "freedoom1" or "freedoom2"."""
    return installed_iwad(str(wad)).resolve() if wad in GAMES else Path(wad).expanduser().resolve()


def has_start(wad: Wad, map: str | None = None) -> bool:
    return bool((read_map(wad, map).things.type == _PLAYER_START).any())


@contextlib.contextmanager
def running(game: Any, name: str, resolution: tuple[int, int] = RESOLUTION, greyscale: bool = False) -> Iterator[Any]:
    """Runs a configured `DoomGame` in a folder of its own. Inside, its failures are JaxworldErrors about `name`."""
    module = vizdoom()
    failures = tuple(getattr(module, entry) for entry in dir(module) if entry.endswith("Exception"))
    _settle_files(game)
    game.set_mode(module.Mode.PLAYER)
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    game.set_audio_buffer_enabled(False)
    game.set_console_enabled(False)
    game.set_screen_format(module.ScreenFormat.GRAY8 if greyscale else module.ScreenFormat.RGB24)
    game.set_screen_resolution(getattr(module.ScreenResolution, f"RES_{resolution[1]}X{resolution[0]}"))
    with _engine_folder() as folder:
        game.set_doom_config_path(str(Path(folder) / "engine.ini"))
        try:
            # The engine writes into the working directory that it inherits, and has no setting for another.
            with contextlib.chdir(folder):
                game.init()
            yield game
        except failures as error:
            raise JaxworldValueError(f"{name}: ViZDoom failed: {error}") from error
        finally:
            game.close()


@contextlib.contextmanager
def _engine_folder() -> Iterator[str]:
    """A working directory. If this process is killed, a second one ends whatever still runs there, and removes it."""
    with tempfile.TemporaryDirectory(prefix="jaxworld-engine-") as folder:
        command = [sys.executable, "-P", "-c", _SWEEPER, folder]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet) as sweeper:
            try:
                yield folder
            finally:
                sweeper.kill()


def _settle_files(game: Any) -> None:
    """Makes the paths absolute, and refuses what would crash or hang the engine."""
    iwad = game.get_doom_game_path()
    if iwad and not Path(iwad).exists() and Path(iwad).stem in GAMES:
        iwad = Path(iwad).stem
    wads = [Wad.open(wad_path(iwad or "freedoom2"))]
    game.set_doom_game_path(str(wads[0].path))
    if scenario := game.get_doom_scenario_path():
        wads.insert(0, Wad.open(wad_path(scenario)))
        game.set_doom_scenario_path(str(wads[0].path))
    map = game.get_doom_map()
    holder = next((wad for wad in wads if map.upper() in wad.maps), wads[0])
    if not has_start(holder, map):
        raise JaxworldValueError(
            f"{holder.path}, map {map.upper()}: it has no start for player 1, which ViZDoom needs."
        )
    if not all(wad.path.is_relative_to(Path(vizdoom().__file__).resolve().parent) for wad in wads):
        files = game.get_doom_game_path(), game.get_doom_scenario_path()
        if not _starts(*files, map, tuple(wad.digest for wad in wads)):
            raise JaxworldValueError(
                f"{wads[0].path}: ViZDoom failed to start map {map.upper()}. Look for a mistake in the file's "
                "DECORATE, MAPINFO or map lumps, by opening it in ViZDoom with the console enabled."
            )


@functools.cache
def _starts(iwad: str, scenario: str, map: str, digests: tuple[str, ...]) -> bool:
    """An engine that dies as it starts takes its Python process along, so a spare one tries first."""
    with _engine_folder() as folder:
        command = [sys.executable, "-c", _TRIAL, iwad, scenario, map]
        trial = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            return trial.wait(_TRIAL_SECONDS) == 0
        except psutil.TimeoutExpired:
            return False
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [*trial.children(), trial]:
                    process.kill()
