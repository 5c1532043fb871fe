"""Measures the seconds from `jw.make` to the end of a first short rollout with frames, beside those of a release.

Each figure includes making the world and resetting the batch, and leaves out Python's imports. The release is taken
from this checkout's history.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from published import read_experiment

CONFIG = read_experiment("startup")
ROOT = Path(__file__).parents[1]
_COLUMNS = ("The release, cold", "Cold", "A new process", "A new batch size", "A new program")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/startup.toml."""

    worlds: tuple[str, ...] = tuple(CONFIG["worlds"])
    release: str = CONFIG["release"]
    """A commit."""
    batch: int = CONFIG["batch"]
    rounds: int = CONFIG["rounds"]


def run(source: Path, cache: str, name: str, batch: int, *cases: str) -> list[float]:
    """Returns the seconds of each case of first_result.py, run in turn in a new process on the code in `source`."""
    environment = {key: value for key, value in os.environ.items() if "COMPILATION_CACHE" not in key}
    environment |= {"PYTHONPATH": str(source), "XDG_CACHE_HOME": cache}
    command = [sys.executable, str(Path(__file__).with_name("first_result.py")), name, str(batch), *cases]
    return json.loads(subprocess.check_output(command, env=environment))


def measure(release: Path, name: str, options: Options) -> np.ndarray:
    """Returns the seconds, `[rounds, columns]`. The release, which takes most of the time, runs only once."""
    release_cold = None
    rounds = []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            if release_cold is None:
                release_cold = run(release, cache, name, options.batch, "rollout")
            cold = run(ROOT, cache, name, options.batch, "rollout")
            cached = run(ROOT, cache, name, options.batch, "rollout", "batch", "program")
            rounds.append([*release_cold, *cold, *cached])
    return np.array(rounds)


def _cells(rounds: np.ndarray) -> list[str]:
    return [f"{rounds[0, 0]:.1f} |", *(f"{column.mean():.1f} ± {column.std():.1f} |" for column in rounds.T[1:])]


def main(options: Options) -> None:
    """Prints a row for each world."""
    print(f"Seconds, mean ± standard deviation of {options.rounds} rounds. The release is {options.release}.\n")
    print("| World |", *(f"{column} |" for column in _COLUMNS), "\n|", "--- |" * (1 + len(_COLUMNS)))
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.zip")
        subprocess.run(["git", "archive", "--output", str(archive), options.release], cwd=ROOT, check=True)
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)
        for name in options.worlds:
            seconds.append(measure(Path(folder), name, options))
            print(f"| {name} |", *_cells(seconds[-1]), flush=True)
    means = np.exp(np.log(seconds).mean(axis=0))
    print("| geometric mean |", *_cells(means))
    speedup = means[:, 0] / means[:, 1]
    factor = f"{speedup.mean():.1f} ± {speedup.std():.1f}"
    print(f"\nFrom cold, a first result comes {factor} times sooner than in the release.")


if __name__ == "__main__":
    main(tyro.cli(Options))
