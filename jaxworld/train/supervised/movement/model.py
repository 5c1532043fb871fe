"""Fits the learned movement: its linear part in closed form, and its networks by gradient descent."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.learned.movement.features import DIRECTIONS, Points
from jaxworld.learned.movement.networks import FARTHEST_BACK, IMPOSSIBLE, ContactNetwork, FallNetwork
from jaxworld.learned.movement.stage import LearnedMovement, is_borne
from jaxworld.ops.masks import tree_where
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.movement.dataset import Steps, read_steps
from jaxworld.worlds.spec import Table

_FINEST, _SHARPNESS = 0.02, 2.0  # an outcome's likelihood falls as (error + _FINEST) ** -_SHARPNESS
_LEAST_CHANCE = 1e-3
_CONTACT, _TOUCH, _IMPACT = 0.01, 0.5, 1.0  # units: an error that is none, a gap that is none, and a move cut short
_FITTED_ROWS, _REWEIGHTINGS = 50_000, 25


class MovementSettings(Table):
    width: Annotated[int, Field(ge=2, le=4096)]
    depth: Annotated[int, Field(ge=1, le=16)]
    ticks: Annotated[int, Field(ge=1, le=2**26)]  # the most that are read; each takes 0.7 kB
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.2  # the share of touches that are shown as overlaps


class MovementModel:
    Settings = MovementSettings
    presets: ClassVar = {
        "small": {"width": 128, "depth": 2, "ticks": 500_000},
        "full": {"width": 512, "depth": 6, "ticks": 20_000_000},
    }

    def __init__(self, settings: MovementSettings, data: Data) -> None:
        self.settings, self._data, self._steps = settings, data, read_steps(data, settings.ticks)
        self._linear = LearnedMovement(*_linear_fit(self._steps), {}, settings.width, settings.depth)

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Steps]:
        steps = self._steps if data is self._data else read_steps(data, min(self.settings.ticks, _FITTED_ROWS))
        shares = np.cumsum(_by_blocks(_interest, steps), dtype=np.float64)
        for number in itertools.count(start):
            picks = np.searchsorted(shares, np.random.default_rng([seed, number]).uniform(0, shares[-1], batch))
            yield jax.tree.map(lambda column: column[picks], steps)  # noqa: B023

    def init(self, key: PRNGKeyArray) -> dict[str, Any]:
        stride, heights, _, _ = jax.tree.map(lambda column: jnp.asarray(column[:1]), self._steps)
        given = Points.of(stride.scan, stride.radius), stride.velocity, stride.radius, heights.jump
        contacts = ContactNetwork(self.settings.width, self.settings.depth).init(key, *given)
        falls = FallNetwork(self.settings.width // 2).init(jax.random.fold_in(key, 1), heights)
        return {"contacts": contacts["params"], "falls": falls["params"]}

    def loss(self, weights: dict[str, Any], batch: Steps, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        stage = self.product(weights)
        contacts, figures = self._contact_loss(stage, batch, key)
        falls = stage.falls(batch.heights)
        errors = jnp.abs(falls.change - batch.move[:, 2:]) + jnp.abs(falls.rise - batch.velocity[:, 2:])
        fits = jnp.abs(falls.change - batch.move[:, 2:]) + jnp.abs(batch.velocity[:, 2:]) < _CONTACT
        label = jnp.where(fits[:, 0], 0, jnp.where(fits[:, 2], 2, 1))
        chosen = jax.nn.one_hot(label, 3)
        fall = jnp.mean(jnp.sum(chosen * (jnp.log1p(errors) - jax.nn.log_softmax(falls.logits)), axis=1))
        return contacts + fall, figures | {"fall_loss": fall}

    def product(self, weights: dict[str, Any]) -> LearnedMovement:
        return jax.tree.map(jnp.asarray, self._linear).replace(weights=weights)

    def _contact_loss(self, stage: LearnedMovement, batch: Steps, key: PRNGKeyArray) -> tuple[Array, Figures]:
        stride = batch.stride
        points, move = _overlapping(batch, stage.intent(stride), self.settings.overlap, key)
        kept = jnp.maximum(stage.retention[is_borne(batch.heights).astype(int)], _CONTACT)
        wanted = {"move": move, "velocity": batch.velocity[:, :2] / kept[:, None]}
        total, figures = jnp.zeros(()), {}
        for (name, truth), choice in zip(wanted.items(), stage.outcomes(stride, points), strict=True):
            costs = _SHARPNESS * jnp.log1p(jnp.abs(choice.values - truth.T[..., None]).sum(axis=0) / _FINEST)
            # An option that the network has given up on is still taught where it fits, or it would stay unused.
            hopes = jnp.logaddexp(choice.chances, np.log(_LEAST_CHANCE))
            credit = jax.nn.softmax(jnp.where(choice.chances > IMPOSSIBLE / 10, hopes, -jnp.inf) - costs)
            total += jnp.mean(jnp.sum(jax.lax.stop_gradient(credit) * (costs - choice.chances), axis=1))
            figures[f"{name}_error"] = jnp.abs(choice.likeliest - truth).sum(axis=1).mean()
        return total, figures


def _overlapping(
    batch: Steps, intent: Float[Array, "n 2"], share: float, key: PRNGKeyArray
) -> tuple[Points, Float[Array, "n 2"]]:
    """The points, with some bodies pushed into what they touch or run into, and moves that go part of the way back.

    A game never shows an overlap, and a model that had not seen one would let its small errors add up to a crossing.
    """
    points, move = Points.of(batch.stride.scan, batch.stride.radius), batch.move[:, :2]
    radius = batch.stride.radius[:, None]
    chance, size, picks = jnp.split(jax.random.uniform(key, (len(move), 4)), [1, 2], axis=1)
    is_apart = points.nearest(0 * radius, 0 * radius) > radius + _TOUCH
    arrives = is_apart & (jnp.abs(intent - move).sum(axis=1, keepdims=True) > _IMPACT)
    x, y = points.x - arrives * move[:, :1], points.y - arrives * move[:, 1:]
    touches = jnp.maximum(jnp.abs(x), jnp.abs(y)) < radius + _TOUCH
    counts = jnp.cumsum(touches, axis=1)
    rays = jnp.argmax(counts[:, None] > (picks * counts[:, -1:])[..., None], axis=2)
    normal_x, normal_y = (jnp.take_along_axis(part, rays, 1).mean(1)[:, None] for part in points[2:4])
    depth = radius * size**3 + arrives * 2 * _TOUCH
    pushed = points._replace(x=x + depth * normal_x, y=y + depth * normal_y)
    overlap, way_out = pushed.way_out(radius)
    back = move * ~arrives + jnp.minimum(overlap, FARTHEST_BACK) * way_out
    return tree_where((chance[:, 0] < share) & touches.any(axis=1), (pushed, back), (points, move))


def _by_blocks(measure: Callable[[Steps], np.ndarray], steps: Steps) -> np.ndarray:
    """Over all ticks at once, a measure's temporaries would outweigh the ticks."""
    blocks = (np.s_[start : start + _FITTED_ROWS] for start in range(0, len(steps.move), _FITTED_ROWS))
    return np.concatenate([measure(jax.tree.map(operator.itemgetter(block), steps)) for block in blocks])


def _in_the_open(steps: Steps) -> Bool[np.ndarray, " n"]:
    """Nothing is within a tick's reach."""
    stride = steps.stride
    room = (stride.scan.distance * np.abs(DIRECTIONS).max(axis=1).astype(np.float32)).min(axis=1) - stride.radius
    return np.asarray(room > np.abs(stride.velocity).max(axis=1) + 3)


def _interest(steps: Steps) -> Float[np.ndarray, " n"]:
    """How often a tick is drawn, by what the body sees and not by what came of it. Most are plain and alike."""
    (distance, facing, _), velocity, radius = steps.stride.scan, steps.stride.velocity, steps.stride.radius
    x, y = (np.abs(distance * DIRECTIONS[:, axis].astype(np.float32) - velocity[:, [axis]]) for axis in range(2))
    near = np.maximum(x, y) < radius[:, None] + 2
    bends = np.where(near, facing, -9).max(axis=1) - np.where(near, facing, 9).min(axis=1) > 0.01
    slants, speed = (near & (np.abs(np.sin(2 * facing)) > 0.01)).any(axis=1), np.abs(velocity).max(axis=1)
    contact = (1 + 2 * (bends | slants)) * (1 + (speed / 7) ** 3).clip(max=12)
    rises = (steps.move[:, 2] != 0) | (steps.velocity[:, 2] != 0)
    return np.where(near.any(axis=1), contact, np.where(rises, 0.6, 0.2))


def _linear_fit(steps: Steps) -> tuple[Any, Any]:
    """The thrust of each key and the retention, by least absolute deviations, which contacts do not sway."""
    in_the_open = _by_blocks(_in_the_open, steps)
    free = np.flatnonzero(in_the_open | ~in_the_open.any())
    steps = jax.tree.map(lambda column: column[free[:: -(-len(free) // _FITTED_ROWS)]], steps)
    keys, move = steps.stride.keys.swapaxes(1, 2), steps.move[:, :2]
    thrust = _least_deviations(keys.reshape(move.size, -1), (move - steps.stride.velocity).ravel(), 0.0)
    borne = np.asarray(is_borne(steps.heights))[:, None]
    cases = np.stack([(move * ~borne).ravel(), (move * borne).ravel()], axis=1)
    return thrust, _least_deviations(cases, steps.velocity[:, :2].ravel(), 1.0)


def _least_deviations(inputs: Any, outputs: Any, unseen: float) -> Float[np.ndarray, " inputs"]:
    """A coefficient whose input is always zero becomes `unseen`."""
    inputs, weights = inputs.astype(np.float64), np.ones(len(outputs))
    for _ in range(_REWEIGHTINGS):
        fit = np.linalg.lstsq(inputs.T @ (inputs * weights[:, None]), inputs.T @ (outputs * weights))[0]
        weights = 1 / np.maximum(np.abs(inputs @ fit - outputs), 1e-4)
    return np.where(inputs.any(axis=0), fit, unseen).astype(np.float32)
