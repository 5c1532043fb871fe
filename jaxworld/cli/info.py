"""`jaxworld info`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_args

import tyro

from jaxworld.cli.arguments import WorldOptions
from jaxworld.cli.output import print_json, print_rows
from jaxworld.cli.video import View, replay
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.storage.media import check_media_path
from jaxworld.storage.recordings.fields import RecordedField
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import METADATA
from jaxworld.storage.recordings.summary import summarise
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.describe import describe

_MOST_MAPS = 8  # printed; the JSON has them all
_ONLY_IN_JSON = ("buttons", "params", "view", "player_digest")  # of what a recording says about itself
_SIZES = ("lines", "sectors", "triangles", "specials", "columns", "layers", "units a voxel")


@dataclass(frozen=True)
class Info:
    """List the built-in worlds, describe one, or summarise and replay a recording."""

    world: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="WORLD|DIR")] = None
    """A built-in name, a .wad, .cfg, .vox or .toml file, or the folder or URL of a recording."""
    out: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Replay an episode of the recording as an .mp4 or a .gif, or write its last frame as a .png."""
    episode: int = 0
    """The episode to replay, from 0."""
    view: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(get_args(View)) + "}")] = "rgb"
    """What the replay shows. A channel that was not recorded is drawn from the states."""
    overwrite: bool = False
    """Replace the file if it exists."""
    check: bool = False
    """Check every episode against its checksums, however large the recording."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        if self.world is not None and _is_recording(self.world):
            return self._on_recording(Recording(self.world))
        if self != Info(self.world, json=self.json, options=self.options):
            found = "none is named" if self.world is None else f"there is no folder {self.world}"
            raise JaxworldValueError(
                f"--out, --episode, --view, --overwrite and --check are for a recording, and {found}"
            )
        if self.world is None and self.options != WorldOptions():
            raise JaxworldValueError(
                "these options change a world, so name one, as in `jaxworld info freedoom2 --map MAP07`"
            )
        result = {"worlds": list_worlds()} if self.world is None else describe(self.world, **self.options.for_make())
        if self.json:
            print_json(result)
        else:
            print_rows(result["worlds"].items() if self.world is None else _rows(result))

    def _on_recording(self, recording: Recording) -> None:
        if self.options != WorldOptions():
            raise JaxworldValueError(f"these options change a world, and {recording.name} is a recording")
        view: Any = match_name(self.view, get_args(View), "--view")
        if self.out is not None:
            check_media_path(self.out, self.overwrite)
        elif (self.episode, view) != (0, "rgb"):
            raise JaxworldValueError("--episode and --view choose a replay, so name its file, as in --out replay.mp4")
        result = summarise(recording, self.check) | {"out": self.out}
        if self.out is not None:
            replay(recording, self.episode, view, self.out, self.overwrite)
        if self.json:
            print_json(result)
        else:
            print_rows(_recording_rows(result))


def _is_recording(name: str) -> bool:
    """A folder that has a built-in world's name hides that world only if it is a recording."""
    path = os.path.expanduser(name)  # noqa: PTH111 (unlike Path's, these two never raise)
    is_folder = os.path.isdir(path)  # noqa: PTH112
    return "://" in name or (is_folder and (name not in list_worlds() or Path(path, METADATA).exists()))


def _recording_rows(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "recording", facts["recording"]
    for name, value in facts["about"].items():
        if name not in _ONLY_IN_JSON:
            yield f"  {name}", listing(value) if isinstance(value, list) else value
    yield "episodes", f"{facts['episodes']:,}, of which {facts['terminal_episodes']:,} are terminal"
    yield "rows", f"{facts['rows']:,}"
    spreads = {"length": facts["length"], "return": facts["return"]}
    if len(facts["returns"]) > 1:
        spreads |= {f"  player {number}": spread for number, spread in enumerate(facts["returns"], 1)}
    for name, spread in spreads.items():
        if spread:
            yield name, "mean {mean:,g}, from {least:,g} to {most:,g}".format(**spread)
    if any(name.startswith("action/") for name in facts["fields"]):
        shares = sorted(facts["pressed"].items(), key=lambda pair: -pair[1])
        yield "pressed", ", ".join(f"{button} {share:.1%}" for button, share in shares) or "nothing"
    stored = "" if facts["stored_bytes"] is None else f"{facts['stored_bytes'] / 1e6:,.2f} MB stored, "
    yield "size", f"{stored}{facts['raw_bytes'] / 1e6:,.2f} MB raw"
    is_partial = facts["checked_episodes"] < facts["episodes"]
    yield "checked", "the first and last episodes; --check reads all" if is_partial else "every episode"
    groups: dict[str, list[str]] = {}
    for name, row in facts["fields"].items():
        group, _, member = name.rpartition("/")
        mark = "" if name in facts["observed"] else "*"
        described = member if group else str(RecordedField(row["shape"], row["dtype"]))
        groups.setdefault(f"{group}/" if group else name, []).append(described + mark)
    yield from ((group, listing(members)) for group, members in groups.items())
    if len(facts["observed"]) < len(facts["fields"]):
        yield "*", "not observed: the source did not give it"
    if facts["out"]:
        yield "wrote", facts["out"]


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "name", facts["name"]
    if facts["description"]:
        yield "description", facts["description"]
    yield "fingerprint", facts["fingerprint"]
    yield "levels", listing(facts["levels"])
    for level in facts["maps"][:_MOST_MAPS]:
        sizes = ", ".join(f"{level[part]:,} {part}" for part in _SIZES if level.get(part))
        yield "map", f"{level['name']} ({level['format']} format): {sizes}"
        if level["things"]:
            yield "  things", ", ".join(f"{count} {kind}" for kind, count in level["things"].items())
    if (more := len(facts["maps"]) - _MOST_MAPS) > 0:
        yield "", f"and {more:,} more, which --json lists"
    yield "state", f"{facts['state_bytes']:,} bytes, {facts['slots']:,} entity slots"
    yield "players", f"{facts['players']}" + f", and {facts['bots']} played by bots" * bool(facts["bots"])
    yield "buttons", ", ".join(facts["buttons"]) or "none"
    yield "stages", ", ".join(facts["stages"])
    lists = {
        "params": [f"{name} = {value:g}" for name, value in facts["params"].items()],
        "repairs": facts["repairs"],
        "missing pictures": [", ".join(facts["missing_pictures"])] if facts["missing_pictures"] else [],
        "not simulated": facts["not_simulated"],
    }
    for label, lines in lists.items():
        for index, line in enumerate(lines):
            yield "" if index else label, line
