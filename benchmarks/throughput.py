"""Measures steps a second in jaxworld and in ViZDoom, on the same cores, taking turns.

A step is 4 ticks of random buttons and one observation, with auto-reset, and every byte of every frame is read. ViZDoom
runs one process a core at 160x120, its smallest size, with no buffer but the screen's.
"""

import contextlib
import functools
import itertools
import json
import multiprocessing
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

import gymnasium
import jax
import numpy as np
import tyro

import jaxworld as jw
from batches import MONSTERS_SUFFIX, STEPS_PER_CALL, frame_sum, make_world, scan_env_steps, warmed_up_batch
from jaxworld.backend.resources import usable_cores
from jaxworld.vizdoom.process import import_vizdoom, run_game
from published import read_experiment

CONFIG = read_experiment("throughput")
_VIZDOOM_RESOLUTION = "120x160"

Timer = Callable[[], float]  # runs for a while, and returns steps a second
Loop = Literal["own", "rollout", "gymnasium"]
Rates = dict[str, list[float]]  # steps a second in each round, for "vizdoom" and for each of our observations


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/throughput.toml."""

    worlds: tuple[str, ...] = tuple(CONFIG["worlds"])
    observations: tuple[str, ...] = tuple(CONFIG["observations"])
    batch: int = CONFIG["batch"]
    repeat: int = CONFIG["repeat"]
    settle: int = CONFIG["settle"]
    seconds: float = CONFIG["seconds"]
    rounds: int = CONFIG["rounds"]
    loops: tuple[Loop, ...] = tuple(CONFIG["loops"])
    """Your own `jit(scan(vmap(env.step)))`, `jw.rollout`, and one Gymnasium world in Python against one ViZDoom."""
    checksum: str = CONFIG["checksum"]
    """The type in which your own loop sums a frame. XLA first copies every frame into a wider one."""
    json: bool = False


def make_timer(run: Callable[[], int], options: Options) -> Timer:
    """Returns a timer of `run`, which takes some steps and returns their number."""

    def timer() -> float:
        steps = 0
        start = time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            steps += run()
        return steps / (time.perf_counter() - start)

    run()  # compiles
    return timer


def _observe_tick(world: jw.World, state: jw.State) -> jax.Array:
    """An observation that costs nothing."""
    return state.tick


def batch_timer(name: str, states: jw.State, loop: Loop, observation: str, options: Options) -> Timer:
    """Returns a timer of a batch of worlds. `observation` is "state", or a resolution such as "64x64"."""
    renders = observation != "state"
    world = make_world(name, _parse_resolution(observation) if renders else (64, 64))
    env = jw.Env(world, options.repeat, "pixels" if renders else _observe_tick)
    seeds = itertools.count()
    scan = jax.jit(functools.partial(scan_env_steps, steps=STEPS_PER_CALL, checksum=options.checksum))
    rollout = functools.partial(
        jw.rollout, steps=STEPS_PER_CALL, repeat=options.repeat, record=frame_sum if renders else None
    )

    def run() -> int:
        nonlocal states
        key = jax.random.key(next(seeds))
        result = scan(env, states, key) if loop == "own" else rollout(world, states, jw.random_policy, key)
        states = jax.block_until_ready(result)[0]
        return STEPS_PER_CALL * options.batch

    return make_timer(run, options)


def gymnasium_timer(name: str, options: Options) -> Timer:
    """Returns a timer of one Gymnasium environment, at ViZDoom's resolution."""
    world = make_world(name, _parse_resolution(_VIZDOOM_RESOLUTION))
    env = gymnasium.make("jaxworld/World-v0", source=world, frame_skip=options.repeat, max_buttons_pressed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(2**16, len(world.buttons)), dtype=np.int8))
    env.reset(seed=0)

    def run() -> int:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()
        return 1

    return make_timer(run, options)


def _parse_resolution(observation: str) -> tuple[int, int]:
    height, width = observation.split("x")
    return int(height), int(width)


def _vizdoom_worker(name: str, buttons: tuple[str, ...], options: Options, seed: int, pipe: Connection) -> None:
    """Plays for each number of seconds that it receives, and sends back its steps a second. It stops at 0."""
    vzd = import_vizdoom()
    family, member = name.removesuffix(MONSTERS_SUFFIX).split("/")
    game = vzd.DoomGame()
    if family == "doom":
        game.load_config(str(Path(vzd.scenarios_path) / f"{member}.cfg"))
        game.clear_available_game_variables()
    else:
        game.set_doom_game_path(family)
        game.set_doom_map(member)
        if not name.endswith(MONSTERS_SUFFIX):
            game.add_game_args("-nomonsters")
            game.set_render_weapon(False)
        game.set_available_buttons([getattr(vzd.Button, button.upper()) for button in buttons])
    game.set_render_hud(False)
    game.set_seed(seed)
    random_buttons = np.random.default_rng(seed).integers(2, size=(2**16, game.get_available_buttons_size()))
    actions = itertools.cycle(random_buttons.tolist())
    with run_game(game, name):
        while seconds := pipe.recv():
            steps = 0
            start = time.perf_counter()
            while time.perf_counter() - start < seconds:
                game.make_action(next(actions), options.repeat)
                if game.is_episode_finished():
                    game.new_episode()
                game.get_state()  # copies the frame out
                steps += 1
            pipe.send(steps / (time.perf_counter() - start))


@contextlib.contextmanager
def vizdoom_timer(name: str, options: Options, processes: int) -> Iterator[Timer]:
    """Starts ViZDoom processes, and yields a timer of them all together."""
    buttons = make_world(name).buttons
    context = multiprocessing.get_context("spawn")
    pipes = []
    workers = []
    for seed in range(processes):
        pipe, worker_pipe = context.Pipe()
        worker = context.Process(target=_vizdoom_worker, args=(name, buttons, options, seed, worker_pipe))
        worker.start()
        worker_pipe.close()
        pipes.append(pipe)
        workers.append(worker)

    def timer() -> float:
        for pipe in pipes:
            pipe.send(options.seconds)
        return sum(pipe.recv() for pipe in pipes)

    try:
        timer()  # warms up
        yield timer
    finally:
        for worker, pipe in zip(workers, pipes, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(0)
            worker.join()


def measure(name: str, options: Options) -> dict[str, Rates]:
    """Returns the rates of one world, by loop."""
    results: dict[str, Rates] = {}
    batched_loops = [loop for loop in options.loops if loop != "gymnasium"]
    if batched_loops:
        states = warmed_up_batch(make_world(name), options.batch, options.settle, options.repeat)
        timers = {
            (loop, observation): batch_timer(name, states, loop, observation, options)
            for loop in batched_loops
            for observation in options.observations
        }
        rates = _interleave(name, timers, usable_cores(), options)
        for loop in batched_loops:
            results[loop] = {"vizdoom": rates["vizdoom"]}
            results[loop] |= {observation: rates[loop, observation] for observation in options.observations}
    if "gymnasium" in options.loops:
        results["gymnasium"] = _interleave(name, {_VIZDOOM_RESOLUTION: gymnasium_timer(name, options)}, 1, options)
    return results


def _interleave(name: str, our_timers: dict[Any, Timer], processes: int, options: Options) -> dict[Any, list[float]]:
    """Runs ViZDoom's timer and ours in turn in every round, so that all meet the same load on the machine."""
    with vizdoom_timer(name, options, processes) as reference:
        timers = {"vizdoom": reference} | our_timers
        rounds = [[timer() for timer in timers.values()] for _ in range(options.rounds)]
    return dict(zip(timers, np.transpose(rounds).tolist(), strict=True))


def mean_speedups(worlds: dict[str, Rates]) -> dict[str, list[float]]:
    """Returns the geometric mean over the worlds of our rate over ViZDoom's, for each observation and round."""
    observations = [name for name in next(iter(worlds.values())) if name != "vizdoom"]
    means = {}
    for observation in observations:
        ratios = [np.divide(rates[observation], rates["vizdoom"]) for rates in worlds.values()]
        means[observation] = np.exp(np.log(ratios).mean(axis=0)).tolist()
    return means


def _print_table(loop: str, worlds: dict[str, Rates]) -> None:
    means = mean_speedups(worlds)
    print(f"\n| {loop} | ViZDoom |", *(f"{observation} |" for observation in means), "\n|", "--- |" * (2 + len(means)))
    for name, rates in worlds.items():
        texts = {column: f"{np.mean(values):,.0f} ± {np.std(values):,.0f}" for column, values in rates.items()}
        cells = [f"{texts[column]} ({np.mean(rates[column]) / np.mean(rates['vizdoom']):.1f}x) |" for column in means]
        print(f"| {name} | {texts['vizdoom']} |", *cells)
    print("| geometric mean | |", *(f"{np.mean(values):.2f}x ± {np.std(values):.2f} |" for values in means.values()))


def main(options: Options) -> None:
    """Prints a table for each loop."""
    machine = f"{usable_cores()} cores ({platform.machine()}), {jax.devices()[0].device_kind}, jax {jax.__version__}"
    by_world = {name: measure(name, options) for name in options.worlds}
    by_loop = {loop: {name: results[loop] for name, results in by_world.items()} for loop in options.loops}
    if options.json:
        means = {loop: mean_speedups(worlds) for loop, worlds in by_loop.items()}
        print(json.dumps({"machine": machine, "steps_a_second": by_loop, "geometric_mean_ratio": means}))
        return
    print(f"Steps a second, mean ± standard deviation of {options.rounds} rounds, on {machine}.")
    for loop, worlds in by_loop.items():
        _print_table(loop, worlds)


if __name__ == "__main__":
    main(tyro.cli(Options))
