"""ViZDoom's rewards for kills, items, secrets, frags, hits, damage, health and armour."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from jaxworld.core.attributes import Attribute, by_name, paths
from jaxworld.core.state import State
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.attributes import DIED, SECRETS
from jaxworld.stages.context import BuildContext
from jaxworld.stages.player import counters
from jaxworld.stages.player.multiplayer import FRAGS
from jaxworld.stages.player.pickups import ARMOUR

# Each key of [episode], with the attribute whose rise it pays for. None stands for health, which is no attribute.
REWARD_KEYS: dict[str, Attribute | None] = {
    "kill_reward": counters.KILL_COUNT,
    "item_reward": counters.ITEM_COUNT,
    "secret_reward": SECRETS,
    "frag_reward": FRAGS,
    "hit_reward": counters.HIT_COUNT,
    "hit_taken_penalty": counters.HITS_TAKEN,
    "damage_made_reward": counters.DAMAGE_COUNT,
    "damage_taken_penalty": counters.DAMAGE_TAKEN,
    "health_reward": None,
    "armour_reward": ARMOUR,
}


class Rewards(struct.PyTreeNode):
    """Pays for each point by which a count has risen since the last tick. A fall costs nothing."""

    per_point: dict[str, Float[Array, ""]]  # by the key of [episode]

    reads = paths(*filter(None, REWARD_KEYS.values()))

    @property
    def writes(self) -> tuple[str, ...]:
        """The fields that `pay` may change."""
        return paths("reward", *map(_last_value, self.per_point))

    @classmethod
    def build(cls, context: BuildContext) -> Self | None:
        """Builds the rewards if the episode has any. `build_counters` has added what they need."""
        amounts = _amounts(context)
        return from_numpy(cls)({key: np.float64(amount) for key, amount in amounts.items()}) if amounts else None

    def pay(self, state: State) -> State:
        """Adds this tick's rewards."""
        players = state.entities.head(len(state.reward))
        reward = state.reward
        values = {}
        for key, amount in self.per_point.items():
            source = REWARD_KEYS[key]
            if source and not source.is_in(players):  # such as secrets, in a level without any
                continue
            value = source.read(players) if source else players.health
            rise = jnp.maximum(value - _last_value(key).read(players), 0)
            reward += rise * (-amount if key.endswith("penalty") else amount)
            values[_last_value(key)] = value
        return state.replace(reward=reward, entities=state.entities.with_head(**by_name(values)))


def build_counters(context: BuildContext) -> counters.Counters | None:
    """Adds the attributes that the episode's rewards need, and builds the counters stage if they need that."""
    player = context.kind_table.kinds["player"]
    initial = {"health_reward": player.health, "armour_reward": player.attributes.get(ARMOUR.name, 0)}
    keys = list(_amounts(context))
    for key in keys:
        context.add(_last_value(key))
        context.set_initial(_last_value(key), initial.get(key, 0))
    needed = [counter for counter in counters.COUNTERS if counter in map(REWARD_KEYS.get, keys)]
    context.add(*counters.counter_needs(needed))
    return counters.Counters() if needed and context.has(DIED) else None


def _amounts(context: BuildContext) -> dict[str, float]:
    return {key: amount for key in REWARD_KEYS if (amount := getattr(context.spec.episode, key))}


def _last_value(key: str) -> Attribute:
    source = REWARD_KEYS[key]
    return counters.paid_up_to(source.name if source else "health")
