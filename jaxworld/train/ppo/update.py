"""PPO's update: from one rollout to new weights and metrics.

It needs only the transitions, so they may come from jaxworld or from another simulator. On several devices, each holds
some of the environments and a copy of the weights, and every mean and gradient is summed over the devices.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.learned.agent.agent import Agent
from jaxworld.train.ppo.actor_critic import Observation, Weights, apply_network, init_weights
from jaxworld.train.ppo.returns import (
    EPSILON,
    ReturnMoments,
    RunningReturns,
    accumulate_returns,
    compute_gae,
    scale_rewards,
    update_return_moments,
)
from jaxworld.train.ppo.rollout import Transition

# The learning rate and the gradient clipping are applied apart from this, because they are traced.
_ADAM = optax.scale_by_adam(eps=1e-5)

# The floats of the [ppo] table by key, "potential_weight" for reward shaping, and the run's total of "updates".
Hyperparams = Mapping[str, Float[Array, ""]]
ArrayMetrics = dict[str, Array]
_WeightsAndOptState = tuple[Weights, optax.OptState]


class TrainState(NamedTuple):
    """The state of learning, of which every device holds a copy."""

    weights: Weights
    opt_state: optax.OptState  # Adam's state
    return_moments: ReturnMoments  # for reward scaling
    num_updates: Int[Array, ""]  # the number of updates so far
    key: PRNGKeyArray  # constant; each update folds its number into it


class UpdateConfig(NamedTuple):
    """The settings of an update that are static."""

    epochs: int
    minibatches: int  # in an epoch
    sum_over_devices: Callable[[Any], Any] = lambda tree: tree
    players: int = 1  # in a world


class _Batch(NamedTuple):
    """What the loss needs. A whole batch has leading [time, envs] axes, and a minibatch [sequences, time]."""

    transitions: Transition
    advantage: Float[Array, "_ _"]  # normalised
    value_target: Float[Array, "_ _"]


def init_train_state(agent: Agent, obs: Observation, key: PRNGKeyArray) -> TrainState:
    """Initialises the weights and the optimiser. `agent` gives the architecture, and `obs` is a single observation."""
    weights_key, key = jax.random.split(key)
    weights = init_weights(agent, obs, weights_key)
    return TrainState(weights, _ADAM.init(weights), jnp.zeros(3), jnp.int32(0), key)


def ppo_update(
    agent: Agent,
    config: UpdateConfig,
    hyperparams: Hyperparams,
    train_state: TrainState,
    running_returns: RunningReturns,
    transitions: Transition,
    last_value: Float[Array, " envs"],
    shuffle_keys: PRNGKeyArray,
) -> tuple[TrainState, RunningReturns, ArrayMetrics]:
    """Runs one PPO update on a rollout.

    Args:
        agent: Gives the architecture. Its own weights are not used.
        config: The static settings.
        hyperparams: The traced settings.
        train_state: The weights that collected the rollout, and the optimiser's state.
        running_returns: The returns of the episodes that were in progress when the rollout began, of shape [envs].
        transitions: The rollout.
        last_value: The value of the observation after the rollout's last step.
        shuffle_keys: A key for each environment, which orders its steps into minibatches.

    Returns:
        The new train state, the running returns after the rollout, and the metrics.
    """
    is_valid = ~transitions.is_reset
    num_valid = config.sum_over_devices(jnp.sum(is_valid))

    def mean(values: Float[Array, "time envs"]) -> Float[Array, ""]:
        return _masked_mean(config, values, is_valid)

    # Shape the rewards, and scale them by the spread of the discounted return.
    shaped_reward = transitions.reward
    if transitions.potential_change is not None:
        shaped_reward = shaped_reward + hyperparams["potential_weight"] * transitions.potential_change
    running_returns, returns = accumulate_returns(running_returns, transitions, shaped_reward, hyperparams["discount"])
    moments = update_return_moments(
        train_state.return_moments, num_valid, mean(returns.discounted_return), mean(returns.discounted_return**2)
    )
    scaled_transitions = transitions._replace(reward=scale_rewards(shaped_reward, moments))

    # Estimate the advantages, and normalise them over the whole batch.
    advantage = compute_gae(scaled_transitions, last_value, hyperparams["discount"], hyperparams["trace_decay"])
    value_target = advantage + transitions.value
    centred_advantage = advantage - mean(advantage)
    batch = _Batch(transitions, centred_advantage / jnp.sqrt(mean(centred_advantage**2) + EPSILON), value_target)

    (weights, opt_state), losses = _run_epochs(agent, config, hyperparams, train_state, batch, num_valid, shuffle_keys)
    train_state = TrainState(weights, opt_state, moments, train_state.num_updates + 1, train_state.key)
    return train_state, running_returns, _episode_metrics(config, transitions, returns.episode_return) | losses


def _run_epochs(
    agent: Agent,
    config: UpdateConfig,
    hyperparams: Hyperparams,
    train_state: TrainState,
    batch: _Batch,
    num_valid: Int[Array, ""],
    shuffle_keys: PRNGKeyArray,
) -> tuple[_WeightsAndOptState, ArrayMetrics]:
    """Takes a gradient step for each minibatch of each epoch. Returns the result, and each loss term's mean."""
    learning_rate = hyperparams["learning_rate"] * jnp.maximum(1 - train_state.num_updates / hyperparams["updates"], 0)
    sample_weight = config.minibatches / jnp.maximum(num_valid, 1)  # 1 / the mean number of valid steps in a minibatch

    def minibatch_step(
        carry: _WeightsAndOptState, time_indices: Int[Array, "envs sequences length"]
    ) -> tuple[_WeightsAndOptState, ArrayMetrics]:
        weights, opt_state = carry
        minibatch = _gather_minibatch(batch, time_indices)
        grads, losses = jax.grad(_ppo_loss, has_aux=True)(weights, agent, hyperparams, minibatch, sample_weight)
        grads, losses = config.sum_over_devices((grads, losses))
        clip_gradients = optax.clip_by_global_norm(hyperparams["max_gradient"])
        grads, _ = clip_gradients.update(grads, optax.EmptyState())
        direction, opt_state = _ADAM.update(grads, opt_state)
        return (optax.tree.add_scale(weights, -learning_rate, direction), opt_state), losses

    def epoch(
        carry: _WeightsAndOptState, time_indices: Int[Array, "minibatches envs sequences length"]
    ) -> tuple[_WeightsAndOptState, ArrayMetrics]:
        return lax.scan(minibatch_step, carry, time_indices)

    horizon = len(batch.advantage)
    time_indices = jax.vmap(lambda key: _shuffle_steps(key, config, horizon, agent.recurrent), out_axes=2)(shuffle_keys)
    carry, losses = lax.scan(epoch, (train_state.weights, train_state.opt_state), time_indices)
    # The barrier fixes the order of the sum. Without it, XLA may add up by epoch, which rounds differently.
    losses_by_step = lax.optimization_barrier(jax.tree.map(jnp.ravel, losses))
    return carry, jax.tree.map(jnp.mean, losses_by_step)


def _shuffle_steps(
    key: PRNGKeyArray, config: UpdateConfig, horizon: int, recurrent: bool
) -> Int[Array, "epochs minibatches sequences length"]:
    """Shuffles one environment's steps into minibatches, afresh for each epoch.

    Each minibatch takes equally many steps from every environment, so what it holds does not depend on the number of
    devices. A recurrent agent gets them as one unbroken sequence, and any other as sequences of length 1.
    """
    length = horizon // config.minibatches if recurrent else 1
    order = jnp.argsort(jax.random.bits(key, (config.epochs, horizon // length)), axis=1)
    first_steps = order.reshape(config.epochs, config.minibatches, -1, 1) * length
    return first_steps + jnp.arange(length)[None, None, None]


def _gather_minibatch(batch: _Batch, time_indices: Int[Array, "envs sequences length"]) -> _Batch:
    """Picks each environment's steps from the batch, and merges the environments into the axis of sequences."""
    env_indices = jnp.arange(len(time_indices))[:, None, None]
    return jax.tree.map(lambda leaf: lax.collapse(leaf[time_indices, env_indices], 0, 2), batch)


def _ppo_loss(
    weights: Weights, agent: Agent, hyperparams: Hyperparams, minibatch: _Batch, sample_weight: Float[Array, ""]
) -> tuple[Float[Array, ""], ArrayMetrics]:
    """Returns PPO's clipped loss and its terms.

    Each is this device's part of a mean over the minibatch, in which a valid step counts for `sample_weight`.
    """
    transitions, advantage, value_target = minibatch
    output = apply_network(agent, weights, transitions.obs, transitions.rnn_state[:, 0], transitions.is_reset)
    log_probs = jax.nn.log_softmax(output.logits)
    log_prob = jnp.sum(log_probs * jax.nn.one_hot(transitions.action, len(agent.actions)), axis=-1)
    log_ratio = log_prob - transitions.log_prob
    ratio = jnp.exp(jnp.where(transitions.is_reset, 0, log_ratio))
    clipped_ratio = jnp.clip(ratio, 1 - hyperparams["clip"], 1 + hyperparams["clip"])

    policy_loss = -jnp.minimum(ratio * advantage, clipped_ratio * advantage)
    value_loss = (output.value - value_target) ** 2
    entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
    approx_kl = ratio - 1 - log_ratio
    per_step = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "divergence": approx_kl}
    if transitions.obs.privileged_features.size:
        per_step["state_loss"] = jnp.mean(
            (output.predicted_features - transitions.obs.privileged_features) ** 2, axis=-1
        )
    terms = {name: sample_weight * jnp.sum(term, where=~transitions.is_reset) for name, term in per_step.items()}

    loss = (
        terms["policy_loss"]
        + hyperparams["value_weight"] * terms["value_loss"]
        - hyperparams["entropy"] * terms["entropy"]
        + hyperparams["state_weight"] * terms.get("state_loss", 0)
    )
    return loss, terms | {"loss": loss}


def _episode_metrics(
    config: UpdateConfig, transitions: Transition, episode_return: Float[Array, "time envs"]
) -> ArrayMetrics:
    """Averages over the episodes that ended in the rollout. If none did, those metrics are NaN."""
    is_valid = ~transitions.is_reset
    ends_episode = transitions.done & is_valid
    num_ended = config.sum_over_devices(jnp.sum(ends_episode))  # counts an episode once for each player

    outcomes = {"return": episode_return, "length": transitions.tick.astype(float), **(transitions.scores or {})}
    metrics = {"episodes": num_ended // config.players}
    if config.players > 1:
        # In a zero-sum game the mean return is 0, however well the players do. These two still show progress.
        by_world = episode_return.reshape(len(episode_return), -1, config.players)
        outcomes["best_return"] = jnp.max(by_world, axis=2).repeat(config.players, axis=1)
        metrics["gain"] = _masked_mean(config, jnp.maximum(transitions.reward, 0), is_valid)
    for name, values in outcomes.items():
        metrics[name] = jnp.where(num_ended > 0, _masked_mean(config, values, ends_episode), jnp.nan)
    return metrics


def _masked_mean(
    config: UpdateConfig, values: Float[Array, "time envs"], mask: Bool[Array, "time envs"]
) -> Float[Array, ""]:
    """Returns the mean, over all devices, of the values where the mask is true. It is 0 if there are none."""
    total, count = config.sum_over_devices((jnp.sum(values, where=mask), jnp.maximum(jnp.sum(mask), EPSILON)))
    return jnp.divide(total, count)
