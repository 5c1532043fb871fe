"""The world in which a recording was made."""

from collections.abc import Mapping
from typing import Any

from jaxworld.core.errors import JaxworldError
from jaxworld.core.world import World
from jaxworld.worlds.making import make


def recorded_world(about: Mapping[str, Any], path: object) -> World:
    """`about` is the recording's. Its states must still mean the same in the world that it names."""
    source, options = about.get("source"), about.get("options", {})
    if not isinstance(source, str) or not isinstance(options, dict):
        raise JaxworldError(
            f"{path}: this recording names no world, so its states have no terrain. Use jaxworld record."
        )
    try:
        world = make(source, **options)
    except JaxworldError as error:
        raise JaxworldError(f"{path}: the world of this recording cannot be made: {error}") from None
    if tuple(about.get("kinds", world.kinds.names)) != world.kinds.names:
        raise JaxworldError(f"{path}: {source} has other kinds now than when this was recorded. Record it again.")
    return world
