"""Counts the instructions that a language model turns into a world that loads, and into one that does what was asked.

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
from jaxworld.author.loop import AuthorRequest
from jaxworld.author.playtest import strip_renderer
from jaxworld.author.replies import parse_change
from jaxworld.author.sandbox import Sandbox
from published import read_experiment

CONFIG = read_experiment("authoring")
Measurements = dict[str, float]


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/authoring.toml."""

    endpoint: str | None = None
    model: str | None = None
    full: bool = not CONFIG["small"]
    attempts: int = CONFIG["attempts"]
    max_tokens: int = CONFIG["max_tokens"]
    seed: int = CONFIG["seed"]
    validate: bool = False
    tasks: tuple[int, ...] = tuple(range(1, len(CONFIG["tasks"]) + 1))


class Probes:
    """Measurements of one world. Each public method plays a fresh episode, and the config's checks name them."""

    def __init__(self, draft: Draft) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "world.toml")
            path.write_text(draft.to_toml(None), encoding="utf-8")
            self._rendered_world = jw.make(path).replace(name="", origin="")
        self._world = strip_renderer(self._rendered_world)
        self._start = self._world.reset(jax.random.key(0))

    def count(self, kind: str, ticks: int = 0) -> Measurements:
        """Counts the entities of a kind at the start and those added while waiting, and the players."""
        states = self._play(self._start, ticks)
        ids = {int(entity_id) for state in states for entity_id in state.entities.id[self._find_slots(state, kind)]}
        initial = len(self._find_slots(self._start, kind))
        return {"first": initial, "added": len(ids) - initial, "steered": self._world.players}

    def wait(self, ticks: int, at: list[float] | None = None) -> Measurements:
        """Stands still, at the start or at the point `at`."""
        state = self._place(self._start, at[0], at[1]) if at else self._start
        return _outcome(self._play(state, ticks))

    def touch(self, kind: str, times: int = 1, attribute: str | None = None) -> Measurements:
        """Brings entities of a kind to the player, one by one. It measures nothing if the episode ends without them."""
        state = self._start
        if attribute:
            state = state.replace(entities=state.entities.with_slot(0, **{attribute: 10}))
        slots = self._find_slots(state, kind)
        if len(slots) < times or self._play(state, 3)[-1].ended:
            return {}
        states = [state]
        for slot in slots[:times]:
            if not states[-1].ended:
                x, y, _ = states[-1].entities.position[0]
                states += self._play(self._place(states[-1], x, y, slot), 3)[1:]
        gained = states[-1].entities.attributes[attribute][0] - 10 if attribute else 0
        return _outcome(states) | {"gone": len(slots) - len(self._find_slots(states[-1], kind)), "gained": gained}

    def jump(self) -> Measurements:
        """Jumps once, and counts the ticks in the air."""
        jumping = self._play(self._start, 1, jump=1)[-1]
        return {"airborne": sum(not state.entities.grounded[0] for state in self._play(jumping, 200))}

    def walk(self) -> Measurements:
        """Measures the speed after walking for ten ticks, and the share of it that is left after ten idle ones."""
        walking = self._play(self._start, 10, forward=1)[-1]
        gliding = self._play(walking, 10)[-1]
        speed = float(np.linalg.norm(walking.entities.velocity[0]))
        return {"speed": speed, "glide": float(np.linalg.norm(gliding.entities.velocity[0])) / max(speed, 1e-9)}

    def look(self, kind: str | None = None) -> Measurements:
        """Measures the first frame.

        "red" and "green" are a channel's lead over the others: on an entity of `kind` put ahead, or else on the floor.
        """
        state = self._start
        if kind:
            slots = self._find_slots(state, kind)
            if not len(slots):
                return {}
            x, y, _ = state.entities.position[0]
            state = self._place(state, x + 96, y, slots[0])
        frame = jax.device_get(self._rendered_world.render(state))
        mask = frame.instance == int(state.entities.id[slots[0]]) if kind else frame.semantic == jw.Semantic.FLOOR
        red, green, blue = frame.rgb[mask].sum(axis=0) / max(frame.rgb[mask].sum(), 1)
        return {
            "brightness": frame.rgb.mean(),
            "sky": np.mean(frame.semantic == jw.Semantic.SKY),
            "red": red - max(green, blue),
            "green": green - max(red, blue),
        }

    def _play(self, state: jw.State, ticks: int, **keys: Any) -> list[jw.State]:
        """Holds keys, and returns `state` and the state after each tick, until the episode ends."""
        action = jw.Action(**keys).for_players(self._world.players)
        states = [state]
        while len(states) <= ticks and not states[-1].ended:
            states.append(self._world.step(states[-1], action))
        return jax.device_get(states)

    def _find_slots(self, state: jw.State, kind: str) -> np.ndarray:
        """Returns the slots of the active entities whose kind's name contains `kind`."""
        matches = np.array([kind in name for name in self._world.kinds.names])
        return np.flatnonzero(np.asarray(state.entities.active) & matches[np.asarray(state.entities.kind)])

    def _place(self, state: jw.State, x: Any, y: Any, slot: int = 0) -> jw.State:
        return self._world.place(state, x=float(x), y=float(y), yaw=0.0, entity=int(slot))


def _outcome(states: list[jw.State]) -> dict[str, Any]:
    return {
        "ticks": len(states) - 1,
        "reward": sum(state.reward[0] for state in states[1:]),
        "ended": states[-1].ended,
        "hurt": states[0].entities.health[0] - states[-1].entities.health[0],
    }


def unedited_draft(task: dict[str, Any]) -> Draft:
    """Returns the world that a task starts from."""
    return Draft.open(task["edit"]) if "edit" in task else Draft.new(task["instruction"])


def reference_draft(task: dict[str, Any]) -> Draft:
    """Returns that world after the task's reference answer."""
    return unedited_draft(task).apply_change(parse_change(json.dumps(task["reference"])))


def failed_checks(task: dict[str, Any], probes: Probes) -> list[str]:
    """Returns a message for each of the task's bounds that a world does not keep."""
    failures = []
    for check in task["checks"]:
        bounds = dict(check)
        probe = bounds.pop("probe")
        arguments = bounds.pop("with", {})
        is_relative = bounds.pop("relative", False)
        measured = getattr(probes, probe)(**arguments)
        unedited = getattr(Probes(unedited_draft(task)), probe)(**arguments) if is_relative else {}
        for name, bound in bounds.items():
            value = float(measured.get(name, np.nan)) / float(unedited.get(name, 1))
            low, high = bound if isinstance(bound, list) else (bound - 1e-3, bound + 1e-3)
            if not low <= value <= high:
                failures.append(f"{name} is {value:.4g}, not {bound}")
    return failures


def validate(tasks: dict[int, dict[str, Any]]) -> None:
    """Exits with 0 if every task fails on the unedited world and passes on its reference answer."""
    valid = 0
    for number, task in tasks.items():
        unedited = failed_checks(task, Probes(unedited_draft(task)))
        reference = failed_checks(task, Probes(reference_draft(task)))
        if unedited and not reference:
            valid += 1
        print(f"{number}. unedited: {'; '.join(unedited) or 'PASSES'}. reference: {reference or 'passes'}", flush=True)
    print(f"\n{valid} of {len(tasks)} tasks fail on the unedited world and pass on the reference.")
    sys.exit(valid < len(tasks))


def format_share(count: int, total: int) -> str:
    """Formats a proportion with its Wilson interval."""
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count} of {total} ({count / total:.0%}; 95% interval {low:.0%} to {high:.0%})"


def main(options: Options) -> None:
    """Prints a row for each task, and the totals."""
    tasks = {number: CONFIG["tasks"][number - 1] for number in options.tasks}
    if options.validate:
        validate(tasks)
    if not options.endpoint:
        sys.exit("Give --endpoint URL, or --validate.")
    api_key = os.environ.get("OPENAI_API_KEY")
    chat = Chat(Endpoint(options.endpoint, options.model, api_key, max_tokens=options.max_tokens), print)
    results = []
    print("| | instruction | attempts | result |\n|", "--- |" * 4)
    with Sandbox(seconds=600) as sandbox:
        for number, task in tasks.items():
            request = AuthorRequest(task["instruction"], unedited_draft(task), sandbox, small=not options.full)
            result = request.run(chat, options.attempts, options.seed, lambda line: None)
            failures = failed_checks(task, Probes(result[0])) if result else ["does not load"]
            attempts = len(request.attempts)
            results.append((bool(result) and attempts == 1, bool(result), not failures))
            for attempt in request.attempts:
                print(f"{number}: {attempt.answer}\n   {attempt.problem or 'works'}", file=sys.stderr)
            verdict = "; ".join(failures) or "as asked"
            print(f"| {number} | {task['instruction']} | {attempts} | {verdict} |", flush=True)
    print(f"\n{chat.model}, with the {'full' if options.full else 'small'} schema:")
    for label, column in zip(("load at once", "load", "do what was asked"), np.array(results).T, strict=True):
        print(f"- {label}: {format_share(int(column.sum()), len(column))}")


if __name__ == "__main__":
    main(tyro.cli(Options))
