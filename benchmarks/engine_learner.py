"""The trainer's PPO with its experience from ViZDoom: the same network, loss, batch and settings."""

import contextlib
import functools
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.resources import cores
from jaxworld.learned.agent.agent import Agent
from jaxworld.train.config import Config
from jaxworld.train.ppo.actor_critic import Seen
from jaxworld.train.ppo.learner import make_world, settings_of, untrained_agent
from jaxworld.train.ppo.returns import Tally
from jaxworld.train.ppo.rollout import Experience, decide
from jaxworld.train.ppo.update import Course, first_pupil, learn
from jaxworld.vizdoom.process import running, vizdoom
from jaxworld.vizdoom.tasks import Settings, read_settings
from jaxworld.worlds.task_files import find_config

_WORKERS_A_CORE = 2  # a worker waits for its engine, and the other one fills the gap


def _serve(task: Settings, agent: Agent, seeds: list[int], pipe: Connection) -> None:
    """Steps some engines in turn, at 160x120. As in the trainer, the step after an episode's last only resets."""
    buttons = [[button in held for button in task.buttons] for held in agent.actions]
    with contextlib.ExitStack() as stack:
        games = [vizdoom().DoomGame() for _ in seeds]
        for game, seed in zip(games, seeds, strict=True):
            game.load_config(str(task.path))
            game.clear_available_game_variables()
            game.set_seed(seed)
            stack.enter_context(running(game, task.path.name))
        frames, ended = np.zeros((len(games), *agent.shape), np.uint8), np.ones(len(games), bool)
        rewards, terminated = np.zeros(len(games), np.float32), np.zeros(len(games), bool)
        while (actions := pipe.recv()) is not None:
            for index, game in enumerate(games):
                reward = game.new_episode() if ended[index] else game.make_action(buttons[actions[index]], agent.repeat)
                rewards[index], ended[index] = reward or 0, game.is_episode_finished()
                terminated[index] = ended[index] and not game.is_episode_timeout_reached()
                if not ended[index]:  # the engine draws no last frame, so the one before stands in
                    frames[index] = agent.resample(game.get_state().screen_buffer)
            pipe.send((frames, rewards, terminated, ended))


@contextlib.contextmanager
def _engines(task: Settings, agent: Agent, worlds: int, seed: int) -> Iterator[Any]:
    context, count = multiprocessing.get_context("spawn"), min(_WORKERS_A_CORE * cores(), worlds)
    pipes = [context.Pipe() for _ in range(count)]
    shares = np.array_split(np.random.default_rng(seed).integers(2**31, size=worlds), count)
    workers = [
        context.Process(target=_serve, args=(task, agent, share.tolist(), far))
        for share, (_, far) in zip(shares, pipes, strict=True)
    ]
    for worker, (_, far) in zip(workers, pipes, strict=True):
        worker.start()
        far.close()

    def step(actions: np.ndarray) -> list[np.ndarray]:
        for (pipe, _), share in zip(pipes, np.array_split(actions, count), strict=True):
            pipe.send(share.tolist())
        return [np.concatenate(parts) for parts in zip(*[pipe.recv() for pipe, _ in pipes], strict=True)]

    try:
        yield step
    finally:
        for worker, (pipe, _) in zip(workers, pipes, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(None)
            worker.join()


def updates(config: Config) -> Iterator[tuple[Agent, dict[str, float]]]:
    """The agent and the metrics after each update. ViZDoom has no state for a privileged critic."""
    ppo, settings = config.ppo, settings_of(config)
    task, agent = read_settings(find_config(config.world.source)), untrained_agent(config, make_world(config))
    act, improve = jax.jit(decide), jax.jit(functools.partial(learn, agent, Course(ppo.epochs, ppo.minibatches)))
    random, zeros = np.random.default_rng(config.seed), np.zeros(ppo.worlds, np.float32)
    seen = Seen(np.zeros((ppo.worlds, *agent.shape), np.uint8), np.zeros((ppo.worlds, 0), np.float32))
    memory, last = np.zeros((ppo.worlds, len(agent.start())), np.float32), np.ones(ppo.worlds, bool)
    with _engines(task, agent, ppo.worlds, config.seed) as step:
        pupil = jax.jit(first_pupil)(agent, jax.tree.map(lambda field: field[0], seen), jax.random.key(config.seed))
        tally = Tally(jnp.asarray(zeros), jnp.asarray(zeros))
        for update in range(int(settings["updates"])):
            steps = []
            for chance in random.random((ppo.horizon, ppo.worlds), np.float32):
                *choice, after = jax.device_get(act(agent, pupil.weights, seen, memory, last, chance))
                frames, reward, terminated, ended = step(choice[0])
                steps.append(Experience(seen, memory, last, *choice, reward, terminated, ended, zeros))
                seen, memory, last = seen._replace(observation=frames), after, ended
            final_value = act(agent, pupil.weights, seen, memory, last, zeros)[2]
            keys = jax.random.split(jax.random.fold_in(pupil.key, update), ppo.worlds)
            experience = jax.tree.map(lambda *fields: np.stack(fields), *steps)
            pupil, tally, metrics = improve(settings, pupil, tally, experience, final_value, keys)
            yield agent.replace(weights=pupil.weights["policy"]), jax.tree.map(float, metrics)
