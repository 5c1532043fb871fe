"""Lets an agent control one of the players."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.step import stage_key
from jaxworld.core.world import World
from jaxworld.evaluate.agents import RANDOM, RandomAgent, initial_carry, make_actor, match_buttons, observation_type
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.play.controls import PlayerAction
from jaxworld.play.game import Game
from jaxworld.rollouts.policies import observe
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.stages.player.bot import Bot
from jaxworld.storage.recordings.states import ACTION_FIELDS


@dataclasses.dataclass(frozen=True)
class _BotAgent:
    """The built-in bot behind an agent's interface. It needs the whole state, so it decides in `observe`."""

    repeat: int = 1

    def start(self) -> None:
        return None

    def observe(self, world: World, state: State, player: Any = 0) -> Action:
        return Bot()(world, state, jnp.array([player], jnp.int32), stage_key(state, "bots"))

    def act(self, observation: Action, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return observation, None


BUILT_IN_AGENTS: dict[str, Any] = {"bot": _BotAgent(), RANDOM: RandomAgent()}


class AgentController:
    """Runs an agent for one player, with its action repeat and its recurrent state. Creating one compiles the agent."""

    def __init__(self, name: str, agent: Any, compiled: CompiledWorld, player: int, seed: int) -> None:
        agent = match_buttons(agent, name, compiled.world.buttons, compiled.world.name)
        self._player = player
        self._action_repeat = agent.repeat
        self._act = make_actor(agent, traceable=True)
        # An agent that sees pixels gets the page's frame, so that no second renderer is compiled.
        self._observe: Callable[[State], Any] | None = None
        if observation_type(agent) == "pixels":
            example = compiled.render(compiled.example_state, player).rgb
        else:
            held_agent = JitArgument.wrap(agent)
            observe_state = compiled.compile(_observe, held_agent, np.int32(player))
            self._observe = lambda state: observe_state(state, held_agent, np.int32(player))
            example = self._observe(compiled.example_state)
        self._initial_carry = initial_carry(agent)
        self._carry = self._initial_carry
        self._key = jax.random.fold_in(jax.random.key(seed), player)
        self._act(example, self._initial_carry, self._key, 0)  # compiles it

        self._jumps = -1  # the game's count when the carry was last reset
        self._next_decision_tick = 0
        self._action: PlayerAction = {}

    def next_action(self, game: Game) -> PlayerAction:
        """Returns the action for the next tick. The agent starts afresh after a rewind, a load or a restart."""
        if game.jumps != self._jumps:
            self._jumps = game.jumps
            self._carry = self._initial_carry
            self._next_decision_tick = 0
        if game.ticks_played >= self._next_decision_tick:
            observation = self._observe(game.current.state) if self._observe else game.frame(self._player).rgb
            action, self._carry = self._act(observation, self._carry, self._key, game.ticks_played)
            self._action = {field: np.asarray(getattr(action, field)).item() for field in ACTION_FIELDS}
            self._next_decision_tick = game.ticks_played + self._action_repeat
        return self._action


def _observe(world: World, state: State, agent: JitArgument, player: Int[Array, ""]) -> Any:
    return observe(agent.value, world, state, player)
