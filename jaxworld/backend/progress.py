"""Tells the user what is going on when kernels take long to make."""

import math
import sys
import time
from collections.abc import Callable

QUIET_SECONDS = 5.0  # before the first line, and between two. A pause as long ends a spell of compiling.


class Progress:
    """Prints a line to stderr every few seconds while kernels are compiled."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._start_time = self._last_activity = self._last_print = -math.inf

    def note(self, activity: str) -> None:
        """Records the current activity, and prints it if nothing has been printed for a while."""
        now = self._clock()
        if now - self._last_activity > QUIET_SECONDS:
            self._start_time = self._last_print = now
        self._last_activity = now
        if now - self._last_print > QUIET_SECONDS:
            self._last_print = now
            print(f"jaxworld: compiling kernels, {now - self._start_time:.0f} s so far: {activity}", file=sys.stderr)

    def finish(self) -> None:
        """Ends the current period of compiling."""
        self._last_activity = -math.inf


PROGRESS = Progress()
