"""How monsters find their way: along the eight points of the compass, greedily, with some chance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.protocols import STOPS_MONSTERS, Body
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import update_if
from jaxworld.ops.random import HashRng
from jaxworld.ops.searching import search_where
from jaxworld.stages.collision import Boxes

HEADINGS = 8  # heading h points h eighths of a turn from +x; HEADINGS itself is no heading
COMPASS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(HEADINGS) * np.pi / 4]).round(12)
_NEAR_ENOUGH = 10.0  # along an axis, to stop closing in along it
_WHIM = 55 / 256  # the chance of trying the other axis first
_STEP, _ANY_LEDGE = 24.0, 1e6
_NEVER = 31


class Leaning(NamedTuple):
    """What decides which way a monster would rather go."""

    heading: Int[Array, "*n"]
    kept: Int[Array, "*n"]  # the heading that it stays on if it can, or HEADINGS
    dx: Float[Array, "*n"]  # to its target
    dy: Float[Array, "*n"]
    whim: Bool[Array, "*n"]  # it tries the other axis first
    clockwise: Bool[Array, "*n"]  # in the order of the rest

    @classmethod
    def draw(cls, dice: HashRng, heading: Int[Array, " n"], kept: Array, to_target: Float[Array, "n 2"]) -> "Leaning":
        whim, sweep = (dice.uniform(site, heading.shape) for site in ("axis", "sweep"))
        return cls(heading, kept, to_target[:, 0], to_target[:, 1], whim < _WHIM, sweep >= 0.5)

    def ranks(self) -> Int[Array, "8"]:
        """The least that is free wins. Turning right round comes last."""
        every, dx, dy, heading = jnp.arange(HEADINGS), self.dx, self.dy, self.heading
        along_x = jnp.where(jnp.abs(dx) > _NEAR_ENOUGH, jnp.where(dx > 0, 0, 4), -1)
        along_y = jnp.where(jnp.abs(dy) > _NEAR_ENOUGH, jnp.where(dy > 0, 2, 6), -1)
        diagonal = jnp.where(dy > 0, jnp.where(dx > 0, 1, 3), jnp.where(dx > 0, 7, 5))
        y_first = self.whim | (jnp.abs(dy) > jnp.abs(dx))
        rank = 4 + jnp.where(self.clockwise, HEADINGS - 1 - every, every)
        rank = jnp.where(every == heading, 3, rank)
        rank = jnp.where(every == along_x, 1 + y_first, jnp.where(every == along_y, 2 - y_first, rank))
        rank = jnp.where((every == diagonal) & (along_x >= 0) & (along_y >= 0), 0, rank)
        return jnp.where((heading < HEADINGS) & (every == (heading + 4) % HEADINGS), 4 + HEADINGS, rank)

    def choose(self, free: Bool[Array, "8"]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """The kept heading if it is free, else the best that is; and whether it was chosen afresh."""
        every = jnp.arange(HEADINGS, dtype=jnp.int32)
        best = jnp.min(jnp.where(free, jnp.where(every == self.kept, 0, self.ranks() + 1), _NEVER) * 16 + every)
        return jnp.where(best >> 4 == _NEVER, HEADINGS, best & 15).astype(jnp.int32), best >> 4 > 0

    def of(self, slot: Int[Array, ""]) -> "Leaning":
        return Leaning(*(take(field, slot) for field in self))


def find_turns(turning: Bool[Array, " n"], leaning: Leaning) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """`choose`, for those that never leave their places."""
    return search_where(
        turning, lambda slot: leaning.of(slot).choose(jnp.ones(HEADINGS, bool)), (leaning.kept, turning)
    )


class Steps(NamedTuple):
    heading: Int[Array, " n"]
    afresh: Bool[Array, " n"]
    slides: Bool[Array, " n"]  # nothing stops its momentum
    cell: Int[Array, " n"]
    floor: Float[Array, " n"]
    ceiling: Float[Array, " n"]  # only of those that move


def find_steps(
    world: World,
    state: State,
    moving: Bool[Array, " n"],
    stride: Float[Array, " n"],
    momentum: Float[Array, "n 2"],
    floats: Bool[Array, " n"],
    leaning: Leaning,
) -> Steps:
    """Where the moving ones among the first slots can go. Those that sleep cost nothing."""
    entities, solids = state.entities, Boxes.solid(world.kinds, state.entities)

    def step(slot: Int[Array, ""]) -> Steps:
        position, kind = take(entities.position, slot), take(entities.kind, slot)
        ledge = jnp.where(take(floats, slot), _ANY_LEDGE, _STEP)
        body = Body(take(world.kinds.radius, kind), take(world.kinds.height, kind), ledge, STOPS_MONSTERS)
        # What floats gets through any opening that is tall enough, wherever that is.
        feet = jnp.where(take(floats, slot), take(entities.floor, slot), position[2])
        walls, others = world.terrain.nearby(state.terrain, position), solids.without(slot)
        apart = (others.x - position[0]) ** 2 + (others.y - position[1]) ** 2

        def fits(xy: Float[Array, "2"], drop: Array | None) -> Bool[Array, ""]:
            # All move at once, so two may come to overlap. They can then part, but not close in.
            nearer = (others.x - xy[0]) ** 2 + (others.y - xy[1]) ** 2 < apart
            place = jnp.append(xy, position[2])
            return ~walls.blocks(jnp.append(xy, feet), body._replace(drop=drop)) & ~jnp.any(
                others.touched(place, body._replace(step=0.0)) & nearer
            )

        own_momentum, own_leaning = take(momentum, slot), leaning.of(slot)
        drifts = jnp.any(own_momentum != 0)
        slides = update_if(drifts, lambda _: fits(position[:2] + own_momentum, None), jnp.array(True))
        start = position[:2] + slides * own_momentum
        places = start[None] + take(stride, slot) * COMPASS
        # Most strides go on the same way, so the other headings are tried only if that one is not free.
        goes_on = (own_leaning.kept < HEADINGS) & fits(take(places, own_leaning.kept % HEADINGS), ledge)
        heading, afresh = update_if(
            ~goes_on,
            lambda _: own_leaning.choose(jax.vmap(fits, (0, None))(places, ledge)),
            (own_leaning.kept, jnp.array(False)),
        )
        end = jnp.where(heading < HEADINGS, take(places, heading % HEADINGS), start)
        footing = walls.footing(jnp.append(end, feet), body)
        return Steps(heading, afresh, slides, footing.cell, footing.floor, footing.ceiling)

    own = entities.head(len(moving))
    still = Steps(leaning.kept, moving, moving, own.cell, own.floor, own.floor)
    return search_where(moving, step, still)
