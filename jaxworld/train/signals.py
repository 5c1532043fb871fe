"""Defers SIGTERM and Ctrl-C (SIGINT) until the training loop has written a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class DeferredSignals:
    """Records the first signal that arrives after `defer`, instead of acting on it.

    Before `defer`, and from the second signal on, signals have their usual effect.

    Attributes:
        received: The number of the signal that was deferred, if any.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def defer(self) -> None:
        """Installs the handlers. Does nothing if it has done so before, or outside the main thread, where it cannot."""
        if self._previous_handlers or self.received or threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGTERM, signal.SIGINT):
            # Leave alone a signal that is ignored, or whose handler was not set from Python and cannot be restored.
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                self._previous_handlers[number] = signal.signal(number, self._handle)

    def restore_handlers(self) -> None:
        """Puts back the handlers that `defer` replaced."""
        while self._previous_handlers:
            number, handler = self._previous_handlers.popitem()
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        self.restore_handlers()


@contextlib.contextmanager
def deferring_signals() -> Iterator[DeferredSignals]:
    """Yields a `DeferredSignals`. If the block ends without an error, a signal that was deferred is raised again."""
    signals = DeferredSignals()
    try:
        yield signals
    finally:
        signals.restore_handlers()
    if signals.received:
        signal.raise_signal(signals.received)
