"""Trains `VideoModel` to generate frames from actions, either all at once or in the phases of GameFactory."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt8
from pydantic import Field, model_validator

from jaxworld.errors import JaxworldValueError
from jaxworld.learned.video.action_conditioning import encode_actions
from jaxworld.learned.video.diffusion import add_noise, sample_noise_levels
from jaxworld.learned.video.forecasting import Forecaster
from jaxworld.learned.video.lora import Weights, init_adapters
from jaxworld.learned.video.model import (
    ConditioningConfig,
    Injection,
    StateMode,
    VideoModel,
    VideoWindow,
    caption_words,
    encode_caption,
)
from jaxworld.learned.video.state_conditioning import EncodedState
from jaxworld.learned.video.tokenizer import Latents, Tiling, Tokenizer, capped_psnr
from jaxworld.learned.video.transformer import CONTROL_PREFIX, VideoTransformer
from jaxworld.storage.media import resize_box
from jaxworld.storage.pretrained import open_model
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.config import DiffusionSettings
from jaxworld.train.supervised.video.dataset import ClipSampler, common_repeat
from jaxworld.train.supervised.video.state_encoding import encode_states, fit_state_encoder

FRAMES_PER_LATENT = 4

_TOKENIZER_PATCHES = 2**15  # that the tokenizer is fitted to
# Conditioning dropout. An example always keeps its first frames or its caption.
_PROMPT_DROPOUT = 0.08
_CAPTION_DROPOUT = 0.5
# Augmentation of the context latents
_MAX_DETAIL_DECAY = 2.0  # the last principal component is multiplied by at least exp(-this)
_MAX_CONTEXT_NOISE = 0.05
# The forecaster shares no weights with the transformer, so this only keeps it from triggering gradient clipping.
_FORECAST_LOSS_WEIGHT = 0.01


class VideoSettings(DiffusionSettings):
    """The `[model]` table for `name = "video"`.

    Attributes:
        channels: The channels of each token in a latent.
        window: The number of latents that attend to each other.
        keys: How the buttons enter the transformer.
        mouse: How the mouse movements enter the transformer.
        state: Whether and how the model is conditioned on the state.
        continuous: The attributes that the encoded state has as continuous values.
        discrete: The attributes that the encoded state has as labels.
        base: A trained video model to fine-tune.
        phase: What is trained: everything, a LoRA, or the action module.
        rank: The rank of the LoRA.
    """

    channels: Annotated[int, Field(ge=1)]
    window: Annotated[int, Field(ge=1, le=64)]
    keys: Injection = "attention"
    mouse: Injection = "concatenation"
    state: StateMode = "none"
    continuous: list[str] = Field(default=[], max_length=64)
    discrete: list[str] = Field(default=[], max_length=64)
    base: str | None = None
    phase: Literal["all", "lora", "actions"] = "all"
    rank: Annotated[int, Field(ge=1, le=1024)] = 8

    checkpoint_keys: ClassVar = ("base",)
    synonyms: ClassVar[dict[str, str]] = DiffusionSettings.synonyms | {
        "latent_channels": "channels",
        "latent_dim": "channels",
        "context_length": "window",
        "init_from": "base",
        "pretrained": "base",
        "lora_rank": "rank",
    }

    @model_validator(mode="after")
    def _check_channels_and_phase(self) -> "VideoSettings":
        max_channels = self.tiling.patch_dim
        if self.channels > max_channels:
            raise ValueError(
                f"`channels` may be at most {max_channels}, the numbers in a patch of {FRAMES_PER_LATENT} frames"
            )
        if self.phase != "all" and self.base is None:
            raise ValueError(f"the phase {self.phase!r} goes on from a trained model, so it needs a `base`")
        if self.phase == "actions" and not self.uses_actions:
            raise ValueError('the phase "actions" has nothing to train while `keys` and `mouse` are "none"')
        return self

    @property
    def tiling(self) -> Tiling:
        """How the frames of a latent are cut into patches."""
        return Tiling(self.resolution, self.patch, FRAMES_PER_LATENT)

    @property
    def uses_actions(self) -> bool:
        """Whether the model is conditioned on the buttons or the mouse."""
        return self.keys != "none" or self.mouse != "none"


class VideoClips(NamedTuple):
    """The frames of an episode or of a batch of clips, with what each frame is conditioned on."""

    rgb: UInt8[Any, "*n height width 3"]
    controls: Float[Any, "*n keys+mouse"]  # of the action that led to the frame
    style: Shaped[Any, "*n words"]  # the caption, as a bag of words
    states: EncodedState | None  # None unless the model is conditioned on the state


class ActionVideoModel:
    """Trains `VideoModel`. It implements `Model`."""

    Settings = VideoSettings
    presets: ClassVar = {
        "small": {"resolution": [32, 32], "channels": 160, "width": 96, "depth": 3, "window": 3, "frames": 200_000},
        "full": {"resolution": [120, 160], "channels": 256, "width": 768, "depth": 16, "window": 8, "frames": 400_000},
    }

    def __init__(self, settings: VideoSettings, data: Dataset) -> None:
        self.settings = settings
        self._samplers: dict[Dataset, ClipSampler] = {}
        base = self._open_base(data)
        self._model = self._initial_model(data, base)

        if base is None:
            num_clips = max(_TOKENIZER_PATCHES // settings.tiling.tokens // (settings.window + 1), 1)
            clips = next(self.batches(data, num_clips, 0, 0))
            rgb = np.reshape(clips.rgb, (-1, FRAMES_PER_LATENT, *clips.rgb.shape[2:]))
            self._model = self._model.replace(tokenizer=Tokenizer.fit(settings.tiling, settings.channels, rgb))
        self._example_batch = next(self.batches(data, 1, 0, 0))

        base_weights = jax.tree.leaves((self._model.weights, self._model.adapters, self._model.forecaster))
        self.fingerprint = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in base_weights)).hexdigest()

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[VideoClips]:
        """Yields clips that span the window and one latent before it."""
        if data not in self._samplers:
            self._samplers[data] = self._make_sampler(data)
        return self._samplers[data].batches(batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> dict[str, Weights]:
        """Returns only the weights that this phase trains, by the name of their field in `VideoModel`."""
        model = self._model
        phase = self.settings.phase
        _, window = self._make_window(self._example_batch, key)
        inputs = (model.tokenizer, window.latents[:, 1:], jnp.ones((1, model.window)), model.build_conditioning(window))
        weights = VideoTransformer(model.design).init(key, *inputs)["params"] | model.weights
        if phase == "lora":
            return {"adapters": model.adapters or init_adapters(weights, self.settings.rank, key), "weights": {}}
        if phase == "actions":
            return {"weights": {name: layer for name, layer in weights.items() if name.startswith(CONTROL_PREFIX)}}
        if model.conditioning.state != "predicted":
            return {"weights": weights}
        state, controls = take_rows((self._example_batch.states, self._example_batch.controls), (0, 0))
        forecaster = Forecaster(model.design.width)
        return {
            "weights": weights,
            "forecaster": model.forecaster or forecaster.init(key, model.sketcher, state, controls)["params"],
        }

    def loss(
        self, weights: dict[str, Weights], batch: VideoClips, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], BatchMetrics]:
        """Keeps a random number of leading latents clean as context, and returns the negative PSNR of the rest."""
        model = self.export(weights)
        window_key, level_key, noise_key = jax.random.split(key, 3)
        targets, window = self._make_window(batch, window_key)
        is_predicted = jnp.arange(model.window)[None] >= window.made[:, None]
        levels = sample_noise_levels(level_key, is_predicted.shape, self.settings.pure) * is_predicted
        noisy = add_noise(jnp.where(is_predicted[..., None, None], targets, window.latents[:, 1:]), levels, noise_key)

        predictions = model.denoise(noisy, levels, model.build_conditioning(window))
        latent_errors = jnp.mean((predictions - targets) ** 2, axis=(2, 3))
        psnr = capped_psnr(latent_errors * model.tokenizer.width / model.tokenizer.tiling.patch_dim)
        loss = -jnp.mean(psnr, where=is_predicted) / 100
        is_pure_noise = levels == 1
        metrics = {"psnr_from_noise": jnp.sum(psnr * is_pure_noise) / jnp.maximum(is_pure_noise.sum(), 1)}
        if "forecaster" in weights:
            metrics["state_loss"] = _forecast_loss(model, batch)
            loss += _FORECAST_LOSS_WEIGHT * metrics["state_loss"]
        return loss, metrics

    def export(self, weights: dict[str, Weights]) -> VideoModel:
        """Returns the video model, with the trained weights over those that this phase keeps frozen."""
        fields = weights | {"weights": self._model.weights | weights["weights"]}
        return self._model.replace(**fields)

    def _open_base(self, data: Dataset) -> VideoModel | None:
        """Loads the model to fine-tune, and checks that it agrees with the settings and the recordings."""
        settings = self.settings
        if settings.base is None:
            return None
        base = open_model(settings.base)
        if not isinstance(base, VideoModel):
            raise JaxworldValueError(f"{settings.base} is a {type(base).__name__}, and `base` must be a video model")
        base_settings = {
            "resolution": base.resolution,
            "patch": base.tokenizer.tiling.patch,
            "channels": base.tokenizer.width,
            "width": base.design.width,
            "depth": base.design.depth,
            "window": base.window,
            "state": base.conditioning.state,
        }
        # A base without an action module can be given any.
        if (base.conditioning.keys, base.conditioning.mouse) != ("none", "none"):
            base_settings |= {"keys": base.conditioning.keys, "mouse": base.conditioning.mouse}
        for name, value in base_settings.items():
            requested = getattr(settings, name)
            if value != requested:
                raise JaxworldValueError(f"{settings.base} has {name} = {value!r}, and [model] asks for {requested!r}")
        data.require(["rgb"], base.repeat)
        return base

    def _initial_model(self, data: Dataset, base: VideoModel | None) -> VideoModel:
        """Returns a model with the base's weights, tokenizer and vocabulary, or else with no weights."""
        settings = self.settings
        state_encoder = base.sketcher if base else None
        if state_encoder is None and settings.state != "none":
            state_encoder = fit_state_encoder(data, settings.continuous, settings.discrete)
        words = {word for recording in data.recordings for word in caption_words(recording_caption(recording.about))}
        vocabulary = base.conditioning.words if base else tuple(sorted(words))
        return VideoModel(
            weights=base.weights if base else {},
            adapters=base.adapters if base else {},
            forecaster=base.forecaster if base else {},
            tokenizer=base.tokenizer if base else Tokenizer(None, settings.tiling),
            sketcher=state_encoder,
            temperature=jnp.float32(settings.temperature),
            design=settings.design,
            conditioning=ConditioningConfig(settings.keys, settings.mouse, settings.state, vocabulary),
            window=settings.window,
            repeat=common_repeat(data),
            steps=settings.sampling_steps,
        )

    def _make_sampler(self, data: Dataset) -> ClipSampler:
        settings = self.settings
        state_encoder = self._model.sketcher
        vocabulary = self._model.conditioning.words

        def preprocess(index: int, episode: Fields) -> VideoClips:
            num_frames = len(episode["rgb"])
            style = encode_caption(vocabulary, recording_caption(data.recordings[index].about))
            return VideoClips(
                rgb=resize_box(episode["rgb"], settings.resolution),
                # A row holds the action that follows its frame.
                controls=np.roll(encode_actions(actions_of(episode), num_frames, np), 1, axis=0),
                style=np.tile(style.astype(np.uint8), (num_frames, 1)),
                states=encode_states(state_encoder, data, index, episode) if state_encoder else None,
            )

        fields = ["rgb"]
        if settings.uses_actions:
            fields.append("action")
        if state_encoder is not None:
            fields.append("state")
        data.require(fields, self._model.repeat)
        return ClipSampler(data, fields, FRAMES_PER_LATENT * (settings.window + 1), settings.frames, preprocess)

    def _make_window(self, batch: VideoClips, key: PRNGKeyArray) -> tuple[Latents, VideoWindow]:
        """Returns the target latents, and the window that the model is conditioned on."""
        model = self._model
        batch_size = len(batch.rgb)
        strength_key, noise_key, prompt_key, caption_key, context_key = jax.random.split(key, 5)
        grouped = jax.tree.map(lambda field: field.reshape(batch_size, -1, FRAMES_PER_LATENT, *field.shape[2:]), batch)
        latents = model.tokenizer.encode(grouped.rgb)

        # The context loses detail and gains noise, as the model's own latents will at inference time.
        decay, noise_level = jax.random.uniform(strength_key, (2, batch_size, 1, 1, 1)) ** 2
        fineness = np.linspace(0, 1, latents.shape[-1], dtype=np.float32)[None, None, None] ** 0.5
        noise = jax.random.normal(noise_key, (1, *latents.shape[1:]))
        context = latents * jnp.exp(-_MAX_DETAIL_DECAY * decay * fineness) + _MAX_CONTEXT_NOISE * noise_level * noise

        has_prompt = jax.random.uniform(prompt_key, (batch_size,)) > _PROMPT_DROPOUT
        has_caption = ~has_prompt | (jax.random.uniform(caption_key, (batch_size,)) > _CAPTION_DROPOUT)
        # Short contexts are favoured, since a clean latent has no loss.
        num_clean = (model.window * jax.random.uniform(context_key, (batch_size,)) ** 2).astype(jnp.int32)
        window = VideoWindow(
            latents=context.at[:, 0].multiply(has_prompt[:, None, None]),
            prompted=jnp.float32(has_prompt),
            style=jnp.float32(batch.style[:, 0] * has_caption[:, None]),
            controls=grouped.controls[:, 1:],
            sketches=grouped.states,
            made=num_clean,
        )
        return latents[:, 1:], window


def recording_caption(about: Mapping[str, Any]) -> str:
    """Returns a recording's caption: its own `style`, or else its world and biomes, such as "blocks desert"."""
    source = Path(str(about.get("source", "")))
    biomes = about.get("options", {}).get("biomes") or []
    is_file = source.is_absolute() or (source.suffix and ":" not in source.name)
    world_name = source.stem if is_file else str(source)
    return str(about.get("style", " ".join([world_name, *biomes])))


def _forecast_loss(model: VideoModel, batch: VideoClips) -> Float[Array, ""]:
    """Returns the forecaster's mean loss over each pair of consecutive frames, with teacher forcing."""

    def frame_loss(state: EncodedState, controls: Array, next_state: EncodedState) -> Float[Array, ""]:
        assert model.sketcher is not None
        return Forecaster(model.design.width).loss(model.forecaster, model.sketcher, state, controls, next_state)

    states = jax.tree.map(lambda field: field[:, :-1], batch.states)
    next_states = jax.tree.map(lambda field: field[:, 1:], batch.states)
    return jax.vmap(jax.vmap(frame_loss))(states, batch.controls[:, 1:], next_states).mean()
