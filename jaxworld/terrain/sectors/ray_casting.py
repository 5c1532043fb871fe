"""Ray casting in the mesh: finds the first edge that a ray does not cross.

A CPU walks from triangle to triangle. An accelerator crosses several edges in each iteration of the walk, or in a small
mesh tests every edge without a loop.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.backend import by_platform
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.terrain.sectors.edges import Coordinate, EdgeIndex, Edges

MAX_BRUTE_FORCE_CELLS = 256  # in a mesh whose every edge an accelerator tests, instead of walking
_ACCELERATOR_UNROLL = 8  # edges that an accelerator crosses in one iteration of a walk
_CORNER_CLEARANCE = 2**-7  # world units by which a ray is taken to miss a corner that it runs through

Ray = tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # the origin's x and y, and the direction's dx and dy
EdgePredicate = Callable[[EdgeIndex], Bool[Array, "*rays"]]
_WalkState = tuple[EdgeIndex, Bool[Array, "*rays"], Int[Array, ""]]  # the edge, whether it is crossed, and steps so far


def find_blocking_edge(edges: Edges, cell: Int[Array, "*rays"], ray: Ray, crosses: EdgePredicate) -> EdgeIndex:
    """Returns the first edge along each ray that it does not cross.

    Args:
        edges: The mesh.
        cell: The triangle that each ray starts in.
        ray: The rays.
        crosses: Says whether each ray gets across a given edge. It must be a pytree, such as a `jax.tree_util.Partial`.
    """
    is_one_level = len(edges.leaving) == 3 * edges.longest_walk
    is_small = is_one_level and edges.longest_walk <= MAX_BRUTE_FORCE_CELLS
    on_accelerator = _test_every_edge if is_small else functools.partial(_walk, unroll=_ACCELERATOR_UNROLL)
    return by_platform(edges, cell, ray, crosses, cpu=functools.partial(_walk, unroll=1), accelerator=on_accelerator)


def _walk(edges: Edges, cell: Int[Array, "*rays"], ray: Ray, crosses: EdgePredicate, unroll: int) -> EdgeIndex:
    def is_running(walk: _WalkState) -> Bool[Array, ""]:
        _, is_active, steps = walk
        return any_in_batch(is_active) & (steps < edges.longest_walk)

    def advance(walk: _WalkState) -> _WalkState:
        edge, is_active, steps = walk
        for _ in range(unroll):
            edge = jnp.where(is_active, edges.next_edge(edge, *ray), edge)
            is_active = crosses(edge)
        return edge, is_active, steps + unroll

    first = edges.first_edge(cell, *ray)
    edge, _, _ = lax.while_loop(is_running, advance, (first, crosses(first), jnp.int32(0)))
    return edge


def _test_every_edge(edges: Edges, cell: Int[Array, "*rays"], ray: Ray, crosses: EdgePredicate) -> EdgeIndex:
    """Finds what `_walk` finds: of the edges that the ray intersects and does not cross, the nearest one ahead."""
    first_corner = edges.exit_corner(cell, *ray)
    first = take(edges.leaving, first_corner)
    first_distance, _ = _intersect_edge(edges, first_corner, ray)

    def distance_if_blocking(corner: Int[Array, ""]) -> Float[Array, "*rays"]:
        distance, intersects = _intersect_edge(edges, corner, ray)
        is_blocking = intersects & (distance >= first_distance) & ~crosses(take(edges.leaving, corner))
        return jnp.where(is_blocking, distance, jnp.inf)

    distances = jax.vmap(distance_if_blocking, out_axes=-1)(jnp.arange(len(edges.leaving), dtype=jnp.int32))
    return jnp.where(crosses(first), take(edges.leaving, jnp.argmin(distances, axis=-1)), first)


def _intersect_edge(edges: Edges, corner: Int[Array, "*#rays"], ray: Ray) -> tuple[Coordinate, Bool[Array, "*rays"]]:
    """Returns how far along its line a ray leaves a triangle between a corner and the next, and whether it does.

    All the edges round a corner meet a ray through that corner at one point. The clearance separates those points, in
    the order in which the walk would reach them.
    """
    x, y, dx, dy = ray

    def project(vertex: Int[Array, "*#rays"]) -> tuple[Coordinate, Coordinate, Bool[Array, "*rays"]]:
        """Returns a corner's distances along the ray and from it, both times its length, and if it is on the left."""
        offset_x = take(edges.corner_x, vertex) - x
        offset_y = take(edges.corner_y, vertex) - y
        along = dx * offset_x + dy * offset_y
        across = jnp.maximum(jnp.abs(dx * offset_y - dy * offset_x), _CORNER_CLEARANCE * (jnp.abs(dx) + jnp.abs(dy)))
        return along, across, dx * offset_y > dy * offset_x

    start_along, start_across, is_start_left = project(corner)
    end_along, end_across, is_end_left = project(jnp.where(corner % 3 == 2, corner - 2, corner + 1))
    distance = start_along + (end_along - start_along) * start_across / (start_across + end_across)
    return distance, is_end_left & ~is_start_left
