"""Holds back SIGTERM and Ctrl-C until there is a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class HeldSignals:
    """Until `hold`, and from a second signal on, signals do what they always did."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def hold(self) -> None:
        if self._handlers or self.received or threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                self._handlers[number] = signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        self.release()

    def release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())


@contextlib.contextmanager
def holding_signals() -> Iterator[HeldSignals]:
    """A signal that was held takes its usual course once the block has ended without an error."""
    signals = HeldSignals()
    try:
        yield signals
    finally:
        signals.release()
    if signals.received:
        signal.raise_signal(signals.received)
