"""Trains `VideoModel`, the latent video transformer."""

from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field, model_validator

from jaxworld.learned.video.diffusion import add_noise, sample_noise_levels
from jaxworld.learned.video.lora import Weights
from jaxworld.learned.video.model import VideoModel, VideoWindow
from jaxworld.learned.video.tokenizer import Latents, Tiling, Tokenizer, capped_psnr
from jaxworld.learned.video.transformer import VideoTransformer
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.config import TransformerSettings
from jaxworld.train.supervised.video.phases import ConditioningSettings, VideoClips, VideoTrainer, drop_conditioning

FRAMES_PER_LATENT = 4

_TOKENIZER_PATCHES = 2**15  # that the tokenizer is fitted to
# Augmentation of the context latents
_MAX_DETAIL_DECAY = 2.0  # the last principal component is multiplied by at least exp(-this)
_MAX_CONTEXT_NOISE = 0.05


class VideoSettings(ConditioningSettings, TransformerSettings):
    """The `[model]` table for `name = "video"`.

    Attributes:
        channels: The channels of each token in a latent.
        window: The number of latents that attend to each other.
    """

    channels: Annotated[int, Field(ge=1)]
    window: Annotated[int, Field(ge=1, le=64)]

    action_history: ClassVar = 1  # the window itself holds the earlier actions
    synonyms: ClassVar[dict[str, str]] = (
        ConditioningSettings.synonyms
        | TransformerSettings.synonyms
        | {
            "latent_channels": "channels",
            "latent_dim": "channels",
            "context_length": "window",
        }
    )

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        max_channels = self.tiling.patch_dim
        if self.channels > max_channels:
            raise ValueError(
                f"`channels` may be at most {max_channels}, the numbers in a patch of {FRAMES_PER_LATENT} frames"
            )
        return self

    @property
    def tiling(self) -> Tiling:
        """How the frames of a latent are cut into patches."""
        return Tiling(self.resolution, self.patch, FRAMES_PER_LATENT)

    @property
    def clip_length(self) -> int:
        """The frames of an example: the window, and one latent before it."""
        return FRAMES_PER_LATENT * (self.window + 1)


class ActionVideoModel(VideoTrainer):
    """Trains `VideoModel`. It implements `Model`."""

    Settings = VideoSettings
    presets: ClassVar = {
        "small": {"resolution": [32, 32], "channels": 160, "width": 96, "depth": 3, "window": 3, "frames": 200_000},
        "full": {"resolution": [120, 160], "channels": 256, "width": 768, "depth": 16, "window": 8, "frames": 400_000},
    }
    model_class = VideoModel

    def _own_settings(self, base: VideoModel) -> dict[str, Any]:
        return {"channels": base.tokenizer.width, "window": base.window}

    def _own_fields(self, base: VideoModel | None) -> dict[str, Any]:
        tokenizer = base.tokenizer if base else Tokenizer(None, self.settings.tiling)
        return {"tokenizer": tokenizer, "window": self.settings.window}

    def _fit_statistics(self, data: Dataset, base: VideoModel | None) -> None:
        settings = self.settings
        if base is None:
            num_clips = max(_TOKENIZER_PATCHES // settings.tiling.tokens // (settings.window + 1), 1)
            clips = next(self.batches(data, num_clips, 0, 0))
            rgb = np.reshape(clips.rgb, (-1, FRAMES_PER_LATENT, *clips.rgb.shape[2:]))
            self._model = self._model.replace(tokenizer=Tokenizer.fit(settings.tiling, settings.channels, rgb))

    def _init_network(self, key: PRNGKeyArray) -> Weights:
        model = self._model
        _, window = self._make_window(self._example_batch, key)
        inputs = (model.tokenizer, window.latents[:, 1:], jnp.ones((1, model.window)), model.build_conditioning(window))
        return VideoTransformer(model.design).init(key, *inputs)["params"]

    def _frame_loss(self, model: Any, batch: VideoClips, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Keeps a random number of leading latents clean as context, and returns the negative PSNR of the rest."""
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
        return loss, metrics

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

        has_prompt, has_caption = drop_conditioning(prompt_key, caption_key, batch_size)
        # Short contexts are favoured, since a clean latent has no loss.
        num_clean = (model.window * jax.random.uniform(context_key, (batch_size,)) ** 2).astype(jnp.int32)
        window = VideoWindow(
            latents=context.at[:, 0].multiply(has_prompt[:, None, None]),
            prompted=jnp.float32(has_prompt),
            style=jnp.float32(batch.style[:, 0] * has_caption[:, None]),
            controls=grouped.controls[:, 1:, :, 0],
            sketches=grouped.states,
            made=num_clean,
        )
        return latents[:, 1:], window
