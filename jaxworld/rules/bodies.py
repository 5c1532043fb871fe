"""Entities as boxes that get in each other's way."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.arrays import take
from jaxworld.core.kinds import Activity, Kinds, Pool
from jaxworld.core.protocols import Body
from jaxworld.core.state import Entities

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
