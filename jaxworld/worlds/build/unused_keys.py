"""Refuses a key that a world's own file sets and that can do nothing there, since its author expects it to."""

from collections.abc import Mapping

from jaxworld.worlds.spec import KindSpec, Source, SpecialSpec, Table, TerrainSpec

# For a key, the others of its table of which it needs one
_KIND_NEEDS = {
    **dict.fromkeys(("melee", "ranged", "heals", "boldness", "reluctance", "persistence", "shoots_within"), ("hunts",)),
    **dict.fromkeys(("drops", "pain_chance", "burst"), ("health",)),
    **dict.fromkeys(("homing", "homing_chance"), ("impact",)),
    "speed": ("hunts", "impact"),
    "always_taken": ("gives",),
}
_SPECIAL_NEEDS = dict.fromkeys(("to", "offset", "speed", "wait", "back", "back_speed", "cycles", "crush"), ("moves",))


def check_terrain_keys(source: Source) -> None:
    terrain = source.spec.terrain
    has_voxels = bool(terrain.voxels or terrain.vox or terrain.generator == "blocks")
    needs = {
        "cell": (terrain.grid or source.spec.rules, "a `grid`"),  # it is also the reach of a rule's `inside`
        "legend": (terrain.grid, "a `grid`"),
        "size": (terrain.generator, "a `generator`"),
        "edit_chunks": (has_voxels, "voxels (`voxels = true`)"),
        "capped": (has_voxels, "voxels (`voxels = true`)"),
    }
    for key, (holds, what) in needs.items():
        if not holds and getattr(terrain, key) != TerrainSpec.model_fields[key].default:
            source.refuse(("terrain", key), f"`{key}` does nothing without {what}, and this world has none")


def check_other_keys(source: Source, kinds: Mapping[str, KindSpec], specials: Mapping[str, SpecialSpec]) -> None:
    """`kinds` are those that the world uses, with all that they inherit."""
    spec = source.spec
    for name in spec.kinds.keys() & kinds.keys() - {"player"}:
        _check_needs(source, "kinds", name, spec.kinds[name], kinds[name], _KIND_NEEDS)
        if spec.kinds[name].weapons:
            source.refuse(("kinds", name, "weapons"), "only the player has `weapons`. A monster has `ranged`.")
    parents = {special.inherits for special in spec.specials.values()}
    for name in spec.specials.keys() - parents:
        _check_needs(source, "specials", name, spec.specials[name], specials[name], _SPECIAL_NEEDS)
    for index, rule in enumerate(spec.rules):
        for key in ("slots", "capped"):
            if getattr(rule, key) and rule.after is None:
                source.refuse(
                    ("rules", index, key),
                    f"a rule's `{key}` is for matches that wait for `after`. For what it spawns, set the kind's.",
                )


def _check_needs(
    source: Source, section: str, name: str, own: Table, whole: Table, needs: Mapping[str, tuple[str, ...]]
) -> None:
    """A file that itself turns the needed key off has seen to it."""
    for key in sorted(own.model_fields_set & needs.keys()):
        is_met = any(getattr(whole, other) or other in own.model_fields_set for other in needs[key])
        if not is_met and getattr(own, key) != type(own).model_fields[key].default:
            wanted = " or ".join(f"`{other}`" for other in needs[key])
            source.refuse((section, name, key), f"`{key}` does nothing without {wanted}, which {name!r} lacks")
