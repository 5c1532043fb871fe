"""Plays a video model on the page, with no simulator behind it. Each tab has a video of its own."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt8

from jaxworld.core.action import PLAIN_BUTTONS, Action
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.video.base import BaseVideoModel
from jaxworld.play.inbox import InboxThread
from jaxworld.play.messages import Command, Input, Message, Toggle
from jaxworld.play.tabs import Tab
from jaxworld.play.worker import describe_error

_KEY_TURN_RATE = np.radians(3.5)  # a tick. The arrow keys act as the mouse, which more recordings have.
_SETTLING_FRAMES = 8  # that are generated before a video is shown, since the first comes from the caption alone


@dataclasses.dataclass
class _Video:
    carry: Any
    key: jax.Array
    waiting: list[UInt8[np.ndarray, "height width 3"]]  # generated, but not shown yet
    frames_shown: int = 0
    paused: bool = False


class VideoLoop(InboxThread):
    """Generates a frame for each tab at the model's own rate. Creating one compiles the model.

    Args:
        name: The model's name, for the page.
        model: A model that needs no state.
        caption: The words that choose the first frame's style. By default, all that the model knows.
        seed: The seed of the first video. Each new one adds 1.
    """

    page = "video.html"

    def __init__(self, name: str, model: BaseVideoModel, caption: str | None, seed: int) -> None:
        super().__init__()
        if model.conditioning.state != "none":
            raise JaxworldValueError(f"{name} is conditioned on the state, so it cannot be played without a simulator")
        self._name = name
        self._model = model
        self._caption = " ".join(model.conditioning.words) if caption is None else caption
        self._next_seed = seed
        self._videos: dict[Tab, _Video] = {}
        self._new_video()
        self._next_seed = seed

    def add_tab(self, tab: Tab) -> None:
        """Adds a tab that has connected."""
        self._inbox.put(lambda: self._restart(tab))

    def remove_tab(self, tab: Tab) -> None:
        """Removes a tab that has disconnected."""
        self._inbox.put(lambda: self._videos.pop(tab, None))

    def _handle(self, tab: Tab, message: Message) -> None:
        match message:
            case Input():
                tab.controls.update(message)
            case Command(type="drawn"):
                tab.acknowledge_frame()
            case Command(type="restart"):
                self._restart(tab)
            case Toggle(type="pause", on=on):
                self._videos[tab].paused = on
                tab.controls.clear()
                self._send_status(tab)
            case _:
                raise JaxworldValueError(f"a video model has no `{message.type}`")

    def _run(self) -> None:
        frame_seconds = self._model.repeat / TICKS_PER_SECOND
        next_frame_time = time.perf_counter()
        while not self._stop.is_set():
            self._run_callbacks_until(next_frame_time)
            next_frame_time = max(next_frame_time + frame_seconds, time.perf_counter())
            self._call_safely(self._send_frames)

    def _call_safely(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except Exception as error:
            for tab, video in self._videos.items():
                video.paused = True
                tab.notify_error(describe_error(error))
                self._send_status(tab)

    def _send_frames(self) -> None:
        for tab, video in self._videos.items():
            if video.paused or not tab.can_take_frame:
                continue
            if not video.waiting:
                self._generate(video, self._read_action(tab))
            video.frames_shown += 1
            tab.send_frame({"view": "rgb", "frame": video.frames_shown}, video.waiting.pop(0))

    def _read_action(self, tab: Tab) -> Action:
        """The mouse's movement since the last call is spread over the ticks of this one."""
        fields = tab.controls.next_action(PLAIN_BUTTONS, use_mouse=True)
        ticks = self._model.repeat * self._model.stride
        fields["yaw"] = fields["yaw"] / ticks + fields["turn"] * _KEY_TURN_RATE
        fields["pitch"] /= ticks
        fields["turn"] = 0.0
        return Action(**{name: np.float32(value) for name, value in fields.items() if name != "weapon"})

    def _generate(self, video: _Video, action: Action) -> None:
        video.key, key = jax.random.split(video.key)
        frames, video.carry = self._model.advance(video.carry, action, None, key)
        video.waiting = list(np.asarray(frames))

    def _new_video(self) -> _Video:
        video = _Video(self._model.begin(caption=self._caption), jax.random.key(np.uint32(self._next_seed % 2**32)), [])
        self._next_seed += 1
        idle = self._read_action(Tab(lambda _: None))
        for _ in range(0, _SETTLING_FRAMES, self._model.stride):
            self._generate(video, idle)
        return video

    def _restart(self, tab: Tab) -> None:
        self._videos[tab] = self._new_video()
        self._send_status(tab)

    def _send_status(self, tab: Tab) -> None:
        height, width = self._model.resolution
        description = f"A video model of {height}x{width} pixels. There is no simulator behind it."
        tab.send_if_changed(
            "status", {"model": self._name, "description": description, "paused": self._videos[tab].paused}
        )
