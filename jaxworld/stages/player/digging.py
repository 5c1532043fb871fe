"""Digging voxels out and placing them."""

from typing import cast

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.kinds import Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import State
from jaxworld.core.step import refresh
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages.collision import Boxes
from jaxworld.stages.player.control import can_move
from jaxworld.terrain.voxels.ray_casting import march, strike
from jaxworld.terrain.voxels.terrain import VoxelTerrain
from jaxworld.terrain.voxels.volume import AIR

# `block` is the material in hand, `dug` and `placed` count, and `dig_after` is the tick of its next chance.
ATTRIBUTES = ("block", "dug", "placed", "dig_after")


class Digging(struct.PyTreeNode):
    """`attack` takes the voxel under the crosshair in hand, and `use` sets one like that against its face.

    The lowest layer stays. An edit for which the pool has no room is not made. It counts in `state.overflow`,
    unless the pool is `capped` on purpose.
    """

    reach: Float[Array, ""]
    delay: Float[Array, ""]  # ticks between edits
    eye_height: Float[Array, ""]
    choices: int = struct.field(pytree_node=False)  # the first materials, which `Action.weapon` takes in hand
    capped: bool = struct.field(pytree_node=False, default=False)

    tunable = ("reach", "delay")
    writes = (
        *("terrain.edits", "overflow", "entities.position", "entities.cell", "entities.floor"),
        *(f"entities.attributes.{name}" for name in ATTRIBUTES),
    )

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        for player in range(world.seats):
            state = self._edit(
                world, state, player, action.attack[player] > 0.5, action.use[player] > 0.5, action.weapon[player]
            )
        return state

    def _edit(self, world: World, state: State, player: int, digs: Array, places: Array, choice: Array) -> State:
        terrain, entities = cast(VoxelTerrain, world.terrain), state.entities
        own = {name: entities.attributes[name][player] for name in ATTRIBUTES}
        block = jnp.where((choice >= 1) & (choice <= self.choices), choice, own["block"].astype(jnp.int32))
        tries = (
            (digs | places)
            & can_move(entities.head(world.seats), state.tick)[player]
            & (state.tick >= own["dig_after"])
        )
        stage, fixed_world, fixed = lax.stop_gradient((self, world, state))
        voxel, found = if_any_in_batch(
            tries, lambda _: stage._aim(fixed_world, fixed, player, digs, tries), (jnp.zeros(3, jnp.int32), tries)
        )
        old = terrain.voxels.material_at(state.terrain, *voxel)
        ground, done = terrain.voxels.with_voxel(state.terrain, voxel, jnp.where(digs, AIR, block), found)
        entities = entities.with_slot(
            player,
            block=jnp.where(done & digs, old, block),
            dug=own["dug"] + (done & digs),
            placed=own["placed"] + (done & ~digs),
            dig_after=jnp.where(found, state.tick + stage.delay, own["dig_after"]),
        )
        lost = found & ~done & (not self.capped)
        state = state.replace(entities=entities, terrain=ground, overflow=state.overflow + lost)

        centre = terrain.corner(ground) + (voxel + 0.5) * terrain.size
        near = Boxes.of(world.kinds, entities, entities.active & done).beside(centre, jnp.asarray(terrain.size / 2))
        entities, slots = refresh(world, state, near).entities, jnp.arange(len(near))
        # Actors fall by their own stages. Other things at rest drop at once.
        drops = near & state.entities.grounded & (slots >= world.kinds.pool_ends[Pool.ACTORS])
        z = jnp.where(drops, entities.floor, entities.position[:, 2])
        return state.replace(entities=entities.replace(position=entities.position.at[:, 2].set(z)))

    def _aim(
        self, world: World, state: State, player: int, digs: Bool[Array, ""], tries: Bool[Array, ""]
    ) -> tuple[Int[Array, "3"], Bool[Array, ""]]:
        """The voxel to change, and whether it may be."""
        terrain, ground, entities = cast(VoxelTerrain, world.terrain), state.terrain, state.entities
        eye = entities.position[player].at[2].add(self.eye_height + entities.attributes["eye_offset"][player])
        yaw, pitch = entities.yaw[player], entities.pitch[player]
        ray = jnp.stack([jnp.cos(yaw) * jnp.cos(pitch), jnp.sin(yaw) * jnp.cos(pitch), jnp.sin(pitch)])
        line = terrain.in_voxels(ground, eye), tuple(ray * (tries * self.reach / terrain.size))
        meets, struck = march(terrain.voxels, ground, *line)
        back = (jnp.arange(3) == strike(struck, *line).axis) * jnp.where(ray > 0, -1, 1)
        voxel = (jnp.stack(struck) + ~digs * back).astype(jnp.int32)

        corner = terrain.corner(ground) + (voxel + jnp.array([0.5, 0.5, 0])) * terrain.size
        inside = Boxes.of(world.kinds, entities, entities.active & take(world.kinds.solid, entities.kind))
        taken = jnp.any(inside.touched(corner, Body(jnp.asarray(terrain.size / 2 - 0.01), jnp.asarray(terrain.size))))
        allowed = terrain.voxels.holds(*struck[:2]) & (voxel[2] >= 1) & (voxel[2] < terrain.voxels.layers)
        return voxel, meets & allowed & terrain.voxels.holds(voxel[0], voxel[1]) & (digs | ~taken)
