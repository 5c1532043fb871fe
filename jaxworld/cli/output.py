"""Prints a command's results to stdout, and its progress to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from jaxworld.errors import escape_control_characters

Row = tuple[str, object]  # a label and its value

_PIPE_WIDTH = 100_000  # so that a script finds each row on one line


def print_json(result: Mapping[str, Any]) -> None:
    """Prints a result as JSON on one line."""
    print(json.dumps(result))


def print_rows(rows: Iterable[Row], **optional_rows: object) -> None:
    """Prints labels and values in two columns. Both may hold a user's text, so neither is read as markup.

    Args:
        rows: The rows.
        **optional_rows: Further rows by label, such as `wrote=path`. One whose value is None is left out.
    """
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    last_rows = [(label, value) for label, value in optional_rows.items() if value is not None]
    for label, value in (*rows, *last_rows):
        table.add_row(escape_control_characters(label), escape_control_characters(str(value)))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def progress_bar() -> Progress:
    """Returns a progress bar on stderr. It is animated on a terminal, and leaves one line in a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    )
