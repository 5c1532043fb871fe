"""Crops of a recording's map round its recorded poses, with what the view from each reveals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.backend.resources import require_memory
from jaxworld.core.kinds import Activity
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.growth.discovery import NOBODY, POOLS
from jaxworld.learned.growth.visibility import felt, revealed
from jaxworld.render.voxels.renderer import VoxelRenderer
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.terrain.voxels.crops import CropShape, Flags
from jaxworld.terrain.voxels.storage import CHUNK
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.train.supervised.data import Data
from jaxworld.worlds.recorded import recorded_world

_ENTITIES = "state/entities/"
_POSE = ("position", "yaw")
_CAST = ("kind", "active")
_OPTIONAL = ("pitch", "floor", "activity")
_MOST_MOVED = 3  # chunks between a crop and the one that was written before it


class Scenes(NamedTuple):
    """On the host. Flags are packed along the layers, eight to a byte."""

    solid: UInt8[np.ndarray, "*n side side bytes"]
    seen: UInt8[np.ndarray, "*n side side bytes"]
    inside: UInt8[np.ndarray, "*n side side bytes"]  # the map's grid
    kind: Int[np.ndarray, "*n side side"]  # of the entity in a column, or NOBODY
    layer: UInt8[np.ndarray, "*n side side"]  # in which it stands

    def unpacked(self) -> list[Bool[np.ndarray, "*n side side layers"]]:
        """`solid`, `seen` and `inside`."""
        return [np.unpackbits(flags.ravel()).reshape(*flags.shape[:-1], -1).view(bool) for flags in self[:3]]


def gather_scenes(data: Data, shape: CropShape, voxel: float, views: int, kinds: Sequence[str] = ()) -> Scenes:
    """About `views` from each recording. Entities are noted if their kind is among `kinds`."""
    data.require([_ENTITIES + name for name in _POSE + _CAST * bool(kinds)])
    size = 2 * views * len(data.recordings) * shape.side**2 * (3 * shape.layers // 8 + 3)
    require_memory(size, f"{data.where}: the crops of these recordings", "Use fewer `views`.")
    scenes = []
    for path, recording in zip(data.paths, data.recordings, strict=True):
        world = recorded_world(recording.about, path, voxels=voxel)
        if (found := cast(VoxelTerrain, world.terrain).size) != voxel:
            raise JaxworldValueError(f"{data.where}: {path} has voxels of {found:g} units. Set `voxel` to that.")
        scenes += list(_scenes_of(recording, world, shape, views, kinds))
    if not scenes:
        raise JaxworldValueError(
            f"{data.where}: every recorded pose lies inside a voxel of {voxel:g} units. Use smaller ones."
        )
    return Scenes(*map(np.stack, zip(*scenes, strict=True)))


def discoverable(data: Data) -> tuple[str, ...]:
    """The kinds that the recorded episodes start with, on the floor."""
    data.require([_ENTITIES + name for name in _CAST])
    names: set[str] = set()
    for path, recording in zip(data.paths, data.recordings, strict=True):
        kinds, first = recorded_world(recording.about, path).kinds, recording.episode(0, [_ENTITIES + n for n in _CAST])
        present = set(first[_ENTITIES + "kind"][0][first[_ENTITIES + "active"][0]].tolist())
        hangs = np.asarray(kinds.hangs)
        names |= {kinds.names[kind] for kind in present if kinds.pools[kind] in POOLS and not hangs[kind]}
    return tuple(sorted(names))


def _rows(recording: Recording, views: int, names: Sequence[str]) -> Iterator[Fields]:
    """Evenly spaced."""
    fields = [name for name in (*(_ENTITIES + name for name in names), "state/level") if name in recording.fields]
    picks = np.unique(np.linspace(0, recording.rows - 1, views).astype(int))
    starts = np.cumsum(recording.lengths) - recording.lengths
    episodes = np.searchsorted(starts, picks, side="right") - 1
    for index in np.unique(episodes):
        episode = recording.episode(index, fields)
        for row in picks[episodes == index] - starts[index]:
            yield {name.rpartition("/")[2]: values[row] for name, values in episode.items()}


def _scenes_of(
    recording: Recording, world: World, shape: CropShape, views: int, kinds: Sequence[str]
) -> Iterator[Scenes]:
    """Crops are cut on the host, as each map's shape would compile anew."""
    terrain = cast(VoxelTerrain, world.terrain)
    words, origins = np.asarray(terrain.voxels.words).reshape(-1, *terrain.voxels.shape), np.asarray(terrain.origin)
    sizes = world.kinds.radius, world.kinds.height, [cast(VoxelRenderer, world.renderer).eye_height]
    radius, height, eye_height = (np.asarray(size)[0] / terrain.size for size in sizes)
    names = recording.about.get("kinds", world.kinds.names)
    rows_of_kinds = np.array([kinds.index(name) if name in kinds else NOBODY for name in names])
    for row in _rows(recording, views, _POSE + _OPTIONAL + _CAST * bool(kinds)):
        level = world.levels.index(row.get("level", world.levels[0]))
        places = ((row["position"] - origins[level]) / terrain.size).astype(np.float32)
        eye = places[0] + np.array([0, 0, eye_height], np.float32)
        if "floor" in row:
            places[:, 2] = (row["floor"] - origins[level, 2]) / terrain.size
        corner = np.asarray(_corner(shape, places[0]))
        solid, inside = _cut(words[level], corner, shape)
        places, eye = places - corner.astype(np.float32), eye - corner.astype(np.float32)
        # Doors are shut in voxels, so a recorded pose may lie inside one.
        if not 0 <= eye[2] < shape.layers or solid[tuple(eye.astype(int))]:
            continue
        pitch = row["pitch"][0] if "pitch" in row else np.float32(0)
        seen = _seen(solid, eye, row["yaw"][0], pitch, places[0], radius, height) & inside
        standing = _standing(row, rows_of_kinds, places, solid) if kinds else _nobody(shape.side)
        yield Scenes._make([*(np.packbits(flags, axis=-1) for flags in (solid, seen, inside)), *standing])


_corner = jax.jit(CropShape.corner, static_argnums=0)


@jax.jit
def _seen(solid: Flags, eye: Array, yaw: Array, pitch: Array, feet: Array, radius: Array, height: Array) -> Flags:
    return revealed(solid, eye, yaw, pitch) | felt(solid.shape, feet, radius, height)


def _cut(words: np.ndarray, corner: np.ndarray, shape: CropShape) -> tuple[np.ndarray, np.ndarray]:
    """What is solid, and what is inside the grid."""
    x, y, z = (at + np.arange(count) for at, count in zip(corner, (shape.side, shape.side, shape.layers), strict=True))
    columns = words.take(x, axis=0, mode="clip").take(y, axis=1, mode="clip")
    layers = np.unpackbits(columns.view(np.uint8), axis=-1, bitorder="little").astype(bool)
    holds = ((x >= 0) & (x < words.shape[0]))[:, None, None] & ((y >= 0) & (y < words.shape[1]))[None, :, None]
    inside = holds & (z >= 0) & (z < layers.shape[2])
    return np.where(inside, layers.take(z, axis=2, mode="clip"), ~holds | (z < 0)), inside


def _nobody(side: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((side, side), NOBODY, np.int16), np.zeros((side, side), np.uint8)


def _standing(
    row: Fields, rows_of_kinds: np.ndarray, places: Float[np.ndarray, "slots 3"], solid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each living entity goes on the floor of its column that is within a layer of its own, if there is one."""
    (kind, layer), rows = _nobody(len(solid)), rows_of_kinds[row["kind"]]
    alive = row["active"] & (row.get("activity", 0) < Activity.DEATH) & (rows != NOBODY)
    floors = ~solid & np.pad(solid, ((0, 0), (0, 0), (1, 0)))[..., :-1]
    for step in (1, -1, 0):
        voxel = np.floor(places + np.array([0, 0, 0.5 + step])).astype(int)
        inside = alive & np.all((voxel >= 0) & (voxel < solid.shape), axis=1)
        inside[inside] = floors[tuple(voxel[inside].T)]
        x, y, z = voxel[inside].T
        kind[x, y], layer[x, y] = rows[inside], z
    return kind, layer


def varied(scene: Scenes, onward: float, random: np.random.Generator) -> Scenes:
    """One scene under one of the square's eight symmetries.

    With the chance `onward`, a whole crop near by takes the place of the view, as when a player walks on.
    """
    if random.random() < onward:
        side, _, layers = np.multiply(scene.seen.shape, (1, 1, 8))
        moves = *(CHUNK * random.integers(-_MOST_MOVED, _MOST_MOVED + 1, 2)), round(random.normal(0, 0.5))
        before = np.zeros((side, side, layers), bool)
        before[
            tuple(slice(max(move, 0), max(size + move, 0)) for move, size in zip(moves, before.shape, strict=True))
        ] = True
        scene = scene._replace(seen=np.packbits(before.ravel()).reshape(scene.seen.shape) & scene.inside)
    x, y, turned = random.choice([1, -1], 3)
    return Scenes(*(part[::x, ::y].swapaxes(0, int(turned < 0)) for part in scene))
