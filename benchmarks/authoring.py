"""How many instructions a language model turns into a world that loads, and into one that does what was asked.

The second is judged by playing the saved file. With --validate no model is asked: each task's checks must then fail
on the unedited world and pass on its reference answer.
"""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from scipy.stats import binomtest

import jaxworld as jw
from jaxworld.author import Endpoint
from jaxworld.author.drafts import Draft
from jaxworld.author.endpoint import Chat
from jaxworld.author.loop import Commission
from jaxworld.author.playtest import unseen
from jaxworld.author.replies import read_change
from jaxworld.author.sandbox import Sandbox
from published import read_published

PUBLISHED = read_published("authoring")
Measures = dict[str, float]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/authoring.toml."""

    endpoint: str | None = None
    model: str | None = None
    full: bool = not PUBLISHED["small"]
    attempts: int = PUBLISHED["attempts"]
    max_tokens: int = PUBLISHED["max_tokens"]
    seed: int = PUBLISHED["seed"]
    validate: bool = False
    tasks: tuple[int, ...] = tuple(range(1, len(PUBLISHED["tasks"]) + 1))


class Probes:
    """Each public method plays a fresh episode of one world, and measures something."""

    def __init__(self, draft: Draft) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "world.toml")).write_text(draft.written(None), encoding="utf-8")
            self._seen = jw.make(path).replace(name="", origin="")
        self._world = unseen(self._seen)
        self._first = self._world.reset(jax.random.key(0))

    def _hold(self, state: jw.State, ticks: int, **keys: float) -> list[jw.State]:
        action, states = jw.Action(**keys).for_players(self._world.players), [state]
        while len(states) <= ticks and not states[-1].ended:
            states.append(self._world.step(states[-1], action))
        return jax.device_get(states)

    def _slots(self, state: jw.State, kind: str) -> np.ndarray:
        named = np.array([kind in name for name in self._world.kinds.names])
        return np.flatnonzero(np.asarray(state.entities.active) & named[np.asarray(state.entities.kind)])

    def _put(self, state: jw.State, x: float, y: float, entity: int = 0) -> jw.State:
        return self._world.place(state, x=float(x), y=float(y), yaw=0.0, entity=int(entity))

    def count(self, kind: str, ticks: int = 0) -> Measures:
        states = self._hold(self._first, ticks)
        ids = {int(one) for state in states for one in state.entities.id[self._slots(state, kind)]}
        first = len(self._slots(self._first, kind))
        return {"first": first, "added": len(ids) - first, "steered": self._world.players}

    def wait(self, ticks: int, at: list[float] | None = None) -> Measures:
        return _outcome(self._hold(self._put(self._first, *at) if at else self._first, ticks))

    def touch(self, kind: str, times: int = 1, attribute: str | None = None) -> Measures:
        """Brings things of a kind to the player, one by one. Nothing may happen to it before that."""
        state = self._first
        if attribute:
            state = state.replace(entities=state.entities.with_slot(0, **{attribute: 10}))
        if len(slots := self._slots(state, kind)) < times or self._hold(state, 3)[-1].ended:
            return {}
        states = [state]
        for slot in slots[:times]:
            if not states[-1].ended:
                x, y, _ = states[-1].entities.position[0]
                states += self._hold(self._put(states[-1], x, y, slot), 3)[1:]
        gained = states[-1].entities.attributes[attribute][0] - 10 if attribute else 0
        return _outcome(states) | {"gone": len(slots) - len(self._slots(states[-1], kind)), "gained": gained}

    def jump(self) -> Measures:
        states = self._hold(self._hold(self._first, 1, jump=1)[-1], 200)
        return {"airborne": sum(not state.entities.grounded[0] for state in states)}

    def walk(self) -> Measures:
        """Its speed after ten ticks, and the share of that which is left ten ticks after it lets go."""
        walking = self._hold(self._first, 10, forward=1)[-1]
        speed, later = (np.linalg.norm(one.entities.velocity[0]) for one in (walking, self._hold(walking, 10)[-1]))
        return {"speed": speed, "glide": later / max(speed, 1e-9)}

    def look(self, kind: str | None = None) -> Measures:
        """The first view. `red` and `green` are a channel's lead over the others, on the floor or on a thing ahead."""
        state = self._first
        if kind:
            if not len(slots := self._slots(state, kind)):
                return {}
            state = self._put(state, state.entities.position[0, 0] + 96, state.entities.position[0, 1], slots[0])
        frame = jax.device_get(self._seen.render(state))
        chosen = frame.instance == int(state.entities.id[slots[0]]) if kind else frame.semantic == jw.Semantic.FLOOR
        red, green, blue = frame.rgb[chosen].sum(axis=0) / max(frame.rgb[chosen].sum(), 1)
        sky = np.mean(frame.semantic == jw.Semantic.SKY)
        leads = {"red": red - max(green, blue), "green": green - max(red, blue)}
        return {"brightness": frame.rgb.mean(), "sky": sky} | leads


def _outcome(states: list[jw.State]) -> Measures:
    return {
        "ticks": len(states) - 1,
        "reward": sum(state.reward[0] for state in states[1:]),
        "ended": states[-1].ended,
        "hurt": states[0].entities.health[0] - states[-1].entities.health[0],
    }


def base_of(task: dict[str, Any]) -> Draft:
    return Draft.open(task["edit"]) if "edit" in task else Draft.new(task["instruction"])


def reference_of(task: dict[str, Any]) -> Draft:
    return base_of(task).changed(read_change(json.dumps(task["reference"])))


def misses(task: dict[str, Any], probes: Probes) -> list[str]:
    """Each bound that a world does not keep."""
    found = []
    for check in task["checks"]:
        bounds = dict(check)
        probe, given, relative = bounds.pop("probe"), bounds.pop("with", {}), bounds.pop("relative", False)
        measures = getattr(probes, probe)(**given)
        before = getattr(Probes(base_of(task)), probe)(**given) if relative else {}
        for name, bound in bounds.items():
            value = float(measures.get(name, np.nan)) / float(before.get(name, 1))
            low, high = bound if isinstance(bound, list) else (bound - 1e-3, bound + 1e-3)
            found += [f"{name} is {value:.4g}, not {bound}"] * (not low <= value <= high)
    return found


def validate(tasks: dict[int, dict[str, Any]]) -> None:
    sound = 0
    for number, task in tasks.items():
        unedited, reference = (misses(task, Probes(draft(task))) for draft in (base_of, reference_of))
        sound += bool(unedited) and not reference
        print(f"{number}. unedited: {'; '.join(unedited) or 'PASSES'}. reference: {reference or 'passes'}", flush=True)
    print(f"\n{sound} of {len(tasks)} tasks fail on the unedited world and pass on the reference.")
    sys.exit(sound < len(tasks))


def share(count: int, total: int) -> str:
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count} of {total} ({count / total:.0%}; 95% interval {low:.0%} to {high:.0%})"


def main(options: Options) -> None:
    tasks = {number: PUBLISHED["tasks"][number - 1] for number in options.tasks}
    if options.validate:
        validate(tasks)
    if not options.endpoint:
        sys.exit("Give --endpoint URL, or --validate.")
    key = os.environ.get("OPENAI_API_KEY")
    chat = Chat(Endpoint(options.endpoint, options.model, key, max_tokens=options.max_tokens), print)
    results = []
    print("| | instruction | attempts | result |\n|", "--- |" * 4)
    with Sandbox(seconds=600) as sandbox:
        for number, task in tasks.items():
            commission = Commission(task["instruction"], base_of(task), sandbox, small=not options.full)
            found = commission.pursue(chat, options.attempts, options.seed, lambda line: None)
            missed = misses(task, Probes(found[0])) if found else ["does not load"]
            tries = len(commission.attempts)
            results.append((bool(found) and tries == 1, bool(found), not missed))
            print(
                *(f"{number}: {one.answer}\n   {one.problem or 'works'}" for one in commission.attempts),
                sep="\n",
                file=sys.stderr,
            )
            print(f"| {number} | {task['instruction']} | {tries} | {'; '.join(missed) or 'as asked'} |", flush=True)
    print(f"\n{chat.model}, with the {'full' if options.full else 'small'} schema:")
    for label, column in zip(("load at once", "load", "do what was asked"), np.array(results).T, strict=True):
        print(f"- {label}: {share(int(column.sum()), len(column))}")


if __name__ == "__main__":
    main(tyro.cli(Options))
