"""The parallelised Q-network, PQN (Gallici et al., 2025): Q(λ) on parallel environments.

It has no replay buffer and no target network. The layer norms in the agent's dense layers keep it stable instead.
"""

from collections.abc import Callable
from typing import Annotated, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field

from jaxworld.train.rl import AgentLearner, AgentOptions, Context, Decision, NetworkOutput, Transition, compute_gae


class PqnTable(AgentOptions):
    """PQN's hyperparameters, besides those of `AgentOptions`.

    Attributes:
        trace_decay: The λ of Q(λ). With 0 the targets are those of one-step Q-learning.
        epsilon_start: The probability of a random action at the start of the run.
        epsilon_end: That probability once it has decayed.
        epsilon_decay: The share of the run over which it decays linearly.
    """

    synonyms: ClassVar[dict[str, str]] = {
        **AgentOptions.synonyms,
        "lambda": "trace_decay",
        "q_lambda": "trace_decay",
        "eps_start": "epsilon_start",
        "start_e": "epsilon_start",
        "eps_finish": "epsilon_end",
        "end_e": "epsilon_end",
        "eps_decay": "epsilon_decay",
        "exploration_fraction": "epsilon_decay",
    }

    minibatches: Annotated[int, Field(ge=1)] = 8
    max_gradient: Annotated[float, Field(gt=0)] = 10.0
    trace_decay: Annotated[float, Field(ge=0, le=1)] = 0.65
    epsilon_start: Annotated[float, Field(ge=0, le=1)] = 1.0
    epsilon_end: Annotated[float, Field(ge=0, le=1)] = 0.05
    epsilon_decay: Annotated[float, Field(gt=0, le=1)] = 0.3


class PqnLearner(AgentLearner):
    """Trains an agent whose network's outputs are Q-values. The trained agent takes the action with the highest."""

    Options = PqnTable
    greedy = True

    @staticmethod
    def decide(context: Context, output: NetworkOutput, uniform: Float[Array, " envs"]) -> Decision:
        """Acts ε-greedily. The value of an observation is its highest Q-value."""
        options = context.options
        decayed = jnp.minimum(context.progress / options.epsilon_decay, 1)
        epsilon = options.epsilon_start + decayed * (options.epsilon_end - options.epsilon_start)

        # A number that lies below epsilon is uniform there, so it can also choose the random action.
        num_actions = output.policy.shape[-1]
        random_action = jnp.minimum(uniform / epsilon * num_actions, num_actions - 1).astype(jnp.int32)
        action = jnp.where(uniform < epsilon, random_action, jnp.argmax(output.policy, axis=-1))
        return Decision(action, jnp.zeros_like(uniform), jnp.max(output.policy, axis=-1))

    @staticmethod
    def targets(context: Context, transitions: Transition, last_value: Float[Array, " envs"]) -> Array:
        """Returns Peng's λ-returns. A λ-return is always the value plus GAE's advantage."""
        options = context.options
        return transitions.value + compute_gae(transitions, last_value, options.discount, options.trace_decay)

    @staticmethod
    def loss(
        context: Context, output: NetworkOutput, transitions: Transition, targets: Array, mean: Callable[[Array], Array]
    ) -> dict[str, Array]:
        """Regresses the Q-value of each action that was taken on its λ-return."""
        q_value = jnp.take_along_axis(output.policy, transitions.action[..., None], axis=-1)[..., 0]
        return {"loss": mean(0.5 * (q_value - targets) ** 2), "q_value": mean(q_value)}
