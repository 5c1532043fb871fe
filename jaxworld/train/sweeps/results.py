"""What a sweep ends with: its trials in order, as a table and a plot."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxworld.core.errors import printable
from jaxworld.storage.atomic import replacing
from jaxworld.train.sweeps.folder import Folder, Outcome
from jaxworld.train.sweeps.plan import Plan
from jaxworld.train.sweeps.plot import draw

_STATES = ("complete", "pruned", "failed")


@dataclass(frozen=True)
class Row:
    """A trial that has ended."""

    number: int
    state: str
    settings: dict[str, Any]
    mean: float | None
    spread: float | None
    values: list[float]
    error: str | None
    folder: Path


@dataclass(frozen=True)
class SweepResult:
    trials: list[Row]  # complete ones from the best down, then pruned, then failed
    metric: str
    seeds: list[int]
    table: Path
    plot: Path

    @property
    def best(self) -> Row | None:
        return self.trials[0] if self.trials[0].state == "complete" else None

    def summary(self) -> dict[str, Any]:
        trials = [vars(row) | {"folder": str(row.folder)} for row in self.trials]
        files = {"table": str(self.table), "plot": str(self.plot)}
        return {"best": self.best and trials[0], "trials": trials, "metric": self.metric, "seeds": self.seeds, **files}


def write_results(plan: Plan, folder: Folder) -> SweepResult:
    def rank(outcome: Outcome) -> tuple[int, float, int]:
        return _STATES.index(outcome.state), (outcome.mean or 0) * (-1 if plan.table.maximises else 1), outcome.number

    ranked = sorted(folder.outcomes.values(), key=rank)
    rows = [
        Row(at.number, at.state, at.settings, at.mean, at.spread, at.values, at.error, folder.trial(at.number))
        for at in ranked
    ]
    result = SweepResult(rows, plan.metric, list(plan.seeds), folder.path / "results.csv", folder.path / "results.png")
    with replacing(result.table, lambda: None) as new:
        _write_table(new, result, list(plan.space))
    with replacing(result.plot, lambda: None) as new:
        draw(ranked, plan.space, plan.metric).savefig(new, format="png")
    return result


def _write_table(path: Path, result: SweepResult, names: list[str]) -> None:
    own = ["trial", "state", "mean", "spread", *(f"seed_{seed}" for seed in result.seeds), "error"]
    labels = [f"space.{name}" if name in own else name for name in names]
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow([*own[:2], *map(_as_text, labels), *own[2:]])
        for row in result.trials:
            settings = [_as_text(at) if isinstance(at, str) else json.dumps(at) for at in map(row.settings.get, names)]
            values = [*row.values, *[None] * (len(result.seeds) - len(row.values))]
            writer.writerow(
                [row.number, row.state, *settings, row.mean, row.spread, *values, _as_text(row.error or "")]
            )


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, and a terminal would obey its escape codes."""
    return "'" * cell.lstrip().startswith(tuple("=+-@")) + printable(cell)
