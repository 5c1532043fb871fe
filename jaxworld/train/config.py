"""The training config: its top-level keys, and how it is read, overridden and compared.

Each learner defines its own tables, in `ppo/config.py`, `pqn.py`, `supervised/config.py` and `model_based_config.py`.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from pydantic import Field, PrivateAttr

from jaxworld.config.documents import Document, read_document, to_toml_values
from jaxworld.config.files import SCENARIO_PREFIX, expand_path
from jaxworld.config.tables import KeyPath, Table
from jaxworld.config.validation import build_model
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name, suggest_name
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.learned.agent.user_encoder import as_encoder
from jaxworld.learned.appearance.renderer import MemoryRenderer
from jaxworld.ops.trees import is_pytree
from jaxworld.rollouts.user_functions import report_failures
from jaxworld.storage.atomic import PathLike
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.train.code_names import (
    PASSED_IN_PYTHON,
    choice_or_code,
    is_code_name,
    is_file_code_name,
    short_code_name,
)
from jaxworld.train.function_loader import load_function, resolve_code_name, source_digest
from jaxworld.train.model_based_config import ModelBasedTable
from jaxworld.train.ppo.config import PpoTable
from jaxworld.train.pqn import PqnTable
from jaxworld.train.rl.config import AgentTable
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
PATH_KEYS = {"world": {"source", "wad", "iwad", "model", "renderer"}, "data": {"recordings", "held_out"}}

# The world, the model or the user's learner decides which keys these may have.
_FREE_FORM_TABLES = ("params", "randomise", "stages", "model", "models", "options")
_COMMON_KEYS = ("version", "learner", "seed", "steps", "checkpoint_seconds")
_AGENT_TABLES = ("world", "stages", "params", "randomise", "agent")
_LEARNER_TABLES = {
    "ppo": (*_AGENT_TABLES, "ppo"),
    "pqn": (*_AGENT_TABLES, "pqn"),
    "supervised": ("data", "model", "optimiser"),
    "model_based": ("world", "randomise", "agent", "ppo", "model_based", "models"),
}
_USER_LEARNER_TABLES = (*_AGENT_TABLES, "options")

AnyTable = TypeVar("AnyTable", bound=Table)


class PythonObjects(NamedTuple):
    """The arguments of `train` that take the place of a config's keys."""

    world: World | None = None
    observe: Callable[..., Any] | None = None
    encoder: Any = None


_NO_OBJECTS = PythonObjects()


@dataclasses.dataclass(frozen=True)
class _Source:
    """Holds what a config was read from, and keeps it out of comparisons between configs."""

    document: Document = dataclasses.field(default=Document({}, {}, "the config", Path()), compare=False)
    objects: PythonObjects = dataclasses.field(default=_NO_OBJECTS, compare=False)


class TrainConfig(Table):
    """A checked training config, as a learner gets it.

    Attributes:
        version: The version of the config format.
        learner: The algorithm, which decides which of the tables apply. A user's is named as "file.py:name".
        seed: The source of all randomness.
        steps: The total number of steps, over the whole batch. It is rounded up to a whole number of updates.
        checkpoint_seconds: The time between checkpoints.
        world: The arguments of `jw.make`.
        stages: A user's stages to add to the world, by name, each as "file.py:name".
        params: Fixed values for `world.params`.
        randomise: Domain randomisation: the range from which each episode draws each of those parameters.
        agent: The agent's observations, actions and network.
        ppo: PPO's hyperparameters.
        pqn: PQN's hyperparameters.
        options: The settings of a user's learner. `read_options` checks them.
        data: For supervised learning, the recordings.
        model: For supervised learning, the model's `name` and its own settings.
        optimiser: For supervised learning, the optimiser's settings.
        model_based: For model-based RL, the loop's settings.
        models: For model-based RL, what takes the place of each stage: a model to fit, a trained one, or nothing.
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
    learner: Annotated[str, choice_or_code(*_LEARNER_TABLES)] = "ppo"
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)] = 0
    steps: Annotated[int, Field(ge=1)]
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    world: WorldTable = WorldTable()
    stages: dict[str, str] = Field(default_factory=dict)
    params: dict[str, float | list[float]] = Field(default_factory=dict)
    randomise: dict[str, tuple[float, float]] = Field(default_factory=dict)
    agent: AgentTable = AgentTable()
    ppo: PpoTable = PpoTable()
    pqn: PqnTable = PqnTable()
    options: dict[str, Any] = Field(default_factory=dict)
    data: DataTable = DataTable()
    model: dict[str, Any] = Field(default_factory=dict)
    optimiser: OptimiserTable = OptimiserTable()
    model_based: ModelBasedTable = ModelBasedTable()
    models: dict[str, Any] = Field(default_factory=dict)
    _source: _Source = PrivateAttr(_Source())

    @property
    def document(self) -> Document:
        """The document that the config was read from, which knows the line of each key."""
        return self._source.document

    @property
    def display_name(self) -> str:
        """The name of the world or the model, for the title of a run's plot."""
        name = Path(self.world.source or self.world.model or str(self.model.get("name", self.learner)))
        return name.name if name.is_absolute() else name.as_posix()

    @property
    def has_user_learner(self) -> bool:
        """Whether the learner is a user's."""
        return self.learner not in _LEARNER_TABLES

    @property
    def has_user_world(self) -> bool:
        """Whether Python made or changed the world, so that its fingerprint does not tell all about it."""
        return bool(self.stages) or is_file_code_name(self.world.source) or self.world.source == PASSED_IN_PYTHON

    @property
    def has_user_code(self) -> bool:
        """Whether the run involves any of a user's Python."""
        names = (self.agent.observe, self.agent.encoder)
        return (
            self.has_user_learner or self.has_user_world or PASSED_IN_PYTHON in names or any(map(is_code_name, names))
        )

    @property
    def options_key(self) -> str:
        """The name of the table with the learner's own settings."""
        return "options" if self.has_user_learner else self.learner

    def read_options(self, table: type[AnyTable]) -> AnyTable:
        """Returns the learner's own settings, which for a user's learner are in [options].

        Args:
            table: A subclass of `jaxworld.train.Table`, with a field for each key.

        Raises:
            JaxworldValueError: If a key is unknown or a value is wrong. The message has the file and the line.
        """
        if not self.has_user_learner:
            return getattr(self, self.learner)
        return build_model(table, self.options, lambda key: self.where("options", *key), CONFIG_VERSION)

    def where(self, *key: str | int) -> str:
        """Returns the place that set a key, such as "run.toml, line 12", to begin an error message with."""
        return self.document.where(key)

    def num_updates(self, steps_per_update: int) -> int:
        """Returns the number of updates in the run: `steps`, rounded up to whole updates."""
        return (self.steps + steps_per_update - 1) // steps_per_update

    def make_world(self) -> World:
        """Makes the world, with the config's stages and parameters."""
        return self.apply_params(self.make_base_world())

    def make_base_world(self, default_resolution: tuple[int, int] | None = None) -> World:
        """Makes the world with the config's stages. A world that Python made keeps its own resolution by default."""
        table = self.world
        if table.source == PASSED_IN_PYTHON:
            world = self._passed_object("world")
        elif is_file_code_name(table.source):
            world = _call_world_function(table, self.where("world", "source"))
        else:
            _require_source(table, self.document)
            try:
                world = _open_world(table, default_resolution)
            except JaxworldError as error:
                raise error.with_prefix(self.where("world")) from None
        for name, code_name in self.stages.items():
            world = _add_user_stage(world, name, code_name, self.where("stages", name))
        return (
            world
            if table.renderer is None
            else _attach_renderer(world, table.renderer, self.where("world", "renderer"))
        )

    def apply_params(self, world: World) -> World:
        """Applies [params] to a world. Also checks that it has the parameters in [randomise]."""
        known_params = world.params if self.randomise else {}
        for name in self.randomise:
            match_name(name, known_params, "parameter", self.where("randomise", name))
        for name, value in self.params.items():
            try:
                world = world.with_params({name: value})
            except JaxworldError as error:
                raise error.with_prefix(self.where("params", name)) from None
        return world

    def load_observer(self) -> UserCode | None:
        """Imports the user's observation function, if there is one."""
        return self._load_agent_code("observe")

    def load_encoder(self) -> UserCode | None:
        """Imports the user's encoder, if there is one."""
        code = self._load_agent_code("encoder")
        return code and code.with_value(as_encoder(code.value, self.where("agent", "encoder")))

    def map_code_names(self, function: Callable[[str, KeyPath], str]) -> "TrainConfig":
        """Returns a copy in which each "file.py:name" is replaced by `function(name, key)`."""

        def mapped(name: str, *key: str) -> str:
            return function(name, key) if is_code_name(name) else name

        source = self.world.source
        agent_names = {key: mapped(getattr(self.agent, key), "agent", key) for key in ("observe", "encoder")}
        tables = {
            "learner": mapped(self.learner, "learner"),
            "stages": {name: function(code_name, ("stages", name)) for name, code_name in self.stages.items()},
            "agent": self.agent.model_copy(update=agent_names),
        }
        if is_file_code_name(source):
            tables["world"] = self.world.model_copy(update={"source": function(source, ("world", "source"))})
        return self.model_copy(update=tables)

    def without_code_folders(self) -> "TrainConfig":
        """Returns a copy to compare with others. Python files may move, since a run's fingerprint covers their code."""
        return self.map_code_names(lambda name, _: short_code_name(name))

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
            table = tables
            for name in key[:-1]:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise JaxworldValueError(f"{place}: `{name}` is {table!r:.60} and not a table, so it has no keys")
            table.pop(key[-1], None)
            table |= to_toml_values({key[-1]: value}, place)

            # From now on, errors about this key, what is inside it or its table point to the override.
            places = {other_key: line for other_key, line in places.items() if other_key[: len(key)] != key}
            places[key[: max(len(key) - 1, 1)] if key[0] == "models" else key[:1]] = place
            places[key] = place
        return build_config(Document(tables, places, self.document.name, folder), self._source.objects)

    def _load_agent_code(self, key: str) -> UserCode | None:
        name = getattr(self.agent, key)
        if name == PASSED_IN_PYTHON:
            value = self._passed_object(key)
            return UserCode(getattr(value, "__name__", type(value).__name__)).with_value(value)
        if not is_code_name(name):
            return None
        value = load_function(name, where=self.where("agent", key))
        return UserCode(short_code_name(name), source_digest=source_digest(name)).with_value(value)

    def _passed_object(self, name: str) -> Any:
        value = getattr(self._source.objects, name)
        if value is None:
            raise JaxworldValueError(f"this run's `{name}` was passed to train() in Python, so pass it again")
        return value


def _call_world_function(table: WorldTable, where: str) -> World:
    """Calls the function that `source` names. The other keys, but for `resolution`, are its keyword arguments."""
    what = f"{where}: the world function {short_code_name(table.source)}"
    function = load_function(table.source, where=where)
    with report_failures(what):
        try:
            world = function(**{name: value for name, value in table.options.items() if name != "resolution"})
        except JaxworldError as error:
            raise error.with_prefix(what) from error
    if not isinstance(world, World):
        raise JaxworldValueError(f"{what} must return a jw.World, not {type(world).__name__}")
    return world.with_resolution(table.resolution or world.resolution)


def _add_user_stage(world: World, name: str, code_name: str, where: str) -> World:
    """Adds the stage that `code_name` names, or that it returns when it is called without arguments."""
    stage = load_function(code_name, where=where)
    with report_failures(f"{where}: making the stage {short_code_name(code_name)}"):
        try:
            return world.with_stage(name, stage if is_pytree(stage) else stage())
        except JaxworldError as error:
            raise error.with_prefix(where) from error


def _open_world(table: WorldTable, default_resolution: tuple[int, int] | None) -> World:
    resolution = table.resolution or default_resolution
    if not table.model:
        return make(table.source, **table.model_copy(update={"resolution": resolution}).options)
    model = open_model(table.model)
    if hasattr(model, "as_world"):  # a video model, whose frames have a size of their own
        return model.as_world(Path(table.model).name).with_resolution(table.resolution or model.resolution)
    if not isinstance(model, World):
        raise JaxworldValueError(
            f"{table.model} is a {type(model).__name__}, not a whole world. "
            "To use a learned stage, name it in the [stages] table of a world file."
        )
    return model.with_resolution(resolution or model.resolution)


def _attach_renderer(world: World, source: str, where: str) -> World:
    renderer = open_model(source, where=where)
    if not isinstance(renderer, MemoryRenderer):
        raise JaxworldValueError(f"{where}: {source} is a {type(renderer).__name__}, and not a `memory_renderer`")
    return renderer.attach(world)


# Reading


def read_config(
    source: PathLike | Mapping[str, Any] | TrainConfig, objects: PythonObjects = _NO_OBJECTS
) -> TrainConfig:
    """Reads and checks a training config. The paths in it are made absolute. No code that it names is imported.

    Args:
        source: The path of a TOML file, a mapping of the same shape, or a config.
        objects: What takes the place of [world], `agent.observe` and `agent.encoder`.

    Returns:
        The checked config.

    Raises:
        JaxworldError: If a key is unknown, a value is wrong, or a file cannot be found.
    """
    if not isinstance(source, TrainConfig):
        return build_config(read_document(source), objects)
    if all(value is None for value in objects):
        return source
    return build_config(source.document._replace(tables=to_toml_values(source.model_dump(), "the config")), objects)


def build_config(document: Document, objects: PythonObjects = _NO_OBJECTS) -> TrainConfig:
    """Checks a parsed config, and makes its paths absolute."""
    config = build_model(TrainConfig, _mark_passed(document.tables, objects), document.where, CONFIG_VERSION)
    if config.learner == "supervised" and any(value is not None for value in objects):
        raise JaxworldValueError(
            "the learner 'supervised' trains on recordings, and takes no world, observe or encoder"
        )
    _check_randomise(config, document)
    _check_no_unused_tables(config, document)
    config = config.map_code_names(lambda name, key: resolve_code_name(name, document.folder, document.where(key)))
    if config.learner == "supervised":
        model = resolve_checkpoint_paths(config.model, document)
        config = config.model_copy(update={"data": _resolve_data_paths(config.data, document), "model": model})
    elif config.world != WorldTable() or not config.has_user_learner:  # a user's learner may need no world
        config = config.model_copy(update={"world": _resolve_world_paths(config.world, document)})
    if config.models:
        config = config.model_copy(update={"models": _resolve_model_names(config.models, document)})
    config._source = _Source(document, objects)
    return config


def _mark_passed(tables: dict[str, Any], objects: PythonObjects) -> dict[str, Any]:
    """Returns the tables with a mark in place of the keys that the arguments of `train` replace."""
    tables = dict(tables)
    if objects.world is not None:
        tables["world"] = {"source": PASSED_IN_PYTHON}
    agent = tables.get("agent", {})
    if isinstance(agent, dict):
        tables["agent"] = agent = dict(agent)
        if objects.observe is not None:
            agent["observe"] = PASSED_IN_PYTHON
        if objects.encoder is not None:
            agent["encoder"] = PASSED_IN_PYTHON
            agent.pop("patches", None)
    return tables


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
    """Raises if the config sets anything in a table that belongs to another learner."""
    used = (*_COMMON_KEYS, *_LEARNER_TABLES.get(config.learner, _USER_LEARNER_TABLES))
    for name, field in TrainConfig.model_fields.items():
        if name in used or getattr(config, name) == field.get_default(call_default_factory=True):
            continue
        owner = next((learner for learner, tables in _LEARNER_TABLES.items() if name in tables), "file.py:name")
        if config.has_user_learner:
            advice = " Its settings go in [options]."
        else:
            advice = "" if name in _AGENT_TABLES else f' Add learner = "{owner}" at the top.'
        raise JaxworldValueError(
            f"{document.where((name,))}: the learner {short_code_name(config.learner)!r} takes no [{name}].{advice}"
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


def _resolve_model_names(models: dict[str, Any], document: Document) -> dict[str, Any]:
    """Returns the [models] table with absolute paths for the trained models that it names."""
    resolved = dict(models)
    for name, entry in models.items():
        if isinstance(entry, str):
            resolved[name] = find_model_source(entry, document.folder, document.where(("models", name)))
        elif isinstance(entry, dict) and isinstance(entry.get("base"), str):
            base = find_model_source(entry["base"], document.folder, document.where(("models", name, "base")))
            resolved[name] = entry | {"base": base}
    return resolved


def _resolve_world_paths(world: WorldTable, document: Document) -> WorldTable:
    """Returns the [world] table with absolute paths. The names of built-in worlds and games stay as they are."""
    if world.renderer is not None:
        renderer = find_model_source(world.renderer, document.folder, document.where(("world", "renderer")))
        world = world.model_copy(update={"renderer": renderer})
    if world.model is not None:
        other_keys = sorted(world.model_dump(exclude_defaults=True).keys() - {"model", "resolution", "renderer"})
        if other_keys:
            place = document.where(("world", other_keys[0]))
            raise JaxworldValueError(f"{place}: a `model` is a whole world, so it takes no `{other_keys[0]}`")
        model = find_model_source(world.model, document.folder, document.where(("world", "model")))
        return world.model_copy(update={"model": model})

    _require_source(world, document)
    paths: dict[str, Any] = {}
    if world.source != PASSED_IN_PYTHON and not is_file_code_name(world.source):
        entry = resolve_source(world.source, document.folder, document.where(("world", "source")))
        is_name = entry.built_in or entry.name.casefold().startswith(SCENARIO_PREFIX)
        paths["source"] = entry.name if is_name else str(Path(entry.file).absolute())
    for key in sorted(FILE_OPTIONS):
        if (value := getattr(world, key)) is not None:
            paths[key] = _absolute_wads(resolve_wad_paths(value, document.folder, document.where(("world", key))))
    return world.model_copy(update=paths)


def _require_source(world: WorldTable, document: Document) -> None:
    if not (world.source or world.model):
        raise JaxworldValueError(f"{document.where(('world',))}: [world] needs the key `source`, or else `model`")


def _absolute_wads(value: str | list[str]) -> Any:
    if isinstance(value, list):
        return [_absolute_wads(name) for name in value]
    return value if value in GAMES else str(Path(value).absolute())


# Dotted keys, such as "ppo.learning_rate"


def split_key(dotted_key: str, where: str) -> KeyPath:
    """Splits a dotted key into its table, if any, and its name. Raises if a config has no such key."""
    text = str(dotted_key).strip().lower()
    table, _, name = text.partition(".")
    if table == "models" and name:
        return tuple(text.split("."))
    if table in _FREE_FORM_TABLES and name:
        return table, name.strip("\"'")
    if text.startswith("agent.continuous."):
        return tuple(text.split(".", 2))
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
    if table in ("ppo", "pqn"):
        return name in (PpoTable if table == "ppo" else PqnTable).traced_keys()
    return dotted_key == "seed" or (table == "params" and bool(name))


def can_train_together(learner: str, dotted_key: str) -> bool:
    """Returns whether one learner can advance runs that differ in this key. For a user's, only the seed may."""
    if learner == "model_based":
        return False
    return dotted_key == "seed" if is_code_name(learner) else is_traced(dotted_key)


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
