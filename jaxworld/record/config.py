"""The settings of a recording, which are the same whichever simulator plays it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxworld.core.action import BUTTONS
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name

FRAME_CHANNELS = ("rgb", "depth", "semantic", "instance")  # the channels that are images
CHANNELS = ("state", "camera", *FRAME_CHANNELS, "caption")
MOUSE = "mouse"  # users list it among the buttons
MOUSE_DELTAS = ("turn_left_right_delta", "look_up_down_delta")  # the buttons that the mouse stands for


@dataclasses.dataclass(frozen=True)
class RecordingConfig:
    """The checked arguments of `record` that decide what its episodes are."""

    player: Any  # the name of a built-in player, or an agent
    buttons: tuple[str, ...]
    mouse: bool
    channels: tuple[str, ...]
    steps: int  # after which an episode is truncated
    repeat: int  # ticks in a step
    seed: int
    random_starts: bool
    hold: int = 1  # steps for which the player holds each of its decisions

    @property
    def frame_channels(self) -> tuple[str, ...]:
        """Those of the channels that are images."""
        return tuple(name for name in self.channels if name in FRAME_CHANNELS)

    @property
    def buttons_with_mouse(self) -> tuple[str, ...]:
        """The buttons, followed by the mouse's deltas if there is a mouse."""
        return self.buttons + MOUSE_DELTAS if self.mouse else self.buttons

    def player_is(self, name: str) -> bool:
        """Returns whether the player is the built-in one of this name."""
        return isinstance(self.player, str) and self.player == name

    def episode_randomness(self, episode: int) -> tuple[int, np.random.Generator]:
        """Returns an episode's own seed and generator. They depend on no earlier episode, so a recording can resume."""
        rng = np.random.default_rng([self.seed, episode])
        return int(rng.integers(2**31)), rng


def parse_channels(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Checks the channels that a user listed. The default is all of them."""
    return CHANNELS if names is None else _parse_names(names, CHANNELS, "channel")


def parse_buttons(world: World, names: str | Iterable[str] | None) -> tuple[tuple[str, ...], bool]:
    """Checks the buttons that a user listed, and returns the keys and whether there is a mouse.

    The default is the world's buttons, with a mouse if any of them turns the player. A delta that turns or looks counts
    as the mouse.
    """
    buttons = world.buttons if names is None else _parse_names(names, (*BUTTONS, MOUSE), "button")
    keys = tuple(button for button in buttons if button not in (MOUSE, *MOUSE_DELTAS))
    has_default_mouse = names is None and any(BUTTONS[key][0] == "turn" for key in keys)
    return keys, has_default_mouse or keys != buttons


def _parse_names(names: Any, known: tuple[str, ...], what: str) -> tuple[str, ...]:
    """Returns the names in the order of `known`, so that a recording resumes in whatever order they are listed."""
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    matched = {match_name(str(word), known, what) for word in words} if isinstance(words, Iterable) else set()
    if not matched:
        raise JaxworldValueError(f"{what}s must list at least one name, such as {known[0]}, not {names!r:.60}")
    return tuple(name for name in known if name in matched)
