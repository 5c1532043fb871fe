"""The actor-critic network: the agent's own policy network, and a critic on top of its embedding."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.learned.agent.agent import Agent
from jaxworld.train.rl.algorithm import NetworkOutput, Observation, Weights

_CRITIC_WIDTH = 128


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
    """Initialises the "policy" and the "critic", given one observation with leading [1, 1] axes."""
    policy_key, critic_key = jax.random.split(key)
    rnn_state = jnp.zeros((1, agent.network.memory_width))
    is_reset = jnp.zeros((1, 1), bool)
    (_, embedding, _), policy = agent.network.init_with_output(policy_key, obs.agent_input, rnn_state, is_reset)
    critic = _Critic().init(critic_key, embedding, obs.privileged_features)
    return {"policy": policy["params"], "critic": critic["params"]}


def run_networks(
    agent: Agent,
    weights: Weights,
    obs: Observation,
    rnn_state: Float[Array, "sequences width"],
    is_reset: Bool[Array, "sequences time"],
) -> tuple[NetworkOutput, Float[Array, "sequences width"]]:
    """Runs the actor and the critic. The auxiliary output is the prediction of the privileged features."""
    outputs, embedding, rnn_state = agent.network.run(weights["policy"], obs.agent_input, rnn_state, is_reset)
    value, predicted_features = _Critic().apply({"params": weights["critic"]}, embedding, obs.privileged_features)
    return NetworkOutput(outputs, value, predicted_features), rnn_state
