"""Gives each of the engine's objects a kind, a slot and an id, which it keeps for as long as it exists."""

import functools
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.state import Entities

_CORPSE = "Dead"  # the engine puts this before the name of a monster that has died
_DROPPED = "dropped"  # before the kind of an item that appears during an episode, if the world has such a kind
_STRAYED = 128.0  # units from where the level places it


class Seat(NamedTuple):
    slot: int
    id: int
    kind: int
    name: str  # the engine's, while it lived


# A row for each object: its slot, id and kind, whether it is dead, position, velocity and angle in degrees.
Objects = Float[np.ndarray, "objects 11"]


@functools.cache
def engine_names() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))


class Roster:
    """For one episode. What the level places takes the slot and the id that it has in `start`, a state on the host."""

    def __init__(self, kinds: Kinds, start: Entities) -> None:
        self._kinds = kinds
        self._numbers = {name.replace("_", ""): number for number, name in enumerate(kinds.names)}
        self._start = start
        self._begun = False
        self._unseated: set[int] = set()
        self.seats: dict[int, Seat] = {}  # by the engine's id
        self.next_id = len(start.id) + 1
        self.unknown: set[str] = set()  # classes for which the world has no kind

    @property
    def overflow(self) -> int:
        """Objects that found no free slot when they appeared."""
        return len(self._unseated)

    def call(self, objects: Iterable[Any]) -> Objects:
        """Takes the objects of the next step."""
        earlier, seats = self.seats, {}
        present, newcomers = [], []
        for thing in objects:
            seat, name = earlier.get(thing.id), thing.name
            # The engine may give a freed object's id to a new one.
            if seat is not None and (name == seat.name or name == _CORPSE + seat.name):
                seats[thing.id] = seat
                present.append((thing, seat, name != seat.name))
            elif (kind := self._kind_of(name)) is not None:
                newcomers.append((thing, kind))
        self.seats = seats
        if newcomers:
            present += self._admit(newcomers, {seat.slot for seat in earlier.values()})
        self._begun = True
        rows = [
            (
                *seat[:3],
                dead,
                *(one.position_x, one.position_y, one.position_z),
                *(one.velocity_x, one.velocity_y, one.velocity_z),
                one.angle,
            )
            for one, seat, dead in present
        ]
        return np.array(rows, np.float32).reshape(-1, 11)

    def _kind_of(self, name: str) -> int | None:
        names = engine_names()
        if name in names["effects"]:
            return None
        plain = names["kinds"].get(name, name).replace("_", "").casefold()
        kind = self._numbers.get(plain)
        kind = self._numbers.get(_DROPPED + plain, kind) if self._begun else kind
        if kind is None:
            self.unknown.add(name)
        return kind

    def _find_placed(self, things: list[tuple[Any, int]]) -> None:
        """The nearest pairs first, since monsters may have walked before the first step."""
        start = self._start
        places = np.array([(thing.position_x, thing.position_y) for thing, _ in things])
        alike = (np.array([kind for _, kind in things])[:, None] == start.kind) & np.asarray(start.active)
        which, slots = np.nonzero(alike)
        distances = np.linalg.norm(places[which] - np.asarray(start.position)[slots, :2], axis=1)
        taken = {0}
        for pair in np.argsort(distances, kind="stable")[: np.sum(distances < _STRAYED)].tolist():
            (thing, kind), slot = things[which[pair]], int(slots[pair])
            if thing.id not in self.seats and slot not in taken:
                self.seats[thing.id] = Seat(slot, slot + 1, kind, thing.name)
                taken.add(slot)

    def _admit(self, newcomers: list[tuple[Any, int]], just_used: set[int]) -> list[tuple[Any, Seat, bool]]:
        if not self._begun:
            self._find_placed(newcomers)
        taken = {seat.slot for seat in self.seats.values()}
        for thing, kind in sorted(newcomers, key=lambda pair: pair[0].id):
            if thing.id in self.seats:
                continue
            pool = self._kinds.pools[kind]
            free = [slot for slot in self._kinds.slots(pool) if slot not in taken and pool != Pool.PLAYERS]
            if not free:
                self._unseated.add(thing.id)
                continue
            # A slot that stays empty for a step shows plainly where one entity ends and the next begins.
            slot = next((slot for slot in free if slot not in just_used), free[0])
            self.seats[thing.id] = Seat(slot, self.next_id, kind, thing.name)
            self.next_id += 1
            taken.add(slot)
        return [(thing, self.seats[thing.id], False) for thing, _ in newcomers if thing.id in self.seats]
