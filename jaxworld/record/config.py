"""What is to be recorded, whichever simulator plays it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxworld.core.action import BUTTONS
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name

FRAMES = ("rgb", "depth", "semantic", "instance")
CHANNELS = ("state", "camera", *FRAMES, "caption")
MOUSE = "mouse"  # listed among the buttons


@dataclasses.dataclass(frozen=True)
class Shoot:
    player: Any  # one of players.BUILT_IN, or an agent
    buttons: tuple[str, ...]
    mouse: bool
    channels: tuple[str, ...]
    steps: int  # after which an episode is cut off
    repeat: int
    seed: int
    random_starts: bool

    @property
    def frames(self) -> tuple[str, ...]:
        return tuple(name for name in self.channels if name in FRAMES)

    def plays(self, name: str) -> bool:
        return isinstance(self.player, str) and self.player == name

    def chance(self, episode: int) -> tuple[int, np.random.Generator]:
        """An episode's own seed and generator, which depend on no episode before it."""
        random = np.random.default_rng([self.seed, episode])
        return int(random.integers(2**31)), random


def choose_channels(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return CHANNELS if given is None else _chosen(given, CHANNELS, "channel")


def choose_buttons(world: World, given: str | Iterable[str] | None) -> tuple[tuple[str, ...], bool]:
    """The keys, and whether there is a mouse. By default there is one wherever keys can turn."""
    if given is None:
        return world.buttons, any(BUTTONS[button][0] == "turn" for button in world.buttons)
    names = _chosen(given, (*BUTTONS, MOUSE), "button")
    return tuple(name for name in names if name != MOUSE), MOUSE in names


def _chosen(given: Any, known: tuple[str, ...], what: str) -> tuple[str, ...]:
    """In the order of `known`, so that a recording resumes however they are listed."""
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    names = {match_name(str(word), known, what) for word in words} if isinstance(words, Iterable) else set()
    if not names:
        raise JaxworldValueError(f"{what}s must list at least one name, such as {known[0]}, not {given!r:.60}")
    return tuple(name for name in known if name in names)
