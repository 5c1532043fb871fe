"""Maps that both simulators can play."""

import pytest

from measures.maps import load_maps
from tests.wadkit import FORMATS, Room, Thing, box, draw, map_lumps, write_wad


@pytest.fixture(scope="session")
def freedoom():
    pytest.importorskip("vizdoom")
    return load_maps("freedoom2", ["MAP02", "MAP07", "MAP21"])


@pytest.fixture(scope="session")
def obstacle_courses(tmp_path_factory):
    """One map in each format: a yard, steps to a pit in the east, a crawlway and a low room in the west, a grate."""
    pytest.importorskip("vizdoom")
    sky = {"ceiling": 256, "ceiling_texture": "F_SKY1"}
    rooms = [
        Room([(0, 0), (0, 1024), (1024, 1024), (1024, 0), (500, -190)], **sky),
        Room(box(1024, 0, 1088, 1024), floor=16, wall="BROWN96", **sky),
        Room(box(1088, 0, 1152, 1024), floor=40, light=255, **sky),
        Room(box(1152, 0, 2048, 1024), floor=-100, light=128, floor_texture="FLAT1", **sky),
        Room(box(-256, 0, 0, 512), ceiling=40),
        Room(box(-256, 512, 0, 1024), ceiling=70, light=144),
        Room(box(256, 1024, 768, 1280), floor=20, ceiling=150),
    ]
    drawing = draw(rooms, [Thing(500, 500), Thing(500, 900, type=2035), Thing(700, 900, type=2028)])
    drawing.line((0, 0), (0, 512)).update(dontpegtop=True)
    drawing.line((0, 1024), (256, 1024)).update(dontpegbottom=True)
    drawing.line((256, 1024), (768, 1024)).update(dontpegbottom=True, blocking=True)
    for side in drawing.sides_of((256, 1024), (768, 1024)):
        side.update(texturemiddle="MIDGRATE", offsetx=21, offsety=-9)
    lumps = [lump for number, format in enumerate(FORMATS) for lump in map_lumps(drawing, format, f"MAP0{number + 1}")]
    return dict(zip(FORMATS, load_maps(write_wad(tmp_path_factory.mktemp("wads") / "c.wad", lumps)), strict=True))
