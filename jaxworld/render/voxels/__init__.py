"""Renders voxel terrain by ray marching. `renderer` has `VoxelRenderer` and the table of its materials' textures."""
