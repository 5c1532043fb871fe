"""Properties that scripts and rules change for single entities during an episode, such as speed and scale.

A world has a property only if something names it. The property is then an attribute that starts at the kind's value,
and the stages and the renderer read that attribute instead of their tables by kind.
"""

from collections.abc import Collection

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxworld.core.action import Action
from jaxworld.core.attributes import ALPHA, HEIGHT, RENDER_STYLE, SCALE_X, SCALE_Y, VIEW_HEIGHT, Attribute, RenderStyle
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import Entities, State
from jaxworld.core.step import call_stage, stage_key
from jaxworld.core.world import World
from jaxworld.errors import match_name
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages.attributes import (
    ATTACKER,
    DAMAGE,
    DAMAGE_FACTOR,
    DIED,
    GRAVITY,
    HITS,
    HURT,
    IS_INVULNERABLE,
    JUMP_SPEED,
    MASS,
    SPEED,
    STRUCK,
)
from jaxworld.stages.context import BuildContext

PROPERTY_ATTRIBUTES = {
    "speed": SPEED,
    "damage_factor": DAMAGE_FACTOR,
    "invulnerable": IS_INVULNERABLE,
    "render_style": RENDER_STYLE,
    "alpha": ALPHA,
    "scale_x": SCALE_X,
    "scale_y": SCALE_Y,
    "view_height": VIEW_HEIGHT,
    "height": HEIGHT,
    "mass": MASS,
    "jump_z": JUMP_SPEED,
    "gravity": GRAVITY,
}
PROPERTIES = ("health", *PROPERTY_ATTRIBUTES)

# The render style and the alpha for each value of a kind's `blend`
_BLENDS = {
    "opaque": (RenderStyle.NORMAL, 1.0),
    "half": (RenderStyle.TRANSLUCENT, 0.5),
    "additive": (RenderStyle.ADD, 1.0),
    "shadow": (RenderStyle.OPT_FUZZY, 0.5),
}


def add_properties(context: BuildContext, names: Collection[str]) -> None:
    """Adds some of the PROPERTIES to a world, before its stages are built. The name "damage" prepares `hurt_now`."""
    names = {match_name(name, (*PROPERTIES, "damage"), "property") for name in names}
    if names & {"health", "damage"}:
        context.rule_words = {*context.rule_words, "damage"}  # which asks for the damage stage
    if names & {"render_style", "alpha"}:  # the renderer needs both
        names |= {"render_style", "alpha"}
    initial_values = _initial_values(context)
    for name, attribute in PROPERTY_ATTRIBUTES.items():
        if name in names:
            context.set_initial(attribute, initial_values.get(attribute, attribute.initial))
            context.add(attribute)


def add_falling(context: BuildContext) -> None:
    """Makes whatever is spawned above the floor fall. Call it before the stages are built."""
    add_properties(context, ["gravity"])


def _initial_values(context: BuildContext) -> dict[Attribute, ArrayLike]:
    """Returns the initial values of the properties that depend on the kind or the world."""
    table = context.kind_table
    movement = context.spec.movement
    style, alpha = np.array([_BLENDS[kind.blend] for kind in table.kinds.values()], float).T
    return {
        SPEED: np.append(1.0, table.speeds[1:]),  # kind 0 is the player
        RENDER_STYLE: style,
        ALPHA: alpha,
        SCALE_X: table.column("scale"),
        SCALE_Y: table.column("scale"),
        VIEW_HEIGHT: movement.eye_height,
        HEIGHT: table.column("height"),
        MASS: table.column("mass"),
        JUMP_SPEED: movement.jump_speed,
    }


def get_property(world: World, state: State, name: str, slot: Int[Array, ""]) -> Float[Array, ""]:
    """Returns a property of the entity in a slot. One that it cannot have, like an item's speed, is its kind's."""
    entities = state.entities
    if name == "health":
        return take(entities.health, slot)
    attribute = PROPERTY_ATTRIBUTES[name]
    values = attribute.read(entities)
    initial = take(world.kinds.attributes[attribute.name], take(entities.kind, slot))
    return jnp.where(slot < len(values), take(values, jnp.minimum(slot, len(values) - 1)), initial)


def set_property(world: World, state: State, name: str, mask: Bool[Array, " slots"], value: ArrayLike) -> State:
    """Sets a property of the entities in `mask`. A health of 0 or less kills at once, and the dead keep theirs."""
    entities = state.entities
    if name != "health":
        return state.replace(entities=entities.with_rows_where(mask, 0, **{PROPERTY_ATTRIBUTES[name].name: value}))
    mask = _mortals(world, entities, mask)
    state = state.replace(entities=entities.with_rows_where(mask, 0, health=value))
    return _apply_damage(world, state, mask & (jnp.asarray(value) <= 0), 0.0, -1)


def hurt_now(
    world: World, state: State, mask: Bool[Array, " slots"], amount: ArrayLike, activator: ArrayLike = -1
) -> State:
    """Hurts the entities in `mask` after this tick's damage stage has run, without pushing them.

    Args:
        world: The world.
        state: The state after the damage stage.
        mask: The victims.
        amount: The damage before armour and other factors. A negative amount heals, up to the kind's health.
        activator: The slot of the player or actor that takes the blame, or -1.
    """
    entities = state.entities
    mask = _mortals(world, entities, mask)
    actors = entities.head(len(mask))
    amount = jnp.asarray(amount, float)
    full_health = take(world.kinds.health, actors.kind)
    heals = mask & (amount < 0) & (actors.health < full_health)
    entities = entities.with_rows_where(heals, 0, health=jnp.minimum(actors.health - amount, full_health))
    return _apply_damage(world, state.replace(entities=entities), mask & (amount > 0), amount, activator)


def _mortals(world: World, entities: Entities, mask: Bool[Array, " slots"]) -> Bool[Array, " actors"]:
    """Returns which players and actors in `mask` are alive and can die."""
    actors = entities.head(world.kinds.pool_ends[Pool.ACTORS])
    return mask[: len(actors.id)] & actors.active & (actors.activity < Activity.DEATH) & (actors.health > 0)


def _apply_damage(
    world: World, state: State, victims: Bool[Array, " actors"], amount: ArrayLike, attacker: ArrayLike
) -> State:
    """Runs the damage stage once more in this tick, for these hits alone, and adds its events to the earlier ones."""
    if "damage" not in world.stage_table:
        return state
    struck = victims & (jnp.asarray(attacker) >= 0) & (jnp.asarray(attacker) < len(victims))

    def apply(before: State) -> State:
        entities = HURT.write(before.entities, victims * amount).with_rows_where(struck, 0, **{ATTACKER.name: attacker})
        after = STRUCK.write(before.replace(entities=entities), struck)
        action = Action().for_players(world.seats)
        after = call_stage(world, "damage", world.stage_table["damage"], after, action, stage_key(after, "hurt_now"))
        if "counters" in world.stage_table:
            counted = HITS.write(after, jnp.zeros_like(HITS.read(after))) if HITS.is_in(after) else after
            counted = call_stage(world, "counters", world.stage_table["counters"], counted, action)
            after = after.replace(entities=counted.entities)

        velocity = before.entities.velocity[: len(victims)]
        entities = HURT.write(after.entities.with_head(velocity=velocity), HURT.read(before.entities))
        after = DAMAGE.write(after.replace(entities=entities), DAMAGE.read(before) + DAMAGE.read(after))
        after = DIED.write(after, DIED.read(before) | DIED.read(after))
        return STRUCK.write(after, STRUCK.read(before) | struck)

    return if_any_in_batch(victims, apply, state)
