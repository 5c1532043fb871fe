"""Counts the kernels and the host's waits in the program that XLA compiles for an H100, with no GPU present.

It needs `pip install --no-deps jax-cuda13-plugin==V jax-cuda13-pjrt==V`, where V is jax's version, and
`pip install nvidia-cuda-nvcc`. A step is `env.step` with 64x64 pixels, random buttons and auto-reset. The iterations of
its loops are counted by running the same program on the CPU, on a batch in mid-play.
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
from batches import make_world, warmed_up_batch
from launches import Program, number_loops
from published import read_experiment

CONFIG = read_experiment("gpu_program")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/gpu_program.toml."""

    worlds: tuple[str, ...] = tuple(CONFIG["worlds"])
    batch: int = CONFIG["batch"]
    repeat: int = CONFIG["repeat"]
    settle: int = CONFIG["settle"]
    steps: int = CONFIG["steps"]
    json: bool = False


def _text_proto(fields: dict[str, Any]) -> str:
    return " ".join(
        f"{name} {{ {_text_proto(value)} }}" if isinstance(value, dict) else f"{name}: {json.dumps(value)}"
        for name, value in fields.items()
    )


def compile_only_gpu() -> Any:
    """Returns a device that stands for the config's GPU. Programs compile for it, and cannot run."""
    card = CONFIG["card"]
    target = {
        "platform_name": "CUDA",
        "device_description_str": card["name"],
        "dnn_version_info": card["cudnn"],
        "gpu_device_info": card["figures"],
    }
    return topologies.get_topology_desc("h100", "cuda", target_config=_text_proto(target), topology="1x1x1").devices[0]


def compile_for(gpu: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Compiles a function for the shapes of these arguments."""
    sharding = jax.sharding.SingleDeviceSharding(gpu)
    types = jax.tree.map(jax.typeof, arguments)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), types)
    return jax.jit(function).lower(*shapes).compile()


def random_step(env: jw.Env, state: jw.State, key: jax.Array) -> Any:
    """Takes one step with random buttons."""
    observation, state, reward, done, _ = env.step(key, state, jw.random_policy(env.world, state, key))
    return state, observation, reward, done


def measure_step(gpu: Any, env: jw.Env, states: jw.State, options: Options) -> dict[str, Any]:
    """Counts the loop iterations, the launches and the waits of several steps in a row."""
    keys = jax.random.split(jax.random.key(2), (options.steps, options.batch))
    step = jax.vmap(random_step, (None, 0, 0))
    with jw.use_backend("accelerator"):
        jaxpr = jax.make_jaxpr(step)(env, states, keys[0])
    start = time.perf_counter()
    compiled = compile_for(gpu, jaxpr_as_fun(number_loops(jaxpr)), *jax.tree.leaves((env, states, keys[0])))
    compile_seconds = time.perf_counter() - start

    program = Program(compiled.as_text())
    iterations: Counter[int] = Counter()
    count_iterations = jax.jit(jaxpr_as_fun(number_loops(jaxpr, iterations)))
    rows = []
    for key in keys:
        iterations.clear()
        jax.block_until_ready(count_iterations(*jax.tree.leaves((env, states, key))))
        jax.effects_barrier()
        rows.append((iterations.total(), *program.dynamic_counts(iterations)))
        states = step(env, states, key)[0]
    turns, launches, waits = np.transpose(rows).tolist()
    return {
        "turns": turns,
        "launches": launches,
        "waits": waits,
        "scratch_bytes": compiled.memory_analysis().temp_size_in_bytes,
        "compile_seconds": compile_seconds,
    }


def measure(gpu: Any, name: str, options: Options) -> dict[str, Any]:
    """Returns the static counts of one world's tick and frame, and the dynamic counts of its step."""
    world = make_world(name)
    states = warmed_up_batch(world, options.batch, options.settle, options.repeat)
    actions = jax.vmap(jw.random_policy, (None, 0, 0))(world, states, states.key)
    with jw.use_chunks(options.batch):  # a GPU that is not there cannot be asked how much memory it has
        tick = compile_for(gpu, jax.vmap(jw.World.step, (None, 0, 0)), world, states, actions)
        frame = compile_for(gpu, jax.vmap(lambda world, state: world.render(state).rgb, (None, 0)), world, states)
        step = measure_step(gpu, jw.Env(world, options.repeat), states, options)
    return {
        "tick": Program(tick.as_text()).static_counts()._asdict(),
        "frame": Program(frame.as_text()).static_counts()._asdict(),
        "step": step,
    }


def _print_row(name: str, result: dict[str, Any]) -> None:
    step = result["step"]
    cells = [f"{result[part][count]:.0f}" for part in ("tick", "frame") for count in ("launches", "waits")]
    cells += [f"{np.mean(step[count]):,.0f} ± {np.std(step[count]):,.0f}" for count in ("turns", "launches", "waits")]
    print(f"| {name} |", *(f"{cell} |" for cell in cells), f"{step['scratch_bytes'] / 1e9:.1f} |", flush=True)


def main(options: Options) -> None:
    """Prints a row for each world."""
    jax.config.update("jax_platforms", "cpu")
    gpu = compile_only_gpu()
    target = f"{CONFIG['card']['name']}, batch {options.batch:,}, jax {jax.__version__}"
    if options.json:
        print(json.dumps({"target": target, "worlds": {name: measure(gpu, name, options) for name in options.worlds}}))
        return
    print(f"Compiled for {target}. A step's figures are mean ± standard deviation of {options.steps} steps.\n")
    print("| World | Tick: kernels | waits | Frame: kernels | waits | Step: turns | launches | waits | scratch, GB |")
    print("|", "--- |" * 9)
    for name in options.worlds:
        _print_row(name, measure(gpu, name, options))


if __name__ == "__main__":
    main(tyro.cli(Options))
