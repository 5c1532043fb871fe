"""Voxel worlds in which each episode starts with only the players' first view known."""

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
from jaxworld.learned.growth.visibility import body_voxels, visible_voxels
from jaxworld.ops.indexing import take
from jaxworld.ops.searching import for_each_true
from jaxworld.render.voxels.renderer import VoxelRenderer
from jaxworld.stages.spawning import Spawner
from jaxworld.terrain.voxels.crops import Crop, CropFlags, CropShape, VoxelMask
from jaxworld.terrain.voxels.ray_casting import floor_to_voxel
from jaxworld.terrain.voxels.storage import CHUNK_SIDE, SOLID_WORD, VoxelState
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import AIR
from jaxworld.validation import as_count

MAX_CHUNKS = 2**15 - 1

_FIRST_VIEW_CROP = CropShape(side=96, layers=48, below=16)  # how far the first view reaches


@standard_promotion()
def unexplored(world: World, chunks: int | None = None) -> World:
    """Hides a voxel world, so that each episode starts with only the voxels and the entities that its players see.

    Every other voxel is unknown until a stage writes it. An unknown voxel stops bodies and rays, and is drawn black.

    Args:
        world: A world with voxel terrain.
        chunks: How many chunks of 4 x 4 x 32 voxels a state can write. The default is all of the level's, up to 32,767.

    Returns:
        A world with a fingerprint of its own, to which `Completion` and `Discovery` can be added.

    Raises:
        JaxworldValueError: If the world has no voxels or is unexplored already, or if `chunks` is out of range.
    """
    if not isinstance(world, World):
        raise JaxworldValueError(f"unexplored takes a world from jw.make, not {type(world).__name__}")
    terrain = world.terrain
    if isinstance(terrain, UnexploredTerrain):
        raise JaxworldValueError(f"{world.name} is unexplored already")
    if not isinstance(terrain, VoxelTerrain):
        raise JaxworldValueError(f"{world.name}: only voxels can be unknown. Make the world with voxels=16.")

    level_chunks = int(np.prod(terrain.voxels.shape)) // CHUNK_SIDE**2
    requested = MAX_CHUNKS if chunks is None else as_count(chunks, "chunks", most=MAX_CHUNKS)
    pool = min(level_chunks, requested)
    fields = {field.name: getattr(terrain, field.name) for field in dataclasses.fields(terrain)}
    fields["voxels"] = terrain.voxels.replace(pool=pool)

    # The light is made uniform, because the map's own would show the outlines of its hidden rooms.
    renderer = cast(VoxelRenderer, world.renderer)
    mean_light = jnp.sum(renderer.light, dtype=float) / jnp.count_nonzero(renderer.light)
    light = jnp.full_like(renderer.light, mean_light)
    spawner = cast(Spawner, world.spawner)
    return world.replace(
        terrain=UnexploredTerrain(**fields),
        renderer=renderer.replace(tint=renderer.tint.at[:, AIR].set(0), light=light),
        spawner=spawner.replace(opening=FirstView(spawner.opening)),
        origin=hashlib.sha256(f"{world.origin} unexplored {pool}".encode()).hexdigest()[: len(world.origin)],
    )


class UnexploredTerrain(VoxelTerrain):
    """Voxel terrain whose state marks the voxels that are known, and those that have been searched for entities."""

    def surface(self, ground: VoxelState, xy: Float[Array, "2"]) -> Float[Array, ""]:
        """Returns the height of the lowest known air, since the map's own ground says nothing of generated geometry."""
        if ground.edits is None or ground.edits.known is None:
            return super().surface(ground, xy)
        x, y, _ = map(floor_to_voxel, self.to_voxel_coordinates(ground, jnp.append(xy, 0)))
        air_words = [~word for word in self.column_words(ground, x, y)]
        lowest_air = self.column_span(ground, air_words, jnp.int32(0))[1]
        bottom = self.level_origin(ground)[2]
        height = self.voxels.layers * self.size
        return jnp.where(lowest_air < bottom + height, lowest_air, bottom - height)

    def masks(self, ground: VoxelState) -> tuple[VoxelMask, VoxelMask]:
        """Returns the bit masks of the known voxels, and of those that have been searched for entities."""
        edits = cast(Any, ground.edits)
        return edits.known, edits.searched

    def with_masks(self, ground: VoxelState, **masks: VoxelMask) -> VoxelState:
        """Returns the terrain's state with `known`, `searched` or both replaced."""
        return ground.replace(edits=cast(Any, ground.edits).replace(**masks))

    def feet(self, state: State) -> Float[Array, "slots 3"]:
        """Returns the point on the floor under each entity, in voxels. A jump does not move it."""
        position = state.entities.position.at[:, 2].set(state.entities.floor)
        return lax.stop_gradient(jnp.stack(self.to_voxel_coordinates(state.terrain, position), axis=-1))

    def crop(self, state: State, slot: Int[Array, ""] | int, shape: CropShape) -> Crop:
        """Returns the crop round the feet of the entity in `slot`."""
        return Crop(self.voxels, shape, shape.corner(self.feet(state)[slot]))


def require_unexplored(world: World, label: str, voxel_size: float) -> UnexploredTerrain:
    """Returns the world's terrain, after checking that it is unexplored and has voxels of `voxel_size` units.

    `label` is what the error messages call the stage that needs this.
    """
    terrain = world.terrain
    if not isinstance(terrain, UnexploredTerrain):
        raise JaxworldValueError(
            f"{label} needs unknown voxels, and {world.name} has none. "
            f"Use unexplored(jw.make(..., voxels={voxel_size:g}))."
        )
    if terrain.size != voxel_size:
        raise JaxworldValueError(
            f"{label} was trained on voxels of {voxel_size:g} units, and those of {world.name} have {terrain.size:g}. "
            f"Make the world with voxels={voxel_size:g}, or train a model for it."
        )
    return terrain


class FirstView(struct.PyTreeNode):
    """The last step of a reset, which hides every voxel and entity that no player sees."""

    opening: Callable[[World, State, PRNGKeyArray], State] | None  # the world's own last step, which runs first

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> State:
        if self.opening is not None:
            state = self.opening(world, state, key)
        terrain = cast(UnexploredTerrain, world.terrain)
        known = jnp.zeros(int(np.prod(terrain.voxels.shape)), SOLID_WORD.dtype)
        visible = jnp.arange(len(state.entities.id)) < world.seats
        for player in range(world.seats):
            known, visible_to_player = _reveal_view(*lax.stop_gradient((world, state)), player, known)
            visible |= visible_to_player
        return state.replace(
            terrain=terrain.with_masks(state.terrain, known=known, searched=known),
            entities=jax.tree.map(lambda field: _clear_hidden(field, visible), state.entities),
        )


def _reveal_view(world: World, state: State, player: int, known: VoxelMask) -> tuple[VoxelMask, Bool[Array, " slots"]]:
    """Marks as known what a player sees, and the voxels that its body and the visible entities occupy.

    Returns:
        The new mask, and which entities the player sees, itself included.
    """
    terrain = cast(UnexploredTerrain, world.terrain)
    entities = state.entities
    crop = terrain.crop(state, player, _FIRST_VIEW_CROP)
    camera = cast(VoxelRenderer, world.renderer).camera(state, player)
    eye = (
        jnp.stack(terrain.to_voxel_coordinates(state.terrain, jnp.stack([camera.x, camera.y, camera.z]))) - crop.corner
    )
    seen = visible_voxels(crop.solid(state.terrain), eye, camera.yaw, entities.pitch[player])

    # An entity is visible if the voxel at its centre is.
    feet = jnp.stack(terrain.to_voxel_coordinates(state.terrain, entities.position), axis=-1) - crop.corner[None]
    radius = take(world.kinds.radius, entities.kind) / terrain.size
    height = take(world.kinds.height, entities.kind) / terrain.size
    centre = floor_to_voxel(feet.at[:, 2].add(height / 2))
    visible = entities.active & (_lookup(seen, centre) | (jnp.arange(len(feet)) == player))

    def add_body(slot: Int[Array, ""], exists: Bool[Array, ""], seen: CropFlags) -> CropFlags:
        return seen | (exists & body_voxels(seen.shape, take(feet, slot), take(radius, slot), take(height, slot)))

    return crop.mark(known, for_each_true(visible, add_body, seen)), visible


def _lookup(flags: CropFlags, voxel: Int[Array, "n 3"]) -> Bool[Array, " n"]:
    """Returns the flag of each voxel, counted from the crop's corner, or False for one outside the crop."""
    inside = jnp.all((voxel >= 0) & (voxel < np.array([flags.shape])), axis=1)
    return inside & take(flags, tuple(jnp.where(inside[:, None], voxel, 0).T))


def _clear_hidden(field: Array, visible: Bool[Array, " slots"]) -> Array:
    """Zeroes the rows of hidden entities, so that their slots look as if they had never been used."""
    keep = jnp.expand_dims(visible[: len(field)], range(1, field.ndim))
    return jnp.where(keep, field, jnp.zeros_like(field))
