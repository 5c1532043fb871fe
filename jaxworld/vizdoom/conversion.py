"""The engine's readings as the fields of our states, an episode at once."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED, Body
from jaxworld.core.state import State
from jaxworld.core.step import refresh
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.trees import named_leaves
from jaxworld.stages.collision import Boxes
from jaxworld.vizdoom.env import VARIABLES, Reading
from jaxworld.vizdoom.objects import engine_names

# By the name of a state's leaf, such as "entities/position", with time first.
Leaves = dict[str, np.ndarray]

_COLUMN = {name: column for column, name in enumerate(VARIABLES)}
_SLOTTED = ("id", "kind", "active", "position", "velocity", "yaw", "pitch", "health", "activity", "since")
_GUESSED = ("entities/activity", "entities/since", "events/fired", "events/taken")
_PLAYER_ONLY = ("entities/health", "entities/pitch", "events/damage")
_ROWS = 128  # that one call finds the floors of


class Converter:
    """Makes the leaves that the engine reports and those that follow from them. The rest stay as in `like`."""

    def __init__(self, world: World, like: State, watches_objects: bool) -> None:
        self.world, self.like, self._watches_objects = world, like, watches_objects
        self._first = {name: np.asarray(leaf) for name, leaf in named_leaves(like.replace(key=None), "/").items()}
        self._health, self._pools = np.asarray(world.kinds.health), np.array(world.kinds.pools)
        self._eye_height = float(world.params["renderer/eye_height"])
        self._slow_ticks = float(world.params["control/slow_ticks"])

    def observed(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those of the leaves that are no guess, and those of them that are observed for the player alone."""
        known = [name for name in names if name not in _GUESSED]
        slotted = [name for name in known if name.startswith(("entities/", "events/")) and len(self._first[name]) > 1]
        return known, [name for name in slotted if name in _PLAYER_ONLY or not self._watches_objects]

    def leaves(self, readings: Sequence[Reading], turn: Float[np.ndarray, " rows"]) -> Leaves:
        """All but the cells and the floors. `turn` is the keys' action on seeing each row."""
        tick = np.array([reading.tick for reading in readings])
        ticks = np.maximum(np.diff(tick, prepend=tick[0]), 1)
        variables = np.array([reading.variables for reading in readings])
        own = {name: np.repeat(self._first[f"entities/{name}"][None], len(tick), axis=0) for name in _SLOTTED}
        dead = self._put_objects(own, readings, ticks) if self._watches_objects else np.zeros_like(own["active"])
        if readings[-1].ended and len(tick) > 1 and not variables[-1, _COLUMN["DEAD"]]:
            variables[-1] = variables[-2]  # the level is gone, and the player with it
            variables[-1, :3] += variables[-1, 3:6] * ticks[-1]
        player = dict(zip(VARIABLES, variables.T, strict=True))
        own["position"][:, 0], own["velocity"][:, 0] = variables[:, :3], variables[:, 3:6]
        own["yaw"][:, 0], own["pitch"][:, 0] = _radians(player["ANGLE"]), -np.radians(player["PITCH"])
        own["health"][:, 0], dead[:, 0] = player["HEALTH"], player["DEAD"] > 0
        self._guess_activities(own, dead, tick)

        attributes = {name: player[variable] for name, variable in engine_names()["attributes"].items()}
        spent = sum(np.diff(attributes[name], prepend=-1) < 0 for name in attributes if name != "armour")
        attributes["eye_offset"] = player["CAMERA_POSITION_Z"] - player["POSITION_Z"] - self._eye_height
        attributes["turn_held"] = self._turn_held(turn, tick)
        stays = _before(own["id"]) == own["id"]
        damage = np.zeros_like(own["health"])
        damage[:, 0] = np.diff(player["DAMAGE_TAKEN"], prepend=player["DAMAGE_TAKEN"][0])
        is_item = self._pools[_before(own["kind"])] == Pool.ITEMS
        events = {"damage": damage, "died": dead & ~_before(dead) & stays, "fired": np.asarray(spent)[:, None] > 0}
        events["taken"] = is_item & _before(own["active"]) & ~(own["active"] & stays)

        leaves: dict[str, Any] = {f"entities/{name}": field for name, field in own.items()}
        leaves |= {f"entities/attributes/{name}": field[:, None] for name, field in attributes.items()}
        leaves |= {f"events/{name}": field for name, field in events.items()}
        leaves |= {name: np.array([getattr(one, name) for one in readings]) for name in ("next_id", "overflow")}
        leaves |= {"tick": tick, "reward": np.array([[reading.reward] for reading in readings])}
        leaves |= {"terminated": np.array([one.ended for one in readings]), "truncated": np.zeros(len(tick), bool)}
        if (shift := readings[0].shift) is not None:
            leaves["terrain/shift"] = np.array([shift := shift if one.shift is None else one.shift for one in readings])
        return {name: self._fitted(name, field) for name, field in leaves.items() if name in self._first}

    def footings(self, leaves: Leaves) -> Leaves:
        """The cells and the floors, by our terrain."""
        used = {name: leaves[name] for name in _FOOTING_NEEDS if name in leaves}
        rows, state, found = len(leaves["tick"]), self.like, []
        for start in range(0, rows, _ROWS):
            some = np.minimum(np.arange(start, start + _ROWS), rows - 1)
            state, footing = _footings(self.world, state, {name: field[some] for name, field in used.items()})
            found.append(footing)
        cell, floor = (np.concatenate(parts)[:rows] for parts in zip(*found, strict=True))
        return {"entities/cell": cell, "entities/floor": floor}

    def _fitted(self, name: str, field: np.ndarray) -> np.ndarray:
        """With the state's dtype and as many slots as the state has."""
        first = self._first[name]
        if first.ndim and field.shape[1] < len(first):
            field = np.hstack([field, np.repeat(first[None, field.shape[1] :], len(field), axis=0)])
        return (field[:, : len(first)] if first.ndim else field).astype(first.dtype, copy=False)

    def _put_objects(
        self, own: Leaves, readings: Sequence[Reading], ticks: Int[np.ndarray, " rows"]
    ) -> Bool[np.ndarray, "rows slots"]:
        """Fills all slots but the player's, and says which hold a corpse."""
        seen = [reading.objects for reading in readings if reading.objects is not None]
        for field in own.values():
            field[:, 1:] = 0
        dead, rows = np.zeros_like(own["active"]), np.concatenate([np.zeros((0, 11), np.float32), *seen])
        at = np.repeat(np.arange(len(seen)), [len(objects) for objects in seen]), rows[:, 0].astype(int)
        own["active"][at], own["id"][at], own["kind"][at], dead[at] = True, rows[:, 1], rows[:, 2], rows[:, 3] > 0
        own["position"][at], own["velocity"][at], own["yaw"][at] = rows[:, 4:7], rows[:, 7:10], _radians(rows[:, 10])
        own["health"][at] = self._health[own["kind"][at]] * ~dead[at]

        # A monster walks by strides, which the engine does not count as velocity.
        actors = slice(1, self.world.kinds.pool_ends[Pool.ACTORS])
        position, velocity, ids = (own[name][:, actors] for name in ("position", "velocity", "id"))
        pace = (position - _before(position)) / ticks[:, None, None]
        walks = (ids == _before(ids)) & ~velocity[..., :2].any(axis=2) & (np.abs(pace) <= MAX_SPEED).all(axis=2)
        velocity[..., :2] = np.where(walks[..., None], pace[..., :2], velocity[..., :2])
        # An empty slot keeps its last entity, as in our own states, so that an event can name what has gone.
        last = np.maximum.accumulate(np.where(own["active"], np.arange(len(dead))[:, None], 0))
        for name in ("id", "kind", "position"):
            own[name][:, 1:] = own[name][last, np.arange(last.shape[1])][:, 1:]
        if 0 < len(seen) < len(dead):
            for field in (*own.values(), dead):
                field[-1] = field[-2]
            own["position"][-1] += own["velocity"][-1] * ticks[-1]
        return dead

    def _guess_activities(self, own: Leaves, dead: Bool[np.ndarray, "rows slots"], tick: np.ndarray) -> None:
        """A monster is awake once it has moved or turned, and a projectile that has stopped has burst."""
        pool, rows = self._pools[own["kind"]], np.arange(len(tick))[:, None]
        born, moves = own["id"] != _before(own["id"]), own["velocity"].any(axis=2)
        stirs = (moves | (own["yaw"] != _before(own["yaw"]))) & ~born & (pool == Pool.ACTORS)
        awake = np.maximum.accumulate(stirs * rows) > np.maximum.accumulate(born * rows)
        over = dead | ((pool == Pool.PROJECTILES) & ~moves)
        own["activity"][:] = np.select([over, awake], [Activity.DEATH, Activity.MOVE], Activity.IDLE) * own["active"]
        began = np.maximum.accumulate((born | (own["activity"] != _before(own["activity"]))) * rows)
        own["since"][:] = np.where(began > 0, tick[began] - 1, -self.world.spawner.head_start)

    def _turn_held(self, turn: Float[np.ndarray, " rows"], tick: Int[np.ndarray, " rows"]) -> np.ndarray:
        released = np.append(True, turn[:-1] == 0)
        return np.minimum(tick - np.maximum.accumulate(np.where(released, tick, 0)), self._slow_ticks + 1)


_FOOTING_NEEDS = (*(f"entities/{name}" for name in ("kind", "active", "position", "activity")), "terrain/shift")


def with_leaves(world: World, before: State, leaves: dict[str, Array]) -> State:
    """`before` with one row's leaves, and with the cells and floors of whatever these have moved."""
    state = jax.tree.unflatten(
        jax.tree.structure(before), [leaves.get(name, leaf) for name, leaf in named_leaves(before, "/").items()]
    )
    old, new = before.entities, state.entities
    moved = jnp.any(new.position != old.position, axis=1) | (new.kind != old.kind) | ~old.active
    state = refresh(world, state, (moved & new.active).at[0].set(True))
    # The player can stand on things too.
    body = Body(take(world.kinds.radius, new.kind[0]), take(world.kinds.height, new.kind[0]))
    top = Boxes.solid(world.kinds, new).without(jnp.int32(0)).support(new.position[0], body)
    return state.replace(entities=state.entities.with_slot(0, floor=jnp.maximum(state.entities.floor[0], top)))


@jax.jit
def _footings(world: World, state: State, rows: dict[str, Array]) -> tuple[State, tuple[Array, Array]]:
    def follow(state: State, leaves: dict[str, Array]) -> tuple[State, tuple[Array, Array]]:
        state = with_leaves(world, state, leaves)
        return state, (state.entities.cell, state.entities.floor)

    return lax.scan(follow, state, rows)


def _before(field: np.ndarray) -> np.ndarray:
    """Each row's predecessor. The first is its own."""
    return np.concatenate([field[:1], field[:-1]])


def _radians(degrees: np.ndarray) -> np.ndarray:
    return np.radians((degrees + 180) % 360 - 180)
