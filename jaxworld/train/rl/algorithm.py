"""The hooks in which learners of agents differ, and the types that those take."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.learned.agent.agent import Agent

EPSILON = 1e-8

Weights = dict[str, Any]  # the Flax parameters of each network. Those of the agent are under "policy".
ArrayMetrics = dict[str, Array]
MinibatchMean = Callable[[Float[Array, "sequences time"]], Float[Array, ""]]


class Observation(NamedTuple):
    """What the networks observe.

    Attributes:
        agent_input: A uint8 frame, a float32 vector, or the result of the user's observation function.
        privileged_features: The state features, for PPO's critic. There are none unless `ppo.privileged` is set.
    """

    agent_input: Any
    privileged_features: Float[Array, "*batch features"]


class NetworkOutput(NamedTuple):
    """What the networks give for a batch of observations.

    Attributes:
        policy: The outputs of the agent's network: logits or Q-values, and the parameters of any continuous actions.
        value: The critic's estimate, or zeros without a critic.
        auxiliary: Any other pytree of outputs that the loss needs.
    """

    policy: Float[Array, "*batch outputs"]
    value: Float[Array, "*batch"]
    auxiliary: Any = None


class Decision(NamedTuple):
    """What each environment does in one step of a rollout. The step's `Transition` keeps all three fields.

    Attributes:
        action: A sample of `agent.distribution`. For an agent with one set of actions, that is an index into it.
        log_prob: The log probability of the action, or zeros if the loss does not need it.
        value: The value of the observation, from which returns bootstrap.
    """

    action: Any
    log_prob: Float[Array, " envs"]
    value: Float[Array, " envs"]


class Transition(NamedTuple):
    """The steps of a rollout, with leading [time, envs] axes, or of a minibatch, with [sequences, time].

    Attributes:
        obs: The observation before the step.
        rnn_state: The recurrent state before the step.
        is_reset: Whether `obs` is an episode's final observation. Such a step only resets, and the loss leaves it out.
        action: As in `Decision`.
        log_prob: As in `Decision`.
        value: As in `Decision`.
        reward: The step's reward. The hooks get it shaped, and divided by the spread of the discounted return.
        terminated: Whether the episode has ended for good, after the step.
        done: Whether it has terminated or is truncated.
        tick: The episode's length in ticks, after the step.
        scores: The game's own scores, after the step.
        potential_change: For reward shaping. It is 0 in a step that only resets.
    """

    obs: Observation
    rnn_state: Float[Array, "time envs width"]
    is_reset: Bool[Array, "time envs"]
    action: Any
    log_prob: Float[Array, "time envs"]
    value: Float[Array, "time envs"]
    reward: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]
    done: Bool[Array, "time envs"]
    tick: Int[Array, "time envs"]
    scores: Mapping[str, Float[Array, "time envs"]] | None = None
    potential_change: Float[Array, "time envs"] | None = None


class Context(NamedTuple):
    """What a hook knows about its run.

    Attributes:
        agent: The agent without weights. It gives the network and the actions.
        options: The learner's table. Its floats are traced, so Python cannot branch on them.
        progress: The share of the run's updates that are done, from 0 to 1.
        players: The number of players in a world.
        sum_over_devices: Sums a pytree over the devices, each of which holds some of the environments.
    """

    agent: Agent
    options: Any
    progress: Float[Array, ""]
    players: int = 1
    sum_over_devices: Callable[[Any], Any] = lambda tree: tree

    def mean(self, values: Float[Array, "time envs"], mask: Bool[Array, "time envs"]) -> Float[Array, ""]:
        """Returns the mean, over all devices, of the values where the mask is true. It is 0 if there are none."""
        total, count = self.sum_over_devices((jnp.sum(values, where=mask), jnp.maximum(jnp.sum(mask), EPSILON)))
        return jnp.divide(total, count)


class Algorithm:
    """The hooks of an `AgentLearner`. They are pure JAX functions, and only `targets` and `loss` have no default."""

    @staticmethod
    def init_weights(agent: Agent, obs: Observation, key: PRNGKeyArray) -> Weights:
        """Initialises the networks, given one observation with leading [1, 1] axes."""
        memory = jnp.zeros((1, agent.network.memory_width))
        return {"policy": agent.network.init(key, obs.agent_input, memory, jnp.zeros((1, 1), bool))["params"]}

    @staticmethod
    def run_networks(
        agent: Agent,
        weights: Weights,
        obs: Observation,
        rnn_state: Float[Array, "sequences width"],
        is_reset: Bool[Array, "sequences time"],
    ) -> tuple[NetworkOutput, Float[Array, "sequences width"]]:
        """Runs the networks over sequences. Returns their output, and the recurrent state after the last step."""
        outputs, _, rnn_state = agent.network.run(weights["policy"], obs.agent_input, rnn_state, is_reset)
        return NetworkOutput(outputs, jnp.zeros(is_reset.shape)), rnn_state

    @staticmethod
    def decide(context: Context, output: NetworkOutput, uniform: Float[Array, "envs *noise"]) -> Decision:
        """Chooses each environment's action, given random numbers in [0, 1). By default it samples from the policy."""
        distribution = context.agent.distribution(output.policy)
        action = distribution.sample(uniform)
        return Decision(action, distribution.log_prob(action), output.value)

    @staticmethod
    def targets(context: Context, transitions: Transition, last_value: Float[Array, " envs"]) -> Any:
        """Returns what the loss needs to know of a whole rollout, as a pytree with leading [time, envs] axes.

        `last_value` is the value of the observation after the rollout's last step.
        """
        raise NotImplementedError("an AgentLearner must define targets(context, transitions, last_value)")

    @staticmethod
    def loss(
        context: Context, output: NetworkOutput, transitions: Transition, targets: Any, mean: MinibatchMean
    ) -> ArrayMetrics:
        """Returns a minibatch's loss under the key "loss", and any other scalars to log.

        `mean` averages a value of each step over the minibatch, without the steps that only reset.
        """
        raise NotImplementedError("an AgentLearner must define loss(context, output, transitions, targets, mean)")


def act(
    algorithm: type[Algorithm],
    context: Context,
    weights: Weights,
    obs: Observation,
    rnn_state: Float[Array, "envs width"],
    is_reset: Bool[Array, " envs"],
    uniform: Float[Array, "envs *noise"],
) -> tuple[Decision, Float[Array, "envs width"]]:
    """Runs the networks for one step. Returns each environment's decision, and its next recurrent state."""
    obs_sequence = jax.tree.map(lambda leaf: leaf[:, None], obs)
    output, rnn_state = algorithm.run_networks(context.agent, weights, obs_sequence, rnn_state, is_reset[:, None])
    return algorithm.decide(context, jax.tree.map(lambda leaf: leaf[:, 0], output), uniform), rnn_state
