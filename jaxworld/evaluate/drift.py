"""Open-loop evaluation: replays a recording's actions in a model, and measures how far the two drift apart.

A rollout from the middle of an episode begins with a burn-in. For those rows the model is teacher-forced: it is put
back to the recorded state before each step, which lets it work out what the recording lacks, such as a weapon's timer.
"""

import dataclasses
import io
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.state import TICKS_PER_SECOND, State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError
from jaxworld.evaluate.models import model_as_world
from jaxworld.ops.angles import wrap_angle
from jaxworld.ops.masks import tree_where
from jaxworld.rollouts.transition import transition
from jaxworld.storage.atomic import PathLike, write_bytes
from jaxworld.storage.media import check_media_path
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.states import actions_of, teacher_force, teacher_forced_fields
from jaxworld.validation import as_count, as_seed
from jaxworld.worlds.recorded import make_recorded_world

DEFAULT_TICKS = 350
MAX_TICKS = 21_000
DEFAULT_ROLLOUTS = 100
MAX_ROLLOUTS = 10_000

# Each metric, and the title of its plot.
METRIC_TITLES = {
    "position": "player's position (units)",
    "yaw": "player's heading (degrees)",
    "health": "player's health",
    "others": "other entities' positions (units)",
    "count": "number of entities",
    "return": "reward so far",
    "ended": "ended in one but not the other",
}
_AVERAGED_METRICS = ("ended",)  # the median of a flag says little
_MIN_PLOTTED_ERROR = 1e-3  # anything smaller is rounding, and gets no panel
_PLOT_COLUMNS = 3

_BURN_IN_ROWS = 16
_BATCH_SIZE = 8  # rollouts in one call


@dataclasses.dataclass(frozen=True)
class Drift:
    """The result of `open_loop`: the error of each rollout at each step.

    Attributes:
        model: The model's name.
        recording: The recording's name.
        ticks: int `[steps]`: the ticks since the start of the rollouts.
        errors: For each metric that the recording observed, float `[rollouts, steps]`: the absolute error. The
            metrics are `position`, `yaw`, `health`, `others`, `count`, `return` and `ended`. An error is NaN once
            the recorded episode is over, and infinite if the model's own state has become NaN.
    """

    model: str
    recording: str
    ticks: Int[np.ndarray, " steps"]
    errors: dict[str, Float[np.ndarray, "rollouts steps"]]

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that have at least one value."""
        return [name for name in METRIC_TITLES if name in self.errors and not np.isnan(self.errors[name]).all()]

    def curve(self, name: str) -> Float[np.ndarray, "3 steps"]:
        """Summarises one metric over the rollouts.

        Args:
            name: A key of `errors`.

        Returns:
            The lower quartile, the median and the upper quartile at each step. For `ended`, all three are the mean.
        """
        columns = []
        for errors in self.errors[name].T:
            valid = errors[~np.isnan(errors)]
            if not valid.size:
                columns.append([math.nan] * 3)
            elif name in _AVERAGED_METRICS:
                columns.append([valid.mean()] * 3)
            else:
                columns.append(list(np.percentile(valid, (25, 50, 75), method="nearest")))
        return np.array(columns).T

    def summary(self) -> dict[str, Any]:
        """Returns each metric after one step, after 1, 10 and 60 seconds and at the end, as values for JSON."""
        last_step = len(self.ticks) - 1
        reported_ticks = [1, *(TICKS_PER_SECOND * seconds for seconds in (1, 10, 60))]
        reported_steps = np.searchsorted(self.ticks, reported_ticks).clip(max=last_step)
        steps = sorted({*reported_steps.tolist(), last_step})
        has_value = np.any([~np.isnan(errors[:, steps]) for errors in self.errors.values()], axis=0)

        def to_json(values: Float[np.ndarray, " steps"]) -> list[float | None]:
            return [value if math.isfinite(value) else None for value in values[steps].tolist()]

        quartiles = {}
        for name in self.metrics:
            low, median, high = self.curve(name)
            quartiles[name] = {"low": to_json(low), "median": to_json(median), "high": to_json(high)}
        return {
            "model": self.model,
            "recording": self.recording,
            "ticks": self.ticks[steps].tolist(),
            "rollouts": has_value.sum(axis=0).tolist(),
            "errors": quartiles,
        }

    def plot(self, path: PathLike, *others: "Drift", overwrite: bool = False) -> None:
        """Plots the errors over time, with a panel for each metric in which some model errs.

        Args:
            path: The .png file to write.
            *others: More results to draw in the same panels.
            overwrite: Whether to replace the file if it exists.

        Raises:
            JaxworldError: If the name does not end in .png, the file exists, or it cannot be written.
        """
        target = check_plot_path(path, overwrite)
        write_bytes(target, _plot_png([self, *others]))


class _RolloutStart(NamedTuple):
    episode: int
    row: int


class _Window(NamedTuple):
    """The part of a recorded episode that one rollout replays."""

    rows: Fields  # [_BURN_IN_ROWS + steps + 1, ...], padded with the episode's last row
    burn_in: Any  # the number of rows before the rollout's start
    remaining: Any  # the number of recorded rows after its start


@standard_promotion()
def open_loop(
    model: Any,
    recording: PathLike | Recording,
    *,
    stage: str | None = None,
    ticks: int = DEFAULT_TICKS,
    rollouts: int = DEFAULT_ROLLOUTS,
    seed: int = 0,
) -> Drift:
    """Measures the errors of a model that is given a recorded state, and after that only the recorded actions.

    Args:
        model: A stage or a world. It may also be named: by a pretrained name, a checkpoint, a run's folder, a world
            file or a built-in world. "written" names the recorded world's own rule-based stages.
        recording: A recording with actions and states, or its folder.
        stage: The stage of the recorded world that the model replaces, if the model does not declare it.
        ticks: The length of a rollout, at most 21,000. One that reaches the end of its episode counts until then.
        rollouts: The greatest number of rollouts. They do not overlap, and the starts of episodes are taken first.
        seed: The seed of the choice of episodes, and of the model's randomness.

    Returns:
        The errors of every rollout at every step.

    Raises:
        JaxworldValueError: If an argument is out of range, the recording lacks actions or positions, or the model
            does not fit the recorded world.
        JaxworldFileNotFoundError: If the recording does not exist.
    """
    ticks = as_count(ticks, "ticks", most=MAX_TICKS)
    rollouts = as_count(rollouts, "rollouts", most=MAX_ROLLOUTS)
    seed = as_seed(seed)
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    _check_recording(recording)
    name, world = model_as_world(model, make_recorded_world(recording.about, recording.name), stage, recording.name)
    repeat = as_count(recording.about.get("repeat", 1), f"{recording.name}: its repeat")
    steps = min(math.ceil(ticks / repeat), int(recording.lengths.max()) - 1)

    windows = _read_windows(recording, _choose_starts(recording, steps, rollouts, seed), steps)
    batches: list[dict[str, np.ndarray]] = []
    while batch := list(itertools.islice(windows, _BATCH_SIZE)):
        key = jax.random.fold_in(jax.random.key(np.uint32(seed)), len(batches))
        try:
            batches.append(_batch_errors(world, batch, key, steps, repeat, recording.observed))
        except JaxworldError as error:
            raise error.with_prefix(recording.name) from None
    errors = {metric: np.concatenate([part[metric] for part in batches]) for metric in batches[0]}
    return Drift(name, recording.name, repeat * np.arange(1, steps + 1), errors)


def _check_recording(recording: Recording) -> None:
    for prefix in ("action/", "state/entities/position"):
        if not any(name.startswith(prefix) for name in recording.fields):
            raise JaxworldValueError(
                f"{recording.name}: it has no {prefix.strip('/')}, so there is nothing to compare with"
            )
    if recording.lengths.max(initial=0) < 2:
        raise JaxworldValueError(f"{recording.name}: it has no episode of two rows or more")


def _choose_starts(recording: Recording, steps: int, max_count: int, seed: int) -> list[_RolloutStart]:
    """Takes the start of each episode, and then later windows that fit whole. The result is sorted by episode."""
    episodes = np.random.default_rng(seed).permutation(len(recording))
    starts: list[_RolloutStart] = []
    for row in range(0, int(recording.lengths.max()) - 1, steps):
        last_needed_row = row + steps if row else 1
        is_long_enough = recording.lengths[episodes] > last_needed_row
        starts += [_RolloutStart(int(episode), row) for episode in episodes[is_long_enough]]
        if len(starts) >= max_count:
            break
    return sorted(starts[:max_count])


def _read_windows(recording: Recording, starts: list[_RolloutStart], steps: int) -> Iterator[_Window]:
    """Yields the window of each start, reading each episode once."""
    for number, episode_starts in itertools.groupby(starts, lambda start: start.episode):
        episode = recording.episode(number, ["action", "is_terminal", *teacher_forced_fields(recording)])
        last_row = int(recording.lengths[number]) - 1
        for start in episode_starts:
            burn_in = min(start.row, _BURN_IN_ROWS)
            indices = np.minimum(start.row - burn_in + np.arange(_BURN_IN_ROWS + steps + 1), last_row)
            yield _Window({name: field[indices] for name, field in episode.items()}, burn_in, last_row - start.row)


def _batch_errors(
    world: World, windows: list[_Window], key: PRNGKeyArray, steps: int, repeat: int, observed: tuple[str, ...]
) -> dict[str, Float[np.ndarray, "windows steps"]]:
    """Replays up to _BATCH_SIZE windows, and returns their errors from the end of the burn-in on."""
    padding = windows[:1] * (_BATCH_SIZE - len(windows))  # so that one program serves every batch
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *windows, *padding)
    keys = jax.random.split(key, _BATCH_SIZE)
    all_rows = jax.device_get(_replay(world, batch.rows, batch.burn_in, keys, repeat, observed))
    open_loop_rows = batch.burn_in[:, None] + np.arange(steps)
    is_recorded = np.arange(steps) < batch.remaining[:, None]
    return {
        metric: np.where(is_recorded, np.take_along_axis(errors, open_loop_rows, axis=1), np.nan)[: len(windows)]
        for metric, errors in all_rows.items()
    }


@jax.jit(static_argnums=(4, 5))
def _replay(
    world: World, rows: Fields, burn_ins: Int[Array, " n"], keys: PRNGKeyArray, repeat: int, observed: tuple[str, ...]
) -> dict[str, Float[Array, "n rows"]]:
    """Returns the errors after every step of a batch of windows, their burn-ins included."""

    def replay_one(rows: Fields, burn_in: Int[Array, ""], key: PRNGKeyArray) -> dict[str, Array]:
        def step(carry: tuple[State, State, Array], inputs: tuple[Array, Fields, Fields]) -> tuple[Any, Any]:
            state, start, return_error = carry
            index, row, next_row = inputs
            is_forced = index <= burn_in
            state, return_error = tree_where(
                is_forced, (teacher_force(state, row), 0 * return_error), (state, return_error)
            )
            start = tree_where(is_forced, state, start)
            state = transition(world, state, actions_of(row), repeat).state
            target = teacher_force(state, next_row)
            return_error += state.reward[0] - target.reward[0]
            return (state, start, return_error), _state_errors(world, start, state, target, return_error, observed)

        initial = teacher_force(world.reset(key), jax.tree.map(lambda field: field[0], rows))
        initial = world.adopt(initial.replace(memory={}))
        current_rows = jax.tree.map(lambda field: field[:-1], rows)
        next_rows = jax.tree.map(lambda field: field[1:], rows)
        indices = jnp.arange(len(next(iter(current_rows.values()))))
        _, errors = jax.lax.scan(step, (initial, initial, jnp.zeros(())), (indices, current_rows, next_rows))
        return errors

    return jax.vmap(replay_one)(rows, burn_ins, keys)


def _state_errors(
    world: World, start: State, state: State, target: State, return_error: Float[Array, ""], observed: Collection[str]
) -> dict[str, Float[Array, ""]]:
    """Returns the absolute errors of the model's `state`, for the metrics whose fields the recording observed.

    NaN stands for "no value", so a model whose state has become NaN gets an infinite error.
    """
    predicted = state.entities
    actual = target.entities
    distance = jnp.linalg.norm(predicted.position - actual.position, axis=1)

    # "others" covers the non-players that were there at the start, and that have moved in either run. Entities that
    # spawn later take different slots in the model and in the recording, so only their number can be compared.
    is_other = start.entities.active & actual.active & (actual.id == start.entities.id) & (predicted.id == actual.id)
    has_moved = (distance != 0) | jnp.any(actual.position != start.entities.position, axis=1)
    is_other &= (jnp.arange(len(distance)) >= world.seats) & has_moved
    others_distance = jnp.sum(jnp.where(is_other, distance, 0)) / jnp.maximum(is_other.sum(), 1)

    # For each metric: the recorded field that it needs, and its signed error.
    candidates = {
        "position": ("state/entities/position", distance[0]),
        "yaw": ("state/entities/yaw", jnp.degrees(wrap_angle(predicted.yaw[0] - actual.yaw[0]))),
        "health": ("state/entities/health", predicted.health[0] - actual.health[0]),
        "others": ("state/entities/position", others_distance),
        "count": ("state/entities/active", predicted.active.sum() - actual.active.sum()),
        "return": ("reward", return_error),
        "ended": ("is_terminal", state.terminated != target.terminated),
    }
    errors = {name: jnp.abs(error.astype(float)) for name, (field, error) in candidates.items() if field in observed}
    errors = {name: jnp.where(jnp.isnan(error), jnp.inf, error) for name, error in errors.items()}
    if "others" in errors:
        errors["others"] = jnp.where(is_other.any(), errors["others"], jnp.nan)
    return errors


def check_plot_path(path: PathLike, overwrite: bool) -> Path:
    """Returns the path of a plot, after checking that it names a .png that may be written."""
    if Path(path).suffix.lower() != ".png":
        raise JaxworldValueError(f"{path}: the plot is a picture. End its name in .png.")
    return check_media_path(path, overwrite)


def _plot_png(drifts: Sequence[Drift]) -> bytes:
    from matplotlib.figure import Figure

    with_errors = {
        name for drift in drifts for name in drift.metrics if np.nanmax(drift.curve(name)) > _MIN_PLOTTED_ERROR
    }
    names = [name for name in METRIC_TITLES if name in with_errors] or drifts[0].metrics[:1]
    columns = min(len(names), _PLOT_COLUMNS)
    rows = math.ceil(len(names) / _PLOT_COLUMNS)
    figure = Figure(figsize=(max(4.4 * columns, 6), 3 * rows + 0.6), layout="tight")
    figure.suptitle(f"Error against {Path(drifts[0].recording).name}: median and quartiles", parse_math=False)
    for panel, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, panel, xlabel="ticks", title=METRIC_TITLES[name])
        for index, drift in enumerate(drifts):
            if name in drift.metrics:
                low, median, high = drift.curve(name)
                label = drift.model.replace("$", r"\$")[-40:]
                axes.plot(drift.ticks, median, color=f"C{index}", label=label)
                axes.fill_between(drift.ticks, low, high, color=f"C{index}", alpha=0.15, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(frameon=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
