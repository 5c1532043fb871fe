"""What `judge` found: figures, ranks and a few clips."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from jaxworld.errors import JaxworldValueError
from jaxworld.evaluate.video.action_scripts import Script
from jaxworld.evaluate.video.html_report import page_of
from jaxworld.evaluate.video.metrics import MEASURES, Marks, beats
from jaxworld.storage.atomic import PathLike, as_path, check_free, replacing

VERSION = 1
TRUTH, BASELINE = "true frames", "last frame repeated"

_LEAST_GAIN = 0.05  # of the way from the baseline to no error. A deaf model gains a little by coasting to a stop.


class Entry(NamedTuple):
    name: str
    role: str  # TRUTH, BASELINE, or what sort of model it is
    resolution: tuple[int, ...]
    marks: dict[str, Marks]
    films: list[UInt8[np.ndarray, "rows height width 3"]]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    _about: dict[str, Any]
    _entries: list[Entry]
    _notes: list[str]
    _scripts: list[tuple[str, Script]]  # the title and the actions of each of an entry's films

    def __repr__(self) -> str:
        return f"<Report on {self._about['world']}: {', '.join(entry.name for entry in self._entries)}>"

    @functools.cached_property
    def figures(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By name and measure: the `value`, its `interval`, the number `asked`, the `rank` and all `over_time`."""
        return {
            entry.name: {
                name: figure | {"rank": self._ranks[name].get(entry.name), "over_time": entry.marks[name].over_time()}
                for name in MEASURES
                if name in entry.marks and (figure := entry.marks[name].figure())
            }
            for entry in self._entries
        }

    def summary(self) -> dict[str, Any]:
        """All but the pictures, as `jaxworld evaluate --json` prints it."""
        models = {
            entry.name: {"role": entry.role, "resolution": list(entry.resolution), "ranked": self._is_ranked(entry)}
            | {"figures": self.figures[entry.name]}
            for entry in self._entries
        }
        return {"version": VERSION, **self._about, "ranked_by": self._gate, "models": models, "notes": self._notes}

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """One HTML file, which needs no other."""
        with replacing(as_path(path), lambda: check_report_path(path, overwrite)) as new:
            page = page_of(self.summary(), self._scripts, [entry.films for entry in self._entries])
            new.write_text(page, encoding="utf-8", errors="backslashreplace")

    @property
    def _gate(self) -> str:
        """The measure of control on which a model must beat the baseline to have any rank."""
        marks = self._entries[0].marks.get("action_following")
        return "action_following" if marks is not None and marks.asked.any() else "flow_mse"

    def _is_ranked(self, entry: Entry) -> bool:
        baseline, measure = self._baseline(entry)[self._gate], MEASURES[self._gate]
        if entry.role in (TRUTH, BASELINE) or not (figure := baseline.figure()):
            return False
        room = 1 - figure["value"] if measure.higher else figure["value"]
        return beats(entry.marks[self._gate], baseline, measure, _LEAST_GAIN * room)

    def _baseline(self, entry: Entry) -> dict[str, Marks]:
        return next(one.marks for one in self._entries if (one.role, one.resolution) == (BASELINE, entry.resolution))

    def _beats_baseline(self, entry: Entry, name: str) -> bool:
        marks = self._baseline(entry)
        return name not in marks or beats(entry.marks[name], marks[name], MEASURES[name])

    @functools.cached_property
    def _ranks(self) -> dict[str, dict[str, int]]:
        """By measure and name, among the models of one size. Those whose difference may be chance share a rank."""
        ranks = {}
        for name, measure in MEASURES.items():
            rivals = [one for one in self._entries if name in one.marks and self._is_ranked(one)]
            rivals = [one for one in rivals if self._beats_baseline(one, name)]
            ranks[name] = {
                one.name: 1
                + sum(
                    beats(other.marks[name], one.marks[name], measure)
                    for other in rivals
                    if other.resolution == one.resolution
                )
                for one in rivals
            }
        return ranks


def check_report_path(path: PathLike, overwrite: bool = False) -> None:
    target = as_path(path)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise JaxworldValueError(f"{target}: a report is a web page. End the name in .html.")
    check_free(target, overwrite)
