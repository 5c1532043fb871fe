"""A sweep's folder, which is all that its processes share."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.storage.atomic import os_errors, replacing
from jaxworld.storage.versions import Format, Header
from jaxworld.train.sweeps import records


def _name_encoder(manifest: Header) -> Header:
    """Version 2 notes an agent's encoder and precision, of which there was only one before."""
    if agent := manifest["config"].get("train", {}).get("agent"):
        agent.setdefault("encoder", "patches")
        agent.setdefault("precision", "float32")
    return manifest


FORMAT = Format("jaxworld-sweep", (_name_encoder,))
_MOST_DIFFERENCES = 12

Settings = dict[str, Any]
Curve = dict[int, float]  # the value reported at each step


@dataclass(frozen=True)
class Outcome:
    """How a trial ended."""

    number: int
    settings: Settings
    state: Literal["complete", "pruned", "failed"]
    values: list[float]  # of each seed that ran; for a pruned trial, where it stopped
    curves: list[Curve]  # of each seed that ran
    error: str | None = None

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation over seeds."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


def mean_curve(curves: list[Curve]) -> Curve:
    """Over the steps that every seed has reported."""
    steps = set(curves[0]).intersection(*curves[1:]) if curves else ()
    return {step: sum(curve[step] / len(curves) for curve in curves) for step in sorted(steps)}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes: dict[int, Outcome] = {}  # as of the last refresh
        self._proposals: dict[int, Settings] = {}

    def begin(self, config: dict[str, Any], trials: int) -> None:
        """Starts a sweep here, or checks that the one that is here has the same config."""
        manifest = self.path / "sweep.json"
        with os_errors(self.path, "used"):
            if self.path.is_file():
                raise JaxworldValueError(f"{self.path}: this is a file. A sweep needs a folder.")
            names = [entry.name for entry in self.path.glob("[!.]*")]
        if names and not manifest.exists():
            raise JaxworldValueError(
                f"{self.path}: this folder holds {names[0]} and no sweep. Name a new or empty folder."
            )
        wanted = json.loads(json.dumps({"version": FORMAT.version, "trials": trials, "config": config}))
        found = records.read(manifest, "version") or records.publish(manifest, wanted)
        try:
            FORMAT.check(found.get("version"))
        except (JaxworldError, ValueError) as error:
            raise JaxworldValueError(f"{manifest}: {error}") from None
        found = FORMAT.migrate(records.read(manifest, *wanted) or wanted, found["version"])
        changes = list(_differences(found["config"], wanted["config"]))
        if trials < found["trials"] and not changes:
            changes.append(f"trials was {found['trials']} and is now {trials}; it can only be raised")
        if changes:
            more = [f"and {len(changes) - _MOST_DIFFERENCES} more"] * (len(changes) > _MOST_DIFFERENCES)
            lines = "".join(f"\n  {line}" for line in changes[:_MOST_DIFFERENCES] + more)
            raise JaxworldValueError(
                f"{self.path}: this folder holds a sweep with another config. Restore it, or name a new folder.{lines}"
            )
        if trials > found["trials"]:
            with replacing(manifest, lambda: None) as new:
                new.write_text(json.dumps(wanted) + "\n", encoding="utf-8")

    def trial(self, number: int) -> Path:
        return self.path / "trials" / f"{number:04d}"

    def run(self, number: int, seed: int) -> Path:
        return self.trial(number) / f"seed-{seed}"

    def proposal(self, number: int) -> Settings | None:
        if number not in self._proposals and (record := records.read(self.trial(number) / "trial.json", "settings")):
            self._proposals[number] = record["settings"]
        return self._proposals.get(number)

    def propose(self, number: int, settings: Settings) -> Settings:
        """The first proposal stands, so a trial's settings are fixed before anyone claims it."""
        return records.publish(self.trial(number) / "trial.json", {"settings": settings})["settings"]

    def outcome(self, number: int) -> Outcome | None:
        keys = [field.name for field in fields(Outcome)]
        if number not in self.outcomes and (record := records.read(self.trial(number) / "result.json", *keys)):
            record["curves"] = [{int(step): value for step, value in curve.items()} for curve in record["curves"]]
            self.outcomes[number] = Outcome(**{key: record[key] for key in keys})
        return self.outcomes.get(number)

    def finish(self, outcome: Outcome) -> None:
        records.publish(self.trial(outcome.number) / "result.json", vars(outcome))
        self.outcome(outcome.number)

    def refresh(self) -> list[int]:
        """Reads what other processes have finished, and returns the trials that have begun and not ended."""
        with os_errors(self.path, "read"):
            folder = self.path / "trials"
            numbers = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()] if folder.exists() else []
        return [number for number in sorted(numbers) if self.outcome(number) is None]


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner = f"{key}.{name}" if key else name
            yield from _differences(old.get(name), new.get(name), inner)
    elif old != new:
        was, now = ("not set" if value is None else f"{json.dumps(value):.100}" for value in (old, new))
        yield f"{key} was {was} and is now {now}"
