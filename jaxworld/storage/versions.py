"""Versions of the stored formats, and the migrations that lead from each version to the next."""

import importlib.metadata
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxworld.errors import JaxworldValueError

Header = dict[str, Any]  # the JSON that describes what is stored


class Format(NamedTuple):
    """A stored format, such as that of checkpoints.

    To change a format, append a migration. Files on disk stay as they are, and are migrated each time they are read.
    """

    name: str
    migrations: tuple[Callable[[Header], Header], ...] = ()  # the first takes version 1 to version 2

    @property
    def version(self) -> int:
        """The current version, which new files get."""
        return len(self.migrations) + 1

    def check(self, version: Any, writer: object = None) -> None:
        """Raises unless this release can read a file of that version.

        Call it before verifying a checksum, which a later format may compute differently.

        Args:
            version: The format version that the file states.
            writer: The version of jaxworld that wrote the file, for the message.

        Raises:
            JaxworldValueError: The format is newer than this release.
            ValueError: `version` is not a version number, so the file is damaged.
        """
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"{version!r} is no version")
        if version > self.version:
            source = f", from jaxworld {writer}" if writer else ""
            raise JaxworldValueError(
                f"it is in a newer format (version {version}{source}), and jaxworld {package_version()} "
                "reads up to version "
                f"{self.version}. Upgrade jaxworld."
            )

    def migrate(self, header: Header, version: int) -> Header:
        """Converts a header from `version` to the current version."""
        for migration in self.migrations[version - 1 :]:
            header = migration(header)
        return header


def package_version() -> str:
    """Returns the installed version of jaxworld."""
    try:
        return importlib.metadata.version("jaxworld")
    except importlib.metadata.PackageNotFoundError:  # run from a source folder
        return "unknown"
