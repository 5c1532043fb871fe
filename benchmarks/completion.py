"""Completion and discovery on maps never trained on. The settings are in experiments/completion.toml."""

from pathlib import Path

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
from published import read_published
from recorded_parts import RUNS, record_parts

PUBLISHED = read_published("completion")
VIEWS = RUNS / "views"
_PICTURE = (120, 160)
_UNKNOWN, _SOLID, _SEEN, _INVENTED = (0, 0, 0), (70, 70, 80), (250, 225, 140), (130, 170, 210)
_PLAYER, _ENTITY = (255, 255, 255), (230, 50, 40)


def record(views: Path = VIEWS) -> None:
    """Records whatever is still missing, for training and for scoring."""
    record_parts(PUBLISHED, views)


def score(
    views: Path = VIEWS,
    part: str = "evaluation",
    completion: str = "doom/completion",
    discovery: str = "doom/discovery",
) -> None:
    """Prints a table for each model, which is a shipped name, a run's folder, or "" for none."""
    maps = [Path(source).name for source in PUBLISHED["parts"][part]["maps"]]
    for model, measure in ((completion, score_completion), (discovery, score_discovery)):
        if not model:
            continue
        stage = open_model(model)
        scores = [measure(stage, [views / part / name], PUBLISHED["views"]) for name in maps]
        columns = [(who, what) for what in scores[0]["model"] for who in scores[0]]
        table = np.array([[one[who][what] for who, what in columns] for one in scores])
        print("\n| map |", *(f"{what}, {who} |" for who, what in columns), "\n|", *["--- |"] * (len(columns) + 1))
        for name, row in zip(maps, table, strict=True):
            print(f"| {name} |", *(f"{value:.3f} |" for value in row))
        print("| mean ± s.d. |", *(f"{column.mean():.3f} ± {column.std(ddof=1):.3f} |" for column in table.T))


def film(
    out: Path,
    source: str = PUBLISHED["film"]["source"],
    steps: int = PUBLISHED["film"]["steps"],
    seed: int = PUBLISHED["film"]["seed"],
    completion: str = "doom/completion",
    discovery: str = "doom/discovery",
) -> None:
    """A world growing from one view as the bot walks: a video, or for a .png six moments of it."""
    stages = {"completion": open_model(completion)} | ({"discovery": open_model(discovery)} if discovery else {})
    world = jw.make(source, voxels=stages["completion"].voxel, combat=False, weapon=False, resolution=_PICTURE)
    world = unexplored(world)
    for name, stage in stages.items():
        world = world.with_stage(name, stage)
    state, key, repeat = world.reset(jax.random.key(seed)), jax.random.key(seed), PUBLISHED["film"]["repeat"]
    batch = jax.tree.map(lambda field: field[None], state)
    _, later = jw.rollout(world, batch, _stroll, key, steps=steps, repeat=repeat, auto_reset=False, record=_shot)
    first = jax.jit(_shot)(world, state)
    views, *plans = (np.concatenate([one[None], rest[:, 0]]) for one, rest in zip(first, later, strict=True))
    pairs = np.stack([views, _plans(*plans)], axis=1)
    if out.suffix == ".png":
        moments = np.append(0, np.linspace(1, steps, 5).astype(int))
        frames = tile(pairs[moments].swapaxes(0, 1).reshape(-1, *_PICTURE, 3), len(moments))[None]
    else:
        frames = tile(pairs[np.append(np.zeros(4, int), np.arange(steps + 1))], 2)
    write_media(out, frames, fps=35 / repeat, overwrite=True)


def _stroll(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """With the monsters out of its sight, the bot roams instead of fighting."""
    alone = state.replace(entities=state.entities.replace(active=jnp.arange(len(state.entities.id)) == 0))
    return Bot()(world, alone, jnp.zeros(1, jnp.int32), key)


def _shot(world: jw.World, state: jw.State) -> tuple[jax.Array, ...]:
    """The view; which columns are known and which hold known air, at the height of the eye; and the entities."""
    terrain, ground = world.terrain, state.terrain
    feet = terrain.feet(state)
    layer = (feet[0, 2] + world.renderer.eye_height / terrain.size).astype(jnp.int32)
    x, y = jnp.indices(terrain.voxels.shape[:2])
    words = (
        terrain.masks(ground)[0].reshape(terrain.voxels.shape)[..., layer >> 5],
        terrain.voxels.word_at(ground, x, y, layer >> 5),
    )
    known, solid = (word >> (layer & 31).astype(jnp.uint32) & 1 == 1 for word in words)
    return world.render(state).rgb, known, solid, feet[:, :2], state.entities.active


def _plans(known: np.ndarray, solid: np.ndarray, places: np.ndarray, active: np.ndarray) -> np.ndarray:
    """From above with north up, round all that is known in the end."""
    colours = np.array([_UNKNOWN, _SOLID, _SEEN, _INVENTED, _ENTITY, _PLAYER], np.uint8)
    plans = np.select([~known, solid, known[:1]], [0, 1, 2], 3)
    for plan, where, present in zip(plans, places.astype(int), active, strict=True):
        plan[tuple(where[present].T)] = 4
        plan[where[0, 0] - 1 : where[0, 0] + 2, where[0, 1] - 1 : where[0, 1] + 2] = 5
    low, high = (bound(np.argwhere(known.any(axis=0)), axis=0) for bound in (np.min, np.max))
    scale = np.max((high - low + 4) / _PICTURE[::-1])
    rows, columns = np.indices(_PICTURE) - np.divide(_PICTURE, 2)[:, None, None]
    x, y = (low + high + 1)[:, None, None] / 2 + scale * np.stack([columns, -rows])
    padded = np.pad(plans, ((0, 0), (1, 1), (1, 1)))
    x, y = (np.clip(np.floor(at).astype(int) + 1, 0, end - 1) for at, end in zip((x, y), padded.shape[1:], strict=True))
    return colours[padded[:, x, y]]


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"record": record, "score": score, "film": film}, description=__doc__)
