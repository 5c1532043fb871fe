"""Trains `MemoryRenderer`: its memory on scattered pixels, and its network on short clips."""

import functools
import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8
from pydantic import Field, field_validator

from jaxworld.core.frame import Semantic, View, pixel_centres
from jaxworld.errors import JaxworldValueError
from jaxworld.learned.appearance.anchors import STATUS_BAR_POSE, Anchors, Pixels, find_anchors
from jaxworld.learned.appearance.memory import (
    FEATURE_STEP,
    FEATURES,
    LEVELS,
    MAX_FEATURE,
    AppearanceMemory,
    Decoder,
)
from jaxworld.learned.appearance.network import COLOUR_MEAN, COLOUR_SCALE, Compositor
from jaxworld.learned.appearance.renderer import MemoryRenderer, as_previous
from jaxworld.learned.appearance.reprojection import PreviousFrame
from jaxworld.learned.video.diffusion import MAX_SAMPLING_STEPS, sample_noise_levels
from jaxworld.ops.trees import hash_leaves
from jaxworld.storage.pretrained import open_model
from jaxworld.train.supervised.appearance.calibration import calibrate
from jaxworld.train.supervised.appearance.dataset import AllFrames, PairedFrames, load_all
from jaxworld.train.supervised.appearance.index import count_sprite_pixels, extend_index
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.dataset import clip_starts, common_repeat, remembered_recordings
from jaxworld.train.world_config import Side

MAX_PLACES = 1024  # that one run adds

_PIXELS_PER_FRAME = 256  # that the memory learns from in a step
_FRAMES_PER_CLIP = 128  # a batch has one clip for this many frames
_CLIP_LENGTH = 3  # the first frame is only history
_TABLE_GAIN = 3.0  # multiplies the table, and so its learning rate
_POSE_DROPOUT = 0.05  # a sprite's pixel sometimes gets only its kind's features, as an unknown pose will
_PURE_NOISE = 0.85  # the fraction of noise levels that are 1
_REAL_HISTORY = 0.4  # the fraction of clips that start from a real frame
_UNKNOWN_CAMERA = 0.3  # the fraction of those whose camera is withheld
_CALIBRATION_FRAMES = 2048


class MemoryRendererSettings(ModelSettings):
    """The `[model]` table for `name = "memory_renderer"`.

    Attributes:
        resolution: The height and the width of a frame.
        width: The width of the network that composes a frame.
        remembered: The worlds whose places it should memorise; by default all. From any other it learns the sprites,
            and the typical colours of an unknown place.
        place_size: The size of each place's memory, in units of 172 bytes: a power of two.
        sprite_size: The size of the memory that all new sprites share, in the same unit.
        base: A trained renderer. The run then only adds the places and the sprites that this lacks.
        sampling_steps: The trained model's initial number of sampling steps. Training does not use it.
        temperature: The trained model's initial temperature. Training does not use it.
    """

    resolution: tuple[Side, Side]
    width: Annotated[int, Field(ge=1, le=1024)]
    remembered: list[str] | None = None
    place_size: Annotated[int, Field(ge=1, le=2**20)]
    sprite_size: Annotated[int, Field(ge=1, le=2**20)]
    base: str | None = None
    sampling_steps: Annotated[int, Field(ge=1, le=MAX_SAMPLING_STEPS)] = 1
    temperature: Annotated[float, Field(ge=0)] = 0.5

    checkpoint_keys: ClassVar = ("base",)
    synonyms: ClassVar[dict[str, str]] = {
        "hidden_dim": "width",
        "hidden_size": "width",
        "image_size": "resolution",
        "init_from": "base",
        "pretrained": "base",
    }

    @field_validator("place_size", "sprite_size")
    @classmethod
    def _check_power_of_two(cls, size: int) -> int:
        if size & (size - 1):
            raise ValueError(f"must be a power of two, such as {2 ** size.bit_length():,}")
        return size


class Batch(NamedTuple):
    """Scattered pixels of many frames, and a few whole clips."""

    pixels: Pixels  # [frames, pixels]
    views: View  # [frames]
    rgb: UInt8[Any, "frames pixels 3"]
    clips: PairedFrames | None  # [clips, _CLIP_LENGTH]; None if the network is not trained


class MemoryRendererModel:
    """Trains `MemoryRenderer`. It implements `Model`."""

    Settings = MemoryRendererSettings
    presets: ClassVar = {
        "small": {"resolution": [64, 64], "width": 16, "place_size": 2**13, "sprite_size": 2**11},
        "full": {"resolution": [120, 160], "width": 64, "place_size": 2**17, "sprite_size": 2**15},
    }

    def __init__(self, settings: MemoryRendererSettings, data: Dataset) -> None:
        self.settings = settings
        self._repeat = common_repeat(data)
        self._base = base = self._open_base()
        is_remembered = remembered_recordings(data, settings.remembered)
        frames = load_all(data, settings.resolution)
        self._frames = {data: frames}

        frame = frames.pairs.frame
        places = np.unique(np.asarray(cast(View, frame.view).place)[is_remembered[frames.recording]]).tolist()
        if len(places) > MAX_PLACES:
            raise JaxworldValueError(
                f"{data.where}: these recordings show {len(places):,} places, and a run remembers at most "
                f"{MAX_PLACES:,}. List the worlds to keep in `remembered`."
            )
        sprites = count_sprite_pixels(frame)
        sprites[int(STATUS_BAR_POSE), 0] = int(np.sum(frame.semantic[:, -1] == Semantic.STATUS_BAR))
        self._index, self._new_rows = extend_index(
            base.memory.index if base else None,
            len(base.memory.table) if base else 0,
            places,
            sprites,
            settings.place_size,
            settings.sprite_size,
        )
        if not self._new_rows:
            raise JaxworldValueError(f"{data.where}: these recordings show no new place or sprite to remember")
        self.fingerprint = hash_leaves(base)
        self._example = next(self.batches(data, 1, 0, 0))
        self._calibration = _sample_places_equally(frames)

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Batch]:
        """Yields batches of `batch_size` frames."""
        if data not in self._frames:
            self._frames[data] = load_all(data, self.settings.resolution)
        frames = self._frames[data]
        first_frames = None if self._base else clip_starts(frames.episode_lengths, _CLIP_LENGTH)
        if first_frames is not None and not len(first_frames):
            raise JaxworldValueError(f"{data.where}: no episode has the {_CLIP_LENGTH} rows of a clip")
        for step in itertools.count(start):
            rng = np.random.default_rng([seed, step])
            batch = _sample_pixels(frames, rng.integers(len(frames.recording), size=batch_size), rng)
            if first_frames is not None:
                starts = rng.choice(first_frames, max(batch_size // _FRAMES_PER_CLIP, 1))
                batch = batch._replace(clips=take_rows(frames.pairs, starts[:, None] + np.arange(_CLIP_LENGTH)))
            yield batch

    def init(self, key: PRNGKeyArray) -> dict[str, Any]:
        """Returns the new rows of the table, and without a base also the two networks."""
        weights: dict[str, Any] = {"table": jnp.zeros(self._new_rows * FEATURES, jnp.float32)}  # flat, so not for Muon
        if self._base:
            return weights
        decoder_key, network_key = jax.random.split(key)
        anchors = self._find_anchors(self._example)
        features = [jnp.zeros((*anchors.light.shape, FEATURES))] * len(LEVELS)
        weights |= {"decoder": Decoder().init(decoder_key, anchors, features)["params"], "network": {}}
        renderer = self._make_renderer(weights)
        frame = take_rows(cast(PairedFrames, self._example.clips).frame, (0, 0))
        sources = renderer.gather_sources(frame, renderer.start(capacity=0))
        network = Compositor(renderer.width).init(network_key, sources, sources.recalled, jnp.float32(1))
        return weights | {"network": network["params"]}

    def loss(self, weights: dict[str, Any], batch: Batch, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the negative PSNR of the recalled pixels, plus that of the drawn clips."""
        renderer = self._make_renderer(weights)
        dropout_key, clip_key = jax.random.split(key)
        anchors = self._find_anchors(batch)
        *fine, coarsest = renderer.memory.look_up(anchors)
        is_dropped = anchors.is_sprite & (jax.random.uniform(dropout_key, anchors.light.shape) < _POSE_DROPOUT)
        features = [*(jnp.where(is_dropped[..., None], 0, level) for level in fine), coarsest]
        recalled = renderer.memory.decode(anchors, features) * anchors.light[..., None]
        metrics = {"recalled_psnr": jax.vmap(_psnr)(recalled, batch.rgb).mean()}
        if batch.clips is not None:
            renderer = renderer.replace(memory=lax.stop_gradient(renderer.memory))
            keys = jax.random.split(clip_key, len(batch.clips.rgb))
            metrics["drawn_psnr"] = jax.vmap(functools.partial(_draw_clip, renderer))(batch.clips, keys).mean()
        return -sum(metrics.values()) / jnp.float32(10), metrics

    def export(self, weights: dict[str, Any]) -> MemoryRenderer:
        """Returns the renderer, with its table in int8."""
        renderer = self._make_renderer(weights)
        memory = renderer.memory
        memory = memory.replace(
            table=jnp.round(memory.table.clip(-MAX_FEATURE, MAX_FEATURE) / FEATURE_STEP).astype(jnp.int8)
        )
        if not self._base:
            memory = calibrate(memory, self._find_anchors(self._calibration), self._calibration.rgb)
        return renderer.replace(memory=memory)

    def _open_base(self) -> MemoryRenderer | None:
        if self.settings.base is None:
            return None
        base = open_model(self.settings.base)
        if not isinstance(base, MemoryRenderer):
            raise JaxworldValueError(
                f"{self.settings.base} is a {type(base).__name__}, and `base` must be a memory_renderer"
            )
        return base

    def _find_anchors(self, batch: Batch) -> Anchors:
        return _find_anchors(batch.pixels, batch.views, self.settings.resolution[1])

    def _make_renderer(self, weights: dict[str, Any]) -> MemoryRenderer:
        settings = self.settings
        table = _TABLE_GAIN * weights["table"].reshape(-1, FEATURES)
        index = jax.tree.map(jnp.asarray, self._index)
        if self._base:
            memory = self._base.memory
            table = jnp.concatenate([memory.table.astype(jnp.float32) * FEATURE_STEP, table])
            return self._base.replace(memory=memory.replace(table=table, index=index), resolution=settings.resolution)
        spread = jnp.zeros((len(LEVELS), FEATURES), jnp.float32)
        return MemoryRenderer(
            memory=AppearanceMemory(table, index, weights["decoder"], spread, typical=None),
            weights=weights["network"],
            temperature=jnp.float32(settings.temperature),
            resolution=settings.resolution,
            width=settings.width,
            repeat=self._repeat,
            steps=settings.sampling_steps,
        )


def _sample_pixels(frames: AllFrames, chosen: Int[np.ndarray, " frames"], rng: np.random.Generator) -> Batch:
    rgb, frame = frames.pairs
    height, width = frame.depth.shape[1:]
    rows, columns = rng.integers([[[height]], [[width]]], size=(2, len(chosen), _PIXELS_PER_FRAME))
    x, y = (fractions[rows, columns] for fractions in pixel_centres((height, width)))
    images = (frame.depth, frame.semantic, frame.instance, frame.light, rgb)
    *channels, colours = take_rows(images, (chosen[:, None], rows, columns))
    return Batch(Pixels(x, y, *channels), take_rows(frame.view, chosen), colours, None)


def _sample_places_equally(frames: AllFrames) -> Batch:
    _, place, counts = np.unique(cast(View, frames.pairs.frame.view).place, return_inverse=True, return_counts=True)
    rng = np.random.default_rng(0)
    chosen = rng.choice(len(place), min(len(place), _CALIBRATION_FRAMES), p=1 / (len(counts) * counts[place]))
    return _sample_pixels(frames, chosen, rng)


@jax.jit(static_argnums=2)
def _find_anchors(pixels: Pixels, views: View, width: int) -> Anchors:
    return jax.vmap(functools.partial(find_anchors, width=width))(pixels, views)


def _draw_clip(renderer: MemoryRenderer, clip: PairedFrames, key: PRNGKeyArray) -> Float[Array, ""]:
    """Draws a clip's frames in turn, from a real first frame or from none. Returns their mean PSNR."""
    history_key, level_key, noise_key = jax.random.split(key, 3)
    first = take_rows(clip, 0)
    is_real, has_camera = jax.random.uniform(history_key, (2,)) < jnp.array([_REAL_HISTORY, 1 - _UNKNOWN_CAMERA])
    previous = PreviousFrame.of(first.frame, first.rgb, jnp.ones(()))._replace(exists=is_real, has_camera=has_camera)
    # Only a clip's last frame may glimpse its target, or the network would learn to trust its history too much.
    levels = jnp.ones(_CLIP_LENGTH).at[-1].set(sample_noise_levels(level_key, (), _PURE_NOISE))
    noise = jax.random.normal(noise_key, first.rgb.shape)
    psnr = []
    for time in range(1, _CLIP_LENGTH):
        rgb, frame = take_rows(clip, time)
        sources = renderer.gather_sources(frame, renderer.start(capacity=0)._replace(previous=previous))
        clean = (rgb.astype(jnp.float32) / 255 - COLOUR_MEAN) / COLOUR_SCALE
        image = renderer.denoise(sources, clean + levels[time] * (noise - clean), levels[time])
        psnr.append(_psnr(image, rgb))
        previous = as_previous(frame, lax.stop_gradient(image), sources)
    return jnp.mean(jnp.stack(psnr))


def _psnr(image: Float[Array, "*n 3"], rgb: UInt8[Array, "*n 3"]) -> Float[Array, ""]:
    """Saturates at 35 dB, so that a loss ignores easy frames."""
    return -10 * jnp.log10(jnp.mean(jnp.square(image - rgb.astype(jnp.float32) / 255)) + 10**-3.5)
