"""A user's own `Learner`, named in a config. It needs no compilation."""

import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxworld as jw
from jaxworld.train import manifest, run_folder, sweep, train
from jaxworld.train.sweeps import results

CODE = '''
import numpy as np

from jaxworld.train import Table

START = 0.0


class Options(Table):
    stride: float = 1.0


class Walker:
    """Adds the stride and the seed in each update."""

    steps_per_update = 1
    fingerprint = "walk"

    def __init__(self, configs):
        self.seeds = [config.seed for config in configs]
        self.stride = configs[0].read_options(Options).stride

    def init_carries(self):
        return [self.abstract_carry() for _ in self.seeds]

    def abstract_carry(self):
        return np.full(2, START, np.float32)

    def update(self, carries):
        carries = [carry + self.stride + seed for carry, seed in zip(carries, self.seeds)]
        return carries, [{"distance": carry[0]} for carry in carries]

    def export_model(self, carry):
        return carry
'''
CONFIG = 'learner = "walker.py:Walker"\nsteps = 4\n\n[options]\nstride = 2\n'


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(run_folder, "write_plot", lambda *_: None)
    monkeypatch.setattr(results, "plot_sweep", lambda *_: Figure((0.1, 0.1)))
    (tmp_path / "walker.py").write_text(CODE)
    (tmp_path / "run.toml").write_text(CONFIG)


def test_a_run_resumes_after_harmless_edits_and_after_no_others(tmp_path, monkeypatch):
    train("run.toml", "run", callback=lambda metrics: metrics["update"] == 2)
    (tmp_path / "walker.py").write_text(CODE.replace("START = 0.0", "START = 1.0"))
    with pytest.raises(jw.JaxworldError, match="began before a change to the learner's code"):
        train("run.toml", "run")

    (tmp_path / "moved").mkdir()
    (tmp_path / "moved" / "walker.py").write_text(CODE.replace("Adds", "Sums") + "\nunused = 1  # a comment\n")
    (tmp_path / "moved" / "run.toml").write_text(CONFIG)
    assert train("moved/run.toml", "run").resumed_from == 2
    np.testing.assert_array_equal(jw.load("run/final"), [8, 8])

    versions = manifest._current_versions() | {"jax": "99"}
    monkeypatch.setattr(manifest, "_current_versions", lambda: versions)
    with pytest.warns(jw.JaxworldWarning, match="another version of jax"):
        train("run.toml", "run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("carry + self.stride", "1 / 0 + self.stride", "Walker failed at walker.py, line 30: ZeroDivisionError"),
        ("[carry + self", "[carry[:1] + self", r"carry with float32\[1\], where abstract_carry has float32\[2\]"),
        ("carry[0]}", "carry}", "the metric 'distance' must be one number"),
        ("return carries, ", "return ", r"update must return \(carries, metrics\)"),
        ("def export_model", "def export", "Walker lacks export_model"),
        ("return carry\n", "return print\n", "has a model that cannot be saved"),
        ("stride: float", "strides: float", "run.toml, line 5: unknown key 'stride'"),
    ],
)
def test_a_learner_that_fails_is_named_and_can_be_mended(tmp_path, old, new, message):
    (tmp_path / "walker.py").write_text(CODE.replace(old, new))
    with pytest.raises(jw.JaxworldError, match=message):
        train("run.toml", "run")
    (tmp_path / "walker.py").write_text(CODE)
    assert train("run.toml", "run").metrics["distance"] == 8


def test_its_options_are_swept_one_value_at_a_time():
    config = {"train": "run.toml", "metric": "distance", "seeds": 2, "space": {"options.stride": [1.0, 3.0]}}
    assert [trial.values for trial in sweep(config, "out").trials] == [[12, 16], [4, 8]]


def test_a_sweep_of_seeds_alone_is_one_trial_and_refuses_changed_code(tmp_path):
    config = {"train": "run.toml", "metric": "distance", "seeds": 3}
    (trial,) = sweep(config, "out").trials
    assert (trial.settings, trial.values, trial.spread) == ({}, [8, 12, 16], 4)
    (tmp_path / "walker.py").write_text(CODE.replace("+ seed", "- seed"))
    with pytest.raises(jw.JaxworldError, match="the code's fingerprint was"):
        sweep(config, "out")
