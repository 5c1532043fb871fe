"""`jw.collect`: a rollout that returns observations, actions, rewards and endings, and an agent's carry."""

from typing import Any, NamedTuple

import jax
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.checks import validate_state
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.envs.observer import Observe, Observer
from jaxworld.rollouts.policies import is_agent
from jaxworld.rollouts.rollout import RolloutJob


class Transitions(NamedTuple):
    """The steps of a batch of worlds. Every array has leading [steps, batch] axes.

    In a world with several players, a [players] axis follows in `action`, `reward` and each player's `observation`.

    Attributes:
        observation: Of the state in which the action was chosen. After a step that ends an episode, the next
            observation is the first of a new one.
        action: The action that was taken. A field that the policy left out is 0.
        reward: The sum over the step's ticks.
        terminated: Whether the step ended the episode by a death or a rule.
        truncated: Whether the step ended the episode by its timeout.
    """

    observation: Any
    action: Action
    reward: Float[Array, "steps batch *players"]
    terminated: Bool[Array, "steps batch"]
    truncated: Bool[Array, "steps batch"]


class CollectResult(NamedTuple):
    """What `jw.collect` returns: the named tuple `(states, carry, transitions)`.

    Attributes:
        states: The state of each world after the last step and any reset, with a leading [batch] axis.
        carry: The agent's carry that goes with `states`, with a leading [batch] axis. None for any other policy.
        transitions: What happened in each step.
    """

    states: State
    carry: Any
    transitions: Transitions


def collect(
    world: World,
    states: State,
    policy: Any,
    key: PRNGKeyArray,
    *,
    steps: int,
    repeat: int | None = None,
    observe: Observe = None,
    carry: Any = None,
) -> CollectResult:
    """Steps a batch of worlds with a policy, and returns the observations, actions, rewards and endings.

    This is the loop of `jw.rollout` with autoreset, so the same arguments give the same run, and it too works under
    `jit`, `scan`, `vmap` and `grad`. Given to `jw.rollout` with the same `states` and `repeat`, the actions repeat it.

    To go on, pass the returned `states` and `carry` to the next call, with a new key. Two calls of n steps then equal
    one of 2n, apart from the random numbers that the policy draws.

    Args:
        world: The world, which the whole batch shares.
        states: The states to start from, with a leading [batch] axis, as `jax.vmap(world.reset)` gives them.
        policy: A function, an agent or an action sequence, as for `jw.rollout`.
        key: The random key for the policy. The worlds' own randomness comes from `states.key`.
        steps: The number of steps.
        repeat: The action repeat: the number of ticks in a step. The default is an agent's own `repeat`, or else 1.
        observe: What to return as the observation: "pixels" (the default), "state", the name of a channel of `Frame`,
            or a function `observe(world, state)` that returns any pytree. With several players, a name or a function
            `observe(world, state, player)` gives one for each. It does not change what an agent sees.
        carry: An agent's carry from the last call. By default, every world begins with the agent's `start()`, as it
            does whenever an episode ends.

    Returns:
        The named tuple `(states, carry, transitions)`.

    Raises:
        JaxworldError: If an argument is wrong, a user's function fails, the result would not fit in memory, or a world
            overflows its capacity. Under `jit`, `vmap` or `grad` an overflow cannot raise, so check `states.overflow`.
    """
    states = validate_state(world, states, batch=True)
    recorder = _TransitionRecorder(Observer.create(observe, world), is_agent(policy))
    job = RolloutJob.create(world, states, policy, key, recorder, steps=steps, repeat=repeat, carry=carry)
    return CollectResult(*job.run())


class _TransitionRecorder(struct.PyTreeNode):
    """Records one world's step as a row of `Transitions`."""

    observer: Observer
    is_agent: bool = struct.field(pytree_node=False)  # an agent observes too, and the two should share their frame

    def __call__(self, world: World, before: State, action: Action, after: State) -> Transitions:
        observation = self.observer(world, before, as_kernel=not self.is_agent)
        action = action.for_players(world.players)
        reward = after.reward
        if world.players == 1:
            action, reward = jax.tree.map(lambda field: field[0], (action, reward))
        return Transitions(observation, action, reward, after.terminated, after.truncated)
