"""A text grid's specials. Each patch of touching cells that has one, or is moved by one, is a sector of its own."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int
from scipy.ndimage import label

from jaxworld.errors import match_name
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.worlds.level import Spot, Trigger, Wiring, causes_of
from jaxworld.worlds.library import all_specials
from jaxworld.worlds.spec import CellSpec, Source, SpecialSpec


class Patches:
    """`cells` index into `specs`, whose first are the legend's."""

    def __init__(self, source: Source, cells: Int[np.ndarray, "rows columns"], legend: Mapping[str, CellSpec]) -> None:
        self._size, self.cells, self.specs = source.spec.terrain.cell, cells.copy(), list(legend.values())
        self._specials: dict[int, SpecialSpec] = {}
        known = all_specials(source) if any(cell.special for cell in legend.values()) else {}
        tags = [
            _tag(cell.tag)
            for number, cell in enumerate(self.specs)
            if cell.tag is not None and not cell.solid and number in cells
        ]
        aimed_at = {_tag(cell.target) for cell in legend.values()} - {""}
        for number, (symbol, cell) in enumerate(legend.items()):
            special = _special(source, symbol, cell, known, tags)
            if special and special.moves == "ceiling" and special.direction == "up" and cell.target is None:
                shut = "ceiling" not in source.spec.terrain.legend[symbol].model_fields_set
                cell = cell.model_copy(update={"ceiling": cell.floor}) if shut else cell
            patches, count = label(cells == number) if special or _tag(cell.tag) in aimed_at else (cells, 0)
            for patch in range(1, count + 1):
                self.cells[patches == patch] = len(self.specs)
                self._specials |= {len(self.specs): special} if special else {}
                self.specs.append(cell)
        self.moved = {
            target for sector, special in self._specials.items() if special.moves for target in self._targets(sector)
        }

    def _targets(self, sector: int) -> tuple[int, ...]:
        if (tag := _tag(self.specs[sector].target)) == "":
            return (sector,)
        return tuple(
            at for at in np.unique(self.cells).tolist() if _tag(self.specs[at].tag) == tag and not self.specs[at].solid
        )

    def wiring(self, layout: Layout, marks: Mapping[str, list[Spot]]) -> Wiring:
        # The cells on the two sides of each line.
        ends, padded = layout.lines.ends, np.pad(self.cells[::-1], 1, constant_values=NO_SECTOR)
        along = np.sign(ends[:, 1] - ends[:, 0]) / 2
        beside = [
            (ends[:, 0] / self._size + along + sign * along[:, ::-1] * (1, -1) + 1).astype(int) for sign in (1, -1)
        ]
        right, left = (padded[at[:, 1], at[:, 0]] for at in beside)

        wiring = Wiring()
        for sector, special in self._specials.items():
            cell, lines = (
                self.specs[sector],
                np.flatnonzero((left == sector) | ((right == sector) & (layout.lines.sector[:, 1] >= 0))),
            )
            outside = np.where(left == sector, right, left)[lines].tolist()
            trigger = Trigger(
                special,
                lines=tuple((line, bool(right[line] == sector)) for line in lines.tolist()),
                causes=causes_of(special),
                targets=() if special.teleport and not special.moves else self._targets(sector),
                front=outside[0] if outside else NO_SECTOR,
                destinations=tuple(marks[_tag(cell.target)]) if special.teleport else (),
                entered=sector if special.on == "enter" else NO_SECTOR,
                tag=_tag(cell.tag),
            )
            wiring.triggers.append(trigger)
        for sector in np.unique(self.cells).tolist():
            if (cell := self.specs[sector]).light_pattern != "steady" and not cell.solid:
                wiring.lights[sector] = cell.light_pattern
            wiring.scroll.update(
                dict.fromkeys(np.flatnonzero(left == sector).tolist() if cell.scroll else (), cell.scroll)
            )
        return wiring


def _tag(tag: str | int | None) -> str:
    return "" if tag is None else str(tag).casefold()


def _special(
    source: Source, symbol: str, cell: CellSpec, known: Mapping[str, SpecialSpec], tags: list[str]
) -> SpecialSpec | None:
    key = ("terrain", "legend", symbol)
    if cell.special is None:
        if cell.target is not None:
            source.refuse((*key, "target"), f"{symbol!r} has a `target` but no `special` to act on it")
        return None
    special = known[match_name(cell.special, known, "special", source.where((*key, "special")))]
    if cell.target is not None:
        match_name(_tag(cell.target), tags, "tag of open cells", source.where((*key, "target")))
    elif special.teleport or (special.moves and cell.solid):
        source.refuse(
            key, f"{symbol!r} needs a `target`: the tag of the cells that {cell.special!r} acts on or goes to"
        )
    if cell.solid and special.on in ("walk", "enter"):
        source.refuse(key, f"{symbol!r} is solid, so nobody can {special.on} it to set {cell.special!r} off")
    return special
