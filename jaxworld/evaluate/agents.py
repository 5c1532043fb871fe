"""Finds the agent that a user names, and calls it whether or not JAX can trace it."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import BUTTONS, Action, press
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, suggestion
from jaxworld.ops.trees import first_difference, strong_array
from jaxworld.rollouts.policies import is_agent
from jaxworld.rollouts.scripted import random_player
from jaxworld.rollouts.user_functions import Held
from jaxworld.storage.atomic import as_path, os_errors, surviving
from jaxworld.storage.checkpoints.checkpoint import load
from jaxworld.storage.pretrained import pretrained, pretrained_names

RANDOM = "random"
_SHIPPED = "agents/"

# (observation, carry, the episode's key, the step's number) -> (action, carry)
Actor = Callable[[Any, Any, PRNGKeyArray, int], tuple[Action, Any]]


@dataclasses.dataclass(frozen=True)
class RandomAgent:
    """The baseline: one button a step. With no buttons it waits to be given the task's."""

    buttons: tuple[str, ...] = ()
    repeat: int = 4
    sees: str = "nothing"

    def start(self) -> None:
        return None

    def observe(self, world: World, state: State, player: Any = 0) -> None:
        return None

    def act(self, observation: Any, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return press(self.buttons, random_player(jnp, self.buttons, jax.random.uniform(key))), None


def open_agent(given: Any) -> tuple[Any, str]:
    """An agent and its name, from "random", a checkpoint, a run's folder, a shipped name or the agent itself."""
    if not isinstance(given, str | os.PathLike):
        agent, name = given, type(given).__name__
    elif isinstance(given, str) and given.strip().casefold() == RANDOM:
        return RandomAgent(), RANDOM
    else:
        agent, name = _load(os.fsdecode(given)), os.fsdecode(given)
    if not is_agent(agent) or isinstance(agent, type):
        raise JaxworldValueError(
            f"{name}: this is a {type(agent).__name__}, not an agent. An agent has start() and "
            "act(observation, carry, key); `jaxworld train` leaves one in DIR/final."
        )
    return agent, name


def _load(name: str) -> Any:
    path = as_path(name)
    with os_errors(path, "read"):
        exists, finished = surviving(path).exists(), surviving(path / "final").is_dir()
    if exists:
        return load(path / "final" if finished else path)
    if name.strip().casefold().startswith(_SHIPPED):
        return pretrained(name)
    known = [RANDOM, *(shipped for shipped in pretrained_names() if shipped.startswith(_SHIPPED))]
    raise JaxworldValueError(
        f"{name}: there is no such checkpoint, and no agent has that name. {suggestion(name, known)}"
    )


def fit_buttons(agent: Any, name: str, buttons: tuple[str, ...], task: str) -> Any:
    """The agent as it plays a task with these buttons. One that declares others is refused."""
    if isinstance(agent, RandomAgent):
        return RandomAgent(tuple(button for button in buttons if button in BUTTONS))
    actions = getattr(agent, "actions", None)
    named = [held for held in actions if isinstance(held, tuple)] if isinstance(actions, tuple | list) else []
    used = dict.fromkeys(button for held in named for button in held if isinstance(button, str))
    if missing := [button for button in used if button not in buttons]:
        raise JaxworldValueError(
            f"{name} presses {listing(missing)}, which {task} lacks. Its buttons are {listing(buttons)}."
        )
    return agent


def sees(agent: Any) -> str:
    """An agent that makes its own observations, and does not say of what, may be reading anything in the state."""
    return getattr(agent, "sees", "state" if hasattr(agent, "observe") else "pixels")


def act(agent: Any, observation: Any, carry: Any, key: PRNGKeyArray) -> tuple[Action, Any]:
    result = agent.act(observation, carry, key)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Action)):
        raise JaxworldValueError(f"{type(agent).__name__}.act must return (jw.Action, carry), not {result!r:.80}")
    return result[0].for_players(1), result[1]


def first_carry(agent: Any) -> Any:
    return jax.tree.map(strong_array, agent.start())


def is_traceable(agent: Any, look: Callable[[], Any]) -> bool:
    """False for an agent written in NumPy or PyTorch, or one whose carry changes shape. `look` gives an observation."""

    def once(key: PRNGKeyArray) -> tuple[Any, Any]:
        carry = first_carry(agent)
        return carry, jax.tree.map(jnp.asarray, act(agent, look(), carry, key)[1])

    try:
        return first_difference(*jax.eval_shape(once, jax.random.key(0))) is None
    except JaxworldError:
        raise
    except Exception:  # each library refuses a tracer in its own way, and a real fault shows again in a plain call
        return False


def actor(agent: Any, traceable: bool) -> Actor:
    """`act` for a loop in Python, compiled if it can be."""
    held = Held.of(agent) if traceable else Held(agent, None)
    return lambda *arguments: (_compiled_step if traceable else _step)(held, *arguments)


def _step(held: Held, observation: Any, carry: Any, key: PRNGKeyArray, step: int) -> tuple[Action, Any]:
    return act(held.value, observation, carry, jax.random.fold_in(key, step))


_compiled_step = jax.jit(_step)
