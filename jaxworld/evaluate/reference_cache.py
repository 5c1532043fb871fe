"""Keeps the episodes that ViZDoom played for a comparison, so that a changed world need not wait for them again."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np

from jaxworld.core.kinds import Kinds
from jaxworld.evaluate.episodes import EpisodeConfig, EpisodeResults, ProgressCallback, VariableSummary, play_vizdoom
from jaxworld.storage.atomic import atomic_replace
from jaxworld.vizdoom.process import import_vizdoom
from jaxworld.vizdoom.tasks import TaskSettings, load_config

_PACKAGE = Path(__file__).parents[1]
_PLAYING_CODE = ("core/action.py", "evaluate/episodes.py", "rollouts/scripted.py", "vizdoom/*.py", "vizdoom/*.toml")


def play_vizdoom_cached(
    folder: Path, settings: TaskSettings, config: EpisodeConfig, advance: ProgressCallback, kinds: Kinds
) -> EpisodeResults:
    """Like `play_vizdoom` for a built-in player, but reads the results from `folder` if they are there."""
    path = folder / f"{_digest(settings, config, kinds)}.npz"
    try:
        with np.load(path) as stored:
            results = EpisodeResults(stored["returns"], stored["lengths"], VariableSummary(*stored["variables"]))
        advance(config.episodes)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        results = play_vizdoom(settings, config, advance, kinds)
        with atomic_replace(path.absolute(), lambda: None) as temporary, temporary.open("wb") as file:
            np.savez(file, returns=results.returns, lengths=results.lengths, variables=np.stack(results.variables))
    return results


def _digest(settings: TaskSettings, config: EpisodeConfig, kinds: Kinds) -> str:
    """Hashes all that the episodes depend on: the settings, the task's files, and the code that plays it."""
    game = load_config(settings.path)
    settings.map_settings.configure(game)
    files = [settings.path, Path(game.get_doom_scenario_path()), Path(game.get_doom_game_path())]
    files += [path for pattern in _PLAYING_CODE for path in sorted(_PACKAGE.glob(pattern))]
    classes = (kinds.names, np.asarray(kinds.semantic).tolist()) if config.player == "scripted" else None
    digest = hashlib.sha256(repr((import_vizdoom().__version__, settings, config, classes)).encode())
    for path in filter(Path.is_file, files):
        digest.update(path.read_bytes())
    return digest.hexdigest()
