"""A level before it is packed: its layout, what stands in it and what can be set off."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.stages.level.triggers import Cause
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.voxels.volume import Volume
from jaxworld.worlds.spec import SpecialSpec

_CAUSES = {
    "walk": (Cause.PLAYER_WALK, Cause.MONSTER_WALK),
    "use": (Cause.PLAYER_USE, Cause.MONSTER_USE),
    "shoot": (Cause.SHOT, 0),
}


class Spot(NamedTuple):
    x: float
    y: float
    yaw: float = 0.0
    lift: float = 0.0  # over the floor, or under the ceiling for what hangs


class Thing(NamedTuple):
    kind: str
    spot: Spot
    deaf: bool = False  # a noise wakes it only if it also has a line of sight


class Trigger(NamedTuple):
    """One special in its place. Lines and sectors have the layout's numbers."""

    special: SpecialSpec
    lines: tuple[tuple[int, bool], ...] = ()  # each with whether its front is the layout's side 1
    causes: int = 0  # that its lines answer to
    targets: tuple[int, ...] = ()  # the sectors that it moves
    front: int = NO_SECTOR  # the sector before its lines
    destinations: tuple[Spot, ...] = ()  # a teleport goes to the first that is in a target, or with none to the first
    entered: int = NO_SECTOR  # the sector whose floor sets it off
    boss: str | None = None  # the kind whose last death does
    victim: str | None = None  # the kind whose every death does
    tag: str = ""  # by which rules know it


@dataclass(frozen=True)
class Wiring:
    triggers: list[Trigger] = field(default_factory=list)
    lights: dict[int, str] = field(default_factory=dict)  # by sector, the name of a pattern
    scroll: dict[int, float] = field(default_factory=dict)  # by line, texels a tick to the left


@dataclass(frozen=True)
class Level:
    layout: Layout | Volume
    damage: Float[np.ndarray, " sectors"]  # of each floor; for a volume, none
    starts: list[Spot] = field(default_factory=list)  # for players, in order
    things: list[Thing] = field(default_factory=list)
    marks: dict[str, list[Spot]] = field(default_factory=dict)  # by tag
    facts: dict[str, object] = field(
        default_factory=dict
    )  # for `jaxworld info`; the fingerprint takes "digest" or "map"
    unsimulated: list[str] = field(default_factory=list)  # what the source holds that does nothing here
    omissions: list[str] = field(default_factory=list)  # the part of that which changes play
    wiring: Wiring = field(default_factory=Wiring)


def causes_of(special: SpecialSpec) -> int:
    players, monsters = _CAUSES.get(special.on, (0, 0))
    causes = players * (special.by != "monsters") | monsters * (special.by != "players")
    return causes | Cause.FRONT_ONLY * special.teleport
