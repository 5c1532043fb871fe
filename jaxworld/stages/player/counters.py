"""The stage that counts kills, items, hits and damage for each player, as ViZDoom's game variables do."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.attributes import Attribute, Event, by_name, paths
from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.ops.indexing import take
from jaxworld.ops.masks import if_any_in_batch
from jaxworld.stages.attributes import ATTACKER, DAMAGE, DIED, HITS

KILL_COUNT = Attribute("count_kills", Pool.PLAYERS, "monsters and other players killed")
ITEM_COUNT = Attribute("count_items", Pool.PLAYERS, "items picked up, of the kinds that count")
HIT_COUNT = Attribute("count_hits", Pool.PLAYERS, "hits on others; each pellet is one")
HITS_TAKEN = Attribute("count_hits_taken", Pool.PLAYERS, "hits by anything")
DAMAGE_COUNT = Attribute("count_damage", Pool.PLAYERS, "health that others have lost to the player")
DAMAGE_TAKEN = Attribute("count_damage_taken", Pool.PLAYERS, "health lost")
COUNTERS = (KILL_COUNT, ITEM_COUNT, HIT_COUNT, HITS_TAKEN, DAMAGE_COUNT, DAMAGE_TAKEN)

_HIT_COUNTERS = (HIT_COUNT, HITS_TAKEN, DAMAGE_COUNT, DAMAGE_TAKEN)
_MAX_COUNTED_DAMAGE = 1000.0  # a greater hit, such as a telefrag, is left out


class Counters(struct.PyTreeNode):
    """Adds this tick's events to those of COUNTERS that the state has. The pickups stage counts the items."""

    reads = paths(ATTACKER, DAMAGE, DIED, HITS)
    writes = paths(KILL_COUNT, *_HIT_COUNTERS)

    def __call__(self, world: World, state: State, action: Action, key: PRNGKeyArray) -> State:
        is_affected = DIED.read(state) | (DAMAGE.read(state) > 0)
        return if_any_in_batch(is_affected, lambda state: _count(world, state), state)


def counter_needs(counters: Iterable[Attribute]) -> list[Attribute | Event]:
    """Returns what a state must hold for some counters."""
    needs: list[Attribute | Event] = list(counters)
    return [*needs, HITS] if set(needs) & set(_HIT_COUNTERS) else needs


def paid_up_to(name: str) -> Attribute:
    """Returns the attribute that keeps a counter's, or health's, value from the last tick, if it earns a reward."""
    return Attribute(f"{name}_paid_up_to", Pool.PLAYERS)


def _count(world: World, state: State) -> State:
    actors = state.entities.head(world.kinds.pool_ends[Pool.ACTORS])
    slots = jnp.arange(len(actors.id))[None]
    players = jnp.arange(world.seats)[:, None]
    # Each of these has shape [players, actors].
    is_self = slots == players
    is_victim = (ATTACKER.read(actors)[None] == players) & ~is_self

    # A player who is alone in the level is credited with every monster that dies, whoever killed it.
    is_monster = (world.kinds.semantic == Semantic.MONSTER) ^ is_listed(world, world.kinds.kill_exceptions)
    counts = DIED.read(state) & (take(is_monster, actors.kind) | (slots[0] < world.seats))
    gains = {KILL_COUNT: counts[None] & (is_victim if world.seats > 1 else ~is_self)}
    if HITS.is_in(state):
        hits, damage = _hits_until_death(HITS.read(state), DAMAGE.read(state), actors.health)
        gains |= {HIT_COUNT: is_victim * hits[None], DAMAGE_COUNT: is_victim * damage[None]}
        gains |= {HITS_TAKEN: is_self * hits[None], DAMAGE_TAKEN: is_self * damage[None]}

    totals = {
        counter: counter.read(actors) + jnp.sum(gain, axis=1)
        for counter, gain in gains.items()
        if counter.is_in(actors)
    }
    return state.replace(entities=state.entities.with_head(**by_name(totals)))


def is_listed(world: World, kinds: tuple[int, ...]) -> Bool[np.ndarray, " kinds"]:
    """Turns the numbers of some kinds into a mask."""
    return np.isin(np.arange(len(world.kinds.names)), kinds)


def _hits_until_death(
    hits: Float[Array, " actors"], damage: Float[Array, " actors"], health: Float[Array, " actors"]
) -> tuple[Float[Array, " actors"], Float[Array, " actors"]]:
    """Returns the hits and the damage that count.

    In ViZDoom, pellets fly past a victim that an earlier one has killed. Here they all land at once, so the hits that
    were needed are estimated from their mean damage.
    """
    hits = jnp.maximum(hits, 1)  # a floor or a script does damage without a hit
    mean = jnp.where(damage > 0, damage / hits, 1)
    needed = jnp.clip(jnp.ceil((health + damage) / mean), 1, hits)
    counts = (damage > 0) & (mean <= _MAX_COUNTED_DAMAGE)
    return counts * needed, counts * jnp.where(needed < hits, jnp.round(needed * mean), damage)
