"""Plays a draft briefly with random actions, and reports what is wrong with it. `sandbox` runs this in a subprocess."""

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
from jaxworld.worlds.build.rules import find_references
from jaxworld.worlds.library import resolve_kinds
from jaxworld.worlds.make import open_with_options

EPISODES = 4
MAX_TICKS = 140  # of each episode
ACTION_REPEAT = 4
TURNING_FRAMES = 24  # a preview begins with one full turn on the spot
_MAX_INSTANT_EPISODE = 4  # states; in an episode this short, the player has had no time to act

_Episode = list[State]


def serve() -> None:
    """The subprocess's main loop. Each line of stdin is one job, as JSON."""
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        # A job runs in a thread, so that this process ends with its parent even if the job hangs.
        threading.Thread(target=_run_job, kwargs=json.loads(line), daemon=True).start()
    os._exit(0)


def playtest(world_path: str, required_kinds: list[str], frames_path: str | None) -> dict[str, Any]:
    """Plays a world file, and returns its "problems" and the "statistics" of its episodes.

    Args:
        world_path: The world file.
        required_kinds: Kinds that must be able to appear, if the world has them.
        frames_path: A .npy file for the frames of a preview, or None for no preview.
    """
    assembly = assemble(*open_with_options(world_path, {}))
    world = assembly.world.replace(name="", origin="")
    has_custom_stages = bool(assembly.kind_table.source.spec.stages)  # which may need the renderer
    episodes = [_play_episode(world if has_custom_stages else strip_renderer(world), seed) for seed in range(EPISODES)]
    problems = [f"there is no texture or sprite called {name!r}" for name in assembly.missing_pictures]
    problems += _find_missing_kinds(assembly, required_kinds, episodes)
    problems += _find_broken_dynamics(episodes)
    if frames_path:
        np.save(frames_path, _render_preview(world, episodes[0]))
    initial_entities = episodes[0][0].entities
    statistics = {
        "episodes": EPISODES,
        "ticks": MAX_TICKS,
        "ended": sum(bool(states[-1].ended) for states in episodes),
        "mean_return": sum(float(state.reward[0]) for states in episodes for state in states[1:]) / EPISODES,
        "things": dict(Counter(world.kinds.names[kind] for kind in initial_entities.kind[initial_entities.active])),
    }
    return {"problems": problems, "statistics": statistics}


def strip_renderer(world: World) -> World:
    """Removes a world's renderer and names, so that drafts that differ only in looks and numbers compile once."""
    return world.replace(name="", origin="", renderer=None)


def _run_job(result_path: str, **arguments: Any) -> None:
    try:
        result = playtest(**arguments)
    except JaxworldError as error:
        result = {"error": str(error)}
    except Exception as error:  # whatever a draft provokes, the next draft may avoid
        result = {"error": f"the simulator failed on it with {type(error).__name__}: {error}"}
    write_bytes(Path(result_path), json.dumps(result).encode())


@jax.jit
def _random_action(world: World, key: PRNGKeyArray, step: int) -> Action:
    action = random_policy(world, None, jax.random.fold_in(key, step))  # type: ignore[arg-type]
    return action.for_players(world.players)


def _play_episode(world: World, seed: int) -> _Episode:
    """Steps tick by tick, since one small program compiles sooner than a batched loop."""
    key = jax.random.key(seed)
    state = world.reset(key)
    states = [state]
    for tick in range(MAX_TICKS):
        state = world.step(state, _random_action(world, key, tick // ACTION_REPEAT))
        states.append(state)
        if state.terminated or state.truncated:
            break
    return jax.device_get(states)


def _find_missing_kinds(assembly: Assembly, required_kinds: list[str], episodes: list[_Episode]) -> list[str]:
    """Reports each required kind that did not appear, and that nothing places, spawns, fires, drops or inherits."""
    source = assembly.kind_table.source
    kind_names = assembly.world.kinds.names
    used: set[str | None] = set()
    for states in episodes:
        for state in states:
            used.update(kind_names[kind] for kind in state.entities.kind[state.entities.active])
    used.update(thing.kind for level in assembly.levels for thing in level.things)
    used.update(find_references(source, resolve_kinds(source)).spawned)
    for definition in (*assembly.kind_table.kinds.values(), *assembly.kind_table.weapons.values()):
        for field in ("attack", "ranged", "burst"):
            if attack := getattr(definition, field, None):
                used.update((attack.projectile, attack.summons))
        used.update(getattr(definition, field, None) for field in ("drops", "rises_as"))
    used.update(kind.inherits for kind in source.spec.kinds.values())
    return [
        f'no {name} ever appears. Place some with "spawns": [{{"kind": "{name}", "count": 1}}], where there is room'
        for name in required_kinds
        if (name in source.spec.kinds or name in kind_names) and name not in used
    ]


def _find_broken_dynamics(episodes: list[_Episode]) -> list[str]:
    problems = []
    arrays = [
        array
        for states in episodes
        for state in states
        for array in (state.entities.position, state.entities.health, state.reward)
    ]
    if not all(np.isfinite(array).all() for array in arrays):
        problems.append("positions or rewards stop being finite numbers")
    if all(states[0].overflow for states in episodes):
        problems.append("some of the spawns find no room. Use fewer, or a larger level")
    if all(len(states) <= _MAX_INSTANT_EPISODE for states in episodes):
        problems.append("every episode ends at once, before the player can act")
    return problems


def _render_preview(world: World, states: _Episode) -> UInt8[np.ndarray, "time height width 3"]:
    """The player turns round once, and then plays. Each frame has the map beside the view."""

    def turn_right(state: State, angle: float) -> State:
        yaw = np.array(state.entities.yaw)
        yaw[0] -= angle
        return state.replace(entities=state.entities.replace(yaw=yaw))

    def render(state: State) -> np.ndarray:
        view = np.asarray(world.render(state).rgb).repeat(2, axis=0).repeat(2, axis=1)
        return np.concatenate([view, world.top_down(state, (len(view), len(view)))], axis=1)

    turning = [turn_right(states[0], angle) for angle in np.linspace(0, 2 * np.pi, TURNING_FRAMES, endpoint=False)]
    return np.stack([render(state) for state in (*turning, *states[::ACTION_REPEAT])])
