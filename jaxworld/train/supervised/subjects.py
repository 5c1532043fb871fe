"""What the models of entities and of events share: each example is one entity in one tick."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from jaxworld.core.errors import JaxworldError
from jaxworld.core.kinds import Pool
from jaxworld.core.memory import require_memory, tree_bytes
from jaxworld.core.state import State
from jaxworld.core.trees import in_batches
from jaxworld.core.world import World
from jaxworld.learned.binding import Binding
from jaxworld.learned.percepts import Crowd, Percept, Perception, compass_point, perceive, player_distance
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.histories import NEEDED, History
from jaxworld.train.supervised.model import Figures
from jaxworld.worlds.spec import Table

_SURVEYED = 16  # episodes of each recording, from which the share of examples to keep is judged
_CHUNK = 256
_CLOSE = 80.0  # units from a player
_CLOSE_INTEREST, _IDLE_INTEREST = 8.0, 0.1  # how much likelier such an example is to be kept


class SubjectSettings(Table):
    width: Annotated[int, Field(ge=4, le=2048)]
    depth: Annotated[int, Field(ge=1, le=16)]
    neighbours: Annotated[int, Field(ge=1, le=32)]
    probes: Annotated[list[Annotated[float, Field(gt=0, le=30)]], Field(max_length=8)]
    sight: bool = True
    examples: Annotated[int, Field(ge=1, le=2**28)]  # about so many are kept in memory
    wind_up: Annotated[int, Field(ge=0, le=62)] = 16  # ticks before a throw, where activities were not observed
    temperature: Annotated[float, Field(ge=0)] = 1.0
    least_chance: Annotated[float, Field(ge=0, le=1)] = 0.002

    @property
    def held_out_examples(self) -> int:
        return self.examples // 16 + 1

    @property
    def perception(self) -> Perception:
        return Perception(self.neighbours, tuple(self.probes), self.sight)

    @property
    def stage_fields(self) -> dict[str, Any]:
        numbers = {name: jnp.float32(getattr(self, name)) for name in ("temperature", "least_chance")}
        return numbers | {"perception": self.perception, "width": self.width, "depth": self.depth}


class Candidates(NamedTuple):
    """The examples that one episode offers."""

    crowd: Crowd | None  # None if they need no percept
    interest: Float[np.ndarray, "ticks slots"]  # 0 for no example. It may follow only from what the network is given.
    boost: Float[np.ndarray, "ticks slots"]  # keeps more of those in which something happens, each at less weight
    point: Int[np.ndarray, "ticks slots"] | None  # of each one's frame, if not by its yaw
    details: Callable[[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Any], Any]  # the rest, by tick and slot


def known_kinds(data: Data) -> tuple[str, ...]:
    data.require(NEEDED, repeat=1)
    return tuple(dict.fromkeys(name for index in range(len(data.recordings)) for name in data.world(index).kinds.names))


def interest_of(
    history: History, crowd: Crowd, subjects: Bool[Array, "ticks slots"]
) -> Float[np.ndarray, "ticks slots"]:
    """Most of what matters happens close to a player, and little to those who sleep."""
    seats, pools = history.world.seats, history.pools[: subjects.shape[1]]
    close = (player_distance(history.world, crowd.position) < _CLOSE) & crowd.alive & (pools != Pool.OBSTACLES)
    close[:, :seats] = close[:, seats:].any(axis=1, keepdims=True)
    idle = (pools == Pool.ACTORS) & (crowd.pose == 0) & (crowd.elapsed > 0)
    interest = np.select([close, idle], [_CLOSE_INTEREST, _IDLE_INTEREST], 1.0)
    return interest * subjects * history.known[:, : len(pools)]


def histories(
    data: Data, wind_up: int, attributes: tuple[str, ...] = (), most: int | None = None
) -> Iterator[tuple[int, History]]:
    """The first episodes of each recording, by default all, with that recording's index."""
    for index, recording in enumerate(data.recordings):
        world, start = data.world(index), data.like(index)
        for episode in np.flatnonzero(recording.lengths > 1)[:most].tolist():
            yield index, History(world, start, recording, episode, wind_up, attributes)


def gather(
    data: Data,
    settings: SubjectSettings,
    binding: Binding,
    offers: Sequence[tuple[Callable[[History], Candidates], int]],
) -> list[dict[str, Any]]:
    """For each way of making offers, a table of about so many examples with their `weight`, `percept` and `details`."""
    data.require(NEEDED, repeat=1)
    offered, ticks = np.zeros(len(offers)), 0
    for _, history in histories(data, settings.wind_up, binding.attributes, _SURVEYED):
        offered += [np.sum(one.interest * one.boost) for one in (offer(history) for offer, _ in offers)]
        ticks += history.ticks
    if not offered.all():
        raise JaxworldError(f"{data.where}: these recordings show no entity that this model could learn from")
    shares = (
        np.array([count for _, count in offers])
        * ticks
        / offered
        / sum(recording.rows for recording in data.recordings)
    )
    random, perception = np.random.default_rng(0), settings.perception
    parts: list[list[Any]] = [[] for _ in offers]
    bindings = [binding.to(data.world(index), "this model") for index in range(len(data.recordings))]
    for index, history in histories(data, settings.wind_up, binding.attributes):
        for (offer, count), share, table in zip(offers, shares, parts, strict=True):
            candidates = offer(history)
            usual = np.minimum(share * candidates.interest, 1)
            chance = np.minimum(usual * candidates.boost, 1)
            tick, slot = np.nonzero(random.random(chance.shape) < chance)
            if len(tick):
                percept = _percepts(perception, bindings[index], history, candidates, tick, slot)
                weight = (usual[tick, slot] / chance[tick, slot]).astype(np.float32)
                table.append({"weight": weight, "percept": percept, "details": candidates.details(tick, slot, percept)})
                if len(table) == 1:
                    needed = 2 * count * tree_bytes(table) // len(tick)
                    require_memory(needed, f"{data.where}: keeping {count:,} examples", "Lower model.examples.")
    if not all(parts):
        raise JaxworldError(f"{data.where}: no example was kept. Record more, or raise model.examples.")
    return [jax.tree.map(lambda *columns: np.concatenate(columns), *table) for table in parts]


def weighted_means(losses: dict[str, Float[Array, " batch"]], weight: Float[Array, " batch"]) -> Figures:
    return {f"{name}_loss": jnp.sum(loss * weight) / jnp.sum(weight) for name, loss in losses.items()}


def _percepts(
    perception: Perception,
    binding: Binding,
    history: History,
    candidates: Candidates,
    tick: Int[np.ndarray, " n"],
    slot: Int[np.ndarray, " n"],
) -> Percept | None:
    crowd = candidates.crowd
    if crowd is None:
        return None
    point = compass_point(crowd.yaw[tick, slot]) if candidates.point is None else candidates.point[tick, slot]
    terrain = {
        name: field for name, field in history.fields.items() if name.startswith(("state/terrain", "state/tick"))
    }

    def perceived(tick: np.ndarray, slot: np.ndarray, point: np.ndarray) -> Percept:
        rows = jax.tree.map(lambda field: field[tick], (terrain, crowd))
        return _perceive(perception, binding, history.world, history.start, *rows, slot, point)

    return in_batches(perceived, _CHUNK, tick, slot, point)


@jax.jit(static_argnums=(0, 1))
def _perceive(perception: Perception, binding: Binding, world: World, like: State, *rows: Any) -> Percept:
    def one(fields: dict[str, Array], crowd: Crowd, slot: Array, point: Array) -> Percept:
        return perceive(perception, binding, world, states_of(fields, like).terrain, crowd, slot, point)

    return jax.vmap(one)(*rows)
