"""Trained networks."""

# A checkpoint can name only classes that are imported.
from jaxworld.learned import entities, events, growth, movement, residual  # noqa: F401
