"""To be deleted once renderer.py reads the kind table's `weapon_clips`."""

from typing import Any

from jaxworld.stages.clips import Clip


def weapon_clips(table: Any) -> list[Clip]:
    return table.weapon_clips
