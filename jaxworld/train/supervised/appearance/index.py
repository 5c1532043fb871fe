"""Decides which places and sprites a memory holds, and gives each its block of the table."""

from collections import Counter
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxworld.core.frame import Frame, View
from jaxworld.learned.appearance.anchors import Pixels, find_boxes, sprite_name
from jaxworld.learned.appearance.memory import ROWS_PER_UNIT, MemoryIndex
from jaxworld.ops.trees import map_in_batches

_MIN_SPRITE_PIXELS = 64  # that the recordings must show of a pose, for it to be remembered
_BATCH_SIZE = 256  # frames


def count_sprite_pixels(frames: Frame) -> Counter[tuple[int, int]]:
    """Counts the pixels that a batch of frames shows of each pose and kind."""
    counts = map_in_batches(_count_by_box, _BATCH_SIZE, frames)
    boxes = cast(View, frames.view).sprites
    is_shown = counts > 0
    pairs, inverse = np.unique(
        np.stack([boxes.pose[is_shown], boxes.kind[is_shown]], axis=1), axis=0, return_inverse=True
    )
    totals = np.bincount(inverse.ravel(), counts[is_shown], len(pairs))
    sprites = Counter({(pose, kind): int(total) for (pose, kind), total in zip(pairs.tolist(), totals, strict=True)})
    return sprites


def extend_index(
    base: MemoryIndex | None,
    first_row: int,
    places: list[int],
    sprites: Counter[tuple[int, int]],
    place_size: int,
    sprite_size: int,
) -> tuple[MemoryIndex, int]:
    """Adds the places and the sprites that `base` lacks.

    Args:
        base: What is already remembered, if anything.
        first_row: The number of rows that `base` takes up.
        places: The hashes of the places.
        sprites: The pixels that were seen of each pose and kind.
        place_size: The size of each place's block.
        sprite_size: The size of the one block that the new sprites share.

    Returns:
        The index, and the number of rows that were added.
    """
    entries = {} if base is None else {row[0]: row for row in zip(*(column.tolist() for column in base), strict=True)}
    next_row = first_row
    for place in places:
        if place not in entries:
            entries[place] = (place, place, 0, next_row, place_size)
            next_row += place_size * ROWS_PER_UNIT

    # An unknown pair falls back on the most common kind with its pose, and else on its own kind.
    common = [pair for pair, pixels in sprites.most_common() if pixels >= _MIN_SPRITE_PIXELS]
    poses, kinds = np.array(common, np.uint32).reshape(-1, 2).T
    names = np.asarray(sprite_name(jnp.asarray(poses), jnp.asarray(kinds))).tolist()
    new_sprites = [(name, *pair) for name, pair in zip(names, common, strict=True) if name not in entries]
    for name, pose, kind in new_sprites:
        for alias in (name, pose, kind):
            entries.setdefault(alias, (alias, name, kind, next_row, sprite_size))
    if new_sprites:
        next_row += sprite_size * ROWS_PER_UNIT

    table = np.array(sorted(entries.values()), np.int64).reshape(-1, len(MemoryIndex._fields)).T
    return MemoryIndex(*table[:3].astype(np.uint32), *table[3:].astype(np.int32)), next_row - first_row


@jax.jit
@jax.vmap
def _count_by_box(frame: Frame) -> Int[Array, " sprites"]:
    view = cast(View, frame.view)
    box, has_box = find_boxes(Pixels.of(frame), view)
    return jnp.zeros(len(view.sprites.instance), jnp.int32).at[box].add(has_box.astype(jnp.int32))
