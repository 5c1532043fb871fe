"""Scores of completion and discovery on recordings, beside what needs no learning."""

from collections.abc import Callable, Sequence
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
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.growth.dataset import Scenes, gather_scenes
from jaxworld.train.supervised.growth.models import Search
from jaxworld.validation import as_count

Grid = Bool[np.ndarray, "x y z"]


def nearest_known(solid: Grid, known: Grid) -> Grid:
    """Every voxel takes the value of the nearest that is known."""
    return solid[tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))]


def score_completion(
    stage: Completion, recordings: Sequence[PathLike], views: int = 100
) -> dict[str, dict[str, float]]:
    """The IoU of the solid and of the air among the voxels that a view leaves unknown, pooled over all views.

    `views` poses are taken from each recording. Beside the "model" are "nearest", which copies the nearest known voxel,
    and "all solid".
    """
    scenes = _scenes(stage, Completion, recordings, views)
    tallies = {name: np.zeros(4, np.int64) for name in ("model", "nearest", "all solid")}
    for scene in zip(*scenes, strict=True):
        solid, known, inside = Scenes(*scene).unpacked()
        guesses = np.asarray(_completed(stage, solid & known, known)), nearest_known(solid, known), np.ones_like(solid)
        for tally, guess in zip(tallies.values(), guesses, strict=True):
            tally += np.bincount((2 * solid + guess)[inside & ~known], minlength=4)
    return {
        name: {"solid": both / max(both + added + missed, 1), "air": air / max(air + added + missed, 1)}
        for name, (air, added, missed, both) in ((name, tally.tolist()) for name, tally in tallies.items())
    }


def score_discovery(stage: Discovery, recordings: Sequence[PathLike], views: int = 100) -> dict[str, dict[str, float]]:
    """The entities that a view hides in a crop, and the negative log likelihood, for each, of their places and kinds.

    "even" spreads them evenly over the floor, at the rate and with the mix of kinds of these very recordings.
    """
    scenes = _scenes(stage, Discovery, recordings, views)
    rows = [
        _searched(stage, Search.of(Scenes(*(part[None] for part in scene)), stage))
        for scene in zip(*scenes, strict=True)
    ]
    places, kinds, expected, free, counts = (np.sum(part, axis=0, dtype=float) for part in zip(*rows, strict=True))
    if not (count := counts.sum()):
        raise JaxworldValueError("no view of these recordings hides an entity of a kind that the model knows")
    even_places = -xlogy(count, count / free) - xlogy(free - count, 1 - count / free)
    figures = {"model": (expected, places, kinds), "even": (count, even_places, -xlogy(counts, counts / count).sum())}
    return {
        name: {"entities": float(number / len(rows)), "place": float(where / count), "kind": float(what / count)}
        for name, (number, where, what) in figures.items()
    }


def _scenes(stage: Any, wanted: Callable[..., Any], recordings: Sequence[PathLike], views: int) -> Scenes:
    if type(stage) is not wanted:
        raise JaxworldValueError(f"expected a {wanted.__name__} stage, not {type(stage).__name__}")
    if not isinstance(recordings, list | tuple) or not recordings:
        raise JaxworldValueError(f"recordings must be a list of folders, not {recordings!r:.80}")
    data, kinds = Data([str(path) for path in recordings], "recordings"), getattr(stage, "binding", None)
    return gather_scenes(data, stage.shape, stage.voxel, as_count(views, "views"), kinds.kinds if kinds else ())


@jax.jit
def _completed(stage: Completion, solid: jax.Array, known: jax.Array) -> jax.Array:
    return stage.logits(solid[None], known[None])[0] > stage.openness


@jax.jit
def _searched(stage: Discovery, search: Search) -> tuple[jax.Array, ...]:
    return (
        *search.losses(stage),
        jnp.sum(search.cells[:, -2], dtype=jnp.int32),
        stage.census(search.hidden).sum((0, 1, 2)),
    )
