"""Terrain of cubes: overhangs, edits and whatever a network invents."""
