"""Renders a state as a frame: colour, depth, and semantic and instance segmentation.

- `renderer` has the base class, which draws sprites and the HUD over the terrain and assembles the frame.
- `camera` has the projection.
- `pictures` has paletted images, and `atlas` packs them into one array and computes their lighting.
- `depth_buffer` keeps the nearest texel at each pixel.
- `sprites` draws entities as billboards, and `hud` draws the held weapon and the status bar.
- `sprite_boxes` lists the sprites in view, for a learned renderer.
- `styles` has the properties that change how one entity is drawn.
- `packets` has the scalar renderer's loops over a few columns at a time.
- `top_down` draws the map view.
- `sectors` and `voxels` ray cast the two kinds of terrain.
- `smooth` renders antialiased frames whose colours have gradients.

An ordinary frame has two implementations, which share their formulas. The array renderer works on whole frames, and
serves accelerators and gradients. The scalar renderer loops over pixels, and runs in a CPU's kernels.
"""
