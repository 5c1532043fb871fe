"""Claims trials and runs them until all have ended. Every process of a sweep runs this same loop."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from jaxworld.errors import JaxworldValueError
from jaxworld.train.sweeps.attempt import Attempt
from jaxworld.train.sweeps.claims import Claim, Claims
from jaxworld.train.sweeps.folder import Folder
from jaxworld.train.sweeps.plan import Plan
from jaxworld.train.sweeps.results import write_results
from jaxworld.train.sweeps.search import Search

# A trial may be what kills its process, or the process may be preempted, and the folder cannot tell which.
SUSPECT_DEATHS = 3  # after which a trial runs last and alone
FATAL_DEATHS = 4  # within one command, after which it has failed
_LOOK_AHEAD = 8  # groups' worth of trials, among which to find ones that can run together
_SIGNALLED = 128  # exit statuses from here up say that a signal asked the process to stop
_POLL_SECONDS = 0.5


class Worker:
    def __init__(self, plan: Plan, folder: Folder, team: str, watch: Callable[[float], None] = lambda _: None) -> None:
        """`watch` is called now and then, with the trials' worth of work done on those in hand."""
        self._plan, self._folder, self._team, self._watch = plan, folder, team, watch
        self._search = Search(plan.table, plan.space, folder)
        self._claims = Claims(folder.path / ".clock", team)

    def work(self) -> None:
        with self._claims:
            while left := self._left():
                self._watch(0)
                if attempts := self._claim(left):
                    self._start(attempts)
                elif self._left() == left:
                    time.sleep(_POLL_SECONDS)  # those who hold the rest may yet die
                self._claims.release()

    def _left(self) -> list[int]:
        self._folder.refresh()
        return [number for number in range(self._plan.trials) if number not in self._folder.outcomes]

    def _offers(self, numbers: list[int]) -> Iterator[tuple[int, Claim]]:
        suspects = []
        for number in numbers:
            if claim := self._claims.offer(self._folder.trial(number)):
                if len(claim.deaths) < SUSPECT_DEATHS:
                    yield number, claim
                else:
                    suspects.append((number, claim))
        yield from sorted(suspects, key=lambda suspect: len(suspect[1].deaths))

    def _claim(self, numbers: list[int]) -> list[Attempt]:
        objective, attempts = self._plan.objective, list[Attempt]()
        # What TPE proposes far ahead, it proposes knowing less.
        reach = objective.group_size * (1 if self._plan.table.search == "tpe" else _LOOK_AHEAD)
        for number, claim in itertools.islice(self._offers(numbers), reach):
            settings, is_suspect = self._search.settings(number), len(claim.deaths) >= SUSPECT_DEATHS
            if (first := self._search.first_with(settings, number)) is not None:
                if outcome := self._folder.outcome(first):  # the same settings and seeds would give the same again
                    self._folder.finish(dataclasses.replace(outcome, number=number))
                continue
            if attempts and (is_suspect or objective.family(settings) != objective.family(attempts[0].settings)):
                continue
            # Its last holder may have ended it since the folder was read.
            if self._claims.take(claim) and self._folder.outcome(number) is None:
                attempts.append(Attempt(number, settings, self._folder, claim, self._search.should_prune))
                if is_suspect or len(attempts) == objective.group_size:
                    break
        return attempts

    def _start(self, attempts: Sequence[Attempt]) -> None:
        deaths = attempts[0].claim.deaths
        if deaths.count(self._team) >= FATAL_DEATHS:
            cause = f"its process died {FATAL_DEATHS} times: it crashed, or ran out of memory"
            return attempts[0].fail(JaxworldValueError(cause))
        if len(deaths) >= SUSPECT_DEATHS and self._folder.outcomes:
            write_results(self._plan, self._folder)  # this process may not live to do it
        self._run(attempts)

    def _run(self, attempts: Sequence[Attempt]) -> None:
        def tick() -> None:
            self._watch(sum(attempt.share_done for attempt in attempts if attempt.number not in self._folder.outcomes))

        try:
            return self._plan.objective.run(attempts, tick)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code >= _SIGNALLED:
                raise
            if len(attempts) == 1:
                return attempts[0].fail(error)
        # Any of the group may be at fault, or its size.
        for attempt in attempts:
            if not attempt.is_over:
                self._run([attempt])
