"""Combat between players and monsters.

- `attacks`: fires bullets and projectiles for weapons and monsters alike, and records the damage that they deal.
- `projectiles`, `explosions`: the stages for what is in flight and for splash damage.
- `damage`: the stage that applies all of a tick's damage.
"""
