"""What assembling a world needs from its levels, whichever terrain they become."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxworld.core.protocols import Terrain
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.terrain.voxels.volume import Volume
from jaxworld.worlds.art.assets import Gallery
from jaxworld.worlds.build.sectors import SectorLand
from jaxworld.worlds.build.stages import Staging
from jaxworld.worlds.build.voxels import VoxelLand
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source


class Land(Protocol):
    hurts: bool  # some floor does
    crushes: bool
    keys: tuple[str, ...]  # the attributes that open its locks

    def sizes(self, index: int) -> dict[str, Any]:
        """Of the index-th level, for `jaxworld info`."""

    def settle(
        self, index: int, xy: Float[np.ndarray, "n 2"], radius: Float[np.ndarray, " n"]
    ) -> tuple[Float[np.ndarray, "n 2"], Int[np.ndarray, " n"]]:
        """Each body's place, moved a little if that brings it inside, and its cell, or -1 outside."""

    def anywhere(self, index: int) -> Spot: ...

    def add_senses(self, staging: Staging) -> None:
        """Its stages that come after bodies have moved, and before damage and the rules."""

    def add_works(self, staging: Staging) -> None:
        """Those that come after the rules."""

    def terrain(self, radius: float) -> Terrain:
        """`radius` is that of the widest body that will move."""

    def renderer(self, gallery: Gallery, atlas: AtlasBuilder) -> Callable[..., Any]:
        """Adds its pictures, and returns what makes its renderer from the fields that all renderers have."""


def open_land(source: Source, levels: Sequence[Level]) -> Land:
    terrain = source.spec.terrain
    if terrain.voxels or isinstance(levels[0].layout, Volume):
        return VoxelLand(source, levels)
    return SectorLand(source, levels)
