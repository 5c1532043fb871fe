"""The actor-critic network: the agent's own policy network, and a critic on top of its embedding."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxworld.learned.agent.agent import Agent

_CRITIC_WIDTH = 128

Weights = dict[str, Any]  # the Flax parameters of the "policy" and of the "critic"


class Observation(NamedTuple):
    """What the actor and the critic observe."""

    agent_input: Shaped[Array, "*batch shape"]  # the agent's input: a uint8 frame, or a float32 vector
    # Privileged features of the true state, which only the critic sees. There are none unless `ppo.privileged` is set.
    privileged_features: Float[Array, "*batch features"]


class NetworkOutput(NamedTuple):
    """The output of the actor and the critic for a batch of sequences."""

    logits: Float[Array, "batch time actions"]
    value: Float[Array, "batch time"]
    predicted_features: Float[Array, "batch time features"]  # the privileged features, as told from the agent's input
    rnn_state: Float[Array, "batch width"]  # after the last step


class _Critic(nn.Module):
    """The value head, and an auxiliary head that predicts the privileged features from the agent's embedding."""

    @nn.compact
    def __call__(
        self, embedding: Float[Array, "*batch width"], features: Float[Array, "*batch features"]
    ) -> tuple[Float[Array, "*batch"], Float[Array, "*batch features"]]:
        inputs = jnp.concatenate([embedding, features.astype(embedding.dtype)], axis=-1)
        hidden = nn.relu(nn.Dense(_CRITIC_WIDTH)(inputs))
        value = nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[..., 0]
        if not features.size:
            return value, features
        return value, nn.Dense(features.shape[-1], name="guess")(embedding)


def init_weights(agent: Agent, obs: Observation, key: PRNGKeyArray) -> Weights:
    """Initialises the actor and the critic. `agent` gives the architecture, and `obs` is a single observation."""
    policy_key, critic_key = jax.random.split(key)
    rnn_state = agent.start()[None]
    is_reset = jnp.zeros((1, 1), bool)
    outputs, policy = agent.network.init_with_output(policy_key, obs.agent_input[None, None], rnn_state, is_reset)
    _, embedding, _ = outputs
    critic = _Critic().init(critic_key, embedding, obs.privileged_features[None, None])
    return {"policy": policy["params"], "critic": critic["params"]}


def apply_network(
    agent: Agent,
    weights: Weights,
    obs: Observation,
    rnn_state: Float[Array, "batch width"],
    is_reset: Bool[Array, "batch time"],
) -> NetworkOutput:
    """Runs the actor and the critic over a batch of sequences.

    Args:
        agent: Gives the architecture. Its own weights are not used.
        weights: The weights of both networks.
        obs: Observations with leading [batch, time] axes.
        rnn_state: The recurrent state before the first step.
        is_reset: Marks each episode's final observation, after which the recurrent state is cleared.
    """
    logits, embedding, rnn_state = agent.network.run(weights["policy"], obs.agent_input, rnn_state, is_reset)
    value, predicted_features = _Critic().apply({"params": weights["critic"]}, embedding, obs.privileged_features)
    return NetworkOutput(logits, value, cast(Array, predicted_features), rnn_state)
