"""The recordings of one run, and the worlds in which they were made."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.ops.trees import is_under
from jaxworld.storage.recordings.reader import Recording, find_recordings
from jaxworld.worlds.recorded import recorded_world


class Data:
    def __init__(self, paths: Sequence[str], where: str) -> None:
        """`where` is the place in a config that named the paths, to begin messages with."""
        self.where = where
        try:
            self.paths = [found for path in paths for found in find_recordings(Path(path))]
            self.recordings = [Recording(path) for path in self.paths]
        except JaxworldError as error:
            raise JaxworldValueError(f"{where}: {error}") from None
        for path, recording in zip(self.paths, self.recordings, strict=True):
            if not len(recording):
                raise JaxworldValueError(f"{where}: {path} holds no finished episode")
        self._worlds: dict[int, World] = {}
        self._likes: dict[int, State] = {}

    @property
    def fingerprint(self) -> str:
        """The recordings may move, but not grow or give way to others."""
        described = [[one.about, one.lengths.tolist(), list(one.fields)] for one in self.recordings]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]

    def world(self, index: int = 0) -> World:
        """The world whose states a recording holds."""
        if index not in self._worlds:
            self._worlds[index] = recorded_world(self.recordings[index].about, self.paths[index])
        return self._worlds[index]

    def like(self, index: int = 0) -> State:
        """A state of that world, which gives what was not recorded."""
        if index not in self._likes:
            self._likes[index] = self.world(index).reset(jax.random.key(0))
        return self._likes[index]

    def require_either(self, *choices: Sequence[str]) -> None:
        """Refuses a recording that has all the fields of none of the choices."""
        for path, recording in zip(self.paths, self.recordings, strict=True):
            if not any(set(fields) <= recording.fields.keys() for fields in choices):
                wanted = ", or else ".join(" and ".join(fields) for fields in choices)
                raise JaxworldValueError(f"{self.where}: this model learns from {wanted}, and {path} has neither")

    def require(self, fields: Sequence[str], repeat: int | None = None) -> None:
        """Refuses recordings that lack fields, or whose rows are not `repeat` ticks apart."""
        for path, recording in zip(self.paths, self.recordings, strict=True):
            if missing := [
                name for name in fields if not any(is_under(one, (name,), "/") for one in recording.observed)
            ]:
                raise JaxworldValueError(
                    f"{self.where}: {path} has no {listing(missing)}, which this model learns from"
                )
            if repeat is not None and (found := recording.about.get("repeat", 1)) != repeat:
                raise JaxworldValueError(
                    f"{self.where}: {path} has a row every {found} ticks, and this model needs one every {repeat}. "
                    f"Record with --repeat {repeat}."
                )


def drawn_from(table: Any, batch: int, seed: int, start: int) -> Iterator[Any]:
    """Batches of random rows of a pytree of host arrays, for examples that are costly to make and small to keep."""
    rows = len(jax.tree.leaves(table)[0])
    for number in itertools.count(start):
        picks = np.random.default_rng([seed, number]).integers(rows, size=batch)
        yield jax.tree.map(lambda column: column[picks], table)  # noqa: B023
