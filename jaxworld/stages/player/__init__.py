"""What players do.

- `control`, `movement`: the stages that turn and move them. `sliding` resolves a move against walls and bodies.
- `weapons`, `pickups`, `digging`: the stages for weapons, items and powers, and voxel edits.
- `multiplayer`: player animations, frags and respawning.
- `bot`: the scripted policy of the players that no action controls.
"""
