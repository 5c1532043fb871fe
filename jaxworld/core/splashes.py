"""Splashes: the blood and the puffs of smoke that bullets leave. They are only pictures, so they take no entity slots.

A world that has them keeps the latest few in a ring, in `state.memory`. Where one is, and how it looks, follows from
the tick, so a splash costs nothing after the shot.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Kinds
from jaxworld.core.state import State
from jaxworld.ops.indexing import take

MEMORY_KEY = "splashes"  # the name of the stage that holds them
BLOOD_KIND = "blood"
PUFF_KIND = "bullet_puff"

_RING_SIZE = 24
_LONG_AGO = -(2**24)  # a tick
_BLOOD_SPEED = 2.0  # units per tick upwards, against gravity
_PUFF_SPEED = 1.0


class Splashes(struct.PyTreeNode):
    """The ring. A new splash replaces the oldest."""

    position: Float[Array, "ring 3"]  # where it began
    floor: Float[Array, " ring"]
    cell: Int[Array, " ring"]
    is_blood: Bool[Array, " ring"]
    tick: Int[Array, " ring"]  # at which it began
    skipped: Int[Array, " ring"]  # ticks at the start of its clip that it leaves out
    count: Int[Array, ""]  # of all splashes so far

    @classmethod
    def empty(cls) -> "Splashes":
        """Returns a ring without splashes."""
        zeros = jnp.zeros(_RING_SIZE, jnp.int32)
        position = jnp.zeros((_RING_SIZE, 3))
        return cls(position, position[:, 0], zeros, zeros > 0, zeros + _LONG_AGO, zeros, jnp.int32(0))

    def add(self, exists: Bool[Array, ""], **fields: Array) -> "Splashes":
        """Adds a splash, given all its fields, if `exists` is set."""
        index = jnp.where(exists, self.count % _RING_SIZE, _RING_SIZE)
        rows = {name: getattr(self, name).at[index].set(value, mode="drop") for name, value in fields.items()}
        return self.replace(count=self.count + exists, **rows)


def with_splashes_as_entities(kinds: Kinds, state: State) -> State:
    """Appends the splashes to the entities, so that a renderer draws them like any other. Their id is 0."""
    splashes = jax.lax.stop_gradient(state.memory.get(MEMORY_KEY))
    if not isinstance(splashes, Splashes):
        return state
    kind = jnp.where(splashes.is_blood, kinds.index(BLOOD_KIND), kinds.index(PUFF_KIND)).astype(jnp.int32)
    age = state.tick - splashes.tick
    is_shown = age + splashes.skipped <= kinds.clip_length(kind, 0)
    ticks = jnp.where(is_shown, age, 0).astype(float)
    rise = jnp.where(splashes.is_blood, ticks * (_BLOOD_SPEED - (ticks - 1) / 2), ticks * _PUFF_SPEED)
    z = jnp.maximum(splashes.position[:, 2] + rise, splashes.floor)

    entities = state.entities
    rows = jax.tree.map(lambda field: jnp.zeros((_RING_SIZE, *field.shape[1:]), field.dtype), entities).replace(
        kind=kind,
        active=is_shown,
        position=splashes.position.at[:, 2].set(z),
        since=splashes.tick - splashes.skipped,
        cell=splashes.cell,
        floor=splashes.floor,
        attributes={
            name: take(kinds.attributes[name], kind) if len(values) == len(entities.id) else values[:0]
            for name, values in entities.attributes.items()
        },
    )
    return state.replace(entities=jax.tree.map(lambda old, new: jnp.concatenate([old, new]), entities, rows))
