"""Reads a MagicaVoxel .vox file as a level.

The file is a sequence of chunks. SIZE and XYZI together give a model, and RGBA the palette. A scene graph places the
models: an nTRN node rotates and translates its child, an nGRP node groups children, and an nSHP node shows a model.
"""

import hashlib
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from jaxtyping import Int, UInt8

from jaxworld.config.files import read_bytes
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.voxels.volume import AIR, MAX_MATERIALS, Material, Volume, check_extent, height_map
from jaxworld.worlds.level import Level, Spot

MAX_BYTES = 2**26
MAX_SIDE = 256  # of one model, in voxels
MAX_DICT_ENTRIES = 256
MAX_NESTING = 64  # of the scene graph
MAX_CHUNKS = 2**17
MAX_NODES = 2**14  # visits to nodes; a node that is used twice counts twice
MAX_PLACED_VOXELS = 2**25
MARGIN = 8  # columns of open ground around the scene

_GROUND = Material(tint=(0.55, 0.6, 0.55))
_IDENTITY_ROTATION = "4"
_MAIN_START = 8  # the byte at which the MAIN chunk begins, after the magic number and the version
_CHUNK_HEADER_SIZE = 12  # a name, the size of the content and the size of the children


class _Chunk:
    """One chunk, with a cursor into its content."""

    def __init__(self, path: Path, name: str, content: memoryview, file_offset: int) -> None:
        self.name = name
        self._path = path
        self._content = content
        self._file_offset = file_offset
        self._position = 0

    def fail(self, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self._path}, {self.name} chunk at byte {self._file_offset:,}: {cause}.")

    def read_bytes(self, count: int) -> memoryview:
        start = self._position
        if not 0 <= count <= len(self._content) - start:
            self.fail(f"it has {len(self._content):,} bytes, which is too few for what it says that it holds")
        self._position += count
        return self._content[start : self._position]

    def read_ints(self, count: int) -> list[int]:
        return np.frombuffer(self.read_bytes(4 * count), "<i4").tolist()

    def read_int(self) -> int:
        return self.read_ints(1)[0]

    def read_dict(self) -> dict[str, str]:
        count = self.read_int()
        if not 0 <= count <= MAX_DICT_ENTRIES:
            self.fail(f"it has a table of {count:,} entries; the limit is {MAX_DICT_ENTRIES}")
        strings = [str(self.read_bytes(self.read_int()), "latin-1") for _ in range(2 * count)]
        return dict(zip(strings[::2], strings[1::2], strict=True))


class _Model(NamedTuple):
    size: Int[np.ndarray, "3"]  # in voxels
    voxels: UInt8[np.ndarray, "voxels 4"]  # x, y and z in the model, and a colour index


class _Node(NamedTuple):
    """A node of the scene graph."""

    chunk: _Chunk  # that defines it, for messages
    children: list[int]
    model: int = -1
    rotation: Int[np.ndarray, "3 3"] = np.eye(3, dtype=int)  # into its parent's frame
    translation: Int[np.ndarray, "3"] = np.zeros(3, int)  # voxels, in its parent's frame
    layer: int = -1
    hidden: bool = False


class _PlacedModel(NamedTuple):
    positions: Int[np.ndarray, "voxels 3"]  # in the scene's frame
    colours: UInt8[np.ndarray, " voxels"]  # indices into the palette, from 1


def read_vox_level(path: Path, voxel_size: float) -> Level:
    """Reads a scene, and stands it on flat ground. The players start in front of it, at spots tagged "start"."""
    data = read_bytes(path, MAX_BYTES + 1)
    models, palette = _read_scene(path, data)

    low = np.min([model.positions.min(axis=0) for model in models], axis=0)
    high = np.max([model.positions.max(axis=0) for model in models], axis=0)
    width, depth, height = (high - low + 1 + (2 * MARGIN, 2 * MARGIN, 1)).tolist()  # the lowest layer is the ground
    check_extent(str(path), (width, depth, height))
    voxels = np.zeros((width, depth, height), np.uint8)
    for model in models:
        x, y, z = (model.positions - low + (MARGIN, MARGIN, 1)).T
        voxels[x, y, z] = model.colours

    # The ground takes the least used material, and recolours it only if the scene does not use it at all.
    materials = [Material(), *(Material(tint=(red, green, blue)) for red, green, blue in (palette[:-1] / 255).tolist())]
    counts = np.sum([np.bincount(model.colours, minlength=MAX_MATERIALS) for model in models], axis=0)
    ground_material = 1 + int(np.argmin(counts[1:]))
    if not counts[ground_material]:
        materials[ground_material] = _GROUND
    voxels[..., 0] = ground_material

    full_light = np.full((width, depth), 255.0)
    volume = Volume(str(path), voxels, materials, voxel_size, np.zeros(3), height_map(voxels), full_light)
    starts = _player_starts(width, voxel_size)
    facts: dict[str, object] = {"map": path.stem, "format": "vox", "digest": hashlib.sha256(data).hexdigest()}
    return Level(volume, np.zeros(0), starts, tagged_spots={"start": starts}, metadata=facts)


def _player_starts(width: int, voxel_size: float) -> list[Spot]:
    """Returns two rows of eight starts in the southern margin, from the middle outwards, all facing north."""
    columns = sorted(range(1, width - 1, 2), key=lambda column: abs(column - width // 2))[:8]
    return [
        Spot((column + 0.5) * voxel_size, (row + 0.5) * voxel_size, np.pi / 2) for row in (1, 3) for column in columns
    ]


def _read_scene(path: Path, data: bytes) -> tuple[list[_PlacedModel], UInt8[np.ndarray, "256 3"]]:
    """Returns the visible models, and the palette, whose first row is colour index 1."""
    models: list[_Model] = []
    nodes: dict[int, _Node] = {}
    hidden_layers: set[int] = set()
    palette = _default_palette()
    model_size = None
    for chunk in _read_chunks(path, data):
        if chunk.name == "SIZE":
            model_size = _read_model_size(chunk)
        elif chunk.name == "XYZI":
            if model_size is None:
                chunk.fail("no SIZE chunk comes before it")
            models.append(_read_model(chunk, model_size))
            model_size = None
        elif chunk.name == "RGBA":
            palette = np.frombuffer(chunk.read_bytes(4 * MAX_MATERIALS), np.uint8).reshape(-1, 4)[:, :3]
        elif chunk.name in ("nTRN", "nGRP", "nSHP", "LAYR"):
            identifier = chunk.read_int()
            is_hidden = chunk.read_dict().get("_hidden") == "1"
            if chunk.name != "LAYR":
                nodes[identifier] = _read_node(chunk)._replace(hidden=is_hidden)
            elif is_hidden:
                hidden_layers.add(identifier)

    if not nodes:  # several models without a scene graph are the frames of an animation, so only the first is shown
        main_chunk = _Chunk(path, "MAIN", memoryview(b""), _MAIN_START)
        nodes[0] = _Node(main_chunk, [], model=0 if models else -1)
    placed_models = [model for model in _place_models(models, nodes, hidden_layers) if len(model.colours)]
    if not placed_models:
        raise JaxworldValueError(f"{path}: it shows no voxels.")
    return placed_models, palette


def _read_chunks(path: Path, data: bytes) -> Iterator[_Chunk]:
    """Yields the children of the MAIN chunk."""
    if not data:
        raise JaxworldValueError(f"{path}: the file is empty.")
    if data[:4] != b"VOX ":
        raise JaxworldValueError(f"{path}: this is not a MagicaVoxel file, which begins with 'VOX '.")
    if len(data) > MAX_BYTES:
        raise JaxworldValueError(f"{path}: the file is too large; the limit is {MAX_BYTES // 2**20} MB.")
    if not data.startswith(b"MAIN", _MAIN_START) or len(data) < _MAIN_START + _CHUNK_HEADER_SIZE:
        raise JaxworldValueError(f"{path}, byte {_MAIN_START}: the MAIN chunk is missing or cut short.")
    content_size, children_size = struct.unpack_from("<2I", data, _MAIN_START + 4)
    offset = _MAIN_START + _CHUNK_HEADER_SIZE + content_size
    end = offset + children_size
    if end > len(data):
        raise JaxworldValueError(f"{path}: the file is cut short. It has {len(data):,} bytes, and should have {end:,}.")

    num_chunks = 0
    while offset < end:
        if num_chunks == MAX_CHUNKS:
            raise JaxworldValueError(f"{path}: it has more than {MAX_CHUNKS:,} chunks, which is the limit.")
        content_start = offset + _CHUNK_HEADER_SIZE
        content_size, children_size = struct.unpack_from("<2I", data, offset + 4) if content_start <= end else (0, 0)
        chunk_end = content_start + content_size + children_size
        if chunk_end > end:
            raise JaxworldValueError(
                f"{path}, byte {offset:,}: this chunk runs past the end of the file, which is damaged."
            )
        name = data[offset : offset + 4].decode("latin-1")
        yield _Chunk(path, name, memoryview(data)[content_start : content_start + content_size], offset)
        offset = chunk_end
        num_chunks += 1


def _read_model_size(chunk: _Chunk) -> Int[np.ndarray, "3"]:
    size = np.array(chunk.read_ints(3))
    if size.min() < 1 or size.max() > MAX_SIDE:
        chunk.fail(f"the model is {size[0]:,} x {size[1]:,} x {size[2]:,}; each side must be from 1 to {MAX_SIDE}")
    return size


def _read_model(chunk: _Chunk, size: Int[np.ndarray, "3"]) -> _Model:
    voxels = np.frombuffer(chunk.read_bytes(4 * chunk.read_int()), np.uint8).reshape(-1, 4)
    outside = np.flatnonzero((voxels[:, :3] >= size).any(axis=1))
    if len(outside):
        chunk.fail(f"a voxel lies at {voxels[outside[0], :3].tolist()}, outside the model's size of {size.tolist()}")
    return _Model(size, voxels[voxels[:, 3] != AIR])


def _read_node(chunk: _Chunk) -> _Node:
    """Reads a node after its id and its attributes. Of an animation, only the first frame is read."""
    if chunk.name == "nGRP":
        return _Node(chunk, chunk.read_ints(chunk.read_int()))
    if chunk.name == "nSHP":
        _, first_model = chunk.read_ints(2)
        return _Node(chunk, [], first_model)

    child, _, layer, num_frames = chunk.read_ints(4)
    frame = chunk.read_dict() if num_frames else {}
    rotation_code = frame.get("_r", _IDENTITY_ROTATION)
    try:
        rotation = _decode_rotation(int(rotation_code))
        x, y, z = map(int, frame.get("_t", "0 0 0").split())
        translation = np.array([x, y, z], np.int32).astype(int)
    except (ValueError, OverflowError):
        chunk.fail(f"its rotation {rotation_code!r:.20} or its translation {frame.get('_t')!r:.40} is not valid")
    return _Node(chunk, [child], rotation=rotation, translation=translation, layer=layer)


def _decode_rotation(code: int) -> Int[np.ndarray, "3 3"]:
    """Unpacks a signed permutation matrix, and raises `ValueError` if the code is not one.

    Bits 0-1 and 2-3 are the columns of the non-zero entries of the first two rows. Bits 4 to 6 are the rows' signs.
    """
    first = code & 3
    second = (code >> 2) & 3
    (third,) = {0, 1, 2} - {first, second}
    signs = np.array([[-1 if (code >> bit) & 1 else 1] for bit in (4, 5, 6)])
    return np.eye(3, dtype=int)[[first, second, third]] * signs


def _place_models(models: list[_Model], nodes: dict[int, _Node], hidden_layers: set[int]) -> list[_PlacedModel]:
    """Walks the scene graph depth first, and returns each visible model's voxels in the scene's frame."""
    root = nodes.get(0) or nodes[min(nodes)]
    stack = [(root, root.rotation, root.translation, 0)]
    instances = []
    num_visits = 0
    while stack:
        node, rotation, translation, depth = stack.pop()
        if depth > MAX_NESTING:
            node.chunk.fail(f"the scene holds itself, or is nested more than {MAX_NESTING} deep")
        num_visits += len(node.children)
        if num_visits > MAX_NODES:
            node.chunk.fail(f"the scene has more than {MAX_NODES:,} parts, which is the limit")
        if node.hidden or node.layer in hidden_layers:
            continue
        if node.model >= len(models) or (node.model < 0 and node.chunk.name == "nSHP"):
            node.chunk.fail(f"it shows model {node.model:,}, and the file has {len(models):,}")
        if node.model >= 0:
            instances.append((models[node.model], rotation, translation))
        for identifier in reversed(node.children):
            if identifier not in nodes:
                node.chunk.fail(f"it holds node {identifier:,}, which the file lacks")
            child = nodes[identifier]
            stack.append((child, rotation @ child.rotation, translation + rotation @ child.translation, depth + 1))

    num_voxels = sum(len(model.voxels) for model, _, _ in instances)
    if num_voxels > MAX_PLACED_VOXELS:
        root.chunk.fail(f"the scene places {num_voxels:,} voxels; the limit is {MAX_PLACED_VOXELS:,}")
    return [_transform(*instance) for instance in instances]


def _transform(model: _Model, rotation: Int[np.ndarray, "3 3"], translation: Int[np.ndarray, "3"]) -> _PlacedModel:
    # A model rotates about its centre, rounded down to a voxel's corner. Doubling keeps the voxels' centres integers.
    doubled_centres = 2 * (model.voxels[:, :3] - model.size // 2) + 1
    return _PlacedModel(doubled_centres @ rotation.T // 2 + translation, model.voxels[:, 3])


def _default_palette() -> UInt8[np.ndarray, "256 3"]:
    """Returns MagicaVoxel's own palette: a 6x6x6 colour cube without black, then ramps of red, green, blue and grey."""
    cube = list(itertools.product(range(255, -1, -51), repeat=3))[:-1]
    levels = [level for level in range(238, 0, -17) if level % 51]
    ramps = [np.multiply(level, hue) for hue in ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)) for level in levels]
    return np.array([*cube, *ramps, (0, 0, 0)], np.uint8)
