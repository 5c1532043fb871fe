"""Learning a model from actions to frames, at once or in GameFactory's phases.

MERGED: Sketches of recorded states, and the scales that a video model keeps for them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt8
from pydantic import Field, model_validator

from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.errors import JaxworldError, JaxworldValueError, listing
from jaxworld.learned.video.action_conditioning import controls_of
from jaxworld.learned.video.diffusion import draw_levels, noised
from jaxworld.learned.video.forecasting import Forecaster, difference
from jaxworld.learned.video.lora import Weights, first_adapters
from jaxworld.learned.video.model import Conditioning, Injection, StateUse, VideoModel, VideoWindow, style_of, words_of
from jaxworld.learned.video.state_conditioning import Sketch, Sketcher
from jaxworld.learned.video.tokenizer import Latents, Tiling, Tokenizer, as_decibels
from jaxworld.learned.video.transformer import CONTROL, VideoTransformer
from jaxworld.storage.media import box_resized
from jaxworld.storage.pretrained import open_model
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.states import actions_of, states_of
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.video.config import DiffusionSettings
from jaxworld.train.supervised.video.dataset import Footage, common_repeat
from jaxworld.worlds.recorded import for_rows

STRIDE = 4  # frames in a latent
_FITTED_PATCHES = 2**15
_UNPROMPTED, _UNCAPTIONED = 0.08, 0.5  # the shares of examples without a frame before them, and of the rest
_WEAR, _GRAIN = 2.0, 0.05  # the most by which earlier latents lose their detail, and gain noise
_FORECAST_WEIGHT = 0.01  # it shares no weights, so this only keeps it from setting off the clipping of gradients


class VideoSettings(DiffusionSettings):
    channels: Annotated[int, Field(ge=1)]  # of a latent's token
    window: Annotated[int, Field(ge=1, le=64)]
    keys: Injection = "attention"
    mouse: Injection = "concatenation"
    state: StateUse = "none"
    continuous: list[str] = Field(default=[], max_length=64)
    discrete: list[str] = Field(default=[], max_length=64)
    base: str | None = None
    phase: Literal["all", "lora", "actions"] = "all"
    rank: Annotated[int, Field(ge=1, le=1024)] = 8
    checkpoint_keys: ClassVar = ("base",)

    @model_validator(mode="after")
    def _is_possible(self) -> "VideoSettings":
        if self.channels > (most := Tiling(self.resolution, self.patch, STRIDE).colours):
            raise ValueError(f"`channels` may be at most {most}, the numbers in a patch of {STRIDE} frames")
        if self.phase != "all" and self.base is None:
            raise ValueError(f"the phase {self.phase!r} goes on from a trained model, so it needs a `base`")
        if self.phase == "actions" and self.keys == self.mouse == "none":
            raise ValueError('the phase "actions" has nothing to train while `keys` and `mouse` are "none"')
        return self


class Take(NamedTuple):
    rgb: UInt8[Any, "*n height width 3"]
    controls: Float[Any, "*n keys+mouse"]  # that led to each frame
    style: Shaped[Any, "*n words"]
    sketch: Sketch | None


def caption_of(about: Mapping[str, Any]) -> str:
    """A recording's style: its own `style`, or else its world and biomes, such as "blocks desert"."""
    source, biomes = Path(str(about.get("source", ""))), about.get("options", {}).get("biomes") or []
    is_file = source.is_absolute() or (source.suffix and ":" not in source.name)
    return str(about.get("style", " ".join([source.stem if is_file else str(source), *biomes])))


class ActionVideoModel:
    Settings = VideoSettings
    presets: ClassVar = {
        "small": {"resolution": [32, 32], "channels": 160, "width": 96, "depth": 3, "window": 3, "frames": 200_000},
        "full": {"resolution": [120, 160], "channels": 256, "width": 768, "depth": 16, "window": 8, "frames": 400_000},
    }

    def __init__(self, settings: VideoSettings, data: Data) -> None:
        self.settings, self._footage = settings, dict[Data, Footage]()
        tiling, base = Tiling(settings.resolution, settings.patch, STRIDE), self._open_base(data)
        words = sorted({word for one in data.recordings for word in words_of(caption_of(one.about))})
        conditioning = Conditioning(
            settings.keys, settings.mouse, settings.state, base.conditioning.words if base else tuple(words)
        )
        sketcher = base.sketcher if base else None
        if sketcher is None and settings.state != "none":
            sketcher = fitted_sketcher(data, settings.continuous, settings.discrete)
        fixed = (settings.design, conditioning, settings.window, common_repeat(data), settings.sampling_steps)
        kept = (base.weights, base.adapters, base.forecaster) if base else ({}, {}, {})
        fields: Any = (*kept, Tokenizer(None, tiling), sketcher, jnp.float32(settings.temperature), *fixed)
        self._model = VideoModel(*fields)
        runs = 1 if base else max(_FITTED_PATCHES // tiling.tokens // (settings.window + 1), 1)
        sample = next(self.examples(data, runs, 0, 0))
        rgb = np.reshape(sample.rgb, (-1, STRIDE, *sample.rgb.shape[2:]))
        tokenizer = base.tokenizer if base else Tokenizer.fitted(tiling, settings.channels, rgb)
        self._model, self._sample = self._model.replace(tokenizer=tokenizer), jax.tree.map(lambda x: x[:1], sample)
        self.fingerprint = hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(kept))).hexdigest()

    def _open_base(self, data: Data) -> VideoModel | None:
        settings = self.settings
        if settings.base is None:
            return None
        base = open_model(settings.base)
        if not isinstance(base, VideoModel):
            raise JaxworldValueError(f"{settings.base} is a {type(base).__name__}, and `base` must be a video model")
        found = {"resolution": base.resolution, "patch": base.tokenizer.tiling.patch, "channels": base.tokenizer.width}
        found |= {"width": base.design.width, "depth": base.design.depth, "window": base.window}
        found |= {"state": base.conditioning.state}
        if (base.conditioning.keys, base.conditioning.mouse) != ("none", "none"):
            found |= {"keys": base.conditioning.keys, "mouse": base.conditioning.mouse}
        for name, value in found.items():
            if value != (asked := getattr(settings, name)):
                raise JaxworldValueError(f"{settings.base} has {name} = {value!r}, and [model] asks for {asked!r}")
        data.require(["rgb"], base.repeat)
        return base

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Take]:
        model, settings = self._model, self.settings

        def prepare(index: int, episode: Fields) -> Take:
            rows, style = (
                len(episode["rgb"]),
                style_of(model.conditioning.words, caption_of(data.recordings[index].about)),
            )
            return Take(
                box_resized(episode["rgb"], settings.resolution),
                np.roll(controls_of(actions_of(episode), rows, np), 1, axis=0),
                np.tile(style.astype(np.uint8), (rows, 1)),
                sketches_of(model.sketcher, data, index, episode) if model.sketcher else None,
            )

        if data not in self._footage:
            fields = ["rgb", *["action"] * ((settings.keys, settings.mouse) != ("none", "none"))]
            data.require(fields := fields + ["state"] * (model.sketcher is not None), model.repeat)
            self._footage[data] = Footage(data, fields, STRIDE * (settings.window + 1), settings.frames, prepare)
        return self._footage[data].batches(batch, seed, start)

    def init(self, key: PRNGKeyArray) -> dict[str, Weights]:
        """Only what this phase trains."""
        model, phase, window = self._model, self.settings.phase, self._window(self._sample, key)[1]
        inputs = (window.latents[:, 1:], jnp.ones((1, model.window)), model.conditions(window))
        weights = VideoTransformer(model.design).init(key, model.tokenizer, *inputs)["params"] | model.weights
        if phase == "lora":
            return {"adapters": model.adapters or first_adapters(weights, self.settings.rank, key), "weights": {}}
        trained = {
            "weights": {name: one for name, one in weights.items() if phase == "all" or name.startswith(CONTROL)}
        }
        if model.conditioning.state == "predicted" and phase == "all":
            first = jax.tree.map(lambda part: part[0, 0], (self._sample.sketch, self._sample.controls))
            forecaster = Forecaster(model.design.width)
            trained["forecaster"] = model.forecaster or forecaster.init(key, model.sketcher, *first)["params"]
        return trained

    def loss(self, weights: dict[str, Weights], batch: Take, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """A random number of latents are clean, and the loss is on the rest."""
        model, (window_key, level_key, noise_key) = self.product(weights), jax.random.split(key, 3)
        true, window = self._window(batch, window_key)
        asked = jnp.arange(model.window)[None] >= window.made[:, None]
        levels = draw_levels(level_key, asked.shape, self.settings.pure) * asked
        noisy = noised(jnp.where(asked[..., None, None], true, window.latents[:, 1:]), levels, noise_key)
        errors = jnp.mean((model.denoise(noisy, levels, model.conditions(window)) - true) ** 2, axis=(2, 3))
        decibels = as_decibels(errors * model.tokenizer.width / model.tokenizer.tiling.colours)
        loss, pure = -jnp.mean(decibels, where=asked) / 100, levels == 1
        figures = {"psnr_from_noise": jnp.sum(decibels * pure) / jnp.maximum(pure.sum(), 1)}
        if "forecaster" in weights and model.sketcher:
            before, after = (jax.tree.map(lambda part: part[:, cut], batch.sketch) for cut in np.s_[:-1, 1:])  # noqa: B023
            each = jax.vmap(jax.vmap(Forecaster(model.design.width).loss, (None, None, 0, 0, 0)), (None, None, 0, 0, 0))
            figures["state_loss"] = each(model.forecaster, model.sketcher, before, batch.controls[:, 1:], after).mean()
            loss += _FORECAST_WEIGHT * figures["state_loss"]
        return loss, figures

    def product(self, weights: dict[str, Weights]) -> VideoModel:
        return self._model.replace(**weights | {"weights": self._model.weights | weights["weights"]})

    def _window(self, batch: Take, key: PRNGKeyArray) -> tuple[Latents, VideoWindow]:
        """The latents to predict, and what is given. That is worn, as the model's own latents will be."""
        model, runs, keys = self._model, len(batch.rgb), jax.random.split(key, 5)
        grouped = jax.tree.map(lambda part: part.reshape(runs, -1, STRIDE, *part.shape[2:]), batch)
        true = model.tokenizer.encode(grouped.rgb)
        wear, grain = jax.random.uniform(keys[0], (2, runs, 1, 1, 1)) ** 2
        fading = jnp.exp(-_WEAR * wear * np.linspace(0, 1, true.shape[-1], dtype=np.float32)[None, None, None] ** 0.5)
        worn = true * fading + _GRAIN * grain * jax.random.normal(keys[1], (1, *true.shape[1:]))
        prompted = jax.random.uniform(keys[2], (runs,)) > _UNPROMPTED
        style = batch.style[:, 0] * (~prompted | (jax.random.uniform(keys[3], (runs,)) > _UNCAPTIONED))[:, None]
        # Few are clean more often than many, since clean ones teach nothing.
        clean = (model.window * jax.random.uniform(keys[4], (runs,)) ** 2).astype(jnp.int32)
        latents = worn.at[:, 0].multiply(prompted[:, None, None])
        window = VideoWindow(
            latents, jnp.float32(prompted), jnp.float32(style), grouped.controls[:, 1:], grouped.sketch, clean
        )
        return true[:, 1:], window


MOST_SLOTS, MOST_VALUES = 64, 256
_SAMPLED_EPISODES = 64  # of each recording


def fitted_sketcher(data: Data, continuous: Sequence[str], discrete: Sequence[str]) -> Sketcher:
    data.require(["state/entities/position"])
    world = data.world()
    if (slots := world.kinds.pool_ends[Pool.ACTORS]) > MOST_SLOTS:
        raise JaxworldValueError(
            f"{data.where}: {world.name} has {slots} players and actors, and a video model can be told of {MOST_SLOTS}"
        )
    known = data.like().entities.attributes
    if missing := [name for name in (*continuous, *discrete) if name not in known]:
        raise JaxworldValueError(
            f"{data.where}: {world.name} has no attribute {listing(missing)}, only {listing(known)}"
        )
    bodies = jnp.pad(jnp.stack([world.kinds.radius, world.kinds.height], axis=1), ((1, 0), (0, 0)))
    unfitted, names = jnp.zeros(1), (tuple(continuous), tuple(discrete))
    eye = world.params["renderer/eye_height"]
    sketcher = Sketcher(unfitted, unfitted, unfitted, bodies, eye, world.kinds.names, slots, *names, ())
    sketches = [
        sketches_of(sketcher, data, index, recording.episode(number, ["state"]))
        for index, recording in enumerate(data.recordings)
        for number in range(min(len(recording), _SAMPLED_EPISODES))
    ]
    numbers: Any
    numbers, labels = (np.concatenate(parts) for parts in zip(*sketches, strict=True))
    present = labels[..., 0] > 0
    within = np.concatenate([np.arange(len(one.numbers)) > 0 for one in sketches])[1:, None] & present[1:]
    change = np.sqrt(np.mean(np.asarray(difference(numbers[1:], numbers[:-1]))[within] ** 2, axis=0))
    sizes = labels.max(axis=(0, 1))[2:] + 1
    if large := [name for name, size in zip(discrete, sizes, strict=True) if size > MOST_VALUES]:
        raise JaxworldValueError(
            f"{data.where}: {listing(large)} has values past {MOST_VALUES - 2}, so it is not discrete"
        )
    spread = numbers[present].std(axis=0)
    return sketcher.replace(
        middle=jnp.asarray(numbers[present].mean(axis=0)),
        spread=jnp.asarray(np.where(spread > 1e-3, spread, 1)),
        change=jnp.asarray(np.maximum(change, 1e-3)),
        sizes=(len(world.kinds.names) + 1, len(Activity), *sizes.tolist()),
    )


def sketches_of(sketcher: Sketcher, data: Data, index: int, episode: Fields) -> Sketch:
    try:
        sketcher.check(data.world(index), data.like(index))
    except JaxworldError as error:
        raise JaxworldValueError(f"{data.where}: {data.paths[index]}: {error}") from None

    states = {name: field for name, field in episode.items() if name.startswith("state/")}
    return for_rows(
        lambda _, like, fields: _sketched(sketcher, like, fields), data.world(index), data.like(index), states
    )


@jax.jit
def _sketched(sketcher: Sketcher, like: State, fields: Fields) -> Sketch:
    return jax.vmap(sketcher.sketch)(states_of(fields, like))
