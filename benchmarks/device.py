"""Checks the device that JAX finds against the CPU, and then times steps and PPO on it. `make bench` runs this.

A step is `env.step` with random buttons, a 64x64 frame and auto-reset, in a user's own `jit(scan(vmap(...)))`. Where
the device is the CPU, the check compares an accelerator's program, run there by XLA, with the kernels.
"""

import functools
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from batches import STEPS_PER_CALL, make_world, reset_batch, scan_env_steps, warmed_up_batch
from jaxworld.backend.devices import use_every_core
from jaxworld.backend.keys import unwrap_key
from jaxworld.backend.resources import usable_cores
from jaxworld.ops.trees import is_float
from jaxworld.train.config import read_config
from jaxworld.train.ppo.learner import PpoLearner
from published import EXPERIMENTS, read_experiment

CONFIG = read_experiment("device")
Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/device.toml."""

    worlds: tuple[str, ...] = tuple(CONFIG["worlds"])
    batches: tuple[int, ...] | None = None
    """By default, those for the kind of device."""
    seconds: float = CONFIG["seconds"]
    rounds: int = CONFIG["rounds"]
    minutes: float = CONFIG["minutes"]
    """After so long, no further row is begun."""


def _device_config() -> dict[str, Any]:
    return CONFIG["cpu" if jax.default_backend() == "cpu" else "accelerator"]


def _host_leaves(tree: Any) -> list[np.ndarray]:
    return [np.asarray(unwrap_key(leaf)) for leaf in jax.tree.leaves(tree)]


def _leaf_bytes(tree: Any) -> list[bytes]:
    return [leaf.tobytes() for leaf in _host_leaves(tree)]


def _states_agree(first: jw.State, second: jw.State) -> np.ndarray:
    """Returns whether each pair of states in two batches is equal, up to rounding."""
    agreements = []
    for a, b in zip(_host_leaves(first), _host_leaves(second), strict=True):
        same = np.isclose(a, b, rtol=1e-4, atol=1e-2) if is_float(a) else a == b
        agreements.append(same.reshape(len(same), -1).all(axis=1))
    return np.all(agreements, axis=0)


def _tick_and_frame(world: jw.World, state: jw.State, key: jax.Array) -> tuple[jw.State, jax.Array]:
    return world.step(state, jw.random_policy(world, state, key)), world.render(state).rgb


def check_against_cpu(name: str) -> Row:
    """Compares ticks and frames. Each tick starts from the CPU's state, so that a difference counts only once."""
    settings = CONFIG["check"]
    cpu = jax.devices("cpu")[0]
    device = jax.devices()[0]
    advance = jax.jit(jax.vmap(_tick_and_frame, (None, 0, 0)))
    same_states = []
    same_pixels = []
    repeats = True
    with jax.default_device(cpu):
        world = make_world(name)
        states = warmed_up_batch(world, settings["batch"], CONFIG["settle"], CONFIG["repeat"])
        for keys in jax.random.split(jax.random.key(2), (settings["ticks"], settings["batch"])):
            with jw.use_backend("accelerator" if device == cpu else "kernels"):
                result = advance(*jax.device_put((world, states, keys), device))
                second_result = advance(*jax.device_put((world, states, keys), device))
            device_states, device_frames = result
            states, frames = advance(*jax.device_put((world, states, keys), cpu))
            same_states.append(_states_agree(device_states, states).mean())
            same_pixels.append(np.all(np.asarray(device_frames) == np.asarray(frames), axis=-1).mean())
            repeats &= _leaf_bytes(result) == _leaf_bytes(second_result)
    shares = {"same_ticks": float(np.mean(same_states)), "same_pixels": float(np.mean(same_pixels))}
    passed = repeats and all(share >= settings[key] for key, share in shares.items())
    return {"world": name, **shares, "repeats_bit_for_bit": repeats, "passed": passed}


def _measure_rates(run: Callable[[], int], options: Options) -> list[float]:
    """Returns the steps a second in each round. `run` takes some steps, and returns their number."""
    rates = []
    for _ in range(options.rounds):
        steps = 0
        start = time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            steps += run()
        rates.append(steps / (time.perf_counter() - start))
    return rates


def _buffer_bytes(program: Any) -> int:
    sizes = program.memory_analysis()
    result_bytes = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + result_bytes


def time_steps(name: str, batch: int, options: Options) -> Row:
    """Times random steps of one world on one device."""
    env = jw.Env(make_world(name), CONFIG["repeat"])
    seeds = itertools.count()
    start = time.perf_counter()
    states = reset_batch(env.world, batch)
    loop = jax.jit(functools.partial(scan_env_steps, steps=STEPS_PER_CALL, checksum="uint8"), donate_argnums=1)
    program = loop.lower(env, states, jax.random.key(0)).compile()
    compile_seconds = time.perf_counter() - start

    def run() -> int:
        nonlocal states
        states, _ = jax.block_until_ready(program(env, states, jax.random.key(next(seeds))))
        return STEPS_PER_CALL * batch

    for _ in range(CONFIG["settle"] // STEPS_PER_CALL):
        run()
    return {
        "what": name,
        "batch": batch,
        "steps_a_second": _measure_rates(run, options),
        "compile_seconds": compile_seconds,
        "bytes": _buffer_bytes(program),
    }


def time_ppo(options: Options) -> Row:
    """Times PPO's updates, which use every device."""
    config = read_config(EXPERIMENTS / CONFIG["train"]).with_overrides(_device_config().get("train", {}))
    start = time.perf_counter()
    learner = PpoLearner([config])
    carries = learner.init_carries()
    program = learner.lower(carries).compile()
    compile_seconds = time.perf_counter() - start

    def run() -> int:
        nonlocal carries
        carries, _ = learner.update(carries)
        return learner.steps_per_update

    run()  # every world's first step is a reset
    return {
        "what": f"PPO, {config.world.source}",
        "batch": config.ppo.worlds,
        "steps_a_second": _measure_rates(run, options),
        "compile_seconds": compile_seconds,
        "bytes": _buffer_bytes(program),
    }


def _timings(options: Options) -> Iterator[tuple[str, Callable[[], Row]]]:
    """Yields each timing's title and function. The most important come first, in case time runs out."""
    for index, batch in enumerate(options.batches or _device_config()["batches"]):
        for name in options.worlds:
            yield f"{name} at {batch:,}", functools.partial(time_steps, name, batch, options)
        if index == 0:
            yield "PPO", functools.partial(time_ppo, options)


def main(options: Options) -> int:
    """Prints both tables and then the same as JSON. Returns 1 if a check failed."""
    deadline = time.perf_counter() + 60 * options.minutes
    use_every_core()
    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would be those of a cache
    machine = f"{jax.device_count()} x {jax.devices()[0].device_kind}, {usable_cores()} cores, jax {jax.__version__}"
    report: dict[str, Any] = {"machine": machine, "checks": [], "timings": [], "skipped": []}
    show = functools.partial(print, flush=True)
    show(f"{machine}\n\n| Against the CPU's kernels | Same ticks | Same pixels | Repeats | Verdict |\n|", "--- |" * 5)
    for name in options.worlds:
        row = check_against_cpu(name)
        report["checks"].append(row)
        repeats = "yes" if row["repeats_bit_for_bit"] else "no"
        verdict = "passed" if row["passed"] else "FAILED"
        show(f"| {name} | {row['same_ticks']:.2%} | {row['same_pixels']:.2%} | {repeats} | {verdict} |")

    show("\n| 64x64 | Batch | Steps a second | Compile, s | XLA's buffers, MB |\n|", "--- |" * 5)
    for title, measure in _timings(options):
        if time.perf_counter() > deadline:
            report["skipped"].append(title)
            show(f"| {title} | | skipped, as --minutes are over | | |")
            continue
        row = measure()
        report["timings"].append(row)
        rate = f"{np.mean(row['steps_a_second']):,.0f} ± {np.std(row['steps_a_second']):,.0f}"
        megabytes = row["bytes"] / 1e6
        show(f"| {row['what']} | {row['batch']:,} | {rate} | {row['compile_seconds']:.0f} | {megabytes:,.0f} |")
    show(f"\n{json.dumps(report)}")
    return 0 if all(row["passed"] for row in report["checks"]) else 1


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
