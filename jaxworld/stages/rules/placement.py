"""Finds room for bodies, one after another: at given points, at tagged places or anywhere in the level."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxworld.backend import by_platform
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.protocols import STOPS_MONSTERS, STOPS_PLAYERS, Body, Footing
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.bits import nth_true
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import any_in_batch, tree_where
from jaxworld.ops.random import HashRng
from jaxworld.stages.collision import Boxes
from jaxworld.stages.rules.scope import Scope

MAX_TRIES = 256  # random spots for one body
_CHOOSY_TRIES = 32  # after these, a random spot need only be free of what is solid
_BODIES_AT_ONCE = 16  # on an accelerator
_TRIES_AT_ONCE = 16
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


class _Attempt(NamedTuple):
    landing: Landings  # of one body
    done: Bool[Array, ""]  # it has found room, or has no tries left
    untried: Bool[Array, " places"]


def find_room(scope: Scope, arrivals: Arrivals, tags: str, site: str, choosy: bool) -> Landings:
    """A `choosy` body also keeps off things that are not solid, where it can."""
    places, real = scope.places(tags) if tags else (jnp.zeros((1, 3)), jnp.ones(1, bool))
    search = _Search(scope.world, scope.state, scope.dice.fork(site), arrivals, places, real, bool(tags), choosy)
    landings, pose = by_platform(search, cpu=_Search.in_turn, accelerator=_Search.at_once), arrivals.pose
    if "x" in pose:
        landings = landings._replace(position=jnp.stack([pose["x"], pose["y"], landings.position[:, 2]], axis=1))
    return landings._replace(yaw=jnp.radians(pose["angle"])) if "angle" in pose else landings


class _Search(struct.PyTreeNode):
    world: World
    state: State
    dice: HashRng
    arrivals: Arrivals
    places: Float[Array, "places 3"]  # x, y and yaw
    real: Bool[Array, " places"]
    is_tagged: bool = struct.field(pytree_node=False)
    choosy: bool = struct.field(pytree_node=False)

    def in_turn(self) -> Landings:
        return lax.while_loop(lambda progress: any_in_batch(progress.waiting), self._one_try, self._start()).landings

    def at_once(self) -> Landings:
        return lax.while_loop(lambda progress: any_in_batch(progress.waiting), self._many_tries, self._start()).landings

    def _start(self) -> _Progress:
        wanted = self.arrivals.wanted
        no, zeros = jnp.zeros(wanted.shape, bool), jnp.zeros(wanted.shape)
        footing = Footing(jnp.zeros(wanted.shape, jnp.int32), zeros, zeros, zeros, no)
        return _Progress(Landings(no, jnp.zeros((len(no), 3)), zeros, footing), wanted, jnp.int32(0), self.real)

    def _one_try(self, progress: _Progress) -> _Progress:
        """The next try of the first body that is waiting."""
        order = jnp.arange(len(progress.waiting), dtype=jnp.int32)
        index = jnp.min(jnp.where(progress.waiting, order, len(order) - 1))
        landing, done, untried = self._attempt(progress.landings, index, progress.tries, progress.untried)
        current, fits = progress.waiting & (order == index), landing.found
        landing = jax.tree.map(lambda new, old: jnp.broadcast_to(new, old.shape), landing, progress.landings)
        return _Progress(
            tree_where(current & fits, landing, progress.landings),
            progress.waiting & ~(current & done),
            jnp.where(done, 0, progress.tries + 1),
            jnp.where(done, self.real, untried),
        )

    def _many_tries(self, progress: _Progress) -> _Progress:
        """Several tries of several bodies side by side, with the result that `_one_try` would come to.

        Bodies are settled in order, up to the first that needs more tries or lands beside one settled in this turn.
        """
        order = jnp.arange(min(len(progress.waiting), _BODIES_AT_ONCE), dtype=jnp.int32)
        tries = jnp.arange(1 if self.is_tagged or "x" in self.arrivals.pose else _TRIES_AT_ONCE, dtype=jnp.int32)
        indices, exists = nth_true(progress.waiting, order)

        def first_done(index: Int[Array, ""], is_first: Bool[Array, ""]) -> _Attempt:
            tried, untried = tree_where(is_first, (progress.tries, progress.untried), (jnp.int32(0), self.real))
            attempts = jax.vmap(lambda more: self._attempt(progress.landings, index, tried + more, untried))(tries)
            chosen = jnp.min(jnp.where(attempts.done, tries, len(tries) - 1))
            return jax.tree.map(lambda column: take(column, chosen), attempts)

        landings, done, untried = jax.vmap(first_done)(indices, order == 0)
        landed = self._boxes(landings, take(self.arrivals.kind, indices))
        beside = jax.vmap(landed.beside)(landings.position, landed.radius)
        is_crowded = jnp.any(beside & (order[None] < order[:, None]), axis=1)
        settled = jnp.min(jnp.where(exists & done & ~is_crowded, len(order), order))

        rank = jnp.cumsum(progress.waiting, dtype=jnp.int32) - 1
        is_settled = progress.waiting & (rank < settled)
        landings = jax.tree.map(lambda column: take(column, jnp.clip(rank, 0, len(order) - 1)), landings)
        return _Progress(
            tree_where(is_settled & landings.found, landings, progress.landings),
            progress.waiting & ~is_settled,
            jnp.where(done[0], 0, progress.tries + len(tries)),
            jnp.where(done[0], self.real, untried[0]),
        )

    def _attempt(
        self, landings: Landings, index: Int[Array, ""], tries: Int[Array, ""], untried: Bool[Array, " places"]
    ) -> _Attempt:
        kinds, terrain, ground = self.world.kinds, self.world.terrain, self.state.terrain
        _, kind, slot, pose = jax.tree.map(lambda column: take(column, index), self.arrivals)
        stopped_by = jnp.where(take(jnp.array(kinds.pools), kind) == Pool.ACTORS, STOPS_MONSTERS, STOPS_PLAYERS)
        body = Body(take(kinds.radius, kind), take(kinds.height, kind), stopped_by=stopped_by)
        boxes, solid = self._others(landings, slot)
        dice = self.dice.fork(index).fork(tries)

        yaw = jnp.zeros(())
        if "x" in pose:
            xy, last = jnp.stack([pose["x"], pose["y"]]), jnp.array(True)
        elif self.is_tagged:
            place = self._emptiest(boxes, solid, body, untried, dice)
            untried &= jnp.arange(len(untried)) != place
            xy, yaw, last = take(self.places, place)[:2], take(self.places, place)[2], ~jnp.any(untried)
        else:
            low, high = terrain.bounds(ground)
            xy = low + (high - low) * dice.uniform("spot", (2,))
            last = tries + 1 >= MAX_TRIES

        position = jnp.append(xy, pose.get("z", terrain.surface(ground, xy)))
        footing = terrain.nearby(ground, position).footing(position, body)
        highest = footing.ceiling - body.height
        z = pose.get("z", jnp.where(take(kinds.hangs, kind), highest, footing.floor))
        position = position.at[2].set(jnp.clip(z, footing.floor, highest))
        touched = boxes.touched(position, body)
        if "x" in pose or self.is_tagged:
            blocked = take(kinds.solid, kind) & jnp.any(touched & solid)
        else:
            avoided = solid | (self.choosy & (tries < _CHOOSY_TRIES))
            blocked = jnp.any(touched & avoided) | (footing.floor - footing.drop > _UNEVEN)
        fits = footing.clear & (footing.floor <= highest) & ~blocked
        return _Attempt(Landings(fits, position, yaw, footing), fits | last, untried)

    def _boxes(self, landings: Landings, kind: Int[Array, " n"]) -> Boxes:
        kinds = self.world.kinds
        x, y, z = landings.position.T
        return Boxes(x, y, z, z + take(kinds.height, kind), take(kinds.radius, kind), landings.found)

    def _others(self, landings: Landings, slot: Int[Array, ""]) -> tuple[Boxes, Bool[Array, " boxes"]]:
        """What is there and what has just landed, and which of these are solid."""
        kinds, kind = self.world.kinds, self.arrivals.kind
        entities = self.state.entities if self.choosy else self.state.entities.head(kinds.pool_ends[Pool.OBSTACLES])
        there = Boxes.of(kinds, entities, entities.active).without(slot)
        landed = self._boxes(landings, kind)
        solid = take(kinds.solid, entities.kind) & (entities.activity < Activity.DEATH)
        return jax.tree.map(jnp.append, (there, solid), (landed, take(kinds.solid, kind)))

    def _emptiest(
        self,
        boxes: Boxes,
        solid: Bool[Array, " boxes"],
        body: Body,
        untried: Bool[Array, " places"],
        dice: HashRng,
    ) -> Int[Array, ""]:
        """A random one of the untried places with the least in them."""
        beside = jax.vmap(lambda place: boxes.beside(place, body.radius))(self.places)
        crowd = jnp.sum(beside * jnp.where(solid, _SOLID_WEIGHT, int(self.choosy))[None], axis=1, dtype=jnp.int32)
        best = untried & (crowd == jnp.min(jnp.where(untried, crowd, jnp.iinfo(jnp.int32).max)))
        return jnp.argmax(jnp.where(best, dice.uniform("place", best.shape), -1.0))
