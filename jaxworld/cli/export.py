"""`jaxworld export`: writes a recording for another library."""

from dataclasses import dataclass
from typing import Annotated

import tyro

from jaxworld.cli.output import print_json, print_rows, progress_bar
from jaxworld.storage.atomic import as_path
from jaxworld.storage.recordings.exporting import FORMATS, choose_format, export_recording
from jaxworld.storage.recordings.reader import Recording


@dataclass(frozen=True)
class Export:
    """Export a recorded dataset as HDF5 for stable-worldmodel, or as ArrayRecord for Jasmine."""

    recording: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR")]
    """The folder or URL of a recording."""
    out: Annotated[str, tyro.conf.arg(metavar="PATH")]
    """An .h5 file, or the folder for the ArrayRecord files."""
    format: Annotated[str | None, tyro.conf.arg(metavar="{" + ",".join(FORMATS) + "}")] = None
    """By default HDF5 if --out ends in .h5 or .hdf5, and ArrayRecord if it has no suffix."""
    fields: Annotated[str | None, tyro.conf.arg(metavar="NAME[,NAME...]")] = None
    """The fields or groups to export besides frames, actions, rewards and episode ends. By default all for HDF5, and
    none for ArrayRecord."""
    record_rows: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """The most frames in a record of ArrayRecord, by default 160. A longer episode is split evenly."""
    overwrite: bool = False
    """Replace the file, or an earlier export's folder, if it exists."""
    json: bool = False
    """Print the result as one JSON object."""

    def run(self) -> None:
        """Runs the command."""
        format = choose_format(as_path(self.out), self.format)
        recording = Recording(self.recording)
        fields = None if self.fields is None else [name.strip() for name in self.fields.split(",") if name.strip()]
        with progress_bar() as bar:
            # The bar is hidden until writing begins, so that a mistake prints nothing but its error.
            task = bar.add_task("episodes", visible=False)
            path = export_recording(
                recording,
                self.out,
                format=format,
                fields=fields,
                record_rows=self.record_rows,
                overwrite=self.overwrite,
                report=lambda done, total: bar.update(task, completed=done, total=total, visible=True),
            )
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        if self.json:
            counts = {"episodes": len(recording), "rows": recording.rows, "bytes": size}
            print_json({"out": self.out, "format": format, **counts})
        else:
            rows = [
                ("format", format),
                ("episodes", f"{len(recording):,}"),
                ("rows", f"{recording.rows:,}"),
                ("size", f"{size / 1e6:,.2f} MB"),
            ]
            print_rows(rows, wrote=self.out)
