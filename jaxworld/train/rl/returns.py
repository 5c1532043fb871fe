"""Running returns, the reward scaling that follows from them, and generalised advantage estimation (GAE)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxworld.train.rl.algorithm import EPSILON, Transition

# The reward scale is at least this share of the returns' root mean square. Otherwise returns that never vary would
# scale the rewards without bound.
_MIN_RELATIVE_STD = 0.1

ReturnMoments = Float[Array, "3"]  # the count, the mean and the mean square of all discounted returns so far


class RunningReturns(NamedTuple):
    """The return of each environment's episode so far."""

    episode_return: Float[Array, "*batch"]  # the sum of the world's own rewards, for the metrics
    # The sum of the shaped rewards, with the earlier ones discounted, for reward scaling
    discounted_return: Float[Array, "*batch"]


def accumulate_returns(
    running_returns: RunningReturns,
    transitions: Transition,
    shaped_reward: Float[Array, "time envs"],
    discount: Float[Array, ""],
) -> tuple[RunningReturns, RunningReturns]:
    """Adds a rollout's rewards to the running returns.

    Returns:
        The running returns after the last step, of shape [envs], and after every step, of shape [time, envs].
    """

    def add_step(before: RunningReturns, step: tuple[Array, Array, Array]) -> tuple[RunningReturns, RunningReturns]:
        reward, shaped_reward, is_reset = step
        episode_return = jnp.where(is_reset, 0, before.episode_return + reward)
        discounted_return = jnp.where(is_reset, 0, discount * before.discounted_return + shaped_reward)
        after = RunningReturns(episode_return, discounted_return)
        return after, after

    return lax.scan(add_step, running_returns, (transitions.reward, shaped_reward, transitions.is_reset))


def update_return_moments(
    moments: ReturnMoments, batch_count: Int[Array, ""], batch_mean: Float[Array, ""], batch_square: Float[Array, ""]
) -> ReturnMoments:
    """Merges the count, the mean and the mean square of a batch of discounted returns into the running moments."""
    count = moments[0] + batch_count
    batch_moments = jnp.stack([batch_mean, batch_square])
    mean, mean_square = moments[1:] + (batch_moments - moments[1:]) * batch_count / jnp.maximum(count, 1)
    return jnp.stack([count, mean, mean_square])


def scale_rewards(reward: Float[Array, "time envs"], moments: ReturnMoments) -> Float[Array, "time envs"]:
    """Divides rewards by the standard deviation of the discounted return, as Gymnasium's `NormalizeReward` does."""
    _, mean, mean_square = moments
    std = jnp.sqrt(jnp.maximum(mean_square - mean**2, 0))
    return reward / jnp.maximum(std, _MIN_RELATIVE_STD * jnp.sqrt(mean_square) + EPSILON)


def compute_gae(
    transitions: Transition, last_value: Float[Array, " envs"], discount: Float[Array, ""], gae_lambda: Float[Array, ""]
) -> Float[Array, "time envs"]:
    """Returns the generalised advantage estimate of every step.

    A truncated episode bootstraps from the value of its final observation, and a terminated one does not.

    Args:
        transitions: The rollout, of which `reward`, `value`, `terminated` and `done` are read.
        last_value: The value of the observation after the rollout's last step.
        discount: The discount factor, gamma.
        gae_lambda: GAE's lambda. With 1, and values of zero, the result is the discounted return.
    """
    next_value = jnp.concatenate([transitions.value[1:], last_value[None]])
    td_error = transitions.reward + discount * jnp.where(transitions.terminated, 0, next_value) - transitions.value

    def step_back(next_advantage: Float[Array, " envs"], step: tuple[Array, Array]) -> tuple[Array, Array]:
        td_error, done = step
        advantage = td_error + discount * gae_lambda * jnp.where(done, 0, next_advantage)
        return advantage, advantage

    _, advantages = lax.scan(step_back, jnp.zeros_like(last_value), (td_error, transitions.done), reverse=True)
    return advantages
