"""MagicaVoxel's .vox files: models, the scene that places them, and the palette."""

import hashlib
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from jaxtyping import Int, UInt8

from jaxworld.config.files import read_start
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.voxels.volume import AIR, MATERIALS, Material, Volume, check_extent, skyline_of
from jaxworld.worlds.level import Level, Spot

MAX_BYTES = 2**26
MAX_SIDE = 256  # of one model
MAX_NESTING = 64  # of the scene
MAX_CHUNKS = 2**17
MAX_NODES = 2**14  # visited, counting each time that one is used
MAX_PLACED = 2**25  # voxels
MARGIN = 8  # columns of open ground round the scene
_GROUND = Material(tint=(0.55, 0.6, 0.55))
_NO_TURN = "4"


class _Model(NamedTuple):
    size: Int[np.ndarray, "3"]
    voxels: UInt8[np.ndarray, "n 4"]  # x, y, z and colour


class _Node(NamedTuple):
    place: "_Cursor"
    children: list[int]
    model: int = -1
    turn: Int[np.ndarray, "3 3"] = np.eye(3, dtype=int)
    shift: Int[np.ndarray, "3"] = np.zeros(3, int)
    layer: int = -1
    hidden: bool = False


class _Cursor:
    """Reads one chunk's content."""

    def __init__(self, path: Path, name: str, data: memoryview, start: int) -> None:
        self.path, self.name, self._data, self._start, self._at = path, name, data, start, 0

    def fail(self, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self.path}, {self.name} chunk at byte {self._start:,}: {cause}.")

    def bytes(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._data) - self._at:
            self.fail(f"it has {len(self._data):,} bytes, which is too few for what it says that it holds")
        self._at += count
        return self._data[self._at - count : self._at]

    def numbers(self, count: int) -> list[int]:
        return np.frombuffer(self.bytes(4 * count), "<i4").tolist()

    def table(self) -> dict[str, str]:
        (count,) = self.numbers(1)
        if not 0 <= count <= MAX_SIDE:
            self.fail(f"it has a table of {count:,} entries; the limit is {MAX_SIDE}")
        words = [str(self.bytes(*self.numbers(1)), "latin-1") for _ in range(2 * count)]
        return dict(zip(words[::2], words[1::2], strict=True))


def vox_level(path: Path, size: float) -> Level:
    """The scene stands on a plain, with the players before it. Their starts are tagged "start"."""
    data = read_start(path, MAX_BYTES + 1)
    placed, colours = _read(path, data)
    low, high = (bound([bound(at, axis=0) for at, _ in placed], axis=0) for bound in (np.min, np.max))
    wide, deep, tall = (high - low + 1 + (2 * MARGIN, 2 * MARGIN, 1)).tolist()
    check_extent(str(path), (wide, deep, tall))
    voxels = np.zeros((wide, deep, tall), np.uint8)
    for at, colour in placed:
        voxels[tuple((at - low + (MARGIN, MARGIN, 1)).T)] = colour

    materials = [Material(), *(Material(tint=(red, green, blue)) for red, green, blue in (colours[:-1] / 255).tolist())]
    uses = sum(np.bincount(colour, minlength=MATERIALS) for _, colour in placed)
    plain = 1 + int(np.argmin(np.asarray(uses)[1:]))
    voxels[..., 0], materials[plain] = plain, materials[plain] if np.asarray(uses)[plain] else _GROUND
    ground = skyline_of(voxels)
    volume = Volume(str(path), voxels, materials, size, np.zeros(3), ground, np.full((wide, deep), 255.0))
    columns = sorted(range(1, wide - 1, 2), key=lambda column: abs(column - wide // 2))
    starts = [Spot((column + 0.5) * size, (row + 0.5) * size, np.pi / 2) for row in (1, 3) for column in columns[:8]]
    facts: dict[str, object] = {"map": path.stem, "format": "vox", "digest": hashlib.sha256(data).hexdigest()}
    return Level(volume, np.zeros(0), starts, marks={"start": starts}, facts=facts)


def _read(path: Path, data: bytes) -> tuple[list[tuple[np.ndarray, np.ndarray]], UInt8[np.ndarray, "256 3"]]:
    """Each placed model's voxels and their colour numbers, and the colours from number 1 on."""
    models: list[_Model] = []
    nodes: dict[int, _Node] = {}
    size, colours, hidden = None, _default_palette(), set()
    for chunk in _chunks(path, data):
        if chunk.name == "SIZE":
            size = np.array(chunk.numbers(3))
            if size.min() < 1 or size.max() > MAX_SIDE:
                chunk.fail(
                    f"the model is {size[0]:,} x {size[1]:,} x {size[2]:,}; each side must be from 1 to {MAX_SIDE}"
                )
        elif chunk.name == "XYZI":
            if size is None:
                chunk.fail("no SIZE chunk comes before it")
            voxels = np.frombuffer(chunk.bytes(4 * chunk.numbers(1)[0]), np.uint8).reshape(-1, 4)
            if len(outside := np.flatnonzero((voxels[:, :3] >= size).any(axis=1))):
                chunk.fail(
                    f"a voxel lies at {voxels[outside[0], :3].tolist()}, outside the model's size of {size.tolist()}"
                )
            models.append(_Model(size, voxels[voxels[:, 3] != AIR]))
            size = None
        elif chunk.name == "RGBA":
            colours = np.frombuffer(chunk.bytes(4 * MATERIALS), np.uint8).reshape(-1, 4)[:, :3]
        elif chunk.name in ("nTRN", "nGRP", "nSHP", "LAYR"):
            (number,), is_hidden = chunk.numbers(1), chunk.table().get("_hidden") == "1"
            if chunk.name != "LAYR":
                nodes[number] = _node(chunk)._replace(hidden=is_hidden)
            elif is_hidden:
                hidden.add(number)
    # Several models without a scene are the frames of an animation.
    nodes = nodes or {0: _Node(_Cursor(path, "MAIN", memoryview(b""), 8), [], 0 if models else -1)}
    if not (placed := [pair for pair in _place(models, nodes, hidden) if len(pair[1])]):
        raise JaxworldValueError(f"{path}: it shows no voxels.")
    return placed, colours


def _chunks(path: Path, data: bytes) -> Iterator[_Cursor]:
    if data[:4] != b"VOX ":
        raise JaxworldValueError(
            f"{path}: this is not a MagicaVoxel file, which begins with 'VOX '."
            if data
            else f"{path}: the file is empty."
        )
    if len(data) > MAX_BYTES:
        raise JaxworldValueError(f"{path}: the file is too large; the limit is {MAX_BYTES // 2**20} MB.")
    if data[8:12] != b"MAIN" or len(data) < 20:
        raise JaxworldValueError(f"{path}, byte 8: the MAIN chunk is missing or cut short.")
    own, children = struct.unpack_from("<2I", data, 12)
    at, end = 20 + own, 20 + own + children
    if end > len(data):
        raise JaxworldValueError(f"{path}: the file is cut short. It has {len(data):,} bytes, and should have {end:,}.")
    for count in itertools.count():
        if at == end:
            return
        if count == MAX_CHUNKS:
            raise JaxworldValueError(f"{path}: it has more than {MAX_CHUNKS:,} chunks, which is the limit.")
        own, children = struct.unpack_from("<2I", data, at + 4) if at + 12 <= end else (0, 0)
        if at + 12 + own + children > end:
            raise JaxworldValueError(
                f"{path}, byte {at:,}: this chunk runs past the end of the file, which is damaged."
            )
        yield _Cursor(path, data[at : at + 4].decode("latin-1"), memoryview(data)[at + 12 : at + 12 + own], at)
        at += 12 + own + children


def _node(chunk: _Cursor) -> _Node:
    """Only the first frame of an animation is read."""
    if chunk.name == "nGRP":
        return _Node(chunk, chunk.numbers(*chunk.numbers(1)))
    if chunk.name == "nSHP":
        return _Node(chunk, [], chunk.numbers(2)[1])
    child, _, layer, frames = chunk.numbers(4)
    frame = chunk.table() if frames else {}
    try:
        code, (x, y, z) = int(frame.get("_r", _NO_TURN)), map(int, frame.get("_t", "0 0 0").split())
        first, second = code & 3, code >> 2 & 3
        (third,) = {0, 1, 2} - {first, second}
        shift = np.array([x, y, z], np.int32).astype(int)
    except (ValueError, OverflowError):
        chunk.fail(
            f"its rotation {frame.get('_r', _NO_TURN)!r:.20} or its translation {frame.get('_t')!r:.40} is not valid"
        )
    signs = np.array([[1 - 2 * (code >> bit & 1)] for bit in (4, 5, 6)])
    return _Node(chunk, [child], turn=np.eye(3, dtype=int)[[first, second, third]] * signs, shift=shift, layer=layer)


def _place(models: list[_Model], nodes: dict[int, _Node], hidden: set[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    root = nodes.get(0) or nodes[min(nodes)]
    waiting, shown, visits = [(root, root.turn, root.shift, 0)], [], 0
    while waiting:
        node, turn, shift, depth = waiting.pop()
        if depth > MAX_NESTING:
            node.place.fail(f"the scene holds itself, or is nested more than {MAX_NESTING} deep")
        if (visits := visits + len(node.children)) > MAX_NODES:
            node.place.fail(f"the scene has more than {MAX_NODES:,} parts, which is the limit")
        if node.hidden or node.layer in hidden:
            continue
        if node.model >= len(models) or (node.model < 0 and node.place.name == "nSHP"):
            node.place.fail(f"it shows model {node.model:,}, and the file has {len(models):,}")
        shown += [(models[node.model], turn, shift)] if node.model >= 0 else []
        for number in node.children[::-1]:
            child = nodes.get(number) or node.place.fail(f"it holds node {number:,}, which the file lacks")
            waiting.append((child, turn @ child.turn, shift + turn @ child.shift, depth + 1))
    if (count := sum(len(model.voxels) for model, _, _ in shown)) > MAX_PLACED:
        root.place.fail(f"the scene places {count:,} voxels; the limit is {MAX_PLACED:,}")
    # A model turns about its middle, rounded down to a corner of a voxel. Doubled, voxels' centres are whole.
    return [
        ((2 * (model.voxels[:, :3] - model.size // 2) + 1) @ turn.T // 2 + shift, model.voxels[:, 3])
        for model, turn, shift in shown
    ]


def _default_palette() -> UInt8[np.ndarray, "256 3"]:
    """A cube of six levels without black, then ramps of red, green, blue and grey."""
    cube = list(itertools.product(range(255, -1, -51), repeat=3))[:-1]
    levels = [level for level in range(238, 0, -17) if level % 51]
    ramps = [np.multiply(level, hue) for hue in ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)) for level in levels]
    return np.array([*cube, *ramps, (0, 0, 0)], np.uint8)
