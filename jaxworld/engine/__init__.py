"""The real ViZDoom behind our conventions: world units, radians, and our names for buttons and classes."""

from jaxworld.engine.maps import KEYS, Pose, Trajectory, View, open_viewer, open_walker
from jaxworld.engine.tasks import open_task, read_settings

__all__ = ["KEYS", "Pose", "Trajectory", "View", "open_task", "open_viewer", "open_walker", "read_settings"]
