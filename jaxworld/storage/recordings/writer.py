"""`jw.Recorder`, which appends episodes to a recording."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldError, JaxworldOSError, JaxworldValueError, join_names
from jaxworld.storage.recordings.fields import Fields, FieldSpec, as_episode, as_field_names, crc32, encode_episode
from jaxworld.storage.recordings.metadata import (
    EPISODE_CHECKSUMS,
    EPISODE_ENDS,
    RecordingMetadata,
    as_about,
    open_arrays,
    read_metadata,
    write_metadata,
)
from jaxworld.storage.recordings.store import ANOTHER_WRITER, ZARR_JSON, Location, Store, damage_error


class Recorder:
    """Writes an offline dataset of episodes, which `jw.Recording` reads.

    It starts a recording in a new or empty folder, or appends to the one that is there. Several processes may append to
    one local folder. `len()` counts the episodes, and there is nothing to close.

    Args:
        dir: The recording's folder, or a TensorStore key-value store as a URL string, a spec dict or a `KvStore`.
        about: A JSON dict that says where the episodes come from. When appending, leave it out or pass the same.
        observed: The fields, or groups of fields, that the source really gave, as opposed to those that were filled in.
            By default, all. When appending, leave it out or pass the same.

    Raises:
        ValueError: `about` is not JSON, or the existing recording is damaged or has another `about` or `observed`.
        OSError: The folder holds other files, or cannot be written.
    """

    _metadata: RecordingMetadata  # as last read or written

    def __init__(
        self, dir: Location, about: Mapping[str, Any] | None = None, observed: Iterable[str] | None = None
    ) -> None:
        store = Store(dir)
        self._store = store
        self._is_exclusive = False
        with store.wrap_errors("written"):
            about = None if about is None else as_about(about)
            observed = None if observed is None else tuple(sorted(set(as_field_names(observed, "observed"))))
            # The metadata is read twice, since another writer may have started the recording in between.
            if read_metadata(store)[0] is None and not store.is_empty() and read_metadata(store)[0] is None:
                raise JaxworldOSError("it holds other files and is not a recording. Choose an empty or new folder.")
            with store.write_lock():
                metadata, generation = read_metadata(store)
                if metadata is None:
                    metadata = RecordingMetadata(id=uuid.uuid4().hex, about=about or {}, observed=observed)
                    write_metadata(store, metadata, generation)
                _check_same_source(metadata, about, observed)
                self._resume(metadata)

    def __len__(self) -> int:
        return self._metadata.episodes

    def add(self, episode: Mapping[str, Any]) -> None:
        """Appends one episode atomically: it is safe once this returns, and absent until then.

        Args:
            episode: A dict of arrays of numbers or strings, all with the same time axis first. Nested dicts become
                names such as "action/forward". The first episode fixes the recording's fields, shapes and dtypes.

        Raises:
            ValueError: The episode is malformed, or its fields differ from those of earlier episodes.
            OSError: The recording cannot be written. Earlier episodes are unharmed.
            JaxworldError: Another process has the recording to itself.
        """
        self.extend([episode])

    def extend(self, episodes: Iterable[Mapping[str, Any]]) -> None:
        """Appends several episodes, each as for `add`, in one atomic write. For short ones that is much faster."""
        store = self._store
        exclusive_lock = contextlib.nullcontext() if self._is_exclusive else store.exclusive_lock()
        with store.wrap_errors("written"), store.write_lock(), exclusive_lock:
            checked = [as_episode(episode) for episode in episodes]
            if not checked:
                return
            metadata, generation = read_metadata(store)
            if metadata is None or metadata.id != self._metadata.id:
                raise JaxworldOSError(f"the recording was removed or replaced while it was written ({ZARR_JSON})")
            if metadata.episodes != len(self):  # another writer has added episodes
                if self._is_exclusive:  # which only a store without locks lets it do
                    raise JaxworldError(ANOTHER_WRITER)
                self._resume(metadata)
            updated = self._write_arrays(metadata, checked)
            write_metadata(store, updated, generation)  # this commits the episodes
            self._metadata = updated

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Locks other writers out of a local folder for the length of a `with` block.

        Use it when the next episode depends on how many there are, as when its seed does.

        Raises:
            JaxworldError: Another process already has the recording to itself.
        """
        store = self._store
        with contextlib.ExitStack() as stack:
            with store.wrap_errors("written"), store.write_lock():
                stack.enter_context(store.exclusive_lock())
                self._resume(read_metadata(store)[0] or self._metadata)
            self._is_exclusive = True
            try:
                yield
            finally:
                self._is_exclusive = False

    def _write_arrays(self, metadata: RecordingMetadata, episodes: list[Fields]) -> RecordingMetadata:
        """Writes the episodes' rows after the committed ones, and returns the metadata that would commit them."""
        specs = metadata.fields or {name: FieldSpec.from_array(array) for name, array in episodes[0].items()}
        episodes = [encode_episode(episode, specs) for episode in episodes]
        ends = metadata.rows + np.cumsum([len(next(iter(episode.values()))) for episode in episodes], dtype=np.int64)
        changes = {"fields": specs, "episodes": metadata.episodes + len(episodes), "rows": int(ends[-1])}
        updated = metadata.model_copy(update=changes)
        if not metadata.episodes:
            self._store.create(specs | updated.index_fields, updated.id)
        checksums = [[crc32(episode[name]) for name in sorted(specs)] for episode in episodes]
        index_rows: Fields = {EPISODE_ENDS: ends, EPISODE_CHECKSUMS: np.array(checksums, np.uint32)}
        arrays = episodes[0]
        if len(episodes) > 1:
            arrays = {name: np.concatenate([episode[name] for episode in episodes]) for name in specs}
        starts = dict.fromkeys(arrays, metadata.rows) | dict.fromkeys(index_rows, metadata.episodes)
        self._store.write(arrays | index_rows, starts)
        return updated

    def _resume(self, metadata: RecordingMetadata) -> None:
        """Opens the arrays and reads their last rows. Appending to a lost shard would hide the loss with zeros."""
        store = self._store
        open_arrays(store, metadata)
        if metadata.episodes:
            store.read_rows(list(metadata.fields), slice(metadata.rows - 1, metadata.rows))
            last = store.read_rows(list(metadata.index_fields), slice(metadata.episodes - 1, metadata.episodes))
            if last[EPISODE_ENDS][0] != metadata.rows:
                raise damage_error(f"{EPISODE_ENDS} does not add up to {metadata.rows:,} rows")
        self._metadata = metadata


def read_about(location: Location) -> dict[str, Any] | None:
    """Returns the `about` of the recording that a writer would append to, or None if there is no recording yet."""
    store = Store(location)
    with store.wrap_errors("written"):
        metadata, _ = read_metadata(store)
    return None if metadata is None else metadata.about


def _check_same_source(
    metadata: RecordingMetadata, about: dict[str, Any] | None, observed: tuple[str, ...] | None
) -> None:
    advice = "Go on with the same settings, or choose another folder."
    if about is not None and about != metadata.about:
        name, old, new = _first_difference(metadata.about, about)
        raise JaxworldValueError(f"it was recorded with {name} = {old!r:.100}, not {new!r:.100}. {advice}")
    if observed is not None and observed != metadata.observed:
        different = sorted(set(observed) ^ set(metadata.observed or ()))
        raise JaxworldValueError(f"it was recorded with other fields observed ({join_names(different)}). {advice}")


def _first_difference(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, Any, Any]:
    """Returns the dotted key at which two unequal dicts first differ, and the two values there."""
    name = next(name for name in (*new, *old) if name not in old or name not in new or old[name] != new[name])
    if not (isinstance(old.get(name), dict) and isinstance(new.get(name), dict)):
        return name, old.get(name), new.get(name)
    inner_name, old_value, new_value = _first_difference(old[name], new[name])
    return f"{name}.{inner_name}", old_value, new_value
