"""Plays a batch of worlds for a horizon.

An episode's last observation takes a step of its own, whose action is ignored and which resets the world. That gives
a truncated episode its true last value without drawing a second frame.

One policy plays every player. To the network and the lessons each is a world of its own, so their "worlds" axis has
an entry for each player of each world, with one world's players side by side.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.agent.actions import action_at
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.ops.masks import tree_where
from jaxworld.rollouts.policies import each_player
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.train.ppo.actor_critic import Seen, consider


class Arena(struct.PyTreeNode):
    """Where an agent trains."""

    world: World
    ranges: dict[str, Float[Array, "2"]]  # of the parameters that each episode draws
    agent: Agent  # without weights
    privileged: bool = struct.field(pytree_node=False)

    def see(self, world: World, state: State) -> Seen:
        """Each field is [players, ...]."""

        def see(player: Any) -> Seen:
            hints = state_features(world, state, player) if self.privileged else jnp.zeros(0)
            return Seen(self.agent.observe(world, state, player), hints)

        return each_player(world, see)


class Lane(NamedTuple):
    """Worlds of the batch. `seen` and `memory` have a row for each player."""

    state: State
    drawn: Mapping[str, Float[Array, ""]]  # this episode's parameters
    seen: Seen
    memory: Float[Array, "worlds width"]


class Experience(NamedTuple):
    """Each field is [time, worlds, ...]."""

    seen: Seen
    memory: Float[Array, "time worlds width"]  # before the step
    last: Bool[Array, "time worlds"]  # the episode had ended, so this step only resets
    action: Int[Array, "time worlds"]
    log_chance: Float[Array, "time worlds"]
    value: Float[Array, "time worlds"]
    reward: Float[Array, "time worlds"]
    terminated: Bool[Array, "time worlds"]  # by this step
    ended: Bool[Array, "time worlds"]
    tick: Int[Array, "time worlds"]  # after it
    frags: Float[Array, "time worlds"] | None = None  # after it, where players keep that score
    healed: Float[Array, "time worlds"] | None = None  # the change in health, unless the step only resets


def blank_lanes(arena: Arena, keys: PRNGKeyArray) -> Lane:
    """They have ended, so their first step resets them."""
    lanes = jax.vmap(lambda key: _blank_lane(arena, key))(keys)
    return lanes._replace(seen=_joined(lanes.seen), memory=_joined(lanes.memory))


def _blank_lane(arena: Arena, key: PRNGKeyArray) -> Lane:
    state = jax.eval_shape(World.reset, arena.world, key)
    seen = jax.eval_shape(Arena.see, arena, arena.world, state)
    state, seen = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), (state.replace(key=None), seen))
    drawn = {name: bounds[0] for name, bounds in arena.ranges.items()}
    memory = each_player(arena.world, lambda _: arena.agent.start())
    return Lane(state.replace(key=key, terminated=jnp.array(True)), drawn, seen, memory)


def _joined(tree: Any) -> Any:
    return jax.tree.map(lambda field: lax.collapse(field, 0, 2), tree)


def decide(
    agent: Agent,
    weights: dict[str, Any],
    seen: Seen,
    memory: Float[Array, "worlds width"],
    last: Bool[Array, " worlds"],
    chance: Float[Array, " worlds"],
) -> tuple[Int[Array, " worlds"], Float[Array, " worlds"], Float[Array, " worlds"], Float[Array, "worlds width"]]:
    """Each world's action, its log chance, the value and the next memory. `chance` is uniform in [0, 1)."""
    opinion = consider(agent, weights, jax.tree.map(lambda field: field[:, None], seen), memory, last[:, None])
    log_chances = jax.nn.log_softmax(opinion.logits[:, 0])
    action = jnp.sum(jnp.cumsum(jnp.exp(log_chances), axis=1)[:, :-1] <= chance[:, None], axis=1, dtype=jnp.int32)
    return action, jnp.take_along_axis(log_chances, action[:, None], axis=1)[:, 0], opinion.value[:, 0], opinion.memory


def play(
    arena: Arena, weights: dict[str, Any], lanes: Lane, chances: Float[Array, "time worlds"]
) -> tuple[Lane, Experience]:
    players = arena.world.players

    def step(lanes: Lane, chance: Float[Array, " worlds"]) -> tuple[Lane, Experience]:
        last = lanes.state.ended.repeat(players)
        action, log_chance, value, memory = decide(arena.agent, weights, lanes.seen, lanes.memory, last, chance)
        state, drawn, seen = jax.vmap(functools.partial(_advance, arena))(
            lanes.state, lanes.drawn, action.reshape(-1, players)
        )
        terminated, ended, tick = (field.repeat(players) for field in (state.terminated, state.ended, state.tick))
        frags = state.entities.attributes.get("frags")
        outcome = state.reward.ravel(), terminated, ended, tick, None if frags is None else frags[:, :players].ravel()
        before, after = (one.entities.health[:, :players].ravel().clip(0) for one in (lanes.state, state))
        return Lane(state, drawn, _joined(seen), memory), Experience(
            lanes.seen, lanes.memory, last, action, log_chance, value, *outcome, (after - before) * ~last
        )

    return lax.scan(step, lanes, chances)


def _advance(
    arena: Arena, state: State, drawn: Mapping[str, Array], action: Int[Array, " players"]
) -> tuple[State, Mapping[str, Array], Seen]:
    """A world that has ended takes no ticks, so it only draws its next parameters and resets."""
    shares = jax.random.uniform(jax.random.split(state.key)[0], (len(arena.ranges),))
    new = {
        name: low + share * (high - low)
        for share, (name, (low, high)) in zip(shares, arena.ranges.items(), strict=True)
    }
    drawn = tree_where(state.ended, new, drawn)
    world, agent = arena.world.with_params(drawn), arena.agent
    after = transition(world, state, action_at(agent.actions, action), agent.repeat, AutoReset(when=state.ended)).state
    return after, drawn, arena.see(world, after)
