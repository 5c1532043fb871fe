"""A world as its files stood at one moment, and a watch on those files."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxworld.config.files import shareable_path
from jaxworld.core.protocols import Stage
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldError, JaxworldValueError, JaxworldWarning, listing
from jaxworld.learned.binding import state_shapes
from jaxworld.ops.trees import first_difference
from jaxworld.record.provenance import world_about
from jaxworld.storage.pretrained import open_model
from jaxworld.validation import as_resolution
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.catalogue import GAMES, find_entry, list_worlds
from jaxworld.worlds.make import make
from jaxworld.worlds.options import open_with_options
from jaxworld.worlds.sources import lineage
from jaxworld.worlds.spec import MAX_PLAYERS, Source, StageSpec


@dataclasses.dataclass(frozen=True)
class Edition:
    world: World
    rules: dict[str, Stage]  # the written stages in order, including those that the world has replaced or removed
    networks: dict[str, str]  # for each of the world's learned stages, where it comes from
    about: dict[str, Any]  # the source and the options, as a recording names them
    source: Source | None = None  # None for a saved World
    warnings: tuple[str, ...] = ()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of `jw.make`
    can_grow: bool = False  # whether its levels have a start for one more player

    def reopened(self, name: str, **changes: Any) -> "Edition":
        if self.source is None:
            raise JaxworldValueError(f"{name} is a saved World, so it has the players that it was saved with")
        return open_edition(name, {**self.options, **changes})


def open_edition(name: str, options: Mapping[str, Any]) -> Edition:
    """`name` and `options` are those of `jw.make`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", JaxworldWarning)
        options = {option: value for option, value in options.items() if value is not None}
        source, resolution = open_with_options(name, options)
        made = assemble(source, resolution)
        written = world = made.world
        if entries := source.spec.stages:
            unlearned = dataclasses.replace(source, spec=source.spec.model_copy(update={"stages": {}}))
            written = assemble(unlearned, world.resolution).world
    networks = {stage: entry.model for stage, entry in entries.items() if isinstance(entry, StageSpec)}
    said = dict.fromkeys(str(warning.message) for warning in caught if warning.category is JaxworldWarning)
    episode = source.spec.episode
    can_grow = episode.players < MAX_PLAYERS and episode.players + episode.bots < made.max_seats
    about = world_about(world, find_entry(name).name, options)
    again = options | ({"levels": source.spec.terrain.levels} if "levels" in options else {})  # it may be an iterator
    return Edition(world, written.stages, networks, about, source, tuple(said), again, can_grow)


def open_learned(name: str, options: Mapping[str, Any]) -> Edition:
    """A saved World. Its rules are those of the built-in world of its name, if their states are alike."""
    if given := [option for option, value in options.items() if value is not None and option != "resolution"]:
        raise JaxworldValueError(f"{name} is a World that is already made, so it is too late for {listing(given)}")
    if not isinstance(world := open_model(name), World):
        raise JaxworldValueError(f"{name} is not a World but of type {type(world).__name__}")
    world = at_resolution(world, as_resolution(options["resolution"]))
    rules: dict[str, Stage] = {}
    if world.name in list_worlds() or world.name.partition("/")[2] in GAMES.get(world.name.partition("/")[0], ()):
        with contextlib.suppress(JaxworldError):
            written = make(world.name).replace(origin=world.origin)
            alike = first_difference(state_shapes(written), state_shapes(world)) is None
            rules = written.stages if alike and written.kinds.names == world.kinds.names else {}
    learned = [stage for stage, own in world.stages.items() if hasattr(own, "weights")]
    own = {stage: rule for stage, rule in world.stages.items() if stage not in learned}
    return Edition(
        world,
        rules | own,
        dict.fromkeys(learned, name),
        world_about(world, world.name, {}) | {"model": shareable_path(name)},
    )


class Watch:
    """Notices when a world's file, one that it extends or its terrain is saved."""

    def __init__(self, name: str, edition: Edition) -> None:
        self._name, self._stamps = name, {path: _stamp(path) for path in _files(name, edition)}
        self._seen = self._stamps

    def has_changed(self) -> bool:
        """True once for a change, when two looks in a row agree, so that a half-written file is not read."""
        before, self._seen = self._seen, {path: _stamp(path) for path in self._stamps}
        if self._seen == self._stamps or self._seen != before:
            return False
        self._stamps = self._seen
        return True

    def follow(self, edition: Edition) -> None:
        """Adds the files that the world names now."""
        self._stamps = {path: _stamp(path) for path in _files(self._name, edition)} | self._stamps


def _files(name: str, edition: Edition) -> list[Path]:
    if edition.source is None:
        return []
    terrain = edition.source.spec.terrain
    files = [Path(file) for file in (terrain.wad, terrain.vox) if file and file not in GAMES]
    with contextlib.suppress(JaxworldError):  # the last file that was found is broken
        for entry in itertools.takewhile(lambda entry: not entry.built_in, lineage(name)):
            files.append(Path(entry.file))
    return files


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
