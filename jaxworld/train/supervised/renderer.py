"""Learning the neural renderer."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt8
from pydantic import Field

from jaxworld.core.world import at_resolution
from jaxworld.learned.video.diffusion import draw_levels, noised
from jaxworld.learned.video.renderer import DrawnFrames, NeuralRenderer
from jaxworld.learned.video.tokenizer import Tiling, Tokenizer, as_decibels
from jaxworld.learned.video.transformer import VideoTransformer
from jaxworld.storage.media import box_resized, nearest_resized
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.diffusing import DiffusionSettings
from jaxworld.train.supervised.footage import Footage, common_repeat
from jaxworld.train.supervised.model import Figures
from jaxworld.worlds.recorded import drawn_channels

_PROJECTIONS = ("depth", "semantic")
_FARTHEST = 60_000  # units that half precision holds


class RendererSettings(DiffusionSettings):
    history: Annotated[int, Field(ge=1, le=16)]
    dropped: Annotated[float, Field(ge=0, le=1)] = 0.6  # the share of runs that start with no history


class Shots(NamedTuple):
    rgb: UInt8[Any, "*n height width 3"]
    depth: Float[Any, "*n height width"]
    semantic: UInt8[Any, "*n height width"]


def shots_of(data: Data, index: int, episode: Fields, resolution: tuple[int, int]) -> Shots:
    """Recorded projections match the picture's sprites, and those of the state have the depth that the renderer will
    be given. So with both, the second's depth is taken wherever they agree on the class."""
    recording = data.recordings[index]
    recorded = all(name in episode for name in _PROJECTIONS)
    found = {name: nearest_resized(episode[name], resolution) for name in _PROJECTIONS * recorded}
    if "state/tick" in episode and not (recorded and recording.about.get("engine") == "jaxworld"):
        world = at_resolution(data.world(index), resolution)
        states = {name: field for name, field in episode.items() if name.startswith("state/")}
        own = drawn_channels(world, data.like(index), states, _PROJECTIONS)
        found = own | found
        found["depth"] = np.where(own["semantic"] == found["semantic"], own["depth"], found["depth"])
    depth = np.minimum(found["depth"], _FARTHEST).astype(np.float16)
    return Shots(box_resized(episode["rgb"], resolution), depth, found["semantic"].astype(np.uint8))


class RendererModel:
    Settings = RendererSettings
    presets: ClassVar = {
        "small": {"resolution": [64, 64], "width": 128, "depth": 3, "history": 3, "frames": 60_000},
        "full": {"resolution": [120, 160], "patch": 4, "width": 512, "depth": 12, "history": 4, "frames": 200_000},
    }

    def __init__(self, settings: RendererSettings, data: Data) -> None:
        self.settings, self.repeat = settings, common_repeat(data)
        self._footage: dict[Data, Footage] = {}
        self._footage_of(data)

    def _footage_of(self, data: Data) -> Footage:
        settings = self.settings
        if data not in self._footage:
            data.require(["rgb"], self.repeat)
            data.require_either(_PROJECTIONS, ["state/tick"])

            def prepare(index: int, episode: Fields) -> Shots:
                return shots_of(data, index, episode, settings.resolution)

            fields = ("rgb", *_PROJECTIONS, "state")
            self._footage[data] = Footage(data, fields, 2 * settings.history + 1, settings.frames, prepare)
        return self._footage[data]

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Shots]:
        return self._footage_of(data).batches(batch, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        renderer, size = self._renderer({}), (1, *self.settings.resolution)
        past = jax.tree.map(lambda field: field[None], renderer.start())
        maps = renderer.maps(jnp.ones(size), jnp.zeros(size, jnp.uint8))
        inputs = renderer.inputs(past.latents[:, 0], jnp.ones(1), maps, past)
        return VideoTransformer(renderer.design).init(key, *inputs)["params"]

    def loss(self, weights: Any, batch: Shots, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """A run has a real history or none, and then draws frame after frame, each with a loss.

        What it drew from pure noise joins its history. What it drew with a glimpse of the truth would teach it to trust
        its own frames too much, so the real frame joins instead.
        """
        renderer, settings, runs = self._renderer(weights), self.settings, len(batch.rgb)
        history, (drop_key, level_key, *noise_keys) = settings.history, jax.random.split(key, settings.history + 3)
        true = renderer.tokenizer.encode(batch.rgb[:, :, None])
        dropped = jax.random.bernoulli(drop_key, settings.dropped, (runs,))
        known = (~dropped[:, None]).repeat(history, axis=1).astype(jnp.float32)
        past = DrawnFrames(true[:, :history] * known[..., None, None], known)
        levels = draw_levels(level_key, (history + 1, runs), settings.pure)
        levels = levels.at[:-1].set(jnp.where(dropped[None], 1, levels[:-1]))  # so that a whole history is its own
        errors = []
        for row, (level, noise_key) in enumerate(zip(levels, noise_keys, strict=True), history):
            maps = renderer.maps(batch.depth[:, row], batch.semantic[:, row])
            drawn = renderer.denoise(noised(true[:, row], level, noise_key), level, maps, past)
            errors.append(jnp.mean((drawn - true[:, row]) ** 2, axis=(1, 2)))
            past = past.then(jnp.where(level[:, None, None] == 1, lax.stop_gradient(drawn), true[:, row]))
        # In decibels, as frames are judged: a bright one would otherwise count for ten dark ones.
        decibels = as_decibels(jnp.stack(errors))
        alone = jnp.sum(decibels[:-1] * dropped[None]) / jnp.maximum(history * dropped.sum(), 1)
        return -decibels.mean() / 100, {"psnr": decibels.mean(), "psnr_without_truth": alone}

    def product(self, weights: Any) -> NeuralRenderer:
        return self._renderer(jax.tree.map(jnp.float16, weights))

    def _renderer(self, weights: Any) -> NeuralRenderer:
        settings = self.settings
        return NeuralRenderer(
            weights,
            Tokenizer(None, Tiling(settings.resolution, settings.patch, 1)),
            jnp.float32(settings.temperature),
            settings.design,
            settings.history,
            self.repeat,
            settings.sampling_steps,
        )
