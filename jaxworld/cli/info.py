"""`jaxworld info`: describes worlds and recordings."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_args

import tyro

from jaxworld.cli.arguments import WorldOptions
from jaxworld.cli.namesakes import namesake_note
from jaxworld.cli.output import Row, print_json, print_rows
from jaxworld.cli.video import View, write_replay
from jaxworld.errors import JaxworldValueError, join_names, match_name
from jaxworld.storage.media import check_media_path
from jaxworld.storage.pretrained import open_saved_world, pretrained_names
from jaxworld.storage.recordings.fields import FieldSpec
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import ZARR_JSON
from jaxworld.storage.recordings.summary import summarise
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.describe import describe

_MAX_PRINTED_MAPS = 8  # --json lists them all
_JSON_ONLY_ABOUT_KEYS = ("buttons", "params", "view", "player_digest")
_MAP_SIZE_KEYS = ("lines", "sectors", "triangles", "specials", "columns", "layers", "units a voxel")


@dataclass(frozen=True)
class Info:
    """List the built-in worlds, describe one, or summarise and replay a recorded dataset."""

    world: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="WORLD|DIR")] = None
    """A built-in name, a .wad, .cfg, .vox or .toml file, or the folder or URL of a recording."""
    learned: bool = False
    """WORLD is a saved World: a checkpoint, or a pretrained name such as doom/take_cover."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Replay an episode of the recording as an .mp4 or a .gif, or write its last frame as a .png."""
    episode: int = 0
    """The episode to replay, counted from 0."""
    view: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(get_args(View)) + "}")] = "rgb"
    """What the replay shows: colour, depth, semantic or instance segmentation, or a top-down map. A view that was not
    recorded is rendered from the states."""
    overwrite: bool = False
    """Replace the file if it exists."""
    check: bool = False
    """Verify the checksums of every episode, however large the recording is."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        """Runs the command."""
        if self.world is not None and not self.learned and _is_recording(self.world):
            self._describe_recording(Recording(self.world))
            return
        has_recording_flags = self != Info(self.world, learned=self.learned, json=self.json, options=self.options)
        if has_recording_flags:
            cause = "none is named" if self.world is None else f"there is no folder {self.world}"
            raise JaxworldValueError(
                f"--out, --episode, --view, --overwrite and --check are for a recording, and {cause}"
            )
        if self.world is None:
            self._list_worlds()
        else:
            self._describe_world(self.world)

    def _list_worlds(self) -> None:
        if self.learned:
            raise JaxworldValueError("--learned needs a world's name, as in `jaxworld info doom/take_cover --learned`")
        if self.options != WorldOptions():
            raise JaxworldValueError(
                "these options change a world, so name one, as in `jaxworld info freedoom2 --map MAP07`"
            )
        if self.json:
            print_json({"worlds": list_worlds()})
        else:
            print_rows(_catalogue_rows())

    def _describe_world(self, name: str) -> None:
        options = self.options.for_make()
        summary = describe(open_saved_world(name, options)) if self.learned else describe(name, **options)
        if self.json:
            print_json(summary)
        else:
            note = namesake_note(name, summary["dynamics"])
            print_rows([*_world_rows(summary), *([("note", note)] if note else [])])

    def _describe_recording(self, recording: Recording) -> None:
        if self.options != WorldOptions():
            raise JaxworldValueError(f"these options change a world, and {recording.name} is a recording")
        view: Any = match_name(self.view, get_args(View), "--view")
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        elif self.episode != 0 or view != "rgb":
            raise JaxworldValueError("--episode and --view choose a replay, so name its file, as in --out replay.mp4")
        summary = summarise(recording, self.check)
        if self.out is not None:
            write_replay(recording, self.episode, view, self.out, self.overwrite)
        if self.json:
            print_json(summary | {"out": self.out})
        else:
            print_rows([*_recording_rows(summary), *_field_rows(summary)], wrote=self.out)


def _is_recording(name: str) -> bool:
    """A URL or a folder is taken for a recording. A folder with a built-in world's name must really be one."""
    if "://" in name:
        return True
    # Unlike Path's methods, these two never raise.
    path = os.path.expanduser(name)  # noqa: PTH111
    is_folder = os.path.isdir(path)  # noqa: PTH112
    return is_folder and (name not in list_worlds() or Path(path, ZARR_JSON).exists())


def _catalogue_rows() -> Iterator[Row]:
    pretrained = pretrained_names()
    for name, description in list_worlds().items():
        yield name, f"{description} With --learned, a learned model of it." if name in pretrained else description


def _recording_rows(summary: dict[str, Any]) -> Iterator[Row]:
    yield "recording", summary["recording"]
    for name, value in summary["about"].items():
        if name not in _JSON_ONLY_ABOUT_KEYS:
            yield f"  {name}", join_names(value) if isinstance(value, list) else value
    yield "episodes", f"{summary['episodes']:,}, of which {summary['terminal_episodes']:,} are terminal"
    yield "rows", f"{summary['rows']:,}"
    statistics = {"length": summary["length"], "return": summary["return"]}
    if len(summary["returns"]) > 1:
        statistics |= {f"  player {number}": returns for number, returns in enumerate(summary["returns"], 1)}
    for label, values in statistics.items():
        if values:
            yield label, "mean {mean:,g}, from {least:,g} to {most:,g}".format(**values)
    if any(name.startswith("action/") for name in summary["fields"]):
        shares = sorted(summary["pressed"].items(), key=lambda pair: -pair[1])
        yield "pressed", ", ".join(f"{button} {share:.1%}" for button, share in shares) or "nothing"
    stored = "" if summary["stored_bytes"] is None else f"{summary['stored_bytes'] / 1e6:,.2f} MB stored, "
    yield "size", f"{stored}{summary['raw_bytes'] / 1e6:,.2f} MB raw"
    checked_all = summary["checked_episodes"] >= summary["episodes"]
    yield "checked", "every episode" if checked_all else "the first and last episodes; --check reads all"


def _field_rows(summary: dict[str, Any]) -> Iterator[Row]:
    """Yields a row for each top-level field with its shape, and one for each group with its members."""
    entries_by_label: dict[str, list[str]] = {}
    for name, spec in summary["fields"].items():
        group, _, member = name.rpartition("/")
        label = f"{group}/" if group else name
        entry = member if group else str(FieldSpec(spec["shape"], spec["dtype"]))
        if name not in summary["observed"]:
            entry += "*"
        entries_by_label.setdefault(label, []).append(entry)
    for label, entries in entries_by_label.items():
        yield label, join_names(entries)
    if len(summary["observed"]) < len(summary["fields"]):
        yield "*", "not observed: the source did not give it"


def _world_rows(summary: dict[str, Any]) -> Iterator[Row]:
    yield "name", summary["name"]
    yield "dynamics", summary["dynamics"]
    if summary["description"]:
        yield "description", summary["description"]
    yield "fingerprint", summary["fingerprint"]
    yield "levels", join_names(summary["levels"])
    for level in summary["maps"][:_MAX_PRINTED_MAPS]:
        sizes = ", ".join(f"{level[key]:,} {key}" for key in _MAP_SIZE_KEYS if level.get(key))
        yield "map", f"{level['name']} ({level['format']} format): {sizes}"
        if level["things"]:
            yield "  things", ", ".join(f"{count} {kind}" for kind, count in level["things"].items())
    if len(summary["maps"]) > _MAX_PRINTED_MAPS:
        yield "", f"and {len(summary['maps']) - _MAX_PRINTED_MAPS:,} more, which --json lists"
    yield "state", f"{summary['state_bytes']:,} bytes, {summary['slots']:,} entity slots"
    bots = f", and {summary['bots']} played by bots" if summary["bots"] else ""
    yield "players", f"{summary['players']}{bots}"
    yield "buttons", ", ".join(summary["buttons"]) or "none"
    yield "stages", ", ".join(summary["stages"])
    yield from _multiline_rows("params", [f"{name} = {value:g}" for name, value in summary["params"].items()])
    yield from _multiline_rows("repairs", summary["repairs"])
    if summary["missing_pictures"]:
        yield "missing pictures", ", ".join(summary["missing_pictures"])
    yield from _multiline_rows("not simulated", summary["not_simulated"])


def _multiline_rows(label: str, lines: list[str]) -> Iterator[Row]:
    for index, line in enumerate(lines):
        yield (label if index == 0 else ""), line
