"""Names what a map's fields and its WAD's lumps would change in play, and jaxworld does not simulate."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxworld.core.errors import listing
from jaxworld.worlds.doom.mapinfo import MapInfo
from jaxworld.worlds.doom.tables import Tables, omission_table
from jaxworld.worlds.doom.text import read_text, read_words
from jaxworld.worlds.doom.wad import Wad

_PLAYER_START = 1  # its thing type


def field_omissions(tables: Tables) -> Iterator[str]:
    for table in (tables.lines, tables.sectors, tables.things):
        fields = [field for field in omission_table()["fields"][table.kind] if table.uses(field)]
        yield from (f"the {table.kind} field `{field}`" for field in fields)
    has_special = tables.lines["special"] != 0
    for field in omission_table()["activation"]:
        if (tables.lines[field] & has_special).any():
            yield f"the linedef field `{field}`"
    if (tables.sectors["damageamount"] < 0).any():
        yield "floors that heal"
    if np.count_nonzero(tables.things["type"] == _PLAYER_START) > 1:
        yield "voodoo dolls (several starts for player 1)"
    if tables.namespace in ("heretic", "strife"):
        yield f"the {tables.namespace.title()} namespace"


def lump_omissions(wad: Wad, info: MapInfo, thing_types: np.ndarray) -> Iterator[str]:
    for name, what in omission_table()["lumps"].items():
        if (lump := wad.lump(name)) and read_words(lump):
            yield f"{name} ({what})"
    found = {
        "DEHACKED": _dehacked_sections(wad),
        "DECORATE": _decorate_changes(wad, set(thing_types.tolist())),
        "MAPINFO": info.omitted,
    }
    yield from (f"{lump} ({listing(dict.fromkeys(parts))})" for lump, parts in found.items() if parts)


def _dehacked_sections(wad: Wad) -> list[str]:
    """Freedoom's own patch is part of the game that jaxworld simulates."""
    if (lump := wad.lump("DEHACKED")) is None or (wad.is_game and wad.lump("FREEDOOM")):
        return []
    heads = re.findall(r"^[ \t]*([\[\]a-z]+)(?:[ \t]+[^=\n]*)?$", read_text(lump).lower(), re.MULTILINE)
    return [head.title() for head in heads if head in omission_table()["dehacked"]["sections"]]


def _decorate_changes(wad: Wad, placed: set[int]) -> list[str]:
    """An actor that replaces nothing and is not placed can only come from a script or a lump that is refused too."""
    changes, header, depth = [], list[str](), 0
    for word in (word for lump in wad.lumps_named("DECORATE") for word in read_words(lump)):
        if word == "#INCLUDE":
            changes.append("#include")
        elif word in "{}":
            words = " ".join(header[-8:]).replace(":", " : ").split()
            if "REPLACES" in words or (words and words[-1].isdecimal() and int(words[-1][:10]) in placed):
                changes.append(words[words.index("ACTOR") + 1 if "ACTOR" in words[:-1] else 0].title())
            header, depth = [], depth + (1 if word == "{" else -1)
        elif not depth:
            header.append(word)
    return changes


def harmful(numbers: Counter[int], harmless: list[int | list[int]]) -> Counter[int]:
    """Without those that a list under [harmless] has."""
    ranges = [entry if isinstance(entry, list) else [entry, entry] for entry in harmless]
    return Counter({key: count for key, count in numbers.items() if not any(a <= key <= b for a, b in ranges)})
