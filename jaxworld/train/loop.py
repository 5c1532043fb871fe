"""The training loop, which is the same for every learner."""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from jaxworld.backend.devices import use_every_core
from jaxworld.backend.hosts import all_gather, run_on_all
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.learned.agent.user_encoder import as_encoder
from jaxworld.storage.atomic import PathLike, as_path
from jaxworld.train.config import (
    PATH_KEYS,
    PythonObjects,
    TrainConfig,
    can_train_together,
    describe_diff,
    diff_configs,
    read_config,
)
from jaxworld.train.function_loader import forget_changed_files
from jaxworld.train.learner import Learner, Metrics, NestingLearner
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.train.pqn import PqnLearner
from jaxworld.train.run import Run, TrainResult
from jaxworld.train.run_folder import RunFolder, with_pinned_keys
from jaxworld.train.signals import DeferredSignals, deferring_signals
from jaxworld.train.supervised.learner import SupervisedLearner
from jaxworld.train.user_learner import UserLearner

ConfigLike = PathLike | Mapping[str, Any] | TrainConfig
GroupCallback = Callable[[int, Metrics], object]


def _make_model_based_learner(configs: Sequence[TrainConfig]) -> Learner:
    """That learner records and evaluates, so it lies in a layer above this one, and is found by name."""
    return importlib.import_module("jaxworld.model_based.learner").ModelBasedLearner(configs)


LEARNERS: dict[str, Callable[[Sequence[TrainConfig]], Learner]] = {
    "ppo": PpoLearner,
    "pqn": PqnLearner,
    "supervised": SupervisedLearner,
    "model_based": _make_model_based_learner,
}


def train(
    config: ConfigLike,
    out: PathLike,
    *,
    world: World | None = None,
    observe: Callable[..., Any] | None = None,
    encoder: nn.Module | None = None,
    callback: Callable[[Metrics], object] | None = None,
) -> TrainResult:
    """Trains a model into a folder, resuming from the folder's checkpoint if it has one.

    On the same devices, a resumed run ends bit for bit where an uninterrupted one would. SIGTERM and Ctrl-C take effect
    once the current update is finished and saved.

    Args:
        config: The path of a TOML file, or a mapping of the same shape.
        out: The run's folder: a new or empty one, or one that holds a run with the same config. When the run has
            finished, `jw.load` opens the model in its `final` subfolder.
        world: The world to train in, in place of the config's [world] table.
        observe: A function `observe(world, state)` that returns the agent's observation, as any pytree of arrays. In
            a world with several players it also takes `player`. It replaces `agent.observe`.
        encoder: A Flax module from an observation to a vector of features. It replaces `agent.encoder`.
        callback: Called as `callback(metrics)` after each update. If it returns True, the run is saved and stops.

    Returns:
        The run's progress, and the metrics of its last update.

    Raises:
        JaxworldValueError: If the config is wrong, the user's code fails, or the folder holds another run or a
            damaged one.
        JaxworldError: If training diverges, another process is using the folder, or a file cannot be read or written.
    """
    _check_callback(callback)
    if not isinstance(world, World | None):
        raise JaxworldValueError(f'world must be a jw.World, as from jw.make("maze"), not {world!r:.60}')
    if observe is not None and not callable(observe):
        raise JaxworldValueError(f"observe must be a function of (world, state), not {observe!r:.60}")
    objects = PythonObjects(world, observe, None if encoder is None else as_encoder(encoder, "encoder"))
    forget_changed_files()
    checked_config = run_on_all(lambda: read_config(config, objects))
    group_callback = None if callback is None else lambda _, metrics: callback(metrics)
    (result,) = train_together([checked_config], [out], callback=group_callback)
    if result.error:
        raise JaxworldError(result.error)
    return result


@standard_promotion()
def train_together(
    configs: Sequence[ConfigLike],
    outs: Sequence[PathLike],
    *,
    callback: GroupCallback | None = None,
    learner: Learner | None = None,
) -> list[TrainResult]:
    """Trains a group of runs with one compilation. Each gets an ordinary run folder.

    Args:
        configs: A config for each run. They may differ only in traced keys and in `checkpoint_seconds`.
        outs: A folder for each run.
        callback: Called as `callback(index, metrics)` after each update of each run. If it returns True, that run is
            saved and stops.
        learner: The learner for these configs, if it has been made already.

    Returns:
        A result for each run. A run that diverges stops without raising, and its result has an `error`.
    """
    start_time = time.monotonic()
    use_every_core()
    _check_callback(callback)
    group, paths = run_on_all(lambda: ([read_config(config) for config in configs], [as_path(out) for out in outs]))
    _check_distinct_folders(group, paths)
    group = [with_pinned_keys(config, path) for config, path in zip(group, paths, strict=True)]
    _check_can_share_compilation(group)
    learner = learner or run_on_all(lambda: make_learner(group))
    _check_processes_agree(group, learner.fingerprint)

    with deferring_signals() as signals, contextlib.ExitStack() as locks:
        runs = []
        for config, path in zip(group, paths, strict=True):
            folder = RunFolder(path, config, learner.fingerprint, locks)
            runs.append(Run(config, folder, learner, start_time))
        if isinstance(learner, NestingLearner):
            learner.use_folders(paths)
        for run in runs:
            run.prepare()
        _init_missing_carries(learner, runs)
        while any(run.is_active for run in runs):
            _run_update(learner, runs, callback, signals)
    return [run.result() for run in runs]


def make_learner(configs: Sequence[TrainConfig]) -> Learner:
    """Makes the learner that the configs name, to advance all their runs."""
    return LEARNERS.get(configs[0].learner, UserLearner)(configs)


def _init_missing_carries(learner: Learner, runs: list[Run]) -> None:
    """Gives a first carry to each run that has no checkpoint, unless the whole group has already finished.

    A finished run gets one too and keeps its place in the batch, because the batch's shape decides how the other runs'
    sums are rounded.
    """
    if not any(run.is_active for run in runs) or all(run.carry is not None for run in runs):
        return
    for run, carry in zip(runs, learner.init_carries(), strict=True):
        if run.carry is None:
            run.carry = carry


def _run_update(learner: Learner, runs: list[Run], callback: GroupCallback | None, signals: DeferredSignals) -> None:
    """Advances every run by one update, logs it, and then checkpoints or stops the runs that are due."""
    carries, metrics = learner.update([run.carry for run in runs])
    is_nesting = isinstance(learner, NestingLearner)
    if not is_nesting:
        signals.defer()  # only now, or a signal would wait for the first compilation, with nothing to save

    wants_stop = [False] * len(runs)
    for index, run in enumerate(runs):
        run.carry = carries[index]
        if not run.is_active:
            continue
        logged_metrics = run.log_update(metrics[index])
        if logged_metrics is not None and callback is not None:
            wants_stop[index] = run_on_all(functools.partial(_callback_wants_stop, callback, index, logged_metrics))

    wants_checkpoint = [is_nesting or run.is_checkpoint_due() for run in runs]
    should_stop, should_checkpoint = _agree_across_processes(signals, wants_stop, wants_checkpoint)
    active = [(index, run) for index, run in enumerate(runs) if run.is_active]
    # Write every checkpoint before any plot, because a kill may follow soon after a signal.
    for index, run in active:
        if should_checkpoint[index]:
            run.save_checkpoint()
    for index, run in active:
        if should_stop[index] or run.has_done_all_updates:
            run.stop()
        elif should_checkpoint[index]:
            run.folder.plot(force=False)


def _agree_across_processes(
    signals: DeferredSignals, wants_stop: list[bool], wants_checkpoint: list[bool]
) -> tuple[list[bool], list[bool]]:
    """Returns, for each run, whether to stop it and whether to checkpoint it. A signal stops and saves them all.

    Clocks, callbacks and signals differ between processes, so whatever one process wants, all of them do.
    """
    votes = all_gather([signals.received, wants_stop, wants_checkpoint])
    signal_votes, stop_votes, checkpoint_votes = zip(*votes, strict=True)
    agreed_signal = next(filter(None, signal_votes), None)
    if agreed_signal:
        signals.received = signals.received or agreed_signal
        return [True] * len(wants_stop), [True] * len(wants_checkpoint)
    should_stop = [any(run_votes) for run_votes in zip(*stop_votes, strict=True)]
    should_checkpoint = [any(run_votes) for run_votes in zip(*checkpoint_votes, strict=True)]
    return should_stop, should_checkpoint


def _callback_wants_stop(callback: GroupCallback, index: int, metrics: Metrics) -> bool:
    """Calls the callback. Only a boolean True stops the run, since a callback may pass on what a logger returns."""
    answer = callback(index, metrics)
    is_boolean = getattr(answer, "dtype", type(answer)) in (bool, np.bool_)
    return is_boolean and bool(answer)


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise JaxworldValueError(f"callback must be a function, not {type(callback).__name__}")


def _check_distinct_folders(configs: list[TrainConfig], paths: list[Path]) -> None:
    if not configs or len(configs) != len(paths) or len(set(paths)) < len(paths):
        raise JaxworldValueError(f"each run needs a folder of its own: {len(configs)} configs got {len(set(paths))}")


def _check_can_share_compilation(configs: list[TrainConfig]) -> None:
    for config in configs[1:]:
        diff = diff_configs(configs[0], config)
        diff.pop("checkpoint_seconds", None)
        static_diff = {key: values for key, values in diff.items() if not can_train_together(config.learner, key)}
        if static_diff:
            raise JaxworldValueError(f"these runs cannot share a compilation: {describe_diff(static_diff)}")


def _check_processes_agree(configs: list[TrainConfig], fingerprint: str) -> None:
    """Raises if the processes have different configs or worlds. Their programs would wait for each other for ever."""
    tables = [config.without_code_folders().model_dump(mode="json", exclude=PATH_KEYS) for config in configs]
    settings = all_gather([fingerprint, tables])
    for process, process_settings in enumerate(settings):
        if process_settings != settings[0]:
            raise JaxworldValueError(
                f"process {process} has another config or world than process 0. Give all of them the same."
            )
