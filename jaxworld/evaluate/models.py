"""Turns the model that `open_loop` is given into the world in which a recording's actions are replayed."""

import os
from typing import Any

from jaxworld.core.variants import layout_difference
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, match_name
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.worlds.catalogue import resolve_source
from jaxworld.worlds.make import make

RULE_BASED = "written"  # what users call a world's own rule-based stages and renderer


def is_rule_based_name(name: str) -> bool:
    """Returns whether a model's name, as a user typed it, stands for the rule-based world."""
    return name.strip().casefold() == RULE_BASED


def model_as_world(model: Any, recorded: World, stage: str | None, recording: str) -> tuple[str, World]:
    """Returns the name to report a model by, and a world that runs it.

    Args:
        model: A stage, a world, or the name or path of either.
        recorded: The world in which the recording was made. A stage is put into this.
        stage: The name of the stage to replace, if the model does not declare it.
        recording: The recording's name, for messages.
    """
    name = model.label if isinstance(model, World) else getattr(model, "name", type(model).__name__)
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        model = recorded if is_rule_based_name(name) else _open_model_or_world(name)
        if isinstance(model, World) and name.strip().casefold() == model.name:  # a name that two worlds can have
            name = model.label
    if isinstance(model, World):
        if stage is not None:
            raise JaxworldValueError(f"{name} is a whole world, so it replaces no stage. Leave out {stage!r}.")
        _check_compatible(name, model, recorded, recording)
        return name, model
    if not hasattr(model, "writes"):
        raise JaxworldValueError(f"{name} is neither a stage nor a world, but of type {type(model).__name__}")
    stage = stage or getattr(model, "replaces", None)
    if stage is None:
        raise JaxworldValueError(
            f"say which stage {name} replaces, with --stage or stage=: {join_names(recorded.stages)}"
        )
    return name, recorded.with_stage(match_name(stage, recorded.stages, "stage", recording), model)


def _open_model_or_world(name: str) -> Any:
    """Opens a model, or else makes a world. A pretrained model wins over a built-in world of the same name."""
    try:
        find_model_source(name)
    except JaxworldError as no_model:
        try:
            resolve_source(name)
        except JaxworldError:
            raise type(no_model)(f"{no_model} Nor is it a world.") from None
        return make(name)
    return open_model(name)


def _check_compatible(name: str, world: World, recorded: World, recording: str) -> None:
    """Raises unless the recorded states mean the same in `world` as in the world that was recorded."""
    if difference := layout_difference(world, recorded):
        raise JaxworldValueError(f"{recording} was recorded in {recorded.name}, and {name} has {difference}")
