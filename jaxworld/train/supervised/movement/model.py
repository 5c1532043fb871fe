"""Trains `LearnedMovement`: its thrust and drag by linear regression, and its networks by gradient descent."""

import itertools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.learned.movement.features import RAY_DIRECTIONS
from jaxworld.learned.movement.networks import (
    AIRBORNE,
    AT_CEILING,
    MASKED_LOGIT,
    MAX_PUSHBACK,
    NUM_VERTICAL_MODES,
    ON_FLOOR,
    Candidates,
    ContactNetwork,
    FallNetwork,
)
from jaxworld.learned.movement.planes import HitPoints
from jaxworld.learned.movement.stage import LearnedMovement, has_ground_friction
from jaxworld.ops.masks import tree_where
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.movement.dataset import Transitions, load_transitions

# A candidate's likelihood falls with its error as (error + _ERROR_SCALE) ** -_ERROR_EXPONENT.
_ERROR_SCALE = 0.02  # units
_ERROR_EXPONENT = 2.0
_MIN_PRIOR = 1e-3  # added to each candidate's probability when the responsibilities are computed
_MIN_RETENTION = 0.01  # guards the division that takes the drag out of a recorded velocity

_MATCH_TOLERANCE = 0.01  # units of error within which a vertical candidate matches the recording
_TOUCH_DISTANCE = 0.5  # units of gap within which a body touches a surface
_MIN_IMPACT = 1.0  # units by which a move must be cut short to count as an impact

_BLOCK_SIZE = 50_000  # the most ticks in the linear fit, in the held-out set, and in one block of a NumPy computation
_IRLS_ITERATIONS = 25

Batch = tuple[Transitions, LearnedMovement]


class MovementSettings(ModelSettings):
    """The `[model]` table for `name = "movement"`.

    Attributes:
        width: The width of the contact network.
        depth: The number of its residual blocks.
        ticks: The most ticks to read. Each takes 0.7 kB of memory.
        overlap: The fraction of contacts that augmentation turns into overlaps.
    """

    width: Annotated[int, Field(ge=2, le=4096)]
    depth: Annotated[int, Field(ge=1, le=16)]
    ticks: Annotated[int, Field(ge=1, le=2**26)]
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.2


class MovementModel:
    """Trains `LearnedMovement`. It implements `Model`."""

    Settings = MovementSettings
    presets: ClassVar = {
        "small": {"width": 128, "depth": 2, "ticks": 500_000},
        "full": {"width": 512, "depth": 6, "ticks": 20_000_000},
    }

    def __init__(self, settings: MovementSettings, data: Dataset) -> None:
        self.settings = settings
        self._data = data
        self._transitions = load_transitions(data, settings.ticks)
        thrust, retention = _fit_thrust_and_retention(self._transitions)
        never_jumped = not self._transitions.vertical.jump.any()
        self._stage = LearnedMovement(thrust, retention, {}, settings.width, settings.depth, never_jumped=never_jumped)

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Batch]:
        """Yields batches that favour the ticks near walls.

        Each comes with the stage's fitted thrust and drag. As constants of the loss, they would make every run compile.
        """
        if data is self._data:
            transitions = self._transitions
        else:
            transitions = load_transitions(data, min(self.settings.ticks, _BLOCK_SIZE))
        cumulative = np.cumsum(_map_blocks(_sampling_weights, transitions), dtype=np.float64)
        for step in itertools.count(start):
            uniform = np.random.default_rng([seed, step]).uniform(0, cumulative[-1], batch_size)
            yield take_rows(transitions, np.searchsorted(cumulative, uniform)), self._stage

    def init(self, key: PRNGKeyArray) -> dict[str, Any]:
        """Returns the initial weights of both networks."""
        horizontal, vertical, _, _ = jax.tree.map(lambda column: jnp.asarray(column[:1]), self._transitions)
        points = HitPoints.from_scan(horizontal.scan, horizontal.radius)
        contact_network = ContactNetwork(self.settings.width, self.settings.depth)
        contacts = contact_network.init(key, points, horizontal.velocity, horizontal.radius, jnp.zeros(1, bool))
        falls = FallNetwork(self.settings.width // 2).init(jax.random.fold_in(key, 1), vertical)
        return {"contacts": contacts["params"], "falls": falls["params"]}

    def loss(self, weights: dict[str, Any], batch: Batch, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the sum of the horizontal and the vertical loss."""
        transitions, stage = batch
        stage = stage.replace(weights=weights)
        horizontal_loss, metrics = self._horizontal_loss(stage, transitions, key)
        vertical_loss = _vertical_loss(stage, transitions)
        return horizontal_loss + vertical_loss, metrics | {"fall_loss": vertical_loss}

    def export(self, weights: dict[str, Any]) -> LearnedMovement:
        """Returns the stage, which is not yet bound to a world."""
        return jax.tree.map(jnp.asarray, self._stage).replace(weights=weights)

    def _horizontal_loss(
        self, stage: LearnedMovement, batch: Transitions, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], BatchMetrics]:
        points, target_move = _augment_with_overlaps(
            batch, stage.free_move(batch.horizontal), self.settings.overlap, key
        )
        retention = jnp.maximum(stage.retention[has_ground_friction(batch.vertical).astype(int)], _MIN_RETENTION)
        target_velocity = batch.velocity[:, :2] / retention[:, None]
        prediction = stage.predict_horizontal(batch.horizontal, points)
        loss = _mixture_loss(prediction.move, target_move) + _mixture_loss(prediction.velocity, target_velocity)
        metrics = {
            "move_error": jnp.abs(prediction.move.mode - target_move).sum(axis=1).mean(),
            "velocity_error": jnp.abs(prediction.velocity.mode - target_velocity).sum(axis=1).mean(),
        }
        return loss, metrics


def _mixture_loss(candidates: Candidates, target: Float[Array, "n 2"]) -> Float[Array, ""]:
    """Returns the loss of expectation maximisation: each candidate's own loss, weighted by its responsibility."""
    errors = jnp.abs(candidates.vectors - target.T[..., None]).sum(axis=0)
    costs = _ERROR_EXPONENT * jnp.log1p(errors / _ERROR_SCALE)
    # A candidate that the network has given up on is still trained where it fits, or it would stay unused.
    log_priors = jnp.logaddexp(candidates.log_probs, np.log(_MIN_PRIOR))
    is_valid = candidates.log_probs > MASKED_LOGIT / 10
    responsibilities = jax.lax.stop_gradient(jax.nn.softmax(jnp.where(is_valid, log_priors, -jnp.inf) - costs))
    return jnp.mean(jnp.sum(responsibilities * (costs - candidates.log_probs), axis=1))


def _vertical_loss(stage: LearnedMovement, batch: Transitions) -> Float[Array, ""]:
    """Returns the cross-entropy of the vertical mode that matches the recording, plus that mode's error."""
    prediction = stage.predict_vertical(batch.vertical)
    target_velocity = batch.velocity[:, 2:]
    move_errors = jnp.abs(prediction.change - batch.move[:, 2:])
    errors = move_errors + jnp.abs(prediction.rise - target_velocity)
    stops_there = move_errors + jnp.abs(target_velocity) < _MATCH_TOLERANCE
    label = jnp.where(stops_there[:, ON_FLOOR], ON_FLOOR, jnp.where(stops_there[:, AT_CEILING], AT_CEILING, AIRBORNE))
    losses = jnp.log1p(errors) - jax.nn.log_softmax(prediction.logits)
    return jnp.mean(jnp.sum(jax.nn.one_hot(label, NUM_VERTICAL_MODES) * losses, axis=1))


def _augment_with_overlaps(
    batch: Transitions, free_move: Float[Array, "n 2"], probability: float, key: PRNGKeyArray
) -> tuple[HitPoints, Float[Array, "n 2"]]:
    """Pushes some bodies into a surface that they touch or hit, and sets their target moves to lead back out.

    A game never shows an overlap. A model that had not seen one would let its small errors add up until it passed
    through a wall.

    Returns:
        The hit points and the target move of every example.
    """
    points = HitPoints.from_scan(batch.horizontal.scan, batch.horizontal.radius)
    move = batch.move[:, :2]
    radius = batch.horizontal.radius[:, None]
    coin, depth_sample, ray_samples = jnp.split(jax.random.uniform(key, (len(move), 4)), [1, 2], axis=1)

    # A body that only hits a surface during this tick is first moved to where it ends up.
    is_clear = points.distance_from(0 * radius, 0 * radius) > radius + _TOUCH_DISTANCE
    has_impact = is_clear & (jnp.abs(free_move - move).sum(axis=1, keepdims=True) > _MIN_IMPACT)
    x = points.x - has_impact * move[:, :1]
    y = points.y - has_impact * move[:, 1:]

    # The push is against the mean normal of two random points that the body touches, and is mostly shallow.
    touches = jnp.maximum(jnp.abs(x), jnp.abs(y)) < radius + _TOUCH_DISTANCE
    counts = jnp.cumsum(touches, axis=1)
    rays = jnp.argmax(counts[:, None] > (ray_samples * counts[:, -1:])[..., None], axis=2)
    normal_x = jnp.take_along_axis(points.normal_x, rays, 1).mean(1)[:, None]
    normal_y = jnp.take_along_axis(points.normal_y, rays, 1).mean(1)[:, None]
    depth = radius * depth_sample**3 + has_impact * 2 * _TOUCH_DISTANCE
    pushed_points = points._replace(x=x + depth * normal_x, y=y + depth * normal_y)

    overlap, normal = pushed_points.penetration(radius)
    pushed_move = move * ~has_impact + jnp.minimum(overlap, MAX_PUSHBACK) * normal
    is_augmented = (coin[:, 0] < probability) & touches.any(axis=1)
    return tree_where(is_augmented, (pushed_points, pushed_move), (points, move))


def _map_blocks(function: Callable[[Transitions], np.ndarray], transitions: Transitions) -> np.ndarray:
    """Applies a function to one block of ticks at a time. Otherwise its temporaries would outweigh the dataset."""
    starts = range(0, len(transitions.move), _BLOCK_SIZE)
    return np.concatenate([function(take_rows(transitions, slice(start, start + _BLOCK_SIZE))) for start in starts])


def _is_in_the_open(transitions: Transitions) -> Bool[np.ndarray, " n"]:
    """Marks the ticks in which the body cannot reach any surface."""
    inputs = transitions.horizontal
    chebyshev_distance = inputs.scan.distance * np.abs(RAY_DIRECTIONS).max(axis=1).astype(np.float32)
    clearance = chebyshev_distance.min(axis=1) - inputs.radius
    return np.asarray(clearance > np.abs(inputs.velocity).max(axis=1) + 3)


def _sampling_weights(transitions: Transitions) -> Float[np.ndarray, " n"]:
    """Returns how often to sample each tick. Most are plain and alike, so fast or oblique contacts are favoured.

    The weight of a contact depends on what the body senses and not on the result, so it does not bias the prediction.
    """
    distance, normal_angle, _ = transitions.horizontal.scan
    velocity = transitions.horizontal.velocity
    dx = np.abs(distance * RAY_DIRECTIONS[:, 0].astype(np.float32) - velocity[:, :1])
    dy = np.abs(distance * RAY_DIRECTIONS[:, 1].astype(np.float32) - velocity[:, 1:])
    # The points that the body is about to hit
    is_near = np.maximum(dx, dy) < transitions.horizontal.radius[:, None] + 2

    # 9 is beyond any angle.
    angle_range = np.where(is_near, normal_angle, -9).max(axis=1) - np.where(is_near, normal_angle, 9).min(axis=1)
    is_corner = angle_range > 0.01
    is_oblique = (is_near & (np.abs(np.sin(2 * normal_angle)) > 0.01)).any(axis=1)
    speed = np.abs(velocity).max(axis=1)
    contact_weight = (1 + 2 * (is_corner | is_oblique)) * (1 + (speed / 7) ** 3).clip(max=12)
    moves_vertically = (transitions.move[:, 2] != 0) | (transitions.velocity[:, 2] != 0)
    return np.where(is_near.any(axis=1), contact_weight, np.where(moves_vertically, 0.6, 0.2))


def _fit_thrust_and_retention(transitions: Transitions) -> tuple[Any, Any]:
    """Fits the stage's linear part to the ticks in the open, by an L1 regression that stray contacts do not sway."""
    in_the_open = _map_blocks(_is_in_the_open, transitions)
    rows = np.flatnonzero(in_the_open) if in_the_open.any() else np.arange(len(in_the_open))
    spacing = -(-len(rows) // _BLOCK_SIZE)
    transitions = take_rows(transitions, rows[::spacing])

    # move = velocity + keys @ thrust
    move = transitions.move[:, :2]
    keys = transitions.horizontal.keys.swapaxes(1, 2).reshape(move.size, -1)
    thrust = _l1_regression(keys, (move - transitions.horizontal.velocity).ravel(), default=0.0)

    # next velocity = move * retention, with one retention in the air and another on the ground
    on_ground = np.asarray(has_ground_friction(transitions.vertical))[:, None]
    moves = np.stack([(move * ~on_ground).ravel(), (move * on_ground).ravel()], axis=1)
    retention = _l1_regression(moves, transitions.velocity[:, :2].ravel(), default=1.0)
    return thrust, retention


def _l1_regression(inputs: Any, targets: Any, default: float) -> Float[np.ndarray, " inputs"]:
    """Fits by iteratively reweighted least squares. The coefficient of an input that is always zero is `default`."""
    inputs = inputs.astype(np.float64)
    weights = np.ones(len(targets))
    for _ in range(_IRLS_ITERATIONS):
        coefficients = np.linalg.lstsq(inputs.T @ (inputs * weights[:, None]), inputs.T @ (targets * weights))[0]
        weights = 1 / np.maximum(np.abs(inputs @ coefficients - targets), 1e-4)
    return np.where(inputs.any(axis=0), coefficients, default).astype(np.float32)
