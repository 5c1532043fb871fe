"""A level before it is packed: its layout and what stands in it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.terrain.sectors.layout import Layout


class Spot(NamedTuple):
    x: float
    y: float
    yaw: float = 0.0
    lift: float = 0.0  # over the floor, or under the ceiling for what hangs


class Thing(NamedTuple):
    kind: str
    spot: Spot
    deaf: bool = False  # a noise wakes it only if it also has a line of sight


@dataclass(frozen=True)
class Level:
    layout: Layout
    damage: Float[np.ndarray, " sectors"]  # of each floor
    starts: list[Spot] = field(default_factory=list)  # for players, in order
    things: list[Thing] = field(default_factory=list)
    marks: dict[str, list[Spot]] = field(default_factory=dict)  # by tag
    facts: dict[str, object] = field(default_factory=dict)  # for `jaxworld info`
    unsimulated: list[str] = field(default_factory=list)  # what the source holds that does nothing here
