"""Reads the engine's depth and label buffers."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8

from jaxworld.core.frame import Semantic

_DEPTH_BASE, _DEPTH_STEP = 10.0, 7.1875  # units at level 0 of the depth buffer, and for each level more
FARTHEST_DEPTH = _DEPTH_BASE + _DEPTH_STEP * 255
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


def depth_of(levels: UInt8[np.ndarray, "height width"]) -> Float[np.ndarray, "height width"]:
    """In world units. In a frame 160 wide, walls and the sky stop at about 460; in one 640 wide, at FARTHEST_DEPTH."""
    return _DEPTH_BASE + _DEPTH_STEP * levels.astype(np.float32)


def sprites_of(state: Any) -> Bool[np.ndarray, "height width"]:
    return state.labels_buffer >= _FIRST_LABEL


def semantic_of(state: Any) -> UInt8[np.ndarray, "height width"]:
    """Sprites in our classes. All terrain is WALL."""
    table = np.full(256, Semantic.WALL, np.uint8)
    for label in state.labels:
        category = "SFX" if label.object_name == "BulletPuff" else label.object_category  # filed with the missiles
        table[label.value] = _CLASSES.get(category, Semantic.DECORATION)
    return table[state.labels_buffer]
