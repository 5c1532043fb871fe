"""The measurements of fidelity to ViZDoom that the benchmark scripts and their tests share.

- `maps`: loads a map for both simulators, and samples poses in it.
- `vizdoom_maps`: a map in ViZDoom, with a player that can be put anywhere.
- `frames`, `walks`, `specials`, `pursuit`: compare rendering, movement, doors and lifts, and monsters' path finding.
- `containment`: checks that bodies stay inside a map.
- `fidelity`: runs the frame, walk and containment checks on a map, and pools their results.
"""
