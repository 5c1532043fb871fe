"""The stage that invents the geometry round each player."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.growth.first_view import UnexploredTerrain, unexplored_terrain
from jaxworld.learned.growth.network import CropDesign, CropNetwork
from jaxworld.learned.growth.visibility import shifted
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.terrain.voxels.crops import Crop, CropShape, Flags
from jaxworld.terrain.voxels.storage import VoxelState
from jaxworld.terrain.voxels.volume import AIR, MATERIALS

Crops = Bool[Array, "batch side side layers"]


class Completion(struct.PyTreeNode):
    """Writes every unknown voxel of a crop round each player. They are then known, so it never writes them again.

    Chunks for which the pool has no room stay unknown, and count in `state.overflow` at each try.
    """

    weights: dict[str, Any]
    openness: Float[Array, ""]  # a voxel is solid if its logit is above this
    design: CropDesign = struct.field(pytree_node=False)
    shape: CropShape = struct.field(pytree_node=False)
    voxel: float = struct.field(pytree_node=False)  # its size in units
    period: int = struct.field(pytree_node=False, default=4)

    tunable: ClassVar = ("openness",)
    writes: ClassVar = ("terrain.edits", "overflow")

    def bind(self, world: World) -> "Completion":
        unexplored_terrain(world, "completion", self.voxel)
        return self

    def logits(self, solid: Crops, known: Crops) -> Float[Array, "batch side side layers"]:
        """That a voxel is solid. `solid` is read only where it is known, and an unknown voxel is not air either."""
        cells = self.design.cells(known & solid, known & ~solid)
        return self.design.voxels(CropNetwork(self.design).run(self.weights, cells)[0])

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        terrain, stage = unexplored_terrain(world, "completion", self.voxel), lax.stop_gradient(self)

        def grow(player: Int[Array, ""], carry: tuple[VoxelState, Array]) -> tuple[VoxelState, Array]:
            crop = terrain.crop(state, player, self.shape)
            needed = crop.has_any(~terrain.masks(carry[0])[0])
            return if_any_in_batch(needed, lambda carry: stage._complete(terrain, crop, *carry), carry, is_costly=True)

        ground, overflow = lax.fori_loop(0, world.seats, grow, (state.terrain, state.overflow))
        return state.replace(terrain=state.terrain.replace(edits=ground.edits), overflow=overflow)

    def _complete(
        self, terrain: UnexploredTerrain, crop: Crop, ground: VoxelState, overflow: Int[Array, ""]
    ) -> tuple[VoxelState, Int[Array, ""]]:
        known, material = crop.read(terrain.masks(ground)[0]), crop.material(ground)
        solid = material != AIR
        solid = jnp.where(known, solid, self.logits(solid[None], known[None])[0] > self.openness)
        ground, refused = crop.written(ground, jnp.where(solid, _materials(solid, material), AIR), ~known)
        return ground, overflow + refused


def _materials(solid: Flags, material: Int[Array, "side side layers"]) -> Int[Array, "side side layers"]:
    """Floors, ceilings and walls each take the commonest material among the known ones of their sort.

    A buried voxel counts as a wall, but has no vote while there are walls to be seen.
    """
    under_air, over_air = shifted(~solid, 2, 1), shifted(~solid, 2, -1)
    beside_air = sum(shifted(~solid, axis, step) for axis in range(2) for step in (1, -1)) > 0
    sort = jnp.select([under_air, over_air, beside_air], [0, 1, 2], 3)
    votes = jnp.zeros((4, MATERIALS), jnp.int32).at[sort, material].add(1)[:, 1:]
    votes = jnp.where(votes[:3].any(axis=1, keepdims=True), votes[:3], votes.sum(axis=0, keepdims=True))
    return (jnp.argmax(votes, axis=1).astype(jnp.int32) + 1)[jnp.minimum(sort, 2)]
