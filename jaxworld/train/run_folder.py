"""A run's folder: its lock, manifest, checkpoint, final model and plot.

After every write the folder is in a state that the run can be resumed from, so the process may be killed at any moment.
The checkpoint and the final model are written by `jw.save`, which replaces them atomically.
"""

import contextlib
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxworld.backend.hosts import run_on_all, run_on_main
from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldValueError, join_names
from jaxworld.storage.atomic import check_writable, clean_up_interrupted_writes, is_leftover, wrap_os_errors
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.checkpoints.manifest import MANIFEST, read_manifest
from jaxworld.train.config import TrainConfig
from jaxworld.train.manifest import Progress, RunManifest
from jaxworld.train.metrics import PLOT_FILE, MetricsLog, read_metrics, write_plot

CHECKPOINT_FOLDER = "checkpoint"
FINAL_FOLDER = "final"
_LOCK_FILE = ".lock"

_IGNORED_ENTRIES = (_LOCK_FILE, ".DS_Store", "lost+found")  # a folder that has only these counts as empty
_MIN_SECONDS_BETWEEN_PLOTS = 30  # however often checkpoints are written


class RunLockedError(JaxworldError):
    """Another process is training in the folder."""


class RunFolder:
    """Starts a run in a folder, or checks that the run which is there is the same one, and locks the folder.

    With several processes, all of them must make the same calls. Only process 0 writes.

    Args:
        path: The folder.
        config: The run's config.
        fingerprint: The fingerprint of the run's world or data.
        locks: The folder stays locked until this stack is closed.
    """

    def __init__(self, path: Path, config: TrainConfig, fingerprint: str, locks: contextlib.ExitStack) -> None:
        self.path = path
        self._plot_time = time.monotonic()
        run_on_main(lambda: self._open(config, fingerprint, locks))
        self._manifest = run_on_all(self._read_manifest)
        self._manifest.warn_if_simulator_changed(path)
        self.metrics_log = MetricsLog(path, self._manifest.started)

    def read_result(self) -> Progress | None:
        """Returns the run's final progress if it has finished and its final model is still there, or else None."""
        final = self.path / FINAL_FOLDER
        if self._manifest.result is None or not final.exists():
            return None
        with wrap_os_errors(final, "read"):
            try:
                read_manifest(final)
            except JaxworldError as error:
                raise type(error)(f"{final}: {error} Delete it to have it written again.") from None
        return self._manifest.result

    def has_checkpoint(self) -> bool:
        """Returns whether the run has written a checkpoint."""
        return (self.path / CHECKPOINT_FOLDER).exists()

    def read_checkpoint(self, abstract_carry: Any) -> tuple[Any, Progress]:
        """Loads the carry, with the classes and shardings of `abstract_carry`, and the progress that goes with it."""
        path = self.path / CHECKPOINT_FOLDER
        checkpoint = _load_checkpoint(self.path, abstract_carry)
        if checkpoint["run"] != self._run_id:
            raise JaxworldValueError(f"{path}: this checkpoint is from another run. Move it out.")
        return checkpoint["carry"], Progress.model_validate_json(checkpoint["progress"])

    def write_checkpoint(self, carry: Any, progress: Progress) -> None:
        """Syncs the metrics to disk, and then replaces the checkpoint."""
        run_on_main(self.metrics_log.flush)
        checkpoint = {"run": self._run_id, "progress": progress.model_dump_json(), "carry": carry}
        save(self.path / CHECKPOINT_FOLDER, checkpoint, overwrite=True)

    def write_final(self, model: Any, progress: Progress) -> None:
        """Saves the trained model, and then marks the run as finished in its manifest."""
        save(self.path / FINAL_FOLDER, model, overwrite=True)
        run_on_main(lambda: self._manifest.model_copy(update={"result": progress}).write(self.path))

    def plot(self, force: bool = True) -> None:
        """Plots the metrics. Without `force`, it does nothing if the last plot is recent."""

        def write() -> None:
            if force or time.monotonic() - self._plot_time >= _MIN_SECONDS_BETWEEN_PLOTS:
                title = f"{self.path.name}: {self._manifest.config.display_name}"
                x_label = "real steps" if self._manifest.config.learner == "model_based" else "steps"
                write_plot(self.path / PLOT_FILE, read_metrics(self.path), title, x_label)
                self._plot_time = time.monotonic()

        run_on_main(write)

    @property
    def _run_id(self) -> str:
        """Ties a checkpoint to the manifest that it was written beside."""
        return f"{self._manifest.fingerprint} {self._manifest.started!r}"

    def _open(self, config: TrainConfig, fingerprint: str, locks: contextlib.ExitStack) -> None:
        """Locks the folder, cleans up after a killed process, and writes the manifest if the run is new."""
        with wrap_os_errors(self.path, "written"):
            # Check before locking too, or the lock file would be left in a folder that is not ours.
            self._check_contents(config, fingerprint)
            check_writable(self.path / _LOCK_FILE)
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                locks.enter_context(FileLock(self.path / _LOCK_FILE, blocking=False))
            except Timeout:
                raise RunLockedError(
                    f"{self.path} is in use: another process is training there. Stop it, or choose another folder."
                ) from None
            clean_up_interrupted_writes(self.path)
            has_run = self._check_contents(config, fingerprint)
            manifest = RunManifest.read(self.path) if has_run else None
            if manifest is not None and (manifest.result is not None or self.has_checkpoint()):
                manifest.check_same_code(fingerprint, self.path)
            elif manifest is None or manifest.fingerprint != fingerprint:
                # A run that has saved nothing begins again, so code that failed can be mended.
                RunManifest.create(config, fingerprint).write(self.path)

    def _check_contents(self, config: TrainConfig, fingerprint: str) -> bool:
        """Returns True if the folder holds this run, and False if it is new or empty. Raises for anything else."""
        if not self.path.exists():
            return False
        if not self.path.is_dir():
            raise JaxworldValueError(f"{self.path} is a file, and a run needs a folder. Choose another path.")
        entries = list(self.path.iterdir())
        if self.path / MANIFEST in entries:
            RunManifest.read(self.path).check_same_run(config, fingerprint, self.path)
            return True
        foreign = sorted(
            entry.name for entry in entries if entry.name not in _IGNORED_ENTRIES and not is_leftover(entry)
        )
        if foreign:
            raise JaxworldValueError(
                f"{self.path} holds {join_names(foreign)} and no {MANIFEST} of a training run. "
                "Choose a new or empty folder."
            )
        return False

    def _read_manifest(self) -> RunManifest:
        if not (self.path / MANIFEST).exists():
            raise JaxworldFileNotFoundError(
                f"{self.path}: process 0's files are not here. Use a folder that all hosts share."
            )
        with wrap_os_errors(self.path / MANIFEST, "read"):
            return RunManifest.read(self.path)


def read_last_carry(folder: Path, abstract_carry: Any) -> Any:
    """Returns the carry in a run's checkpoint. That of a finished run is from after its last update."""
    return _load_checkpoint(folder, abstract_carry)["carry"]


def _load_checkpoint(folder: Path, abstract_carry: Any) -> dict[str, Any]:
    return load(folder / CHECKPOINT_FOLDER, like={"run": "", "progress": "", "carry": abstract_carry})


def with_pinned_keys(config: TrainConfig, path: Path) -> TrainConfig:
    """Returns the config with the values that the run in `path` has for some keys that the config does not set.

    The migration of an old run's manifest pins those keys, so that its checkpoint still fits the world or the model.
    """
    try:
        stored = RunManifest.read(path).config
    except (OSError, JaxworldError):  # there is no run yet, or `RunFolder` will say what is wrong with it
        return config
    if config.world.slots is None and stored.world.slots is not None:
        config = config.model_copy(update={"world": config.world.model_copy(update={"slots": stored.world.slots})})
    if stored.model.get("interactions") is False:
        config = config.model_copy(update={"model": {"interactions": False} | config.model})
    return config
