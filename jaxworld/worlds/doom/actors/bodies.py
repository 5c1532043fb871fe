"""Turns a blueprint into the keys of a kind: its body, its looks, and the clips and attacks of its states."""

import math

from jaxworld.stages.clips import Cue
from jaxworld.worlds.art.assets import INVISIBLE_SPRITE
from jaxworld.worlds.doom.actors.actions import Timeline, build_timeline
from jaxworld.worlds.doom.actors.blueprint import Blueprint, Entry, vocabulary
from jaxworld.worlds.doom.actors.expressions import UnsupportedError
from jaxworld.worlds.doom.actors.states import INVISIBLE_CLIP, Step, follow, format_clip

_MIN_SIZE = 1 / 64  # units; a kind's radius and height must be positive
_MIN_OPAQUE_ALPHA = 0.875  # a translucent actor with more is nearer to opaque than to half
_RANDOM_RANGE = 256  # ZDoom's probabilities are out of this
_UNLIMITED_RANGE = 65536
_PROJECTILE_LIFETIME = 128  # ticks for which a projectile is assumed to keep its slot
_MIN_PAUSE = 8  # ticks between two attacks of a monster that does not refire
_MAX_IN_FLIGHT = 256
_RESTING_LABELS = ("see", "spawn", "idle")  # at which a monster's other sequences end
_VANISHED = Step(INVISIBLE_SPRITE, "A", 1, False, Cue.NONE)


def build_kind(blueprint: Blueprint) -> Entry:
    """Returns the keys of a class's kind, without what an item gives."""
    for label in vocabulary()["labels"]["unsupported"]:
        if blueprint.labels.get(label):
            raise UnsupportedError(f"{label.title()} states", blueprint.labels[label].place)  # type: ignore[union-attr]
    kind = blueprint.kind | _body(blueprint)
    kind["clips"] = dict(kind.get("clips", {}))
    _add_idle(kind, blueprint)
    if kind["hunts"]:
        _add_chase(kind, blueprint)
        _add_attacks(kind, blueprint)
        kind["fast_clips"] = _find_fast_clips(blueprint)
    if kind["health"]:
        _add_pain(kind, blueprint)
    if kind["health"] or kind["impact"]:
        _add_death(kind, blueprint)
    _add_looks(kind, blueprint)
    return kind


def find_alias(blueprint: Blueprint) -> str | None:
    """Returns the class that this one turns into as soon as it appears, if it does nothing else."""
    if blueprint.family == "spawner":
        choices = set(blueprint.values["drops"])
        if len(choices) != 1:
            raise UnsupportedError("a RandomSpawner that does not have exactly one choice")
        return str(choices.pop())
    start = blueprint.labels.get("spawn")
    if start is None or blueprint.family != "actor":
        return None
    sequence = follow(start)
    if sequence.loop_start is not None or sum(state.ticks for state in sequence.states) > 1:
        return None
    timeline = build_timeline(sequence, blueprint, "spawn", ["spawn"])
    return timeline.attacks.get("spawn", {}).get("class")


def _body(blueprint: Blueprint) -> Entry:
    flags = blueprint.flags
    is_missile = "missile" in flags
    is_tangible = "noblockmap" not in flags and not is_missile
    is_shootable = is_tangible and "shootable" in flags
    hunts = blueprint.labels.get("see") is not None and not is_missile
    if is_missile and "nogravity" not in flags:
        raise UnsupportedError("a projectile that falls")
    if is_missile and blueprint.labels.get("xdeath"):
        raise UnsupportedError("a projectile's XDeath states")
    if is_shootable and blueprint.values["health"] <= 0:
        raise UnsupportedError("a Health that is not positive")

    body = {
        "solid": is_tangible and "solid" in flags,
        "health": blueprint.values["health"] if is_shootable else 0,
        "hunts": hunts,
        "hangs": "spawnceiling" in flags,
        "floats": "nogravity" in flags and not is_missile and ("float" in flags or not hunts),
        "impact": blueprint.values["damage"]._asdict() if is_missile else None,
        "blast_proof": "noradiusdmg" in flags,
        "boldness": 2 if "missilemore" in flags else 1,
        "counts_as_kill": "countkill" in flags,
        "counts_as_item": "countitem" in flags,
    }
    for size in ("radius", "height"):
        if blueprint.kind.get(size) == 0:
            body[size] = _MIN_SIZE
    if flags & {"invulnerable", "nodamage"}:
        body["vulnerability"] = 0
    if is_missile:
        body["category"] = "projectile"
    elif hunts or (is_shootable and flags & {"ismonster", "countkill"}):
        body["category"] = "monster"
    elif "category" not in blueprint.kind:
        body["category"] = "obstacle" if body["solid"] else "decoration"
    return body


def _add_idle(kind: Entry, blueprint: Blueprint) -> None:
    start = blueprint.labels.get("spawn")
    if start is None:
        kind["clips"]["idle"] = INVISIBLE_CLIP
    if start is None or blueprint.inherits_label("spawn"):
        return
    timeline = build_timeline(follow(start), blueprint, "spawn", [Cue.LOOK])
    if timeline.loop_start is None:
        if kind["solid"] or kind["health"] or kind["hunts"] or kind["impact"] or blueprint.family != "actor":
            raise UnsupportedError("Spawn states that end by removing it", start.place)
        timeline = timeline._replace(steps=[*timeline.steps, _VANISHED], loop_start=len(timeline.steps))
    kind["clips"]["idle"] = format_clip(timeline.steps, timeline.loop_start, Cue.LOOK if kind["hunts"] else Cue.NONE)


def _add_chase(kind: Entry, blueprint: Blueprint) -> None:
    start = blueprint.labels["see"]
    if start and not blueprint.inherits_label("see"):
        timeline = build_timeline(follow(start), blueprint, "see", [Cue.STRIDE, Cue.FACE])
        if timeline.loop_start is None:
            raise UnsupportedError("See states that do not loop", start.place)
        kind["clips"]["move"] = format_clip(timeline.steps, timeline.loop_start, Cue.STRIDE)
        kind["heals"] = False
    values = blueprint.values
    kind["reluctance"] = min(values["minmissilechance"] / _RANDOM_RANGE, 1)
    kind["shoots_within"] = (values["meleethreshold"], values["maxtargetrange"] or _UNLIMITED_RANGE)
    if "raise" in blueprint.labels or not blueprint.kind.get("hunts"):
        kind["revives"] = blueprint.labels.get("raise") is not None


def _find_fast_clips(blueprint: Blueprint) -> list[str]:
    fast_clips = []
    for clip, label in {"move": "see", "melee": "melee", "ranged": "missile", "pain": "pain"}.items():
        start = blueprint.labels.get(label)
        if blueprint.inherits_label(label):
            fast_clips += [clip] if clip in blueprint.kind.get("fast_clips", ()) else []
        elif start:
            states = follow(start, () if label == "see" else _RESTING_LABELS).states
            is_fast = {state.is_fast for state in states if state.ticks}
            if len(is_fast) > 1:
                raise UnsupportedError(f"{label.title()} states of which only some are Fast", start.place)
            fast_clips += [clip] if is_fast == {True} else []
    return fast_clips


def _interlude(blueprint: Blueprint, label: str, allowed: list[Cue | str]) -> Timeline | None:
    """Returns the timeline of states after which a monster goes back to the chase, or None if it has no such states."""
    start = blueprint.labels.get(label)
    if start is None:
        return None
    sequence = follow(start, _RESTING_LABELS)
    if sequence.exit is None and sequence.loop_start is None:
        raise UnsupportedError(f"{label.title()} states that end by removing it", start.place)
    timeline = build_timeline(sequence, blueprint, label, allowed)
    if not timeline.steps:
        raise UnsupportedError(f"{label.title()} states that take no time", start.place)
    return _delay_first_attack(timeline)


def _delay_first_attack(timeline: Timeline) -> Timeline:
    """A monster acts on a clip's cues from its second tick on, so an attack in the first tick has to wait for that."""
    first, *rest = timeline.steps
    if first.cue != Cue.ATTACK:
        return timeline
    steps = [first._replace(ticks=1, cue=Cue.FACE), first._replace(ticks=max(first.ticks - 1, 1)), *rest]
    return timeline._replace(steps=steps, loop_start=timeline.loop_start and timeline.loop_start + 1)


def _add_attacks(kind: Entry, blueprint: Blueprint) -> None:
    if blueprint.inherits_label("melee") and blueprint.inherits_label("missile"):
        return
    cues: list[Cue | str] = [Cue.FACE, Cue.ATTACK, Cue.AGAIN]
    kind["melee"] = None
    kind["ranged"] = None
    kind["clips"] |= {"melee": "", "ranged": ""}
    # An action such as A_TroopAttack strikes a target that is close, even in the Missile states.
    for label, key in (("missile", "ranged"), ("melee", "melee")):
        timeline = _interlude(blueprint, label, [*cues, key])
        if timeline and timeline.attacks:
            kind |= timeline.keys
            kind |= {name: attack for name, attack in timeline.attacks.items() if name in (key, "melee")}
            kind["clips"][key] = format_clip(timeline.steps, timeline.loop_start)
            if "projectile" in timeline.attacks[key]:
                kind[key] = {"in_flight": _projectiles_in_flight(timeline)} | kind[key]


def _projectiles_in_flight(timeline: Timeline) -> int:
    """Estimates how many projectiles exist at once, if the monster fires without a break."""
    steps = timeline.steps[timeline.loop_start or 0 :]
    ticks = sum(step.ticks for step in steps) + (_MIN_PAUSE if timeline.loop_start is None else 0)
    volley = max(map(len, timeline.attacks["ranged"].get("volleys", [[0]])))
    shots = volley * max(sum(step.cue == Cue.ATTACK for step in steps), 1)
    return min(shots * max(math.ceil(_PROJECTILE_LIFETIME / ticks), 3), _MAX_IN_FLIGHT)


def _add_pain(kind: Entry, blueprint: Blueprint) -> None:
    flinches = "nopain" not in blueprint.flags and blueprint.labels.get("pain") is not None
    kind["pain_chance"] = min(blueprint.values["painchance"] / _RANDOM_RANGE, 1) if flinches else 0
    if not blueprint.inherits_label("pain") and (timeline := _interlude(blueprint, "pain", [Cue.FACE])):
        kind["clips"]["pain"] = format_clip(timeline.steps, timeline.loop_start)


def _add_death(kind: Entry, blueprint: Blueprint) -> None:
    drops = list(blueprint.values["drops"])
    if not blueprint.inherits_label("death") or blueprint.labels.get("death") is None:
        timeline = _death_timeline(kind, blueprint, "death")
        kind["clips"]["death"] = format_clip(timeline.steps)
        kind["burst"] = timeline.attacks.get("burst")
        drops = drops if "unblock" in timeline.marks else []
        if "spawn" in timeline.attacks:
            drops.append(timeline.attacks["spawn"]["class"])
    if blueprint.labels.get("xdeath") is None:
        kind["clips"].pop("gib", None)
    elif not blueprint.inherits_label("xdeath"):
        timeline = _death_timeline(kind, blueprint, "xdeath")
        if timeline.attacks.get("burst") != kind.get("burst"):
            raise UnsupportedError("Death and XDeath states with different explosions")
        kind["clips"]["gib"] = format_clip(timeline.steps)

    if len(drops) > bool(kind["health"]):
        raise UnsupportedError("more than one drop" if kind["health"] else "a projectile that drops something")
    kind["drops"] = drops[0] if drops else None


def _death_timeline(kind: Entry, blueprint: Blueprint, label: str) -> Timeline:
    start = blueprint.labels.get(label)
    if start is None:
        return Timeline([_VANISHED], None, {}, {}, {})
    sequence = follow(start)
    timeline = build_timeline(sequence, blueprint, label, [Cue.ATTACK, "burst", "spawn"])
    if sum(step.cue == Cue.ATTACK for step in timeline.steps) > 1:
        raise UnsupportedError("more than one explosion", start.place)
    if sequence.loop_start is None:
        # A projectile is removed at the end of its clip anyway.
        is_complete = kind["impact"] and timeline.steps
        return timeline if is_complete else timeline._replace(steps=[*timeline.steps, _VANISHED])
    if sequence.loop_start != len(sequence.states) - 1:
        raise UnsupportedError(f"{label.title()} states that loop", start.place)
    if kind["solid"] and "unblock" not in timeline.marks:
        raise UnsupportedError("a corpse that stays solid, for lack of A_NoBlocking", start.place)
    return timeline


def _add_looks(kind: Entry, blueprint: Blueprint) -> None:
    style = blueprint.values["renderstyle"]
    if blueprint.flags & {"invisible", "nosector"} or style == "invisible":
        kind["clips"] = {name: _hide_sprites(clip) for name, clip in kind["clips"].items()}
        style = "opaque"
    if style == "half" and blueprint.values["alpha"] >= _MIN_OPAQUE_ALPHA:
        style = "opaque"
    kind["blend"] = style
    kind["bright"] = "bright" in blueprint.flags


def _hide_sprites(clip: str) -> str:
    return " ".join(INVISIBLE_SPRITE if word.isalnum() else word for word in clip.split())
