"""What rules can ask about entities."""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import Entities
from jaxworld.ops.indexing import take
from jaxworld.stages import collision
from jaxworld.stages.rules.program import KindGroup
from jaxworld.stages.rules.scope import Scope, Subject

NOWHERE = 1e6  # the distance to nobody
# A solid body stops short of another by up to its last move: a push for a player, and a stride for a monster.
_SLACK, _STRIDE = 2.0, 8.0

_FIELDS: dict[str, Callable[[Entities], Array]] = {
    "x": lambda entities: entities.position[:, 0],
    "y": lambda entities: entities.position[:, 1],
    "z": lambda entities: entities.position[:, 2],
    "angle": lambda entities: jnp.degrees(entities.yaw) % 360,
    "speed": lambda entities: root(jnp.sum(entities.velocity[:, :2] ** 2, axis=1)),
    "health": lambda entities: entities.health,
    "alive": lambda entities: entities.active & (entities.activity < Activity.DEATH),
    "id": lambda entities: entities.id,
}


def root(value: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """A square root that is 0, with no gradient, at and below 0."""
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1.0)), 0.0)


def field(scope: Scope, who: Subject, name: str) -> Array:
    return _read(scope, who, _FIELDS.get(name, lambda entities: entities.attributes[name]))


def _read(scope: Scope, who: Subject, column: Callable[[Entities], Array]) -> Array:
    """An entity whose slot this very rule has given to another still reads as it was."""
    entities = scope.state.entities
    now = who.read(column(entities))
    if who.id is None or entities.id is scope.before.id:
        return now
    return jnp.where(who.read(entities.id) == who.id, now, who.read(column(scope.before)))


def _kind(scope: Scope, who: Subject) -> Int[Array, "#rows #columns"]:
    return _read(scope, who, lambda entities: entities.kind)


def _among(kind: Int[Array, "*n"], group: KindGroup) -> Bool[Array, "*n"]:
    return functools.reduce(operator.or_, (kind == number for number in group.kinds), jnp.zeros(kind.shape, bool))


def is_kind(scope: Scope, who: Subject, group: KindGroup) -> Bool[Array, "#rows #columns"]:
    return (who.slot >= 0) & _among(_kind(scope, who), group)


def event(scope: Scope, who: Subject, name: str) -> Bool[Array, "#rows #columns"]:
    if name not in scope.state.events:
        return jnp.zeros((), bool)
    happened = who.read(scope.state.events[name]) > 0
    if scope.state.entities.id is scope.event_ids:
        return happened
    return happened & (who.read(scope.event_ids) == field(scope, who, "id"))


def _living(scope: Scope, group: KindGroup) -> Bool[Array, " run"]:
    entities = scope.state.entities
    return (_FIELDS["alive"](entities) & _among(entities.kind, group))[group.start : group.stop]


def count(scope: Scope, group: KindGroup) -> Float[Array, ""]:
    return jnp.sum(_living(scope, group), dtype=float)


def nearest(scope: Scope, origin: Subject, group: KindGroup) -> Subject:
    if not group.slots:
        return Subject(jnp.full((1, 1), -1), range(1))
    x, y, _ = scope.state.entities.position[group.start : group.stop].T[:, :, None, None]
    squared = (x - field(scope, origin, "x")[None]) ** 2 + (y - field(scope, origin, "y")[None]) ** 2
    slots, living = jnp.arange(group.start, group.stop)[:, None, None], _living(scope, group)[:, None, None]
    allowed = living & (slots != origin.slot[None]) & (origin.slot[None] >= 0)
    best = group.start + jnp.argmin(jnp.where(allowed, squared, jnp.inf), axis=0).astype(jnp.int32)
    return Subject(jnp.where(jnp.any(allowed, axis=0), best, -1), group.slots)


def killer(scope: Scope, victim: Subject, group: KindGroup) -> Subject:
    if "attacker" not in scope.state.entities.attributes:
        return Subject(jnp.full((1, 1), -1), group.slots)
    slot = field(scope, victim, "attacker").astype(jnp.int32)
    return Subject(jnp.where((victim.slot >= 0) & (slot < group.stop), slot, -1), group.slots)


def _offset(scope: Scope, a: Subject, b: Subject) -> tuple[Array, ...]:
    return tuple(field(scope, b, axis) - field(scope, a, axis) for axis in "xyz")


def _both(a: Subject, b: Subject) -> Bool[Array, "#rows #columns"]:
    return (a.slot >= 0) & (b.slot >= 0)


def same(scope: Scope, a: Subject, b: Subject) -> Bool[Array, "#rows #columns"]:
    return _both(a, b) & (field(scope, a, "id") == field(scope, b, "id"))


def distance(scope: Scope, a: Subject, b: Subject) -> Float[Array, "#rows #columns"]:
    dx, dy, _ = _offset(scope, a, b)
    return jnp.where(_both(a, b), root(dx**2 + dy**2), NOWHERE)


def touching(scope: Scope, a: Subject, b: Subject) -> Bool[Array, "#rows #columns"]:
    possible, dx, dy, reach = contact(scope, a, b)
    return possible & (jnp.maximum(jnp.abs(dx), jnp.abs(dy)) < reach)


def contact(scope: Scope, a: Subject, b: Subject) -> tuple[Array, Array, Array, Array]:
    """Whether two can touch at their heights, their offset along x and y, and the offset at which they would."""
    kinds, first, second = scope.world.kinds, _kind(scope, a), _kind(scope, b)
    dx, dy, dz = _offset(scope, a, b)
    strides = np.array(kinds.pools) == Pool.ACTORS
    slack = _SLACK + _STRIDE * (take(jnp.array(strides), first) | take(jnp.array(strides), second))
    solid = take(kinds.solid, first) & take(kinds.solid, second)
    reach = take(kinds.radius, first) + take(kinds.radius, second) + jnp.where(solid, slack, 0)
    level = (dz <= take(kinds.height, first)) & (-dz <= take(kinds.height, second))
    return _both(a, b) & (a.slot != b.slot) & level, dx, dy, reach


def in_sight(scope: Scope, a: Subject, b: Subject) -> Bool[Array, "rows columns"]:
    asked = scope.mask & _both(a, b)
    looker, target = (jnp.broadcast_to(jnp.maximum(who.slot, 0), asked.shape) for who in (a, b))
    return collision.in_sight(scope.world, scope.state, looker, target, asked)


def sees(scope: Scope, a: Subject, b: Subject) -> Bool[Array, "rows columns"]:
    dx, dy, _ = _offset(scope, a, b)
    yaw = _read(scope, a, lambda entities: entities.yaw)
    cos, sin = jnp.cos(yaw), jnp.sin(yaw)
    return in_sight(scope.where(dx * cos + dy * sin >= jnp.abs(dy * cos - dx * sin)), a, b)


def gap(scope: Scope, who: Subject, tags: str) -> Float[Array, "#rows #columns"]:
    """To the nearest tagged place, along whichever axis is the longer."""
    pose, real = scope.places(tags)
    x, y, _ = pose.T[:, :, None, None]
    gaps = jnp.maximum(jnp.abs(x - field(scope, who, "x")[None]), jnp.abs(y - field(scope, who, "y")[None]))
    return jnp.min(jnp.where(real[:, None, None] & (who.slot[None] >= 0), gaps, NOWHERE), axis=0)
