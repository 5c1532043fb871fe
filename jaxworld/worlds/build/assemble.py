"""Builds a `World` from a validated source."""

import functools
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
from jaxworld.core.attributes import Attribute
from jaxworld.core.kinds import Kinds
from jaxworld.core.world import World
from jaxworld.errors import match_name
from jaxworld.ops.surrogates import Softness
from jaxworld.ops.trees import from_numpy
from jaxworld.stages.clips import pack_clips
from jaxworld.stages.context import BuildContext
from jaxworld.stages.order import build_stages
from jaxworld.stages.player.bot import Bot
from jaxworld.stages.spawning import Spawner
from jaxworld.storage.kind_names import register_kind_names
from jaxworld.worlds.build.capacity import DEFAULT_SLOTS, estimate_capacity
from jaxworld.worlds.build.kind_table import KindTable, choose_pool, select_kinds
from jaxworld.worlds.build.learned_stages import apply_stages_table
from jaxworld.worlds.build.levels import read_levels
from jaxworld.worlds.build.placement import find_usable_starts, place_things
from jaxworld.worlds.build.places import hash_places
from jaxworld.worlds.build.renderer import build_renderer, needs_wads, open_assets
from jaxworld.worlds.build.rules import (
    CompiledRules,
    add_rule_properties,
    compile_rules,
    find_references,
    pack_place_set,
)
from jaxworld.worlds.build.scripts import (
    adapt_to_scripts,
    build_scripts,
    find_script_kinds,
    prepare_for_scripts,
    with_room_for_scripts,
    with_splashes,
    without_lost_weapons,
)
from jaxworld.worlds.build.shared_grid import SharedGridBuilder
from jaxworld.worlds.build.terrain import TerrainBuilder, make_terrain_builder
from jaxworld.worlds.build.unused_keys import check_unused_keys
from jaxworld.worlds.contents import gather_contents
from jaxworld.worlds.formats.cfg import fingerprinted_spec
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.level import Level
from jaxworld.worlds.library import resolve_kinds, resolve_specials, resolve_weapons
from jaxworld.worlds.spec import MAX_PLAYERS, Source, WorldSpec

# The first thing that a fingerprint hashes. It must stay as it is, or stored states, runs and recordings stop matching.
_FINGERPRINT_VERSION = 2
# The parts of a spec that a fingerprint leaves out. Kinds, weapons and WADs are hashed by their resolved content.
_NOT_IN_FINGERPRINT: dict[str, Any] = {
    "terrain": {"wad", "iwad", "map", "vox"},
    "version": True,
    "extends": True,
    "description": True,
    "view": True,
    "gradients": True,
    "kinds": True,
    "weapons": True,
}
_KEYS_NOT_IN_FINGERPRINT = {"capped", "counts_as_kill", "counts_as_item", "autofire"}  # of kinds and weapons
# The super shotgun's clip has gained a cue, and is hashed as it was released.
_CORRECTED_CLIP = ("BCDEF:7 G:6 H:6:again A:5:again", "BCDEF:7 GH:6 A:5:again")
# A saved world lists its attributes and events, and `jw.load(path, like=world)` needs the same order. So these names
# come first, and the others follow in the order in which they were added.
_FIRST_ATTRIBUTES = ("still_until", "turn_held", "crouch", "jump_wait", "eye_offset", "eye_sink", "eye_rise")
_FIRST_EVENTS = ("fired", "attacked", "shove", "blasted", "origin_x", "origin_y")


@dataclass(frozen=True)
class Assembly:
    """A world and what it was built from."""

    world: World
    kind_table: KindTable
    levels: list[Level]
    terrain_builder: TerrainBuilder
    missing_pictures: list[str]
    max_seats: int  # the most players for which every level has a start


@standard_promotion()
def assemble(source: Source, resolution: tuple[int, int]) -> Assembly:
    """Builds the world that a source describes, with frames of the given height and width."""
    require_threads()

    # The levels, and the kinds that they, their scripts and the rules use
    library = resolve_kinds(source)
    mentioned_kinds, _, rule_words = find_references(source, library)
    levels_by_number, wads = read_levels(source, library)
    levels = list(levels_by_number.values())
    source = adapt_to_scripts(source, levels)
    spec = source.spec
    moved_kinds, given_kinds = find_script_kinds(levels)
    mentioned_kinds |= moved_kinds
    placed_kinds = {thing.kind for level in levels for thing in level.things}
    table = select_kinds(source, library, resolve_weapons(source), mentioned_kinds | placed_kinds | given_kinds)
    table = with_splashes(without_lost_weapons(table, levels, rule_words), library, levels)
    levels = [with_room_for_scripts(table, level) for level in levels]
    check_unused_keys(source, table.kinds, resolve_specials(source))
    capacity = estimate_capacity(source, library, levels)
    kinds = _build_kinds(table, levels, capacity.spawn_slots)
    terrain_builder = make_terrain_builder(source, levels)
    contents = gather_contents(levels)
    starts = find_usable_starts(terrain_builder, contents, kinds)
    fewest_starts = int(starts.counts(contents.levels).min())

    # The stages. The rules are compiled when their turn comes, against the attributes that exist by then.
    @functools.cache
    def compiled_rules() -> CompiledRules:
        return compile_rules(
            source, context.kinds_with_attributes(), levels, context.attribute_slots, capacity.queue_slots
        )

    context: BuildContext = BuildContext(
        kind_table=table,
        kinds=kinds,
        terrain=terrain_builder.features,
        starts=pack_place_set(starts, contents.levels),
        rule_words=rule_words,
        build_rules=lambda: compiled_rules().stage,
        build_scripts=lambda: build_scripts(context, levels),
        simulates_start=any(level.scripts for level in levels),
    )
    for name, kind in table.kinds.items():
        context.add(*(Attribute(attribute, choose_pool(name, kind)) for attribute in kind.attributes))
    add_rule_properties(context)
    prepare_for_scripts(context, levels)
    stages = build_stages(context)
    if isinstance(terrain_builder, SharedGridBuilder):
        stages = {name: terrain_builder.place_specials(stage) for name, stage in stages.items()}
    rules = compiled_rules()

    # The initial state
    if spec.episode.respawn and not fewest_starts:
        source.fail(("episode", "respawn"), "players come back at a level's starts, and this one has none")
    needs_starts = all(spawn.kind.casefold() != "player" for spawn in spec.spawns)
    spawner = from_numpy(Spawner)(
        placements=place_things(terrain_builder, contents, kinds, starts, needs_starts, context.attribute_slots),
        variables={name: np.float64(value) for name, value in spec.variables.items()},
        opening=rules.initial_spawns,
        attribute_slots=tuple(_in_stored_order(context.attribute_slots, _FIRST_ATTRIBUTES)),
        events=tuple((name, shape, dtype) for name, (shape, dtype) in _in_stored_order(context.events, _FIRST_EVENTS)),
        head_start=spec.episode.start_tick,
        warm_up=tuple(name for name in stages if name != "rules") if context.simulates_start else (),
    )

    assets = open_assets(table, wads)
    world = World(
        terrain=terrain_builder.build_terrain(_max_moving_radius(table, mentioned_kinds)),
        kinds=context.kinds_with_attributes(),
        renderer=build_renderer(table, terrain_builder, assets, resolution, "flashes" in stages, hash_places(levels)),
        spawner=spawner,
        numbers=rules.numbers,
        stage_table=stages,
        stage_order=tuple(stages),
        name=source.name,
        options=json.dumps(source.options),
        players=spec.episode.players,
        levels=levels[0].stack.numbers if levels[0].stack else tuple(levels_by_number),
        buttons=_resolve_buttons(source),
        origin=_fingerprint(table, levels, assets.wads if needs_wads(table) else ()),
        softness=from_numpy(Softness)(np.float64(spec.gradients.softness)) if spec.gradients.softness else None,
        bots=Bot() if spec.episode.total_players > spec.episode.players else None,
    )
    assets.warn_of_missing(source.name)
    world = jax.device_put(jax.tree.map(_narrow_integers, world))
    if spec.terrain.unexplored:
        world = _hide_unexplored(world, source)
    world = apply_stages_table(world, source)
    register_kind_names(world)
    return Assembly(
        world=world,
        kind_table=table,
        levels=levels,
        terrain_builder=terrain_builder,
        missing_pictures=sorted(set(assets.missing)),
        max_seats=fewest_starts if needs_starts else MAX_PLAYERS,
    )


def _build_kinds(table: KindTable, levels: Sequence[Level], spare_slots: Mapping[str, int]) -> Kinds:
    """Returns the kinds' arrays without their attributes, which depend on the stages."""
    pool_ends = table.pool_ends(levels, spare_slots)
    # jaxworld 0.1 gave DEFAULT_SLOTS to each kind that rules spawn. Its saved states are padded to the larger pools.
    released_pool_ends = table.pool_ends(
        levels, {name: min(slots, DEFAULT_SLOTS) for name, slots in spare_slots.items()}
    )
    clips, _ = pack_clips(table.clips)
    return from_numpy(Kinds)(
        names=tuple(table.kinds),
        pools=tuple(int(choose_pool(name, kind)) for name, kind in table.kinds.items()),
        pool_ends=pool_ends,
        radius=table.column("radius"),
        height=table.column("height"),
        health=table.column("health"),
        solid=table.column("solid", bool),
        hangs=table.column("hangs", bool),
        semantic=table.semantic,
        attributes={},
        clips=clips,
        caps=table.caps(levels),
        earlier_pool_ends=() if released_pool_ends == pool_ends else released_pool_ends,
        kill_exceptions=tuple(
            index
            for index, kind in enumerate(table.kinds.values())
            if kind.counts_as_kill not in (None, kind.category == "monster")
        ),
        counted_items=tuple(np.flatnonzero(table.column("counts_as_item", bool)).tolist()),
    )


def _in_stored_order(entries: dict[str, Any], first: tuple[str, ...]) -> list[tuple[str, Any]]:
    names = dict.fromkeys([*first, *entries])
    return [(name, entries[name]) for name in names if name in entries]


def _max_moving_radius(table: KindTable, mentioned_kinds: set[str]) -> float:
    """Returns the radius of the widest kind that can move. Rules can move any kind that they mention."""
    has_combat = table.source.spec.episode.combat
    return max(
        kind.radius
        for name, kind in table.kinds.items()
        if name == "player" or name in mentioned_kinds or (has_combat and (kind.health or kind.impact))
    )


def _resolve_buttons(source: Source) -> tuple[str, ...]:
    where = source.where(("episode", "buttons"))
    return tuple(dict.fromkeys(match_name(name, BUTTONS, "button", where) for name in source.spec.episode.buttons))


def _narrow_integers(leaf: Any) -> np.ndarray:
    """Returns a leaf as an array. Integers are 32-bit even where floats are 64-bit."""
    array = np.asarray(leaf)
    return array.astype(np.int32) if array.dtype == np.int64 else array


def _hide_unexplored(world: World, source: Source) -> World:
    # Imported here, so that `import jaxworld` does not load the networks.
    from jaxworld.learned.growth import unexplored

    with source.errors_at(("terrain", "unexplored")):
        return unexplored(world)


def _without_capacities(spec: WorldSpec) -> WorldSpec:
    """Clears the settings that only give room. More room changes nothing in an episode that had enough."""
    updates = {
        "terrain": spec.terrain.model_copy(update={"capped": False}),
        "episode": spec.episode.model_copy(update={"slots": None}),
        "rules": [rule.model_copy(update={"slots": None, "capped": False}) for rule in spec.rules],
    }
    return spec.model_copy(update=updates)


def _fingerprint(table: KindTable, levels: Sequence[Level], wads: Sequence[Wad]) -> str:
    """Hashes the world's content. Paths and defaults are left out, so it survives a moved file or a new format key."""

    def dump_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: entry.model_dump(mode="json", exclude=_KEYS_NOT_IN_FINGERPRINT, exclude_defaults=True)
            for name, entry in entries.items()
        }

    spec = fingerprinted_spec(_without_capacities(table.source.spec))
    if isinstance(spec.terrain.grid, list | dict):  # the levels' digests cover the grids, however they are written
        spec = spec.model_copy(update={"terrain": spec.terrain.model_copy(update={"grid": None, "levels": [0]})})
    parts = [
        _FINGERPRINT_VERSION,
        spec.model_dump(mode="json", exclude=_NOT_IN_FINGERPRINT, exclude_defaults=True),
        [dump_entries(table.kinds), dump_entries(table.weapons)],
        [level.metadata.get("digest", level.metadata.get("map")) for level in levels],
        [wad.digest for wad in wads],
    ]
    if any(level.scripts for level in levels):  # the same files also make a world without them
        parts.append("scripts")
    return hashlib.sha256(json.dumps(parts, sort_keys=True).replace(*_CORRECTED_CLIP).encode()).hexdigest()[:16]
