"""Slow work, done off the game's thread."""

import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError

Post = Callable[[Callable[[], object]], None]  # has something called on the game's thread


class Worker:
    """Does one job at a time, in order. Its thread is a daemon, as nothing can interrupt XLA's compiler."""

    def __init__(self, post: Post) -> None:
        self.labels: list[str] = []  # of the jobs whose outcome the game has not had yet
        self._post = post
        self._unheard: list[str] = []  # those jobs' errors
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(
        self, label: str, work: Callable[[], Any], done: Callable[[Any], object], failed: Callable[[str], object]
    ) -> None:
        """`done` or `failed` is called on the game's thread."""

        def end(worked: bool, outcome: Any) -> None:
            self.labels.remove(label)
            if not worked:
                self._unheard.remove(outcome)
            (done if worked else failed)(outcome)

        def job() -> None:
            try:
                outcome = True, work()
            except Exception as error:
                outcome = False, explain(error)
                self._unheard.append(outcome[1])
            self._post(lambda: end(*outcome))

        self.labels.append(label)
        self._jobs.put(job)

    def close(self, wait: bool) -> list[str]:
        """Returns the errors that the game will never hear of."""
        self._jobs.put(None)
        while wait and self._thread.is_alive():
            self._thread.join(0.1)  # a wait without end would be deaf to Ctrl-C on Windows
        return self._unheard

    @standard_promotion()
    def _run(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def explain(error: Exception) -> str:
    """For the page. What is not the fault of the input also leaves its traceback on stderr."""
    if isinstance(error, JaxworldError):
        return str(error)
    logging.getLogger("jaxworld.play").error("unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error!s:.500}"
