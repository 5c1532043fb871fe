"""Trained networks."""

# A checkpoint can name only classes that are imported.
from jaxworld.learned import entities, events, growth, judges, movement, residual, video  # noqa: F401
