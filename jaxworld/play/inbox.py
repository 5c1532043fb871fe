"""The thread that owns a page's mutable state. Other threads reach that state only by posting callbacks to it."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import ClassVar, Self

from jaxworld.errors import JaxworldError
from jaxworld.play.messages import Message, parse_message
from jaxworld.play.tabs import Tab


class InboxThread:
    """A context manager that runs the thread, and all that the server needs of it. Any thread may call its methods."""

    page: ClassVar[str]  # the HTML file that it serves

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def backlog(self) -> int:
        """The number of callbacks that wait for the thread."""
        return self._inbox.qsize()

    def add_tab(self, tab: Tab) -> None:
        """Adds a tab that has connected."""
        raise NotImplementedError

    def remove_tab(self, tab: Tab) -> None:
        """Removes a tab that has disconnected."""
        raise NotImplementedError

    def receive(self, tab: Tab, data: str | bytes) -> None:
        """Queues a tab's message. If it is refused, only that tab is told."""

        def handle() -> None:
            try:
                self._handle(tab, parse_message(data))
            except JaxworldError as error:
                tab.notify_error(str(error))

        self._inbox.put(handle)

    def _handle(self, tab: Tab, message: Message) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        raise NotImplementedError

    def _call_safely(self, callback: Callable[[], object]) -> None:
        raise NotImplementedError

    def _run_callbacks_until(self, deadline: float) -> None:
        """Runs those that are waiting even if the deadline has passed, or a slow world could never be paused."""
        for _ in range(self.backlog):
            self._call_safely(self._inbox.get())
        while (remaining := deadline - time.perf_counter()) > 0:
            with contextlib.suppress(queue.Empty):
                self._call_safely(self._inbox.get(timeout=remaining))
