"""Agents in players' seats."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.step import stage_key
from jaxworld.core.world import World
from jaxworld.evaluate.agents import RANDOM, RandomAgent, actor, first_carry, fit_buttons, sees
from jaxworld.play.controls import Deed
from jaxworld.play.game import Game
from jaxworld.play.programs import Programs
from jaxworld.rollouts.policies import observe
from jaxworld.rollouts.user_functions import Held
from jaxworld.stages.player.bot import Bot
from jaxworld.storage.recordings.states import ACTION_FIELDS


@dataclasses.dataclass(frozen=True)
class _BotAgent:
    """The bot decides from the state, so its action is its observation."""

    repeat: int = 1

    def start(self) -> None:
        return None

    def observe(self, world: World, state: State, player: Any = 0) -> Action:
        return Bot()(world, state, jnp.array([player], jnp.int32), stage_key(state, "bots"))

    def act(self, observation: Action, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return observation, None


BUILT_IN: dict[str, Any] = {"bot": _BotAgent(), RANDOM: RandomAgent()}


class Pilot:
    """An agent that plays one player. Making one compiles it."""

    def __init__(self, name: str, agent: Any, programs: Programs, player: int, seed: int) -> None:
        agent = fit_buttons(agent, name, programs.world.buttons, programs.world.name)
        self._player, self._repeat, self._act = player, agent.repeat, actor(agent, traceable=True)
        self._look: Callable[..., Any] | None = None
        if sees(agent) == "pixels":  # it takes the frame that the page is sent, so no second renderer is compiled
            example = programs.render(programs.like, player).rgb
        else:
            held = Held.of(agent)
            look = programs.of_state(_observe, held, np.int32(player))
            self._look = lambda state: look(state, held, np.int32(player))
            example = self._look(programs.like)
        self._first = self._carry = first_carry(agent)
        self._key = jax.random.fold_in(jax.random.key(seed), player)
        self._act(example, self._first, self._key, 0)
        self._jumps, self._due = -1, 0
        self._deed: Deed = {}

    def take(self, game: Game) -> Deed:
        if game.jumps != self._jumps:
            self._jumps, self._carry, self._due = game.jumps, self._first, 0
        if game.played >= self._due:
            seen = self._look(game.now.state) if self._look else game.frame(self._player).rgb
            action, self._carry = self._act(seen, self._carry, self._key, game.played)
            self._deed = {field: np.asarray(getattr(action, field)).item() for field in ACTION_FIELDS}
            self._due = game.played + self._repeat
        return self._deed


def _observe(world: World, state: State, agent: Held, player: jax.Array) -> Any:
    return observe(agent.value, world, state, player)
