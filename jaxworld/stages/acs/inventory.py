"""The operations on what players carry: ammunition, weapons, armour, keys, powers and health."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxworld.core.kinds import Activity
from jaxworld.core.state import State
from jaxworld.ops.indexing import take
from jaxworld.stages.acs.arithmetic import Word
from jaxworld.stages.acs.machine import NOBODY
from jaxworld.stages.acs.operations import Call, effect, query
from jaxworld.stages.acs.tables import Items
from jaxworld.stages.player.weapons import PENDING_WEAPON, WEAPON, drop_weapons_at_once, receive_weapons, select_weapon


@effect
def give(call: Call) -> State:
    """Gives players an item. A weapon comes up by itself only in empty hands."""
    tid, name, count, *_ = call.arguments
    items = _items(call)
    held = _read(call)
    amount = call.look_up(items.amount, name) + call.look_up(items.amount_each, name) * count
    limit = jnp.broadcast_to(call.look_up(items.limit, name), held.shape)
    for index, field in enumerate(items.fields):
        if f"most_{field}" in items.fields:  # as for a pickup
            limit = limit.at[:, index].max(held[:, items.fields.index(f"most_{field}")])
    receives = _select_players(call, tid) & (count > 0)
    is_alive = call.state.entities.activity[: len(held)] < Activity.DEATH
    state = _write(call, held + (receives & is_alive)[:, None] * jnp.clip(limit - held, 0, amount[None]))
    return receive_weapons(call.world, state, receives)


@effect
def take_away(call: Call) -> State:
    """Takes some of an item from players."""
    tid, name, count, *_ = call.arguments
    items = _items(call)
    is_taken = call.look_up(items.is_counted, name) & _can_be_lost(items)
    loses = _select_players(call, tid) & (count > 0)
    held = _read(call)
    state = _write(call, jnp.where(loses[:, None] & is_taken[None], jnp.maximum(held - count, 0), held))
    return drop_weapons_at_once(call.world, state, loses)


@effect
def clear_inventory(call: Call) -> State:
    """Takes everything from players."""
    loses = _select_players(call, call.arguments[0])
    state = _write(call, jnp.where(loses[:, None] & _can_be_lost(_items(call))[None], 0, _read(call)))
    return drop_weapons_at_once(call.world, state, loses)


@query
def count_inventory(call: Call) -> Float[Array, ""]:
    """Returns how many of an item a player has."""
    tid, name, *_ = call.arguments
    slot, exists = call.find(tid)
    is_player = exists & (jnp.arange(call.world.seats) == slot)
    return jnp.sum(jnp.where(is_player[:, None] & call.look_up(_items(call).is_counted, name)[None], _read(call), 0))


@effect
def set_weapon(call: Call) -> tuple[State, Bool[Array, ""] | bool]:
    """Makes the activator switch to a weapon that it has, and has ammunition for."""
    state = call.state
    if not WEAPON.is_in(state.entities):
        return state, False
    weapon = call.look_up(_items(call).weapon, call.arguments[0])
    is_activator = jnp.arange(call.world.seats) == call.activator
    state = select_weapon(call.world, state, is_activator, weapon)
    players = state.entities.head(call.world.seats)
    is_chosen = (WEAPON.read(players) == weapon) | (PENDING_WEAPON.read(players) == weapon)
    return state, (weapon >= 0) & jnp.any(is_activator & is_chosen)


@query
def holds_weapon(call: Call) -> Bool[Array, ""] | bool:
    """Returns whether the activator has a weapon in hand."""
    if not WEAPON.is_in(call.state.entities):
        return False
    weapon = call.look_up(_items(call).weapon, call.arguments[0])
    in_hand = WEAPON.read(call.state.entities)[: call.world.seats]
    return jnp.any((jnp.arange(len(in_hand)) == call.activator) & (in_hand == weapon) & (weapon >= 0))


def _items(call: Call) -> Items:
    assert call.stage.items is not None
    return call.stage.items


def _can_be_lost(items: Items) -> Bool[np.ndarray, " fields"]:
    return np.array([field != "health" for field in items.fields])


def _select_players(call: Call, tid: Word) -> Bool[Array, " players"]:
    """Returns the players with a thing id. A script without an activator means all of them by 0."""
    has_no_activator = take(call.machine.threads.activator, call.thread) == NOBODY
    return call.select(tid)[: call.world.seats] | ((tid == 0) & has_no_activator)


def _read(call: Call) -> Float[Array, "players fields"]:
    players = call.state.entities.head(call.world.seats)
    values = players.attributes | {"health": players.health}
    return jnp.stack([values[field] for field in _items(call).fields], axis=1)


def _write(call: Call, held: Float[Array, "players fields"]) -> State:
    columns = {field: held[:, index] for index, field in enumerate(_items(call).fields)}
    return call.state.replace(entities=call.state.entities.with_head(**columns))
