"""A sweep's folder, which is all that its workers share.

- `sweep.json` holds all that decides what a trial is, so that a changed config can be refused.
- `trials/0007/trial.json` holds a trial's settings, and `result.json` beside it holds how the trial ended.
- `trials/0007/seed-0/` is a run's folder, or the folder that a swept function may use.
"""

import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from jaxworld.errors import JaxworldValueError
from jaxworld.storage.atomic import atomic_replace, wrap_os_errors
from jaxworld.storage.versions import Format, Header
from jaxworld.train.config import TrainConfig
from jaxworld.train.sweeps import records

MANIFEST_FILE = "sweep.json"
_SETTINGS_FILE = "trial.json"
_OUTCOME_FILE = "result.json"
_MAX_LISTED_DIFFERENCES = 12

Settings = dict[str, Any]  # a value for each swept setting, by name
Curve = dict[int, float]  # the value that was reported at each step
TrialState = Literal["complete", "pruned", "failed"]


def _migrate_to_version_2(manifest: Header) -> Header:
    """Adds the agent's encoder and precision. Version 1 had only one of each, and did not record them."""
    agent = manifest["config"].get("train", {}).get("agent")
    if agent:
        agent.setdefault("encoder", "patches")
        agent.setdefault("precision", "float32")
    return manifest


FORMAT = Format("jaxworld-sweep", (_migrate_to_version_2,))


@dataclass(frozen=True)
class TrialOutcome:
    """How a trial ended. The fields are the keys of its `result.json`."""

    number: int
    settings: Settings
    state: TrialState
    values: list[float]  # one for each seed that ran; for a pruned trial, the values at which it stopped
    curves: list[Curve]  # one for each seed that ran
    error: str | None = None

    @property
    def mean(self) -> float | None:
        """The mean over the seeds, or None if there are no values."""
        return statistics.mean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        """The sample standard deviation over the seeds, or None if there are fewer than two values."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


def mean_curve(curves: list[Curve]) -> Curve:
    """Averages the curves of several seeds, at the steps that all of them have reported."""
    common_steps = set(curves[0]).intersection(*curves[1:]) if curves else ()
    return {step: sum(curve[step] / len(curves) for curve in curves) for step in sorted(common_steps)}


class SweepFolder:
    """Reads and writes a sweep's files. A trial's records never change once written, so they are cached.

    Attributes:
        path: The folder.
        outcomes: The trials that are known to have ended, by number. `refresh` brings it up to date.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.outcomes: dict[int, TrialOutcome] = {}
        self._settings: dict[int, Settings] = {}

    def open(self, config: dict[str, Any], num_trials: int) -> None:
        """Starts a sweep here, or checks that the one which is here has the same config. `num_trials` may grow."""
        self._check_is_sweep_or_empty()
        path = self.path / MANIFEST_FILE
        # The round trip turns tuples into lists, as they are in a stored manifest.
        manifest = json.loads(json.dumps({"version": FORMAT.version, "trials": num_trials, "config": config}))
        stored = _read_or_create_manifest(path, manifest)

        # A key of the training config that is newer than the sweep has had its default all along.
        defaults = {"train": TrainConfig.model_construct(steps=1).model_dump(mode="json")}
        differences = list(_describe_differences(stored["config"], manifest["config"], defaults))
        if num_trials < stored["trials"] and not differences:
            differences.append(f"trials was {stored['trials']} and is now {num_trials}; it can only be raised")
        if differences:
            raise JaxworldValueError(
                f"{self.path}: this folder holds a sweep with another config. Restore it, or name a new folder."
                + _format_differences(differences)
            )
        if num_trials > stored["trials"]:
            with atomic_replace(path, lambda: None) as new_path:
                new_path.write_text(json.dumps(manifest) + "\n", encoding="utf-8")

    def trial_path(self, number: int) -> Path:
        """Returns a trial's folder."""
        return self.path / "trials" / f"{number:04d}"

    def seed_path(self, number: int, seed: int) -> Path:
        """Returns the folder of one seed of a trial."""
        return self.trial_path(number) / f"seed-{seed}"

    def read_settings(self, number: int) -> Settings | None:
        """Returns a trial's settings, or None if no worker has chosen them yet."""
        if number not in self._settings:
            record = records.read(self.trial_path(number) / _SETTINGS_FILE, "settings")
            if record is not None:
                self._settings[number] = record["settings"]
        return self._settings.get(number)

    def propose_settings(self, number: int, settings: Settings) -> Settings:
        """Stores a trial's settings unless another worker has done so first, and returns those that are stored.

        So a trial's settings are fixed before any worker claims it.
        """
        return records.write_once(self.trial_path(number) / _SETTINGS_FILE, {"settings": settings})["settings"]

    def read_outcome(self, number: int) -> TrialOutcome | None:
        """Returns how a trial ended, or None if it has not."""
        if number not in self.outcomes:
            keys = [field.name for field in fields(TrialOutcome)]
            record = records.read(self.trial_path(number) / _OUTCOME_FILE, *keys)
            if record is not None:
                # JSON's keys are strings.
                record["curves"] = [{int(step): value for step, value in curve.items()} for curve in record["curves"]]
                self.outcomes[number] = TrialOutcome(**{key: record[key] for key in keys})
        return self.outcomes.get(number)

    def write_outcome(self, outcome: TrialOutcome) -> None:
        """Stores how a trial ended, unless another worker has done so first, and adds it to `outcomes`."""
        records.write_once(self.trial_path(outcome.number) / _OUTCOME_FILE, vars(outcome))
        self.read_outcome(outcome.number)

    def refresh(self) -> list[int]:
        """Reads the outcomes that other workers have written. Returns the trials that have begun and not ended."""
        trials_path = self.path / "trials"
        with wrap_os_errors(self.path, "read"):
            names = [path.name for path in trials_path.iterdir()] if trials_path.exists() else []
        numbers = sorted(int(name) for name in names if name.isdecimal())
        return [number for number in numbers if self.read_outcome(number) is None]

    def _check_is_sweep_or_empty(self) -> None:
        with wrap_os_errors(self.path, "used"):
            if self.path.is_file():
                raise JaxworldValueError(f"{self.path}: this is a file. A sweep needs a folder.")
            visible_names = [entry.name for entry in self.path.glob("[!.]*")]
        if visible_names and not (self.path / MANIFEST_FILE).exists():
            raise JaxworldValueError(
                f"{self.path}: this folder holds {visible_names[0]} and no sweep. Name a new or empty folder."
            )


def _read_or_create_manifest(path: Path, manifest: Header) -> Header:
    """Writes the manifest if there is none, and returns the stored one in the current format."""
    # The version is checked first, because a newer format may lack the other keys.
    stored = records.read(path, "version") or records.write_once(path, manifest)
    try:
        FORMAT.check(stored.get("version"))
    except ValueError as error:
        raise JaxworldValueError(f"{path}: {error}") from None
    return FORMAT.migrate(records.read(path, *manifest) or manifest, stored["version"])


def _describe_differences(old: Any, new: Any, defaults: Any, dotted_key: str = "") -> Iterator[str]:
    """Yields a line for each value in which two JSON documents differ. `defaults` stands for what `old` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            child_key = f"{dotted_key}.{name}" if dotted_key else name
            default = defaults.get(name) if isinstance(defaults, dict) else None
            yield from _describe_differences(old.get(name, default), new.get(name), default, child_key)
    elif old != new:
        yield f"{dotted_key} was {_describe_value(old)} and is now {_describe_value(new)}"


def _describe_value(value: Any) -> str:
    return "not set" if value is None else f"{json.dumps(value):.100}"


def _format_differences(differences: list[str]) -> str:
    lines = differences[:_MAX_LISTED_DIFFERENCES]
    if len(differences) > len(lines):
        lines.append(f"and {len(differences) - len(lines)} more")
    return "".join(f"\n  {line}" for line in lines)
