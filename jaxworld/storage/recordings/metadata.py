"""A recording's metadata, which is the zarr group's attributes. Replacing them is what commits an episode."""

import json
from typing import Any

import pydantic

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.checkpoints.manifest import checksum
from jaxworld.storage.recordings.fields import INDEX_GROUP, FieldSpec, check_field_names
from jaxworld.storage.recordings.folder import FolderReader
from jaxworld.storage.recordings.store import ZARR_JSON, Store, damage_error
from jaxworld.storage.versions import Format, package_version

FORMAT = Format("jaxworld-recording")
MAX_ABOUT_BYTES = 2**22
EPISODE_ENDS = f"{INDEX_GROUP}/end"  # int64 [episodes]: the row after each episode's last
EPISODE_CHECKSUMS = f"{INDEX_GROUP}/checksum"  # uint32 [episodes, fields]: CRC-32s, with the fields sorted by name


class RecordingMetadata(pydantic.BaseModel, frozen=True):
    """What a recording holds. The field names are the stored JSON keys."""

    id: str  # random; each array repeats it, so that an array from another recording is noticed
    about: dict[str, Any]
    observed: tuple[str, ...] | None  # names of fields or groups; None means all
    fields: dict[str, FieldSpec] = {}  # the first episode fixes them
    episodes: pydantic.NonNegativeInt = 0
    rows: pydantic.NonNegativeInt = 0

    @property
    def index_fields(self) -> dict[str, FieldSpec]:
        """The arrays that have a row for each episode."""
        return {EPISODE_ENDS: FieldSpec((), "int64"), EPISODE_CHECKSUMS: FieldSpec((len(self.fields),), "uint32")}


class RecordedName(str):
    """The name of a world or a WAD in `Recording.about`.

    A recording stores file names without their folders. This string carries what `jw.make` needs to find the file.

    Attributes:
        recording: The location of the recording that holds the name.
        fingerprint: The fingerprint of the recorded world, or "" if there is none.
    """

    recording: str
    fingerprint: str


def tag_recorded_names(about: dict[str, Any], recording: str) -> dict[str, Any]:
    """Returns a copy of `about` in which the names of worlds and WADs are `RecordedName`s."""
    fingerprint = str(about.get("fingerprint", ""))

    def tag_value(value: Any) -> Any:
        if isinstance(value, list):
            return [tag_value(item) for item in value]
        if not isinstance(value, str):
            return value
        name = RecordedName(value)
        name.recording = recording
        name.fingerprint = fingerprint
        return name

    def tag(table: dict[str, Any], *keys: str) -> dict[str, Any]:
        return table | {key: tag_value(table[key]) for key in keys if key in table}

    about = tag(about, "source", "state_of")
    if isinstance(about.get("options"), dict):
        about["options"] = tag(about["options"], "wad", "iwad")
    return about


def read_metadata(store: Store | FolderReader) -> tuple[RecordingMetadata | None, bytes]:
    """Returns the metadata, or None if the store has no zarr group, and the generation for `write_metadata`."""
    text, generation = store.get(ZARR_JSON)
    if text is None:
        if store.get(f"{EPISODE_ENDS}/{ZARR_JSON}")[0] is not None:
            raise damage_error(f"{ZARR_JSON} is missing")
        return None, generation
    try:
        attributes = json.loads(text).get("attributes", {})
        if attributes.get("format") != FORMAT.name:
            raise JaxworldValueError("this is a zarr store, but not a jaxworld recording")
        FORMAT.check(attributes["format_version"], attributes.get("jaxworld_version"))
        if attributes.pop("checksum", None) != checksum(attributes):
            raise damage_error(f"{ZARR_JSON} does not match its checksum")
        metadata = RecordingMetadata.model_validate(FORMAT.migrate(attributes, attributes["format_version"]))
    except JaxworldError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damage_error(f"{ZARR_JSON} is cut off or garbled") from error
    check_field_names(metadata.fields)
    return metadata, generation


def write_metadata(store: Store, metadata: RecordingMetadata, generation: bytes) -> None:
    """Replaces the metadata. It raises if another writer has done so since `generation` was read."""
    attributes = {"format": FORMAT.name, "format_version": FORMAT.version, "jaxworld_version": package_version()}
    attributes |= dict(metadata)
    attributes["checksum"] = checksum(attributes)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    store.put(ZARR_JSON, json.dumps(group).encode(), generation)


def open_arrays(store: Store | FolderReader, metadata: RecordingMetadata) -> None:
    """Opens every array, and checks it against the metadata. There are no arrays before the first episode."""
    if metadata.episodes:
        store.open(metadata.fields, metadata.id, metadata.rows)
        store.open(metadata.index_fields, metadata.id, metadata.episodes)


def as_about(about: Any) -> dict[str, Any]:
    """Checks a user's `about`, and returns it after a round trip through JSON, so that it equals the stored one."""
    try:
        text = json.dumps({**about}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise JaxworldValueError(f"about must be a dict that JSON can hold: {error}") from error
    if len(text) > MAX_ABOUT_BYTES:
        raise JaxworldValueError(f"about takes {len(text):,} bytes, and the limit is {MAX_ABOUT_BYTES:,}")
    return json.loads(text)
