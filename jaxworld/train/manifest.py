"""The file that says which run a folder holds."""

import contextlib
import importlib.metadata
import json
import platform
import time
from pathlib import Path
from typing import Any

import jax
from pydantic import BaseModel, Field

from jaxworld.core.world import BEHAVIOUR_VERSION
from jaxworld.errors import JaxworldError, JaxworldValueError, warn
from jaxworld.storage.atomic import write_bytes
from jaxworld.storage.checkpoints.manifest import MANIFEST, MAX_MANIFEST_BYTES, checksum
from jaxworld.storage.versions import Format, Header, release
from jaxworld.train.config import PATH_KEYS, Config, describe_differences, differences
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS


def _keep_slots(manifest: Header) -> Header:
    """Version 2 sizes a world file's slots by its rules. An earlier run's states have the size that they had."""
    world = manifest["config"]["world"]
    if world["source"].casefold().endswith(".toml"):
        world["slots"] = DEFAULT_SLOTS
    manifest["versions"]["behaviour"] = "2"
    return manifest | {"format_version": 2}


FORMAT = Format("jaxworld-run", (_keep_slots,))  # of the whole folder

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_PATHS = tuple(f"{table}.{name}" for table, names in PATH_KEYS.items() for name in names)


class Progress(BaseModel):
    """How far a run has come."""

    updates: int = Field(default=0, ge=0)
    steps: int = 0
    seconds: float = 0.0
    metrics: dict[str, int | float | None] = Field(default_factory=dict)  # of the last update, with None for NaN


class RunManifest(BaseModel):
    format: str = FORMAT.name
    format_version: int = FORMAT.version
    config: Config
    fingerprint: str
    started: float  # Unix time
    versions: dict[str, str]
    device: dict[str, str | int]
    result: Progress | None = None  # once `final` is written

    @classmethod
    def new(cls, config: Config, fingerprint: str) -> "RunManifest":
        versions = {"jaxworld": release(), "behaviour": str(BEHAVIOUR_VERSION), "python": platform.python_version()}
        for name in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        device: dict[str, Any] = {"platform": jax.default_backend(), "kind": jax.devices()[0].device_kind}
        device |= {"count": jax.device_count(), "processes": jax.process_count()}
        return cls(config=config, fingerprint=fingerprint, started=time.time(), versions=versions, device=device)

    @classmethod
    def read(cls, folder: Path) -> "RunManifest":
        path = folder / MANIFEST
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES)
        try:
            tables = json.loads(data)
            if not isinstance(tables, dict) or tables.get("format") != FORMAT.name:
                raise JaxworldValueError(f"{folder} holds something other than a training run. Choose another folder.")
            try:
                FORMAT.check(tables["format_version"])
            except JaxworldError as error:
                raise JaxworldValueError(f"{path}: {error}") from None
            if tables.pop("checksum") != checksum(tables):
                raise _damaged(path, "it does not match its checksum")
            tables = FORMAT.migrate(tables, tables["format_version"])
        except JaxworldError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise _damaged(path, "it is cut off or garbled") from error
        try:
            return cls.model_validate(tables)
        except ValueError as error:
            raise JaxworldValueError(
                f"{path}: this run has settings that jaxworld {release()} does not know. "
                "Go on with the release that is named in that file."
            ) from error

    def write(self, folder: Path) -> None:
        tables = self.model_dump(mode="json")
        write_bytes(folder / MANIFEST, json.dumps(tables | {"checksum": checksum(tables)}, indent=2).encode() + b"\n")

    def check_same_run(self, config: Config, fingerprint: str, folder: Path) -> None:
        same_world = fingerprint == self.fingerprint
        free = ("checkpoint_seconds", *(_PATHS if same_world else ()))
        if found := {key: pair for key, pair in differences(self.config, config).items() if key not in free}:
            raise JaxworldValueError(
                f"{folder} holds a run with another config: {describe_differences(found)}. "
                "Change that back, or choose another folder."
            )
        if not same_world and config.learner == "supervised":
            raise JaxworldValueError(
                f"{folder} holds a run on other data: its recordings have grown or changed since it began. "
                "Change that back, or choose another folder."
            )
        if not same_world:
            raise JaxworldValueError(
                f"{folder} holds a run on another world: its fingerprint was {self.fingerprint} and is now "
                f"{fingerprint}. The world's files have changed since the run began. "
                "Change that back, or choose another folder."
            )

    def warn_of_new_behaviour(self, folder: Path) -> None:
        if self.result is None and self.versions["behaviour"] != str(BEHAVIOUR_VERSION):
            warn(f"{folder}: the simulator has changed since jaxworld {self.versions['jaxworld']} began this run.")


def _damaged(path: Path, cause: str) -> JaxworldError:
    return JaxworldValueError(f"{path}: this manifest is damaged: {cause}. Restore it, or choose another folder.")
