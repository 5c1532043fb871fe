"""The training config: its top-level keys, and how it is read, overridden and compared.

Each learner defines its own tables, in `ppo/config.py` and `supervised/config.py`.
"""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PrivateAttr

from jaxworld.config.documents import Document, read_document, to_toml_values
from jaxworld.config.files import SCENARIO_PREFIX, expand_path
from jaxworld.config.tables import KeyPath, Table
from jaxworld.config.validation import build_model
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name, suggest_name
from jaxworld.storage.atomic import PathLike
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.train.ppo.config import AgentTable, PpoTable
from jaxworld.train.supervised.config import DataTable, OptimiserTable
from jaxworld.train.supervised.registry import resolve_checkpoint_paths
from jaxworld.train.world_config import WorldTable
from jaxworld.validation import MAX_SEED
from jaxworld.worlds.catalogue import GAMES, resolve_source
from jaxworld.worlds.make import make
from jaxworld.worlds.recorded_files import FILE_OPTIONS
from jaxworld.worlds.sources import resolve_wad_paths

CONFIG_VERSION = 1

# The keys that hold paths, by table. These files may move during a run, since its fingerprint covers their content.
PATH_KEYS = {"world": {"source", "wad", "iwad", "model"}, "data": {"recordings", "held_out"}}

_FREE_FORM_TABLES = ("params", "randomise", "model")  # the world or the model decides which keys these may have
_COMMON_KEYS = ("version", "learner", "seed", "steps", "checkpoint_seconds")
_LEARNER_TABLES = {
    "ppo": ("world", "params", "randomise", "agent", "ppo"),
    "supervised": ("data", "model", "optimiser"),
}


@dataclasses.dataclass(frozen=True)
class _Source:
    """Holds the document that a config was read from, and keeps it out of comparisons between configs."""

    document: Document = dataclasses.field(default=Document({}, {}, "the config", Path()), compare=False)


class TrainConfig(Table):
    """A checked training config. Build one with `read_config`.

    Attributes:
        version: The version of the config format.
        learner: The algorithm, which decides which of the tables apply.
        seed: The source of all randomness.
        steps: The total number of steps, over the whole batch. It is rounded up to a whole number of updates.
        checkpoint_seconds: The time between checkpoints.
        world: For PPO, the arguments of `jw.make`.
        params: For PPO, fixed values for `world.params`.
        randomise: For PPO, domain randomisation: the range from which each episode draws each of those parameters.
        agent: For PPO, the agent's observations, actions and network.
        ppo: PPO's hyperparameters.
        data: For supervised learning, the recordings.
        model: For supervised learning, the model's `name` and its own settings.
        optimiser: For supervised learning, the optimiser's settings.
    """

    synonyms: ClassVar[dict[str, str]] = {
        "total_timesteps": "steps",
        "total_steps": "steps",
        "num_timesteps": "steps",
        "n_timesteps": "steps",
        "timesteps": "steps",
        "algo": "learner",
        "algorithm": "learner",
        "env": "world.source",
        "env_id": "world.source",
        "env_name": "world.source",
        "randomize": "randomise",
        "domain_randomization": "randomise",
        "optimizer": "optimiser",
    }

    version: Annotated[int, Field(ge=1)] = CONFIG_VERSION
    learner: Literal["ppo", "supervised"] = "ppo"
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)] = 0
    steps: Annotated[int, Field(ge=1)]
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    world: WorldTable = WorldTable()
    params: dict[str, float | list[float]] = Field(default_factory=dict)
    randomise: dict[str, tuple[float, float]] = Field(default_factory=dict)
    agent: AgentTable = AgentTable()
    ppo: PpoTable = PpoTable()
    data: DataTable = DataTable()
    model: dict[str, Any] = Field(default_factory=dict)
    optimiser: OptimiserTable = OptimiserTable()
    _source: _Source = PrivateAttr(_Source())

    @property
    def document(self) -> Document:
        """The document that the config was read from, which knows the line of each key."""
        return self._source.document

    @property
    def display_name(self) -> str:
        """The name of the world or the model, for the title of a run's plot."""
        name = Path(self.world.source or self.world.model or str(self.model.get("name")))
        return name.name if name.is_absolute() else name.as_posix()

    def where(self, *key: str | int) -> str:
        """Returns the place that set a key, such as "run.toml, line 12", to begin an error message with."""
        return self.document.where(key)

    def num_updates(self, steps_per_update: int) -> int:
        """Returns the number of updates in the run: `steps`, rounded up to whole updates."""
        return (self.steps + steps_per_update - 1) // steps_per_update

    def make_world(self) -> World:
        """Makes the world and applies [params] to it. Also checks that it has the parameters in [randomise]."""
        try:
            if self.world.model:
                world = _load_learned_world(self.world)
            else:
                world = make(**self.world.model_dump(exclude_none=True))
        except JaxworldError as error:
            raise error.with_prefix(self.where("world")) from None
        known_params = world.params if self.randomise else {}
        for name in self.randomise:
            match_name(name, known_params, "parameter", self.where("randomise", name))
        for name, value in self.params.items():
            try:
                world = world.with_params({name: value})
            except JaxworldError as error:
                raise error.with_prefix(self.where("params", name)) from None
        return world

    def with_overrides(self, overrides: Mapping[str, Any], where: str = "", folder: Path = Path()) -> "TrainConfig":
        """Returns a checked copy in which some keys have other values.

        Args:
            overrides: New values by dotted key, such as "ppo.learning_rate". None restores a key's default.
            where: The place that asked for the overrides, such as "--set", for error messages.
            folder: The folder that paths among the overrides are relative to.
        """
        tables = to_toml_values(self.model_dump(), self.document.name)
        places = dict(self.document.places)
        for dotted_key, value in overrides.items():
            place = where or f"the change to {dotted_key}"
            key = split_key(dotted_key, place)
            table = tables[key[0]] if len(key) > 1 else tables
            table.pop(key[-1], None)
            table |= to_toml_values({key[-1]: value}, place)

            # From now on, errors about this key, what is inside it or its table point to the override.
            places = {other_key: line for other_key, line in places.items() if other_key[: len(key)] != key}
            places[key[:1]] = place
            places[key] = place
        return _build_config(Document(tables, places, self.document.name, folder))


def _load_learned_world(table: WorldTable) -> World:
    world = open_model(str(table.model))
    if not isinstance(world, World):
        raise JaxworldValueError(
            f"{table.model} is a {type(world).__name__}, not a whole world. "
            "To use a learned stage, name it in the [stages] table of a world file."
        )
    return world.with_resolution(table.resolution or world.resolution)


# Reading


def read_config(source: PathLike | Mapping[str, Any] | TrainConfig) -> TrainConfig:
    """Reads and checks a training config. The paths in it are made absolute.

    Args:
        source: The path of a TOML file, a mapping of the same shape, or a config, which is returned as it is.

    Returns:
        The checked config.

    Raises:
        JaxworldError: If a key is unknown, a value is wrong, or a file cannot be found.
    """
    return source if isinstance(source, TrainConfig) else _build_config(read_document(source))


def _build_config(document: Document) -> TrainConfig:
    config = build_model(TrainConfig, document.tables, document.where, CONFIG_VERSION)
    _check_randomise(config, document)
    _check_no_unused_tables(config, document)
    if config.learner == "supervised":
        model = resolve_checkpoint_paths(config.model, document)
        config = config.model_copy(update={"data": _resolve_data_paths(config.data, document), "model": model})
    else:
        config = config.model_copy(update={"world": _resolve_world_paths(config.world, document)})
    config._source = _Source(document)
    return config


def _check_randomise(config: TrainConfig, document: Document) -> None:
    for name, (low, high) in config.randomise.items():
        place = document.where(("randomise", name))
        if low > high:
            raise JaxworldValueError(
                f"{place}: the range of {name!r} must be [low, high], and {low:g} is above {high:g}"
            )
        if name in config.params:
            raise JaxworldValueError(f"{place}: {name!r} is also fixed in [params]. Keep one of the two.")


def _check_no_unused_tables(config: TrainConfig, document: Document) -> None:
    """Raises if the config sets anything in a table that belongs to the other learner."""
    used = (*_COMMON_KEYS, *_LEARNER_TABLES[config.learner])
    for name, field in TrainConfig.model_fields.items():
        if name not in used and getattr(config, name) != field.get_default(call_default_factory=True):
            advice = "" if config.learner == "supervised" else ' Add learner = "supervised" at the top.'
            raise JaxworldValueError(
                f"{document.where((name,))}: the learner {config.learner!r} takes no [{name}].{advice}"
            )


def _resolve_data_paths(data: DataTable, document: Document) -> DataTable:
    """Returns the [data] table with absolute paths."""
    if not data.recordings:
        raise JaxworldValueError(
            f"{document.where(('data',))}: [data] needs `recordings`, a list of the folders to learn from"
        )

    def resolve(paths: list[str]) -> list[str]:
        return [os.path.abspath(expand_path(path, document.folder)) for path in paths]  # noqa: PTH100 (keeps symlinks)

    return DataTable(recordings=resolve(data.recordings), held_out=resolve(data.held_out))


def _resolve_world_paths(world: WorldTable, document: Document) -> WorldTable:
    """Returns the [world] table with absolute paths. The names of built-in worlds and games stay as they are."""
    if world.model is not None:
        other_keys = sorted(world.model_dump(exclude_defaults=True).keys() - {"model", "resolution"})
        if other_keys:
            place = document.where(("world", other_keys[0]))
            raise JaxworldValueError(f"{place}: a `model` is a whole world, so it takes no `{other_keys[0]}`")
        model = find_model_source(world.model, document.folder, document.where(("world", "model")))
        return world.model_copy(update={"model": model})

    if not world.source:
        raise JaxworldValueError(f"{document.where(('world',))}: [world] needs the key `source`, or else `model`")
    entry = resolve_source(world.source, document.folder, document.where(("world", "source")))
    is_name = entry.built_in or entry.name.casefold().startswith(SCENARIO_PREFIX)
    paths: dict[str, Any] = {"source": entry.name if is_name else str(Path(entry.file).absolute())}
    for key in sorted(FILE_OPTIONS):
        if (value := getattr(world, key)) is not None:
            paths[key] = _absolute_wads(resolve_wad_paths(value, document.folder, document.where(("world", key))))
    return world.model_copy(update=paths)


def _absolute_wads(value: str | list[str]) -> Any:
    if isinstance(value, list):
        return [_absolute_wads(name) for name in value]
    return value if value in GAMES else str(Path(value).absolute())


# Dotted keys, such as "ppo.learning_rate"


def split_key(dotted_key: str, where: str) -> KeyPath:
    """Splits a dotted key into its table, if any, and its name. Raises if a config has no such key."""
    text = str(dotted_key).strip().lower()
    table, _, name = text.partition(".")
    if table in _FREE_FORM_TABLES and name:
        return table, name.strip("\"'")
    known_keys = [key for key in _flatten(TrainConfig.model_construct(steps=1)) if key != "version"]
    if text not in known_keys:
        raise JaxworldValueError(f"{where}: unknown key {dotted_key!r:.80}. {_suggest_key(text, known_keys)}")
    return tuple(text.split("."))


def _suggest_key(text: str, known_keys: list[str]) -> str:
    """Returns a sentence that offers the dotted key that was probably meant."""
    candidates = [key for key in known_keys if key.endswith(f".{text}")]  # the table was left out
    if "/" in text:  # as in "movement/friction"
        candidates.append(f"params.{text}")
    candidates += [key for key in _keys_for_synonym(text) if key in known_keys]
    return f"Did you mean {candidates[0]!r}?" if candidates else suggest_name(text[:80], known_keys)


def _keys_for_synonym(text: str) -> list[str]:
    """Returns our dotted keys for another library's word, such as "gamma". Those in the table typed come first."""
    typed_table, _, word = text.rpartition(".")
    table_classes = {"": TrainConfig} | {name: field.annotation for name, field in TrainConfig.model_fields.items()}
    keys = []
    for table_name in (typed_table, *table_classes):
        key = getattr(table_classes.get(table_name), "synonyms", {}).get(word)
        if key is not None:
            keys.append(f"{table_name}.{key}" if table_name and "." not in key else key)
    return keys


def is_traced(dotted_key: str) -> bool:
    """Returns whether configs that differ in this key can still share one learner, and so one compilation."""
    table, _, name = dotted_key.partition(".")
    if table == "ppo":
        return name in PpoTable.model_fields and PpoTable.model_fields[name].annotation is float
    return dotted_key == "seed" or (table == "params" and bool(name))


def diff_configs(old: TrainConfig, new: TrainConfig) -> dict[str, tuple[Any, Any]]:
    """Returns the old and the new value of each dotted key in which two configs differ. An unset value is None."""
    old_values = _flatten(old)
    new_values = _flatten(new)
    diff = {}
    for key in old_values | new_values:
        if old_values.get(key) != new_values.get(key):
            diff[key] = old_values.get(key), new_values.get(key)
    return diff


def describe_diff(diff: Mapping[str, tuple[Any, Any]]) -> str:
    """Puts the result of `diff_configs` into words, for an error message."""

    def describe(value: Any) -> str:
        return "not set" if value is None else f"{json.dumps(value, ensure_ascii=False):.200}"

    return "; ".join(f"{key} was {describe(old)} and is now {describe(new)}" for key, (old, new) in diff.items())


def _flatten(config: TrainConfig) -> dict[str, Any]:
    """Returns every value of a config by its dotted key."""
    values: dict[str, Any] = {}
    for key, value in config.model_dump(mode="json").items():
        if isinstance(value, dict):
            values |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            values[key] = value
    return values
