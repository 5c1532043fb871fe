"""The agent and its critic."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxworld.learned.agent.agent import Agent

_CRITIC_WIDTH = 128


class Seen(NamedTuple):
    observation: Shaped[Array, "*lead shape"]
    hints: Float[Array, "*lead hints"]  # of the true state, for the critic alone; there may be none


class Opinion(NamedTuple):
    logits: Float[Array, "batch time actions"]
    value: Float[Array, "batch time"]
    guess: Float[Array, "batch time hints"]  # of the hints, from what the agent saw
    memory: Float[Array, "batch width"]


class _Critic(nn.Module):
    @nn.compact
    def __call__(
        self, embedding: Float[Array, "*lead width"], hints: Float[Array, "*lead hints"]
    ) -> tuple[Float[Array, "*lead"], Float[Array, "*lead hints"]]:
        x = nn.relu(nn.Dense(_CRITIC_WIDTH)(jnp.concatenate([embedding, hints.astype(embedding.dtype)], axis=-1)))
        value = nn.Dense(1, kernel_init=nn.initializers.zeros)(x)[..., 0]
        return value, nn.Dense(hints.shape[-1], name="guess")(embedding) if hints.size else hints


def first_weights(agent: Agent, seen: Seen, key: PRNGKeyArray) -> dict[str, Any]:
    """`agent` gives only the shapes, and `seen` is one step's."""
    policy_key, critic_key = jax.random.split(key)
    inputs = seen.observation[None, None], agent.start()[None], jnp.zeros((1, 1), bool)
    (_, embedding, _), policy = agent.network.init_with_output(policy_key, *inputs)
    critic = _Critic().init(critic_key, embedding, seen.hints[None, None])
    return {"policy": policy["params"], "critic": critic["params"]}


def consider(
    agent: Agent,
    weights: dict[str, Any],
    seen: Seen,
    memory: Float[Array, "batch width"],
    last: Bool[Array, "batch time"],
) -> Opinion:
    """`last` marks an episode's last observation, after which the memory is cleared."""
    logits, embedding, memory = agent.network.run(weights["policy"], seen.observation, memory, last)
    value, guess = _Critic().apply({"params": weights["critic"]}, embedding, seen.hints)
    return Opinion(logits, value, cast(Array, guess), memory)
