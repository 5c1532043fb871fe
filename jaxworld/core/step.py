"""Makes an episode's initial state, and runs one tick: the stages in order, and the invariants kept between them."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend import kernel
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import Action, join_actions
from jaxworld.core.levels import level_index
from jaxworld.core.protocols import STOPS_PLAYERS, Body, Footing, Terrain
from jaxworld.core.stage import Stage, name_keyword
from jaxworld.core.state import State
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import update_if
from jaxworld.ops.searching import search_where
from jaxworld.ops.surrogates import with_gradient_of
from jaxworld.ops.trees import first_difference, is_under

if TYPE_CHECKING:
    from jaxworld.core.world import World

_CONCRETIZATION_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
# The name of the stage that is being traced, for tools whose effect depends on their place in the step
RUNNING_STAGE: contextvars.ContextVar[str | None] = contextvars.ContextVar("running_stage", default=None)


def without_unused_renderer(world: World) -> World:
    """Leaves out the renderer if the stages and the reset are all built-in rules, which never draw.

    Worlds that differ only in their resolution or their view then share the kernels of a reset and of each stage.
    """
    parts = [*world.stage_table.values(), world.spawner, getattr(world.spawner, "opening", None)]
    is_built_in = all(part is None or type(part).__module__.startswith("jaxworld.stages.") for part in parts)
    return world.replace(renderer=None) if is_built_in and world.bots is None else world


@kernel
def reset(world: World, key: PRNGKeyArray, level: Int[Array, ""], any_level: Bool[Array, ""]) -> State:
    """Returns the initial state on `level`, or on a random level if `any_level` is set.

    The state has an empty fingerprint, because worlds that differ only in their fingerprints share this kernel.
    """
    level_key, key = jax.random.split(key)
    index = jnp.int32(0)
    if len(world.levels) > 1:
        random_index = jax.random.randint(level_key, (), 0, len(world.levels))
        index = jnp.where(any_level, random_index, level_index(world.levels, level)).astype(jnp.int32)
    state = world.spawner(world, index, key)
    if world.spawner.warm_up_stages is None:
        state = _warm_up(world, world.adopt(state))
    else:
        starter = world.replace(stage_table=world.spawner.warm_up_stages, stage_order=world.spawner.warm_up)
        state = world.adopt(_warm_up(starter, starter.adopt(state)))
    return state.replace(fingerprint="")


def _warm_up(world: World, state: State) -> State:
    """Simulates the ticks between the level's start and the first state, if the world asks for that."""
    names = tuple(name for name in world.stage_order if name in world.spawner.warm_up)
    if not names:
        return state
    action = Action().for_players(world.players)

    def tick(state: State, _: None) -> tuple[State, None]:
        return run_stages(world, state, action, names)[-1].replace(tick=state.tick + 1).cleared(), None

    ticks = world.spawner.head_start
    return jax.lax.scan(tick, state.replace(tick=state.tick - ticks), length=ticks)[0]


@kernel
def step(world: World, state: State, action: Action) -> State:
    """Runs one tick. Every field of `action` has shape [players]."""

    def tick(state: State) -> State:
        return run_stages(world, state, action)[-1].replace(tick=state.tick + 1)

    return update_if(~state.ended, tick, state.cleared())


def run_stages(world: World, state: State, action: Action, names: tuple[str, ...] | None = None) -> list[State]:
    """Runs the named stages, or all, once. Returns the input of each stage, followed by the output of the last."""
    names = world.stage_order if names is None else names
    return apply_stages(world, state, with_bot_actions(world, state, action), names)


def with_bot_actions(world: World, state: State, action: Action) -> Action:
    """Returns the action of every seat, given that of the players and the state in which the tick begins."""
    return action if world.bots is None else _append_bot_actions(world, state, action)


def apply_stages(world: World, state: State, action: Action, names: tuple[str, ...]) -> list[State]:
    """Like `run_stages`, but `action` is that of every seat, so it can run one part of a tick."""
    states = [state]
    for name, key in zip(names, _stage_keys(state, names), strict=True):
        with jax.named_scope(name):
            states.append(_run_stage(without_unused_renderer(world), states[-1], action, key, name=name))
    return states


@kernel
def _append_bot_actions(world: World, state: State, action: Action) -> Action:
    assert world.bots is not None
    slots = jnp.arange(world.players, world.seats, dtype=jnp.int32)
    bot_action = world.bots(world, state, slots, stage_key(state, "bots")).for_players(len(slots))
    return join_actions(action, bot_action)


def stage_key(state: State, name: str) -> PRNGKeyArray:
    """Returns the random key of the named stage for the current tick."""
    return _stage_keys(state, (name,))[0]


def _stage_keys(state: State, names: tuple[str, ...]) -> PRNGKeyArray:
    """Folds each key from the stage's name, so that adding a stage changes no other stage's random numbers."""
    salts = np.array([zlib.crc32(name.encode()) for name in names], np.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(state.key, jnp.asarray(state.tick, jnp.uint32) + salts)


@standard_promotion()
def call_stage(world: World, name: str, stage: Stage, state: State, action: Action, key: Array | None = None) -> State:
    """Calls one stage under a name, and checks that its result has the structure of `state`."""
    if key is None:
        key = stage_key(state, name)
    outer_stage = RUNNING_STAGE.set(name)
    try:
        with report_stage_errors(name, "fails under jit"):
            result = stage(world, state, action, key, **name_keyword(stage, name))
    finally:
        RUNNING_STAGE.reset(outer_stage)
    if not isinstance(result, State):
        raise JaxworldValueError(f"stage {name!r} must return a State, not {type(result).__name__}")
    with report_stage_errors(name, "returns a state that holds something other than arrays"):
        difference = first_difference(state, result)
    if difference:
        is_new = difference.startswith(("events.", "entities.attributes.")) and difference.endswith("not expected")
        advice = ". Declare it in the stage's `events` or `attributes`." if is_new else ""
        raise JaxworldValueError(f"stage {name!r} must return a state like the one it got, but {difference}{advice}")
    return result


@contextlib.contextmanager
def report_stage_errors(name: str, failure: str) -> Iterator[None]:
    """Raises any exception again with the stage's name. `failure` says what a foreign exception means."""
    try:
        yield
    except JaxworldError as error:
        if str(error).startswith("stage '"):
            raise
        raise error.with_prefix(f"stage {name!r}") from error
    except Exception as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, _CONCRETIZATION_ERRORS):
            failure = "branches in Python on a traced value; use jnp.where or jax.lax.cond"
        raise JaxworldValueError(f"stage {name!r} {failure}. {type(error).__name__}: {cause}") from error


@functools.partial(kernel, static=["name"])
def _run_stage(world: World, state: State, action: Action, key: PRNGKeyArray, *, name: str) -> State:
    """Runs a stage as a kernel of its own, so that one which only XLA can compile does not affect the others."""
    stage = world.stage_table[name]
    leaves_cells_stale = is_under("entities.position", tuple(stage.writes)) and "entities.cell" not in stage.writes

    def run(state: State) -> State:
        result = call_stage(world, name, stage, state, action, key)
        if not leaves_cells_stale:
            return result
        moved = jnp.any(result.entities.position != state.entities.position, axis=1)
        spawned = result.entities.active & ~state.entities.active
        return update_footing(world, result, moved | spawned)

    period = getattr(stage, "period", 1)
    if isinstance(period, int) and period == 1:
        return run(state)
    return update_if(state.tick % period == 0, run, state)


def find_footing(world: World, state: State, kind: Int[Array, ""], position: Float[Array, "3"]) -> Footing:
    """Returns the cell, the floor and the ceiling for an entity of `kind` at `position`."""
    body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind))
    return world.terrain.nearby(state.terrain, position).footing(position, body)


def update_footing(world: World, state: State, moved: Bool[Array, " slots"]) -> State:
    """Derives `cell` and `floor` again for the entities that moved."""
    entities = state.entities

    def derive(slot: Int[Array, ""]) -> tuple[Array, Array]:
        footing = find_footing(world, state, take(entities.kind, slot), take(entities.position, slot))
        return footing.cell, footing.floor

    cell, floor = search_where(moved, derive, (entities.cell, entities.floor))
    floor = jnp.where(moved, with_floor_gradient(world, state, floor, STOPS_PLAYERS), entities.floor)
    return state.replace(entities=entities.replace(cell=cell, floor=floor))


def with_floor_gradient(world: World, state: State, floor: Float[Array, " n"], stopped_by: int) -> Float[Array, " n"]:
    """Gives the floors that a search found under the first `n` slots their gradient by the terrain's heights."""

    def floors(terrain: Terrain, ground: Any, positions: Array, radii: Array) -> Float[Array, " n"]:
        def floor_under(position: Array, radius: Array) -> Array:
            return terrain.nearby(ground, position).footing(position, Body(radius, radius, 0.0, stopped_by)).floor

        return jax.vmap(floor_under)(positions, radii)

    entities = state.entities.head(len(floor))
    positions, radii = jax.lax.stop_gradient((entities.position, take(world.kinds.radius, entities.kind)))
    return with_gradient_of(floors, jax.lax.stop_gradient(floor), world.terrain, state.terrain, positions, radii)
