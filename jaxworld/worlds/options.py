"""Re-exports from `jaxworld.worlds.make`."""

from jaxworld.worlds.make import USUAL_RESOLUTION as USUAL_RESOLUTION
from jaxworld.worlds.make import open_with_options as open_with_options
