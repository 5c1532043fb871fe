"""`jaxworld rollout`.

MERGED: A timed random rollout, in blocks of steps so that its memory does not grow with its length."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jaxtyping import Array, PRNGKeyArray

from jaxworld.backend.resources import require_device_memory
from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.cli.video import Film, View
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.learned.video.renderer import NeuralRenderer
from jaxworld.rollouts.policies import random_policy
from jaxworld.rollouts.rollout import rollout
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.describe import state_bytes
from jaxworld.worlds.make import make
from jaxworld.worlds.options import USUAL_RESOLUTION

MAX_STEPS = 2**31 - 1
MAX_REPEAT = 1000
_USUAL_REPEAT, _USUAL_RENDERER = 4, "doom/renderer"


@dataclass(frozen=True)
class Rollout:
    """Play a batch of worlds at random, report the speed and write a video."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file."""
    worlds: int = 16
    """How many worlds run side by side."""
    steps: int = 128
    """Steps for each world. Each one renders a frame."""
    repeat: Annotated[int | None, tyro.conf.arg(metavar="K")] = None
    """Ticks in a step, for which an action is held: 4, or the renderer's."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """The height and width of a frame: 120x160, or the renderer's."""
    seed: int = 0
    """The source of all chance."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Write an .mp4, a .gif, or the last step as a .png."""
    view: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(get_args(View)) + "}")] = "rgb"
    """What the video shows."""
    renderer: Annotated[list[str] | None, tyro.conf.arg(metavar="[MODEL]")] = None
    """Draw the video with a neural renderer: doom/renderer, or a checkpoint or a run's folder."""
    show: int = 16
    """How many of the worlds are in the video."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        worlds, steps = as_count(self.worlds, "--worlds"), as_count(self.steps, "--steps", most=MAX_STEPS)
        seed, shown = as_seed(self.seed, "--seed"), min(as_count(self.show, "--show"), worlds)
        view: Any = match_name(self.view, get_args(View), "--view")
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        renderer = self._open_renderer(view)
        repeat = getattr(renderer, "repeat", _USUAL_REPEAT) if self.repeat is None else self.repeat
        repeat = as_count(repeat, "--repeat", most=MAX_REPEAT)
        resolution = getattr(renderer, "resolution", USUAL_RESOLUTION)
        if self.resolution is not None:
            resolution = parse_resolution(self.resolution)
            if renderer and resolution != renderer.resolution:
                raise JaxworldValueError(
                    "this renderer draws {}x{}, so leave --resolution out".format(*renderer.resolution)
                )
        world = make(self.world, resolution=resolution, **self.options.for_make())
        block = plan_block(world, worlds, steps)
        film = Film(world, view, shown, steps, Path(self.out), renderer, seed) if self.out else None

        with progress_bar() as bar:
            task = bar.add_task("compiling", total=steps)
            measured = run_blocks(
                world,
                worlds=worlds,
                steps=steps,
                block=block,
                repeat=repeat,
                seed=seed,
                film=film,
                report=lambda done: bar.update(task, completed=done, description="steps"),
            )
        if film and self.out:
            write_media(self.out, film.frames, TICKS_A_SECOND / repeat, overwrite=self.overwrite)

        result = {"world": world.name, "fingerprint": world.fingerprint, "device": jax.default_backend()}
        asked = {"worlds": worlds, "steps": steps, "repeat": repeat, "resolution": list(world.resolution), "seed": seed}
        if self.json:
            print_json(result | asked | measured | {"out": self.out})
        else:
            print_rows(_rows(result | asked | measured | {"out": self.out}))

    def _open_renderer(self, view: View) -> NeuralRenderer | None:
        if self.renderer is None:
            return None
        if len(self.renderer) > 1:
            raise JaxworldValueError(f"--renderer takes one model, not {len(self.renderer)}. Put it after WORLD.")
        if self.out is None or view != "rgb":
            raise JaxworldValueError("--renderer draws the video, so it needs --out and takes no other --view")
        name = self.renderer[0] if self.renderer else _USUAL_RENDERER
        if not isinstance(renderer := open_model(name, where="--renderer"), NeuralRenderer):
            raise JaxworldValueError(
                f"--renderer: {name} is not a neural renderer but of type {type(renderer).__name__}"
            )
        return renderer


def _rows(result: dict[str, Any]) -> Iterator[tuple[str, object]]:
    height, width = result["resolution"]
    step = f"a step is {result['repeat']} tick{'s' * (result['repeat'] > 1)} and one {height}x{width} frame"
    yield "world", result["world"]
    yield "batch", f"{result['worlds']:,} worlds x {result['steps']:,} steps on {result['device']}; {step}"
    yield "compiling", f"{result['compile_seconds']:.1f} s"
    yield "speed", f"{result['steps_per_second']:,.0f} steps per second, for {result['seconds']:.1f} s"
    yield "episodes ended", f"{result['episodes_ended']:,}"
    yield "mean return", "none yet" if result["mean_return"] is None else f"{result['mean_return']:.4g}"
    if result["out"]:
        yield "wrote", result["out"]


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
