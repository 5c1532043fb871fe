"""A neural renderer whose memory of appearance is anchored in the world.

- `renderer`: `MemoryRenderer`, which draws a frame from the three sources below.
- `neural_view`: that renderer as a world's own.
- `memory`: what training has seen, in hashed grids. Where they have nothing, it invents a texture.
- `episodic`: the real frames that a rollout has been given since it started.
- `reprojection`: the previous frame, moved to the present view.
- `anchors`: the point of a surface or a sprite that each pixel shows, under which the two memories file it.
- `hash_grid`: the lookup that both memories share.
- `network`: the convolutional network that combines the sources.
"""
