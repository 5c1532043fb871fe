"""The models that a config can name."""

import importlib
from typing import Any

from jaxworld.config.documents import Document
from jaxworld.config.validation import build_model
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, match_name
from jaxworld.storage.pretrained import find_model_source
from jaxworld.train.supervised.model import Model
from jaxworld.worlds.spec import Table

# Each is a module of this package and a class in it, imported only when it is asked for.
MODELS = {
    "completion": "growth.models.CompletionModel",
    "discovery": "growth.models.DiscoveryModel",
    "entities": "entities.motion.EntitiesModel",
    "events": "entities.events.EventsModel",
    "judge": "video.judges.JudgeModel",
    "movement": "movement.model.MovementModel",
    "renderer": "video.renderer.RendererModel",
    "residual": "residual.ResidualModel",
    "video": "video.action_model.ActionVideoModel",
}


def find_model(table: dict[str, Any], document: Document) -> tuple[type[Model], Table]:
    """The class that a [model] table names, and its checked settings."""
    model = _named_model(table, document)
    preset = model.presets[_choice(table, document, "size", model.presets, "size", "small")]
    given = {key: value for key, value in table.items() if key not in ("name", "size")}
    return model, build_model(model.Settings, {**preset, **given}, lambda key: document.where(("model", *key)), 1)


def anchored_model(table: dict[str, Any], document: Document) -> dict[str, Any]:
    """A [model] table in which the checkpoints that it names are found from any working directory."""
    try:
        keys = getattr(_named_model(table, document).Settings, "checkpoint_keys", ())
    except JaxworldError:
        return table  # a sweep may yet name the model, and `find_model` refuses a table that still names none
    return table | {
        key: find_model_source(table[key], document.folder, document.where(("model", key)))
        for key in keys
        if isinstance(table.get(key), str)
    }


def _named_model(table: dict[str, Any], document: Document) -> type[Model]:
    module, _, name = MODELS[_choice(table, document, "name", MODELS, "model")].rpartition(".")
    model: type[Model] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return model


def _choice(
    table: dict[str, Any], document: Document, key: str, known: Any, what: str, usual: str | None = None
) -> str:
    if (value := table.get(key, usual)) is None:
        raise JaxworldValueError(
            f"{document.where(('model',))}: [model] needs a `{key}`. Choose from: {listing(known)}."
        )
    return match_name(str(value), known, what, document.where(("model", key)))
