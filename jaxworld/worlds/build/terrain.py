"""The interface through which a world is built on its levels, whichever type of terrain they become."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from jaxworld.core.protocols import Terrain
from jaxworld.render.atlas import AtlasBuilder
from jaxworld.stages.context import TerrainFeatures
from jaxworld.terrain.voxels.volume import Volume
from jaxworld.worlds.art.assets import Assets
from jaxworld.worlds.build.sectors import SectorTerrainBuilder
from jaxworld.worlds.build.shared_grid import SharedGridBuilder
from jaxworld.worlds.build.voxels import VoxelTerrainBuilder
from jaxworld.worlds.contents import Located, Spots
from jaxworld.worlds.level import Level, Spot
from jaxworld.worlds.spec import Source


class TerrainBuilder(Protocol):
    """Builds one type of terrain, and its renderer, from a world's levels. `index` is a level's place in that list."""

    features: TerrainFeatures

    def sizes(self, index: int) -> dict[str, Any]:
        """Returns a level's size statistics, for `jaxworld info`."""

    def locate(self, spots: Spots, radius: Float[np.ndarray, " n"]) -> Located:
        """Returns each body's position, nudged if that brings it inside its level, and its cell, or -1 outside."""

    def fallback_start(self, index: int) -> Spot:
        """Returns some place inside a level, for a player who has no start."""

    def build_terrain(self, radius: float) -> Terrain:
        """Builds the terrain. `radius` is that of the widest body that will move."""

    def renderer(self, assets: Assets, atlas: AtlasBuilder) -> Callable[..., Any]:
        """Adds the terrain's pictures to the atlas.

        Returns:
            A function that makes the renderer from the fields that all renderers share.
        """


def make_terrain_builder(source: Source, levels: Sequence[Level]) -> TerrainBuilder:
    """Returns the builder for the type of terrain that a world asks for."""
    if levels[0].stack is not None:
        return SharedGridBuilder(source, levels[0])
    if source.spec.terrain.voxels or isinstance(levels[0].layout, Volume):
        return VoxelTerrainBuilder(source, levels)
    return SectorTerrainBuilder(source, levels)
