"""What a stage's `build` method is given: the world's spec, and what the stages before it have added."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxworld.core.attributes import Attribute, Event
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.stage import Stage
from jaxworld.ops.trees import pad_rows

if TYPE_CHECKING:
    from jaxworld.stages.level.plane_motion import PlaneTable
    from jaxworld.stages.rules.scope import PlaceSet
    from jaxworld.worlds.build.kind_table import KindTable
    from jaxworld.worlds.build.specials import LevelSpecials
    from jaxworld.worlds.spec import Source, WorldSpec


@dataclass(frozen=True)
class TerrainFeatures:
    """What the terrain offers to the stages."""

    has_damaging_floors: bool
    has_timed_damage: bool = False  # floors have their own intervals and leakiness, or a script or a rule sets them
    has_crushers: bool = False
    changing_planes: PlaneTable | None = None  # the floors and ceilings that scripts and rules can move
    keys: tuple[str, ...] = ()  # the attributes that open its locks
    specials: Sequence[LevelSpecials] = ()  # one for each level; empty if no level has a trigger
    voxel_materials: int = 0  # how many materials every level has, air included; 0 for sectors


@dataclass
class BuildContext:
    """The inputs from which stages build themselves, and the record of what they add to the state.

    Attributes:
        kind_table: The specs of the world's kinds and weapons.
        kinds: The same kinds as arrays, with the layout of the entity slots. It has no attributes yet.
        terrain: What the terrain offers.
        starts: Each level's player starts.
        rule_words: Every name, field and function that the world file's rules and spawns mention.
        build_rules: Builds the stage that runs the world file's rules.
        build_scripts: Builds the stage that runs the levels' ACS.
        simulates_start: Whether the ticks before the first state are simulated, at negative `state.tick`.
        stages: The stages built so far, in running order.
        attribute_slots: The length of each attribute's array.
        initial_values: By kind, the initial value of each attribute that does not start at 0.
        events: The shape and the dtype of each event.
    """

    kind_table: KindTable
    kinds: Kinds
    terrain: TerrainFeatures
    starts: PlaceSet
    rule_words: Collection[str]
    build_rules: Callable[[], Stage | None]
    build_scripts: Callable[[], Any] = lambda: None
    simulates_start: bool = False
    stages: dict[str, Stage] = field(default_factory=dict)
    attribute_slots: dict[str, int] = field(default_factory=dict)
    initial_values: dict[str, Float[np.ndarray, " kinds"]] = field(default_factory=dict)
    events: dict[str, tuple[int | tuple[int, int], str]] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        """The spec together with where each part was written, for error messages."""
        return self.kind_table.source

    @property
    def spec(self) -> WorldSpec:
        """The validated content of the world file."""
        return self.source.spec

    @property
    def has_combat(self) -> bool:
        """Without combat, nothing attacks or is hurt, and only keys are picked up."""
        return self.spec.episode.combat

    @property
    def has_monsters(self) -> bool:
        """Whether the world can hold an entity that hunts."""
        return self.has_combat and self.kind_table.any("hunts") and self.has_slots(Pool.ACTORS)

    @property
    def has_walking_monsters(self) -> bool:
        """Whether some kind of monster leaves its place."""
        return self.has_monsters and bool(self.kind_table.monster_speeds.any())

    def has_slots(self, pool: Pool) -> bool:
        """Returns whether a pool has any slots."""
        return bool(self.kinds.slots(pool))

    def pool_end(self, pool: Pool) -> int:
        """Returns the number of slots in a pool and all before it."""
        return self.kinds.pool_ends[pool]

    def has(self, handle: Attribute | Event) -> bool:
        """Returns whether a kind or an earlier stage has added an attribute or an event."""
        return handle.name in (self.attribute_slots if isinstance(handle, Attribute) else self.events)

    def is_written(self, handle: Attribute | Event) -> bool:
        """Returns whether an earlier stage names an attribute or an event in its `writes`."""
        return any(handle.path in stage.writes for stage in self.stages.values())

    def add(self, *handles: Attribute | Event) -> None:
        """Adds attributes and events to the state. An attribute that is added twice gets the longer array."""
        for handle in handles:
            if isinstance(handle, Event):
                assert handle.pool is not None, f"the event {handle.name!r} has no pool, so it needs add_event"
                self.add_event(handle, self.pool_end(handle.pool))
                continue
            slots = self.attribute_slots.get(handle.name, 0)
            self.attribute_slots[handle.name] = max(slots, self.pool_end(handle.pool))
            if handle.initial and handle.name not in self.initial_values:
                self.set_initial(handle, handle.initial)

    def add_event(self, event: Event, rows: int) -> None:
        """Adds an event with the given number of rows."""
        shape = rows if event.columns is None else (rows, event.columns)
        self.events[event.name] = (shape, event.dtype)

    def set_initial(self, attribute: Attribute, value: ArrayLike) -> None:
        """Sets an attribute's initial value, for all kinds or for each. A kind's own `attributes` take precedence."""
        self.initial_values[attribute.name] = np.broadcast_to(value, len(self.kinds.names))

    def kinds_with_attributes(self) -> Kinds:
        """Returns `kinds` with the initial values of the attributes that have been added so far."""
        specs = self.kind_table.kinds.values()
        attributes = {}
        for name in self.attribute_slots:
            defaults = self.initial_values.get(name, np.zeros(len(specs)))
            values = [spec.attributes.get(name, default) for spec, default in zip(specs, defaults, strict=True)]
            attributes[name] = np.array(values, float)
        return self.kinds.replace(attributes=attributes)


def padded_columns(levels: Sequence[Sequence[tuple[Any, ...]]], filler: tuple[Any, ...]) -> list[Any]:
    """Turns each level's list of records into one NumPy table per field, of shape [levels, records, ...].

    `filler` is the record that pads the shorter lists. It also gives each table its dtype.
    """
    return [
        pad_rows([[record[column] for record in records] for records in levels], value)
        for column, value in enumerate(filler)
    ]
