"""Checks the device that JAX finds against the CPU, and then times steps and PPO on it. `make bench` runs this.

A step is `env.step` with random buttons, a 64x64 frame and auto-reset, in a user's own `jit(scan(vmap(...)))`. Where
the device is the CPU, the check compares an accelerator's program, run there by XLA, with the kernels.
"""

import functools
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
from batches import STEPS_A_CALL, make_world, own_loop, settled, started
from jaxworld.backend.devices import use_every_core
from jaxworld.backend.keys import without_key
from jaxworld.backend.resources import cores
from jaxworld.ops.trees import is_float
from jaxworld.train.config import read_config
from jaxworld.train.ppo.learner import PpoLearner
from published import EXPERIMENTS, read_published

PUBLISHED = read_published("device")
Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/device.toml."""

    worlds: tuple[str, ...] = tuple(PUBLISHED["worlds"])
    batches: tuple[int, ...] | None = None
    """By default, those for the kind of device."""
    seconds: float = PUBLISHED["seconds"]
    rounds: int = PUBLISHED["rounds"]
    minutes: float = PUBLISHED["minutes"]
    """After so long, no further row is begun."""


def _for_device() -> dict[str, Any]:
    return PUBLISHED["cpu" if jax.default_backend() == "cpu" else "accelerator"]


def _on_host(tree: Any) -> list[np.ndarray]:
    return [np.asarray(without_key(leaf)) for leaf in jax.tree.leaves(tree)]


def _bits_of(tree: Any) -> list[bytes]:
    return [leaf.tobytes() for leaf in _on_host(tree)]


def _agreeing_worlds(first: jw.State, second: jw.State) -> np.ndarray:
    pairs = zip(_on_host(first), _on_host(second), strict=True)
    same = [np.isclose(one, other, rtol=1e-4, atol=1e-2) if is_float(one) else one == other for one, other in pairs]
    return np.all([field.reshape(len(field), -1).all(axis=1) for field in same], axis=0)


def _tick_and_frame(world: jw.World, state: jw.State, key: jax.Array) -> tuple[jw.State, jax.Array]:
    return world.step(state, jw.random_policy(world, state, key)), world.render(state).rgb


def check(name: str) -> Row:
    """Each tick starts from the CPU's state, so that a difference is counted once and does not grow."""
    wanted, cpu, device = PUBLISHED["check"], jax.devices("cpu")[0], jax.devices()[0]
    advance = jax.jit(jax.vmap(_tick_and_frame, (None, 0, 0)))
    ticks, pixels, repeats = [], [], []
    with jax.default_device(cpu):
        world = make_world(name)
        states = settled(world, wanted["batch"], PUBLISHED["settle"], PUBLISHED["repeat"])
        for keys in jax.random.split(jax.random.key(2), (wanted["ticks"], wanted["batch"])):
            with jw.use_backend("accelerator" if device == cpu else "kernels"):
                found, again = (advance(*jax.device_put((world, states, keys), device)) for _ in range(2))
            states, frames = advance(*jax.device_put((world, states, keys), cpu))
            ticks.append(_agreeing_worlds(found[0], states).mean())
            pixels.append(np.all(np.asarray(found[1]) == np.asarray(frames), axis=-1).mean())
            repeats.append(_bits_of(found) == _bits_of(again))
    row = {"world": name, "same_ticks": float(np.mean(ticks)), "same_pixels": float(np.mean(pixels))}
    passed = all(row[share] >= wanted[share] for share in ("same_ticks", "same_pixels")) and all(repeats)
    return row | {"repeats_bit_for_bit": all(repeats), "passed": passed}


def _rates(run: Callable[[], int], options: Options) -> list[float]:
    """Steps a second in each round. `run` takes some steps, and says how many."""
    rates = []
    for _ in range(options.rounds):
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            steps += run()
        rates.append(steps / (time.perf_counter() - start))
    return rates


def _bytes_of(program: Any) -> int:
    sizes = program.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


def time_steps(name: str, batch: int, options: Options) -> Row:
    env, seeds = jw.Env(make_world(name), PUBLISHED["repeat"]), iter(range(2**31))
    start = time.perf_counter()
    states = started(env.world, batch)
    loop = jax.jit(functools.partial(own_loop, steps=STEPS_A_CALL, checksum="uint8"), donate_argnums=1)
    program = loop.lower(env, states, jax.random.key(0)).compile()
    compile_seconds = time.perf_counter() - start

    def run() -> int:
        nonlocal states
        states, _ = jax.block_until_ready(program(env, states, jax.random.key(next(seeds))))
        return STEPS_A_CALL * batch

    for _ in range(PUBLISHED["settle"] // STEPS_A_CALL):
        run()
    figures = {"steps_a_second": _rates(run, options), "compile_seconds": compile_seconds, "bytes": _bytes_of(program)}
    return {"what": name, "batch": batch} | figures


def time_ppo(options: Options) -> Row:
    """It uses every device, where steps use one."""
    config = read_config(EXPERIMENTS / PUBLISHED["train"]).changed(_for_device().get("train", {}))
    start = time.perf_counter()
    learner = PpoLearner([config])
    carries = learner.start()
    program = learner.lowered(carries).compile()
    compile_seconds = time.perf_counter() - start

    def run() -> int:
        nonlocal carries
        carries, _ = learner.advance(carries)
        return learner.steps_an_update

    run()  # every world's first step is a reset
    figures = {"steps_a_second": _rates(run, options), "compile_seconds": compile_seconds, "bytes": _bytes_of(program)}
    return {"what": f"PPO, {config.world.source}", "batch": config.ppo.worlds} | figures


def _timings(options: Options) -> Iterator[tuple[str, Callable[[], Row]]]:
    """The most telling come first, in case time runs out."""
    for order, batch in enumerate(options.batches or _for_device()["batches"]):
        for name in options.worlds:
            yield f"{name} at {batch:,}", functools.partial(time_steps, name, batch, options)
        if order == 0:
            yield "PPO", functools.partial(time_ppo, options)


def main(options: Options) -> int:
    deadline = time.perf_counter() + 60 * options.minutes
    use_every_core()
    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would be those of a cache
    machine = f"{jax.device_count()} x {jax.devices()[0].device_kind}, {cores()} cores, jax {jax.__version__}"
    report: dict[str, Any] = {"machine": machine, "checks": [], "timings": [], "skipped": []}
    show = functools.partial(print, flush=True)
    show(f"{machine}\n\n| Against the CPU's kernels | Same ticks | Same pixels | Repeats | Verdict |\n|", "--- |" * 5)
    for name in options.worlds:
        report["checks"].append(row := check(name))
        verdicts = f"{'yes' if row['repeats_bit_for_bit'] else 'no'} | {'passed' if row['passed'] else 'FAILED'}"
        show(f"| {name} | {row['same_ticks']:.2%} | {row['same_pixels']:.2%} | {verdicts} |")

    show("\n| 64x64 | Batch | Steps a second | Compile, s | XLA's buffers, MB |\n|", "--- |" * 5)
    for title, measure in _timings(options):
        if time.perf_counter() > deadline:
            report["skipped"].append(title)
            show(f"| {title} | | skipped, as --minutes are over | | |")
            continue
        report["timings"].append(row := measure())
        rate = f"{np.mean(row['steps_a_second']):,.0f} ± {np.std(row['steps_a_second']):,.0f}"
        show(
            f"| {row['what']} | {row['batch']:,} | {rate} | {row['compile_seconds']:.0f} | {row['bytes'] / 1e6:,.0f} |"
        )
    show(f"\n{json.dumps(report)}")
    return 0 if all(row["passed"] for row in report["checks"]) else 1


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
