"""The game thread: it runs the callbacks that other threads post, ticks 35 times a second, and updates the tabs."""

import time
from collections.abc import Callable

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.errors import JaxworldOSError
from jaxworld.play.handlers import handle_message
from jaxworld.play.inbox import InboxThread
from jaxworld.play.messages import Message
from jaxworld.play.session import Session, Settings
from jaxworld.play.tabs import Tab
from jaxworld.play.updates import send_frame, send_status
from jaxworld.play.worker import describe_error
from jaxworld.play.world_versions import WorldVersion

_TICK_SECONDS = 1 / TICKS_PER_SECOND
_MAX_TICKS_PER_FRAME = 6  # when rendering is slow, frames are dropped first; only past this does the game slow down
_STATUS_SECONDS = 0.2  # between status messages, and between checks of the world's files


class GameLoop(InboxThread):
    """A context manager that runs a session on the game thread. Its methods may be called from any thread.

    Leaving the context waits until all saves and recordings are on disk.
    """

    page = "index.html"

    def __init__(self, version: WorldVersion, settings: Settings) -> None:
        super().__init__()
        self._session = Session(version, settings, self._inbox.put)
        self._busy_seconds = 0.0
        self._should_send_status = False

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._session.game:
            self._session.game.stop_recording()
        self._session.compile_worker.close(wait=False)
        if errors := self._session.disk_worker.close(wait=True):
            raise JaxworldOSError(errors[0])

    @property
    def is_writing(self) -> bool:
        """Whether a recording or a save is not yet all on disk."""
        game = self._session.game
        return bool(game and game.recorder) or any(self._session.disk_worker.pending_labels)

    def add_tab(self, tab: Tab) -> None:
        """Adds a tab that has connected."""
        self._inbox.put(lambda: self._session.add_tab(tab))

    def remove_tab(self, tab: Tab) -> None:
        """Removes a tab that has disconnected."""
        self._inbox.put(lambda: self._session.remove_tab(tab))

    def _handle(self, tab: Tab, message: Message) -> None:
        if message.type not in ("input", "drawn"):  # these are frequent, and change no status
            self._should_send_status = True
        handle_message(self._session, tab, message)

    @standard_promotion()
    def _run(self) -> None:
        session = self._session
        next_tick_time = time.perf_counter()
        next_status_time = next_tick_time
        while not self._stop.is_set():
            self._run_callbacks_until(next_tick_time)
            now = time.perf_counter()
            ticks_due = int((now - next_tick_time) / _TICK_SECONDS) + 1
            next_tick_time += ticks_due * _TICK_SECONDS
            for _ in range(min(ticks_due, _MAX_TICKS_PER_FRAME)):
                self._call_safely(session.tick)
            self._call_safely(self._send_frames)
            if now >= next_status_time:
                next_status_time = now + _STATUS_SECONDS
                self._should_send_status = True
                self._call_safely(session.reload_if_files_changed)
            if self._should_send_status and session.tabs:
                self._should_send_status = False
                self._call_safely(lambda: send_status(session))
            self._busy_seconds += time.perf_counter() - now

    def _send_frames(self) -> None:
        if game := self._session.game:
            for tab in self._session.tabs:
                send_frame(self._session, game, tab, self._busy_seconds)

    def _call_safely(self, callback: Callable[[], object]) -> None:
        """On an error the game pauses where it is, so that it can still be saved."""
        try:
            callback()
        except Exception as error:
            self._session.paused = True
            self._session.notify_error(describe_error(error))
