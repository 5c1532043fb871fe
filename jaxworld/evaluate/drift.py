"""How far a model's rollouts are from a recording: the measures, their summary and their plot.

MERGED: Plays a recording's actions in a model from recorded states, and measures how far the two drift apart."""

import dataclasses
import io
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.state import TICKS_A_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.evaluate.models import model_world
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.masks import tree_where
from jaxworld.rollouts.transition import transition
from jaxworld.storage.atomic import PathLike, write_bytes
from jaxworld.storage.media import check_media_path
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import actions_of, followed_fields, held_to
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.recorded import recorded_world

# Each measure, and what its plot is called.
MEASURES = {
    "position": "player's position (units)",
    "yaw": "player's heading (degrees)",
    "health": "player's health",
    "others": "other entities' positions (units)",
    "count": "number of entities",
    "return": "reward so far",
    "ended": "ended in one but not the other",
}
_MEANS = ("ended",)  # a median of flags says little
_ROUNDING = 1e-3  # an error that is not worth a panel
_COLUMNS = 3


def measure(
    world: World, first: State, ours: State, truth: State, owed: Float[Array, ""], observed: Collection[str]
) -> dict[str, Float[Array, ""]]:
    """Absolute errors in what was observed. NaN means no figure, so a model that has gone to NaN errs by infinity."""
    mine, real = ours.entities, truth.entities
    distance = jnp.linalg.norm(mine.position - real.position, axis=1)
    # Those born later take other slots in the model than in the game, so only their number can be compared.
    others = first.entities.active & real.active & (real.id == first.entities.id) & (mine.id == real.id)
    others &= (jnp.arange(len(distance)) >= world.seats) & (
        (distance != 0) | jnp.any(real.position != first.entities.position, axis=1)
    )
    errors = {
        "position": ("state/entities/position", distance[0]),
        "yaw": ("state/entities/yaw", jnp.degrees(wrap_angle(mine.yaw[0] - real.yaw[0]))),
        "health": ("state/entities/health", mine.health[0] - real.health[0]),
        "others": ("state/entities/position", jnp.sum(jnp.where(others, distance, 0)) / jnp.maximum(others.sum(), 1)),
        "count": ("state/entities/active", mine.active.sum() - real.active.sum()),
        "return": ("reward", owed),
        "ended": ("is_terminal", ours.terminated != truth.terminated),
    }
    found = {name: jnp.abs(error.astype(float)) for name, (field, error) in errors.items() if field in observed}
    found = {name: jnp.where(jnp.isnan(error), jnp.inf, error) for name, error in found.items()}
    return found | ({"others": jnp.where(others.any(), found["others"], jnp.nan)} if "others" in found else {})


@dataclasses.dataclass(frozen=True)
class Drift:
    model: str
    recording: str
    ticks: Int[np.ndarray, " steps"]  # since the rollouts began
    errors: dict[str, Float[np.ndarray, "rollouts steps"]]  # NaN once an episode is over

    @property
    def measures(self) -> list[str]:
        return [name for name in MEASURES if name in self.errors and not np.isnan(self.errors[name]).all()]

    def curve(self, name: str) -> Float[np.ndarray, "3 steps"]:
        """The lower quartile, the median and the upper quartile over the rollouts."""
        columns = [column[~np.isnan(column)] for column in self.errors[name].T]
        if name in _MEANS:
            return np.array([[column.mean() if column.size else math.nan for column in columns]] * 3)
        spreads = [
            np.percentile(one, (25, 50, 75), method="nearest") if one.size else [math.nan] * 3 for one in columns
        ]
        return np.array(spreads).T

    def summary(self) -> dict[str, Any]:
        """Each measure after one step, one second, ten, sixty, and at the end, for JSON."""
        marks = np.searchsorted(self.ticks, [1, *(TICKS_A_SECOND * seconds for seconds in (1, 10, 60))])
        steps = sorted({*marks.clip(max=len(self.ticks) - 1).tolist(), len(self.ticks) - 1})
        found: dict[str, Any] = {"model": self.model, "recording": self.recording, "ticks": self.ticks[steps].tolist()}
        found["rollouts"] = np.any([~np.isnan(errors[:, steps]) for errors in self.errors.values()], 0).sum(0).tolist()
        found["errors"] = {
            name: {
                part: [value if math.isfinite(value) else None for value in values[steps].tolist()]
                for part, values in zip(("low", "median", "high"), self.curve(name), strict=True)
            }
            for name in self.measures
        }
        return found

    def plot(self, path: PathLike, *others: "Drift", overwrite: bool = False) -> None:
        """Writes a .png with a panel for each measure in which this or one of the `others` errs."""
        target = check_plot_path(path, overwrite)
        write_bytes(target, _picture([self, *others]))


def check_plot_path(path: PathLike, overwrite: bool) -> Path:
    if Path(path).suffix.lower() != ".png":
        raise JaxworldValueError(f"{path}: the plot is a picture. End its name in .png.")
    return check_media_path(path, overwrite)


def _picture(drifts: Sequence[Drift]) -> bytes:
    from matplotlib.figure import Figure

    erring = {name for drift in drifts for name in drift.measures if np.nanmax(drift.curve(name)) > _ROUNDING}
    names = [name for name in MEASURES if name in erring] or drifts[0].measures[:1]
    columns, lines = min(len(names), _COLUMNS), math.ceil(len(names) / _COLUMNS)
    figure = Figure(figsize=(max(4.4 * columns, 6), 3 * lines + 0.6), layout="tight")
    figure.suptitle(f"Error against {Path(drifts[0].recording).name}: median and quartiles", parse_math=False)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, number, xlabel="ticks", title=MEASURES[name])
        for colour, drift in enumerate(drifts):
            if name in drift.measures:
                low, median, high = drift.curve(name)
                axes.plot(drift.ticks, median, color=f"C{colour}", label=drift.model.replace("$", r"\$")[-40:])
                axes.fill_between(drift.ticks, low, high, color=f"C{colour}", alpha=0.15, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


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
            raise JaxworldValueError(
                f"{recording.name}: it has no {needed.strip('/')}, so there is nothing to compare with"
            )
    if recording.lengths.max(initial=0) < 2:
        raise JaxworldValueError(f"{recording.name}: it has no episode of two rows or more")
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
            raise JaxworldValueError(f"{recording.name}: {error}") from None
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
            state, owed = tree_where(index <= lead, (held_to(state, row), 0 * owed), (state, owed))
            first = tree_where(index <= lead, state, first)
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
