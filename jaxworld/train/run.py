"""One run's course, from its first update to its end."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxworld.backend.hosts import on_all, on_first
from jaxworld.ops.trees import is_float
from jaxworld.train.config import Config
from jaxworld.train.learner import Learner, Metrics
from jaxworld.train.manifest import Progress
from jaxworld.train.metrics import as_json
from jaxworld.train.run_folder import CHECKPOINT, RunFolder


@dataclass(frozen=True)
class Result:
    """How far a run has come."""

    out: Path
    steps: int
    seconds: float  # compiling included, over all the calls whose updates were kept
    metrics: Metrics  # of the last update
    finished: bool  # so that `out / "final"` exists
    resumed_from: int = 0  # the steps that were done before this call
    error: str | None = None  # why it diverged, if it did


class Run:
    def __init__(self, config: Config, folder: RunFolder, learner: Learner, began: float) -> None:
        """Reads and checks what the folder holds. `began` is the monotonic time at which the call began."""
        self.config, self.folder, self.learner = config, folder, learner
        self.total = -(-config.steps // learner.steps_an_update)
        self.carry: Any = None
        self.error: str | None = None
        result = on_all(folder.result)
        self.finished, self.live = result is not None, result is None
        self.progress = result or Progress()
        if self.live and folder.has_checkpoint():
            like = learner.like()
            self.carry, self.progress = on_all(lambda: folder.read_checkpoint(like))
        self._resumed = self._saved = self.progress
        self._began, self._saved_at = began, time.monotonic()

    def prepare(self) -> None:
        if self.live:
            on_first(lambda: self.folder.log.rewind(self.progress.updates))
            if self.progress.updates >= self.total:
                self.end()

    def record(self, metrics: Metrics) -> Metrics | None:
        """Logs the update that gave `self.carry`. Returns its full metrics, or None if it diverged."""
        update = self.progress.updates + 1
        if not math.isfinite(loss := metrics.get("loss", 0.0)):
            self._fail(f"its loss is {loss}", update)
            return None
        steps = update * self.learner.steps_an_update
        seconds = round(self._resumed.seconds + time.monotonic() - self._began, 3)
        full = {"update": update, "steps": steps, "seconds": seconds} | {k: float(v) for k, v in metrics.items()}
        row = as_json(full)
        self.progress = Progress(updates=update, steps=steps, seconds=seconds, metrics=row)
        on_first(lambda: self.folder.log.add(row))
        return full

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.config.checkpoint_seconds

    def checkpoint(self) -> None:
        if self._saved.updates == self.progress.updates:
            return
        # A loss is measured before its update, so a finite one does not show that the weights are.
        if any(is_float(leaf) and jnp.isnan(leaf).any() for leaf in jax.tree.leaves(self.learner.product(self.carry))):
            self._fail("its weights are NaN", self.progress.updates)
            return
        self.folder.write_checkpoint(self.carry, self.progress)
        self._saved, self._saved_at = self.progress, time.monotonic()

    def end(self) -> None:
        """Leaves the run finished if it has done all its updates, and otherwise ready to go on."""
        self.checkpoint()
        if self.live:
            self.live = False
            self.folder.plot()
            if self.progress.updates >= self.total:
                self.folder.finish(self.learner.product(self.carry), self.progress)
                self.finished = True

    def _fail(self, cause: str, update: int) -> None:
        kept = f"The checkpoint of step {self._saved.steps:,} is kept in {self.folder.path / CHECKPOINT}. "
        self.live = False
        self.error = (
            f"{self.folder.path}: training diverged at step {update * self.learner.steps_an_update:,}: {cause}. "
            f"{kept if self._saved.updates else ''}Try a lower learning rate or smaller rewards, in another folder."
        )
        self.folder.plot()

    def result(self) -> Result:
        now = self.progress
        metrics = {name: math.nan if value is None else value for name, value in now.metrics.items()}
        return Result(self.folder.path, now.steps, now.seconds, metrics, self.finished, self._resumed.steps, self.error)
