"""What monsters go after besides the players: other actors that they hate, and the points of a patrol route.

Both are named by a thing id (TID), which several entities may share. The behaviour stage acts on them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxworld.core.attributes import Attribute, by_name
from jaxworld.core.frame import FAR
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import TICKS_PER_SECOND, Entities, State
from jaxworld.core.world import World
from jaxworld.ops.angles import cos_sin
from jaxworld.ops.indexing import fast_argmin, take
from jaxworld.ops.searching import search_where
from jaxworld.stages.attributes import REACTION_TIME, TARGET, TID
from jaxworld.stages.collision import has_line_of_sight
from jaxworld.stages.context import BuildContext

HATED = Attribute("hated-tid", Pool.ACTORS, "the TID of the actors that it hunts instead of the players, or 0")
HUNTS_PLAYERS = Attribute("hunts-players", Pool.ACTORS, "1 if it looks for players although it hates a TID")
IGNORES_PLAYERS = Attribute("ignores-players", Pool.ACTORS, "1 if it does not turn on a player who hurts it")
HUNTS_UNSEEN = Attribute("hunts-unseen", Pool.ACTORS, "1 if it finds those that it hates without seeing them")
HATE_ATTRIBUTES = (HATED, HUNTS_PLAYERS, IGNORES_PLAYERS, HUNTS_UNSEEN)

GOAL = Attribute("goal-tid", Pool.ACTORS, "the TID of the patrol point that it walks to, or 0")
KEEPS_ROUTE = Attribute("keeps-route", Pool.ACTORS, "1 if it walks to its goal even while it attacks a target")
NEXT_GOAL = Attribute("next-goal", Pool.ITEMS, "the TID of the patrol point after this one, or 0")
GOAL_DELAY = Attribute("goal-delay", Pool.ITEMS, "seconds that a monster waits before it sets out for this point")
PATROL_ATTRIBUTES = (GOAL, KEEPS_ROUTE, NEXT_GOAL, GOAL_DELAY)

NOTICE_BEHIND_RANGE = 64.0  # units within which an enemy is noticed even from behind
MAX_HATED_CANDIDATES = 4  # a monster looks for only this many of the nearest actors that it hates


class Goals(NamedTuple):
    """Each actor's patrol point."""

    exists: Bool[Array, " actors"]
    position: Float[Array, "actors 3"]
    yaw: Float[Array, " actors"]
    next_tid: Float[Array, " actors"]  # 0 if the route ends here
    next_delay: Float[Array, " actors"]  # ticks


def add_goals(context: BuildContext, hate: bool, patrol: bool) -> None:
    """Adds the attributes for `hate` and for `set_goal` to a world, before its stages are built."""
    if hate:
        context.add(TID, *HATE_ATTRIBUTES)
    if patrol:
        context.add(TID, *PATROL_ATTRIBUTES)


def hate(
    world: World,
    state: State,
    mask: Bool[Array, " slots"],
    hated_tid: ArrayLike,
    type: ArrayLike,
    activator: ArrayLike = -1,
) -> State:
    """Turns the monsters in `mask` on other actors, as ViZDoom's Thing_Hate does.

    Args:
        world: The world.
        state: The state.
        mask: The monsters.
        hated_tid: The TID of those to hate, or 0 for the activator.
        type: 0 to attack one of them now. Otherwise the monsters look for any of them, and with 1 or 2 also turn on a
            player who hurts them, with 3 or 4 also look for players, and with 5 or 6 ignore players. With 2, 4 or 6
            they need not see those that they hate.
        activator: The slot of the entity that started the script, or -1.
    """
    if not TARGET.is_in(state.entities):
        return state
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    slots = jnp.arange(len(actors.id), dtype=jnp.int32)
    tid, type, activator = map(jnp.asarray, (hated_tid, type, activator))
    haters = mask[: len(slots)] & _is_alive(actors) & (slots >= world.seats)

    # A monster that now hates a group forgets any target outside it.
    target = TARGET.read(actors).astype(jnp.int32)
    hates_group = type != 0
    forgets = hates_group & (tid != 0) & (take(TID.read(actors), jnp.maximum(target, 0)) != tid)
    attitude = {
        TARGET: jnp.where(forgets, -1, target),
        HATED: jnp.where(hates_group, tid, HATED.read(actors)),
        HUNTS_PLAYERS: (type == 3) | (type == 4),
        IGNORES_PLAYERS: (type == 5) | (type == 6),
        HUNTS_UNSEEN: (type == 2) | (type == 4) | (type == 6),
    }
    entities = state.entities.with_rows_where(haters, 0, **by_name(attitude))

    # Of several with the TID, ViZDoom takes the newest.
    is_hated = _is_alive(actors) & jnp.where(tid == 0, slots == activator, TID.read(actors) == tid)
    victim = jnp.argmax(jnp.where(is_hated, actors.id, -1)).astype(jnp.int32)
    attacks = haters & ~hates_group & jnp.any(is_hated) & (slots != victim)
    return start_chase(state.replace(entities=entities), attacks, victim)


def start_chase(state: State, mask: Bool[Array, " actors"], target: Int[Array, "*#actors"]) -> State:
    """Makes the monsters in `mask` drop what they are doing, and take a stride towards a target in the next tick."""
    fields = {"activity": Activity.MOVE, "since": state.tick + 1, TARGET.name: target}
    return state.replace(entities=state.entities.with_rows_where(mask, 0, **fields))


def set_goal(
    world: World,
    state: State,
    mask: Bool[Array, " slots"],
    goal_tid: ArrayLike,
    delay: ArrayLike,
    dont_chase: ArrayLike,
) -> State:
    """Sends the monsters in `mask` along a patrol route, as ViZDoom's Thing_SetGoal does.

    Args:
        world: The world.
        state: The state.
        mask: The monsters.
        goal_tid: The TID of the first patrol point, which is any entity in the pool of items.
        delay: A monster without a target does not set out until this many seconds after the level's start.
        dont_chase: If not 0, a monster attacks its target without leaving the route.
    """
    if not TARGET.is_in(state.entities):
        return state
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    ticks = jnp.asarray(delay) * TICKS_PER_SECOND
    route = {
        GOAL: goal_tid,
        KEEPS_ROUTE: jnp.asarray(dont_chase) != 0,
        REACTION_TIME: jnp.where(TARGET.read(actors) < 0, ticks, REACTION_TIME.read(actors)),
    }
    entities = state.entities.with_rows_where(mask[: len(actors.id)] & _is_alive(actors), 0, **by_name(route))
    return state.replace(entities=entities)


def find_goals(world: World, state: State, mask: Bool[Array, " actors"]) -> Goals:
    """Looks up the patrol points of the actors in `mask`. The others have none, and cost nothing on a CPU."""
    zeros = jnp.zeros(mask.shape)
    nowhere = Goals(jnp.zeros_like(mask), jnp.zeros((len(mask), 3)), zeros, zeros, zeros)
    if not world.kinds.slots(Pool.ITEMS):
        return nowhere
    goal_tids = GOAL.read(state.entities)
    points = state.entities.in_range(world.kinds.slots(Pool.ITEMS))

    def find_point(tid: Float[Array, ""]) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        matches = points.active & (TID.read(points) == tid) & (tid != 0)
        index = jnp.max(jnp.where(matches, jnp.arange(len(matches), dtype=jnp.int32), -1))
        return jnp.maximum(index, 0), index >= 0

    def find_goal(slot: Int[Array, ""]) -> Goals:
        point, exists = find_point(take(goal_tids, slot))
        next_tid = take(NEXT_GOAL.read(points), point)
        next_point, has_next = find_point(next_tid)
        next_delay = take(GOAL_DELAY.read(points), next_point) * TICKS_PER_SECOND
        position = take(points.position, point)
        return Goals(exists, position, take(points.yaw, point), has_next * next_tid, has_next * next_delay)

    return search_where(mask & (goal_tids[: len(mask)] != 0), find_goal, nowhere)


def find_hated(
    world: World, state: State, mask: Bool[Array, " actors"], looks_all_round: Bool[Array, " actors"]
) -> Int[Array, " actors"]:
    """Returns, for each monster in `mask`, the slot of the nearest actor that it hates and notices, or else -1."""
    actors = state.entities.head(len(mask))
    slots = jnp.arange(len(mask), dtype=jnp.int32)
    count = min(MAX_HATED_CANDIDATES, len(mask) - 1)
    needs_sight = HUNTS_UNSEEN.read(actors) == 0

    def find_nearest(slot: Int[Array, ""]) -> Int[Array, " count"]:
        dx, dy, _ = (actors.position - take(actors.position, slot)).T
        distance = jnp.sqrt(dx**2 + dy**2)
        cos, sin = cos_sin(take(actors.yaw, slot))
        is_in_view = (dx * cos + dy * sin >= 0) | (distance <= NOTICE_BEHIND_RANGE)
        is_left = _is_alive(actors) & (TID.read(actors) == take(HATED.read(actors), slot)) & (slots != slot)
        is_left &= is_in_view | take(looks_all_round | ~needs_sight, slot)
        nearest = []
        for _ in range(count):
            best = fast_argmin(jnp.where(is_left, jnp.minimum(distance, FAR), 2 * FAR), 2 * FAR)
            nearest.append(jnp.where(take(is_left, best), best, -1))
            is_left &= slots != best
        return jnp.stack(nearest)

    nobody = jnp.full((len(mask), count), -1, jnp.int32)
    candidates = search_where(mask & (HATED.read(actors) != 0), find_nearest, nobody)
    viewers = jnp.broadcast_to(slots[:, None], candidates.shape)
    sees = has_line_of_sight(
        world, state, viewers, jnp.maximum(candidates, 0), (candidates >= 0) & needs_sight[:, None]
    )
    found = jnp.full(len(mask), -1, jnp.int32)
    for rank in reversed(range(count)):
        is_noticed = (candidates[:, rank] >= 0) & (sees[:, rank] | ~needs_sight)
        found = jnp.where(is_noticed, candidates[:, rank], found)
    return found


def forgives(world: World, actors: Entities, attacker: Int[Array, " actors"]) -> Bool[Array, " actors"]:
    """Returns which monsters never turn on their attacker: a player that they ignore, or one who hates the same TID."""
    hated = HATED.read(actors)
    is_ally = (hated != 0) & (take(hated, attacker) == hated)
    return is_ally | ((attacker < world.seats) & (IGNORES_PLAYERS.read(actors) > 0))


def _is_alive(actors: Entities) -> Bool[Array, " actors"]:
    return actors.active & (actors.activity < Activity.DEATH) & (actors.health > 0)
