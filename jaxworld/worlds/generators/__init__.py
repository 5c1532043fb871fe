"""Procedural generation of levels, and levels drawn as text grids.

- `mazes` generates a maze from its number, and `landscapes` a landscape of voxel blocks.
- `grid` turns a grid of cells into sectors and lines. Mazes and text grids both go through it.
- `levels` builds the `Level` of a maze or of a world file's text grid.
- `grid_specials` wires up a text grid's doors, lifts, switches and teleporters.
"""
