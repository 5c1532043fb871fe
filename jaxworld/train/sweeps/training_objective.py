"""The trainer as the objective. A group's trials and their seeds train together under `vmap`."""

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

import filelock

from jaxworld.backend.devices import use_every_core
from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.train import loop
from jaxworld.train.config import Config, is_traced
from jaxworld.train.metrics import read_rows
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.folder import Curve, Settings
from jaxworld.train.sweeps.space import Dimension, extremes

METRICS = ("return", "length", "loss")
_STRETCHES = 10  # of a run, each of which gives one point of its curve
_MOST_COMBINATIONS = 64  # tried in search of one in which a value is valid
_LOCKED_SECONDS = 5.0


@dataclass(frozen=True)
class TrainingObjective:
    base: Config
    fixed: Settings
    home: Path  # what paths among the settings are relative to
    worlds: list[str]  # fingerprints
    seeds: tuple[int, ...]
    metric: str
    group_size: int

    def record(self) -> dict[str, Any]:
        """A world's files may move, since its fingerprint vouches for them."""
        train = self.base.model_dump(mode="json", exclude={"checkpoint_seconds"})
        train["world"] |= {key: Path(path).name for key in ("source", "iwad") if (path := train["world"][key])}
        fixed = {key: value for key, value in self.fixed.items() if key != "checkpoint_seconds"}
        return {"train": train, "fixed": fixed, "the world's fingerprint": " ".join(self.worlds)}

    def family(self, settings: Settings) -> Hashable:
        return json.dumps({key: value for key, value in settings.items() if not is_traced(key)})

    def run(self, attempts: Sequence[Attempt], tick: Callable[[], None]) -> None:
        runs = [_Run(self, attempt, seed) for attempt in attempts for seed in self.seeds]
        siblings = {attempt.number: [run for run in runs if run.attempt is attempt] for attempt in attempts}

        def on_update(index: int, metrics: Mapping[str, float]) -> bool:
            run, attempt = runs[index], runs[index].attempt
            attempt.share_done = min(1, metrics["steps"] / run.config.steps)
            if (step := run.add(metrics)) is not None:
                attempt.judge([sibling.curve for sibling in siblings[attempt.number]], step)
            tick()
            return attempt.is_over

        try:
            results = loop.train_together([run.config for run in runs], [run.out for run in runs], callback=on_update)
        except JaxworldError as error:
            if not isinstance(error.__context__, filelock.Timeout):
                raise
            return time.sleep(_LOCKED_SECONDS)  # a host that fell silent still holds a run, which is no failure
        for attempt in attempts:
            own = [result for run, result in zip(runs, results, strict=True) if run.attempt is attempt]
            if cause := next((result.error for result in own if result.error), None):
                attempt.fail(JaxworldValueError(cause))
            elif all(result.finished for result in own):
                self._score(attempt, [run.whole_curve() for run in siblings[attempt.number]])

    def _score(self, attempt: Attempt, curves: list[Curve]) -> None:
        if all(curves):
            attempt.complete([curve[max(curve)] for curve in curves], curves)
        else:
            attempt.fail(JaxworldValueError(f"no episode ended, so there is no {self.metric}. Raise `steps`."))


class _Run:
    """One seed of a trial. Its curve follows from its logged metrics, so a restart changes nothing."""

    def __init__(self, objective: TrainingObjective, attempt: Attempt, seed: int) -> None:
        changes = objective.fixed | attempt.settings | {"seed": seed}
        self.config = objective.base.changed(changes, "these settings", objective.home)
        self.attempt, self.out, self.metric = attempt, attempt.folder.run(attempt.number, seed), objective.metric
        self.curve: Curve = {}
        self._end: int | None = None  # of the stretch that the last update was in

    def add(self, metrics: Mapping[str, float]) -> int | None:
        """Returns the step at which a stretch has just ended, unless it is the last: pruning then saves nothing."""
        ended, self._end = self._end, self._end_of(metrics["steps"])
        if ended in (None, self._end):
            return None
        self.curve = {step: value for step, value in self.whole_curve().items() if step < self._end}
        return ended

    def whole_curve(self) -> Curve:
        """The mean over each stretch. Updates in which no episode ended have no figure."""
        stretches = defaultdict(list)
        for row in read_rows(self.out):
            if row.get(self.metric) is not None:
                stretches[self._end_of(row["steps"])].append(row[self.metric])
        return {step: statistics.fmean(values) for step, values in stretches.items()}

    def _end_of(self, steps: float) -> int:
        """The same steps for trials whose updates differ in size, so that their curves can be compared."""
        return min(_STRETCHES, math.ceil(steps * _STRETCHES / self.config.steps)) * self.config.steps // _STRETCHES


def check_metric(name: str, where: str) -> str:
    return match_name(name, METRICS, "metric", where)


@standard_promotion()
def check_space(
    base: Config, fixed: Settings, space: dict[str, Dimension], places: dict[str, str], home: Path
) -> list[str]:
    """Refuses a value that no combination makes valid, and returns the fingerprints of the worlds in the space."""
    use_every_core()
    values = {name: extremes(dimension) for name, dimension in space.items()} | {k: [v] for k, v in fixed.items()}
    configs = [
        _valid_with(base, name, value, values, places, home) for name, options in values.items() for value in options
    ]
    loop.LEARNERS[configs[0].learner](configs[:1])
    if base.learner == "supervised":
        data = {config.data.model_dump_json(): config for config in configs}
        return sorted({loop.LEARNERS[base.learner]([config]).fingerprint for config in data.values()})
    worlds = {(config.world.model_dump_json(), *config.params, *config.randomise): config for config in configs}
    return sorted({config.make_world().fingerprint for config in worlds.values()})


def _valid_with(
    base: Config, name: str, value: Any, values: dict[str, list[Any]], places: dict[str, str], home: Path
) -> Config:
    options = values | {name: [value]}
    for combination in itertools.islice(itertools.product(*options.values()), _MOST_COMBINATIONS):
        changes = dict(zip(options, combination, strict=True))
        try:
            config = base.changed(changes, places[name], home)
        except JaxworldError:
            continue
        return _placed(config, changes, places, home)
    # The first change that fails alone is the one to blame.
    first = {key: found[0] for key, found in options.items()}
    for key in (name, *first):
        base.changed({key: first[key]}, places[key], home)
    return base.changed(first, places[name], home)


def _placed(config: Config, changes: Settings, places: dict[str, str], home: Path) -> Config:
    """Gives a parameter its own line, for when the world turns out not to have it."""
    for key, value in changes.items():
        if key.startswith(("params.", "randomise.")):
            config = config.changed({key: value}, places[key], home)
    return config
