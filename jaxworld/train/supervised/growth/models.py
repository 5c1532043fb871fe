"""Trains `Completion` to predict unknown geometry, and `Discovery` to predict the entities on it."""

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
from jaxworld.learned.growth.discovery import NO_ENTITY, Discovery, candidate_voxels
from jaxworld.learned.growth.network import NUM_GROUPS, Cells, CropNetwork, CropNetworkConfig, VoxelMasks
from jaxworld.terrain.voxels.crops import CropShape
from jaxworld.terrain.voxels.storage import CHUNK_SIDE
from jaxworld.train.supervised.config import ModelSettings
from jaxworld.train.supervised.data import Dataset, take_rows
from jaxworld.train.supervised.growth.dataset import (
    VoxelCrops,
    augment_crop,
    discoverable_kinds,
    load_crops,
    stack_crops,
)
from jaxworld.train.supervised.model import BatchMetrics

_CROP_AXES = (1, 2, 3)  # of one crop in a batch
_HELD_OUT_VIEWS = 32  # of each recording


class CropSettings(ModelSettings):
    """The `[model]` table for `name = "discovery"`, and the keys that completion shares with it.

    Attributes:
        voxel: The size of a voxel in units.
        side: The voxels along each side of a crop.
        layers: The height of a crop in voxels.
        below: How many of those layers are under the player's feet.
        grain: The voxel columns along each side of a cell, which gets one prediction for each layer.
        width: The width of the network.
        depth: The number of blocks in the network.
        views: The poses to take from each recording.
        onward: The fraction of examples in which a whole nearby crop is known, in place of a view.
    """

    voxel: Annotated[float, Field(ge=2, le=256)] = 16.0
    side: Annotated[int, Field(ge=8, le=128)] = 48
    layers: Annotated[int, Field(ge=8, le=64)] = 16
    below: Annotated[int, Field(ge=1)] = 4
    grain: Annotated[int, Field(ge=1, le=2)] = 2
    width: Annotated[int, Field(ge=NUM_GROUPS, le=4096)]
    depth: Annotated[int, Field(ge=1, le=64)]
    views: Annotated[int, Field(ge=1, le=2**20)]
    onward: Annotated[float, Field(ge=0, le=1)] = 0.25

    synonyms: ClassVar[dict[str, str]] = ModelSettings.synonyms | {"crop_size": "side", "voxel_size": "voxel"}

    @model_validator(mode="after")
    def _check_sizes(self) -> "CropSettings":
        for name, multiple in {"side": 2 * CHUNK_SIDE, "layers": 8, "width": NUM_GROUPS}.items():
            if getattr(self, name) % multiple:
                raise ValueError(f"`{name}` must be a multiple of {multiple}, not {getattr(self, name)}")
        if self.below >= self.layers:
            raise ValueError(f"`below` must be less than `layers`, which is {self.layers}")
        return self


class CompletionSettings(CropSettings):
    """The `[model]` table for `name = "completion"`.

    Attributes:
        openness: The trained stage's initial threshold on the logit of a solid voxel. Training does not use it.
        refine: Whether to correct each voxel by the known voxels near it, which a cell of several columns cannot do.
    """

    openness: float = 0.0
    refine: bool = False


class _CropModel:
    """The dataset and the sizes that both models share."""

    Settings: ClassVar[type[ModelSettings]] = CropSettings

    def __init__(self, settings: CropSettings, data: Dataset, kinds: tuple[str, ...] = ()) -> None:
        self.settings = settings
        self.kinds = kinds
        self.shape = CropShape(settings.side, settings.layers, settings.below)
        self.design = CropNetworkConfig(settings.width, settings.depth, settings.grain)
        self._crops = {data: load_crops(data, self.shape, settings.voxel, settings.views, kinds)}

    def _crop_batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[VoxelCrops]:
        if data not in self._crops:
            self._crops[data] = load_crops(data, self.shape, self.settings.voxel, _HELD_OUT_VIEWS, self.kinds)
        crops = self._crops[data]
        for step in itertools.count(start):
            rng = np.random.default_rng([seed, step])
            rows = rng.integers(len(crops.solid), size=batch_size)
            yield stack_crops([augment_crop(take_rows(crops, row), self.settings.onward, rng) for row in rows])

    def _blank_cells(self, channels: int) -> Cells:
        blank = jnp.zeros((1, self.shape.side, self.shape.side, self.shape.layers), bool)
        return self.design.pool(*[blank] * channels)


class CompletionModel(_CropModel):
    """Trains `Completion`. It implements `Model`."""

    Settings = CompletionSettings
    settings: CompletionSettings
    presets: ClassVar = {
        "small": {"width": 80, "depth": 4, "views": 200},
        "full": {"side": 64, "layers": 24, "below": 8, "grain": 1, "width": 512, "depth": 16, "views": 4000},
    }

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[list[Any]]:
        """Yields masks of the voxels that are solid, known, and inside the map."""
        for crops in self._crop_batches(data, batch_size, seed, start):
            yield crops.unpack_masks()

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights."""
        return self.export({}).network.init(key, self._blank_cells(2))["params"]

    def loss(self, weights: Any, batch: list[VoxelMasks], key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the cross-entropy of the unknown voxels. Every crop has the same weight, however few it has."""
        solid, known, inside = batch
        logits = self.export(weights).logits(solid, known)
        unknown = (inside & ~known).astype(jnp.float32)
        hidden_solid = unknown * solid
        cross_entropy = jnp.sum(_binomial_cross_entropy(logits, hidden_solid, unknown), axis=_CROP_AXES)
        loss = jnp.mean(cross_entropy / jnp.maximum(jnp.sum(unknown, axis=_CROP_AXES), 1))
        predicts_solid = logits > 0
        union = jnp.sum(jnp.where(predicts_solid, unknown, hidden_solid))
        return loss, {"iou": jnp.sum(hidden_solid * predicts_solid) / jnp.maximum(union, 1)}

    def export(self, weights: Any) -> Completion:
        """Returns the stage."""
        settings = self.settings
        openness = jnp.float32(settings.openness)
        return Completion(weights, openness, self.design, self.shape, settings.voxel, refines=settings.refine)


class DiscoveryBatch(NamedTuple):
    """A batch of examples for discovery. All of the geometry is known, as it is after completion."""

    cells: Cells  # discovery's three input channels, and then the target: the entities on the candidate voxels
    existing: Int[Array, "batch side side"]  # the model id of the entity in each searched column, or NO_ENTITY
    hidden: Int[Array, "batch side side"]  # the same for the entities that are to be predicted

    @classmethod
    def from_crops(cls, crops: VoxelCrops, stage: Discovery) -> "DiscoveryBatch":
        """Builds a batch in which the voxels that each view revealed count as searched."""
        solid, searched, known = crops.unpack_masks()
        candidates = candidate_voxels(solid, known, searched)
        entity_columns = np.nonzero(crops.kind != NO_ENTITY)
        entity_voxels = (*entity_columns, crops.layer[entity_columns])

        def kinds_within(mask: np.ndarray) -> Any:
            kinds = np.full_like(crops.kind, NO_ENTITY)
            kinds[entity_columns] = np.where(mask[entity_voxels], crops.kind[entity_columns], NO_ENTITY)
            return kinds

        target = np.zeros_like(solid)
        target[entity_voxels] = candidates[entity_voxels]
        inputs = stage.input_cells(*cast(Any, (solid, known, searched)))
        cells: Any = np.concatenate([inputs, stage.design.pool(target)], axis=1)
        return cls(cells, existing=kinds_within(searched), hidden=kinds_within(candidates))

    def losses(self, stage: Discovery) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
        """Returns the negative log-likelihoods of the places and of the kinds, and the expected number of entities.

        Each is summed over the batch.
        """
        spawn_logits, kind_logits = stage.logits(self.cells[:, :-1], self.existing)
        candidates, entities = jnp.unstack(self.cells[:, -2:].astype(jnp.float32), axis=1)
        place_loss = jnp.sum(_binomial_cross_entropy(spawn_logits, entities, candidates))
        kind_loss = -jnp.sum(stage.count_entities(self.hidden) * jax.nn.log_softmax(kind_logits))
        return place_loss, kind_loss, jnp.sum(candidates * jax.nn.sigmoid(spawn_logits))


class DiscoveryModel(_CropModel):
    """Trains `Discovery`. It implements `Model`."""

    presets: ClassVar = {
        "small": {"width": 32, "depth": 2, "views": 100},
        "full": {"side": 64, "layers": 24, "below": 8, "grain": 1, "width": 256, "depth": 8, "views": 2000},
    }

    def __init__(self, settings: CropSettings, data: Dataset) -> None:
        kinds = discoverable_kinds(data)
        if not kinds:
            raise JaxworldValueError(
                f"{data.where}: these episodes start with no monster, obstacle or item to learn from"
            )
        super().__init__(settings, data, kinds)

    def batches(self, data: Dataset, batch_size: int, seed: int, start: int) -> Iterator[DiscoveryBatch]:
        """Yields batches of augmented crops."""
        stage = self.export({})
        for crops in self._crop_batches(data, batch_size, seed, start):
            yield DiscoveryBatch.from_crops(crops, stage)

    def init(self, key: PRNGKeyArray) -> Any:
        """Returns the initial weights."""
        counts = self.export({}).count_entities(jnp.full((1, self.shape.side, self.shape.side), NO_ENTITY))
        return CropNetwork(self.design, len(self.kinds)).init(key, self._blank_cells(3), counts)["params"]

    def loss(self, weights: Any, batch: DiscoveryBatch, key: PRNGKeyArray) -> tuple[Float[Array, ""], BatchMetrics]:
        """Returns the negative log-likelihood per crop. A mean per entity would favour the batches that have few."""
        place_loss, kind_loss, _ = batch.losses(self.export(weights))
        place_loss = place_loss / len(batch.cells)
        kind_loss = kind_loss / len(batch.cells)
        return place_loss + kind_loss, {"place_loss": place_loss, "kind_loss": kind_loss}

    def export(self, weights: Any) -> Discovery:
        """Returns the stage, which is not yet bound to a world."""
        return Discovery(
            weights=weights,
            abundance=jnp.float32(1),
            temperature=jnp.float32(1),
            design=self.design,
            shape=self.shape,
            voxel=self.settings.voxel,
            binding=Binding(self.kinds),
        )


def _binomial_cross_entropy(
    logits: Float[Array, "*n"], positives: Float[Array, "*n"], total: Float[Array, "*n"]
) -> Float[Array, "*n"]:
    """Returns the binary cross-entropy of each cell, summed over `total` voxels of which `positives` are set."""
    return total * jax.nn.softplus(logits) - positives * logits
