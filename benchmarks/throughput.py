"""Steps a second here and in ViZDoom, on the same cores, taking turns.

A step is 4 ticks of random buttons and one observation, with auto-reset, and every frame is summed. ViZDoom runs one
process a core at 160x120, its smallest size, with no buffer but the screen's.
"""

import contextlib
import functools
import json
import multiprocessing
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from published import read_published

import jaxworld as jw
from jaxworld.core.spreading import cores
from jaxworld.engine.process import running, vizdoom

PUBLISHED = read_published("throughput")
_STEPS_A_CALL, _MONSTERS = 16, "+monsters"
Timer = Callable[[], float]  # runs for a while, and returns steps a second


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
    under_jit: bool = False
    """Call the rollout under `jax.jit`, as a part of a larger program would."""
    json: bool = False


def frame_sum(world: jw.World, state: jw.State) -> jax.Array:
    return jnp.sum(world.render(state).rgb, dtype=jnp.uint32)


def make_world(name: str, resolution: tuple[int, int] = (64, 64)) -> jw.World:
    """A map has its monsters only if its name ends in "+monsters"."""
    return jw.make(
        name.removesuffix(_MONSTERS),
        resolution=resolution,
        monsters=name.startswith("doom/") or name.endswith(_MONSTERS),
    )


def started(world: jw.World, batch: int) -> jw.State:
    return jax.vmap(world.reset)(jax.random.split(jax.random.key(0), batch))


def settled(name: str, options: Options) -> jw.State:
    """A batch whose players have left the start."""
    world = make_world(name)
    states = started(world, options.batch)
    for key in jax.random.split(jax.random.key(1), options.settle // _STEPS_A_CALL):
        states, _ = jw.rollout(world, states, jw.random_policy, key, steps=_STEPS_A_CALL, repeat=options.repeat)
    return states


def our_timer(name: str, states: jw.State, observation: str, options: Options) -> Timer:
    resolution = (64, 64) if observation == "state" else tuple(map(int, observation.split("x")))
    world, calls, rollout = make_world(name, resolution), 0, jw.rollout
    if options.under_jit:
        rollout = jax.jit(rollout, static_argnames=("policy", "steps", "repeat", "record"))

    def run(steps: int, record: Any) -> None:
        nonlocal states, calls
        calls += 1
        key = jax.random.key(calls)
        result = rollout(world, states, jw.random_policy, key, steps=steps, repeat=options.repeat, record=record)
        states = jax.block_until_ready(result)[0]

    def timer() -> float:
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            run(_STEPS_A_CALL, None if observation == "state" else frame_sum)
            steps += _STEPS_A_CALL * options.batch
        return steps / (time.perf_counter() - start)

    run(_STEPS_A_CALL, None if observation == "state" else frame_sum)  # compiles
    return timer


def _engine_worker(name: str, buttons: tuple[str, ...], options: Options, seed: int, pipe: Connection) -> None:
    module, (source, part) = vizdoom(), name.removesuffix(_MONSTERS).split("/")
    game = module.DoomGame()
    if source == "doom":
        game.load_config(str(Path(module.scenarios_path) / f"{part}.cfg"))
        game.clear_available_game_variables()
    else:
        game.set_doom_game_path(source)
        game.set_doom_map(part)
        if not name.endswith(_MONSTERS):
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
def engine_timer(name: str, options: Options) -> Iterator[Timer]:
    buttons = make_world(name).buttons
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(cores())]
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


def main(options: Options) -> None:
    machine = f"{cores()} cores ({platform.machine()}), {jax.devices()[0].device_kind}, jax {jax.__version__}"
    results = {}
    if not options.json:
        print(f"Steps a second, mean ± standard deviation of {options.rounds} rounds, on {machine}.\n")
        print(
            "| world | ViZDoom |", " | ".join(options.observations), "|\n|", "--- |" * (2 + len(options.observations))
        )
    for name in options.worlds:
        timer_for = functools.partial(our_timer, name, settled(name, options), options=options)
        with ThreadPoolExecutor(len(options.observations)) as pool:  # compiling takes far longer than the timing
            ours = dict(zip(options.observations, pool.map(timer_for, options.observations), strict=True))
        with engine_timer(name, options) as engine:
            timers = {"vizdoom": engine} | ours
            rates = np.array([[timer() for timer in timers.values()] for _ in range(options.rounds)])
        jax.clear_caches()
        results[name] = dict(zip(timers, rates.T.tolist(), strict=True))
        cells = [f"{column.mean():,.0f} ± {column.std():,.0f}" for column in rates.T]
        cells[1:] = [
            f"{cell} ({ratio:.1f}x)"
            for cell, ratio in zip(cells[1:], rates.mean(0)[1:] / rates[:, 0].mean(), strict=True)
        ]
        if not options.json:
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    # Of each round, so that it has a spread.
    ratios = np.array(
        [[np.divide(one[kind], one["vizdoom"]) for kind in options.observations] for one in results.values()]
    )
    means = dict(zip(options.observations, np.exp(np.log(ratios).mean(axis=0)).tolist(), strict=True))
    if options.json:
        print(json.dumps({"machine": machine, "steps_a_second": results, "geometric_mean_ratio": means}))
    else:
        print("| geometric mean | |", *(f"{np.mean(one):.2f}x ± {np.std(one):.2f} |" for one in means.values()))


if __name__ == "__main__":
    main(tyro.cli(Options))
