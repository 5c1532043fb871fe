"""The program that XLA compiles for an H100, with no card present: its kernels, and where the host waits for the card.

It needs `pip install --no-deps jax-cuda13-plugin==V jax-cuda13-pjrt==V`, where V is jax's version, and
`pip install nvidia-cuda-nvcc`. A step is `env.step` with 64x64 pixels, random buttons and auto-reset. The turns of its
loops are counted by running the same program on the CPU, on a batch in mid-play.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import tyro
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun

import jaxworld as jw
from batches import make_world, settled
from launches import Program, numbered_loops
from published import read_published

PUBLISHED = read_published("gpu_program")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gpu_program.toml."""

    worlds: tuple[str, ...] = tuple(PUBLISHED["worlds"])
    batch: int = PUBLISHED["batch"]
    repeat: int = PUBLISHED["repeat"]
    settle: int = PUBLISHED["settle"]
    steps: int = PUBLISHED["steps"]
    json: bool = False


def _text_proto(fields: dict[str, Any]) -> str:
    return " ".join(
        f"{name} {{ {_text_proto(value)} }}" if isinstance(value, dict) else f"{name}: {json.dumps(value)}"
        for name, value in fields.items()
    )


def absent_card() -> Any:
    card = PUBLISHED["card"]
    target = {"platform_name": "CUDA", "device_description_str": card["name"], "dnn_version_info": card["cudnn"]}
    text = _text_proto(target | {"gpu_device_info": card["figures"]})
    return topologies.get_topology_desc("h100", "cuda", target_config=text, topology="1x1x1").devices[0]


def compile_for(card: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    there = jax.sharding.SingleDeviceSharding(card)
    shapes = jax.tree.map(lambda leaf: jax.typeof(leaf), arguments)
    shapes = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=there), shapes)
    return jax.jit(function).lower(*shapes).compile()


def random_step(env: jw.Env, state: jw.State, key: jax.Array) -> Any:
    observation, state, reward, done, _ = env.step(key, state, jw.random_policy(env.world, state, key))
    return state, observation, reward, done


def whole_step(card: Any, env: jw.Env, states: jw.State, options: Options) -> dict[str, Any]:
    keys = jax.random.split(jax.random.key(2), (options.steps, options.batch))
    step = jax.vmap(random_step, (None, 0, 0))
    with jw.use_backend("accelerator"):
        traced = jax.make_jaxpr(step)(env, states, keys[0])
    start = time.perf_counter()
    compiled = compile_for(card, jaxpr_as_fun(numbered_loops(traced)), *jax.tree.leaves((env, states, keys[0])))
    seconds = time.perf_counter() - start

    program, turns, runs = Program(compiled.as_text()), Counter[int](), []
    counting = jax.jit(jaxpr_as_fun(numbered_loops(traced, turns)))
    for key in keys:
        turns.clear()
        jax.block_until_ready(counting(*jax.tree.leaves((env, states, key))))
        jax.effects_barrier()
        runs.append((turns.total(), *program.run(turns)))
        states = step(env, states, key)[0]
    counts = dict(zip(("turns", "launches", "waits"), np.transpose(runs).tolist(), strict=True))
    return counts | {"scratch_bytes": compiled.memory_analysis().temp_size_in_bytes, "compile_seconds": seconds}


def measure(card: Any, name: str, options: Options) -> dict[str, Any]:
    world = make_world(name)
    states = settled(world, options.batch, options.settle, options.repeat)
    actions = jax.vmap(jw.random_policy, (None, 0, 0))(world, states, states.key)
    with jw.use_chunks(options.batch):  # the memory of a card that is not there cannot be asked for
        tick = compile_for(card, jax.vmap(jw.World.step, (None, 0, 0)), world, states, actions)
        frame = compile_for(card, jax.vmap(lambda world, state: world.render(state).rgb, (None, 0)), world, states)
        step = whole_step(card, jw.Env(world, options.repeat), states, options)
    places = {"tick": Program(tick.as_text()).places(), "frame": Program(frame.as_text()).places()}
    return {part: count._asdict() for part, count in places.items()} | {"step": step}


def print_row(name: str, found: dict[str, Any]) -> None:
    step = found["step"]
    cells = [f"{found[part][what]:.0f}" for part in ("tick", "frame") for what in ("launches", "waits")]
    cells += [f"{np.mean(step[what]):,.0f} ± {np.std(step[what]):,.0f}" for what in ("turns", "launches", "waits")]
    print(f"| {name} |", *(f"{cell} |" for cell in cells), f"{step['scratch_bytes'] / 1e9:.1f} |", flush=True)


def main(options: Options) -> None:
    jax.config.update("jax_platforms", "cpu")
    card, target = absent_card(), f"{PUBLISHED['card']['name']}, batch {options.batch:,}, jax {jax.__version__}"
    if options.json:
        print(json.dumps({"target": target, "worlds": {name: measure(card, name, options) for name in options.worlds}}))
        return
    print(f"Compiled for {target}. A step's figures are mean ± standard deviation of {options.steps} steps.\n")
    print("| World | Tick: kernels | waits | Frame: kernels | waits | Step: turns | launches | waits | scratch, GB |")
    print("|", "--- |" * 9)
    for name in options.worlds:
        print_row(name, measure(card, name, options))


if __name__ == "__main__":
    main(tyro.cli(Options))
