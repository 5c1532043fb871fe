"""Creates entities: `Spawner` at the start of an episode, and `spawn` during it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.levels import level_number
from jaxworld.core.protocols import Footing
from jaxworld.core.stage import Stage
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.bits import count_and_select
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng
from jaxworld.ops.trees import OPTIONAL
from jaxworld.stages.attributes import TAKEN

# What a stage that calls `spawn` must declare.
SPAWN_READS = (TAKEN.path,)
SPAWN_WRITES = ("entities", "entities.cell", "next_id", "overflow")

_MAX_STAGGER = 10  # ticks by which a level's monsters are out of step, so that they do not all wake at once


class Placements(struct.PyTreeNode):
    """The entities that each level holds at the start, slot by slot."""

    kind: Int[Array, "levels slots"]  # -1 for an empty slot
    position: Float[Array, "levels slots 3"]  # units; z is from the floor, or from the ceiling for a kind that hangs
    yaw: Float[Array, "levels slots"]  # radians
    cell: Int[Array, "levels slots"]
    attributes: dict[str, Float[Array, "levels _"]]  # those that the level sets, not the kind


class Spawner(struct.PyTreeNode):
    """Makes an episode's initial state: first the level's own entities, and then the world file's spawns."""

    placements: Placements
    variables: dict[str, Array]  # their initial values
    opening: Callable[[World, State, PRNGKeyArray], State] | None  # runs the world file's spawns
    attribute_slots: tuple[tuple[str, int], ...] = struct.field(pytree_node=False)  # each one's name and length
    events: tuple[tuple[str, Any, str], ...] = struct.field(pytree_node=False)  # each one's name, shape and dtype
    head_start: int = struct.field(pytree_node=False)  # the time on the level's own clock at tick 0
    # The stages that run in the ticks before the first state. Without any, those ticks are only accounted for.
    warm_up: tuple[str, ...] = struct.field(pytree_node=False, default=())
    # Those stages themselves, if they are not the world's own. So a learned world starts as its scripts would start it.
    warm_up_stages: dict[str, Stage] | None = struct.field(default=None, metadata=OPTIONAL)

    tunable = ("variables",)

    def __call__(self, world: World, index: Int[Array, ""], key: PRNGKeyArray) -> State:
        terrain_key, opening_key, state_key = jax.random.split(key, 3)
        terrain_state = world.terrain.start(index, terrain_key)
        entities = self._place_entities(world, index, terrain_state, HashRng.from_key(terrain_key))
        state = State(
            entities=entities,
            terrain=terrain_state,
            variables=self.variables,
            memory={},
            events={name: jnp.zeros(shape, float if dtype == "float" else dtype) for name, shape, dtype in self.events},
            level=level_number(world.levels, index),
            tick=jnp.int32(0),
            key=state_key,
            next_id=jnp.int32(len(entities.id) + 1),
            overflow=jnp.int32(0),
            reward=jnp.zeros(world.players),
            terminated=jnp.array(False),
            truncated=jnp.array(False),
            fingerprint=world.origin,
        )
        if self.opening is not None:
            state = self.opening(world, state, opening_key)
        return state.replace(entities=state.entities.replace(since=state.entities.since - self.head_start))

    def _place_entities(self, world: World, index: Int[Array, ""], terrain_state: Any, rng: HashRng) -> Entities:
        kinds = world.kinds
        placed = jax.tree.map(lambda table: take(table, index), self.placements)
        active = placed.kind >= 0
        kind = jnp.maximum(placed.kind, 0)
        attributes = {name: take(kinds.attributes[name], kind[:length]) for name, length in self.attribute_slots}

        slots = jnp.arange(len(kind))
        actors = kinds.slots(Pool.ACTORS)
        is_actor = (slots >= actors.start) & (slots < actors.stop)
        stagger = (rng.uniform("stagger", kind.shape) * _MAX_STAGGER).astype(jnp.int32)
        floor, ceiling = (jnp.where(active, height, 0) for height in world.terrain.span_at(terrain_state, placed.cell))
        return Entities(
            id=jnp.where(active, jnp.arange(1, len(kind) + 1, dtype=jnp.int32), 0),
            kind=kind,
            active=active,
            position=placed.position.at[:, 2].add(jnp.where(take(kinds.hangs, kind), ceiling, floor)),
            velocity=jnp.zeros_like(placed.position),
            yaw=placed.yaw,
            pitch=jnp.zeros_like(placed.yaw),
            health=take(kinds.health, kind),
            activity=jnp.zeros_like(kind),
            since=jnp.where(is_actor, -stagger, 0),
            cell=placed.cell,
            floor=floor,
            attributes=attributes | placed.attributes,
        )


def spawn(
    kinds: Kinds,
    state: State,
    pool: int,
    wanted: Bool[Array, " n"],
    kind: Int[Array, " n"],
    position: Float[Array, "n 3"],
    footing: Footing,
    **fields: Any,
) -> State:
    """Puts new entities in the free slots of one pool.

    Each entity that finds no slot adds 1 to `state.overflow`, unless its kind is capped. Nothing spawns beyond its
    kind's cap, or in a world whose episode has ended.

    Args:
        kinds: The world's kinds.
        state: The state to add to.
        pool: The pool of all the new entities.
        wanted: Which of the `n` requests to carry out.
        kind: Each request's kind.
        position: Each request's position.
        footing: The cell and the floor at each position.
        **fields: Values of other fields and attributes, each a scalar or one per request.
    """
    slots = kinds.slots(pool)
    wanted = _apply_caps(kinds, state.entities, pool, wanted & ~state.ended, kind)
    counts_as_overflow = wanted & ~kinds.is_capped(kind)
    if not slots or not len(wanted):
        return state.replace(overflow=state.overflow + jnp.sum(counts_as_overflow, dtype=jnp.int32))

    free = free_slots(state, slots)

    # The nth free slot gathers the nth request. Writing requests to slots would take a scatter for each field.
    requested, find_request = count_and_select(wanted)
    rank = jnp.cumsum(free, dtype=jnp.int32) - 1
    filled = free & (rank < requested)
    request, _ = find_request(jnp.maximum(rank, 0))
    kind, position, footing, fields = jax.tree.map(
        lambda value: take(value, request) if jnp.ndim(value) else value, (kind, position, footing, fields)
    )
    defaults = initial_fields(kinds, state, slots, kind)
    placed = {"id": state.next_id + rank, "position": position, "cell": footing.cell, "floor": footing.floor}
    entities = state.entities.with_rows_where(filled, slots.start, **(defaults | placed | fields))

    spawned = jnp.sum(filled, dtype=jnp.int32)
    if kinds.caps:
        dropped = jnp.sum(counts_as_overflow & (jnp.cumsum(wanted, dtype=jnp.int32) > spawned), dtype=jnp.int32)
    else:
        dropped = requested - spawned
    return state.replace(entities=entities, next_id=state.next_id + spawned, overflow=state.overflow + dropped)


def free_slots(state: State, slots: range) -> Bool[Array, " slots"]:
    """Marks the slots of a pool that can take a new entity."""
    free = ~state.entities.active
    if TAKEN.is_in(state):  # the rules have yet to see what was picked up in this tick
        free &= ~TAKEN.read(state)
    return free[slots.start : slots.stop]


def _apply_caps(
    kinds: Kinds, entities: Entities, pool: int, wanted: Bool[Array, " n"], kind: Int[Array, " n"]
) -> Bool[Array, " n"]:
    """Returns `wanted` without the requests that would exceed their kind's cap."""
    for capped_kind, limit in kinds.caps:
        if kinds.pools[capped_kind] == pool:
            existing = jnp.sum(entities.active & (entities.kind == capped_kind), dtype=jnp.int32)
            population = existing + jnp.cumsum(wanted & (kind == capped_kind), dtype=jnp.int32)
            wanted &= (kind != capped_kind) | (population <= limit)
    return wanted


def initial_fields(kinds: Kinds, state: State, slots: range, kind: Int[Array, " slots"]) -> dict[str, Any]:
    """Returns the fields and attributes of new entities that follow from their kinds."""
    fields: dict[str, Any] = dict.fromkeys(("velocity", "yaw", "pitch", "activity"), 0)
    for name, values in state.entities.attributes.items():
        # A state that was not adopted can still hold an attribute of a stage that has been removed.
        if len(values) > slots.start and name in kinds.attributes:
            fields[name] = take(kinds.attributes[name], kind)
    return fields | {"kind": kind, "active": True, "health": take(kinds.health, kind), "since": state.tick}
