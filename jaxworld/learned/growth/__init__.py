"""Voxel worlds that are only partly known, and the learned stages that extend them as the players explore.

- `first_view`: `unexplored`, which hides everything that the players do not see at the start.
- `visibility`: which voxels a camera sees.
- `completion`: `Completion`, the stage that generates geometry.
- `discovery`: `Discovery`, the stage that puts entities on the new geometry.
- `network`: the network of both stages.
"""

from jaxworld.learned.growth.completion import Completion
from jaxworld.learned.growth.discovery import Discovery
from jaxworld.learned.growth.first_view import unexplored

__all__ = ["Completion", "Discovery", "unexplored"]
