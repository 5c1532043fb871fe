"""Collects a horizon of transitions from a batch of worlds.

After an episode ends, the next step only resets the world, as in Gymnasium's next-step autoreset. That step's action is
ignored and it is masked out of the loss. In this way the critic sees the final observation of a truncated episode, and
no step has to render two frames.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.learned.agent.actions import index_to_action
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.ops.masks import tree_where
from jaxworld.ops.random import HashRng, hash32
from jaxworld.render.atlas import unpack_colours
from jaxworld.rollouts.policies import map_players
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.train.ppo.actor_critic import Observation, Weights, apply_network
from jaxworld.train.reward_shaping import game_scores, potential


class TrainingEnv(struct.PyTreeNode):
    """A world as PPO sees it: with the agent's observations and actions, and domain randomisation."""

    world: World
    param_ranges: dict[str, Float[Array, "2"]]  # the low and high end of each parameter that is randomised
    agent: Agent  # without weights: it gives the observation, the actions and the architecture
    privileged: bool = struct.field(pytree_node=False)  # whether the critic sees the state features
    pixel_noise: Float[Array, ""] | None = None  # the largest share of a frame's pixels that get random colours

    def observe(self, world: World, state: State) -> Observation:
        """Returns each player's observation, with a leading [players] axis. `world` has the episode's parameters."""

        def observe_player(player: Any) -> Observation:
            features = state_features(world, state, player) if self.privileged else jnp.zeros(0)
            observation = self.agent.observe(world, state, player)
            if self.pixel_noise is not None:
                rng = HashRng.from_key(state.key).fold_in(state.tick).fold_in(jnp.asarray(player))
                observation = _add_pixel_noise(observation, rng, self.pixel_noise)
            return Observation(observation, features)

        return map_players(world, observe_player)

    def step(
        self, state: State, episode_params: Mapping[str, Array], action: Int[Array, " players"]
    ) -> tuple[State, Mapping[str, Array], Observation]:
        """Steps one world. If its episode has ended, it takes no ticks, and instead draws new parameters and resets."""
        params_key, _ = jax.random.split(state.key)  # the reset uses the second key
        episode_params = tree_where(state.ended, self._sample_params(params_key), episode_params)
        world = self.world.with_params(episode_params)
        buttons = index_to_action(self.agent.actions, action)
        _, state = transition(world, state, buttons, self.agent.repeat, AutoReset(when=state.ended))
        return state, episode_params, self.observe(world, state)

    def _sample_params(self, key: PRNGKeyArray) -> dict[str, Float[Array, ""]]:
        uniforms = jax.random.uniform(key, (len(self.param_ranges),))
        params = {}
        for uniform, (name, (low, high)) in zip(uniforms, self.param_ranges.items(), strict=True):
            params[name] = low + uniform * (high - low)
        return params


def _add_pixel_noise(frame: UInt8[Array, "height width 3"], rng: HashRng, max_share: Float[Array, ""]) -> Array:
    """Gives a random share of the pixels, up to `max_share`, random colours."""
    height, width, _ = frame.shape
    bits = hash32(rng.seed + jnp.arange(height * width, dtype=jnp.uint32).reshape(height, width))
    is_noise = (bits >> 24).astype(float) < 256 * max_share * rng.uniform("share")
    return jnp.where(is_noise[..., None], unpack_colours(bits), frame)


class RolloutState(NamedTuple):
    """Where the batch of worlds stands between two steps."""

    state: State  # [worlds, ...]
    episode_params: Mapping[str, Float[Array, " worlds"]]  # the randomised parameters of each world's current episode
    obs: Observation  # [envs, ...], the latest observation
    rnn_state: Float[Array, "envs width"]  # the recurrent state; its width is 0 for an agent that has none


class Transition(NamedTuple):
    """The transitions of a rollout. Every field has leading [time, envs] axes."""

    obs: Observation  # before the step
    rnn_state: Float[Array, "time envs width"]  # before the step
    is_reset: Bool[Array, "time envs"]  # `obs` is an episode's final observation, so this step only resets
    action: Int[Array, "time envs"]
    log_prob: Float[Array, "time envs"]  # of the action
    value: Float[Array, "time envs"]  # of `obs`
    reward: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]  # after the step
    done: Bool[Array, "time envs"]  # terminated or truncated, after the step
    tick: Int[Array, "time envs"]  # the episode's length in ticks, after the step
    scores: Mapping[str, Float[Array, "time envs"]] | None = None  # the game's own, after the step
    potential_change: Float[Array, "time envs"] | None = None  # for reward shaping; 0 in a step that only resets


def init_rollout_state(env: TrainingEnv, keys: PRNGKeyArray) -> RolloutState:
    """Returns a placeholder world for each key. They are marked as terminated, so their first step resets them."""

    def init_world(key: PRNGKeyArray) -> tuple[State, dict[str, Array], Observation, Array]:
        abstract_state = jax.eval_shape(World.reset, env.world, key)
        abstract_obs = jax.eval_shape(TrainingEnv.observe, env, env.world, abstract_state)
        state = _zeros_like(abstract_state.replace(key=None)).replace(key=key, terminated=jnp.array(True))
        episode_params = {name: bounds[0] for name, bounds in env.param_ranges.items()}
        rnn_state = map_players(env.world, lambda _: env.agent.start())
        return state, episode_params, _zeros_like(abstract_obs), rnn_state

    state, episode_params, obs, rnn_state = jax.vmap(init_world)(keys)
    return RolloutState(state, episode_params, _flatten_players(obs), _flatten_players(rnn_state))


def sample_action(
    agent: Agent,
    weights: Weights,
    obs: Observation,
    rnn_state: Float[Array, "envs width"],
    is_reset: Bool[Array, " envs"],
    uniform: Float[Array, " envs"],
) -> tuple[Int[Array, " envs"], Float[Array, " envs"], Float[Array, " envs"], Float[Array, "envs width"]]:
    """Runs the network for one step, and samples an action for each environment.

    The action is found by inverting the policy's cumulative distribution at `uniform`, a random number in [0, 1).

    Returns:
        The action, its log probability, the value and the next recurrent state.
    """
    obs_sequence = jax.tree.map(lambda leaf: leaf[:, None], obs)
    output = apply_network(agent, weights, obs_sequence, rnn_state, is_reset[:, None])
    log_probs = jax.nn.log_softmax(output.logits[:, 0])
    cdf = jnp.cumsum(jnp.exp(log_probs), axis=1)
    action = jnp.sum(cdf[:, :-1] <= uniform[:, None], axis=1, dtype=jnp.int32)
    log_prob = jnp.take_along_axis(log_probs, action[:, None], axis=1)[:, 0]
    return action, log_prob, output.value[:, 0], output.rnn_state


def collect_rollout(
    env: TrainingEnv, weights: Weights, rollout_state: RolloutState, uniforms: Float[Array, "time envs"]
) -> tuple[RolloutState, Transition]:
    """Takes a step for each row of `uniforms`, which are the random numbers that sample the actions."""
    players = env.world.players

    def for_each_env(function: Any, states: State) -> Any:
        return _flatten_players(jax.vmap(functools.partial(function, env.world))(states))

    def step(before: RolloutState, uniform: Float[Array, " envs"]) -> tuple[RolloutState, Transition]:
        is_reset = before.state.ended.repeat(players)
        action, log_prob, value, rnn_state = sample_action(
            env.agent, weights, before.obs, before.rnn_state, is_reset, uniform
        )
        state, episode_params, obs = jax.vmap(env.step)(
            before.state, before.episode_params, action.reshape(-1, players)
        )
        potential_change = for_each_env(potential, state) - for_each_env(potential, before.state)
        step_data = Transition(
            obs=before.obs,
            rnn_state=before.rnn_state,
            is_reset=is_reset,
            action=action,
            log_prob=log_prob,
            value=value,
            reward=state.reward.ravel(),
            terminated=state.terminated.repeat(players),
            done=state.ended.repeat(players),
            tick=state.tick.repeat(players),
            scores=for_each_env(game_scores, state),
            potential_change=potential_change * ~is_reset,
        )
        return RolloutState(state, episode_params, _flatten_players(obs), rnn_state), step_data

    return lax.scan(step, rollout_state, uniforms)


def _flatten_players(tree: Any) -> Any:
    """Merges leading [worlds, players] axes into one [envs] axis."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), tree)


def _zeros_like(abstract_tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), abstract_tree)
