"""The versions of a stored format, and the migrations that lead from each to the next."""

import importlib.metadata
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxworld.errors import JaxworldValueError

Header = dict[str, Any]  # the JSON that describes what is stored


class Format(NamedTuple):
    """To change a format, append a migration. Files on disk stay as they are; they are migrated as they are read."""

    name: str
    migrations: tuple[Callable[[Header], Header], ...] = ()  # the first takes version 1 to version 2

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def check(self, version: Any, writer: object = None) -> None:
        """Call it before any checksum, which a later format may compute differently. `writer` is a release."""
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"{version!r} is no version")
        if version > self.version:
            source = f", from jaxworld {writer}" if writer else ""
            raise JaxworldValueError(
                f"it is in a newer format (version {version}{source}), and jaxworld {release()} reads up to version "
                f"{self.version}. Upgrade jaxworld."
            )

    def migrate(self, header: Header, version: int) -> Header:
        """A header of that version, as the newest would have it."""
        for migration in self.migrations[version - 1 :]:
            header = migration(header)
        return header


def release() -> str:
    try:
        return importlib.metadata.version("jaxworld")
    except importlib.metadata.PackageNotFoundError:  # run from a source folder
        return "unknown"
