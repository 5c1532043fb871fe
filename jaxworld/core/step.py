"""An episode's first state, and one tick: the stages in order, and the invariants that the core keeps around them."""

from __future__ import annotations

import functools
import inspect
import zlib
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action
from jaxworld.core.protocols import STOPS_PLAYERS, Body, Footing, Stage, Terrain
from jaxworld.core.state import State
from jaxworld.errors import JaxworldValueError
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import update_if
from jaxworld.ops.searching import search_where
from jaxworld.ops.surrogates import with_gradient_of
from jaxworld.ops.trees import first_difference, is_under

if TYPE_CHECKING:
    from jaxworld.core.world import World


@kernel
def reset(world: World, key: PRNGKeyArray, level: Int[Array, ""], any_level: Bool[Array, ""]) -> State:
    """The first state, on `level` or a random one. It has no fingerprint, since other worlds share this code."""
    level_key, key = jax.random.split(key)
    index = jnp.int32(0)
    if len(world.levels) > 1:
        drawn = jax.random.randint(level_key, (), 0, len(world.levels))
        index = jnp.where(any_level, drawn, jnp.argmax(jnp.array(world.levels) == level)).astype(jnp.int32)
    return world.adopt(world.spawner(world, index, key)).replace(fingerprint="")


@kernel
def step(world: World, state: State, action: Action) -> State:
    """One tick. The action has every field, for each player."""

    def tick(state: State) -> State:
        return run_stages(world, state, action)[-1].replace(tick=state.tick + 1)

    return update_if(~state.ended, tick, state.cleared())


def run_stages(world: World, state: State, action: Action) -> list[State]:
    """The state that each stage is given, and then the one that the last returns."""
    if world.bots is not None:
        action = _with_bots(world, state, action)
    states = [state]
    for name, key in zip(world.stage_order, _stage_keys(state, world.stage_order), strict=True):
        with jax.named_scope(name):
            states.append(_run_stage(world, states[-1], action, key, name=name))
    return states


@kernel
def _with_bots(world: World, state: State, action: Action) -> Action:
    assert world.bots is not None
    slots = jnp.arange(world.players, world.seats, dtype=jnp.int32)
    theirs = world.bots(world, state, slots, stage_key(state, "bots")).for_players(len(slots))
    return jax.tree.map(jnp.append, action, theirs)


def stage_key(state: State, name: str) -> PRNGKeyArray:
    return _stage_keys(state, (name,))[0]


def _stage_keys(state: State, names: tuple[str, ...]) -> PRNGKeyArray:
    """Folded from the stages' names, so adding a stage disturbs no other's draws."""
    salts = np.array([zlib.crc32(name.encode()) for name in names], np.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(state.key, jnp.asarray(state.tick, jnp.uint32) + salts)


@standard_promotion()
def call_stage(world: World, name: str, stage: Stage, state: State, action: Action, key: Array | None = None) -> State:
    key = stage_key(state, name) if key is None else key
    wants_name = "stage_name" in inspect.signature(stage).parameters
    named: dict[str, Any] = {"stage_name": name} if wants_name else {}
    after = stage(world, state, action, key, **named)
    if not isinstance(after, State):
        raise JaxworldValueError(f"stage {name!r} must return a State, not {type(after).__name__}")
    if difference := first_difference(state, after):
        raise JaxworldValueError(f"stage {name!r} must return a state like the one it got, but {difference}")
    return after


@functools.partial(kernel, static=["name"])
def _run_stage(world: World, state: State, action: Action, key: PRNGKeyArray, *, name: str) -> State:
    """Each stage is a kernel of its own, so one that must stay with XLA leaves the others as they are."""
    stage = world.stage_table[name]

    def run(state: State) -> State:
        after = call_stage(world, name, stage, state, action, key)
        if is_under("entities.position", tuple(stage.writes)) and "entities.cell" not in stage.writes:
            old, new = state.entities, after.entities
            after = refresh(world, after, jnp.any(new.position != old.position, axis=1) | (new.active & ~old.active))
        return after

    period = getattr(stage, "period", 1)
    if isinstance(period, int) and period == 1:
        return run(state)
    return update_if(state.tick % period == 0, run, state)


def footing_of(world: World, state: State, kind: Int[Array, ""], position: Float[Array, "3"]) -> Footing:
    body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
    return world.terrain.nearby(state.terrain, position).footing(position, body)


def refresh(world: World, state: State, moved: Bool[Array, " slots"]) -> State:
    """Derives the cell and the floor again for the entities that moved."""
    entities = state.entities

    def derive(slot: Int[Array, ""]) -> tuple[Array, Array]:
        footing = footing_of(world, state, take(entities.kind, slot), take(entities.position, slot))
        return footing.cell, footing.floor

    cell, floor = search_where(moved, derive, (entities.cell, entities.floor))
    floor = jnp.where(moved, with_floor_gradient(world, state, floor, STOPS_PLAYERS), entities.floor)
    return state.replace(entities=entities.replace(cell=cell, floor=floor))


def with_floor_gradient(world: World, state: State, floor: Float[Array, " n"], stopped_by: int) -> Float[Array, " n"]:
    """The floors that a search found under the first slots, with their gradient by the terrain's heights."""

    def floors(terrain: Terrain, ground: Any, positions: Array, radii: Array) -> Float[Array, " n"]:
        def under(position: Array, radius: Array) -> Array:
            return terrain.nearby(ground, position).footing(position, Body(radius, radius, 0.0, stopped_by)).floor

        return jax.vmap(under)(positions, radii)

    own = state.entities.head(len(floor))
    bodies = jax.lax.stop_gradient((own.position, take(world.kinds.radius, own.kind)))
    return with_gradient_of(floors, jax.lax.stop_gradient(floor), world.terrain, state.terrain, *bodies)
