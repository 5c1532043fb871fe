"""The sweep behind the manual's plot of generalisation runs, at a small size."""

import json
import tomllib
from pathlib import Path

import pytest

from jaxworld.train import sweep
from jaxworld.train.config import read_config
from tests.test_docs import PAGES, TINY_RUN, blocks

FOLDER = Path(__file__).parents[1] / "experiments" / "generalisation"


def test_the_guide_shows_the_sweeps_own_function():
    (function,) = blocks(PAGES["levels.md"], "py")
    assert function in (FOLDER / "held_out.py").read_text(encoding="utf-8")
    assert read_config(FOLDER / "ppo.toml").make_world().levels == (0,)


def test_the_sweep_trains_and_scores_on_other_levels(tmp_path):
    pytest.importorskip("optuna")
    (tmp_path / "tiny.toml").write_text(TINY_RUN)
    config = tomllib.loads((FOLDER / "sweep.toml").read_text(encoding="utf-8"))
    fixed = {"config": str(tmp_path / "tiny.toml"), "held_out": 1, "episodes": 2}
    small = {"function": str(FOLDER / config["function"]), "seeds": 1, "space": {"levels": [1]}, "fixed": fixed}
    best = sweep(config | small, tmp_path / "sweep").best
    returns = json.loads((best.folder / "seed-0" / "returns.json").read_text(encoding="utf-8"))
    assert best.mean == returns["held_out"] and set(returns) == {"training", "held_out"}
