"""Turns the `grid` option of `jw.make` into text: a list of grids, any other iterable of them, or a generator function.

Users' Python runs only here. The world then holds the text, so that nothing stored has to name a function.
"""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.generators.grid_stack import MAX_SQUARES
from jaxworld.worlds.spec import MAX_GENERATED_LEVELS

_END = object()  # follows an iterable's last grid


class GeneratedGrids(dict[str, str]):
    """Grids by level number, and the name of the function or the iterator that made them."""

    def __init__(self, maker: str) -> None:
        super().__init__()
        self.maker = maker


def read_grids(value: Any, levels: Sequence[int] | None) -> Any:
    """Returns the value of `grid` as a world file would write it. One of no known form is left for validation.

    Args:
        value: The option's value.
        levels: The numbers of the levels that are wanted, if they were given.
    """
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        return {str(number): _as_text(grid, f"`grid`, level {number}") for number, grid in value.items()}
    if inspect.isgeneratorfunction(value) and not inspect.signature(value).parameters:
        return _read_iterable(value(), levels)
    if callable(value):
        return _call_generator(value, levels)
    if isinstance(value, set | frozenset):
        raise JaxworldValueError("`grid` cannot be a set, since the order of the grids numbers the levels")
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype == "U1":
        return _as_text(value, "`grid`")
    if isinstance(value, Sequence | np.ndarray):
        return _read_sequence(value)
    return _read_iterable(value, levels) if isinstance(value, Iterable) else value


def _read_sequence(grids: Sequence[Any] | np.ndarray) -> list[str]:
    are_lines = all(isinstance(grid, str) and "\n" not in grid for grid in grids)
    if are_lines and len(grids) > 1 and len(set(map(len, grids))) == 1:
        raise JaxworldValueError(
            "`grid` is a list of levels, but these look like the rows of one. For one level, pass [rows]. "
            "For levels of one row each, end each with a line break."
        )
    return [_as_text(grid, f"`grid`, level {number}") for number, grid in enumerate(grids)]


def _call_generator(function: Callable[..., Any], levels: Sequence[int] | None) -> GeneratedGrids:
    maker = f"the level generator {_name_of(function)}"
    if levels is None:
        raise JaxworldValueError(f"{maker} needs `levels`: how many levels to make, or their numbers")
    takes_rng = _takes_rng(function)

    def make_grid(number: int) -> Any:
        return function(np.random.default_rng(number) if takes_rng else number)

    return _collect(maker, levels, make_grid)


def _read_iterable(grids: Iterable[Any], levels: Sequence[int] | None) -> GeneratedGrids:
    """Reads no further than the highest level that is wanted, since an iterable may have no end."""
    maker = f"the level generator {_name_of(grids)}"
    count = MAX_GENERATED_LEVELS + 1 if levels is None else max(levels) + 1
    if count > MAX_GENERATED_LEVELS + 1:
        raise JaxworldValueError(f"{maker} cannot be read up to level {count - 1:,}. Use a function of the number.")
    iterator = itertools.chain(grids, [_END])
    generated = _collect(maker, range(count), lambda number: next(iterator))
    if not generated:
        raise JaxworldValueError(f"{maker} gave no grid. An iterator can be used only once.")
    if len(generated) > MAX_GENERATED_LEVELS:
        raise JaxworldValueError(f"{maker} gave more than {MAX_GENERATED_LEVELS:,} grids. Say how many, with `levels`.")
    return generated


def _collect(maker: str, numbers: Iterable[int], make_grid: Callable[[int], Any]) -> GeneratedGrids:
    grids = GeneratedGrids(maker)
    characters = 0
    for number in numbers:
        try:
            grid = make_grid(number)
        except Exception as error:
            raise JaxworldValueError(f"{maker} failed on level {number}: {type(error).__name__}: {error}") from error
        if grid is _END:
            break
        text = _as_text(grid, f"{maker}, level {number}")
        grids[str(number)] = text
        characters += len(text)
        if characters > 2 * MAX_SQUARES:
            raise JaxworldValueError(
                f"{maker} is over the limit of {MAX_SQUARES:,} cells in all by level {number:,}. Use fewer `levels`."
            )
    return grids


def _as_text(grid: Any, where: str) -> str:
    """Returns a grid as text. It may also be a sequence of rows, each a string or a sequence of characters."""
    if isinstance(grid, str):
        return str(grid)
    rows = grid.tolist() if isinstance(grid, np.ndarray) else grid
    try:
        if isinstance(rows, list | tuple):
            return "".join("".join(row) + "\n" for row in rows)
    except TypeError:
        pass
    given = f"an array of {grid.dtype} with shape {grid.shape}" if hasattr(grid, "dtype") else f"{grid!r:.60}"
    raise JaxworldValueError(
        f"{where}: a grid must be text, a list of rows or a 2D array of characters, not {given}. To turn a mask into "
        'one, use np.where(is_wall, "#", ".").'
    )


def _takes_rng(function: Callable[..., Any]) -> bool:
    """Returns whether a function's first parameter is called `rng`, or is annotated as a NumPy generator."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (StopIteration, ValueError):  # it has no parameter, or is built in
        return False
    return first.name == "rng" or first.annotation in (np.random.Generator, "np.random.Generator")


def _name_of(maker: Any) -> str:
    maker = getattr(maker, "func", maker)  # of a `functools.partial`
    return repr(getattr(maker, "__name__", type(maker).__name__))
