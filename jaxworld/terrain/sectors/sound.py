"""Sound propagation, as in Doom: a noise floods through every opening, and across at most one line that muffles it."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxworld.ops.indexing import level_row, take
from jaxworld.ops.masks import any_in_batch, if_any_in_batch
from jaxworld.ops.trees import from_numpy, pad_rows
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh

_INAUDIBLE = 2  # a noise that has crossed this many muffling lines is not heard


class SoundZones(struct.PyTreeNode):
    """The graph that noise floods over.

    Its nodes are zones: sets of sectors between which a noise always carries. The void is zone 0. Its directed edges
    are gates: openings between two zones, which muffle or can close.
    """

    zone: Int[Array, " sectors"]  # numbered within each level
    gates: Int[Array, "levels gates 3"] | None  # the near sector, the far sector, and 1 if the gate muffles
    zones: int = struct.field(pytree_node=False)  # the most in any level, with the void

    def propagate(
        self,
        level: Int[Array, ""],
        sector: Int[Array, " n"],
        is_noisy: Bool[Array, " n"],
        span: Callable[[Array], tuple[Array, Array]],
        alert: Bool[Array, " zones"] | None = None,
    ) -> Bool[Array, " zones"]:
        """Returns the zones in which some noise is heard.

        Args:
            level: The index of the current level.
            sector: The sector of each possible source.
            is_noisy: Whether each source makes a noise.
            span: Gives the current floor and ceiling heights of sectors.
            alert: Zones that the result may leave out. If a noise cannot get beyond them, it is not followed. That pays
                where hundreds of sectors can move, and so are zones of their own.
        """
        is_in_zone = take(self.zone, sector)[:, None] == jnp.arange(self.zones)[None]
        sources = jnp.any(is_noisy[:, None] & is_in_zone, axis=0)
        if self.gates is None:
            return sources

        def flood(sources: Bool[Array, " zones"]) -> Bool[Array, " zones"]:
            near, far, muffles = level_row(jnp.asarray(self.gates), level).T
            near_floor, near_ceiling = span(near)
            far_floor, far_ceiling = span(far)
            is_open = jnp.minimum(near_ceiling, far_ceiling) > jnp.maximum(near_floor, far_floor)
            gate_cost = jnp.where(is_open, muffles, _INAUDIBLE)
            near_zone = take(self.zone, near)
            far_zone = take(self.zone, far)

            # Bellman-Ford: a zone's cost is the fewest muffling lines on a path to it from a source.
            def relax(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                cost, _ = carry
                new_cost = cost.at[far_zone].min(take(cost, near_zone) + gate_cost, mode="promise_in_bounds")
                return new_cost, jnp.any(new_cost != cost)

            def has_changed(carry: tuple[Array, Array]) -> Bool[Array, ""]:
                _, changed = carry
                return any_in_batch(changed)

            initial_cost = jnp.where(sources, 0, _INAUDIBLE).astype(gate_cost.dtype)
            spreads = jnp.any(sources)
            if alert is not None:
                known = alert | sources
                spreads &= jnp.any(is_open & take(known, near_zone) & ~take(known, far_zone))
            cost, _ = lax.while_loop(has_changed, relax, (initial_cost, spreads))
            return cost < _INAUDIBLE

        return if_any_in_batch(is_noisy, flood, sources)


def build_sound_zones(
    mesh: CombinedMesh,
    floor: Float[np.ndarray, " sectors"],
    ceiling: Float[np.ndarray, " sectors"],
    can_move: Bool[np.ndarray, " sectors"],
) -> SoundZones:
    """Groups sectors into zones and finds the gates. `can_move` marks sectors whose floor or ceiling can move."""
    near = mesh.near
    far = mesh.far
    is_open = np.minimum(ceiling[near], ceiling[far]) > np.maximum(floor[near], floor[far])
    muffles = (mesh.line >= 0) & mesh.lines("muffles")[mesh.line]
    can_change = (can_move[near] | can_move[far]) & (near != 0) & (far != 0)

    always_carries = is_open & ~muffles & ~can_change
    links = (near[always_carries], far[always_carries])
    graph = coo_array((np.ones(always_carries.sum()), links), shape=(len(floor), len(floor)))
    _, zone = connected_components(graph, directed=False)
    for start, stop in itertools.pairwise(mesh.first_sector):
        zone[start:stop] = np.unique(zone[start:stop], return_inverse=True)[1] + 1
    zone[0] = 0

    # Of the gates between two zones that never change and are otherwise alike, one is enough.
    gate_edges = np.flatnonzero((is_open | can_change) & (zone[near] != zone[far]))
    keys = np.column_stack([mesh.level, zone[near], zone[far], muffles, can_change * near, can_change * far])
    gate_edges = gate_edges[np.unique(keys[gate_edges], axis=0, return_index=True)[1]]
    gates = np.column_stack([near, far, muffles])[gate_edges]
    gate_level = mesh.level[gate_edges]
    gates_by_level = [gates[gate_level == level].tolist() for level in range(len(mesh.layouts))]
    gate_table = pad_rows(gates_by_level, (0, 0, 0)) if len(gates) else None
    return from_numpy(SoundZones)(zone, gate_table, int(zone.max()) + 1)
