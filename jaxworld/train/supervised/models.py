"""The models that a config can name."""

import importlib
from typing import Any

from jaxworld.core.errors import JaxworldError, listing, match_name
from jaxworld.train.reading import Document
from jaxworld.train.supervised.model import Model
from jaxworld.worlds.checking import build_model
from jaxworld.worlds.spec import Table

# Each is a module of this package and a class in it, imported only when it is asked for.
MODELS = {
    "completion": "growth.CompletionModel",
    "discovery": "growth.DiscoveryModel",
    "entities": "entities.EntitiesModel",
    "events": "events.EventsModel",
    "judge": "judges.JudgeModel",
    "movement": "movement.MovementModel",
    "renderer": "renderer.RendererModel",
    "residual": "residual.ResidualModel",
    "video": "video.ActionVideoModel",
}


def find_model(table: dict[str, Any], document: Document) -> tuple[type[Model], Table]:
    """The class that a [model] table names, and its checked settings."""

    def choice(key: str, known: Any, what: str, usual: str | None = None) -> str:
        if (value := table.get(key, usual)) is None:
            raise JaxworldError(
                f"{document.where(('model',))}: [model] needs a `{key}`. Choose from: {listing(known)}."
            )
        return match_name(str(value), known, what, document.where(("model", key)))

    module, _, name = MODELS[choice("name", MODELS, "model")].rpartition(".")
    model: type[Model] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    preset = model.presets[choice("size", model.presets, "size", "small")]
    given = {key: value for key, value in table.items() if key not in ("name", "size")}
    return model, build_model(model.Settings, {**preset, **given}, lambda key: document.where(("model", *key)), 1)
