"""The operations by which scripts ask about things, and change their properties, motion, health and enemies."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import MAX_SPEED
from jaxworld.core.state import State
from jaxworld.core.step import find_footing
from jaxworld.ops.indexing import take
from jaxworld.stages import properties
from jaxworld.stages.acs.arithmetic import Word, from_fixed, from_turns, to_fixed, to_turns
from jaxworld.stages.acs.instructions import FIXED_ONE
from jaxworld.stages.acs.operations import Call, effect, query
from jaxworld.stages.acs.tables import ANY_KIND
from jaxworld.stages.attributes import TID
from jaxworld.stages.collision import has_line_of_sight
from jaxworld.stages.monsters import goals

_INTEGER_PROPERTIES = ("health", "invulnerable", "render_style", "mass")  # the others are fixed-point numbers
_DEADLY_DAMAGE = 1_000_000  # of DamageThing(0)
_MAX_PITCH = 0.249 * FIXED_ONE  # just short of straight up or down
# The bits of ClassifyActor
_WORLD = 1
_PLAYER = 2
_BOT = 4
_MONSTER = 16
_ALIVE = 32
_DEAD = 64
_MISSILE = 128
_GENERIC = 256


@query
def position(call: Call) -> Word:
    """Returns a thing's x, y or z."""
    return _read_fixed(call, take(call.state.entities.position, (call.find(call.arguments[0])[0], call.arguments[1])))


@query
def velocity(call: Call) -> Word:
    """Returns a thing's velocity along x, y or z."""
    return _read_fixed(call, take(call.state.entities.velocity, (call.find(call.arguments[0])[0], call.arguments[1])))


@query
def floor_height(call: Call) -> Word:
    """Returns the height at which a thing would rest."""
    return _read_fixed(call, take(call.state.entities.floor, call.find(call.arguments[0])[0]))


@query
def ceiling_height(call: Call) -> Word:
    """Returns the height of the lowest ceiling over a thing."""
    slot, _ = call.find(call.arguments[0])
    entities = call.state.entities
    footing = find_footing(call.world, call.state, take(entities.kind, slot), take(entities.position, slot))
    return _read_fixed(call, footing.ceiling)


@query
def angle(call: Call) -> Word:
    """Returns the direction that a thing faces."""
    slot, exists = call.find(call.arguments[0])
    return exists * to_turns(take(call.state.entities.yaw, slot))


@query
def pitch(call: Call) -> Word:
    """Returns how far a thing looks down, or up if that is negative."""
    return _read_fixed(call, -take(call.state.entities.pitch, call.find(call.arguments[0])[0]) / (2 * jnp.pi))


@query
def get_property(call: Call, name: str) -> Array:
    """Returns one of a thing's properties."""
    slot, exists = call.find(call.arguments[0])
    value = properties.get_property(call.world, call.state, name, slot)
    return exists * (jnp.ceil(value).astype(jnp.int32) if name in _INTEGER_PROPERTIES else to_fixed(value))


@query
def activator_tid(call: Call) -> Float[Array, ""]:
    """Returns the activator's thing id."""
    return jnp.sum(jnp.where(call.select(jnp.int32(0)), TID.read(call.state.entities), 0))


@query
def is_tid_used(call: Call) -> Bool[Array, ""]:
    """Returns whether any thing has a thing id."""
    return (call.arguments[0] != 0) & jnp.any(call.select(call.arguments[0]))


@query
def unused_tid(call: Call) -> Array:
    """Returns the given thing id if it is free, and else one above all that are in use."""
    entities = call.state.entities
    above_all = jnp.max(jnp.where(entities.active, TID.read(entities), 0)).astype(jnp.int32) + 1
    return jnp.where((call.arguments[0] == 0) | is_tid_used(call), above_all, call.arguments[0])


@query
def count(call: Call) -> Word:
    """Returns how many living things of a class have a thing id. Either may be left open."""
    name, tid, *_ = call.arguments
    entities = call.state.entities
    strings = call.stage.strings
    kind = call.look_up(strings.kind, name)
    is_of_kind = (
        (kind == ANY_KIND) | (entities.kind == kind) | (entities.kind == call.look_up(strings.replacement, name))
    )
    is_tagged = jnp.where(tid == 0, entities.active, call.select(tid))
    return jnp.sum(is_of_kind & is_tagged & (entities.activity < Activity.DEATH), dtype=jnp.int32)


@query
def is_of_class(call: Call) -> Bool[Array, ""]:
    """Returns whether a thing is of a class."""
    slot, exists = call.find(call.arguments[0])
    return exists & (take(call.state.entities.kind, slot) == call.look_up(call.stage.strings.kind, call.arguments[1]))


@query
def classify(call: Call) -> Word:
    """Returns bits for whether a thing is a player, a monster or a missile, and whether it lives."""
    tid = call.arguments[0]
    slot, exists = call.find(tid)
    entities = call.state.entities
    kinds = call.world.kinds
    life = jnp.where(take(entities.activity, slot) < Activity.DEATH, _ALIVE, _DEAD)
    projectiles = kinds.slots(Pool.PROJECTILES)
    bits = jnp.where((slot >= projectiles.start) & (slot < projectiles.stop), _MISSILE, _GENERIC)
    bits = jnp.where(take(kinds.semantic, take(entities.kind, slot)) == int(Semantic.MONSTER), _MONSTER | life, bits)
    bits = jnp.where(slot < call.world.seats, _PLAYER | life | (_BOT * (slot >= call.world.players)), bits)
    return jnp.where(exists, bits, _WORLD * (tid == 0))


@query
def check_sight(call: Call) -> Bool[Array, ""]:
    """Returns whether there is a free line from the newest thing with one thing id to any with another."""
    viewer, exists = call.find(call.arguments[0])
    is_target = call.select(call.arguments[1]) & exists
    targets = jnp.arange(len(is_target), dtype=jnp.int32)
    return jnp.any(has_line_of_sight(call.world, call.state, jnp.full_like(targets, viewer), targets, is_target))


@effect
def set_angle(call: Call) -> State:
    """Turns things."""
    return _write(call, call.select(call.arguments[0]), yaw=from_turns(call.arguments[1]))


@effect
def set_pitch(call: Call) -> State:
    """Makes things look up or down."""
    limit = from_fixed(jnp.int32(_MAX_PITCH)) * 2 * jnp.pi
    return _write(call, call.select(call.arguments[0]), pitch=jnp.clip(-from_turns(call.arguments[1]), -limit, limit))


@effect
def change_tid(call: Call) -> State:
    """Gives things another thing id."""
    return _write(call, call.select(call.arguments[0]), **{TID.name: call.arguments[1]})


@effect
def set_velocity(call: Call) -> State:
    """Sets the velocity of things, or adds to it."""
    tid, x, y, z, is_added, *_ = call.arguments
    kept = (is_added != 0) * call.state.entities.velocity
    return _write(call, call.select(tid), velocity=kept + from_fixed(jnp.stack([x, y, z]))[None])


@effect
def thrust(call: Call) -> State:
    """Pushes things horizontally, by whole units a tick."""
    tid, byte_angle, force, *_ = call.arguments
    yaw = from_turns(byte_angle << 8)
    velocity = call.state.entities.velocity
    xy = jnp.clip(velocity[:, :2] + force * jnp.stack([jnp.cos(yaw), jnp.sin(yaw)])[None], -MAX_SPEED, MAX_SPEED)
    return _write(call, call.select(tid), velocity=velocity.at[:, :2].set(xy))


@effect
def thrust_up(call: Call) -> State:
    """Pushes things up or down, by quarters of a unit a tick."""
    tid, force, is_down, is_added, *_ = call.arguments
    velocity = call.state.entities.velocity
    z = (is_added != 0) * velocity[:, 2] + jnp.where(is_down != 0, -force, force) / 4
    return _write(call, call.select(tid), velocity=velocity.at[:, 2].set(z))


@effect
def set_property(call: Call, name: str) -> State:
    """Sets one property of things."""
    tid, value, *_ = call.arguments
    number = value.astype(float) if name in _INTEGER_PROPERTIES else from_fixed(value)
    return properties.set_property(call.world, call.state, name, call.select(tid), number)


@effect
def damage(call: Call) -> State:
    """Hurts things, or heals them by a negative amount."""
    tid, amount, *_ = call.arguments
    return properties.hurt_now(call.world, call.state, call.select(tid), amount.astype(float), call.activator)


@effect
def damage_activator(call: Call) -> State:
    """Hurts the activator, and nobody is to blame. An amount of 0 kills it."""
    amount = jnp.where(call.arguments[0] == 0, _DEADLY_DAMAGE, call.arguments[0])
    return properties.hurt_now(call.world, call.state, call.select(jnp.int32(0)), amount.astype(float))


@effect
def hate(call: Call) -> State:
    """Turns monsters on other things."""
    tid, hated_tid, hate_type, *_ = call.arguments
    return goals.hate(call.world, call.state, call.select(tid), hated_tid, hate_type, call.activator)


@effect
def set_goal(call: Call) -> State:
    """Sends monsters along a patrol route."""
    tid, goal_tid, delay, keeps_route, *_ = call.arguments
    return goals.set_goal(call.world, call.state, call.select(tid) & (tid != 0), goal_tid, delay, keeps_route)


def _read_fixed(call: Call, value: Float[Array, ""]) -> Word:
    """Returns a value of the thing that the first argument names, or 0 if there is no such thing."""
    return call.find(call.arguments[0])[1] * to_fixed(value)


def _write(call: Call, mask: Bool[Array, " slots"], **fields: Float[Array, "..."] | Int[Array, ""]) -> State:
    return call.state.replace(entities=call.state.entities.with_rows_where(mask, 0, **fields))
