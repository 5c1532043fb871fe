"""The learned movement against ViZDoom on maps that it never saw, beside the written rule and one that ignores walls.

Each rollout starts where a recorded walk does and plays its 350 ticks of keys and mouse, which gives the errors. It
then goes on to a minute with keys that mostly run ahead, and sometimes jump.
"""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import struct

import jaxworld as jw
from jaxworld.core.action import press
from jaxworld.learned.movement.features import body_of
from jaxworld.learned.movement.stage import LearnedMovement, Stride
from jaxworld.record import record
from jaxworld.storage.pretrained import open_model
from jaxworld.storage.recordings.states import actions_of
from jaxworld.vizdoom.maps import KEYS
from jaxworld.vizdoom.process import wad_path
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import read_map
from measures.containment import count_crossings
from measures.walks import LATE, SOON, random_keys
from published import plotting, read_published

PUBLISHED = read_published("learned_movement")
MINUTE = 2100  # ticks
STILL = {"monsters": False, "specials": False}
BUTTONS = "move_forward,move_backward,move_left,move_right,turn_left,turn_right,speed,mouse"
STEP, JUMPS, MARGIN = 24.0, 0.1, 1.0  # the highest step; the chance of a spell of jumping; the gap that is a contact
_INSIDE = (np.indices((6, 6)).reshape(2, -1).T - 2.5) / 3
_RIM = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learned_movement.toml."""

    model: str = PUBLISHED["model"]
    maps: tuple[str, ...] = tuple(PUBLISHED["maps"])
    voxel_map: str | None = PUBLISHED["voxel_map"]
    walks: int = PUBLISHED["walks"]
    seed: int = PUBLISHED["seed"]
    baselines: bool = True
    recordings: Path | None = None
    """A folder in which to keep ViZDoom's walks for another run."""
    plot: Path | None = None


class Walks(NamedTuple):
    levels: np.ndarray  # [walks]
    paths: np.ndarray  # [LATE + 1, walks, 3], in the engine
    yaws: np.ndarray  # [walks], at the start
    ticks: np.ndarray
    actions: jw.Action  # [MINUTE, walks]


class Played(NamedTuple):
    paths: np.ndarray  # [MINUTE + 1, walks, 3]
    touches: np.ndarray  # [MINUTE, walks]
    buried: np.ndarray  # the share of the body's square that is inside geometry


class IgnoringWalls(struct.PyTreeNode):
    """The learned thrust and drag alone."""

    learned: LearnedMovement
    writes = ("entities.position", "entities.velocity", "entities.cell")

    def __call__(self, world: jw.World, state: jw.State, action: jw.Action, key: jax.Array) -> jw.State:
        stride = Stride.of(world, state, jax.tree.map(lambda field: field[0], action), 0)
        move = jnp.append(self.learned.intent(jax.tree.map(lambda leaf: leaf[None], stride)), 0)
        position, velocity = state.entities.position[0] + move, move * self.learned.retention[1]
        return state.replace(entities=state.entities.with_slot(0, position=position, velocity=velocity))


def engine_walks(options: Options, folder: Path) -> Walks:
    random, rows = np.random.default_rng(options.seed), []
    for level, name in enumerate(options.maps):
        settings = {"episodes": options.walks, "steps": LATE, "seed": options.seed, "buttons": BUTTONS} | STILL
        out = folder / f"{name}-{options.seed}"
        recording = record(f"freedoom2/{name}", out, engine="vizdoom", channels="state", random_starts=True, **settings)
        for number in range(options.walks):
            episode = recording.episode(number)
            # A walk that ends early, as on a floor that hurts, has no error at the last tick.
            path = np.full((LATE + 1, 3), np.nan)
            path[: recording.lengths[number]] = episode["state/entities/position"][:, 0]
            later = press(KEYS, random_keys(random, MINUTE, running=number % 2 == 1, jump=JUMPS))
            action = {}
            for field in dataclasses.fields(jw.Action):
                held, recorded = getattr(later, field.name), getattr(actions_of(episode), field.name)[:-1, 0]
                action[field.name] = np.zeros(MINUTE, recorded.dtype) if held is None else np.array(held)
                action[field.name][: len(recorded)] = recorded
            start = episode["state/entities/yaw"][0, 0], episode["state/tick"][0]
            rows.append(Walks(level, path, *start, jw.Action(**action)))
    return jax.tree.map(lambda *each: np.stack(each, axis=min(np.ndim(each[0]), 1)), *rows)


def _watch(world: jw.World, state: jw.State) -> Played:
    position, body = state.entities.position[0], body_of(world, state, 0)

    def is_solid(offset: jax.Array) -> jax.Array:
        at = position + jnp.append(offset, body.height / 2)
        footing = world.terrain.footing_at(state.terrain, at)
        return ~footing.clear | (footing.floor > position[2] + STEP) | (footing.ceiling < position[2] + body.height - 1)

    solid = jax.vmap(is_solid)(jnp.concatenate([_RIM * (body.radius + MARGIN), _INSIDE * body.radius]))
    return Played(position, solid.any(), solid[len(_RIM) :].mean())


@jax.jit
def _stand(world: jw.World, level: jax.Array, position: jax.Array, yaw: jax.Array, tick: jax.Array) -> jw.State:
    state = world.reset(jax.random.key(0), level)
    return world.place(state, x=position[0], y=position[1], yaw=yaw).replace(tick=tick)


def play(world: jw.World, walks: Walks) -> Played:
    starts = jax.vmap(_stand, (None, 0, 0, 0, 0))(world, walks.levels, walks.paths[0], walks.yaws, walks.ticks)
    played = jw.rollout(world, starts, walks.actions, jax.random.key(0), steps=MINUTE, auto_reset=False, record=_watch)
    paths, touches, buried = jax.device_get(played[1])
    return Played(np.concatenate([np.asarray(starts.entities.position)[None, :, 0], paths]), touches, buried)


def contact_measure(played: Played) -> str:
    """A contact is a run of ticks within a unit of geometry. It fails if at any of them over half the body is in it."""
    touches = played.touches.T
    numbers = np.cumsum(np.diff(touches.astype(int), axis=1, prepend=0) == 1).reshape(touches.shape)
    failed = len(np.unique(numbers[touches & (played.buried.T > 0.5)]))
    return f"{failed / max(numbers.max(), 1):.2%} of {numbers.max():,}"


def median(errors: np.ndarray) -> str:
    """With its 95% confidence interval, by the bootstrap."""
    errors = errors[~np.isnan(errors)]
    medians = np.median(np.random.default_rng(0).choice(errors, (2000, len(errors))), axis=1)
    return "{:.3g} ({:.2g} to {:.2g})".format(np.median(errors), *np.percentile(medians, (2.5, 97.5)))


def report_sectors(options: Options, worlds: dict[str, jw.World], walks: Walks) -> None:
    wad = Wad.open(wad_path("freedoom2"))
    layouts = [read_map(wad, name).layout for name in options.maps]
    print(
        f"{len(walks.levels)} rollouts on {', '.join(options.maps)}. Errors are medians (95% confidence), in units.\n"
    )
    print(f"| movement | after {SOON} ticks | after {LATE} | cross a wall in a minute | contacts half inside |")
    print("|", "--- |" * 5)
    with plotting(options.plot, 1) as (axes,):
        for name, world in worlds.items():
            played = play(world, walks)
            errors = np.linalg.norm(played.paths[: LATE + 1] - walks.paths, axis=-1)
            crossed = [
                count_crossings(layouts[level], played.paths[:, [n]]) > 0 for n, level in enumerate(walks.levels)
            ]
            crossings = f"{np.mean(crossed):.1%} ({sum(crossed)})"
            cells = name, median(errors[SOON]), median(errors[LATE]), crossings, contact_measure(played)
            print(f"| {' | '.join(cells)} |", flush=True)
            low, middle, high = np.nanpercentile(errors, (25, 50, 75), axis=1)
            axes.plot(middle, label=name)
            axes.fill_between(np.arange(LATE + 1), low, high, alpha=0.15, linewidth=0)
        axes.set(xlabel="ticks", ylabel="distance from ViZDoom's player", yscale="log", ylim=(1e-2, None))
        axes.legend(frameon=False)


def report_voxels(options: Options, learned: LearnedMovement, walks: Walks) -> None:
    """ViZDoom has no voxels, so the written rule on the same voxels is the reference."""
    world = jw.make(f"freedoom2/{options.voxel_map}", voxels=True, **STILL)
    own = walks.levels == options.maps.index(str(options.voxel_map))
    walks = jax.tree.map(lambda field: field[own] if field.ndim == 1 else field[:, own], walks)
    walks = walks._replace(levels=np.full_like(walks.levels, world.levels[0]))
    written, ours = play(world, walks), play(world.with_stage("movement", learned), walks)
    # Voxels thicken walls, and the written rule holds still a body that starts in one.
    free = np.any(written.paths[-1] != written.paths[0], axis=1)
    print(f"\n{options.voxel_map} as voxels: the {free.sum()} rollouts whose start is free there.\n")
    print(f"| movement | from the written rule after {SOON} | after {LATE} | units walked | contacts half inside |")
    print("|", "--- |" * 5)
    for name, played in (("written", written), ("learned", ours)):
        errors = np.linalg.norm(played.paths - written.paths, axis=-1)[:, free]
        walked = np.linalg.norm(np.diff(played.paths[:, free, :2], axis=0), axis=-1).sum(axis=0)
        contacts = contact_measure(Played(*(field[:, free] for field in played)))
        print(f"| {name} | {median(errors[SOON])} | {median(errors[LATE])} | {np.median(walked):,.0f} | {contacts} |")


def main(options: Options) -> None:
    learned = open_model(options.model)
    with tempfile.TemporaryDirectory() as folder:
        walks = engine_walks(options, options.recordings or Path(folder))
    world = jw.make(wad_path("freedoom2"), map=options.maps, **STILL)
    worlds = {"learned": world.with_stage("movement", learned)}
    if options.baselines:
        worlds |= {"written": world, "ignoring walls": world.with_stage("movement", IgnoringWalls(learned))}
    report_sectors(options, worlds, walks)
    if options.voxel_map is not None:
        report_voxels(options, learned, walks)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
