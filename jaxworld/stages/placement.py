"""Finds room for bodies: at given points, at tagged places, or anywhere in the level by rejection sampling.

Bodies are placed in order, and each keeps clear of those before it. A CPU makes one try at a time, and an accelerator
makes many side by side, with the same result.
"""

from collections.abc import Callable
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

MAX_TRIES = 256  # random points for one body
_STRICT_TRIES = 32  # after these, a random point need only be free of solid bodies
_PARALLEL_BODIES = 16  # on an accelerator
_PARALLEL_TRIES = 16  # for each of those
_MAX_LEDGE = 24.0  # world units: the highest ledge that a body at a random point may straddle
_SOLID_WEIGHT = 2**14  # more than there are slots, so a place with only items in it comes before one with a solid body


class PlacementRequests(NamedTuple):
    """The bodies to place."""

    wanted: Bool[Array, " n"]  # the other rows are padding
    kind: Int[Array, " n"]
    slot: Int[Array, " n"]  # where each is now, or -1 for one that is being spawned
    pose: dict[str, Float[Array, " n"]]  # whichever are given of x, y and z (world units) and angle (degrees)


class PlacementResults(NamedTuple):
    """Where the bodies go."""

    found: Bool[Array, " n"]  # whether there was room
    position: Float[Array, "n 3"]  # of the feet, in world units
    yaw: Float[Array, " n"]  # radians: as requested, or else the tagged place's, or else 0
    footing: Footing


class _SearchState(NamedTuple):
    results: PlacementResults
    pending: Bool[Array, " n"]  # the bodies that are still to be placed
    tries: Int[Array, ""]  # made so far by the first pending body
    untried: Bool[Array, " places"]  # the tagged places that this body has yet to try


class _Attempt(NamedTuple):
    result: PlacementResults  # of one body
    done: Bool[Array, ""]  # it has found room, or has no tries left
    untried: Bool[Array, " places"]


def find_room(
    world: World,
    state: State,
    rng: HashRng,
    requests: PlacementRequests,
    prefer_empty: bool,
    tagged: tuple[Float[Array, "places 3"], Bool[Array, " places"]] | None = None,
) -> PlacementResults:
    """Finds a place for each requested body.

    Args:
        world: The world.
        state: The state, whose entities are in the way.
        rng: For the choice of places.
        requests: The bodies. If they have an x and a y, only that point is tried.
        prefer_empty: Whether to keep off entities that are not solid too, where that is possible.
        tagged: The poses of the places to choose from, and which of those rows are not padding.
    """
    places, is_place = tagged or (jnp.zeros((1, 3)), jnp.ones(1, bool))
    search = _Search(world, state, rng, requests, places, is_place, tagged is not None, prefer_empty)
    results = by_platform(search, cpu=_Search.run_sequentially, accelerator=_Search.run_in_parallel)

    # The search has no gradient, so what was requested is put back with its own.
    pose = requests.pose
    if "x" in pose:
        results = results._replace(position=jnp.stack([pose["x"], pose["y"], results.position[:, 2]], axis=1))
    if "angle" in pose:
        results = results._replace(yaw=jnp.radians(pose["angle"]))
    return results


class _Search(struct.PyTreeNode):
    """The inputs of one call of `find_room`, and its loop in both forms."""

    world: World
    state: State
    rng: HashRng
    requests: PlacementRequests
    places: Float[Array, "places 3"]  # x and y in world units, and yaw in radians
    is_place: Bool[Array, " places"]  # the other rows are padding
    is_tagged: bool = struct.field(pytree_node=False)
    prefer_empty: bool = struct.field(pytree_node=False)

    def run_sequentially(self) -> PlacementResults:
        return self._run(self._sequential_step)

    def run_in_parallel(self) -> PlacementResults:
        return self._run(self._parallel_step)

    def _run(self, step: Callable[[_SearchState], _SearchState]) -> PlacementResults:
        wanted = self.requests.wanted
        false = jnp.zeros(wanted.shape, bool)
        zeros = jnp.zeros(wanted.shape)
        footing = Footing(jnp.zeros(wanted.shape, jnp.int32), zeros, zeros, zeros, false)
        results = PlacementResults(false, jnp.zeros((len(wanted), 3)), zeros, footing)
        initial = _SearchState(results, wanted, jnp.int32(0), self.is_place)
        return lax.while_loop(lambda search: any_in_batch(search.pending), step, initial).results

    def _sequential_step(self, search: _SearchState) -> _SearchState:
        """Makes the next try of the first pending body."""
        indices = jnp.arange(len(search.pending), dtype=jnp.int32)
        index = jnp.min(jnp.where(search.pending, indices, len(indices) - 1))
        result, done, untried = self._attempt(search.results, index, search.tries, search.untried)
        is_current = search.pending & (indices == index)
        broadcast = jax.tree.map(lambda new, old: jnp.broadcast_to(new, old.shape), result, search.results)
        return _SearchState(
            results=tree_where(is_current & result.found, broadcast, search.results),
            pending=search.pending & ~(is_current & done),
            tries=jnp.where(done, 0, search.tries + 1),
            untried=jnp.where(done, self.is_place, untried),
        )

    def _parallel_step(self, search: _SearchState) -> _SearchState:
        """Makes several tries of several bodies side by side, with the result that `_sequential_step` would reach.

        Bodies are accepted in order, up to the first that needs more tries or lands beside an earlier one of this step.
        """
        lanes = jnp.arange(min(len(search.pending), _PARALLEL_BODIES), dtype=jnp.int32)
        is_random = not self.is_tagged and "x" not in self.requests.pose
        try_offsets = jnp.arange(_PARALLEL_TRIES if is_random else 1, dtype=jnp.int32)
        indices, exists = nth_true(search.pending, lanes)

        def first_finished_attempt(index: Int[Array, ""], is_first: Bool[Array, ""]) -> _Attempt:
            # Only the first pending body can have made tries in an earlier step.
            tries, untried = tree_where(is_first, (search.tries, search.untried), (jnp.int32(0), self.is_place))
            attempts = jax.vmap(lambda more: self._attempt(search.results, index, tries + more, untried))(try_offsets)
            first = jnp.min(jnp.where(attempts.done, try_offsets, len(try_offsets) - 1))
            return jax.tree.map(lambda column: take(column, first), attempts)

        results, done, untried = jax.vmap(first_finished_attempt)(indices, lanes == 0)
        boxes = self._result_boxes(results, take(self.requests.kind, indices))
        is_beside = jax.vmap(boxes.overlaps_xy)(results.position, boxes.radius)
        conflicts = jnp.any(is_beside & (lanes[None] < lanes[:, None]), axis=1)
        accepted_count = jnp.min(jnp.where(exists & done & ~conflicts, len(lanes), lanes))

        lane = jnp.cumsum(search.pending, dtype=jnp.int32) - 1
        is_accepted = search.pending & (lane < accepted_count)
        results = jax.tree.map(lambda column: take(column, jnp.clip(lane, 0, len(lanes) - 1)), results)
        return _SearchState(
            results=tree_where(is_accepted & results.found, results, search.results),
            pending=search.pending & ~is_accepted,
            tries=jnp.where(done[0], 0, search.tries + len(try_offsets)),
            untried=jnp.where(done[0], self.is_place, untried[0]),
        )

    def _attempt(
        self, placed: PlacementResults, index: Int[Array, ""], tries: Int[Array, ""], untried: Bool[Array, " places"]
    ) -> _Attempt:
        """Makes one try for the body at `index`, which has made `tries` before."""
        kinds = self.world.kinds
        terrain = self.world.terrain
        ground = self.state.terrain
        _, kind, slot, pose = jax.tree.map(lambda column: take(column, index), self.requests)
        stopped_by = jnp.where(take(jnp.array(kinds.pools), kind) == Pool.ACTORS, STOPS_MONSTERS, STOPS_PLAYERS)
        body = Body(take(kinds.radius, kind), take(kinds.height, kind), stopped_by=stopped_by)
        boxes, is_solid = self._obstacles(placed, slot)
        rng = self.rng.fold_in(index).fold_in(tries)

        # Choose a point on the map.
        yaw = jnp.zeros(())
        if "x" in pose:
            xy = jnp.stack([pose["x"], pose["y"]])
            is_last_try = jnp.array(True)
        elif self.is_tagged:
            place = self._choose_emptiest_place(boxes, is_solid, body, untried, rng)
            untried &= jnp.arange(len(untried)) != place
            place_pose = take(self.places, place)
            xy = place_pose[:2]
            yaw = place_pose[2]
            is_last_try = ~jnp.any(untried)
        else:
            low, high = terrain.bounds(ground)
            xy = low + (high - low) * rng.uniform("spot", (2,))
            is_last_try = tries + 1 >= MAX_TRIES

        # Choose a height between the floor and the ceiling there.
        position = jnp.append(xy, pose.get("z", terrain.surface(ground, xy)))
        footing = terrain.nearby(ground, position).footing(position, body)
        max_z = footing.ceiling - body.height
        z = pose.get("z", jnp.where(take(kinds.hangs, kind), max_z, footing.floor))
        position = position.at[2].set(jnp.clip(z, footing.floor, max_z))

        # Test whether the body fits.
        touched = boxes.overlaps(position, body)
        if "x" in pose or self.is_tagged:
            is_blocked = take(kinds.solid, kind) & jnp.any(touched & is_solid)
        else:
            is_avoided = is_solid | (self.prefer_empty & (tries < _STRICT_TRIES))
            is_blocked = jnp.any(touched & is_avoided) | (footing.floor - footing.drop > _MAX_LEDGE)
        fits = footing.clear & (footing.floor <= max_z) & ~is_blocked
        return _Attempt(PlacementResults(fits, position, yaw, footing), fits | is_last_try, untried)

    def _result_boxes(self, results: PlacementResults, kind: Int[Array, " n"]) -> Boxes:
        kinds = self.world.kinds
        x, y, z = results.position.T
        return Boxes(x, y, z, z + take(kinds.height, kind), take(kinds.radius, kind), results.found)

    def _obstacles(self, placed: PlacementResults, slot: Int[Array, ""]) -> tuple[Boxes, Bool[Array, " boxes"]]:
        """Returns the boxes of the entities other than `slot` and of the bodies placed so far, and which are solid."""
        kinds = self.world.kinds
        entities = self.state.entities
        if not self.prefer_empty:
            entities = entities.head(kinds.pool_ends[Pool.OBSTACLES])  # the later pools hold nothing solid
        entity_boxes = Boxes.from_entities(kinds, entities, entities.active).without(slot)
        placed_boxes = self._result_boxes(placed, self.requests.kind)
        is_entity_solid = take(kinds.solid, entities.kind) & (entities.activity < Activity.DEATH)
        is_placed_solid = take(kinds.solid, self.requests.kind)
        return jax.tree.map(jnp.append, (entity_boxes, is_entity_solid), (placed_boxes, is_placed_solid))

    def _choose_emptiest_place(
        self, boxes: Boxes, is_solid: Bool[Array, " boxes"], body: Body, untried: Bool[Array, " places"], rng: HashRng
    ) -> Int[Array, ""]:
        """Returns the untried place with the fewest entities at it. Ties are broken at random."""
        is_beside = jax.vmap(lambda place: boxes.overlaps_xy(place, body.radius))(self.places)
        weight = jnp.where(is_solid, _SOLID_WEIGHT, int(self.prefer_empty))
        occupancy = jnp.sum(is_beside * weight[None], axis=1, dtype=jnp.int32)
        is_emptiest = untried & (occupancy == jnp.min(jnp.where(untried, occupancy, jnp.iinfo(jnp.int32).max)))
        return jnp.argmax(jnp.where(is_emptiest, rng.uniform("place", is_emptiest.shape), -1.0))
