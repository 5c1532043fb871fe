"""What all entities of one kind have in common, as tables with one row per kind."""

import enum
from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.errors import match_name
from jaxworld.ops.indexing import take


class Activity(enum.IntEnum):
    """What an entity is doing. Each kind has one animation clip per activity. From `DEATH` on, an entity is dead."""

    IDLE = 0
    MOVE = 1
    MELEE = 2
    RANGED = 3
    PAIN = 4
    HEAL = 5  # resurrects a corpse
    RISE = 6  # is being resurrected
    DEATH = 7
    GIB = 8


class Pool(enum.IntEnum):
    """A contiguous range of entity slots. Each kind lives in one pool, so a stage can skip those it cannot affect."""

    PLAYERS = 0
    ACTORS = 1  # whatever else can act or be hurt
    OBSTACLES = 2  # the other solid things
    PROJECTILES = 3
    ITEMS = 4


class Clips(struct.PyTreeNode):
    """Animation clips, concatenated into one table with a row per tick.

    An entity's row follows from the tick at which its clip began, so playing a clip writes nothing to the state.
    """

    start: Int[Array, " clips"]  # the first row
    length: Int[Array, " clips"]  # in rows
    loop: Int[Array, " clips"]  # how many of the last rows repeat for ever

    def row(self, clip: Int[Array, "*n"], elapsed: Int[Array, "*n"]) -> Int[Array, "*n"]:
        """Returns the row that a clip shows `elapsed` ticks after it began."""
        length = take(self.length, clip)
        loop = take(self.loop, clip)
        elapsed = jnp.maximum(elapsed, 0)
        return take(self.start, clip) + jnp.where(elapsed < length, elapsed, length - loop + (elapsed - length) % loop)


def clip_index(kind: Int[Array, "*n"], activity: Int[Array, "*n"] | int) -> Int[Array, "*n"]:
    """Returns the index in `Kinds.clips` of a kind's clip for an activity."""
    return kind * len(Activity) + activity


class Kinds(struct.PyTreeNode):
    """The kinds of entity in a world, and the layout of its entity slots. The player is kind 0."""

    names: tuple[str, ...] = struct.field(pytree_node=False)
    pools: tuple[int, ...] = struct.field(pytree_node=False)  # each kind's Pool
    pool_ends: tuple[int, ...] = struct.field(pytree_node=False)  # for each Pool, the slot after its last
    radius: Float[Array, " kinds"]  # units; half the side of an axis-aligned square
    height: Float[Array, " kinds"]  # units
    health: Float[Array, " kinds"]  # when it spawns
    solid: Bool[Array, " kinds"]  # it blocks other bodies until it dies
    hangs: Bool[Array, " kinds"]  # it spawns against the ceiling
    semantic: Int[Array, " kinds"]  # a Semantic
    attributes: dict[str, Float[Array, " kinds"]]  # each attribute's initial value
    clips: Clips  # indexed by clip_of
    # (kind, limit) for each kind whose population is capped on purpose
    caps: tuple[tuple[int, int], ...] = struct.field(pytree_node=False, default=())
    # The pool_ends that jaxworld 0.1 gave this world, if they were smaller
    earlier_pool_ends: tuple[int, ...] = struct.field(pytree_node=False, default=())
    # For the counters: the monsters that are no kill and the other kinds that are one, and the items that count
    kill_exceptions: tuple[int, ...] = struct.field(pytree_node=False, default=())
    counted_items: tuple[int, ...] = struct.field(pytree_node=False, default=())

    tunable = ("radius", "height", "health")

    def index(self, name: str) -> int:
        """Returns the number that `entities.kind` holds for the named kind."""
        return self.names.index(match_name(name, self.names, "kind"))

    def is_capped(self, kind: Any) -> Bool[Array, "*n"]:
        """Returns whether each kind's population is capped on purpose."""
        is_capped = jnp.zeros_like(kind, bool)
        for capped_kind, _ in self.caps:
            is_capped |= kind == capped_kind
        return is_capped

    def slots(self, pool: int) -> range:
        """Returns the entity slots of a pool."""
        return range(self.pool_ends[pool - 1] if pool else 0, self.pool_ends[pool])

    def clip_length(self, kind: Int[Array, "*n"], activity: Int[Array, "*n"] | int) -> Int[Array, "*n"]:
        """Returns the length in ticks of a kind's clip for an activity."""
        return take(self.clips.length, clip_index(kind, activity))
