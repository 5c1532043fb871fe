"""Loads a world for the page, and watches its files so that it can be reloaded when they change."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.config.files import shareable_path
from jaxworld.core.stage import Stage
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, JaxworldWarning
from jaxworld.learned.binding import state_shapes
from jaxworld.ops.trees import first_difference
from jaxworld.record.provenance import describe_world
from jaxworld.storage.pretrained import open_saved_world
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.catalogue import GAMES, list_worlds, resolve_source
from jaxworld.worlds.make import make, open_with_options
from jaxworld.worlds.sources import extends_chain
from jaxworld.worlds.spec import MAX_PLAYERS, Source, StageSpec


@dataclasses.dataclass(frozen=True)
class WorldVersion:
    """A world as its files stood at one moment, with what the page needs to know about it."""

    world: World
    rule_stages: dict[str, Stage]  # the rule-based stages in order, even those that the world replaces or removes
    network_sources: dict[str, str]  # the model's name or path, for each of the world's learned stages
    about: dict[str, Any]  # the source and the options, as a recording's `about` gives them
    source: Source | None = None  # None for a World that was loaded from a checkpoint
    warnings: tuple[str, ...] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of `jw.make`
    can_add_player: bool = False  # whether its levels have a start for one more player

    def reload(self, name: str, **option_changes: Any) -> "WorldVersion":
        """Makes the world again from its files as they are now."""
        if self.source is None:
            raise JaxworldValueError(f"{name} is a saved World, so it has the players that it was saved with")
        return make_world_version(name, {**self.options, **option_changes})


def make_world_version(name: str, options: Mapping[str, Any]) -> WorldVersion:
    """Makes a world as `jw.make(name, **options)` does, and collects its warnings."""
    options = {option: value for option, value in options.items() if value is not None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", JaxworldWarning)
        source, resolution = open_with_options(name, options)
        assembly = assemble(source, resolution)
        world = assembly.world
        rule_world = world
        if source.spec.stages:
            rule_source = dataclasses.replace(source, spec=source.spec.model_copy(update={"stages": {}}))
            rule_world = assemble(rule_source, world.resolution).world
    messages = [str(warning.message) for warning in caught if warning.category is JaxworldWarning]
    reload_options = dict(options)
    if "levels" in options:  # it may have been an iterator, which is used up now
        reload_options["levels"] = source.spec.terrain.levels
    episode = source.spec.episode
    return WorldVersion(
        world=world,
        rule_stages=rule_world.stages,
        network_sources={
            stage: entry.model for stage, entry in source.spec.stages.items() if isinstance(entry, StageSpec)
        },
        about=describe_world(world, resolve_source(name).name, options),
        source=source,
        warnings=tuple(dict.fromkeys(messages)),
        options=reload_options,
        can_add_player=episode.players < MAX_PLAYERS and episode.players + episode.bots < assembly.max_seats,
    )


def load_world_version(name: str, options: Mapping[str, Any]) -> WorldVersion:
    """Loads a `World` from a checkpoint or by its pretrained name. The only option that it takes is `resolution`."""
    world = open_saved_world(name, options)
    learned = [stage_name for stage_name, stage in world.stages.items() if hasattr(stage, "weights")]
    own_rule_stages = {stage_name: stage for stage_name, stage in world.stages.items() if stage_name not in learned}
    return WorldVersion(
        world=world,
        rule_stages=_built_in_rule_stages(world) | own_rule_stages,
        network_sources=dict.fromkeys(learned, name),
        about=describe_world(world, world.name, {}) | {"model": shareable_path(name)},
    )


def _built_in_rule_stages(world: World) -> dict[str, Stage]:
    """Returns the stages of the built-in world of the same name, if there is one and its states are compatible."""
    game, _, map_name = world.name.partition("/")
    if world.name not in list_worlds() and map_name not in GAMES.get(game, ()):
        return {}
    with contextlib.suppress(JaxworldError):
        built_in = make(world.name).replace(origin=world.origin)
        same_shapes = first_difference(state_shapes(built_in), state_shapes(world)) is None
        if same_shapes and built_in.kinds.names == world.kinds.names:
            return built_in.stages
    return {}


class FileWatcher:
    """Polls a world's file, the files that it extends, and its terrain."""

    def __init__(self, name: str, version: WorldVersion) -> None:
        self._name = name
        self._reported = {path: _file_signature(path) for path in _source_files(name, version)}
        self._last_poll = self._reported

    def has_changed(self) -> bool:
        """Returns True once for each change. Two polls in a row must agree, so that a half-written file is not read."""
        previous_poll = self._last_poll
        self._last_poll = {path: _file_signature(path) for path in self._reported}
        if self._last_poll == self._reported or self._last_poll != previous_poll:
            return False
        self._reported = self._last_poll
        return True

    def watch_new_files(self, version: WorldVersion) -> None:
        """Adds the files that the world names now."""
        self._reported = {path: _file_signature(path) for path in _source_files(self._name, version)} | self._reported


def _source_files(name: str, version: WorldVersion) -> list[Path]:
    if version.source is None:
        return []
    terrain = version.source.spec.terrain
    files = [Path(file) for file in (*terrain.wads, terrain.vox) if file and file not in GAMES]
    with contextlib.suppress(JaxworldError):  # a broken file ends the chain, and is still watched
        for entry in itertools.takewhile(lambda entry: not entry.built_in, extends_chain(name)):
            files.append(Path(entry.file))
    return files


def _file_signature(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
