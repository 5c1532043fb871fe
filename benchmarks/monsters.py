"""Compares each monster's speed, rate of attack and damage with ViZDoom's, against a player who stands in a bare room.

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
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.vizdoom.process import import_vizdoom, run_game
from jaxworld.worlds.formats.wad.container import pack_wad
from jaxworld.worlds.library import resolve_kinds
from jaxworld.worlds.sources import open_source
from published import read_experiment

CONFIG = read_experiment("monsters")
_HEALTH = 60_000
_METRICS = ("units a second", "attacks a second", "damage an attack")
_BOOTSTRAP_SAMPLES = 500


@dataclass(frozen=True)
class Options:
    """The defaults are those of experiments/monsters.toml."""

    monsters: tuple[str, ...] = tuple(CONFIG["monsters"])
    episodes: int = CONFIG["episodes"]
    seed: int = CONFIG["seed"]
    json: bool = False


def _map_name(level: int) -> str:
    return f"MAP{level + 1:02}"


def write_arena(path: Path, thing_types: list[int]) -> None:
    """Writes a WAD with a square room for each type of monster, in UDMF."""
    half_side = CONFIG["room"] // 2
    room = 'namespace="zdoom";sector{heightceiling=256;texturefloor="FLAT1";textureceiling="FLAT1";}'
    for corner, (x, y) in enumerate([(-1, -1), (-1, 1), (1, 1), (1, -1)]):
        room += f'vertex{{x={x * half_side};y={y * half_side};}}sidedef{{sector=0;texturemiddle="BRICK7";}}'
        room += f"linedef{{v1={corner};v2={(corner + 1) % 4};sidefront={corner};blocking=true;}}"
    half_distance = CONFIG["distance"] // 2
    flags = "single=true;" + "".join(f"skill{skill}=true;" for skill in range(1, 6))
    player = f"thing{{x={-half_distance};y=-40;type=1;{flags}}}"
    lumps = []
    for level, thing_type in enumerate(thing_types):
        monster = f"thing{{x={half_distance};y=40;angle=180;type={thing_type};{flags}}}"
        lumps += [(_map_name(level), b""), ("TEXTMAP", (room + player + monster).encode()), ("ENDMAP", b"")]
    path.write_bytes(pack_wad(lumps))


def episode_totals(traces: np.ndarray) -> np.ndarray:
    """Returns each episode's seconds, path length, attacks and damage.

    `traces` is `[episodes, ticks, 3]`: the monster's x and y, and the player's health.
    """
    change = np.diff(traces, axis=1)
    distance = np.hypot(change[..., 0], change[..., 1])
    damage = np.maximum(-change[..., 2], 0)
    return np.stack([np.full(damage.shape, 1 / TICKS_PER_SECOND), distance, damage > 0, damage], axis=-1).sum(axis=1)


def estimate_metrics(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values of _METRICS, and their standard errors by the bootstrap over episodes."""

    def ratios(sums: np.ndarray) -> np.ndarray:
        return sums[..., 1:] / np.maximum(sums[..., [0, 0, 2]], 1e-9)  # over seconds, seconds and attacks

    resamples = np.random.default_rng(0).integers(len(totals), size=(_BOOTSTRAP_SAMPLES, len(totals)))
    return ratios(totals.sum(axis=0)), ratios(totals[resamples].sum(axis=1)).std(axis=0)


def measure_vizdoom(wad: Path, level: int, options: Options) -> np.ndarray:
    """Returns the totals of ViZDoom's episodes on one map."""
    vzd = import_vizdoom()
    game = vzd.DoomGame()
    game.set_doom_scenario_path(str(wad))
    game.set_doom_map(_map_name(level))
    game.set_available_game_variables([vzd.GameVariable.HEALTH])
    game.set_objects_info_enabled(True)
    game.add_game_args("+sv_cheats 1")
    game.set_seed(options.seed + level)
    traces = np.zeros((options.episodes, CONFIG["ticks"], 3))
    with run_game(game, str(wad)):
        for trace in traces:
            game.new_episode()
            game.send_game_command(f"give health {_HEALTH}")
            monster_id = max(game.get_state().objects, key=lambda thing: thing.position_x).id
            for tick in range(len(trace)):
                game.advance_action()
                state = game.get_state()
                monster = next((thing for thing in state.objects if thing.id == monster_id), None)
                trace[tick, :2] = trace[tick - 1, :2] if monster is None else (monster.position_x, monster.position_y)
                trace[tick, 2] = state.game_variables[0]
    return episode_totals(traces)


def _trace_row(world: jw.World, state: jw.State) -> jax.Array:
    return jnp.append(state.entities.position[1, :2], state.entities.health[0])


def measure_jaxworld(world: jw.World, level: int, options: Options) -> np.ndarray:
    """Returns the totals of four times as many episodes in jaxworld, where they are cheap."""
    keys = jax.random.split(jax.random.key(options.seed + level), 4 * options.episodes)
    states = jax.vmap(lambda key: world.reset(key, level))(keys)
    states = states.replace(entities=states.entities.replace(health=states.entities.health.at[:, 0].set(_HEALTH)))
    _, traces = jw.rollout(
        world, states, jw.Action(forward=0.0), keys[0], steps=CONFIG["ticks"], auto_reset=False, record=_trace_row
    )
    return episode_totals(np.asarray(traces, float).swapaxes(0, 1))


def main(options: Options) -> None:
    """Prints a row for each monster."""
    kinds = resolve_kinds(open_source("freedoom2/MAP01"))
    names = CONFIG["monsters"]
    if not options.json:
        headings = " | ".join(f"{metric}: here | ViZDoom | ratio" for metric in _METRICS)
        print("| monster |", headings, "|\n|", "--- |" * 10)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        wad = Path(folder) / "arena.wad"
        write_arena(wad, [kinds[name].number for name in names])
        world = jw.make(wad, map=[_map_name(level) for level in range(len(names))])
        for name in options.monsters:
            level = names.index(name)
            ours, our_error = estimate_metrics(measure_jaxworld(world, level, options))
            reference, reference_error = estimate_metrics(measure_vizdoom(wad, level, options))
            ratio = ours / reference
            ratio_error = ratio * np.hypot(our_error / ours, reference_error / reference)
            rows = np.column_stack([ours, reference, ratio, ratio_error]).tolist()
            results[name] = dict(zip(_METRICS, rows, strict=True))
            if not options.json:
                cells = ("{:.3g} | {:.3g} | {:.2f} ± {:.2f}".format(*row) for row in rows)
                print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main(tyro.cli(Options))
