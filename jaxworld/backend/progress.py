"""Tells the user what is going on when kernels take long to make."""

import math
import sys
import time
from collections.abc import Callable

QUIET_SECONDS = 5.0  # before the first line, and between two. A pause as long ends a spell of compiling.


class Progress:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._noted = self._shown = -math.inf

    def note(self, activity: str) -> None:
        """Is called at each step of the work, and prints a line if there has been none for a while."""
        now = self._clock()
        if now - self._noted > QUIET_SECONDS:
            self._began = self._shown = now
        self._noted = now
        if now - self._shown > QUIET_SECONDS:
            self._shown = now
            print(f"jaxworld: compiling kernels, {now - self._began:.0f} s so far: {activity}", file=sys.stderr)

    def finish(self) -> None:
        self._noted = -math.inf


PROGRESS = Progress()
