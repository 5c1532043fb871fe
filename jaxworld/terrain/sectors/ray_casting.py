"""Finds the first edge of the mesh that a straight line does not get across."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.backend import by_platform
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch
from jaxworld.terrain.sectors.edges import Coordinate, Edge, Edges

Line = tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # x, y, dx and dy
Passes = Callable[[Edge], Bool[Array, "*rays"]]

MAX_TESTED_CELLS = 256  # in a mesh whose every edge an accelerator tests, instead of walking
_HOPS = 8  # edges that an accelerator crosses in one turn of a walk
_CLEARANCE = 2**-7  # units by which a line is taken to miss a corner that it runs through


def last_edge(edges: Edges, cell: Int[Array, "*rays"], line: Line, passes: Passes) -> Edge:
    """Follows lines from the triangles that they start in. `passes` must be a pytree, such as a `Partial`."""
    is_one_level = len(edges.leaving) == 3 * edges.longest_walk
    is_small = is_one_level and edges.longest_walk <= MAX_TESTED_CELLS
    wide = _test_every_edge if is_small else functools.partial(_walk, hops=_HOPS)
    return by_platform(edges, cell, line, passes, cpu=functools.partial(_walk, hops=1), accelerator=wide)


def _walk(edges: Edges, cell: Int[Array, "*rays"], line: Line, passes: Passes, hops: int) -> Edge:
    def cross(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        edge, going, count = carry
        for _ in range(hops):
            edge = jnp.where(going, edges.next(edge, *line), edge)
            going = passes(edge)
        return edge, going, count + hops

    def is_going(carry: tuple[Array, Array, Array]) -> Bool[Array, ""]:
        return any_in_batch(carry[1]) & (carry[2] < edges.longest_walk)

    first = edges.first(cell, *line)
    return lax.while_loop(is_going, cross, (first, passes(first), jnp.int32(0)))[0]


def _test_every_edge(edges: Edges, cell: Int[Array, "*rays"], line: Line, passes: Passes) -> Edge:
    """What `_walk` finds, with no loop: of the edges that the line crosses and does not pass, the nearest ahead."""
    first_corner = edges.exit_corner(cell, *line)
    first = take(edges.leaving, first_corner)
    start, _ = _crossing(edges, first_corner, line)

    def distance_if_stopped(corner: Int[Array, ""]) -> Float[Array, "*rays"]:
        distance, crosses = _crossing(edges, corner, line)
        stops = crosses & (distance >= start) & ~passes(take(edges.leaving, corner))
        return jnp.where(stops, distance, jnp.inf)

    distances = jax.vmap(distance_if_stopped, out_axes=-1)(jnp.arange(len(edges.leaving), dtype=jnp.int32))
    return jnp.where(passes(first), take(edges.leaving, jnp.argmin(distances, axis=-1)), first)


def _crossing(edges: Edges, corner: Int[Array, "*#rays"], line: Line) -> tuple[Coordinate, Bool[Array, "*rays"]]:
    """How far along a line it leaves a triangle between a corner and the next, and whether it does.

    All edges round a corner meet a line through that corner at one point. The clearance puts them in the walk's order.
    """
    x, y, dx, dy = line

    def from_line(at: Int[Array, "*#rays"]) -> tuple[Coordinate, Coordinate, Bool[Array, "*rays"]]:
        to_x, to_y = take(edges.corner_x, at) - x, take(edges.corner_y, at) - y
        aside = jnp.maximum(jnp.abs(dx * to_y - dy * to_x), _CLEARANCE * (jnp.abs(dx) + jnp.abs(dy)))
        return dx * to_x + dy * to_y, aside, dx * to_y > dy * to_x

    start_along, start_aside, start_is_left = from_line(corner)
    end_along, end_aside, end_is_left = from_line(jnp.where(corner % 3 == 2, corner - 2, corner + 1))
    distance = start_along + (end_along - start_along) * start_aside / (start_aside + end_aside)
    return distance, end_is_left & ~start_is_left
