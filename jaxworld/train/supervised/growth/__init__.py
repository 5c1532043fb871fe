"""Training for the stages in `jaxworld.learned.growth`.

- `dataset`: crops of a recorded map, with what the view from each recorded pose reveals, and their augmentation.
- `models`: the losses of `Completion` and `Discovery`.
"""
