"""Collects a horizon of transitions from a batch of worlds.

After an episode ends, the next step only resets the world, as in Gymnasium's next-step autoreset. That step's action is
ignored and it is masked out of the loss. In this way the critic sees the final observation of a truncated episode, and
no step has to render two frames.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import join_names
from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.observations import push_frame
from jaxworld.ops.masks import tree_where
from jaxworld.ops.random import HashRng, hash32
from jaxworld.ops.trees import named_leaves
from jaxworld.render.atlas import unpack_colours
from jaxworld.rollouts.policies import map_players
from jaxworld.rollouts.transition import AutoReset, transition
from jaxworld.train.reward_shaping import game_scores, potential
from jaxworld.train.rl.algorithm import Decision, Observation, Transition
from jaxworld.train.rl.task import describe_nan_observation

# (observation, recurrent state, whether the step only resets, uniform random numbers) -> (decision, recurrent state)
Actor = Callable[[Observation, Array, Array, Array], tuple[Decision, Array]]


class TrainingEnv(struct.PyTreeNode):
    """A world as a learner sees it: with the agent's observations and actions, and domain randomisation."""

    world: World
    param_ranges: dict[str, Float[Array, "2"]]  # the low and high end of each parameter that is randomised
    agent: Agent  # without weights: it gives the observation, the actions and the architecture
    privileged: bool = struct.field(pytree_node=False)  # whether the critic sees the state features
    pixel_noise: Float[Array, ""] | None = None  # the largest share of a frame's pixels that get random colours
    user_stages: tuple[str, ...] = struct.field(pytree_node=False, default=())  # their names

    def observe(self, world: World, state: State) -> Observation:
        """Returns each player's observation, with a leading [players] axis. `world` has the episode's parameters."""

        def observe_player(player: Any) -> Observation:
            features = state_features(world, state, player) if self.privileged else jnp.zeros(0)
            observation = self.agent.observe(world, state, player)
            if (max_share := self.pixel_noise) is not None:
                rng = HashRng.from_key(state.key).fold_in(state.tick).fold_in(jnp.asarray(player))
                observation = jax.tree.map(lambda leaf: _add_pixel_noise(leaf, rng, max_share), observation)
            return Observation(observation, features)

        return map_players(world, observe_player)

    def step(
        self, state: State, episode_params: Mapping[str, Array], action: Any
    ) -> tuple[State, Mapping[str, Array], Observation]:
        """Steps one world, given each player's sample of the agent's distribution.

        If its episode has ended, it takes no ticks, and instead draws new parameters and resets.
        """
        params_key, _ = jax.random.split(state.key)  # the reset uses the second key
        episode_params = tree_where(state.ended, self._sample_params(params_key), episode_params)
        world = self.world.with_params(episode_params)
        buttons = self.agent.to_action(action)
        _, state = transition(world, state, buttons, self.agent.repeat, AutoReset(when=state.ended))
        return state, episode_params, self.observe(world, state)

    def find_faults(self, last: "RolloutState", transitions: Transition) -> dict[str, Bool[Array, ""]]:
        """Looks for NaN that the user's code gave in a rollout. Returns, by error message, whether that happened."""
        faults = {}
        if self.agent.user_observer is not None:
            last_leaves = named_leaves(last.obs.agent_input)
            for path, leaf in named_leaves(transitions.obs.agent_input).items():
                is_finite = jnp.isfinite(leaf).all() & jnp.isfinite(last_leaves[path]).all()
                faults[describe_nan_observation(self.agent, path)] = ~is_finite
        if not self.user_stages:
            return faults

        entities = last.state.entities
        values = jnp.concatenate([entities.position, entities.velocity, entities.health[..., None]], axis=-1)
        is_broken = ~jnp.isfinite(transitions.reward).all() | jnp.any(jnp.isnan(values) & entities.active[..., None])
        message = (
            f"a reward or an entity became NaN in a world with the user's stages {join_names(self.user_stages)}. "
            "Test each with jw.check_stage(world, name)."
        )
        # A broken state also spoils the observation, and is the cause then.
        return {message: is_broken} | {other: has_happened & ~is_broken for other, has_happened in faults.items()}

    def _sample_params(self, key: PRNGKeyArray) -> dict[str, Float[Array, ""]]:
        uniforms = jax.random.uniform(key, (len(self.param_ranges),))
        params = {}
        for uniform, (name, (low, high)) in zip(uniforms, self.param_ranges.items(), strict=True):
            params[name] = low + uniform * (high - low)
        return params


def _add_pixel_noise(frame: Array, rng: HashRng, max_share: Float[Array, ""]) -> Array:
    """Gives a random share of the pixels, up to `max_share`, random colours. Only an RGB frame is changed."""
    if frame.dtype != jnp.uint8 or frame.shape[2:] != (3,):
        return frame
    height, width, _ = frame.shape
    bits = hash32(rng.seed + jnp.arange(height * width, dtype=jnp.uint32).reshape(height, width))
    is_noise = (bits >> 24).astype(float) < 256 * max_share * rng.uniform("share")
    return jnp.where(is_noise[..., None], unpack_colours(bits), frame)


class RolloutState(NamedTuple):
    """Where the batch of worlds stands between two steps."""

    state: State  # [worlds, ...]
    episode_params: Mapping[str, Float[Array, " worlds"]]  # the randomised parameters of each world's current episode
    obs: Observation  # [envs, ...], the latest observation, or the stack of the latest
    rnn_state: Float[Array, "envs width"]  # the recurrent state; its width is 0 for an agent that has none


def init_rollout_state(env: TrainingEnv, keys: PRNGKeyArray) -> RolloutState:
    """Returns a placeholder world for each key. They are marked as terminated, so their first step resets them."""

    def init_world(key: PRNGKeyArray) -> tuple[State, dict[str, Array], Observation, Array]:
        abstract_state = jax.eval_shape(World.reset, env.world, key)
        state = _zeros_like(abstract_state.replace(key=None)).replace(key=key, terminated=jnp.array(True))
        episode_params = {name: bounds[0] for name, bounds in env.param_ranges.items()}
        if env.agent.user_encoder is None:
            obs = _zeros_like(jax.eval_shape(TrainingEnv.observe, env, env.world, abstract_state))
        else:  # a user's encoder may give NaN for zeros, which masking would not keep out of the gradient
            obs = env.observe(env.world, env.world.reset(key))
        if env.agent.frames > 1:
            stack = jax.tree.map(lambda leaf: jnp.repeat(leaf[:, None], env.agent.frames, axis=1), obs.agent_input)
            obs = obs._replace(agent_input=stack)
        return state, episode_params, obs, jnp.zeros((env.world.players, env.agent.network.memory_width))

    state, episode_params, obs, rnn_state = jax.vmap(init_world)(keys)
    return RolloutState(state, episode_params, _flatten_players(obs), _flatten_players(rnn_state))


def collect_rollout(
    env: TrainingEnv, actor: Actor, rollout_state: RolloutState, uniforms: Float[Array, "time envs *noise"]
) -> tuple[RolloutState, Transition]:
    """Takes a step for each row of `uniforms`, which are the random numbers that sample the actions."""
    players = env.world.players

    def for_each_env(function: Any, states: State) -> Any:
        return _flatten_players(jax.vmap(functools.partial(function, env.world))(states))

    def step(before: RolloutState, uniform: Float[Array, "envs *noise"]) -> tuple[RolloutState, Transition]:
        is_reset = before.state.ended.repeat(players)
        (action, log_prob, value), rnn_state = actor(before.obs, before.rnn_state, is_reset, uniform)
        action_by_world = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf) // players, players, *leaf.shape[1:]), action
        )
        state, episode_params, obs = jax.vmap(env.step)(before.state, before.episode_params, action_by_world)
        obs = _flatten_players(obs)
        if env.agent.frames > 1:
            obs = obs._replace(agent_input=jax.vmap(push_frame)(before.obs.agent_input, obs.agent_input, is_reset))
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
        return RolloutState(state, episode_params, obs, rnn_state), step_data

    return lax.scan(step, rollout_state, uniforms)


def _flatten_players(tree: Any) -> Any:
    """Merges leading [worlds, players] axes into one [envs] axis."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), tree)


def _zeros_like(abstract_tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), abstract_tree)
