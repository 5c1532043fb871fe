"""Fits the stage that moves everything but the players."""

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
    COMPASS,
    DIRECTIONS,
    POINT,
    POSES,
    Percept,
    angle_between,
    compass_point,
    rotated,
)
from jaxworld.learned.entities.motion import (
    COASTS,
    FACES,
    KEEPS,
    LONGEST_REST,
    PLAIN,
    STAYS,
    STRIDE,
    Deed,
    LearnedEntities,
)
from jaxworld.learned.entities.sampling import Teacher
from jaxworld.train.supervised.data import Data, drawn_from
from jaxworld.train.supervised.entities.dataset import (
    Candidates,
    History,
    SubjectSettings,
    gather,
    interest_of,
    known_kinds,
    weighted_means,
)
from jaxworld.train.supervised.model import Figures

_STILL, _SAME_ANGLE, _LANDED = 0.05, 1e-3, 0.5  # units, radians, units
_BOOST = 3.0


class EntitiesSettings(SubjectSettings):
    projectiles: bool = True  # it moves those too, and not only the actors


class EntitiesModel:
    Settings = EntitiesSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "neighbours": 3, "probes": [8, 10, 12, 16], "examples": 500_000},
        "full": {"width": 384, "depth": 4, "neighbours": 8, "probes": [4, 8, 10, 12, 16, 24], "examples": 20_000_000},
    }

    def __init__(self, settings: EntitiesSettings, data: Data) -> None:
        self._settings, self._data = settings, data
        binding = Binding(known_kinds(data))
        self._stage = LearnedEntities({}, binding=binding, projectiles=settings.projectiles, **settings.stage_fields)
        self._table = functools.cache(self._gather)
        self._table(data)

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Any]:
        return drawn_from(self._table(data), batch, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        first = jax.tree.map(lambda column: jnp.asarray(column[0]), self._table(self._data))
        rested, deed = first["details"]
        return self._stage.network.init(key, first["percept"], rested, Teacher(deed._asdict()))["params"]

    def loss(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        def losses(percept: Percept, rested: Array, deed: Deed) -> dict[str, Array]:
            teacher = Teacher(deed._asdict())
            guess: Any = self._stage.network.apply({"params": weights}, percept, rested, teacher)
            # An absolute error finds the usual stride among the pushes and slides.
            return teacher.losses | {"stride": (deed.step >= PLAIN) * jnp.sum(abs(guess.stride - deed.stride)) / STRIDE}

        figures = weighted_means(jax.vmap(losses)(batch["percept"], *batch["details"]), batch["weight"])
        return jnp.sum(jnp.array(list(figures.values()))), figures

    def product(self, weights: Any) -> LearnedEntities:
        return self._stage.replace(weights=weights)

    def _gather(self, data: Data) -> Any:
        count = self._settings.examples if data is self._data else self._settings.held_out_examples
        return gather(data, self._settings, self._stage.binding, [(self._offer, count)])[0]

    def _offer(self, history: History) -> Candidates:
        stage = self._stage.replace(slots=self._stage.slots_in(history.world))
        crowd, own = history.crowd(stage.slots), np.s_[:, : stage.slots]
        flies, pose = history.pools == Pool.PROJECTILES, history.pose[1:]
        move = np.diff(history["position"], axis=0)
        length = np.hypot(move[..., 0], move[..., 1])
        coasts = np.zeros_like(history.survives)
        coasts[:, flies] = (abs(move[:, flies] - history["velocity"][:-1, flies]).max(axis=2) < _STILL) & (
            pose[:, flies] < len(POSES) - 1
        )
        steps = history.survives & ~coasts & (length > _STILL)
        point = compass_point(np.arctan2(move[..., 1], move[..., 0]))
        last = history.last_row(steps)
        rested = np.arange(history.ticks)[:, None] - last
        rested = np.where(last > history.last_row(history.born), np.minimum(rested, LONGEST_REST), LONGEST_REST)
        heading = np.where(
            rested < LONGEST_REST, np.take_along_axis(point, last - 1, axis=0), compass_point(history["yaw"][:-1])
        )
        turns = angle_between(history["yaw"][1:], history["yaw"][:-1]) > _SAME_ANGLE

        def details(tick: np.ndarray, slot: np.ndarray, percept: Percept) -> tuple[np.ndarray, Deed]:
            at, after = (tick, slot), (tick + 1, slot)
            yaw, (cos, sin) = history["yaw"][after], DIRECTIONS[point[at]].T
            faces = angle_between(yaw, percept.bearing) < angle_between(yaw, compass_point(yaw) * POINT)
            plain = np.select([coasts[at], steps[at]], [COASTS, PLAIN + (point[at] - heading[at]) % COMPASS], STAYS)
            turn = np.select([~turns[at], faces], [KEEPS, FACES], PLAIN + (compass_point(yaw) - heading[at]) % COMPASS)
            lands = history["position"][after][:, 2] < history["floor"][after] + _LANDED
            stride = rotated(move[at], cos, -sin)
            stride[lands, 2] = 0
            choices: Any = (choice.astype(np.int32) for choice in (pose[at], plain, turn, lands))
            return rested[at].astype(np.int32), Deed(*choices, stride)  # type: ignore[call-arg]

        # Deaths belong to the events, and a jump is a teleporter's doing.
        usable = history.survives & (flies | (pose < len(POSES) - 1)) & (length < 2 * MAX_SPEED)
        interest = interest_of(history, crowd, stage.subjects(history.world, crowd)) * usable[own]
        eventful = steps | turns | (pose != history.pose[:-1])
        return Candidates(crowd, interest, np.where(eventful[own], _BOOST, 1), heading, details)
