"""The game's thread: it takes what was posted, ticks 35 times a second, and tells the tabs."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Self

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.play.commands import obey
from jaxworld.play.messages import read_message
from jaxworld.play.session import Session, Settings
from jaxworld.play.tabs import Tab
from jaxworld.play.updates import send_frame, send_status
from jaxworld.play.worker import explain
from jaxworld.play.world_versions import Edition

_PERIOD = 1 / TICKS_A_SECOND
_MOST_TICKS_A_FRAME = 6  # when drawing is slow, frames are dropped first, and only past this does the game slow down
_STATUS_PERIOD = 0.2  # seconds; the world's files are looked at as often


class Clock:
    """Runs a session while it is entered. Leaving waits until all that was recorded or saved is on disk."""

    def __init__(self, edition: Edition, settings: Settings) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._session = Session(edition, settings, self._inbox.put)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._busy = 0.0  # seconds
        self._has_news = False  # the status is then sent before it is due

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if self._session.game:
            self._session.game.stop_tape()
        self._session.compiler.close(wait=False)
        if failures := self._session.disk.close(wait=True):
            raise JaxworldValueError(failures[0])

    @property
    def backlog(self) -> int:
        return self._inbox.qsize()

    @property
    def is_writing(self) -> bool:
        game = self._session.game
        return bool(game and game.tape) or any(self._session.disk.labels)

    def enter(self, tab: Tab) -> None:
        self._inbox.put(lambda: self._session.enter(tab))

    def leave(self, tab: Tab) -> None:
        self._inbox.put(lambda: self._session.leave(tab))

    def hear(self, tab: Tab, data: str | bytes) -> None:
        def act() -> None:
            try:
                message = read_message(data)
                self._has_news |= message.type not in ("input", "drawn")
                obey(self._session, tab, message)
            except JaxworldError as error:
                tab.complain(str(error))

        self._inbox.put(act)

    @standard_promotion()
    def _run(self) -> None:
        due = status_due = time.perf_counter()
        while not self._stopping.is_set():
            self._wait(due)
            began = time.perf_counter()
            ticks = int((began - due) / _PERIOD) + 1
            due += ticks * _PERIOD
            for _ in range(min(ticks, _MOST_TICKS_A_FRAME)):
                self._guarded(self._session.pass_tick)
            self._guarded(self._send_frames)
            if began >= status_due:
                status_due, self._has_news = began + _STATUS_PERIOD, True
                self._guarded(self._session.look_at_files)
            if self._has_news and self._session.tabs:
                self._has_news = False
                self._guarded(lambda: send_status(self._session))
            self._busy += time.perf_counter() - began

    def _wait(self, due: float) -> None:
        """Takes all that is waiting even when a tick is overdue, or a slow world could never be paused."""
        for _ in range(self.backlog):
            self._guarded(self._inbox.get())
        while (left := due - time.perf_counter()) > 0:
            with contextlib.suppress(queue.Empty):
                self._guarded(self._inbox.get(timeout=left))

    def _send_frames(self) -> None:
        if game := self._session.game:
            for tab in self._session.tabs:
                send_frame(self._session, game, tab, self._busy)

    def _guarded(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:  # the game stops where it is, and can still be saved
            self._session.paused = True
            self._session.complain(explain(error))
