"""Scores completion and discovery on held-out maps. The settings are in experiments/completion.toml."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.evaluate.growth import score_completion, score_discovery
from jaxworld.learned.growth import unexplored
from jaxworld.stages.player.bot import Bot
from jaxworld.storage.media import tile, write_media
from jaxworld.storage.pretrained import open_model
from published import read_experiment
from recorded_parts import RUNS, record_parts

CONFIG = read_experiment("completion")
VIEWS = RUNS / "views"

_RESOLUTION = (120, 160)
# The classes of a top-down map's cells, and their colours.
_UNKNOWN, _SOLID, _SEEN, _GENERATED, _ENTITY, _PLAYER = range(6)
_PALETTE = np.array(
    [(0, 0, 0), (70, 70, 80), (250, 225, 140), (130, 170, 210), (230, 50, 40), (255, 255, 255)], np.uint8
)


def record(views: Path = VIEWS) -> None:
    """Records whatever is still missing, for training and for scoring."""
    record_parts(CONFIG, views)


def score(
    views: Path = VIEWS,
    part: str = "evaluation",
    completion: str = "doom/completion",
    discovery: str = "doom/discovery",
) -> None:
    """Prints a table for each model, which is a pretrained name, a run's folder, or "" for none."""
    maps = [Path(source).name for source in CONFIG["parts"][part]["maps"]]
    for model, score_stage in ((completion, score_completion), (discovery, score_discovery)):
        if not model:
            continue
        stage = open_model(model)
        scores = [score_stage(stage, [views / part / name], CONFIG["views"]) for name in maps]
        columns = [(predictor, metric) for metric in scores[0]["model"] for predictor in scores[0]]
        table = np.array([[map_scores[predictor][metric] for predictor, metric in columns] for map_scores in scores])
        headings = [f"{metric}, {predictor} |" for predictor, metric in columns]
        print("\n| map |", *headings, "\n|", *["--- |"] * (len(columns) + 1))
        for name, row in zip(maps, table, strict=True):
            print(f"| {name} |", *(f"{value:.3f} |" for value in row))
        print("| mean ± s.d. |", *(f"{column.mean():.3f} ± {column.std(ddof=1):.3f} |" for column in table.T))


def film(
    out: Path,
    source: str = CONFIG["film"]["source"],
    steps: int = CONFIG["film"]["steps"],
    seed: int = CONFIG["film"]["seed"],
    completion: str = "doom/completion",
    discovery: str = "doom/discovery",
) -> None:
    """Shows a world growing from one view as the bot walks: as a video or, for a .png, as six moments of it."""
    stages = {"completion": open_model(completion)}
    if discovery:
        stages["discovery"] = open_model(discovery)
    world = jw.make(source, voxels=stages["completion"].voxel, combat=False, weapon=False, resolution=_RESOLUTION)
    world = unexplored(world)
    for name, stage in stages.items():
        world = world.with_stage(name, stage)

    key = jax.random.key(seed)
    state = world.reset(key)
    repeat = CONFIG["film"]["repeat"]
    batch = jax.tree.map(lambda leaf: leaf[None], state)
    _, later = jw.rollout(world, batch, _roam, key, steps=steps, repeat=repeat, auto_reset=False, record=_snapshot)
    first = jax.jit(_snapshot)(world, state)
    rgb, *map_layers = (np.concatenate([head[None], rest[:, 0]]) for head, rest in zip(first, later, strict=True))
    pairs = np.stack([rgb, _draw_maps(*map_layers)], axis=1)

    if out.suffix == ".png":
        moments = np.append(0, np.linspace(1, steps, 5).astype(int))
        frames = tile(pairs[moments].swapaxes(0, 1).reshape(-1, *_RESOLUTION, 3), len(moments))[None]
    else:
        with_pause = np.append(np.zeros(4, int), np.arange(steps + 1))  # the video lingers on the first view
        frames = tile(pairs[with_pause], 2)
    write_media(out, frames, fps=35 / repeat, overwrite=True)


def _roam(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """The bot, with the monsters hidden from it so that it explores and does not fight."""
    alone = state.replace(entities=state.entities.replace(active=jnp.arange(len(state.entities.id)) == 0))
    return Bot()(world, alone, jnp.zeros(1, jnp.int32), key)


def _snapshot(world: Any, state: jw.State) -> tuple[jax.Array, ...]:
    """Returns the frame; which voxels are known and which solid, at the eye's height; and the entities' places."""
    terrain = world.terrain
    feet = terrain.feet(state)
    layer = (feet[0, 2] + world.renderer.eye_height / terrain.size).astype(jnp.int32)
    word = layer >> 5  # a column of voxels is packed 32 to a word
    bit = (layer & 31).astype(jnp.uint32)
    x, y = jnp.indices(terrain.voxels.shape[:2])
    known_words = terrain.masks(state.terrain)[0].reshape(terrain.voxels.shape)[..., word]
    solid_words = terrain.voxels.word_at(state.terrain, x, y, word)
    known = (known_words >> bit) & 1 == 1
    solid = (solid_words >> bit) & 1 == 1
    return world.render(state).rgb, known, solid, feet[:, :2], state.entities.active


def _draw_maps(known: np.ndarray, solid: np.ndarray, positions: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Draws each step from above with north up, framed round everything that is known in the end."""
    maps = np.select([~known, solid, known[:1]], [_UNKNOWN, _SOLID, _SEEN], _GENERATED)
    for cells, step_positions, step_active in zip(maps, positions.astype(int), active, strict=True):
        cells[tuple(step_positions[step_active].T)] = _ENTITY
        x, y = step_positions[0]
        cells[x - 1 : x + 2, y - 1 : y + 2] = _PLAYER

    ever_known = np.argwhere(known.any(axis=0))
    low = ever_known.min(axis=0)
    high = ever_known.max(axis=0)
    cells_per_pixel = np.max((high - low + 4) / _RESOLUTION[::-1])
    rows, columns = np.indices(_RESOLUTION) - np.divide(_RESOLUTION, 2)[:, None, None]
    x, y = (low + high + 1)[:, None, None] / 2 + cells_per_pixel * np.stack([columns, -rows])
    padded = np.pad(maps, ((0, 0), (1, 1), (1, 1)))  # so that what lies off the grid is unknown
    x = np.clip(np.floor(x).astype(int) + 1, 0, padded.shape[1] - 1)
    y = np.clip(np.floor(y).astype(int) + 1, 0, padded.shape[2] - 1)
    return _PALETTE[padded[:, x, y]]


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"record": record, "score": score, "film": film}, description=__doc__)
