"""The stage in which players dig voxels out and place them."""

from typing import Self, cast

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import EYE_OFFSET, HEIGHT, VIEW_HEIGHT, Attribute, by_name, paths
from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.step import update_footing
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.collision import Boxes
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player.control import FROZEN_UNTIL, can_move
from jaxworld.stages.player.weapons import WEAPON
from jaxworld.terrain.voxels.ray_casting import intersect_voxel, march
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import AIR

HELD_MATERIAL = Attribute("block", Pool.PLAYERS, "index of a material", initial=1)
DUG = Attribute("dug", Pool.PLAYERS, "voxels dug out")
PLACED = Attribute("placed", Pool.PLAYERS, "voxels placed")
NEXT_EDIT_TICK = Attribute("dig_after", Pool.PLAYERS, "first tick at which the player can edit again")

_NUMBER_KEYS = 9  # that Action.weapon can hold


class Digging(struct.PyTreeNode):
    """`attack` digs out the voxel under the crosshair, and `use` places one of the held material against its face.

    The lowest layer cannot be dug out. An edit for which the pool of chunks has no room is not made. It counts in
    `state.overflow`, unless the pool is `capped` on purpose.
    """

    reach: Float[Array, ""]  # units
    delay: Float[Array, ""]  # ticks between two edits
    eye_height: Float[Array, ""]  # units
    choices: int = struct.field(pytree_node=False)  # how many of the first materials `Action.weapon` can select
    capped: bool = struct.field(pytree_node=False, default=False)

    tunable = ("reach", "delay")
    adds = (HELD_MATERIAL, DUG, PLACED, NEXT_EDIT_TICK)
    reads = paths(FROZEN_UNTIL, EYE_OFFSET, HEIGHT, VIEW_HEIGHT)
    writes = paths("terrain.edits", "overflow", "entities.position", "entities.cell", "entities.floor", *adds)

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the stage if the terrain has voxels and room for edits."""
        spec = context.spec
        materials = context.terrain.voxel_materials
        if not (materials and spec.terrain.edit_chunks):
            return None
        return from_numpy(cls)(
            reach=np.float64(spec.movement.dig_reach),
            delay=np.float64(spec.movement.dig_delay),
            eye_height=np.float64(spec.movement.eye_height),
            choices=0 if context.is_written(WEAPON) else min(materials - 1, _NUMBER_KEYS),  # weapons get the keys
            capped=spec.terrain.capped,
        )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        for player in range(world.seats):
            state = self._edit(world, state, action, player)
        return state

    def _edit(self, world: World, state: State, action: Action, player: int) -> State:
        entities = state.entities
        digs = action.attack[player] > 0.5
        places = action.use[player] > 0.5
        next_edit_tick = NEXT_EDIT_TICK.read(entities)[player]
        has_control = can_move(entities.head(world.seats), state.tick)[player]
        attempts = (digs | places) & has_control & (state.tick >= next_edit_tick)

        stage, detached_world, detached = lax.stop_gradient((self, world, state))
        voxel, is_allowed = if_any_in_batch(
            attempts,
            lambda _: stage._find_voxel(detached_world, detached, player, digs, attempts),
            (jnp.zeros(3, jnp.int32), attempts),
        )

        number_key = action.weapon[player]
        selects = (number_key >= 1) & (number_key <= self.choices)
        material = jnp.where(selects, number_key, HELD_MATERIAL.read(entities)[player].astype(jnp.int32))
        voxels = cast(VoxelTerrain, world.terrain).voxels
        old_material = voxels.material_at(state.terrain, *voxel)
        terrain_state, is_done = voxels.with_voxel(state.terrain, voxel, jnp.where(digs, AIR, material), is_allowed)

        attributes = {
            HELD_MATERIAL: jnp.where(is_done & digs, old_material, material),
            DUG: DUG.read(entities)[player] + (is_done & digs),
            PLACED: PLACED.read(entities)[player] + (is_done & ~digs),
            NEXT_EDIT_TICK: jnp.where(is_allowed, state.tick + stage.delay, next_edit_tick),
        }
        state = state.replace(
            entities=entities.with_slot(player, **by_name(attributes)),
            terrain=terrain_state,
            overflow=state.overflow + (is_allowed & ~is_done & (not self.capped)),
        )
        return _update_floors(world, state, voxel, is_done)

    def _find_voxel(
        self, world: World, state: State, player: int, digs: Bool[Array, ""], attempts: Bool[Array, ""]
    ) -> tuple[Int[Array, "3"], Bool[Array, ""]]:
        """Returns the voxel that the player would change, and whether that is allowed."""
        terrain = cast(VoxelTerrain, world.terrain)
        entities = state.entities
        eye_height = VIEW_HEIGHT.read(entities)[player] if VIEW_HEIGHT.is_in(entities) else self.eye_height
        eye = entities.position[player].at[2].add(eye_height + EYE_OFFSET.read(entities)[player])
        yaw = entities.yaw[player]
        pitch = entities.pitch[player]
        direction = jnp.stack([jnp.cos(yaw) * jnp.cos(pitch), jnp.sin(yaw) * jnp.cos(pitch), jnp.sin(pitch)])
        origin = terrain.to_voxel_coordinates(state.terrain, eye)
        ray = tuple(direction * (attempts * self.reach / terrain.size))
        hits, hit_voxel = march(terrain.voxels, state.terrain, origin, ray)
        normal = (jnp.arange(3) == intersect_voxel(hit_voxel, origin, ray).axis) * jnp.where(direction > 0, -1, 1)
        voxel = (jnp.stack(hit_voxel) + ~digs * normal).astype(jnp.int32)

        bottom_centre = terrain.level_origin(state.terrain) + (voxel + jnp.array([0.5, 0.5, 0])) * terrain.size
        cube = Body(jnp.asarray(terrain.size / 2 - 0.01), jnp.asarray(terrain.size))
        solids = Boxes.from_entities(world.kinds, entities, entities.active & take(world.kinds.solid, entities.kind))
        is_occupied = jnp.any(solids.overlaps(bottom_centre, cube))
        is_inside = terrain.voxels.contains_column(*hit_voxel[:2]) & terrain.voxels.contains_column(voxel[0], voxel[1])
        is_editable_layer = (voxel[2] >= 1) & (voxel[2] < terrain.voxels.layers)
        return voxel, hits & is_inside & is_editable_layer & (digs | ~is_occupied)


def _update_floors(world: World, state: State, voxel: Int[Array, "3"], was_edited: Bool[Array, ""]) -> State:
    """Derives the floor again for the entities in the column of an edited voxel."""
    terrain = cast(VoxelTerrain, world.terrain)
    centre = terrain.level_origin(state.terrain) + (voxel + 0.5) * terrain.size
    boxes = Boxes.from_entities(world.kinds, state.entities, state.entities.active & was_edited)
    in_column = boxes.overlaps_xy(centre, jnp.asarray(terrain.size / 2))
    entities = update_footing(world, state, in_column).entities

    # Players and actors fall in their own stages. Other things that were at rest drop at once.
    is_passive = jnp.arange(len(in_column)) >= world.kinds.pool_ends[Pool.ACTORS]
    z = jnp.where(in_column & state.entities.grounded & is_passive, entities.floor, entities.position[:, 2])
    return state.replace(entities=entities.replace(position=entities.position.at[:, 2].set(z)))
