"""Which worlds can take each other's states.

A *variant* is a world whose file changes the stages of another, its *base*, in a `[stages]` table. It has a fingerprint
of its own, but the base's levels, kinds and slots, so `World.adopt` passes states between the two. A state holds only
its own world's fingerprint, so making or loading a variant registers its base here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

if TYPE_CHECKING:
    from jaxworld.core.world import World

# Each variant's base, by fingerprint. The pretrained doom/take_cover was saved before a world had `variant_of`.
_BASES = {"3df538d9f9982bd3": "5f722037577b8136"}


def register_variant(world: World) -> None:
    """Remembers a variant's base for the rest of the process."""
    if world.variant_of:
        _BASES[world.origin] = world.variant_of


def differ_only_in_stages(fingerprint: str, other: str) -> bool:
    """Returns whether two fingerprints are of one world, of a variant and its base, or of two variants of one base."""
    return _base(fingerprint) == _base(other)


def _base(fingerprint: str) -> str:
    origin = fingerprint.partition("+")[0]
    return _BASES.get(origin, origin)


def layout_difference(world: World, other: World) -> str | None:
    """Says why one world's states would not mean the same in another, such as "other kinds". None if they would."""
    if world.kinds.names != other.kinds.names:
        return "other kinds"
    if world.levels != other.levels or not np.allclose(_first_level_bounds(world), _first_level_bounds(other)):
        return "other levels"
    if (world.players, world.seats) != (other.players, other.seats):
        return "another number of players"
    return None


def _first_level_bounds(world: World) -> np.ndarray:
    first_level: Any = np.int32(0)
    return np.asarray(world.terrain.bounds(world.terrain.start(first_level, jax.random.key(0))))
