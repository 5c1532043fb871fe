"""Plays whole episodes with one player, in jaxworld or in ViZDoom."""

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
from jaxworld.backend.resources import usable_cores
from jaxworld.core.action import Action, action_from_buttons
from jaxworld.core.kinds import Kinds
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.envs.game_variables import read_variables
from jaxworld.evaluate import agents
from jaxworld.evaluate.vizdoom_observer import VizdoomObserver
from jaxworld.rollouts.policies import observe, wrap_policy
from jaxworld.rollouts.scripted import ColumnFeatures, column_features, has_status_bar, random_player, scripted_player
from jaxworld.rollouts.transition import transition
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.vizdoom.buttons import action_to_buttons
from jaxworld.vizdoom.process import import_vizdoom
from jaxworld.vizdoom.tasks import Task, TaskSettings, open_task

BuiltInPlayer = Literal["random", "scripted"]
ProgressCallback = Callable[[int], None]  # receives the number of newly finished episodes

_CHUNK_STEPS = 16  # steps in one compiled call; between calls, finished episodes make way for others
_CPU_BATCH = 16
_ACCELERATOR_BATCH = 1024
_MAX_VIZDOOM_PROCESSES = 8
_MAX_ANGLE = 359.9  # degrees


@dataclasses.dataclass(frozen=True)
class EpisodeConfig:
    """The episodes that a simulator is to play."""

    player: Any  # a BuiltInPlayer, or an agent
    buttons: tuple[str, ...]
    episodes: int
    max_steps: int  # after which an episode is truncated
    repeat: int  # ticks in a step
    seed: int
    video_steps: int = 0  # the number of steps to keep for a video, from the first episodes in order
    variables: tuple[str, ...] = ()  # the game variables to summarise, by ViZDoom's names

    @property
    def has_built_in_player(self) -> bool:
        """Whether the player is named by a string, and is not an agent."""
        return isinstance(self.player, str)


class VariableSummary(NamedTuple):
    """The game variables of each episode. A variable is read before the first step, and after every step."""

    first: Float[np.ndarray, "episodes variables"]
    mean: Float[np.ndarray, "episodes variables"]  # of the readings after the steps
    final: Float[np.ndarray, "episodes variables"]


class EpisodeResults(NamedTuple):
    """The outcome of each episode."""

    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]  # ticks
    variables: VariableSummary
    snapshots: tuple[Any, ...] = ()  # for each step of the video: a state from jaxworld, or a frame from ViZDoom


def play_jaxworld(world: World, config: EpisodeConfig, advance: ProgressCallback = lambda _: None) -> EpisodeResults:
    """Plays each episode to its end in a world, in batches if JAX can trace the player."""
    reset_key, key = jax.random.split(jax.random.key(np.uint32(config.seed)))
    states = _reset_batch(world, jax.random.split(reset_key, config.episodes))
    agent = _BuiltInAgent(config.player, config.buttons) if config.has_built_in_player else config.player
    if config.has_built_in_player or agents.is_traceable(agent, lambda: observe(agent, world, _take(states, 0))):
        return _play_batched(world, agent, states, key, config, advance)
    return _play_untraced(world, agent, states, key, config, advance)


def play_vizdoom(
    settings: TaskSettings,
    config: EpisodeConfig,
    advance: ProgressCallback = lambda _: None,
    kinds: Kinds | None = None,
) -> EpisodeResults:
    """Plays each episode to its end in ViZDoom, with one process for each core.

    An episode depends only on the seed and its number, and not on which process plays it. `kinds` tell the scripted
    player what the WAD's own classes are.
    """
    idle_tasks: SimpleQueue[Task] = SimpleQueue()
    video = _VideoBuffer(config)
    log = _VariableLog(config)
    variables = [getattr(import_vizdoom().GameVariable, name) for name in config.variables]
    is_built_in = config.has_built_in_player
    is_scripted = is_built_in and config.player == "scripted"
    observer = VizdoomObserver(config.player, settings.resolution) if agents.has_user_observer(config.player) else None
    needs_labels = is_scripted or (observer is not None and observer.reads_depth)
    example = np.zeros((*settings.resolution, 3), np.uint8) if observer is None else observer.example
    traceable = is_built_in or agents.is_traceable(config.player, lambda: jax.tree.map(jnp.zeros_like, example))
    act = agents.make_actor(config.player, traceable)

    @standard_promotion()
    def play_episode(number: int) -> tuple[float, int]:
        rng = np.random.default_rng([config.seed, number])
        seed = int(rng.integers(2**31))
        key = None if is_built_in else jax.random.key(seed)
        carry = None if is_built_in else config.player.start()
        step_numbers = itertools.count()
        readings = []

        def policy() -> Shaped[np.ndarray, " buttons"]:
            nonlocal carry
            readings.append(task.read_variables(variables))
            if video.needs(number):
                video.add(number, task.screen())
            if key is None:
                columns = column_features(np, *task.semantic_view(kinds), settings.status_bar) if is_scripted else None
                player = _BuiltInAgent(config.player, config.buttons)
                return player.choose_buttons(np, np.float64(rng.random()), columns)
            observation = task.screen() if observer is None else observer(task)
            action, carry = act(observation, carry, key, next(step_numbers))
            return action_to_buttons(settings.buttons, jax.device_get(action), settings.path)

        task = idle_tasks.get()
        try:
            outcome = task.episode(policy, seed=seed, steps=config.max_steps, repeat=config.repeat)
            readings.append(task.read_variables(variables))
            log.start(number, np.array(readings[0]))
            log.add(number, np.array(readings[1:] or readings))
            return outcome
        finally:
            idle_tasks.put(task)
            advance(1)

    # An agent that is not a pure function may not be safe to call from two threads.
    processes = min(usable_cores() if traceable else 1, _MAX_VIZDOOM_PROCESSES, config.episodes)
    with ExitStack() as stack:
        for _ in range(processes):
            idle_tasks.put(stack.enter_context(open_task(settings, labels=needs_labels)))
        pool = ThreadPoolExecutor(processes)
        stack.callback(pool.shutdown, cancel_futures=True)
        returns, lengths = zip(*pool.map(play_episode, range(config.episodes)), strict=True)
    return EpisodeResults(np.array(returns), np.array(lengths), log.summary(), video.snapshots())


class _VariableLog:
    """Accumulates a `VariableSummary`. Different episodes may be added from different threads."""

    def __init__(self, config: EpisodeConfig) -> None:
        self._is_angle = np.array([name.endswith("ANGLE") for name in config.variables], bool)
        self._first = np.zeros((config.episodes, len(config.variables)))
        self._final = np.zeros_like(self._first)
        self._sum = np.zeros_like(self._first)
        self._count = np.zeros((config.episodes, 1))

    def start(self, episodes: int | slice, readings: Float[np.ndarray, "*episodes variables"]) -> None:
        self._first[episodes] = self._unwrap(readings)

    def add(self, episode: int, readings: Float[np.ndarray, "steps variables"]) -> None:
        readings = self._unwrap(readings)
        self._final[episode] = readings[-1]
        self._sum[episode] += readings.sum(axis=0)
        self._count[episode] += len(readings)

    def summary(self) -> VariableSummary:
        return VariableSummary(self._first, self._sum / self._count, self._final)

    def _unwrap(self, readings: np.ndarray) -> np.ndarray:
        """A player who turns back to 0 degrees may miss it by a rounding error, which must not count as 360."""
        readings = readings.astype(float)
        return np.where(self._is_angle & (readings > _MAX_ANGLE), readings - 360, readings)


class _VideoBuffer:
    """Keeps the first steps of the episodes laid end to end, in whatever order the episodes are played."""

    def __init__(self, config: EpisodeConfig) -> None:
        self._capacity = config.video_steps
        self._episodes: list[list[Any]] = [[] for _ in range(min(config.episodes, config.video_steps))]

    def needs(self, episode: int) -> bool:
        """Returns whether the next step of this episode could still be part of the video."""
        return episode < len(self._episodes) and sum(map(len, self._episodes[: episode + 1])) < self._capacity

    def add(self, episode: int, snapshot: Any) -> None:
        self._episodes[episode].append(snapshot)

    def snapshots(self) -> tuple[Any, ...]:
        return tuple(itertools.islice(itertools.chain(*self._episodes), self._capacity))


@dataclasses.dataclass(frozen=True)
class _BuiltInAgent:
    """A built-in player behind the agent protocol."""

    player: BuiltInPlayer
    buttons: tuple[str, ...]

    def start(self) -> None:
        return None

    def observe(self, world: World, state: State) -> ColumnFeatures | None:
        if self.player == "random":
            return None
        frame = world.render(state)
        return column_features(jnp, frame.semantic, frame.depth, has_status_bar(world))

    def act(self, columns: ColumnFeatures | None, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return action_from_buttons(self.buttons, self.choose_buttons(jnp, jax.random.uniform(key), columns)), None

    def choose_buttons(self, xp: Any, uniform: Any, columns: ColumnFeatures | None) -> Any:
        """Returns each button's value. `xp` is NumPy or `jax.numpy`, and `uniform` a random number in [0, 1)."""
        if columns is None:
            return random_player(xp, self.buttons, uniform)
        return scripted_player(xp, self.buttons, uniform, columns)


class _Chunk(struct.PyTreeNode):
    """The next _CHUNK_STEPS steps of a batch. Unlike `rollout`, it resumes from the agents' carries."""

    world: World
    agent: JitArgument
    runners: tuple[State, Any]  # the states and the agents' carries, [batch, ...]
    key: PRNGKeyArray
    repeat: int = struct.field(pytree_node=False)
    keeps_states: bool = struct.field(pytree_node=False)
    variables: tuple[str, ...] = struct.field(pytree_node=False)

    def __call__(self, index: Int[Array, ""]) -> tuple[Any, Any]:
        """Steps one member of the batch. Returns its last state and carry, and the outputs of each step."""
        agent = self.agent.value
        key = jax.random.fold_in(self.key, index)

        def step(runner: tuple[State, Any], number: Int[Array, ""]) -> tuple[Any, Any]:
            state, carry = runner
            observation = observe(agent, self.world, state)
            action, carry = agents.call_agent(agent, observation, carry, jax.random.fold_in(key, number))
            next_state = transition(self.world, state, action, self.repeat).state
            readings = _read_variables(self.world, next_state, self.variables)
            outcome = next_state.reward[0], next_state.tick, next_state.overflow, next_state.ended, readings
            return (next_state, carry), (outcome, state if self.keeps_states else None)

        return lax.scan(step, _take(self.runners, index), jnp.arange(_CHUNK_STEPS))


@jax.jit
def _play_chunk(chunk: _Chunk) -> tuple[Any, Any]:
    """Returns the new runners, [batch, ...], and the steps' outputs, [steps, batch, ...]."""
    states, _ = chunk.runners
    return jax.vmap(chunk, out_axes=(0, 1))(jnp.arange(len(states.tick)))


def _play_batched(
    world: World, agent: Any, states: State, key: PRNGKeyArray, config: EpisodeConfig, advance: ProgressCallback
) -> EpisodeResults:
    """Steps a batch of the unfinished episodes, a chunk at a time, until none is left."""
    batch_size = min(_CPU_BATCH if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH, config.episodes)
    carries = jax.tree.map(lambda leaf: jnp.repeat(leaf[None], config.episodes, axis=0), agents.initial_carry(agent))
    runners = (states, carries)
    policy = wrap_policy(agent, world, _take(states, 0))
    video = _VideoBuffer(config)
    log = _VariableLog(config)
    log.start(slice(None), np.asarray(_read_batch(world, states, config.variables)))
    first_tick = np.asarray(states.tick)
    returns = np.zeros(config.episodes)
    lengths = np.zeros(config.episodes, int)
    steps = np.zeros(config.episodes, int)
    done = np.zeros(config.episodes, bool)

    while not done.all():
        batch = np.argsort(done, kind="stable")[:batch_size]  # unfinished episodes first; finished ones are padding
        key, chunk_key = jax.random.split(key)
        keeps_states = config.video_steps > 0
        chunk = _Chunk(world, policy, _take(runners, batch), chunk_key, config.repeat, keeps_states, config.variables)
        batch_runners, (outcomes, visited) = _play_chunk(chunk)
        runners = _put(runners, batch, batch_runners)
        reward, tick, overflow, ended, readings = jax.device_get(outcomes)
        for index in np.flatnonzero(~done[batch]).tolist():
            episode = int(batch[index])
            is_last = ended[:, index] | (steps[episode] + np.arange(1, _CHUNK_STEPS + 1) >= config.max_steps)
            done[episode] = is_last.any()
            count = int(is_last.argmax()) + 1 if done[episode] else _CHUNK_STEPS
            for step in range(count):
                if not video.needs(episode):
                    break
                video.add(episode, _take(visited, (step, index)))
            check_overflow(world.label, overflow[count - 1, index])
            returns[episode] += reward[:count, index].sum(dtype=float)
            lengths[episode] = tick[count - 1, index] - first_tick[episode]
            steps[episode] += count
            log.add(episode, readings[:count, index])
            advance(int(done[episode]))
    return EpisodeResults(returns, lengths, log.summary(), video.snapshots())


def _play_untraced(
    world: World, agent: Any, states: State, key: PRNGKeyArray, config: EpisodeConfig, advance: ProgressCallback
) -> EpisodeResults:
    """Plays one episode at a time in Python. The agent gets NumPy arrays, as it does from ViZDoom."""
    act = agents.make_actor(agent, traceable=False)
    video = _VideoBuffer(config)
    log = _VariableLog(config)
    log.start(slice(None), np.asarray(_read_batch(world, states, config.variables)))
    returns = np.zeros(config.episodes)
    lengths = np.zeros(config.episodes, int)
    for number in range(config.episodes):
        state = _take(states, number)
        first_tick = state.tick
        carry = agent.start()
        episode_key = jax.random.fold_in(key, number)
        for step in range(config.max_steps):
            if video.needs(number):
                video.add(number, state)
            observation = jax.tree.map(np.array, observe(agent, world, state))
            action, carry = act(observation, carry, episode_key, step)
            state = _transition(world, state, action, config.repeat).state
            returns[number] += float(state.reward[0])
            log.add(number, np.asarray(_read_variables(world, state, config.variables))[None])
            if state.ended:
                break
        check_overflow(world.label, state.overflow)
        lengths[number] = state.tick - first_tick
        advance(1)
    return EpisodeResults(returns, lengths, log.summary(), video.snapshots())


@jax.jit(static_argnums=2)
def _read_variables(world: World, state: State, names: tuple[str, ...]) -> Float[Array, " variables"]:
    return read_variables(world, state, 0, names) if names else jnp.zeros(0)


@jax.jit
def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def _put(tree: Any, index: Any, values: Any) -> Any:
    return jax.tree.map(lambda old, new: old.at[index].set(new), tree, values)


_reset_batch = jax.jit(jax.vmap(World.reset, in_axes=(None, 0)))
_read_batch = jax.jit(jax.vmap(_read_variables, in_axes=(None, 0, None)), static_argnums=2)
_transition = jax.jit(transition, static_argnums=3)
