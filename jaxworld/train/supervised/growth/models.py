"""Learning to complete geometry and to discover entities."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field, model_validator

from jaxworld.errors import JaxworldValueError
from jaxworld.learned.binding import Binding
from jaxworld.learned.growth.completion import Completion
from jaxworld.learned.growth.discovery import NOBODY, Discovery, spots
from jaxworld.learned.growth.network import GROUPS, Cells, CropDesign, CropNetwork
from jaxworld.terrain.voxels.crops import CropShape
from jaxworld.terrain.voxels.storage import CHUNK
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.growth.dataset import Scenes, discoverable, gather_scenes, varied
from jaxworld.train.supervised.model import Figures
from jaxworld.worlds.spec import Table

_CELLS = (1, 2, 3)  # the axes of one crop in a batch
_HELD_OUT_VIEWS = 32


class CropSettings(Table):
    voxel: Annotated[float, Field(ge=2, le=256)] = 16.0  # units
    side: Annotated[int, Field(ge=8, le=128)] = 48  # of the crop, in voxels
    layers: Annotated[int, Field(ge=8, le=64)] = 16
    below: Annotated[int, Field(ge=1)] = 4  # of the layers, those under the feet
    grain: Annotated[int, Field(ge=1, le=2)] = 2  # columns along each side of a cell, which gets one prediction
    width: Annotated[int, Field(ge=GROUPS, le=4096)]
    depth: Annotated[int, Field(ge=1, le=64)]
    views: Annotated[int, Field(ge=1, le=2**20)]  # poses taken from each recording
    onward: Annotated[float, Field(ge=0, le=1)] = 0.25  # the share of examples that go on from a whole crop

    @model_validator(mode="after")
    def _fits(self) -> "CropSettings":
        for name, step in {"side": 2 * CHUNK, "layers": 8, "width": GROUPS}.items():
            if getattr(self, name) % step:
                raise ValueError(f"`{name}` must be a multiple of {step}, not {getattr(self, name)}")
        if self.below >= self.layers:
            raise ValueError(f"`below` must be less than `layers`, which is {self.layers}")
        return self


class CompletionSettings(CropSettings):
    openness: float = 0.0  # what the stage starts with; training does not use it


class _CropModel:
    Settings: ClassVar[type[Table]] = CropSettings
    kinds: tuple[str, ...] = ()

    def __init__(self, settings: CropSettings, data: Data) -> None:
        self.settings, self.shape = settings, CropShape(settings.side, settings.layers, settings.below)
        self.design = CropDesign(settings.width, settings.depth, settings.grain)
        self._scenes = {data: gather_scenes(data, self.shape, settings.voxel, settings.views, self.kinds)}

    def _batches(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Scenes]:
        if data not in self._scenes:
            self._scenes[data] = gather_scenes(data, self.shape, self.settings.voxel, _HELD_OUT_VIEWS, self.kinds)
        scenes = self._scenes[data]
        for number in itertools.count(start):
            random = np.random.default_rng([seed, number])
            picks = [Scenes(*(part[row] for part in scenes)) for row in random.integers(len(scenes.solid), size=batch)]
            yield Scenes(
                *map(np.stack, zip(*(varied(pick, self.settings.onward, random) for pick in picks), strict=True))
            )

    def _no_cells(self, channels: int) -> Cells:
        return self.design.cells(
            *[jnp.zeros((1, self.shape.side, self.shape.side, self.shape.layers), bool)] * channels
        )


class CompletionModel(_CropModel):
    Settings = CompletionSettings
    settings: CompletionSettings
    presets: ClassVar = {
        "small": {"width": 80, "depth": 4, "views": 200},
        "full": {"side": 64, "layers": 24, "below": 8, "grain": 1, "width": 512, "depth": 16, "views": 4000},
    }

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Cells]:
        for scenes in self._batches(data, batch, seed, start):
            solid, known, inside = scenes.unpacked()
            yield self.design.cells(*(part & truth for part in (known, inside & ~known) for truth in (solid, ~solid)))

    def init(self, key: PRNGKeyArray) -> Any:
        return CropNetwork(self.design).init(key, self._no_cells(2))["params"]

    def loss(self, weights: Any, batch: Cells, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """Cross-entropy on unknown voxels, with each crop counting alike however few it has."""
        logits = CropNetwork(self.design).run(weights, batch[:, :2])[0]
        solid, air = jnp.unstack(batch[:, 2:].astype(jnp.float32), axis=1)
        errors = jnp.sum(_cross_entropy(logits, solid, solid + air), axis=_CELLS)
        iou = jnp.sum(solid * (logits > 0)) / jnp.maximum(jnp.sum(solid + air * (logits > 0)), 1)
        return jnp.mean(errors / jnp.maximum(jnp.sum(solid + air, axis=_CELLS), 1)), {"iou": iou}

    def product(self, weights: Any) -> Completion:
        return Completion(weights, jnp.float32(self.settings.openness), self.design, self.shape, self.settings.voxel)


class Search(NamedTuple):
    """A batch of crops in which all of the geometry is known, as it is after completion."""

    cells: Cells  # what discovery reads, and last the entities that are to be found
    present: Int[Array, "batch side side"]  # the kind in each column that is searched already, or NOBODY
    hidden: Int[Array, "batch side side"]  # and in the others

    @classmethod
    def of(cls, scenes: Scenes, stage: Discovery) -> "Search":
        solid, searched, known = scenes.unpacked()
        stands, columns = np.zeros_like(solid), np.nonzero(scenes.kind != NOBODY)
        voxels = (*columns, scenes.layer[columns])
        free, kinds = spots(solid, known, searched), np.full((2, *scenes.kind.shape), NOBODY, scenes.kind.dtype)
        stands[voxels] = free[voxels]
        for kind, where in zip(kinds, (searched, free), strict=True):
            kind[columns] = np.where(where[voxels], scenes.kind[columns], NOBODY)
        cells: Any = stage.cells(*cast(Any, (solid, known, searched))), stage.design.cells(stands)
        return cls(cast(Any, np.concatenate(cells, axis=1)), *kinds)

    def losses(self, stage: Discovery) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
        """The negative log likelihood of the places and of the kinds, and how many entities it expects."""
        places, classes = stage.logits(self.cells[:, :-1], self.present)
        free, found = jnp.unstack(self.cells[:, -2:].astype(jnp.float32), axis=1)
        kinds = -jnp.sum(stage.census(self.hidden) * jax.nn.log_softmax(classes))
        return jnp.sum(_cross_entropy(places, found, free)), kinds, jnp.sum(free * jax.nn.sigmoid(places))


class DiscoveryModel(_CropModel):
    presets: ClassVar = {
        "small": {"width": 32, "depth": 2, "views": 100},
        "full": {"side": 64, "layers": 24, "below": 8, "grain": 1, "width": 256, "depth": 8, "views": 2000},
    }

    def __init__(self, settings: CropSettings, data: Data) -> None:
        self.kinds = discoverable(data)
        if not self.kinds:
            raise JaxworldValueError(
                f"{data.where}: these episodes start with no monster, obstacle or item to learn from"
            )
        super().__init__(settings, data)

    def examples(self, data: Data, batch: int, seed: int, start: int) -> Iterator[Search]:
        stage = self.product({})
        return (Search.of(scenes, stage) for scenes in self._batches(data, batch, seed, start))

    def init(self, key: PRNGKeyArray) -> Any:
        census = self.product({}).census(jnp.full((1, self.shape.side, self.shape.side), NOBODY))
        return CropNetwork(self.design, len(self.kinds)).init(key, self._no_cells(3), census)["params"]

    def loss(self, weights: Any, batch: Search, key: PRNGKeyArray) -> tuple[Float[Array, ""], Figures]:
        """For each crop, not for each entity, which would favour the batches that have few."""
        places, kinds, _ = (part / len(batch.cells) for part in batch.losses(self.product(weights)))
        return places + kinds, {"place_loss": places, "kind_loss": kinds}

    def product(self, weights: Any) -> Discovery:
        one = jnp.float32(1)
        return Discovery(weights, one, one, self.design, self.shape, self.settings.voxel, Binding(self.kinds))


def _cross_entropy(
    logits: Float[Array, "*n"], true: Float[Array, "*n"], asked: Float[Array, "*n"]
) -> Float[Array, "*n"]:
    """Of a cell in which `true` of the `asked` voxels are so."""
    return asked * jax.nn.softplus(logits) - true * logits
