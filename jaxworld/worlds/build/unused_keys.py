"""Rejects a key that a world file sets but that can have no effect there, since its author expects it to have one."""

from collections.abc import Mapping

from jaxworld.config.tables import Table
from jaxworld.worlds.spec import KindSpec, Source, SpecialSpec, TerrainSpec

# By key, the other keys of the same table of which at least one must be set for it to have an effect
_KIND_PREREQUISITES = {
    **dict.fromkeys(("melee", "ranged", "heals", "boldness", "reluctance", "persistence", "shoots_within"), ("hunts",)),
    **dict.fromkeys(("drops", "pain_chance", "burst"), ("health",)),
    **dict.fromkeys(("homing", "homing_chance"), ("impact",)),
    "speed": ("hunts", "impact"),
    "always_taken": ("gives",),
}
_SPECIAL_PREREQUISITES = dict.fromkeys(
    ("to", "offset", "speed", "wait", "back", "back_speed", "cycles", "crush"), ("moves",)
)


def check_terrain_keys(source: Source) -> None:
    """Raises for a key of [terrain] that belongs to another type of terrain."""
    terrain = source.spec.terrain
    has_voxels = bool(terrain.voxels or terrain.vox or terrain.generator == "blocks")
    prerequisites = {
        "cell": (terrain.grid or source.spec.rules, "a `grid`"),  # it is also the reach of a rule's `inside`
        "legend": (terrain.grid, "a `grid`"),
        "size": (terrain.generator, "a `generator`"),
        "doors": (terrain.generator == "maze", "generated mazes"),
        "edit_chunks": (has_voxels, "voxels (`voxels = true`)"),
        "capped": (has_voxels, "voxels (`voxels = true`)"),
    }
    for key, (is_met, prerequisite) in prerequisites.items():
        if not is_met and getattr(terrain, key) != TerrainSpec.model_fields[key].default:
            source.fail(("terrain", key), f"`{key}` does nothing without {prerequisite}, and this world has none")


def check_unused_keys(source: Source, kinds: Mapping[str, KindSpec], specials: Mapping[str, SpecialSpec]) -> None:
    """Raises for a key of a kind, a special or a rule that has no effect.

    Args:
        source: The world's source.
        kinds: The kinds that the world uses, with inheritance applied.
        specials: All specials, with inheritance applied.
    """
    spec = source.spec
    for name in (spec.kinds.keys() & kinds.keys()) - {"player"}:
        _check_prerequisites(source, ("kinds", name), spec.kinds[name], kinds[name], _KIND_PREREQUISITES)
        if spec.kinds[name].weapons:
            source.fail(("kinds", name, "weapons"), "only the player has `weapons`. A monster has `ranged`.")

    # A special that others inherit from may leave `moves` to them.
    parents = {special.inherits for special in spec.specials.values()}
    for name in spec.specials.keys() - parents:
        _check_prerequisites(source, ("specials", name), spec.specials[name], specials[name], _SPECIAL_PREREQUISITES)

    for index, rule in enumerate(spec.rules):
        for key in ("slots", "capped"):
            if getattr(rule, key) and rule.after is None:
                source.fail(
                    ("rules", index, key),
                    f"a rule's `{key}` is for matches that wait for `after`. For what it spawns, set the kind's.",
                )


def _check_prerequisites(
    source: Source,
    entry_key: tuple[str, str],
    declared: Table,
    resolved: Table,
    prerequisites: Mapping[str, tuple[str, ...]],
) -> None:
    """Checks one entry. `declared` is the entry as the file has it, and `resolved` is that with inheritance applied."""
    declared_keys = declared.model_fields_set
    for key in sorted(declared_keys & prerequisites.keys()):
        # A file that explicitly turns a prerequisite off is taken to know what it does.
        is_met = any(getattr(resolved, other) or other in declared_keys for other in prerequisites[key])
        if not is_met and getattr(declared, key) != type(declared).model_fields[key].default:
            needed = " or ".join(f"`{other}`" for other in prerequisites[key])
            source.fail((*entry_key, key), f"`{key}` does nothing without {needed}, which {entry_key[1]!r} lacks")
