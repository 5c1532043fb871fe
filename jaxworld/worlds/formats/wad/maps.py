"""One map of a WAD, in any format, as a layout with its things and specials."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxworld.core.protocols import (
    STOPS_ALL,
    STOPS_MONSTERS,
    STOPS_PLAYERS,
    STOPS_PROJECTILES,
    STOPS_SHOTS,
    STOPS_SIGHT,
)
from jaxworld.errors import JaxworldValueError
from jaxworld.terrain.sectors.layout import NO_SECTOR, SKY, Layout, Lines, Sectors
from jaxworld.worlds.formats.wad.binary_maps import read_binary
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.omissions import field_omissions, holds_scripts, lump_omissions, unsupported_effects
from jaxworld.worlds.formats.wad.tables import ACTIVATION, PARTS, PLANES, Format, Table, Tables, counted
from jaxworld.worlds.formats.wad.text_lumps import read_map_info, read_words
from jaxworld.worlds.formats.wad.udmf import read_udmf

FAKE_CONTRAST = 16  # light added to walls along y and taken from walls along x, so that corners show
_SKY_FLAT = "F_SKY1"
_STOPS = {
    "blocking": STOPS_PLAYERS | STOPS_MONSTERS,
    "blockplayers": STOPS_PLAYERS,
    "blockmonsters": STOPS_MONSTERS,
    "blockprojectiles": STOPS_PROJECTILES,
    "blockhitscan": STOPS_SHOTS,
    "blocksight": STOPS_SIGHT,
    "blockeverything": STOPS_ALL,
}


@dataclass(frozen=True)
class Things:
    """What the map places: starts, monsters, items and decoration."""

    position: Float[np.ndarray, "things 3"]  # x, y and height above the floor
    angle: Float[np.ndarray, " things"]  # radians anticlockwise from the x axis, in [0, 2 pi)
    type: Int[np.ndarray, " things"]  # the editor number
    tag: Int[np.ndarray, " things"]  # the id that scripts use; 0 for none
    skills: Int[np.ndarray, " things"]  # bit s - 1 is set if it appears on skill s, from 1 to 5
    single: Bool[np.ndarray, " things"]  # it appears in single-player games
    ambush: Bool[np.ndarray, " things"]  # sound alone does not wake it
    special: Int[np.ndarray, "things 6"]  # in Hexen numbering, the special that its death sets off, and the arguments


@dataclass(frozen=True)
class DoomMap:
    """Sectors and things keep the file's numbering. Lines keep its order, less those that had to be dropped."""

    name: str
    format: Format
    layout: Layout
    things: Things
    line_special: Int[np.ndarray, " lines"]
    line_tag: Int[np.ndarray, " lines"]  # the sectors acted on; outside Doom's format, the special's first argument
    line_fields: dict[str, Shaped[np.ndarray, " lines"]]  # the special's arguments, its lock and what activates it
    sector_special: Int[np.ndarray, " sectors"]
    sector_tag: Int[np.ndarray, " sectors"]
    sector_damage: Int[np.ndarray, " sectors"]  # that the sector sets for itself, in place of its special's
    hexen_numbering: bool  # specials have Hexen's and ZDoom's numbers rather than Doom's
    has_scripts: bool
    has_decorate: bool
    has_animations: bool  # of its own
    notes: tuple[str, ...]  # what was repaired or is not supported
    omissions: tuple[str, ...]  # fields and lumps that change play, and are not simulated


def read_map(wad: Wad, name: str | None = None) -> DoomMap:
    """Reads the named map, or the first."""
    name, lumps = wad.find_map(name)
    place = f"{wad.path}, map {name}"
    tables = read_udmf(place, lumps["TEXTMAP"]) if "TEXTMAP" in lumps else read_binary(place, lumps)
    info = read_map_info(wad, name)

    sectors, sector_notes = _sectors(tables.sectors)
    kept, ends, sides, line_notes = _connect_lines(place, tables)
    lines = _lines(tables, kept, ends, sides, sectors, 0 if info.even_lighting else FAKE_CONTRAST)
    decorate = wad.lump("DECORATE")
    return DoomMap(
        name=name,
        format=tables.format,
        layout=Layout(place, lines, sectors, info.sky),
        things=_things(tables.things),
        line_special=tables.lines["special"][kept],
        line_tag=np.maximum(tables.lines["id" if tables.format == "doom" else "arg0"][kept], 0),
        line_fields={
            key: tables.lines[key][kept] for key in (*ACTIVATION, "locknumber", *(f"arg{n}" for n in range(5)))
        },
        sector_special=tables.sectors["special"],
        sector_tag=np.maximum(tables.sectors["id"], 0),
        sector_damage=np.maximum(tables.sectors["damageamount"], 0),
        hexen_numbering=tables.hexen_numbering,
        has_scripts="BEHAVIOR" in lumps and holds_scripts(lumps["BEHAVIOR"]),
        has_decorate=decorate is not None and bool(read_words(decorate)),
        has_animations=any(wad.lump(name) for name in ("ANIMATED", "ANIMDEFS", "SWITCHES")),
        notes=(*tables.notes, *line_notes, *sector_notes, *unsupported_effects(tables)),
        omissions=(*field_omissions(tables), *lump_omissions(wad, info, tables.things["type"])),
    )


def _sectors(table: Table) -> tuple[Sectors, list[str]]:
    floor, ceiling, light = table["heightfloor"], table["heightceiling"], table["lightlevel"]
    texture = _texture_names(table.stack("texturefloor", "textureceiling"))
    sectors = Sectors(
        floor=floor,
        ceiling=np.maximum(floor, ceiling),
        light=light.clip(0, 255),
        texture=np.where(texture == _SKY_FLAT, SKY, texture),
        offset=np.stack([table.stack(f"xpanning{plane}", f"ypanning{plane}") for plane in PLANES], axis=1),
    )
    return sectors, [
        *counted((floor > ceiling).sum(), "sector{s} with the floor above the ceiling"),
        # Editors offer 256 for full brightness, which deserves no note.
        *counted(((light < 0) | (light > 256)).sum(), "sector{s} with light outside 0 to 255"),
    ]


def _connect_lines(
    place: str, tables: Tables
) -> tuple[Bool[np.ndarray, " stored"], Float[np.ndarray, "lines 2 2"], Int[np.ndarray, "lines 2"], list[str]]:
    """Follows references. Returns which lines are usable, their ends, their sides (-1 for none) and notes."""
    for table, what in ((tables.lines, "lines"), (tables.vertices, "vertices"), (tables.sectors, "sectors")):
        if not table.rows:
            raise JaxworldValueError(f"{place}: the map has no {what}.")
    vertex = tables.lines.stack("v1", "v2")
    placed = _within(vertex[:, 0], tables.vertices) & _within(vertex[:, 1], tables.vertices)
    ends = tables.vertices.stack("x", "y")[np.where(placed[:, None], vertex, 0)]
    long = (ends[:, 0] != ends[:, 1]).any(axis=1)

    stored = tables.lines.stack("sidefront", "sideback")
    sides = np.where(np.isin(stored, np.flatnonzero(_within(tables.sides["sector"], tables.sectors))), stored, -1)
    sided = (sides >= 0).any(axis=1)
    kept = long & sided
    backwards = kept & (sides[:, 0] < 0)
    notes = [
        *counted((~placed).sum(), "line{s} with a vertex that does not exist"),
        *counted((placed & ~long).sum(), "line{s} of zero length"),
        *counted(((stored >= 0) & (sides < 0)).sum(), "reference{s} to a side or sector that does not exist"),
        *counted((long & ~sided).sum(), "line{s} without sides"),
        *counted(backwards.sum(), "line{s} with only a back side"),
    ]
    if not kept.any():
        raise JaxworldValueError(f"{place}: none of the map's lines is usable: {', '.join(notes)}.")
    ends[backwards] = ends[backwards, ::-1]
    sides[backwards] = sides[backwards, ::-1]
    return kept, ends[kept], sides[kept], notes


def _lines(
    tables: Tables,
    kept: Bool[np.ndarray, " stored"],
    ends: Float[np.ndarray, "lines 2 2"],
    sides: Int[np.ndarray, "lines 2"],
    sectors: Sectors,
    contrast: int,
) -> Lines:
    table = tables.sides
    present = sides >= 0
    sector = np.where(present, table["sector"][sides], NO_SECTOR)
    stops = np.bitwise_or.reduce([tables.lines[key][kept] * bits for key, bits in _STOPS.items()])
    texture = _texture_names(table.stack("texturetop", "texturemiddle", "texturebottom"))[sides]
    offset = (table.stack("offsetx", "offsety")[:, None] + _by_part(table, "offset"))[sides]
    scale = _by_part(table, "scale")[sides]

    still = ends[:, 0] == ends[:, 1]
    shading = contrast * (still[:, :1].astype(float) - still[:, 1:])
    light = table["light"][sides] - np.where(table["lightabsolute"][sides], sectors.light[sector], 0)
    light += np.where(table["nofakecontrast"][sides], 0, shading)
    return Lines(
        ends=ends,
        sector=sector,
        stops=np.where(present[:, 1], stops, STOPS_ALL),
        muffles=tables.lines["blocksound"][kept],
        texture=np.where(present[..., None], texture, ""),
        offset=np.where(present[..., None, None], offset, 0),
        scale=np.where(present[..., None, None] & (scale != 0), scale, 1),
        light=np.where(present, light, 0),
        upper_from_top=tables.lines["dontpegtop"][kept],
        lower_from_bottom=tables.lines["dontpegbottom"][kept],
    )


def _things(table: Table) -> Things:
    return Things(
        position=table.stack("x", "y", "height"),
        angle=np.radians(table["angle"] % 360),
        type=table["type"],
        tag=table["id"],
        skills=table.stack(*(f"skill{skill}" for skill in range(1, 6))) @ (1 << np.arange(5)),
        single=table["single"],
        ambush=table["ambush"],
        special=table.stack("special", *(f"arg{index}" for index in range(5))),
    )


def _within(index: Int[np.ndarray, "*shape"], table: Table) -> Bool[np.ndarray, "*shape"]:
    return (index >= 0) & (index < table.rows)


def _by_part(sides: Table, key: str) -> Float[np.ndarray, "sides 3 2"]:
    return np.stack([sides.stack(f"{key}x_{part}", f"{key}y_{part}") for part in PARTS], axis=1)


def _texture_names(stored: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    return np.where(stored == "-", "", stored)
