"""Trains a video model's `VideoTask`: its rewards and endings, and the frames that its episodes start from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxworld.core.action import BUTTONS
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.entities.sampling import TeacherForcing
from jaxworld.learned.video.outcomes import OutcomeNetwork, VideoTask
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.bins import choose_bins, nearest_bin
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.model import BatchMetrics

_REWARD_BINS = 24
_MAX_STARTS = 512


class Outcomes(NamedTuple):
    """What the step that led to each frame gave."""

    reward: Shaped[Any, "*n"]  # in a batch, the index of its bin
    terminated: Bool[Any, "*n"]
    is_first: Bool[Any, "*n"]  # no step led to this frame

    @classmethod
    def of(cls, episode: Fields) -> "Outcomes":
        """Reads the first player's outcomes."""
        rows = len(episode["reward"])
        reward = episode["reward"].reshape(rows, -1)[:, 0].astype(np.float32)
        return cls(reward, episode["is_terminal"].astype(bool), np.arange(rows) == 0)

    def binned(self, rewards: Float[np.ndarray, " bins"]) -> "Outcomes":
        """Replaces each reward by its bin. Done on the host, this lets runs on other data share a compiled loss."""
        bins = nearest_bin(self.reward.ravel(), rewards).reshape(self.reward.shape)
        return self._replace(reward=bins.astype(np.int32))


def survey_task(data: Dataset, rows: Any, starts: str, timeout: int | None, base: VideoTask | None) -> VideoTask:
    """Returns the task of some recordings. It has the base's weights if those choose from the same rewards.

    Args:
        data: The recordings.
        rows: Their `VideoClips`, as whole episodes end to end.
        starts: "first" to start from the episodes' first frames, or "any".
        timeout: The ticks in an episode. By default, those of the longest recorded one.
        base: The task of the model that is being fine-tuned, if it has one.
    """
    about = data.recordings[0].about
    buttons = tuple(button for button in about.get("buttons", ()) if button in BUTTONS)
    if not buttons:
        raise JaxworldValueError(
            f'{data.where}: {data.paths[0]} lists no "buttons" in its `about`, and a world needs some'
        )
    outcomes = rows.outcomes
    rewards = choose_bins(outcomes.reward[~outcomes.is_first], _REWARD_BINS)
    candidates = np.flatnonzero(outcomes.is_first if starts == "first" else ~outcomes.terminated)
    chosen = np.random.default_rng(0).permutation(candidates)[:_MAX_STARTS]
    longest = max(int(recording.lengths.max()) - 1 for recording in data.recordings) * int(about.get("repeat", 1))
    return VideoTask(
        weights=base.weights if base is not None and np.array_equal(base.rewards, rewards) else {},
        rewards=jnp.asarray(rewards),
        # Repeating them to a fixed number lets models of different recordings share compiled programs.
        start_frames=jnp.asarray(rows.rgb[np.resize(chosen, _MAX_STARTS)]),
        start_controls=jnp.asarray(rows.controls[np.resize(chosen, _MAX_STARTS)]),
        timeout=longest if timeout is None else timeout,
        buttons=buttons,
    )


def init_outcome_weights(task: VideoTask, frame: Array, controls: Array, key: PRNGKeyArray) -> dict[str, Any]:
    """Returns the task's own weights, or else new ones."""
    teacher = TeacherForcing({"reward": jnp.int32(0), "ending": jnp.int32(0)})
    return task.weights or OutcomeNetwork(len(task.rewards)).init(key, frame, controls, teacher)["params"]


def outcome_losses(
    task: VideoTask,
    frames: Float[Array, "batch tokens 3 pixels"],
    controls: Float[Array, "batch history keys+mouse"],
    outcomes: Outcomes,
) -> BatchMetrics:
    """Returns the cross-entropy of the reward and of the ending, for the steps that `controls` take from `frames`."""

    def losses(frame: Array, controls: Array, reward_bin: Array, ending: Array) -> dict[str, Array]:
        teacher = TeacherForcing({"reward": reward_bin, "ending": ending})
        OutcomeNetwork(len(task.rewards)).apply({"params": task.weights}, frame, controls, teacher)
        return teacher.losses

    by_example = jax.vmap(losses)(frames, controls, outcomes.reward, outcomes.terminated.astype(jnp.int32))
    return {f"{name}_loss": loss.mean() for name, loss in by_example.items()}
