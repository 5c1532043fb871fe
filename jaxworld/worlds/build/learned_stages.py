"""The [stages] table of a world file: learned stages in place of written ones, or beside them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.config.layers import Layer
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggestion
from jaxworld.storage.checkpoints.serialise import describe
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.worlds.spec import Source, StageSpec


def anchor_stages(layer: Layer, folder: Path) -> None:
    """Gives one file's checkpoints paths that hold from any working directory."""
    stages = layer.tables.get("stages", {})
    for name, entry in stages.items():
        if not isinstance(entry, bool):
            entry = {"model": entry} if isinstance(entry, str) else entry
            stages[name] = entry | {"model": find_model_source(entry["model"], folder, layer.places["stages", name])}


def restage(world: World, source: Source) -> World:
    """The entries apply in order. The fingerprint gains them, with each model's weights in place of its path."""
    changes: list[Any] = []
    for name, entry in source.spec.stages.items():
        with source.blaming(("stages", name)):
            if entry is False:
                world = world.without_stage(name)
                changes.append(name)
            elif isinstance(entry, StageSpec):
                stage = open_model(entry.model)
                world = _with_learned(world, name, entry, stage)
                changes.append([name, entry.after and entry.after.casefold(), _digest(stage)])
    if not changes:
        return world
    origin = hashlib.sha256(json.dumps([world.origin, changes]).encode()).hexdigest()[: len(world.origin)]
    return world.replace(origin=origin, restaged=False)


def _with_learned(world: World, name: str, entry: StageSpec, stage: Any) -> World:
    if not hasattr(stage, "writes"):
        raise JaxworldValueError(f"{entry.model} is not a stage but of type {type(stage).__name__}")
    if entry.after is None and name not in world.stages:
        raise JaxworldValueError(
            f"there is no stage {name!r} to replace. {suggestion(name, world.stages)} "
            f'To add one, say where: {name} = {{ model = "...", after = "movement" }}'
        )
    return world.with_stage(name, stage, entry.after)


def _digest(stage: Any) -> str:
    description, arrays = describe(stage)
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for array in arrays.values():
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()
