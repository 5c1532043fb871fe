"""The fields and built-in functions with which rules ask about entities.

Each gives an array that broadcasts to the match table. For no entity a field is 0, a test is false and a distance is
`NO_DISTANCE`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import HEIGHT
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import Entities
from jaxworld.ops.indexing import take
from jaxworld.stages import collision
from jaxworld.stages.rules import state_keys
from jaxworld.stages.rules.program import KindGroup
from jaxworld.stages.rules.scope import EntityRef, Scope

NO_DISTANCE = 1e6  # world units

# A solid body stops short of another by up to its last move, so two of them count as touching across a gap.
_SOLID_GAP = 2.0  # world units: a player's push
_ACTOR_GAP = 8.0  # world units more if either is an actor, which moves in strides

_FIELD_GETTERS: dict[str, Callable[[Entities], Array]] = {
    "x": lambda entities: entities.position[:, 0],
    "y": lambda entities: entities.position[:, 1],
    "z": lambda entities: entities.position[:, 2],
    "angle": lambda entities: jnp.degrees(entities.yaw) % 360,
    "speed": lambda entities: safe_sqrt(jnp.sum(entities.velocity[:, :2] ** 2, axis=1)),
    "health": lambda entities: entities.health,
    "alive": lambda entities: entities.active & (entities.activity < Activity.DEATH),
    "id": lambda entities: entities.id,
}


class Contact(NamedTuple):
    """How near two entities are to touching."""

    is_possible: Bool[Array, "#rows #columns"]  # they are two distinct entities whose heights overlap
    dx: Float[Array, "#rows #columns"]  # from the first to the second, in world units
    dy: Float[Array, "#rows #columns"]
    reach: Float[Array, "#rows #columns"]  # they touch if both offsets are smaller than this


def safe_sqrt(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Returns a square root that is 0, with no gradient, at and below 0."""
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1.0)), 0.0)


def field(scope: Scope, entity: EntityRef, name: str) -> Array:
    """Returns a built-in field or an attribute of an entity."""
    return _read(scope, entity, _FIELD_GETTERS.get(name, lambda entities: entities.attributes[name]))


def is_kind(scope: Scope, entity: EntityRef, group: KindGroup) -> Bool[Array, "#rows #columns"]:
    """Returns whether an entity is of one of the kinds."""
    return (entity.slot >= 0) & _is_in_group(_read_kind(scope, entity), group)


def event(scope: Scope, entity: EntityRef, name: str) -> Bool[Array, "#rows #columns"]:
    """Returns whether an event happened to an entity in this tick. It is false in a world without that event."""
    if name not in scope.state.events:
        return jnp.zeros((), bool)
    happened = entity.read(scope.state.events[name]) > 0
    if scope.state.entities.id is scope.event_ids:  # no rule can have spawned anything yet
        return happened
    # A new entity must not inherit the events of the one that had its slot.
    return happened & (entity.read(scope.event_ids) == field(scope, entity, "id"))


def count(scope: Scope, group: KindGroup) -> Float[Array, ""]:
    """Returns the number of living entities of the kinds."""
    return jnp.sum(_living_members(scope, group), dtype=float)


def nearest(scope: Scope, origin: EntityRef, group: KindGroup) -> EntityRef:
    """Returns the living entity of the kinds that is horizontally nearest to `origin`, other than `origin` itself."""
    if not group.slots:
        return EntityRef(jnp.full((1, 1), -1), range(1))
    # The candidates lie along a new first axis.
    x, y, _ = scope.state.entities.position[group.start : group.stop].T[:, :, None, None]
    squared_distance = (x - field(scope, origin, "x")[None]) ** 2 + (y - field(scope, origin, "y")[None]) ** 2
    slots = jnp.arange(group.start, group.stop)[:, None, None]
    is_living = _living_members(scope, group)[:, None, None]
    is_candidate = is_living & (slots != origin.slot[None]) & (origin.slot[None] >= 0)
    best = group.start + jnp.argmin(jnp.where(is_candidate, squared_distance, jnp.inf), axis=0).astype(jnp.int32)
    return EntityRef(jnp.where(jnp.any(is_candidate, axis=0), best, -1), group.slots)


def killer(scope: Scope, victim: EntityRef, group: KindGroup) -> EntityRef:
    """Returns the entity that last hurt `victim`. `group` holds the kinds that it can be."""
    if state_keys.ATTACKER not in scope.state.entities.attributes:
        return EntityRef(jnp.full((1, 1), -1), group.slots)
    slot = field(scope, victim, state_keys.ATTACKER).astype(jnp.int32)
    return EntityRef(jnp.where((victim.slot >= 0) & (slot < group.stop), slot, -1), group.slots)


def is_same(scope: Scope, a: EntityRef, b: EntityRef) -> Bool[Array, "#rows #columns"]:
    """Returns whether two references are to the same entity."""
    return _both_exist(a, b) & (field(scope, a, "id") == field(scope, b, "id"))


def distance(scope: Scope, a: EntityRef, b: EntityRef) -> Float[Array, "#rows #columns"]:
    """Returns the horizontal distance between two entities' centres."""
    dx, dy, _ = _offset(scope, a, b)
    return jnp.where(_both_exist(a, b), safe_sqrt(dx**2 + dy**2), NO_DISTANCE)


def touching(scope: Scope, a: EntityRef, b: EntityRef) -> Bool[Array, "#rows #columns"]:
    """Returns whether two entities' boxes overlap, or nearly do if both are solid."""
    is_possible, dx, dy, reach = contact(scope, a, b)
    return is_possible & (jnp.maximum(jnp.abs(dx), jnp.abs(dy)) < reach)


def contact(scope: Scope, a: EntityRef, b: EntityRef) -> Contact:
    """Returns the quantities from which `touching`, and its surrogate gradient, follow."""
    kinds = scope.world.kinds
    kind_a = _read_kind(scope, a)
    kind_b = _read_kind(scope, b)
    dx, dy, dz = _offset(scope, a, b)
    is_actor = jnp.array(np.array(kinds.pools) == Pool.ACTORS)
    gap = _SOLID_GAP + _ACTOR_GAP * (take(is_actor, kind_a) | take(is_actor, kind_b))
    both_solid = take(kinds.solid, kind_a) & take(kinds.solid, kind_b)
    reach = take(kinds.radius, kind_a) + take(kinds.radius, kind_b) + jnp.where(both_solid, gap, 0)
    heights_overlap = (dz <= _read_height(scope, a, kind_a)) & (-dz <= _read_height(scope, b, kind_b))
    return Contact(_both_exist(a, b) & (a.slot != b.slot) & heights_overlap, dx, dy, reach)


def in_sight(scope: Scope, a: EntityRef, b: EntityRef) -> Bool[Array, "rows columns"]:
    """Returns whether no terrain lies between two entities' eyes. Rays are cast only for the scope's matches."""
    wanted = scope.mask & _both_exist(a, b)
    viewer = jnp.broadcast_to(jnp.maximum(a.slot, 0), wanted.shape)
    target = jnp.broadcast_to(jnp.maximum(b.slot, 0), wanted.shape)
    return collision.has_line_of_sight(scope.world, scope.state, viewer, target, wanted)


def sees(scope: Scope, a: EntityRef, b: EntityRef) -> Bool[Array, "rows columns"]:
    """Returns whether `b` is in sight of `a`, and within 45 degrees of the way that `a` faces."""
    dx, dy, _ = _offset(scope, a, b)
    yaw = _read(scope, a, lambda entities: entities.yaw)
    cos = jnp.cos(yaw)
    sin = jnp.sin(yaw)
    forward = dx * cos + dy * sin
    sideways = dy * cos - dx * sin
    return in_sight(scope.where(forward >= jnp.abs(sideways)), a, b)


def distance_to_places(scope: Scope, entity: EntityRef, place_set: str) -> Float[Array, "#rows #columns"]:
    """Returns the Chebyshev distance, the larger of those along x and y, to the nearest place of a set."""
    poses, is_place = scope.places(place_set)
    x, y, _ = poses.T[:, :, None, None]
    dx = jnp.abs(x - field(scope, entity, "x")[None])
    dy = jnp.abs(y - field(scope, entity, "y")[None])
    is_valid = is_place[:, None, None] & (entity.slot[None] >= 0)
    return jnp.min(jnp.where(is_valid, jnp.maximum(dx, dy), NO_DISTANCE), axis=0)


def _read(scope: Scope, entity: EntityRef, get_field: Callable[[Entities], Array]) -> Array:
    """Reads a field. If this very rule has given the entity's slot to another, it reads as when the rule began."""
    entities = scope.state.entities
    current = entity.read(get_field(entities))
    if entity.id is None or entities.id is scope.entities_before.id:
        return current
    has_slot = entity.read(entities.id) == entity.id
    return jnp.where(has_slot, current, entity.read(get_field(scope.entities_before)))


def _read_kind(scope: Scope, entity: EntityRef) -> Int[Array, "#rows #columns"]:
    return _read(scope, entity, lambda entities: entities.kind)


def _read_height(scope: Scope, entity: EntityRef, kind: Int[Array, "#rows #columns"]) -> Float[Array, "#rows #columns"]:
    if HEIGHT.is_in(scope.state.entities):
        return field(scope, entity, HEIGHT.name)
    return take(scope.world.kinds.height, kind)


def _is_in_group(kind: Int[Array, "*n"], group: KindGroup) -> Bool[Array, "*n"]:
    is_member = jnp.zeros(kind.shape, bool)
    for member in group.kinds:
        is_member |= kind == member
    return is_member


def _living_members(scope: Scope, group: KindGroup) -> Bool[Array, " range"]:
    entities = scope.state.entities
    return (_FIELD_GETTERS["alive"](entities) & _is_in_group(entities.kind, group))[group.start : group.stop]


def _offset(scope: Scope, a: EntityRef, b: EntityRef) -> tuple[Array, ...]:
    """Returns the x, y and z of the vector from `a` to `b`."""
    return tuple(field(scope, b, axis) - field(scope, a, axis) for axis in "xyz")


def _both_exist(a: EntityRef, b: EntityRef) -> Bool[Array, "#rows #columns"]:
    return (a.slot >= 0) & (b.slot >= 0)
