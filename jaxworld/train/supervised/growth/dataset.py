"""Crops of a recording's map round its recorded poses, each with the voxels that the view from that pose reveals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from jaxworld.backend.resources import require_memory
from jaxworld.core.kinds import Activity
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.growth.discovery import DISCOVERABLE_POOLS, NO_ENTITY
from jaxworld.learned.growth.visibility import body_voxels, visible_voxels
from jaxworld.render.voxels.renderer import VoxelRenderer
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.terrain.voxels.crops import CropFlags, CropShape
from jaxworld.terrain.voxels.storage import CHUNK_SIDE
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.train.supervised.data import Dataset
from jaxworld.worlds.recorded import make_recorded_world

_ENTITY_PREFIX = "state/entities/"
_POSE_FIELDS = (_ENTITY_PREFIX + "position", _ENTITY_PREFIX + "yaw")
_KIND_FIELDS = (_ENTITY_PREFIX + "kind", _ENTITY_PREFIX + "active")
_OPTIONAL_FIELDS = (_ENTITY_PREFIX + "pitch", _ENTITY_PREFIX + "floor", _ENTITY_PREFIX + "activity", "state/level")
_MAX_CROP_SHIFT = 3  # chunks between a crop and the one that was completed before it

_crop_corner = jax.jit(CropShape.corner, static_argnums=0)


class VoxelCrops(NamedTuple):
    """Crops of a map, as NumPy arrays. The voxel masks are packed along the layers, eight to a byte."""

    solid: UInt8[np.ndarray, "*n side side bytes"]
    seen: UInt8[np.ndarray, "*n side side bytes"]  # revealed by the view
    inside: UInt8[np.ndarray, "*n side side bytes"]  # within the map's grid
    kind: Int[np.ndarray, "*n side side"]  # the model id of the entity in each column, or NO_ENTITY
    layer: UInt8[np.ndarray, "*n side side"]  # the layer in which that entity stands

    def unpack_masks(self) -> list[Bool[np.ndarray, "*n side side layers"]]:
        """Returns `solid`, `seen` and `inside` as boolean arrays."""
        masks = (self.solid, self.seen, self.inside)
        return [np.unpackbits(mask.ravel()).reshape(*mask.shape[:-1], -1).view(bool) for mask in masks]


def load_crops(data: Dataset, shape: CropShape, voxel: float, views: int, kinds: Sequence[str] = ()) -> VoxelCrops:
    """Cuts crops round evenly spaced poses of each recording.

    Args:
        data: The recordings.
        shape: The size of a crop.
        voxel: The size of a voxel in units.
        views: The poses to take from each recording. Those that lie inside a solid voxel are dropped.
        kinds: The kinds of entity to include, in the order of their model ids.
    """
    data.require(_required_fields(kinds))
    crop_bytes = shape.side**2 * (3 * shape.layers // 8 + 3)
    needed = 2 * views * len(data.recordings) * crop_bytes
    require_memory(needed, f"{data.where}: the crops of these recordings", "Use fewer `views`.")
    crops: list[VoxelCrops] = []
    for path, recording in zip(data.paths, data.recordings, strict=True):
        world = make_recorded_world(recording.about, path, voxels=voxel)
        size = cast(VoxelTerrain, world.terrain).size
        if size != voxel:
            raise JaxworldValueError(f"{data.where}: {path} has voxels of {size:g} units. Set `voxel` to that.")
        crops += _recording_crops(recording, world, shape, views, kinds)
    if not crops:
        raise JaxworldValueError(
            f"{data.where}: every recorded pose lies inside a voxel of {voxel:g} units. Use smaller ones."
        )
    return stack_crops(crops)


def stack_crops(crops: Sequence[VoxelCrops]) -> VoxelCrops:
    """Stacks single crops into a batch."""
    return VoxelCrops(*map(np.stack, zip(*crops, strict=True)))


def discoverable_kinds(data: Dataset) -> tuple[str, ...]:
    """Returns the kinds that stand on the floor at the start of each recording's first episode."""
    data.require(_KIND_FIELDS)
    names: set[str] = set()
    for path, recording in zip(data.paths, data.recordings, strict=True):
        kinds = make_recorded_world(recording.about, path).kinds
        episode = recording.episode(0, list(_KIND_FIELDS))
        is_active = episode[_ENTITY_PREFIX + "active"][0]
        present = set(episode[_ENTITY_PREFIX + "kind"][0][is_active].tolist())
        hangs = np.asarray(kinds.hangs)
        names |= {kinds.names[kind] for kind in present if kinds.pools[kind] in DISCOVERABLE_POOLS and not hangs[kind]}
    return tuple(sorted(names))


def augment_crop(crop: VoxelCrops, onward_probability: float, rng: np.random.Generator) -> VoxelCrops:
    """Applies a random one of the square's eight symmetries to a single crop.

    With `onward_probability`, a whole shifted crop is marked as seen in place of the view. That is what the stages meet
    once a player has walked on.
    """
    if rng.random() < onward_probability:
        side, _, num_bytes = crop.seen.shape
        seen = np.zeros((side, side, 8 * num_bytes), bool)
        shift_x, shift_y = CHUNK_SIDE * rng.integers(-_MAX_CROP_SHIFT, _MAX_CROP_SHIFT + 1, 2)
        shifts = (shift_x, shift_y, round(rng.normal(0, 0.5)))
        overlap = [slice(max(shift, 0), max(size + shift, 0)) for shift, size in zip(shifts, seen.shape, strict=True)]
        seen[tuple(overlap)] = True
        crop = crop._replace(seen=np.packbits(seen.ravel()).reshape(crop.seen.shape) & crop.inside)
    step_x, step_y, transpose_sign = rng.choice([1, -1], 3)
    fields = [field[::step_x, ::step_y] for field in crop]
    if transpose_sign < 0:
        fields = [field.swapaxes(0, 1) for field in fields]
    return VoxelCrops(*fields)


def _required_fields(kinds: Sequence[str]) -> tuple[str, ...]:
    return _POSE_FIELDS + _KIND_FIELDS if kinds else _POSE_FIELDS


def _evenly_spaced_rows(recording: Recording, count: int, fields: Sequence[str]) -> Iterator[Fields]:
    """Yields up to `count` rows. Each has those of `fields` that were recorded, under the last part of their names."""
    recorded = [name for name in fields if name in recording.fields]
    rows = np.unique(np.linspace(0, recording.rows - 1, count).astype(int))
    starts = np.cumsum(recording.lengths) - recording.lengths
    episodes = np.searchsorted(starts, rows, side="right") - 1
    for index in np.unique(episodes):
        episode = recording.episode(index, recorded)
        for row in rows[episodes == index] - starts[index]:
            yield {name.rpartition("/")[2]: values[row] for name, values in episode.items()}


def _recording_crops(
    recording: Recording, world: World, shape: CropShape, views: int, kinds: Sequence[str]
) -> Iterator[VoxelCrops]:
    """Yields single crops. They are cut with NumPy, because JAX would compile again for each map's shape."""
    terrain = cast(VoxelTerrain, world.terrain)
    words = np.asarray(terrain.voxels.words).reshape(-1, *terrain.voxels.shape)
    origins = np.asarray(terrain.origin)
    # The player's size, in voxels
    radius = np.asarray(world.kinds.radius)[0] / terrain.size
    height = np.asarray(world.kinds.height)[0] / terrain.size
    eye_height = np.asarray(cast(VoxelRenderer, world.renderer).eye_height) / terrain.size
    recorded_kinds = recording.about.get("kinds", world.kinds.names)
    model_ids = np.array([kinds.index(name) if name in kinds else NO_ENTITY for name in recorded_kinds])

    for row in _evenly_spaced_rows(recording, views, _required_fields(kinds) + _OPTIONAL_FIELDS):
        level = world.levels.index(int(row.get("level", world.levels[0])))
        feet = ((row["position"] - origins[level]) / terrain.size).astype(np.float32)
        eye = feet[0] + np.array([0, 0, eye_height], np.float32)
        if "floor" in row:
            feet[:, 2] = (row["floor"] - origins[level, 2]) / terrain.size
        corner = np.asarray(_crop_corner(shape, feet[0]))
        solid, inside = _cut_crop(words[level], corner, shape)
        feet = feet - corner.astype(np.float32)
        eye = eye - corner.astype(np.float32)
        # Doors are shut in the voxel map, so a recorded pose may lie inside one.
        if not 0 <= eye[2] < shape.layers or solid[tuple(eye.astype(int))]:
            continue
        pitch = row["pitch"][0] if "pitch" in row else np.float32(0)
        seen = _revealed_voxels(solid, eye, row["yaw"][0], pitch, feet[0], radius, height) & inside
        kind, layer = _entity_columns(row, model_ids, feet, solid) if kinds else _empty_columns(shape.side)
        yield VoxelCrops(
            np.packbits(solid, axis=-1), np.packbits(seen, axis=-1), np.packbits(inside, axis=-1), kind, layer
        )


@jax.jit
def _revealed_voxels(
    solid: CropFlags, eye: Array, yaw: Array, pitch: Array, feet: Array, radius: Array, height: Array
) -> CropFlags:
    return visible_voxels(solid, eye, yaw, pitch) | body_voxels(solid.shape, feet, radius, height)


def _cut_crop(words: np.ndarray, corner: np.ndarray, shape: CropShape) -> tuple[np.ndarray, np.ndarray]:
    """Marks the crop's solid voxels, and those inside the map's grid. Outside the grid, only the sky is air."""
    x = corner[0] + np.arange(shape.side)
    y = corner[1] + np.arange(shape.side)
    z = corner[2] + np.arange(shape.layers)
    columns = words.take(x, axis=0, mode="clip").take(y, axis=1, mode="clip")
    bits = np.unpackbits(columns.view(np.uint8), axis=-1, bitorder="little").astype(bool)
    x_inside = (x >= 0) & (x < words.shape[0])
    y_inside = (y >= 0) & (y < words.shape[1])
    column_inside = x_inside[:, None, None] & y_inside[None, :, None]
    inside = column_inside & (z >= 0) & (z < bits.shape[2])
    return np.where(inside, bits.take(z, axis=2, mode="clip"), ~column_inside | (z < 0)), inside


def _empty_columns(side: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full((side, side), NO_ENTITY, np.int16), np.zeros((side, side), np.uint8)


def _entity_columns(
    row: Fields, model_id_by_kind: np.ndarray, feet: Float[np.ndarray, "slots 3"], solid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the model id and the layer of the living entity in each column.

    An entity is snapped to a floor within one layer of its feet, and is left out if there is none.
    """
    kind, layer = _empty_columns(len(solid))
    model_ids = model_id_by_kind[row["kind"]]
    alive = row["active"] & (row.get("activity", 0) < Activity.DEATH) & (model_ids != NO_ENTITY)
    on_floor = ~solid & np.pad(solid, ((0, 0), (0, 0), (1, 0)))[..., :-1]
    for layer_offset in (1, -1, 0):  # a later match overwrites an earlier one
        voxel = np.floor(feet + np.array([0, 0, 0.5 + layer_offset])).astype(int)
        matches = alive & np.all((voxel >= 0) & (voxel < solid.shape), axis=1)
        matches[matches] = on_floor[tuple(voxel[matches].T)]
        x, y, z = voxel[matches].T
        kind[x, y] = model_ids[matches]
        layer[x, y] = z
    return kind, layer
