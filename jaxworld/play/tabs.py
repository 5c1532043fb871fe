"""The server's side of each open browser tab."""

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxworld.play.controls import Controls
from jaxworld.play.messages import View

MAX_FRAMES_IN_FLIGHT = 3  # a tab gets no more until it has drawn one, so a slow or hidden tab costs nothing


class Tab:
    """One connected tab: its player, its input and what it has been sent.

    Args:
        send: Sends text or bytes to the tab. It works from any thread, and never blocks.
    """

    def __init__(self, send: Callable[[str | bytes], None]) -> None:
        self._send = send
        self.player: int | None = None  # None for a spectator, when every player has another tab
        self.controls = Controls()
        self.view: View = "rgb"
        self.inspected_slot: int | None = None  # None for its player's
        self.frames_in_flight = 0
        self.drew_since_inspection = False  # this tells a slow tab, which still gets inspections, from a hidden one
        self.last_frame_key: Any = None  # identifies what its last frame showed, so that none is sent twice
        self._last_messages: dict[str, Any] = {}  # by type

    @property
    def viewed_player(self) -> int:
        """The player whose view it shows. A spectator watches the first."""
        return self.player or 0

    @property
    def can_take_frame(self) -> bool:
        """Whether it has drawn enough of its frames to be sent another."""
        return self.frames_in_flight < MAX_FRAMES_IN_FLIGHT

    def notify(self, text: str) -> None:
        """Shows a notice."""
        self._send(json.dumps({"type": "notice", "text": text, "is_error": False}))

    def notify_error(self, text: str) -> None:
        """Shows an error."""
        self._send(json.dumps({"type": "notice", "text": text, "is_error": True}))

    def send_if_changed(self, message_type: str, content: dict[str, Any]) -> None:
        """Sends a JSON message, unless it equals the last one of its type."""
        if content != self._last_messages.get(message_type):
            self._last_messages[message_type] = content
            self._send(json.dumps({"type": message_type} | content))

    def send_frame(self, header: dict[str, Any], pixels: np.ndarray) -> None:
        """Sends a binary message: the header's length as a uint32, the JSON header, and the pixels, little-endian."""
        encoded = json.dumps(header | {"height": pixels.shape[0], "width": pixels.shape[1]}).encode()
        encoded += b" " * (-len(encoded) % 4)  # JavaScript reads floats only from a multiple of 4
        self.frames_in_flight += 1
        self._send(struct.pack("<I", len(encoded)) + encoded + pixels.tobytes())

    def acknowledge_frame(self) -> None:
        """Notes that the tab has drawn a frame."""
        self.frames_in_flight = max(self.frames_in_flight - 1, 0)
        self.drew_since_inspection = True


def assign_players(tabs: list[Tab], players: int) -> None:
    """Gives the free players to the spectators that have waited longest. A tab keeps its player while that exists."""
    for tab in tabs:
        if tab.player is not None and tab.player >= players:
            tab.player = None
    free_players = sorted(set(range(players)) - {tab.player for tab in tabs})
    spectators = [tab for tab in tabs if tab.player is None]
    for tab, player in zip(spectators, free_players, strict=False):
        tab.player = player
