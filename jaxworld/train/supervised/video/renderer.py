"""Learning the neural renderer."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8
from pydantic import Field

from jaxworld.core.world import at_resolution
from jaxworld.errors import JaxworldValueError, listing
from jaxworld.learned.video.diffusion import draw_levels, noised
from jaxworld.learned.video.renderer import DRAWN, REAL, DrawnFrames, NeuralRenderer
from jaxworld.learned.video.tokenizer import Latents, Patches, Tiling, Tokenizer, as_colours, as_decibels
from jaxworld.learned.video.transformer import VideoTransformer
from jaxworld.ops.masks import tree_where
from jaxworld.storage.media import box_resized, nearest_resized
from jaxworld.storage.recordings.fields import Fields
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.model import Figures
from jaxworld.train.supervised.video.augmentation import other_looks, random_looks, repainted
from jaxworld.train.supervised.video.config import DiffusionSettings
from jaxworld.train.supervised.video.dataset import Footage, common_repeat
from jaxworld.worlds.recorded import drawn_channels

_PROJECTIONS = ("depth", "semantic")


class RendererSettings(DiffusionSettings):
    history: Annotated[int, Field(ge=1, le=16)]
    dropped: Annotated[float, Field(ge=0, le=1)] = 0.85  # the share of runs that start with no history
    remembered: list[str] | None = None  # the worlds whose looks it is to know by their shapes; by default all


class Shots(NamedTuple):
    rgb: UInt8[Any, "*n height width 3"]
    depth: Float[Any, "*n height width"]
    semantic: UInt8[Any, "*n height width"]


Examples = tuple[Shots, Bool[Any, "*n"]]  # with whether each is of a world that is not to be remembered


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
    depth, semantic = found["depth"].astype(np.float32), found["semantic"].astype(np.uint8)
    return Shots(box_resized(episode["rgb"], resolution), depth, semantic)


class RendererModel:
    Settings = RendererSettings
    presets: ClassVar = {
        "small": {"resolution": [64, 64], "width": 128, "depth": 3, "history": 3, "frames": 100_000},
        "full": {"resolution": [120, 160], "patch": 4, "width": 512, "depth": 12, "history": 4, "frames": 200_000},
    }

    def __init__(self, settings: RendererSettings, data: Data) -> None:
        self.settings, self.repeat = settings, common_repeat(data)
        sources = {str(one.about.get("source")) for one in data.recordings}
        if unknown := sorted(set(settings.remembered or ()) - sources):
            raise JaxworldValueError(
                f"{data.where}: `remembered` names {listing(unknown)}, and these are of {listing(sorted(sources))}"
            )
        self._footage: dict[Data, Footage] = {}
        self._footage_of(data)

    def _footage_of(self, data: Data) -> Footage:
        settings = self.settings
        if data not in self._footage:
            data.require(["rgb"], self.repeat)
            data.require_either(_PROJECTIONS, ["state/tick"])

            def prepare(index: int, episode: Fields) -> Examples:
                source = data.recordings[index].about.get("source")
                strange = settings.remembered is not None and source not in settings.remembered
                return shots_of(data, index, episode, settings.resolution), np.full(len(episode["rgb"]), strange)

            fields = ("rgb", *_PROJECTIONS, "state")
            self._footage[data] = Footage(data, fields, 2 * settings.history + 1, settings.frames, prepare)
        return self._footage[data]

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Examples]:
        return self._footage_of(data).batches(batch, seed, start)

    def init(self, key: PRNGKeyArray) -> Any:
        renderer, size = self._renderer({}), (1, *self.settings.resolution)
        past = jax.tree.map(lambda field: field[None], renderer.start())
        given = renderer.conditions(jnp.ones(size), jnp.zeros(size, jnp.uint8), past)
        network = VideoTransformer(renderer.design)
        return network.init(key, renderer.tokenizer, past.latents[:, :1], jnp.ones((1, 1)), given)["params"]

    def loss(self, weights: Any, batch: Examples, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """A run has a real history or none, and then draws frame after frame, each with a loss.

        Half the runs stop after each frame, as the next one is so like it. What was drawn from pure noise joins the
        history, with its colours a little off, so that an error fades in a long run and does not grow. What was drawn
        with a glimpse of the truth would earn too much trust, so the real frame joins instead.
        """
        renderer, settings, (shots, strange) = self._renderer(weights), self.settings, batch
        history, runs, keys = settings.history, len(strange), iter(jax.random.split(key, 3 * settings.history + 4))
        first = Shots(*(field[:, history] for field in shots))
        gains = other_looks(first.rgb, first.depth, first.semantic, strange[:, 0], next(keys))
        tokenizer, cut = renderer.tokenizer, renderer.tokenizer.tiling.cut

        def painted(colours: Patches, row: int, some: slice, gains: Float[Array, "some surfaces 3"]) -> Latents:
            return tokenizer.from_patches(repainted(colours, cut(shots.semantic[some, row, None, :, :, None]), gains))

        def truth(row: int, some: slice) -> Latents:
            return painted(as_colours(cut(shots.rgb[some, row, None])), row, some, gains[some])

        # The few runs that have a real history come last, so they draw one frame.
        dropped = round(settings.dropped * runs)
        real = jnp.stack([truth(row, slice(dropped, None)) for row in range(history)], axis=1)
        past = DrawnFrames(real, jnp.full(real.shape[:2], REAL))
        past = jax.tree.map(lambda field: jnp.pad(field, [(dropped, 0), *[(0, 0)] * (field.ndim - 1)]), past)
        errors, alone = [], []
        for age in range(history + 1):
            row, some = history + age, slice(max(runs >> age, 1))
            true, past = truth(row, some), DrawnFrames(*(field[some] for field in past))
            level = draw_levels(next(keys), (len(true),), settings.pure)
            given = renderer.conditions(shots.depth[some, row], shots.semantic[some, row], past)
            drawn = renderer.denoise(noised(true, level, next(keys)), level, given)
            errors.append(jnp.mean((drawn - true) ** 2, axis=(1, 2)))
            alone.append((level == 1) & jnp.all(past.known != REAL, axis=1))
            own = lax.stop_gradient(drawn).reshape(*drawn.shape[:2], 1, 3, -1)
            own = painted(own, row, some, random_looks(next(keys), len(own)))
            past = past.then(tree_where(level == 1, own, true), jnp.where(level == 1, DRAWN, REAL))
        # In decibels, as frames are judged: a bright one would otherwise count for ten dark ones.
        decibels, unaided = as_decibels(jnp.concatenate(errors)), jnp.concatenate(alone)
        without_truth = jnp.sum(decibels * unaided) / jnp.maximum(unaided.sum(), 1)
        return -decibels.mean() / 100, {"psnr": decibels.mean(), "psnr_without_truth": without_truth}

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
