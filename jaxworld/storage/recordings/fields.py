"""An episode's fields: their names, their checks, and how each is encoded as an array that zarr can store."""

import math
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxworld.errors import JaxworldValueError, suggest_name
from jaxworld.ops.trees import is_under

Fields = dict[str, np.ndarray]  # arrays with time first, by names such as "action/forward"

TEXT = "text"  # the dtype of a field of strings
MAX_TEXT_BYTES = 2048
MAX_FIELDS = 4096
MAX_ROW_BYTES = 2**28  # of one field
INDEX_GROUP = "episodes"  # the group whose arrays have a row for each episode
FLAGS = ("is_first", "is_last", "is_terminal")

_NUMERIC_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_NAME_PART = re.compile(r"(?!\.|__|zarr\.json$|.*\.__lock$)[^\\\x00-\x1f]{1,120}")


class FieldSpec(NamedTuple):
    """The shape and dtype of one row of a field.

    Attributes:
        shape: The field's shape without its time axis.
        dtype: NumPy's name of the dtype, or "text" for strings.
    """

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def from_array(cls, array: np.ndarray) -> "FieldSpec":
        """Returns the spec of an array that has time first."""
        return cls(array.shape[1:], TEXT if array.dtype.kind == "U" else array.dtype.name)

    @property
    def stored(self) -> "FieldSpec":
        """The spec on disk. The core of zarr v3 has no strings, so text is UTF-8 padded with zeros."""
        return FieldSpec((*self.shape, MAX_TEXT_BYTES), "uint8") if self.dtype == TEXT else self

    @property
    def row_bytes(self) -> int:
        """The size of one stored row, before compression."""
        return math.prod(self.stored.shape) * np.dtype(self.stored.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(['T', *map(str, self.shape)])}]"


def as_episode(episode: Any) -> Fields:
    """Checks a user's episode, and returns it as a flat dict of NumPy arrays of one length, sorted by name.

    `is_first` and `is_last` are dropped, since they follow from the length.
    """
    if not isinstance(episode, Mapping) or not episode:
        raise JaxworldValueError(f"an episode is a dict of arrays with time first, not {episode!r:.60}")
    pairs = list(_flatten(episode, ""))
    check_field_names([name for name, _ in pairs])
    arrays = {name: _as_array(name, value) for name, value in sorted(pairs, key=lambda pair: pair[0])}
    rows = _common_length(arrays)
    for name, true_row in {"is_first": 0, "is_last": rows - 1, "is_terminal": rows - 1}.items():
        if name in arrays and (arrays[name].ndim != 1 or (np.flatnonzero(arrays[name]) != true_row).any()):
            raise JaxworldValueError(
                f"{name} must have shape [T] and may be true only in row {true_row}. Add one episode a call."
            )
    arrays.pop("is_first", None)
    arrays.pop("is_last", None)
    if not rows or not arrays:
        raise JaxworldValueError("the episode is empty")
    return arrays


def check_field_names(names: Collection[str]) -> None:
    """Raises unless the names can be distinct paths, also on a disk that ignores letter case."""
    if len(names) > MAX_FIELDS:
        raise JaxworldValueError(f"there are {len(names):,} fields, and the limit is {MAX_FIELDS:,}")
    taken = {INDEX_GROUP, *(group.casefold() for group in parent_groups(names))}
    for name in names:
        parts = name.split("/")
        if not all(map(_NAME_PART.fullmatch, parts)):
            raise JaxworldValueError(
                f"{name!r} cannot name a field. Use / between groups, and begin no part with . or __."
            )
        if name.casefold() in taken or parts[0].casefold() == INDEX_GROUP:
            raise JaxworldValueError(f"{name!r} cannot name a field: another field or a group has that name")
        taken.add(name.casefold())


def parent_groups(names: Iterable[str]) -> set[str]:
    """Returns every group above the fields. For "a/b/c", those are "a" and "a/b"."""
    return {name[: slash.start()] for name in names for slash in re.finditer("/", name)}


def as_field_names(names: Any, argument: str) -> tuple[str, ...]:
    """Checks a user's one or several names of fields or groups. `argument` names them in the error message."""
    items = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in items):
        raise JaxworldValueError(f"{argument} must be names of fields or of their groups, not {names!r:.80}")
    return tuple(name.rstrip("/") for name in items)


def select_fields(fields: Collection[str], requested: Iterable[str] | None) -> list[str]:
    """Returns the fields that are requested by their own name or by a group's. None requests all."""
    if requested is None:
        return list(fields)
    requested = as_field_names(requested, "fields")
    known = {*fields, *parent_groups(fields), *FLAGS}
    for name in requested:
        if name not in known:
            raise JaxworldValueError(f"{name!r} was not recorded. {suggest_name(name, sorted(known))}")
    return [name for name in fields if is_under(name, requested, "/")]


def encode_episode(episode: Fields, specs: Mapping[str, FieldSpec]) -> Fields:
    """Converts an episode to the arrays that are stored. A dtype may widen to the recording's, but never narrow."""
    if mismatched := sorted(episode.keys() ^ specs.keys()):
        name = mismatched[0]
        cause = f"lacks {name}, which earlier ones have" if name in specs else f"has {name}, unlike earlier ones"
        raise JaxworldValueError(f"the episode {cause}")
    stored = {}
    for name, spec in specs.items():
        array = episode[name]
        actual = FieldSpec.from_array(array)
        can_widen = TEXT not in (actual.dtype, spec.dtype) and np.can_cast(actual.dtype, spec.dtype)
        if actual.shape != spec.shape or not (actual.dtype == spec.dtype or can_widen):
            raise JaxworldValueError(f"{name} is {actual}, and in earlier episodes it is {spec}")
        stored[name] = _encode_text(name, array) if spec.dtype == TEXT else np.ascontiguousarray(array, spec.dtype)
    return stored


def decode_field(array: np.ndarray, spec: FieldSpec) -> np.ndarray:
    """Converts a stored array back. Only text changes."""
    if spec.dtype != TEXT:
        return array
    return np.strings.decode(array.view(f"S{MAX_TEXT_BYTES}")[..., 0], "utf-8", "replace")


def crc32(array: np.ndarray, previous: int = 0) -> int:
    """Returns the CRC-32 of an array's bytes. `previous` is that of the bytes before them."""
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, previous)


def _flatten(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if not isinstance(name, str):
            raise JaxworldValueError(f"a field's name must be a string, not {name!r}")
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise JaxworldValueError(f"{name} must be one array of numbers or strings, outside jit") from error
    if array.dtype.kind in "OT" and all(isinstance(item, str) for item in array.flat):
        array = np.array(array.tolist(), str)
    if array.ndim == 0 or not (array.dtype.kind == "U" or _NUMERIC_DTYPE.fullmatch(array.dtype.name)):
        actual = type(value).__name__ if array.dtype.kind == "O" else f"{array.dtype}{list(array.shape)}"
        raise JaxworldValueError(f"{name} must be an array of numbers or strings with time first, not {actual}")
    row_bytes = FieldSpec.from_array(array).row_bytes
    if row_bytes > MAX_ROW_BYTES:
        raise JaxworldValueError(f"a row of {name} takes {row_bytes:,} bytes, and the limit is {MAX_ROW_BYTES:,}")
    return array


def _common_length(arrays: Fields) -> int:
    """Returns the length of the arrays, or raises about one that differs from the majority."""
    lengths = [len(array) for array in arrays.values()]
    rows = max(set(lengths), key=lengths.count, default=0)
    for name, array in arrays.items():
        if len(array) != rows:
            other = list(arrays)[lengths.index(rows)]
            raise JaxworldValueError(f"{name} has {len(array):,} rows and {other} has {rows:,}. Time must come first.")
    return rows


def _encode_text(name: str, texts: np.ndarray) -> np.ndarray:
    encoded = np.strings.encode(texts, "utf-8", "replace")
    longest = np.strings.str_len(encoded).max(initial=0)
    if longest > MAX_TEXT_BYTES:
        raise JaxworldValueError(f"{name} has a text of {longest:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
    return np.ascontiguousarray(encoded, f"S{MAX_TEXT_BYTES}")[..., None].view(np.uint8)
