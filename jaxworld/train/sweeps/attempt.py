"""One process's go at a trial, and what an objective must do with it."""

import errno
import os
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import os_errors
from jaxworld.train.sweeps.claims import Claim
from jaxworld.train.sweeps.folder import Curve, Folder, Outcome, Settings

_LONGEST_CAUSE = 500
_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@dataclass
class Attempt:
    number: int
    settings: Settings
    folder: Folder
    claim: Claim
    should_prune: Callable[[list[Curve], int], bool]
    share_done: float = field(default=0.0, init=False)

    @property
    def is_over(self) -> bool:
        return self.number in self.folder.outcomes or self.claim.lost

    def complete(self, values: list[float], curves: list[Curve]) -> None:
        self._end("complete", values, curves)

    def judge(self, curves: list[Curve], step: int) -> None:
        """Ends the trial if it is behind at this step. The verdict is saved first, so a kill cannot undo it."""
        if self.should_prune(curves, step):
            self._end("pruned", [curve[step] for curve in curves], curves)

    def fail(self, error: BaseException) -> None:
        """A full disk is not the trial's fault, so it stops the sweep and leaves the trial to resume."""
        trace = "".join(traceback.format_exception(error))
        if full := next((words for words in _FULL_DISK if words in trace), None):
            raise JaxworldValueError(f"{self.folder.path}: {full}. Make room and run the sweep again.") from error
        if self.is_over:
            return
        path = self.folder.trial(self.number) / "error.txt"
        with os_errors(path, "written"):
            path.write_text(trace, encoding="utf-8", errors="backslashreplace")
        cause = str(error) if isinstance(error, JaxworldError) else f"{type(error).__name__}: {error}"
        self._end("failed", [], [], " ".join(cause.removesuffix(": ").split())[:_LONGEST_CAUSE])

    def _end(
        self,
        state: Literal["complete", "pruned", "failed"],
        values: list[float],
        curves: list[Curve],
        error: str | None = None,
    ) -> None:
        if not self.is_over:
            self.folder.finish(Outcome(self.number, self.settings, state, values, curves, error))


class Objective(Protocol):
    """The trainer or a user's function, over all of a sweep's seeds."""

    @property
    def group_size(self) -> int:
        """The most trials that run together."""

    def record(self) -> dict[str, Any]:
        """What may not change while the sweep goes on."""

    def family(self, settings: Settings) -> Hashable:
        """Equal for trials that can run together."""

    def run(self, attempts: Sequence[Attempt], tick: Callable[[], None]) -> None:
        """Ends each attempt, or raises. Calls `tick` as they advance."""
