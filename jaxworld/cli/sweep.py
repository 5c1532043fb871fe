"""`jaxworld sweep`: a hyperparameter search."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import tyro

from jaxworld.cli.output import Row, print_json, print_rows, progress_bar
from jaxworld.train.sweeps.results import SweepResult
from jaxworld.train.sweeps.run import sweep
from jaxworld.train.sweeps.space import format_value

EXIT_NO_COMPLETE_TRIAL = 1
# The sweep's CSV file has them all.
_MAX_PRINTED_TRIALS = 30
_MAX_PRINTED_FAILURES = 10


@dataclass(frozen=True)
class Sweep:
    """Search the hyperparameters of a training config, or of your own function.

    Run it again to resume, or from several processes at once to share the trials.
    """

    config: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="CONFIG")]
    """A .toml file that names what to sweep, and has any search space in [space]."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The sweep's folder."""
    ray: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Run the trials in this many Ray workers: on this machine, or on the cluster at $RAY_ADDRESS."""
    json: bool = False
    """Print the result as one JSON object."""

    def run(self) -> int:
        """Runs the command, and returns the exit status."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # keeps a user's prints out of the result
            bar = progress_bar()

            def progress(done: float, trials: int) -> None:
                if not bar.task_ids:  # the bar starts only once the config has passed its checks
                    stack.enter_context(bar).add_task("trials", total=trials)
                bar.update(bar.task_ids[0], completed=done)

            result = sweep(self.config, self.out, ray=self.ray, progress=progress)
        if self.json:
            print_json(result.summary())
        else:
            print_rows(_trial_rows(result))
            print()
            print_rows(_summary_rows(result))
        return 0 if result.best else EXIT_NO_COMPLETE_TRIAL


def _trial_rows(result: SweepResult) -> Iterator[Row]:
    has_several_seeds = len(result.seeds) > 1
    metric_headings = [result.metric, "spread"] if has_several_seeds else [result.metric]
    table = [["trial", "state", *result.trials[0].settings, *metric_headings]]
    for trial in result.trials[:_MAX_PRINTED_TRIALS]:
        values = [trial.mean, trial.spread] if has_several_seeds else [trial.mean]
        metric_cells = ["" if value is None else format_value(value) for value in values]
        table.append([str(trial.number), trial.state, *map(format_value, trial.settings.values()), *metric_cells])
    _, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *cells in table:
        yield label, "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
    if len(result.trials) > _MAX_PRINTED_TRIALS:
        yield "", f"and {len(result.trials) - _MAX_PRINTED_TRIALS:,} more, which {result.table.name} lists"


def _summary_rows(result: SweepResult) -> Iterator[Row]:
    failed = [trial for trial in result.trials if trial.state == "failed"]
    for trial in failed[:_MAX_PRINTED_FAILURES]:
        yield "failed", f"trial {trial.number}: {trial.error}"
    if len(failed) > _MAX_PRINTED_FAILURES:
        yield "", f"and {len(failed) - _MAX_PRINTED_FAILURES:,} more"
    if best := result.best:
        spread = "" if best.spread is None else f", spread {format_value(best.spread)} over {len(best.values)} seeds"
        yield "best", f"trial {best.number}: {result.metric} {format_value(best.mean)}{spread}"
        if best.settings:
            yield "  with", ", ".join(f"{name} = {format_value(value)}" for name, value in best.settings.items())
        yield "  in", best.folder
    else:
        yield "best", "none, as no trial was completed"
    yield "table", result.table
    yield "plot", result.plot
