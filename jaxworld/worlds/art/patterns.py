"""Tileable relief for the generated textures, without colour.

A pattern takes a seed and how often it repeats down the tile (2, 4 or 8). It returns how much lighter or darker
each texel is than its material, and which texels are of a second material, such as mortar.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

SIZE = 64
Field = Float[np.ndarray, "height width"]
Relief = tuple[Field, Bool[np.ndarray, "height width"]]
Pattern = Callable[[int, int], Relief]

_Y, _X = np.indices((SIZE, SIZE))
_NOWHERE = np.zeros((SIZE, SIZE), dtype=bool)


def scatter(seed: int, keys: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """An even draw from -1 to 1 for each key. Unlike NumPy's generators, a hash is the same in every release."""
    bits = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return (bits >> np.uint64(40)) / 2**23 - 1


def noise(seed: int, down: int, across: int, height: int = SIZE, width: int = SIZE) -> Field:
    """Smooth tileable noise between -1 and 1 with `down` by `across` bumps."""
    field = scatter(seed, np.arange(down * across).reshape(down, across))
    for bumps, length in ((down, height), (across, width)):
        cell, share = np.divmod(np.arange(length) * bumps / length, 1)
        before, share = cell.astype(int), (share * share * (3 - 2 * share))[:, None]
        field = (field[before] * (1 - share) + field[(before + 1) % bumps] * share).T
    return field


def _rough(seed: int) -> Field:
    return 0.4 * noise(seed + 1, 8, 8) + 0.35 * noise(seed + 2, 16, 16) + 0.45 * scatter(seed + 3, _Y * SIZE + _X)


def _slabs(seed: int, height: int, width: int, stagger: int = 0) -> tuple[Field, Field, np.ndarray]:
    """Rectangles lit from the top left: their bevels, a random value for each, and the joints between them."""
    row, y = np.divmod(_Y, height)
    column, x = np.divmod((_X + row * stagger) % SIZE, width)
    joint = (y == height - 1) | (x == width - 1)
    bevel = 1.0 * ((y == 0) | (x == 0)) - ((y == height - 2) | (x == width - 2))
    return bevel * ~joint, scatter(seed, row * SIZE + column) * ~joint, joint


def _pebbles(seed: int, count: int) -> tuple[Field, Field, Field]:
    """Cells round scattered centres: texels to the nearest border, a random value each, and a slope to the light."""
    keys, step = np.arange(count * count).reshape(count, count), SIZE // count
    jitter_y, jitter_x = 0.5 + 0.35 * scatter(seed + 5, keys), 0.5 + 0.35 * scatter(seed + 6, keys)
    near = np.indices((3, 3)).reshape(2, 9, 1, 1) - 1
    row, column = np.arange(count)[:, None] + near[0], np.arange(count) + near[1]
    cell = row % count * count + column % count
    within = np.arange(step, dtype=np.float32)
    # Axes: neighbour, cell row, texel row, cell column, texel column.
    dy = ((near[0] + jitter_y.take(cell)) * step).astype(np.float32)[:, :, None, :, None] - within[:, None, None]
    dx = ((near[1] + jitter_x.take(cell)) * step).astype(np.float32)[:, :, None, :, None] - within
    distance = np.sqrt(dx * dx + dy * dy).reshape(9, SIZE, SIZE)
    owner = distance.argmin(axis=0)
    first = distance[owner, _Y, _X]
    distance[owner, _Y, _X] = np.inf
    value = scatter(seed, cell[owner, _Y // step, _X // step])
    return distance.min(axis=0) - first, value, (dx + dy).reshape(9, SIZE, SIZE)[owner, _Y, _X] / step


def bricks(seed: int, count: int) -> Relief:
    height = SIZE // count
    bevel, value, joint = _slabs(seed, height, 2 * height, height)
    return 0.09 * bevel + 0.08 * value + 0.08 * _rough(seed), joint


def tiles(seed: int, count: int) -> Relief:
    bevel, value, joint = _slabs(seed, SIZE // count, SIZE // count)
    return 0.1 * bevel + 0.05 * value + 0.04 * _rough(seed), joint


def checker(seed: int, count: int) -> Relief:
    return 0.04 * _rough(seed), (_X * count // SIZE + _Y * count // SIZE) % 2 == 1


def cobbles(seed: int, count: int) -> Relief:
    border, value, slope = _pebbles(seed, count)
    joint = border < 1.2
    return (0.08 * value + 0.14 * slope) * ~joint + 0.07 * _rough(seed), joint


def planks(seed: int, count: int) -> Relief:
    width = SIZE // count
    board, x = np.divmod(_X, width)
    y = (_Y + (32 * scatter(seed + 4, board)).astype(int)) % SIZE
    grain = 0.07 * noise(seed + 1, 3, 64)[y, _X] + 0.04 * noise(seed + 2, 8, 32)[y, _X]
    nails = ((y == 3) | (y == SIZE - 3)) & ((x == 2) | (x == width - 4))
    return grain + 0.07 * scatter(seed, board) + 0.07 * (x == 0), (x == width - 1) | (y == 0) | nails


def panels(seed: int, count: int) -> Relief:
    side = max(SIZE // count, 16)
    bevel, value, joint = _slabs(seed, side, 32)
    rivets = np.isin(_Y % side, (3, 4, side - 6, side - 5)) & np.isin(_X % 32, (3, 4, 26, 27))
    shadows = np.roll(rivets, (1, 1), axis=(0, 1)) & ~rivets
    return 0.14 * bevel + 0.04 * value + 0.05 * noise(seed + 1, 64, 4) + 0.26 * rivets - 0.18 * shadows, joint


def stripes(seed: int, count: int) -> Relief:
    return 0.06 * _rough(seed), (_X + _Y) * count // (SIZE // 2) % 2 == 1


def diamonds(seed: int, count: int) -> Relief:
    side = SIZE // count
    reach = (np.abs(_X % side - (side - 1) / 2) + np.abs(_Y % side - (side - 1) / 2)) / side
    return 0.05 * _rough(seed) + 0.12 * (reach < 0.2), (reach > 0.4) & (reach < 0.65)


def dots(seed: int, count: int) -> Relief:
    side = SIZE // count
    x, y = ((along % side + 0.5) / side - 0.5 for along in (_X + _Y // side * side // 2, _Y))
    inside = x * x + y * y < 0.1
    return 0.05 * _rough(seed) - 0.25 * (x + y) * inside, inside


def weave(seed: int, count: int) -> Relief:
    side = SIZE // count
    upright = (_X // side + _Y // side) % 2 == 1
    across, along = np.where(upright, _X, _Y) % side, np.where(upright, _Y, _X) % side
    bulge = 0.25 * (1 - (2 * (along + 0.5) / side - 1) ** 2) - 0.15
    return bulge - 0.15 * (across % (side // 2) == 0) + 0.04 * _rough(seed), upright


def mottle(seed: int, count: int) -> Relief:
    return 0.04 * noise(seed, count, count) + 0.06 * _rough(seed), scatter(seed + 4, _Y * SIZE + _X) > 0.97


def blades(seed: int, count: int) -> Relief:
    patches = noise(seed, count, count)
    tufts = 0.11 * noise(seed + 4, 21, 64) + 0.05 * patches + 0.07 * _rough(seed)
    return tufts, patches + 1.5 * noise(seed + 5, 16, 64) > 0.9


def ripples(seed: int, count: int) -> Relief:
    phase = _Y * count / SIZE + 0.45 * noise(seed, 4, 4)
    return 0.07 * np.sin(2 * np.pi * phase) + 0.06 * _rough(seed), _NOWHERE


def veins(seed: int, count: int) -> Relief:
    swirl = (_X + _Y) * (count // 2) / SIZE + 0.4 * noise(seed, 3, 3) + 0.12 * noise(seed + 4, 9, 9)
    depth = np.abs(swirl % 1 - 0.5)
    return 0.25 * np.minimum(depth, 0.3) - 0.07 + 0.03 * _rough(seed), depth < 0.035


def caustics(seed: int, count: int) -> Relief:
    border, value, _ = _pebbles(seed, count)
    wavy = border[(_Y + (3 * noise(seed + 7, 6, 6)).astype(int)) % SIZE, _X]
    return 0.3 / (1 + wavy) - 0.07 + 0.02 * value + 0.05 * noise(seed + 8, 12, 4), _NOWHERE


def cracks(seed: int, count: int) -> Relief:
    border, value, _ = _pebbles(seed, count)
    heat = 1 / (1 + 0.45 * border) + 0.16 * _rough(seed) + 0.05 * value
    return np.where(heat > 0.3, heat - 0.65, heat - 0.25), heat > 0.3
