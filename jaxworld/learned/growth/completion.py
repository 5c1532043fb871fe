"""The stage that generates the unknown geometry round each player."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.growth.first_view import UnexploredTerrain, require_unexplored
from jaxworld.learned.growth.network import (
    NUM_VOXEL_FEATURES,
    CropNetwork,
    CropNetworkConfig,
    VoxelMasks,
    voxel_features,
)
from jaxworld.learned.growth.visibility import shift
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.trees import OPTIONAL
from jaxworld.terrain.voxels.crops import Crop, CropFlags, CropShape
from jaxworld.terrain.voxels.storage import VoxelState
from jaxworld.terrain.voxels.volume import AIR, MAX_MATERIALS

# The surfaces that a solid voxel can be part of
_NUM_SURFACES = 4
_FLOOR, _CEILING, _WALL, _BURIED = range(_NUM_SURFACES)

_Carry = tuple[VoxelState, Int[Array, ""]]  # the terrain's state, and `state.overflow`


class Completion(struct.PyTreeNode):
    """A stage that predicts every unknown voxel in a crop round each player.

    The voxels that it writes become known, so they never change again. A chunk for which the pool has no room stays
    unknown, and adds to `state.overflow` at each attempt.

    Attributes:
        weights: The Flax parameters of the network.
        openness: The logit above which a voxel is solid. A higher value gives more air.
        design: The size of the network.
        shape: The size of the crop.
        voxel: The size of the voxels that it was trained on, in units.
        period: The ticks from one run of the stage to the next.
        refines: Whether it adds `voxel_features` to its cells' logits, with weights that the network predicts.
    """

    weights: dict[str, Any]
    openness: Float[Array, ""]
    design: CropNetworkConfig = struct.field(pytree_node=False)
    shape: CropShape = struct.field(pytree_node=False)
    voxel: float = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False, default=4)
    refines: bool = struct.field(pytree_node=False, default=False, metadata=OPTIONAL)

    tunable: ClassVar = ("openness",)
    writes: ClassVar = ("terrain.edits", "overflow")

    def bind(self, world: World) -> "Completion":
        """Checks that the world is unexplored and has voxels of the right size."""
        require_unexplored(world, "completion", self.voxel)
        return self

    @property
    def network(self) -> CropNetwork:
        """The Flax module that `weights` belong to. Its outputs for each token are the weights of the refinement."""
        return CropNetwork(self.design, self.refines * NUM_VOXEL_FEATURES * self.shape.layers)

    def logits(self, solid: VoxelMasks, known: VoxelMasks) -> Float[Array, "batch side side layers"]:
        """Returns the logit that each voxel is solid.

        `solid` is read only where `known` is set. To the network, an unknown voxel is neither solid nor air.
        """
        masks = (known & solid, known & ~solid)
        cell_logits, token_outputs = self.network.run(self.weights, self.design.pool(*masks))
        logits = self.design.upsample(cell_logits)
        if not self.refines:
            return logits
        batch, grid = token_outputs.shape[:2]
        by_token = (batch, grid, self.design.token_side, grid, self.design.token_side, self.shape.layers)
        trusts = jnp.split(token_outputs[:, :, None, :, None], NUM_VOXEL_FEATURES, axis=-1)
        for trust, feature in zip(trusts, voxel_features(*masks), strict=True):
            logits += (trust * feature.reshape(by_token)).reshape(logits.shape)
        return logits

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        terrain = require_unexplored(world, "completion", self.voxel)
        frozen = lax.stop_gradient(self)

        def complete_for(player: Int[Array, ""], carry: _Carry) -> _Carry:
            crop = terrain.crop(state, player, self.shape)
            known, _ = terrain.masks(carry[0])
            has_unknown = crop.has_any(~known)
            return if_any_in_batch(
                has_unknown, lambda carry: frozen._complete_crop(terrain, crop, *carry), carry, is_costly=True
            )

        terrain_state, overflow = lax.fori_loop(0, world.seats, complete_for, (state.terrain, state.overflow))
        return state.replace(terrain=state.terrain.replace(edits=terrain_state.edits), overflow=overflow)

    def _complete_crop(
        self, terrain: UnexploredTerrain, crop: Crop, terrain_state: VoxelState, overflow: Int[Array, ""]
    ) -> _Carry:
        known_mask, _ = terrain.masks(terrain_state)
        known = crop.read(known_mask)
        material = crop.material(terrain_state)
        solid = material != AIR
        predicted = self.logits(solid[None], known[None])[0] > self.openness
        solid = jnp.where(known, solid, predicted)
        material = jnp.where(solid, _choose_materials(solid, material), AIR)
        terrain_state, num_refused = crop.write(terrain_state, material, ~known)
        return terrain_state, overflow + num_refused


def _choose_materials(solid: CropFlags, material: Int[Array, "side side layers"]) -> Int[Array, "side side layers"]:
    """Gives floors, ceilings and walls the commonest material among the known voxels of the same surface.

    A surface with no known voxel takes the commonest material of the whole crop. A buried voxel gets the walls'
    material, but has a vote only in that fallback.
    """
    air = ~solid
    below_air = shift(air, 2, 1)
    above_air = shift(air, 2, -1)
    beside_air = sum(shift(air, axis, step) for axis in range(2) for step in (1, -1)) > 0
    surface = jnp.select([below_air, above_air, beside_air], [_FLOOR, _CEILING, _WALL], _BURIED)
    # The first material is air, which unknown voxels also have. It gets no votes.
    votes = jnp.zeros((_NUM_SURFACES, MAX_MATERIALS), jnp.int32).at[surface, material].add(1)[:, 1:]
    visible_votes = votes[:_BURIED]
    votes = jnp.where(visible_votes.any(axis=1, keepdims=True), visible_votes, votes.sum(axis=0, keepdims=True))
    winners = jnp.argmax(votes, axis=1).astype(jnp.int32) + 1
    return winners[jnp.minimum(surface, _WALL)]
