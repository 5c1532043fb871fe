"""Compares the pretrained renderer with ViZDoom's frames. The settings are in experiments/neural_renderer.toml."""

import math
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from flax import struct

import jaxworld as jw
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.evaluate.scoring import confidence_interval
from jaxworld.evaluate.video import judge, make_clips
from jaxworld.learned.appearance.renderer import MemoryRenderer, RendererCarry
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.pretrained import open_model
from jaxworld.train import train
from jaxworld.train.config import read_config
from jaxworld.train.supervised.appearance.dataset import PairedFrames, pair_frames
from jaxworld.train.supervised.data import Dataset, concatenate_rows, take_rows
from measures.perceptual import perceptual_distance
from published import EXPERIMENTS, read_experiment
from recorded_parts import RUNS, record_parts

CONFIG = read_experiment("neural_renderer")
RECORDINGS = RUNS / "frames"
_DEPTH_BIN_EDGES = 16 * 2 ** (np.arange(15) / 2)  # for the baseline that has a mean colour for each class and depth
_BASELINE_EPISODES = 400  # of the training recordings, to fit the baselines to
_RESTART_FRAMES = 32  # after which the reference for drift forgets its history
_PERCEPTUAL_SPACING = 8  # frames between those that the slower measure reads

Baseline = Callable[[PairedFrames], np.ndarray]  # predicts an episode's frames
Resolution = tuple[int, int]


def record(parts: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Records whatever is still missing, for training and for scoring."""
    record_parts(CONFIG, RECORDINGS, parts)


def read_episodes(paths: Iterable[Path], resolution: Resolution, limit: int | None = None) -> list[PairedFrames]:
    """Reads the episodes of some recordings, or up to `limit` evenly spaced ones."""
    data = Dataset([str(path) for path in paths], "the benchmark")
    episodes = [(index, number) for index, recording in enumerate(data.recordings) for number in range(len(recording))]
    spacing = math.ceil(len(episodes) / limit) if limit else 1
    return [
        pair_frames(data, index, data.recordings[index].episode(number), resolution)
        for index, number in episodes[::spacing]
    ]


def fit_baselines(episodes: list[PairedFrames]) -> dict[str, Baseline]:
    """Fits the mean frame, and a table of the mean colour of each semantic class at each depth."""
    depth_bins = len(_DEPTH_BIN_EDGES) + 1
    bin_count = len(jw.Semantic) * depth_bins

    def to_bins(episode: PairedFrames) -> np.ndarray:
        return episode.frame.semantic.astype(int) * depth_bins + np.searchsorted(_DEPTH_BIN_EDGES, episode.frame.depth)

    pooled = concatenate_rows(episodes)
    mean_frame = pooled.rgb.mean(axis=0)
    bins = to_bins(pooled).ravel()
    sums = np.stack([np.bincount(bins, channel, bin_count) for channel in pooled.rgb.reshape(-1, 3).T], axis=1)
    # Each bin has one pseudo-count of the mean colour, so that an empty bin has a value.
    table = (sums + mean_frame.mean(axis=(0, 1))) / (np.bincount(bins, minlength=bin_count)[:, None] + 1)
    return {
        "mean frame": lambda episode: np.broadcast_to(mean_frame, episode.rgb.shape),
        "class by depth": lambda episode: table[to_bins(episode)],
    }


def render_episode(
    renderer: MemoryRenderer, episode: PairedFrames, first: RendererCarry | None = None, restart_every: int = 0
) -> np.ndarray:
    """Renders an episode, by default from an empty carry. The model never sees one of the episode's true frames."""
    keys = jax.random.split(jax.random.key(CONFIG["seed"] + int(episode.rgb[0].sum())), len(episode.rgb))
    frames = []
    for row, key in enumerate(keys):
        if row % (restart_every or len(keys)) == 0:
            carry = first or renderer.start()
        rgb, carry = renderer.draw(take_rows(episode.frame, row), carry, key)
        frames.append(np.asarray(rgb))
    return np.stack(frames)


def psnr(frames: np.ndarray, episode: PairedFrames) -> np.ndarray:
    """Returns each frame's PSNR against the episode's own."""
    return 10 * np.log10(255**2 / np.mean((frames - episode.rgb.astype(float)) ** 2, axis=(1, 2, 3)))


def _with_margin(values: Any, form: str = "+.2f") -> str:
    values = np.asarray(values)
    return f"{values.mean():{form}} ± {confidence_interval(values)[1] - values.mean():{form.lstrip('+')}}"


def _print_row(*cells: Any) -> None:
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def _print_header(*cells: str) -> None:
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def score(
    renderer: str = CONFIG["renderer"],
    part: str = "evaluation",
    resolution: Resolution = (64, 64),
    perceptual: bool = False,
    picture: Path | None = None,
) -> None:
    """Prints the PSNR on MAP01 and on the other maps, over baselines fitted to the training frames of the same."""
    model = open_model(renderer).with_resolution(resolution)
    maps = [Path(source).name for source in CONFIG["parts"][part]["maps"]]
    # For each row: the maps to score, and the training recordings for its baselines.
    groups = [(maps[:1], ("home", "home_armed")), (maps[1:], ("others",))]
    distances = ["Perceptual distance", "The mean frame's", "Class by depth's"] * perceptual
    _print_header("Maps", "PSNR, dB", "Over the mean frame", "Over class by depth", *distances)
    samples = []
    for names, training in groups:
        baselines = fit_baselines(
            read_episodes([RECORDINGS / name for name in training], resolution, _BASELINE_EPISODES)
        )
        episodes = read_episodes([RECORDINGS / part / name for name in names], resolution)
        videos = [render_episode(model, episode) for episode in episodes]
        rivals = [videos, *([baseline(episode) for episode in episodes] for baseline in baselines.values())]
        own, *others = np.array([list(map(np.mean, map(psnr, rival, episodes))) for rival in rivals])
        cells = [_with_margin(own - other) for other in others]
        if perceptual:
            cells += [_with_margin(list(map(_mean_distance, rival, episodes)), ".3f") for rival in rivals]
        _print_row(", ".join(names), f"{own.mean():.2f}", *cells)
        samples += [(episodes[n].rgb[-1], videos[n][-1]) for n in np.linspace(0, len(videos) - 1, 6).astype(int)]
    if picture:
        sheet = np.reshape(samples, (2, 6, 2, *resolution, 3)).swapaxes(1, 2).reshape(-1, *resolution, 3)
        write_media(picture, tile(sheet, 6)[None], fps=1, overwrite=True)


def _mean_distance(frames: np.ndarray, episode: PairedFrames) -> float:
    rows = slice(_PERCEPTUAL_SPACING - 1, None, _PERCEPTUAL_SPACING)
    return float(perceptual_distance(frames[rows], episode.rgb[rows]).mean())


def adapt(renderer: str = CONFIG["renderer"], seen: str = "first_look", part: str = "second_look") -> None:
    """Gives the renderer 500 frames of each unseen map, and scores other walks in the sectors that those visited."""
    model = open_model(renderer)
    _print_header("Map", "Frames scored", "Given nothing", "Observed", "Fitted", "Seconds to fit")
    gains = []
    for name in (Path(source).name for source in CONFIG["parts"][part]["maps"]):
        examples = read_episodes([RECORDINGS / seen / name], model.resolution)
        carry = model.start()
        for example in examples:
            for row, rgb in enumerate(example.rgb):
                carry = model.observe(take_rows(example.frame, row), rgb, carry)
        observed = model.start()._replace(seen=carry.seen)
        fitted, seconds = _fit(renderer, RECORDINGS / seen / name)

        mean_frame = fit_baselines(examples)["mean frame"]
        visited = np.concatenate(_player_sectors(RECORDINGS / seen / name))
        episodes = read_episodes([RECORDINGS / part / name], model.resolution)
        masks = [np.isin(sectors, visited) for sectors in _player_sectors(RECORDINGS / part / name)]
        by_walk = []
        for episode, is_scored in zip(episodes, masks, strict=True):
            if is_scored.any():
                videos = [
                    render_episode(model, episode),
                    render_episode(model, episode, observed),
                    render_episode(fitted, episode),
                ]
                by_walk.append(
                    [(psnr(video, episode) - psnr(mean_frame(episode), episode))[is_scored].mean() for video in videos]
                )
        _print_row(name, sum(map(np.sum, masks)), *map(_with_margin, np.transpose(by_walk)), f"{seconds:.0f}")
        gains += by_walk
    _print_row("All", "", *map(_with_margin, np.transpose(gains)), "")


def _fit(base: str, recording: Path) -> tuple[MemoryRenderer, float]:
    """Returns the fitted renderer, and the seconds that the whole run took."""
    changes = {"data.recordings": [str(recording)], "model.base": base}
    config = read_config(EXPERIMENTS / "doom" / "new_place.toml").with_overrides(changes)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        return jw.load(train(config, Path(folder, "run")).out / "final"), time.perf_counter() - start


def _player_sectors(path: Path) -> list[np.ndarray]:
    """Returns the sector in which the player stands, in each row of each episode."""
    data = Dataset([str(path)], "the benchmark")
    terrain: Any = data.world().terrain
    return [np.asarray(terrain.cell_sector)[episode["state/entities/cell"][:, 0]] for episode in data.recordings[0]]


def drift(renderer: str = CONFIG["renderer"]) -> None:
    """Compares one long run with the same frames from a renderer that starts afresh every three seconds."""
    model = open_model(renderer)
    (episode,) = read_episodes([RECORDINGS / "long"], model.resolution)
    unbroken = psnr(render_episode(model, episode), episode)
    restarted = psnr(render_episode(model, episode, restart_every=_RESTART_FRAMES), episode)
    minute = 60 * TICKS_PER_SECOND // model.repeat  # frames
    _print_header("Minute", "Unbroken, dB", "Over a fresh start")
    for start in range(0, len(restarted) - minute + 1, minute):
        rows = slice(start, start + minute // _RESTART_FRAMES * _RESTART_FRAMES)
        gains = (unbroken - restarted)[rows].reshape(-1, _RESTART_FRAMES).mean(axis=1)
        _print_row(start // minute + 1, f"{unbroken[rows].mean():.2f}", _with_margin(gains))


def speed(renderer: str = CONFIG["renderer"], resolution: Resolution = (64, 64)) -> None:
    """Times one frame at a time, beside the ordinary renderer, which also makes the model's inputs."""
    model = open_model(renderer).with_resolution(resolution)
    key = jax.random.key(CONFIG["seed"])
    world = jw.make("freedoom2/MAP01", resolution=resolution)
    first_state = world.reset(key)
    carry = model.start()
    render = jax.jit(jw.World.render)
    seconds = []
    for _ in range(301):
        times = [time.perf_counter()]
        frame = jax.block_until_ready(render(world, first_state))
        times.append(time.perf_counter())
        rgb, carry = jax.block_until_ready(model.draw(frame, carry, key))
        times.append(time.perf_counter())
        jax.block_until_ready(model.observe(frame, rgb, carry))
        seconds.append(np.diff([*times, time.perf_counter()]))
    for name, milliseconds in zip(("ordinary", "draw", "observe"), 1000 * np.transpose(seconds[1:]), strict=True):
        low, median, high = np.percentile(milliseconds, (25, 50, 75))
        print(f"{name}: {median:.1f} ms a frame (quartiles {low:.1f} and {high:.1f})")


class _WithoutObserve(struct.PyTreeNode):
    """Hides a renderer's `observe` from the judge, so that the true context frames come only through `start`."""

    renderer: MemoryRenderer

    def __getattr__(self, name: str) -> Any:
        if name not in ("start", "draw", "resolution", "repeat"):
            raise AttributeError(name)
        return getattr(self.renderer, name)


def state(renderer: str = CONFIG["renderer"], seed: int = CONFIG["seed"], out: Path | None = None) -> None:
    """Prints the judges' figures in doom/arena, which the model never saw, beside those of the true frames."""
    model = open_model(renderer)
    report = judge(
        {renderer: model, "without observe": _WithoutObserve(model)},
        make_clips(count=CONFIG["clips"], seed=seed),
        dimensions="state",
    )
    metrics = ("count", "alive_or_dead", "action_following")
    _print_header("Frames", *metrics)
    for name, figures in report.figures.items():
        results = [figures[metric] for metric in metrics]
        _print_row(
            name, *("{:.1%} ({:.1%} to {:.1%})".format(result["value"], *result["interval"]) for result in results)
        )
    if out:
        report.write(out, overwrite=True)


if __name__ == "__main__":
    commands: dict[str, Any] = {function.__name__: function for function in (record, score, adapt, drift, speed, state)}
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__)
