"""The geometry of levels, in two forms that answer the queries of the `Terrain` protocol in `core/protocols.py`.

- `sectors` holds Doom-style floor plans as a triangle mesh.
- `voxels` holds grids of cubes, which can have overhangs and can be edited.

The queries are the floor and ceiling at a point, a box against the terrain nearby, and a ray cast. Throughout the
package, `ground` is `state.terrain`: the part of the terrain that can change in an episode.
"""
