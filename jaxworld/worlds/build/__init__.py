"""Builds a `World` from a validated spec. `assemble` runs the steps, and the other modules each do one.

- `levels`: reads or generates the levels.
- `kind_table`: selects the kinds and weapons that the world uses. `capacity` estimates the slots that its rules need.
- `terrain`: the interface to the terrain builders: `sectors` (with its `specials`), `shared_grid` and `voxels`.
- `placement`: puts each level's things into entity slots.
- `rules`: compiles the world file's spawns and rules. The other stages build themselves; see `stages/order.py`.
- `renderer`: builds the renderer and its pictures.
- `learned_stages`: applies the world file's [stages] table.
- `unused_keys`: refuses settings that would have no effect.
"""
