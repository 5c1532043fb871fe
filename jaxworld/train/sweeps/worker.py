"""The loop that every process of a sweep runs: it claims trials and runs them, until all have ended."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from jaxworld.errors import JaxworldError
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.claims import Claim, ClaimHolder
from jaxworld.train.sweeps.folder import SweepFolder
from jaxworld.train.sweeps.plan import SweepPlan
from jaxworld.train.sweeps.results import write_results
from jaxworld.train.sweeps.search import Search

# When a process dies, its trial may have killed it, or it may have been preempted. The folder cannot tell which.
DEATHS_TO_SUSPECT = 3  # a trial whose process has died this often runs last, and alone
DEATHS_TO_FAIL = 4  # one whose process has died this often within one call of `sweep` has failed

_LOOK_AHEAD_GROUPS = 8  # a worker looks through this many groups' worth of trials for ones that can run together
_MIN_SIGNAL_EXIT_CODE = 128  # an exit code from here up means that a signal asked the process to stop
_POLL_SECONDS = 0.5


class Worker:
    """Runs a sweep's trials in this process, alongside any other workers that share the folder.

    Args:
        plan: The sweep's plan.
        folder: The sweep's folder.
        launch_id: Identifies the call of `sweep` that started this worker.
        report_progress: Called now and then with the sum of the fractions done of this worker's running trials.
    """

    def __init__(
        self,
        plan: SweepPlan,
        folder: SweepFolder,
        launch_id: str,
        report_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._launch_id = launch_id
        self._report_progress = report_progress
        self._search = Search(plan.table, plan.space, folder)
        self._claims = ClaimHolder(folder.path / ".clock", launch_id)

    def run(self) -> None:
        """Runs trials until all have ended, here or in other workers."""
        with self._claims:
            while unfinished := self._find_unfinished():
                self._report_progress(0)
                attempts = self._claim_group(unfinished)
                if attempts:
                    self._run_unless_fatal(attempts)
                elif self._find_unfinished() == unfinished:
                    time.sleep(_POLL_SECONDS)  # other workers hold the rest, but may yet die
                self._claims.release_all()

    def _find_unfinished(self) -> list[int]:
        self._folder.refresh()
        return [number for number in range(self._plan.num_trials) if number not in self._folder.outcomes]

    def _find_claimable(self, numbers: list[int]) -> Iterator[tuple[int, Claim]]:
        """Yields each trial that no live process holds, with the claim that would take it. Suspects come last."""
        suspects = []
        for number in numbers:
            claim = self._claims.next_claim(self._folder.trial_path(number))
            if claim is None:
                continue
            if _is_suspect(claim):
                suspects.append((number, claim))
            else:
                yield number, claim
        yield from sorted(suspects, key=lambda suspect: len(suspect[1].deaths))

    def _claim_group(self, numbers: list[int]) -> list[Attempt]:
        """Claims as many trials as can run together. Returns no attempts if none is free."""
        objective = self._plan.objective
        # Looking at a trial fixes its settings. TPE does not look ahead, since it would choose them knowing less.
        num_groups = 1 if self._plan.table.search == "tpe" else _LOOK_AHEAD_GROUPS
        attempts: list[Attempt] = []
        for number, claim in itertools.islice(self._find_claimable(numbers), num_groups * objective.group_size):
            settings = self._search.get_settings(number)
            original = self._search.find_duplicate(settings, before=number)
            if original is not None:
                self._copy_outcome(original, number)
                continue
            if attempts:
                fits_group = objective.group_key(settings) == objective.group_key(attempts[0].settings)
                if _is_suspect(claim) or not fits_group:
                    continue
            # The trial's last holder may have ended it since the folder was read.
            if self._claims.take(claim) and self._folder.read_outcome(number) is None:
                attempts.append(Attempt(number, settings, self._folder, claim, self._search.should_prune))
                if _is_suspect(claim) or len(attempts) == objective.group_size:
                    break
        return attempts

    def _copy_outcome(self, original: int, duplicate: int) -> None:
        """Ends a trial as an earlier one did, if that has ended. The same settings and seeds would give the same."""
        outcome = self._folder.read_outcome(original)
        if outcome is not None:
            self._folder.write_outcome(dataclasses.replace(outcome, number=duplicate))

    def _run_unless_fatal(self, attempts: Sequence[Attempt]) -> None:
        """Runs a group, unless its trial has killed too many processes. Such a trial is always alone in its group."""
        claim = attempts[0].claim
        if claim.deaths.count(self._launch_id) >= DEATHS_TO_FAIL:
            attempts[0].fail(
                JaxworldError(f"its process died {DEATHS_TO_FAIL} times: it crashed, or ran out of memory")
            )
            return
        if _is_suspect(claim) and self._folder.outcomes:
            write_results(self._plan, self._folder)  # this process may not live to write them
        self._run_group(attempts)

    def _run_group(self, attempts: Sequence[Attempt]) -> None:
        """Runs the objective. If it raises, a lone trial fails, and each trial of a group is retried alone."""

        def on_progress() -> None:
            running = [attempt for attempt in attempts if attempt.number not in self._folder.outcomes]
            self._report_progress(sum(attempt.fraction_done for attempt in running))

        try:
            self._plan.objective.run(attempts, on_progress)
            return
        except (Exception, SystemExit) as error:
            if _is_exit_on_signal(error):
                raise
            if len(attempts) == 1:
                attempts[0].fail(error)
                return
        # Any trial of the group may be at fault, or the group may be too large.
        for attempt in attempts:
            if not attempt.is_over:
                self._run_group([attempt])


def _is_suspect(claim: Claim) -> bool:
    return len(claim.deaths) >= DEATHS_TO_SUSPECT


def _is_exit_on_signal(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and isinstance(error.code, int) and error.code >= _MIN_SIGNAL_EXIT_CODE
