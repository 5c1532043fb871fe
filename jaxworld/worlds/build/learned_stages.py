"""Applies a world file's [stages] table, which removes stages, or puts learned ones in place of them or beside them.

`jaxworld.storage` is imported only inside functions, so that a world without learned stages does not load Orbax.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.core.variants import register_variant
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.worlds.formats.world_file import Layer
from jaxworld.worlds.spec import Source, StageSpec

# A shipped stage that has been retrained keeps the hash that it was released with, so that the states, recordings and
# runs of every world file that names it still fit. Each key is the start of the present weights' own hash.
_RETRAINED = {
    "e14e58bbb6b842c9": "adf06188ed76e541652741ba71486b22060a50c9c781051f8c7892fd2226c193",
    "356f1573451192ae": "1af2adbfd3a1bb8311c1fafbe18d5e571c2da37ac7f85757f2085348f739f99e",
    "d846fa995e9ccc66": "3a2d319dd34a2e1d39a2b364283d0d2cd9c6630fb3da310503f4eb239887c00a",
    "ee99dd8a018b260f": "3684ff7a46da1fee0fa1c6cdd056e3eafdbc6a32e249a4b95bf12eaa890bfce0",
}


def resolve_model_paths(layer: Layer, folder: Path) -> None:
    """Rewrites one file's [stages] in place, so that its checkpoints are found from any working directory."""
    stages = layer.tables.get("stages", {})
    for name, entry in stages.items():
        if isinstance(entry, bool):
            continue
        from jaxworld.storage.pretrained import find_model_source

        table = {"model": entry} if isinstance(entry, str) else entry
        stages[name] = table | {"model": find_model_source(table["model"], folder, layer.places["stages", name])}


def apply_stages_table(world: World, source: Source) -> World:
    """Applies the entries of [stages] in order.

    The changes become part of the world's fingerprint, which hashes each model's weights and not its path.
    """
    changes: list[Any] = []
    for name, entry in source.spec.stages.items():
        with source.errors_at(("stages", name)):
            if entry is False:
                world = world.without_stage(name)
                changes.append(name)
            elif isinstance(entry, StageSpec):
                stage = _load_stage(entry.model)
                world = _insert_stage(world, name, stage, entry.after)
                changes.append([name, entry.after and entry.after.casefold(), hash_stage(stage)])
    if not changes:
        return world
    digest = hashlib.sha256(json.dumps([world.origin, changes]).encode()).hexdigest()
    variant = world.replace(origin=digest[: len(world.origin)], restaged=False, variant_of=world.origin)
    register_variant(variant)
    return variant


def _load_stage(model: str) -> Any:
    from jaxworld.storage.pretrained import open_model

    stage = open_model(model)
    if not hasattr(stage, "writes"):
        raise JaxworldValueError(f"{model} is not a stage but of type {type(stage).__name__}")
    return stage


def _insert_stage(world: World, name: str, stage: Any, after: str | None) -> World:
    if after is None and name not in world.stages:
        raise JaxworldValueError(
            f"there is no stage {name!r} to replace. {suggest_name(name, world.stages)} "
            f'To add one, say where: {name} = {{ model = "...", after = "movement" }}'
        )
    return world.with_stage(name, stage, after)


def hash_stage(stage: Any) -> str:
    """Returns the hash of a stage's structure and weights, which goes into a world's fingerprint."""
    from jaxworld.storage.checkpoints.serialise import serialise_tree

    description, arrays = serialise_tree(stage)
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for array in arrays.values():
        digest.update(np.asarray(array).tobytes())
    return _RETRAINED.get(digest.hexdigest()[:16], digest.hexdigest())
