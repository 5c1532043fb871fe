"""Reads ViZDoom's screen, depth and label buffers. Every `state` here is a `vizdoom.GameState`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from jaxworld.core.frame import FAR, Semantic
from jaxworld.core.kinds import Kinds
from jaxworld.render.camera import FOCAL_RATIOS
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.worlds.doom.actors.stock import class_table

_DEPTH_OFFSET = 10.0  # map units at level 0 of the depth buffer
_DEPTH_SCALE = 7.1875  # map units for each further level
MAX_DEPTH = _DEPTH_OFFSET + _DEPTH_SCALE * 255

# The values of the label buffer. Walls are 0.
_FLAT_LABEL = 1  # floors and ceilings
FIRST_SPRITE_LABEL = 2

_SEMANTIC_BY_CATEGORY = {
    "Monster": Semantic.MONSTER,
    "Player": Semantic.PLAYER,
    "Self": Semantic.HELD_WEAPON,
    "Explosive": Semantic.PROJECTILE,
    "Weapon": Semantic.WEAPON,
    "Ammo": Semantic.AMMO,
    "Health": Semantic.HEALTH,
    "Armor": Semantic.ARMOUR,
    "Key": Semantic.KEY,
    "Powerup": Semantic.POWERUP,
    "Gore": Semantic.CORPSE,
    "Gibs": Semantic.EFFECT,
    "SFX": Semantic.EFFECT,
}
_UNKNOWN_CATEGORIES = ("Internal", "Unknown")


def decode_depth(levels: UInt8[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """Converts a depth buffer to map units.

    The depth of walls and sky saturates: at about 460 in a frame 160 wide, and at MAX_DEPTH in one 640 wide.
    """
    return _DEPTH_OFFSET + _DEPTH_SCALE * levels.astype(np.float32)


def read_rgb(state: Any) -> UInt8[np.ndarray, "height width 3"]:
    """Returns the screen, with three channels even if it is greyscale."""
    screen = state.screen_buffer
    return screen if screen.ndim == 3 else screen[..., None].repeat(3, axis=2)


def read_semantic(state: Any, kinds: Kinds | None = None) -> UInt8[np.ndarray, "height width"]:
    """Returns the semantic segmentation of the sprites. All terrain is labelled WALL.

    A WAD's own class for which ViZDoom has no category takes the semantic class of its namesake among `kinds`.
    """
    return _semantic_by_label(state, kinds).take(state.labels_buffer)


def read_annotations(
    state: Any, resolution: tuple[int, int], entities: Mapping[int, tuple[int, int]], pitch: float
) -> dict[str, np.ndarray]:
    """Returns the "depth", "semantic" and "instance" images of a `Frame`.

    Args:
        state: A state whose buffers are at least 640 wide, so that the depth tells the sky from a wall.
        resolution: The height and width of the result.
        entities: By ViZDoom's object id, the semantic class and the jaxworld id of each object that is an entity.
        pitch: The camera's pitch in radians, up being positive. It says which flats are ceilings.
    """
    labels = resample(state.labels_buffer, resolution)
    depth = decode_depth(resample(state.depth_buffer, resolution))
    semantic_by_label = _semantic_by_label(state)
    id_by_label = np.zeros(256, np.int32)
    for label in state.labels:
        if label.object_id in entities:
            entity_class, entity_id = entities[label.object_id]
            is_corpse = entity_class == Semantic.MONSTER and semantic_by_label[label.value] == Semantic.CORPSE
            semantic_by_label[label.value] = Semantic.CORPSE if is_corpse else entity_class
            id_by_label[label.value] = entity_id

    height = resolution[0]
    is_above_horizon = np.arange(height)[:, None] + 1 < height * (0.5 + FOCAL_RATIOS[0] * np.tan(pitch))
    flat_class = np.where(is_above_horizon, Semantic.CEILING, Semantic.FLOOR)
    semantic = np.where(labels == _FLAT_LABEL, flat_class, semantic_by_label[labels])
    is_sky = (depth >= MAX_DEPTH) & (labels < FIRST_SPRITE_LABEL)
    return {
        "depth": np.where(is_sky, np.float32(FAR), depth),
        "semantic": np.where(is_sky, Semantic.SKY, semantic).astype(np.uint8),
        "instance": id_by_label[labels],
    }


def resample(buffer: Shaped[np.ndarray, "..."], resolution: tuple[int, int]) -> Shaped[np.ndarray, "..."]:
    """Resizes a buffer by nearest neighbour, taking the pixels at which jaxworld's renderer would sample.

    At ViZDoom's sizes that is each pixel's bottom-left corner. It moves towards the centre as a frame gets smaller.
    """
    if buffer.shape[:2] == resolution:
        return buffer
    source_height, source_width = buffer.shape[:2]
    height, width = resolution
    rows = (np.arange(height) + 0.5 + min(height / RESOLUTION[0], 1) / 2) * source_height / height - 1
    columns = (np.arange(width) + 0.5 - min(width / RESOLUTION[1], 1) / 2) * source_width / width
    return buffer[np.round(rows).astype(int).clip(0)][:, np.round(columns).astype(int).clip(0, source_width - 1)]


def _semantic_by_label(state: Any, kinds: Kinds | None = None) -> UInt8[np.ndarray, " 256"]:
    table = np.full(256, Semantic.WALL, np.uint8)
    for label in state.labels:
        table[label.value] = _classify(label.object_name, label.object_category, kinds)
    return table


def _classify(name: str, category: str, kinds: Kinds | None) -> int:
    if category == "Explosive" and name in class_table()["effects"]:  # such as a bullet's puff
        return Semantic.EFFECT
    if category in _UNKNOWN_CATEGORIES and kinds is not None:
        for kind, kind_name in enumerate(kinds.names):
            if kind_name.replace("_", "") == name.replace("_", "").casefold():
                return int(np.asarray(kinds.semantic)[kind])
    return _SEMANTIC_BY_CATEGORY.get(category, Semantic.DECORATION)
