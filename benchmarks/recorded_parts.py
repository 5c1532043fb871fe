"""Makes the recordings that a benchmark's config lists."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax

from jaxworld.record import record

RUNS = Path(__file__).parents[1] / "runs"


def record_parts(config: dict[str, Any], folder: Path, only: Collection[str] = ()) -> None:
    """Records whatever is still missing of each table [parts.NAME], into `folder`/NAME/MAP.

    Args:
        config: The benchmark's config. A part's settings override those of its table [recording].
        folder: Where the recordings go.
        only: The names of the parts to record, or none for all.
    """
    for name, part in config["parts"].items():
        if only and name not in only:
            continue
        settings = config["recording"] | part
        for source in settings.pop("maps"):
            print(record(source, folder / name / Path(source).name, **settings), flush=True)
            jax.clear_caches()  # each map compiles anew, so this only frees memory
