"""Tracks ViZDoom's objects, and gives each a jaxworld kind, slot and id, which it keeps for as long as it exists.

An object is a `vizdoom.Object`. The code calls it a thing, as Doom does.
"""

import functools
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.state import Entities
from jaxworld.worlds.doom.actors.stock import DROPPED_PREFIX, class_table

_CORPSE_PREFIX = "Dead"  # ViZDoom puts this before the name of a monster that has died
_MAX_START_DISTANCE = 128.0  # map units between a thing in the first step and the place where the level puts it

# A row for each object: slot, id, kind, whether it is dead, position (3), velocity (3), and angle in degrees.
ObjectTable = Float[np.ndarray, "objects 11"]
OBJECT_COLUMNS = 11


class TrackedObject(NamedTuple):
    """The entity that stands for one of ViZDoom's objects."""

    slot: int
    id: int
    kind: int
    name: str  # ViZDoom's name for it while it was alive


@functools.cache
def vizdoom_names() -> dict[str, Any]:
    """Returns the tables of names.toml."""
    return tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))


class ObjectTracker:
    """Matches the objects of one episode with entities.

    A thing that the level places takes the slot and the id that it has in jaxworld's own first state.

    Attributes:
        tracked: The present entities, by ViZDoom's object id.
        next_id: The id that the next new entity gets.
        unknown_names: The names of the objects for which the world has no kind.
    """

    def __init__(self, kinds: Kinds, initial_entities: Entities) -> None:
        self._kinds = kinds
        self._kind_by_name = {_fold(name): kind for kind, name in enumerate(kinds.names)}
        self._initial_entities = initial_entities  # as NumPy arrays
        self._is_first_step = True
        self._overflowed_ids: set[int] = set()
        self.tracked: dict[int, TrackedObject] = {}
        self.next_id = len(initial_entities.id) + 1
        self.unknown_names: set[str] = set()

    @property
    def overflow(self) -> int:
        """The number of objects that found no free slot when they appeared."""
        return len(self._overflowed_ids)

    def update(self, things: Iterable[Any]) -> ObjectTable:
        """Takes the objects of the next step, and returns a row for each that has an entity."""
        previous = self.tracked
        self.tracked = {}
        rows = []
        new_things = []
        for thing in things:
            name = thing.name
            entity = previous.get(thing.id)
            # The name must match too, since ViZDoom may give a freed object's id to a new one.
            if entity is not None and (name == entity.name or name == _CORPSE_PREFIX + entity.name):
                self.tracked[thing.id] = entity
                rows.append(_table_row(thing, entity, is_dead=name != entity.name))
            elif (kind := self._find_kind(name)) is not None:
                new_things.append((thing, kind))

        if new_things:
            if self._is_first_step:
                self._match_initial_entities(new_things)
            self._assign_free_slots(new_things, {entity.slot for entity in previous.values()})
            for thing, _ in new_things:
                if thing.id in self.tracked:
                    rows.append(_table_row(thing, self.tracked[thing.id], is_dead=False))
        self._is_first_step = False
        return np.array(rows, np.float32).reshape(-1, OBJECT_COLUMNS)

    def _find_kind(self, name: str) -> int | None:
        """Returns the kind for one of ViZDoom's names, or None for an effect or a name that the world lacks."""
        names = vizdoom_names()
        if name in names["untracked"] or name in class_table()["effects"]:
            return None
        candidates = (class_table()["kinds"].get(name, name), name, names["ported_classes"].get(name, name))
        kind_name = next(
            (candidate for candidate in candidates if _fold(candidate) in self._kind_by_name), candidates[0]
        )
        kind = self._kind_by_name.get(_fold(kind_name))
        if not self._is_first_step:  # an item that appears during an episode has probably been dropped
            kind = self._kind_by_name.get(_fold(DROPPED_PREFIX + kind_name), kind)
        if kind is None:
            self.unknown_names.add(name)
        return kind

    def _match_initial_entities(self, new_things: list[tuple[Any, int]]) -> None:
        """Matches things with the first state's entities of their kind.

        Monsters may have walked before the first step, so the match is greedy, with the nearest pairs first.
        """
        initial = self._initial_entities
        positions = np.array([(thing.position_x, thing.position_y) for thing, _ in new_things])
        kinds = np.array([kind for _, kind in new_things])
        thing_indices, slots = np.nonzero((kinds[:, None] == initial.kind) & np.asarray(initial.active))
        distances = np.linalg.norm(positions[thing_indices] - np.asarray(initial.position)[slots, :2], axis=1)
        near_pairs = np.argsort(distances, kind="stable")[: np.sum(distances < _MAX_START_DISTANCE)]
        used_slots = {0}  # the player's
        for pair in near_pairs.tolist():
            thing, kind = new_things[thing_indices[pair]]
            slot = int(slots[pair])
            if thing.id not in self.tracked and slot not in used_slots:
                self.tracked[thing.id] = TrackedObject(slot, slot + 1, kind, thing.name)
                used_slots.add(slot)

    def _assign_free_slots(self, new_things: list[tuple[Any, int]], previous_slots: set[int]) -> None:
        """Gives each thing that has no entity yet a free slot of its kind's pool, and a new id."""
        used_slots = {entity.slot for entity in self.tracked.values()}
        for thing, kind in sorted(new_things, key=lambda pair: pair[0].id):
            if thing.id in self.tracked:
                continue
            pool = self._kinds.pools[kind]
            free = [slot for slot in self._kinds.slots(pool) if slot not in used_slots]
            if not free or pool == Pool.PLAYERS:
                self._overflowed_ids.add(thing.id)
                continue
            # Prefer a slot that was empty in the last step too. The gap shows where one entity ends and another begins.
            slot = next((slot for slot in free if slot not in previous_slots), free[0])
            self.tracked[thing.id] = TrackedObject(slot, self.next_id, kind, thing.name)
            self.next_id += 1
            used_slots.add(slot)


def _fold(name: str) -> str:
    return name.replace("_", "").casefold()


def _table_row(thing: Any, entity: TrackedObject, is_dead: bool) -> tuple[float, ...]:
    position = (thing.position_x, thing.position_y, thing.position_z)
    velocity = (thing.velocity_x, thing.velocity_y, thing.velocity_z)
    return (entity.slot, entity.id, entity.kind, is_dead, *position, *velocity, thing.angle)
