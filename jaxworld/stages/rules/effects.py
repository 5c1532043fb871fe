"""A rule's effects as masked updates of the state."""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxworld.core.state import EYE_ATTRIBUTES, State
from jaxworld.stages.rules import spawning
from jaxworld.stages.rules.expressions import evaluate, storable
from jaxworld.stages.rules.program import LARGEST, RuleEffect
from jaxworld.stages.rules.scope import Scope, Subject
from jaxworld.stages.spawning import SPAWN_WRITES

_MOVED = (*("position", "velocity", "yaw", "cell", "floor"), *(f"attributes.{name}" for name in EYE_ATTRIBUTES))
_WRITES = {
    "let": (),
    "activate": ("events.triggered",),
    "end": ("terminated",),
    "reward": ("reward",),
    "remove": ("entities.active",),
    "push": ("entities.velocity",),
    "teleport": ("overflow", *(f"entities.{field}" for field in _MOVED)),
    "spawn": SPAWN_WRITES,
}
_OWN_FIELDS = {"health": "health", "angle": "yaw"}  # the rest are attributes


def writes(effect: RuleEffect) -> tuple[str, ...]:
    if effect.op in _WRITES:
        return _WRITES[effect.op]
    if effect.target is None:
        return (f"variables.{effect.name}",)
    return (f"entities.{_OWN_FIELDS.get(effect.name, f'attributes.{effect.name}')}",)


def apply_all(scope: Scope, effects: Iterable[RuleEffect]) -> State:
    """In order, each seeing those before it."""
    for effect in effects:
        if effect.op == "let":
            scope = scope.replace(bound={**scope.bound, effect.name: evaluate(scope, effect.values[0][1])})
        else:
            scope = scope.replace(state=_apply(scope, effect))
    return scope.state


def _apply(scope: Scope, effect: RuleEffect) -> State:
    state = scope.state
    if effect.op == "spawn":
        return spawning.spawn(scope, effect)
    if effect.op == "end":
        return state.replace(terminated=state.terminated | jnp.any(scope.mask))
    if effect.op == "activate":
        triggered = jnp.maximum(state.events["triggered"], scope.triggers(effect.name) & jnp.any(scope.mask))
        return state.replace(events=state.events | {"triggered": triggered})
    if effect.target is None:
        # A variable is like the field of a single entity that every match shares.
        value = _written(scope, effect, Subject.along(range(1), 0), state.variables[effect.name][None])[0]
        return state.replace(variables=state.variables | {effect.name: value})
    who = evaluate(scope, effect.target)
    exists = who.slot >= 0 if who.id is None else (who.slot >= 0) & (who.read(state.entities.id) == who.id)
    scope = scope.where(exists).replace(slope=None if scope.slope is None else scope.slope * exists)
    return spawning.teleport(scope, effect, who) if effect.op == "teleport" else _change_entity(scope, effect, who)


def _change_entity(scope: Scope, effect: RuleEffect, who: Subject) -> State:
    state, entities = scope.state, scope.state.entities
    match effect.op:
        case "reward":
            return state.replace(reward=_written(scope, effect, who, state.reward))
        case "remove":
            _, gone = who.first(scope.mask & (who.slot >= scope.world.seats))
            entities = entities.replace(active=_over_run(entities.active, who.run, lambda active: active & ~gone))
        case "push":
            push = jnp.stack([_total(scope, effect, who, axis) for axis in "xyz"], axis=1)
            entities = entities.replace(velocity=entities.velocity.at[who.run.start : who.run.stop].add(push))
        case _ if effect.name == "angle":
            degrees = _written(scope, effect, who, jnp.degrees(entities.yaw))
            _, turned = who.first(scope.mask)
            new = jnp.radians(degrees[who.run.start : who.run.stop])
            entities = entities.replace(yaw=_over_run(entities.yaw, who.run, lambda old: jnp.where(turned, new, old)))
        case _ if effect.name == "health":
            entities = entities.replace(health=_written(scope, effect, who, entities.health))
        case _:
            field = _written(scope, effect, who, entities.attributes[effect.name])
            entities = entities.replace(attributes=entities.attributes | {effect.name: field})
    return state.replace(entities=entities)


def _total(scope: Scope, effect: RuleEffect, who: Subject, name: str) -> Float[Array, " run"]:
    term = dict(effect.values).get(name)
    if term is None:
        return jnp.zeros(len(who.run))
    amount = storable(scope, term)
    total = who.total(jnp.where(scope.mask, amount, 0.0))
    return total if scope.slope is None else total + who.total(scope.slope * amount)


def _written(scope: Scope, effect: RuleEffect, who: Subject, field: Float[Array, " n"]) -> Float[Array, " n"]:
    values = dict(effect.values)
    match, matched = who.first(scope.mask)

    def change(old: Float[Array, " run"]) -> Float[Array, " run"]:
        if effect.op == "set":
            value = storable(scope, values["value"])
            new = jnp.where(matched, scope.pick(value, match), old)
            return new if scope.slope is None else new + who.total(scope.slope * (value - who.read(field)))
        new = old + _total(scope, effect, who, "value" if effect.op == "add" else "amount")
        if "limit" in values:
            limit = scope.pick(storable(scope, values["limit"]), match)
            new = jnp.where(matched & (new > limit) & (new > old), jnp.maximum(old, limit), new)
        return jnp.clip(new, -LARGEST, LARGEST)

    return _over_run(field, who.run, change)


def _over_run(field: Array, run: range, change: Callable[[Array], Array]) -> Array:
    """Changes to slots that the field does not reach are dropped."""
    part = field[run.start : run.stop]
    changed = change(jnp.pad(part, (0, len(run) - len(part))))[: len(part)]
    return field.at[run.start : run.stop].set(changed.astype(field.dtype))
