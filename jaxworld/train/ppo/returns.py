"""What episodes earned, and how much better than expected each action did."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxworld.train.ppo.rollout import Experience


class Tally(NamedTuple):
    """Of the episode so far."""

    total: Float[Array, "*lead"]
    discounted: Float[Array, "*lead"]  # with the earlier rewards discounted; its spread sets the rewards' scale


def tally_rewards(
    tally: Tally, experience: Experience, taught: Float[Array, "time worlds"], discount: Float[Array, ""]
) -> tuple[Tally, Tally]:
    """The tally after the last step, and after each. `taught` is the reward with what training adds to it."""

    def add(tally: Tally, step: tuple[Array, Array, Array]) -> tuple[Tally, Tally]:
        reward, shaped, last = step
        tally = Tally(
            *(jnp.where(last, 0, one) for one in (tally.total + reward, discount * tally.discounted + shaped))
        )
        return tally, tally

    return lax.scan(add, tally, (experience.reward, taught, experience.last))


def advantages(
    experience: Experience, final_value: Float[Array, " worlds"], discount: Float[Array, ""], decay: Float[Array, ""]
) -> Float[Array, "time worlds"]:
    """Generalised advantage estimates. A truncated episode is still worth the value of its last observation."""
    next_value = jnp.concatenate([experience.value[1:], final_value[None]])
    surprise = experience.reward + discount * jnp.where(experience.terminated, 0, next_value) - experience.value

    def back(later: Float[Array, " worlds"], step: tuple[Array, Array]) -> tuple[Array, Array]:
        surprise, ended = step
        advantage = surprise + discount * decay * jnp.where(ended, 0, later)
        return advantage, advantage

    return lax.scan(back, jnp.zeros_like(final_value), (surprise, experience.ended), reverse=True)[1]
