"""Voxel worlds that are only partly known, and the stages that grow them."""

from jaxworld.learned.growth.completion import Completion
from jaxworld.learned.growth.discovery import Discovery
from jaxworld.learned.growth.first_view import unexplored

__all__ = ["Completion", "Discovery", "unexplored"]
