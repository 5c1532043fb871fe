"""TODO"""

from typing import Annotated

from pydantic import Field

from jaxworld.validation import MAX_SIDE
from jaxworld.worlds.spec import MAX_LEVELS, MAX_POOL, Table

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]

Levels = Annotated[int, Field(ge=1, le=MAX_LEVELS)] | Annotated[list[int], Field(min_length=1, max_length=MAX_LEVELS)]


class WorldTable(Table):
    """The arguments of `jw.make`, or else the `model` that is a whole learned world, with a resolution."""

    source: str = ""
    model: str | None = None  # a shipped name or the path of a checkpoint
    map: str | list[str] | None = None
    levels: Levels | None = None
    resolution: tuple[Side, Side] | None = None
    monsters: bool | None = None
    players: int | None = None
    bots: int | None = None
    specials: bool | None = None
    voxels: bool | float | None = None
    biomes: list[str] | None = None
    status_bar: bool | None = None
    skill: Annotated[int, Field(ge=1, le=5)] | None = None
    textures: bool | Annotated[list[str | int], Field(max_length=MAX_POOL)] | None = None
    iwad: str | None = None
    weapon: bool | None = None
    crosshair: bool | None = None
    greyscale: bool | None = None
    combat: bool | None = None
    slots: int | None = None
    ignore_scripts: bool | None = None
