"""Applies a rule's effects, as updates of the state that are masked by its matches.

When several matches act on one target, amounts add up, and for an assignment the first match wins.
"""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxworld.core.state import State
from jaxworld.stages.rules import spawning, state_keys
from jaxworld.stages.rules.expressions import evaluate, evaluate_finite
from jaxworld.stages.rules.program import MAX_NUMBER, RuleEffect
from jaxworld.stages.rules.scope import EntityRef, Scope
from jaxworld.stages.rules.sector_calls import SECTOR_EFFECTS
from jaxworld.stages.rules.sector_effects import apply_sector_effect


def apply_effects(scope: Scope, effects: Iterable[RuleEffect]) -> State:
    """Applies effects in order, so that each sees what those before it did."""
    for effect in effects:
        if effect.op == "let":
            scope = scope.bind(effect.name, evaluate(scope, dict(effect.values)["value"]))
        else:
            scope = scope.replace(state=_apply_effect(scope, effect))
    return scope.state


def _apply_effect(scope: Scope, effect: RuleEffect) -> State:
    state = scope.state
    if effect.op == "spawn":
        return spawning.spawn(scope, effect)
    if effect.op in SECTOR_EFFECTS:
        return apply_sector_effect(scope, effect)
    if effect.op == "end":
        return state.replace(terminated=state.terminated | jnp.any(scope.mask))
    if effect.op == "activate":
        activated = scope.triggers(effect.name) & jnp.any(scope.mask)
        triggered = jnp.maximum(state.events[state_keys.TRIGGERED], activated)
        return state.replace(events=state.events | {state_keys.TRIGGERED: triggered})
    if effect.target is None:
        # A variable is like the field of a single entity that every match refers to.
        owner = EntityRef.over_range(range(1), axis=0)
        value = _update_field(scope, effect, owner, state.variables[effect.name][None])[0]
        return state.replace(variables=state.variables | {effect.name: value})

    target = evaluate(scope, effect.target)
    scope = _where_exists(scope, target)
    if effect.op == "teleport":
        return spawning.teleport(scope, effect, target)
    return _apply_to_entity(scope, effect, target)


def _where_exists(scope: Scope, target: EntityRef) -> Scope:
    """Drops the matches whose target is no entity, or one whose slot has gone to another."""
    exists = target.slot >= 0
    if target.id is not None:
        exists &= target.read(scope.state.entities.id) == target.id
    if scope.mask_gradient is not None:
        scope = scope.replace(mask_gradient=scope.mask_gradient * exists)
    return scope.where(exists)


def _apply_to_entity(scope: Scope, effect: RuleEffect, target: EntityRef) -> State:
    state = scope.state
    entities = state.entities
    slots = target.slot_range
    match effect.op:
        case "reward":
            return state.replace(reward=_update_field(scope, effect, target, state.reward))
        case "remove":
            _, is_removed = target.first_match(scope.mask & (target.slot >= scope.world.seats))
            entities = entities.replace(active=_map_range(entities.active, slots, lambda active: active & ~is_removed))
        case "push":
            push = jnp.stack([_sum_argument(scope, effect, target, axis) for axis in "xyz"], axis=1)
            entities = entities.replace(velocity=entities.velocity.at[slots.start : slots.stop].add(push))
        case _ if effect.name == "angle":
            # Only entities with a match take the new yaw, as the round trip through degrees is not exact.
            degrees = _update_field(scope, effect, target, jnp.degrees(entities.yaw))
            _, is_turned = target.first_match(scope.mask)
            new_yaw = jnp.radians(degrees[slots.start : slots.stop])
            yaw = _map_range(entities.yaw, slots, lambda old_yaw: jnp.where(is_turned, new_yaw, old_yaw))
            entities = entities.replace(yaw=yaw)
        case _ if effect.name == "health":
            entities = entities.replace(health=_update_field(scope, effect, target, entities.health))
        case _:
            attribute = _update_field(scope, effect, target, entities.attributes[effect.name])
            entities = entities.replace(attributes=entities.attributes | {effect.name: attribute})
    return state.replace(entities=entities)


def _sum_argument(scope: Scope, effect: RuleEffect, target: EntityRef, parameter: str) -> Float[Array, " range"]:
    """Returns, for each of the target's slots, the sum of one argument over its matches. The default is 0."""
    term = dict(effect.values).get(parameter)
    if term is None:
        return jnp.zeros(len(target.slot_range))
    amount = evaluate_finite(scope, term)
    total = target.sum_by_slot(jnp.where(scope.mask, amount, 0.0))
    if scope.mask_gradient is None:
        return total
    return total + target.sum_by_slot(scope.mask_gradient * amount)


def _update_field(scope: Scope, effect: RuleEffect, target: EntityRef, field: Float[Array, " n"]) -> Float[Array, " n"]:
    """Returns a field, which has an entry for each slot, after an effect has set it or added to it."""
    arguments = dict(effect.values)
    first_match, has_match = target.first_match(scope.mask)

    def assign(old: Float[Array, " range"]) -> Float[Array, " range"]:
        value = evaluate_finite(scope, arguments["value"])
        new = jnp.where(has_match, scope.gather(value, first_match), old)
        if scope.mask_gradient is None:
            return new
        return new + target.sum_by_slot(scope.mask_gradient * (value - target.read(field)))

    def add(old: Float[Array, " range"]) -> Float[Array, " range"]:
        new = old + _sum_argument(scope, effect, target, "value" if effect.op == "add" else "amount")
        if "limit" in arguments:
            # A value that is already above the limit stays where it is.
            limit = scope.gather(evaluate_finite(scope, arguments["limit"]), first_match)
            new = jnp.where(has_match & (new > limit) & (new > old), jnp.maximum(old, limit), new)
        return jnp.clip(new, -MAX_NUMBER, MAX_NUMBER)

    return _map_range(field, target.slot_range, assign if effect.op == "set" else add)


def _map_range(field: Array, slots: range, update: Callable[[Array], Array]) -> Array:
    """Applies `update` to a range of a field's slots. Slots past the field's end read as 0, and are not written."""
    old = field[slots.start : slots.stop]
    new = update(jnp.pad(old, (0, len(slots) - len(old))))[: len(old)]
    return field.at[slots.start : slots.stop].set(new.astype(field.dtype))
