"""One tick: the stages in order, and the invariants that the core keeps around them."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.arrays import computed, if_anywhere, select, take, with_gradient_of
from jaxworld.core.errors import JaxworldError
from jaxworld.core.protocols import STOPS_PLAYERS, Body, Footing, Stage, Terrain
from jaxworld.core.searching import search_where
from jaxworld.core.state import State, overwrite_rows
from jaxworld.core.trees import first_difference, is_under, named_leaves

if TYPE_CHECKING:
    from jaxworld.core.world import World


def step(world: World, before: State, action: Action) -> State:
    action = action.for_players(world.players)
    if world.bots is not None:
        with jax.named_scope("bots"):
            slots = jnp.arange(world.players, world.seats, dtype=jnp.int32)
            theirs = world.bots(world, before, slots, stage_key(before, "bots")).for_players(len(slots))
            action = jax.tree.map(jnp.append, action, theirs)
    cleared = before.replace(events=jax.tree.map(jnp.zeros_like, before.events), reward=jnp.zeros_like(before.reward))
    state = cleared
    for (name, stage), key in zip(world.stages.items(), _stage_keys(before, world.stage_order), strict=True):
        with jax.named_scope(name):
            state = _run_stage(world, name, stage, state, action, key)
    return _hold_if_ended(world, cleared, state.replace(tick=state.tick + 1))


def stage_key(state: State, name: str) -> PRNGKeyArray:
    return _stage_keys(state, (name,))[0]


def _stage_keys(state: State, names: tuple[str, ...]) -> PRNGKeyArray:
    """Folded from the stages' names, so adding a stage disturbs no other's draws."""
    salts = np.array([zlib.crc32(name.encode()) for name in names], np.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(state.key, jnp.asarray(state.tick, jnp.uint32) + salts)


def call_stage(world: World, name: str, stage: Stage, state: State, action: Action, key: Array | None = None) -> State:
    after = stage(world, state, action, stage_key(state, name) if key is None else key)
    if not isinstance(after, State):
        raise JaxworldError(f"stage {name!r} must return a State, not {type(after).__name__}")
    if difference := first_difference(state, after):
        raise JaxworldError(f"stage {name!r} must return a state like the one it got, but {difference}")
    return after


def _run_stage(world: World, name: str, stage: Stage, state: State, action: Action, key: PRNGKeyArray) -> State:
    def run(state: State) -> State:
        after = call_stage(world, name, stage, state, action, key)
        if is_under("entities.position", tuple(stage.writes)) and "entities.cell" not in stage.writes:
            old, new = state.entities, after.entities
            after = refresh(world, after, jnp.any(new.position != old.position, axis=1) | (new.active & ~old.active))
        return after

    period = getattr(stage, "period", 1)
    if isinstance(period, int) and period == 1:
        return run(state)
    due = state.tick % period == 0
    return if_anywhere(due, lambda state: select(due, run(state), state), state)


def _hold_if_ended(world: World, before: State, after: State) -> State:
    """Undoes the tick in a world that had ended. Slots that no stage touches there are not copied."""

    def hold(name: str, old: Array, new: Array) -> Array:
        if old is new:
            return new
        derived = "entities.position" if name in ("entities.cell", "entities.floor") else name
        writers = [one for one in world.stages.values() if any(is_under(n, tuple(one.writes)) for n in (name, derived))]
        reaches = [getattr(stage, "idle_slots", getattr(stage, "slots", len(old))) for stage in writers]
        slots = len(old) if name == "entities.active" else max(reaches, default=len(old))
        if slots >= len(old):
            return select(before.ended, old, new)
        # Stored, or the whole of the old array would be kept for it.
        return overwrite_rows(new, select(before.ended, *computed((old[:slots], new[:slots])))) if slots else new

    fields = named_leaves({"entities": before.entities}).items()
    held = [hold(*old, new) for old, new in zip(fields, jax.tree.leaves(after.entities), strict=True)]
    rest = select(before.ended, before.replace(entities=after.entities), after)
    return rest.replace(entities=jax.tree.unflatten(jax.tree.structure(after.entities), held))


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
