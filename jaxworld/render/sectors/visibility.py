"""The parts of a level that Doom counts as in view: those that no wall or closed door hides on the floor plan."""

from typing import cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.render.sectors.renderer import SectorRenderer
from jaxworld.terrain.sectors.edges import EdgeIndex
from jaxworld.terrain.sectors.terrain import SectorTerrain

SeenEdges = Bool[Array, " edges"]  # whether a player's line of sight has reached each edge of the mesh


def nothing_seen(world: World) -> SeenEdges:
    """Returns what a player has seen before an episode begins."""
    return jnp.zeros(len(cast(SectorTerrain, world.terrain).edges.near_cell), bool)


def mark_seen(world: World, state: State, player: int, seen: SeenEdges) -> SeenEdges:
    """Adds the edges in a player's view."""
    terrain = cast(SectorTerrain, world.terrain).with_state(state.terrain)
    edges = terrain.edges
    camera = cast(SectorRenderer, world.renderer).camera(state, player)
    rays = (camera.x, camera.y, *camera.column_rays())

    def is_running(carry: tuple[Array, EdgeIndex, Array, SeenEdges]) -> Bool[Array, ""]:
        steps, _, is_open, _ = carry
        return any_in_batch(is_open) & (steps < edges.longest_walk)

    def cross_edge(carry: tuple[Array, EdgeIndex, Array, SeenEdges]) -> tuple[Array, EdgeIndex, Array, SeenEdges]:
        steps, edge, _, seen = carry
        (near_floor, near_ceiling), (far_floor, far_ceiling) = map(terrain.span, edges.sectors(edge))
        is_open = jnp.maximum(near_floor, far_floor) < jnp.minimum(near_ceiling, far_ceiling)
        return steps + 1, jnp.where(is_open, edges.next_edge(edge, *rays), edge), is_open, seen.at[edge].set(True)

    first = edges.first_edge(state.entities.cell[player], *rays)
    *_, seen = lax.while_loop(is_running, cross_edge, (jnp.int32(0), first, jnp.ones(camera.width, bool), seen))
    return seen


def is_in_visible_sector(world: World, state: State, player: int) -> Bool[Array, " slots"]:
    """Returns whether some part of each entity's sector is in a player's view."""
    terrain = cast(SectorTerrain, world.terrain).with_state(state.terrain)
    seen = mark_seen(world, state, player, nothing_seen(world))
    near_sector = terrain.sector_at(terrain.edges.near_cell)
    is_visible = jnp.zeros(len(terrain.heights), jnp.int32).at[near_sector].max(seen.astype(jnp.int32))
    return take(is_visible, terrain.sector_at(state.entities.cell)) > 0
