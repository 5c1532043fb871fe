"""Runs the guide docs/fitting.md over several seeds: the error of the fit, and the score of an agent trained in it."""

import re
import runpy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.train import fit_stage, train
from jaxworld.train.config import read_config
from published import read_experiment

CONFIG = read_experiment("fitted_stage")
ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/fitted_stage.toml. Runs in `out` are resumed."""

    worlds: tuple[Literal["fitted", "unfitted", "real"], ...] = ("fitted", "unfitted", "real")
    seeds: tuple[int, ...] = tuple(CONFIG["seeds"])
    episodes: int = CONFIG["episodes"]
    out: Path = Path("runs/fitted_stage")


def read_guide() -> dict[str, Any]:
    """Runs the guide's first block of code, which defines the stage, and returns its names."""
    guide = (ROOT / "docs" / "fitting.md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "guide.py")
        script.write_text(re.findall(r"^```python\n(.*?)^```", guide, re.M | re.S)[0], encoding="utf-8")
        return runpy.run_path(str(script))


def print_spread(label: str, values: list[float]) -> None:
    """Prints the mean over the seeds, and each seed's value."""
    print(f"{label}: {np.mean(values):.3g} (by seed: {', '.join(f'{value:.3g}' for value in values)})", flush=True)


def main(options: Options) -> None:
    """Trains an agent in each kind of world, and scores all in the real one."""
    make_model = read_guide()["make_model"]
    real = jw.make("doom/basic", resolution=(16, 48))
    models = [make_model(real, seed) for seed in options.seeds]
    fits = [fit_stage(model, "strafe", real, seed=seed) for model, seed in zip(models, options.seeds, strict=True)]
    for field in fits[0].held_out_error:
        print_spread(f"{field}, held out, before the fit", [fit.initial_error[field] for fit in fits])
        print_spread(f"{field}, held out, after the fit", [fit.held_out_error[field] for fit in fits])

    worlds = {"fitted": [fit.world for fit in fits], "unfitted": models, "real": [real] * len(models)}
    for name in options.worlds:
        returns = []
        for world, seed in zip(worlds[name], options.seeds, strict=True):
            config = read_config(ROOT / CONFIG["agent"]).with_overrides({"seed": seed})
            run = train(config, options.out / f"{name}_{seed}", world=world)
            returns.append(score(run.out, real, episodes=options.episodes).mean_return)
        print_spread(f"return in the real world, trained in the {name} one", returns)


if __name__ == "__main__":
    main(tyro.cli(Options))
