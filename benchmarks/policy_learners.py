"""Two ways to learn a policy from the same state vector and reward: short-horizon actor-critic (SHAC), and PPO.

After every update, each yields the ticks simulated so far and its policy without exploration.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax
from jaxtyping import Array, PRNGKeyArray

import jaxworld as jw
from jaxworld.learned.agent.actions import index_to_action
from jaxworld.learned.agent.features import state_features
from jaxworld.learned.agent.network import Policy
from jaxworld.train.config import read_config
from jaxworld.train.ppo.learner import PpoLearner
from published import read_experiment

POLICY = read_experiment("gradients/control")["policy"]
_HIDDEN = (64, 64)
_EPOCHS = 8
_TD_LAMBDA = 0.9
_ACTOR = Policy(2, (), _HIDDEN, recurrent=False)  # the network that PPO has
_CRITIC = nn.Sequential([nn.Dense(64), nn.elu, nn.Dense(64), nn.elu, nn.Dense(1, kernel_init=nn.initializers.zeros)])
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(0.7, 0.95))
_DIRECTIONS = [
    "move_left",
    "move_right",
    "move_forward",
    "move_forward+move_left",
    "move_forward+move_right",
    "move_backward",
    "move_backward+move_left",
    "move_backward+move_right",
]


def _apply(network: Policy, params: Any, observation: Array) -> Array:
    """Runs a feed-forward policy network on one observation."""
    return network.run(params, observation[None, None], jnp.zeros((1, 0)), jnp.zeros((1, 1), bool))[0][0, 0]


def _continuous_action(params: Any, observation: Array, noise: Array | float = 0.0) -> jw.Action:
    forward, strafe = jnp.tanh(_apply(_ACTOR, params, observation) + noise)
    return jw.Action(forward=forward, strafe=strafe)


class _ShacPolicy(struct.PyTreeNode):
    """SHAC's actor, without noise."""

    params: Any

    def __call__(self, world: jw.World, state: jw.State, key: PRNGKeyArray) -> jw.Action:
        return _continuous_action(self.params, state_features(world, state))


class _GreedyPolicy(struct.PyTreeNode):
    """A PPO agent's most probable action."""

    agent: jw.Agent

    def __call__(self, world: jw.World, state: jw.State, key: PRNGKeyArray) -> jw.Action:
        logits = _apply(self.agent.network, self.agent.weights, state_features(world, state))
        return index_to_action(self.agent.actions, jnp.argmax(logits))


class _Trainable(NamedTuple):
    """A network's parameters, and its optimiser's state."""

    params: Any
    opt_state: Any

    def apply_gradient(self, gradient: Any, learning_rate: float) -> "_Trainable":
        direction, opt_state = _ADAM.update(gradient, self.opt_state)
        return _Trainable(optax.tree.add_scale(self.params, -learning_rate, direction), opt_state)


class _ShacState(NamedTuple):
    actor: _Trainable
    critic: _Trainable
    observations: Array  # [worlds, features]
    env_states: jw.State


def _value(params: Any, observations: Array) -> Array:
    return _CRITIC.apply(params, observations)[..., 0]


@jax.jit(static_argnums=2)
def _shac_init(env: jw.Env, key: PRNGKeyArray, worlds: int) -> _ShacState:
    observations, env_states = jax.vmap(env.reset)(jax.random.split(key, worlds))
    actor = _ACTOR.init(key, observations[:1, None], jnp.zeros((1, 0)), jnp.zeros((1, 1), bool))["params"]
    critic = _CRITIC.init(key, observations)
    return _ShacState(
        _Trainable(actor, _ADAM.init(actor)), _Trainable(critic, _ADAM.init(critic)), observations, env_states
    )


@jax.jit(static_argnums=1)
def _shac_update(
    env: jw.Env, horizon: int, settings: dict[str, float], state: _ShacState, key: PRNGKeyArray
) -> _ShacState:
    """Updates the actor by backpropagation through a short rollout, and then fits the critic to TD(lambda) targets."""
    discount = settings["discount"]
    worlds = len(state.observations)

    def actor_loss(params: Any) -> tuple[Array, Any]:
        """The negative discounted return, with the critic's value wherever the rollout or an episode is truncated."""

        def step(carry: tuple[Any, ...], inputs: tuple[Array, Array]) -> tuple[Any, Any]:
            observations, env_states, weight = carry
            key, is_last_step = inputs
            keys = jax.random.split(key, worlds)
            noise = settings["noise"] * jax.random.normal(key, (worlds, 2))
            actions = jax.vmap(_continuous_action, (None, 0, 0))(params, lax.stop_gradient(observations), noise)
            next_observations, env_states, reward, done, info = jax.vmap(env.step)(keys, env_states, actions)
            bootstrap = discount * _value(state.critic.params, info["final_observation"]) * ~info["terminated"]
            is_cut = done | is_last_step
            gain = weight * (reward + bootstrap * is_cut)
            next_weight = jnp.where(done, 1, weight * discount)
            return (next_observations, env_states, next_weight), (gain, (observations, reward, bootstrap, is_cut))

        inputs = (jax.random.split(key, horizon), jnp.arange(horizon) == horizon - 1)
        carry = (state.observations, state.env_states, jnp.ones(worlds))
        (observations, env_states, _), (gains, transitions) = lax.scan(step, carry, inputs)
        return -gains.mean(), (observations, env_states, transitions)

    def lambda_return(next_target: Array, outcome: list[Array]) -> tuple[Array, Array]:
        reward, bootstrap, is_cut = outcome
        mixed = (1 - _TD_LAMBDA) * bootstrap + _TD_LAMBDA * discount * next_target
        target = reward + jnp.where(is_cut, bootstrap, mixed)
        return target, target

    gradient, (observations, env_states, transitions) = jax.grad(actor_loss, has_aux=True)(state.actor.params)
    visited, *outcomes = transitions
    _, targets = lax.scan(lambda_return, jnp.zeros(worlds), outcomes, reverse=True)

    def critic_epoch(_: Array, critic: _Trainable) -> _Trainable:
        gradient = jax.grad(lambda params: jnp.mean((_value(params, visited) - targets) ** 2))(critic.params)
        return critic.apply_gradient(gradient, settings["critic_rate"])

    critic = lax.fori_loop(0, _EPOCHS, critic_epoch, state.critic)
    return _ShacState(state.actor.apply_gradient(gradient, settings["rate"]), critic, observations, env_states)


def shac(source: Path, seed: int, batch: list[int], **settings: float) -> Iterator[tuple[int, Any]]:
    """Trains by SHAC. `batch` is the number of worlds and the horizon."""
    worlds, horizon = batch
    env = jw.Env(jw.make(source), POLICY["repeat"], "state")
    key = jax.random.key(seed)
    state = _shac_init(env, key, worlds)
    for number in itertools.count(1):
        state = _shac_update(env, horizon, settings, state, jax.random.fold_in(key, number))
        yield number * worlds * horizon * POLICY["repeat"], _ShacPolicy(state.actor.params)


def ppo(source: Path, seed: int, batch: list[int], **settings: float) -> Iterator[tuple[int, Any]]:
    """Trains by jaxworld's own PPO, which chooses among eight directions. `batch` is as for `shac`."""
    worlds, horizon = batch
    config = {
        "steps": POLICY["budget"] // POLICY["repeat"],
        "seed": seed,
        "world": {"source": source},
        "agent": {"observe": "state", "actions": _DIRECTIONS, "repeat": POLICY["repeat"], "hidden": _HIDDEN},
        "ppo": {"worlds": worlds, "horizon": horizon, "epochs": _EPOCHS, "minibatches": 1} | settings,
    }
    learner = PpoLearner([read_config(config)])
    carries = learner.init_carries()
    for number in itertools.count(1):
        carries, _ = learner.update(carries)
        yield number * learner.steps_per_update * POLICY["repeat"], _GreedyPolicy(learner.export_model(carries[0]))
