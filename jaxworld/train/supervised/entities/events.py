"""Trains `LearnedEvents`, the stage for damage, attributes, spawns, deaths, rewards and the end of an episode."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from jaxworld.core.kinds import Pool
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.event_networks import (
    DESPAWNS,
    DIES,
    SPAWN_SCALES,
    SURVIVES,
    EntityStatus,
    SceneObservation,
    observe_scene,
    status_features,
)
from jaxworld.learned.entities.events import LearnedEvents
from jaxworld.learned.entities.features import DEAD_POSE, EntityFeatures, EntityObservation, angle_between, rotate_xy
from jaxworld.learned.entities.interactions import TriggerNetwork
from jaxworld.learned.entities.sampling import TeacherForcing
from jaxworld.train.supervised.bins import choose_bins, nearest_bin
from jaxworld.train.supervised.data import Dataset, sample_batches, take_rows
from jaxworld.train.supervised.entities.dataset import (
    Candidates,
    EntityModelSettings,
    Examples,
    recorded_kinds,
    sample_examples,
    sampling_priority,
    weighted_losses,
)
from jaxworld.train.supervised.entities.episode import ENTITY_PREFIX, Episode, Spawns, read_episodes
from jaxworld.train.supervised.entities.interactions import RecordedInteractions, needs_interactions
from jaxworld.train.supervised.model import BatchMetrics

_SHOT_PRIORITY = 8.0  # of the examples in a tick in which the player fires
_SURVEY_EPISODES = 128  # of each recording, in which the amounts and the kinds that spawn are looked for
_OVERSAMPLING = 8.0  # of the examples in which something happens
_ENTITIES_PER_SCENE = 4  # a batch has one scene example for this many entity examples
_BUTTONS = ("action/attack", "action/use")


class EventsSettings(EntityModelSettings):
    """The `[model]` table for `name = "events"`.

    Attributes:
        attributes: The attributes that the stage changes, besides health.
        amounts: How many different changes the stage can choose from, for each quantity.
        timeout: The trained stage's initial timeout in ticks, or 0 for none.
        interactions: Whether a tick's events are sampled in order, as shots and pickups need. By default they are if
            the world has one player, and weapons or items.
        throws: Whether the stage spawns the monsters' projectiles. Turn it off if rule-based monsters will.
    """

    attributes: list[str] = Field(default=[], max_length=32)
    amounts: Annotated[int, Field(ge=2, le=256)]
    timeout: Annotated[int, Field(ge=0)] = 0
    interactions: bool | None = None
    throws: bool = True

    synonyms: ClassVar[dict[str, str]] = EntityModelSettings.synonyms | {"num_bins": "amounts"}


class _SceneInputs(NamedTuple):
    """The inputs of the networks that run once a tick."""

    scene: SceneObservation
    trigger: Float[Any, "*n features"] | None  # None without interactions


class EventsModel:
    """Trains the networks of `LearnedEvents` with teacher forcing. It implements `Model`."""

    Settings = EventsSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "neighbours": 3, "probes": [], "amounts": 16, "examples": 400_000},
        "full": {"width": 384, "depth": 4, "neighbours": 8, "probes": [], "amounts": 64, "examples": 20_000_000},
    }

    def __init__(self, settings: EventsSettings, data: Dataset) -> None:
        self._settings = settings
        self._data = data
        binding = Binding(recorded_kinds(data), tuple(settings.attributes))
        attribute_fields = [f"{ENTITY_PREFIX}attributes/{name}" for name in binding.attributes]
        self._quantity_fields = [ENTITY_PREFIX + "health", *attribute_fields]
        data.require([*self._quantity_fields, "reward"])
        interactions = needs_interactions(data) if settings.interactions is None else settings.interactions
        if interactions and any(data.world(index).seats > 1 for index in range(len(data.recordings))):
            raise JaxworldValueError(f"{data.where}: `interactions` take one player, and these recordings have more")
        self._amounts, offspring = self._survey(data, binding)
        self._stage = LearnedEvents(
            weights={},
            amounts=jnp.asarray(self._amounts),
            timeout=jnp.float32(settings.timeout),
            binding=binding,
            offspring=offspring,
            interactions=interactions,
            **settings.stage_fields,
        )
        self._examples = functools.cache(self._load_examples)
        self._examples(data)  # reports a fault in the recordings before the run starts

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[tuple[Examples, Examples]]:
        """Yields a batch of entity examples together with a smaller one of scene examples."""
        entities, scenes = self._examples(data)
        entity_batches = sample_batches(entities, batch_size, seed, start)
        scene_batches = sample_batches(scenes, -(-batch_size // _ENTITIES_PER_SCENE), seed, start)
        return zip(entity_batches, scene_batches, strict=True)

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights of the networks."""
        stage = self._stage
        entity, scene = jax.tree.map(lambda column: jnp.asarray(column[0]), self._examples(self._data))
        entity_variables = stage.entity_network.init(
            key, entity.observation, entity.inputs, TeacherForcing(entity.targets)
        )
        teacher = TeacherForcing(scene.targets)
        scene_variables = stage.scene_network.init(key, scene.inputs.scene, teacher, method="sample_all")
        weights = {"fates": entity_variables["params"], "scene": scene_variables["params"]}
        if stage.interactions:
            weights["trigger"] = TriggerNetwork(stage.width).init(key, scene.inputs.trigger, teacher)["params"]
        return weights

    def loss(
        self, weights: Any, batch: tuple[Examples, Examples], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the sum of every output's negative log-likelihood, and each of those as a metric."""

        def entity_losses(example: Examples) -> dict[str, Array]:
            teacher = TeacherForcing(example.targets)
            self._stage.entity_network.apply({"params": weights["fates"]}, example.observation, example.inputs, teacher)
            return teacher.losses

        def scene_losses(example: Examples) -> dict[str, Array]:
            teacher = TeacherForcing(example.targets)
            scene, trigger = example.inputs
            self._stage.scene_network.apply({"params": weights["scene"]}, scene, teacher, method="sample_all")
            if trigger is not None:
                TriggerNetwork(self._stage.width).apply({"params": weights["trigger"]}, trigger, teacher)
            return {f"scene_{name}": loss for name, loss in teacher.losses.items()}

        entities, scenes = batch
        metrics = weighted_losses(jax.vmap(entity_losses)(entities), entities.weight)
        metrics |= weighted_losses(jax.vmap(scene_losses)(scenes), scenes.weight)
        return jnp.sum(jnp.array(list(metrics.values()))), metrics

    def export(self, weights: Any) -> LearnedEvents:
        """Returns the stage, which is not yet bound to a world."""
        return self._stage.replace(weights=weights)

    def _survey(self, data: Dataset, binding: Binding) -> tuple[Float[np.ndarray, "quantities bins"], tuple[str, ...]]:
        """Returns the changes that the stage will choose from, and the kinds that spawn in the recordings."""
        deltas_by_episode = []
        offspring = set()
        for _, episode in read_episodes(data, self._settings.wind_up, binding.attributes, _SURVEY_EPISODES):
            deltas_by_episode.append([delta[episode.survives & (delta != 0)] for delta in self._deltas(episode)])
            tick, slot, _ = self._spawns(episode)
            offspring |= {episode.world.kinds.names[kind] for kind in episode["kind"][tick + 1, slot]}
        deltas_by_quantity = map(np.concatenate, zip(*deltas_by_episode, strict=True))
        amounts = np.array([choose_bins(deltas, self._settings.amounts) for deltas in deltas_by_quantity])
        return amounts, tuple(sorted(offspring))

    def _load_examples(self, data: Dataset) -> list[Examples]:
        count = self._settings.examples if data is self._data else self._settings.held_out_examples
        sources = [(self._entity_candidates, count), (self._scene_candidates, count // _ENTITIES_PER_SCENE + 1)]
        return sample_examples(data, self._settings, self._stage.binding, sources)

    def _deltas(self, episode: Episode) -> list[Float[np.ndarray, "ticks slots"]]:
        """Returns each tick's change in health and in each attribute, and then its reward."""
        deltas = [np.diff(episode.padded_field(name), axis=0) * episode.survives for name in self._quantity_fields]
        return [*deltas, episode.padded_field("reward")[1:]]

    def _spawns(self, episode: Episode) -> Spawns:
        """Returns the spawns that the stage is to predict."""
        spawns = episode.spawns
        is_thrown = (episode.pools[spawns.slot] == Pool.PROJECTILES) & (spawns.parent >= episode.world.seats)
        return spawns if self._settings.throws else take_rows(spawns, ~is_thrown)

    def _interactions(self, episode: Episode, entities: EntityFeatures) -> RecordedInteractions | None:
        if not self._stage.interactions:
            return None
        quantities = np.stack([episode.padded_field(name)[:-1, 0] for name in self._quantity_fields], axis=1)
        ends = _outcomes(episode, entities) != SURVIVES
        return RecordedInteractions(episode, entities, self._stage.binding.kinds, quantities, ends)

    def _spawns_by_parent(
        self, episode: Episode
    ) -> tuple[Int[np.ndarray, "ticks slots+1"], Int[np.ndarray, "ticks slots+1"]]:
        """Returns the slot and the spawn id of each entity's child. The last column is for spawns without a parent."""
        offspring = self._stage.offspring
        names = episode.world.kinds.names
        spawn_id_by_kind = np.array([offspring.index(name) + 1 if name in offspring else 0 for name in names])
        tick, slot, parent = self._spawns(episode)
        slots = np.zeros((episode.ticks, len(episode.pools) + 1), np.int32)
        spawn_ids = np.zeros_like(slots)
        slots[tick, parent] = slot
        spawn_ids[tick, parent] = spawn_id_by_kind[episode["kind"][tick + 1, slot]]
        return slots, spawn_ids

    def _entity_candidates(self, episode: Episode) -> Candidates:
        stage = self._stage.replace(slots=len(episode.pools))
        entities = episode.entity_features(stage.slots)
        deltas = self._deltas(episode)
        child_slots, child_ids = self._spawns_by_parent(episode)
        outcome = _outcomes(episode, entities)
        interactions = self._interactions(episode, entities)

        def label(tick: np.ndarray, slot: np.ndarray, observation: EntityObservation) -> tuple[Any, dict[str, Any]]:
            parent = (tick, slot)
            child = (tick + 1, child_slots[parent])

            # A child is placed relative to the nearest player's bearing or to its parent's yaw, whichever it faces.
            child_yaw = episode["yaw"][child]
            parent_yaw = entities.yaw[parent]
            aimed = angle_between(child_yaw, observation.player_bearing) <= angle_between(child_yaw, parent_yaw) + 1e-3
            frame_yaw = np.where(aimed, observation.player_bearing, parent_yaw)
            offset = episode["position"][child] - entities.position[parent]
            spawn_vector = _spawn_vector(offset, episode["velocity"][child], child_yaw, frame_yaw)

            choices = {"end": outcome[parent], "child": child_ids[parent], "aimed": aimed}
            for index, (delta, amounts) in enumerate(zip(deltas, self._amounts, strict=True)):
                choices[f"change{index}"] = nearest_bin(delta[parent], amounts)
            targets = {name: choice.astype(np.int32) for name, choice in choices.items()}
            targets["birth"] = spawn_vector * (child_ids[parent] > 0)[:, None]

            quantities = np.stack([episode.padded_field(name)[parent] for name in self._quantity_fields], axis=1)
            buttons = np.stack([episode.padded_field(name)[parent] for name in _BUTTONS], axis=1)
            status = status_features(quantities, buttons)
            return EntityStatus(status) if interactions is None else interactions.status(status, tick, slot), targets

        is_eventful = (outcome != SURVIVES) | (child_ids[:, :-1] > 0) | np.any(deltas[:-1], axis=0)
        priority = sampling_priority(episode, entities, stage.entity_mask(episode.world, entities))
        if interactions is not None:
            priority = np.where(interactions.fired[:, None] & (priority > 0), _SHOT_PRIORITY, priority)
        return Candidates(priority, np.where(is_eventful, _OVERSAMPLING, 1), label, entities)

    def _scene_candidates(self, episode: Episode) -> Candidates:
        world = episode.world
        entities = episode.entity_features(len(episode.pools))
        slots, spawn_ids = self._spawns_by_parent(episode)
        arrival_slot = slots[:, -1]
        arrival = spawn_ids[:, -1]
        spawn_timer = np.arange(episode.ticks) - episode.last_event_row(arrival[:, None] > 0)[:, 0]
        terminates = episode.fields.get("is_terminal", np.zeros(episode.ticks + 1, bool))[1:]
        players_alive = np.mean(episode.pose[1:, : world.players] < DEAD_POSE, axis=1)
        interactions = self._interactions(episode, entities)

        def label(tick: np.ndarray, *_: Any) -> tuple[_SceneInputs, dict[str, Any]]:
            # An arrival's x and y run from -1 to 1 across the level, once `_spawn_vector` has divided by the scales.
            spawned = (tick + 1, arrival_slot[tick])
            low, high = episode.bounds
            position = episode["position"][spawned].copy()
            position[:, :2] = (2 * (position[:, :2] - low) / (high - low) - 1) * SPAWN_SCALES[:2]
            position[:, 2] -= episode["floor"][spawned]
            frame_yaw = np.zeros(len(tick))
            spawn_vector = _spawn_vector(position, episode["velocity"][spawned], episode["yaw"][spawned], frame_yaw)
            targets = {
                "ends": terminates[tick].astype(np.int32),
                "arrival": arrival[tick],
                "birth": spawn_vector * (arrival[tick] > 0)[:, None],
            }
            timer = spawn_timer[tick].astype(np.int32)
            scene = observe_scene(
                self._stage.binding.kinds, world, take_rows(entities, tick), timer, players_alive[tick]
            )
            if interactions is None:
                return _SceneInputs(scene, None), targets
            targets["fired"] = interactions.fired[tick].astype(np.int32)
            return _SceneInputs(scene._replace(losses=interactions.losses(tick)), interactions.trigger(tick)), targets

        is_eventful = terminates | (arrival > 0)
        if interactions is not None:
            is_eventful |= interactions.fired
        oversampling = np.where(is_eventful, _OVERSAMPLING, 1)[:, None]
        return Candidates(np.ones((episode.ticks, 1)), oversampling, label)


def _outcomes(episode: Episode, entities: EntityFeatures) -> Int[np.ndarray, "ticks slots"]:
    dies = entities.alive & (episode.pose[1:] == DEAD_POSE) & (episode.pools != Pool.PROJECTILES)
    return np.select([~episode.survives, dies], [DESPAWNS, DIES], SURVIVES)


def _spawn_vector(
    offset: Float[np.ndarray, "n 3"],
    velocity: Float[np.ndarray, "n 3"],
    yaw: Float[np.ndarray, " n"],
    frame_yaw: Float[np.ndarray, " n"],
) -> Float[np.ndarray, "n 8"]:
    """Encodes a new entity's place, velocity and yaw in the frame that faces `frame_yaw`."""
    vectors = [rotate_xy(vector, np.cos(frame_yaw), -np.sin(frame_yaw)) for vector in (offset, velocity)]
    columns = np.column_stack([*vectors, np.cos(yaw - frame_yaw), np.sin(yaw - frame_yaw)])
    return (columns / SPAWN_SCALES).astype(np.float32)
