"""Differentiable rendering: smooth frames, whose colours have gradients with respect to the state and the world.

- `compositing` draws a smooth frame, by blending sprites and mid textures over the terrain.
- `mipmaps` has the trilinear texture filtering.
- `layers` keeps the nearest few sprites and mid textures at each pixel.
- `antialiasing` blends pixels across the terrain's edges, which gives those edges their gradients.
- `sectors` draws sector terrain. Voxel terrain's counterpart is in `render.voxels`.
"""
