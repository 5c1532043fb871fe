"""What a training run is told to do."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from jaxworld.config.documents import Document, as_tables, read_document
from jaxworld.config.files import SCENARIO_PREFIX, locate
from jaxworld.config.validation import build_model
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name, suggestion
from jaxworld.storage.atomic import PathLike
from jaxworld.storage.pretrained import find_model_source, open_model
from jaxworld.train.ppo.config import AgentTable, PpoTable
from jaxworld.train.supervised.config import DataTable, OptimiserTable
from jaxworld.train.supervised.registry import anchored_model
from jaxworld.train.world_config import WorldTable
from jaxworld.validation import MAX_SEED
from jaxworld.worlds.catalogue import GAMES, find_entry
from jaxworld.worlds.make import make
from jaxworld.worlds.sources import wad_path
from jaxworld.worlds.spec import Key, Table

CONFIG_VERSION = 1
# By table, the keys whose files may move, since a run's fingerprint vouches for them.
PATH_KEYS = {"world": {"source", "iwad", "model"}, "data": {"recordings", "held_out"}}
_OPEN_TABLES = ("params", "randomise", "model")  # whose keys are the world's or the model's own names
_SUPERVISED_TABLES = ("data", "model", "optimiser")
_SHARED_KEYS = ("version", "learner", "seed", "steps", "checkpoint_seconds")


@dataclasses.dataclass(frozen=True)
class _Origin:
    """Where a config was written, which has no part in whether two are equal."""

    document: Document = dataclasses.field(default=Document({}, {}, "the config", Path()), compare=False)


class Config(Table):
    """Build one with `read_config`."""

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
    _origin: _Origin = PrivateAttr(_Origin())

    @property
    def document(self) -> Document:
        return self._origin.document

    @property
    def subject(self) -> str:
        """What a run's plot is called after: its world or its model."""
        name = Path(self.world.source or self.world.model or str(self.model.get("name")))
        return name.name if name.is_absolute() else name.as_posix()

    def where(self, *key: str | int) -> str:
        """The place that set a key, such as "run.toml, line 12", to begin a message with."""
        return self._origin.document.where(key)

    def make_world(self) -> World:
        """The world with [params] applied. The names in [randomise] are checked against it too."""
        try:
            world = _learned_world(self.world) if self.world.model else make(**self.world.model_dump(exclude_none=True))
        except JaxworldError as error:
            raise JaxworldValueError(f"{self.where('world')}: {error}") from None
        known = world.params if self.params or self.randomise else {}
        for name in self.randomise:
            match_name(name, known, "parameter", self.where("randomise", name))
        for name, value in self.params.items():
            try:
                world = world.with_params({name: value})
            except JaxworldError as error:
                raise JaxworldValueError(f"{self.where('params', name)}: {error}") from None
        return world

    def changed(self, changes: Mapping[str, Any], where: str = "", folder: Path = Path()) -> "Config":
        """A copy with values set by dotted key, such as "ppo.learning_rate". None brings back a key's default.

        Args:
            where: the place that asked for the changes, for messages.
            folder: what a path among them is relative to.
        """
        old = self._origin.document
        tables, places = as_tables(self.model_dump(), old.name), dict(old.places)
        for dotted, value in changes.items():
            place = where or f"the change to {dotted}"
            key = split_key(dotted, place)
            table = tables[key[0]] if len(key) > 1 else tables
            table.pop(key[-1], None)
            table |= as_tables({key[-1]: value}, place)
            places = {other: line for other, line in places.items() if other[: len(key)] != key}
            places |= {key[:1]: place, key: place}
        return build_config(Document(tables, places, old.name, folder))


def _learned_world(table: WorldTable) -> World:
    world = open_model(str(table.model))
    if not isinstance(world, World):
        raise JaxworldValueError(
            f"{table.model} is a {type(world).__name__}, not a whole world. "
            "To use a learned stage, name it in the [stages] table of a world file."
        )
    return at_resolution(world, table.resolution or world.resolution)


def read_config(source: PathLike | Mapping[str, Any] | Config) -> Config:
    """From a TOML file, or a mapping of the same shape. The files that it names get absolute paths."""
    return source if isinstance(source, Config) else build_config(read_document(source))


def build_config(document: Document) -> Config:
    config = build_model(Config, document.tables, document.where, CONFIG_VERSION)
    for name, (low, high) in config.randomise.items():
        place = document.where(("randomise", name))
        if low > high:
            raise JaxworldValueError(
                f"{place}: the range of {name!r} must be [low, high], and {low:g} is above {high:g}"
            )
        if name in config.params:
            raise JaxworldValueError(f"{place}: {name!r} is also fixed in [params]. Keep one of the two.")
    _check_tables_used(config, document)
    if config.learner == "supervised":
        model = anchored_model(config.model, document)
        config = config.model_copy(update={"data": _anchored_data(config.data, document), "model": model})
    else:
        config = config.model_copy(update={"world": _anchored(config.world, document)})
    config._origin = _Origin(document)
    return config


def _check_tables_used(config: Config, document: Document) -> None:
    supervised = config.learner == "supervised"
    for name, field in Config.model_fields.items():
        unused = name not in _SHARED_KEYS and (name in _SUPERVISED_TABLES) != supervised
        if unused and getattr(config, name) != field.get_default(call_default_factory=True):
            advice = "" if supervised else ' Add learner = "supervised" at the top.'
            raise JaxworldValueError(
                f"{document.where((name,))}: the learner {config.learner!r} takes no [{name}].{advice}"
            )


def _anchored_data(data: DataTable, document: Document) -> DataTable:
    if not data.recordings:
        raise JaxworldValueError(
            f"{document.where(('data',))}: [data] needs `recordings`, a list of the folders to learn from"
        )
    return DataTable(
        **{key: [os.path.abspath(locate(path, document.folder)) for path in paths] for key, paths in data}  # noqa: PTH100
    )


def _anchored(world: WorldTable, document: Document) -> WorldTable:
    """With paths that hold from any working directory."""
    if world.model is not None:
        if others := sorted(world.model_dump(exclude_defaults=True).keys() - {"model", "resolution"}):
            raise JaxworldValueError(
                f"{document.where(('world', others[0]))}: a `model` is a whole world, so it takes no `{others[0]}`"
            )
        found = find_model_source(world.model, document.folder, document.where(("world", "model")))
        return world.model_copy(update={"model": found})
    if not world.source:
        raise JaxworldValueError(f"{document.where(('world',))}: [world] needs the key `source`, or else `model`")
    entry = find_entry(world.source, document.folder, document.where(("world", "source")))
    is_name = entry.built_in or entry.name.casefold().startswith(SCENARIO_PREFIX)
    paths = {"source": entry.name if is_name else str(Path(entry.file).absolute())}
    if world.iwad is not None:
        iwad = wad_path(world.iwad, document.folder, document.where(("world", "iwad")))
        paths["iwad"] = iwad if iwad in GAMES else str(Path(iwad).absolute())
    return world.model_copy(update=paths)


def split_key(dotted: str, where: str) -> Key:
    """A dotted key's table and name. One that no config has is refused."""
    text = str(dotted).strip().lower()
    table, _, name = text.partition(".")
    if table in _OPEN_TABLES and name:
        return table, name.strip("\"'")
    known = [key for key in _flat(Config.model_construct(steps=1)) if key != "version"]
    if text not in known:
        homes = [key for key in known if key.endswith(f".{text}")] + [f"params.{text}"] * ("/" in text)
        advice = f"Did you mean {homes[0]!r}?" if homes else suggestion(text[:80], known)
        raise JaxworldValueError(f"{where}: unknown key {dotted!r:.80}. {advice}")
    return tuple(text.split("."))


def is_traced(key: str) -> bool:
    """Whether configs that differ in this dotted key can still share one learner, and so one compilation."""
    table, _, name = key.partition(".")
    if table == "ppo":
        return name in PpoTable.model_fields and PpoTable.model_fields[name].annotation is float
    return key == "seed" or (table == "params" and bool(name))


def differences(first: Config, second: Config) -> dict[str, tuple[Any, Any]]:
    """Both values of each dotted key in which two configs differ. One that is not set is None."""
    one, other = _flat(first), _flat(second)
    return {key: (one.get(key), other.get(key)) for key in one | other if one.get(key) != other.get(key)}


def describe_differences(found: Mapping[str, tuple[Any, Any]]) -> str:
    def shown(value: Any) -> str:
        return "not set" if value is None else f"{json.dumps(value, ensure_ascii=False):.200}"

    return "; ".join(f"{key} was {shown(old)} and is now {shown(new)}" for key, (old, new) in found.items())


def _flat(config: Config) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.model_dump(mode="json").items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
