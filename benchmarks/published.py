"""What the benchmarks share: their configs in experiments/, and their plots."""

import contextlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.storage.atomic import replacing

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def read_published(name: str) -> dict[str, Any]:
    return tomllib.loads((EXPERIMENTS / f"{name}.toml").read_text(encoding="utf-8"))


@contextlib.contextmanager
def plotting(path: Path | None, panels: int) -> Iterator[list[Any]]:
    """A row of axes, which is written to `path` if there is one."""
    from matplotlib.figure import Figure  # which a machine that only times things may lack

    figure = Figure((4.2 * panels, 3.2), dpi=100, layout="constrained")
    row = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    yield row
    if path is not None:
        with replacing(path.absolute(), lambda: None) as new:
            figure.savefig(new, format="png")
