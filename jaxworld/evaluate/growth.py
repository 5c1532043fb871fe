"""Scores the completion and discovery models on recordings, beside baselines that need no learning."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from scipy.ndimage import distance_transform_edt
from scipy.special import xlogy

from jaxworld.errors import JaxworldValueError
from jaxworld.learned.growth.completion import Completion
from jaxworld.learned.growth.discovery import Discovery
from jaxworld.storage.atomic import PathLike
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.growth.dataset import VoxelCrops, load_crops
from jaxworld.train.supervised.growth.models import DiscoveryBatch
from jaxworld.validation import as_count

_NEAR_VOXELS = 4

Grid = Bool[np.ndarray, "x y z"]


def score_completion(
    stage: Completion, recordings: Sequence[PathLike], views: int = 100
) -> dict[str, dict[str, float]]:
    """Measures how well a completion model predicts the voxels that a single view leaves unknown.

    Args:
        stage: The completion model.
        recordings: A list of the folders of recordings.
        views: The number of camera poses to take from each recording.

    Returns:
        The intersection over union (IoU) of the `"solid"` voxels and of the `"air"`, pooled over all views, for each
        of three predictors: the `"model"`; `"nearest"`, which copies the nearest known voxel; and `"all solid"`.
        `"near"` is the IoU of the solid voxels that lie within four voxels of a known one.

    Raises:
        JaxworldValueError: If `stage` is not a completion model, or `recordings` is not a list of suitable recordings.
    """
    scenes = _gather(stage, Completion, recordings, views)
    # Each confusion matrix is flat, and indexed by 2 * truth + prediction.
    confusion = {name: np.zeros(4, np.int64) for name in ("model", "nearest", "all solid")}
    near_confusion = {name: np.zeros(4, np.int64) for name in confusion}
    for scene in zip(*scenes, strict=True):
        solid, known, inside = VoxelCrops(*scene).unpack_masks()
        is_near = distance_transform_edt(~known) <= _NEAR_VOXELS
        predictions = {
            "model": np.asarray(_complete(stage, solid & known, known)),
            "nearest": nearest_known(solid, known),
            "all solid": np.ones_like(solid),
        }
        for name, prediction in predictions.items():
            confusion[name] += np.bincount((2 * solid + prediction)[inside & ~known], minlength=4)
            near_confusion[name] += np.bincount((2 * solid + prediction)[inside & ~known & is_near], minlength=4)
    scores = {name: _intersection_over_union(*counts.tolist()) for name, counts in confusion.items()}
    for name, counts in near_confusion.items():
        scores[name]["near"] = _intersection_over_union(*counts.tolist())["solid"]
    return scores


def score_discovery(stage: Discovery, recordings: Sequence[PathLike], views: int = 100) -> dict[str, dict[str, float]]:
    """Measures how well a discovery model predicts the entities that a single view hides.

    Args:
        stage: The discovery model.
        recordings: A list of the folders of recordings.
        views: The number of camera poses to take from each recording.

    Returns:
        Three numbers for the `"model"`, and three for a baseline called `"even"`. `"entities"` is the expected number
        of hidden entities in a crop. `"place"` and `"kind"` are the negative log likelihoods of the true places and
        kinds, per entity. The baseline spreads entities evenly over the floor, at the rate and with the mix of kinds
        of these same recordings.

    Raises:
        JaxworldValueError: If `stage` is not a discovery model, `recordings` is not a list of suitable recordings, or
            no view hides an entity of a kind that the model knows.
    """
    scenes = _gather(stage, Discovery, recordings, views)
    per_scene = []
    for scene in zip(*scenes, strict=True):
        batch = VoxelCrops(*(field[None] for field in scene))
        per_scene.append(_discovery_statistics(stage, DiscoveryBatch.from_crops(batch, stage)))
    totals = [np.sum(values, axis=0, dtype=float) for values in zip(*per_scene, strict=True)]
    place_loss, kind_loss, expected_count, free_cells, kind_counts = totals
    count = kind_counts.sum()
    if not count:
        raise JaxworldValueError("no view of these recordings hides an entity of a kind that the model knows")

    def normalise(entities: float, place: float, kind: float) -> dict[str, float]:
        return {
            "entities": float(entities / len(per_scene)),
            "place": float(place / count),
            "kind": float(kind / count),
        }

    rate = count / free_cells
    even_place_loss = -xlogy(count, rate) - xlogy(free_cells - count, 1 - rate)
    even_kind_loss = -xlogy(kind_counts, kind_counts / count).sum()
    return {
        "model": normalise(expected_count, place_loss, kind_loss),
        "even": normalise(count, even_place_loss, even_kind_loss),
    }


def nearest_known(solid: Grid, known: Grid) -> Grid:
    """Returns a grid in which every voxel has the value of the nearest known one."""
    return solid[tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))]


def _intersection_over_union(true_air: int, false_solid: int, false_air: int, true_solid: int) -> dict[str, float]:
    wrong = false_solid + false_air
    return {"solid": true_solid / max(true_solid + wrong, 1), "air": true_air / max(true_air + wrong, 1)}


def _gather(stage: Any, stage_type: Any, recordings: Sequence[PathLike], views: int) -> VoxelCrops:
    """Checks the arguments, and cuts crops of the stage's shape out of the recordings."""
    if type(stage) is not stage_type:
        raise JaxworldValueError(f"expected a {stage_type.__name__} stage, not {type(stage).__name__}")
    if not isinstance(recordings, list | tuple) or not recordings:
        raise JaxworldValueError(f"recordings must be a list of folders, not {recordings!r:.80}")
    data = Dataset([str(path) for path in recordings], "recordings")
    binding = getattr(stage, "binding", None)
    return load_crops(data, stage.shape, stage.voxel, as_count(views, "views"), binding.kinds if binding else ())


@jax.jit
def _complete(stage: Completion, solid: jax.Array, known: jax.Array) -> jax.Array:
    return stage.logits(solid[None], known[None])[0] > stage.openness


@jax.jit
def _discovery_statistics(stage: Discovery, search: DiscoveryBatch) -> tuple[jax.Array, ...]:
    """Returns the place loss, the kind loss, the expected count, the free cells, and each kind's true count."""
    free_cells = jnp.sum(search.cells[:, -2], dtype=jnp.int32)
    kind_counts = stage.count_entities(search.hidden).sum((0, 1, 2))
    return *search.losses(stage), free_cells, kind_counts
