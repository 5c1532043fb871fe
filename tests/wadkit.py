"""Writes WADs from plain Python data, in Doom, Hexen or UDMF format.

    rooms = [Room(box(0, 0, 256, 256)), Room(box(256, 64, 512, 192), floor=16, light=128)]
    path = write_map(tmp_path / "two.wad", rooms, [Thing(64, 128), Thing(400, 128, type=2035)], format="hexen")

A room's edge is a wall unless another room shares it, in whole or in part. For odd maps, edit what `draw` returns:
lists of dicts with UDMF's field names, whatever the format they are then written in.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

FORMATS = ("doom", "hexen", "udmf")
EMPTY_BEHAVIOR = b"ACS\0" + struct.pack("<3I", 8, 0, 0)

Point = tuple[float, float]
Fields = dict[str, Any]
Lumps = list[tuple[str, bytes]]


@dataclass
class Room:
    """One sector, and the textures of its walls."""

    outline: Sequence[Point]  # in either direction
    floor: float = 0
    ceiling: float = 128
    light: int = 192
    wall: str = "STARTAN2"
    floor_texture: str = "FLOOR4_8"
    ceiling_texture: str = "CEIL3_5"
    holes: Sequence[Sequence[Point]] = ()  # pillars, unless another room has the same outline
    fields: Fields = field(default_factory=dict)  # such as special and id


@dataclass
class Thing:
    """One thing of a map."""

    x: float
    y: float
    type: int = 1  # the first player's start
    angle: int = 0  # degrees
    fields: Fields = field(default_factory=dict)  # such as height, id, ambush and skill1


@dataclass
class Drawing:
    """A map's five tables, as lists of dicts with UDMF's field names."""

    vertices: list[Fields] = field(default_factory=list)
    lines: list[Fields] = field(default_factory=list)
    sides: list[Fields] = field(default_factory=list)
    sectors: list[Fields] = field(default_factory=list)
    things: list[Fields] = field(default_factory=list)

    def vertex(self, point: Point) -> int:
        """Returns the index of the vertex at a point, which is added if it is new."""
        fields = {"x": point[0], "y": point[1]}
        if fields not in self.vertices:
            self.vertices.append(fields)
        return self.vertices.index(fields)

    def add_line(self, start: Point, end: Point, front: Fields | None, back: Fields | None = None) -> Fields:
        """Adds a line whose sides have the given fields, such as {"sector": 0}. The front is on its right."""
        line: Fields = {"v1": self.vertex(start), "v2": self.vertex(end)}
        line["twosided" if front and back else "blocking"] = True
        for key, side in (("sidefront", front), ("sideback", back)):
            if side:
                line[key] = len(self.sides)
                self.sides.append(dict(side))
        self.lines.append(line)
        return line

    def line(self, start: Point, end: Point) -> Fields:
        """Returns the line between two points, whichever way it runs."""
        vertices = {self.vertex(start), self.vertex(end)}
        return next(line for line in self.lines if {line["v1"], line["v2"]} == vertices)

    def sides_of(self, start: Point, end: Point) -> list[Fields]:
        """Returns the sides of the line between two points."""
        line = self.line(start, end)
        return [self.sides[line[key]] for key in ("sidefront", "sideback") if key in line]


def box(left: float, bottom: float, right: float, top: float) -> list[Point]:
    """Returns the outline of a rectangle."""
    return [(left, bottom), (left, top), (right, top), (right, bottom)]


def draw(rooms: Sequence[Room], things: Iterable[Thing] = ()) -> Drawing:
    """Turns rooms and things into a map's tables."""
    drawing = Drawing()
    corners = {point for room in rooms for ring in (room.outline, *room.holes) for point in ring}
    room_by_edge: dict[tuple[Point, Point], int] = {}
    for index, room in enumerate(rooms):
        heights = {"heightfloor": room.floor, "heightceiling": room.ceiling}
        textures = {"texturefloor": room.floor_texture, "textureceiling": room.ceiling_texture}
        drawing.sectors.append({**heights, **textures, "lightlevel": room.light, **room.fields})
        for ring in (_clockwise(room.outline), *(_clockwise(hole)[::-1] for hole in room.holes)):
            for start, end in pairwise([*ring, ring[0]]):
                room_by_edge |= dict.fromkeys(pairwise(_points_along(start, end, corners)), index)

    def opening(index: int) -> Fields:
        return {"sector": index, "texturetop": rooms[index].wall, "texturebottom": rooms[index].wall}

    for (start, end), index in room_by_edge.items():
        neighbour = room_by_edge.get((end, start))
        if neighbour is None:
            drawing.add_line(start, end, {"sector": index, "texturemiddle": rooms[index].wall})
        elif (index, start) < (neighbour, end):
            drawing.add_line(start, end, opening(index), opening(neighbour))
    on_every_skill = dict.fromkeys(("skill1", "skill2", "skill3", "skill4", "skill5", "single", "coop", "dm"), True)
    for thing in things:
        drawing.things.append(
            {"x": thing.x, "y": thing.y, "type": thing.type, "angle": thing.angle, **on_every_skill, **thing.fields}
        )
    return drawing


def write_map(
    path: Path,
    rooms: Sequence[Room] | Drawing,
    things: Iterable[Thing] = (),
    *,
    format: str = "udmf",
    name: str = "MAP01",
    lumps: Iterable[tuple[str, bytes]] = (),
) -> Path:
    """Writes a WAD with one map, followed by any other `lumps`."""
    drawing = rooms if isinstance(rooms, Drawing) else draw(rooms, things)
    return write_wad(path, [*map_lumps(drawing, format, name), *lumps])


def write_wad(path: Path, lumps: Iterable[tuple[str, bytes]], kind: bytes = b"PWAD") -> Path:
    """Writes (name, data) lumps as a WAD."""
    body = bytearray()
    directory = bytearray()
    for name, data in lumps:
        directory += struct.pack("<ii8s", 12 + len(body), len(data), name.encode())
        body += data
    path.write_bytes(kind + struct.pack("<ii", len(directory) // 16, 12 + len(body)) + body + directory)
    return path


def map_lumps(drawing: Drawing, format: str = "udmf", name: str = "MAP01") -> Lumps:
    """Returns the lumps of one map. It has no nodes, which ViZDoom builds for itself."""
    if format == "udmf":
        return [(name, b""), ("TEXTMAP", textmap(drawing).encode()), ("ENDMAP", b"")]
    hexen = {"doom": False, "hexen": True}[format]
    side_keys = "offsetx offsety texturetop texturebottom texturemiddle sector"
    sector_keys = "heightfloor heightceiling texturefloor textureceiling lightlevel special id"
    return [
        (name, b""),
        ("THINGS", b"".join(_pack_thing(thing, hexen) for thing in drawing.things)),
        ("LINEDEFS", b"".join(_pack_line(line, hexen) for line in drawing.lines)),
        ("SIDEDEFS", b"".join(_pack("<2h8s8s8sH", side_keys, side) for side in drawing.sides)),
        ("VERTEXES", b"".join(_pack("<2h", "x y", vertex) for vertex in drawing.vertices)),
        *((empty, b"") for empty in ("SEGS", "SSECTORS", "NODES")),
        ("SECTORS", b"".join(_pack("<2h8s8s3h", sector_keys, sector) for sector in drawing.sectors)),
        *((empty, b"") for empty in ("REJECT", "BLOCKMAP")),
        *([("BEHAVIOR", EMPTY_BEHAVIOR)] if hexen else []),
    ]


def textmap(drawing: Drawing, namespace: str = "zdoom") -> str:
    """Returns a map as UDMF text."""

    def format_value(value: object) -> str:
        return f'"{value}"' if isinstance(value, str) else str(value).lower()

    tables = {
        "thing": drawing.things,
        "vertex": drawing.vertices,
        "linedef": drawing.lines,
        "sidedef": drawing.sides,
        "sector": drawing.sectors,
    }
    blocks = [
        f"{kind}\n{{\n" + "".join(f"{key} = {format_value(value)};\n" for key, value in fields.items()) + "}\n"
        for kind, table in tables.items()
        for fields in table
    ]
    return "".join([f'namespace = "{namespace}";\n', *blocks])


def in_namespace(marker: str, lumps: Iterable[tuple[str, bytes]]) -> Lumps:
    """Puts lumps in a namespace: "S" for sprites, "F" for flats, "P" for patches or "TX" for textures."""
    return [(f"{marker}_START", b""), *lumps, (f"{marker}_END", b"")]


def patch(indices: Any, origin: tuple[int, int] = (0, 0)) -> bytes:
    """Encodes a Doom patch up to 254 high, from rows of palette indices; a negative index is transparent."""
    pixels = np.asarray(indices)
    height, width = pixels.shape
    starts = []
    body = b""
    for column in pixels.T:
        starts.append(8 + 4 * width + len(body))
        for top, bottom in np.flatnonzero(np.diff(column >= 0, prepend=False, append=False)).reshape(-1, 2):
            body += bytes([top, bottom - top, 0, *column[top:bottom], 0])
        body += b"\xff"
    return struct.pack(f"<4h{width}I", width, height, *origin, *starts) + body


def texture_lumps(
    textures: Mapping[str, tuple[int, int, Sequence[tuple[str, int, int]]]], scale: tuple[int, int] = (0, 0)
) -> Lumps:
    """Encodes PNAMES and TEXTURE1, from {name: (width, height, [(patch, left, top), ...])}."""
    names = sorted({name for _, _, patches in textures.values() for name, _, _ in patches})
    starts = []
    body = b""
    for name, (width, height, patches) in textures.items():
        starts.append(4 + 4 * len(textures) + len(body))
        body += struct.pack("<8s2x2B2h4xh", name.encode(), *scale, width, height, len(patches))
        body += b"".join(struct.pack("<3h4x", left, top, names.index(name)) for name, left, top in patches)
    return [
        ("PNAMES", struct.pack("<I" + "8s" * len(names), len(names), *(name.encode() for name in names))),
        ("TEXTURE1", struct.pack(f"<I{len(starts)}I", len(starts), *starts) + body),
    ]


def _clockwise(ring: Sequence[Point]) -> list[Point]:
    area = sum(start[0] * end[1] - start[1] * end[0] for start, end in pairwise([*ring, ring[0]]))
    return list(ring) if area < 0 else list(ring)[::-1]


def _points_along(start: Point, end: Point, corners: set[Point]) -> list[Point]:
    """Returns the corners that lie on an edge, in order from its start."""
    x, y = start
    dx = end[0] - x
    dy = end[1] - y
    low, high = sorted((start, end))
    on_edge = (point for point in corners if low <= point <= high and (point[0] - x) * dy == (point[1] - y) * dx)
    return sorted(on_edge, reverse=start > end)


def _pack(layout: str, keys: str, fields: Fields) -> bytes:
    values = (
        fields.get(key, "-").encode() if key.startswith("texture") else int(fields.get(key, 0)) for key in keys.split()
    )
    return struct.pack(layout, *values)


def _flags(fields: Fields, **bits: int) -> int:
    return sum(bit for key, bit in bits.items() if fields.get(key))


def _pack_line(line: Fields, hexen: bool) -> bytes:
    flags = _flags(line, blocking=1, blockmonsters=2, twosided=4, dontpegtop=8, dontpegbottom=16)
    line = {"sidefront": 0xFFFF, "sideback": 0xFFFF, **line}
    if hexen:
        flags |= _flags(line, repeatspecial=0x200, playeruse=0x400, blockplayers=0x4000, blockeverything=0x8000)
        flags |= _flags(line, monstercross=0x800, impact=0xC00)
        keys = "v1 v2 flags special arg0 arg1 arg2 arg3 arg4 sidefront sideback"
        return _pack("<3H6B2H", keys, {**line, "flags": flags})
    return _pack("<7H", "v1 v2 flags special id sidefront sideback", {**line, "flags": flags})


def _pack_thing(thing: Fields, hexen: bool) -> bytes:
    flags = _flags(thing, skill2=1, skill3=2, skill4=4, ambush=8)
    if hexen:
        every_class = 0xE0
        flags |= every_class | _flags(thing, single=0x100, coop=0x200, dm=0x400)
        return _pack("<5h2H6x", "id x y height angle type flags", {**thing, "flags": flags})
    return _pack("<3h2H", "x y angle type flags", {**thing, "flags": flags | (0 if thing.get("single") else 16)})
