"""One level as plain Python and NumPy, before it is packed into a world's arrays: its geometry, things and specials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.levels import LevelNumbers
from jaxworld.stages.level.triggers import Activation
from jaxworld.terrain.sectors.changes import SectorChanges
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.voxels.volume import Volume
from jaxworld.worlds.acs.program import Program, Role, Special, StartRow
from jaxworld.worlds.contents import Contents
from jaxworld.worlds.doom.actors.classes import ActorClass
from jaxworld.worlds.generators.grid import CellStyle
from jaxworld.worlds.spec import SpecialSpec

# By a special's `on`: the cause for a player, and the cause for a monster
_CAUSES = {
    "walk": (Activation.PLAYER_WALK, Activation.MONSTER_WALK),
    "use": (Activation.PLAYER_USE, Activation.MONSTER_USE),
    "shoot": (Activation.SHOT, 0),
}


class Spot(NamedTuple):
    """A position and a facing in a level."""

    x: float
    y: float
    yaw: float = 0.0  # radians anticlockwise from the x axis
    lift: float = 0.0  # the height above the floor, or the distance below the ceiling for a kind that hangs


class Thing(NamedTuple):
    """An entity that a level places, such as a monster or an item."""

    kind: str
    spot: Spot
    deaf: bool = False  # Doom's ambush flag: a noise wakes it only if it also has a line of sight
    attributes: Mapping[str, float] = MappingProxyType({})  # that scripts need, such as its thing id


class Trigger(NamedTuple):
    """A special as placed in a level: what triggers it, and what it acts on. Indices are those of the layout."""

    special: SpecialSpec
    lines: tuple[tuple[int, bool], ...] = ()  # each line's index, and whether its front is the layout's side 1
    causes: int = 0  # the `Activation` bits that its lines respond to
    targets: tuple[int, ...] = ()  # the sectors that it moves
    front: int = NO_SECTOR  # the sector in front of its lines
    # A teleport goes to the first of these that lies in a target sector, or simply to the first if it has no targets.
    destinations: tuple[Spot, ...] = ()
    entered: int = NO_SECTOR  # standing on this sector's floor triggers it
    boss: str | None = None  # the death of the last entity of this kind triggers it
    victim: str | None = None  # the death of any entity of this kind triggers it
    tag: str = ""  # its name in rules


@dataclass(frozen=True)
class LevelSpecials:
    """All the specials of a level."""

    triggers: list[Trigger] = field(default_factory=list)
    lights: dict[int, str] = field(default_factory=dict)  # by sector, the name of a light pattern
    scroll: dict[int, float] = field(default_factory=dict)  # by line, texels per tick to the left


@dataclass(frozen=True)
class LevelScripts:
    """A level's compiled ACS, and what connects it to the level."""

    program: Program
    classes: Mapping[Role, Mapping[int, ActorClass]] = field(default_factory=dict)  # by the index of their names
    line_starts: Mapping[int, StartRow] = field(default_factory=dict)  # by trigger
    thing_specials: Sequence[Special] = ()  # a thing's attribute PLACED_SPECIAL counts these from 1
    first_trigger: int = 0  # of those that the scripts activate
    changes: SectorChanges = field(default_factory=SectorChanges)  # what they may do to sectors
    # The room that they need, which is known once the world's kinds are
    entities: Counter[str] = field(default_factory=Counter)
    threads: int = 1


@dataclass(frozen=True)
class GridStack:
    """Grids that share one mesh, and whose squares have styles from one table. A style is a sector."""

    numbers: LevelNumbers
    # Indices into `styles`, with row 0 at the top. A smaller grid is padded with -1, above it and to its right.
    squares: Int[np.ndarray, "levels rows columns"]
    styles: Sequence[CellStyle]
    cell_size: float
    contents: Contents
    trigger_styles: Sequence[int] = ()  # for each trigger, the style whose border sets it off


@dataclass(frozen=True)
class Level:
    """One level, from a WAD, a grid, a generator or a .vox file. One with a `stack` stands for all of the world's."""

    layout: Layout | Volume
    damage: Float[np.ndarray, " sectors"]  # health that each sector's floor takes at a time; empty for a volume
    starts: list[Spot] = field(default_factory=list)  # of the players, in order
    things: list[Thing] = field(default_factory=list)
    tagged_spots: dict[str, list[Spot]] = field(default_factory=dict)  # tagged spots, by tag
    # Metadata for `jaxworld info`. The fingerprint hashes its "digest", or else its "map".
    metadata: dict[str, object] = field(default_factory=dict)
    unsimulated: list[str] = field(default_factory=list)  # everything in the source that has no effect here
    omissions: list[str] = field(default_factory=list)  # the part of `unsimulated` that would change play
    specials: LevelSpecials = field(default_factory=LevelSpecials)
    classes: Mapping[str, ActorClass] = field(default_factory=dict)  # ZDoom's and its WAD's, by lower-case name
    scripts: LevelScripts | None = None
    wad_index: int = 0  # of its WAD among the world's
    changes: SectorChanges = field(default_factory=SectorChanges)  # what scripts and rules may change
    tag_numbers: dict[str, list[int]] = field(default_factory=dict)  # the layout's tags behind each of a grid's
    stack: GridStack | None = None


def trigger_causes(special: SpecialSpec) -> int:
    """Returns the `Activation` bits that a line with this special responds to."""
    player_cause, monster_cause = _CAUSES.get(special.on, (0, 0))
    causes = 0
    if special.by != "monsters":
        causes |= player_cause
    if special.by != "players":
        causes |= monster_cause
    if special.teleport:
        causes |= Activation.FRONT_ONLY
    return int(causes)
