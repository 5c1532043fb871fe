"""What couples one entity's events to another's: a shot and its victim, or an item and the player who takes it.

With interactions, the events stage samples a tick in order, and each part sees the parts before it:

1. Whether the player fires, from the recent history of its trigger.
2. What happens to every other entity, given that shot and where the entity stands in the line of fire.
3. What happens to the player, given which kinds have just died or vanished.
4. Whether the episode ends or an entity arrives, given the recent losses.

The functions here take JAX or NumPy arrays, with any leading axes, because training builds its examples on the host.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxworld.core.kinds import Pool
from jaxworld.core.world import World
from jaxworld.learned.entities.features import EntityFeatures, slot_pools, softsign
from jaxworld.learned.entities.sampling import Sampler

PLAYER_HISTORY = 32  # ticks
LOSS_HISTORY = 128  # ticks

_RECENT_LOSSES = 4  # ticks of that history that the player's network sees, since a reward may come a tick late
_SHOT_GAPS = (4, 8, 12, 16, 24, 32)  # ticks; an entity sees within which of these the previous shot lay
_AIM_SCALES = (0.02, 0.08)  # radians
_FAR = 1e9  # units


class EventHistory(NamedTuple):
    """What an events stage with interactions remembers. Each flag is of one tick, the latest first."""

    ticks: Int[Any, "*n"]  # since the last entity spawned without a parent
    attack: Bool[Any, "*n history"]  # the player held the trigger
    fired: Bool[Any, "*n history"]
    hurt: Bool[Any, "*n history"]  # the player lost health
    losses: Bool[Any, "*n loss_history"]  # an actor or an item died or vanished

    @classmethod
    def empty(cls) -> "EventHistory":
        """Returns the history at the start of an episode."""
        never = jnp.zeros(PLAYER_HISTORY, bool)
        return cls(jnp.int32(0), never, never, never, jnp.zeros(LOSS_HISTORY, bool))


class TriggerNetwork(nn.Module):
    """Samples whether the player fires."""

    width: int

    @nn.compact
    def __call__(self, features: Float[Array, " n"], sampler: Sampler) -> Int[Array, ""]:
        hidden = nn.relu(nn.Dense(self.width, name="history")(features))
        hidden = hidden + nn.relu(nn.Dense(self.width, name="hidden")(hidden))
        return sampler.categorical("fired", nn.Dense(2, name="fired")(hidden))


def push(history: Any, latest: Any) -> Any:
    """Puts a tick's flag at the front of a history, and drops the oldest."""
    return history.__array_namespace__().concat([latest[..., None], history[..., :-1]], axis=-1)


def trigger_features(history: EventHistory, tick: Any, attack: Any, quantities: Any) -> Any:
    """Returns the input of `TriggerNetwork`. `quantities` are the player's health and attributes."""
    return _join(attack[..., None], history.attack, history.fired, _clock(tick), _supplies(quantities))


def shot_features(world: World, entities: EntityFeatures, history: EventHistory, fired: Any, quantities: Any) -> Any:
    """Returns what each slot knows of the player: its supplies and, if it fires, how and where. [..., slots, n]."""
    xp = fired.__array_namespace__()
    earlier_shots = xp.stack([history.fired[..., :gap].any(axis=-1) for gap in _SHOT_GAPS], axis=-1)
    shot = _join(fired[..., None], earlier_shots & fired[..., None], _supplies(quantities))
    aim = _aim_features(world, entities) * fired[..., None, None]
    return _join(xp.broadcast_to(shot[..., None, :], (*aim.shape[:-1], shot.shape[-1])), aim)


def consequence_features(history: EventHistory, tick: Any, lost_by_kind: Any) -> Any:
    """Returns what only the player's network sees. `lost_by_kind` counts this tick's losses by model id."""
    return _join(lost_by_kind, history.losses[..., :_RECENT_LOSSES], history.hurt, _clock(tick))


def is_lost(world: World, entities: EntityFeatures, ends: Any) -> Any:
    """Marks the living actors and items among those whose outcome `ends` them."""
    pools = np.broadcast_to(slot_pools(world, ends.shape[-1]), ends.shape)
    return ends & entities.alive & ((pools == Pool.ACTORS) | (pools == Pool.ITEMS))


def count_by_kind(kinds: tuple[str, ...], world: World, kind: Any, flags: Any) -> Any:
    """Counts the flagged slots of each of the named `kinds`, along a new last axis."""
    xp = flags.__array_namespace__()
    world_kinds = [world.kinds.names.index(name) if name in world.kinds.names else -1 for name in kinds]
    return xp.stack([xp.sum(flags & (kind == world_kind), axis=-1) for world_kind in world_kinds], axis=-1)


def _aim_features(world: World, entities: EntityFeatures) -> Any:
    """Describes where each living actor ahead of the player stands in its line of fire. Other slots get zeros."""
    xp = entities.yaw.__array_namespace__()
    cos = xp.cos(entities.yaw[..., :1])
    sin = xp.sin(entities.yaw[..., :1])
    offset = entities.position - entities.position[..., :1, :]
    ahead = offset[..., 0] * cos + offset[..., 1] * sin
    left = offset[..., 1] * cos - offset[..., 0] * sin
    is_actor = np.broadcast_to(slot_pools(world, ahead.shape[-1]) == Pool.ACTORS, ahead.shape)
    is_target = entities.alive & is_actor & (ahead > 0)

    # A body is an axis-aligned square, so it is widest along a diagonal.
    half_width = xp.asarray(world.kinds.radius)[entities.kind] * (abs(cos) + abs(sin))
    miss = abs(left) - half_width
    distance = xp.maximum(ahead, 1)
    first_hit = xp.min(xp.where(is_target & (miss < 0), ahead, _FAR), axis=-1, keepdims=True)
    features = [
        is_target,
        ahead > first_hit,
        softsign(miss / 2),
        *(softsign(miss / distance / scale) for scale in _AIM_SCALES),
        softsign(half_width / distance / _AIM_SCALES[-1]),
    ]
    return _join(*(feature[..., None] for feature in features)) * is_target[..., None]


def _clock(tick: Any) -> Any:
    """Marks the ticks of a history that lie before the episode's start."""
    return tick[..., None] <= np.arange(PLAYER_HISTORY).reshape(*[1] * tick.ndim, -1)


def _supplies(quantities: Any) -> Any:
    xp = quantities.__array_namespace__()
    return _join(quantities > 0, xp.tanh(quantities / 100))


def _join(*parts: Any) -> Any:
    return parts[0].__array_namespace__().concat([part.astype(np.float32) for part in parts], axis=-1)
