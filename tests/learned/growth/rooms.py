"""A small voxel world, and its voxels as NumPy arrays."""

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
legend.g = { kind = "gem" }
legend.x = { floor = 32 }

[kinds.gem]
shape = "gem"
height = 24
slots = 8
'''


def rooms(hidden="...."):
    """Returns the world file. `hidden` replaces the middle row of the room behind the wall."""
    return ROOMS.replace("g#....#", f"g#{hidden}#")


def known_voxels(world, state):
    """Returns whether each voxel of the level is known."""
    words = np.asarray(state.terrain.edits.known).reshape(world.terrain.voxels.shape)
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").astype(bool)


def solid_voxels(world, state):
    """Returns whether each voxel of the level is solid."""
    return np.asarray(_read_level(world.terrain.voxels, state.terrain)[0])


def voxel_materials(world, state):
    """Returns the material of each voxel of the level."""
    return np.asarray(_read_level(world.terrain.voxels, state.terrain)[1])


@jax.jit
def _read_level(voxels, terrain_state):
    width, depth = voxels.shape[:2]
    crop = Crop(voxels, CropShape(max(width, depth), voxels.layers, 0), np.zeros(3, np.int32))
    return crop.solid(terrain_state)[:width, :depth], crop.material(terrain_state)[:width, :depth]
