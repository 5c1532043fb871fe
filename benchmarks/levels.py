"""Checks whole levels: how much of Freedoom is simulated, how its specials are timed, and that every map holds up."""

from collections import Counter
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.kinds import Pool
from jaxworld.stages.player.bot import Bot
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.build.levels import read_levels
from jaxworld.worlds.catalogue import GAMES
from jaxworld.worlds.doom.specials import load_special_numbers
from jaxworld.worlds.library import resolve_kinds
from jaxworld.worlds.make import open_with_options
from measures.containment import is_inside
from measures.maps import load_maps
from measures.specials import compare_specials
from published import read_experiment

CONFIG = read_experiment("levels")
_FAMILIES = ("door", "lift", "teleport")
_SAMPLE_PERIOD = 35  # ticks between two checks that the entities are inside the map
_HEALTH = 1e6


def coverage() -> None:
    """Prints the share of lines, sectors and things that are simulated, and what is left out."""
    simulated: Counter[str] = Counter()
    total: Counter[str] = Counter()
    notes = []
    for game, maps in GAMES.items():
        source, _ = open_with_options(game, {"map": maps})
        for level in read_levels(source, resolve_kinds(source))[0].values():
            for category, counts in level.metadata["coverage"].items():
                simulated[category] += counts[0]
                total[category] += counts[1]
            notes += [f"{game}/{level.metadata['map']}: {note}" for note in level.unsimulated]
    for category in ("lines", "sectors", "things"):
        share = simulated[category] / total[category]
        print(f"{category}: {simulated[category]:,} of {total[category]:,} ({share:.2%})")
    print(*dict.fromkeys(notes), sep="\n")


def _family_by_special() -> dict[int, str]:
    """Returns which of _FAMILIES each of Doom's line specials belongs to, if any."""
    families: dict[int, str] = {}
    for name, numbers_by_trigger in load_special_numbers()["doom"]["lines"].items():
        for family in _FAMILIES:
            if family in name:
                for numbers in numbers_by_trigger.values():
                    families |= dict.fromkeys(numbers, family)
    return families


def timings(seed: int) -> None:
    """Triggers random doors, lifts and teleports in both simulators, and prints how many ticks apart they move."""
    config = CONFIG["timings"]
    rng = np.random.default_rng(seed)
    family_by_special = _family_by_special()
    lags: dict[str, list[float]] = {family: [] for family in _FAMILIES}
    for name in config["maps"]:
        game, map_name = name.split("/")
        (loaded,) = load_maps(game, [map_name])
        line_families = np.array([family_by_special.get(number, "") for number in loaded.map.line_special.tolist()])
        lines = []
        for family in _FAMILIES:
            lines += rng.permutation(np.flatnonzero(line_families == family))[: config["lines"]].tolist()
        for trial in compare_specials(loaded, lines, config["ticks"]):
            if trial.lag is None:
                continue
            lags[line_families[trial.line]].append(trial.lag)
            if trial.lag > 2:
                events = f"here {trial.ours.event_ticks()}, ViZDoom {trial.reference.event_ticks()}"
                print(f"{name}, line {trial.line}: {events}")
    for family, values in lags.items():
        print(f"{family}: {len(values)} set off; ticks apart: {dict(sorted(Counter(values).items()))}")


def _noisy_bot(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """The bot, which fights and opens doors. It also fires every two seconds, to wake the level's monsters."""
    action: Any = Bot()(world, state, jnp.zeros(1, jnp.int32), key)
    return action.replace(attack=jnp.maximum(action.attack, state.tick % 70 < 4))


def _inspect(world: jw.World, state: jw.State) -> tuple[jax.Array, ...]:
    """Returns whether the state is finite, where the moving entities are, and which actors are under the floor."""
    floats = [leaf for leaf in jax.tree.leaves(state) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    is_finite = jnp.all(jnp.stack([jnp.all(jnp.isfinite(leaf)) for leaf in floats]))
    entities = state.entities.head(world.kinds.pool_ends[Pool.PROJECTILES])
    floor = world.terrain.span_at(state.terrain, entities.cell)[0]
    is_sunk = entities.active & (entities.position[:, 2] < floor - 1)
    return is_finite, entities.position[:, :2], entities.active, is_sunk[: world.kinds.pool_ends[Pool.ACTORS]]


@jax.jit
def _soak_start(world: jw.World, key: jax.Array, level: Any, replaces_monster: jax.Array) -> jw.State:
    """Starts a player who cannot die and has random weapons, at the start or in the place of a random monster."""
    state = world.reset(key, level)
    entities = state.entities
    actors = world.kinds.pool_ends[Pool.ACTORS]
    slot = 1 + jnp.argmax(jax.random.uniform(key, (actors - 1,)) * entities.active[1:actors])
    slot = jnp.where(replaces_monster & entities.active[slot], slot, 0)
    x, y, _ = entities.position[slot]
    state = world.place(state, x=x, y=y, yaw=entities.yaw[slot])
    inventory: dict[str, Any] = {
        name: jax.random.bernoulli(jax.random.fold_in(key, index))
        for index, name in enumerate(entities.attributes)
        if name.startswith("has_")
    }
    inventory |= dict.fromkeys(("bullets", "shells", "rockets", "cells"), 300)
    entities = state.entities.with_slot(slot, active=slot == 0).with_slot(0, health=_HEALTH, **inventory)
    return state.replace(entities=entities)


def _visited_points(starts: jw.State, xy: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Returns the distinct points at which entities were sampled, without those at which the map placed them."""
    samples = slice(_SAMPLE_PERIOD - 1, None, _SAMPLE_PERIOD)
    points = np.unique(xy[samples][active[samples]], axis=0)
    start_points = np.ascontiguousarray(np.asarray(starts.entities.position[..., :2]).reshape(-1, 2))
    # As complex numbers, points can be compared whole.
    return points[~np.isin(points.view(np.complex64)[:, 0], start_points.view(np.complex64))]


def soak(seed: int) -> None:
    """Lets the bot play every map, and counts the faults."""
    config = CONFIG["soak"]
    total_faults: Counter[str] = Counter()
    for game, maps in GAMES.items():
        # The maps of a game share a compilation, but each is held to the slots that it would have alone.
        built = assemble(*open_with_options(game, {"map": maps}))
        world = built.world
        for level, name in enumerate(maps):
            keys = jax.random.split(jax.random.key(seed + level), config["worlds"])
            starts = jax.vmap(_soak_start, (None, 0, None, 0))(world, keys, level, jnp.arange(len(keys)) > 0)
            final, records = jw.rollout(
                world, starts, _noisy_bot, keys[0], steps=config["ticks"], auto_reset=False, record=_inspect
            )
            is_finite, xy, active, is_sunk = jax.device_get(records)

            peak_projectiles = active[..., world.kinds.slots(Pool.PROJECTILES).start :].sum(axis=-1).max()
            pool_ends = built.kind_table.pool_ends([built.levels[level]], {})
            capacity = pool_ends[Pool.PROJECTILES] - pool_ends[Pool.OBSTACLES]
            points = _visited_points(starts, xy, active)
            layout = built.levels[level].layout
            batches = np.array_split(points, len(points) // 256 + 1)
            faults = {
                "not finite": int(np.sum(~is_finite)),
                "overflow": max(int(peak_projectiles - capacity), 0),  # in a world of this map alone; any other raises
                "outside": sum(int(np.sum(~is_inside(layout, batch))) for batch in batches),
                "under the floor": int(is_sunk.any(axis=0).sum()),
            }
            total_faults.update(faults)
            triggered = int(np.sum(np.asarray(final.terrain.fired_at) > 0))
            extent = f"{len(points):,} places, {triggered} specials, {peak_projectiles} of {capacity} shots"
            print(f"{game}/{name}: {faults}; {extent}", flush=True)
    print(dict(total_faults))


def main(what: tyro.conf.Positional[Literal["coverage", "timings", "soak"]], seed: int = CONFIG["seed"]) -> None:
    """The defaults are those of experiments/levels.toml."""
    if what == "coverage":
        coverage()
    elif what == "timings":
        timings(seed)
    else:
        soak(seed)


if __name__ == "__main__":
    tyro.cli(main)
