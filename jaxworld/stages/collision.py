"""Geometric queries between entities: overlap of their bounding boxes, and line of sight."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.attributes import HEIGHT
from jaxworld.core.kinds import Activity, Kinds, Pool
from jaxworld.core.protocols import STOPS_SIGHT, UP, Body
from jaxworld.core.state import Entities, State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.searching import search_where

_NO_SUPPORT = -1e9  # a height below every floor
_EYE_FRACTION = 0.75  # of a body's height


def body_height(kinds: Kinds, entities: Entities, slots: Int[Array, "*n"] | slice | int | None = None) -> Array:
    """Returns the heights of some slots, or of all: their property `height` if they have it, else their kinds'."""
    if HEIGHT.is_in(entities):
        return HEIGHT.read(entities) if slots is None else take(HEIGHT.read(entities), slots)
    return take(kinds.height, entities.kind if slots is None else take(entities.kind, slots))


class Boxes(NamedTuple):
    """The axis-aligned bounding boxes of some entity slots, in world units."""

    x: Float[Array, " boxes"]
    y: Float[Array, " boxes"]
    bottom: Float[Array, " boxes"]
    top: Float[Array, " boxes"]
    radius: Float[Array, " boxes"]
    present: Bool[Array, " boxes"]  # the queries ignore the other boxes

    @classmethod
    def from_entities(cls, kinds: Kinds, entities: Entities, present: Bool[Array, " boxes"]) -> "Boxes":
        """Returns the boxes of `entities`."""
        x, y, z = entities.position.T
        return cls(x, y, z, z + body_height(kinds, entities), take(kinds.radius, entities.kind), present)

    @classmethod
    def solid(cls, kinds: Kinds, entities: Entities) -> "Boxes":
        """Returns the boxes that block movement: those of solid entities that are not dead."""
        entities = entities.head(kinds.pool_ends[Pool.OBSTACLES])
        blocks = entities.active & take(kinds.solid, entities.kind) & (entities.activity < Activity.DEATH)
        return cls.from_entities(kinds, entities, blocks)

    def without(self, slot: Int[Array, ""]) -> "Boxes":
        """Returns the boxes with one slot ignored."""
        return self._replace(present=self.present & (jnp.arange(len(self.x)) != slot))

    def overlaps_xy(self, position: Float[Array, "3"], radius: Float[Array, ""]) -> Bool[Array, " boxes"]:
        """Returns which boxes overlap a square when seen from above, at any height."""
        distance = jnp.maximum(jnp.abs(self.x - position[0]), jnp.abs(self.y - position[1]))
        return self.present & (distance < self.radius + radius)

    def overlaps(self, position: Float[Array, "3"], body: Body) -> Bool[Array, " boxes"]:
        """Returns which boxes a body overlaps and cannot step on to."""
        overlaps_z = (self.top > position[2] + body.step) & (self.bottom < position[2] + body.height)
        return self.overlaps_xy(position, body.radius) & overlaps_z

    def support_height(self, position: Float[Array, "3"], body: Body) -> Float[Array, ""]:
        """Returns the highest top of a box that a body can stand on, or a height below every floor."""
        is_under = self.overlaps_xy(position, body.radius) & (self.top <= position[2] + body.step)
        return jnp.max(jnp.where(is_under, self.top, _NO_SUPPORT))


def has_line_of_sight(
    world: World, state: State, viewer: Int[Array, "*n"], target: Int[Array, "*n"], mask: Bool[Array, "*n"]
) -> Bool[Array, "*n"]:
    """Returns whether the terrain leaves a free line between the eyes of two slots, whichever way they face.

    Only the pairs in `mask` are tested. The others give False and cost nothing on a CPU.
    """
    entities = state.entities
    viewers = viewer.ravel()
    targets = target.ravel()

    def eye_position(slot: Int[Array, ""]) -> Float[Array, "3"]:
        height = body_height(world.kinds, entities, slot)
        return take(entities.position, slot) + _EYE_FRACTION * height * UP

    def is_visible(pair: Int[Array, ""]) -> Bool[Array, ""]:
        slot = take(viewers, pair)
        origin = eye_position(slot)
        ray = eye_position(take(targets, pair)) - origin
        return world.terrain.trace(state.terrain, take(entities.cell, slot), origin, ray, STOPS_SIGHT) >= 1

    return search_where(mask.ravel(), is_visible, jnp.zeros(mask.size, bool)).reshape(mask.shape)
