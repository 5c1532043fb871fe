"""Adds episodes to a recording."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldValueError, listing
from jaxworld.storage.recordings.fields import Fields, as_episode, as_names, crc, encoded, field_of
from jaxworld.storage.recordings.metadata import (
    CHECKSUMS,
    ENDS,
    RecordingContents,
    as_about,
    open_arrays,
    read_contents,
    write_contents,
)
from jaxworld.storage.recordings.store import ANOTHER_WRITER, METADATA, DamageError, Location, Store


class Recorder:
    """Starts a recording in an empty folder or key-value store, or goes on with the one that is there.

    `about` is a JSON dict that says where the episodes come from. `observed` names the fields, or groups of them,
    that the source really gave, by default all. If a recording is there, both must be left out or equal its own.
    """

    _contents: RecordingContents  # as last read or written

    def __init__(
        self, dir: Location, about: Mapping[str, Any] | None = None, observed: Iterable[str] | None = None
    ) -> None:
        self._store = store = Store(dir)
        self._is_alone = False
        with store.errors("written"):
            about = None if about is None else as_about(about)
            observed = None if observed is None else tuple(sorted(set(as_names(observed, "observed"))))
            # The second look is for a writer that began in between.
            if read_contents(store)[0] is None and not store.is_empty() and read_contents(store)[0] is None:
                raise JaxworldValueError("it holds other files and is not a recording. Choose an empty or new folder.")
            with store.lock():
                contents, stamp = read_contents(store)
                if contents is None:
                    contents = RecordingContents(id=uuid.uuid4().hex, about=about or {}, observed=observed)
                    write_contents(store, contents, stamp)
                _check_same_source(contents, about, observed)
                self._resume(contents)

    def __len__(self) -> int:
        return self._contents.episodes

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other writers out, for one whose next episode depends on how many there are."""
        store = self._store
        with contextlib.ExitStack() as held:
            with store.errors("written"), store.lock():
                held.enter_context(store.sole_writer())
                self._resume(read_contents(store)[0] or self._contents)
            self._is_alone = True
            held.callback(setattr, self, "_is_alone", False)
            yield

    def add(self, episode: Mapping[str, Any]) -> None:
        """Stores a dict of arrays with time first. Once this returns the episode is safe; until then it is absent."""
        store = self._store
        turn = contextlib.nullcontext() if self._is_alone else store.sole_writer()
        with store.errors("written"), store.lock(), turn:
            arrays = as_episode(episode)
            contents, stamp = read_contents(store)
            if contents is None or contents.id != self._contents.id:
                raise JaxworldValueError(f"the recording was removed or replaced while it was written ({METADATA})")
            if contents.episodes != len(self):
                if self._is_alone:  # in a store that has no lock
                    raise JaxworldValueError(ANOTHER_WRITER)
                self._resume(contents)
            fields = contents.fields or {name: field_of(array) for name, array in arrays.items()}
            arrays = encoded(arrays, fields)
            end = contents.rows + len(next(iter(arrays.values())))
            grown = contents.model_copy(update={"fields": fields, "episodes": contents.episodes + 1, "rows": end})
            if not contents.episodes:
                store.create(fields | grown.index, grown.id)
            checksums = [crc(arrays[name]) for name in sorted(fields)]
            index: Fields = {ENDS: np.array([end], np.int64), CHECKSUMS: np.array([checksums], np.uint32)}
            store.write(arrays | index, dict.fromkeys(arrays, contents.rows) | dict.fromkeys(index, contents.episodes))
            write_contents(store, grown, stamp)
            self._contents = grown

    def _resume(self, contents: RecordingContents) -> None:
        """Reads each array's last row, since appending to a shard that was lost would hide the loss with zeros."""
        open_arrays(self._store, contents)
        if contents.episodes:
            self._store.read(list(contents.fields), slice(contents.rows - 1, contents.rows)).result()
            last = self._store.read(list(contents.index), slice(contents.episodes - 1, contents.episodes)).result()
            if last[ENDS][0] != contents.rows:
                raise DamageError(f"{ENDS} does not add up to {contents.rows:,} rows")
        self._contents = contents


def stored_about(location: Location) -> dict[str, Any] | None:
    """The `about` of the recording that a writer would go on with, if there is one."""
    store = Store(location)
    with store.errors("written"):
        contents = read_contents(store)[0]
    return None if contents is None else contents.about


def _check_same_source(
    contents: RecordingContents, about: dict[str, Any] | None, observed: tuple[str, ...] | None
) -> None:
    remedy = "Go on with the same settings, or choose another folder."
    if about is not None and about != contents.about:
        name, old, new = _difference(contents.about, about)
        raise JaxworldValueError(f"it was recorded with {name} = {old!r:.100}, not {new!r:.100}. {remedy}")
    if observed is not None and observed != contents.observed:
        odd = sorted(set(observed) ^ set(contents.observed or ()))
        raise JaxworldValueError(f"it was recorded with other fields observed ({listing(odd)}). {remedy}")


def _difference(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, Any, Any]:
    name = next(name for name in (*new, *old) if (name in old, old.get(name)) != (name in new, new.get(name)))
    if not (isinstance(old.get(name), dict) and isinstance(new.get(name), dict)):
        return name, old.get(name), new.get(name)
    inner, before, after = _difference(old[name], new[name])
    return f"{name}.{inner}", before, after
