"""Finds room for bodies, one after another: at given points, at tagged places or anywhere in the level."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.arrays import anywhere, select, take
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, STOPS_PLAYERS, Body, Footing
from jaxworld.rules.bodies import Boxes
from jaxworld.rules.dice import Dice
from jaxworld.rules.language.scope import Scope

MAX_TRIES = 256  # random spots for one body
_CHOOSY_TRIES = 32  # after these, a random spot need only be free of what is solid
_UNEVEN = 24.0  # the highest ledge that a random spot may straddle
_SOLID_WEIGHT = 2**14  # more than there are slots, so a place with only items in it comes before one with a body


class Arrivals(NamedTuple):
    wanted: Bool[Array, " n"]
    kind: Int[Array, " n"]
    slot: Int[Array, " n"]  # where each is now, or -1 for the unborn
    pose: dict[str, Float[Array, " n"]]  # those of x, y, z and angle that are given


class Landings(NamedTuple):
    found: Bool[Array, " n"]
    position: Float[Array, "n 3"]
    yaw: Float[Array, " n"]  # as given, or else the tagged place's, or else 0
    footing: Footing


class _Progress(NamedTuple):
    landings: Landings
    waiting: Bool[Array, " n"]
    tries: Int[Array, ""]  # for the first that is waiting
    untried: Bool[Array, " places"]  # by that one


def find_room(scope: Scope, arrivals: Arrivals, tags: str, site: str, choosy: bool) -> Landings:
    """A `choosy` body also keeps off things that are not solid, where it can."""
    world, state, fixed = lax.stop_gradient((scope.world, scope.state, arrivals))
    fixed_scope = scope.replace(world=world, state=state, marks=lax.stop_gradient(scope.marks))
    landings, pose = _Search(fixed_scope, fixed, tags, site, choosy).run(), arrivals.pose
    if "x" in pose:
        landings = landings._replace(position=jnp.stack([pose["x"], pose["y"], landings.position[:, 2]], axis=1))
    return landings._replace(yaw=jnp.radians(pose["angle"])) if "angle" in pose else landings


class _Search:
    def __init__(self, scope: Scope, arrivals: Arrivals, tags: str, site: str, choosy: bool) -> None:
        self.scope, self.arrivals, self.tags, self.site, self.choosy = scope, arrivals, tags, site, choosy
        self.kinds, entities = scope.world.kinds, scope.state.entities
        self.entities = entities if choosy else entities.head(self.kinds.pool_ends[Pool.OBSTACLES])
        self.places, self.real = scope.places(tags) if tags else (jnp.zeros((1, 3)), jnp.ones(1, bool))

    def run(self) -> Landings:
        wanted = self.arrivals.wanted
        no, zeros = jnp.zeros(wanted.shape, bool), jnp.zeros(wanted.shape)
        footing = Footing(jnp.zeros(wanted.shape, jnp.int32), zeros, zeros, zeros, no)
        first = _Progress(Landings(no, jnp.zeros((len(no), 3)), zeros, footing), wanted, jnp.int32(0), self.real)
        return lax.while_loop(lambda progress: anywhere(progress.waiting), self._attempt, first).landings

    def _attempt(self, progress: _Progress) -> _Progress:
        order, kinds, scope = jnp.arange(len(progress.waiting), dtype=jnp.int32), self.kinds, self.scope
        index = jnp.min(jnp.where(progress.waiting, order, len(order) - 1))
        _, kind, slot, pose = jax.tree.map(lambda column: take(column, index), self.arrivals)
        stopped_by = jnp.where(take(jnp.array(kinds.pools), kind) == Pool.ACTORS, STOPS_MONSTERS, STOPS_PLAYERS)
        body = Body(take(kinds.radius, kind), take(kinds.height, kind), stopped_by=stopped_by)
        boxes, solid = self._others(progress.landings, slot)
        dice = scope.dice.fork(self.site).fork(index).fork(progress.tries)

        untried, yaw = progress.untried, jnp.zeros(())
        if "x" in pose:
            xy, last = jnp.stack([pose["x"], pose["y"]]), jnp.array(True)
        elif self.tags:
            place = self._emptiest(boxes, solid, body, untried, dice)
            untried &= jnp.arange(len(untried)) != place
            xy, yaw, last = take(self.places, place)[:2], take(self.places, place)[2], ~jnp.any(untried)
        else:
            low, high = scope.world.terrain.bounds(scope.state.terrain)
            xy = low + (high - low) * dice.uniform("spot", (2,))
            last = progress.tries + 1 >= MAX_TRIES

        position = jnp.append(xy, pose.get("z", scope.world.terrain.surface(scope.state.terrain, xy)))
        footing = scope.world.terrain.nearby(scope.state.terrain, position).footing(position, body)
        highest = footing.ceiling - body.height
        z = pose.get("z", jnp.where(take(kinds.hangs, kind), highest, footing.floor))
        position = position.at[2].set(jnp.clip(z, footing.floor, highest))
        touched = boxes.touched(position, body)
        if "x" in pose or self.tags:
            blocked = take(kinds.solid, kind) & jnp.any(touched & solid)
        else:
            avoided = solid | (self.choosy & (progress.tries < _CHOOSY_TRIES))
            blocked = jnp.any(touched & avoided) | (footing.floor - footing.drop > _UNEVEN)
        fits = footing.clear & (footing.floor <= highest) & ~blocked

        current, done = progress.waiting & (order == index), fits | last
        landing = jax.tree.map(lambda value: value[None], Landings(fits, position, yaw, footing))
        landing = jax.tree.map(lambda new, old: jnp.broadcast_to(new, old.shape), landing, progress.landings)
        return _Progress(
            select(current & fits, landing, progress.landings),
            progress.waiting & ~(current & done),
            jnp.where(done, 0, progress.tries + 1),
            jnp.where(done, self.real, untried),
        )

    def _others(self, landings: Landings, slot: Int[Array, ""]) -> tuple[Boxes, Bool[Array, " boxes"]]:
        """What is there and what has just landed, and which of these are solid."""
        kinds, entities, kind = self.kinds, self.entities, self.arrivals.kind
        there = Boxes.of(kinds, entities, entities.active).without(slot)
        x, y, z = landings.position.T
        landed = Boxes(x, y, z, z + take(kinds.height, kind), take(kinds.radius, kind), landings.found)
        solid = take(kinds.solid, entities.kind) & (entities.activity < Activity.DEATH)
        return jax.tree.map(jnp.append, (there, solid), (landed, take(kinds.solid, kind)))

    def _emptiest(
        self,
        boxes: Boxes,
        solid: Bool[Array, " boxes"],
        body: Body,
        untried: Bool[Array, " places"],
        dice: Dice,
    ) -> Int[Array, ""]:
        """A random one of the untried places with the least in them."""
        beside = jax.vmap(lambda place: boxes.beside(place, body.radius))(self.places)
        crowd = jnp.sum(beside * jnp.where(solid, _SOLID_WEIGHT, int(self.choosy))[None], axis=1, dtype=jnp.int32)
        best = untried & (crowd == jnp.min(jnp.where(untried, crowd, jnp.iinfo(jnp.int32).max)))
        return jnp.argmax(jnp.where(best, dice.uniform("place", best.shape), -1.0))
