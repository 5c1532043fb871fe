"""The training loop and a run's folder, with a toy learner that needs no compilation."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.train import loop, run_folder, train
from jaxworld.train.metrics import read_metrics, write_plot
from tests.train.toy_learner import CONFIG, ToyLearner

ROOT = Path(__file__).parents[2]
ALWAYS_CHECKPOINT = CONFIG | {"checkpoint_seconds": 0}


def use_toy_learner(monkeypatch):
    """Also turns off the plot, which takes longer than a toy run."""
    monkeypatch.setitem(loop.LEARNERS, "ppo", ToyLearner)
    monkeypatch.setattr(run_folder, "write_plot", lambda *_: None)


@pytest.fixture(autouse=True)
def _use_toy_learner(monkeypatch):
    use_toy_learner(monkeypatch)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        use_toy_learner(patch)
        return train(CONFIG, tmp_path_factory.mktemp("uninterrupted")).out


def read_events(run):
    """Returns the step, tag and value of each point in a run's TensorBoard file."""
    (path,) = (run / "tensorboard").iterdir()
    data = path.read_bytes()
    points = []
    while data:
        size = int.from_bytes(data[:8], "little")
        event = Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]
        points += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return points


def assert_ends_like(run, uninterrupted):
    np.testing.assert_array_equal(jw.load(run / "final"), jw.load(uninterrupted / "final"))
    assert [row | {"seconds": 0} for row in read_metrics(run)] == [
        row | {"seconds": 0} for row in read_metrics(uninterrupted)
    ]
    assert read_events(run) == read_events(uninterrupted)
    assert not list(run.rglob("*.partial"))


def stop_at(update):
    return lambda metrics: metrics["update"] == update


def test_a_run_leaves_its_model_metrics_plot_and_manifest(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "write_plot", write_plot)
    reported = []
    result = train(CONFIG, tmp_path, callback=reported.append)
    rows = read_metrics(tmp_path)
    assert (result.steps, result.finished) == (60, True)
    assert [row["loss"] for row in rows] == [metrics["loss"] for metrics in reported]
    assert [row["return"] for row in rows] == [None, 1, None, 3, None, 5]
    assert [point for point in read_events(tmp_path) if point[1] == "return"] == [
        (20, "return", 1),
        (40, "return", 3),
        (60, "return", 5),
    ]
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["fingerprint"], manifest["config"]["ppo"]["learning_rate"]) == ("toy", 0.1)
    assert "jax" in manifest["versions"] and manifest["device"]["count"] >= 1
    assert np.asarray(Image.open(next(tmp_path.glob("*.png")))).std() > 5
    assert train(CONFIG, tmp_path, callback=reported.append).resumed_from == 60 and len(reported) == 6


def test_a_stopped_run_ends_where_an_uninterrupted_one_does(uninterrupted, tmp_path):
    assert not train(CONFIG, tmp_path, callback=stop_at(2)).finished
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"update": 3, "steps": 30, "seconds": 1, "loss": 9}\n{"update": 4, "st')
    assert train(CONFIG, tmp_path).resumed_from == 20
    assert_ends_like(tmp_path, uninterrupted)


def run_in_subprocess(folder, *arguments):
    command = [sys.executable, "-m", "tests.train.toy_learner", str(folder), *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


def test_sigterm_saves_the_current_update(uninterrupted, tmp_path):
    assert run_in_subprocess(tmp_path, "terminate", 3) == -signal.SIGTERM
    assert train(CONFIG, tmp_path).resumed_from == 30
    assert_ends_like(tmp_path, uninterrupted)


def test_a_kill_in_the_middle_of_a_checkpoint_loses_only_that_one(uninterrupted, tmp_path):
    assert run_in_subprocess(tmp_path, "kill", 3) == -signal.SIGKILL
    assert list(tmp_path.glob(".checkpoint.*.partial"))
    assert train(CONFIG, tmp_path).resumed_from == 20
    assert_ends_like(tmp_path, uninterrupted)


@pytest.mark.parametrize("flushes", [0, 2, 5])
def test_a_full_disk_loses_nothing_already_written(uninterrupted, tmp_path, monkeypatch, flushes):
    remaining_flushes = iter(range(flushes))
    fsync = os.fsync

    def fsync_until_full(descriptor):
        if next(remaining_flushes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    def fill_disk(metrics):
        if metrics["update"] == 3:
            patch.setattr(os, "fsync", fsync_until_full)

    with monkeypatch.context() as patch, pytest.raises(jw.JaxworldError, match="No space left"):
        train(ALWAYS_CHECKPOINT, tmp_path, callback=fill_disk)
    assert train(CONFIG, tmp_path).resumed_from == 20
    assert_ends_like(tmp_path, uninterrupted)


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "write_plot", write_plot)
    with pytest.raises(jw.JaxworldError, match=r"diverged at step 40: its weights are NaN.*step 30 is kept"):
        train(ALWAYS_CHECKPOINT | {"ppo": {"learning_rate": 2.0}}, tmp_path)
    assert np.isfinite(jw.load(tmp_path / "checkpoint")["carry"]["weights"]).all()
    assert not (tmp_path / "final").exists()


def test_another_config_world_or_folder_is_refused(tmp_path, monkeypatch):
    train(CONFIG, tmp_path / "run", callback=stop_at(1))
    with pytest.raises(jw.JaxworldError, match=r"seed was 0 and is now 1; ppo.learning_rate was 0.1 and is now 0.2"):
        train(CONFIG | {"seed": 1, "ppo": {"learning_rate": 0.2}}, tmp_path / "run")
    with pytest.raises(jw.JaxworldError, match="holds run and no manifest"):
        train(CONFIG, tmp_path)
    with pytest.raises(jw.JaxworldError, match="is in use"):
        train(CONFIG, tmp_path / "run", callback=lambda _: train(CONFIG, tmp_path / "run"))
    monkeypatch.setattr(ToyLearner, "fingerprint", "other")
    with pytest.raises(jw.JaxworldError, match="fingerprint was toy and is now other"):
        train(CONFIG, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("manifest.json", '"format_version": 2', '"format_version": 99', "newer format"),
        ("manifest.json", '"jaxworld-run"', '"other"', "something other than a training run"),
        ("manifest.json", '"toy"', '"tox"', "damaged: it does not match its checksum"),
        ("checkpoint/manifest.json", "weights", "wrights", "checkpoint.*damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_refused_and_left_alone(tmp_path, name, old, new, message):
    train(CONFIG, tmp_path, callback=stop_at(2))
    text = (tmp_path / name).read_text()
    (tmp_path / name).write_text(text.replace(old, new))
    with pytest.raises(jw.JaxworldError, match=message):
        train(CONFIG, tmp_path)
    (tmp_path / name).write_text(text)
    assert train(CONFIG, tmp_path).resumed_from == 20


def test_the_command_trains_with_overrides_and_says_when_it_is_done(uninterrupted, tmp_path, capsys, monkeypatch):
    (tmp_path / "run.toml").write_text('steps = 60\nworld.source = "maze"')
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "run.toml"))  # no folder, so the other tests get no cache
    command = ["train", str(tmp_path / "run.toml"), "--out", str(tmp_path / "run")]
    assert main([*command, "--json", "--set", "ppo.learning_rate=0.1"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 60
    assert_ends_like(tmp_path / "run", uninterrupted)
    assert main([*command, "--set", "ppo.learning_rate=0.1"]) == 0
    assert "already finished" in capsys.readouterr().err
    assert main([*command, "--set", "learning_rate=0.1"]) == 2
    assert "Did you mean 'ppo.learning_rate'" in capsys.readouterr().err
