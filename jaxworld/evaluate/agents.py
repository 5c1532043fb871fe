"""Loads the agent that a user names, and calls it whether or not JAX can trace it."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action, action_from_buttons
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, suggest_name
from jaxworld.learned.agent.actions import split_press
from jaxworld.learned.agent.agent import Agent
from jaxworld.ops.trees import first_difference, strong_array
from jaxworld.rollouts.policies import is_agent
from jaxworld.rollouts.scripted import random_player
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.storage.atomic import as_path, find_surviving_copy, wrap_os_errors
from jaxworld.storage.pretrained import pretrained, pretrained_names
from jaxworld.train.trained_agents import load_agent

RANDOM = "random"
_PRETRAINED_PREFIX = "agents/"

# (observation, carry, the episode's key, the step's number) -> (action, carry)
Actor = Callable[[Any, Any, PRNGKeyArray, int], tuple[Action, Any]]


@dataclasses.dataclass(frozen=True)
class RandomAgent:
    """The baseline agent, which presses one random button in each step.

    Attributes:
        buttons: The buttons to choose from. They are empty until the agent is matched with a task.
        repeat: The action repeat, in ticks.
        sees: The type of its observations.
    """

    buttons: tuple[str, ...] = ()
    repeat: int = 4
    sees: str = "nothing"

    def start(self) -> None:
        """Returns the initial carry, which is empty."""
        return None

    def observe(self, world: World, state: State, player: Any = 0) -> None:
        """Observes nothing, so that no frame is rendered for this agent."""
        return None

    def act(self, observation: Any, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        """Presses one button, chosen uniformly."""
        return action_from_buttons(self.buttons, random_player(jnp, self.buttons, jax.random.uniform(key))), None


def open_agent(source: Any, trust_code: bool = False) -> tuple[Any, str]:
    """Returns an agent and the name to report it by.

    Args:
        source: An agent, a checkpoint, the folder of a training run, a pretrained agent's name, or "random".
        trust_code: Whether to import the Python code that a run's config names for its agent.
    """
    if isinstance(source, str) and source.strip().casefold() == RANDOM:
        return RandomAgent(), RANDOM
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        agent = _load_agent(name, trust_code)
    else:
        name = type(source).__name__
        agent = source
    if not is_agent(agent) or isinstance(agent, type):
        raise JaxworldValueError(
            f"{name}: this is a {type(agent).__name__}, not an agent. An agent has start() and "
            "act(observation, carry, key); `jaxworld train` leaves one in DIR/final."
        )
    if isinstance(agent, Agent):
        try:
            agent.require_code()
        except JaxworldError as error:
            raise error.with_prefix(name) from None
    return agent, name


def _load_agent(name: str, trust_code: bool) -> Any:
    """Loads a checkpoint or a run's final agent. If there is no such path, `name` must be a pretrained agent's."""
    path = as_path(name)
    with wrap_os_errors(path, "read"):
        exists = find_surviving_copy(path).exists()
    if exists:
        return load_agent(path, trust_code=trust_code)
    if name.strip().casefold().startswith(_PRETRAINED_PREFIX):
        return pretrained(name)
    known = [RANDOM, *(option for option in pretrained_names() if option.startswith(_PRETRAINED_PREFIX))]
    raise JaxworldValueError(
        f"{name}: there is no such checkpoint, and no agent has that name. {suggest_name(name, known)}"
    )


def match_buttons(agent: Any, name: str, buttons: tuple[str, ...], task: str) -> Any:
    """Returns the agent, ready to play a task that has these buttons. The random agent takes them as its own.

    Raises:
        JaxworldValueError: If the agent's `actions` name a button that the task lacks.
    """
    if isinstance(agent, RandomAgent):
        return RandomAgent(buttons)
    if missing := [button for button in _pressed_buttons(agent) if button not in buttons]:
        raise JaxworldValueError(
            f"{name} presses {join_names(missing)}, which {task} lacks. Its buttons are {join_names(buttons)}."
        )
    return agent


def _pressed_buttons(agent: Any) -> tuple[str, ...]:
    if isinstance(agent, Agent):
        return agent.buttons
    actions = getattr(agent, "actions", None)
    if not isinstance(actions, tuple | list):
        return ()
    # A user's own agent may keep anything under `actions`, so only tuples of names count.
    presses = [press for action in actions if isinstance(action, tuple) for press in action if isinstance(press, str)]
    return tuple(dict.fromkeys(split_press(press)[0] for press in presses))


def has_user_observer(agent: Any) -> bool:
    """Returns whether the agent is one that `train` made with a user's observation function."""
    return isinstance(agent, Agent) and agent.user_observer is not None


def observation_type(agent: Any) -> str:
    """Returns the type of the agent's observations, such as "pixels" or "state".

    An agent that has its own `observe` and declares no type could read anything, so it counts as "state". So does
    one that was trained with a user's observation function.
    """
    if has_user_observer(agent):
        return "state"
    default = "state" if hasattr(agent, "observe") else "pixels"
    return getattr(agent, "sees", default)


def call_agent(agent: Any, observation: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    """Calls `agent.act`, checks its result, and returns one player's action and the next carry."""
    result = agent.act(observation, carry, key)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Action)):
        raise JaxworldValueError(f"{type(agent).__name__}.act must return (jw.Action, carry), not {result!r:.80}")
    action, carry = result
    return action.for_players(1), carry


def initial_carry(agent: Any) -> Any:
    """Returns the agent's initial carry as strongly typed arrays, which a `scan` can carry."""
    return jax.tree.map(strong_array, agent.start())


def is_traceable(agent: Any, get_observation: Callable[[], Any]) -> bool:
    """Returns whether JAX can trace the agent. It cannot for NumPy or PyTorch, or if the carry changes shape."""

    def carries_around_one_step(key: PRNGKeyArray) -> tuple[Any, Any]:
        carry = initial_carry(agent)
        _, next_carry = call_agent(agent, get_observation(), carry, key)
        return carry, jax.tree.map(jnp.asarray, next_carry)

    try:
        return first_difference(*jax.eval_shape(carries_around_one_step, jax.random.key(0))) is None
    except JaxworldError:
        raise
    except Exception:  # Each library rejects a tracer in its own way. A real bug shows again in the untraced call.
        return False


def make_actor(agent: Any, traceable: bool) -> Actor:
    """Returns the agent's step function for a Python loop. It is compiled if the agent is `traceable`."""
    if traceable:
        return functools.partial(_compiled_step, JitArgument.wrap(agent))
    return functools.partial(_step, JitArgument(agent, None))


def _step(agent: JitArgument, observation: Any, carry: Any, key: PRNGKeyArray, step: int) -> tuple[Action, Any]:
    return call_agent(agent.value, observation, carry, jax.random.fold_in(key, step))


_compiled_step = jax.jit(_step)
