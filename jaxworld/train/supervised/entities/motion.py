"""Trains `LearnedEntities`, the stage that moves every entity but the players."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import MAX_SPEED
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.features import (
    DEAD_POSE,
    DIRECTION_ANGLE,
    DIRECTION_VECTORS,
    NUM_DIRECTIONS,
    EntityObservation,
    angle_between,
    nearest_direction,
    rotate_xy,
)
from jaxworld.learned.entities.motion import (
    COAST,
    FACE_PLAYER,
    FIRST_DIRECTION,
    KEEP_YAW,
    MAX_REST_TICKS,
    STAY,
    STRIDE_SCALE,
    LearnedEntities,
)
from jaxworld.learned.entities.sampling import TeacherForcing
from jaxworld.train.supervised.data import Dataset, sample_batches
from jaxworld.train.supervised.entities.dataset import (
    Candidates,
    EntityModelSettings,
    Examples,
    recorded_kinds,
    sample_examples,
    sampling_priority,
    weighted_losses,
)
from jaxworld.train.supervised.entities.episode import Episode
from jaxworld.train.supervised.model import BatchMetrics

_POSITION_TOLERANCE = 0.05  # units
_ANGLE_TOLERANCE = 1e-3  # radians
_FLOOR_TOLERANCE = 0.5  # units above the floor within which a step has landed
_OVERSAMPLING = 3.0  # of the examples in which an entity steps, turns or changes its pose


class EntitiesSettings(EntityModelSettings):
    """The `[model]` table for `name = "entities"`.

    Attributes:
        projectiles: Whether the stage moves the projectiles as well as the actors.
    """

    projectiles: bool = True


class EntitiesModel:
    """Trains `LearnedEntities` with teacher forcing. It implements `Model`."""

    Settings = EntitiesSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "neighbours": 3, "probes": [8, 10, 12, 16], "examples": 500_000},
        "full": {"width": 384, "depth": 4, "neighbours": 8, "probes": [4, 8, 10, 12, 16, 24], "examples": 20_000_000},
    }

    def __init__(self, settings: EntitiesSettings, data: Dataset) -> None:
        self._settings = settings
        self._data = data
        binding = Binding(recorded_kinds(data))
        self._stage = LearnedEntities({}, binding=binding, projectiles=settings.projectiles, **settings.stage_fields)
        self._examples = functools.cache(self._load_examples)
        self._examples(data)  # reports a fault in the recordings before the run starts

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Examples]:
        """Yields batches from the examples that are kept in memory."""
        return sample_batches(self._examples(data), batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights."""
        example = jax.tree.map(lambda column: jnp.asarray(column[0]), self._examples(self._data))
        teacher = TeacherForcing(example.targets)
        return self._stage.network.init(key, example.observation, example.inputs, teacher)["params"]

    def loss(self, weights: Any, batch: Examples, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the cross-entropy of every choice plus the error of the stride, and each of those as a metric."""

        def example_losses(example: Examples) -> dict[str, Array]:
            teacher = TeacherForcing(example.targets)
            action: Any = self._stage.network.apply({"params": weights}, example.observation, example.inputs, teacher)
            # An L1 loss learns the median stride, which pushes and slides do not sway.
            error = jnp.sum(abs(action.stride - example.targets["stride"]))
            return teacher.losses | {"stride": (example.targets["step"] >= FIRST_DIRECTION) * error / STRIDE_SCALE}

        metrics = weighted_losses(jax.vmap(example_losses)(batch), batch.weight)
        return jnp.sum(jnp.array(list(metrics.values()))), metrics

    def export(self, weights: Any) -> LearnedEntities:
        """Returns the stage, which is not yet bound to a world."""
        return self._stage.replace(weights=weights)

    def _load_examples(self, data: Dataset) -> Examples:
        count = self._settings.examples if data is self._data else self._settings.held_out_examples
        return sample_examples(data, self._settings, self._stage.binding, [(self._candidates, count)])[0]

    def _candidates(self, episode: Episode) -> Candidates:
        stage = self._stage.replace(slots=self._stage.num_slots(episode.world))
        entities = episode.entity_features(stage.slots)
        is_projectile = episode.pools == Pool.PROJECTILES
        next_pose = episode.pose[1:]

        # Classify each move. Only a projectile in flight coasts, and any other move is a step.
        move = np.diff(episode["position"], axis=0)
        length = np.hypot(move[..., 0], move[..., 1])
        drift = abs(move[:, is_projectile] - episode["velocity"][:-1, is_projectile]).max(axis=2)
        coasts = np.zeros_like(episode.survives)
        coasts[:, is_projectile] = (drift < _POSITION_TOLERANCE) & (next_pose[:, is_projectile] < DEAD_POSE)
        walks = episode.survives & ~coasts & (length > _POSITION_TOLERANCE)
        direction = nearest_direction(np.arctan2(move[..., 1], move[..., 0]))

        # A flying monster that is blocked rises or sinks. That is a step too, which keeps the last direction.
        floats = episode.survives & ~walks & (episode.pools == Pool.ACTORS) & (abs(move[..., 2]) > _FLOOR_TOLERANCE)
        last_walk = episode.last_event_row(walks)
        has_walked = last_walk > episode.last_event_row(episode.spawned)
        facing = nearest_direction(episode["yaw"][:-1])
        kept = np.where(has_walked, np.take_along_axis(direction, last_walk - 1, axis=0), facing)
        direction = np.where(floats, kept, direction)
        steps = walks | floats
        turns = angle_between(episode["yaw"][1:], episode["yaw"][:-1]) > _ANGLE_TOLERANCE

        # Rebuild the stage's memory: the time since each entity's last step, and the direction of that step.
        last_step = episode.last_event_row(steps)
        has_stepped = last_step > episode.last_event_row(episode.spawned)
        rest_ticks = np.minimum(np.arange(episode.ticks)[:, None] - last_step, MAX_REST_TICKS)
        rest_ticks = np.where(has_stepped, rest_ticks, MAX_REST_TICKS)
        last_direction = np.take_along_axis(direction, last_step - 1, axis=0)
        heading = np.where(rest_ticks < MAX_REST_TICKS, last_direction, facing)

        def label(tick: np.ndarray, slot: np.ndarray, observation: EntityObservation) -> tuple[Any, dict[str, Any]]:
            before = (tick, slot)
            after = (tick + 1, slot)

            def choice_for(compass_point: np.ndarray) -> np.ndarray:
                return FIRST_DIRECTION + (compass_point - heading[before]) % NUM_DIRECTIONS

            step = np.select([coasts[before], steps[before]], [COAST, choice_for(direction[before])], STAY)

            yaw = episode["yaw"][after]
            compass_error = angle_between(yaw, nearest_direction(yaw) * DIRECTION_ANGLE)
            faces_player = angle_between(yaw, observation.player_bearing) < compass_error
            turn = np.select(
                [~turns[before], faces_player], [KEEP_YAW, FACE_PLAYER], choice_for(nearest_direction(yaw))
            )

            lands = episode["position"][after][:, 2] < episode["floor"][after] + _FLOOR_TOLERANCE
            cos, sin = DIRECTION_VECTORS[direction[before]].T
            stride = rotate_xy(move[before], cos, -sin)
            stride[lands, 2] = 0

            choices = {"pose": next_pose[before], "step": step, "turn": turn, "lands": lands}
            targets = {name: choice.astype(np.int32) for name, choice in choices.items()}
            return rest_ticks[before].astype(np.int32), targets | {"stride": stride}

        # Deaths belong to the events stage, and a very long move is a teleport.
        is_usable = episode.survives & (is_projectile | (next_pose < DEAD_POSE)) & (length < 2 * MAX_SPEED)
        is_usable &= episode.has_pose
        priority = sampling_priority(episode, entities, stage.entity_mask(episode.world, entities))
        is_eventful = steps | turns | (next_pose != episode.pose[:-1])
        return Candidates(
            priority=priority * is_usable[:, : stage.slots],
            oversampling=np.where(is_eventful[:, : stage.slots], _OVERSAMPLING, 1),
            label=label,
            entities=entities,
            direction=heading,
        )
