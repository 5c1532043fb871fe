"""Trained networks."""

# A checkpoint can name only classes that are imported.
from jaxworld.learned import movement  # noqa: F401
