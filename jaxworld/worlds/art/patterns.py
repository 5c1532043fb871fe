"""Noise functions, and the colourless tileable patterns from which textures are generated.

A pattern takes a seed and how often it repeats down the tile (2, 4 or 8). It returns a relief: how much lighter or
darker each texel is than its base tone, and which texels have the secondary colour, such as the mortar between bricks.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

TILE_SIZE = 64  # texels

Field = Float[np.ndarray, "height width"]
Mask = Bool[np.ndarray, "height width"]
Relief = tuple[Field, Mask]
Pattern = Callable[[int, int], Relief]

_Y, _X = np.indices((TILE_SIZE, TILE_SIZE))
_EMPTY_MASK = np.zeros((TILE_SIZE, TILE_SIZE), dtype=bool)


def hash_uniform(seed: int, keys: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Returns a uniform number from -1 to 1 for each key. Unlike NumPy's generators, a hash never changes."""
    bits = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (bits >> np.uint64(40)) / 2**23 - 1


def value_noise(seed: int, rows: int, columns: int, height: int = TILE_SIZE, width: int = TILE_SIZE) -> Field:
    """Returns smooth tileable noise from -1 to 1, interpolated from a lattice of `rows` by `columns` random values."""
    field = hash_uniform(seed, np.arange(rows * columns).reshape(rows, columns))
    # Each pass interpolates the first axis and transposes.
    for lattice_size, size in ((rows, height), (columns, width)):
        cell, fraction = np.divmod(np.arange(size) * lattice_size / size, 1)
        lower = cell.astype(int)
        smoothstep = (fraction * fraction * (3 - 2 * fraction))[:, None]
        field = (field[lower] * (1 - smoothstep) + field[(lower + 1) % lattice_size] * smoothstep).T
    return field


def bricks(seed: int, repeats: int) -> Relief:
    """Staggered bricks. The mortar is secondary."""
    height = TILE_SIZE // repeats
    bevel, value, joint = _slabs(seed, height, 2 * height, stagger=height)
    return 0.09 * bevel + 0.08 * value + 0.08 * _roughness(seed), joint


def tiles(seed: int, repeats: int) -> Relief:
    """Square tiles. The joints are secondary."""
    bevel, value, joint = _slabs(seed, TILE_SIZE // repeats, TILE_SIZE // repeats)
    return 0.1 * bevel + 0.05 * value + 0.04 * _roughness(seed), joint


def checker(seed: int, repeats: int) -> Relief:
    """A checkerboard of the two colours."""
    is_odd = (_X * repeats // TILE_SIZE + _Y * repeats // TILE_SIZE) % 2 == 1
    return 0.04 * _roughness(seed), is_odd


def cobbles(seed: int, repeats: int) -> Relief:
    """Rounded stones. The joints are secondary."""
    to_border, value, lighting = _voronoi(seed, repeats)
    joint = to_border < 1.2
    return (0.08 * value + 0.14 * lighting) * ~joint + 0.07 * _roughness(seed), joint


def planks(seed: int, repeats: int) -> Relief:
    """Vertical wooden boards. The gaps and the nails are secondary."""
    width = TILE_SIZE // repeats
    board, x = np.divmod(_X, width)
    y = (_Y + (32 * hash_uniform(seed + 4, board)).astype(int)) % TILE_SIZE
    grain = 0.07 * value_noise(seed + 1, 3, 64)[y, _X] + 0.04 * value_noise(seed + 2, 8, 32)[y, _X]
    gaps = (x == width - 1) | (y == 0)
    nails = ((y == 3) | (y == TILE_SIZE - 3)) & ((x == 2) | (x == width - 4))
    return grain + 0.07 * hash_uniform(seed, board) + 0.07 * (x == 0), gaps | nails


def panels(seed: int, repeats: int) -> Relief:
    """Riveted metal panels. The seams are secondary."""
    height = max(TILE_SIZE // repeats, 16)
    bevel, value, joint = _slabs(seed, height, 32)
    rivets = np.isin(_Y % height, (3, 4, height - 6, height - 5)) & np.isin(_X % 32, (3, 4, 26, 27))
    shadows = np.roll(rivets, (1, 1), axis=(0, 1)) & ~rivets
    brushing = value_noise(seed + 1, 64, 4)
    return 0.14 * bevel + 0.04 * value + 0.05 * brushing + 0.26 * rivets - 0.18 * shadows, joint


def stripes(seed: int, repeats: int) -> Relief:
    """Diagonal stripes of the two colours."""
    is_odd = (_X + _Y) * repeats // (TILE_SIZE // 2) % 2 == 1
    return 0.06 * _roughness(seed), is_odd


def diamonds(seed: int, repeats: int) -> Relief:
    """Diamonds with light centres, in a secondary lattice."""
    side = TILE_SIZE // repeats
    from_centre = (np.abs(_X % side - (side - 1) / 2) + np.abs(_Y % side - (side - 1) / 2)) / side
    return 0.05 * _roughness(seed) + 0.12 * (from_centre < 0.2), (from_centre > 0.4) & (from_centre < 0.65)


def dots(seed: int, repeats: int) -> Relief:
    """Staggered rows of secondary dots."""
    side = TILE_SIZE // repeats
    stagger = _Y // side * side // 2
    x = ((_X + stagger) % side + 0.5) / side - 0.5
    y = (_Y % side + 0.5) / side - 0.5
    inside = x * x + y * y < 0.1
    return 0.05 * _roughness(seed) - 0.25 * (x + y) * inside, inside


def weave(seed: int, repeats: int) -> Relief:
    """A basket weave. The vertical strands are secondary."""
    side = TILE_SIZE // repeats
    is_vertical = (_X // side + _Y // side) % 2 == 1
    across = np.where(is_vertical, _X, _Y) % side
    along = np.where(is_vertical, _Y, _X) % side
    bulge = 0.25 * (1 - (2 * (along + 0.5) / side - 1) ** 2) - 0.15
    return bulge - 0.15 * (across % (side // 2) == 0) + 0.04 * _roughness(seed), is_vertical


def mottle(seed: int, repeats: int) -> Relief:
    """A blotchy surface with a few secondary specks."""
    specks = hash_uniform(seed + 4, _Y * TILE_SIZE + _X) > 0.97
    return 0.04 * value_noise(seed, repeats, repeats) + 0.06 * _roughness(seed), specks


def blades(seed: int, repeats: int) -> Relief:
    """Blades of grass, some of which are secondary."""
    patches = value_noise(seed, repeats, repeats)
    tufts = 0.11 * value_noise(seed + 4, 21, 64) + 0.05 * patches + 0.07 * _roughness(seed)
    return tufts, patches + 1.5 * value_noise(seed + 5, 16, 64) > 0.9


def ripples(seed: int, repeats: int) -> Relief:
    """Wavy ridges, as in sand or snow."""
    phase = _Y * repeats / TILE_SIZE + 0.45 * value_noise(seed, 4, 4)
    return 0.07 * np.sin(2 * np.pi * phase) + 0.06 * _roughness(seed), _EMPTY_MASK


def veins(seed: int, repeats: int) -> Relief:
    """Marble with secondary veins."""
    phase = (_X + _Y) * (repeats // 2) / TILE_SIZE + 0.4 * value_noise(seed, 3, 3) + 0.12 * value_noise(seed + 4, 9, 9)
    to_vein = np.abs(phase % 1 - 0.5)
    return 0.25 * np.minimum(to_vein, 0.3) - 0.07 + 0.03 * _roughness(seed), to_vein < 0.035


def caustics(seed: int, repeats: int) -> Relief:
    """A net of bright lines, as on water."""
    to_border, value, _ = _voronoi(seed, repeats)
    warped = to_border[(_Y + (3 * value_noise(seed + 7, 6, 6)).astype(int)) % TILE_SIZE, _X]
    return 0.3 / (1 + warped) - 0.07 + 0.02 * value + 0.05 * value_noise(seed + 8, 12, 4), _EMPTY_MASK


def cracks(seed: int, repeats: int) -> Relief:
    """A crust with glowing secondary cracks, as on lava."""
    to_border, value, _ = _voronoi(seed, repeats)
    heat = 1 / (1 + 0.45 * to_border) + 0.16 * _roughness(seed) + 0.05 * value
    is_crack = heat > 0.3
    return np.where(is_crack, heat - 0.65, heat - 0.25), is_crack


def _roughness(seed: int) -> Field:
    """Returns fine noise: two octaves of value noise, and white noise."""
    white_noise = hash_uniform(seed + 3, _Y * TILE_SIZE + _X)
    return 0.4 * value_noise(seed + 1, 8, 8) + 0.35 * value_noise(seed + 2, 16, 16) + 0.45 * white_noise


def _slabs(seed: int, height: int, width: int, stagger: int = 0) -> tuple[Field, Field, Mask]:
    """Lays rectangles lit from the top left. Returns their bevels, a random value for each, and their joints."""
    row, y = np.divmod(_Y, height)
    column, x = np.divmod((_X + row * stagger) % TILE_SIZE, width)
    joint = (y == height - 1) | (x == width - 1)
    bevel = 1.0 * ((y == 0) | (x == 0)) - ((y == height - 2) | (x == width - 2))
    value = hash_uniform(seed, row * TILE_SIZE + column)
    return bevel * ~joint, value * ~joint, joint


def _voronoi(seed: int, count: int) -> tuple[Field, Field, Field]:
    """Divides the tile into the Voronoi cells of a jittered grid of `count` by `count` points (Worley noise).

    Returns:
        How many texels farther the second nearest point is than the nearest, which is 0 on a border; a random value for
        each cell; and a shading that lights each cell from the top left.
    """
    cell_size = TILE_SIZE // count
    keys = np.arange(count * count).reshape(count, count)
    jitter_y = 0.5 + 0.35 * hash_uniform(seed + 5, keys)
    jitter_x = 0.5 + 0.35 * hash_uniform(seed + 6, keys)
    row_step, column_step = np.indices((3, 3)).reshape(2, 9, 1, 1) - 1
    row = np.arange(count)[:, None] + row_step
    column = np.arange(count) + column_step
    neighbour = row % count * count + column % count

    # The axes are: neighbour, cell row, texel row, cell column, texel column.
    point_y = ((row_step + jitter_y.take(neighbour)) * cell_size).astype(np.float32)[:, :, None, :, None]
    point_x = ((column_step + jitter_x.take(neighbour)) * cell_size).astype(np.float32)[:, :, None, :, None]
    texel = np.arange(cell_size, dtype=np.float32)
    dy = point_y - texel[:, None, None]
    dx = point_x - texel
    distance = np.sqrt(dx * dx + dy * dy).reshape(9, TILE_SIZE, TILE_SIZE)

    nearest = distance.argmin(axis=0)
    nearest_distance = distance[nearest, _Y, _X]
    distance[nearest, _Y, _X] = np.inf
    to_border = distance.min(axis=0) - nearest_distance
    value = hash_uniform(seed, neighbour[nearest, _Y // cell_size, _X // cell_size])
    lighting = (dx + dy).reshape(9, TILE_SIZE, TILE_SIZE)[nearest, _Y, _X] / cell_size
    return to_border, value, lighting
