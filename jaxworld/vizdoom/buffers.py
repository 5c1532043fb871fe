"""Reads the engine's depth and label buffers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

from jaxworld.core.frame import FAR, Semantic
from jaxworld.render.camera import FOCAL
from jaxworld.vizdoom.process import RESOLUTION

_DEPTH_BASE, _DEPTH_STEP = 10.0, 7.1875  # units at level 0 of the depth buffer, and for each level more
FARTHEST_DEPTH = _DEPTH_BASE + _DEPTH_STEP * 255
_FLAT_LABEL, _FIRST_LABEL = 1, 2  # the lowest value is for walls
_CLASSES = {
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


def depth_of(levels: UInt8[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """In world units. In a frame 160 wide, walls and the sky stop at about 460; in one 640 wide, at FARTHEST_DEPTH."""
    return _DEPTH_BASE + _DEPTH_STEP * levels.astype(np.float32)


def sprites_of(state: Any) -> Bool[np.ndarray, "height width"]:
    return state.labels_buffer >= _FIRST_LABEL


def rgb_of(state: Any) -> UInt8[np.ndarray, "height width 3"]:
    screen = state.screen_buffer
    return screen if screen.ndim == 3 else screen[..., None].repeat(3, axis=2)


def semantic_of(state: Any) -> UInt8[np.ndarray, "height width"]:
    """Sprites in our classes. All terrain is WALL."""
    return _label_classes(state)[state.labels_buffer]


def annotations_of(
    state: Any, resolution: tuple[int, int], known: Mapping[int, tuple[int, int]], pitch: float
) -> dict[str, np.ndarray]:
    """A Frame's depth, semantic and instance, from a frame at least 640 wide.

    `known` gives our class and id for the engine's id of each object that is an entity.
    """
    labels, depth = resampled(state.labels_buffer, resolution), depth_of(resampled(state.depth_buffer, resolution))
    classes, ids = _label_classes(state), np.zeros(256, np.int32)
    for label in state.labels:
        if label.object_id in known:
            own, ids[label.value] = known[label.object_id]
            died = own == Semantic.MONSTER and classes[label.value] == Semantic.CORPSE
            classes[label.value] = Semantic.CORPSE if died else own
    above = np.arange(resolution[0])[:, None] + 1 < resolution[0] * (0.5 + FOCAL[0] * np.tan(pitch))
    semantic = np.where(labels == _FLAT_LABEL, np.where(above, Semantic.CEILING, Semantic.FLOOR), classes[labels])
    sky = (depth >= FARTHEST_DEPTH) & (labels < _FIRST_LABEL)
    return {
        "depth": np.where(sky, np.float32(FAR), depth),
        "semantic": np.where(sky, Semantic.SKY, semantic).astype(np.uint8),
        "instance": ids[labels],
    }


def resampled(buffer: Shaped[np.ndarray, "..."], resolution: tuple[int, int]) -> Shaped[np.ndarray, "..."]:
    """Picks pixels where our own renderer samples: the bottom-left corners of the game's, or else centres."""
    if buffer.shape[:2] == resolution:
        return buffer
    (height, width), (rows, columns) = buffer.shape[:2], map(np.arange, resolution)
    down = (rows + 0.5 + min(len(rows) / RESOLUTION[0], 1) / 2) * height / len(rows) - 1
    across = (columns + 0.5 - min(len(columns) / RESOLUTION[1], 1) / 2) * width / len(columns)
    return buffer[np.round(down).astype(int).clip(0)][:, np.round(across).astype(int).clip(0, width - 1)]


def _label_classes(state: Any) -> UInt8[np.ndarray, " 256"]:
    table = np.full(256, Semantic.WALL, np.uint8)
    for label in state.labels:
        category = "SFX" if label.object_name == "BulletPuff" else label.object_category  # filed with the missiles
        table[label.value] = _CLASSES.get(category, Semantic.DECORATION)
    return table
