"""Each monster's speed, rate of attack and damage, here and in ViZDoom, against a player who stands in a bare room.

Both are read alike, from the monster's path and the player's health. Speed is the path's length over the time. An
attack is a tick in which the player is hurt, and damage is the mean loss in such a tick.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import jaxworld as jw
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.vizdoom.process import running, vizdoom
from jaxworld.worlds.library import all_kinds
from jaxworld.worlds.sources import open_source
from published import read_published

PUBLISHED = read_published("monsters")
_HEALTH = 60_000
_MEASURES = ("units a second", "attacks a second", "damage an attack")


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/monsters.toml."""

    monsters: tuple[str, ...] = tuple(PUBLISHED["monsters"])
    episodes: int = PUBLISHED["episodes"]
    seed: int = PUBLISHED["seed"]
    json: bool = False


def write_arena(path: Path, numbers: list[int]) -> None:
    """One map for each thing type."""
    side, lumps = PUBLISHED["room"] // 2, []
    flags = "".join(f"{flag}=true;" for flag in ("single", *(f"skill{skill}" for skill in range(1, 6))))
    for index, number in enumerate(numbers):
        text = 'namespace="zdoom";sector{heightceiling=256;texturefloor="FLAT1";textureceiling="FLAT1";}'
        for corner, (x, y) in enumerate([(-1, -1), (-1, 1), (1, 1), (1, -1)]):
            text += f'vertex{{x={x * side};y={y * side};}}sidedef{{sector=0;texturemiddle="BRICK7";}}'
            text += f"linedef{{v1={corner};v2={(corner + 1) % 4};sidefront={corner};blocking=true;}}"
        half = PUBLISHED["distance"] // 2
        text += f"thing{{x={-half};y=-40;type=1;{flags}}}thing{{x={half};y=40;angle=180;type={number};{flags}}}"
        lumps += [(f"MAP{index + 1:02}", b""), ("TEXTMAP", text.encode()), ("ENDMAP", b"")]
    starts = np.cumsum([12, *(len(data) for _, data in lumps)])
    directory = np.array(
        [(start, len(data), name) for start, (name, data) in zip(starts, lumps, strict=False)], "<i4,<i4,S8"
    )
    header = b"PWAD" + np.array([len(lumps), starts[-1]], "<i4").tobytes()
    path.write_bytes(header + b"".join(data for _, data in lumps) + directory.tobytes())


def totals(rows: np.ndarray) -> np.ndarray:
    """Each episode's seconds, path, attacks and damage, from each tick's place of the monster and health."""
    change = np.diff(rows, axis=1)
    path, loss = np.hypot(change[..., 0], change[..., 1]), np.maximum(-change[..., 2], 0)
    return np.stack([np.full(loss.shape, 1 / TICKS_A_SECOND), path, loss > 0, loss], axis=-1).sum(axis=1)


def figures(episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The three measures, and their standard errors by the bootstrap."""
    sums = episodes[np.random.default_rng(0).integers(len(episodes), size=(500, len(episodes)))].sum(axis=1)
    sums = np.concatenate([episodes.sum(axis=0)[None], sums])
    measures = sums[:, 1:] / np.maximum(sums[:, [0, 0, 2]], 1e-9)
    return measures[0], measures[1:].std(axis=0)


def in_engine(wad: Path, level: int, options: Options) -> np.ndarray:
    module = vizdoom()
    game = module.DoomGame()
    game.set_doom_scenario_path(str(wad))
    game.set_doom_map(f"MAP{level + 1:02}")
    game.set_available_game_variables([module.GameVariable.HEALTH])
    game.set_objects_info_enabled(True)
    game.add_game_args("+sv_cheats 1")
    game.set_seed(options.seed + level)
    rows = np.zeros((options.episodes, PUBLISHED["ticks"], 3))
    with running(game, str(wad)):
        for episode in rows:
            game.new_episode()
            game.send_game_command(f"give health {_HEALTH}")
            monster = max(game.get_state().objects, key=lambda one: one.position_x).id
            for tick in range(len(episode)):
                game.advance_action()
                state = game.get_state()
                place = [(one.position_x, one.position_y) for one in state.objects if one.id == monster]
                episode[tick] = *(place[0] if place else episode[tick - 1, :2]), state.game_variables[0]
    return totals(rows)


def _watch(world: jw.World, state: jw.State) -> jax.Array:
    return jnp.append(state.entities.position[1, :2], state.entities.health[0])


def here(world: jw.World, level: int, options: Options) -> np.ndarray:
    keys = jax.random.split(jax.random.key(options.seed + level), 4 * options.episodes)
    states = jax.vmap(lambda key: world.reset(key, level))(keys)
    states = states.replace(entities=states.entities.replace(health=states.entities.health.at[:, 0].set(_HEALTH)))
    _, rows = jw.rollout(
        world, states, jw.Action(forward=0.0), keys[0], steps=PUBLISHED["ticks"], auto_reset=False, record=_watch
    )
    return totals(np.asarray(rows, float).swapaxes(0, 1))


def main(options: Options) -> None:
    kinds, results = all_kinds(open_source("freedoom2/MAP01")), {}
    names = PUBLISHED["monsters"]
    if not options.json:
        print(
            "| monster |",
            " | ".join(f"{measure}: here | ViZDoom | ratio" for measure in _MEASURES),
            "|\n|",
            "--- |" * 10,
        )
    with tempfile.TemporaryDirectory() as folder:
        write_arena(wad := Path(folder) / "arena.wad", [kinds[name].number for name in names])
        world = jw.make(wad, map=[f"MAP{level + 1:02}" for level in range(len(names))])
        for name in options.monsters:
            level = names.index(name)
            (ours, our_error), (theirs, error) = (
                figures(here(world, level, options)),
                figures(in_engine(wad, level, options)),
            )
            ratio, spread = ours / theirs, ours / theirs * np.hypot(our_error / ours, error / theirs)
            results[name] = dict(zip(_MEASURES, np.column_stack([ours, theirs, ratio, spread]).tolist(), strict=True))
            if not options.json:
                cells = ("{:.3g} | {:.3g} | {:.2f} ± {:.2f}".format(*row) for row in results[name].values())
                print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main(tyro.cli(Options))
