"""The stage that puts entities on geometry as it becomes known."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import Body, Footing
from jaxworld.core.state import State
from jaxworld.core.step import find_footing
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, join_names
from jaxworld.learned.binding import Binding, kinds_with_slots
from jaxworld.learned.growth.first_view import UnexploredTerrain, require_unexplored
from jaxworld.learned.growth.network import Cells, CropNetwork, CropNetworkConfig, VoxelMasks
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import Boxes
from jaxworld.stages.spawning import SPAWN_WRITES, spawn
from jaxworld.terrain.voxels.crops import Crop, CropShape
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel

DISCOVERABLE_POOLS = (Pool.ACTORS, Pool.OBSTACLES, Pool.ITEMS)  # what a level holds at the start of an episode
NO_ENTITY = -1
MAX_SPAWNS = 32  # round one player in one tick; any more add to `state.overflow`

_PRIOR_LOGIT = -6.0  # of an entity on a candidate voxel; the network predicts the difference from this


class Discovery(struct.PyTreeNode):
    """A stage that samples entities on the floor that has become known round each player.

    Each voxel is sampled only once, and is then marked as *searched*. The stage chooses among the kinds that both it
    and the world know. An entity that does not fit where it was sampled is dropped, and one that finds no free slot
    adds to `state.overflow`.

    Attributes:
        weights: The Flax parameters of the network.
        abundance: Multiplies the probability of an entity.
        temperature: The sampling temperature of the kinds. 0 always takes the likeliest.
        design: The size of the network.
        shape: The size of the crop.
        voxel: The size of the voxels that it was trained on, in units.
        binding: The kinds that it was trained on.
        period: The ticks from one run of the stage to the next.
    """

    weights: dict[str, Any]
    abundance: Float[Array, ""]
    temperature: Float[Array, ""]
    design: CropNetworkConfig = struct.field(pytree_node=False)
    shape: CropShape = struct.field(pytree_node=False)
    voxel: float = struct.field(pytree_node=False)
    binding: Binding = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False, default=4)

    tunable: ClassVar = ("abundance", "temperature")
    writes: ClassVar = (*SPAWN_WRITES, "entities.cell", "terrain.edits.searched")

    def bind(self, world: World) -> "Discovery":
        """Fits the stage to an unexplored world, which must have slots for at least one of its kinds."""
        require_unexplored(world, "discovery", self.voxel)
        if not self._spawnable_kinds(world).any():
            raise JaxworldValueError(
                f"discovery knows no kind for which {world.name} has slots. It knows {join_names(self.binding.kinds)}."
            )
        return self.replace(binding=self.binding.bind(world, "discovery"))

    def input_cells(self, solid: VoxelMasks, known: VoxelMasks, searched: VoxelMasks) -> Cells:
        """Returns the network's three input channels: known solid voxels, known air, and the candidate voxels."""
        return self.design.pool(known & solid, known & ~solid, candidate_voxels(solid, known, searched))

    def logits(
        self, cells: Cells, existing: Int[Array, "batch side side"]
    ) -> tuple[Float[Array, "batch x y layers"], Float[Array, "batch grid grid kinds"]]:
        """Runs the network.

        Args:
            cells: The result of `input_cells`.
            existing: The model id of the entity that already stands in each column, or `NO_ENTITY`.

        Returns:
            For each cell, the logit that an entity stands on one candidate voxel in it; and for each token, the logits
            of that entity's kind.
        """
        network = CropNetwork(self.design, len(self.binding.kinds))
        spawn_logits, kind_logits = network.run(self.weights, cells, self.count_entities(existing))
        return spawn_logits + _PRIOR_LOGIT, kind_logits

    def count_entities(self, column_kinds: Int[Array, "batch side side"]) -> Float[Array, "batch grid grid kinds"]:
        """Counts the entities of each kind in each token, given the model id or `NO_ENTITY` of each column."""
        batch, x, y = np.indices(column_kinds.shape, sparse=True)
        token_side = self.design.token_side
        grid = self.shape.side // token_side
        num_kinds = len(self.binding.kinds)
        counts = jnp.zeros((len(column_kinds), grid, grid, num_kinds), jnp.int32)
        kind = jnp.where(column_kinds == NO_ENTITY, num_kinds, column_kinds)  # out of range, so it is dropped
        return counts.at[batch, x // token_side, y // token_side, kind].add(1, mode="drop").astype(jnp.float32)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        terrain = require_unexplored(world, "discovery", self.voxel)
        frozen = lax.stop_gradient(self)
        for player in range(world.seats):
            crop = terrain.crop(state, player, self.shape)
            known, searched = terrain.masks(state.terrain)
            rng = HashRng.from_key(key).fold_in(jnp.int32(player))
            populate = functools.partial(frozen._populate_crop, lax.stop_gradient(world), crop, rng)
            state = if_any_in_batch(crop.has_any(known & ~searched), populate, state, is_costly=True)
        return state

    def _populate_crop(self, world: World, crop: Crop, rng: HashRng, state: State) -> State:
        terrain = require_unexplored(world, "discovery", self.voxel)
        frozen_state = lax.stop_gradient(state)
        known_mask, searched_mask = terrain.masks(state.terrain)
        solid = crop.solid(state.terrain)
        known = crop.read(known_mask)
        searched = crop.read(searched_mask)
        cells = self.input_cells(solid[None], known[None], searched[None])
        spawn_logits, kind_logits = self.logits(cells, self._existing_entities(terrain, crop, frozen_state)[None])

        # Sample the voxels, and keep the first MAX_SPAWNS of them.
        probability = self.abundance * self.design.upsample(jax.nn.sigmoid(spawn_logits))[0]
        sampled = candidate_voxels(solid, known, searched) & (rng.uniform("place", solid.shape) < probability)
        indices, spawns = nth_true(sampled.ravel(), jnp.arange(MAX_SPAWNS, dtype=jnp.int32))
        x, y, z = jnp.unravel_index(indices, solid.shape)
        token = (x // self.design.token_side, y // self.design.token_side)
        kind = self._sample_kinds(world, take(kind_logits[0], token), rng)

        # Stand each entity on the floor, in the middle of its voxel.
        voxel = jnp.stack([x + 0.5, y + 0.5, z], axis=1) + crop.corner[None]
        position = terrain.level_origin(state.terrain)[None] + voxel * terrain.size
        footing = jax.vmap(lambda kind, position: find_footing(world, frozen_state, kind, position))(kind, position)
        position = position.at[:, 2].set(footing.floor)
        spawns &= _has_room(world, frozen_state, kind, position, footing)

        yaw = 2 * jnp.pi * rng.uniform("yaw", (MAX_SPAWNS,))
        pools = take(np.array(world.kinds.pools, np.int32), kind)
        for pool in DISCOVERABLE_POOLS:
            state = spawn(world.kinds, state, pool, spawns & (pools == pool), kind, position, footing, yaw=yaw)
        return state.replace(
            terrain=terrain.with_masks(state.terrain, searched=crop.mark(searched_mask, known)),
            overflow=state.overflow + jnp.maximum(jnp.sum(sampled, dtype=jnp.int32) - MAX_SPAWNS, 0),
        )

    def _sample_kinds(self, world: World, logits: Float[Array, "n kinds"], rng: HashRng) -> Int[Array, " n"]:
        """Samples one of the world's kinds for each row of logits, by the Gumbel-max trick."""
        uniform = jnp.maximum(rng.uniform("kind", logits.shape), 1e-9)
        scores = logits - self.temperature * jnp.log(-jnp.log(uniform))
        scores = jnp.where(self._spawnable_kinds(world)[None], scores, -jnp.inf)
        return self.binding.to_world_kinds(jnp.argmax(scores, axis=1))

    def _spawnable_kinds(self, world: World) -> Bool[np.ndarray, " kinds"]:
        """Marks the stage's kinds for which the world has slots."""
        available = kinds_with_slots(world, DISCOVERABLE_POOLS)
        return np.array([name in available for name in self.binding.kinds], bool)

    def _existing_entities(self, terrain: UnexploredTerrain, crop: Crop, state: State) -> Int[Array, "side side"]:
        """Returns the model id of a living entity in each column of the crop, or `NO_ENTITY`."""
        entities = state.entities
        side = self.shape.side
        x, y, _ = (floor_to_voxel(terrain.feet(state)) - crop.corner[None]).T
        model_ids = self.binding.to_model_ids(entities.kind)
        included = entities.active & (entities.activity < Activity.DEATH) & (model_ids < len(self.binding.kinds))
        x = jnp.where(included & (x >= 0) & (y >= 0), x, side)  # out of range, so it is dropped
        return jnp.full((side, side), NO_ENTITY, jnp.int32).at[x, y].max(model_ids, mode="drop")


def candidate_voxels(solid: Bool[Any, "*n"], known: Bool[Any, "*n"], searched: Bool[Any, "*n"]) -> Bool[Any, "*n"]:
    """Marks where an entity may still spawn: known air, not yet searched, above a known solid voxel.

    It takes JAX or NumPy arrays whose last axis is the layers.
    """
    known_solid = known & solid
    layer_below = np.maximum(np.arange(solid.shape[-1]) - 1, 0)
    return known & ~solid & ~searched & known_solid[..., layer_below]


def _has_room(
    world: World, state: State, kind: Int[Array, " n"], position: Float[Array, "n 3"], footing: Footing
) -> Bool[Array, " n"]:
    """Returns whether each new entity fits under the ceiling.

    A solid one must also be clear of walls, of existing bodies, and of the solid entities that were sampled before it.
    """
    radius = take(world.kinds.radius, kind)
    height = take(world.kinds.height, kind)
    is_solid = take(world.kinds.solid, kind)
    bodies = Boxes.solid(world.kinds, state.entities)

    def touches_a_body(position: Float[Array, "3"], radius: Float[Array, ""], height: Float[Array, ""]) -> Array:
        return jnp.any(bodies.overlaps(position, Body(radius, height)))

    hits_existing = jax.vmap(touches_a_body)(position, radius, height)
    distance = jnp.max(jnp.abs(position[:, None, :2] - position[None, :, :2]), axis=-1)
    overlaps_earlier = jnp.tril(distance < radius[:, None] + radius[None], -1)
    hits_new = jnp.any(overlaps_earlier & is_solid[None], axis=1)
    has_headroom = footing.ceiling - footing.floor >= height
    return has_headroom & (~is_solid | (footing.clear & ~hits_existing & ~hits_new))
