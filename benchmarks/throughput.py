"""Steps a second here and in ViZDoom, on the same cores, taking turns.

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
from batches import MONSTERS, STEPS_A_CALL, frame_sum, make_world, own_loop, settled
from jaxworld.backend.resources import cores
from jaxworld.vizdoom.process import running, vizdoom
from published import read_published

PUBLISHED = read_published("throughput")
_ENGINE_SIZE = "120x160"
Timer = Callable[[], float]  # runs for a while, and returns steps a second
Loop = Literal["own", "rollout", "gymnasium"]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/throughput.toml."""

    worlds: tuple[str, ...] = tuple(PUBLISHED["worlds"])
    observations: tuple[str, ...] = tuple(PUBLISHED["observations"])
    batch: int = PUBLISHED["batch"]
    repeat: int = PUBLISHED["repeat"]
    settle: int = PUBLISHED["settle"]
    seconds: float = PUBLISHED["seconds"]
    rounds: int = PUBLISHED["rounds"]
    loops: tuple[Loop, ...] = tuple(PUBLISHED["loops"])
    """Your own `jit(scan(vmap(env.step)))`, `jw.rollout`, and one Gymnasium world in Python against one ViZDoom."""
    checksum: str = PUBLISHED["checksum"]
    """The type in which your own loop sums a frame. XLA first copies every frame into a wider one."""
    json: bool = False


def timer_of(run: Callable[[], int], options: Options) -> Timer:
    """`run` takes some steps, and says how many."""

    def timer() -> float:
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            steps += run()
        return steps / (time.perf_counter() - start)

    run()  # compiles
    return timer


def _nothing(world: jw.World, state: jw.State) -> jax.Array:
    return state.tick


def batch_timer(name: str, states: jw.State, loop: Loop, observation: str, options: Options) -> Timer:
    draws = observation != "state"
    world = make_world(name, _resolution(observation) if draws else (64, 64))
    env, seeds = jw.Env(world, options.repeat, "pixels" if draws else _nothing), itertools.count()
    own = jax.jit(functools.partial(own_loop, steps=STEPS_A_CALL, checksum=options.checksum))
    rollout = functools.partial(
        jw.rollout, steps=STEPS_A_CALL, repeat=options.repeat, record=frame_sum if draws else None
    )

    def run() -> int:
        nonlocal states
        key = jax.random.key(next(seeds))
        result = own(env, states, key) if loop == "own" else rollout(world, states, jw.random_policy, key)
        states = jax.block_until_ready(result)[0]
        return STEPS_A_CALL * options.batch

    return timer_of(run, options)


def gymnasium_timer(name: str, options: Options) -> Timer:
    world = make_world(name, _resolution(_ENGINE_SIZE))
    env = gymnasium.make("jaxworld/World-v0", source=world, frame_skip=options.repeat, max_buttons_pressed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(2**16, len(world.buttons)), dtype=np.int8))
    env.reset(seed=0)

    def run() -> int:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()
        return 1

    return timer_of(run, options)


def _resolution(observation: str) -> tuple[int, int]:
    height, width = observation.split("x")
    return int(height), int(width)


def _engine_worker(name: str, buttons: tuple[str, ...], options: Options, seed: int, pipe: Connection) -> None:
    module, (source, part) = vizdoom(), name.removesuffix(MONSTERS).split("/")
    game = module.DoomGame()
    if source == "doom":
        game.load_config(str(Path(module.scenarios_path) / f"{part}.cfg"))
        game.clear_available_game_variables()
    else:
        game.set_doom_game_path(source)
        game.set_doom_map(part)
        if not name.endswith(MONSTERS):
            game.add_game_args("-nomonsters")
            game.set_render_weapon(False)
        game.set_available_buttons([getattr(module.Button, button.upper()) for button in buttons])
    game.set_render_hud(False)
    game.set_seed(seed)
    actions = np.random.default_rng(seed).integers(2, size=(2**16, game.get_available_buttons_size())).tolist()
    with running(game, name):
        taken = 0
        while seconds := pipe.recv():
            first, start = taken, time.perf_counter()
            while time.perf_counter() - start < seconds:
                game.make_action(actions[taken % len(actions)], options.repeat)
                if game.is_episode_finished():
                    game.new_episode()
                game.get_state()  # copies the frame out
                taken += 1
            pipe.send((taken - first) / (time.perf_counter() - start))


@contextlib.contextmanager
def engine_timer(name: str, options: Options, processes: int) -> Iterator[Timer]:
    buttons = make_world(name).buttons
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(processes)]
    workers = [
        context.Process(target=_engine_worker, args=(name, buttons, options, seed, pipe[1]))
        for seed, pipe in enumerate(pipes)
    ]
    for worker, (_, far) in zip(workers, pipes, strict=True):
        worker.start()
        far.close()

    def timer() -> float:
        for pipe, _ in pipes:
            pipe.send(options.seconds)
        return sum(pipe.recv() for pipe, _ in pipes)

    try:
        timer()
        yield timer
    finally:
        for worker, (pipe, _) in zip(workers, pipes, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(0)
            worker.join()


def measure(name: str, options: Options) -> dict[str, dict[str, list[float]]]:
    """For each loop, the steps a second of ViZDoom and of each observation in every round."""
    found, batched = {}, [loop for loop in options.loops if loop != "gymnasium"]
    if batched:
        states = settled(make_world(name), options.batch, options.settle, options.repeat)
        ours = {
            (loop, one): batch_timer(name, states, loop, one, options)
            for loop in batched
            for one in options.observations
        }
        rates = _in_turns(name, ours, cores(), options)
        for loop in batched:
            found[loop] = {"vizdoom": rates["vizdoom"]} | {one: rates[loop, one] for one in options.observations}
    if "gymnasium" in options.loops:
        found["gymnasium"] = _in_turns(name, {_ENGINE_SIZE: gymnasium_timer(name, options)}, 1, options)
    return found


def _in_turns(name: str, ours: dict[Any, Timer], processes: int, options: Options) -> dict[Any, list[float]]:
    with engine_timer(name, options, processes) as engine:
        timers = {"vizdoom": engine} | ours
        rounds = [[timer() for timer in timers.values()] for _ in range(options.rounds)]
    return dict(zip(timers, np.transpose(rounds).tolist(), strict=True))


def mean_ratios(worlds: dict[str, dict[str, list[float]]]) -> dict[str, list[float]]:
    """The geometric mean over the worlds, for each observation and each round, so that it has a spread."""
    observations = [one for one in next(iter(worlds.values())) if one != "vizdoom"]
    ratios = {one: [np.divide(rates[one], rates["vizdoom"]) for rates in worlds.values()] for one in observations}
    return {one: np.exp(np.log(values).mean(axis=0)).tolist() for one, values in ratios.items()}


def print_table(loop: str, worlds: dict[str, dict[str, list[float]]]) -> None:
    means = mean_ratios(worlds)
    print(f"\n| {loop} | ViZDoom |", *(f"{one} |" for one in means), "\n|", "--- |" * (2 + len(means)))
    for name, rates in worlds.items():
        cells = {one: f"{np.mean(values):,.0f} ± {np.std(values):,.0f}" for one, values in rates.items()}
        ratios = (f"{cells[one]} ({np.mean(rates[one]) / np.mean(rates['vizdoom']):.1f}x) |" for one in means)
        print(f"| {name} | {cells['vizdoom']} |", *ratios)
    print("| geometric mean | |", *(f"{np.mean(one):.2f}x ± {np.std(one):.2f} |" for one in means.values()))


def main(options: Options) -> None:
    machine = f"{cores()} cores ({platform.machine()}), {jax.devices()[0].device_kind}, jax {jax.__version__}"
    by_world = {name: measure(name, options) for name in options.worlds}
    results = {loop: {name: found[loop] for name, found in by_world.items()} for loop in options.loops}
    if options.json:
        means = {loop: mean_ratios(worlds) for loop, worlds in results.items()}
        print(json.dumps({"machine": machine, "steps_a_second": results, "geometric_mean_ratio": means}))
        return
    print(f"Steps a second, mean ± standard deviation of {options.rounds} rounds, on {machine}.")
    for loop, worlds in results.items():
        print_table(loop, worlds)


if __name__ == "__main__":
    main(tyro.cli(Options))
