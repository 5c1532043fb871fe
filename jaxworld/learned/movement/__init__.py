"""A learned stage for the players' movement.

- `stage`: `LearnedMovement`, which moves each player in turn.
- `features`: what a player senses: a ring of rays, and the floor and the ceiling.
- `planes`: the points that those rays hit, and the planes through them that obstruct a move.
- `networks`: one network for the horizontal move, and one for the vertical.
"""
