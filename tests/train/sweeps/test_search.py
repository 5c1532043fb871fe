"""Searching, pruning and reporting, over cheap functions."""

import csv
import itertools
import json
import math
import statistics
import sys

import jax.numpy as jnp
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.train import sweep
from jaxworld.train.sweeps import results


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing takes longer than these sweeps."""
    from matplotlib.figure import Figure

    monkeypatch.setattr(results, "plot_sweep", lambda *_: Figure((0.1, 0.1)))


def in_order(result):
    return sorted(result.trials, key=lambda row: row.number)


def test_a_grid_runs_each_point_and_seed_once_and_reports_them(tmp_path):
    calls = []

    def function(trial):
        calls.append((trial.settings["C"], trial.settings["shape"], trial.settings["scale"], trial.seed))
        (trial.folder / "mine").touch(exist_ok=False)
        trial.report(jnp.int32(0), jnp.float32(1))
        return trial.settings["C"] * len(trial.settings["shape"]) + trial.seed**2

    config = {"space": {"C": {"low": 1, "high": 3}, "shape": [[8], [8, 8]]}, "fixed": {"scale": "$"}, "seeds": 3}
    result = sweep(config, tmp_path, function)
    assert sorted(calls) == list(itertools.product([1, 2, 3], [[8], [8, 8]], "$", range(3)))
    assert (result.best.settings, result.best.values) == ({"C": 3, "shape": [8, 8]}, [6, 7, 10])
    rows = list(csv.DictReader(result.table.read_text().splitlines()))
    assert [float(row["seed_0"]) for row in rows] == [6, 4, 3, 2, 2, 1]
    assert (float(rows[0]["mean"]), float(rows[0]["spread"])) == pytest.approx((23 / 3, math.sqrt(13 / 3)))
    assert len(Image.open(result.plot).getcolors(10**6)) > 50


@pytest.mark.usefixtures("no_plot")
class TestWithoutPlots:
    def test_tpe_comes_closer_than_random_search(self, tmp_path):
        def late_distance(search):
            config = {"search": search, "trials": 40, "direction": "minimise"}
            config["space"] = {"x": {"low": 1e-6, "high": 1, "log": True}, "unused": ["a", None]}
            result = sweep(config, tmp_path / search, lambda trial: abs(math.log10(trial.settings["x"]) + 5))
            assert result.best.mean == min(row.mean for row in result.trials)
            return statistics.median(row.mean for row in in_order(result)[20:])

        assert late_distance("tpe") < 0.5 * late_distance("random")

    @pytest.mark.parametrize("search", ["random", "tpe"])
    def test_raising_trials_ends_where_one_longer_sweep_does(self, tmp_path, search):
        config = {"search": search, "space": {"x": {"low": 0.0, "high": 1}}}
        calls = []

        def function(trial):
            calls.append(trial.number)
            return trial.settings["x"]

        sweep(config | {"trials": 11}, tmp_path / "a", function)
        extended = sweep(config | {"trials": 14}, tmp_path / "a", function)
        assert calls == list(range(14))
        uninterrupted = sweep(config | {"trials": 14}, tmp_path / "b", function)
        assert [row.settings for row in extended.trials] == [row.settings for row in uninterrupted.trials]
        assert len({row.mean for row in extended.trials}) == 14
        with pytest.raises(jw.JaxworldError, match="trials was 14 and is now 11"):
            sweep(config | {"trials": 11}, tmp_path / "a", function)

    @pytest.mark.parametrize(("direction", "sign"), [("maximise", 1), ("minimise", -1)])
    def test_a_trial_behind_the_median_stops_early(self, tmp_path, direction, sign):
        steps = {}

        def function(trial):
            for step in range(10):
                steps[trial.settings["x"], trial.seed] = step
                # A later seed's offset must not count against the first seed.
                value = sign * (trial.settings["x"] * step + 100 * trial.seed)
                try:
                    trial.report(step, value)
                except Exception:
                    pytest.fail("pruning must pass a function's own handlers")
            return value

        config = {"space": {"x": [1, 5, 2, 4]}, "seeds": 2, "direction": direction}
        result = sweep(config | {"prune": {"after_trials": 2, "after_step": 3}}, tmp_path, function)
        assert [row.state for row in in_order(result)] == ["complete", "complete", "pruned", "complete"]
        assert (steps[2, 0], (2, 1) in steps, result.best.settings) == (3, False, {"x": 5})

    def test_failures_are_reported_and_stop_nothing(self, tmp_path):
        functions = {
            "raises": lambda trial: 1 / 0,
            "exits": lambda trial: sys.exit(1),
            "nothing": lambda trial: None,
            "nan": lambda trial: math.nan,
            "swapped": lambda trial: trial.report(0.5, 1),
            "works": lambda trial: -1,
        }
        config = {"space": {"function": list(functions)}}
        result = sweep(config, tmp_path, lambda trial: functions[trial.settings["function"]](trial))
        causes = ["ZeroDivisionError: division", "SystemExit", "not None", "not nan", "whole step"]
        assert all(cause in row.error for cause, row in zip(causes, result.trials[1:], strict=True))
        assert "1 / 0" in (result.trials[1].folder / "error.txt").read_text()
        assert result.best.settings == {"function": "works"}

        (result.trials[1].folder / "result.json").unlink()
        again = sweep(config, tmp_path, lambda trial: 7)
        assert [(row.number, row.mean) for row in again.trials if row.state == "complete"] == [(0, 7), (5, -1)]

    def test_a_changed_config_is_refused_with_its_differences(self, tmp_path):
        sweep({"space": {"x": [1, 2], "y": [1, 2]}}, tmp_path, lambda trial: 0)
        sweep({"space": {"y": [1, 2], "x": [1, 2]}, "search": "GRID"}, tmp_path, lambda trial: 0)
        with pytest.raises(jw.JaxworldError) as raised:
            sweep({"space": {"x": [1, 3], "y": [1, 2]}, "seeds": 2, "fixed": {"z": 1}}, tmp_path, lambda trial: 0)
        assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
            "space.x was [1, 2] and is now [1, 3]",
            "seeds was [0] and is now [0, 1]",
            "fixed.z was not set and is now 1",
        ]

    def test_foreign_newer_and_damaged_folders_are_refused(self, tmp_path):
        def run():
            return sweep({"space": {"x": [1]}}, tmp_path, lambda trial: 0)

        (tmp_path / "results.csv").write_text("mine")
        with pytest.raises(jw.JaxworldError, match=r"holds results\.csv and no sweep"):
            run()
        (tmp_path / "results.csv").unlink()
        (run().best.folder / "result.json").write_text('{"number": 0, "se')
        with pytest.raises(jw.JaxworldError, match=r"result\.json: this file is damaged"):
            run()
        (tmp_path / "sweep.json").write_text(json.dumps({"version": 99}))
        with pytest.raises(jw.JaxworldError, match=r"newer format \(version 99"):
            run()


@pytest.mark.usefixtures("no_plot")
@pytest.mark.parametrize(("search", "side", "runs"), [("tpe", 5, 20), ("random", 5, 20), ("tpe", 2, 4)])
def test_no_settings_are_run_twice(tmp_path, search, side, runs):
    def cost(trial):
        calls.append((trial.settings["a"], trial.settings["b"]))
        return sum(calls[-1])

    calls = []
    space = {name: list(range(side)) for name in "ab"}
    result = sweep({"search": search, "trials": 20, "space": space}, tmp_path, cost)
    assert len(calls) == len(set(calls)) == runs
    assert [row.mean for row in result.trials] == [sum(row.settings.values()) for row in result.trials]
    assert len(result.trials) == 20


def test_formulas_and_control_codes_are_escaped_in_the_table(tmp_path):
    table = sweep({"space": {"label": ["=1+1", "\x1b[31m"], "number": [-1]}}, tmp_path, lambda trial: 0).table
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["label"], row["number"]) for row in rows] == [("'=1+1", "-1"), ("\\x1b[31m", "-1")]
