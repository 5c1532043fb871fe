"""Chooses each trial's settings and decides which trials to prune, with Optuna's samplers and its percentile pruner.

The sweep's folder is the only storage. Optuna's studies live in memory, and are rebuilt from the folder.
"""

import contextlib
import json
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from jaxworld.train.sweeps.config import SweepTable
from jaxworld.train.sweeps.folder import Curve, Settings, SweepFolder, TrialOutcome, mean_curve
from jaxworld.train.sweeps.space import Dimension, Range, SearchSpace, grid_point

_MAX_RESAMPLES = 200  # after this many draws without new settings, the space counts as exhausted
_REFRESH_SECONDS = 2.0  # between reads of the folder for pruning, however often a trial reports


class Search:
    """One worker's sampler and pruner."""

    def __init__(self, table: SweepTable, space: SearchSpace, folder: SweepFolder) -> None:
        self._table = table
        self._space = space
        self._folder = folder
        self._distributions = {name: _make_distribution(dimension) for name, dimension in space.items()}
        self._ended_trials: dict[int, FrozenTrial] = {}  # a cache, by number

        # For pruning, by the number of seeds that are averaged: a study, and the trials that it has taken in
        self._pruning_studies: dict[int, tuple[optuna.Study, set[int]]] = {}
        self._refresh_time = time.monotonic()

        # For finding duplicates: the first trial with each settings, by their JSON
        self._first_trial_by_settings: dict[str, int] = {}
        self._num_indexed = 0  # every trial before this one is in that index

    def get_settings(self, number: int) -> Settings:
        """Returns a trial's settings, and chooses them first if no worker has done so."""
        settings = self._folder.read_settings(number)
        return self._folder.propose_settings(number, self._sample(number)) if settings is None else settings

    def find_duplicate(self, settings: Settings, before: int) -> int | None:
        """Returns the first trial that has these settings and a number below `before`, if there is one."""
        if self._table.search == "grid":
            return None
        index = self._first_trial_by_settings
        for number in range(self._num_indexed, before):
            earlier_settings = self._folder.read_settings(number)
            if earlier_settings is None:
                continue
            key = json.dumps(earlier_settings, sort_keys=True)
            index[key] = min(index.get(key, number), number)
            if number == self._num_indexed:
                self._num_indexed += 1
        first = index.get(json.dumps(settings, sort_keys=True), before)
        return first if first < before else None

    def should_prune(self, curves: list[Curve], step: int) -> bool:
        """Returns whether a trial is behind at a step.

        `curves` has a curve for each of the trial's first seeds. Their mean is compared with the mean of the same seeds
        in each complete trial.
        """
        prune = self._table.prune
        if prune is None or step < prune.after_step or not all(step in curve for curve in curves):
            return False
        study = self._update_pruning_study(num_seeds=len(curves))
        curve_so_far = {earlier: value for earlier, value in mean_curve(curves).items() if earlier <= step}
        pruner = optuna.pruners.PercentilePruner(100 * prune.keep, n_startup_trials=prune.after_trials)
        return bool(pruner.prune(study, create_trial(state=TrialState.RUNNING, intermediate_values=curve_so_far)))

    def _update_pruning_study(self, num_seeds: int) -> optuna.Study:
        """Returns a study of all complete trials, with their curves averaged over their first `num_seeds` seeds."""
        if time.monotonic() - self._refresh_time > _REFRESH_SECONDS:
            self._folder.refresh()
            self._refresh_time = time.monotonic()
        if num_seeds not in self._pruning_studies:
            self._pruning_studies[num_seeds] = self._create_study(), set()
        study, numbers_added = self._pruning_studies[num_seeds]
        for number in self._folder.outcomes.keys() - numbers_added:
            numbers_added.add(number)
            outcome = self._folder.outcomes[number]
            if outcome.state == "complete":
                curve = mean_curve(outcome.curves[:num_seeds])
                study.add_trial(create_trial(value=outcome.mean, intermediate_values=curve))
        return study

    def _sample(self, number: int) -> Settings:
        """Chooses settings for a trial, and tries to find ones that no earlier trial has."""
        if self._table.search == "grid":
            return grid_point(self._space, number)
        # Each trial has its own seed, so that neither a restart nor a second process draws the same settings again.
        seed = int(np.random.SeedSequence([self._table.seed, number]).generate_state(1)[0])
        with _silence_optuna():
            if self._table.search == "random":
                study = self._create_study(optuna.samplers.RandomSampler(seed))
            else:
                study = self._create_study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
                study.add_trials(self._history())
            settings = self._ask(study)

            # Both samplers repeat settings, and TPE repeats most those that did best. A repeat is redrawn at random.
            fallback_study = self._create_study(optuna.samplers.RandomSampler(seed))
            for _ in range(_MAX_RESAMPLES):
                if self.find_duplicate(settings, before=number) is None:
                    break
                settings = self._ask(fallback_study)
        return settings

    def _ask(self, study: optuna.Study) -> Settings:
        params = study.ask(self._distributions).params
        settings = {}
        for name, dimension in self._space.items():
            settings[name] = params[name] if isinstance(dimension, Range) else dimension[params[name]]
        return settings

    def _history(self) -> Iterator[FrozenTrial]:
        """Yields every trial so far, for TPE. With `constant_liar`, it samples away from those that are running."""
        running = self._folder.refresh()
        for number, outcome in sorted(self._folder.outcomes.items()):
            if number not in self._ended_trials:
                self._ended_trials[number] = self._make_ended_trial(outcome)
            yield self._ended_trials[number]
        for number in running:
            settings = self._folder.read_settings(number)
            if settings:
                yield self._make_trial(settings, TrialState.RUNNING, None, {})

    def _make_ended_trial(self, outcome: TrialOutcome) -> FrozenTrial:
        """Converts an outcome for TPE. A failed trial counts as one that was pruned at once, which ranks last."""
        curve = mean_curve(outcome.curves)
        last_point = {max(curve): curve[max(curve)]} if curve else {}
        state = TrialState.COMPLETE if outcome.state == "complete" else TrialState.PRUNED
        return self._make_trial(outcome.settings, state, outcome.mean, last_point)

    def _make_trial(self, settings: Settings, state: TrialState, value: float | None, curve: Curve) -> FrozenTrial:
        params = {}
        for name, dimension in self._space.items():
            params[name] = settings[name] if isinstance(dimension, Range) else dimension.index(settings[name])
        return create_trial(
            state=state, value=value, params=params, distributions=self._distributions, intermediate_values=curve
        )

    def _create_study(self, sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
        direction: Any = "maximize" if self._table.maximises else "minimize"
        with _silence_optuna():
            return optuna.create_study(direction=direction, sampler=sampler or optuna.samplers.RandomSampler())


def _make_distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        # Optuna samples the index of a choice, because its own choices cannot be lists or tables.
        return CategoricalDistribution(range(len(dimension)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


@contextlib.contextmanager
def _silence_optuna() -> Iterator[None]:
    """Hides Optuna's info messages, and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
