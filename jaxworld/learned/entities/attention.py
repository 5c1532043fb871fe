"""The trunk that the networks for entities and for events share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxworld.learned.entities.features import LONGEST_POSE, POSES, Percept
from jaxworld.ops.indexing import take

HEADS = 2


class Lookup(nn.Module):
    """Rows start near 0, so one that training never met says nothing."""

    rows: int
    width: int

    @nn.compact
    def __call__(self, row: Int[Array, "*n"]) -> Float[Array, "*n width"]:
        return take(self.param("table", nn.initializers.normal(0.02), (self.rows, self.width)), row)


class SlotAttention(nn.Module):
    """One entity's percept as a vector. It attends to its neighbours' slots, or to none of them."""

    kinds: int
    width: int
    depth: int

    @nn.compact
    def __call__(self, percept: Percept, extra: Float[Array, " width"]) -> Float[Array, " width"]:
        narrow, rows = self.width // 2, self.kinds + 1
        own = nn.Dense(self.width, name="own")(percept.own) + Lookup(rows, self.width, name="kind")(percept.kind)
        own = nn.relu(own + extra + Lookup(len(POSES) * (LONGEST_POSE + 1), self.width, name="clock")(percept.clock))
        others = nn.Dense(narrow, name="relations")(percept.others)
        others = nn.relu(others + Lookup(rows, narrow, name="other_kind")(jnp.maximum(percept.other_kinds, 0)))
        queries = nn.Dense(HEADS * narrow, name="queries")(own).reshape(HEADS, 1, narrow)
        scores = jnp.sum(queries * others[None], axis=2) * narrow**-0.5
        scores = jnp.where(percept.other_kinds[None] >= 0, scores, -1e4)
        shares = jax.nn.softmax(jnp.pad(scores, ((0, 0), (0, 1))), axis=1)[:, :-1]
        hidden = jnp.concatenate([own, jnp.sum(shares[:, :, None] * others[None], axis=1).ravel()])
        for layer in range(self.depth):
            hidden = own = own + nn.relu(nn.Dense(self.width, name=f"hidden{layer}")(hidden))
        return hidden


class Given(nn.Module):
    """Makes what follows depend on a choice that has just been drawn."""

    choices: int

    @nn.compact
    def __call__(self, hidden: Float[Array, " width"], choice: Int[Array, ""]) -> Float[Array, " width"]:
        return nn.relu(hidden + Lookup(self.choices, len(hidden), name="choice")(choice))
