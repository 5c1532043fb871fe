"""Compares the learned movement with ViZDoom on held-out maps, beside the rule-based one and one that ignores walls.

Each rollout starts where a recorded walk does and plays its 350 ticks of keys and mouse, which gives the errors. It
then goes on to a minute with keys that mostly run ahead, and sometimes jump.
"""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import struct

import jaxworld as jw
from jaxworld.core.action import action_from_buttons
from jaxworld.learned.movement.features import collision_body
from jaxworld.learned.movement.stage import HorizontalInputs, LearnedMovement
from jaxworld.record import record
from jaxworld.storage.pretrained import open_model
from jaxworld.storage.recordings.states import actions_of
from jaxworld.vizdoom.process import wad_path
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.formats.wad.maps import read_map
from measures.containment import count_crossings
from measures.vizdoom_maps import KEYS
from measures.walks import LONG_HORIZON, SHORT_HORIZON, random_keys
from published import plotting, read_experiment

CONFIG = read_experiment("learned_movement")
_MINUTE = 2100  # ticks
_STATIC_MAP: dict[str, Any] = {"monsters": False, "specials": False}
_BUTTONS = "move_forward,move_backward,move_left,move_right,turn_left,turn_right,speed,mouse"
_JUMP_PROBABILITY = 0.1  # in each hold of the keys
_MAX_STEP_HEIGHT = 24.0  # map units
_CONTACT_MARGIN = 1.0  # map units; a smaller gap is a contact
# Points at which a body is probed, in units of its radius: a grid inside it, and its corners and sides.
_INNER_POINTS = (np.indices((6, 6)).reshape(2, -1).T - 2.5) / 3
_RIM_POINTS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/learned_movement.toml."""

    model: str = CONFIG["model"]
    maps: tuple[str, ...] = tuple(CONFIG["maps"])
    voxel_map: str | None = CONFIG["voxel_map"]
    walks: int = CONFIG["walks"]
    seed: int = CONFIG["seed"]
    baselines: bool = True
    recordings: Path | None = None
    """A folder in which to keep ViZDoom's walks for another run."""
    plot: Path | None = None


class Walks(NamedTuple):
    """ViZDoom's walks, with their actions continued to a minute."""

    levels: Any  # [walks]
    paths: np.ndarray  # [LONG_HORIZON + 1, walks, 3]
    start_yaws: np.ndarray  # [walks]
    start_ticks: np.ndarray  # [walks]
    actions: jw.Action  # [_MINUTE, walks]


class Rollouts(NamedTuple):
    """The same walks in jaxworld."""

    paths: Any  # [_MINUTE + 1, walks, 3]
    in_contact: Any  # [_MINUTE, walks]
    penetration: Any  # [_MINUTE, walks]: the share of the body's square that is inside geometry


class IgnoringWalls(struct.PyTreeNode):
    """A baseline stage that applies only the learned thrust and drag."""

    learned: LearnedMovement
    writes = ("entities.position", "entities.velocity", "entities.cell")

    def __call__(self, world: jw.World, state: jw.State, action: jw.Action, key: jax.Array) -> jw.State:
        inputs = HorizontalInputs.from_state(world, state, jax.tree.map(lambda leaf: leaf[0], action), 0)
        move = jnp.append(self.learned.free_move(jax.tree.map(lambda leaf: leaf[None], inputs)), 0)
        position = state.entities.position[0] + move
        velocity = move * self.learned.retention[1]
        return state.replace(entities=state.entities.with_slot(0, position=position, velocity=velocity))


def record_walks(options: Options, folder: Path) -> Walks:
    """Records random walks in ViZDoom, or reads them if `folder` already has them."""
    rng = np.random.default_rng(options.seed)
    walks = []
    for level, name in enumerate(options.maps):
        recording = record(
            f"freedoom2/{name}",
            folder / f"{name}-{options.seed}",
            engine="vizdoom",
            episodes=options.walks,
            steps=LONG_HORIZON,
            channels="state",
            buttons=_BUTTONS,
            random_starts=True,
            seed=options.seed,
            **_STATIC_MAP,
        )
        for number in range(options.walks):
            episode = recording.episode(number)
            # A walk that ends early, as on a floor that hurts, has no error at the last tick.
            path = np.full((LONG_HORIZON + 1, 3), np.nan)
            path[: recording.lengths[number]] = episode["state/entities/position"][:, 0]
            continuation = action_from_buttons(
                KEYS, random_keys(rng, _MINUTE, running=number % 2 == 1, jump=_JUMP_PROBABILITY)
            )
            actions = _overwrite_start(continuation, actions_of(episode))
            walks.append(Walks(level, path, episode["state/entities/yaw"][0, 0], episode["state/tick"][0], actions))
    # The axis of walks comes after that of time, where there is one.
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis=min(np.ndim(leaves[0]), 1)), *walks)


def _overwrite_start(continuation: jw.Action, recorded: jw.Action) -> jw.Action:
    """Returns a minute of actions that begins with the recorded ones."""
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(jw.Action):
        if getattr(recorded, field.name) is None:
            continue
        start = getattr(recorded, field.name)[:-1, 0]
        values = getattr(continuation, field.name)
        fields[field.name] = np.zeros(_MINUTE, start.dtype) if values is None else np.array(values)
        fields[field.name][: len(start)] = start
    return jw.Action(**fields)


def _probe_body(world: jw.World, state: jw.State) -> Rollouts:
    position = state.entities.position[0]
    body = collision_body(world, state, 0)

    def is_solid(offset: jax.Array) -> jax.Array:
        footing = world.terrain.footing_at(state.terrain, position + jnp.append(offset, body.height / 2))
        is_too_high = footing.floor > position[2] + _MAX_STEP_HEIGHT
        is_too_low = footing.ceiling < position[2] + body.height - 1
        return ~footing.clear | is_too_high | is_too_low

    offsets = jnp.concatenate([_RIM_POINTS * (body.radius + _CONTACT_MARGIN), _INNER_POINTS * body.radius])
    solid = jax.vmap(is_solid)(offsets)
    return Rollouts(position, solid.any(), solid[len(_RIM_POINTS) :].mean())


@jax.jit
def _start_state(world: jw.World, level: Any, position: Any, yaw: Any, tick: Any) -> jw.State:
    state = world.reset(jax.random.key(0), level)
    return world.place(state, x=position[0], y=position[1], yaw=yaw).replace(tick=tick)


def replay(world: jw.World, walks: Walks) -> Rollouts:
    """Plays the walks' actions in a world."""
    start_states = jax.vmap(_start_state, (None, 0, 0, 0, 0))
    starts = start_states(world, walks.levels, walks.paths[0], walks.start_yaws, walks.start_ticks)
    _, records = jw.rollout(
        world, starts, walks.actions, jax.random.key(0), steps=_MINUTE, auto_reset=False, record=_probe_body
    )
    rollouts = jax.device_get(records)
    return rollouts._replace(paths=np.concatenate([np.asarray(starts.entities.position)[None, :, 0], rollouts.paths]))


def format_contacts(rollouts: Rollouts) -> str:
    """Formats the share of contacts in which over half the body gets inside geometry. A contact is a run of ticks."""
    in_contact = rollouts.in_contact.T
    begins = np.diff(in_contact.astype(int), axis=1, prepend=0) == 1
    contact_numbers = np.cumsum(begins).reshape(in_contact.shape)
    contacts = contact_numbers.max()
    failed = len(np.unique(contact_numbers[in_contact & (rollouts.penetration.T > 0.5)]))
    return f"{failed / max(contacts, 1):.2%} of {contacts:,}"


def format_median(errors: np.ndarray) -> str:
    """Formats a median with its 95% bootstrap confidence interval."""
    errors = errors[~np.isnan(errors)]
    medians = np.median(np.random.default_rng(0).choice(errors, (2000, len(errors))), axis=1)
    low, high = np.percentile(medians, (2.5, 97.5))
    return f"{np.median(errors):.3g} ({low:.2g} to {high:.2g})"


def report_sectors(options: Options, worlds: dict[str, jw.World], walks: Walks) -> None:
    """Prints each movement's errors against ViZDoom, and how often it passes through walls."""
    wad = Wad.open(wad_path("freedoom2"))
    layouts = [read_map(wad, name).layout for name in options.maps]
    maps = ", ".join(options.maps)
    print(f"{len(walks.levels)} rollouts on {maps}. Errors are medians (95% confidence), in units.\n")
    horizons = f"after {SHORT_HORIZON} ticks | after {LONG_HORIZON}"
    print(f"| movement | {horizons} | cross a wall in a minute | contacts half inside |")
    print("|", "--- |" * 5)
    with plotting(options.plot, 1) as (axes,):
        for name, world in worlds.items():
            rollouts = replay(world, walks)
            errors = np.linalg.norm(rollouts.paths[: LONG_HORIZON + 1] - walks.paths, axis=-1)
            crossed = [
                count_crossings(layouts[level], rollouts.paths[:, [walk]]) > 0
                for walk, level in enumerate(walks.levels)
            ]
            cells = (
                name,
                format_median(errors[SHORT_HORIZON]),
                format_median(errors[LONG_HORIZON]),
                f"{np.mean(crossed):.1%} ({sum(crossed)})",
                format_contacts(rollouts),
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            low, median, high = np.nanpercentile(errors, (25, 50, 75), axis=1)
            axes.plot(median, label=name)
            axes.fill_between(np.arange(LONG_HORIZON + 1), low, high, alpha=0.15, linewidth=0)
        axes.set(xlabel="ticks", ylabel="distance from ViZDoom's player", yscale="log", ylim=(1e-2, None))
        axes.legend(frameon=False)


def report_voxels(options: Options, learned: LearnedMovement, walks: Walks) -> None:
    """Prints the errors on a voxelised map. ViZDoom has no voxels, so the rule-based movement is the reference."""
    world = jw.make(f"freedoom2/{options.voxel_map}", voxels=True, **_STATIC_MAP)
    on_map = walks.levels == options.maps.index(str(options.voxel_map))
    walks = jax.tree.map(lambda leaf: leaf[on_map] if leaf.ndim == 1 else leaf[:, on_map], walks)
    walks = walks._replace(levels=np.full_like(walks.levels, world.levels[0]))
    reference = replay(world, walks)
    results = {"written": reference, "learned": replay(world.with_stage("movement", learned), walks)}
    # Voxels thicken walls, and the rule-based movement holds still a body that starts in one.
    is_free = np.any(reference.paths[-1] != reference.paths[0], axis=1)
    print(f"\n{options.voxel_map} as voxels: the {is_free.sum()} rollouts whose start is free there.\n")
    horizons = f"after {SHORT_HORIZON} | after {LONG_HORIZON}"
    print(f"| movement | from the written rule {horizons} | units walked | contacts half inside |")
    print("|", "--- |" * 5)
    for name, rollouts in results.items():
        errors = np.linalg.norm(rollouts.paths - reference.paths, axis=-1)[:, is_free]
        walked = np.linalg.norm(np.diff(rollouts.paths[:, is_free, :2], axis=0), axis=-1).sum(axis=0)
        cells = (
            name,
            format_median(errors[SHORT_HORIZON]),
            format_median(errors[LONG_HORIZON]),
            f"{np.median(walked):,.0f}",
            format_contacts(Rollouts(*(values[:, is_free] for values in rollouts))),
        )
        print(f"| {' | '.join(cells)} |")


def main(options: Options) -> None:
    """Prints the table for sector maps, and then the one for voxels."""
    learned = open_model(options.model)
    with tempfile.TemporaryDirectory() as folder:
        walks = record_walks(options, options.recordings or Path(folder))
    world = jw.make(wad_path("freedoom2"), map=options.maps, **_STATIC_MAP)
    worlds = {"learned": world.with_stage("movement", learned)}
    if options.baselines:
        worlds["written"] = world
        worlds["ignoring walls"] = world.with_stage("movement", IgnoringWalls(learned))
    report_sectors(options, worlds, walks)
    if options.voxel_map is not None:
        report_voxels(options, learned, walks)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
