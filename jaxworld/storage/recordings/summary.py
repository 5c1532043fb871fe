"""What `jaxworld info` says about a recording."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.core.action import BUTTONS
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording

# Up to here, reading every episode takes a few seconds.
_QUICK_BYTES, _QUICK_READS = 2**30, 2**14


def summarise(recording: Recording, check: bool = False) -> dict[str, Any]:
    """Checks every episode against its checksums if asked or if that is quick, and else the first and the last."""
    count, fields = len(recording), recording.fields
    raw_bytes = recording.rows * sum(field.row_bytes for field in fields.values())
    check = check or (raw_bytes <= _QUICK_BYTES and count * len(fields) <= _QUICK_READS)
    checked = range(count) if check else {0, count - 1}
    outcomes: list[str] = [
        name for name in ("reward", "is_terminal") if name in fields and fields[name].dtype != "text"
    ]
    outcomes += [name for name in fields if name.startswith("action/") and fields[name].dtype != "text"]
    returns, terminal, presses, choices = [], 0, Counter[str](), 0
    for index in range(count):
        episode = recording.episode(index, None if index in checked else outcomes)
        if "reward" in outcomes and episode["reward"].size:
            returns.append(episode["reward"].sum(axis=0, dtype=float).ravel())
        held = _held(
            episode, slice(-1) if "fingerprint" in recording.about else slice(None)
        )  # a game's last row has none
        presses.update({button: int(flags.sum()) for button, flags in held.items()})
        choices += next(iter(held.values())).size if held else 0
        terminal += "is_terminal" in outcomes and bool(episode["is_terminal"][-1])
    folder = Path(recording.name)
    stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) if folder.is_absolute() else None
    return {
        "recording": recording.name,
        "about": recording.about,
        "episodes": count,
        "terminal_episodes": terminal,
        "checked_episodes": len(checked),
        "rows": recording.rows,
        "length": _spread(recording.lengths),
        "return": _spread(np.array([each.mean() for each in returns])),
        "returns": [_spread(own) for own in np.transpose(returns)],  # of each player
        "pressed": {button: count / choices for button, count in presses.items() if count},
        "raw_bytes": raw_bytes,
        "stored_bytes": stored,
        "fields": {name: {"dtype": field.dtype, "shape": list(field.shape)} for name, field in fields.items()},
        "observed": list(recording.observed),
    }


def _held(episode: Fields, rows: slice) -> dict[str, np.ndarray]:
    """When each player held each button, or moved the mouse."""
    actions = {
        name.removeprefix("action/"): field[rows] for name, field in episode.items() if name.startswith("action/")
    }
    held = {}
    for button, (field, amount) in BUTTONS.items():
        if field in actions:
            is_exact = field in ("weapon", "pitch")  # the mouse adds to the pitch too
            held[button] = np.isclose(actions[field], amount) if is_exact else actions[field] * amount > 0.5
    if "yaw" in actions:
        looks = held.get("look_up", False) | held.get("look_down", False)
        held["mouse"] = (actions["yaw"] != 0) | (actions.get("pitch", 0) != 0) & np.logical_not(looks)
    return held


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values) or not np.isfinite(values).all():
        return None
    return {"mean": float(values.mean()), "least": values.min().item(), "most": values.max().item()}
