"""Training for `jaxworld.learned.movement`.

- `dataset`: turns a player's recorded ticks into examples.
- `model`: the linear fit of thrust and drag, the sampling weights, the augmentation and the loss.
"""
