"""Wires up the specials of a text grid: its doors, lifts, switches and teleporters, and its light effects."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Int
from scipy.ndimage import label

from jaxworld.errors import match_name
from jaxworld.stages.rules.sector_calls import MOVES
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.worlds.level import LevelSpecials, Spot, Trigger, trigger_causes
from jaxworld.worlds.sector_rules import SectorCall
from jaxworld.worlds.spec import CellSpec, Source, SpecialSpec


class GridSectors:
    """Divides a text grid into sectors.

    All cells of a symbol usually form one sector. If the symbol has a special or is the target of one, each connected
    region of its cells is a sector of its own, so that two doors open separately. Otherwise, if a rule may change each
    of its cells differently, each cell is a sector.

    Attributes:
        cells: The sector of each cell.
        specs: The settings of each sector. The first are those of the legend's symbols, in order.
        moving: The sectors that some special or rule moves.
        tag_numbers: For each tag, the integer tags that stand for it in the layout.
    """

    def __init__(
        self,
        source: Source,
        symbols: Int[np.ndarray, "rows columns"],
        legend: Mapping[str, CellSpec],
        known_specials: Mapping[str, SpecialSpec],
        calls: Sequence[SectorCall],
        tag_numbers: dict[str, list[int]],
    ) -> None:
        """Divides a grid.

        Args:
            source: The world file.
            symbols: The position in `legend` of each cell's symbol.
            legend: The settings of each symbol.
            known_specials: All that the world can name.
            calls: What the rules do to sectors.
            tag_numbers: Those of the world's earlier grids. It is extended, so that a number means one tag in all.
        """
        self.cells = symbols.copy()
        self.specs = list(legend.values())
        self._cell_size = source.spec.terrain.cell
        self._specials: dict[int, SpecialSpec] = {}  # by sector

        open_tags = [
            normalise_tag(cell.tag)
            for index, cell in enumerate(legend.values())
            if cell.tag is not None and not cell.solid and index in symbols
        ]
        targeted_tags = {normalise_tag(cell.target) for cell in legend.values()} - {""}
        varying_tags = {tag for call in calls if call.varies for tag in call.tags}
        for index, (symbol, cell) in enumerate(legend.items()):
            special = resolve_special(source, symbol, cell, known_specials, open_tags)
            if special is None and normalise_tag(cell.tag) not in targeted_tags:
                if normalise_tag(cell.tag) in varying_tags:
                    count = np.count_nonzero(symbols == index)
                    self.cells[symbols == index] = len(self.specs) + np.arange(count)
                    self.specs += [cell] * count
                continue
            cell = close_door(source, symbol, cell, special)
            regions, region_count = label(symbols == index)
            for region in range(1, region_count + 1):
                sector = len(self.specs)
                self.specs.append(cell)
                self.cells[regions == region] = sector
                if special:
                    self._specials[sector] = special

        self.moving: set[int] = set()
        for sector, special in self._specials.items():
            if special.moves:
                self.moving.update(self._find_targets(sector))

        self._tags = np.zeros(len(self.specs), int)  # by sector
        self.tag_numbers = tag_numbers
        self._number_tags(varying_tags)
        moving_tags = {tag for call in calls if call.name in MOVES for tag in call.tags}
        for sector, cell in enumerate(self.specs):
            if normalise_tag(cell.tag) in moving_tags:
                self.moving.add(sector)

    def _number_tags(self, varying_tags: Collection[str]) -> None:
        """Gives a number to each tag in use. One that varies gets a number for each of its sectors."""
        count = sum(map(len, self.tag_numbers.values()))
        sectors_so_far: Counter[str] = Counter()
        for sector in np.unique(self.cells).tolist():
            if tag := normalise_tag(self.specs[sector].tag):
                numbers = self.tag_numbers.setdefault(tag, [])
                position = sectors_so_far[tag] if tag in varying_tags else 0
                sectors_so_far[tag] += 1
                if position == len(numbers):
                    count += 1
                    numbers.append(count)
                self._tags[sector] = numbers[position]

    def with_tags(self, layout: Layout) -> Layout:
        """Returns the layout that was built from `cells`, with the tags of open cells and of solid cells' faces."""
        is_solid = np.array([cell.solid for cell in self.specs])
        _, behind = self._sectors_beside_lines(layout)
        line_ids = np.where(behind == NO_SECTOR, 0, (self._tags * is_solid)[behind])
        return dataclasses.replace(
            layout,
            lines=dataclasses.replace(layout.lines, id=line_ids),
            sectors=dataclasses.replace(layout.sectors, tag=self._tags * ~is_solid),
        )

    def build_wiring(self, layout: Layout, marks: Mapping[str, list[Spot]]) -> LevelSpecials:
        """Returns the grid's triggers, light effects and scrolling walls.

        Args:
            layout: The layout that was built from `cells`.
            marks: The centres of the cells with each tag, to which teleporters lead.
        """
        right, left = self._sectors_beside_lines(layout)
        is_two_sided = layout.lines.sector[:, 1] >= 0
        wiring = LevelSpecials()
        for sector, special in self._specials.items():
            cell = self.specs[sector]
            lines = np.flatnonzero((left == sector) | ((right == sector) & is_two_sided))
            neighbours = np.where(left == sector, right, left)[lines].tolist()
            trigger = Trigger(
                special,
                lines=tuple((line, bool(right[line] == sector)) for line in lines.tolist()),
                causes=trigger_causes(special),
                targets=() if special.teleport and not special.moves else self._find_targets(sector),
                front=neighbours[0] if neighbours else NO_SECTOR,
                destinations=tuple(marks[normalise_tag(cell.target)]) if special.teleport else (),
                entered=sector if special.on == "enter" else NO_SECTOR,
                tag=normalise_tag(cell.tag),
            )
            wiring.triggers.append(trigger)

        for sector in np.unique(self.cells).tolist():
            cell = self.specs[sector]
            if cell.light_pattern != "steady" and not cell.solid:
                wiring.lights[sector] = cell.light_pattern
            if cell.scroll:
                for line in np.flatnonzero(left == sector).tolist():
                    wiring.scroll[line] = cell.scroll
        return wiring

    def _find_targets(self, sector: int) -> tuple[int, ...]:
        """Returns the sectors that a sector's special acts on: the open ones with its `target` tag, or else itself."""
        tag = normalise_tag(self.specs[sector].target)
        if not tag:
            return (sector,)
        open_sectors = [other for other in np.unique(self.cells).tolist() if not self.specs[other].solid]
        return tuple(other for other in open_sectors if normalise_tag(self.specs[other].tag) == tag)

    def _sectors_beside_lines(self, layout: Layout) -> tuple[Int[np.ndarray, " lines"], Int[np.ndarray, " lines"]]:
        """Returns the sectors to the right and to the left of each line. Unlike the layout's, they may be solid."""
        ends = layout.lines.ends
        padded = np.pad(self.cells[::-1], 1, constant_values=NO_SECTOR)
        half_step = np.sign(ends[:, 1] - ends[:, 0]) / 2
        to_right = half_step[:, ::-1] * (1, -1)
        on_line = ends[:, 0] / self._cell_size + half_step  # the middle of its first cell's side
        right_x, right_y = (on_line + to_right + 1).astype(int).T
        left_x, left_y = (on_line - to_right + 1).astype(int).T
        return padded[right_y, right_x], padded[left_y, left_x]


def close_door(source: Source, symbol: str, cell: CellSpec, special: SpecialSpec | None) -> CellSpec:
    """Returns a cell as it is at the start. A door is closed, unless the file sets its ceiling."""
    is_door = special and special.moves == "ceiling" and special.direction == "up" and cell.target is None
    if is_door and "ceiling" not in source.spec.terrain.legend[symbol].model_fields_set:
        return cell.model_copy(update={"ceiling": cell.floor})
    return cell


def normalise_tag(tag: str | int | None) -> str:
    """Returns a tag as rules name it, or "" for none."""
    return "" if tag is None else str(tag).casefold()


def resolve_special(
    source: Source, symbol: str, cell: CellSpec, known_specials: Mapping[str, SpecialSpec], open_tags: list[str]
) -> SpecialSpec | None:
    """Returns the special of a symbol in the legend, if it has one, and checks that its target suits it."""
    key = ("terrain", "legend", symbol)
    if cell.special is None:
        if cell.target is not None:
            source.fail((*key, "target"), f"{symbol!r} has a `target` but no `special` to act on it")
        return None
    special = known_specials[match_name(cell.special, known_specials, "special", source.where((*key, "special")))]
    if cell.target is not None:
        match_name(normalise_tag(cell.target), open_tags, "tag of open cells", source.where((*key, "target")))
    elif special.teleport or (special.moves and cell.solid):
        source.fail(key, f"{symbol!r} needs a `target`: the tag of the cells that {cell.special!r} acts on or goes to")
    if cell.solid and special.on in ("walk", "enter"):
        source.fail(key, f"{symbol!r} is solid, so nobody can {special.on} it to set {cell.special!r} off")
    return special
