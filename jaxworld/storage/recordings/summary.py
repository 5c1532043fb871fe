"""What `jaxworld info` says about a recording."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxworld.storage.recordings.recording import Recording

# Up to here, reading every episode takes a few seconds.
_QUICK_BYTES, _QUICK_READS = 2**30, 2**14


def summarise(recording: Recording, check: bool = False) -> dict[str, Any]:
    """Checks every episode against its checksums if asked or if that is quick, and else the first and the last."""
    count, fields = len(recording), recording.fields
    raw_bytes = recording.rows * sum(field.row_bytes for field in fields.values())
    check = check or (raw_bytes <= _QUICK_BYTES and count * len(fields) <= _QUICK_READS)
    checked = range(count) if check else {0, count - 1}
    outcomes = [name for name in ("reward", "is_terminal") if name in fields and fields[name].dtype != "text"]
    returns, terminal = [], 0
    for index in range(count):
        episode = recording.episode(index, None if index in checked else outcomes)
        if "reward" in outcomes and episode["reward"].size:
            returns.append(episode["reward"].sum(axis=0, dtype=float).mean())  # over the players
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
        "return": _spread(np.array(returns)),
        "raw_bytes": raw_bytes,
        "stored_bytes": stored,
        "fields": {name: {"dtype": field.dtype, "shape": list(field.shape)} for name, field in fields.items()},
        "observed": list(recording.observed),
    }


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values) or not np.isfinite(values).all():
        return None
    return {"mean": float(values.mean()), "least": values.min().item(), "most": values.max().item()}
