"""A background thread for slow work, such as compiling and writing files."""

import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from jaxworld.backend.promotion import standard_promotion
from jaxworld.errors import JaxworldError

Post = Callable[[Callable[[], object]], None]  # queues a callback for the game thread


class Worker:
    """Runs jobs one at a time, in order. Its thread is a daemon, as nothing can interrupt XLA's compiler.

    Attributes:
        pending_labels: The labels of the jobs whose callbacks have not run yet. The page shows any that is not empty.
    """

    def __init__(self, post: Post) -> None:
        self.pending_labels: list[str] = []
        self._post = post
        self._undelivered_errors: list[str] = []
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(
        self,
        label: str,
        work: Callable[[], Any],
        on_success: Callable[[Any], object],
        on_error: Callable[[str], object],
    ) -> None:
        """Queues `work`. The game thread later calls `on_success` with its result, or `on_error` with a message."""

        def deliver_result(result: Any) -> None:
            self.pending_labels.remove(label)
            on_success(result)

        def deliver_error(text: str) -> None:
            self.pending_labels.remove(label)
            self._undelivered_errors.remove(text)
            on_error(text)

        def job() -> None:
            try:
                result = work()
            except Exception as error:
                text = describe_error(error)
                self._undelivered_errors.append(text)
                self._post(lambda: deliver_error(text))
            else:
                self._post(lambda: deliver_result(result))

        self.pending_labels.append(label)
        self._jobs.put(job)

    def close(self, wait: bool) -> list[str]:
        """Ends the thread after the queued jobs. Returns the errors that never reached the game thread."""
        self._jobs.put(None)
        while wait and self._thread.is_alive():
            self._thread.join(0.1)  # on Windows, Ctrl-C cannot interrupt a join without a timeout
        return self._undelivered_errors

    @standard_promotion()
    def _run(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def describe_error(error: Exception) -> str:
    """Returns an error's message for the page. An unexpected error also logs its traceback."""
    if isinstance(error, JaxworldError):
        return str(error)
    logging.getLogger("jaxworld.play").error("unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error!s:.500}"
