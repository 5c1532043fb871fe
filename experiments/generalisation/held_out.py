"""One run of sweep.toml: trains PPO on the first mazes, and scores it on those and on mazes that it has never seen."""

import json
from pathlib import Path

from jaxworld.evaluate import score
from jaxworld.train import train
from jaxworld.train.config import read_config
from jaxworld.train.sweeps.function_objective import Trial

FIRST_HELD_OUT = 100_000


def train_and_score(trial: Trial) -> float:
    """Returns the mean return on the held-out mazes. Both returns go in the trial's `returns.json`."""
    settings = trial.settings
    config = read_config(Path(__file__).parent / settings["config"])
    config = config.with_overrides({"seed": trial.seed, "world.levels": settings["levels"]})
    run = train(config, trial.folder / "run").out

    held_out = range(FIRST_HELD_OUT, FIRST_HELD_OUT + settings["held_out"])
    returns = {}
    for name, levels in {"training": settings["levels"], "held_out": held_out}.items():
        result = score(run, config.world.source, levels=levels, episodes=settings["episodes"], seed=trial.seed)
        returns[name] = result.mean_return
    (trial.folder / "returns.json").write_text(json.dumps(returns), encoding="utf-8")
    return returns["held_out"]
