"""Optuna chooses settings and judges curves. Its studies live in memory and are built from the folder."""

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
from jaxworld.train.sweeps.folder import Curve, Folder, Settings, mean_curve
from jaxworld.train.sweeps.space import Dimension, Range, grid_point

_MAX_DRAWS = 200  # of settings that are new, after which the space counts as used up
_REFRESH_SECONDS = 2.0  # so that frequent reports do not each read the folder


class Search:
    def __init__(self, table: SweepTable, space: dict[str, Dimension], folder: Folder) -> None:
        self._table, self._space, self._folder = table, space, folder
        self._distributions = {name: _distribution(dimension) for name, dimension in space.items()}
        self._ended: dict[int, FrozenTrial] = {}
        self._rivals: dict[int, tuple[optuna.Study, set[int]]] = {}  # by the number of seeds that are averaged
        self._refreshed = time.monotonic()
        self._first: dict[str, int] = {}  # the first trial of each settings, as JSON
        self._indexed = 0  # all trials before this one are among those

    def settings(self, number: int) -> Settings:
        """A trial's settings, chosen now if nobody has chosen them."""
        return self._folder.proposal(number) or self._folder.propose(number, self._choose(number))

    def first_with(self, settings: Settings, before: int) -> int | None:
        """The first earlier trial that has those settings, if any."""
        if self._table.search == "grid":
            return None
        for number in range(self._indexed, before):
            if (proposed := self._folder.proposal(number)) is not None:
                key = json.dumps(proposed, sort_keys=True)
                self._first[key] = min(self._first.get(key, number), number)
                self._indexed += number == self._indexed
        first = self._first.get(json.dumps(settings, sort_keys=True), before)
        return first if first < before else None

    def should_prune(self, curves: list[Curve], step: int) -> bool:
        """Compares the mean of a trial's first seeds with that of the same seeds in the complete trials."""
        prune = self._table.prune
        if prune is None or step < prune.after_step or not all(step in curve for curve in curves):
            return False
        if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._folder.refresh()
            self._refreshed = time.monotonic()
        if len(curves) not in self._rivals:
            self._rivals[len(curves)] = self._study(), set()
        study, added = self._rivals[len(curves)]
        for number in self._folder.outcomes.keys() - added:
            added.add(number)
            if (rival := self._folder.outcomes[number]).state == "complete":
                curve = mean_curve(rival.curves[: len(curves)])
                study.add_trial(create_trial(value=rival.mean, intermediate_values=curve))
        so_far = {at: value for at, value in mean_curve(curves).items() if at <= step}
        pruner = optuna.pruners.PercentilePruner(100 * prune.keep, n_startup_trials=prune.after_trials)
        return bool(pruner.prune(study, create_trial(state=TrialState.RUNNING, intermediate_values=so_far)))

    def _choose(self, number: int) -> Settings:
        if self._table.search == "grid":
            return grid_point(self._space, number)
        # A seed for each trial, so that neither a restart nor a second process draws the same settings again.
        seed = int(np.random.SeedSequence([self._table.seed, number]).generate_state(1)[0])
        with _quiet():
            if self._table.search == "random":
                study = self._study(optuna.samplers.RandomSampler(seed))
            else:
                study = self._study(optuna.samplers.TPESampler(seed=seed, constant_liar=True))
                study.add_trials(self._history())
            settings = self._ask(study)
            # Both samplers offer settings again, and TPE does so the more, the better they did.
            spare = self._study(optuna.samplers.RandomSampler(seed))
            for _ in range(_MAX_DRAWS):
                if self.first_with(settings, number) is None:
                    break
                settings = self._ask(spare)
        return settings

    def _ask(self, study: optuna.Study) -> Settings:
        drawn = study.ask(self._distributions).params
        return {name: drawn[name] if isinstance(at, Range) else at[drawn[name]] for name, at in self._space.items()}

    def _history(self) -> Iterator[FrozenTrial]:
        """A failed trial counts as pruned at once, which ranks last. Running ones steer a new one elsewhere."""
        running = self._folder.refresh()
        for number, outcome in sorted(self._folder.outcomes.items()):
            if number not in self._ended:
                last = dict(list(mean_curve(outcome.curves).items())[-1:])
                state = TrialState.COMPLETE if outcome.state == "complete" else TrialState.PRUNED
                self._ended[number] = self._trial(outcome.settings, state, outcome.mean, last)
            yield self._ended[number]
        for number in running:
            if settings := self._folder.proposal(number):
                yield self._trial(settings, TrialState.RUNNING, None, {})

    def _trial(self, settings: Settings, state: TrialState, value: float | None, curve: Curve) -> FrozenTrial:
        params: dict[str, Any] = {
            name: settings[name] if isinstance(at, Range) else at.index(settings[name])
            for name, at in self._space.items()
        }
        return create_trial(
            state=state, value=value, params=params, distributions=self._distributions, intermediate_values=curve
        )

    def _study(self, sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
        with _quiet():
            direction: Any = "maximize" if self._table.maximises else "minimize"
            return optuna.create_study(direction=direction, sampler=sampler or optuna.samplers.RandomSampler())


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Choices go by their index, as Optuna takes no lists or tables."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(range(len(dimension)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(level)
