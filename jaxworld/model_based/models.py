"""Reads the [models] table of a model-based run, and makes the config of each model's fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxworld.config.documents import Document
from jaxworld.config.tables import KeyPath, merge
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names, suggest_name
from jaxworld.model_based.learned_world import ENTITIES, EVENTS, VIDEO, check_choice
from jaxworld.train.config import TrainConfig, build_config
from jaxworld.train.supervised.registry import resolve_model
from jaxworld.vizdoom.objects import vizdoom_names

_RUN_KEYS = ("steps", "optimiser")  # of an entry; the rest are those of [model]

# An agent plays millions of ticks, so by default the networks are as small as will do.
_ENTITY_DEFAULTS = {
    "steps": 1_000_000,
    "optimiser": {"batch": 512, "batches": 200, "learning_rate": 1e-2},
    "width": 32,
    "depth": 1,
    "examples": 300_000,
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "control": {"steps": 100_000, "optimiser": {"batch": 128, "batches": 200, "learning_rate": 2e-2}},
    "movement": {"steps": 500_000, "optimiser": {"batches": 500, "learning_rate": 4e-3}, "width": 32, "depth": 1},
    ENTITIES: _ENTITY_DEFAULTS,
    EVENTS: _ENTITY_DEFAULTS,
    VIDEO: {
        "name": "warping_video",
        "steps": 20_000,
        "optimiser": {"muon": True, "batch": 48, "batches": 50, "learning_rate": 6e-3},
        "width": 32,
        "depth": 2,
        "sampling_steps": 1,
        "whiten": True,
    },
}


class ModelPlan:
    """What takes the place of a world's stages. Making it checks every entry, before any real step is spent.

    Args:
        config: The model-based run's config.
        world: The rule-based world.

    Attributes:
        fitted: The tables of the models that each round fits, with their defaults, by name.
        fixed: The other entries: the source of a trained stage, or False for a stage that is removed.
    """

    def __init__(self, config: TrainConfig, world: World) -> None:
        self._config = config
        self._world = world
        self.fitted: dict[str, dict[str, Any]] = {}
        self.fixed: dict[str, str | bool] = {}
        entries = {name: entry for name, entry in config.models.items() if entry is not True}
        for name, entry in entries.items():
            self._check_entry(name, entry)
            if isinstance(entry, dict):
                self.fitted[name] = merge(self._defaults(name, entry), entry)
            else:
                self.fixed[name] = entry
        if not self.fitted:
            raise JaxworldValueError(
                f"{config.where('models')}: a model-based run needs a model to fit. Add a table such as "
                f"[models.{EVENTS}] or [models.{VIDEO}]."
            )
        try:
            check_choice(world, [name for name, entry in entries.items() if entry is not False])
        except JaxworldValueError as error:
            raise error.with_prefix(config.where("models")) from None
        for name in self.fitted:
            fit = self.fit_config(name, [Path("recording")], seed=0)
            resolve_model(fit.model, fit.document)

    @property
    def uses_video(self) -> bool:
        """Whether a video model takes the place of the whole world."""
        return VIDEO in self.fitted

    @property
    def episode_ticks(self) -> int:
        """The ticks after which an episode is cut off, in the real game and in the learned one."""
        return int(self._world.params.get("outcome/timeout", 0)) or self._config.model_based.cap

    def fit_config(self, name: str, recordings: Sequence[Path], seed: int, base: Path | None = None) -> TrainConfig:
        """Returns the config of one model's supervised run. Its errors point to the lines of the model-based one."""
        table = self.fitted[name]
        model = {key: value for key, value in table.items() if key not in _RUN_KEYS}
        tables = {
            "learner": "supervised",
            "seed": seed,
            "checkpoint_seconds": self._config.checkpoint_seconds,
            "data": {"recordings": [str(path) for path in recordings]},
            "model": model if base is None else model | {"base": str(base)},
            **{key: table[key] for key in _RUN_KEYS if key in table},
        }
        document = self._config.document
        places: dict[KeyPath, str] = {}
        for key, place in document.places.items():
            if key[:2] == ("models", name) and len(key) > 2:
                places[key[2:] if key[2] in _RUN_KEYS else ("model", *key[2:])] = place
        return build_config(Document(tables, places, document.where(("models", name)), document.folder))

    def _check_entry(self, name: str, entry: Any) -> None:
        where = self._config.where("models", name)
        known = [*self._world.stages, ENTITIES, EVENTS, VIDEO]
        if name not in known:
            raise JaxworldValueError(f"{where}: {self._world.name} has no stage {name!r}. {suggest_name(name, known)}")
        if not isinstance(entry, dict | str | bool):
            raise JaxworldValueError(
                f"{where}: `{name}` must be a table for a model to fit, the name of a trained one, true for the rule, "
                f"or false for nothing. It is {entry!r:.60}."
            )
        if name == VIDEO and (others := [other for other in self._config.models if other != VIDEO]):
            raise JaxworldValueError(f"{where}: a video model is the whole world, so leave out {join_names(others)}")

    def _defaults(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        """Returns the keys that an entry need not set. A stage with no model of its own gets a residual."""
        if name not in _DEFAULTS or entry.get("name") == "residual":
            return {"name": "residual", "stage": name, "steps": 500_000}
        defaults = {"name": name} | _DEFAULTS[name]
        world = self._world
        if name == VIDEO:
            defaults |= {"resolution": list(world.resolution), "outcomes": True, "timeout": self.episode_ticks}
        if name == EVENTS:
            supplies = [attribute for attribute in vizdoom_names()["attributes"] if attribute in world.kinds.attributes]
            throws = self._config.models.get(ENTITIES, True) is not True
            defaults |= {"attributes": supplies, "throws": throws, "timeout": self.episode_ticks}
        return defaults
