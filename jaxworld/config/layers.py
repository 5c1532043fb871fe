"""Re-exports from `jaxworld.worlds.formats.world_file`."""

from jaxworld.worlds.formats.world_file import Layer as Layer
from jaxworld.worlds.formats.world_file import stack as stack
