"""A recorded episode as what each entity met with in each tick, and what became of it.

MERGED: What the models of entities and of events share: each example is one entity in one tick."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.core.kinds import Activity, Pool, clip_of
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.features import (
    POSES,
    Crowd,
    Percept,
    Perception,
    compass_point,
    perceive,
    player_distance,
    pool_of_slots,
    pose_of,
)
from jaxworld.ops.trees import in_batches
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.worlds.spec import Table

ENTITY = "state/entities/"
_SLOTTED = ("id", "kind", "active", "position", "velocity", "yaw", "health", "cell", "floor")
NEEDED = (*(ENTITY + name for name in _SLOTTED), "state/tick")
_OPTIONAL = (ENTITY + "activity", "state/terrain", "action/attack", "action/use", "reward", "is_terminal")
_ARM = 64.0  # units, within which an actor or a player is the parent of a new projectile or item


class History:
    """Arrays named for a tick are [ticks, slots, ...], where tick t leads from row t to row t + 1."""

    def __init__(
        self,
        world: World,
        start: State,
        recording: Recording,
        index: int,
        wind_up: int,
        attributes: tuple[str, ...] = (),
    ) -> None:
        wanted = (*NEEDED, *_OPTIONAL, *(f"{ENTITY}attributes/{name}" for name in attributes))
        self.fields = recording.episode(index, [name for name in recording.fields if name.startswith(wanted)])
        self.world, self.ticks = world, len(self.fields["state/tick"]) - 1
        self.fields.setdefault(ENTITY + "activity", np.zeros_like(self["kind"]))
        self.start = start  # a first state of the world, for what was not recorded
        self.pools = pool_of_slots(world, self["id"].shape[1])
        self.survives = self["active"][:-1] & self["active"][1:] & (self["id"][:-1] == self["id"][1:])
        self.born = self["active"][1:] & ~self.survives
        self.pose = pose_of(self["activity"])
        # Nothing is shown of a tick that ends an episode but the players, nor whether a wind-up was cut short.
        self.known = np.ones_like(self.survives)
        if ENTITY + "activity" not in recording.observed:
            self._mark_wind_ups(wind_up)
            self.known[-1:, world.seats :] = False
            self.known[max(self.ticks - wind_up, 0) :, self.pools == Pool.ACTORS] = False

    def __getitem__(self, name: str) -> np.ndarray:
        return self.fields[ENTITY + name]

    @property
    def bounds(self) -> Float[np.ndarray, "2 2"]:
        return np.asarray(self.world.terrain.bounds(self.start.terrain))

    @functools.cached_property
    def births(self) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """The tick, the slot and the parent's slot, which is -1 for one that came from nowhere."""
        tick, slot = np.nonzero(self.born & (self.pools != Pool.PLAYERS))
        adults = self.world.kinds.pool_ends[Pool.ACTORS]
        apart = np.linalg.norm(self["position"][tick, :adults, :2] - self["position"][tick + 1, slot, None, :2], axis=2)
        apart[~self["active"][tick, :adults] | (self["activity"][tick, :adults] >= Activity.DEATH)] = np.inf
        has_parent = (apart.min(axis=1) < _ARM) & (self.pools[slot] >= Pool.PROJECTILES)
        return tick, slot, np.where(has_parent, apart.argmin(axis=1), -1)

    def _mark_wind_ups(self, wind_up: int) -> None:
        """The engine does not say what a monster is doing, but one that throws began its clip a while before."""
        lengths, dead = np.asarray(self.world.kinds.clips.length), len(POSES) - 1
        for tick, slot, parent in zip(*self.births, strict=True):
            if parent >= self.world.seats and self.pools[slot] == Pool.PROJECTILES:
                start = tick + 1 - wind_up
                end = start + max(lengths[clip_of(self["kind"][tick, parent], Activity.RANGED)], wind_up + 1)
                own = (self["id"][:, parent] == self["id"][tick, parent]) & (self.pose[:, parent] != dead)
                rows = np.arange(len(own))
                self.pose[own & (rows >= start) & (rows < end), parent] = POSES.index(Activity.RANGED)
                self.pose[own & (rows >= end) & (self.pose[:, parent] == 0), parent] = POSES.index(Activity.MOVE)

    def last_row(self, happens: Bool[np.ndarray, "ticks slots"]) -> Int[np.ndarray, "ticks slots"]:
        """The latest row, up to each tick's first, that such a tick led to; 0 for none."""
        rows = np.arange(1, self.ticks + 1)[:, None] * happens
        return np.maximum.accumulate(np.pad(rows, ((1, 0), (0, 0)))[:-1])

    def crowd(self, slots: int) -> Crowd:
        """What the stages are given in each tick. The players have moved already."""
        seats, clock = self.world.seats, self.fields["state/tick"]
        began = self.last_row(self.born | (self.pose[1:] != self.pose[:-1]))
        elapsed = clock[:-1, None] - np.where(began > 0, clock[began] - 1, 0)
        pose = self.pose[:-1].copy()
        pose[:, :seats] *= pose[:, :seats] == len(POSES) - 1
        elapsed[:, :seats] = 0

        def moved(name: str) -> np.ndarray:
            return np.concatenate([self[name][1:, :seats], self[name][:-1, seats:]], axis=1)

        fields = self["active"][:-1], self["kind"][:-1], *map(moved, ("position", "velocity", "yaw"))
        return Crowd(*(field[:, :slots] for field in (*fields, pose, elapsed, moved("cell"))))  # type: ignore[arg-type]

    def per_slot(self, name: str, rows: slice) -> Float[np.ndarray, "ticks slots"]:
        """A field that only the first slots have, with 0 for the rest, or for all if it was not recorded."""
        field = self.fields.get(name, np.zeros((self.ticks + 1, 0)))[rows].astype(np.float32)
        return np.pad(field, ((0, 0), (0, len(self.pools) - field.shape[1])))


_SURVEYED = 16  # episodes of each recording, from which the share of examples to keep is judged
_CHUNK = 256
_CLOSE = 80.0  # units from a player
_CLOSE_INTEREST, _IDLE_INTEREST = 8.0, 0.1  # how much likelier such an example is to be kept


class SubjectSettings(Table):
    width: Annotated[int, Field(ge=4, le=2048)]
    depth: Annotated[int, Field(ge=1, le=16)]
    neighbours: Annotated[int, Field(ge=1, le=32)]
    probes: Annotated[list[Annotated[float, Field(gt=0, le=30)]], Field(max_length=8)]
    sight: bool = True
    examples: Annotated[int, Field(ge=1, le=2**28)]  # about so many are kept in memory
    wind_up: Annotated[int, Field(ge=0, le=62)] = 16  # ticks before a throw, where activities were not observed
    temperature: Annotated[float, Field(ge=0)] = 1.0
    least_chance: Annotated[float, Field(ge=0, le=1)] = 0.002

    @property
    def held_out_examples(self) -> int:
        return self.examples // 16 + 1

    @property
    def perception(self) -> Perception:
        return Perception(self.neighbours, tuple(self.probes), self.sight)

    @property
    def stage_fields(self) -> dict[str, Any]:
        numbers = {name: jnp.float32(getattr(self, name)) for name in ("temperature", "least_chance")}
        return numbers | {"perception": self.perception, "width": self.width, "depth": self.depth}


class Candidates(NamedTuple):
    """The examples that one episode offers."""

    crowd: Crowd | None  # None if they need no percept
    interest: Float[np.ndarray, "ticks slots"]  # 0 for no example. It may follow only from what the network is given.
    boost: Float[np.ndarray, "ticks slots"]  # keeps more of those in which something happens, each at less weight
    point: Int[np.ndarray, "ticks slots"] | None  # of each one's frame, if not by its yaw
    details: Callable[[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Any], Any]  # the rest, by tick and slot


def known_kinds(data: Data) -> tuple[str, ...]:
    data.require(NEEDED, repeat=1)
    return tuple(dict.fromkeys(name for index in range(len(data.recordings)) for name in data.world(index).kinds.names))


def interest_of(
    history: History, crowd: Crowd, subjects: Bool[Array, "ticks slots"]
) -> Float[np.ndarray, "ticks slots"]:
    """Most of what matters happens close to a player, and little to those who sleep."""
    seats, pools = history.world.seats, history.pools[: subjects.shape[1]]
    close = (player_distance(history.world, crowd.position) < _CLOSE) & crowd.alive & (pools != Pool.OBSTACLES)
    close[:, :seats] = close[:, seats:].any(axis=1, keepdims=True)
    idle = (pools == Pool.ACTORS) & (crowd.pose == 0) & (crowd.elapsed > 0)
    interest = np.select([close, idle], [_CLOSE_INTEREST, _IDLE_INTEREST], 1.0)
    return interest * subjects * history.known[:, : len(pools)]


def histories(
    data: Data, wind_up: int, attributes: tuple[str, ...] = (), most: int | None = None
) -> Iterator[tuple[int, History]]:
    """The first episodes of each recording, by default all, with that recording's index."""
    for index, recording in enumerate(data.recordings):
        world, start = data.world(index), data.like(index)
        for episode in np.flatnonzero(recording.lengths > 1)[:most].tolist():
            yield index, History(world, start, recording, episode, wind_up, attributes)


def gather(
    data: Data,
    settings: SubjectSettings,
    binding: Binding,
    offers: Sequence[tuple[Callable[[History], Candidates], int]],
) -> list[dict[str, Any]]:
    """For each way of making offers, a table of about so many examples with their `weight`, `percept` and `details`."""
    data.require(NEEDED, repeat=1)
    offered, ticks = np.zeros(len(offers)), 0
    for _, history in histories(data, settings.wind_up, binding.attributes, _SURVEYED):
        offered += [np.sum(one.interest * one.boost) for one in (offer(history) for offer, _ in offers)]
        ticks += history.ticks
    if not offered.all():
        raise JaxworldValueError(f"{data.where}: these recordings show no entity that this model could learn from")
    shares = (
        np.array([count for _, count in offers])
        * ticks
        / offered
        / sum(recording.rows for recording in data.recordings)
    )
    random, perception = np.random.default_rng(0), settings.perception
    parts: list[list[Any]] = [[] for _ in offers]
    bindings = [binding.to(data.world(index), "this model") for index in range(len(data.recordings))]
    for index, history in histories(data, settings.wind_up, binding.attributes):
        for (offer, count), share, table in zip(offers, shares, parts, strict=True):
            candidates = offer(history)
            usual = np.minimum(share * candidates.interest, 1)
            chance = np.minimum(usual * candidates.boost, 1)
            tick, slot = np.nonzero(random.random(chance.shape) < chance)
            if len(tick):
                percept = _percepts(perception, bindings[index], history, candidates, tick, slot)
                weight = (usual[tick, slot] / chance[tick, slot]).astype(np.float32)
                table.append({"weight": weight, "percept": percept, "details": candidates.details(tick, slot, percept)})
                if len(table) == 1:
                    needed = 2 * count * tree_bytes(table) // len(tick)
                    require_memory(needed, f"{data.where}: keeping {count:,} examples", "Lower model.examples.")
    if not all(parts):
        raise JaxworldValueError(f"{data.where}: no example was kept. Record more, or raise model.examples.")
    return [jax.tree.map(lambda *columns: np.concatenate(columns), *table) for table in parts]


def weighted_means(losses: dict[str, Float[Array, " batch"]], weight: Float[Array, " batch"]) -> Figures:
    return {f"{name}_loss": jnp.sum(loss * weight) / jnp.sum(weight) for name, loss in losses.items()}


def _percepts(
    perception: Perception,
    binding: Binding,
    history: History,
    candidates: Candidates,
    tick: Int[np.ndarray, " n"],
    slot: Int[np.ndarray, " n"],
) -> Percept | None:
    crowd = candidates.crowd
    if crowd is None:
        return None
    point = compass_point(crowd.yaw[tick, slot]) if candidates.point is None else candidates.point[tick, slot]
    terrain = {
        name: field for name, field in history.fields.items() if name.startswith(("state/terrain", "state/tick"))
    }

    def perceived(tick: np.ndarray, slot: np.ndarray, point: np.ndarray) -> Percept:
        rows = jax.tree.map(lambda field: field[tick], (terrain, crowd))
        return _perceive(perception, binding, history.world, history.start, *rows, slot, point)

    return in_batches(perceived, _CHUNK, tick, slot, point)


@jax.jit(static_argnums=(0, 1))
def _perceive(perception: Perception, binding: Binding, world: World, like: State, *rows: Any) -> Percept:
    def one(fields: dict[str, Array], crowd: Crowd, slot: Array, point: Array) -> Percept:
        return perceive(perception, binding, world, states_of(fields, like).terrain, crowd, slot, point)

    return jax.vmap(one)(*rows)
