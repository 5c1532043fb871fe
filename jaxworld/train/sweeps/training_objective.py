"""The trainer as the objective of a sweep. A group's trials and all their seeds train together under `vmap`.

A run's steps are divided into ten equal intervals. Its curve has the metric's mean over each, and its value is the last
point of that curve.
"""

import itertools
import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxworld.backend.devices import use_every_core
from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.train import loop
from jaxworld.train.config import TrainConfig, can_train_together
from jaxworld.train.metrics import read_metrics
from jaxworld.train.run import TrainResult
from jaxworld.train.run_folder import RunLockedError
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.folder import Curve, Settings
from jaxworld.train.sweeps.space import SearchSpace, values_to_check

METRICS = ("return", "length", "loss")  # those that a sweep can optimise

_NUM_INTERVALS = 10
_MAX_COMBINATIONS = 64  # of the other settings, tried in search of one with which a value is valid
_LOCKED_WAIT_SECONDS = 5.0


@dataclass(frozen=True)
class TrainingObjective:
    """An `Objective` that trains a model for each seed of each trial.

    Attributes:
        base_config: The training config that the settings override.
        fixed: The settings that every trial gets.
        config_folder: The folder that paths among the settings are relative to.
        fingerprints: The fingerprints of all the worlds, or all the data, in the search space.
        seeds: The seeds of every trial.
        metric: The metric to optimise.
        group_size: The largest number of trials that train together.
    """

    base_config: TrainConfig
    fixed: Settings
    config_folder: Path
    fingerprints: list[str]
    seeds: tuple[int, ...]
    metric: str
    group_size: int

    def describe(self) -> dict[str, Any]:
        """Returns, as JSON, what must stay the same for the sweep to be resumed."""
        train = self.base_config.without_code_folders().model_dump(mode="json", exclude={"checkpoint_seconds"})
        # A world's files may move, since its fingerprint covers their content. So only their names are kept.
        for key in ("source", "iwad"):
            if train["world"][key]:
                train["world"][key] = Path(train["world"][key]).name
        if wad := train["world"].pop("wad"):
            train["world"]["wad"] = [Path(file).name for file in ([wad] if isinstance(wad, str) else wad)]
        fixed = {key: value for key, value in self.fixed.items() if key != "checkpoint_seconds"}
        subject = "the world's and the code's" if self.base_config.has_user_code else "the world's"
        return {"train": train, "fixed": fixed, f"{subject} fingerprint": " ".join(self.fingerprints)}

    def group_key(self, settings: Settings) -> Hashable:
        """Returns the settings that are not traced. Trials that agree in them can share a compilation."""
        learner = (self.fixed | settings).get("learner", self.base_config.learner)
        return json.dumps({key: value for key, value in settings.items() if not can_train_together(learner, key)})

    def run(self, attempts: Sequence[Attempt], on_progress: Callable[[], None]) -> None:
        """Trains every seed of every attempt together, and prunes the attempts at the end of each interval."""
        runs = [_SeedRun(self, attempt, seed) for attempt in attempts for seed in self.seeds]
        runs_by_trial = {attempt.number: [run for run in runs if run.attempt is attempt] for attempt in attempts}

        def on_update(index: int, metrics: Mapping[str, float]) -> bool:
            run = runs[index]
            attempt = run.attempt
            attempt.fraction_done = min(1, metrics["steps"] / run.config.steps)
            interval_end = run.update_curve(metrics["steps"])
            if interval_end is not None:
                attempt.prune_if_behind([sibling.curve for sibling in runs_by_trial[attempt.number]], interval_end)
            on_progress()
            return attempt.is_over

        try:
            results = loop.train_together([run.config for run in runs], [run.out for run in runs], callback=on_update)
        except RunLockedError:
            # A host that fell silent still holds a run's lock. That is no failure, and the trial will be claimed again.
            time.sleep(_LOCKED_WAIT_SECONDS)
            return
        for attempt in attempts:
            own_results = [result for run, result in zip(runs, results, strict=True) if run.attempt is attempt]
            self._end_attempt(attempt, runs_by_trial[attempt.number], own_results)

    def _end_attempt(self, attempt: Attempt, runs: list["_SeedRun"], results: list[TrainResult]) -> None:
        """Fails an attempt if any of its seeds diverged, and completes it if all of them finished."""
        errors = [result.error for result in results if result.error]
        if errors:
            attempt.fail(JaxworldError(errors[0]))
            return
        if not all(result.finished for result in results):
            return
        curves = [run.read_curve() for run in runs]
        if all(curves):
            attempt.complete([curve[max(curve)] for curve in curves], curves)
        else:
            attempt.fail(JaxworldValueError(f"no update logged a {self.metric}. If no episode ended, raise `steps`."))


class _SeedRun:
    """The training run of one seed of a trial. Its curve is read from its metrics log, so a restart changes nothing."""

    def __init__(self, objective: TrainingObjective, attempt: Attempt, seed: int) -> None:
        overrides = objective.fixed | attempt.settings | {"seed": seed}
        self.config = objective.base_config.with_overrides(overrides, "these settings", objective.config_folder)
        self.attempt = attempt
        self.out = attempt.folder.seed_path(attempt.number, seed)
        self.curve: Curve = {}  # over the intervals that are over
        self._metric = objective.metric
        self._current_end: int | None = None  # of the interval that the last update was in

    def update_curve(self, steps: float) -> int | None:
        """Notes that an update has reached `steps`. If it is the first of a new interval, returns the last one's end.

        So the final interval's end is never returned. Pruning there would save nothing.
        """
        previous_end = self._current_end
        current_end = self._interval_end(steps)
        self._current_end = current_end
        if previous_end is None or previous_end == current_end:
            return None
        self.curve = {step: value for step, value in self.read_curve().items() if step < current_end}
        return previous_end

    def read_curve(self) -> Curve:
        """Returns the metric's mean over each interval so far. An update in which no episode ended may have none."""
        values_by_interval = defaultdict(list)
        for row in read_metrics(self.out):
            if row.get(self._metric) is not None:
                values_by_interval[self._interval_end(row["steps"])].append(row[self._metric])
        return {step: statistics.fmean(values) for step, values in values_by_interval.items()}

    def _interval_end(self, steps: float) -> int:
        """Returns the step at which the interval that holds `steps` ends.

        It does not depend on the size of an update, so that trials which differ in that can be compared.
        """
        interval = min(_NUM_INTERVALS, math.ceil(steps * _NUM_INTERVALS / self.config.steps))
        return interval * self.config.steps // _NUM_INTERVALS


@standard_promotion()
def check_space(
    base_config: TrainConfig, fixed: Settings, space: SearchSpace, places: dict[str, str], config_folder: Path
) -> list[str]:
    """Raises if a setting has a value that is not valid with any combination of the others. This starts JAX.

    Args:
        base_config: The training config that the settings override.
        fixed: The settings that every trial gets.
        space: The settings that vary.
        places: The file and line of each setting, by name.
        config_folder: The folder that paths among the settings are relative to.

    Returns:
        The sorted fingerprints of all the worlds, or all the data, in the space.
    """
    use_every_core()
    candidates = {name: values_to_check(dimension) for name, dimension in space.items()}
    candidates |= {name: [value] for name, value in fixed.items()}
    configs = []
    for name, values in candidates.items():
        for value in values:
            configs.append(_find_valid_config(base_config, name, candidates | {name: [value]}, places, config_folder))
    configs = configs or [base_config]
    loop.make_learner(configs[:1])  # building a learner checks what a config alone cannot

    fingerprints: dict[Hashable, str] = {}
    for config in configs:
        if config.learner == "supervised" or config.has_user_code:
            key: Hashable = config.model_dump_json(include={"learner", "data", "world", "stages", "agent"})
            fingerprints[key] = fingerprints.get(key) or loop.make_learner([config]).fingerprint
        else:
            key = (config.world.model_dump_json(), *config.params, *config.randomise)
            fingerprints[key] = fingerprints.get(key) or config.make_world().fingerprint
    return sorted(set(fingerprints.values()))


def _find_valid_config(
    base_config: TrainConfig, name: str, candidates: dict[str, list[Any]], places: dict[str, str], config_folder: Path
) -> TrainConfig:
    """Returns the config of the first valid combination of the candidates. `name` is the setting being checked."""
    for combination in itertools.islice(itertools.product(*candidates.values()), _MAX_COMBINATIONS):
        overrides = dict(zip(candidates, combination, strict=True))
        try:
            config = base_config.with_overrides(overrides, places[name], config_folder)
        except JaxworldError:
            continue
        return _attach_param_places(config, overrides, places, config_folder)

    # None is valid. Raise the error of the first setting that fails alone, or else that of the whole combination.
    first_combination = {key: values[0] for key, values in candidates.items()}
    for key in (name, *first_combination):
        base_config.with_overrides({key: first_combination[key]}, places[key], config_folder)
    return base_config.with_overrides(first_combination, places[name], config_folder)


def _attach_param_places(
    config: TrainConfig, overrides: Settings, places: dict[str, str], config_folder: Path
) -> TrainConfig:
    """Sets each world parameter again from its own line, which the error then names if the world lacks it."""
    for key, value in overrides.items():
        if key.startswith(("params.", "randomise.")):
            config = config.with_overrides({key: value}, places[key], config_folder)
    return config
