"""A voxel world of which only the first view is known."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.growth.visibility import felt, revealed
from jaxworld.ops.indexing import take
from jaxworld.ops.searching import for_each_true
from jaxworld.render.voxels.renderer import VoxelRenderer
from jaxworld.stages.spawning import Spawner
from jaxworld.terrain.voxels.crops import Crop, CropShape, Flags, Mask
from jaxworld.terrain.voxels.ray_casting import floor_of
from jaxworld.terrain.voxels.storage import CHUNK, SOLID, VoxelState
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import AIR
from jaxworld.validation import as_count

MAX_CHUNKS = 2**15 - 1
_FIRST_VIEW = CropShape(side=96, layers=48, below=16)


@standard_promotion()
def unexplored(world: World, chunks: int | None = None) -> World:
    """The same world, but each episode starts with only the voxels and the entities that its players see.

    The rest is unknown until a stage writes it: it stops bodies and rays, and is drawn black. `chunks` is how many
    chunks of 4 x 4 x 32 voxels a state can write, by default all of the level's.
    """
    if not isinstance(world, World):
        raise JaxworldValueError(f"unexplored takes a world from jw.make, not {type(world).__name__}")
    if isinstance(world.terrain, UnexploredTerrain):
        raise JaxworldValueError(f"{world.name} is unexplored already")
    if not isinstance(terrain := world.terrain, VoxelTerrain):
        raise JaxworldValueError(f"{world.name}: only voxels can be unknown. Make the world with voxels=16.")
    every = int(np.prod(terrain.voxels.shape)) // CHUNK**2
    pool = min(every, MAX_CHUNKS if chunks is None else as_count(chunks, "chunks", most=MAX_CHUNKS))
    fields = {field.name: getattr(terrain, field.name) for field in dataclasses.fields(terrain)}
    fields["voxels"] = terrain.voxels.replace(pool=pool)
    renderer, spawner = cast(VoxelRenderer, world.renderer), cast(Spawner, world.spawner)
    # The map's own light would show the outlines of its hidden rooms.
    light = jnp.full_like(renderer.light, jnp.sum(renderer.light, dtype=float) / jnp.count_nonzero(renderer.light))
    return world.replace(
        terrain=UnexploredTerrain(**fields),
        renderer=renderer.replace(tint=renderer.tint.at[:, AIR].set(0), light=light),
        spawner=spawner.replace(opening=FirstView(spawner.opening)),
        origin=hashlib.sha256(f"{world.origin} unexplored {pool}".encode()).hexdigest()[: len(world.origin)],
    )


class UnexploredTerrain(VoxelTerrain):
    def surface(self, ground: VoxelState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """The lowest known air, since the map's own ground says nothing about what was invented."""
        if ground.edits is None or ground.edits.known is None:
            return super().surface(ground, xy)
        x, y, _ = map(floor_of, self.in_voxels(ground, jnp.append(xy, 0)))
        air = self.span_of(ground, [~word for word in self.words_of(ground, x, y)], jnp.int32(0))[1]
        base, tall = self.corner(ground)[2], self.voxels.layers * self.size
        return jnp.where(air < base + tall, air, base - tall)

    def masks(self, ground: VoxelState) -> tuple[Mask, Mask]:
        """What is known, and what has been searched for entities."""
        edits = cast(Any, ground.edits)
        return edits.known, edits.searched

    def with_masks(self, ground: VoxelState, **masks: Mask) -> VoxelState:
        return ground.replace(edits=cast(Any, ground.edits).replace(**masks))

    def feet(self, state: State) -> Float[Array, "slots 3"]:
        """In voxels, and on the floor, so that a jump moves no crop."""
        position = state.entities.position.at[:, 2].set(state.entities.floor)
        return lax.stop_gradient(jnp.stack(self.in_voxels(state.terrain, position), axis=-1))

    def crop(self, state: State, slot: Int[Array, ""] | int, shape: CropShape) -> Crop:
        return Crop(self.voxels, shape, shape.corner(self.feet(state)[slot]))


def unexplored_terrain(world: World, stage: str, size: float) -> UnexploredTerrain:
    """Refuses a world that a stage, trained on voxels of that size, cannot grow."""
    if not isinstance(world.terrain, UnexploredTerrain):
        raise JaxworldValueError(
            f"{stage} needs unknown voxels, and {world.name} has none. Use unexplored(jw.make(..., voxels={size:g}))."
        )
    if world.terrain.size != size:
        raise JaxworldValueError(
            f"{stage} was trained on voxels of {size:g} units, and those of {world.name} have {world.terrain.size:g}. "
            f"Make the world with voxels={size:g}, or train a model for it."
        )
    return world.terrain


def holds(flags: Flags, voxel: Int[Array, "n 3"]) -> Bool[Array, " n"]:
    """Whether each voxel, counted from the crop's corner, is inside it and flagged."""
    inside = jnp.all((voxel >= 0) & (voxel < np.array([flags.shape])), axis=1)
    return inside & take(flags, tuple(jnp.where(inside[:, None], voxel, 0).T))


class FirstView(struct.PyTreeNode):
    """Ends a world's opening by hiding all that no player sees."""

    opening: Callable[[World, State, PRNGKeyArray], State] | None

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> State:
        state = state if self.opening is None else self.opening(world, state, key)
        terrain, entities = cast(UnexploredTerrain, world.terrain), state.entities
        known = jnp.zeros(int(np.prod(terrain.voxels.shape)), SOLID.dtype)
        shown = jnp.arange(len(entities.id)) < world.seats
        for player in range(world.seats):
            known, sees = _look(*lax.stop_gradient((world, state)), player, known)
            shown |= sees
        return state.replace(
            terrain=terrain.with_masks(state.terrain, known=known, searched=known),
            entities=jax.tree.map(lambda field: _kept(field, shown), entities),
        )


def _kept(field: Array, shown: Bool[Array, " slots"]) -> Array:
    """The slot of a hidden entity is as if it had never been used."""
    return jnp.where(jnp.expand_dims(shown[: len(field)], range(1, field.ndim)), field, jnp.zeros_like(field))


def _look(world: World, state: State, player: int, known: Mask) -> tuple[Mask, Bool[Array, " slots"]]:
    """Adds a player's view, and the room that it and the entities in view take up."""
    terrain, entities = cast(UnexploredTerrain, world.terrain), state.entities
    crop, camera = terrain.crop(state, player, _FIRST_VIEW), cast(VoxelRenderer, world.renderer).camera(state, player)
    eye = jnp.stack(terrain.in_voxels(state.terrain, jnp.stack([camera.x, camera.y, camera.z]))) - crop.corner
    seen = revealed(crop.solid(state.terrain), eye, camera.yaw, entities.pitch[player])
    feet = jnp.stack(terrain.in_voxels(state.terrain, entities.position), axis=-1) - crop.corner[None]
    radius, height = (take(table, entities.kind) / terrain.size for table in (world.kinds.radius, world.kinds.height))
    sees = entities.active & (holds(seen, floor_of(feet.at[:, 2].add(height / 2))) | (jnp.arange(len(feet)) == player))

    def add_body(slot: Int[Array, ""], exists: Bool[Array, ""], seen: Flags) -> Flags:
        return seen | (exists & felt(seen.shape, *(take(part, slot) for part in (feet, radius, height))))

    return crop.marked(known, for_each_true(sees, add_body, seen)), sees
