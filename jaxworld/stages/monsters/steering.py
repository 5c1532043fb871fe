"""How monsters find their way: greedily along the eight compass directions, with some randomness, as in Doom."""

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
from jaxworld.stages.collision import Boxes, body_height

HEADINGS = 8  # heading h points h eighths of a turn counter-clockwise from +x
NO_HEADING = HEADINGS
COMPASS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(HEADINGS) * np.pi / 4]).round(12)
MONSTER_STEP_HEIGHT = 24.0  # units

EAST, _NORTH_EAST, _NORTH, _NORTH_WEST, _WEST, _SOUTH_WEST, _SOUTH, _SOUTH_EAST = range(HEADINGS)
_DEAD_ZONE = 10.0  # units along an axis within which a monster stops closing in along it
_Y_FIRST_PROBABILITY = 55 / 256  # of trying the y axis first even if the target is farther along x
_FLOATING_STEP_HEIGHT = 1e6  # no ledge stops what floats
_BLOCKED_RANK = 31


class HeadingPreference(NamedTuple):
    """What decides the order in which a monster tries the headings."""

    heading: Int[Array, "*n"]  # the current one
    kept: Int[Array, "*n"]  # the heading that it stays on if that is free, or NO_HEADING
    dx: Float[Array, "*n"]  # units to its target
    dy: Float[Array, "*n"]
    prefers_y: Bool[Array, "*n"]  # it tries the y axis before the x axis, whichever is farther
    clockwise: Bool[Array, "*n"]  # the order in which it tries the headings that do not lead to the target

    @classmethod
    def sample(
        cls, rng: HashRng, heading: Int[Array, " n"], kept: Int[Array, " n"], to_target: Float[Array, "n 2"]
    ) -> "HeadingPreference":
        """Draws the random choices of each monster."""
        prefers_y = rng.uniform("axis", heading.shape) < _Y_FIRST_PROBABILITY
        clockwise = rng.uniform("sweep", heading.shape) >= 0.5
        return cls(heading, kept, to_target[:, 0], to_target[:, 1], prefers_y, clockwise)

    def at_slot(self, slot: Int[Array, ""]) -> "HeadingPreference":
        """Returns the preference of one monster."""
        return HeadingPreference(*(take(field, slot) for field in self))

    def ranks(self) -> Int[Array, "8"]:
        """Ranks the headings of one monster, from 0 for the best.

        The diagonal to the target comes first, then its two axes, the current heading and the rest. Turning around
        comes last.
        """
        dx = self.dx
        dy = self.dy
        along_x = jnp.where(jnp.abs(dx) > _DEAD_ZONE, jnp.where(dx > 0, EAST, _WEST), -1)
        along_y = jnp.where(jnp.abs(dy) > _DEAD_ZONE, jnp.where(dy > 0, _NORTH, _SOUTH), -1)
        diagonal = jnp.where(
            dy > 0, jnp.where(dx > 0, _NORTH_EAST, _NORTH_WEST), jnp.where(dx > 0, _SOUTH_EAST, _SOUTH_WEST)
        )
        y_first = self.prefers_y | (jnp.abs(dy) > jnp.abs(dx))

        headings = jnp.arange(HEADINGS)
        rank = 4 + jnp.where(self.clockwise, HEADINGS - 1 - headings, headings)
        rank = jnp.where(headings == self.heading, 3, rank)
        rank = jnp.where(headings == along_y, 2 - y_first, rank)
        rank = jnp.where(headings == along_x, 1 + y_first, rank)
        rank = jnp.where((headings == diagonal) & (along_x >= 0) & (along_y >= 0), 0, rank)
        turns_around = (self.heading < NO_HEADING) & (headings == (self.heading + 4) % HEADINGS)
        return jnp.where(turns_around, 4 + HEADINGS, rank)

    def choose(self, is_free: Bool[Array, "8"]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Returns the kept heading if it is free, else the best free one or NO_HEADING; and whether it is new."""
        headings = jnp.arange(HEADINGS, dtype=jnp.int32)
        ranks = jnp.where(is_free, jnp.where(headings == self.kept, 0, self.ranks() + 1), _BLOCKED_RANK)
        # One integer minimum stands in for an argmin, with the heading in the four low bits.
        best = jnp.min(ranks * 16 + headings)
        best_rank = best >> 4
        return jnp.where(best_rank == _BLOCKED_RANK, NO_HEADING, best & 15).astype(jnp.int32), best_rank > 0


class Steps(NamedTuple):
    """Where each monster can go in this tick."""

    heading: Int[Array, " n"]  # NO_HEADING if all are blocked
    is_new_heading: Bool[Array, " n"]
    slides: Bool[Array, " n"]  # nothing blocks its momentum
    cell: Int[Array, " n"]
    floor: Float[Array, " n"]
    ceiling: Float[Array, " n"]  # valid only for those that move


def find_turns(turning: Bool[Array, " n"], preference: HeadingPreference) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """Chooses headings for monsters that never leave their places, and so are never blocked."""

    def choose(slot: Int[Array, ""]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        return preference.at_slot(slot).choose(jnp.ones(HEADINGS, bool))

    return search_where(turning, choose, (preference.kept, turning))


def find_steps(
    world: World,
    state: State,
    moving: Bool[Array, " n"],
    stride: Float[Array, " n"],
    momentum: Float[Array, "n 2"],
    floats: Bool[Array, " n"],
    preference: HeadingPreference,
) -> Steps:
    """Finds a free step for each moving entity among the first `n` slots. The others cost nothing on a CPU."""
    entities = state.entities
    solids = Boxes.solid(world.kinds, entities)

    def find_step(slot: Int[Array, ""]) -> Steps:
        position = take(entities.position, slot)
        kind = take(entities.kind, slot)
        step_height = jnp.where(take(floats, slot), _FLOATING_STEP_HEIGHT, MONSTER_STEP_HEIGHT)
        body = Body(
            take(world.kinds.radius, kind), body_height(world.kinds, entities, slot), step_height, STOPS_MONSTERS
        )
        # What floats gets through any opening that is tall enough, at whatever height.
        feet = jnp.where(take(floats, slot), take(entities.floor, slot), position[2])
        walls = world.terrain.nearby(state.terrain, position)
        others = solids.without(slot)
        squared_distances = (others.x - position[0]) ** 2 + (others.y - position[1]) ** 2

        def fits(xy: Float[Array, "2"], max_drop: Array | None) -> Bool[Array, ""]:
            # All monsters move at once, so two may come to overlap. They can then part, but not come closer.
            comes_closer = (others.x - xy[0]) ** 2 + (others.y - xy[1]) ** 2 < squared_distances
            hits_wall = walls.blocks(jnp.append(xy, feet), body._replace(drop=max_drop))
            hits_body = jnp.any(others.overlaps(jnp.append(xy, position[2]), body._replace(step=0.0)) & comes_closer)
            return ~hits_wall & ~hits_body

        # Momentum comes first. Unlike a stride, it can carry a monster off a ledge.
        slide = take(momentum, slot)
        slides = update_if(jnp.any(slide != 0), lambda _: fits(position[:2] + slide, None), jnp.array(True))
        start = position[:2] + slides * slide

        # Most strides keep their heading, so the other headings are tried only if that one is blocked.
        candidates = start[None] + take(stride, slot) * COMPASS
        slot_preference = preference.at_slot(slot)
        kept = slot_preference.kept
        keeps_heading = (kept < NO_HEADING) & fits(take(candidates, kept % HEADINGS), step_height)
        heading, is_new_heading = update_if(
            ~keeps_heading,
            lambda _: slot_preference.choose(jax.vmap(fits, (0, None))(candidates, step_height)),
            (kept, jnp.array(False)),
        )
        end = jnp.where(heading < NO_HEADING, take(candidates, heading % HEADINGS), start)
        footing = walls.footing(jnp.append(end, feet), body)
        return Steps(heading, is_new_heading, slides, footing.cell, footing.floor, footing.ceiling)

    actors = entities.head(len(moving))
    at_rest = Steps(preference.kept, moving, moving, actors.cell, actors.floor, actors.floor)
    return search_where(moving, find_step, at_rest)
