"""PPO's advantages and clipped loss, as the hooks of an `AgentLearner`."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxworld.train.ppo import actor_critic
from jaxworld.train.ppo.config import PpoTable
from jaxworld.train.rl import AgentLearner, Context, NetworkOutput, Transition, compute_gae
from jaxworld.train.rl.algorithm import EPSILON, ArrayMetrics, MinibatchMean


class _Targets(NamedTuple):
    advantage: Float[Array, "time envs"]  # normalised
    value: Float[Array, "time envs"]


class PpoLearner(AgentLearner):
    """Trains an agent with PPO."""

    Options = PpoTable
    init_weights = staticmethod(actor_critic.init_weights)
    run_networks = staticmethod(actor_critic.run_networks)

    @staticmethod
    def targets(context: Context, transitions: Transition, last_value: Float[Array, " envs"]) -> _Targets:
        """Estimates the advantages, and normalises them over the whole batch."""
        is_valid = ~transitions.is_reset
        advantage = compute_gae(transitions, last_value, context.options.discount, context.options.trace_decay)
        value_target = advantage + transitions.value
        centred = advantage - context.mean(advantage, is_valid)
        return _Targets(centred / jnp.sqrt(context.mean(centred**2, is_valid) + EPSILON), value_target)

    @staticmethod
    def loss(
        context: Context, output: NetworkOutput, transitions: Transition, targets: _Targets, mean: MinibatchMean
    ) -> ArrayMetrics:
        """Returns the clipped loss and its terms."""
        options = context.options
        distribution = context.agent.distribution(output.policy)
        log_ratio = distribution.log_prob(transitions.action) - transitions.log_prob
        ratio = jnp.exp(jnp.where(transitions.is_reset, 0, log_ratio))
        clipped_ratio = jnp.clip(ratio, 1 - options.clip, 1 + options.clip)

        per_step = {
            "policy_loss": -jnp.minimum(ratio * targets.advantage, clipped_ratio * targets.advantage),
            "value_loss": (output.value - targets.value) ** 2,
            "entropy": distribution.entropy(),
            "divergence": ratio - 1 - log_ratio,  # the approximate KL divergence
        }
        if transitions.obs.privileged_features.size:
            per_step["state_loss"] = jnp.mean((output.auxiliary - transitions.obs.privileged_features) ** 2, axis=-1)
        terms = {name: mean(term) for name, term in per_step.items()}

        loss = (
            terms["policy_loss"]
            + options.value_weight * terms["value_loss"]
            - options.entropy * terms["entropy"]
            + options.state_weight * terms.get("state_loss", 0)
        )
        return terms | {"loss": loss}
