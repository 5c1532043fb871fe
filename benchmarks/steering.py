"""Measures how well the pretrained video model follows each control, and what it shows after 100 frames.

The settings are in experiments/steering.toml.
"""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.evaluate.video import VideoClips, make_clips
from jaxworld.evaluate.video.clips import CONTEXT_FRAMES
from jaxworld.evaluate.video.ground_truth import control_labels
from jaxworld.learned.judges import CONTROLS
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.pretrained import open_model
from published import read_experiment

CONFIG = read_experiment("steering")
_BOOTSTRAP_SAMPLES = 1000
_LAST_FRAMES = 20
_FAST_TURN = np.radians(1.0)  # a tick
_PICTURED_FRAMES = [0, 4, 9, 19, 39, 59, 79, 99]
_PICTURED_CLIPS = 4


@jax.jit
def generate(model: Any, first_frames: jax.Array, actions: jw.Action, keys: jax.Array) -> jax.Array:
    """Returns a video for each first frame. `actions` and `keys` have the axes [clips, frames]."""

    def advance(carry: Any, inputs: tuple[jw.Action, jax.Array]) -> tuple[Any, jax.Array]:
        frames, carry = model.advance(carry, inputs[0], None, inputs[1])
        return carry, frames[0]

    def one_video(first: jax.Array, actions: jw.Action, keys: jax.Array) -> jax.Array:
        return jax.lax.scan(advance, model.begin(frames=first[None]), (actions, keys))[1]

    return jax.vmap(one_video)(first_frames, actions, keys)


def _percentage(correct: np.ndarray, asked: np.ndarray) -> str:
    """Returns the ratio of two counts for each clip, with its 95% bootstrap interval over the clips."""
    samples = np.random.default_rng(0).integers(len(asked), size=(_BOOTSTRAP_SAMPLES, len(asked)))
    low, high = 100 * np.percentile(correct[samples].sum(axis=1) / asked[samples].sum(axis=1), (2.5, 97.5))
    return f"{100 * correct.sum() / asked.sum():.0f} ({low:.0f} to {high:.0f})"


def _following(clips: VideoClips, first_frames: np.ndarray, videos: np.ndarray) -> list[str]:
    """Returns the action following over all controls, of each, and of each while it is pressed."""
    whole = np.concatenate([first_frames[:, None], videos[:, : clips.frames]], axis=1)
    labels = control_labels(clips)
    is_correct = _judge_motion(whole) == labels
    is_asked = ~np.isnan(labels)
    axes = [np.arange(len(CONTROLS)) == axis for axis in range(len(CONTROLS))]
    masks = [is_asked, *(is_asked & axis for axis in axes), *(is_asked & axis & (labels != 0) for axis in axes)]
    return [_percentage((is_correct & mask).sum(axis=(1, 2)), mask.sum(axis=(1, 2))) for mask in masks]


def _ending(video: np.ndarray, yaw: np.ndarray) -> list[str]:
    """Returns the horizontal contrast of a video's last frames, and how many of their fast turns the judge recognises.

    Unlike a step, a turn shows wherever the player stands, so it can be judged long after the clip has ended.
    """
    last = video[:, -_LAST_FRAMES - 1 :]
    contrast = np.abs(np.diff(last.astype(float), axis=3)).mean(axis=(1, 2, 3, 4))
    margin = 1.96 * contrast.std(ddof=1) / np.sqrt(len(contrast))
    yaw = yaw[:, : video.shape[1]][:, -_LAST_FRAMES:]
    is_fast = np.abs(yaw) >= _FAST_TURN
    is_correct = _judge_motion(last)[..., CONTROLS.index("yaw")] == np.sign(yaw)
    return [
        f"{contrast.mean():.1f} ± {margin:.1f}",
        _percentage((is_correct & is_fast).sum(axis=1), is_fast.sum(axis=1)),
    ]


def _judge_motion(videos: np.ndarray) -> np.ndarray:
    judge = jw.pretrained("judges/motion")
    return np.stack([judge(video[:-1], video[1:]) for video in videos])


def main(model: str = CONFIG["model"], seed: int = CONFIG["seed"], picture: Path | None = None) -> None:
    """Prints a row for the true frames, for the model, and for the model with a single sampling step."""
    video_model = open_model(model)
    clips = make_clips(count=CONFIG["clips"], seed=seed)
    truth = clips.true_frames(video_model.resolution).rgb
    first_frames = truth[:, CONTEXT_FRAMES - 1]
    # The clips are shorter than the videos, which go on with other clips' actions.
    script = {
        name: np.concatenate([np.roll(values, turn, axis=0) for turn in range(3)], axis=1)[:, : CONFIG["frames"]]
        for name, values in clips.script.items()
    }
    keys = jax.random.split(jax.random.key(seed), (len(clips), CONFIG["frames"]))
    videos = {"True frames": truth[:, CONTEXT_FRAMES:]}
    for steps in (video_model.steps, 1):
        videos[f"{steps} steps"] = np.asarray(
            generate(video_model.replace(steps=steps), first_frames, jw.Action(**script), keys)
        )

    columns = [
        "All",
        *CONTROLS,
        *(f"{name}, pressed" for name in CONTROLS),
        "Contrast at the end",
        "Turns at the end",
    ]
    print("| |", *(f"{name} |" for name in columns), "\n|", *["--- |"] * (len(columns) + 1))
    for name, video in videos.items():
        cells = [*_following(clips, first_frames, video), *_ending(video, script["yaw"])]
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)

    carry = video_model.begin(frames=first_frames[:1])
    seconds = []
    for key in keys[0]:
        start = time.perf_counter()
        _, carry = jax.block_until_ready(video_model.advance(carry, jw.Action(forward=1.0), None, key))
        seconds.append(time.perf_counter() - start)
    low, median, high = 1000 * np.percentile(seconds[1:], (25, 50, 75))
    budget = 1000 * video_model.repeat / TICKS_PER_SECOND
    print(f"\n{median:.1f} ms a frame (quartiles {low:.1f} and {high:.1f}), of the {budget:.0f} that real time allows")
    if picture:
        sheet = videos[f"{video_model.steps} steps"][:_PICTURED_CLIPS, _PICTURED_FRAMES]
        write_media(picture, tile(np.concatenate(sheet), len(_PICTURED_FRAMES))[None], fps=1, overwrite=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
