"""To be deleted once renderer.py imports Clip from jaxworld.stages.clips."""

from jaxworld.stages.clips import Clip  # noqa: F401
