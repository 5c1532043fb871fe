"""`jaxworld rollout`: runs a random policy, and reports the throughput."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_args

import jax
import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.namesakes import namesake_note
from jaxworld.cli.output import Row, print_json, print_rows, progress_bar
from jaxworld.cli.throughput import choose_block_steps, measure_throughput
from jaxworld.cli.video import GridVideo, LearnedRenderer, View
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.storage.pretrained import open_model, open_saved_world
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.make import DEFAULT_RESOLUTION, make

MAX_STEPS = 2**31 - 1
MAX_ACTION_REPEAT = 1000
_DEFAULT_ACTION_REPEAT = 4
_DEFAULT_RENDERER = "doom/renderer"


@dataclass(frozen=True)
class Rollout:
    """Run a random policy in a batch of worlds, report the throughput and write a video."""

    world: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="WORLD")]
    """A built-in name, or a .wad, .cfg, .vox or .toml file."""
    learned: bool = False
    """WORLD is a saved World: a checkpoint, or a pretrained name such as doom/take_cover."""
    worlds: int = 16
    """The batch size: how many worlds run in parallel."""
    steps: int = 128
    """The steps in each world. Every step renders a frame."""
    repeat: Annotated[int | None, tyro.conf.arg(metavar="K")] = None
    """The action repeat: for how many ticks each action is held. By default 4, or the neural renderer's."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="HxW")] = None
    """The height and width of a frame. By default 120x160, or the neural renderer's."""
    seed: int = 0
    """The random seed."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Write an .mp4 or a .gif, or the last step as a .png."""
    view: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(get_args(View)) + "}")] = "rgb"
    """What the video shows: colour, depth, semantic or instance segmentation, or a top-down map."""
    renderer: Annotated[list[str] | None, tyro.conf.arg(metavar="[MODEL]")] = None
    """Draw the video with a neural renderer: a checkpoint, a training run's folder or, by default, doom/renderer."""
    show: int = 16
    """How many of the worlds are in the video."""
    overwrite: bool = False
    """Replace the file if it exists."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        """Runs the command."""
        worlds = as_count(self.worlds, "--worlds")
        steps = as_count(self.steps, "--steps", most=MAX_STEPS)
        seed = as_seed(self.seed, "--seed")
        tiles = min(as_count(self.show, "--show"), worlds)
        view: Any = match_name(self.view, get_args(View), "--view")
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        renderer = self._load_renderer(view)
        default_repeat = _DEFAULT_ACTION_REPEAT if renderer is None else renderer.repeat
        repeat = as_count(default_repeat if self.repeat is None else self.repeat, "--repeat", most=MAX_ACTION_REPEAT)
        options: dict[str, Any] = self.options.for_make() | {"resolution": self._choose_resolution(renderer)}
        world = open_saved_world(self.world, options) if self.learned else make(self.world, **options)
        block_steps = choose_block_steps(world, worlds, steps)
        video = GridVideo(world, view, tiles, steps, Path(self.out), renderer, seed) if self.out else None

        with progress_bar() as bar:
            task = bar.add_task("compiling", total=steps)
            measurements = measure_throughput(
                world,
                worlds=worlds,
                steps=steps,
                block_steps=block_steps,
                repeat=repeat,
                seed=seed,
                video=video,
                report=lambda done: bar.update(task, completed=done, description="steps"),
            )
        if video and self.out:
            write_media(self.out, video.frames, TICKS_PER_SECOND / repeat, overwrite=self.overwrite)

        result = {
            "world": world.name,
            "dynamics": world.dynamics,
            "fingerprint": world.fingerprint,
            "device": jax.default_backend(),
            "worlds": worlds,
            "steps": steps,
            "repeat": repeat,
            "resolution": list(world.resolution),
            "seed": seed,
            **measurements,
            "out": self.out,
        }
        if self.json:
            print_json(result)
        else:
            note = namesake_note(self.world, world.dynamics)
            print_rows([*_result_rows(result), *([("note", note)] if note else [])], wrote=self.out)

    def _load_renderer(self, view: View) -> LearnedRenderer | None:
        if self.renderer is None:
            return None
        if len(self.renderer) > 1:
            raise JaxworldValueError(f"--renderer takes one model, not {len(self.renderer)}. Put it after WORLD.")
        if self.out is None or view != "rgb":
            raise JaxworldValueError("--renderer draws the video, so it needs --out and takes no other --view")
        name = self.renderer[0] if self.renderer else _DEFAULT_RENDERER
        renderer = open_model(name, where="--renderer")
        if not isinstance(renderer, LearnedRenderer):
            raise JaxworldValueError(
                f"--renderer: {name} is not a neural renderer but of type {type(renderer).__name__}"
            )
        return renderer

    def _choose_resolution(self, renderer: LearnedRenderer | None) -> tuple[int, int]:
        if self.resolution is None:
            return DEFAULT_RESOLUTION if renderer is None else renderer.resolution
        resolution = parse_resolution(self.resolution)
        if renderer is not None and resolution != renderer.resolution:
            height, width = renderer.resolution
            raise JaxworldValueError(f"this renderer draws {height}x{width}, so leave --resolution out")
        return resolution


def _result_rows(result: dict[str, Any]) -> Iterator[Row]:
    height, width = result["resolution"]
    ticks = "1 tick" if result["repeat"] == 1 else f"{result['repeat']} ticks"
    step = f"a step is {ticks} and one {height}x{width} frame"
    yield "world", result["world"]
    yield "batch", f"{result['worlds']:,} worlds x {result['steps']:,} steps on {result['device']}; {step}"
    yield "compiling", f"{result['compile_seconds']:.1f} s"
    yield "speed", f"{result['steps_per_second']:,.0f} steps per second, for {result['seconds']:.1f} s"
    yield "episodes ended", f"{result['episodes_ended']:,}"
    yield "mean return", "none yet" if result["mean_return"] is None else f"{result['mean_return']:.4g}"
