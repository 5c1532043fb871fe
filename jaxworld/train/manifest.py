"""A run's `manifest.json`, which says which run a folder holds and whether it has finished."""

import contextlib
import importlib.metadata
import json
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from pydantic import BaseModel, Field, ValidationError

from jaxworld.core.world import BEHAVIOUR_VERSION
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, warn
from jaxworld.storage.atomic import write_bytes
from jaxworld.storage.checkpoints.manifest import MANIFEST, MAX_MANIFEST_BYTES, checksum
from jaxworld.storage.versions import Format, Header, package_version
from jaxworld.train.config import PATH_KEYS, TrainConfig, describe_diff, diff_configs
from jaxworld.train.digests import split_digests
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS

_RECORDED_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_TRACING_LIBRARIES = ("jaxworld", "jax", "flax")
_DIGEST_SUBJECTS = {
    "world": "the world (its parameters, weights, resolution or a stage's code)",
    "observe": "the observation function",
    "encoder": "the encoder",
    "learner": "the learner's code",
}
_DOTTED_PATH_KEYS = tuple(f"{table}.{name}" for table, names in PATH_KEYS.items() for name in names)


def _migrate_to_version_2(manifest: Header) -> Header:
    """Pins what a version 1 run had, and what now follows from the world: its entity slots, and no interactions."""
    model = manifest["config"].get("model", {})
    if str(model.get("name")).casefold() == "events":
        model["interactions"] = False
    world = manifest["config"]["world"]
    if world["source"].casefold().endswith(".toml"):
        world["slots"] = DEFAULT_SLOTS
    manifest["versions"]["behaviour"] = "2"
    return manifest | {"format_version": 2}


FORMAT = Format("jaxworld-run", (_migrate_to_version_2,))  # the format of the whole run folder


class Progress(BaseModel):
    """How far a run has come."""

    updates: int = Field(default=0, ge=0)
    steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, int | float | None] = Field(default_factory=dict)  # of the last update, with None for NaN


class RunManifest(BaseModel):
    """The content of `manifest.json`, apart from its checksum."""

    format: str = FORMAT.name
    format_version: int = FORMAT.version
    config: TrainConfig
    fingerprint: str  # of the world or the data, followed by the digests of any user's code
    started: float  # Unix time
    versions: dict[str, str]  # of jaxworld, its simulation ("behaviour"), Python and the libraries
    device: dict[str, str | int]
    result: Progress | None = None  # set once `final` is written

    @classmethod
    def create(cls, config: TrainConfig, fingerprint: str) -> "RunManifest":
        """Returns the manifest of a run that starts now, on this machine."""
        device: dict[str, Any] = {
            "platform": jax.default_backend(),
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "processes": jax.process_count(),
        }
        return cls(
            config=config, fingerprint=fingerprint, started=time.time(), versions=_current_versions(), device=device
        )

    @classmethod
    def read(cls, folder: Path) -> "RunManifest":
        """Reads a folder's manifest, and migrates it to the current format.

        Raises:
            JaxworldValueError: If it is damaged, too new, or not a run's manifest.
            OSError: If the file cannot be read.
        """
        path = folder / MANIFEST
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES)
        with _reporting_damage(path):
            content = json.loads(data)
            if not isinstance(content, dict) or content.get("format") != FORMAT.name:
                raise JaxworldValueError(f"{folder} holds something other than a training run. Choose another folder.")
            try:
                FORMAT.check(content["format_version"])
            except JaxworldError as error:
                raise error.with_prefix(path) from None
            stored_checksum = content.pop("checksum")
            if stored_checksum != checksum(content):
                raise _damaged_error(path, "it does not match its checksum")
            content = FORMAT.migrate(content, content["format_version"])
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise JaxworldValueError(
                f"{path}: this run has settings that jaxworld {package_version()} does not know. "
                "Go on with the release that is named in that file."
            ) from error

    def write(self, folder: Path) -> None:
        """Writes the manifest and its checksum atomically."""
        content = self.model_dump(mode="json")
        text = json.dumps(content | {"checksum": checksum(content)}, indent=2) + "\n"
        write_bytes(folder / MANIFEST, text.encode())

    def check_same_run(self, config: TrainConfig, fingerprint: str, folder: Path) -> None:
        """Raises unless the config and the fingerprint, apart from its digests, are those of the stored run."""
        old_fingerprint, _ = split_digests(self.fingerprint)
        new_fingerprint, _ = split_digests(fingerprint)
        is_same_content = new_fingerprint == old_fingerprint
        may_change = ["checkpoint_seconds"]
        if is_same_content:
            may_change += _DOTTED_PATH_KEYS
        diff = diff_configs(self.config.without_code_folders(), config.without_code_folders())
        diff = {key: values for key, values in diff.items() if key not in may_change}
        if diff:
            problem = f"with another config: {describe_diff(diff)}."
        elif is_same_content:
            return
        elif config.learner == "supervised":
            problem = "on other data: its recordings have grown or changed since it began."
        else:
            problem = (
                f"on another world: its fingerprint was {old_fingerprint} and is now {new_fingerprint}. "
                "The world's files or stages have changed since the run began."
            )
        raise JaxworldValueError(f"{folder} holds a run {problem} Change that back, or choose another folder.")

    def check_same_code(self, fingerprint: str, folder: Path) -> None:
        """Raises unless the digests of the user's world and code are those of the stored run.

        Other versions of the libraries trace the same code differently, so then it only warns.
        """
        _, old_digests = split_digests(self.fingerprint)
        _, new_digests = split_digests(fingerprint)
        changed = [text for name, text in _DIGEST_SUBJECTS.items() if old_digests.get(name) != new_digests.get(name)]
        if not changed:
            return
        versions = _current_versions()
        if upgraded := [name for name in _TRACING_LIBRARIES if self.versions.get(name) != versions.get(name)]:
            warn(
                f"{folder}: this run began under another version of {join_names(upgraded)}, so jaxworld cannot tell "
                f"whether {' or '.join(changed)} has changed."
            )
            return
        raise JaxworldValueError(
            f"{folder} holds a run that began before a change to {' and '.join(changed)}. "
            "Change that back, or choose another folder."
        )

    def warn_if_simulator_changed(self, folder: Path) -> None:
        """Warns if an unfinished run began under a version of jaxworld that simulated differently."""
        if self.result is None and self.versions["behaviour"] != str(BEHAVIOUR_VERSION):
            warn(f"{folder}: the simulator has changed since jaxworld {self.versions['jaxworld']} began this run.")


def _current_versions() -> dict[str, str]:
    versions = {
        "jaxworld": package_version(),
        "behaviour": str(BEHAVIOUR_VERSION),
        "python": platform.python_version(),
    }
    for name in _RECORDED_LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turns the errors that malformed JSON causes into one message. jaxworld's own errors pass through."""
    try:
        yield
    except JaxworldError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged_error(path, "it is cut off or garbled") from error


def _damaged_error(path: Path, cause: str) -> JaxworldValueError:
    return JaxworldValueError(f"{path}: this manifest is damaged: {cause}. Restore it, or choose another folder.")
