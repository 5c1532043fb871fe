"""Parses WAD files into NumPy arrays.

- `container` reads the directory of named lumps, and `text_lumps` decodes those that are text, such as MAPINFO.
- `binary_maps` and `udmf` read a map, in any of its three formats, into the raw tables of `tables`.
- `maps` repairs those tables and turns them into a layout with things and specials.
- `omissions` finds what a map uses that jaxworld does not simulate, by the lists in omissions.toml.
- `graphics` finds textures, flats and sprites by name, which `images` decodes and `composites` assembles from patches.
"""
