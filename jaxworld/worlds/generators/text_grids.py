"""Builds the levels that a world draws as text grids, each with a mesh of its own or all as one stack."""

import dataclasses
import hashlib
import math
from collections.abc import Collection, Mapping
from typing import NoReturn

import numpy as np
from jaxtyping import Int
from scipy.ndimage import label

from jaxworld.config.tables import KeyPath
from jaxworld.core.levels import LevelNumbers
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, suggest_name
from jaxworld.terrain.sectors.layout import SKY
from jaxworld.worlds.art import textures
from jaxworld.worlds.contents import Contents, Spots
from jaxworld.worlds.generators.grid import CellStyle, cell_centre, grid_layout
from jaxworld.worlds.generators.grid_specials import GridSectors, close_door, normalise_tag, resolve_special
from jaxworld.worlds.generators.grid_stack import is_shareable, square_spots, summarise_stack
from jaxworld.worlds.level import GridStack, Level, Spot, Thing, Trigger, trigger_causes
from jaxworld.worlds.library import resolve_specials
from jaxworld.worlds.sector_rules import find_sector_calls
from jaxworld.worlds.spec import CellSpec, Source, SpecialSpec

MAX_GRID_SIDE = 256  # cells
_MAX_SHARED_SQUARES = 2**16 - 1  # in the largest grid of a stack, since the mesh numbers them with 16 bits
_DEFAULT_LEGEND = {"#": CellSpec(solid=True), ".": CellSpec(), "@": CellSpec(kind="player")}
_UNINHERITED_FIELDS = {"tag", "kind", "angle", "solid", "special", "target"}  # which other symbols do not take from "."
_WITHIN_LEVEL = np.pad(
    [[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0))
)  # a square's neighbours in a stack


class TextGrids:
    """The checked grids of `terrain.grid`, or those of them that `terrain.levels` picks.

    Attributes:
        rows: By level number, the grid's rows from the top.
        shape: The most rows and the most columns of any grid.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_single = isinstance(source.spec.terrain.grid, str)
        self._calls = find_sector_calls(source)
        wall_tags = {tag for call in self._calls if call.name == "set_wall_texture" for tag in call.tags}
        self._legend = _resolve_legend(source, wall_tags)
        has_specials = any(cell.special for cell in self._legend.values())
        self._known_specials = resolve_specials(source) if has_specials else {}
        self._open_symbols = {symbol for symbol, cell in self._legend.items() if not cell.solid}
        self._used_symbols: set[str] = set()

        self.rows = {number: self._parse_rows(number, text) for number, text in _select_texts(source).items()}
        self.shape = (max(map(len, self.rows.values())), max(len(rows[0]) for rows in self.rows.values()))

    def obstacle_to_sharing(self) -> str | None:
        """Names something in the grids for which each needs a mesh of its own, if there is anything."""
        if math.prod(self.shape) > _MAX_SHARED_SQUARES:
            return "grids this large"
        for symbol, cell in self._only(self._used_symbols).items():
            special = self._known_specials.get(cell.special or "")
            if cell.target is not None or (special and not is_shareable(special)):
                return f"the special of {symbol!r}"
            if cell.light_pattern != "steady" or cell.scroll:
                return f"the `light_pattern` or `scroll` of {symbol!r}"
            if not {cell.wall, cell.floor_texture, cell.ceiling_texture} <= set(textures.NAMES):
                return f"a texture of {symbol!r} that is not built in"
        return None

    def build_levels(self) -> dict[int, Level]:
        """Builds each grid as a level of its own, with its starts, things, tags and specials."""
        tag_numbers: dict[str, list[int]] = {}
        return {number: self._build_level(number, tag_numbers) for number in self.rows}

    def build_stack(self, numbers: LevelNumbers, left_out: Collection[str]) -> Level:
        """Builds all the grids as one stack, without the things of the kinds in `left_out`."""
        legend = self._only(self._used_symbols)
        symbols = self._stack_symbols(legend)
        squares = symbols.copy()
        cells = list(legend.values())
        triggers = {}
        for index, (symbol, cell) in enumerate(legend.items()):
            special = resolve_special(self._source, symbol, cell, self._known_specials, [])
            if special is None:
                continue
            # The nth patch of this symbol has the same style, and so the same trigger, in every level.
            is_symbol = symbols == index
            patch = _number_patches(is_symbol)[is_symbol]
            squares[is_symbol] = len(cells) + patch
            for _ in range(patch.max() + 1):
                triggers[len(cells)] = _patch_trigger(special, cell, len(cells))
                cells.append(close_door(self._source, symbol, cell, special))

        moving = {style for style, trigger in triggers.items() if trigger.special.moves}
        styles = [_cell_style(cell, moves=style in moving) for style, cell in enumerate(cells)]
        contents = self._stack_contents(numbers, symbols, list(legend.values()), left_out)
        stack = GridStack(numbers, squares, styles, self._source.spec.terrain.cell, contents)
        level = summarise_stack(stack, np.array([cell.damage for cell in cells]), triggers)
        return dataclasses.replace(level, metadata={"digest": self._digest(numbers)})

    def _name(self, number: int, line: int | None = None) -> str:
        """Returns the place of a grid, or of one line of its text, to begin a message with."""
        source = self._source
        key: KeyPath = ("terrain", "grid")
        if not self._is_single:
            key = (*key, number if isinstance(source.spec.terrain.grid, list) else str(number))
        place = source.grid_maker or source.where(key if line is None else (*key, line))
        return place if self._is_single else f"{place}, level {number}"

    def _parse_rows(self, number: int, text: str) -> list[str]:
        """Returns a grid's rows without blank lines, having checked their size and their symbols."""
        rows = {line: row for line, row in enumerate(map(str.strip, text.split("\n"))) if row}
        if not rows:
            self._fail(number, None, "the grid is empty")
        width = len(next(iter(rows.values())))
        if max(len(rows), width) > MAX_GRID_SIDE:
            self._fail(number, None, f"the grid is {width} by {len(rows)} cells; the limit is {MAX_GRID_SIDE} a side")
        symbols = set("".join(rows.values()))
        unknown = symbols - self._legend.keys()
        for position, (line, row) in enumerate(rows.items()):
            if unknown and not unknown.isdisjoint(row):
                symbol = min(unknown.intersection(row), key=row.index)
                cause = f"{symbol!r} is not in the legend. {suggest_name(symbol, self._legend)}"
                self._fail(number, line, cause if self._is_single else f"in row {position + 1}, {cause}")
            if len(row) != width:
                subject = "this row" if self._is_single else f"row {position + 1}"
                self._fail(number, line, f"{subject} of the grid has {len(row)} cells, and the first has {width}")
        if symbols.isdisjoint(self._open_symbols):
            self._fail(number, None, "every cell is solid. At least one must be open.")
        self._used_symbols |= symbols
        return list(rows.values())

    def _fail(self, number: int, line: int | None, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self._name(number, line)}: {cause}")

    def _only(self, symbols: Collection[str]) -> dict[str, CellSpec]:
        return {symbol: cell for symbol, cell in self._legend.items() if symbol in symbols}

    def _digest(self, numbers: Collection[int]) -> str:
        """Hashes some levels, whatever their indentation and line endings."""
        digest = hashlib.sha256()
        for number in numbers:
            digest.update(f"{number} {' '.join(self.rows[number])}\n".encode(errors="backslashreplace"))
        return digest.hexdigest()

    def _build_level(self, number: int, tag_numbers: dict[str, list[int]]) -> Level:
        rows = self.rows[number]
        cell_size = self._source.spec.terrain.cell
        # One of several grids may lack a switch together with its target.
        legend = self._legend if self._is_single else self._only(set("".join(rows)))
        symbol_numbers = {symbol: index for index, symbol in enumerate(legend)}
        symbols = np.array([[symbol_numbers[symbol] for symbol in row] for row in rows])
        try:
            sectors = GridSectors(self._source, symbols, legend, self._known_specials, self._calls, tag_numbers)
        except JaxworldError as error:
            raise error if self._is_single else error.with_prefix(self._name(number)) from None
        styles = [_cell_style(cell, moves=sector in sectors.moving) for sector, cell in enumerate(sectors.specs)]
        layout = sectors.with_tags(grid_layout(self._name(number), sectors.cells, styles, cell_size))

        metadata: dict[str, object] = {} if self._is_single else {"digest": self._digest([number])}
        level = Level(
            layout, np.array([cell.damage for cell in sectors.specs]), metadata=metadata, tag_numbers=tag_numbers
        )
        for row, column in np.ndindex(symbols.shape):
            cell = legend[rows[row][column]]
            if cell.tag is None and cell.kind is None:
                continue
            x, y = cell_centre(row, column, len(rows), cell_size).tolist()
            spot = Spot(x, y, math.radians(cell.angle))
            if cell.tag is not None and not cell.solid:
                level.tagged_spots.setdefault(normalise_tag(cell.tag), []).append(spot)
            if cell.kind is not None and cell.kind.casefold() == "player":
                level.starts.append(spot)
            elif cell.kind is not None:
                level.things.append(Thing(cell.kind.casefold(), spot))
        return dataclasses.replace(level, specials=sectors.build_wiring(layout, level.tagged_spots))

    def _stack_symbols(self, legend: Mapping[str, CellSpec]) -> Int[np.ndarray, "levels rows columns"]:
        """Returns the position in `legend` of each square's symbol, or -1 where a smaller grid is padded."""
        height, width = self.shape
        padded = []
        for rows in self.rows.values():
            padded.append("".join(row.ljust(width) for row in rows).rjust(height * width))
        code_points = np.frombuffer("".join(padded).encode("utf-32-le", errors="surrogatepass"), "<u4")
        positions = np.full(code_points.max() + 1, -1, np.int16)
        positions[list(map(ord, legend))] = np.arange(len(legend))
        return positions[code_points].reshape(-1, height, width)

    def _stack_contents(
        self,
        numbers: LevelNumbers,
        symbols: Int[np.ndarray, "levels rows columns"],
        cells: list[CellSpec],
        left_out: Collection[str],
    ) -> Contents:
        flat = symbols.reshape(len(symbols), -1)
        yaws = np.radians([cell.angle for cell in cells])

        def find(is_wanted: list[bool]) -> tuple[Spots, Int[np.ndarray, " n"]]:
            level, square = np.nonzero(np.array([*is_wanted, False])[flat])
            symbol = flat[level, square]
            return square_spots(level, square, self.shape, self._source.spec.terrain.cell, yaws[symbol]), symbol

        tags = ["" if cell.solid else normalise_tag(cell.tag) for cell in cells]
        kinds = [cell.kind and cell.kind.casefold() for cell in cells]
        starts, _ = find([kind == "player" for kind in kinds])
        things, thing_symbols = find([kind not in (None, "player", *left_out) for kind in kinds])
        return Contents(
            levels=len(symbols),
            name=lambda index: self._name(numbers[index]),
            starts=starts,
            tagged={tag: find([other == tag for other in tags])[0] for tag in dict.fromkeys(tags) if tag},
            things=things,
            thing_kinds=np.array(kinds, object)[thing_symbols],
        )


def _select_texts(source: Source) -> dict[int, str]:
    """Returns the text of each level's grid, by its number."""
    terrain = source.spec.terrain
    if isinstance(terrain.grid, dict):
        for key in terrain.grid:
            if not (key.isascii() and key.isdecimal() and len(key) <= 10 and int(key) < 2**31):
                source.fail(("terrain", "grid", key), f"a grid's key must be its level's number, not {key!r:.40}")
        texts = {int(key): text for key, text in terrain.grid.items()}
    else:
        texts = dict(enumerate(terrain.grid if isinstance(terrain.grid, list) else [terrain.grid or ""]))
    if "levels" not in terrain.model_fields_set:
        return dict(sorted(texts.items()))
    for number in terrain.levels:
        if number not in texts:
            maker = source.grid_maker or "`grid`"
            source.fail(("terrain", "levels"), f"{maker} has no level {number}. It has {join_names(texts)}.")
    return {number: texts[number] for number in terrain.levels}


def _number_patches(is_inside: np.ndarray) -> Int[np.ndarray, "levels rows columns"]:
    """Numbers each level's connected patches of some squares from 0. Other squares get no meaningful number."""
    patches, _ = label(is_inside, _WITHIN_LEVEL)
    in_earlier_levels = np.maximum.accumulate(np.append(0, patches.max(axis=(1, 2))[:-1]))
    return patches - 1 - in_earlier_levels[:, None, None].astype(patches.dtype)


def _patch_trigger(special: SpecialSpec, cell: CellSpec, style: int) -> Trigger:
    return Trigger(special, causes=trigger_causes(special), targets=(style,), tag=normalise_tag(cell.tag))


def _resolve_legend(source: Source, wall_tags: Collection[str]) -> dict[str, CellSpec]:
    """Merges the file's legend into the default one. A symbol looks like "." in whatever it does not set itself.

    `wall_tags` are those whose walls a rule changes.
    """
    file_legend = source.spec.terrain.legend
    inherited = file_legend.get(".", CellSpec()).model_dump(exclude_unset=True, exclude=_UNINHERITED_FIELDS)
    legend = {}
    for symbol, entry in (_DEFAULT_LEGEND | file_legend).items():
        key = ("terrain", "legend", symbol)
        if len(symbol) != 1 or symbol.isspace():
            source.fail(key, f"a legend's key must be one visible character, not {symbol!r}")
        defaults = _DEFAULT_LEGEND.get(symbol, CellSpec()).model_dump(exclude_unset=True)
        settings = inherited | defaults | entry.model_dump(exclude_unset=True)
        cell = CellSpec(**settings)
        if cell.ceiling < cell.floor:
            source.fail(key, f"the floor of {symbol!r} is above its ceiling")
        has_idle_tag = cell.tag is not None and cell.special is None and str(cell.tag).casefold() not in wall_tags
        if cell.solid and (cell.kind is not None or has_idle_tag):
            source.fail(
                key,
                f"{symbol!r} is solid, so it can hold no kind, and a tag only with a special or for set_wall_texture()",
            )
        legend[symbol] = cell
    return legend


def _cell_style(cell: CellSpec, moves: bool) -> CellStyle:
    return CellStyle(
        wall=cell.wall,
        solid=cell.solid,
        floor=cell.floor,
        ceiling=cell.ceiling,
        light=cell.light,
        floor_texture=cell.floor_texture,
        ceiling_texture=SKY if cell.ceiling_texture.casefold() == "sky" else cell.ceiling_texture,
        moves=moves,
    )
