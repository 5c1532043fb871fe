"""Trains `WarpingVideoModel`."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field, model_validator

from jaxworld.learned.video.action_conditioning import NUM_CONTROLS
from jaxworld.learned.video.lora import Weights
from jaxworld.learned.video.sampling import gaussian_blur
from jaxworld.learned.video.tokenizer import Tiling, Tokenizer, capped_psnr
from jaxworld.learned.video.warping_model import ACTION_HISTORY, WarpingCarry, WarpingVideoModel
from jaxworld.learned.video.warping_network import PIXEL_GAIN, Denoiser, MotionNetwork, Patches, WarpingConfig
from jaxworld.learned.video.whitening import Whitening
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.outcomes import init_outcome_weights, outcome_losses, survey_task
from jaxworld.train.supervised.video.phases import ConditioningSettings, VideoClips, VideoTrainer, drop_conditioning

_MIN_NOISE_LEVEL = 0.15  # a sampler of a few steps never gets lower
_NOISE_LEVEL_POWER = 0.6  # below 1, it favours high levels
# Augmentation of the previous frame
_MAX_BLUR_SIGMA = 1.5  # pixels
_MAX_CONTEXT_NOISE = 0.3
_WARP_LOSS_WEIGHT = 0.5
_RANGE_CLIPS = 4096  # from which the range of the controls is taken


class WarpingSettings(ConditioningSettings):
    """The `[model]` table for `name = "warping_video"`.

    Attributes:
        whiten: Whether the model works in whitened colours, in which small things of a rare hue count for more.
        outcomes: Whether the model also predicts rewards and endings, which makes it a world.
        starts: Where that world's episodes start: at the "first" frame of a recorded one, or at "any".
        timeout: The ticks after which it truncates them; 0 for never. By default, those of the longest recorded one.
    """

    whiten: bool = False
    outcomes: bool = False
    starts: Literal["first", "any"] = "first"
    timeout: Annotated[int, Field(ge=0)] | None = None

    clip_length: ClassVar = 3  # frames of an example: a real one, and two to draw
    action_history: ClassVar = ACTION_HISTORY

    @model_validator(mode="after")
    def _check_outcomes(self) -> Self:
        if self.outcomes and (self.phase != "all" or self.state != "none" or not self.uses_actions):
            raise ValueError('`outcomes` needs a model of frames and actions alone, in the phase "all"')
        return self

    @property
    def design(self) -> WarpingConfig:
        """The size of the networks."""
        return WarpingConfig(self.width, self.depth)


class WarpingVideoTrainer(VideoTrainer):
    """Trains `WarpingVideoModel`. It implements `Model`."""

    Settings = WarpingSettings
    presets: ClassVar = {
        "small": {"resolution": [32, 32], "patch": 4, "width": 64, "depth": 4, "frames": 400_000, "pure": 0.3},
        "full": {"resolution": [120, 160], "patch": 8, "width": 384, "depth": 12, "frames": 400_000, "pure": 0.3},
    }
    model_class = WarpingVideoModel

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[VideoClips]:
        """Yields batches of clips."""
        task = self._model.task
        for batch in super().batches(data, batch_size, seed, start):
            outcomes = (
                None if task is None or batch.outcomes is None else batch.outcomes.binned(np.asarray(task.rewards))
            )
            yield batch._replace(outcomes=outcomes, whitening=self._model.whitening)

    def init(self, key: PRNGKeyArray) -> dict[str, Weights]:
        """Returns the weights that this phase trains. Those of the task are under "task"."""
        weights = super().init(key)
        if not self.settings.outcomes:
            return weights
        frame = self._model.encode(self._example_batch.rgb[0, 0])
        return weights | {
            "task": init_outcome_weights(self._model.task, frame, self._example_batch.controls[0, 0], key)
        }

    def export(self, weights: dict[str, Weights]) -> Any:
        """Returns the video model."""
        if "task" in weights:
            weights = weights | {"task": self._model.task.replace(weights=weights["task"])}
        return super().export(weights)

    def _own_settings(self, base: WarpingVideoModel) -> dict[str, Any]:
        return {"whiten": base.whitening is not None}

    def _own_fields(self, base: WarpingVideoModel | None) -> dict[str, Any]:
        return {
            "tokenizer": Tokenizer(None, Tiling(self.settings.resolution, self.settings.patch, 1)),
            "whitening": base.whitening if base else None,
            "control_range": base.control_range if base else jnp.zeros((2, NUM_CONTROLS), jnp.float32),
        }

    def _fit_statistics(self, data: Dataset, base: WarpingVideoModel | None) -> None:
        batches = self.batches(data, _RANGE_CLIPS // 16, 0, 0)
        controls = [np.reshape(next(batches).controls, (-1, NUM_CONTROLS)) for _ in range(16)]
        seen = np.concatenate([*controls, self._model.control_range])
        self._model = self._model.replace(control_range=jnp.stack([seen.min(axis=0), seen.max(axis=0)]))
        settings = self.settings
        if settings.whiten and base is None:
            self._model = self._model.replace(whitening=Whitening.fit(self._model.encode(next(batches).rgb[:, 0])))
        if settings.outcomes:
            rows = self._sampler(data).rows()
            task = survey_task(data, rows, settings.starts, settings.timeout, base.task if base else None)
            self._model = self._model.replace(task=task)

    def _init_network(self, key: PRNGKeyArray) -> Weights:
        model = self._model
        motion_key, denoiser_key = jax.random.split(key)
        batch = self._example_batch
        carry = _carry_for(batch, 1, model.encode(batch.rgb[:, 0]), jnp.ones(1, bool), jnp.ones(1, bool))
        conditioning = model.build_conditioning(carry)
        motion, variables = MotionNetwork(model.design, model.tokenizer.tiling).init_with_output(
            motion_key, conditioning
        )
        denoiser = Denoiser(model.design, model.tokenizer.tiling)
        denoiser_variables = denoiser.init(denoiser_key, conditioning, motion, carry.frame, jnp.ones(1, jnp.float32))
        return dict(variables["params"]) | {"denoiser": denoiser_variables["params"]}

    def _frame_loss(self, model: Any, batch: VideoClips, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Draws each clip's frames in turn: the first from a blurred real frame, and the next from that drawing.

        A model that saw only real frames would never learn to repair its own, and its video would blur.
        """
        model = model.with_merged_adapters().replace(whitening=batch.whitening)
        tiling = model.tokenizer.tiling
        frames = model.encode(batch.rgb)
        batch_size, clip_length = frames.shape[:2]
        prompt_key, caption_key, blur_key, *frame_keys = jax.random.split(key, clip_length + 2)
        has_prompt, has_caption = drop_conditioning(prompt_key, caption_key, batch_size)
        first_has_prompt = has_prompt
        sigma = _MAX_BLUR_SIGMA * jax.random.uniform(blur_key, (batch_size,)) ** 2
        previous = _blur(tiling, frames[:, 0], sigma)

        # ViZDoom draws no frame once an episode has ended, so such a frame teaches nothing.
        is_drawn = jnp.ones((batch_size, clip_length), bool) if batch.outcomes is None else ~batch.outcomes.terminated

        psnr, levels, warp_errors = [], [], []
        for time, frame_key in enumerate(frame_keys, 1):
            level_key, strength_key, noise_key = jax.random.split(frame_key, 3)
            target = frames[:, time]
            noise, context_noise = jax.random.normal(noise_key, (2, *target.shape))
            strength = _MAX_CONTEXT_NOISE * jax.random.uniform(strength_key, (batch_size, 1, 1, 1)) ** 3
            carry = _carry_for(batch, time, previous + strength * context_noise, has_prompt, has_caption)
            conditioning = model.build_conditioning(carry)

            # The flow learns only from how well the warped frame matches, so that it stays a true optical flow.
            motion = model.predict_motion(conditioning)
            warp_errors.append(
                jnp.sum(_warp_error(motion.warped - target) * has_prompt * is_drawn[:, time]) / batch_size
            )
            motion = motion._replace(flow=lax.stop_gradient(motion.flow), warped=lax.stop_gradient(motion.warped))

            level = _sample_levels(level_key, batch_size, self.settings.pure)
            noisy = target + level[:, None, None, None] * (noise - target)
            prediction = model.denoise(conditioning, motion, noisy, level)
            psnr.append(capped_psnr(jnp.mean(jnp.square((prediction - target) / PIXEL_GAIN), axis=(1, 2, 3))))
            levels.append(level)
            previous = lax.stop_gradient(prediction)
            has_prompt = jnp.ones_like(has_prompt)

        all_psnr = jnp.stack(psnr)
        is_pure_noise = jnp.stack(levels) == 1
        metrics = {
            "psnr_from_noise": jnp.sum(all_psnr * is_pure_noise) / jnp.maximum(is_pure_noise.sum(), 1),
            "warp_error": jnp.mean(jnp.stack(warp_errors)),
        }
        loss = -jnp.mean(all_psnr * is_drawn[:, 1:].T) / 10 + _WARP_LOSS_WEIGHT * metrics["warp_error"]
        if batch.outcomes is None:
            return loss, metrics

        # Only a clip's last step is used, or the steps that end an episode would count half as often as the rest.
        # Half of the examples see the real frame before it, and half the model's own drawing.
        sees_real = (jnp.arange(batch_size) % 2 == 0) | ~first_has_prompt
        before = jnp.where(sees_real[:, None, None, None], frames[:, -2], carry.frame)
        outcomes = outcome_losses(model.task, before, batch.controls[:, -1], take_rows(batch.outcomes, np.s_[:, -1]))
        return loss + sum(outcomes.values()), metrics | outcomes


def _carry_for(batch: VideoClips, time: int, previous: Patches, has_prompt: Array, has_caption: Array) -> WarpingCarry:
    """Returns the carries from which each clip's frame at `time` is drawn."""
    return WarpingCarry(
        frame=previous * has_prompt[:, None, None, None],
        prompted=has_prompt.astype(jnp.float32),
        style=jnp.float32(batch.style[:, 0] * has_caption[:, None]),
        controls=batch.controls[:, time],
        state=take_rows(batch.states, (slice(None), time)),
    )


def _sample_levels(key: PRNGKeyArray, count: int, pure_fraction: float) -> Float[Array, " count"]:
    rising = (jax.random.uniform(key, (count,)) / (1 - pure_fraction)) ** _NOISE_LEVEL_POWER
    return jnp.minimum(_MIN_NOISE_LEVEL + (1 - _MIN_NOISE_LEVEL) * rising, 1)


def _blur(tiling: Tiling, patches: Patches, sigma: Float[Array, " batch"]) -> Patches:
    images = gaussian_blur(tiling.unpatchify(patches[:, :, None])[:, 0], sigma)
    return tiling.patchify(jnp.moveaxis(images, 1, -1)[:, None])[:, :, 0]


def _warp_error(difference: Patches) -> Float[Array, " batch"]:
    """The patches' means count too, as they give the flow a gradient towards a match that is some pixels away."""
    of_pixels = jnp.abs(difference).mean(axis=(1, 2, 3))
    of_patches = jnp.abs(difference.mean(axis=3)).mean(axis=(1, 2))
    return jnp.log(of_pixels + of_patches + 0.05)
