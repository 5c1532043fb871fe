"""Terrain of sectors: a floor plan whose regions each have a floor height and a ceiling height, as in Doom.

A level is built in NumPy:

- `layout` defines the input: lines and sectors.
- `mesh` triangulates it. `noding` splits the lines where they cross, `delaunay` makes the constrained Delaunay
  triangulation, and `labelling` assigns a sector to each triangle.
- `combined_mesh` joins the meshes of all of a world's levels into one.
- `packing` turns that into the terrain's tables.

It is queried in JAX:

- `terrain` implements the `Terrain` protocol.
- `edges` holds the mesh's adjacency, and `ray_casting` walks rays through it.
- `collision` tests boxes against walls.
- `changes` holds what scripts and rules change by tag.
- `sound` propagates noise between sectors.
- `shared_grid` is the terrain of many grids that share one mesh.

A cell is a triangle of the mesh. The void is everything outside a level's sectors.
"""
