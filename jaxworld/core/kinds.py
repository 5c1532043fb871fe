"""What entities of one kind have in common, as tables with a row a kind."""

import enum
import functools
import operator
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.errors import match_name
from jaxworld.ops.indexing import take


class Activity(enum.IntEnum):
    """What an entity is doing. Each kind has a clip for each."""

    IDLE = 0
    MOVE = 1
    MELEE = 2
    RANGED = 3
    PAIN = 4
    HEAL = 5  # raises a corpse
    RISE = 6  # is raised
    DEATH = 7
    GIB = 8


class Pool(enum.IntEnum):
    """The slots come in runs, so that a stage looks only at those that it can affect. A kind lives in one run."""

    PLAYERS = 0
    ACTORS = 1  # whatever can act or be hurt
    OBSTACLES = 2  # the other solid things
    PROJECTILES = 3
    ITEMS = 4


class Clips(struct.PyTreeNode):
    """Timelines with one row a tick, laid end to end. An entity's row follows from the tick, so idling is free."""

    start: Int[Array, " clips"]  # first row
    length: Int[Array, " clips"]
    loop: Int[Array, " clips"]  # how many of the last rows repeat for ever

    def row(self, clip: Int[Array, "*n"], elapsed: Int[Array, "*n"]) -> Int[Array, "*n"]:
        length, loop = take(self.length, clip), take(self.loop, clip)
        elapsed = jnp.maximum(elapsed, 0)
        return take(self.start, clip) + jnp.where(elapsed < length, elapsed, length - loop + (elapsed - length) % loop)


def clip_of(kind: Int[Array, "*n"], activity: Int[Array, "*n"] | int) -> Int[Array, "*n"]:
    return kind * len(Activity) + activity


class Kinds(struct.PyTreeNode):
    names: tuple[str, ...] = struct.field(pytree_node=False)
    pools: tuple[int, ...] = struct.field(pytree_node=False)  # each kind's Pool
    pool_ends: tuple[int, ...] = struct.field(pytree_node=False)  # the slot after each Pool's last
    radius: Float[Array, " kinds"]  # half the side of its axis-aligned square
    height: Float[Array, " kinds"]
    health: Float[Array, " kinds"]  # at birth
    solid: Bool[Array, " kinds"]  # stops other bodies until it dies
    hangs: Bool[Array, " kinds"]  # is born against the ceiling
    semantic: Int[Array, " kinds"]
    attributes: dict[str, Array]  # each attribute's value at birth, by kind
    clips: Clips  # numbered by clip_of
    # For each kind that is capped on purpose, its number and how many of it there can be
    caps: tuple[tuple[int, int], ...] = struct.field(pytree_node=False, default=())
    # The pools that jaxworld 0.1 gave this world, if they were smaller
    earlier_pool_ends: tuple[int, ...] = struct.field(pytree_node=False, default=())

    tunable = ("radius", "height", "health")

    def index(self, name: str) -> int:
        """The number that `entities.kind` holds for a kind."""
        return self.names.index(match_name(name, self.names, "kind"))

    def is_capped(self, kind: Any) -> Bool[Array, "*n"]:
        return functools.reduce(operator.or_, (kind == capped for capped, _ in self.caps), jnp.zeros_like(kind, bool))

    def slots(self, pool: int) -> range:
        return range(self.pool_ends[pool - 1] if pool else 0, self.pool_ends[pool])
