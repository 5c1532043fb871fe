"""Fits the stage for damage, attributes, births, deaths, rewards and endings."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from jaxworld.core.kinds import Pool
from jaxworld.learned.binding import Binding
from jaxworld.learned.entities.event_networks import BIRTH_UNITS, DIES, LIVES, VANISHES, Scene, scene_of, vitals
from jaxworld.learned.entities.events import LearnedEvents
from jaxworld.learned.entities.features import POSES, Percept, angle_between, rotated
from jaxworld.learned.entities.sampling import Teacher
from jaxworld.train.supervised.data import Data, drawn_from
from jaxworld.train.supervised.entities.dataset import (
    ENTITY,
    Candidates,
    History,
    SubjectSettings,
    gather,
    histories,
    interest_of,
    known_kinds,
    weighted_means,
)
from jaxworld.train.supervised.model import Figures

_SURVEYED = 128  # episodes of each recording, in which the amounts and the kinds that are born are looked for
_BOOST = 8.0
_SCENE_SHARE = 4  # a batch has one scene for so many entities


class EventsSettings(SubjectSettings):
    attributes: list[str] = Field(default=[], max_length=32)  # that it changes, besides health
    amounts: Annotated[int, Field(ge=2, le=256)]  # how many changes it can choose from, for each
    timeout: Annotated[int, Field(ge=0)] = 0


class EventsModel:
    Settings = EventsSettings
    presets: ClassVar = {
        "small": {"width": 64, "depth": 2, "neighbours": 3, "probes": [], "amounts": 16, "examples": 400_000},
        "full": {"width": 384, "depth": 4, "neighbours": 8, "probes": [], "amounts": 64, "examples": 20_000_000},
    }

    def __init__(self, settings: EventsSettings, data: Data) -> None:
        self._settings, self._data = settings, data
        binding = Binding(known_kinds(data), tuple(settings.attributes))
        self._quantities = [ENTITY + "health", *(f"{ENTITY}attributes/{name}" for name in binding.attributes)]
        data.require([*self._quantities, "reward"])
        changes, offspring = [], set()
        for _, history in histories(data, settings.wind_up, binding.attributes, _SURVEYED):
            changes.append([change[history.survives & (change != 0)] for change in self._changes(history)])
            tick, slot, _ = history.births
            offspring |= {history.world.kinds.names[kind] for kind in history["kind"][tick + 1, slot]}
        self._amounts = np.array(
            [_typical(np.concatenate(seen), settings.amounts) for seen in zip(*changes, strict=True)]
        )
        fields: dict[str, Any] = settings.stage_fields | {
            "amounts": jnp.asarray(self._amounts),
            "timeout": jnp.float32(settings.timeout),
        }
        self._stage = LearnedEvents({}, binding=binding, offspring=tuple(sorted(offspring)), **fields)
        self._tables = functools.cache(self._gather)
        self._tables(data)

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Any]:
        fates, scenes = self._tables(data)
        return zip(
            drawn_from(fates, batch, seed, start),
            drawn_from(scenes, -(-batch // _SCENE_SHARE), seed, start),
            strict=True,
        )

    def init(self, key: PRNGKeyArray) -> Any:
        fate, scene = jax.tree.map(lambda column: jnp.asarray(column[0]), self._tables(self._data))
        (own, answers), (given, outcome), (fates, scenes) = fate["details"], scene["details"], self._stage.networks
        return {
            "fates": fates.init(key, fate["percept"], own, Teacher(answers))["params"],
            "scene": scenes.init(key, given, Teacher(outcome), method="whole")["params"],
        }

    def loss(self, weights: Any, batch: Any, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        def fate_losses(percept: Percept, own: Array, answers: dict[str, Array]) -> dict[str, Array]:
            self._stage.networks[0].apply({"params": weights["fates"]}, percept, own, teacher := Teacher(answers))
            return teacher.losses

        def scene_losses(scene: Scene, answers: dict[str, Array]) -> dict[str, Array]:
            self._stage.networks[1].apply(
                {"params": weights["scene"]}, scene, teacher := Teacher(answers), method="whole"
            )
            return {f"scene_{name}": loss for name, loss in teacher.losses.items()}

        fates, scenes = batch
        figures = weighted_means(jax.vmap(fate_losses)(fates["percept"], *fates["details"]), fates["weight"])
        figures |= weighted_means(jax.vmap(scene_losses)(*scenes["details"]), scenes["weight"])
        return jnp.sum(jnp.array(list(figures.values()))), figures

    def product(self, weights: Any) -> LearnedEvents:
        return self._stage.replace(weights=weights)

    def _gather(self, data: Data) -> list[Any]:
        count = self._settings.examples if data is self._data else self._settings.held_out_examples
        offers = [(self._offer_fates, count), (self._offer_scenes, count // _SCENE_SHARE + 1)]
        return gather(data, self._settings, self._stage.binding, offers)

    def _changes(self, history: History) -> list[Float[np.ndarray, "ticks slots"]]:
        changes = [np.diff(history.per_slot(name, np.s_[:]), axis=0) * history.survives for name in self._quantities]
        return [*changes, history.per_slot("reward", np.s_[1:])]

    def _newborns(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """For each tick and parent, the slot of its child and that child's number. The last column has no parent."""
        offspring = self._stage.offspring
        numbers = np.array(
            [offspring.index(name) + 1 if name in offspring else 0 for name in history.world.kinds.names]
        )
        (tick, slot, parent), shape = history.births, (history.ticks, len(history.pools) + 1)
        slots, born = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        slots[tick, parent], born[tick, parent] = slot, numbers[history["kind"][tick + 1, slot]]
        return slots, born

    def _offer_fates(self, history: History) -> Candidates:
        stage = self._stage.replace(slots=len(history.pools))
        crowd, changes, (children, born) = history.crowd(stage.slots), self._changes(history), self._newborns(history)
        dies = crowd.alive & (history.pose[1:] == len(POSES) - 1) & (history.pools != Pool.PROJECTILES)
        end = np.select([~history.survives, dies], [VANISHES, DIES], LIVES)

        def details(tick: np.ndarray, slot: np.ndarray, percept: Percept) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            at, child = (tick, slot), (tick + 1, children[tick, slot])
            yaw, own_yaw = history["yaw"][child], crowd.yaw[at]
            aimed = angle_between(yaw, percept.bearing) <= angle_between(yaw, own_yaw) + 1e-3
            offset = history["position"][child] - crowd.position[at]
            birth = _birth(offset, history["velocity"][child], yaw, np.where(aimed, percept.bearing, own_yaw))
            choices = {"end": end[at], "child": born[at], "aimed": aimed} | {
                f"change{number}": abs(change[at][:, None] - amounts[None]).argmin(axis=1)
                for number, (change, amounts) in enumerate(zip(changes, self._amounts, strict=True))
            }
            values, held = (
                np.stack([history.per_slot(name, np.s_[:-1])[at] for name in names], axis=1)
                for names in (self._quantities, ("action/attack", "action/use"))
            )
            answers = {name: choice.astype(np.int32) for name, choice in choices.items()}
            return vitals(values, held), answers | {"birth": birth * (born[at] > 0)[:, None]}

        eventful = (end != LIVES) | (born[:, :-1] > 0) | np.any(changes[:-1], axis=0)
        interest = interest_of(history, crowd, stage.subjects(history.world, crowd))
        return Candidates(crowd, interest, np.where(eventful, _BOOST, 1), None, details)

    def _offer_scenes(self, history: History) -> Candidates:
        world, crowd = history.world, history.crowd(len(history.pools))
        slots, born = (column[:, -1] for column in self._newborns(history))
        lull = np.arange(history.ticks) - history.last_row(born[:, None] > 0)[:, 0]
        ends = history.fields.get("is_terminal", np.zeros(history.ticks + 1, bool))[1:]
        survivors = np.mean(history.pose[1:, : world.players] < len(POSES) - 1, axis=1)

        def details(tick: np.ndarray, *_: Any) -> tuple[Scene, dict[str, np.ndarray]]:
            at, (low, high) = (tick + 1, slots[tick]), history.bounds
            place = history["position"][at].copy()
            place[:, :2] = (2 * (place[:, :2] - low) / (high - low) - 1) * BIRTH_UNITS[:2]
            place[:, 2] -= history["floor"][at]
            birth = _birth(place, history["velocity"][at], history["yaw"][at], np.zeros(len(tick)))
            some = jax.tree.map(lambda field: field[tick], crowd)
            scene = scene_of(self._stage.binding.kinds, world, some, lull[tick].astype(np.int32), survivors[tick])
            answers = {"ends": ends[tick].astype(np.int32), "arrival": born[tick]}
            return scene, answers | {"birth": birth * (born[tick] > 0)[:, None]}

        boost = np.where(ends | (born > 0), _BOOST, 1)[:, None]
        return Candidates(None, np.ones((history.ticks, 1)), boost, None, details)


def _birth(offset: np.ndarray, velocity: np.ndarray, yaw: np.ndarray, frame: np.ndarray) -> Float[np.ndarray, "n 8"]:
    vectors = [rotated(vector, np.cos(frame), -np.sin(frame)) for vector in (offset, velocity)]
    return (np.column_stack([*vectors, np.cos(yaw - frame), np.sin(yaw - frame)]) / BIRTH_UNITS).astype(np.float32)


def _typical(changes: Float[np.ndarray, " n"], count: int) -> Float[np.ndarray, " count"]:
    """0, then every change that was seen, or else evenly spread ones. Any spare places hold 0, and are never right."""
    values = np.unique(changes)
    if len(values) >= count:
        values = np.unique(np.quantile(changes, (np.arange(count - 1) + 0.5) / (count - 1), method="nearest"))
    return np.pad(values, (1, count - 1 - len(values))).astype(np.float32)
