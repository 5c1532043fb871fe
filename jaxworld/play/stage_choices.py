"""The choice, for each stage, between its rule, a network and nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.play.folder import Checkpoint
from jaxworld.play.world_versions import Edition

RULE, OFF, OWN = "rule", "off", "own"  # any other choice is the name of a checkpoint; OWN is the world's own network

# The rule that each class of network stands in for, unless its checkpoint says.
_REPLACES = {"LearnedMovement": "movement", "LearnedEntities": "behaviour", "LearnedEvents": "damage"}


def as_made(edition: Edition) -> dict[str, str]:
    """Every stage's first choice, in an order that keeps both the rules' and the world's own."""
    order, place = list(edition.rules), 0
    for name in edition.world.stages:
        if name not in order:
            order.insert(place, name)
        place = order.index(name) + 1
    own = iter(edition.world.stages)
    order = [next(own) if name in edition.world.stages else name for name in order]
    return {name: OWN if name in edition.networks else RULE if name in edition.world.stages else OFF for name in order}


def offers(edition: Edition, checkpoints: Mapping[str, Checkpoint], stage: str) -> list[str]:
    own = type(edition.world.stages[stage]).__name__ if stage in edition.networks else None
    fitting = [
        name
        for name, found in checkpoints.items()
        if stage == (found.replaces or _REPLACES.get(found.type)) or (found.type == own and not found.replaces)
    ]
    networks = [OWN] * (own is not None) + [name for name in fitting if name != edition.networks.get(stage)]
    return [RULE] * (stage in edition.rules) + networks + [OFF]


def checked(edition: Edition, checkpoints: Mapping[str, Checkpoint], choices: Mapping[str, str]) -> dict[str, str]:
    known = as_made(edition)
    named = {match_name(stage, known, "stage"): choice for stage, choice in choices.items()}
    return {
        stage: match_name(choice, offers(edition, checkpoints, stage), "choice", f"the stage {stage}")
        for stage, choice in named.items()
    }


def switched(edition: Edition, choices: Mapping[str, str], open_model: Callable[[str], Any]) -> World:
    """`choices` has one for every stage of `as_made`, in its order."""
    if choices == as_made(edition):
        return edition.world
    kept = {name: choice for name, choice in choices.items() if choice != OFF}
    # A residual wraps the rule that it finds in its place.
    rules, own = edition.world.stages | edition.rules, edition.world.stages
    table = {name: (own if choice == OWN else rules)[name] for name, choice in kept.items()}
    world = edition.world.replace(stage_table=table, stage_order=tuple(table), restaged=True)
    for name, choice in kept.items():
        if choice not in (RULE, OWN):
            try:
                world = world.with_stage(name, open_model(choice))
            except JaxworldError as error:
                raise JaxworldValueError(f"{choice} cannot be the stage {name}: {error}") from None
    return world
