"""Parsers for the files that a world can come from.

`world_file` reads jaxworld's own TOML, `cfg` ViZDoom's configs, `vox` MagicaVoxel scenes, and `wad` Doom's WADs.
"""
