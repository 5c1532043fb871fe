"""Animation clips: their cues, their notation in world files, and their packing into tables with a row per tick.

In "TROO EF:8:face G*:6:attack", TROO names a sprite. Its frames E and F last 8 ticks each and begin with the cue
`face`. Frame G is drawn at full brightness, lasts 6 ticks and begins with the cue `attack`.
"""

import enum
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxworld.core.kinds import Clips
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.ops.trees import from_numpy

MAX_CLIP_TICKS = 4096
SHAPE_FRAME = "-"  # the frame that shows a kind's own shape instead of a sprite
_FRAMES_PATTERN = re.compile(r"(?P<frames>[A-Za-z\[\]\\-]+)(?P<bright>\*?):(?P<ticks>\d{1,6})(?::(?P<cue>\w+))?")


class Cue(enum.IntEnum):
    """What an entity or a weapon does at one tick of its clip, like an action function in Doom's state table."""

    NONE = 0
    LOOK = 1  # look for a player to hunt
    STRIDE = 2  # attack if possible, or else take a step
    FACE = 3  # turn to the target
    ATTACK = 4
    AGAIN = 5  # refire: go on attacking if there is still a reason to
    END = 6


_CUES_BY_NAME = {"face": Cue.FACE, "attack": Cue.ATTACK, "again": Cue.AGAIN, "pause": Cue.NONE}


class Row(NamedTuple):
    """One tick of a clip."""

    sprite: str  # "" for the kind's own shape
    frame: str
    bright: bool
    cue: Cue  # what happens as the tick begins


class Clip(NamedTuple):
    """A parsed clip."""

    rows: list[Row]
    loop: int  # how many of the last rows repeat

    @property
    def first_attack(self) -> int:
        """The first row with an attack cue, or -1."""
        return next((index for index, row in enumerate(self.rows) if row.cue == Cue.ATTACK), -1)

    def count_cues(self, cue: Cue) -> int:
        """Returns how many rows have a cue."""
        return sum(row.cue == cue for row in self.rows)

    def reverse(self) -> "Clip":
        """Returns the same frames in reverse order, without their cues."""
        return _one_shot_clip([row._replace(cue=Cue.NONE) for row in self.rows[::-1]])


def parse_clip(text: str, where: str, default_cue: Cue = Cue.NONE, loops: bool = False, fast: bool = False) -> Clip:
    """Parses a clip. One that does not loop ends with an extra row whose cue is `Cue.END`.

    Args:
        text: The clip as a world file gives it. A "|" marks where a loop begins.
        where: Its place in the file, for error messages.
        default_cue: The cue of frames that name none.
        loops: Whether the whole clip loops if it has no "|".
        fast: Whether every frame lasts half as long, rounded up.
    """
    rows: list[Row] = []
    sprite = ""
    loop_start = 0 if loops else None
    for word in text.split():
        if word == "|":
            loop_start = len(rows)
        elif match := _FRAMES_PATTERN.fullmatch(word):
            rows += _parse_frames(match, sprite, where, default_cue, fast, max_rows=MAX_CLIP_TICKS - len(rows))
        elif len(word) == 4 and word.isalnum():
            sprite = word.upper()
        else:
            raise JaxworldValueError(
                f"{where}: {word!r} is neither a sprite, as in TROO, nor frames, as in AB:10 or G*:6:attack"
            )
    if len(rows) <= (loop_start or 0):
        raise JaxworldValueError(
            f'{where}: this clip needs at least one frame at its end, as in "TROO AB:10" or "-:10"'
        )
    if loop_start is None:
        return _one_shot_clip(rows)
    return Clip(rows, len(rows) - loop_start)


def _parse_frames(
    match: re.Match[str], sprite: str, where: str, default_cue: Cue, fast: bool, max_rows: int
) -> list[Row]:
    """Returns the rows of one word, such as "EF:8:face"."""
    cue = _CUES_BY_NAME[match_name(match["cue"], _CUES_BY_NAME, "cue", where)] if match["cue"] else default_cue
    ticks = int(match["ticks"])
    if fast:
        ticks = math.ceil(ticks / 2)
    if not 0 < len(match["frames"]) * ticks <= max_rows:
        raise JaxworldValueError(f"{where}: a frame lasts at least 1 tick, and a clip at most {MAX_CLIP_TICKS}")

    rows = []
    for frame in match["frames"].upper():
        if not sprite and frame != SHAPE_FRAME:
            raise JaxworldValueError(
                f"{where}: {match[0]!r} needs a sprite's name before it, or {SHAPE_FRAME!r} as its frame"
            )
        first_row = Row("" if frame == SHAPE_FRAME else sprite, frame, bool(match["bright"]), cue)
        rows.append(first_row)
        rows += [first_row._replace(cue=Cue.NONE)] * (ticks - 1)
    return rows


def _one_shot_clip(rows: list[Row]) -> Clip:
    return Clip([*rows, rows[-1]._replace(cue=Cue.END)], loop=1)


def pack_clips(clips: Sequence[Clip]) -> tuple[Clips, list[Row]]:
    """Concatenates clips. Returns the table that locates each clip, and all their rows."""
    length = np.array([len(clip.rows) for clip in clips])
    table = from_numpy(Clips)(np.cumsum(length) - length, length, np.array([clip.loop for clip in clips]))
    return table, [row for clip in clips for row in clip.rows]
