"""Gives action functions their effects, and turns a sequence of states into timed steps with one attack."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from jaxworld.stages.clips import Cue
from jaxworld.worlds.doom.actors.blueprint import Blueprint, vocabulary
from jaxworld.worlds.doom.actors.expressions import Arguments, Dice, UnsupportedError
from jaxworld.worlds.doom.actors.states import FOREVER, Attack, Effect, Sequence, State, Step

_MISSILE_HEIGHT = 32  # units above the feet, at which monsters launch projectiles
_BULLET_DICE = 3
_MELEE_DICE = 8
_PUNCH_SPREAD = 5.6  # degrees
_USES_AMMO = 1  # this and the next are flags of A_FireBullets
_BULLETS_NOT_RANDOM = 2
_MONSTER_BULLETS_NOT_RANDOM = 2  # a flag of A_CustomBulletAttack


class Timeline(NamedTuple):
    """A sequence of states in the terms of a clip."""

    steps: list[Step]
    loop_start: int | None
    attacks: dict[str, Attack]  # as in `Effect`
    keys: dict[str, Any]
    marks: dict[str, int]  # the tick at which each is first made


def build_timeline(sequence: Sequence, blueprint: Blueprint, label: str, allowed: Collection[Cue | str]) -> Timeline:
    """Times a sequence's cues. The cue of a state that takes no time moves to the next tick that has none.

    Args:
        sequence: The states.
        blueprint: Their class.
        label: Their label, for messages.
        allowed: The cues, and the keys of attacks, that such a clip can have.
    """
    timeline = Timeline([], None, {}, {}, {})
    volleys: list[list[float]] = []
    pending: list[Effect] = []  # of the states that begin in this tick
    tick = 0
    for index, state in enumerate(sequence.states):
        effect = _find_effect(state, blueprint)
        is_allowed = effect.cue in (Cue.NONE, *allowed) and (not effect.attacks or effect.attacks.keys() & allowed)
        if not is_allowed:
            name = state.action.call.name if isinstance(state.action, Arguments) else "a stock class's action"
            raise UnsupportedError(f"{name} in the {label.title()} states", state.place)
        if index == sequence.loop_start:
            timeline = timeline._replace(loop_start=len(timeline.steps))
        timeline.keys.update(effect.keys)
        for mark in effect.marks:
            timeline.marks.setdefault(mark, tick)

        pending.append(effect)
        is_last = index == len(sequence.states) - 1
        if state.ticks == 0 and effect.cue != Cue.AGAIN and not (is_last and any(each.attacks for each in pending)):
            continue
        ticks = 1 if state.ticks in (0, FOREVER) else state.ticks
        cue = _merge_effects(pending, timeline.attacks, volleys, state)
        timeline.steps.append(Step(state.sprite, state.letter, ticks, state.bright, cue))
        if state.ticks == 0:
            _borrow_tick(timeline.steps, shortens=label != "fire")
        pending = []
        tick += ticks

    if timeline.loop_start == len(timeline.steps):
        raise UnsupportedError(f"a loop of {label.title()} states that takes no time", sequence.states[-1].place)
    if any(effect.cue in (Cue.STRIDE, Cue.LOOK) for effect in pending):
        raise UnsupportedError("a last state that acts and takes no time", sequence.states[-1].place)
    if any(volley != [0] for volley in volleys):
        for attack in timeline.attacks.values():
            if "projectile" in attack:
                attack["volleys"] = volleys
    return timeline


def _borrow_tick(steps: list[Step], shortens: bool) -> None:
    """The last step stands for a state that takes no time. So it shows the frame before, and may take its last tick."""
    if len(steps) < 2:
        return
    steps[-1] = steps[-2]._replace(ticks=1, cue=steps[-1].cue)
    if shortens and steps[-2].ticks > 1:
        steps[-2] = steps[-2]._replace(ticks=steps[-2].ticks - 1)


def _merge_effects(effects: list[Effect], attacks: dict[str, Attack], volleys: list[list[float]], state: State) -> Cue:
    """Returns the one cue of a tick's effects, and adds their attacks to those of the clip."""
    cues = [effect.cue for effect in effects if effect.cue not in (Cue.NONE, Cue.FACE)]
    angles: list[float] = []
    for effect in effects:
        for key, attack in effect.attacks.items():
            without_angles = {name: value for name, value in attack.items() if name != "angles"}
            if attacks.setdefault(key, without_angles) != without_angles:
                raise UnsupportedError("different attacks in one sequence of states", state.place)
            if "projectile" in attack:
                angles += attack.get("angles", [0])
    if angles:
        volleys.append(angles)
    if len(cues) > max(len(angles), 1) or len(set(cues)) > 1:
        raise UnsupportedError("several actions in one tick", state.place)
    return cues[0] if cues else max(effect.cue for effect in effects)


def _find_effect(state: State, blueprint: Blueprint) -> Effect:
    if not isinstance(state.action, Arguments):
        return state.action or Effect()
    arguments = state.action
    name = arguments.call.name.lower()
    if name in vocabulary()["harmless"]["actions"]:
        return Effect()
    if name in _CUSTOM_ACTIONS:
        return _CUSTOM_ACTIONS[name](arguments, blueprint)
    if name not in vocabulary()["actions"]:
        raise arguments.unsupported()

    arguments.limit(0)
    entry = vocabulary()["actions"][name]
    attacks = {key: entry[key] for key in ("melee", "ranged", "burst", "attack") if key in entry}
    cue = Cue.ATTACK if attacks else Cue[entry.get("cue", "none").upper()]
    return Effect(cue, attacks, entry.get("keys", {}), frozenset(entry.get("marks", ())))


def _roll(dice: Dice, faces: int, arguments: Arguments) -> Attack:
    """Returns the damage of a hit that multiplies an argument by the roll of a die."""
    if min(dice.dice, faces) > 1:
        raise arguments.unsupported("with two random factors")
    return {"damage": dice.damage, "dice": dice.dice * faces}


def _explode(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(4)
    arguments.require(2, 1, "flags")
    if len(arguments):
        damage = arguments.number(0)
        radius = arguments.number(1, damage)
    else:
        damage = blueprint.values["explosiondamage"]
        radius = blueprint.values.get("explosionradius", damage)
    if radius != damage:
        raise arguments.unsupported("with a radius other than its damage")
    return Effect(Cue.ATTACK, {"burst": {"blast": damage}})


def _custom_missile(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(5)
    arguments.require(1, _MISSILE_HEIGHT, f"a height other than {_MISSILE_HEIGHT}")
    arguments.require(2, 0, "an offset")
    arguments.require(4, 0, "flags")
    return Effect(Cue.ATTACK, {"ranged": {"projectile": arguments.text(0), "angles": [arguments.number(3, 0)]}})


def _custom_melee(arguments: Arguments, blueprint: Blueprint) -> Effect:
    return Effect(Cue.ATTACK, {"melee": arguments.dice(0, 0)._asdict()})


def _custom_combo(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.require(1, _MISSILE_HEIGHT, f"a height other than {_MISSILE_HEIGHT}")
    return Effect(Cue.ATTACK, {"melee": arguments.dice(2)._asdict(), "ranged": {"projectile": arguments.text(0)}})


def _melee_attack(arguments: Arguments, blueprint: Blueprint) -> Effect:
    return Effect(Cue.ATTACK, {"melee": {"damage": blueprint.values["meleedamage"], "dice": _MELEE_DICE}})


def _bullets(arguments: Arguments, is_random: bool, reach: float) -> Attack:
    spread = {"spread": arguments.number(0), "climb": arguments.number(1)}
    damage = _roll(arguments.dice(3), _BULLET_DICE if is_random else 1, arguments)
    return {"bullets": abs(int(arguments.number(2))) or 1, "reach": reach, **spread, **damage}


def _custom_bullets(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(7)
    flags = arguments.number(6, 0)
    if flags not in (0, _MONSTER_BULLETS_NOT_RANDOM):
        raise arguments.unsupported("with these flags")
    return Effect(Cue.ATTACK, {"ranged": _bullets(arguments, not flags, arguments.number(5, 0) or 2048)})


def _pain_attack(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(1)
    return Effect(Cue.ATTACK, {"ranged": {"summons": arguments.text(0, "lostsoul")}})


def _skull_attack(arguments: Arguments, blueprint: Blueprint) -> Effect:
    return Effect(Cue.ATTACK, {"ranged": {"charge": arguments.number(0, 20), **blueprint.values["damage"]._asdict()}})


def _spawn_item(arguments: Arguments, blueprint: Blueprint) -> Effect:
    """Handles the actions that spawn one actor where the caller stands."""
    for index in range(1, len(arguments)):
        arguments.require(index, 0, "an offset, a velocity, flags or a probability")
    return Effect(attacks={"spawn": {"class": arguments.text(0)}})


def _fire_missile(arguments: Arguments, blueprint: Blueprint) -> Effect:
    for index in range(3, len(arguments)):
        arguments.require(index, 0, "an offset, flags or a pitch")
    attack = {"projectile": arguments.text(0), "angles": [arguments.number(1, 0)]}
    return Effect(Cue.ATTACK, {"attack": attack}, marks=frozenset(["ammo"] if arguments.number(2, 1) else []))


def _fire_bullets(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(7)
    flags = int(arguments.number(5, _USES_AMMO))
    if flags & ~(_USES_AMMO | _BULLETS_NOT_RANDOM):
        raise arguments.unsupported("with these flags")
    attack = _bullets(arguments, not flags & _BULLETS_NOT_RANDOM, arguments.number(6, 0) or 8192)
    if arguments.number(2) == 0:  # this count means one bullet that never strays
        attack |= {"spread": 0, "climb": 0}
    marks = frozenset(["ammo"] if flags & _USES_AMMO else [])
    return Effect(Cue.ATTACK, {"attack": attack}, {"steady": arguments.number(2) == 1}, marks)


def _custom_punch(arguments: Arguments, blueprint: Blueprint) -> Effect:
    arguments.limit(5)
    if "weapon.ammotype" in blueprint.values:
        raise arguments.unsupported("in a weapon that has ammo")
    damage = _roll(arguments.dice(0), 1 if arguments.number(1, 0) else _MELEE_DICE, arguments)
    attack = {"bullets": 1, "spread": _PUNCH_SPREAD, "reach": arguments.number(4, 0) or 64, **damage}
    return Effect(Cue.ATTACK, {"attack": attack})


_CUSTOM_ACTIONS: dict[str, Callable[[Arguments, Blueprint], Effect]] = {
    "a_explode": _explode,
    "a_custommissile": _custom_missile,
    "a_custommeleeattack": _custom_melee,
    "a_customcomboattack": _custom_combo,
    "a_custombulletattack": _custom_bullets,
    "a_meleeattack": _melee_attack,
    "a_painattack": _pain_attack,
    "a_skullattack": _skull_attack,
    "a_spawnitem": _spawn_item,
    "a_spawnitemex": _spawn_item,
    "a_firecustommissile": _fire_missile,
    "a_firebullets": _fire_bullets,
    "a_custompunch": _custom_punch,
}
