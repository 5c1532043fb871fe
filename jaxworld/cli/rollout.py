"""`jaxworld rollout`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_args

import jax
import tyro

from jaxworld.cli.arguments import WorldOptions, parse_resolution
from jaxworld.cli.filming import Film, View
from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.cli.running import plan_block, run_blocks
from jaxworld.core.checks import as_count, as_seed
from jaxworld.core.errors import JaxworldError, match_name
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.learned.video.renderer import NeuralRenderer
from jaxworld.storage.media import check_media_path, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.worlds.making import make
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
                raise JaxworldError("this renderer draws {}x{}, so leave --resolution out".format(*renderer.resolution))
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
            raise JaxworldError(f"--renderer takes one model, not {len(self.renderer)}. Put it after WORLD.")
        if self.out is None or view != "rgb":
            raise JaxworldError("--renderer draws the video, so it needs --out and takes no other --view")
        name = self.renderer[0] if self.renderer else _USUAL_RENDERER
        if not isinstance(renderer := open_model(name, where="--renderer"), NeuralRenderer):
            raise JaxworldError(f"--renderer: {name} is not a neural renderer but of type {type(renderer).__name__}")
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
