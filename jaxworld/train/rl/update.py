"""An update: from one rollout to new weights and metrics.

It needs only the transitions, so they may come from jaxworld or from another simulator. On several devices, each holds
some of the environments and a copy of the weights, and every mean and gradient is summed over the devices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.learned.agent.agent import Agent
from jaxworld.learned.agent.observations import describe_spec, observation_spec
from jaxworld.train.rl.algorithm import Algorithm, ArrayMetrics, Context, Observation, Transition, Weights
from jaxworld.train.rl.config import AgentOptions
from jaxworld.train.rl.returns import (
    ReturnMoments,
    RunningReturns,
    accumulate_returns,
    scale_rewards,
    update_return_moments,
)

# The learning rate and the gradient clipping are applied apart from this, because they are traced.
_ADAM = optax.scale_by_adam(eps=1e-5)

_WeightsAndOptState = tuple[Weights, optax.OptState]


class TrainState(NamedTuple):
    """The state of learning, of which every device holds a copy."""

    weights: Weights
    opt_state: optax.OptState  # Adam's state
    return_moments: ReturnMoments  # for reward scaling
    num_updates: Int[Array, ""]  # the number of updates so far
    key: PRNGKeyArray  # constant; each update folds its number into it


class _Batch(NamedTuple):
    """What the loss needs. A whole batch has leading [time, envs] axes, and a minibatch [sequences, time]."""

    transitions: Transition
    targets: Any


def init_train_state(algorithm: type[Algorithm], agent: Agent, obs: Observation, key: PRNGKeyArray) -> TrainState:
    """Initialises the weights and the optimiser. `agent` gives the architecture, and `obs` is a single observation."""
    weights_key, key = jax.random.split(key)
    weights = algorithm.init_weights(agent, jax.tree.map(lambda leaf: leaf[None, None], obs), weights_key)
    return TrainState(weights, _ADAM.init(weights), jnp.zeros(3), jnp.int32(0), key)


def update(
    algorithm: type[Algorithm],
    context: Context,
    train_state: TrainState,
    running_returns: RunningReturns,
    transitions: Transition,
    last_value: Float[Array, " envs"],
    shuffle_keys: PRNGKeyArray,
) -> tuple[TrainState, RunningReturns, ArrayMetrics]:
    """Learns from one rollout.

    Args:
        algorithm: Gives the networks, the targets and the loss.
        context: The agent and the settings.
        train_state: The weights that collected the rollout, and the optimiser's state.
        running_returns: The returns of the episodes that were in progress when the rollout began, of shape [envs].
        transitions: The rollout.
        last_value: The value of the observation after the rollout's last step.
        shuffle_keys: A key for each environment, which orders its steps into minibatches.

    Returns:
        The new train state, the running returns after the rollout, and the metrics.
    """
    options = context.options
    is_valid = ~transitions.is_reset
    num_valid = context.sum_over_devices(jnp.sum(is_valid))

    # Shape the rewards, and scale them by the spread of the discounted return.
    shaped_reward = transitions.reward
    if transitions.potential_change is not None:
        shaped_reward = shaped_reward + options.potential_weight * transitions.potential_change
    running_returns, returns = accumulate_returns(running_returns, transitions, shaped_reward, options.discount)
    mean_return = context.mean(returns.discounted_return, is_valid)
    mean_square_return = context.mean(returns.discounted_return**2, is_valid)
    moments = update_return_moments(train_state.return_moments, num_valid, mean_return, mean_square_return)
    scaled_transitions = transitions._replace(reward=scale_rewards(shaped_reward, moments))

    targets = algorithm.targets(context, scaled_transitions, last_value)
    if any(jnp.shape(leaf)[:2] != is_valid.shape for leaf in jax.tree.leaves(targets)):
        raise TypeError(
            f"targets must return arrays with leading [time, envs] = {list(is_valid.shape)} axes, "
            f"not {describe_spec(observation_spec(targets))}"
        )
    batch = _Batch(scaled_transitions, targets)
    (weights, opt_state), losses = _run_epochs(algorithm, context, train_state, batch, num_valid, shuffle_keys)
    train_state = TrainState(weights, opt_state, moments, train_state.num_updates + 1, train_state.key)
    return train_state, running_returns, _episode_metrics(context, transitions, returns.episode_return) | losses


def _run_epochs(
    algorithm: type[Algorithm],
    context: Context,
    train_state: TrainState,
    batch: _Batch,
    num_valid: Int[Array, ""],
    shuffle_keys: PRNGKeyArray,
) -> tuple[_WeightsAndOptState, ArrayMetrics]:
    """Takes a gradient step for each minibatch of each epoch. Returns the result, and each loss term's mean."""
    options = context.options
    learning_rate = options.learning_rate * jnp.maximum(1 - context.progress, 0)
    sample_weight = options.minibatches / jnp.maximum(num_valid, 1)  # 1 / the mean number of valid steps in a minibatch

    def minibatch_step(
        carry: _WeightsAndOptState, time_indices: Int[Array, "envs sequences length"]
    ) -> tuple[_WeightsAndOptState, ArrayMetrics]:
        weights, opt_state = carry
        minibatch = _gather_minibatch(batch, time_indices)
        grads, losses = jax.grad(_minibatch_loss, has_aux=True)(weights, algorithm, context, minibatch, sample_weight)
        grads, losses = context.sum_over_devices((grads, losses))
        clip_gradients = optax.clip_by_global_norm(options.max_gradient)
        grads, _ = clip_gradients.update(grads, optax.EmptyState())
        direction, opt_state = _ADAM.update(grads, opt_state)
        return (optax.tree.add_scale(weights, -learning_rate, direction), opt_state), losses

    def epoch(
        carry: _WeightsAndOptState, time_indices: Int[Array, "minibatches envs sequences length"]
    ) -> tuple[_WeightsAndOptState, ArrayMetrics]:
        return lax.scan(minibatch_step, carry, time_indices)

    time_indices = jax.vmap(lambda key: _shuffle_steps(key, options, context.agent.recurrent), out_axes=2)(shuffle_keys)
    carry, losses = lax.scan(epoch, (train_state.weights, train_state.opt_state), time_indices)
    # The barrier fixes the order of the sum. Without it, XLA may add up by epoch, which rounds differently.
    losses_by_step = lax.optimization_barrier(jax.tree.map(jnp.ravel, losses))
    return carry, jax.tree.map(jnp.mean, losses_by_step)


def _shuffle_steps(
    key: PRNGKeyArray, options: AgentOptions, recurrent: bool
) -> Int[Array, "epochs minibatches sequences length"]:
    """Shuffles one environment's steps into minibatches, afresh for each epoch.

    Each minibatch takes equally many steps from every environment, so what it holds does not depend on the number of
    devices. A recurrent agent gets them as one unbroken sequence, and any other as sequences of length 1.
    """
    length = options.horizon // options.minibatches if recurrent else 1
    order = jnp.argsort(jax.random.bits(key, (options.epochs, options.horizon // length)), axis=1)
    first_steps = order.reshape(options.epochs, options.minibatches, -1, 1) * length
    return first_steps + jnp.arange(length)[None, None, None]


def _gather_minibatch(batch: _Batch, time_indices: Int[Array, "envs sequences length"]) -> _Batch:
    """Picks each environment's steps from the batch, and merges the environments into the axis of sequences."""
    env_indices = jnp.arange(len(time_indices))[:, None, None]
    return jax.tree.map(lambda leaf: lax.collapse(leaf[time_indices, env_indices], 0, 2), batch)


def _minibatch_loss(
    weights: Weights, algorithm: type[Algorithm], context: Context, minibatch: _Batch, sample_weight: Float[Array, ""]
) -> tuple[Float[Array, ""], ArrayMetrics]:
    """Returns the loss and its terms.

    Each is this device's part of a mean over the minibatch, in which a valid step counts for `sample_weight`.
    """
    transitions, targets = minibatch
    is_reset = transitions.is_reset

    def mean(values: Float[Array, "sequences time"]) -> Float[Array, ""]:
        if jnp.shape(values) != is_reset.shape:
            raise TypeError(f"mean takes a value for each step, of shape {is_reset.shape}, not {jnp.shape(values)}")
        return sample_weight * jnp.sum(values, where=~is_reset)

    output, _ = algorithm.run_networks(context.agent, weights, transitions.obs, transitions.rnn_state[:, 0], is_reset)
    terms = algorithm.loss(context, output, transitions, targets, mean)
    if not isinstance(terms, dict) or "loss" not in terms or any(map(jnp.ndim, terms.values())):
        found = describe_spec(observation_spec(terms))
        raise TypeError(f'loss must return a dict of scalars that has the key "loss", not {found}')
    return terms["loss"], terms


def _episode_metrics(
    context: Context, transitions: Transition, episode_return: Float[Array, "time envs"]
) -> ArrayMetrics:
    """Averages over the episodes that ended in the rollout. If none did, those metrics are NaN."""
    is_valid = ~transitions.is_reset
    ends_episode = transitions.done & is_valid
    num_ended = context.sum_over_devices(jnp.sum(ends_episode))  # counts an episode once for each player

    outcomes = {"return": episode_return, "length": transitions.tick.astype(float), **(transitions.scores or {})}
    metrics = {"episodes": num_ended // context.players}
    if context.players > 1:
        # In a zero-sum game the mean return is 0, however well the players do. These two still show progress.
        by_world = episode_return.reshape(len(episode_return), -1, context.players)
        outcomes["best_return"] = jnp.max(by_world, axis=2).repeat(context.players, axis=1)
        metrics["gain"] = context.mean(jnp.maximum(transitions.reward, 0), is_valid)
    for name, values in outcomes.items():
        metrics[name] = jnp.where(num_ended > 0, context.mean(values, ends_episode), jnp.nan)
    return metrics
