"""The open pages, and the frames that they are sent."""

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxworld.play.controls import Controls
from jaxworld.play.messages import View

FRAMES_IN_FLIGHT = 3  # a page that has not drawn these gets no more, so a slow or hidden one costs nothing


class Tab:
    """`send` takes text or bytes from any thread, and never blocks."""

    def __init__(self, send: Callable[[str | bytes], None]) -> None:
        self._send = send
        self.player: int | None = None  # None while every player has another tab
        self.controls = Controls()
        self.view: View = "rgb"
        self.slot: int | None = None  # that the inspector shows; by default the player's
        self.undrawn = 0
        self.is_drawing = False  # it has drawn a frame since its last inspection, so it is slow and not hidden
        self.shown: Any = None  # what its last frame was of
        self._last: dict[str, Any] = {}

    @property
    def eye(self) -> int:
        return self.player or 0

    def notify(self, text: str, bad: bool = False) -> None:
        self._send(json.dumps({"type": "notice", "text": text, "bad": bad}))

    def complain(self, text: str) -> None:
        self.notify(text, bad=True)

    def update(self, kind: str, content: dict[str, Any]) -> None:
        """Sends it if it is news."""
        if content != self._last.get(kind):
            self._last[kind] = content
            self._send(json.dumps({"type": kind} | content))

    def show(self, header: dict[str, Any], pixels: np.ndarray) -> None:
        """A frame is the length of its JSON header, the header, and the pixels row by row, all little-endian."""
        text = json.dumps(header | {"height": pixels.shape[0], "width": pixels.shape[1]}).encode()
        text += b" " * (-len(text) % 4)  # JavaScript reads floats only from a multiple of 4
        self.undrawn += 1
        self._send(struct.pack("<I", len(text)) + text + pixels.tobytes())


def seat(tabs: list[Tab], players: int) -> None:
    """A tab keeps its player. Free players go to the tabs that have waited longest."""
    for tab in tabs:
        tab.player = tab.player if tab.player is not None and tab.player < players else None
    free = sorted(set(range(players)) - {tab.player for tab in tabs})
    for tab, player in zip([tab for tab in tabs if tab.player is None], free, strict=False):
        tab.player = player
