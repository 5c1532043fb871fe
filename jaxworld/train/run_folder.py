"""One run's folder. Each write leaves it in a state that the run can go on from."""

import contextlib
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxworld.backend.hosts import on_all, on_first
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.storage.atomic import check_writable, is_leftover, os_errors, recover
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.checkpoints.manifest import MANIFEST, read_manifest
from jaxworld.train.config import Config
from jaxworld.train.manifest import Progress, RunManifest
from jaxworld.train.metrics import PLOT, MetricsLog, read_rows, write_plot

CHECKPOINT, FINAL, LOCK = "checkpoint", "final", ".lock"

_HARMLESS = (LOCK, ".DS_Store", "lost+found")
_PLOT_SECONDS = 30  # between plots, however often checkpoints come


def as_begun(config: Config, path: Path) -> Config:
    """The config, with the slots that the run in `path` has, unless it sets its own."""
    if config.world.slots is not None:
        return config
    with contextlib.suppress(OSError, JaxworldError):  # `RunFolder` says what is wrong
        if (slots := RunManifest.read(path).config.world.slots) is not None:
            return config.model_copy(update={"world": config.world.model_copy(update={"slots": slots})})
    return config


class RunFolder:
    """Every process makes the same calls, and only the first writes."""

    def __init__(self, path: Path, config: Config, fingerprint: str, held: contextlib.ExitStack) -> None:
        """Begins a run, or checks that the one in `path` is the same. It stays locked until `held` closes."""
        self.path, self._plotted = path, time.monotonic()
        on_first(lambda: self._claim(config, fingerprint, held))
        self.manifest = on_all(self._read_manifest)
        self.manifest.warn_of_new_behaviour(path)
        self.log = MetricsLog(path, self.manifest.started)

    def _claim(self, config: Config, fingerprint: str, held: contextlib.ExitStack) -> None:
        with os_errors(self.path, "written"):
            self._check_contents(config, fingerprint)  # before the lock, whose file would litter a stranger's folder
            check_writable(self.path / LOCK)
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(self.path / LOCK, blocking=False))
            except Timeout:
                raise JaxworldValueError(
                    f"{self.path} is in use: another process is training there. Stop it, or choose another folder."
                ) from None
            recover(self.path)
            if not self._check_contents(config, fingerprint):
                RunManifest.new(config, fingerprint).write(self.path)

    def _check_contents(self, config: Config, fingerprint: str) -> bool:
        """Whether the folder holds this run already. Anything else in its place is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise JaxworldValueError(f"{self.path} is a file, and a run needs a folder. Choose another path.")
        entries = list(self.path.iterdir()) if self.path.exists() else []
        if self.path / MANIFEST in entries:
            RunManifest.read(self.path).check_same_run(config, fingerprint, self.path)
            return True
        if others := sorted(entry.name for entry in entries if entry.name not in _HARMLESS and not is_leftover(entry)):
            raise JaxworldValueError(
                f"{self.path} holds {listing(others)} and no {MANIFEST} of a training run. "
                "Choose a new or empty folder."
            )
        return False

    def _read_manifest(self) -> RunManifest:
        if not (self.path / MANIFEST).exists():
            raise JaxworldValueError(f"{self.path}: process 0's files are not here. Use a folder that all hosts share.")
        with os_errors(self.path / MANIFEST, "read"):
            return RunManifest.read(self.path)

    def result(self) -> Progress | None:
        """How the run ended, if it has and its product is still whole."""
        if self.manifest.result is None or not (self.path / FINAL).exists():
            return None
        with os_errors(self.path / FINAL, "read"):
            try:
                read_manifest(self.path / FINAL)
            except JaxworldError as error:
                raise JaxworldValueError(f"{self.path / FINAL}: {error} Delete it to have it written again.") from None
        return self.manifest.result

    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    def read_checkpoint(self, like: Any) -> tuple[Any, Progress]:
        saved = load(self.path / CHECKPOINT, like={"run": "", "progress": "", "carry": like})
        if saved["run"] != self._identity():
            raise JaxworldValueError(f"{self.path / CHECKPOINT}: this checkpoint is from another run. Move it out.")
        return saved["carry"], Progress.model_validate_json(saved["progress"])

    def write_checkpoint(self, carry: Any, progress: Progress) -> None:
        on_first(self.log.flush)
        saved = {"run": self._identity(), "progress": progress.model_dump_json(), "carry": carry}
        save(self.path / CHECKPOINT, saved, overwrite=True)

    def _identity(self) -> str:
        return f"{self.manifest.fingerprint} {self.manifest.started!r}"

    def plot(self, last: bool = True) -> None:
        def write() -> None:
            if last or time.monotonic() - self._plotted >= _PLOT_SECONDS:
                title = f"{self.path.name}: {self.manifest.config.subject}"
                write_plot(self.path / PLOT, read_rows(self.path), title)
                self._plotted = time.monotonic()

        on_first(write)

    def finish(self, product: Any, progress: Progress) -> None:
        save(self.path / FINAL, product, overwrite=True)
        on_first(lambda: self.manifest.model_copy(update={"result": progress}).write(self.path))
