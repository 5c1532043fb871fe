"""Entities as boxes that get in each other's way.

MERGED: Who can see whom."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Activity, Kinds, Pool
from jaxworld.core.protocols import STOPS_SIGHT, UP, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.searching import search_where

_HUGE = 1e9


class Boxes(NamedTuple):
    x: Float[Array, " boxes"]
    y: Float[Array, " boxes"]
    bottom: Float[Array, " boxes"]
    top: Float[Array, " boxes"]
    radius: Float[Array, " boxes"]
    present: Bool[Array, " boxes"]

    @classmethod
    def of(cls, kinds: Kinds, entities: Entities, present: Bool[Array, " boxes"]) -> "Boxes":
        x, y, z = entities.position.T
        return cls(x, y, z, z + take(kinds.height, entities.kind), take(kinds.radius, entities.kind), present)

    @classmethod
    def solid(cls, kinds: Kinds, entities: Entities) -> "Boxes":
        entities = entities.head(kinds.pool_ends[Pool.OBSTACLES])
        return cls.of(
            kinds, entities, entities.active & take(kinds.solid, entities.kind) & (entities.activity < Activity.DEATH)
        )

    def without(self, slot: Int[Array, ""]) -> "Boxes":
        return self._replace(present=self.present & (jnp.arange(len(self.x)) != slot))

    def beside(self, position: Float[Array, "3"], radius: Float[Array, ""]) -> Bool[Array, " boxes"]:
        """Those whose footprints overlap a square, at any height."""
        return self.present & (
            jnp.maximum(jnp.abs(self.x - position[0]), jnp.abs(self.y - position[1])) < self.radius + radius
        )

    def touched(self, position: Float[Array, "3"], body: Body) -> Bool[Array, " boxes"]:
        """Those that a body overlaps and cannot step on to."""
        level = (self.top > position[2] + body.step) & (self.bottom < position[2] + body.height)
        return self.beside(position, body.radius) & level

    def support(self, position: Float[Array, "3"], body: Body) -> Float[Array, ""]:
        """The highest top that a body can stand on."""
        under = self.beside(position, body.radius) & (self.top <= position[2] + body.step)
        return jnp.max(jnp.where(under, self.top, -_HUGE))


_EYE = 0.75  # of a body's height


def in_sight(
    world: World, state: State, looker: Int[Array, "*n"], target: Int[Array, "*n"], asked: Bool[Array, "*n"]
) -> Bool[Array, "*n"]:
    """Whether the terrain leaves a line free between two slots' eyes, whichever way they face. False unless asked."""
    entities, lookers, targets = state.entities, looker.ravel(), target.ravel()

    def eye(slot: Int[Array, ""]) -> Float[Array, "3"]:
        height = take(world.kinds.height, take(entities.kind, slot))
        return take(entities.position, slot) + _EYE * height * UP

    def look(pair: Int[Array, ""]) -> Bool[Array, ""]:
        one, other = take(lookers, pair), take(targets, pair)
        start = eye(one)
        return world.terrain.trace(state.terrain, take(entities.cell, one), start, eye(other) - start, STOPS_SIGHT) >= 1

    return search_where(asked.ravel(), look, jnp.zeros(asked.size, bool)).reshape(asked.shape)
