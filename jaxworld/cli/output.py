"""Results go to stdout, and progress to stderr."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from jaxworld.errors import printable

_PIPE_WIDTH = 100_000  # so that a script finds each row on one line


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


def print_rows(rows: Iterable[tuple[str, object]]) -> None:
    """Labels and values in two columns. Both may hold a user's text, so neither is read as markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(printable(label), printable(str(value)))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def progress_bar() -> Progress:
    """On a terminal it moves; in a log it leaves one line."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4)
