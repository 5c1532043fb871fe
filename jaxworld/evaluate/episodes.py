"""Whole episodes of one player, here and in the engine."""

import dataclasses
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action, press
from jaxworld.core.rollout import rollout
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.engine.tasks import Settings, Task, open_task
from jaxworld.evaluate.players import columns_of, random_player, scripted_player

Player = Literal["random", "scripted"]
_BATCH, _STEPS = 16, 16  # of one rollout; between two, worlds that have ended make way for others
_MOST_ENGINES = 8


class Episodes(NamedTuple):
    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]  # ticks
    overflow: int = 0  # spawns that found no free slot, in all


@dataclasses.dataclass(frozen=True)
class Play:
    """What both simulators are asked to do."""

    player: Player
    buttons: tuple[str, ...]
    episodes: int
    steps: int  # after which an episode is cut off
    repeat: int
    seed: int


@dataclasses.dataclass(frozen=True)
class _Policy:
    player: Player
    buttons: tuple[str, ...]

    def __call__(self, world: World, state: State, key: PRNGKeyArray) -> Action:
        chance = jax.random.uniform(key)
        if self.player == "random":
            return press(self.buttons, random_player(jnp, self.buttons, chance))
        frame = world.render(state)
        seen = columns_of(jnp, frame.semantic, frame.depth)
        return press(self.buttons, scripted_player(jnp, self.buttons, chance, seen))


def play_world(world: World, play: Play, advance: Callable[[int], None] = lambda _: None) -> Episodes:
    """One episode in each of a batch of worlds, each played to its end. `advance` is told how many more are done."""
    start_key, key = jax.random.split(jax.random.key(np.uint32(play.seed)))
    states = _reset_all(world, jax.random.split(start_key, play.episodes))
    policy, batch = _Policy(play.player, play.buttons), min(_BATCH, play.episodes)
    first_tick = np.asarray(states.tick)
    returns, (lengths, steps, overflow) = np.zeros(play.episodes), np.zeros((3, play.episodes), int)
    done = np.zeros(play.episodes, bool)
    while not done.all():
        chosen = np.argsort(done, kind="stable")[:batch]
        key, rollout_key = jax.random.split(key)
        some = _take(states, chosen)
        some, records = rollout(
            world, some, policy, rollout_key, steps=_STEPS, repeat=play.repeat, auto_reset=False, record=_progress
        )
        states = _put(states, chosen, some)
        for reward, tick, lost, ended in zip(*jax.device_get(records), strict=True):
            going = ~done[chosen]
            index = chosen[going]
            returns[index] += reward[going]
            lengths[index], overflow[index] = tick[going] - first_tick[index], lost[going]
            steps[index] += 1
            done[index] = ended[going] | (steps[index] >= play.steps)
            advance(int(done[index].sum()))
    return Episodes(returns, lengths, int(overflow.sum()))


def play_engine(settings: Settings, play: Play, advance: Callable[[int], None] = lambda _: None) -> Episodes:
    """One engine process a core. An episode depends only on the seed and its number."""
    idle: SimpleQueue[Task] = SimpleQueue()

    def play_one(number: int) -> tuple[float, int]:
        task, random = idle.get(), np.random.default_rng([play.seed, number])

        def choose() -> Bool[np.ndarray, " buttons"]:
            if play.player == "random":
                return random_player(np, play.buttons, random.random())
            return scripted_player(np, play.buttons, np.float64(random.random()), columns_of(np, *task.sight()))

        try:
            return task.episode(choose, seed=int(random.integers(2**31)), steps=play.steps, repeat=play.repeat)
        finally:
            idle.put(task)
            advance(1)

    engines = min(os.cpu_count() or 1, _MOST_ENGINES, play.episodes)
    with ExitStack() as stack:
        for _ in range(engines):
            idle.put(stack.enter_context(open_task(settings, sees=play.player == "scripted")))
        pool = ThreadPoolExecutor(engines)
        stack.callback(pool.shutdown, cancel_futures=True)
        returns, lengths = zip(*pool.map(play_one, range(play.episodes)), strict=True)
    return Episodes(np.array(returns), np.array(lengths))


def _progress(world: World, state: State) -> tuple[Array, ...]:
    return state.reward[0], state.tick, state.overflow, state.ended


_reset_all = jax.jit(jax.vmap(World.reset, in_axes=(None, 0)))
_take = jax.jit(lambda states, index: jax.tree.map(lambda field: field[index], states))
_put = jax.jit(lambda states, index, some: jax.tree.map(lambda old, new: old.at[index].set(new), states, some))
