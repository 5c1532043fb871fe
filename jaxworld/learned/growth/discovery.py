"""The stage that populates geometry as it becomes known."""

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
from jaxworld.core.step import footing_of
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.learned.binding import Binding
from jaxworld.learned.growth.completion import Crops
from jaxworld.learned.growth.first_view import UnexploredTerrain, unexplored_terrain
from jaxworld.learned.growth.network import PATCH, Cells, CropDesign, CropNetwork
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import Boxes
from jaxworld.stages.spawning import SPAWN_WRITES, spawn
from jaxworld.terrain.voxels.crops import Crop, CropShape
from jaxworld.terrain.voxels.ray_casting import floor_of

POOLS = (Pool.ACTORS, Pool.OBSTACLES, Pool.ITEMS)  # what a level holds before anything has happened in it
NOBODY = -1
_USUAL_LOGIT = -6.0  # of an entity on a spot, from which training starts

AT_ONCE = 32  # entities that one player discovers in a tick


class Discovery(struct.PyTreeNode):
    """Draws entities on the floor that became known round each player. No voxel is drawn for twice.

    It draws among the kinds that both it and the world know. An entity that would not fit its place is left out, and
    one that finds no free slot counts in `state.overflow`.
    """

    weights: dict[str, Any]
    abundance: Float[Array, ""]  # multiplies the chance of an entity
    temperature: Float[Array, ""]  # of the kinds; 0 takes the likeliest
    design: CropDesign = struct.field(pytree_node=False)
    shape: CropShape = struct.field(pytree_node=False)
    voxel: float = struct.field(pytree_node=False)  # its size in units
    binding: Binding = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False, default=4)

    tunable: ClassVar = ("abundance", "temperature")
    writes: ClassVar = (*SPAWN_WRITES, "entities.cell", "terrain.edits.searched")

    def bind(self, world: World) -> "Discovery":
        unexplored_terrain(world, "discovery", self.voxel)
        if not self._offered(world).any():
            raise JaxworldValueError(
                f"discovery knows no kind for which {world.name} has slots. It knows {listing(self.binding.kinds)}."
            )
        return self.replace(binding=self.binding.to(world, "discovery"))

    def logits(
        self, cells: Cells, present: Int[Array, "batch side side"]
    ) -> tuple[Float[Array, "batch x y layers"], Float[Array, "batch piles piles kinds"]]:
        """That an entity stands on one spot of a cell, and of its kind. `present` has each column's kind, or NOBODY."""
        network = CropNetwork(self.design, len(self.binding.kinds))
        places, classes = network.run(self.weights, cells, self.census(present))
        return places + _USUAL_LOGIT, classes

    def cells(self, solid: Crops, known: Crops, searched: Crops) -> Cells:
        """The known solid, the known air and the spots."""
        return self.design.cells(known & solid, known & ~solid, spots(solid, known, searched))

    def census(self, present: Int[Array, "batch side side"]) -> Float[Array, "batch piles piles kinds"]:
        """How many of each kind stand in each pile."""
        (batch, x, y), pile = np.indices(present.shape, sparse=True), PATCH * self.design.grain
        piles, kinds = self.shape.side // pile, len(self.binding.kinds)
        counts = jnp.zeros((len(present), piles, piles, kinds), jnp.int32)
        kind = jnp.where(present == NOBODY, kinds, present)
        return counts.at[batch, x // pile, y // pile, kind].add(1, mode="drop").astype(jnp.float32)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        terrain, stage = unexplored_terrain(world, "discovery", self.voxel), lax.stop_gradient(self)
        for player in range(world.seats):
            crop, (known, searched) = terrain.crop(state, player, self.shape), terrain.masks(state.terrain)
            search = functools.partial(
                stage._search, lax.stop_gradient(world), crop, HashRng.of(key).fork(jnp.int32(player))
            )
            state = if_any_in_batch(crop.has_any(known & ~searched), search, state, is_costly=True)
        return state

    def _offered(self, world: World) -> Bool[np.ndarray, " kinds"]:
        kinds = world.kinds
        roomy = {
            name for name, pool in zip(kinds.names, kinds.pools, strict=True) if pool in POOLS and kinds.slots(pool)
        }
        return np.array([name in roomy for name in self.binding.kinds], bool)

    def _search(self, world: World, crop: Crop, dice: HashRng, state: State) -> State:
        terrain, fixed = unexplored_terrain(world, "discovery", self.voxel), lax.stop_gradient(state)
        masks = terrain.masks(state.terrain)
        solid, known, searched = crop.solid(state.terrain), *map(crop.read, masks)
        cells = self.cells(solid[None], known[None], searched[None])
        places, classes = self.logits(cells, self._present(terrain, crop, fixed)[None])
        chances = self.abundance * self.design.voxels(jax.nn.sigmoid(places))[0]
        drawn = spots(solid, known, searched) & (dice.uniform("place", solid.shape) < chances)
        found, wanted = nth_true(drawn.ravel(), jnp.arange(AT_ONCE, dtype=jnp.int32))
        x, y, z = jnp.unravel_index(found, solid.shape)

        pile = PATCH * self.design.grain
        classes = take(classes[0], (x // pile, y // pile))
        classes -= self.temperature * jnp.log(-jnp.log(jnp.maximum(dice.uniform("kind", classes.shape), 1e-9)))
        kind = self.binding.world_rows(jnp.argmax(jnp.where(self._offered(world)[None], classes, -jnp.inf), axis=1))
        voxel = jnp.stack([x + 0.5, y + 0.5, z], axis=1) + crop.corner[None]
        position = terrain.corner(state.terrain)[None] + voxel * terrain.size
        footing = jax.vmap(lambda kind, position: footing_of(world, fixed, kind, position))(kind, position)
        position = position.at[:, 2].set(footing.floor)
        wanted &= _fits(world, fixed, kind, position, footing)

        yaw, pools = 2 * jnp.pi * dice.uniform("yaw", (AT_ONCE,)), take(np.array(world.kinds.pools, np.int32), kind)
        for pool in POOLS:
            state = spawn(world.kinds, state, pool, wanted & (pools == pool), kind, position, footing, yaw=yaw)
        return state.replace(
            terrain=terrain.with_masks(state.terrain, searched=crop.marked(masks[1], known)),
            overflow=state.overflow + jnp.maximum(jnp.sum(drawn, dtype=jnp.int32) - AT_ONCE, 0),
        )

    def _present(self, terrain: UnexploredTerrain, crop: Crop, state: State) -> Int[Array, "side side"]:
        entities, side = state.entities, self.shape.side
        x, y, _ = (floor_of(terrain.feet(state)) - crop.corner[None]).T
        rows = self.binding.own_rows(entities.kind)
        counts = entities.active & (entities.activity < Activity.DEATH) & (rows < len(self.binding.kinds))
        x = jnp.where(counts & (x >= 0) & (y >= 0), x, side)
        return jnp.full((side, side), NOBODY, jnp.int32).at[x, y].max(rows, mode="drop")


def spots(solid: Bool[Any, "*n"], known: Bool[Any, "*n"], searched: Bool[Any, "*n"]) -> Bool[Any, "*n"]:
    """Where an entity may yet be found: air on a floor. For NumPy's arrays too."""
    floor, layers = known & solid, np.arange(solid.shape[-1])
    return known & ~solid & ~searched & floor[..., np.maximum(layers - 1, 0)]


def _fits(
    world: World, state: State, kind: Int[Array, " n"], position: Float[Array, "n 3"], footing: Footing
) -> Bool[Array, " n"]:
    """A solid one must also keep clear of walls, of other bodies and of those drawn before it."""
    radius, height, solid = (take(table, kind) for table in (world.kinds.radius, world.kinds.height, world.kinds.solid))
    others = Boxes.solid(world.kinds, state.entities)
    bumps = jax.vmap(lambda place, *size: jnp.any(others.touched(place, Body(*size))))(position, radius, height)
    gaps = jnp.max(jnp.abs(position[:, None, :2] - position[None, :, :2]), axis=-1)
    crowded = jnp.any(jnp.tril(gaps < radius[:, None] + radius[None], -1) & solid[None], axis=1)
    return (footing.ceiling - footing.floor >= height) & (~solid | (footing.clear & ~bumps & ~crowded))
