"""Textures the terrain. A column shows a few runs of one surface each, so a surface is looked up once for each run."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt

from jaxworld.core.arrays import anywhere, first_of, take, whole
from jaxworld.core.bits import count_bits, nth_bit
from jaxworld.render.atlas import CLEAR, Atlas, shade_by_nearness
from jaxworld.render.backdrop import Line, Rows, Spots
from jaxworld.render.camera import Camera
from jaxworld.render.columns import Columns
from jaxworld.render.overlay import Overlay, rank_of
from jaxworld.render.sprites import GLOWING

Spread = Callable[[Array], Array]  # from what each run has to what each of its pixels has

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
    runs = sum(map(count_bits, columns.starts))

    def draw(carry: tuple[Int[Array, ""], Array, Array]) -> tuple[Array, Array, Array]:
        done, address, look = carry
        first = nth_bit(columns.starts, done + order, camera.height)
        row = jnp.minimum(first, camera.height - 1)
        hit = take(columns.hit.ravel(), row * camera.width + jnp.arange(camera.width)[None])
        spots = spots_at(hit, row < columns.top[None])
        reached = [rows >= start[None] for start in first]

        def spread(field: Array) -> Array:
            """The last run goes on to the bottom, until a later pass."""
            field = jnp.broadcast_to(field, first.shape)[:, None]
            return first_of(reached[:0:-1], list(field[:0:-1]), field[0])

        address = jnp.where(reached[0], address_of(Rows.of(camera), spots, spread), address)
        return done + group, address, jnp.where(reached[0], look_of(camera, Rows.of(camera), spots, spread), look)

    blank = camera.blank(jnp.int32(0))
    _, address, look = lax.while_loop(lambda carry: anywhere(carry[0] < runs), draw, (jnp.int32(0), blank, blank))
    return with_texels(atlas, address, look)


def with_texels(atlas: Atlas, address: Int[Array, "height width"], look: Int[Array, "height width"]) -> Overlay:
    return Overlay(look | take(atlas.texels, address).astype(jnp.int32) & (CLEAR - 1))


def address_of(rows: Rows, spots: Spots, spread: Spread = jnp.asarray) -> Int[Array, "*pixels"]:
    """Where each pixel's texel is in the atlas."""
    paint, is_upright = spots.paint, spread(spots.is_upright)
    size = spread(paint.width << 16 | paint.height)
    width, height = size >> 16, size & 0xFFFF

    def texel(line: Line, measure: Array, run_size: Array, size: Array) -> Int[Array, "*pixels"]:
        repeats = jax.tree.map(lambda part: spread(part / run_size), line).at(measure)
        return whole(jnp.minimum(repeats - jnp.floor(repeats), _ALMOST_ONE) * size)

    # A wall's column is the same in every row. Saying so lets a kernel work it out once.
    column = texel(spots.u, jnp.where(is_upright, 0, rows.run), paint.width, width)
    return spread(paint.start) + column * height + texel(spots.v, rows.lever(is_upright), paint.height, height)


def look_of(camera: Camera, rows: Rows, spots: Spots, spread: Spread = jnp.asarray) -> Int[Array, "*pixels"]:
    """Each pixel's rank and shade."""
    light = jnp.where(spots.paint.is_sky, GLOWING, spots.paint.light + camera.glare)
    measure = jnp.where(spread(spots.is_upright), 0, rows.steepness)
    shade = shade_by_nearness(spread(light), jax.tree.map(spread, spots.nearness).at(measure))
    return spread(rank_of(spots.face_depth)) | shade << 8
