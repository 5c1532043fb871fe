"""`jaxworld info`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import tyro

from jaxworld.cli.arguments import WorldOptions
from jaxworld.cli.output import print_json, print_rows
from jaxworld.core.errors import JaxworldError, listing
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.describe import describe

_MOST_MAPS = 8  # printed; the JSON has them all


@dataclass(frozen=True)
class Info:
    """List the built-in worlds, or describe one and what in it is not simulated."""

    world: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="WORLD")] = None
    """A built-in name, or a .wad, .cfg or .toml file."""
    json: bool = False
    """Print the result as one JSON object."""
    options: Annotated[WorldOptions, tyro.conf.arg(name="")] = field(default_factory=WorldOptions)

    def run(self) -> None:
        if self.world is None and self.options != WorldOptions():
            raise JaxworldError(
                "these options change a world, so name one, as in `jaxworld info freedoom2 --map MAP07`"
            )
        result = {"worlds": list_worlds()} if self.world is None else describe(self.world, **self.options.for_make())
        if self.json:
            print_json(result)
        else:
            print_rows(result["worlds"].items() if self.world is None else _rows(result))


def _rows(facts: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "name", facts["name"]
    if facts["description"]:
        yield "description", facts["description"]
    yield "fingerprint", facts["fingerprint"]
    yield "levels", listing(facts["levels"])
    for level in facts["maps"][:_MOST_MAPS]:
        sizes = ", ".join(f"{level[part]:,} {part}" for part in ("lines", "sectors", "triangles"))
        yield "map", f"{level['name']} ({level['format']} format): {sizes}"
        if level["things"]:
            yield "  things", ", ".join(f"{count} {kind}" for kind, count in level["things"].items())
    if (more := len(facts["maps"]) - _MOST_MAPS) > 0:
        yield "", f"and {more:,} more, which --json lists"
    yield "state", f"{facts['state_bytes']:,} bytes, {facts['slots']:,} entity slots"
    yield "players", facts["players"]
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
