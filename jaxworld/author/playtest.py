"""Plays a draft for a moment and says what is wrong with it. `sandbox.py` runs this in a process of its own."""

import json
import os
import sys
import threading
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, UInt8

from jaxworld.core.action import Action
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.rollouts.policies import random_policy
from jaxworld.storage.atomic import write_bytes
from jaxworld.worlds.build.assemble import Assembly, assemble
from jaxworld.worlds.build.rules import mentions
from jaxworld.worlds.library import all_kinds
from jaxworld.worlds.options import open_with_options

EPISODES, TICKS, REPEAT = 4, 140, 4
TURNING_FRAMES = 24  # with which a preview begins
_SHORTEST_GAME = 4  # ticks


def try_world(path: str, kinds: list[str], frames: str | None) -> dict[str, Any]:
    """`kinds` must appear, if the world has them. A preview's frames go to the file `frames`."""
    made = assemble(*open_with_options(path, {}))
    world = made.world.replace(name="", origin="")
    episodes = [_play(world if made.cast.source.spec.stages else unseen(world), seed) for seed in range(EPISODES)]
    problems = [f"there is no texture or sprite called {name!r}" for name in made.missing_pictures]
    problems += _absences(made, kinds, episodes) + _faults(episodes)
    if frames:
        np.save(frames, _film(world, episodes[0]))
    first = episodes[0][0].entities
    played = {
        "episodes": EPISODES,
        "ticks": TICKS,
        "ended": sum(bool(states[-1].ended) for states in episodes),
        "mean_return": sum(float(state.reward[0]) for states in episodes for state in states[1:]) / EPISODES,
        "things": dict(Counter(world.kinds.names[kind] for kind in first.kind[first.active])),
    }
    return {"problems": problems, "played": played}


def unseen(world: World) -> World:
    """Without its name and pictures, so that drafts which differ only in those and in numbers share one program."""
    return world.replace(name="", origin="", renderer=None)


@jax.jit
def _random_action(world: World, key: PRNGKeyArray, step: int) -> Action:
    return random_policy(world, None, jax.random.fold_in(key, step)).for_players(world.players)  # type: ignore[arg-type]


def _play(world: World, seed: int) -> list[State]:
    """Tick by tick, since one small program compiles sooner than a batched loop."""
    key = jax.random.key(seed)
    states = [state := world.reset(key)]
    for tick in range(TICKS):
        states.append(state := world.step(state, _random_action(world, key, tick // REPEAT)))
        if state.terminated or state.truncated:
            break
    return jax.device_get(states)


def _absences(made: Assembly, kinds: list[str], episodes: list[list[State]]) -> list[str]:
    source, names = made.cast.source, made.world.kinds.names
    known = all_kinds(source)
    present = {
        names[kind] for states in episodes for state in states for kind in state.entities.kind[state.entities.active]
    }
    present |= {thing.kind for level in made.levels for thing in level.things} | mentions(source, known).spawned
    for entry in (*made.cast.kinds.values(), *made.cast.weapons.values()):
        attacks = [getattr(entry, field, None) for field in ("attack", "ranged", "burst")]
        present |= {name for attack in attacks if attack for name in (attack.projectile, attack.summons) if name}
        present |= {getattr(entry, field, None) or "" for field in ("drops", "rises_as")}
    present |= {kind.inherits or "" for kind in source.spec.kinds.values()}
    return [
        f'no {name} ever appears. Place some with "spawns": [{{"kind": "{name}", "count": 1}}], where there is room'
        for name in kinds
        if (name in source.spec.kinds or name in names) and name not in present
    ]


def _faults(episodes: list[list[State]]) -> list[str]:
    numbers = [[(one.entities.position, one.entities.health, one.reward) for one in states] for states in episodes]
    faults = {
        "positions or rewards stop being finite numbers": not all(
            np.isfinite(x).all() for x in jax.tree.leaves(numbers)
        ),
        "some of the spawns find no room. Use fewer, or a larger level": all(one[0].overflow for one in episodes),
        "every episode ends at once, before the player can act": all(len(one) <= _SHORTEST_GAME for one in episodes),
    }
    return [fault for fault, found in faults.items() if found]


def _film(world: World, states: list[State]) -> UInt8[np.ndarray, "time height width 3"]:
    """The player looks round, and then plays. The map is beside the view."""

    def turned(state: State, angle: float) -> State:
        yaw = np.array(state.entities.yaw)
        yaw[0] -= angle
        return state.replace(entities=state.entities.replace(yaw=yaw))

    def frame(state: State) -> np.ndarray:
        view = np.asarray(world.render(state).rgb).repeat(2, axis=0).repeat(2, axis=1)
        return np.concatenate([view, world.top_down(state, (len(view), len(view)))], axis=1)

    turn = [turned(states[0], angle) for angle in np.linspace(0, 2 * np.pi, TURNING_FRAMES, endpoint=False)]
    return np.stack([frame(state) for state in (*turn, *states[::REPEAT])])


def _answer(report: str, **job: Any) -> None:
    try:
        found = try_world(**job)
    except JaxworldError as error:
        found = {"refusal": str(error)}
    except Exception as error:  # whatever a draft provokes, the next draft may avoid
        found = {"refusal": f"the simulator failed on it with {type(error).__name__}: {error}"}
    write_bytes(Path(report), json.dumps(found).encode())


def serve() -> None:
    """A job on each line of stdin. Jobs run in a thread, so that this ends with its parent even if one hangs."""
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        threading.Thread(target=_answer, kwargs=json.loads(line), daemon=True).start()
    os._exit(0)
