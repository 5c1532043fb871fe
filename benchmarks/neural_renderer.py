"""Compares the pretrained renderer with ViZDoom's frames. The settings are in experiments/neural_renderer.toml."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.evaluate.scoring import confidence_interval
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.learned.video.renderer import NeuralRenderer
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.video.renderer import RendererFrames, load_frames
from published import read_experiment
from recorded_parts import RUNS, record_parts

CONFIG = read_experiment("neural_renderer")
RECORDINGS = RUNS / "frames"
_DEPTH_BIN_EDGES = 16 * 2 ** (np.arange(15) / 2)  # for the baseline that has a mean colour for each class and depth
_BASELINE_EPISODES = 400  # of the training recordings, to fit the baselines to
_RESTART_FRAMES = 32  # after which the reference for drift forgets its history

Baseline = Callable[[RendererFrames], np.ndarray]  # predicts an episode's frames


def record(parts: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Records whatever is still missing, for training and for scoring."""
    record_parts(CONFIG, RECORDINGS, parts)


def read_episodes(paths: Iterable[Path], resolution: tuple[int, int], limit: int | None = None) -> list[RendererFrames]:
    """Reads the episodes of some recordings, or up to `limit` evenly spaced ones."""
    data = Dataset([str(path) for path in paths], "the benchmark")
    episodes = [(index, number) for index, recording in enumerate(data.recordings) for number in range(len(recording))]
    spacing = math.ceil(len(episodes) / limit) if limit else 1
    return [
        load_frames(data, index, data.recordings[index].episode(number), resolution)
        for index, number in episodes[::spacing]
    ]


def fit_baselines(episodes: list[RendererFrames]) -> dict[str, Baseline]:
    """Fits the mean frame, and a table of the mean colour of each semantic class at each depth."""
    depth_bins = len(_DEPTH_BIN_EDGES) + 1
    bin_count = len(jw.Semantic) * depth_bins

    def to_bins(episode: RendererFrames) -> np.ndarray:
        return episode.semantic.astype(int) * depth_bins + np.searchsorted(_DEPTH_BIN_EDGES, episode.depth)

    pooled = RendererFrames(*map(np.concatenate, zip(*episodes, strict=True)))
    mean_frame = pooled.rgb.mean(axis=0)
    bins = to_bins(pooled).ravel()
    sums = np.stack([np.bincount(bins, channel, bin_count) for channel in pooled.rgb.reshape(-1, 3).T], axis=1)
    # Each bin has one pseudo-count of the mean colour, so that an empty bin has a value.
    table = (sums + mean_frame.mean(axis=(0, 1))) / (np.bincount(bins, minlength=bin_count)[:, None] + 1)
    return {"mean frame": lambda _: mean_frame[None], "class by depth": lambda episode: table[to_bins(episode)]}


def render_episode(renderer: NeuralRenderer, episode: RendererFrames, restart_every: int | None = None) -> np.ndarray:
    """Renders an episode from an empty history, so that the model never sees a true frame."""
    keys = jax.random.split(jax.random.key(CONFIG["seed"]), len(episode.rgb))
    frames = []
    for row, key in enumerate(keys):
        if row % (restart_every or len(keys)) == 0:
            carry = renderer.start()
        rgb, carry = renderer.draw(jw.Frame(None, episode.depth[row], episode.semantic[row], None), carry, key)
        frames.append(np.asarray(rgb))
    return np.stack(frames)


def psnr(frames: np.ndarray, episode: RendererFrames) -> np.ndarray:
    """Returns each frame's PSNR against the episode's own."""
    return 10 * np.log10(255**2 / np.mean((frames - episode.rgb.astype(float)) ** 2, axis=(1, 2, 3)))


def _format_gain(values: np.ndarray) -> str:
    return f"{values.mean():+.2f} ± {confidence_interval(values)[1] - values.mean():.2f}"


def score(renderer: str = CONFIG["renderer"], part: str = "evaluation", picture: Path | None = None) -> None:
    """Prints the PSNR on MAP01 and on the other maps, over baselines fitted to the training frames of the same."""
    model = open_model(renderer)
    maps = [Path(source).name for source in CONFIG["parts"][part]["maps"]]
    # For each row: the maps to score, and the training recordings for its baselines.
    groups = [(maps[:1], ("home", "home_armed")), (maps[1:], ("others",))]
    print("| Maps | PSNR, dB | Over the mean frame | Over class by depth |\n|", "--- |" * 4)
    samples = []
    for names, training in groups:
        training_paths = [RECORDINGS / name for name in training]
        baselines = fit_baselines(read_episodes(training_paths, model.resolution, _BASELINE_EPISODES))
        episodes = read_episodes([RECORDINGS / part / name for name in names], model.resolution)
        videos = [render_episode(model, episode) for episode in episodes]
        model_psnr = np.array([psnr(video, episode).mean() for video, episode in zip(videos, episodes, strict=True)])
        cells = []
        for baseline in baselines.values():
            baseline_psnr = np.array([psnr(baseline(episode), episode).mean() for episode in episodes])
            cells.append(f"{_format_gain(model_psnr - baseline_psnr)} |")
        print(f"| {', '.join(names)} | {model_psnr.mean():.2f} |", *cells)
        samples += [(episodes[n].rgb[-1], videos[n][-1]) for n in np.linspace(0, len(videos) - 1, 6).astype(int)]
    if picture:
        sheet = np.reshape(samples, (2, 6, 2, *model.resolution, 3)).swapaxes(1, 2).reshape(-1, *model.resolution, 3)
        write_media(picture, tile(sheet, 6)[None], fps=1, overwrite=True)


def drift(renderer: str = CONFIG["renderer"]) -> None:
    """Compares one long run with the same frames from a renderer that starts afresh every three seconds."""
    model = open_model(renderer)
    (episode,) = read_episodes([RECORDINGS / "long"], model.resolution)
    unbroken = psnr(render_episode(model, episode), episode)
    restarted = psnr(render_episode(model, episode, _RESTART_FRAMES), episode)
    minute = 60 * TICKS_PER_SECOND // model.repeat  # frames
    print("| Minute | Unbroken, dB | Over a fresh start |\n|", "--- |" * 3)
    for start in range(0, len(restarted) - minute + 1, minute):
        rows = slice(start, start + minute // _RESTART_FRAMES * _RESTART_FRAMES)
        gains = (unbroken - restarted)[rows].reshape(-1, _RESTART_FRAMES).mean(axis=1)
        print(f"| {start // minute + 1} | {unbroken[rows].mean():.2f} | {_format_gain(gains)} |")


def speed(renderer: str = CONFIG["renderer"]) -> None:
    """Times one frame at a time, beside the ordinary renderer, which also makes the model's inputs."""
    model = open_model(renderer)
    key = jax.random.key(CONFIG["seed"])
    world = jw.make("freedoom2/MAP01", resolution=model.resolution)
    first_state = world.reset(key)
    carry = model.start()
    render = jax.jit(jw.World.render)
    seconds = []
    for _ in range(301):
        start = time.perf_counter()
        frame = jax.block_until_ready(render(world, first_state))
        middle = time.perf_counter()
        _, carry = jax.block_until_ready(model.draw(frame, carry, key))
        seconds.append((middle - start, time.perf_counter() - middle))
    for name, milliseconds in zip(("ordinary", "neural"), 1000 * np.transpose(seconds[1:]), strict=True):
        low, median, high = np.percentile(milliseconds, (25, 50, 75))
        print(f"{name}: {median:.1f} ms a frame (quartiles {low:.1f} and {high:.1f})")


def state(renderer: str = CONFIG["renderer"], seed: int = CONFIG["seed"], out: Path | None = None) -> None:
    """Prints the count and alive-or-dead accuracy in doom/arena, which the model never saw."""
    report = judge([renderer], make_clips(count=CONFIG["clips"], seed=seed), dimensions="state")
    for name, figures in report.figures.items():
        print(name, {key: [figures[key]["value"], figures[key]["interval"]] for key in ("count", "alive_or_dead")})
    if out:
        report.write(out, overwrite=True)


if __name__ == "__main__":
    commands = {"record": record, "score": score, "drift": drift, "speed": speed, "state": state}
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__)
