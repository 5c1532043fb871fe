"""Sweeps over the trainer: the real loop with a toy learner, and once with PPO."""

import json
import math
import types

import jax
import numpy as np
import pytest
from filelock import FileLock
from matplotlib.figure import Figure

import jaxworld as jw
from jaxworld.train import loop, run_folder, sweep
from jaxworld.train.sweeps import results, training_objective

RUN = 'steps = 100\nseed = 5\nworld.source = "world.toml"\n'


class LinearLearner:
    """Its return is the learning rate times the updates so far, plus the seed. An entropy of 1 diverges, 2 raises."""

    steps_per_update = 5
    fingerprint = "toy"

    def __init__(self, configs, log):
        self.configs = configs
        self.log = log

    def init_carries(self):
        return [{"updates": np.int32(0)} for _ in self.configs]

    def abstract_carry(self):
        return {"updates": np.int32(0)}

    def update(self, carries):
        if any(config.ppo.entropy == 2 for config in self.configs):
            raise RuntimeError("a bad setting")
        self.log.append([(config.ppo.epochs, config.ppo.learning_rate, config.seed) for config in self.configs])
        updates = [int(carry["updates"]) + 1 for carry in carries]
        metrics = []
        for config, count in zip(self.configs, updates, strict=True):
            loss = math.nan if config.ppo.entropy == 1 else 0.0
            metrics.append({"return": config.ppo.learning_rate * count + config.seed, "loss": loss})
        return [{"updates": np.int32(count)} for count in updates], metrics

    def export_model(self, carry):
        return carry


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_folder, "write_plot", lambda *_: None)
    monkeypatch.setattr(results, "plot_sweep", lambda *_: Figure((0.1, 0.1)))
    (tmp_path / "world.toml").write_text('terrain.grid = "@."\nstages.movement = false')
    (tmp_path / "run.toml").write_text(RUN)


@pytest.fixture
def updates(monkeypatch):
    """The runs that took part in each update."""
    log = []
    monkeypatch.setitem(loop.LEARNERS, "ppo", lambda configs: LinearLearner(configs, log))
    return log


def run_sweep(space, progress=None, **keys):
    return sweep({"train": "run.toml", "space": space, **keys}, "out", progress=progress)


def test_seeds_and_continuous_settings_train_together(updates):
    result = run_sweep({"ppo.learning_rate": [1, 2], "ppo.epochs": [1, 3]}, seeds=2)
    groups = [[(epochs, rate, seed) for rate in (1, 2) for seed in (5, 6)] for epochs in (1, 3)]
    assert updates == [groups[0]] * 20 + [groups[1]] * 20
    assert result.best.values == [2 * 19.5 + 5, 2 * 19.5 + 6]  # the last tenth is updates 19 and 20
    assert jw.load(result.best.folder / "seed-6" / "final")["updates"] == 20


def test_a_range_with_whole_ends_is_still_continuous_for_a_float(updates):
    result = run_sweep({"ppo.discount": {"low": 0, "high": 1}}, search="random", trials=1)
    assert 0 < result.best.settings["ppo.discount"] < 1


def test_a_trial_that_is_behind_is_pruned(updates):
    result = run_sweep({"ppo.learning_rate": [2, 1, 3]}, together=1, prune={"after_trials": 1, "after_step": 30})
    assert [(row.number, row.state) for row in result.trials] == [(2, "complete"), (0, "complete"), (1, "pruned")]
    assert (len(updates), result.trials[2].mean) == (20 + 7 + 20, 5.5 + 5)


def test_one_failure_does_not_take_its_group_with_it(updates):
    result = run_sweep({"ppo.entropy": [0, 1, 2]})
    assert [row.state for row in result.trials] == ["complete", "failed", "failed"]
    assert "diverged" in result.trials[1].error
    assert result.trials[2].error == "RuntimeError: a bad setting"


def test_a_stopped_group_resumes_from_its_checkpoints(updates):
    def interrupt(done, trials):
        if len(updates) == 10:
            raise KeyboardInterrupt

    keys = {"space": {"ppo.learning_rate": [1, 2]}, "fixed": {"steps": 50, "checkpoint_seconds": 0}}
    with pytest.raises(KeyboardInterrupt):
        run_sweep(progress=interrupt, **keys)
    assert [row.mean for row in run_sweep(**keys).trials] == [25, 15]
    assert len(updates) == 10 + 1


def test_a_run_that_another_process_has_locked_is_retried_and_does_not_fail(updates, tmp_path, monkeypatch):
    def lock_once(done, trials):
        if not waits:
            run_path.mkdir(parents=True, exist_ok=True)
            lock.acquire()

    def wait(seconds):
        waits.append(seconds)
        lock.release(force=True)

    waits = []
    run_path = tmp_path / "out" / "trials" / "0000" / "seed-5"
    lock = FileLock(run_path / ".lock")
    monkeypatch.setattr(training_objective, "time", types.SimpleNamespace(sleep=wait))
    assert run_sweep({"steps": [5]}, lock_once).best
    assert len(waits) == 1


def test_a_changed_training_config_or_world_is_refused(updates, tmp_path):
    run_sweep({"steps": [5]})
    (tmp_path / "run.toml").write_text(RUN + "ppo.clip = 0.3")
    with pytest.raises(jw.JaxworldError, match=r"train\.ppo\.clip was 0\.2 and is now 0\.3"):
        run_sweep({"steps": [5]})
    (tmp_path / "run.toml").write_text(RUN)
    (tmp_path / "world.toml").write_text('terrain.grid = "@.."\nstages.movement = false')
    with pytest.raises(jw.JaxworldError, match="fingerprint was"):
        run_sweep({"steps": [5]})


def test_a_folder_that_records_no_encoder_ran_with_the_default_one(updates, tmp_path):
    run_sweep({"steps": [5]})
    path = tmp_path / "out" / "sweep.json"
    manifest = json.loads(path.read_text())
    del manifest["config"]["train"]["agent"]["encoder"], manifest["config"]["train"]["agent"]["precision"]
    path.write_text(json.dumps(manifest | {"version": 1}))
    assert run_sweep({"steps": [5]}).best and len(updates) == 1
    (tmp_path / "run.toml").write_text(RUN + 'agent.encoder = "impala"')
    with pytest.raises(jw.JaxworldError, match='encoder was "patches" and is now "impala"'):
        run_sweep({"steps": [5]})


def test_ppo_compiles_once_for_all_groups(tmp_path):
    (tmp_path / "run.toml").write_text(
        'steps = 16\nworld = { source = "world.toml", resolution = [4, 4] }\n'
        'agent = { observe = "state", hidden = [4], repeat = 1 }\n'
        "ppo = { worlds = 2, horizon = 4, minibatches = 1, epochs = 1 }"
    )
    compilations = []
    compilations_by_trials_done = {}

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compilations.append(event)

    def progress(done, trials):
        compilations_by_trials_done[done] = len(compilations)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        result = run_sweep({"ppo.learning_rate": [0.0, 0.1]}, progress, metric="loss", seeds=2, together=2)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < compilations_by_trials_done[1] == compilations_by_trials_done[2]
    assert len({value for row in result.trials for value in row.values}) == 4
    assert result.trials[0].mean < result.trials[1].mean
    assert jw.load(result.best.folder / "seed-1" / "final").repeat == 1
