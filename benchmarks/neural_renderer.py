"""The shipped renderer against ViZDoom's frames. The settings are in experiments/neural_renderer.toml."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.evaluate.scoring import confidence_interval
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.learned.video.renderer import NeuralRenderer
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.video.renderer import Shots, shots_of
from published import read_published
from recorded_parts import RUNS, record_parts

PUBLISHED = read_published("neural_renderer")
FRAMES = RUNS / "frames"
_DEPTHS = 16 * 2 ** (np.arange(15) / 2)  # the edges of the bins in which a class has a mean colour
_FITTED_EPISODES = 400  # of the training recordings, for the baselines
_FRESH = 32  # frames after which the long run's companion starts again

Painter = Callable[[Shots], np.ndarray]


def record(parts: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Records whatever is still missing, for training and for scoring."""
    record_parts(PUBLISHED, FRAMES, parts)


def episodes_of(paths: Iterable[Path], resolution: tuple[int, int], most: int | None = None) -> list[Shots]:
    data = Data([str(path) for path in paths], "the benchmark")
    every = [(index, number) for index, one in enumerate(data.recordings) for number in range(len(one))]
    return [
        shots_of(data, index, data.recordings[index].episode(number), resolution)
        for index, number in every[:: -(-len(every) // (most or len(every)))]
    ]


def baselines(episodes: list[Shots]) -> dict[str, Painter]:
    def bins(shots: Shots) -> np.ndarray:
        return shots.semantic.astype(int) * (len(_DEPTHS) + 1) + np.searchsorted(_DEPTHS, shots.depth)

    seen, size = Shots(*map(np.concatenate, zip(*episodes, strict=True))), len(jw.Semantic) * (len(_DEPTHS) + 1)
    mean, rows = seen.rgb.mean(axis=0), bins(seen).ravel()
    sums = np.stack([np.bincount(rows, colour, size) for colour in seen.rgb.reshape(-1, 3).T], axis=1)
    table = (sums + mean.mean(axis=(0, 1))) / (np.bincount(rows, minlength=size)[:, None] + 1)
    return {"mean frame": lambda _: mean[None], "class by depth": lambda shots: table[bins(shots)]}


def drawn(renderer: NeuralRenderer, shots: Shots, restart: int | None = None) -> np.ndarray:
    """From no history at all, so that it never sees a true frame."""
    frames, keys = [], jax.random.split(jax.random.key(PUBLISHED["seed"]), len(shots.rgb))
    for row, key in enumerate(keys):
        if row % (restart or len(keys)) == 0:
            carry = renderer.start()
        rgb, carry = renderer.draw(jw.Frame(None, shots.depth[row], shots.semantic[row], None), carry, key)
        frames.append(np.asarray(rgb))
    return np.stack(frames)


def psnr(frames: np.ndarray, shots: Shots) -> np.ndarray:
    """Of each frame."""
    return 10 * np.log10(255**2 / np.mean((frames - shots.rgb.astype(float)) ** 2, axis=(1, 2, 3)))


def _cell(values: np.ndarray) -> str:
    return f"{values.mean():+.2f} ± {confidence_interval(values)[1] - values.mean():.2f}"


def score(renderer: str = PUBLISHED["renderer"], part: str = "evaluation", picture: Path | None = None) -> None:
    """The baselines are fitted to the renderer's own training frames: for MAP01, to those of MAP01 alone."""
    model, rows = open_model(renderer), []
    home, away = ([FRAMES / name for name in names] for names in (("home", "home_armed"), ("others",)))
    fitted = [baselines(episodes_of(paths, model.resolution, _FITTED_EPISODES)) for paths in (home, away)]
    print("| Maps | PSNR, dB | Over the mean frame | Over class by depth |\n|", "--- |" * 4)
    maps = [Path(source).name for source in PUBLISHED["parts"][part]["maps"]]
    for names, painters in zip((maps[:1], maps[1:]), fitted, strict=True):
        episodes = episodes_of([FRAMES / part / name for name in names], model.resolution)
        ours = [drawn(model, shots) for shots in episodes]
        own = np.array([psnr(frames, shots).mean() for frames, shots in zip(ours, episodes, strict=True)])
        others = [np.array([psnr(paint(one), one).mean() for one in episodes]) for paint in painters.values()]
        print(f"| {', '.join(names)} | {own.mean():.2f} |", *(f"{_cell(own - other)} |" for other in others))
        rows += [(episodes[n].rgb[-1], ours[n][-1]) for n in np.linspace(0, len(ours) - 1, 6).astype(int)]
    if picture:
        sheet = np.reshape(rows, (2, 6, 2, *model.resolution, 3)).swapaxes(1, 2).reshape(-1, *model.resolution, 3)
        write_media(picture, tile(sheet, 6)[None], fps=1, overwrite=True)


def drift(renderer: str = PUBLISHED["renderer"]) -> None:
    """One unbroken run, against the same frames drawn by a renderer that starts afresh every three seconds."""
    model = open_model(renderer)
    (shots,) = episodes_of([FRAMES / "long"], model.resolution)
    unbroken, fresh = (psnr(drawn(model, shots, restart), shots) for restart in (None, _FRESH))
    minute = 60 * TICKS_A_SECOND // model.repeat
    print("| Minute | Unbroken, dB | Over a fresh start |\n|", "--- |" * 3)
    for start in range(0, len(fresh) - minute + 1, minute):
        rows = slice(start, start + minute // _FRESH * _FRESH)
        gains = (unbroken - fresh)[rows].reshape(-1, _FRESH).mean(axis=1)
        print(f"| {start // minute + 1} | {unbroken[rows].mean():.2f} | {_cell(gains)} |")


def speed(renderer: str = PUBLISHED["renderer"]) -> None:
    """One frame at a time, beside the ordinary renderer, which also makes its projections."""
    model, key = open_model(renderer), jax.random.key(PUBLISHED["seed"])
    world = jw.make("freedoom2/MAP01", resolution=model.resolution)
    state, carry, render, seconds = world.reset(key), model.start(), jax.jit(jw.World.render), []
    for _ in range(301):
        began, frame = time.perf_counter(), jax.block_until_ready(render(world, state))
        between, (_, carry) = time.perf_counter(), jax.block_until_ready(model.draw(frame, carry, key))
        seconds.append((between - began, time.perf_counter() - between))
    for name, times in zip(("ordinary", "neural"), 1000 * np.transpose(seconds[1:]), strict=True):
        print("{}: {:.1f} ms a frame (quartiles {:.1f} and {:.1f})".format(name, *np.percentile(times, (50, 25, 75))))


def state(renderer: str = PUBLISHED["renderer"], seed: int = PUBLISHED["seed"], out: Path | None = None) -> None:
    """Count and state accuracy in doom/arena, which it never saw."""
    report = judge([renderer], make_clips(count=PUBLISHED["clips"], seed=seed), dimensions="state")
    for name, figures in report.figures.items():
        print(name, {key: [figures[key][part] for part in ("value", "interval")] for key in ("count", "alive_or_dead")})
    if out:
        report.write(out, overwrite=True)


if __name__ == "__main__":
    commands = {"record": record, "score": score, "drift": drift, "speed": speed, "state": state}
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__)
