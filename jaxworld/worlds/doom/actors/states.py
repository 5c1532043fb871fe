"""Links a class's states, follows them from a label, and writes them as a clip."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxworld.stages.clips import MAX_CLIP_TICKS, Cue, parse_clip
from jaxworld.worlds.art.assets import INVISIBLE_SPRITE
from jaxworld.worlds.doom.actors.expressions import Arguments, UnsupportedError
from jaxworld.worlds.formats.wad.decorate import ActorDefinition, Call, Expression, Frame, Jump, Label

FOREVER = -1  # as a state's ticks
INVISIBLE_CLIP = f"{INVISIBLE_SPRITE} A:1"
_MAX_SEQUENCE = 256  # states that follow one label
_SAME_SPRITE = ("####", "----")
_CUE_NAMES = {Cue.FACE: "face", Cue.ATTACK: "attack", Cue.AGAIN: "again"}

Attack = dict[str, Any]  # the keys of an `AttackSpec`, in which a projectile is named by its class


class Effect(NamedTuple):
    """What a state does as it begins."""

    cue: Cue = Cue.NONE
    attacks: Mapping[str, Attack] = {}  # by the key of a kind or a weapon: "melee", "ranged", "burst" or "attack"
    keys: Mapping[str, Any] = {}  # other keys of the kind or the weapon that it implies
    marks: frozenset[str] = frozenset()  # what else it does, such as "unblock" or "flash"


@dataclass(eq=False)
class State:
    """One node of a class's graph of states."""

    sprite: str
    letter: str
    ticks: int
    bright: bool
    action: Arguments | Effect | None  # a stock class's states have effects in place of actions
    place: str = ""
    is_fast: bool = False  # it lasts half as long on skill 5
    labels: set[str] = field(default_factory=set)
    next: "State | None" = None  # None removes the actor
    below: "State | None" = None  # the one that is written next, which `Goto Label+1` means


Labels = Mapping[str, State | None]


class Sequence(NamedTuple):
    """The states that follow a label."""

    states: list[State]
    loop_start: int | None  # the index to which the last one returns
    exit: str | None  # the label at which it leaves; without this or a loop, it ends by removing the actor


class Step(NamedTuple):
    """A state that lasts at least a tick, with its cue."""

    sprite: str
    letter: str
    ticks: int
    bright: bool
    cue: Cue


def link_states(
    actor: ActorDefinition, ancestors: Mapping[str, Labels], constants: Mapping[str, Expression]
) -> dict[str, State | None]:
    """Returns a class's labels, given those of its ancestors by lower-case name, with the parent's also as "super"."""
    labels = dict(ancestors["super"])
    gotos: list[tuple[Jump, State | None, list[str]]] = []  # each with the state or the labels just before it
    open_labels: list[str] = []
    written: State | None = None  # the last state, and the same unless a jump has followed it
    running: State | None = None
    loop_target: State | None = None
    for item in actor.states:
        if isinstance(item, Label):
            open_labels.append(item.name)
        elif isinstance(item, Frame):
            state = _make_state(item, written, constants)
            state.labels.update(open_labels)
            labels |= dict.fromkeys(open_labels, state)
            loop_target = state if open_labels else loop_target
            if written:
                written.below = state
            if running:
                running.next = state
            written = running = state
            open_labels = []
        else:
            if item.keyword == "goto":
                gotos.append((item, running, open_labels))
            else:
                labels |= dict.fromkeys(open_labels)
            if running and item.keyword in ("loop", "wait", "fail"):
                running.next = loop_target if item.keyword == "loop" else running
            running = None
            open_labels = []

    # Labels that only jump come first, since the other jumps may name them.
    for jump, source, names in sorted(gotos, key=lambda goto: not goto[2]):
        target = _find_target(jump, ancestors.get(jump.scope, {}) if jump.scope else labels)
        labels |= dict.fromkeys(names, target)
        if source:
            source.next = target
    return labels


def _make_state(frame: Frame, previous: State | None, constants: Mapping[str, Expression]) -> State:
    sprite = frame.sprite
    letter = frame.letter
    if previous and sprite in _SAME_SPRITE:
        letter = previous.letter if letter == "#" or sprite == "----" else letter
        sprite = previous.sprite
    if not sprite.isalnum() or letter == "#":
        raise UnsupportedError(f"the frame {sprite} {letter}", frame.place)
    ticks = Arguments(Call("a duration", (frame.ticks,), frame.place), constants).number(0)
    action = Arguments(frame.action, constants) if frame.action else None
    is_bright = "bright" in frame.keywords
    return State(sprite, letter, max(int(ticks), FOREVER), is_bright, action, frame.place, "fast" in frame.keywords)


def _find_target(jump: Jump, labels: Labels) -> State | None:
    if jump.label not in labels:
        raise UnsupportedError(f"a jump to the unknown label `{jump.label}`", jump.place)
    target = labels[jump.label]
    for _ in range(min(jump.offset, _MAX_SEQUENCE)):
        target = target.below if target else None
    if jump.offset and (target is None or jump.offset > _MAX_SEQUENCE):
        raise UnsupportedError("a jump into the middle of a stock class's states, or past the last", jump.place)
    if target and jump.label == "see":  # `Goto See+1` also goes back to the chase
        target.labels.add("see")
    return target


def follow(start: State, exits: Collection[str] = ()) -> Sequence:
    """Follows states until they loop, end, or reach one of the labels in `exits`."""
    indices: dict[State, int] = {}
    state: State | None = start
    while state is not None and state not in indices:
        if reached := sorted(state.labels.intersection(exits)):
            return Sequence(list(indices), None, reached[0])
        if len(indices) >= _MAX_SEQUENCE:
            raise UnsupportedError(f"a sequence of more than {_MAX_SEQUENCE} states", start.place)
        indices[state] = len(indices)
        state = state if state.ticks == FOREVER else state.next
    return Sequence(list(indices), None if state is None else indices[state], None)


def states_from_clip(
    text: str,
    label: str,
    attack: Effect,
    then: State | None = None,
    default_cue: Cue = Cue.NONE,
    loops: bool = False,
    lingers: bool = False,
) -> State:
    """Turns a clip of the library back into states, so that a class that inherits it can jump there.

    Args:
        text: The clip.
        label: Its label.
        attack: The effect of its attack cues. If it has no attack cue, its first state gets this effect's marks.
        then: The state that follows it.
        default_cue: As for `parse_clip`.
        loops: As for `parse_clip`.
        lingers: Whether its last state lasts forever.
    """
    clip = parse_clip(text, label, default_cue, loops)
    has_end = clip.rows[-1].cue == Cue.END
    loop_row = None if has_end else len(clip.rows) - clip.loop
    states: list[State] = []
    loop_target = then
    for index, row in enumerate(clip.rows[:-1] if has_end else clip.rows):
        if index and index != loop_row and row.cue == Cue.NONE and row[:3] == clip.rows[index - 1][:3]:
            states[-1].ticks += 1
            continue
        effect = attack._replace(cue=row.cue) if row.cue == Cue.ATTACK else Effect(row.cue)
        if index == 0 and clip.first_attack < 0:
            effect = effect._replace(marks=attack.marks)
        states.append(State(row.sprite, row.frame, 1, row.bright, effect))
        loop_target = states[-1] if index == loop_row else loop_target
    for state, following in itertools.pairwise(states):
        state.next = following
    states[0].labels.add(label)
    if lingers:
        states[-1].ticks = FOREVER
    states[-1].next = loop_target
    return states[0]


def format_clip(steps: Iterable[Step], loop_start: int | None = None, default_cue: Cue = Cue.NONE) -> str:
    """Writes steps in the notation of a world file. `default_cue` is the one that the clip's frames get by default."""
    words = []
    total_ticks = 0
    for index, step in enumerate(steps):
        total_ticks += step.ticks
        if total_ticks > MAX_CLIP_TICKS:
            raise UnsupportedError(f"a sequence of states that lasts more than {MAX_CLIP_TICKS:,} ticks")
        cue = "" if step.cue == default_cue else ":" + _CUE_NAMES.get(step.cue, "pause")
        if index == loop_start:
            words.append("|")
        words.append(f"{step.sprite} {step.letter}{'*' * step.bright}:{step.ticks}{cue}")
    return " ".join(words)
