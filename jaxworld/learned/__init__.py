"""Neural networks at inference time. The code that trains them is in `jaxworld.train`.

- `agent`: the policy that plays a world.
- `control`, `movement`: learned stages that turn and move the players.
- `entities`: learned stages that move the other entities and predict events.
- `growth`: learned stages that extend a partly known voxel world.
- `residual`: a learned correction to any other stage.
- `appearance`: the neural renderer, whose memory is anchored in the world.
- `video`: action-conditioned video models, and a renderer that shares their transformer.
- `judges`: classifiers that score generated frames.
- `layers`: what several of these networks share.
- `binding`: connects a learned stage to one world's kinds, attributes, events and memory.
"""
