"""Trains `NeuralRenderer`."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8
from pydantic import Field

from jaxworld.learned.video.diffusion import add_noise, sample_noise_levels
from jaxworld.learned.video.renderer import GENERATED, REAL, FrameHistory, NeuralRenderer
from jaxworld.learned.video.tokenizer import Latents, Patches, Tiling, Tokenizer, capped_psnr, normalise_pixels
from jaxworld.learned.video.transformer import VideoTransformer
from jaxworld.ops.masks import tree_where
from jaxworld.storage.media import resize_box, resize_nearest
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.model import BatchMetrics
from jaxworld.train.supervised.video.augmentation import Gains, apply_gains, colour_jitter_gains, colour_swap_gains
from jaxworld.train.supervised.video.config import TransformerSettings
from jaxworld.train.supervised.video.dataset import ClipSampler, common_repeat, remembered_recordings
from jaxworld.worlds.recorded import render_recorded_states

_INPUT_CHANNELS = ("depth", "semantic")


class RendererSettings(TransformerSettings):
    """The `[model]` table for `name = "renderer"`.

    Attributes:
        history: The number of earlier frames that the renderer is conditioned on.
        dropped: The fraction of clips that start with no history.
        remembered: The worlds whose colours the renderer should memorise; by default all. The frames of any other world
            are recoloured at random, so from those it learns only shapes and shading.
    """

    history: Annotated[int, Field(ge=1, le=16)]
    dropped: Annotated[float, Field(ge=0, le=1)] = 0.85
    remembered: list[str] | None = None

    synonyms: ClassVar[dict[str, str]] = TransformerSettings.synonyms | {
        "context_frames": "history",
        "context_length": "history",
        "context_dropout": "dropped",
    }


class RendererFrames(NamedTuple):
    """RGB frames, with the depth and the semantic classes that the renderer draws them from."""

    rgb: UInt8[Any, "*n height width 3"]
    depth: Float[Any, "*n height width"]  # units
    semantic: UInt8[Any, "*n height width"]


Examples = tuple[RendererFrames, Bool[Any, "*n"]]  # the frames, and whether each is to be recoloured


def load_frames(data: Dataset, index: int, episode: Fields, resolution: tuple[int, int]) -> RendererFrames:
    """Resizes an episode's frames, and pairs them with their depth and their semantic classes.

    Those two channels come from the recording, or are rendered from its states. If a ViZDoom recording allows both, the
    classes are the recorded ones, which match the frame's sprites. The depth is then the rendered one wherever the two
    agree on the class, because that is the depth that the renderer gets at inference time.
    """
    has_channels = all(name in episode for name in _INPUT_CHANNELS)
    channels = {}
    if has_channels:
        channels = {name: resize_nearest(episode[name], resolution) for name in _INPUT_CHANNELS}
    is_already_ours = has_channels and data.recordings[index].about.get("engine") == "jaxworld"
    if "state/tick" in episode and not is_already_ours:
        world = data.world(index).with_resolution(resolution)
        states = {name: field for name, field in episode.items() if name.startswith("state/")}
        rendered = render_recorded_states(world, data.template_state(index), states, _INPUT_CHANNELS)
        channels = rendered | channels
        channels["depth"] = np.where(rendered["semantic"] == channels["semantic"], rendered["depth"], channels["depth"])
    rgb = resize_box(episode["rgb"], resolution)
    return RendererFrames(rgb, channels["depth"].astype(np.float32), channels["semantic"].astype(np.uint8))


class RendererModel:
    """Trains `NeuralRenderer`. It implements `Model`."""

    Settings = RendererSettings
    presets: ClassVar = {
        "small": {"resolution": [64, 64], "width": 128, "depth": 3, "history": 3, "frames": 100_000},
        "full": {"resolution": [120, 160], "patch": 4, "width": 512, "depth": 12, "history": 4, "frames": 200_000},
    }

    def __init__(self, settings: RendererSettings, data: Dataset) -> None:
        self.settings = settings
        self.repeat = common_repeat(data)
        remembered_recordings(data, settings.remembered)  # refuses an unknown name
        self._samplers = {data: self._make_sampler(data)}

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[Examples]:
        """Yields clips of `history` context frames, followed by `history + 1` frames to draw."""
        if data not in self._samplers:
            self._samplers[data] = self._make_sampler(data)
        return self._samplers[data].batches(batch_size, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights."""
        renderer = self._make_renderer({})
        shape = (1, *self.settings.resolution)
        history = jax.tree.map(lambda field: field[None], renderer.start())
        conditioning = renderer.build_conditioning(jnp.ones(shape), jnp.zeros(shape, jnp.uint8), history)
        network = VideoTransformer(renderer.design)
        return network.init(key, renderer.tokenizer, history.latents[:, :1], jnp.ones((1, 1)), conditioning)["params"]

    def loss(self, weights: Any, batch: Examples, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Draws each clip's frames autoregressively, and returns their negative PSNR.

        A clip starts with a real history or with none. After each frame, half of the clips stop, because the next frame
        is so similar. The loss is in decibels, as frames are judged: otherwise a bright frame would count for ten dark
        ones.
        """
        settings = self.settings
        renderer = self._make_renderer(weights)
        tokenizer = renderer.tokenizer
        frames, is_recoloured = batch
        batch_size = len(is_recoloured)
        keys = iter(jax.random.split(key, 3 * settings.history + 4))
        first = jax.tree.map(lambda field: field[:, settings.history], frames)
        swap_gains = colour_swap_gains(first.rgb, first.depth, first.semantic, is_recoloured[:, 0], next(keys))

        def recolour(colours: Patches, clips: slice, time: int, gains: Gains) -> Latents:
            semantic = tokenizer.tiling.patchify(frames.semantic[clips, time, None, :, :, None])
            return tokenizer.encode_patches(apply_gains(colours, semantic, gains))

        def real_latent(clips: slice, time: int) -> Latents:
            colours = normalise_pixels(tokenizer.tiling.patchify(frames.rgb[clips, time, None]))
            return recolour(colours, clips, time, swap_gains[clips])

        # The few clips with a real history come last in the batch, so they are among the first to stop.
        num_dropped = round(settings.dropped * batch_size)
        first_kept = min(num_dropped, batch_size - 1)  # an empty batch cannot be cut into patches
        context = jnp.stack([real_latent(slice(first_kept, None), time) for time in range(settings.history)], axis=1)
        context = context[num_dropped - first_kept :]
        history = FrameHistory(context, jnp.full(context.shape[:2], REAL))
        history = jax.tree.map(lambda field: jnp.pad(field, [(num_dropped, 0)] + [(0, 0)] * (field.ndim - 1)), history)

        errors = []
        unaided = []  # whether a frame is drawn from pure noise, and with no real frame in its history
        for step in range(settings.history + 1):
            time = settings.history + step
            num_clips = max(batch_size >> step, 1)
            clips = slice(num_clips)
            target = real_latent(clips, time)
            history = take_rows(history, clips)
            level = sample_noise_levels(next(keys), (num_clips,), settings.pure)
            is_pure_noise = level == 1
            conditioning = renderer.build_conditioning(frames.depth[clips, time], frames.semantic[clips, time], history)
            prediction = renderer.denoise(add_noise(target, level, next(keys)), level, conditioning)
            errors.append(jnp.mean((prediction - target) ** 2, axis=(1, 2)))
            unaided.append(is_pure_noise & jnp.all(history.known != REAL, axis=1))

            # A frame that was drawn from pure noise joins the history with its colours jittered, so that errors fade in
            # a long rollout and do not grow. Any other prediction has glimpsed the target, and would teach the network
            # to trust its own frames too much. So the real frame joins in its place.
            colours = lax.stop_gradient(prediction).reshape(*prediction.shape[:2], 1, 3, -1)
            generated = recolour(colours, clips, time, colour_jitter_gains(next(keys), num_clips))
            history = history.push(
                tree_where(is_pure_noise, generated, target), jnp.where(is_pure_noise, GENERATED, REAL)
            )

        psnr = capped_psnr(jnp.concatenate(errors))
        is_unaided = jnp.concatenate(unaided)
        unaided_psnr = jnp.sum(psnr * is_unaided) / jnp.maximum(is_unaided.sum(), 1)
        return -psnr.mean() / 100, {"psnr": psnr.mean(), "psnr_without_truth": unaided_psnr}

    def export(self, weights: Any) -> NeuralRenderer:
        """Returns the renderer, with its weights in half precision."""
        return self._make_renderer(jax.tree.map(jnp.float16, weights))

    def _make_sampler(self, data: Dataset) -> ClipSampler:
        settings = self.settings
        data.require(["rgb"], self.repeat)
        data.require_either(_INPUT_CHANNELS, ["state/tick"])

        def preprocess(index: int, episode: Fields) -> Examples:
            source = data.recordings[index].about.get("source")
            is_recoloured = settings.remembered is not None and source not in settings.remembered
            return load_frames(data, index, episode, settings.resolution), np.full(len(episode["rgb"]), is_recoloured)

        fields = ("rgb", *_INPUT_CHANNELS, "state")
        return ClipSampler(data, fields, 2 * settings.history + 1, settings.frames, preprocess)

    def _make_renderer(self, weights: Any) -> NeuralRenderer:
        settings = self.settings
        return NeuralRenderer(
            weights=weights,
            tokenizer=Tokenizer(None, Tiling(settings.resolution, settings.patch, 1)),
            temperature=jnp.float32(settings.temperature),
            design=settings.design,
            history=settings.history,
            repeat=self.repeat,
            steps=settings.sampling_steps,
        )
