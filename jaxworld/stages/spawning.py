"""Entities coming into being: at the start of an episode, and during it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.protocols import Footing
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.bits import ranking
from jaxworld.ops.indexing import take
from jaxworld.ops.random import HashRng

_STAGGER = 10  # ticks over which a level's monsters are out of step, so that they do not all wake at once


class Placements(struct.PyTreeNode):
    """What each level holds at the start, slot by slot."""

    kind: Int[Array, "levels slots"]  # -1 for an empty slot
    position: Float[Array, "levels slots 3"]  # z is from the floor, or from the ceiling for a kind that hangs
    yaw: Float[Array, "levels slots"]
    cell: Int[Array, "levels slots"]
    attributes: dict[str, Array]  # [levels, slots]; those that the level sets, not the kind


class Spawner(struct.PyTreeNode):
    """Makes an episode's first state: what the level places, then whatever `opening` does."""

    placements: Placements
    variables: dict[str, Array]
    opening: Callable[[World, State, PRNGKeyArray], State] | None
    attribute_slots: tuple[tuple[str, int], ...] = struct.field(pytree_node=False)  # how many slots have each
    events: tuple[tuple[str, Any, str], ...] = struct.field(pytree_node=False)  # name, shape and dtype
    head_start: int = struct.field(pytree_node=False)

    tunable = ("variables",)

    def __call__(self, world: World, index: Int[Array, ""], key: PRNGKeyArray) -> State:
        terrain_key, opening_key, state_key = jax.random.split(key, 3)
        placed = jax.tree.map(lambda table: take(table, index), self.placements)
        active, kind, zeros = placed.kind >= 0, jnp.maximum(placed.kind, 0), jnp.zeros_like(placed.yaw)
        attributes = {name: take(world.kinds.attributes[name], kind[:count]) for name, count in self.attribute_slots}
        actors, slots = world.kinds.slots(Pool.ACTORS), jnp.arange(len(kind))
        is_actor = (slots >= actors.start) & (slots < actors.stop)
        stagger = (HashRng.of(terrain_key).uniform("stagger", kind.shape) * _STAGGER).astype(jnp.int32)
        ground = world.terrain.start(index, terrain_key)
        floor, ceiling = (jnp.where(active, height, 0) for height in world.terrain.span_at(ground, placed.cell))
        entities = Entities(
            id=jnp.where(active, jnp.arange(1, len(kind) + 1, dtype=jnp.int32), 0),
            kind=kind,
            active=active,
            position=placed.position.at[:, 2].add(jnp.where(take(world.kinds.hangs, kind), ceiling, floor)),
            velocity=jnp.zeros_like(placed.position),
            yaw=placed.yaw,
            pitch=zeros,
            health=take(world.kinds.health, kind),
            activity=jnp.zeros_like(kind),
            since=jnp.where(is_actor, -stagger, 0),
            cell=placed.cell,
            floor=floor,
            attributes=attributes | placed.attributes,
        )
        state = State(
            entities=entities,
            terrain=ground,
            variables=self.variables,
            memory={},
            events={name: jnp.zeros(slots, float if dtype == "float" else dtype) for name, slots, dtype in self.events},
            level=take(jnp.array(world.levels, jnp.int32), index),
            tick=jnp.int32(0),
            key=state_key,
            next_id=jnp.int32(len(kind) + 1),
            overflow=jnp.int32(0),
            reward=jnp.zeros(world.players),
            terminated=jnp.array(False),
            truncated=jnp.array(False),
            fingerprint=world.origin,
        )
        if self.opening is not None:
            state = self.opening(world, state, opening_key)
        return state.replace(entities=state.entities.replace(since=state.entities.since - self.head_start))


SPAWN_WRITES = ("entities", "entities.cell", "next_id", "overflow")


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
    """Puts the wanted entities, all of one pool, in its free slots. Those that find none add to `state.overflow`.

    `fields` sets other fields and attributes. Nothing is born in a world that has ended, or beyond its kind's cap.
    """
    wanted &= ~state.ended
    entities, slots = state.entities, kinds.slots(pool)
    for capped, most in kinds.caps:
        if kinds.pools[capped] == pool:
            there = jnp.sum(entities.active & (entities.kind == capped), dtype=jnp.int32)
            wanted &= (kind != capped) | (there + jnp.cumsum(wanted & (kind == capped), dtype=jnp.int32) <= most)
    needed = wanted & ~kinds.is_capped(kind)
    if not slots or not len(wanted):
        return state.replace(overflow=state.overflow + jnp.sum(needed, dtype=jnp.int32))
    asked, find_wanted = ranking(wanted)
    free = ~entities.active
    if "taken" in state.events:  # the rules have yet to see what was picked up in this tick
        free &= ~state.events["taken"]
    free = free[slots.start : slots.stop]

    # The nth free slot reads the nth wanted row. Writing rows to slots would take a scatter for each field.
    rank = jnp.cumsum(free, dtype=jnp.int32) - 1
    filled = free & (rank < asked)
    rows, _ = find_wanted(jnp.maximum(rank, 0))
    kind, position, footing, fields = jax.tree.map(
        lambda value: take(value, rows) if jnp.ndim(value) else value, (kind, position, footing, fields)
    )
    attributes = {
        name: take(kinds.attributes[name], kind)
        for name, field in entities.attributes.items()
        if len(field) > slots.start
    }
    defaults = dict.fromkeys(("velocity", "yaw", "pitch", "activity"), 0) | attributes
    defaults |= {"id": state.next_id + rank, "kind": kind, "active": True, "position": position, "since": state.tick}
    defaults |= {"health": take(kinds.health, kind), "cell": footing.cell, "floor": footing.floor}
    born = jnp.sum(filled, dtype=jnp.int32)
    lost = (
        jnp.sum(needed & (jnp.cumsum(wanted, dtype=jnp.int32) > born), dtype=jnp.int32) if kinds.caps else asked - born
    )
    return state.replace(
        entities=entities.with_rows_where(filled, slots.start, **defaults | fields),
        next_id=state.next_id + born,
        overflow=state.overflow + lost,
    )
