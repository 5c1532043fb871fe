"""Textures the terrain. A column shows a few runs of one surface each, so a surface is looked up once for each run."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxworld.core.arrays import anywhere, between, computed, first_of, take, whole
from jaxworld.core.bits import count_bits, nth_bit
from jaxworld.render.atlas import CLEAR, Atlas, shade_by_nearness
from jaxworld.render.backdrop import Line, Spots, lever, steepness
from jaxworld.render.camera import Camera
from jaxworld.render.columns import Columns
from jaxworld.render.overlay import Overlay, rank_of
from jaxworld.render.sprites import GLOWING

_ALMOST_ONE = 1 - 2**-24


def draw_runs(
    atlas: Atlas,
    camera: Camera,
    columns: Columns,
    spots_at: Callable[[UInt[Array, "runs width"], Bool[Array, "runs width"]], Spots],
    group: int,
) -> Overlay:
    """The terrain's texels, ranked by their faces' depths. Each pass over the pixels draws `group` runs a column."""
    rows, order = camera.rows.astype(jnp.int32), jnp.arange(group, dtype=jnp.int32)[:, None]
    runs = computed(sum(map(count_bits, columns.starts)))

    def draw(carry: tuple[Int[Array, ""], Array, Array]) -> tuple[Array, Array, Array]:
        done, address, look = carry
        first = computed(nth_bit(columns.starts, done + order, camera.height))
        row = jnp.minimum(first, camera.height - 1)
        hit = take(columns.hit.ravel(), computed(row * camera.width + jnp.arange(camera.width)[None]))
        spots = spots_at(computed(hit), row < columns.top[None])
        reached = [rows >= start[None] for start in first]

        def spread(field: Array) -> Array:
            """The last run goes on to the bottom, until a later pass."""
            field = computed(jnp.broadcast_to(field, first.shape))[:, None]
            return first_of(reached[:0:-1], list(field[:0:-1]), field[0])

        address = jnp.where(reached[0], _address(camera, spots, spread), address)
        return done + group, address, jnp.where(reached[0], _look(camera, spots, spread), look)

    blank = camera.blank(jnp.int32(0))
    _, address, look = lax.while_loop(lambda carry: anywhere(carry[0] < runs), draw, (jnp.int32(0), blank, blank))
    return Overlay(look | computed(take(atlas.texels, address)).astype(jnp.int32) & (CLEAR - 1))


def _address(camera: Camera, spots: Spots, spread: Callable[[Array], Array]) -> Int[Array, "height width"]:
    paint = spots.paint
    size = spread(jnp.where(spots.is_upright, -1, 1) * (paint.width << 16 | paint.height))
    measure, width, height = lever(camera, size < 0), jnp.abs(size) >> 16, jnp.abs(size) & 0xFFFF

    def texel(line: Line, run_size: Array, size: Array) -> Int[Array, "height width"]:
        repeats: Float[Array, "height width"] = jax.tree.map(lambda part: spread(part / run_size), line).at(measure)
        return whole(between(repeats - jnp.floor(repeats), 0, _ALMOST_ONE) * size)

    return spread(paint.start) + texel(spots.u, paint.width, width) * height + texel(spots.v, paint.height, height)


def _look(camera: Camera, spots: Spots, spread: Callable[[Array], Array]) -> Int[Array, "height width"]:
    light = jnp.where(spots.paint.is_sky, GLOWING, spots.paint.light + camera.glare)
    shade = shade_by_nearness(spread(light), jax.tree.map(spread, spots.nearness).at(steepness(camera)))
    return spread(rank_of(spots.face_depth)) | shade << 8
