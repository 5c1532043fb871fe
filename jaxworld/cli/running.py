"""A timed random rollout, in blocks of steps so that its memory does not grow with its length."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxworld.cli.filming import Film
from jaxworld.core.memory import require_device_memory
from jaxworld.core.policies import random_policy
from jaxworld.core.rollout import rollout
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.worlds.describe import state_bytes

# A block should last about a second, and the states that it keeps for a film should stay small.
_BLOCK_PIXELS = {"cpu": 2**24, "accelerator": 2**32}
_BLOCK_BYTES = {"cpu": 2**26, "accelerator": 2**30}
_MOST_BLOCK_STEPS = 1024
_STATE_COPIES = 5  # alive at once: a block's input, and its last and recorded states in pieces and joined


class _Record(NamedTuple):
    checksum: Array  # of the frame, which XLA would otherwise not draw
    reward: Array
    ended: Array
    state: State | None


def _record(world: World, state: State) -> _Record:
    return _Record(world.render(state).rgb.sum(dtype=jnp.uint32), state.reward[0], state.ended, None)


def _record_with_state(world: World, state: State) -> _Record:
    """`record` cannot tell which world it is in, so a film takes the shown worlds from the states of all."""
    return _record(world, state)._replace(state=state)


class _Tally:
    def __init__(self, worlds: int) -> None:
        self.running = np.zeros(worlds)  # each world's return so far
        self.episodes, self.returns, self.checksum = 0, 0.0, 0

    def add(self, record: _Record) -> None:
        checksums, rewards, endings = jax.device_get(record[:3])
        self.checksum = (self.checksum + int(checksums.sum(dtype=np.uint64))) % 2**32
        self.episodes += int(endings.sum())
        for reward, ended in zip(rewards, endings, strict=True):
            self.running += reward
            self.returns += float(self.running[ended].sum())
            self.running[ended] = 0


def plan_block(world: World, worlds: int, steps: int) -> int:
    """The steps in a block. They divide the total, so that one program serves every block."""
    batch_bytes = worlds * state_bytes(world)
    require_device_memory(_STATE_COPIES * batch_bytes, f"a batch of {worlds:,} worlds", "Use fewer --worlds.")
    device = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    pixels = worlds * world.resolution[0] * world.resolution[1]
    most = min(_BLOCK_PIXELS[device] // pixels, _BLOCK_BYTES[device] // batch_bytes, _MOST_BLOCK_STEPS)
    return max((size for size in range(1, most + 1) if steps % size == 0), default=1)


def run_blocks(
    world: World,
    *,
    worlds: int,
    steps: int,
    block: int,
    repeat: int,
    seed: int,
    film: Film | None,
    report: Callable[[int], None],
) -> dict[str, Any]:
    """`report` hears how many steps are done, first with 0 when compiling is over."""
    reset_key, policy_key = jax.random.split(jax.random.key(np.uint32(seed)))
    record = _record_with_state if film else _record

    def advance(states: State, done: int) -> tuple[State, _Record]:
        key = jax.random.fold_in(policy_key, done)
        return jax.block_until_ready(
            rollout(world, states, random_policy, key, steps=block, repeat=repeat, record=record)
        )

    began = time.perf_counter()
    states = _reset_all(world, reset_key, worlds)
    advance(states, 0)  # `rollout` compiles only by running, so the first block runs twice and is timed once
    warming, seconds = time.perf_counter() - began, 0.0

    tally = _Tally(worlds)
    for done in range(0, steps, block):
        report(done)
        began = time.perf_counter()
        states, records = advance(states, done)
        seconds += time.perf_counter() - began
        tally.add(records)
        if film and records.state is not None:
            film.add(records.state)
        del records  # or they would stay alive through the next block
    report(steps)
    return {
        "compile_seconds": max(warming - seconds * block / steps, 0.0),
        "seconds": seconds,
        "steps_per_second": worlds * steps / seconds,
        "episodes_ended": tally.episodes,
        "mean_return": tally.returns / tally.episodes if tally.episodes else None,
        "overflow": int(np.sum(jax.device_get(states.overflow))),
        "checksum": tally.checksum,
    }


@functools.partial(jax.jit, static_argnums=2)
def _reset_all(world: World, key: PRNGKeyArray, worlds: int) -> State:
    return jax.vmap(lambda index: world.reset(jax.random.fold_in(key, index)))(jnp.arange(worlds))
