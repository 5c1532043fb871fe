"""Reads compiled ACS: a map's BEHAVIOR lump, and the libraries that it or LOADACS names.

There are three formats. Hexen's, ACS0, has a directory of scripts and strings. ACSE has named chunks instead, and ACSe
also stores most opcodes and operands in one byte. The last two usually pose as an ACS0 file whose scripts do nothing.
"""

import struct
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.formats.wad.container import Lump, Wad
from jaxworld.worlds.formats.wad.text_lumps import read_words

MAX_BYTES = 2**20  # of one lump
MAX_LIBRARIES = 16
MAX_STRINGS = 4096  # in one lump

_HEXEN_MAGIC = b"ACS\0"
_COMPACT_MAGIC = b"ACSe"
_CHUNKED_MAGIC = (b"ACSE", _COMPACT_MAGIC)
_HEADER_SIZE = 8
_HEXEN_TYPE_FACTOR = 1000  # ACS0 stores a script's type in the thousands of its number
_ENCRYPTION_FACTOR = 157135  # a string's offset times this is its key


class Script(NamedTuple):
    """An entry point that runs as a thread."""

    number: int
    name: str | None  # of a named script, whose number is negative
    type: int  # what starts it, such as 1 for OPEN
    arguments: int
    offset: int  # of its first instruction, in bytes
    arrays: tuple[int, ...] = ()  # the sizes of its local arrays


class Function(NamedTuple):
    """A function that scripts call."""

    name: str
    arguments: int
    locals: int  # its variables, including the arguments
    offset: int  # of its first instruction, or 0 if a library defines it
    arrays: tuple[int, ...] = ()


@dataclass
class Module:
    """One lump of compiled ACS. A map variable and a map array are both known by an index."""

    place: str  # the file and the lump, for messages
    code: bytes
    is_compact: bool = False
    scripts: list[Script] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)
    values: dict[int, int] = field(default_factory=dict)  # the map variables that do not start at 0
    array_sizes: dict[int, int] = field(default_factory=dict)
    array_values: dict[int, tuple[int, ...]] = field(default_factory=dict)  # the first cells of each
    holds_strings: set[int] = field(default_factory=set)  # the variables and arrays whose initial values are strings
    libraries: list[str] = field(default_factory=list)
    imports: dict[int, str] = field(default_factory=dict)  # the name of each variable or array that a library defines
    exports: list[str] = field(default_factory=list)  # the name of each variable or array, by index

    def fail(self, cause: str) -> NoReturn:
        """Raises the error for damaged bytecode."""
        raise JaxworldValueError(f"{self.place}: the compiled scripts are damaged or cut off: {cause}.")

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        """Returns the little-endian values at an offset. `what` names them in the error if the lump ends before."""
        if not 0 <= offset <= len(self.code) - struct.calcsize(f"<{layout}"):
            self.fail(f"{what} would be at byte {offset:,} of {len(self.code):,}")
        return struct.unpack_from(f"<{layout}", self.code, offset)


class _Chunk(NamedTuple):
    name: str
    start: int  # of its content, in bytes
    size: int


def read_modules(wad: Wad, behavior: Lump | None) -> list[Module]:
    """Returns a map's own module, if it has one, followed by all the libraries that are loaded with it."""
    modules = [read_module(behavior)] if behavior and behavior.data else []
    wanted = [(name, module.place) for module in modules for name in module.libraries]
    wanted += [(name, lump.place) for lump in wad.lumps_named("LOADACS") for name in read_words(lump)]
    loaded: set[str] = set()
    for name, place in wanted:  # the list grows as libraries name others
        name = name.strip('"').upper()
        if name in loaded:
            continue
        loaded.add(name)
        if len(loaded) > MAX_LIBRARIES:
            raise JaxworldValueError(f"{place}: there are too many ACS libraries; the limit is {MAX_LIBRARIES}.")
        lumps = [lump for lump in wad.lumps_named(name) if lump.data.startswith(b"ACS")]
        if lumps:  # ViZDoom, too, plays on without a library that is not there
            modules.append(read_module(lumps[-1]))
            wanted += [(library, modules[-1].place) for library in modules[-1].libraries]
    return modules


def read_module(lump: Lump) -> Module:
    """Reads the tables of one lump. Its instructions stay as bytes."""
    if len(lump.view) > MAX_BYTES:
        raise JaxworldValueError(f"{lump.place}: it has {len(lump.view):,} bytes; the limit is {MAX_BYTES:,}.")
    module = Module(lump.place, lump.data)
    magic, directory = module.unpack("4sI", 0, "the header")
    if magic in _CHUNKED_MAGIC:
        module.is_compact = magic == _COMPACT_MAGIC
        _read_chunks(module, directory, len(module.code), has_short_entries=False)
    elif magic != _HEXEN_MAGIC:
        module.fail(f"it starts with {magic!r}, where compiled ACS has 'ACS'")
    elif directory >= 2 * _HEADER_SIZE and module.code[directory - 4 : directory] in _CHUNKED_MAGIC:
        first_chunk, magic = module.unpack("I4s", directory - _HEADER_SIZE, "the second header")
        module.is_compact = magic == _COMPACT_MAGIC
        _read_chunks(module, first_chunk, directory - _HEADER_SIZE, has_short_entries=True)
    else:
        _read_hexen_directory(module, directory)
    return module


def _read_hexen_directory(module: Module, position: int) -> None:
    (count,) = module.unpack("I", position, "the directory")
    position += 4
    for _ in range(count):
        number, offset, arguments = module.unpack("III", position, "a script's entry")
        script_type, number = divmod(number, _HEXEN_TYPE_FACTOR)
        module.scripts.append(Script(number, None, script_type, arguments, offset))
        position += 12
    if module.scripts:
        module.strings = _read_strings(module, position, position + 4, base=0)


def _read_chunks(module: Module, position: int, end: int, has_short_entries: bool) -> None:
    if not _HEADER_SIZE <= position <= end:
        module.fail(f"its tables would begin at byte {position:,} of {end:,}")
    chunks: defaultdict[str, list[_Chunk]] = defaultdict(list)
    while position < end:
        name, size = module.unpack("4sI", position, "a table's header")
        chunk = _Chunk(name.decode("latin-1"), position + _HEADER_SIZE, size)
        position = chunk.start + size
        if position > end or not name.isalpha():
            module.fail(f"the table {chunk.name!r} at byte {chunk.start:,} has no name, or ends past byte {end:,}")
        chunks[chunk.name].append(chunk)

    for chunk in chunks["STRL"] + chunks["STRE"]:
        is_encrypted = chunk.name == "STRE"
        module.strings = _read_strings(module, chunk.start + 4, chunk.start + 12, chunk.start, is_encrypted)
    for chunk in chunks["LOAD"]:
        module.libraries += [name for name in _content(module, chunk).decode("latin-1").split("\0") if name]
    _read_scripts(module, chunks, has_short_entries)
    _read_functions(module, chunks)
    _read_variables(module, chunks)


def _read_scripts(module: Module, chunks: defaultdict[str, list[_Chunk]], has_short_entries: bool) -> None:
    names = _read_names(module, chunks["SNAM"])
    arrays = _read_local_arrays(module, chunks["SARY"])
    for chunk in chunks["SPTR"]:
        if has_short_entries:
            entries = _rows(module, chunk, "hBBI")
        else:
            entries = [(number, kind, count, offset) for number, kind, offset, count in _rows(module, chunk, "hHII")]
        for number, script_type, arguments, offset in entries:
            if number < -len(names):
                module.fail(f"script {number} has no name")
            name = names[-number - 1] if number < 0 else None
            module.scripts.append(Script(number, name, script_type, arguments, offset, arrays.get(number, ())))


def _read_functions(module: Module, chunks: defaultdict[str, list[_Chunk]]) -> None:
    names = dict(enumerate(_read_names(module, chunks["FNAM"])))
    arrays = _read_local_arrays(module, chunks["FARY"])
    entries = [row for chunk in chunks["FUNC"] for row in _rows(module, chunk, "BBxxI")]
    for index, (arguments, variables, offset) in enumerate(entries):
        name = names.get(index, str(index))
        module.functions.append(Function(name, arguments, arguments + variables, offset, arrays.get(index, ())))


def _read_variables(module: Module, chunks: defaultdict[str, list[_Chunk]]) -> None:
    for chunk in chunks["MINI"]:
        first, values = _indexed_words(module, chunk, "i")
        module.values.update(enumerate(values, first))
    for chunk in chunks["ARAY"]:
        module.array_sizes.update(_rows(module, chunk, "II"))
    for chunk in chunks["AINI"]:
        index, module.array_values[index] = _indexed_words(module, chunk, "i")
    for chunk in chunks["MSTR"] + chunks["ASTR"]:
        module.holds_strings.update(index for (index,) in _rows(module, chunk, "I"))
    module.exports = _read_names(module, chunks["MEXP"])

    # An imported variable is an index and a name. The list of arrays begins with a count, and each also has a size.
    for chunk in chunks["MIMP"] + chunks["AIMP"]:
        padding = 4 if chunk.name == "AIMP" else 0
        position = chunk.start + padding
        while position < chunk.start + chunk.size:
            (index,) = module.unpack("I", position, "an imported variable")
            module.imports[index] = _read_string(module, position + 4 + padding)
            position += 4 + padding + len(module.imports[index]) + 1


def _read_local_arrays(module: Module, chunks: list[_Chunk]) -> dict[int, tuple[int, ...]]:
    """Returns the sizes of the local arrays, by the number of their script or function."""
    arrays = dict(_indexed_words(module, chunk, "h") for chunk in chunks)
    if any(size < 0 for sizes in arrays.values() for size in sizes):
        module.fail("a local array has a negative size")
    return arrays


def _content(module: Module, chunk: _Chunk) -> bytes:
    return module.code[chunk.start : chunk.start + chunk.size]


def _rows(module: Module, chunk: _Chunk, layout: str) -> list[tuple[Any, ...]]:
    if chunk.size % struct.calcsize(f"<{layout}"):
        module.fail(f"the table {chunk.name} at byte {chunk.start:,} ends inside an entry")
    return list(struct.iter_unpack(f"<{layout}", _content(module, chunk)))


def _indexed_words(module: Module, chunk: _Chunk, index_layout: str) -> tuple[int, tuple[int, ...]]:
    """Reads a chunk that has one index, and then any number of 32-bit integers."""
    index_size = struct.calcsize(index_layout)
    if chunk.size < index_size:
        module.fail(f"the table {chunk.name} at byte {chunk.start:,} is empty")
    (index,) = module.unpack(index_layout, chunk.start, chunk.name)
    rest = _Chunk(chunk.name, chunk.start + index_size, chunk.size - index_size)
    return index, tuple(word for (word,) in _rows(module, rest, "i"))


def _read_names(module: Module, chunks: list[_Chunk]) -> list[str]:
    return [name for chunk in chunks for name in _read_strings(module, chunk.start, chunk.start + 4, chunk.start)]


def _read_strings(module: Module, count_at: int, offsets_at: int, base: int, is_encrypted: bool = False) -> list[str]:
    """Reads a table of strings, whose offsets count from `base`."""
    (count,) = module.unpack("I", count_at, "a table of strings")
    if count > MAX_STRINGS:
        module.fail(f"it lists {count:,} strings, and the limit is {MAX_STRINGS:,}")
    offsets = module.unpack(f"{count}I", offsets_at, "a table of strings")
    if is_encrypted:
        return [_decrypt_string(module, base + offset, offset * _ENCRYPTION_FACTOR) for offset in offsets]
    return [_read_string(module, base + offset) for offset in offsets]


def _read_string(module: Module, start: int) -> str:
    end = module.code.find(b"\0", start)
    if end < 0:
        module.fail(f"the string at byte {start:,} has no end")
    return module.code[start:end].decode("latin-1")


def _decrypt_string(module: Module, start: int, key: int) -> str:
    """Returns at most the first 256 letters, which is more than any name has."""
    cipher = module.code[start : start + 256]
    plain = bytes(byte ^ ((key + index // 2) & 0xFF) for index, byte in enumerate(cipher))
    return plain.partition(b"\0")[0].decode("latin-1")
