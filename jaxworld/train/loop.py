"""The one loop that trains every kind of model."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.backend.devices import use_every_core
from jaxworld.backend.hosts import gather, on_all
from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.train.config import PATH_KEYS, Config, describe_differences, differences, is_traced, read_config
from jaxworld.train.learner import Learner, Metrics
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.train.run import Result, Run
from jaxworld.train.run_folder import RunFolder, as_begun
from jaxworld.train.signals import HeldSignals, holding_signals
from jaxworld.train.supervised.learner import SupervisedLearner

ConfigLike = PathLike | Mapping[str, Any] | Config
GroupCallback = Callable[[int, Metrics], object]

LEARNERS: dict[str, Callable[[Sequence[Config]], Learner]] = {"ppo": PpoLearner, "supervised": SupervisedLearner}


def train(config: ConfigLike, out: PathLike, *, callback: Callable[[Metrics], object] | None = None) -> Result:
    """Trains into the folder `out`, going on from its checkpoint if it has one. `out/final` opens with `jw.load`.

    SIGTERM and Ctrl-C take their usual course once a checkpoint is written. A run that diverges raises.

    Args:
        config: the path of a TOML file, or a mapping of the same shape.
        callback: `callback(metrics)` after each update. If it returns True, the run is saved and stops.
    """
    _check_callback(callback)
    (result,) = train_together([config], [out], callback=callback and (lambda _, metrics: callback(metrics)))
    if result.error:
        raise JaxworldValueError(result.error)
    return result


@standard_promotion()
def train_together(
    configs: Sequence[ConfigLike], outs: Sequence[PathLike], *, callback: GroupCallback | None = None
) -> list[Result]:
    """Trains runs that differ only in traced keys with one compilation, each into an ordinary folder.

    Args:
        callback: `callback(index, metrics)` after each update of each run. If it returns True, that run is saved
            and stops. A run that diverges stops too, and its result has an `error`.
    """
    began = time.monotonic()
    use_every_core()
    _check_callback(callback)
    group, paths = on_all(lambda: ([read_config(config) for config in configs], [as_path(out) for out in outs]))
    _check_folders(group, paths)
    group = [as_begun(config, path) for config, path in zip(group, paths, strict=True)]
    _check_group(group)
    learner = on_all(lambda: LEARNERS[group[0].learner](group))
    _check_processes(group, learner.fingerprint)
    with holding_signals() as signals, contextlib.ExitStack() as locks:
        runs = [
            Run(config, RunFolder(path, config, learner.fingerprint, locks), learner, began)
            for config, path in zip(group, paths, strict=True)
        ]
        for run in runs:
            run.prepare()
        if any(run.live and run.carry is None for run in runs) or len({run.live for run in runs}) > 1:
            # A run that is over keeps its place: the batch's shape decides how the others' sums are rounded.
            for run, carry in zip(runs, learner.start(), strict=True):
                run.carry = carry if run.carry is None else run.carry
        while any(run.live for run in runs):
            _update(learner, runs, callback, signals)
    return [run.result() for run in runs]


def _update(learner: Learner, runs: list[Run], callback: GroupCallback | None, signals: HeldSignals) -> None:
    carries, metrics = learner.advance([run.carry for run in runs])
    signals.hold()  # not before, so that a signal does not wait for the compiler with nothing to save
    stops = [False] * len(runs)
    for index, run in enumerate(runs):
        run.carry = carries[index]
        if run.live and (full := run.record(metrics[index])) and callback:
            stops[index] = on_all(functools.partial(_asks_to_stop, callback, index, full))
    # Clocks, callbacks and signals differ between processes, so what one of them wants, all do.
    votes = gather([signals.received, stops, [run.is_due() for run in runs]])
    signals.received = signals.received or next((vote[0] for vote in votes if vote[0]), None)
    signalled = any(vote[0] for vote in votes)
    live = [(index, run) for index, run in enumerate(runs) if run.live]
    for index, run in live:  # every checkpoint before any plot, as a kill may follow a signal
        if signalled or any(vote[2][index] for vote in votes):
            run.checkpoint()
    for index, run in live:
        if signalled or run.progress.updates >= run.total or any(vote[1][index] for vote in votes):
            run.end()
        elif any(vote[2][index] for vote in votes):
            run.folder.plot(last=False)


def _asks_to_stop(callback: GroupCallback, index: int, metrics: Metrics) -> bool:
    """Only a real True counts, since a callback may pass on what a logger returns."""
    answer = callback(index, metrics)
    return getattr(answer, "dtype", type(answer)) in (bool, np.bool_) and bool(answer)


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise JaxworldValueError(f"callback must be a function, not {type(callback).__name__}")


def _check_folders(configs: list[Config], paths: list[Path]) -> None:
    if not configs or len(configs) != len(paths) or len(set(paths)) < len(paths):
        raise JaxworldValueError(f"each run needs a folder of its own: {len(configs)} configs got {len(set(paths))}")


def _check_group(configs: list[Config]) -> None:
    for config in configs[1:]:
        found = differences(configs[0], config)
        if fixed := {key: pair for key, pair in found.items() if not is_traced(key) and key != "checkpoint_seconds"}:
            raise JaxworldValueError(f"these runs cannot share a compilation: {describe_differences(fixed)}")


def _check_processes(configs: list[Config], fingerprint: str) -> None:
    """Processes with different programs would wait for each other for ever."""
    settings = gather([fingerprint, [config.model_dump(mode="json", exclude=PATH_KEYS) for config in configs]])
    if odd := [process for process, found in enumerate(settings) if found != settings[0]]:
        raise JaxworldValueError(
            f"process {odd[0]} has another config or world than process 0. Give all of them the same."
        )
