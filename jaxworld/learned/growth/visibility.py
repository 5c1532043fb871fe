"""Which voxels of a crop a view reveals. Everything here is measured in voxels, from the crop's corner."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxworld.ops.indexing import take
from jaxworld.ops.numerics import safe_divide
from jaxworld.render.camera import Camera
from jaxworld.terrain.voxels.crops import Flags, words_of
from jaxworld.terrain.voxels.ray_casting import floor_of, march, strike
from jaxworld.terrain.voxels.storage import Voxels, VoxelState

_RAYS = (60, 80)
_HAIR = 0.01


def revealed(solid: Flags, eye: Float[Array, "3"], yaw: Float[Array, ""], pitch: Float[Array, ""]) -> Flags:
    """The air with a corner in view, the solid voxels that touch it, and those on each side of a face in view."""
    camera = Camera(eye[0], eye[1], eye[2], yaw, jnp.zeros(()), *_RAYS, pitch=pitch)
    x, y, z = jnp.indices([size + 1 for size in solid.shape], jnp.float32, sparse=True)
    (ahead, right), over = camera.in_view(x, y), z - camera.z
    depth, up = ahead * jnp.cos(pitch) + over * jnp.sin(pitch), over * jnp.cos(pitch) - ahead * jnp.sin(pitch)
    row = floor_of(camera.horizon - safe_divide(up, depth) * camera.focal_y + 0.5)
    column = floor_of(camera.centre + safe_divide(right, depth) * camera.focal_x + 0.5)
    framed = (depth > 0) & (row >= 0) & (row < camera.height) & (column >= 0) & (column < camera.width)
    depths, struck = _cast(solid, camera)
    free = take(depths.ravel(), jnp.where(framed, row * camera.width + column, 0))
    seen = framed & (depth < free - _HAIR)
    seen = seen[1:] | seen[:-1]
    seen = seen[:, 1:] | seen[:, :-1]
    air = (seen[:, :, 1:] | seen[:, :, :-1]) & ~solid
    return air | (solid & touching(air)) | struck


def felt(shape: tuple[int, ...], feet: Float[Array, "3"], radius: Float[Array, ""], height: Float[Array, ""]) -> Flags:
    """The voxels that a body fills, and those under it."""
    x, y, z = np.indices(shape, np.float32, sparse=True)
    beside = (jnp.abs(x + 0.5 - feet[0]) < radius + 0.5) & (jnp.abs(y + 0.5 - feet[1]) < radius + 0.5)
    return beside & (z + 1.5 > feet[2]) & (z < feet[2] + height)


def touching(flags: Flags) -> Flags:
    """The voxels that share a face with a flagged one."""
    return jnp.any(jnp.stack([shifted(flags, axis, step) for axis in range(3) for step in (1, -1)]), axis=0)


def shifted(flags: Bool[Array, "*n"], axis: int, step: int) -> Bool[Array, "*n"]:
    """Each voxel takes the flag of the one that is `step` further along an axis, or False at the end."""
    margins = [(-step, step, 0) if number == axis else (0, 0, 0) for number in range(flags.ndim)]
    return lax.pad(flags, False, margins)


def _cast(solid: Flags, camera: Camera) -> tuple[Float[Array, "height width"], Flags]:
    """The depths, and the voxels at which rays end. A ray that leaves the crop never comes back."""
    words = words_of(solid)
    voxels = Voxels(words.ravel(), jnp.zeros(1, jnp.uint8), (words.shape[0], words.shape[1], words.shape[2]), 0)
    reach, eye = float(sum(solid.shape)), (camera.x, camera.y, camera.z)
    rays = tuple(part * reach for part in camera.pixel_rays())
    meets, voxel = march(voxels, VoxelState(jnp.int32(0), jnp.array(False), None), eye, rays)
    share, axis = strike(voxel, eye, rays)
    before = [at - (axis == number) * jnp.where(rays[number] > 0, 1, -1) for number, at in enumerate(voxel)]
    ends = [jnp.stack(pair) for pair in zip(voxel, before, strict=True)]
    inside = meets[None] & (ends[0] >= 0) & (ends[1] >= 0) & (ends[2] >= 0)
    struck = jnp.zeros_like(solid).at[jnp.where(inside, ends[0], len(solid)), *ends[1:]].set(True, mode="drop")
    return reach * jnp.where(meets, share, 1), struck
