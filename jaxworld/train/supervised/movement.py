"""Fits the learned movement: its linear part in closed form, and its networks by gradient descent."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.learned.contacts import ContactNetwork, Surfaces
from jaxworld.learned.falling import FallNetwork
from jaxworld.learned.movement import LearnedMovement, is_borne
from jaxworld.learned.surroundings import DIRECTIONS
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.strides import Steps, read_steps
from jaxworld.worlds.spec import Table

_FINEST, _SHARPNESS = 0.03, 2.0  # an outcome's likelihood falls as (error + _FINEST) ** -_SHARPNESS
_VELOCITY_WEIGHT = 3.0  # an error in velocity goes on adding to that in position
_CONTACT, _TOUCH = 0.01, 0.25  # units: a move that differs from the free one, and a gap that is none
_OVERLAPS = (0.003, 8.0)  # units, the least and the greatest
_FITTED_ROWS, _REWEIGHTINGS = 50_000, 25


class MovementSettings(Table):
    width: Annotated[int, Field(ge=1, le=4096)]
    depth: Annotated[int, Field(ge=1, le=16)]
    ticks: Annotated[int, Field(ge=1, le=2**26)]  # the most that are read; each takes 0.7 kB
    overlap: Annotated[float, Field(ge=0, le=1)] = 0.25  # the share of touches that are shown as overlaps


class MovementModel:
    Settings = MovementSettings
    presets: ClassVar = {
        "small": {"width": 32, "depth": 2, "ticks": 500_000},
        "full": {"width": 256, "depth": 4, "ticks": 20_000_000},
    }

    def __init__(self, settings: MovementSettings, data: Data) -> None:
        self.settings, self._data, self._steps = settings, data, read_steps(data, settings.ticks)
        self._linear = LearnedMovement(*_linear_fit(self._steps), {}, settings.width, settings.depth)

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Steps]:
        steps = self._steps if data is self._data else read_steps(data, min(self.settings.ticks, _FITTED_ROWS))
        shares = np.cumsum(_interest(steps), dtype=np.float64)
        for number in itertools.count(start):
            picks = np.searchsorted(shares, np.random.default_rng([seed, number]).uniform(0, shares[-1], batch))
            yield jax.tree.map(lambda column: column[picks], steps)  # noqa: B023

    def init(self, key: PRNGKeyArray) -> dict[str, Any]:
        stride, heights, _, _ = jax.tree.map(lambda column: jnp.asarray(column[:1]), self._steps)
        given = Surfaces.of(stride.scan, stride.radius), stride.velocity, stride.radius, heights.jump
        contacts = ContactNetwork(self.settings.width, self.settings.depth).init(key, *given)
        falls = FallNetwork(2 * self.settings.width).init(jax.random.fold_in(key, 1), heights)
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
        stride, move = batch.stride, batch.move[:, :2]
        blocked = jnp.abs(move - stage.intent(stride)).sum(axis=1) > _CONTACT
        surfaces, back = _overlapping(
            Surfaces.of(stride.scan, stride.radius), stride.radius, self.settings.overlap, key
        )
        kept = jnp.maximum(stage.retention[is_borne(batch.heights).astype(int)], _CONTACT)
        wanted = jnp.concatenate([move + back * blocked[:, None], batch.velocity[:, :2] / kept[:, None]], axis=1)
        outcomes = stage.outcomes(stride, surfaces)

        def error_of(misses: Float[Array, "4 *n"]) -> Float[Array, "*n"]:
            return jnp.abs(misses[:2]).sum(axis=0) + _VELOCITY_WEIGHT * jnp.abs(misses[2:]).sum(axis=0)

        errors = error_of(outcomes.values - wanted.T[..., None])
        scores = outcomes.log_probabilities - _SHARPNESS * jnp.log1p(errors / _FINEST)
        error = error_of((outcomes.likeliest - wanted).T)
        figures = {"error": jnp.mean(error), "share_wrong": jnp.mean(error > 1)}
        return -jnp.mean(jax.nn.logsumexp(scores, axis=1)), figures


def _overlapping(
    surfaces: Surfaces, radius: Float[Array, " n"], share: float, key: PRNGKeyArray
) -> tuple[Surfaces, Float[Array, "n 2"]]:
    """Some bodies pushed into a surface that they touch, and the way back, of which a tick need go one unit.

    A game never shows an overlap, and a model that had not seen one would let its small errors add up to a crossing.
    """
    chance, size, pick = jax.random.uniform(key, (3, len(radius)))
    touches = jnp.maximum(jnp.abs(surfaces.x), jnp.abs(surfaces.y)) < radius[:, None] + _TOUCH
    counts = jnp.cumsum(touches, axis=1)
    ray = jnp.argmax(counts > (pick * counts[:, -1])[:, None], axis=1)[:, None]
    normal_x, normal_y = (jnp.take_along_axis(part, ray, axis=1) for part in (surfaces.normal_x, surfaces.normal_y))
    depth = (_OVERLAPS[0] * (_OVERLAPS[1] / _OVERLAPS[0]) ** size * (chance < share) * touches.any(axis=1))[:, None]
    pushed = surfaces._replace(x=surfaces.x + depth * normal_x, y=surfaces.y + depth * normal_y)
    return pushed, jnp.minimum(depth, 1) * jnp.concatenate([normal_x, normal_y], axis=1)


def _in_the_open(steps: Steps) -> Bool[np.ndarray, " n"]:
    """Nothing is within a tick's reach."""
    stride = steps.stride
    room = (stride.scan.distance * np.abs(DIRECTIONS).max(axis=1).astype(np.float32)).min(axis=1) - stride.radius
    return np.asarray(room > np.abs(stride.velocity).max(axis=1) + 3)


def _interest(steps: Steps) -> Float[np.ndarray, " n"]:
    """How often a tick is drawn. Those on level ground in the open are all alike."""
    rises = (steps.move[:, 2] != 0) | (steps.velocity[:, 2] != 0)
    return np.where(_in_the_open(steps), np.where(rises, 0.3, 0.1), 1.0)


def _linear_fit(steps: Steps) -> tuple[Any, Any]:
    """The thrust of each key and the retention, by least absolute deviations, which contacts do not sway."""
    free = np.flatnonzero(_in_the_open(steps) if _in_the_open(steps).any() else np.ones(len(steps.move), bool))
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
