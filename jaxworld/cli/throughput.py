"""Times a random rollout. It runs in blocks of steps, so that its memory does not grow with its length."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from jaxworld.backend.resources import require_device_memory
from jaxworld.cli.video import GridVideo
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.rollouts.policies import random_policy
from jaxworld.rollouts.rollout import rollout
from jaxworld.worlds.describe import state_bytes

# A block should last about a second, and the states that it keeps for a video should stay small.
_MAX_BLOCK_PIXELS = {"cpu": 2**24, "accelerator": 2**32}
_MAX_BLOCK_BYTES = {"cpu": 2**26, "accelerator": 2**30}
_MAX_BLOCK_STEPS = 1024
_LIVE_STATE_COPIES = 5  # a block's input, and its final and recorded states both in chunks and joined


class _StepRecord(NamedTuple):
    """What each step records. A block's records have the leading axes [steps, worlds]."""

    checksum: UInt32[Array, "..."]  # of the frame; without it, XLA would skip the rendering
    reward: Float[Array, "..."]  # of the first player
    ended: Bool[Array, "..."]
    state: State | None  # only for a video


class _EpisodeStatistics:
    """Accumulates the returns of episodes, which may span several blocks."""

    def __init__(self, worlds: int) -> None:
        self.episodes = 0
        self.total_return = 0.0  # of the episodes that have ended
        self.checksum = 0
        self._running_returns = np.zeros(worlds)

    def add(self, records: _StepRecord) -> None:
        checksums, rewards, endings = jax.device_get((records.checksum, records.reward, records.ended))
        self.checksum = (self.checksum + int(checksums.sum(dtype=np.uint64))) % 2**32
        self.episodes += int(endings.sum())
        for reward, ended in zip(rewards, endings, strict=True):
            self._running_returns += reward
            self.total_return += float(self._running_returns[ended].sum())
            self._running_returns[ended] = 0


def choose_block_steps(world: World, worlds: int, steps: int) -> int:
    """Returns the steps in a block. They divide the total, so that one compiled program serves every block."""
    batch_bytes = worlds * state_bytes(world)
    require_device_memory(_LIVE_STATE_COPIES * batch_bytes, f"a batch of {worlds:,} worlds", "Use fewer --worlds.")
    device = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    batch_pixels = worlds * world.resolution[0] * world.resolution[1]
    limit = min(_MAX_BLOCK_PIXELS[device] // batch_pixels, _MAX_BLOCK_BYTES[device] // batch_bytes, _MAX_BLOCK_STEPS)
    return max((size for size in range(1, limit + 1) if steps % size == 0), default=1)


def measure_throughput(
    world: World,
    *,
    worlds: int,
    steps: int,
    block_steps: int,
    repeat: int,
    seed: int,
    video: GridVideo | None,
    report: Callable[[int], None],
) -> dict[str, Any]:
    """Runs the rollout, and returns its timings and episode statistics. Drawing the video is not timed.

    `report` is called with the number of steps that are done, first with 0 when compiling has finished.
    """
    reset_key, policy_key = jax.random.split(jax.random.key(np.uint32(seed)))
    record = _record_step_with_state if video else _record_step

    def run_block(states: State, first_step: int) -> tuple[State, _StepRecord]:
        key = jax.random.fold_in(policy_key, first_step)
        result = rollout(world, states, random_policy, key, steps=block_steps, repeat=repeat, record=record)
        return jax.block_until_ready(result)

    start_time = time.perf_counter()
    states = _reset_batch(world, reset_key, worlds)
    run_block(states, 0)  # `rollout` compiles only by running, so the first block runs twice and is timed once
    warmup_seconds = time.perf_counter() - start_time

    statistics = _EpisodeStatistics(worlds)
    seconds = 0.0
    for first_step in range(0, steps, block_steps):
        report(first_step)
        start_time = time.perf_counter()
        states, records = run_block(states, first_step)
        seconds += time.perf_counter() - start_time
        statistics.add(records)
        if video and records.state is not None:
            video.add(records.state)
        del records  # or they would stay in memory through the next block
    report(steps)
    return {
        "compile_seconds": max(warmup_seconds - seconds * block_steps / steps, 0.0),
        "seconds": seconds,
        "steps_per_second": worlds * steps / seconds,
        "episodes_ended": statistics.episodes,
        "mean_return": statistics.total_return / statistics.episodes if statistics.episodes else None,
        "overflow": int(np.sum(jax.device_get(states.overflow))),
        "checksum": statistics.checksum,
    }


def _record_step(world: World, state: State) -> _StepRecord:
    return _StepRecord(world.render(state).rgb.sum(dtype=jnp.uint32), state.reward[0], state.ended, None)


def _record_step_with_state(world: World, state: State) -> _StepRecord:
    """It cannot tell which world of the batch it is in, so it keeps all states, and the video picks its own."""
    return _record_step(world, state)._replace(state=state)


@functools.partial(jax.jit, static_argnums=2)
def _reset_batch(world: World, key: PRNGKeyArray, worlds: int) -> State:
    return jax.vmap(lambda index: world.reset(jax.random.fold_in(key, index)))(jnp.arange(worlds))
