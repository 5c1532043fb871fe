"""What an episode may hold, and how each field becomes an array that zarr can store."""

import math
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxworld.errors import JaxworldValueError, suggestion
from jaxworld.ops.trees import is_under

Fields = dict[str, np.ndarray]

TEXT, TEXT_BYTES = "text", 2048
MAX_FIELDS = 4096
MAX_ROW_BYTES = 2**28  # of one field
INDEX = "episodes"  # the group that says where episodes end
FLAGS = ("is_first", "is_last", "is_terminal")

_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_NAME_PART = re.compile(r"(?!\.|__|zarr\.json$|.*\.__lock$)[^\\\x00-\x1f]{1,120}")


class RecordedField(NamedTuple):
    """One row of a field."""

    shape: tuple[int, ...]
    dtype: str  # NumPy's name for it, or "text"

    @property
    def stored(self) -> "RecordedField":
        """The core of zarr v3 has no strings, so text is UTF-8 padded with zeros."""
        return RecordedField((*self.shape, TEXT_BYTES), "uint8") if self.dtype == TEXT else self

    @property
    def row_bytes(self) -> int:
        return math.prod(self.stored.shape) * np.dtype(self.stored.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(['T', *map(str, self.shape)])}]"


def as_episode(episode: Any) -> Fields:
    """Flat NumPy arrays of one length, without the two flags that follow from that length."""
    if not isinstance(episode, Mapping) or not episode:
        raise JaxworldValueError(f"an episode is a dict of arrays with time first, not {episode!r:.60}")
    pairs = list(_flattened(episode, ""))
    check_names([name for name, _ in pairs])
    arrays = {name: _as_array(name, value) for name, value in sorted(pairs, key=lambda pair: pair[0])}
    lengths = [len(array) for array in arrays.values()]
    rows = max(set(lengths), key=lengths.count, default=0)
    for name, array in arrays.items():
        if len(array) != rows:
            usual = list(arrays)[lengths.index(rows)]
            raise JaxworldValueError(f"{name} has {len(array):,} rows and {usual} has {rows:,}. Time must come first.")
    for name, row in zip(FLAGS, (0, rows - 1, rows - 1), strict=True):
        if name in arrays and (arrays[name].ndim != 1 or (np.flatnonzero(arrays[name]) != row).any()):
            raise JaxworldValueError(
                f"{name} must have shape [T] and may be true only in row {row}. Add one episode a call."
            )
    kept = {name: array for name, array in arrays.items() if name not in FLAGS[:2]}
    if not rows or not kept:
        raise JaxworldValueError("the episode is empty")
    return kept


def _flattened(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if not isinstance(name, str):
            raise JaxworldValueError(f"a field's name must be a string, not {name!r}")
        yield from _flattened(value, f"{prefix}{name}/") if isinstance(value, Mapping) else [(prefix + name, value)]


def check_names(names: Collection[str]) -> None:
    """Names become paths, also on disks that ignore letter case."""
    if len(names) > MAX_FIELDS:
        raise JaxworldValueError(f"there are {len(names):,} fields, and the limit is {MAX_FIELDS:,}")
    taken = {INDEX, *(group.casefold() for group in groups_of(names))}
    for name in names:
        parts = name.split("/")
        if not all(map(_NAME_PART.fullmatch, parts)):
            raise JaxworldValueError(
                f"{name!r} cannot name a field. Use / between groups, and begin no part with . or __."
            )
        if name.casefold() in taken or parts[0].casefold() == INDEX:
            raise JaxworldValueError(f"{name!r} cannot name a field: another field or a group has that name")
        taken.add(name.casefold())


def groups_of(names: Iterable[str]) -> set[str]:
    return {name[: slash.start()] for name in names for slash in re.finditer("/", name)}


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise JaxworldValueError(f"{name} must be one array of numbers or strings, outside jit") from error
    if array.dtype.kind in "OT" and all(isinstance(item, str) for item in array.flat):
        array = np.array(array.tolist(), str)
    if array.ndim == 0 or not (array.dtype.kind == "U" or _NUMBERS.fullmatch(array.dtype.name)):
        found = f"{array.dtype}{list(array.shape)}" if array.dtype.kind != "O" else type(value).__name__
        raise JaxworldValueError(f"{name} must be an array of numbers or strings with time first, not {found}")
    if (size := field_of(array).row_bytes) > MAX_ROW_BYTES:
        raise JaxworldValueError(f"a row of {name} takes {size:,} bytes, and the limit is {MAX_ROW_BYTES:,}")
    return array


def field_of(array: np.ndarray) -> RecordedField:
    return RecordedField(array.shape[1:], TEXT if array.dtype.kind == "U" else array.dtype.name)


def encoded(episode: Fields, fields: Mapping[str, RecordedField]) -> Fields:
    """The episode as it is stored. A dtype may be widened to the recording's, but never narrowed."""
    if odd := sorted(episode.keys() ^ fields.keys()):
        cause = f"lacks {odd[0]}, which earlier ones have" if odd[0] in fields else f"has {odd[0]}, unlike earlier ones"
        raise JaxworldValueError(f"the episode {cause}")
    stored = {}
    for name, field in fields.items():
        array, found = episode[name], field_of(episode[name])
        widens = TEXT not in (found.dtype, field.dtype) and np.can_cast(found.dtype, field.dtype)
        if found.shape != field.shape or not (found.dtype == field.dtype or widens):
            raise JaxworldValueError(f"{name} is {found}, and in earlier episodes it is {field}")
        stored[name] = _as_bytes(name, array) if field.dtype == TEXT else np.ascontiguousarray(array, field.dtype)
    return stored


def _as_bytes(name: str, texts: np.ndarray) -> np.ndarray:
    codes = np.strings.encode(texts, "utf-8", "replace")
    if (longest := np.strings.str_len(codes).max(initial=0)) > TEXT_BYTES:
        raise JaxworldValueError(f"{name} has a text of {longest:,} bytes, and the limit is {TEXT_BYTES:,}")
    return np.ascontiguousarray(codes, f"S{TEXT_BYTES}")[..., None].view(np.uint8)


def decoded(array: np.ndarray, field: RecordedField) -> np.ndarray:
    if field.dtype != TEXT:
        return array
    return np.strings.decode(array.view(f"S{TEXT_BYTES}")[..., 0], "utf-8", "replace")


def crc(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def as_names(names: Any, what: str) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise JaxworldValueError(f"{what} must be names of fields or of their groups, not {names!r:.80}")
    return tuple(name.rstrip("/") for name in listed)


def selected(fields: Collection[str], wanted: Iterable[str] | None) -> list[str]:
    """The fields that are wanted by their own name or by a group's, such as "state/entities"."""
    if wanted is None:
        return list(fields)
    wanted, known = as_names(wanted, "fields"), {*fields, *groups_of(fields), *FLAGS}
    for name in wanted:
        if name not in known:
            raise JaxworldValueError(f"{name!r} was not recorded. {suggestion(name, sorted(known))}")
    return [name for name in fields if is_under(name, wanted, "/")]
