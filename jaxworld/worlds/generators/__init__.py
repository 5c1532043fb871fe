"""Procedural generation of levels, and levels drawn as text grids.

- `mazes` generates mazes from their numbers, and `landscapes` a landscape of voxel blocks.
- `grid` turns a grid of cells into sectors and lines. Mazes and text grids both go through it.
- `maze_levels` and `text_grids` build the levels. Many grids become one `grid_stack`, whose levels share a mesh.
- `maze_tables` has the doors, the keys and the legend that a maze adds to its world file.
- `own_grids` runs a user's generator of grids.
- `grid_specials` wires up a text grid's doors, lifts, switches and teleporters.
"""
