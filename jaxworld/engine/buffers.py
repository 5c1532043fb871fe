"""Reads the engine's depth and label buffers."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.frame import FAR, Semantic

DEPTH_STEP = 7.18  # units for each level of the depth buffer
_DEPTH_BASE = 10.0
_SKY = 255
_FIRST_LABEL = 2  # the lower values are walls and flats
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


def _deepest_level(width: int) -> int:
    return 62 * width // 160


def farthest_depth(width: int) -> float:
    """Where the depth buffer of a frame that wide saturates."""
    return _DEPTH_BASE + DEPTH_STEP * _deepest_level(width)


def sky_of(levels: UInt8[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    return levels == _SKY


def depth_of(levels: UInt8[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """In world units. A level past saturation is a very near surface that wrapped round."""
    table = _DEPTH_BASE + DEPTH_STEP * np.arange(256, dtype=np.float32)
    table[_deepest_level(levels.shape[1]) + 2 :] = _DEPTH_BASE
    table[_SKY] = FAR
    return table[levels]


def sprites_of(state: Any) -> Bool[np.ndarray, "height width"]:
    return state.labels_buffer >= _FIRST_LABEL


def semantic_of(state: Any) -> UInt8[np.ndarray, "height width"]:
    """Sprites in our classes. All terrain is WALL."""
    table = np.full(256, Semantic.WALL, np.uint8)
    for label in state.labels:
        category = "SFX" if label.object_name == "BulletPuff" else label.object_category  # filed with the missiles
        table[label.value] = _CLASSES.get(category, Semantic.DECORATION)
    return table[state.labels_buffer]
