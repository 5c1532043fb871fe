"""Reads one map of a WAD, in any format, repairs it, and returns it as a layout with things and specials."""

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
from jaxworld.terrain.sectors.layout import DAMAGE_INTERVAL, NO_SECTOR, SKY, Layout, Lines, Sectors
from jaxworld.worlds.formats.wad.binary_maps import read_binary_map
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.omissions import (
    find_field_omissions,
    find_lump_omissions,
    find_unsupported_effects,
    has_acs_scripts,
)
from jaxworld.worlds.formats.wad.tables import (
    ACTIVATION_FLAGS,
    PLANES,
    WALL_PARTS,
    MapFormat,
    MapTable,
    MapTables,
    count_note,
)
from jaxworld.worlds.formats.wad.text_lumps import read_map_info, read_words
from jaxworld.worlds.formats.wad.udmf import read_udmf_map

FAKE_CONTRAST = 16  # light added to walls along y and taken from walls along x, so that corners stand out
_SKY_FLAT = "F_SKY1"
_LINE_SET_IDENTIFICATION = 121
_STOPS_BY_FLAG = {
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
    """The things that a map places: starts, monsters, items and decorations."""

    position: Float[np.ndarray, "things 3"]  # map units: x, y and the height above the floor
    angle: Float[np.ndarray, " things"]  # radians anticlockwise from the x axis, in [0, 2 pi)
    type: Int[np.ndarray, " things"]  # the editor number
    tag: Int[np.ndarray, " things"]  # the id that scripts use; 0 for none
    skills: Int[np.ndarray, " things"]  # bit s - 1 is set if it appears on skill s, from 1 to 5
    single: Bool[np.ndarray, " things"]  # it appears in single-player games
    ambush: Bool[np.ndarray, " things"]  # sound alone does not wake it
    special: Int[np.ndarray, "things 6"]  # the special that its death runs, in Hexen's numbering, and 5 arguments


@dataclass(frozen=True)
class DoomMap:
    """One map, with its specials still as numbers.

    Sectors and things keep their indices from the file. Lines keep their order, but unusable ones are dropped.
    """

    name: str
    format: MapFormat
    layout: Layout
    things: Things
    line_special: Int[np.ndarray, " lines"]  # 0 for none
    line_tag: Int[np.ndarray, " lines"]  # of the sectors that it acts on; outside Doom's format, its first argument
    line_fields: dict[str, Shaped[np.ndarray, " lines"]]  # the special's arguments, its lock and what activates it
    sector_special: Int[np.ndarray, " sectors"]  # 0 for none
    sector_tag: Int[np.ndarray, " sectors"]  # 0 for none
    sector_damage: Int[np.ndarray, " sectors"]  # UDMF's `damageamount`, which overrides its special's; 0 for none
    hexen_numbering: bool  # specials have Hexen's and ZDoom's numbers rather than Doom's
    has_scripts: bool
    has_decorate: bool
    has_animations: bool  # the WAD defines animated textures or switches of its own
    repairs: tuple[str, ...]  # a note on each kind of fault that was repaired
    unsupported_effects: tuple[str, ...]  # such as "slopes"
    omissions: tuple[str, ...]  # fields and lumps that change play, and are not simulated

    @property
    def numbering(self) -> str:
        """The name of its specials' numbering, "doom" or "hexen", by which the TOML tables are indexed."""
        return "hexen" if self.hexen_numbering else "doom"


def read_map(wad: Wad, name: str | None = None) -> DoomMap:
    """Reads the named map, or by default the first."""
    name, lumps = wad.find_map(name)
    place = f"{wad.path}, map {name}"
    tables = read_udmf_map(place, lumps["TEXTMAP"]) if "TEXTMAP" in lumps else read_binary_map(place, lumps)
    info = read_map_info(wad, name)

    sectors, sector_repairs = _build_sectors(tables.sectors)
    kept, ends, sides, line_repairs = _resolve_lines(place, tables)
    contrast = 0 if info.even_lighting else FAKE_CONTRAST
    lines = _build_lines(tables, kept, ends, sides, sectors, contrast)
    special_fields = (*ACTIVATION_FLAGS, "locknumber", *(f"arg{index}" for index in range(5)))
    decorate = wad.lump("DECORATE")
    return DoomMap(
        name=name,
        format=tables.format,
        layout=Layout(place, lines, sectors, info.sky),
        things=_build_things(tables.things),
        line_special=tables.lines["special"][kept],
        line_tag=np.maximum(tables.lines["id" if tables.format == "doom" else "arg0"][kept], 0),
        line_fields={key: tables.lines[key][kept] for key in special_fields},
        sector_special=tables.sectors["special"],
        sector_tag=np.maximum(tables.sectors["id"], 0),
        sector_damage=np.maximum(tables.sectors["damageamount"], 0),
        hexen_numbering=tables.hexen_numbering,
        has_scripts="BEHAVIOR" in lumps and has_acs_scripts(lumps["BEHAVIOR"]),
        has_decorate=decorate is not None and bool(read_words(decorate)),
        has_animations=any(wad.lump(lump_name) for lump_name in ("ANIMATED", "ANIMDEFS", "SWITCHES")),
        repairs=(*tables.repairs, *line_repairs, *sector_repairs),
        unsupported_effects=tuple(find_unsupported_effects(tables)),
        omissions=(*find_field_omissions(tables), *find_lump_omissions(wad, info, tables.things["type"])),
    )


def _build_sectors(table: MapTable) -> tuple[Sectors, list[str]]:
    """Returns the sectors, and notes on their repairs."""
    floor = table["heightfloor"]
    ceiling = table["heightceiling"]
    light = table["lightlevel"]
    texture = _texture_names(table.stack("texturefloor", "textureceiling"))
    has_damage = table["damageamount"] > 0
    is_timed = has_damage.any() and table.uses("damageinterval", "leakiness")
    sectors = Sectors(
        floor=floor,
        ceiling=np.maximum(floor, ceiling),
        light=light.clip(0, 255),
        texture=np.where(texture == _SKY_FLAT, SKY, texture),
        offset=np.stack([table.stack(f"xpanning{plane}", f"ypanning{plane}") for plane in PLANES], axis=1),
        tag=np.maximum(table["id"], 0),
        damage_interval=np.where(has_damage, np.maximum(table["damageinterval"], 1), DAMAGE_INTERVAL)
        if is_timed
        else None,
        leakiness=has_damage * table["leakiness"] / 256 if is_timed else None,
    )
    return sectors, [
        *count_note((floor > ceiling).sum(), "sector{s} with the floor above the ceiling"),
        # Editors offer 256 for full brightness, so that is not a fault.
        *count_note(((light < 0) | (light > 256)).sum(), "sector{s} with light outside 0 to 255"),
    ]


def _resolve_lines(
    place: str, tables: MapTables
) -> tuple[Bool[np.ndarray, " stored"], Float[np.ndarray, "lines 2 2"], Int[np.ndarray, "lines 2"], list[str]]:
    """Looks up each line's vertices and sides, drops the lines that are unusable, and flips those with only a back.

    Returns:
        Which of the stored lines are kept, their ends, their front and back sides (-1 for none), and notes on repairs.
    """
    for table, label in ((tables.lines, "lines"), (tables.vertices, "vertices"), (tables.sectors, "sectors")):
        if not table.rows:
            raise JaxworldValueError(f"{place}: the map has no {label}.")
    vertices = tables.lines.stack("v1", "v2")
    has_vertices = _is_valid_index(vertices[:, 0], tables.vertices) & _is_valid_index(vertices[:, 1], tables.vertices)
    # A line without both vertices gets vertex 0 twice, and so has no length.
    ends = tables.vertices.stack("x", "y")[np.where(has_vertices[:, None], vertices, 0)]
    has_length = (ends[:, 0] != ends[:, 1]).any(axis=1)

    stored_sides = tables.lines.stack("sidefront", "sideback")
    valid_sides = np.flatnonzero(_is_valid_index(tables.sides["sector"], tables.sectors))
    sides = np.where(np.isin(stored_sides, valid_sides), stored_sides, -1)
    has_side = (sides >= 0).any(axis=1)

    kept = has_length & has_side
    only_back = kept & (sides[:, 0] < 0)
    repairs = [
        *count_note((~has_vertices).sum(), "line{s} with a vertex that does not exist"),
        *count_note((has_vertices & ~has_length).sum(), "line{s} of zero length"),
        *count_note(((stored_sides >= 0) & (sides < 0)).sum(), "reference{s} to a side or sector that does not exist"),
        *count_note((has_length & ~has_side).sum(), "line{s} without sides"),
        *count_note(only_back.sum(), "line{s} with only a back side"),
    ]
    if not kept.any():
        raise JaxworldValueError(f"{place}: none of the map's lines is usable: {', '.join(repairs)}.")
    ends[only_back] = ends[only_back, ::-1]
    sides[only_back] = sides[only_back, ::-1]
    return kept, ends[kept], sides[kept], repairs


def _build_lines(
    tables: MapTables,
    kept: Bool[np.ndarray, " stored"],
    ends: Float[np.ndarray, "lines 2 2"],
    sides: Int[np.ndarray, "lines 2"],
    sectors: Sectors,
    contrast: int,
) -> Lines:
    """Gathers the textures, light and blocking flags of the lines that `_resolve_lines` kept."""
    sidedefs = tables.sides
    has_side = sides >= 0
    sector = np.where(has_side, sidedefs["sector"][sides], NO_SECTOR)
    stops = np.bitwise_or.reduce([tables.lines[key][kept] * bits for key, bits in _STOPS_BY_FLAG.items()])
    texture = _texture_names(sidedefs.stack("texturetop", "texturemiddle", "texturebottom"))[sides]
    offset = (sidedefs.stack("offsetx", "offsety")[:, None] + _stack_by_wall_part(sidedefs, "offset"))[sides]
    scale = _stack_by_wall_part(sidedefs, "scale")[sides]

    # A side's light is relative to its sector's.
    is_constant = ends[:, 0] == ends[:, 1]  # in x, and in y
    shading = contrast * (is_constant[:, :1].astype(float) - is_constant[:, 1:])
    light = sidedefs["light"][sides] - np.where(sidedefs["lightabsolute"][sides], sectors.light[sector], 0)
    light += np.where(sidedefs["nofakecontrast"][sides], 0, shading)
    return Lines(
        ends=ends,
        sector=sector,
        stops=np.where(has_side[:, 1], stops, STOPS_ALL),
        muffles=tables.lines["blocksound"][kept],
        texture=np.where(has_side[..., None], texture, ""),
        offset=np.where(has_side[..., None, None], offset, 0),
        scale=np.where(has_side[..., None, None] & (scale != 0), scale, 1),
        light=np.where(has_side, light, 0),
        upper_from_top=tables.lines["dontpegtop"][kept],
        lower_from_bottom=tables.lines["dontpegbottom"][kept],
        id=_line_ids(tables)[kept],
    )


def _line_ids(tables: MapTables) -> Int[np.ndarray, " stored"]:
    """Returns each line's id, or 0. Hexen's format has no field for it, and gives it by a special."""
    lines = tables.lines
    if tables.format == "hexen":
        return np.where(lines["special"] == _LINE_SET_IDENTIFICATION, lines["arg0"] + 256 * lines["arg4"], 0)
    return np.maximum(lines["id"], 0)


def _build_things(table: MapTable) -> Things:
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


def _is_valid_index(index: Int[np.ndarray, "*shape"], table: MapTable) -> Bool[np.ndarray, "*shape"]:
    return (index >= 0) & (index < table.rows)


def _stack_by_wall_part(sides: MapTable, key: str) -> Float[np.ndarray, "sides 3 2"]:
    """Returns the x and y of "offset" or "scale" for the upper, middle and lower part of each side."""
    return np.stack([sides.stack(f"{key}x_{part}", f"{key}y_{part}") for part in WALL_PARTS], axis=1)


def _texture_names(stored: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    """Replaces "-", which a map stores for no texture, with the empty string."""
    return np.where(stored == "-", "", stored)
