"""Puts learned stages in the place of a world's rule-based ones."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.stages.spawning import Spawner

ENTITIES = "entities"
EVENTS = "events"
VIDEO = "video"

# The rule-based stages whose work each of the two does. A world has only some of them.
_REPLACED = {
    ENTITIES: ("behaviour", "charges", "falling", "projectiles"),
    EVENTS: (
        "floor_damage",
        "weapons",
        "summoning",
        "healing",
        "blasts",
        "splashes",
        "hazards",
        "voodoo_dolls",
        "damage",
        "counters",
        "rising",
        "pickups",
        "powers",
        "scripts",
        "rules",
        "outcome",
    ),
}


def check_choice(world: World, learned: Collection[str]) -> None:
    """Raises if these learned stages and the remaining rules would leave something undone, or do it twice."""
    if ENTITIES in learned and EVENTS not in learned and "behaviour" in world.stages:
        raise JaxworldValueError(
            f"`{ENTITIES}` only moves the monsters, and `{EVENTS}` predicts their attacks. Add [models.{EVENTS}]."
        )
    for group, replaced in _REPLACED.items():
        if group in learned and (twice := [name for name in replaced if name in learned]):
            raise JaxworldValueError(f"`{group}` takes the place of the stage `{twice[0]}`. Keep one of the two.")


def assemble_learned_world(world: World, models: Mapping[str, Any]) -> World:
    """Returns the world with some stages learned.

    Args:
        world: The rule-based world.
        models: By name, the stage to use, or False for none. Every other stage stays a rule.
    """
    if VIDEO in models:
        return models[VIDEO].as_world(world.name)
    world = _keep_rule_based_start(world)
    stages = {name: stage for name, stage in models.items() if stage is not False}
    removed = {name for name in models if name not in stages}
    for name, stage in stages.items():
        if name not in _REPLACED:
            world = world.with_stage(name, stage)

    # Events are sampled after the players have moved, and before anything else has.
    previous = "movement"
    for name in (EVENTS, ENTITIES):
        if name in stages:
            world = world.with_stage(name, stages[name], after=previous)
            removed.update(_REPLACED[name])
            previous = name
    if ENTITIES in stages and not stages[ENTITIES].projectiles:
        removed.discard("projectiles")
    for name in removed.intersection(world.stages):
        world = world.without_stage(name)
    return world


def _keep_rule_based_start(world: World) -> World:
    """Makes the world reset with its rule-based stages, whichever stages it has later.

    A scenario's scripts place its monsters before the first state, so no recording can teach that.
    """
    spawner = world.spawner
    if not isinstance(spawner, Spawner) or not spawner.warm_up:
        return world
    stages = {name: world.stage_table[name] for name in spawner.warm_up}
    return world.replace(spawner=spawner.replace(warm_up_stages=stages))
