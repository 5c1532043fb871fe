"""The statistics of a recording that `jaxworld info` prints."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.core.action import PLAIN_BUTTONS
from jaxworld.storage.recordings.fields import TEXT, Fields
from jaxworld.storage.recordings.reader import Recording

# Up to these sizes, reading every episode takes a few seconds.
_MAX_QUICK_BYTES = 2**30
_MAX_QUICK_READS = 2**14


def summarise(recording: Recording, check: bool = False) -> dict[str, Any]:
    """Returns what `jaxworld info --json` prints for a recording.

    It verifies the checksums of every episode if `check` is set or the recording is small. Otherwise it verifies those
    of the first and the last episode.
    """
    count = len(recording)
    specs = recording.fields
    raw_bytes = recording.rows * sum(spec.row_bytes for spec in specs.values())
    is_small = raw_bytes <= _MAX_QUICK_BYTES and count * len(specs) <= _MAX_QUICK_READS
    checked_episodes = range(count) if check or is_small else {0, count - 1}
    needed_fields = [
        name
        for name, spec in specs.items()
        if spec.dtype != TEXT and (name in ("reward", "is_terminal") or name.startswith("action/"))
    ]
    # In a simulated episode, unlike an imported one, no action is taken in the last row.
    action_rows = slice(-1) if "fingerprint" in recording.about else slice(None)

    returns = []  # [episodes][players]
    terminal_episodes = 0
    press_counts = Counter[str]()
    action_count = 0
    for index in range(count):
        episode = recording.episode(index, None if index in checked_episodes else needed_fields)
        if "reward" in needed_fields and episode["reward"].size:
            returns.append(episode["reward"].sum(axis=0, dtype=float).ravel())
        if "is_terminal" in needed_fields and episode["is_terminal"][-1]:
            terminal_episodes += 1
        if pressed := _find_pressed_buttons(episode, action_rows):
            press_counts.update({button: int(mask.sum()) for button, mask in pressed.items()})
            action_count += next(iter(pressed.values())).size

    return {
        "recording": recording.name,
        "about": recording.about,
        "episodes": count,
        "terminal_episodes": terminal_episodes,
        "checked_episodes": len(checked_episodes),
        "rows": recording.rows,
        "length": _statistics(recording.lengths),
        "return": _statistics(np.array([episode_returns.mean() for episode_returns in returns])),
        "returns": [_statistics(player_returns) for player_returns in np.transpose(returns)],
        "pressed": {button: presses / action_count for button, presses in press_counts.items() if presses},
        "raw_bytes": raw_bytes,
        "stored_bytes": _bytes_on_disk(recording),
        "fields": {name: {"dtype": spec.dtype, "shape": list(spec.shape)} for name, spec in specs.items()},
        "observed": list(recording.observed),
    }


def _find_pressed_buttons(episode: Fields, rows: slice) -> dict[str, np.ndarray]:
    """Returns a mask of shape [rows, players] for each button, and one for moves of the mouse."""
    actions = {
        name.removeprefix("action/"): array[rows] for name, array in episode.items() if name.startswith("action/")
    }
    pressed = {}
    for button, (field, amount) in PLAIN_BUTTONS.items():
        if field not in actions:
            continue
        if field in ("weapon", "pitch"):  # the mouse changes the pitch too, so only the exact amount counts
            pressed[button] = np.isclose(actions[field], amount, rtol=2e-3)
        else:
            pressed[button] = actions[field] * amount > 0.5
    if "yaw" in actions:
        pitch_by_button = pressed.get("look_up", False) | pressed.get("look_down", False)
        pitch_by_mouse = (actions.get("pitch", 0) != 0) & np.logical_not(pitch_by_button)
        pressed["mouse"] = (actions["yaw"] != 0) | pitch_by_mouse
    return pressed


def _bytes_on_disk(recording: Recording) -> int | None:
    folder = Path(recording.name)
    if not folder.is_absolute():  # it is a URL
        return None
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _statistics(values: np.ndarray) -> dict[str, float] | None:
    if not len(values) or not np.isfinite(values).all():
        return None
    return {"mean": float(values.mean()), "least": values.min().item(), "most": values.max().item()}
