"""Builds the inputs of `jaxworld.learned.entities.interactions` from a recorded episode."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.core.kinds import Pool
from jaxworld.learned.entities.event_networks import EntityStatus
from jaxworld.learned.entities.features import EntityFeatures
from jaxworld.learned.entities.interactions import (
    LOSS_HISTORY,
    PLAYER_HISTORY,
    EventHistory,
    consequence_features,
    count_by_kind,
    is_lost,
    push,
    shot_features,
    trigger_features,
)
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.entities.episode import FIRED_FIELD, Episode

Ticks = Int[np.ndarray, " n"]


def needs_interactions(data: Dataset) -> bool:
    """Returns whether the recordings are of one player, in worlds with weapons or items."""
    worlds = [data.world(index) for index in range(len(data.recordings))]
    has_weapons_or_items = any("weapons" in world.stages or world.kinds.slots(Pool.ITEMS) for world in worlds)
    return has_weapons_or_items and all(world.seats == 1 for world in worlds)


class RecordedInteractions:
    """One episode's shots and losses, and the history that the events stage would have had in each tick.

    Args:
        episode: The episode.
        entities: Its entities, as the stage sees them.
        kinds: The kinds that the stage knows.
        quantities: The player's health and attributes at the start of each tick.
        ends: Which entities die or vanish in each tick.

    Attributes:
        fired: [ticks], whether the player fires.
    """

    def __init__(
        self,
        episode: Episode,
        entities: EntityFeatures,
        kinds: tuple[str, ...],
        quantities: Float[np.ndarray, "ticks quantities"],
        ends: Bool[np.ndarray, "ticks slots"],
    ) -> None:
        self._world = episode.world
        self._entities = entities
        self._quantities = quantities
        self._clock = episode.fields["state/tick"][:-1]
        self._attack = episode.padded_field("action/attack")[:-1, 0] > 0.5
        self.fired = episode.padded_field(FIRED_FIELD)[1:, 0] > 0.5
        lost = is_lost(episode.world, entities, ends)
        self._has_loss = lost.any(axis=1)
        self._lost_by_kind = count_by_kind(kinds, episode.world, entities.kind, lost)
        hurt = np.diff(episode["health"][:, 0]) < 0
        self._history = EventHistory(
            ticks=self._clock,  # no feature here reads it
            attack=episode.history(self._attack, PLAYER_HISTORY),
            fired=episode.history(self.fired, PLAYER_HISTORY),
            hurt=episode.history(hurt, PLAYER_HISTORY),
            losses=episode.history(self._has_loss, LOSS_HISTORY),
        )

    def trigger(self, tick: Ticks) -> Float[np.ndarray, "n features"]:
        """Returns the input of the trigger network in some ticks."""
        history = take_rows(self._history, tick)
        return trigger_features(history, self._clock[tick], self._attack[tick], self._quantities[tick])

    def status(self, features: Float[np.ndarray, "n features"], tick: Ticks, slot: Ticks) -> EntityStatus:
        """Adds to some entities' status features what they know of the shot and, for the player, of the losses."""
        shots = shot_features(self._world, self._entities, self._history, self.fired, self._quantities)
        consequences = consequence_features(take_rows(self._history, tick), self._clock[tick], self._lost_by_kind[tick])
        return EntityStatus(np.concatenate([features, shots[tick, slot]], axis=1), consequences * (slot == 0)[:, None])

    def losses(self, tick: Ticks) -> Float[np.ndarray, "n loss_history"]:
        """Returns the history of losses that the scene network sees, which begins with the tick's own."""
        return push(self._history.losses[tick], self._has_loss[tick]).astype(np.float32)
