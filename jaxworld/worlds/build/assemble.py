"""A checked source to a World."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxworld.backend.forking import require_threads
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import BUTTONS
from jaxworld.core.kinds import Kinds, Pool
from jaxworld.core.world import World
from jaxworld.errors import match_name
from jaxworld.learned.growth import unexplored
from jaxworld.ops.surrogates import Softness
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.player.bot import Bot
from jaxworld.stages.spawning import Spawner
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS, estimate_demand
from jaxworld.worlds.build.clips import pack_clips
from jaxworld.worlds.build.combat_stages import add_combat, add_consequences
from jaxworld.worlds.build.kind_table import Cast, choose_cast, pool_of
from jaxworld.worlds.build.learned_stages import restage
from jaxworld.worlds.build.levels import read_levels
from jaxworld.worlds.build.placement import place_things, usable_starts
from jaxworld.worlds.build.renderer import build_renderer, needs_wads, open_gallery
from jaxworld.worlds.build.rules import build_script, mentions, pack_marks
from jaxworld.worlds.build.stages import Staging, add_company, add_outcome, add_walking
from jaxworld.worlds.build.terrain import Land, open_land
from jaxworld.worlds.build.unused_keys import check_other_keys
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.level import Level
from jaxworld.worlds.library import all_kinds, all_specials, all_weapons
from jaxworld.worlds.spec import MAX_PLAYERS, Source, WorldSpec

_RECIPE = 2  # begins what a fingerprint hashes. Stored states, runs and recordings need it to stay.


@dataclass(frozen=True)
class Assembly:
    """A world and what it was made from."""

    world: World
    cast: Cast
    levels: list[Level]
    land: Land
    missing_pictures: list[str]
    max_seats: int  # for which every level has a place to start


@standard_promotion()
def assemble(source: Source, resolution: tuple[int, int]) -> Assembly:
    require_threads()
    spec, known = source.spec, all_kinds(source)
    named, _, words = mentions(source, known)
    numbered, wad = read_levels(source, known)
    levels = list(numbered.values())
    cast = choose_cast(source, known, all_weapons(source), named | {t.kind for level in levels for t in level.things})
    check_other_keys(source, cast.kinds, all_specials(source))
    demand = estimate_demand(source, known, levels)
    kinds = _kind_tables(cast, levels, demand.spare)
    land = open_land(source, levels)
    starts = usable_starts(land, levels, kinds)

    staging = Staging(kinds)
    add_walking(staging, spec)
    for name, kind in cast.kinds.items():
        staging.need(pool_of(name, kind), *kind.attributes)
    add_combat(staging, cast)
    land.add_senses(staging)
    add_consequences(staging, cast, land.hurts, words | {"damage"} if land.crushes else words, land.keys)
    add_company(staging, spec, pack_marks(starts))
    kinds = kinds.replace(attributes={name: _first_values(cast, staging, name) for name in staging.attributes})
    script = build_script(source, kinds, levels, staging.attributes, demand.waiting)
    if script.stage:
        staging.stages["rules"] = script.stage
    land.add_works(staging)
    add_outcome(staging, spec)

    if spec.episode.respawn and not all(starts):
        source.refuse(("episode", "respawn"), "players come back at a level's starts, and this one has none")
    needs_start = all(spawn.kind.casefold() != "player" for spawn in spec.spawns)
    spawner = from_numpy(Spawner)(
        placements=place_things(land, levels, kinds, starts, needs_start, hears="deaf" in staging.attributes),
        variables={name: np.float64(value) for name, value in spec.variables.items()},
        opening=script.opening,
        attribute_slots=tuple(staging.attributes.items()),
        events=tuple((name, *event) for name, event in staging.events.items()),
        head_start=spec.episode.start_tick,
    )
    gallery = open_gallery(cast, wad)
    moves = [
        name in named or pool_of(name, kind) <= Pool.PLAYERS or (spec.episode.combat and (kind.health or kind.impact))
        for name, kind in cast.kinds.items()
    ]
    where = source.where(("episode", "buttons"))
    world = World(
        terrain=land.terrain(cast.column("radius")[np.array(moves, bool)].max()),
        kinds=kinds,
        renderer=build_renderer(cast, land, gallery, resolution),
        spawner=spawner,
        numbers=script.numbers,
        stage_table=staging.stages,
        stage_order=tuple(staging.stages),
        name=source.name,
        options=json.dumps(source.options),
        players=spec.episode.players,
        levels=tuple(numbered),
        buttons=tuple(dict.fromkeys(match_name(name, BUTTONS, "button", where) for name in spec.episode.buttons)),
        origin=_fingerprint(cast, levels, gallery.art.wads if gallery.art and needs_wads(cast, wad) else ()),
        softness=from_numpy(Softness)(np.float64(spec.gradients.softness)) if spec.gradients.softness else None,
        bots=Bot() if spec.episode.taken_seats > spec.episode.players else None,
    )
    gallery.warn_of_missing(source.name)
    world = jax.device_put(jax.tree.map(_plain_array, world))
    if spec.terrain.unexplored:
        with source.blaming(("terrain", "unexplored")):
            world = unexplored(world)
    max_seats = min(map(len, starts)) if needs_start else MAX_PLAYERS
    return Assembly(restage(world, source), cast, levels, land, sorted(set(gallery.missing)), max_seats)


def _plain_array(leaf: Any) -> np.ndarray:
    """Integers are 32-bit even where floats are 64-bit."""
    array = np.asarray(leaf)
    return array.astype(np.int32) if array.dtype == np.int64 else array


def _kind_tables(cast: Cast, levels: Sequence[Level], spare: Mapping[str, int]) -> Kinds:
    pool_ends = cast.pool_ends(levels, spare)
    earlier = cast.pool_ends(levels, {name: min(slots, DEFAULT_SLOTS) for name, slots in spare.items()})
    return from_numpy(Kinds)(
        names=tuple(cast.kinds),
        pools=tuple(int(pool_of(name, kind)) for name, kind in cast.kinds.items()),
        pool_ends=pool_ends,
        radius=cast.column("radius"),
        height=cast.column("height"),
        health=cast.column("health"),
        solid=cast.column("solid", bool),
        hangs=cast.column("hangs", bool),
        semantic=cast.semantic,
        attributes={},
        clips=pack_clips(cast.clips)[0],
        caps=cast.caps(levels),
        earlier_pool_ends=() if earlier == pool_ends else earlier,
    )


def _first_values(cast: Cast, staging: Staging, name: str) -> np.ndarray:
    usual = staging.first_values.get(name, np.zeros(len(cast.kinds)))
    return np.array(
        [kind.attributes.get(name, value) for kind, value in zip(cast.kinds.values(), usual, strict=True)], float
    )


def _without_room(spec: WorldSpec) -> WorldSpec:
    """More room changes nothing in an episode that had enough."""
    changes = {
        "terrain": spec.terrain.model_copy(update={"capped": False}),
        "episode": spec.episode.model_copy(update={"slots": None}),
        "rules": [rule.model_copy(update={"slots": None, "capped": False}) for rule in spec.rules],
    }
    return spec.model_copy(update=changes)


def _fingerprint(cast: Cast, levels: Sequence[Level], wads: Sequence[Wad]) -> str:
    """Paths and defaults are left out, so it survives moving a file and adding a key to the format."""
    left_out: dict[str, Any] = {
        "terrain": {"wad", "iwad", "map", "vox"},
        "version": True,
        "extends": True,
        "description": True,
        "view": True,
        "gradients": True,
        "kinds": True,
        "weapons": True,
    }
    parts = [
        _RECIPE,
        _without_room(cast.source.spec).model_dump(mode="json", exclude=left_out, exclude_defaults=True),
        [
            {
                name: entry.model_dump(mode="json", exclude={"capped"}, exclude_defaults=True)
                for name, entry in table.items()
            }
            for table in (cast.kinds, cast.weapons)
        ],
        [level.facts.get("digest", level.facts.get("map")) for level in levels],
        [wad.digest for wad in wads],
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
