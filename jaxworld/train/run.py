"""One training run in progress: its carry, its counters, and when it checkpoints, finishes or diverges."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.backend.hosts import run_on_all, run_on_main
from jaxworld.ops.trees import is_float
from jaxworld.train.code_names import short_code_name
from jaxworld.train.config import TrainConfig
from jaxworld.train.learner import Learner, Metrics
from jaxworld.train.manifest import Progress
from jaxworld.train.metrics import metrics_to_json
from jaxworld.train.rl.config import ENCODERS
from jaxworld.train.run_folder import CHECKPOINT_FOLDER, RunFolder


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns: how far a run has come.

    Attributes:
        out: The run's folder.
        steps: The number of steps so far, over the whole batch.
        seconds: The time that those steps took, compilation included, summed over all the calls that contributed.
        metrics: The metrics of the last update. One that had no value is NaN.
        finished: Whether the run has taken all its steps, so that `out / "final"` exists.
        resumed_from: The number of steps that were done before this call.
        error: Why the run diverged, if it did. `train` raises instead, so it is None there.
    """

    out: Path
    steps: int
    seconds: float
    metrics: Metrics
    finished: bool
    resumed_from: int = 0
    error: str | None = None


class Run:
    """One run of a group. Making it reads the run's result or checkpoint from its folder, if there is one.

    Args:
        config: The run's config.
        folder: The run's folder.
        learner: The learner that the group shares.
        start_time: The `time.monotonic()` at which this call of `train` began.

    Attributes:
        carry: The learner's state, or None until it is loaded or initialised.
        is_active: Whether the run still takes updates. It is False once it has finished, stopped or diverged.
    """

    def __init__(self, config: TrainConfig, folder: RunFolder, learner: Learner, start_time: float) -> None:
        self.folder = folder
        self._config = config
        self._learner = learner
        self._start_time = start_time
        self._error: str | None = None

        final_progress = run_on_all(folder.read_result)
        self._is_finished = final_progress is not None
        self.is_active = not self._is_finished
        self.carry: Any = None
        self._progress = final_progress or Progress()
        if self.is_active and folder.has_checkpoint():
            abstract_carry = learner.abstract_carry()
            self.carry, self._progress = run_on_all(lambda: folder.read_checkpoint(abstract_carry))
        self._initial_progress = self._progress
        self._checkpoint_progress = self._progress
        self._checkpoint_time = time.monotonic()

    @property
    def has_done_all_updates(self) -> bool:
        """Whether the run has reached the config's number of steps."""
        return self._progress.updates >= self._config.num_updates(self._learner.steps_per_update)

    def prepare(self) -> None:
        """Rewinds the metrics to the checkpoint. Finishes a run that was killed after its last checkpoint."""
        if not self.is_active:
            return
        run_on_main(lambda: self.folder.metrics_log.rewind(self._progress.updates))
        if self.has_done_all_updates:
            self.stop()

    def log_update(self, learner_metrics: Metrics) -> Metrics | None:
        """Counts and logs the update that produced `self.carry`.

        Returns:
            The learner's metrics together with `update`, `steps` and `seconds`, or None if the run has diverged.
        """
        update = self._progress.updates + 1
        loss = learner_metrics.get("loss", 0.0)
        if not math.isfinite(loss):
            self._mark_diverged(f"its loss is {loss}", update)
            return None
        steps = update * self._learner.steps_per_update
        seconds = round(self._initial_progress.seconds + time.monotonic() - self._start_time, 3)
        metrics = {"update": update, "steps": steps, "seconds": seconds}
        metrics |= {name: float(value) for name, value in learner_metrics.items()}
        row = metrics_to_json(metrics)
        self._progress = Progress(updates=update, steps=steps, seconds=seconds, metrics=row)
        run_on_main(lambda: self.folder.metrics_log.append(row))
        return metrics

    def is_checkpoint_due(self) -> bool:
        """Returns whether `checkpoint_seconds` have passed since the last checkpoint."""
        return time.monotonic() - self._checkpoint_time >= self._config.checkpoint_seconds

    def save_checkpoint(self) -> None:
        """Saves the carry, unless it is saved already. If its weights are NaN, the run diverges instead."""
        if self._checkpoint_progress.updates == self._progress.updates:
            return
        # A loss is measured before its update, so a finite loss does not show that the new weights are finite.
        if _has_nan(self._learner.export_model(self.carry)):
            self._mark_diverged("its weights are NaN", self._progress.updates)
            return
        self.folder.write_checkpoint(self.carry, self._progress)
        self._checkpoint_progress = self._progress
        self._checkpoint_time = time.monotonic()

    def stop(self) -> None:
        """Saves the run so that it can be resumed. If it has done all its updates, also writes the final model."""
        self.save_checkpoint()
        if not self.is_active:  # it diverged
            return
        self.is_active = False
        self.folder.plot()
        if self.has_done_all_updates:
            self.folder.write_final(self._learner.export_model(self.carry), self._progress)
            self._is_finished = True

    def result(self) -> TrainResult:
        """Returns how far the run has come."""
        return TrainResult(
            out=self.folder.path,
            steps=self._progress.steps,
            seconds=self._progress.seconds,
            metrics={name: math.nan if value is None else value for name, value in self._progress.metrics.items()},
            finished=self._is_finished,
            resumed_from=self._initial_progress.steps,
            error=self._error,
        )

    def _mark_diverged(self, cause: str, update: int) -> None:
        path = self.folder.path
        message = f"{path}: training diverged at step {update * self._learner.steps_per_update:,}: {cause}. "
        if self._checkpoint_progress.updates:
            message += (
                f"The checkpoint of step {self._checkpoint_progress.steps:,} is kept in {path / CHECKPOINT_FOLDER}. "
            )
        self._error = message + "Try a lower learning rate or smaller rewards, in another folder."
        if self._config.has_user_learner:
            self._error += f" The learner {short_code_name(self._config.learner)} may also have caused it."
        elif self._config.agent.encoder not in ENCODERS:
            self._error += f" The encoder {short_code_name(self._config.agent.encoder)} may also have caused it."
        self.is_active = False
        self.folder.plot()


def _has_nan(tree: Any) -> bool:
    return any(is_float(leaf) and np.isnan(jax.device_get(leaf)).any() for leaf in jax.tree.leaves(tree))
