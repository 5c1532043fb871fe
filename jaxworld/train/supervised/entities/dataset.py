"""Samples the examples that the entities model and the events model keep in memory.

An example is one entity in one tick. Recordings hold far more of them than fit in memory, and most are uneventful, so
they are subsampled in two ways:

- By *priority*, which depends only on the network's input. That shifts the training distribution but biases no
  prediction, so it needs no correction.
- By *oversampling* the examples in which something happens. That depends on the target, so each example gets an
  importance weight that undoes it.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.features import (
    IDLE_POSE,
    EntityFeatures,
    EntityObservation,
    ObservationConfig,
    nearest_direction,
    observe_entity,
    player_distance,
)
from jaxworld.ops.trees import map_in_batches
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, concatenate_rows, take_rows
from jaxworld.train.supervised.entities.episode import REQUIRED_FIELDS, Episode, read_episodes
from jaxworld.train.supervised.model import BatchMetrics

_SURVEY_EPISODES = 16  # of each recording, from which the sampling rate is estimated
_CHUNK_SIZE = 256  # observations that are computed at once
_CLOSE_RANGE = 80.0  # units from a player
# How much likelier such an example is to be kept than an ordinary one
_CLOSE_PRIORITY = 8.0
_IDLE_PRIORITY = 0.1


class EntityModelSettings(ModelSettings):
    """The keys of the `[model]` table that the entities model and the events model share.

    Attributes:
        width: The width of the network.
        depth: The number of hidden layers.
        neighbours: How many of the nearest entities the network attends to.
        probes: The distances in units at which an entity's body is tested against the terrain.
        sight: Whether an entity observes if it has a line of sight to the nearest player.
        examples: About how many examples are kept in memory.
        wind_up: The ticks from the start of an attack to its projectile, for recordings without activities.
        temperature: The trained stage's initial sampling temperature.
        least_chance: The trained stage's initial threshold of min-p sampling.
    """

    width: Annotated[int, Field(ge=4, le=2048)]
    depth: Annotated[int, Field(ge=1, le=16)]
    neighbours: Annotated[int, Field(ge=1, le=32)]
    probes: Annotated[list[Annotated[float, Field(gt=0, le=30)]], Field(max_length=8)]
    sight: bool = True
    examples: Annotated[int, Field(ge=1, le=2**28)]
    wind_up: Annotated[int, Field(ge=0, le=62)] = 16
    temperature: Annotated[float, Field(ge=0)] = 1.0
    least_chance: Annotated[float, Field(ge=0, le=1)] = 0.002

    synonyms: ClassVar[dict[str, str]] = ModelSettings.synonyms | {"min_p": "least_chance", "num_samples": "examples"}

    @property
    def held_out_examples(self) -> int:
        """About how many examples of the held-out set are kept in memory."""
        return self.examples // 16 + 1

    @property
    def perception(self) -> ObservationConfig:
        """What each entity observes."""
        return ObservationConfig(self.neighbours, tuple(self.probes), self.sight)

    @property
    def stage_fields(self) -> dict[str, Any]:
        """The constructor arguments that both learned stages take from these settings."""
        return {
            "temperature": jnp.float32(self.temperature),
            "least_chance": jnp.float32(self.least_chance),
            "perception": self.perception,
            "width": self.width,
            "depth": self.depth,
        }


class Examples(NamedTuple):
    """Sampled examples, as NumPy arrays with a row for each."""

    weight: Float[Any, " n"]  # the importance weight
    observation: EntityObservation | None  # None for the examples of whole scenes
    inputs: Any  # the network's other input
    targets: dict[str, Any]  # by the name of the network's output


# From the ticks, the slots and the observations of some examples, computes their `inputs` and their `targets`.
Labeller = Callable[[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Any], tuple[Any, dict[str, Any]]]


class Candidates(NamedTuple):
    """All the examples in one episode, before any are sampled."""

    priority: Float[np.ndarray, "ticks slots"]  # 0 where there is no example
    oversampling: Float[np.ndarray, "ticks slots"]  # at least 1
    label: Labeller
    entities: EntityFeatures | None = None  # from which the observations are built; None if the examples need none
    direction: Int[np.ndarray, "ticks slots"] | None = None  # of each observation's frame; by default from the yaw


CandidateSource = Callable[[Episode], Candidates]


def recorded_kinds(data: Dataset) -> tuple[str, ...]:
    """Returns the kinds of all the recordings' worlds, after checking that the recordings can be trained on."""
    data.require(REQUIRED_FIELDS, repeat=1)
    names = [name for index in range(len(data.recordings)) for name in data.world(index).kinds.names]
    return tuple(dict.fromkeys(names))


def sampling_priority(
    episode: Episode, entities: EntityFeatures, mask: Bool[Array, "ticks slots"]
) -> Float[np.ndarray, "ticks slots"]:
    """Favours the entities close to a player, and disfavours idle actors. `mask` marks those that the stage runs on."""
    seats = episode.world.seats
    pools = episode.pools[: mask.shape[1]]
    is_close = player_distance(episode.world, entities.position) < _CLOSE_RANGE
    is_close = is_close & entities.alive & (pools != Pool.OBSTACLES)
    is_close[:, :seats] = is_close[:, seats:].any(axis=1, keepdims=True)  # a player counts if anything is close
    is_idle = (pools == Pool.ACTORS) & (entities.pose == IDLE_POSE) & (entities.pose_ticks > 0)
    priority = np.select([is_close, is_idle], [_CLOSE_PRIORITY, _IDLE_PRIORITY], 1.0)
    return priority * mask * episode.has_target[:, : len(pools)]


def sample_examples(
    data: Dataset, settings: EntityModelSettings, binding: Binding, sources: Sequence[tuple[CandidateSource, int]]
) -> list[Examples]:
    """Reads every episode once, and samples a set of examples for each source.

    Args:
        data: The recordings.
        settings: The model's settings.
        binding: The kinds and the attributes of the stage.
        sources: Each is a function that lists an episode's candidates, and about how many of them to keep in all.
    """
    data.require(REQUIRED_FIELDS, repeat=1)
    rates = _estimate_sampling_rates(data, settings, binding, sources)
    bindings = [binding.bind(data.world(index), "this model") for index in range(len(data.recordings))]
    rng = np.random.default_rng(0)
    parts_by_source: list[list[Examples]] = [[] for _ in sources]
    for index, episode in read_episodes(data, settings.wind_up, binding.attributes):
        for (source, count), rate, parts in zip(sources, rates, parts_by_source, strict=True):
            candidates = source(episode)
            base_probability = np.minimum(rate * candidates.priority, 1)
            probability = np.minimum(base_probability * candidates.oversampling, 1)
            tick, slot = np.nonzero(rng.random(probability.shape) < probability)
            if not len(tick):
                continue
            weight = (base_probability[tick, slot] / probability[tick, slot]).astype(np.float32)
            observation = _build_observations(settings.perception, bindings[index], episode, candidates, tick, slot)
            parts.append(Examples(weight, observation, *candidates.label(tick, slot, observation)))
            if len(parts) == 1:
                needed = 2 * count * tree_bytes(parts) // len(tick)
                require_memory(needed, f"{data.where}: keeping {count:,} examples", "Lower model.examples.")
    if not all(parts_by_source):
        raise JaxworldValueError(f"{data.where}: no example was kept. Record more, or raise model.examples.")
    return [concatenate_rows(parts) for parts in parts_by_source]


def weighted_losses(losses: dict[str, Float[Array, " batch"]], weight: Float[Array, " batch"]) -> BatchMetrics:
    """Returns the weighted mean of each output's loss, as the metric `NAME_loss`."""
    return {f"{name}_loss": jnp.sum(loss * weight) / jnp.sum(weight) for name, loss in losses.items()}


def _estimate_sampling_rates(
    data: Dataset, settings: EntityModelSettings, binding: Binding, sources: Sequence[tuple[CandidateSource, int]]
) -> Float[np.ndarray, " sources"]:
    """Returns the probability of keeping a candidate of priority 1 that gives each source about its count."""
    total_weight = np.zeros(len(sources))
    surveyed_ticks = 0
    for _, episode in read_episodes(data, settings.wind_up, binding.attributes, _SURVEY_EPISODES):
        for index, (source, _) in enumerate(sources):
            candidates = source(episode)
            total_weight[index] += np.sum(candidates.priority * candidates.oversampling)
        surveyed_ticks += episode.ticks
    if not total_weight.all():
        raise JaxworldValueError(f"{data.where}: these recordings show no entity that this model could learn from")
    counts = np.array([count for _, count in sources])
    total_rows = sum(recording.rows for recording in data.recordings)
    return counts * surveyed_ticks / total_weight / total_rows


def _build_observations(
    config: ObservationConfig,
    binding: Binding,
    episode: Episode,
    candidates: Candidates,
    tick: Int[np.ndarray, " n"],
    slot: Int[np.ndarray, " n"],
) -> EntityObservation | None:
    entities = candidates.entities
    if entities is None:
        return None
    if candidates.direction is None:
        direction = nearest_direction(entities.yaw[tick, slot])
    else:
        direction = candidates.direction[tick, slot]
    fields = {name: field for name, field in episode.fields.items() if name.startswith(("state/terrain", "state/tick"))}

    def observe_chunk(tick: np.ndarray, slot: np.ndarray, direction: np.ndarray) -> EntityObservation:
        rows = take_rows((fields, entities), tick)
        return _observe_batch(config, binding, episode.world, episode.template_state, *rows, slot, direction)

    return map_in_batches(observe_chunk, _CHUNK_SIZE, tick, slot, direction)


@jax.jit(static_argnums=(0, 1))
def _observe_batch(
    config: ObservationConfig, binding: Binding, world: World, template_state: State, *batch: Any
) -> EntityObservation:
    def observe(fields: dict[str, Array], entities: EntityFeatures, slot: Array, direction: Array) -> EntityObservation:
        terrain_state = states_of(fields, template_state).terrain
        return observe_entity(config, binding, world, terrain_state, entities, slot, direction)

    return jax.vmap(observe)(*batch)
