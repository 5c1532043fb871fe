"""Plays a recording's actions in a model from recorded states, and measures how far the two drift apart."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.arrays import select
from jaxworld.core.checks import as_count, as_seed
from jaxworld.core.errors import JaxworldError
from jaxworld.core.state import State
from jaxworld.core.transition import transition
from jaxworld.core.world import World
from jaxworld.evaluate.drift import Drift, measure
from jaxworld.evaluate.subjects import model_world
from jaxworld.storage.atomic import PathLike
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.following import followed_fields, held_to
from jaxworld.storage.recordings.recording import Recording
from jaxworld.storage.recordings.states import actions_of
from jaxworld.worlds.recorded import recorded_world

USUAL_TICKS, USUAL_ROLLOUTS = 350, 100
MOST_TICKS, MOST_ROLLOUTS = 21_000, 10_000

_LEAD_IN = 16  # rows for which a world follows the recording, to work out what that does not hold
_CHUNK = 8  # rollouts at a time


@dataclasses.dataclass(frozen=True)
class _Plan:
    episode: int
    start: int


@standard_promotion()
def open_loop(
    model: Any,
    recording: PathLike | Recording,
    *,
    stage: str | None = None,
    ticks: int = USUAL_TICKS,
    rollouts: int = USUAL_ROLLOUTS,
    seed: int = 0,
) -> Drift:
    """The errors of a model that is given a recorded state, and then only the recorded actions.

    Args:
        model: a stage or a world; a shipped name, checkpoint or run folder that holds one; a world file or built-in
            name; or "written" for the rules of the world that was recorded.
        stage: the stage of the recorded world that the model replaces, if it does not know that itself.
        ticks: the length of a rollout. One that reaches the end of its episode counts until then.
        rollouts: the most to make. They do not overlap, and episodes' beginnings are taken first.
    """
    ticks, rollouts = as_count(ticks, "ticks", most=MOST_TICKS), as_count(rollouts, "rollouts", most=MOST_ROLLOUTS)
    seed = as_seed(seed)
    recording = recording if isinstance(recording, Recording) else Recording(recording)
    for needed in ("action/", "state/entities/position"):
        if not any(name.startswith(needed) for name in recording.fields):
            raise JaxworldError(f"{recording.name}: it has no {needed.strip('/')}, so there is nothing to compare with")
    if recording.lengths.max(initial=0) < 2:
        raise JaxworldError(f"{recording.name}: it has no episode of two rows or more")
    name, world = model_world(model, recorded_world(recording.about, recording.name), stage, recording.name)
    repeat = as_count(recording.about.get("repeat", 1), f"{recording.name}: its repeat")
    steps = min(-(-ticks // repeat), int(recording.lengths.max()) - 1)
    cases = _cases(recording, _plans(recording, steps, rollouts, seed), steps)
    parts: list[dict[str, np.ndarray]] = []
    while chunk := list(itertools.islice(cases, _CHUNK)):
        rows, leads, lengths = jax.tree.map(lambda *each: np.stack(each), *chunk, *chunk[:1] * (_CHUNK - len(chunk)))
        keys = jax.random.split(jax.random.fold_in(jax.random.key(np.uint32(seed)), len(parts)), _CHUNK)
        try:
            found = jax.device_get(_play(world, rows, leads, keys, repeat, recording.observed))
        except JaxworldError as error:
            raise JaxworldError(f"{recording.name}: {error}") from None
        taken, recorded = leads[:, None] + np.arange(steps), np.arange(steps) < lengths[:, None]
        found = {key: np.take_along_axis(errors, taken, axis=1) for key, errors in found.items()}
        parts.append({key: np.where(recorded, errors, np.nan)[: len(chunk)] for key, errors in found.items()})
    errors = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return Drift(name, recording.name, repeat * np.arange(1, steps + 1), errors)


def _plans(recording: Recording, steps: int, most: int, seed: int) -> list[_Plan]:
    order, plans = np.random.default_rng(seed).permutation(len(recording)), []
    for start in range(0, int(recording.lengths.max()) - 1, steps):
        whole = recording.lengths[order] > (start + steps if start else 1)
        plans += [_Plan(int(episode), start) for episode in order[whole]]
        if len(plans) >= most:
            break
    return sorted(plans[:most], key=dataclasses.astuple)


def _cases(recording: Recording, plans: list[_Plan], steps: int) -> Iterator[tuple[Fields, int, int]]:
    """Each rollout's rows, how many of them lead in, and how many follow."""
    for number, own in itertools.groupby(plans, lambda plan: plan.episode):
        episode = recording.episode(number, ["action", "is_terminal", *followed_fields(recording)])
        last = int(recording.lengths[number]) - 1
        for plan in own:
            lead = min(plan.start, _LEAD_IN)
            picks = np.minimum(plan.start - lead + np.arange(_LEAD_IN + steps + 1), last)
            yield {name: field[picks] for name, field in episode.items()}, lead, last - plan.start


@jax.jit(static_argnums=(4, 5))
def _play(
    world: World, rows: Fields, leads: Int[Array, " n"], keys: PRNGKeyArray, repeat: int, observed: tuple[str, ...]
) -> dict[str, Float[Array, "n rows"]]:
    def play(rows: Fields, lead: Int[Array, ""], key: PRNGKeyArray) -> dict[str, Array]:
        def step(carry: tuple[State, State, Array], given: tuple[Array, Fields, Fields]) -> tuple[Any, Any]:
            (state, first, owed), (index, row, later) = carry, given
            state, owed = select(index <= lead, (held_to(state, row), 0 * owed), (state, owed))
            first = select(index <= lead, state, first)
            state = transition(world, state, actions_of(row), repeat).state
            truth = held_to(state, later)
            owed += state.reward[0] - truth.reward[0]
            return (state, first, owed), measure(world, first, state, truth, owed, observed)

        start = held_to(world.reset(key), jax.tree.map(lambda field: field[0], rows))
        start = world.adopt(start.replace(memory={}))
        now, later = (jax.tree.map(lambda field, part=part: field[part], rows) for part in (np.s_[:-1], np.s_[1:]))
        indices = jnp.arange(len(next(iter(now.values()))))
        return jax.lax.scan(step, (start, start, jnp.zeros(())), (indices, now, later))[1]

    return jax.vmap(play)(rows, leads, keys)
