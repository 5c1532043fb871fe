"""Converts a WAD's map to a `Level`: thing types become kinds, and whatever is not simulated is listed."""

import functools
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.worlds.doom.actors.classes import ActorClass, resolve_editor_numbers
from jaxworld.worlds.doom.specials import death_trigger, translate_specials
from jaxworld.worlds.formats.wad.maps import DoomMap
from jaxworld.worlds.formats.wad.omissions import EFFECTS_ON_PLAY, drop_harmless
from jaxworld.worlds.formats.wad.tables import omission_table
from jaxworld.worlds.level import Level, Spot, Thing, Trigger
from jaxworld.worlds.spec import KindSpec, SpecialSpec, WorldSpec


class _Unsupported(NamedTuple):
    """How often a map uses each number that jaxworld does not simulate."""

    line_specials: Counter[int]
    sector_specials: Counter[int]
    thing_types: Counter[int]
    thing_specials: Counter[int]


@functools.cache
def _load_numbers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("numbers.toml").read_text(encoding="utf-8"))


def build_doom_level(
    doom_map: DoomMap,
    kinds: Mapping[str, KindSpec],
    specials: Mapping[str, SpecialSpec],
    spec: WorldSpec,
    classes: Mapping[str, ActorClass],
) -> Level:
    """Builds the level of one map, with the things that appear at the spec's skill and number of players."""
    things = doom_map.things
    spots = [
        Spot(x, y, yaw, height)
        for (x, y, height), yaw in zip(things.position.tolist(), things.angle.tolist(), strict=True)
    ]
    kind_by_type, refused_by_type = resolve_editor_numbers(classes, kinds, spec)
    in_game_mode = things.single | (spec.episode.total_players > 1)
    on_skill = (things.skills >> (spec.episode.skill - 1)) & 1 == 1
    is_present = in_game_mode & on_skill
    placed_things, unknown_types = _place_things(doom_map, spots, is_present, kind_by_type)
    refused = [note for thing_type, note in refused_by_type.items() if unknown_types.pop(thing_type, 0)]

    # A sector's special has a type in its low bits, and Boom's generalised flags above those.
    floors = _load_numbers()["floors"][doom_map.numbering]
    sector_flags, sector_types = np.divmod(doom_map.sector_special.astype(int), 2 ** floors["bits"])
    placed_kinds = {thing.kind for thing in placed_things}
    wiring, line_specials, sector_specials = translate_specials(
        doom_map, specials, sector_types, sector_flags, placed_kinds
    )
    for damage_only_type in floors["whole"]:  # the floor's damage is all that such a type does
        sector_specials.pop(damage_only_type, None)
    death_triggers, thing_specials = _translate_thing_specials(doom_map, is_present, kind_by_type, kinds, specials)
    wiring.triggers.extend(death_triggers)

    unsupported = _Unsupported(line_specials, sector_specials, unknown_types, thing_specials)
    return Level(
        layout=doom_map.layout,
        damage=_floor_damage(doom_map, sector_types, sector_flags),
        starts=_player_starts(doom_map, spots),
        things=placed_things,
        tagged_spots=_tagged_spots(doom_map, spots),
        metadata={
            "map": doom_map.name,
            "format": doom_map.format,
            "repairs": list(doom_map.repairs),
            "coverage": _coverage(doom_map, unsupported),
        },
        unsimulated=_list_unsimulated(doom_map, unsupported, spec.ignore_scripts) + refused,
        omissions=_list_omissions(doom_map, unsupported, has_specials=not spec.terrain.is_static) + refused,
        specials=wiring,
        classes=classes,
    )


def _floor_damage(
    doom_map: DoomMap, sector_types: Int[np.ndarray, " sectors"], sector_flags: Int[np.ndarray, " sectors"]
) -> Float[np.ndarray, " sectors"]:
    """Returns each sector's own `damageamount`, or else the larger of the damages of its type and of its flags."""
    floors = _load_numbers()["floors"]
    damage_by_type = floors[doom_map.numbering]["damage"]
    type_damage = np.array([damage_by_type.get(str(sector_type), 0) for sector_type in sector_types.tolist()], float)
    flag_damage = np.array(floors["flagged_damage"])[sector_flags & 3]
    return np.where(doom_map.sector_damage > 0, doom_map.sector_damage, np.maximum(type_damage, flag_damage))


def _player_starts(doom_map: DoomMap, spots: list[Spot]) -> list[Spot]:
    """Returns each player's own start in order, and then all the deathmatch starts."""
    *player_types, deathmatch_type = _load_numbers()["starts"]
    indices: list[int] = []
    for player_type in player_types:
        # Of several starts for one player, Doom uses the last.
        indices.extend(np.flatnonzero(doom_map.things.type == player_type)[-1:])
    indices.extend(np.flatnonzero(doom_map.things.type == deathmatch_type))
    return [spots[index] for index in indices]


def _tagged_spots(doom_map: DoomMap, spots: list[Spot]) -> dict[str, list[Spot]]:
    """Groups the things' spots by tag. If an invisible marker has a tag, that tag means only the markers."""
    things = doom_map.things
    is_marker = np.isin(things.type, _load_numbers()["markers"])
    marker_tags = set(things.tag[is_marker].tolist())
    spots_by_tag: dict[str, list[Spot]] = {}
    for index, tag in enumerate(things.tag.tolist()):
        if tag and (is_marker[index] or tag not in marker_tags):
            spots_by_tag.setdefault(str(tag), []).append(spots[index])
    return spots_by_tag


def _place_things(
    doom_map: DoomMap, spots: list[Spot], is_present: Bool[np.ndarray, " things"], kind_by_type: Mapping[int, str]
) -> tuple[list[Thing], Counter[int]]:
    """Returns the things that have a kind, and counts of the types that have none."""
    non_entity_types = _load_numbers()["starts"] + _load_numbers()["markers"]
    placed = []
    unknown_types: Counter[int] = Counter()
    for index, thing_type in enumerate(doom_map.things.type.tolist()):
        if not is_present[index]:
            continue
        if thing_type in kind_by_type:
            placed.append(Thing(kind_by_type[thing_type], spots[index], bool(doom_map.things.ambush[index])))
        elif thing_type not in non_entity_types:
            unknown_types[thing_type] += 1
    return placed, unknown_types


def _translate_thing_specials(
    doom_map: DoomMap,
    is_present: Bool[np.ndarray, " things"],
    kind_by_type: Mapping[int, str],
    kinds: Mapping[str, KindSpec],
    specials: Mapping[str, SpecialSpec],
) -> tuple[list[Trigger], Counter[int]]:
    """Returns triggers for the specials that things' deaths run, and counts of those that are not simulated.

    A trigger belongs to a kind and not to one entity, so all the things of a type must have the same special.
    """
    things = doom_map.things
    triggers = []
    unsupported: Counter[int] = Counter()
    for thing_type in np.unique(things.type[is_present & (things.special[:, 0] != 0)]).tolist():
        indices = np.flatnonzero(is_present & (things.type == thing_type))
        is_shared = (things.special[indices] == things.special[indices[0]]).all()
        kind = kind_by_type.get(thing_type)
        trigger = None
        if is_shared and kind is not None and kinds[kind].health > 0:
            trigger = death_trigger(doom_map, indices[0], kind, specials)
        if trigger:
            triggers.append(trigger)
        else:
            unsupported.update(things.special[indices, 0].tolist())
    return triggers, unsupported


def _list_unsimulated(doom_map: DoomMap, unsupported: _Unsupported, ignore_scripts: bool) -> list[str]:
    """Lists everything in the map that has no effect here, even if it would change only the picture."""
    notes = list(doom_map.unsupported_effects)
    notes += _format_counts("line specials", unsupported.line_specials)
    notes += _format_counts("sector specials", unsupported.sector_specials)
    notes += _format_counts("things of unknown types", unsupported.thing_types)
    if doom_map.has_scripts:
        notes.append("ACS scripts")
    if doom_map.has_decorate and ignore_scripts:
        notes.append("DECORATE actors")
    if doom_map.has_animations:
        notes.append("the file's own animations and switches")
    notes += doom_map.omissions
    notes += _format_counts("things' specials", unsupported.thing_specials)
    return notes


def _list_omissions(doom_map: DoomMap, unsupported: _Unsupported, has_specials: bool) -> list[str]:
    """Lists what has no effect here and would change play. Specials count only if the user has not turned them off."""
    harmless = omission_table()["harmless"]
    notes = ["ACS scripts"] if doom_map.has_scripts else []
    notes += doom_map.omissions
    notes += [effect for effect in EFFECTS_ON_PLAY if effect in doom_map.unsupported_effects]
    notes += _format_counts("things of unknown types", drop_harmless(unsupported.thing_types, harmless["things"]))
    if has_specials:
        harmless_lines = harmless[doom_map.numbering]["lines"]
        harmless_sectors = harmless[doom_map.numbering]["sectors"]
        notes += _format_counts("line specials", drop_harmless(unsupported.line_specials, harmless_lines))
        notes += _format_counts("sector specials", drop_harmless(unsupported.sector_specials, harmless_sectors))
        notes += _format_counts("things' specials", drop_harmless(unsupported.thing_specials, harmless_lines))
    return notes


def _coverage(doom_map: DoomMap, unsupported: _Unsupported) -> dict[str, list[int]]:
    """Returns [simulated, total] for the map's line specials, sector specials and things."""

    def count(numbers: Int[np.ndarray, " rows"], missing: Counter[int]) -> list[int]:
        total = int(np.count_nonzero(numbers))
        return [total - missing.total(), total]

    return {
        "lines": count(doom_map.line_special, unsupported.line_specials),
        "sectors": count(doom_map.sector_special, unsupported.sector_specials),
        "things": count(doom_map.things.type, unsupported.thing_types),
    }


def _format_counts(label: str, counts: Counter[int]) -> list[str]:
    """Returns one note such as "line specials: 80 (x2)", or no note if nothing but 0 was counted."""
    items = [f"{number} (x{count})" for number, count in sorted(counts.items()) if number]
    return [f"{label}: {', '.join(items)}"] if items else []
