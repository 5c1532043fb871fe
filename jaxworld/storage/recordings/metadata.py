"""The group's attributes, which say what a recording holds. Replacing them is what finishes an episode."""

import json
from typing import Any

import pydantic

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.checkpoints.manifest import checksum
from jaxworld.storage.recordings.fields import INDEX, RecordedField, check_names
from jaxworld.storage.recordings.store import METADATA, DamageError, Store
from jaxworld.storage.versions import Format, release

FORMAT = Format("jaxworld-recording")
MAX_ABOUT_BYTES = 2**22
ENDS, CHECKSUMS = f"{INDEX}/end", f"{INDEX}/checksum"


class RecordingContents(pydantic.BaseModel, frozen=True):
    id: str  # each array repeats it
    about: dict[str, Any]
    observed: tuple[str, ...] | None  # names of fields or groups; None means all
    fields: dict[str, RecordedField] = {}  # the first episode fixes them
    episodes: pydantic.NonNegativeInt = 0
    rows: pydantic.NonNegativeInt = 0

    @property
    def index(self) -> dict[str, RecordedField]:
        """The arrays with a row for each episode."""
        return {ENDS: RecordedField((), "int64"), CHECKSUMS: RecordedField((len(self.fields),), "uint32")}


class RecordedName(str):
    """A world's or a game's name in `Recording.about`. It names no folder, so it knows where `jw.make` should look."""

    recording: str
    fingerprint: str


def with_recorded_names(about: dict[str, Any], recording: str) -> dict[str, Any]:
    def marked(table: dict[str, Any], *keys: str) -> dict[str, Any]:
        names = {key: RecordedName(table[key]) for key in keys if isinstance(table.get(key), str)}
        for name in names.values():
            name.recording = recording
            name.fingerprint = str(about.get("fingerprint", ""))
        return table | names

    about = marked(about, "source", "state_of")
    if isinstance(about.get("options"), dict):
        about["options"] = marked(about["options"], "iwad")
    return about


def read_contents(store: Store) -> tuple[RecordingContents | None, bytes]:
    """None if the store has no zarr group. The stamp is for `write_contents`."""
    text, stamp = store.get(METADATA)
    if text is None:
        if store.get(f"{ENDS}/{METADATA}")[0] is not None:
            raise DamageError(f"{METADATA} is missing")
        return None, stamp
    try:
        attributes = json.loads(text).get("attributes", {})
        if attributes.get("format") != FORMAT.name:
            raise JaxworldValueError("this is a zarr store, but not a jaxworld recording")
        FORMAT.check(attributes["format_version"], attributes.get("jaxworld_version"))
        if attributes.pop("checksum", None) != checksum(attributes):
            raise DamageError(f"{METADATA} does not match its checksum")
        contents = RecordingContents.model_validate(FORMAT.migrate(attributes, attributes["format_version"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DamageError(f"{METADATA} is cut off or garbled") from error
    check_names(contents.fields)
    return contents, stamp


def write_contents(store: Store, contents: RecordingContents, stamp: bytes) -> None:
    attributes = {"format": FORMAT.name, "format_version": FORMAT.version, "jaxworld_version": release()}
    attributes |= dict(contents)
    attributes["checksum"] = checksum(attributes)
    store.put(METADATA, json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode(), stamp)


def open_arrays(store: Store, contents: RecordingContents) -> None:
    if contents.episodes:
        store.open(contents.fields, contents.id, contents.rows)
        store.open(contents.index, contents.id, contents.episodes)


def as_about(about: Any) -> dict[str, Any]:
    """As it will read back, so that the two compare equal."""
    try:
        text = json.dumps({**about}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise JaxworldValueError(f"about must be a dict that JSON can hold: {error}") from error
    if len(text) > MAX_ABOUT_BYTES:
        raise JaxworldValueError(f"about takes {len(text):,} bytes, and the limit is {MAX_ABOUT_BYTES:,}")
    return json.loads(text)
