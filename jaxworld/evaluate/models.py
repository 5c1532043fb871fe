"""Whatever stands for a model, as the world in which a recording's actions are played."""

import os
from typing import Any

import jax
import numpy as np

from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, match_name
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.worlds.catalogue import find_entry
from jaxworld.worlds.make import make

WRITTEN = "written"  # the recorded world's own rules


def names_written(name: str) -> bool:
    return name.strip().casefold() == WRITTEN


def model_world(model: Any, recorded: World, stage: str | None, recording: str) -> tuple[str, World]:
    """What to call the model, and its world."""
    name = getattr(model, "name", type(model).__name__)
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        model = recorded if names_written(name) else _open(name)
    if isinstance(model, World):
        if stage is not None:
            raise JaxworldValueError(f"{name} is a whole world, so it replaces no stage. Leave out {stage!r}.")
        _check_same_place(name, model, recorded, recording)
        return name, model
    if not hasattr(model, "writes"):
        raise JaxworldValueError(f"{name} is neither a stage nor a world, but of type {type(model).__name__}")
    if (stage := stage or getattr(model, "replaces", None)) is None:
        raise JaxworldValueError(f"say which stage {name} replaces, with --stage or stage=: {listing(recorded.stages)}")
    return name, recorded.with_stage(match_name(stage, recorded.stages, "stage", recording), model)


def _open(name: str) -> Any:
    """A shipped model comes before a built-in world of the same name."""
    try:
        find_model_source(name)
    except JaxworldError as no_model:
        try:
            find_entry(name)
        except JaxworldError:
            raise JaxworldValueError(f"{no_model} Nor is it a world.") from None
        return make(name)
    return open_model(name)


def _check_same_place(name: str, world: World, recorded: World, recording: str) -> None:
    def outline(world: World) -> np.ndarray:
        return np.asarray(world.terrain.bounds(world.terrain.start(np.int32(0), jax.random.key(0))))  # type: ignore[arg-type]

    for what, same in (
        ("other kinds", world.kinds.names == recorded.kinds.names),
        ("other levels", world.levels == recorded.levels and np.allclose(outline(world), outline(recorded))),
        ("another number of players", (world.players, world.seats) == (recorded.players, recorded.seats)),
    ):
        if not same:
            raise JaxworldValueError(f"{recording} was recorded in {recorded.name}, and {name} has {what}")
