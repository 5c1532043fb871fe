"""The WAD container: a directory of named lumps, some of which form maps."""

import hashlib
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from jaxworld.config.files import WAD_MAGIC, vizdoom_folders
from jaxworld.errors import JaxworldValueError, install_advice, match_name
from jaxworld.worlds.catalogue import GAMES

MOST_BYTES = 512 * 2**20
MOST_LUMPS = 131_072

Namespace = Literal["global", "sprites", "flats", "patches", "textures"]

_HEADER = struct.Struct("<4sii")
_ENTRY = struct.Struct("<ii8s")
_MARKERS: dict[str, Namespace] = {
    "S": "sprites",
    "SS": "sprites",
    "F": "flats",
    "FF": "flats",
    "P": "patches",
    "PP": "patches",
    "TX": "textures",
}
_MAP_TABLES = {"TEXTMAP", "THINGS", "LINEDEFS", "SIDEDEFS", "VERTEXES", "SECTORS"}
_MAP_LUMPS = _MAP_TABLES | {"SEGS", "SSECTORS", "NODES", "REJECT", "BLOCKMAP", "BEHAVIOR", "SCRIPTS", "DIALOGUE"}
_OTHER_FILES = {
    b"PK": "it is a zip or pk3 archive; unpack it and pass the .wad inside",
    b"7z\xbc\xaf": "it is a 7z or pk7 archive; unpack it and pass the .wad inside",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to fetch the real file",
}


@dataclass(frozen=True)
class Lump:
    name: str  # upper case
    path: Path
    view: memoryview = field(repr=False, compare=False)

    @property
    def data(self) -> bytes:
        return self.view.tobytes()

    @property
    def place(self) -> str:
        """How a message names this lump."""
        return f"{self.path}, lump {self.name}"


class Wad:
    """One file's lumps. Names match in any letter case, and of two lumps with one name the later counts."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.data = data
        self.lumps = _read_directory(path, data)
        self.is_iwad = data.startswith(b"IWAD")
        self._by_name = {lump.name: lump for lump in self.lumps}
        self._namespaces = _group_namespaces(self.lumps)
        self._maps = _group_maps(self.lumps)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        try:
            path = path.expanduser()
            if path.is_dir():
                raise JaxworldValueError(f"{path}: this is a directory. Pass a .wad file.")
            size = path.stat().st_size
            if not path.is_file():
                raise JaxworldValueError(f"{path}: this is not a regular file. Pass a .wad file.")
            if size > MOST_BYTES:
                raise JaxworldValueError(f"{path}: the file has {size:,} bytes; the limit is {MOST_BYTES // 2**20} MB.")
            data = path.read_bytes()
        except FileNotFoundError:
            raise JaxworldValueError(f"{path}: no such file.") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise JaxworldValueError(f"{path}: cannot read the file ({getattr(error, 'strerror', error)}).") from error
        return cls(path, data)

    def __repr__(self) -> str:
        return f"Wad({str(self.path)!r})"

    @cached_property
    def digest(self) -> str:
        """The file's SHA-256, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    @property
    def is_game(self) -> bool:
        """Whether it stands alone. Some maps call themselves IWADs, but have no pictures."""
        return self.is_iwad and self.lump("PLAYPAL") is not None

    @property
    def maps(self) -> list[str]:
        return list(self._maps)

    def lump(self, name: str, namespace: Namespace | None = None) -> Lump | None:
        """Finds a lump in one namespace, or anywhere."""
        return (self._by_name if namespace is None else self._namespaces[namespace]).get(name.upper())

    def lumps_named(self, name: str) -> list[Lump]:
        """All of them, for the kinds of lump that add up."""
        return [lump for lump in self.lumps if lump.name == name]

    def namespace(self, namespace: Namespace) -> dict[str, Lump]:
        """The lumps between a namespace's markers, by name. The global one holds all that lie outside any."""
        return self._namespaces[namespace]

    def find_map(self, name: str | None) -> tuple[str, dict[str, Lump]]:
        """A map's name as the file spells it, and its lumps. None picks the first map."""
        if not self._maps:
            raise JaxworldValueError(
                f"{self.path}: the file holds no maps (no marker is followed by THINGS or TEXTMAP)."
            )
        found = self.maps[0] if name is None else match_name(name, self._maps, "map", str(self.path))
        return found, self._maps[found]


def installed_iwad(name: str) -> Path:
    """Where ViZDoom keeps "freedoom1" or "freedoom2"."""
    file = match_name(name, GAMES, "IWAD") + ".wad"
    for folder in vizdoom_folders():
        if (path := folder / file).is_file():
            return path
    raise JaxworldValueError(f"{file} is not installed. {install_advice('doom')}, or pass your own IWAD.")


def pack_wad(lumps: Sequence[tuple[str, bytes]]) -> bytes:
    """A PWAD of named lumps."""
    starts = list(itertools.accumulate((len(data) for _, data in lumps), initial=_HEADER.size))
    entries = (
        _ENTRY.pack(at, len(data), name.encode("latin-1")) for at, (name, data) in zip(starts, lumps, strict=False)
    )
    return b"".join([_HEADER.pack(b"PWAD", len(lumps), starts[-1]), *(data for _, data in lumps), *entries])


def decode_name(raw: bytes) -> str:
    """An eight-byte name. Editors leave rubbish after its first NUL."""
    return raw.partition(b"\0")[0].strip().upper().decode("latin-1")


def _read_directory(path: Path, data: bytes) -> tuple[Lump, ...]:
    if not data:
        raise JaxworldValueError(f"{path}: the file is empty.")
    if not data.startswith(WAD_MAGIC):
        known = (cause for start, cause in _OTHER_FILES.items() if data.startswith(start))
        cause = next(known, f"it starts with {data[:4]!r}, where a WAD has IWAD or PWAD")
        raise JaxworldValueError(f"{path}: not a WAD file: {cause}.")
    if len(data) < _HEADER.size:
        raise JaxworldValueError(f"{path}: the file is cut off at byte {len(data)}, inside its header.")
    _, count, start = _HEADER.unpack_from(data)
    if count < 0 or (count and start < _HEADER.size):
        raise JaxworldValueError(f"{path}: the header is damaged: it lists {count:,} lumps at byte {start:,}.")
    if count > MOST_LUMPS:
        raise JaxworldValueError(f"{path}: the header lists {count:,} lumps; the limit is {MOST_LUMPS:,}.")
    end = start + count * _ENTRY.size
    if end > len(data):
        raise JaxworldValueError(
            f"{path}: the file is cut off: it has {len(data):,} bytes, but its directory ends at byte {end:,}."
        )
    view = memoryview(data)
    lumps = []
    for index, (offset, size, raw_name) in enumerate(_ENTRY.iter_unpack(view[start:end] if count else b"")):
        name = decode_name(raw_name)
        # Markers are empty, and tools give them any offset.
        if size and (size < 0 or offset < 0 or offset + size > len(data)):
            raise JaxworldValueError(
                f"{path}: lump {index} ({name!r}) claims bytes {offset:,} to {offset + size:,} of a file that has "
                f"{len(data):,}. The file is cut off or damaged."
            )
        lumps.append(Lump(name, path, view[offset : offset + size]))
    return tuple(lumps)


def _group_namespaces(lumps: tuple[Lump, ...]) -> dict[Namespace, dict[str, Lump]]:
    current: Namespace = "global"
    groups: dict[Namespace, dict[str, Lump]] = {namespace: {} for namespace in (current, *_MARKERS.values())}
    for lump in lumps:
        prefix, _, edge = lump.name.partition("_")
        if prefix in _MARKERS and edge in ("START", "END"):
            current = _MARKERS[prefix] if edge == "START" else "global"
        elif len(lump.view):
            groups[current][lump.name] = lump
    return groups


def _group_maps(lumps: tuple[Lump, ...]) -> dict[str, dict[str, Lump]]:
    maps: dict[str, dict[str, Lump]] = {}
    current: dict[str, Lump] = {}
    previous = None
    for lump in lumps:
        if lump.name in _MAP_TABLES and previous is not None and previous not in _MAP_LUMPS:
            current = maps[previous] = {}
        # A UDMF map may hold lumps of any name up to ENDMAP; a binary one ends at the first stranger.
        if lump.name in _MAP_LUMPS:
            current[lump.name] = lump
        elif lump.name == "ENDMAP" or "TEXTMAP" not in current:
            current = {}
        previous = lump.name
    return maps
