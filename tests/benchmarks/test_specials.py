"""Every kind of line special, in each numbering, against ViZDoom."""

import numpy as np
import pytest

from jaxworld.vizdoom.env import Pose
from measures.frames import view_pairs
from measures.maps import load_maps
from measures.specials import compare_specials
from tests import wadkit
from tests.wadkit import Room, Thing, box

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

USE = {"playeruse": True}
WALK = {"playercross": True}
# A line's fields, and the floor and ceiling of the sector that it acts on.
DOOM = {
    "door": ({"special": 63}, 0, 0),
    "fast door": ({"special": 105}, 0, 0),
    "closing door": ({"special": 3}, 0, 96),
    "locked door": ({"special": 133}, 0, 0),
    "lift": ({"special": 62}, 70, 160),
    "fast lift": ({"special": 120}, 64, 160),
    "floor to lowest": ({"special": 23}, 72, 160),
    "fast floor down": ({"special": 36}, 96, 160),
    "floor up to next": ({"special": 18}, 0, 160),
    "slow floor": ({"special": 20}, 0, 160),
    "floor to ceiling": ({"special": 5}, 0, 160),
    "ceiling to highest": ({"special": 40}, 0, 64),
    "crusher": ({"special": 25}, 0, 96),
    "fast crusher": ({"special": 77}, 0, 96),
    "stairs": ({"special": 7}, 0, 160),
    "teleport": ({"special": 97}, 0, 160),
}
HEXEN = {
    "door": ({"special": 12, "arg1": 32, "arg2": 70, **USE}, 0, 0),
    "door that stays open": ({"special": 11, "arg1": 16, **WALK}, 0, 0),
    "lift": ({"special": 62, "arg1": 16, "arg2": 35, **USE}, 70, 160),
    "lift with a lip": ({"special": 206, "arg1": 64, "arg2": 105, "arg3": 4, **WALK}, 70, 160),
    "floor by": ({"special": 23, "arg1": 8, "arg2": 40, **USE}, 0, 160),
    "ceiling by": ({"special": 40, "arg1": 12, "arg2": 50, **USE}, 0, 160),
    "teleport": ({"special": 70, **WALK}, 0, 160),
}


def write_specials_map(path, cases, format):
    """For each case: a hall, the line, a second hall, then the sector that moves between two others."""
    rooms = []
    things = [Thing(32, 64)]
    triggers = []
    for index, (fields, floor, ceiling) in enumerate(cases.values()):
        y = 256 * index
        tag = index + 1
        heights = [(0, 128), (0, 128), (-16, 128), (floor, ceiling), (40, 144)]
        rooms += [
            Room(box(128 * at, y, 128 * at + 128, y + 128), *span, fields={"id": tag * (at == 3)})
            for at, span in enumerate(heights)
        ]
        things.append(Thing(448, y + 64, type=14, angle=90, fields={"id": tag}))
        triggers.append((y, fields | {"id" if format == "doom" else "arg0": tag}))
    drawing = wadkit.draw(rooms, things)
    lines = [drawing.line((128, y), (128, y + 128)) for y, _ in triggers]
    for line, (_, fields) in zip(lines, triggers, strict=True):
        line.update(fields)
    wadkit.write_map(path, drawing, format=format)
    return [drawing.lines.index(line) for line in lines]


@pytest.mark.parametrize(("cases", "format"), [(DOOM, "doom"), (HEXEN, "hexen"), (HEXEN, "udmf")])
def test_specials_move_when_and_as_far_as_in_vizdoom(tmp_path, cases, format):
    lines = write_specials_map(tmp_path / "specials.wad", cases, format)
    (loaded,) = load_maps(tmp_path / "specials.wad")
    trials = dict(zip(cases, compare_specials(loaded, lines, 320), strict=True))
    lags = {name: trial.lag for name, trial in trials.items()}
    assert lags.pop("locked door", None) is None
    assert {
        name: (trials[name].ours.event_ticks(), trials[name].reference.event_ticks())
        for name, lag in lags.items()
        if lag is None or lag > 1
    } == {}
    assert max(trial.height_error for trial in trials.values()) < 0.01


def test_lights_and_scrolling_keep_vizdooms_time(tmp_path):
    """Side by side: a glow, a quick beat, a slow beat, a plain room, and a wall that scrolls."""
    looks = [{"fields": {"special": number}} for number in (8, 13, 12)] + [{}, {}]
    rooms = [Room(box(128, 64 * at, 256, 64 * at + 64), light=208, **look) for at, look in enumerate(looks)]
    drawing = wadkit.draw([Room(box(-64, 0, 128, 320), light=112), *rooms], [Thing(0, 160)])
    drawing.line((256, 256), (256, 320))["special"] = 48
    (loaded,) = load_maps(wadkit.write_map(tmp_path / "lights.wad", drawing, format="doom"))
    pairs = list(view_pairs(loaded, [Pose(0, 160, 0)] * 30))
    ours, theirs = (np.array([pair[side].rgb[45:75] for pair in pairs]) for side in (1, 2))
    for first in (120, 100, 72, 34):
        columns = slice(first, first + 10)
        changed, ours_changed = ((view[:, :, columns] != view[:1, :, columns]).any(axis=-1) for view in (theirs, ours))
        assert changed.mean() > 0.03 and np.mean(changed != ours_changed) < changed.mean() / 2, first
        assert (ours[:, :, columns] == theirs[:, :, columns]).all(axis=-1).mean() > 0.85, first
