"""The models that a config's `[model]` table can name."""

import importlib
from collections.abc import Collection
from typing import Any

from jaxworld.config.documents import Document
from jaxworld.config.validation import build_model
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, match_name
from jaxworld.storage.pretrained import find_model_source
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.model import Model

# Each value is a module of this package and a class in it. A module is imported only when a config names it.
MODELS = {
    "completion": "growth.models.CompletionModel",
    "control": "control.ControlModel",
    "discovery": "growth.models.DiscoveryModel",
    "entities": "entities.motion.EntitiesModel",
    "events": "entities.events.EventsModel",
    "judge": "video.judges.JudgeModel",
    "memory_renderer": "appearance.model.MemoryRendererModel",
    "movement": "movement.model.MovementModel",
    "renderer": "video.renderer.RendererModel",
    "residual": "residual.ResidualModel",
    "video": "video.action_model.ActionVideoModel",
    "warping_video": "video.warping_model.WarpingVideoTrainer",
}


def resolve_model(table: dict[str, Any], document: Document) -> tuple[type[Model], ModelSettings]:
    """Returns the class that a `[model]` table names, and its validated settings with the preset's defaults."""
    model_class = _named_model(table, document)
    size = _read_choice(table, document, "size", model_class.presets, "size", default="small")
    overrides = {key: value for key, value in table.items() if key not in ("name", "size")}
    values = {**model_class.presets[size], **overrides}
    return model_class, build_model(model_class.Settings, values, lambda key: document.where(("model", *key)), 1)


def resolve_checkpoint_paths(table: dict[str, Any], document: Document) -> dict[str, Any]:
    """Returns a `[model]` table whose checkpoint paths no longer depend on the working directory."""
    try:
        checkpoint_keys = getattr(_named_model(table, document).Settings, "checkpoint_keys", ())
    except JaxworldError:
        return table  # a sweep may still name the model; if nothing does, `resolve_model` reports it
    resolved = dict(table)
    for key in checkpoint_keys:
        if isinstance(table.get(key), str):
            resolved[key] = find_model_source(table[key], document.folder, document.where(("model", key)))
    return resolved


def import_model(name: str) -> type[Model]:
    """Returns the class of one of `MODELS`."""
    module, _, class_name = MODELS[name].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), class_name)


def _named_model(table: dict[str, Any], document: Document) -> type[Model]:
    return import_model(_read_choice(table, document, "name", MODELS, "model"))


def _read_choice(
    table: dict[str, Any], document: Document, key: str, choices: Collection[str], noun: str, default: str | None = None
) -> str:
    """Returns the choice that `table[key]` names. `noun` is what the error message calls a choice."""
    value = table.get(key, default)
    if value is None:
        raise JaxworldValueError(
            f"{document.where(('model',))}: [model] needs a `{key}`. Choose from: {join_names(choices)}."
        )
    return match_name(str(value), choices, noun, document.where(("model", key)))
