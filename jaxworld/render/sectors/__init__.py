"""Renders sector terrain by ray casting, with one ray over the floor plan for each screen column.

- `renderer` has `SectorRenderer`.
- `surfaces` has the table of the textures on each face of the mesh.
- `shared_grid` composes those of grids that share one mesh.
- `animation` has light effects, animated and scrolling textures, and switches.
- `ray_casting` finds the face that each pixel shows, for the array renderer.
- `texturing` does the texture mapping and lighting of walls, flats and the sky.
- `scalar` is the scalar renderer, which ray casts and textures in one loop.
- `automap` draws ViZDoom's automap, and `visibility` finds the edges and sectors that count as in view.

A face is a directed edge of the mesh that lies on a line or between two sectors. A ray crosses it from its near sector
into its far one. A flat is a floor or a ceiling. A mid texture is a see-through wall, such as a grate, in the opening
between two sectors.
"""
