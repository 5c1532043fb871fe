"""Converts ViZDoom's time steps into the fields of jaxworld states, a whole episode at a time."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED, Body
from jaxworld.core.state import State
from jaxworld.core.step import update_footing
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.trees import named_leaves
from jaxworld.stages.collision import Boxes
from jaxworld.vizdoom.env import GAME_VARIABLES, TimeStep
from jaxworld.vizdoom.objects import OBJECT_COLUMNS, vizdoom_names

# Arrays with a row for each time step, by the path of a state's leaf, such as "entities/position".
Leaves = dict[str, np.ndarray]
# The same for the fields of `Entities`, by their plain names. Each is [rows, slots, ...].
EntityFields = dict[str, np.ndarray]

_ENTITY_FIELDS = ("id", "kind", "active", "position", "velocity", "yaw", "pitch", "health", "activity", "since")
_INFERRED = ("entities/activity", "entities/since", "events/fired", "events/taken")  # ViZDoom does not report these
_PLAYER_ONLY = ("entities/health", "entities/pitch", "events/damage")  # it reports these for the player alone
_FLOOR_INPUTS = ("entities/kind", "entities/active", "entities/position", "entities/activity", "terrain/shift")
_FLOOR_BATCH_ROWS = 128

# Columns of the game variables.
_POSITION = slice(0, 3)
_VELOCITY = slice(3, 6)
_DEAD = GAME_VARIABLES.index("DEAD")


class StateConverter:
    """Builds the leaves that ViZDoom reports, and those that can be inferred from them.

    Attributes:
        world: The world whose states are built.
        template: A first state of that world. Whatever is not built stays as it is here.
    """

    def __init__(self, world: World, template: State, tracks_objects: bool) -> None:
        self.world = world
        self.template = template
        self._tracks_objects = tracks_objects
        leaves = named_leaves(template.replace(key=None), "/")
        self._template_leaves = {name: np.asarray(leaf) for name, leaf in leaves.items()}
        self._kind_health = np.asarray(world.kinds.health)
        self._kind_pools = np.array(world.kinds.pools)
        self._eye_height = float(world.params["renderer/eye_height"])
        self._slow_turn_ticks = float(world.params["control/slow_ticks"])

    def observed(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Returns the leaves that are observed and not inferred, and those of them observed for the player alone."""
        observed = [name for name in names if name not in _INFERRED]
        per_slot = [
            name
            for name in observed
            if name.startswith(("entities/", "events/")) and len(self._template_leaves[name]) > 1
        ]
        return observed, [name for name in per_slot if name in _PLAYER_ONLY or not self._tracks_objects]

    def convert(self, steps: Sequence[TimeStep], turn: Float[np.ndarray, " rows"]) -> Leaves:
        """Returns every leaf but the cells and the floors, which `find_floors` adds.

        Args:
            steps: The time steps of an episode, or the first few.
            turn: The `turn` field of the action that was taken after each.
        """
        tick = np.array([step.tick for step in steps])
        elapsed = np.maximum(np.diff(tick, prepend=tick[0]), 1)  # ticks since the row before
        entities = {
            name: np.repeat(self._template_leaves[f"entities/{name}"][None], len(steps), axis=0)
            for name in _ENTITY_FIELDS
        }
        dead = np.zeros_like(entities["active"])
        if self._tracks_objects:
            self._fill_objects(entities, dead, steps, elapsed)
        player = _fill_player(entities, dead, steps, elapsed)
        self._infer_activities(entities, dead, tick)
        attributes = self._player_attributes(player, turn, tick)
        events = self._infer_events(entities, dead, player)

        leaves = {f"entities/{name}": values for name, values in entities.items()}
        leaves |= {f"entities/attributes/{name}": values[:, None] for name, values in attributes.items()}
        leaves |= {f"events/{name}": values for name, values in events.items()}
        leaves |= {
            "next_id": np.array([step.next_id for step in steps]),
            "overflow": np.array([step.overflow for step in steps]),
            "tick": tick,
            "reward": np.array([[step.reward] for step in steps]),
            "terminated": np.array([step.ended for step in steps]),
            "truncated": np.zeros(len(steps), bool),
        }
        if steps[0].shift is not None:
            # Only the step that ends an episode has no shift. It keeps the one before.
            shifts = [step.shift for step in steps if step.shift is not None]
            leaves["terrain/shift"] = np.array(shifts + shifts[-1:] * (len(steps) - len(shifts)))
        return {name: self._conform(name, values) for name, values in leaves.items() if name in self._template_leaves}

    def find_floors(self, leaves: Leaves) -> Leaves:
        """Returns the entities' cells and floors, as jaxworld's terrain gives them for the converted positions."""
        inputs = {name: leaves[name] for name in _FLOOR_INPUTS if name in leaves}
        rows = len(leaves["tick"])
        state = self.template
        cells = []
        floors = []
        for start in range(0, rows, _FLOOR_BATCH_ROWS):
            indices = np.minimum(np.arange(start, start + _FLOOR_BATCH_ROWS), rows - 1)  # padded, to compile once
            batch = {name: values[indices] for name, values in inputs.items()}
            state, (cell, floor) = _scan_floors(self.world, state, batch)
            cells.append(cell)
            floors.append(floor)
        return {"entities/cell": np.concatenate(cells)[:rows], "entities/floor": np.concatenate(floors)[:rows]}

    def _conform(self, name: str, values: np.ndarray) -> np.ndarray:
        """Gives a leaf the template's dtype and number of slots. Missing slots are filled from the template."""
        template = self._template_leaves[name]
        if template.ndim:
            slots = values.shape[1]
            if slots < len(template):
                values = np.hstack([values, np.repeat(template[None, slots:], len(values), axis=0)])
            values = values[:, : len(template)]
        return values.astype(template.dtype, copy=False)

    def _fill_objects(
        self,
        entities: EntityFields,
        dead: Bool[np.ndarray, "rows slots"],
        steps: Sequence[TimeStep],
        elapsed: Int[np.ndarray, " rows"],
    ) -> None:
        """Fills every slot of `entities` and `dead` but the player's, in place."""
        for values in entities.values():
            values[:, 1:] = 0
        tables = [step.objects for step in steps if step.objects is not None]
        objects = np.concatenate([np.zeros((0, OBJECT_COLUMNS), np.float32), *tables])
        slot, entity_id, kind, is_dead = objects[:, :4].T
        row = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        index = (row, slot.astype(int))
        dead[index] = is_dead > 0
        entities["active"][index] = True
        entities["id"][index] = entity_id
        entities["kind"][index] = kind
        entities["position"][index] = objects[:, 4:7]
        entities["velocity"][index] = objects[:, 7:10]
        entities["yaw"][index] = _wrapped_radians(objects[:, 10])
        entities["health"][index] = self._kind_health[entities["kind"][index]] * ~dead[index]

        self._infer_walking_velocity(entities, elapsed)

        # As in jaxworld's own states, an empty slot keeps its last entity, so that an event can name what has gone.
        last_active_row = np.maximum.accumulate(np.where(entities["active"], np.arange(len(steps))[:, None], 0))
        slots = np.arange(last_active_row.shape[1])
        for name in ("id", "kind", "position"):
            entities[name][:, 1:] = entities[name][last_active_row, slots][:, 1:]

        # ViZDoom reports no objects in the step that ends an episode, so they are extrapolated.
        if 0 < len(tables) < len(steps):
            for values in (*entities.values(), dead):
                values[-1] = values[-2]
            entities["position"][-1] += entities["velocity"][-1] * elapsed[-1]

    def _infer_walking_velocity(self, entities: EntityFields, elapsed: Int[np.ndarray, " rows"]) -> None:
        """Gives monsters the velocity of their steps, in place. ViZDoom moves them without setting one."""
        actors = slice(1, self.world.kinds.pool_ends[Pool.ACTORS])
        position = entities["position"][:, actors]
        velocity = entities["velocity"][:, actors]
        ids = entities["id"][:, actors]
        average = (position - _previous(position)) / elapsed[:, None, None]
        has_own_velocity = velocity[..., :2].any(axis=2)
        is_plausible = (np.abs(average) <= MAX_SPEED).all(axis=2)  # a teleport is not
        walks = (ids == _previous(ids)) & ~has_own_velocity & is_plausible
        velocity[..., :2] = np.where(walks[..., None], average[..., :2], velocity[..., :2])

    def _infer_activities(
        self, entities: EntityFields, dead: Bool[np.ndarray, "rows slots"], tick: Int[np.ndarray, " rows"]
    ) -> None:
        """Fills `activity` and `since` in place.

        A monster counts as awake once it has moved or turned. A projectile that has stopped has exploded.
        """
        pool = self._kind_pools[entities["kind"]]
        spawned = entities["id"] != _previous(entities["id"])
        moves = entities["velocity"].any(axis=2)
        turns = entities["yaw"] != _previous(entities["yaw"])
        acts = (moves | turns) & ~spawned & (pool == Pool.ACTORS)
        awake = _last_true_row(acts) > _last_true_row(spawned)
        finished = dead | ((pool == Pool.PROJECTILES) & ~moves)
        activity = np.select([finished, awake], [Activity.DEATH, Activity.MOVE], Activity.IDLE)
        entities["activity"][:] = activity * entities["active"]
        first_row = _last_true_row(spawned | (entities["activity"] != _previous(entities["activity"])))
        entities["since"][:] = np.where(first_row > 0, tick[first_row] - 1, -self.world.spawner.head_start)

    def _player_attributes(
        self, player: dict[str, np.ndarray], turn: Float[np.ndarray, " rows"], tick: Int[np.ndarray, " rows"]
    ) -> dict[str, np.ndarray]:
        attributes = {name: player[variable] for name, variable in vizdoom_names()["attributes"].items()}
        attributes["eye_offset"] = player["CAMERA_POSITION_Z"] - player["POSITION_Z"] - self._eye_height
        # The ticks for which a turning key has been held, since it turns slowly at first.
        was_released = np.append(True, turn[:-1] == 0)
        last_release = np.maximum.accumulate(np.where(was_released, tick, 0))
        attributes["turn_held"] = np.minimum(tick - last_release, self._slow_turn_ticks + 1)
        return attributes

    def _infer_events(
        self, entities: EntityFields, dead: Bool[np.ndarray, "rows slots"], player: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Infers events from the change between rows. The player fired if it has less ammunition of any type."""
        is_same_entity = _previous(entities["id"]) == entities["id"]
        damage = np.zeros_like(entities["health"])
        damage[:, 0] = np.diff(player["DAMAGE_TAKEN"], prepend=player["DAMAGE_TAKEN"][0])
        ammo = [player[variable] for name, variable in vizdoom_names()["attributes"].items() if name != "armour"]
        was_item = (self._kind_pools[_previous(entities["kind"])] == Pool.ITEMS) & _previous(entities["active"])
        return {
            "damage": damage,
            "died": dead & ~_previous(dead) & is_same_entity,
            "fired": (np.diff(ammo, prepend=-1) < 0).sum(axis=0)[:, None] > 0,
            "taken": was_item & ~(entities["active"] & is_same_entity),
        }


def replace_leaves(world: World, previous: State, leaves: dict[str, Array]) -> State:
    """Returns `previous` with the leaves of one row, and with new cells and floors for the entities that moved."""
    state = jax.tree.unflatten(
        jax.tree.structure(previous), [leaves.get(name, leaf) for name, leaf in named_leaves(previous, "/").items()]
    )
    old = previous.entities
    new = state.entities
    moved = jnp.any(new.position != old.position, axis=1) | (new.kind != old.kind) | ~old.active
    state = update_footing(world, state, (moved & new.active).at[0].set(True))
    # The player can also stand on other entities.
    body = Body(take(world.kinds.radius, new.kind[0]), take(world.kinds.height, new.kind[0]))
    support = Boxes.solid(world.kinds, new).without(jnp.int32(0)).support_height(new.position[0], body)
    return state.replace(entities=state.entities.with_slot(0, floor=jnp.maximum(state.entities.floor[0], support)))


def _fill_player(
    entities: EntityFields,
    dead: Bool[np.ndarray, "rows slots"],
    steps: Sequence[TimeStep],
    elapsed: Int[np.ndarray, " rows"],
) -> dict[str, np.ndarray]:
    """Fills the player's slot of `entities` and `dead` in place, and returns each game variable's values by name."""
    variables = np.array([step.variables for step in steps])
    if steps[-1].ended and len(steps) > 1 and not variables[-1, _DEAD]:
        # The player left the level, and its variables are gone with it, so the last row is extrapolated.
        variables[-1] = variables[-2]
        variables[-1, _POSITION] += variables[-1, _VELOCITY] * elapsed[-1]
    player = dict(zip(GAME_VARIABLES, variables.T, strict=True))
    entities["position"][:, 0] = variables[:, _POSITION]
    entities["velocity"][:, 0] = variables[:, _VELOCITY]
    entities["yaw"][:, 0] = _wrapped_radians(player["ANGLE"])
    entities["pitch"][:, 0] = -np.radians(player["PITCH"])
    entities["health"][:, 0] = player["HEALTH"]
    dead[:, 0] = player["DEAD"] > 0
    return player


@jax.jit
def _scan_floors(world: World, state: State, rows: dict[str, Array]) -> tuple[State, tuple[Array, Array]]:
    def step(state: State, leaves: dict[str, Array]) -> tuple[State, tuple[Array, Array]]:
        state = replace_leaves(world, state, leaves)
        return state, (state.entities.cell, state.entities.floor)

    return lax.scan(step, state, rows)


def _previous(values: np.ndarray) -> np.ndarray:
    """Returns each row's predecessor. The first row is its own."""
    return np.concatenate([values[:1], values[:-1]])


def _last_true_row(flags: Bool[np.ndarray, "rows slots"]) -> Int[np.ndarray, "rows slots"]:
    """Returns, at each row, the latest row so far in which a slot's flag was set, or 0."""
    return np.maximum.accumulate(flags * np.arange(len(flags))[:, None])


def _wrapped_radians(degrees: np.ndarray) -> np.ndarray:
    return np.radians((degrees + 180) % 360 - 180)
