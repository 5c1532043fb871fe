"""Makes the recordings that a benchmark's config lists."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax

from jaxworld.record import record

RUNS = Path(__file__).parents[1] / "runs"


def record_parts(published: dict[str, Any], folder: Path, only: Collection[str] = ()) -> None:
    """Whatever is still missing of [parts.NAME], each over the settings of [recording], into NAME/MAP."""
    for name, part in published["parts"].items():
        settings = published["recording"] | part
        for source in settings.pop("maps") if name in only or not only else ():
            print(record(source, folder / name / Path(source).name, **settings), flush=True)
            jax.clear_caches()  # each map compiles anew
