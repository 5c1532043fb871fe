"""The starts, things and tagged places of all of a world's levels, in flat arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxworld.stages.monsters.behaviour import DEAF

if TYPE_CHECKING:
    from jaxworld.worlds.level import Level, Spot

Located = tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, " n"]]  # positions, and their cells or -1


class Spots(NamedTuple):
    """Spots in any of the levels, sorted by level."""

    level: Int[np.ndarray, " n"]  # its index
    pose: Float[np.ndarray, "n 4"]  # the fields of a `Spot`

    @classmethod
    def gather(cls, levels: Sequence[Sequence[Spot]]) -> Spots:
        """Flattens a list of spots for each level."""
        level = np.repeat(np.arange(len(levels)), [len(spots) for spots in levels])
        return cls(level, np.array([spot for spots in levels for spot in spots], float).reshape(-1, 4))

    def where(self, selection: Bool[np.ndarray, " n"] | Int[np.ndarray, " m"]) -> Spots:
        """Returns some of the spots."""
        return Spots(self.level[selection], self.pose[selection])

    def counts(self, levels: int) -> Int[np.ndarray, " levels"]:
        """Returns the number of spots in each level."""
        return np.bincount(self.level, minlength=levels)


def join_spots(parts: Sequence[Spots]) -> tuple[Spots, Int[np.ndarray, " n"]]:
    """Merges sets of spots, earlier sets first within each level. Also returns their order in the concatenation."""
    joined = Spots(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    order = np.argsort(joined.level, kind="stable")
    return joined.where(order), order


def rank_in_level(level: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Numbers the rows of each level from 0, given the rows' sorted levels."""
    counts = np.bincount(level)
    return np.arange(len(level)) - np.repeat(np.cumsum(counts) - counts, counts)


def pad_by_level(level: Int[np.ndarray, " n"], rows: Shaped[np.ndarray, "n *row"], levels: int) -> np.ndarray:
    """Turns rows, sorted by level, into a table of [levels, rows, ...] that is padded with zeros and never empty."""
    rank = rank_in_level(level)
    table = np.zeros((levels, rank.max(initial=0) + 1, *rows.shape[1:]), rows.dtype)
    table[level, rank] = rows
    return table


def locate_by_level(
    locate: Callable[[int, np.ndarray, np.ndarray], Located], spots: Spots, radius: Float[np.ndarray, " n"]
) -> Located:
    """Implements `TerrainBuilder.locate` with a function of one level's index, positions and radii."""
    xy = spots.pose[:, :2].copy()
    cells = np.full(len(xy), -1)
    for index, first, count in zip(*np.unique(spots.level, return_index=True, return_counts=True), strict=True):
        rows = slice(first, first + count)
        xy[rows], cells[rows] = locate(int(index), xy[rows], radius[rows])
    return xy, cells


@dataclass(frozen=True)
class Contents:
    """What stands in the levels at the start."""

    levels: int
    name: Callable[[int], str]  # of the level with an index, for messages
    starts: Spots
    tagged: dict[str, Spots]
    things: Spots
    thing_kinds: Shaped[np.ndarray, " things"]  # names
    thing_attributes: dict[str, Float[np.ndarray, " things"]] = field(default_factory=dict)


def gather_contents(levels: Sequence[Level]) -> Contents:
    """Returns the contents of a world's levels."""
    if levels[0].stack is not None:
        return levels[0].stack.contents
    things = [thing for level in levels for thing in level.things]
    names = {name for thing in things for name in thing.attributes}
    attributes = {name: np.array([thing.attributes.get(name, 0) for thing in things], float) for name in names}
    tags = dict.fromkeys(tag for level in levels for tag in level.tagged_spots)
    return Contents(
        levels=len(levels),
        name=lambda index: levels[index].layout.name,
        starts=Spots.gather([level.starts for level in levels]),
        tagged={tag: Spots.gather([level.tagged_spots.get(tag, []) for level in levels]) for tag in tags},
        things=Spots.gather([[thing.spot for thing in level.things] for level in levels]),
        thing_kinds=np.array([thing.kind for thing in things], object),
        thing_attributes=attributes | {DEAF.name: np.array([thing.deaf for thing in things], float)},
    )
