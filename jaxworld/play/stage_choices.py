"""The Stages panel's choice for each stage: its rule-based version, a network, or nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, match_name
from jaxworld.play.folder import CheckpointInfo
from jaxworld.play.world_versions import WorldVersion

# A choice is one of these three, or the name of a checkpoint.
RULE = "rule"
OFF = "off"
OWN_NETWORK = "own"  # the network that the world itself has for this stage

# The stage that each class of network replaces, unless its checkpoint names one.
_DEFAULT_STAGES = {"LearnedMovement": "movement", "LearnedEntities": "behaviour", "LearnedEvents": "damage"}


def default_choices(version: WorldVersion) -> dict[str, str]:
    """Returns the choices that give the world as it was made. Rule-based stages that it has removed are off."""
    choices = {}
    for stage in _merge_stage_orders(list(version.rule_stages), list(version.world.stages)):
        if stage in version.network_sources:
            choices[stage] = OWN_NETWORK
        elif stage in version.world.stages:
            choices[stage] = RULE
        else:
            choices[stage] = OFF
    return choices


def available_choices(version: WorldVersion, checkpoints: Mapping[str, CheckpointInfo], stage: str) -> list[str]:
    """Returns what a stage's menu offers."""
    choices = []
    if stage in version.rule_stages:
        choices.append(RULE)
    own_class = None
    if stage in version.network_sources:
        choices.append(OWN_NETWORK)
        own_class = type(version.world.stages[stage]).__name__
    for name, info in checkpoints.items():
        if info.replaces:
            fits = info.replaces == stage
        else:
            fits = _DEFAULT_STAGES.get(info.type) == stage or info.type == own_class
        if fits and name != version.network_sources.get(stage):
            choices.append(name)
    return [*choices, OFF]


def check_choices(
    version: WorldVersion, checkpoints: Mapping[str, CheckpointInfo], choices: Mapping[str, str]
) -> dict[str, str]:
    """Checks the choices that a tab sent, and returns them in their exact spelling."""
    stages = default_choices(version)
    checked = {}
    for name, choice in choices.items():
        stage = match_name(name, stages, "stage")
        available = available_choices(version, checkpoints, stage)
        checked[stage] = match_name(choice, available, "choice", f"the stage {stage}")
    return checked


def apply_choices(version: WorldVersion, choices: Mapping[str, str], load_model: Callable[[str], Any]) -> World:
    """Returns the world with the chosen stages. `choices` has the keys of `default_choices`, in the same order."""
    if choices == default_choices(version):
        return version.world
    enabled = {name: choice for name, choice in choices.items() if choice != OFF}
    # A stage that gets a checkpoint first gets its rule, since a residual network wraps the stage that it replaces.
    own_stages = version.world.stages
    rule_stages = own_stages | version.rule_stages
    table = {name: own_stages[name] if choice == OWN_NETWORK else rule_stages[name] for name, choice in enabled.items()}
    world = version.world.replace(stage_table=table, stage_order=tuple(table), restaged=True)
    for name, choice in enabled.items():
        if choice not in (RULE, OWN_NETWORK):
            try:
                world = world.with_stage(name, load_model(choice))
            except JaxworldError as error:
                raise error.with_prefix(f"{choice} cannot be the stage {name}") from None
    return world


def _merge_stage_orders(rule_order: list[str], world_order: list[str]) -> list[str]:
    """Returns the stages of both lists in one order. Where the two disagree, the world's order wins."""
    merged = list(rule_order)
    position = 0
    for name in world_order:
        if name not in merged:
            merged.insert(position, name)
        position = merged.index(name) + 1
    world_stages = iter(world_order)
    return [next(world_stages) if name in world_order else name for name in merged]
