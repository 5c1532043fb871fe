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
from jaxworld.core.state import State
from jaxworld.core.traced_errors import check_overflow
from jaxworld.core.world import World
from jaxworld.evaluate import agents
from jaxworld.rollouts.policies import observe, wrap_policy
from jaxworld.rollouts.scripted import ColumnFeatures, column_features, random_player, scripted_player
from jaxworld.rollouts.transition import transition
from jaxworld.rollouts.user_functions import JitArgument
from jaxworld.vizdoom.tasks import Task, TaskSettings, action_to_buttons, open_task

BuiltInPlayer = Literal["random", "scripted"]
ProgressCallback = Callable[[int], None]  # receives the number of newly finished episodes

_CHUNK_STEPS = 16  # steps in one compiled call; between calls, finished episodes make way for others
_CPU_BATCH = 16
_ACCELERATOR_BATCH = 1024
_MAX_VIZDOOM_PROCESSES = 8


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

    @property
    def has_built_in_player(self) -> bool:
        """Whether the player is named by a string, and is not an agent."""
        return isinstance(self.player, str)


class EpisodeResults(NamedTuple):
    """The outcome of each episode."""

    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]  # ticks
    snapshots: tuple[Any, ...] = ()  # for each step of the video: a state from jaxworld, or a frame from ViZDoom


def play_jaxworld(world: World, config: EpisodeConfig, advance: ProgressCallback = lambda _: None) -> EpisodeResults:
    """Plays each episode to its end in a world, in batches if JAX can trace the player."""
    reset_key, key = jax.random.split(jax.random.key(np.uint32(config.seed)))
    states = _reset_batch(world, jax.random.split(reset_key, config.episodes))
    agent = _BuiltInAgent(config.player, config.buttons) if config.has_built_in_player else config.player
    if agents.is_traceable(agent, lambda: observe(agent, world, _take(states, 0))):
        return _play_batched(world, agent, states, key, config, advance)
    return _play_untraced(world, agent, states, key, config, advance)


def play_vizdoom(
    settings: TaskSettings, config: EpisodeConfig, advance: ProgressCallback = lambda _: None
) -> EpisodeResults:
    """Plays each episode to its end in ViZDoom, with one process for each core.

    An episode depends only on the seed and its number, and not on which process plays it.
    """
    idle_tasks: SimpleQueue[Task] = SimpleQueue()
    video = _VideoBuffer(config)
    is_built_in = config.has_built_in_player
    is_scripted = is_built_in and config.player == "scripted"
    frame_shape = (*settings.resolution, 3)
    traceable = is_built_in or agents.is_traceable(config.player, lambda: jnp.zeros(frame_shape, jnp.uint8))
    act = agents.make_actor(config.player, traceable)

    @standard_promotion()
    def play_episode(number: int) -> tuple[float, int]:
        rng = np.random.default_rng([config.seed, number])
        seed = int(rng.integers(2**31))
        key = None if is_built_in else jax.random.key(seed)
        carry = None if is_built_in else config.player.start()
        step_numbers = itertools.count()

        def policy() -> Shaped[np.ndarray, " buttons"]:
            nonlocal carry
            if video.needs(number):
                video.add(number, task.screen())
            if key is None:
                columns = column_features(np, *task.semantic_view()) if is_scripted else None
                player = _BuiltInAgent(config.player, config.buttons)
                return player.choose_buttons(np, np.float64(rng.random()), columns)
            action, carry = act(task.screen(), carry, key, next(step_numbers))
            return action_to_buttons(settings, action)

        task = idle_tasks.get()
        try:
            return task.episode(policy, seed=seed, steps=config.max_steps, repeat=config.repeat)
        finally:
            idle_tasks.put(task)
            advance(1)

    # An agent that is not a pure function may not be safe to call from two threads.
    processes = min(usable_cores() if traceable else 1, _MAX_VIZDOOM_PROCESSES, config.episodes)
    with ExitStack() as stack:
        for _ in range(processes):
            idle_tasks.put(stack.enter_context(open_task(settings, labels=is_scripted)))
        pool = ThreadPoolExecutor(processes)
        stack.callback(pool.shutdown, cancel_futures=True)
        returns, lengths = zip(*pool.map(play_episode, range(config.episodes)), strict=True)
    return EpisodeResults(np.array(returns), np.array(lengths), video.snapshots())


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
        return column_features(jnp, frame.semantic, frame.depth)

    def act(self, columns: ColumnFeatures | None, carry: None, key: PRNGKeyArray) -> tuple[Action, None]:
        return action_from_buttons(self.buttons, self.choose_buttons(jnp, jax.random.uniform(key), columns)), None

    def choose_buttons(self, xp: Any, uniform: Any, columns: ColumnFeatures | None) -> Any:
        """Returns a flag for each button. `xp` is NumPy or `jax.numpy`, and `uniform` a random number in [0, 1)."""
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

    def __call__(self, index: Int[Array, ""]) -> tuple[Any, Any]:
        """Steps one member of the batch. Returns its last state and carry, and the outputs of each step."""
        agent = self.agent.value
        key = jax.random.fold_in(self.key, index)

        def step(runner: tuple[State, Any], number: Int[Array, ""]) -> tuple[Any, Any]:
            state, carry = runner
            observation = observe(agent, self.world, state)
            action, carry = agents.call_agent(agent, observation, carry, jax.random.fold_in(key, number))
            next_state = transition(self.world, state, action, self.repeat).state
            outcome = next_state.reward[0], next_state.tick, next_state.overflow, next_state.ended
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
    first_tick = np.asarray(states.tick)
    returns = np.zeros(config.episodes)
    lengths = np.zeros(config.episodes, int)
    steps = np.zeros(config.episodes, int)
    done = np.zeros(config.episodes, bool)

    while not done.all():
        batch = np.argsort(done, kind="stable")[:batch_size]  # unfinished episodes first; finished ones are padding
        key, chunk_key = jax.random.split(key)
        chunk = _Chunk(world, policy, _take(runners, batch), chunk_key, config.repeat, config.video_steps > 0)
        batch_runners, (outcomes, visited) = _play_chunk(chunk)
        runners = _put(runners, batch, batch_runners)
        for step, (reward, tick, overflow, ended) in enumerate(zip(*jax.device_get(outcomes), strict=True)):
            is_running = ~done[batch]
            running = batch[is_running]
            for index, episode in enumerate(batch.tolist()):
                if is_running[index] and video.needs(episode):
                    video.add(episode, _take(visited, (step, index)))
            check_overflow(world.name, overflow[is_running])
            returns[running] += reward[is_running]
            lengths[running] = tick[is_running] - first_tick[running]
            steps[running] += 1
            done[running] = ended[is_running] | (steps[running] >= config.max_steps)
            advance(int(done[running].sum()))
    return EpisodeResults(returns, lengths, video.snapshots())


def _play_untraced(
    world: World, agent: Any, states: State, key: PRNGKeyArray, config: EpisodeConfig, advance: ProgressCallback
) -> EpisodeResults:
    """Plays one episode at a time in Python. The agent gets NumPy arrays, as it does from ViZDoom."""
    act = agents.make_actor(agent, traceable=False)
    video = _VideoBuffer(config)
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
            if state.ended:
                break
        check_overflow(world.name, state.overflow)
        lengths[number] = state.tick - first_tick
        advance(1)
    return EpisodeResults(returns, lengths, video.snapshots())


@jax.jit
def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def _put(tree: Any, index: Any, values: Any) -> Any:
    return jax.tree.map(lambda old, new: old.at[index].set(new), tree, values)


_reset_batch = jax.jit(jax.vmap(World.reset, in_axes=(None, 0)))
_transition = jax.jit(transition, static_argnums=3)
