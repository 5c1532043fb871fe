"""Where a noise carries to: through every opening, and across at most one line that muffles it."""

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
from jaxworld.ops.trees import from_numpy, padded_rows
from jaxworld.terrain.sectors.plan import Plan

_SILENT = 2  # muffling lines


class Acoustics(struct.PyTreeNode):
    """Sectors between which a noise always carries make one zone. Gates join zones. The void is zone 0."""

    zone: Int[Array, " sectors"]  # numbered within each level
    gates: Int[Array, "levels gates 3"] | None  # the sector before, the one beyond, and 1 if it muffles
    zones: int = struct.field(pytree_node=False)

    def spread(
        self,
        level: Int[Array, ""],
        sector: Int[Array, " n"],
        made: Bool[Array, " n"],
        span: Callable[[Array], tuple[Array, Array]],
    ) -> Bool[Array, " zones"]:
        sources = jnp.any(made[:, None] & (take(self.zone, sector)[:, None] == jnp.arange(self.zones)[None]), axis=0)
        if self.gates is None:
            return sources

        def flood(sources: Bool[Array, " zones"]) -> Bool[Array, " zones"]:
            *sides, muffles = level_row(jnp.asarray(self.gates), level).T
            floors, ceilings = zip(*map(span, sides), strict=True)
            toll = jnp.where(jnp.minimum(*ceilings) > jnp.maximum(*floors), muffles, _SILENT)
            before, beyond = (take(self.zone, side) for side in sides)

            def carry_on(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                further = carry[0].at[beyond].min(take(carry[0], before) + toll, mode="promise_in_bounds")
                return further, jnp.any(further != carry[0])

            first = jnp.where(sources, 0, _SILENT).astype(toll.dtype), jnp.any(sources)
            return lax.while_loop(lambda carry: any_in_batch(carry[1]), carry_on, first)[0] < _SILENT

        return if_any_in_batch(made, flood, sources)


def build_acoustics(
    plan: Plan,
    floor: Float[np.ndarray, " sectors"],
    ceiling: Float[np.ndarray, " sectors"],
    moves: Bool[np.ndarray, " sectors"],
) -> Acoustics:
    near, far = plan.near, plan.far
    is_open = np.minimum(ceiling[near], ceiling[far]) > np.maximum(floor[near], floor[far])
    muffles = (plan.line >= 0) & plan.lines("muffles")[plan.line]
    changes = (moves[near] | moves[far]) & (near != 0) & (far != 0)
    joins = is_open & ~muffles & ~changes
    graph = coo_array((np.ones(joins.sum()), (near[joins], far[joins])), shape=(len(floor), len(floor)))
    zone = connected_components(graph, directed=False)[1]
    for first, end in zip(plan.first_sector, plan.first_sector[1:], strict=False):
        zone[first:end] = np.unique(zone[first:end], return_inverse=True)[1] + 1
    zone[0] = 0

    # Of the fixed gates between two zones, one is enough.
    chosen = np.flatnonzero((is_open | changes) & (zone[near] != zone[far]))
    keys = np.column_stack([plan.level, zone[near], zone[far], muffles, changes * near, changes * far])[chosen]
    chosen = chosen[np.unique(keys, axis=0, return_index=True)[1]]
    gates = np.column_stack([near, far, muffles])[chosen]
    rows = [gates[plan.level[chosen] == level].tolist() for level in range(len(plan.layouts))]
    return from_numpy(Acoustics)(zone, padded_rows(rows, (0, 0, 0)) if len(gates) else None, int(zone.max()) + 1)
