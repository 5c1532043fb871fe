"""A world's pictures: procedurally generated textures and sprites, and the lookup of assets by name.

- `assets` finds a picture in the world's WADs or among the generated ones.
- `palette` has the palette of the generated art, and quantises colours to any palette.
- `textures` generates wall, floor, sky and block textures, from the noise and the tileable patterns in `patterns`.
- `sprites` generates sprites, by ray tracing models that are made of the primitives in `solids`.
- `status_bar` has the layout of Doom's status bar.
"""
