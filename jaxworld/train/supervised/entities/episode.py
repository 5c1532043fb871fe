"""A recorded episode, as what each entity observed in each tick and what then happened to it."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.core.kinds import Activity, Pool, clip_index
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.entities.features import (
    ATTACK_POSE,
    DEAD_POSE,
    IDLE_POSE,
    MOVING_POSE,
    EntityFeatures,
    activity_to_pose,
    slot_pools,
)
from jaxworld.storage.recordings.reader import Recording
from jaxworld.train.supervised.data import Dataset

ENTITY_PREFIX = "state/entities/"
_ENTITY_FIELDS = ("id", "kind", "active", "position", "velocity", "yaw", "health", "cell", "floor")
REQUIRED_FIELDS = (*(ENTITY_PREFIX + name for name in _ENTITY_FIELDS), "state/tick")

FIRED_FIELD = "state/events/fired"
_OPTIONAL_FIELDS = (
    ENTITY_PREFIX + "activity",
    "state/terrain",
    FIRED_FIELD,
    "action/attack",
    "action/use",
    "reward",
    "is_terminal",
)
_PARENT_RANGE = 64.0  # units within which the nearest actor or player is the parent of a new projectile or item


class Spawns(NamedTuple):
    """The entities, other than players, that appear during an episode."""

    tick: Int[np.ndarray, " n"]
    slot: Int[np.ndarray, " n"]
    parent: Int[np.ndarray, " n"]  # the parent's slot, or -1 for none


class Episode:
    """The entity fields of one recorded episode. `episode["position"]` is that field, with a row for each state.

    Tick t leads from row t to row t + 1, so there is one tick fewer than there are rows.

    Attributes:
        world: The world in which it was recorded.
        template_state: A state of that world, which supplies the fields that were not recorded.
        fields: The recorded arrays, by their names in the recording.
        ticks: The number of ticks.
        pools: [slots], the pool of each slot.
        pose: [rows, slots], each entity's index into `POSES`.
        survives: [ticks, slots], whether the slot holds the same entity before and after the tick.
        spawned: [ticks, slots], whether a new entity appears in the slot.
        has_target: [ticks, slots], whether the recording shows what happened to the entity.
        has_pose: [ticks, slots], whether it also shows the entity's next pose.
    """

    def __init__(
        self,
        world: World,
        template_state: State,
        recording: Recording,
        index: int,
        wind_up: int,
        attributes: tuple[str, ...] = (),
    ) -> None:
        """Reads episode `index`. `wind_up` is the ticks from the start of an attack to its projectile."""
        prefixes = (*REQUIRED_FIELDS, *_OPTIONAL_FIELDS, *(f"{ENTITY_PREFIX}attributes/{name}" for name in attributes))
        self.world = world
        self.template_state = template_state
        self.fields = recording.episode(index, [name for name in recording.fields if name.startswith(prefixes)])
        self.fields.setdefault(ENTITY_PREFIX + "activity", np.zeros_like(self["kind"]))
        self.ticks = len(self.fields["state/tick"]) - 1
        self.pools = slot_pools(world, self["id"].shape[1])
        self.pose = activity_to_pose(self["activity"])
        self.survives = self["active"][:-1] & self["active"][1:] & (self["id"][:-1] == self["id"][1:])
        self.spawned = self["active"][1:] & ~self.survives
        self.has_target = np.ones_like(self.survives)
        self.has_pose = np.ones_like(self.survives)
        if ENTITY_PREFIX + "activity" not in recording.observed:
            self._infer_attacks(wind_up)
            # ViZDoom shows only the players after the last tick. Nor does it show an attack that the end cut short.
            self.has_target[-1:, world.seats :] = False
            self.has_pose[max(self.ticks - wind_up, 0) :, self.pools == Pool.ACTORS] = False

    def __getitem__(self, name: str) -> np.ndarray:
        return self.fields[ENTITY_PREFIX + name]

    @property
    def bounds(self) -> Float[np.ndarray, "2 2"]:
        """The lowest and the highest corner of the level, in x and y."""
        return np.asarray(self.world.terrain.bounds(self.template_state.terrain))

    @functools.cached_property
    def spawns(self) -> Spawns:
        """The spawns. A projectile or an item that appears close to a living actor or player has that as its parent."""
        tick, slot = np.nonzero(self.spawned & (self.pools != Pool.PLAYERS))
        parents = slice(self.world.kinds.pool_ends[Pool.ACTORS])
        offsets = self["position"][tick, parents, :2] - self["position"][tick + 1, slot, None, :2]
        distance = np.linalg.norm(offsets, axis=2)
        distance[~self["active"][tick, parents] | (self["activity"][tick, parents] >= Activity.DEATH)] = np.inf
        has_parent = (distance.min(axis=1) < _PARENT_RANGE) & (self.pools[slot] >= Pool.PROJECTILES)
        return Spawns(tick, slot, np.where(has_parent, distance.argmin(axis=1), -1))

    def last_event_row(self, event: Bool[np.ndarray, "ticks slots"]) -> Int[np.ndarray, "ticks slots"]:
        """Returns, for each tick, the row just after the latest earlier tick with `event`, or 0 if there is none."""
        rows = np.arange(1, self.ticks + 1)[:, None] * event
        return np.maximum.accumulate(np.pad(rows, ((1, 0), (0, 0)))[:-1])

    def history(self, flags: Bool[np.ndarray, " ticks"], length: int) -> Bool[np.ndarray, "ticks length"]:
        """Returns, for each tick, the flags of the ticks before it, the latest first. It is a view, and no copy."""
        padded = np.pad(flags, (length, 0))[:-1]
        return np.lib.stride_tricks.sliding_window_view(padded, length)[:, ::-1]

    def entity_features(self, slots: int) -> EntityFeatures:
        """Returns the first `slots` entities as the learned stages see them in each tick, after the players' move."""
        seats = self.world.seats
        clock = self.fields["state/tick"]
        pose_start = self.last_event_row(self.spawned | (self.pose[1:] != self.pose[:-1]))
        pose_ticks = clock[:-1, None] - np.where(pose_start > 0, clock[pose_start] - 1, 0)
        pose_ticks[:, :seats] = 0
        pose = self.pose[:-1].copy()
        pose[:, :seats] = np.where(pose[:, :seats] == DEAD_POSE, DEAD_POSE, IDLE_POSE)

        def after_players_move(name: str) -> np.ndarray:
            return np.concatenate([self[name][1:, :seats], self[name][:-1, seats:]], axis=1)

        # A hit pushes its victim, so the velocity after such a tick would give away the damage that is to be predicted.
        velocity = after_players_move("velocity")
        is_hurt = np.diff(self.padded_field(ENTITY_PREFIX + "health")[:, :seats], axis=0) < 0
        velocity[:, :seats] = np.where(is_hurt[..., None], self["velocity"][:-1, :seats], velocity[:, :seats])

        fields: dict[str, Any] = {
            "present": self["active"][:-1],
            "kind": self["kind"][:-1],
            "position": after_players_move("position"),
            "velocity": velocity,
            "yaw": after_players_move("yaw"),
            "pose": pose,
            "pose_ticks": pose_ticks,
            "cell": after_players_move("cell"),
        }
        return EntityFeatures(**{name: field[:, :slots] for name, field in fields.items()})

    def padded_field(self, name: str) -> Float[np.ndarray, "rows slots"]:
        """Returns a field that only the leading slots have, padded with 0. It is all 0 if it was not recorded."""
        field = self.fields.get(name, np.zeros((self.ticks + 1, 0))).astype(np.float32)
        return np.pad(field, ((0, 0), (0, len(self.pools) - field.shape[1])))

    def _infer_attacks(self, wind_up: int) -> None:
        """Labels the attacks, which ViZDoom does not record. A monster that throws began `wind_up` ticks before."""
        clip_lengths = np.asarray(self.world.kinds.clips.length)
        rows = np.arange(self.ticks + 1)
        for tick, slot, parent in zip(*self.spawns, strict=True):
            if parent < self.world.seats or self.pools[slot] != Pool.PROJECTILES:
                continue
            start = tick + 1 - wind_up
            end = start + max(clip_lengths[clip_index(self["kind"][tick, parent], Activity.RANGED)], wind_up + 1)
            is_alive = (self["id"][:, parent] == self["id"][tick, parent]) & (self.pose[:, parent] != DEAD_POSE)
            self.pose[is_alive & (rows >= start) & (rows < end), parent] = ATTACK_POSE
            # A monster that has attacked stays awake.
            self.pose[is_alive & (rows >= end) & (self.pose[:, parent] == IDLE_POSE), parent] = MOVING_POSE


def read_episodes(
    data: Dataset, wind_up: int, attributes: tuple[str, ...] = (), max_episodes: int | None = None
) -> Iterator[tuple[int, Episode]]:
    """Yields the first `max_episodes` of each recording, by default all, each with the index of its recording."""
    for index, recording in enumerate(data.recordings):
        world = data.world(index)
        template_state = data.template_state(index)
        for episode in np.flatnonzero(recording.lengths > 1)[:max_episodes].tolist():
            yield index, Episode(world, template_state, recording, episode, wind_up, attributes)
