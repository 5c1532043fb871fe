"""Runs the code of docs/behaviour-cloning.md at full size, and prints the teacher's, clone's and random returns."""

import contextlib
import re
import runpy
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from published import EXPERIMENTS, read_experiment

CONFIG = read_experiment("behaviour_cloning")
GUIDE = EXPERIMENTS.parent / "docs" / "behaviour-cloning.md"


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/behaviour_cloning.toml."""

    seeds: tuple[int, ...] = tuple(CONFIG["seeds"])


def run_guide(constants: dict[str, Any]) -> dict[str, float]:
    """Runs the guide with other constants. Returns the mean returns, the transitions and the seconds of CPU time."""
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.M | re.S))
    for name, value in constants.items():
        code, count = re.subn(rf"^{name} = .*", f"{name} = {value!r}", code, flags=re.M)
        if count != 1:
            raise ValueError(f"the guide has no constant {name}")
    start = time.process_time()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("guide.py").write_text(code, encoding="utf-8")
        names = runpy.run_path("guide.py")
    return names["returns"] | {"transitions": len(names["transitions"]), "CPU seconds": time.process_time() - start}


def main(options: Options) -> None:
    """Prints each seed's returns, and then their mean and standard deviation."""
    results = [run_guide(CONFIG["constants"] | {"SEED": seed}) for seed in options.seeds]
    print(f"Mean ± standard deviation of {len(results)} seeds:")
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"{name}: {np.mean(values):,.1f} ± {np.std(values):,.1f}")


if __name__ == "__main__":
    main(tyro.cli(Options))
