"""Trains with jaxworld's own PPO on experience from ViZDoom: the same network, loss, batch and settings."""

import contextlib
import functools
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import jax
import jax.numpy as jnp
import numpy as np

from jaxworld.backend.resources import usable_cores
from jaxworld.learned.agent.actions import button_values
from jaxworld.learned.agent.agent import Agent
from jaxworld.train.config import TrainConfig
from jaxworld.train.ppo.learner import PpoLearner
from jaxworld.train.rl import Context, Observation, Transition, make_task
from jaxworld.train.rl.algorithm import act
from jaxworld.train.rl.returns import RunningReturns
from jaxworld.train.rl.update import init_train_state, update
from jaxworld.vizdoom.process import import_vizdoom, run_game
from jaxworld.vizdoom.tasks import TaskSettings, read_settings
from jaxworld.worlds.task_files import find_vizdoom_config

_WORKERS_PER_CORE = 2  # while one worker waits for ViZDoom, the other runs

# From each environment's action to its frame, reward, `terminated` and `ended`.
VectorStep = Callable[[np.ndarray], list[np.ndarray]]


def _worker(task: TaskSettings, agent: Agent, seeds: list[int], pipe: Connection) -> None:
    """Steps some ViZDoom games in turn, at 160x120. As in the trainer, the step after an episode's last only resets."""
    buttons = button_values(agent.actions, task.buttons).tolist()
    with contextlib.ExitStack() as stack:
        games = [import_vizdoom().DoomGame() for _ in seeds]
        for game, seed in zip(games, seeds, strict=True):
            game.load_config(str(task.path))
            game.set_render_hud(task.status_bar)  # as when the agent is scored
            game.clear_available_game_variables()
            game.set_seed(seed)
            stack.enter_context(run_game(game, task.path.name))
        frames = np.zeros((len(games), *agent.shape), np.uint8)
        rewards = np.zeros(len(games), np.float32)
        terminated = np.zeros(len(games), bool)
        ended = np.ones(len(games), bool)
        while (actions := pipe.recv()) is not None:
            for index, game in enumerate(games):
                if ended[index]:
                    game.new_episode()
                    rewards[index] = 0
                else:
                    rewards[index] = game.make_action(buttons[actions[index]], agent.repeat)
                ended[index] = game.is_episode_finished()
                terminated[index] = ended[index] and not game.is_episode_timeout_reached()
                if not ended[index]:  # ViZDoom draws no last frame, so the one before stands in for it
                    frames[index] = agent.resample(game.get_state().screen_buffer)
            pipe.send((frames, rewards, terminated, ended))


@contextlib.contextmanager
def _open_vector_env(task: TaskSettings, agent: Agent, envs: int, seed: int) -> Iterator[VectorStep]:
    """Spreads ViZDoom games over worker processes, and yields a function that steps them all."""
    context = multiprocessing.get_context("spawn")
    worker_count = min(_WORKERS_PER_CORE * usable_cores(), envs)
    seeds = np.random.default_rng(seed).integers(2**31, size=envs)
    pipes = []
    workers = []
    for worker_seeds in np.array_split(seeds, worker_count):
        pipe, worker_pipe = context.Pipe()
        worker = context.Process(target=_worker, args=(task, agent, worker_seeds.tolist(), worker_pipe))
        worker.start()
        worker_pipe.close()
        pipes.append(pipe)
        workers.append(worker)

    def step(actions: np.ndarray) -> list[np.ndarray]:
        for pipe, worker_actions in zip(pipes, np.array_split(actions, worker_count), strict=True):
            pipe.send(worker_actions.tolist())
        replies = [pipe.recv() for pipe in pipes]
        return [np.concatenate(parts) for parts in zip(*replies, strict=True)]

    try:
        yield step
    finally:
        for worker, pipe in zip(workers, pipes, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(None)
            worker.join()


def train_in_vizdoom(config: TrainConfig, averages: bool = False) -> Iterator[tuple[Agent, dict[str, float]]]:
    """Yields the agent and the metrics after each update. ViZDoom has no state for a privileged critic."""
    ppo = config.ppo
    num_updates = config.num_updates(ppo.worlds * ppo.horizon)
    task = read_settings(find_vizdoom_config(config.world.source))
    agent = make_task(config).agent.replace(averages=averages)
    context = Context(agent, ppo, jnp.zeros(()))
    compiled_act = jax.jit(functools.partial(act, PpoLearner, context))
    compiled_update = jax.jit(lambda progress, *args: update(PpoLearner, context._replace(progress=progress), *args))
    rng = np.random.default_rng(config.seed)
    zeros = np.zeros(ppo.worlds, np.float32)
    inputs = Observation(np.zeros((ppo.worlds, *agent.shape), np.uint8), np.zeros((ppo.worlds, 0), np.float32))
    memory = np.zeros((ppo.worlds, len(agent.start())), np.float32)
    done = np.ones(ppo.worlds, bool)

    with _open_vector_env(task, agent, ppo.worlds, config.seed) as step:
        example = jax.tree.map(lambda leaf: leaf[0], inputs)
        train_state = jax.jit(init_train_state, static_argnums=0)(
            PpoLearner, agent, example, jax.random.key(config.seed)
        )
        running_totals = RunningReturns(jnp.asarray(zeros), jnp.asarray(zeros))
        for number in range(num_updates):
            rows = []
            for uniform in rng.random((ppo.horizon, ppo.worlds), np.float32):
                outputs = compiled_act(train_state.weights, inputs, memory, done, uniform)
                (action, log_prob, value), next_memory = jax.device_get(outputs)
                frames, reward, terminated, ended = step(action)
                rows.append(Transition(inputs, memory, done, action, log_prob, value, reward, terminated, ended, zeros))
                inputs = inputs._replace(agent_input=frames)
                memory = next_memory
                done = ended
            (_, _, last_value), _ = compiled_act(train_state.weights, inputs, memory, done, zeros)
            keys = jax.random.split(jax.random.fold_in(train_state.key, number), ppo.worlds)
            batch = jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
            train_state, running_totals, metrics = compiled_update(
                number / num_updates, train_state, running_totals, batch, last_value, keys
            )
            yield agent.replace(weights=train_state.weights["policy"]), jax.tree.map(float, metrics)
