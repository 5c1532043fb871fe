"""Clips as world files write them, such as "TROO EF:8:face G*:6:attack", and as tables with a row a tick."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxworld.core.kinds import Clips
from jaxworld.errors import JaxworldValueError, match_name
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.cues import Cue

MAX_CLIP_TICKS = 4096
OWN_SHAPE = "-"  # the frame that shows a kind's own shape
_WRITTEN_CUES = {"face": Cue.FACE, "attack": Cue.ATTACK, "again": Cue.AGAIN, "pause": Cue.NONE}
_FRAMES = re.compile(r"(?P<frames>[A-Za-z\[\]\\-]+)(?P<bright>\*?):(?P<ticks>\d{1,6})(?::(?P<cue>\w+))?")


class Row(NamedTuple):
    """One tick of a clip."""

    sprite: str  # "" for the kind's own shape
    frame: str
    bright: bool
    cue: Cue  # what happens as the tick begins


class Clip(NamedTuple):
    rows: list[Row]
    loop: int  # how many of the last rows repeat

    @property
    def first_attack(self) -> int:
        """Its row, or -1."""
        return next((number for number, row in enumerate(self.rows) if row.cue == Cue.ATTACK), -1)

    @property
    def attacks(self) -> int:
        return sum(row.cue == Cue.ATTACK for row in self.rows)

    def backwards(self) -> "Clip":
        rows = [row._replace(cue=Cue.NONE) for row in self.rows[::-1]]
        return Clip([*rows, rows[-1]._replace(cue=Cue.END)], 1)


def parse_clip(text: str, where: str, usual_cue: Cue = Cue.NONE, loops: bool = False, fast: bool = False) -> Clip:
    """A clip that does not loop ends on a row with Cue.END. A "|" marks where a loop begins."""
    rows: list[Row] = []
    sprite, loop_start = "", 0 if loops else None
    for word in text.split():
        if word == "|":
            loop_start = len(rows)
        elif found := _FRAMES.fullmatch(word):
            cue = _WRITTEN_CUES[match_name(found["cue"], _WRITTEN_CUES, "cue", where)] if found["cue"] else usual_cue
            ticks = -(-int(found["ticks"]) // 2) if fast else int(found["ticks"])
            if not 0 < len(found["frames"]) * ticks <= MAX_CLIP_TICKS - len(rows):
                raise JaxworldValueError(f"{where}: a frame lasts at least 1 tick, and a clip at most {MAX_CLIP_TICKS}")
            for frame in found["frames"].upper():
                if not sprite and frame != OWN_SHAPE:
                    raise JaxworldValueError(
                        f"{where}: {word!r} needs a sprite's name before it, or {OWN_SHAPE!r} as its frame"
                    )
                row = Row("" if frame == OWN_SHAPE else sprite, frame, bool(found["bright"]), cue)
                rows += [row, *[row._replace(cue=Cue.NONE)] * (ticks - 1)]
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
        return Clip([*rows, rows[-1]._replace(cue=Cue.END)], 1)
    return Clip(rows, len(rows) - loop_start)


def pack_clips(clips: Sequence[Clip]) -> tuple[Clips, list[Row]]:
    length = np.array([len(clip.rows) for clip in clips])
    table = from_numpy(Clips)(np.cumsum(length) - length, length, np.array([clip.loop for clip in clips]))
    return table, [row for clip in clips for row in clip.rows]
