"""Which voxels of a crop a camera sees. Positions and lengths here are in voxels, from the crop's corner."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide
from jaxworld.render.camera import Camera
from jaxworld.terrain.voxels.crops import CropFlags, pack_layers
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel, intersect_voxel, march
from jaxworld.terrain.voxels.storage import Voxels, VoxelState

_DEPTH_MAP_SHAPE = (60, 80)  # pixels
_DEPTH_BIAS = 0.01  # voxels by which a corner must be nearer than the depth map to count as visible


def visible_voxels(
    solid: CropFlags, eye: Float[Array, "3"], yaw: Float[Array, ""], pitch: Float[Array, ""]
) -> CropFlags:
    """Marks the voxels that a view reveals.

    Those are the air voxels with a visible corner, the solid voxels next to them, and the two voxels on either side of
    each face that a ray hits.
    """
    camera = Camera(eye[0], eye[1], eye[2], yaw, jnp.zeros(()), *_DEPTH_MAP_SHAPE, pitch=pitch)
    depth_map, hit_voxels = _cast_rays(solid, camera)

    # Project every voxel corner onto the screen, and compare its depth with the depth map.
    x, y, z = jnp.indices([size + 1 for size in solid.shape], jnp.float32, sparse=True)
    ahead, right = camera.to_view_space(x, y)
    above = z - camera.z
    depth = ahead * jnp.cos(pitch) + above * jnp.sin(pitch)
    up = above * jnp.cos(pitch) - ahead * jnp.sin(pitch)
    row = floor_to_voxel(camera.horizon - safe_divide(up, depth) * camera.focal_y + 0.5)
    column = floor_to_voxel(camera.centre + safe_divide(right, depth) * camera.focal_x + 0.5)
    on_screen = (depth > 0) & (row >= 0) & (row < camera.height) & (column >= 0) & (column < camera.width)
    surface_depth = take(depth_map.ravel(), jnp.where(on_screen, row * camera.width + column, 0))
    visible = on_screen & (depth < surface_depth - _DEPTH_BIAS)

    # Reduce each voxel's eight corners, one axis at a time.
    visible = visible[1:] | visible[:-1]
    visible = visible[:, 1:] | visible[:, :-1]
    visible = visible[:, :, 1:] | visible[:, :, :-1]
    air = visible & ~solid
    return air | (solid & _adjacent_to(air)) | hit_voxels


def body_voxels(
    shape: tuple[int, ...], feet: Float[Array, "3"], radius: Float[Array, ""], height: Float[Array, ""]
) -> CropFlags:
    """Marks the voxels that a body occupies, and those that it stands on."""
    x, y, z = np.indices(shape, np.float32, sparse=True)
    in_footprint = (jnp.abs(x + 0.5 - feet[0]) < radius + 0.5) & (jnp.abs(y + 0.5 - feet[1]) < radius + 0.5)
    return in_footprint & (z + 1.5 > feet[2]) & (z < feet[2] + height)


def shift(flags: Bool[Array, "*n"], axis: int, step: int) -> Bool[Array, "*n"]:
    """Gives each voxel the flag of the one `step` further along an axis, or False beyond the edge."""
    padding = [(0, 0, 0)] * flags.ndim
    padding[axis] = (-step, step, 0)
    return lax.pad(flags, False, padding)


def _adjacent_to(flags: CropFlags) -> CropFlags:
    """Marks the voxels that share a face with a flagged one."""
    return jnp.any(jnp.stack([shift(flags, axis, step) for axis in range(3) for step in (1, -1)]), axis=0)


def _cast_rays(solid: CropFlags, camera: Camera) -> tuple[Float[Array, "height width"], CropFlags]:
    """Returns the depth map, and marks the voxels on both sides of each face that a ray hits.

    A ray that leaves the crop hits nothing, and gets a depth beyond the crop.
    """
    words = pack_layers(solid)
    voxels = Voxels(words.ravel(), jnp.zeros(1, jnp.uint8), (words.shape[0], words.shape[1], words.shape[2]), 0)
    max_depth = float(sum(solid.shape))
    eye = (camera.x, camera.y, camera.z)
    rays = tuple(component * max_depth for component in camera.pixel_rays())
    hits, hit_voxel = march(voxels, VoxelState(jnp.int32(0), jnp.array(False), None), eye, rays)
    fraction, face_axis = intersect_voxel(hit_voxel, eye, rays)

    # Along each axis, the index of the voxel that was hit and of the one in front of it
    indices = []
    for axis, index in enumerate(hit_voxel):
        in_front = index - (face_axis == axis) * jnp.where(rays[axis] > 0, 1, -1)
        indices.append(jnp.stack((index, in_front)))
    x, y, z = indices
    inside = hits[None] & (x >= 0) & (y >= 0) & (z >= 0)
    marked = jnp.zeros_like(solid).at[jnp.where(inside, x, len(solid)), y, z].set(True, mode="drop")
    return max_depth * jnp.where(hits, fraction, 1), marked
