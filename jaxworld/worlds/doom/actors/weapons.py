"""Turns the blueprint of a weapon class into the keys of a weapon."""

from collections.abc import Mapping

from jaxworld.stages.clips import Cue
from jaxworld.worlds.doom.actors.actions import Timeline, build_timeline
from jaxworld.worlds.doom.actors.blueprint import Blueprint, Entry
from jaxworld.worlds.doom.actors.expressions import UnsupportedError
from jaxworld.worlds.doom.actors.items import find_ammo
from jaxworld.worlds.doom.actors.states import INVISIBLE_CLIP, State, Step, follow, format_clip

# Of Doom's weapons, by their rank in the library. A lower order is preferred.
SELECTION_ORDERS = (3700, 2800, 2500, 2200, 1900, 1300, 700, 400, 100)
_SPARE_SLOT = 9  # for a weapon that names none; Doom's own have 1 to 7


def build_weapon(blueprint: Blueprint, classes: Mapping[str, Blueprint]) -> Entry:
    """Returns the keys of a class's weapon."""
    values = blueprint.values
    ammo = find_ammo(blueprint, classes)
    weapon: Entry = blueprint.weapon | {
        "slot": int(values["weapon.slotnumber"]) or _SPARE_SLOT,
        "rank": sum(order > values["weapon.selectionorder"] for order in SELECTION_ORDERS),
        "ammo": ammo[0] if ammo else None,
        "ammo_use": values["weapon.ammouse"],
        "autofire": "noautofire" not in blueprint.flags,
        "clips": dict(blueprint.weapon.get("clips", {})),
    }
    for label, mark in (("select", "raise"), ("deselect", "lower")):
        if not blueprint.inherits_label(label):
            _check_switch(blueprint, label, mark)
    if not blueprint.inherits_label("ready") or "ready" not in weapon["clips"]:
        ready = build_timeline(follow(_first_state(blueprint, "ready")), blueprint, "ready", [])
        if ready.loop_start is None or "ready" not in ready.marks:
            raise UnsupportedError("Ready states that are no loop of A_WeaponReady")
        weapon["clips"]["ready"] = format_clip(ready.steps, ready.loop_start or None)
    if not (blueprint.inherits_label("fire") and blueprint.inherits_label("flash") and "attack" in weapon):
        _add_firing(weapon, blueprint)
    return weapon


def _first_state(blueprint: Blueprint, label: str) -> State:
    state = blueprint.labels.get(label)
    if state is None:
        raise UnsupportedError(f"a weapon without {label.title()} states")
    return state


def _check_switch(blueprint: Blueprint, label: str, mark: str) -> None:
    """Every weapon is raised and lowered at one speed, which is that of one such action in each tick."""
    start = _first_state(blueprint, label)
    sequence = follow(start)
    for state in sequence.states:
        alone = sequence._replace(states=[state], loop_start=None)
        if state.ticks != 1 or mark not in build_timeline(alone, blueprint, label, []).marks:
            raise UnsupportedError(f"{label.title()} states other than A_{mark.title()} in each tick", state.place)


def _add_firing(weapon: Entry, blueprint: Blueprint) -> None:
    start = _first_state(blueprint, "fire")
    sequence = follow(start, ["ready"])
    fire = build_timeline(sequence, blueprint, "fire", [Cue.ATTACK, Cue.AGAIN, "attack"])
    if sequence.exit is None or "attack" not in fire.attacks:
        raise UnsupportedError("Fire states that do not attack and then go to Ready", start.place)
    if "ready" in fire.marks:
        raise UnsupportedError("A_WeaponReady in the Fire states", start.place)
    volleys = fire.attacks["attack"].get("volleys", [[0]])
    if any(volley != volleys[0] for volley in volleys):
        raise UnsupportedError("a weapon whose shots have different angles", start.place)
    if "ammo" not in fire.marks:
        weapon["ammo_use"] = 0
    weapon |= {"steady": False, "boost": None, **fire.keys, "attack": fire.attacks["attack"]}
    weapon["clips"] |= {"fire": format_clip(fire.steps), "flash": _flash_clip(blueprint, fire)}


def _flash_clip(blueprint: Blueprint, fire: Timeline) -> str:
    """A flash clip starts with the shot, so it leaves out what an earlier A_GunFlash shows before that."""
    start = blueprint.labels.get("flash")
    if start is None or "flash" not in fire.marks:
        return INVISIBLE_CLIP
    first_attack = [step.cue for step in fire.steps].index(Cue.ATTACK)
    ticks_missed = sum(step.ticks for step in fire.steps[:first_attack]) - fire.marks["flash"]
    steps: list[Step] = []
    for step in build_timeline(follow(start, ["lightdone"]), blueprint, "flash", []).steps:
        if step.ticks > ticks_missed:
            steps.append(step._replace(ticks=step.ticks - max(ticks_missed, 0)))
        ticks_missed -= step.ticks
    return format_clip(steps) or INVISIBLE_CLIP
