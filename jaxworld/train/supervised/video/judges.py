"""Trains the judges on short rollouts from recorded states, whose frames are degraded to resemble generated ones."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8
from pydantic import Field

from jaxworld.backend.resources import require_memory
from jaxworld.core.action import Action
from jaxworld.core.attributes import FLASH_ROW
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.judges import (
    SIDE,
    BodyJudge,
    BodyNetwork,
    CameraMotionNetwork,
    Images,
    MotionJudge,
    preprocess_frames,
    true_motion,
)
from jaxworld.rollouts.rollout import rollout
from jaxworld.storage.recordings.states import states_of
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, concatenate_rows, sample_batches, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.augmentation import BODY_CLASSES, degrade_images
from jaxworld.train.supervised.video.dataset import clip_starts

_ROLLOUT_STEPS = 8
_ROLLOUT_BATCH = 256
_ACTION_FIELDS = ("forward", "strafe", "turn", "yaw", "attack")  # those that the rollouts replay
_MIRROR_SIGNS = np.array([1, -1, -1], np.float32)  # what a horizontal flip does to forward, strafe and yaw


class JudgeSettings(ModelSettings):
    """The `[model]` table for `name = "judge"`.

    Attributes:
        reads: Which judge to train.
        width: The width of the network.
        views: The frames to render. Each takes 4 kB of memory.
    """

    reads: Literal["bodies", "motion"]
    width: Annotated[int, Field(ge=4, le=4096)]
    views: Annotated[int, Field(ge=1, le=10**8)]

    synonyms: ClassVar[dict[str, str]] = {"hidden_dim": "width", "hidden_size": "width", "num_samples": "views"}


class LabelledClips(NamedTuple):
    """Rendered frames, with the labels of both judges."""

    rgb: UInt8[Any, "clips frames side side 3"]
    semantic: UInt8[Any, "clips frames side side"]
    flash: Bool[Any, "clips frames"]  # whether the frame shows a muzzle flash
    amounts: Float[Any, "clips frames controls"]  # of the camera's motion to the next frame, as from `true_motion`
    signs: Float[Any, "clips frames controls"]  # of that motion; NaN where it is ambiguous


class JudgeModel:
    """Trains `BodyJudge` or `MotionJudge`. It implements `Model`."""

    Settings = JudgeSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {"width": 64, "views": 100_000},
        "full": {"width": 256, "views": 2_000_000},
    }

    def __init__(self, settings: JudgeSettings, data: Dataset) -> None:
        self._settings = settings
        self._world = data.world()
        self._repeat = data.recordings[0].about.get("repeat", 1)
        self._reads_bodies = settings.reads == "bodies"
        self._num_frames = 1 if self._reads_bodies else 2  # in an example
        self._network = BodyNetwork(settings.width) if self._reads_bodies else CameraMotionNetwork(settings.width)
        self._clips: dict[Dataset, LabelledClips] = {}
        if self._world.players != 1:
            raise JaxworldValueError(f"{data.where}: a judge learns from a world with one player")
        require_memory(2 * settings.views * 4 * SIDE**2, f"{data.where}: {settings.views:,} views", "Use fewer views.")

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[LabelledClips]:
        """Yields single frames for the body judge, or pairs of consecutive frames for the motion judge."""
        if data not in self._clips:
            self._clips[data] = _render_clips(self._world, data, self._repeat, self._settings.views)
        clips = self._clips[data]
        starts_per_clip = _ROLLOUT_STEPS + 1 - self._num_frames
        examples = tuple(np.indices((len(clips.rgb), starts_per_clip)).reshape(2, -1, 1))
        for clip, first_frame in sample_batches(examples, batch_size, seed, start):
            yield take_rows(clips, (clip, first_frame + np.arange(self._num_frames)))

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights."""
        return self._network.init(key, *jnp.zeros((self._num_frames, 1, 3, SIDE, SIDE)))["params"]

    def loss(self, weights: Any, batch: LabelledClips, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the judge's loss on degraded frames."""
        images = degrade_images(preprocess_frames(batch.rgb), batch.semantic, key)
        if self._reads_bodies:
            return self._body_loss(weights, images, batch)
        return self._motion_loss(weights, images, batch)

    def export(self, weights: Any) -> BodyJudge | MotionJudge:
        """Returns the judge."""
        if self._reads_bodies:
            return BodyJudge(weights, self._settings.width, self._world.name)
        return MotionJudge(weights, self._settings.width, self._world.name, self._repeat)

    def _body_loss(self, weights: Any, images: Images, batch: LabelledClips) -> tuple[Float[Array, ""], BatchMetrics]:
        logits, flash_logit = self._network.apply({"params": weights}, images[:, 0])
        is_monster, is_corpse = (batch.semantic[:, 0] == member for member in BODY_CLASSES)
        has_flash = batch.flash[:, 0]

        # The softmax cross-entropy of each pixel, with the logits taken relative to the background's
        monster_logit = logits[:, 1] - logits[:, 0]
        corpse_logit = logits[:, 2] - logits[:, 0]
        log_normaliser = jnp.logaddexp(0, jnp.logaddexp(monster_logit, corpse_logit))
        pixel_loss = jnp.mean(log_normaliser - is_monster * monster_logit - is_corpse * corpse_logit)

        flash_loss = jnp.mean(optax.sigmoid_binary_cross_entropy(flash_logit, has_flash))
        flash_accuracy = jnp.mean((jnp.asarray(flash_logit) > 0) == has_flash)
        return 10 * pixel_loss + flash_loss, {"pixel_loss": pixel_loss, "flash_accuracy": flash_accuracy}

    def _motion_loss(self, weights: Any, images: Images, batch: LabelledClips) -> tuple[Float[Array, ""], BatchMetrics]:
        # Every second example is flipped horizontally.
        is_flipped = np.arange(len(images)) % 2 == 1
        images = jnp.where(is_flipped[:, None, None, None, None], images[..., ::-1], images)
        flip = np.where(is_flipped[:, None], _MIRROR_SIGNS[None], np.float32(1))
        amounts = batch.amounts[:, 0] * flip
        signs = batch.signs[:, 0] * flip
        has_label = ~jnp.isnan(signs)
        labels = jnp.nan_to_num(signs).astype(jnp.int32) + 1

        outputs = jnp.asarray(self._network.apply({"params": weights}, images[:, 0], images[:, 1]))
        logits = outputs[..., :3]
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        loss = jnp.mean(has_label * cross_entropy + optax.huber_loss(outputs[..., 3], amounts, delta=0.5))
        return loss, {"accuracy": jnp.mean(jnp.argmax(logits, axis=-1) == labels, where=has_label)}


def _render_clips(world: World, data: Dataset, repeat: int, views: int) -> LabelledClips:
    """Renders about `views` frames, as short rollouts from recorded states.

    Each rollout starts with a random yaw, and replays the actions from another random part of the recordings.
    """
    data.require(["state", "action"], repeat)
    if any(data.world(index).fingerprint != world.fingerprint for index in range(len(data.recordings))):
        raise JaxworldValueError(f"{data.where}: a judge learns one world, and not all of these are of {world.name}")
    fields = ["state", *(f"action/{name}" for name in _ACTION_FIELDS)]
    episodes = [recording.episode(index, fields) for recording in data.recordings for index in range(len(recording))]
    rows = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    starts = clip_starts([len(episode["state/tick"]) for episode in episodes], _ROLLOUT_STEPS + 2)
    if not len(starts):
        raise JaxworldValueError(f"{data.where}: a judge needs episodes of more than {_ROLLOUT_STEPS} steps")

    world = world.with_resolution((2 * SIDE, 2 * SIDE))
    template_state = jax.eval_shape(world.reset, jax.random.key(0))
    rng = np.random.default_rng(0)
    parts = []
    for _ in range(-(-views // (_ROLLOUT_STEPS * _ROLLOUT_BATCH))):
        state_rows, action_starts = rng.choice(starts, (2, _ROLLOUT_BATCH))
        state_fields = {name: field[state_rows] for name, field in rows.items() if name.startswith("state/")}
        state_fields["state/entities/yaw"][:, 0] = rng.uniform(-np.pi, np.pi, _ROLLOUT_BATCH)
        states = states_of(state_fields, template_state)
        action_rows = action_starts + np.arange(_ROLLOUT_STEPS)[:, None]
        actions = Action(**{name: rows[f"action/{name}"][action_rows, 0] for name in _ACTION_FIELDS})
        key = jax.random.key(0)
        _, recorded = rollout(world, states, actions, key, steps=_ROLLOUT_STEPS, repeat=repeat, record=_record_frame)
        rgb, semantic, flash, position, yaw = (np.swapaxes(np.asarray(field), 0, 1) for field in recorded)
        parts.append(_label_clips(rgb, semantic, flash, position, yaw, rng))
    return concatenate_rows(parts)


def _record_frame(world: World, state: State) -> tuple[Array, ...]:
    frame = world.render(state)
    entities = state.entities
    flash = FLASH_ROW.read(entities)[0] >= 0 if FLASH_ROW.is_in(entities) else jnp.array(False)
    return frame.rgb, frame.semantic, flash, entities.position[0], entities.yaw[0]


def _label_clips(
    rgb: Any, semantic: Any, flash: Any, position: Any, yaw: Any, rng: np.random.Generator
) -> LabelledClips:
    """Halves the resolution of clips, which lead with [clips, frames], and labels the camera's motion.

    Half of the clips keep one pixel in four, like a frame that is rendered small. The others get the mean of the four,
    like a large frame that is shrunk.
    """
    clips = np.arange(len(rgb))
    row_offset, column_offset = rng.integers(2, size=(2, len(rgb)))
    rgb = rgb.reshape(*rgb.shape[:2], SIDE, 2, SIDE, 2, 3)
    semantic = semantic.reshape(*semantic.shape[:2], SIDE, 2, SIDE, 2)
    small_rgb = rgb[clips, :, :, row_offset, :, column_offset]
    small_semantic = semantic[clips, :, :, row_offset, :, column_offset]
    sums = sum(rgb[::2, :, :, row, :, column].astype(np.uint16) for row, column in np.ndindex(2, 2))
    small_rgb[::2] = (sums + 2) // 4

    # The last frame of a clip has no motion label, so it is padded.
    amounts, signs = (np.pad(x, ((0, 0), (0, 1), (0, 0))).astype(np.float32) for x in true_motion(position, yaw))
    return LabelledClips(small_rgb, small_semantic, flash, amounts, signs)
