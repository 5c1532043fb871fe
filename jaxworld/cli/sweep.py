"""`jaxworld sweep`."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import tyro

from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.train.sweeps.results import Row, SweepResult
from jaxworld.train.sweeps.run import sweep
from jaxworld.train.sweeps.space import shown

NONE_COMPLETE = 1  # the exit status
_MOST_ROWS, _MOST_FAILURES = 30, 10  # printed; the CSV has them all


@dataclass(frozen=True)
class Sweep:
    """Search over the settings of a training config or of your own function.

    Run it again to resume, or from several processes at once to share the trials.
    """

    config: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="CONFIG")]
    """A .toml file that names what to sweep and lists its settings in [space]."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The sweep's folder."""
    ray: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Run the trials in this many Ray workers: on this machine, or on the cluster at $RAY_ADDRESS."""
    json: bool = False
    """Print the result as one JSON object."""

    def run(self) -> int:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # what a user's function prints is no result
            bar = progress_bar()

            def progress(done: float, trials: int) -> None:
                if not bar.task_ids:  # not before the config is found good
                    stack.enter_context(bar).add_task("trials", total=trials)
                bar.update(bar.task_ids[0], completed=done)

            result = sweep(self.config, self.out, ray=self.ray, progress=progress)
        if self.json:
            print_json(result.summary())
        else:
            print_rows(_table(result))
            print()
            print_rows(_verdict(result))
        return 0 if result.best else NONE_COMPLETE


def _table(result: SweepResult) -> list[tuple[str, object]]:
    has_spread = len(result.seeds) > 1
    cells = [["trial", "state", *result.trials[0].settings, result.metric, *["spread"] * has_spread]]
    for row in result.trials[:_MOST_ROWS]:
        figures = ["" if figure is None else shown(figure) for figure in (row.mean, *[row.spread] * has_spread)]
        cells.append([str(row.number), row.state, *map(shown, row.settings.values()), *figures])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines: list[tuple[str, object]] = [(line[0], "  ".join(map(str.ljust, line[1:], widths[1:]))) for line in cells]
    more = len(result.trials) - _MOST_ROWS
    return lines + [("", f"and {more:,} more, which {result.table.name} lists")] * (more > 0)


def _verdict(result: SweepResult) -> Iterator[tuple[str, object]]:
    failed = [row for row in result.trials if row.state == "failed"]
    for row in failed[:_MOST_FAILURES]:
        yield "failed", f"trial {row.number}: {row.error}"
    if (more := len(failed) - _MOST_FAILURES) > 0:
        yield "", f"and {more:,} more"
    if best := result.best:
        yield "best", f"trial {best.number}: {result.metric} {_figure(best)}"
        yield "  with", ", ".join(f"{name} = {shown(value)}" for name, value in best.settings.items())
        yield "  in", best.folder
    else:
        yield "best", "none, as no trial was completed"
    yield "table", result.table
    yield "plot", result.plot


def _figure(row: Row) -> str:
    spread = "" if row.spread is None else f", spread {shown(row.spread)} over {len(row.values)} seeds"
    return shown(row.mean) + spread
