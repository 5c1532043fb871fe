"""Whole episodes of one player, here and in the engine."""

import dataclasses
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.resources import cores
from jaxworld.core.action import Action, press
from jaxworld.core.state import State
from jaxworld.core.traced_errors import require_room
from jaxworld.core.world import World
from jaxworld.evaluate import agents
from jaxworld.rollouts.policies import hold_policy, observe
from jaxworld.rollouts.scripted import Columns, columns_of, random_player, scripted_player
from jaxworld.rollouts.transition import transition
from jaxworld.rollouts.user_functions import Held
from jaxworld.vizdoom.tasks import Settings, Task, buttons_for, open_task

Player = Literal["random", "scripted"]
Advance = Callable[[int], None]  # is told how many more episodes are done

_STEPS = 16  # of one stretch; between two, worlds that have ended make way for others
_CPU_BATCH, _ACCELERATOR_BATCH = 16, 1024
_MOST_ENGINES = 8


class Episodes(NamedTuple):
    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]  # ticks
    shots: tuple[Any, ...] = ()  # one for each filmed step: our states, or the engine's frames


@dataclasses.dataclass(frozen=True)
class Play:
    """What both simulators are asked to do."""

    player: Any  # a Player, or an agent
    buttons: tuple[str, ...]
    episodes: int
    steps: int  # after which an episode is cut off
    repeat: int
    seed: int
    filmed: int = 0  # steps to keep, from the first episodes one after another

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.player, str)


class _Reel:
    """The first shots of episodes laid end to end, whatever the order in which they are played."""

    def __init__(self, play: Play) -> None:
        self._most = play.filmed
        self._shots: list[list[Any]] = [[] for _ in range(min(play.episodes, play.filmed))]

    def wants(self, episode: int) -> bool:
        return episode < len(self._shots) and sum(map(len, self._shots[: episode + 1])) < self._most

    def add(self, episode: int, shot: Any) -> None:
        self._shots[episode].append(shot)

    def joined(self) -> tuple[Any, ...]:
        return tuple(itertools.islice(itertools.chain(*self._shots), self._most))


@dataclasses.dataclass(frozen=True)
class _BuiltIn:
    """A `Player` as an agent."""

    player: Player
    buttons: tuple[str, ...]

    def start(self) -> None:
        return None

    def observe(self, world: World, state: State) -> Columns | None:
        if self.player == "random":
            return None
        frame = world.render(state)
        return columns_of(jnp, frame.semantic, frame.depth)

    def act(self, seen: Columns | None, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return press(self.buttons, self.held(jnp, jax.random.uniform(key), seen)), None

    def held(self, xp: Any, chance: Any, seen: Columns | None) -> Any:
        if seen is None:
            return random_player(xp, self.buttons, chance)
        return scripted_player(xp, self.buttons, chance, seen)


class _Stretch(struct.PyTreeNode):
    """Some steps of a batch. Unlike a rollout, it takes up the agent's carry where the last one left it."""

    world: World
    agent: Held
    runners: tuple[State, Any]  # the states and the carries
    key: PRNGKeyArray
    repeat: int = struct.field(pytree_node=False)
    films: bool = struct.field(pytree_node=False)

    def __call__(self, index: Int[Array, ""]) -> tuple[Any, Any]:
        agent, key = self.agent.value, jax.random.fold_in(self.key, index)

        def advance(runner: tuple[State, Any], step: Int[Array, ""]) -> tuple[Any, Any]:
            before, carry = runner
            seen = observe(agent, self.world, before)
            action, carry = agents.act(agent, seen, carry, jax.random.fold_in(key, step))
            state = transition(self.world, before, action, self.repeat).state
            progress = state.reward[0], state.tick, state.overflow, state.ended
            return (state, carry), (progress, before if self.films else None)

        return lax.scan(advance, _take(self.runners, index), jnp.arange(_STEPS))


@jax.jit
def _play_stretch(stretch: _Stretch) -> tuple[Any, Any]:
    return jax.vmap(stretch, out_axes=(0, 1))(jnp.arange(len(stretch.runners[0].tick)))


def play_world(world: World, play: Play, advance: Advance = lambda _: None) -> Episodes:
    """One episode in each of a batch of worlds, each played to its end."""
    start_key, key = jax.random.split(jax.random.key(np.uint32(play.seed)))
    states = _reset_all(world, jax.random.split(start_key, play.episodes))
    agent = _BuiltIn(play.player, play.buttons) if play.is_built_in else play.player
    if not agents.is_traceable(agent, lambda: observe(agent, world, _take(states, 0))):
        return _play_one_by_one(world, states, key, play, advance)
    batch = min(_CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH, play.episodes)

    carries = jax.tree.map(lambda field: jnp.repeat(field[None], play.episodes, axis=0), agents.first_carry(agent))
    runners, held, reel = (states, carries), hold_policy(agent, world, _take(states, 0)), _Reel(play)
    first_tick = np.asarray(states.tick)
    returns, (lengths, steps) = np.zeros(play.episodes), np.zeros((2, play.episodes), int)
    done = np.zeros(play.episodes, bool)
    while not done.all():
        chosen = np.argsort(done, kind="stable")[:batch]
        key, stretch_key = jax.random.split(key)
        stretch = _Stretch(world, held, _take(runners, chosen), stretch_key, play.repeat, play.filmed > 0)
        some, (progress, shots) = _play_stretch(stretch)
        runners = _put(runners, chosen, some)
        for step, (reward, tick, lost, ended) in enumerate(zip(*jax.device_get(progress), strict=True)):
            going = ~done[chosen]
            index = chosen[going]
            for place, episode in enumerate(chosen.tolist()):
                if going[place] and reel.wants(episode):
                    reel.add(episode, _take(shots, (step, place)))
            returns[index] += reward[going]
            require_room(world.name, lost[going])
            lengths[index] = tick[going] - first_tick[index]
            steps[index] += 1
            done[index] = ended[going] | (steps[index] >= play.steps)
            advance(int(done[index].sum()))
    return Episodes(returns, lengths, reel.joined())


def _play_one_by_one(world: World, states: State, key: PRNGKeyArray, play: Play, advance: Advance) -> Episodes:
    """For an agent that JAX cannot trace. It gets NumPy arrays, as it does from the engine."""
    agent, reel = play.player, _Reel(play)
    act = agents.actor(agent, traceable=False)
    returns, lengths = np.zeros(play.episodes), np.zeros(play.episodes, int)
    for number in range(play.episodes):
        first = state = _take(states, number)
        carry, episode_key = agent.start(), jax.random.fold_in(key, number)
        for step in range(play.steps):
            if reel.wants(number):
                reel.add(number, state)
            action, carry = act(jax.tree.map(np.array, observe(agent, world, state)), carry, episode_key, step)
            state = _transition(world, state, action, play.repeat).state
            returns[number] += float(state.reward[0])
            if state.ended:
                break
        require_room(world.name, state.overflow)
        lengths[number] = state.tick - first.tick
        advance(1)
    return Episodes(returns, lengths, reel.joined())


def play_engine(settings: Settings, play: Play, advance: Advance = lambda _: None) -> Episodes:
    """One engine process a core. An episode depends only on the seed and its number."""
    idle: SimpleQueue[Task] = SimpleQueue()
    reel, built_in = _Reel(play), play.is_built_in
    scripted = built_in and play.player == "scripted"
    shape = (*settings.resolution, 3)
    traceable = built_in or agents.is_traceable(play.player, lambda: jnp.zeros(shape, jnp.uint8))
    act = agents.actor(play.player, traceable)

    @standard_promotion()
    def play_one(number: int) -> tuple[float, int]:
        random, steps = np.random.default_rng([play.seed, number]), itertools.count()
        seed = int(random.integers(2**31))
        key, carry = (None, None) if built_in else (jax.random.key(seed), play.player.start())

        def choose() -> Shaped[np.ndarray, " buttons"]:
            nonlocal carry
            if reel.wants(number):
                reel.add(number, task.screen())
            if key is None:
                seen = columns_of(np, *task.sight()) if scripted else None
                return _BuiltIn(play.player, play.buttons).held(np, np.float64(random.random()), seen)
            action, carry = act(task.screen(), carry, key, next(steps))
            return buttons_for(settings, action)

        task = idle.get()
        try:
            return task.episode(choose, seed=seed, steps=play.steps, repeat=play.repeat)
        finally:
            idle.put(task)
            advance(1)

    # An agent that is not a pure function may not be safe in two threads at once.
    engines = min(cores() if traceable else 1, _MOST_ENGINES, play.episodes)
    with ExitStack() as stack:
        for _ in range(engines):
            idle.put(stack.enter_context(open_task(settings, sees=scripted)))
        pool = ThreadPoolExecutor(engines)
        stack.callback(pool.shutdown, cancel_futures=True)
        returns, lengths = zip(*pool.map(play_one, range(play.episodes)), strict=True)
    return Episodes(np.array(returns), np.array(lengths), shots=reel.joined())


_reset_all = jax.jit(jax.vmap(World.reset, in_axes=(None, 0)))
_transition = jax.jit(transition, static_argnums=3)
_take = jax.jit(lambda tree, index: jax.tree.map(lambda field: field[index], tree))
_put = jax.jit(lambda tree, index, some: jax.tree.map(lambda old, new: old.at[index].set(new), tree, some))
