"""The result of `judge`: each model's metrics and ranks, and a few sample videos."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from jaxworld.errors import JaxworldValueError
from jaxworld.evaluate.video.action_scripts import ActionScript
from jaxworld.evaluate.video.html_report import render_page
from jaxworld.evaluate.video.metrics import METRICS, Scores, beats
from jaxworld.storage.atomic import PathLike, as_path, atomic_replace, check_can_create

VERSION = 1  # of the summary's format

# The names, and the roles, of the two entries that every report has.
TRUTH = "true frames"
BASELINE = "last frame repeated"

# To be ranked, a model must close this share of the gap between the baseline and no error. A model that ignores the
# actions closes a little of it, by coasting to a stop.
_MIN_IMPROVEMENT = 0.05


class ReportEntry(NamedTuple):
    """The scores of one model, of the true frames or of the baseline."""

    name: str
    role: str  # TRUTH, BASELINE, or a description of the sort of model
    resolution: tuple[int, ...]
    scores: dict[str, Scores]  # by metric
    samples: list[UInt8[np.ndarray, "rows height width 3"]]  # videos for the web page, context included


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of `judge`.

    `figures` has the numbers, `summary` adds the settings and notes, and `write` makes a web page with sample videos.
    """

    _metadata: dict[str, Any]
    _entries: list[ReportEntry]
    _notes: list[str]
    _sample_scripts: list[tuple[str, ActionScript]]  # the title and the actions of each of an entry's samples

    def __repr__(self) -> str:
        return f"<Report on {self._metadata['world']}: {', '.join(entry.name for entry in self._entries)}>"

    @functools.cached_property
    def figures(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The results, by the model's name and then by metric, as in `figures["mine"]["psnr"]`.

        Each has the `value`, its 95% `interval`, the number of items `asked` about, the `rank` or None, and the same
        numbers for each span of frames under `over_time`. A metric that could not be measured is missing.
        """
        return {entry.name: self._entry_figures(entry) for entry in self._entries}

    def summary(self) -> dict[str, Any]:
        """Returns everything but the videos, as `jaxworld evaluate --json` prints it."""
        models = {
            entry.name: {
                "role": entry.role,
                "resolution": list(entry.resolution),
                "ranked": self._is_ranked(entry),
                "figures": self.figures[entry.name],
            }
            for entry in self._entries
        }
        return {
            "version": VERSION,
            **self._metadata,
            "ranked_by": self._qualifying_metric,
            "models": models,
            "notes": self._notes,
        }

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the report as one self-contained web page.

        Args:
            path: The .html file to write.
            overwrite: Whether to replace the file if it exists.

        Raises:
            JaxworldError: If the name does not end in .html, the file exists, or it cannot be written.
        """
        with atomic_replace(as_path(path), lambda: check_report_path(path, overwrite)) as temporary:
            page = render_page(self.summary(), self._sample_scripts, [entry.samples for entry in self._entries])
            temporary.write_text(page, encoding="utf-8", errors="backslashreplace")

    def _entry_figures(self, entry: ReportEntry) -> dict[str, dict[str, Any]]:
        figures = {}
        for metric in METRICS:
            if metric in entry.scores and (summary := entry.scores[metric].summary()):
                rank = self._ranks[metric].get(entry.name)
                figures[metric] = summary | {"rank": rank, "over_time": entry.scores[metric].over_time()}
        return figures

    @property
    def _qualifying_metric(self) -> str:
        """The metric of control on which a model must beat the baseline to have any rank."""
        scores = self._entries[0].scores.get("action_following")
        return "action_following" if scores is not None and scores.weights.any() else "flow_mse"

    def _is_ranked(self, entry: ReportEntry) -> bool:
        if entry.role in (TRUTH, BASELINE):
            return False
        name = self._qualifying_metric
        metric = METRICS[name]
        baseline = self._baseline_scores(entry)[name]
        summary = baseline.summary()
        if not summary:
            return False
        baseline_error = 1 - summary["value"] if metric.higher_is_better else summary["value"]
        return beats(entry.scores[name], baseline, metric, _MIN_IMPROVEMENT * baseline_error)

    def _baseline_scores(self, entry: ReportEntry) -> dict[str, Scores]:
        """Returns the scores of the baseline that has the entry's resolution."""
        return next(
            other.scores for other in self._entries if other.role == BASELINE and other.resolution == entry.resolution
        )

    def _beats_baseline(self, entry: ReportEntry, metric: str) -> bool:
        baseline = self._baseline_scores(entry)
        return metric not in baseline or beats(entry.scores[metric], baseline[metric], METRICS[metric])

    @functools.cached_property
    def _ranks(self) -> dict[str, dict[str, int]]:
        """The ranks, by metric and then by the model's name.

        A rank is one more than the number of models of the same resolution that are significantly better, so models
        whose difference may be noise share one.
        """
        qualified = [entry for entry in self._entries if self._is_ranked(entry)]
        ranks: dict[str, dict[str, int]] = {}
        for name, metric in METRICS.items():
            ranked = [entry for entry in qualified if name in entry.scores and self._beats_baseline(entry, name)]
            ranks[name] = {}
            for entry in ranked:
                rivals = [other for other in ranked if other.resolution == entry.resolution]
                better = sum(beats(rival.scores[name], entry.scores[name], metric) for rival in rivals)
                ranks[name][entry.name] = 1 + better
        return ranks


def check_report_path(path: PathLike, overwrite: bool = False) -> None:
    """Raises unless `path` names a web page that may be written."""
    target = as_path(path)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise JaxworldValueError(f"{target}: a report is a web page. End the name in .html.")
    check_can_create(target, overwrite)
