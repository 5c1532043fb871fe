"""One video diffusion transformer, as a neural renderer and as a model from actions to frames."""

# A checkpoint can name only classes that are imported.
from jaxworld.learned.video import model, renderer  # noqa: F401
