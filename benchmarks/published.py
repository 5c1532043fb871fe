"""What all benchmarks share: reading the configs of the published results from experiments/, and plotting."""

import contextlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxworld.storage.atomic import atomic_replace

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def read_experiment(name: str) -> dict[str, Any]:
    """Reads experiments/NAME.toml."""
    return tomllib.loads((EXPERIMENTS / f"{name}.toml").read_text(encoding="utf-8"))


@contextlib.contextmanager
def plotting(path: Path | None, panels: int) -> Iterator[list[Any]]:
    """Yields a row of Matplotlib axes, and afterwards writes them to `path`, if there is one."""
    from matplotlib.figure import Figure  # a machine that only runs timings may lack Matplotlib

    figure = Figure((4.2 * panels, 3.2), dpi=100, layout="constrained")
    row = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    yield row
    if path is not None:
        with atomic_replace(path.absolute(), lambda: None) as temporary:
            figure.savefig(temporary, format="png")
