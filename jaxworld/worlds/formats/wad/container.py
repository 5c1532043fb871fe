"""Reads and writes the WAD container: a directory of named lumps, some of which form maps."""

import hashlib
import re
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from jaxworld.config.files import WAD_MAGIC, vizdoom_folders
from jaxworld.errors import (
    JaxworldError,
    JaxworldFileNotFoundError,
    JaxworldOSError,
    JaxworldValueError,
    install_advice,
    match_name,
)
from jaxworld.worlds.catalogue import GAMES

MAX_BYTES = 512 * 2**20
MAX_LUMPS = 131_072

Namespace = Literal["global", "sprites", "flats", "patches", "textures"]

_HEADER = struct.Struct("<4sii")  # the magic number, the number of lumps and the offset of the directory
_DIRECTORY_ENTRY = struct.Struct("<ii8s")  # a lump's offset, size and name
# A namespace lies between two empty lumps, such as S_START and S_END.
_NAMESPACE_BY_MARKER: dict[str, Namespace] = {
    "S": "sprites",
    "SS": "sprites",
    "F": "flats",
    "FF": "flats",
    "P": "patches",
    "PP": "patches",
    "TX": "textures",
}
_MAP_DATA_LUMPS = {"TEXTMAP", "THINGS", "LINEDEFS", "SIDEDEFS", "VERTEXES", "SECTORS"}
_MAP_LUMPS = _MAP_DATA_LUMPS | {"SEGS", "SSECTORS", "NODES", "REJECT", "BLOCKMAP", "BEHAVIOR", "SCRIPTS", "DIALOGUE"}
# For files that are often mistaken for WADs
_ADVICE_BY_MAGIC = {
    b"PK": "it is a zip or pk3 archive; unpack it and pass the .wad inside",
    b"7z\xbc\xaf": "it is a 7z or pk7 archive; unpack it and pass the .wad inside",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to fetch the real file",
}


@dataclass(frozen=True)
class Lump:
    """One named block of bytes in a WAD."""

    name: str  # upper case
    path: Path  # of the WAD
    view: memoryview = field(repr=False, compare=False)  # into the WAD's bytes

    @property
    def data(self) -> bytes:
        """A copy of the lump's bytes."""
        return self.view.tobytes()

    @property
    def place(self) -> str:
        """The file's and the lump's names, with which a message begins."""
        return f"{self.path}, lump {self.name}"


class Wad:
    """A WAD file in memory. Lump names match in any letter case, and a later lump overrides an earlier one."""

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
        """Reads a WAD file."""
        path = Path(path)
        try:
            path = path.expanduser()
            if path.is_dir():
                raise JaxworldValueError(f"{path}: this is a directory. Pass a .wad file.")
            size = path.stat().st_size
            if not path.is_file():
                raise JaxworldValueError(f"{path}: this is not a regular file. Pass a .wad file.")
            if size > MAX_BYTES:
                raise JaxworldValueError(f"{path}: the file has {size:,} bytes; the limit is {MAX_BYTES // 2**20} MB.")
            data = path.read_bytes()
        except JaxworldError:
            raise
        except FileNotFoundError:
            raise JaxworldFileNotFoundError(f"{path}: no such file.") from None
        except (OSError, RuntimeError, ValueError) as error:  # the last two are for `~unknown` and a NUL in the path
            raise JaxworldOSError(f"{path}: cannot read the file ({getattr(error, 'strerror', error)}).") from error
        return cls(path, data)

    def __repr__(self) -> str:
        return f"Wad({str(self.path)!r})"

    @cached_property
    def digest(self) -> str:
        """The file's SHA-256, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    @property
    def is_game(self) -> bool:
        """Whether it is a complete game. Some map files call themselves IWADs, but have no pictures."""
        return self.is_iwad and self.lump("PLAYPAL") is not None

    @property
    def is_freedoom(self) -> bool:
        """Whether it is one of Freedoom's IWADs."""
        return self.is_game and self.lump("FREEDOOM") is not None

    @property
    def maps(self) -> list[str]:
        """The names of its maps, in file order."""
        return list(self._maps)

    def lump(self, name: str, namespace: Namespace | None = None) -> Lump | None:
        """Returns the lump of that name in one namespace, or by default in any, or None if there is none."""
        lumps = self._by_name if namespace is None else self._namespaces[namespace]
        return lumps.get(name.upper())

    def lumps_named(self, name: str) -> list[Lump]:
        """Returns every lump of that name. For some names, such as DECORATE, all of them apply."""
        return [lump for lump in self.lumps if lump.name == name]

    def namespace(self, namespace: Namespace) -> dict[str, Lump]:
        """Returns the lumps between a namespace's markers, by name. Those outside all markers are "global"."""
        return self._namespaces[namespace]

    def find_map(self, name: str | None) -> tuple[str, dict[str, Lump]]:
        """Returns a map's name as the file spells it, and its lumps by name. None picks the first map."""
        if not self._maps:
            raise JaxworldValueError(
                f"{self.path}: the file holds no maps (no marker is followed by THINGS or TEXTMAP)."
            )
        map_name = self.maps[0] if name is None else match_name(name, self._maps, "map", str(self.path))
        return map_name, self._maps[map_name]


def installed_iwad(name: str) -> Path:
    """Returns the path of "freedoom1" or "freedoom2" in the installed ViZDoom."""
    file = match_name(name, GAMES, "IWAD") + ".wad"
    for folder in vizdoom_folders():
        if (folder / file).is_file():
            return folder / file
    raise JaxworldError(f"{file} is not installed. {install_advice('doom')}, or pass your own IWAD.")


def engine_sprites() -> Wad | None:
    """Returns the sprites that come with the installed ViZDoom and not with a game, such as a pistol on the floor."""
    for folder in vizdoom_folders():
        path = folder / "vizdoom.pk3"
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if re.fullmatch(r"sprites/\w{6,8}\.png", name)]
                lumps = [(Path(name).stem, archive.read(name)) for name in names]
            return Wad(path, pack_wad([("S_START", b""), *lumps, ("S_END", b"")]))
    return None


def pack_wad(lumps: Sequence[tuple[str, bytes]]) -> bytes:
    """Returns the bytes of a PWAD that holds the given (name, data) lumps."""
    directory = []
    offset = _HEADER.size
    for name, data in lumps:
        directory.append(_DIRECTORY_ENTRY.pack(offset, len(data), name.encode("latin-1")))
        offset += len(data)
    header = _HEADER.pack(b"PWAD", len(lumps), offset)
    return b"".join([header, *(data for _, data in lumps), *directory])


def decode_name(raw: bytes) -> str:
    """Decodes an eight-byte name to upper case. It ends at the first NUL, after which editors leave garbage."""
    return raw.partition(b"\0")[0].strip().upper().decode("latin-1")


def _read_directory(path: Path, data: bytes) -> tuple[Lump, ...]:
    if not data:
        raise JaxworldValueError(f"{path}: the file is empty.")
    if not data.startswith(WAD_MAGIC):
        causes = (advice for magic, advice in _ADVICE_BY_MAGIC.items() if data.startswith(magic))
        cause = next(causes, f"it starts with {data[:4]!r}, where a WAD has IWAD or PWAD")
        raise JaxworldValueError(f"{path}: not a WAD file: {cause}.")
    if len(data) < _HEADER.size:
        raise JaxworldValueError(f"{path}: the file is cut off at byte {len(data)}, inside its header.")
    _, count, start = _HEADER.unpack_from(data)
    if count < 0 or (count and start < _HEADER.size):
        raise JaxworldValueError(f"{path}: the header is damaged: it lists {count:,} lumps at byte {start:,}.")
    if count > MAX_LUMPS:
        raise JaxworldValueError(f"{path}: the header lists {count:,} lumps; the limit is {MAX_LUMPS:,}.")
    end = start + count * _DIRECTORY_ENTRY.size
    if end > len(data):
        raise JaxworldValueError(
            f"{path}: the file is cut off: it has {len(data):,} bytes, but its directory ends at byte {end:,}."
        )
    view = memoryview(data)
    lumps = []
    for index, (offset, size, raw_name) in enumerate(_DIRECTORY_ENTRY.iter_unpack(view[start:end] if count else b"")):
        name = decode_name(raw_name)
        # An empty lump is a marker, and tools give those arbitrary offsets.
        if size and (size < 0 or offset < 0 or offset + size > len(data)):
            raise JaxworldValueError(
                f"{path}: lump {index} ({name!r}) claims bytes {offset:,} to {offset + size:,} of a file that has "
                f"{len(data):,}. The file is cut off or damaged."
            )
        lumps.append(Lump(name, path, view[offset : offset + size]))
    return tuple(lumps)


def _group_namespaces(lumps: tuple[Lump, ...]) -> dict[Namespace, dict[str, Lump]]:
    current: Namespace = "global"
    groups: dict[Namespace, dict[str, Lump]] = {
        namespace: {} for namespace in (current, *_NAMESPACE_BY_MARKER.values())
    }
    for lump in lumps:
        prefix, _, suffix = lump.name.partition("_")
        if prefix in _NAMESPACE_BY_MARKER and suffix in ("START", "END"):
            current = _NAMESPACE_BY_MARKER[prefix] if suffix == "START" else "global"
        elif len(lump.view):
            groups[current][lump.name] = lump
    return groups


def _group_maps(lumps: tuple[Lump, ...]) -> dict[str, dict[str, Lump]]:
    """Returns each map's lumps. A map's name is that of the lump just before its first data lump."""
    maps: dict[str, dict[str, Lump]] = {}
    current: dict[str, Lump] = {}
    previous_name = None
    for lump in lumps:
        if lump.name in _MAP_DATA_LUMPS and previous_name is not None and previous_name not in _MAP_LUMPS:
            current = maps[previous_name] = {}
        # A UDMF map may hold lumps of any name up to ENDMAP; a binary one ends at the first other name.
        if lump.name in _MAP_LUMPS:
            current[lump.name] = lump
        elif lump.name == "ENDMAP" or "TEXTMAP" not in current:
            current = {}
        previous_name = lump.name
    return maps
