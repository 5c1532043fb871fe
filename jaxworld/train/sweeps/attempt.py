"""One process's attempt at a trial, and the protocol of the objectives that run attempts."""

import errno
import os
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from jaxworld.errors import JaxworldError, JaxworldOSError
from jaxworld.storage.atomic import wrap_os_errors
from jaxworld.train.sweeps.claims import Claim
from jaxworld.train.sweeps.folder import Curve, Settings, SweepFolder, TrialOutcome, TrialState

_MAX_ERROR_LENGTH = 500  # characters
_FULL_DISK_MESSAGES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@dataclass
class Attempt:
    """A trial that this process has claimed. If the process dies, another makes a new attempt at the same trial.

    Attributes:
        number: The trial's number.
        settings: The trial's settings.
        folder: The sweep's folder.
        claim: This process's claim on the trial.
        should_prune: Says whether a trial with these curves is to be pruned at this step.
        fraction_done: How much of the trial is done, from 0 to 1, for the progress bar.
    """

    number: int
    settings: Settings
    folder: SweepFolder
    claim: Claim
    should_prune: Callable[[list[Curve], int], bool]
    fraction_done: float = field(default=0.0, init=False)

    @property
    def is_over(self) -> bool:
        """Whether the trial has ended, or another process has taken it over."""
        return self.number in self.folder.outcomes or self.claim.is_lost

    def complete(self, values: list[float], curves: list[Curve]) -> None:
        """Ends the trial with a value and a curve for each seed."""
        self._end("complete", values, curves)

    def prune_if_behind(self, curves: list[Curve], step: int) -> None:
        """Ends the trial if the pruner says so at this step. That is saved at once, so a kill cannot undo it."""
        if self.should_prune(curves, step):
            self._end("pruned", [curve[step] for curve in curves], curves)

    def fail(self, error: BaseException) -> None:
        """Ends the trial as failed, and writes the traceback to its `error.txt`.

        Raises:
            JaxworldOSError: If the cause is a full disk. That is not the trial's fault, so it stops the sweep and
                leaves the trial to be resumed.
        """
        trace = "".join(traceback.format_exception(error))
        for message in _FULL_DISK_MESSAGES:
            if message in trace:
                raise JaxworldOSError(f"{self.folder.path}: {message}. Make room and run the sweep again.") from error
        if self.is_over:
            return
        path = self.folder.trial_path(self.number) / "error.txt"
        with wrap_os_errors(path, "written"):
            path.write_text(trace, encoding="utf-8", errors="backslashreplace")
        self._end("failed", [], [], _summarise_error(error))

    def _end(self, state: TrialState, values: list[float], curves: list[Curve], error: str | None = None) -> None:
        if not self.is_over:
            self.folder.write_outcome(TrialOutcome(self.number, self.settings, state, values, curves, error))


def _summarise_error(error: BaseException) -> str:
    """Returns an error as one line of limited length, for the table of results."""
    message = str(error) if isinstance(error, JaxworldError) else f"{type(error).__name__}: {error}"
    return " ".join(message.removesuffix(": ").split())[:_MAX_ERROR_LENGTH]


class Objective(Protocol):
    """What a sweep optimises: the trainer or a user's function, run with each of the sweep's seeds."""

    @property
    def group_size(self) -> int:
        """The largest number of trials that can run together."""

    def describe(self) -> dict[str, Any]:
        """Returns, as JSON, what must stay the same for the sweep to be resumed."""

    def group_key(self, settings: Settings) -> Hashable:
        """Returns a value that is equal for trials that can run together."""

    def run(self, attempts: Sequence[Attempt], on_progress: Callable[[], None]) -> None:
        """Runs a group of attempts to their ends, or raises. Calls `on_progress` as they advance."""
