"""The operations by which scripts create, move and remove things."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import by_name
from jaxworld.core.protocols import STOPS_MONSTERS, STOPS_PLAYERS, Body, Footing
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import tree_where
from jaxworld.ops.searching import for_each_true
from jaxworld.stages.acs.arithmetic import Word, from_fixed, from_turns
from jaxworld.stages.acs.operations import Call, branch, effect
from jaxworld.stages.acs.tables import LEFT_OUT
from jaxworld.stages.attributes import DIED, TAKEN, TID
from jaxworld.stages.collision import Boxes
from jaxworld.stages.spawning import initial_fields

_TOLERANCE = 1e-3  # units by which a body may reach into a floor or a ceiling


class _Place(NamedTuple):
    """What a body would meet at a position."""

    footing: Footing
    fits: Bool[Array, ""]  # it is inside the level and overlaps nothing
    is_inside: Bool[Array, ""]  # its centre is inside the level
    is_lost: Bool[Array, ""]  # it is outside, and clear of every wall


@effect
def spawn(call: Call) -> tuple[State, Bool[Array, ""]]:
    """Spawns a thing of a class at a position, if it fits there or is forced."""
    name, tid, x, y, z, byte_angle, is_forced, _ = call.arguments
    position = from_fixed(jnp.stack([x, y, z]))
    return _try_spawn(call, call.state, name, tid, position, from_turns(byte_angle << 8), is_forced != 0)


@effect
def spawn_at_spots(call: Call) -> tuple[State, Word]:
    """Spawns a thing at each entity with a thing id, and returns how many."""
    name, tid, spot_tid, byte_angle, faces_like_spot, is_forced, *_ = call.arguments
    spots = jax.tree.map(lambda field: field[::-1], call.state.entities)  # ViZDoom begins with the last

    def spawn_at(spot: Int[Array, ""], exists: Bool[Array, ""], carry: tuple[State, Word]) -> tuple[State, Word]:
        state, count = carry
        yaw = jnp.where(faces_like_spot != 0, take(spots.yaw, spot), from_turns(byte_angle << 8))
        state, succeeds = _try_spawn(call, state, name, tid, take(spots.position, spot), yaw, is_forced != 0)
        return tree_where(exists, (state, count + succeeds), carry)

    return for_each_true(call.select(spot_tid)[::-1], spawn_at, (call.state, jnp.int32(0)))


@effect
def set_position(call: Call) -> tuple[State, Bool[Array, ""]]:
    """Moves a thing to a position if it fits there. It keeps its velocity."""
    tid, x, y, z, *_ = call.arguments
    entities = call.state.entities
    slot, exists = call.find(tid)
    position = from_fixed(jnp.stack([x, y, z]))
    place = _test_place(call.world, call.state, take(entities.kind, slot), position, slot)
    moves = exists & place.fits
    footing = place.footing
    slot = jnp.where(moves, slot, len(entities.id))
    entities = entities.with_slot(slot, position=position, cell=footing.cell, floor=footing.floor)
    return call.state.replace(entities=entities), moves


@effect
def remove(call: Call) -> State:
    """Removes the things with a thing id, except players."""
    entities = call.state.entities
    is_removed = call.select(call.arguments[0]) & (jnp.arange(len(entities.id)) >= call.world.seats)
    active = entities.active & ~is_removed
    drops = call.stage.drops
    if drops is None or not DIED.is_in(call.state):
        return call.state.replace(entities=entities.replace(active=active))

    # In ViZDoom a monster drops its item some ticks into its death, so one that is removed as it dies leaves nothing.
    def remove_drop(slot: Int[Array, ""], exists: Bool[Array, ""], active: Array) -> Bool[Array, " slots"]:
        is_new_drop = (entities.kind == take(drops, take(entities.kind, slot))) & (entities.since == call.state.tick)
        is_there = jnp.all(entities.position[:, :2] == take(entities.position, slot)[None, :2], axis=1)
        return active & ~(exists & is_new_drop & is_there)

    died = DIED.read(call.state)
    active = for_each_true(died & is_removed[: len(died)], remove_drop, active)
    return call.state.replace(entities=entities.replace(active=active))


def _try_spawn(
    call: Call,
    state: State,
    name: Word,
    tid: Word,
    position: Float[Array, "3"],
    yaw: Float[Array, ""],
    is_forced: Bool[Array, ""],
) -> tuple[State, Bool[Array, ""]]:
    """Spawns one thing, and returns whether that succeeded.

    ViZDoom lets a thing spawn outside the level, where nothing meets it. That succeeds here too, but takes no slot.
    """
    kind = call.look_up(call.stage.strings.spawns, name)
    is_class = kind >= 0
    is_left_out = kind == LEFT_OUT
    kind = jnp.maximum(kind, 0)
    place = _test_place(call.world, state, kind, position, jnp.int32(-1))
    appears = is_class & (place.fits | (is_forced & place.is_inside))
    state = branch(appears, lambda state: _add_entity(call, state, kind, tid, position, yaw, place.footing), state)
    return state, is_left_out | (is_class & (place.fits | place.is_lost | is_forced))


def _test_place(
    world: World, state: State, kind: Int[Array, ""], position: Float[Array, "3"], own_slot: Int[Array, ""]
) -> _Place:
    kinds = world.kinds
    stopped_by = jnp.where(kind == 0, STOPS_PLAYERS, STOPS_MONSTERS)
    body = Body(take(kinds.radius, kind), take(kinds.height, kind), stopped_by=stopped_by)
    nearby = world.terrain.nearby(state.terrain, position)
    footing = nearby.footing(position, body)
    z = position[2]
    has_headroom = (z >= footing.floor - _TOLERANCE) & (z + body.height <= footing.ceiling + _TOLERANCE)
    touches_solid = jnp.any(Boxes.solid(kinds, state.entities).without(own_slot).overlaps(position, body))
    is_inside = footing.clear | (footing.ceiling > footing.floor)
    return _Place(
        footing=footing,
        fits=footing.clear & has_headroom & ~(take(kinds.solid, kind) & touches_solid),
        is_inside=is_inside,
        is_lost=~is_inside & ~footing.clear & ~nearby.blocks(position, body),
    )


def _add_entity(
    call: Call,
    state: State,
    kind: Int[Array, ""],
    tid: Word,
    position: Float[Array, "3"],
    yaw: Float[Array, ""],
    footing: Footing,
) -> State:
    """Fills the first free slot of a kind's pool, or counts an overflow."""
    kinds = call.world.kinds
    entities = state.entities
    if call.stage.lifetimes is not None:
        lifetime = take(call.stage.lifetimes, entities.kind)
        entities = entities.replace(
            active=entities.active & ((lifetime == 0) | (state.tick - entities.since < lifetime))
        )
    end = len(entities.id)
    slots = jnp.arange(end, dtype=jnp.int32)
    pool = take(jnp.array(kinds.pools, jnp.int32), kind)
    pool_bounds = jnp.array([0, *kinds.pool_ends], jnp.int32)
    is_free = ~entities.active & (slots >= take(pool_bounds, pool)) & (slots < take(pool_bounds, pool + 1))
    for event in (DIED, TAKEN):  # later stages have yet to see who that was
        if event.is_in(state):
            is_free &= ~jnp.pad(event.read(state), (0, end - len(event.read(state))))
    slot = jnp.min(jnp.where(is_free, slots, end))

    fields = initial_fields(kinds, state, range(end), kind)
    fields |= {"id": state.next_id, "position": position, "yaw": yaw, "cell": footing.cell, "floor": footing.floor}
    fields["since"] = state.tick - 1  # in ViZDoom, its first frame counts down in the tick of the spawn already
    return state.replace(
        entities=entities.with_slot(slot, **(fields | by_name({TID: tid}))),
        next_id=state.next_id + (slot < end),
        overflow=state.overflow + (slot == end),
    )
