"""A small voxel world, and its voxels as plain arrays."""

import jax
import numpy as np

from jaxworld.terrain.voxels.crops import Crop, CropShape

# The player faces east. One gem is in view, and three are behind the wall.
ROOMS = '''
[terrain]
voxels = 16
grid = """
##############
#.......#.g.g#
#....@.g#....#
#.......#.g..#
##############
"""
legend.g = {{ kind = "gem" }}
legend.x = {{ floor = 32 }}

[kinds.gem]
shape = "gem"
height = 24
slots = {slots}
'''


def rooms(slots=8, hidden="...."):
    return ROOMS.format(slots=slots).replace("g#....#", f"g#{hidden}#")


def unpack(world, mask):
    words = np.asarray(mask).reshape(world.terrain.voxels.shape)
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").astype(bool)


def known_of(world, state):
    return unpack(world, state.terrain.edits.known)


def dense(world, state):
    """What is solid, and its material."""
    return tuple(map(np.asarray, _dense(world.terrain.voxels, state.terrain)))


@jax.jit
def _dense(voxels, ground):
    crop = Crop(voxels, CropShape(max(voxels.shape[:2]), voxels.layers, 0), np.zeros(3, np.int32))
    return tuple(part[: voxels.shape[0], : voxels.shape[1]] for part in (crop.solid(ground), crop.material(ground)))
