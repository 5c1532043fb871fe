"""Whole levels: how much of Freedoom is simulated, how its specials are timed, and whether every map holds up."""

from collections import Counter
from typing import Literal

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
from jaxworld.worlds.doom.specials import numbering
from jaxworld.worlds.library import all_kinds
from jaxworld.worlds.options import open_with_options
from measures.containment import is_inside
from measures.sites import load_sites
from measures.specials import try_specials
from published import read_published

PUBLISHED = read_published("levels")
_FAMILIES = ("door", "lift", "teleport")
_REPEAT = 35  # ticks between looks at the state
_HEALTH = 1e6


def coverage() -> None:
    counts, notes = Counter[tuple[str, int]](), Counter[str]()
    for game, maps in GAMES.items():
        source, _ = open_with_options(game, {"map": maps})
        for level in read_levels(source, all_kinds(source))[0].values():
            counts.update({(what, at): pair[at] for what, pair in level.facts["coverage"].items() for at in range(2)})
            notes.update(f"{game}/{level.facts['map']}: {note}" for note in level.unsimulated)
    for what in ("lines", "sectors", "things"):
        print(f"{what}: {counts[what, 0]:,} of {counts[what, 1]:,} ({counts[what, 0] / counts[what, 1]:.2%})")
    print(*notes, sep="\n")


def timings(seed: int) -> None:
    config, random = PUBLISHED["timings"], np.random.default_rng(seed)
    family = {
        number: word
        for name, codes in numbering()["doom"]["lines"].items()
        for word in _FAMILIES
        for numbers in codes.values()
        for number in numbers * (word in name)
    }
    lags: dict[str, list[float]] = {word: [] for word in _FAMILIES}
    for name in config["maps"]:
        (site,) = load_sites(name.split("/")[0], name.split("/")[1:])
        words = np.array([family.get(number, "") for number in site.map.line_special.tolist()])
        lines = np.concatenate([random.permutation(np.flatnonzero(words == word))[: config["lines"]] for word in lags])
        for trial in try_specials(site, lines.tolist(), config["ticks"]):
            if trial.lag is not None:
                lags[family[site.map.line_special[trial.line]]].append(trial.lag)
            if (trial.lag or 0) > 2:
                print(f"{name}, line {trial.line}: here {trial.ours.moments()}, ViZDoom {trial.engine.moments()}")
    for word, found in lags.items():
        print(f"{word}: {len(found)} set off; ticks apart: {dict(sorted(Counter(found).items()))}")


def _play(world: jw.World, state: jw.State, key: jax.Array) -> jw.Action:
    """The bot, which fights and opens doors, with a finger on the trigger to wake the level."""
    action = Bot()(world, state, jnp.zeros(1, jnp.int32), key)
    return action.replace(attack=jnp.maximum(action.attack, state.tick % 70 < 4))


def _look(world: jw.World, state: jw.State) -> tuple[jax.Array, ...]:
    floats = [leaf for leaf in jax.tree.leaves(state) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    entities = state.entities.head(world.kinds.pool_ends[Pool.PROJECTILES])
    finite = jnp.all(jnp.stack([jnp.all(jnp.isfinite(leaf)) for leaf in floats]))
    sunk = entities.active & (entities.position[:, 2] < world.terrain.span_at(state.terrain, entities.cell)[0] - 1)
    return finite, entities.position[:, :2], entities.active, sunk[: world.kinds.pool_ends[Pool.ACTORS]]


@jax.jit
def _begin(world: jw.World, key: jax.Array, level: jax.Array, elsewhere: jax.Array) -> jw.State:
    """A player with every weapon who cannot die. `elsewhere`, it takes the place of a random monster."""
    state = world.reset(key, level)
    entities, actors = state.entities, world.kinds.pool_ends[Pool.ACTORS]
    slot = 1 + jnp.argmax(jax.random.uniform(key, (actors - 1,)) * entities.active[1:actors])
    slot = jnp.where(elsewhere & entities.active[slot], slot, 0)
    x, y, _ = entities.position[slot]
    state = world.place(state, x=x, y=y, yaw=entities.yaw[slot])
    gear = {
        name: jax.random.bernoulli(jax.random.fold_in(key, at))
        for at, name in enumerate(entities.attributes)
        if name.startswith("has_")
    }
    gear |= dict.fromkeys(("bullets", "shells", "rockets", "cells"), 300)
    return state.replace(entities=state.entities.with_slot(slot, active=slot == 0).with_slot(0, health=_HEALTH, **gear))


def soak(seed: int) -> None:
    config, faults = PUBLISHED["soak"], Counter[str]()
    for game, maps in GAMES.items():
        # The maps of a game share a compilation, but each is held to the slots that it would have alone.
        made = assemble(*open_with_options(game, {"map": maps}))
        world, alone = made.world, [made.cast.pool_ends([level], ()) for level in made.levels]
        for level, name in enumerate(maps):
            keys = jax.random.split(jax.random.key(seed + level), config["worlds"])
            states = jax.vmap(_begin, (None, 0, None, 0))(world, keys, level, jnp.arange(len(keys)) > 0)
            last, (finite, xy, active, sunk) = jw.rollout(
                world, states, _play, keys[0], steps=config["ticks"], auto_reset=False, record=_look
            )
            shots = np.asarray(active)[..., world.kinds.slots(Pool.PROJECTILES).start :].sum(axis=-1).max()
            room = alone[level][Pool.PROJECTILES] - alone[level][Pool.OBSTACLES]
            places = np.unique(
                np.asarray(xy[_REPEAT - 1 :: _REPEAT])[np.asarray(active[_REPEAT - 1 :: _REPEAT])], axis=0
            )
            start = np.asarray(states.entities.position[..., :2]).reshape(-1, 2)
            places = places[~np.isin(places.view(np.complex64)[:, 0], np.ascontiguousarray(start).view(np.complex64))]
            layout = made.levels[level].layout
            found = {
                "not finite": int(np.sum(~np.asarray(finite))),
                "overflow": max(int(shots - room), 0),  # in a world of this map alone; any other raises
                "outside": sum(
                    int(np.sum(~is_inside(layout, some))) for some in np.array_split(places, len(places) // 256 + 1)
                ),
                "under the floor": int(np.asarray(sunk).any(axis=0).sum()),
            }
            faults.update(found)
            fired = int(np.sum(np.asarray(last.terrain.fired_at) > 0))
            print(
                f"{game}/{name}: {found}; {len(places):,} places, {fired} specials, {shots} of {room} shots", flush=True
            )
    print(dict(faults))


def main(what: tyro.conf.Positional[Literal["coverage", "timings", "soak"]], seed: int = PUBLISHED["seed"]) -> None:
    """The defaults are those of experiments/levels.toml."""
    coverage() if what == "coverage" else {"timings": timings, "soak": soak}[what](seed)


if __name__ == "__main__":
    tyro.cli(main)
