"""Tests whether a lone monster finds its way to a player who stands still, in jaxworld and in ViZDoom."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxworld.core.action import Action
from jaxworld.core.frame import Semantic
from jaxworld.core.protocols import STOPS_MONSTERS
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError
from jaxworld.record.random_starts import player_fits
from jaxworld.stages.collision import has_line_of_sight
from jaxworld.vizdoom.env import START_TICK, Pose
from jaxworld.vizdoom.process import import_vizdoom, run_game, wad_path
from jaxworld.vizdoom.static_maps import strip_specials
from jaxworld.worlds.doom.actors.stock import class_table
from jaxworld.worlds.formats.wad.container import Wad

# This is PlayGen2's trial: the monster must come within 30 units in 200 steps of 3 ticks. Here the distance is that
# between the two bodies' edges.
_ARRIVAL_GAP = 30.0
_STEPS = 200
_REPEAT = 3

_START_DISTANCE = (128.0, 512.0)  # the range, in map units
_RAY_HEIGHT = 25.0  # map units above the feet, which clears every step
_ATTEMPTS_PER_TRIAL = 200
_PLAYER_RADIUS = 16


class Trial(NamedTuple):
    """One of a level's own monsters, at its own start, faces a player whom it can see."""

    level: Int[Array, "*n"]
    slot: Int[Array, "*n"]  # the monster's
    kind: Int[Array, "*n"]
    monster: Float[Array, "*n 3"]  # x, y and yaw
    player: Float[Array, "*n 2"]  # x and y


class Pursuit(NamedTuple):
    """The outcome of a trial in jaxworld."""

    arrives: Bool[Array, "*n"]
    crosses_wall: Bool[Array, "*n"]  # the monster's centre passes through a wall before it arrives
    path: Float[Array, "*n steps 2"]


class Chaser:
    """One ViZDoom process. The player cannot be hurt, and is put back whenever a shot pushes it."""

    def __init__(self, game: Any) -> None:
        self._game = game

    def chase(
        self, kind: str, radius: float, monster: Pose, player: Pose, seed: int
    ) -> Iterator[Float[np.ndarray, "2"]]:
        """Summons a monster, and yields its x and y after every step until it is gone."""
        game = self._game
        class_by_kind = {ours: theirs for theirs, ours in class_table()["kinds"].items()}
        class_name = class_by_kind[kind].casefold()
        place_player = f"warp {round(player.x)} {round(player.y)}"
        game.set_seed(seed)
        game.new_episode()
        game.send_game_command("god")
        self._summon(class_name, radius, monster)
        game.send_game_command(place_player)

        monster_id = None
        while True:
            game.make_action([], _REPEAT)
            state = game.get_state()
            if state is None:
                return
            things = state.objects
            if monster_id is None:
                monster_id = next((thing.id for thing in things if thing.name.casefold() == class_name), -1)
            thing = next((thing for thing in things if thing.id == monster_id), None)
            if thing is None:
                return
            yield np.array([thing.position_x, thing.position_y])
            if math.dist(state.game_variables, player[:2]) > 1:
                game.send_game_command(place_player)

    def _summon(self, class_name: str, radius: float, pose: Pose) -> None:
        """ViZDoom summons a fixed distance ahead of the player, at an angle clockwise from the player's yaw."""
        yaw = math.radians(self._game.get_game_variable(import_vizdoom().GameVariable.ANGLE))
        distance = 2 * radius + _PLAYER_RADIUS
        x = round(pose.x - distance * math.cos(yaw))
        y = round(pose.y - distance * math.sin(yaw))
        self._game.send_game_command(f"warp {x} {y}")
        self._game.send_game_command(f"summon {class_name} {round(math.degrees(yaw - pose.yaw)) % 360}")


@contextlib.contextmanager
def open_chaser(wad: str | Path, map_name: str) -> Iterator[Chaser]:
    """Starts ViZDoom on a map of an IWAD, with no monsters and no specials."""
    vzd = import_vizdoom()
    file = Wad.open(wad_path(wad))
    game = vzd.DoomGame()
    game.set_doom_game_path(str(file.path))
    game.set_doom_map(map_name)
    game.set_episode_start_time(START_TICK)
    game.set_objects_info_enabled(True)
    game.set_available_game_variables([vzd.GameVariable.POSITION_X, vzd.GameVariable.POSITION_Y])
    game.add_game_args("-nomonsters +sv_cheats 1")
    with tempfile.TemporaryDirectory(prefix="jaxworld-vizdoom-") as folder:
        static_wad = Path(folder) / "static.wad"
        static_wad.write_bytes(strip_specials(file, map_name, np.zeros(0, bool)))
        game.set_doom_scenario_path(str(static_wad))
        with run_game(game, str(wad)):
            yield Chaser(game)


def sample_trials(world: World, level: int, count: int, rng: np.random.Generator) -> list[Trial]:
    """Samples trials in which the player fits, and the monster can see it."""
    start = world.reset(jax.random.key(0), level)
    entities = jax.device_get(start.entities)
    monsters = np.flatnonzero(entities.active & (np.asarray(world.kinds.semantic)[entities.kind] == Semantic.MONSTER))
    slots = rng.choice(monsters, count * _ATTEMPTS_PER_TRIAL) if len(monsters) else ()
    trials = []
    for slot in slots:
        x, y, _ = entities.position[slot]
        yaw = rng.uniform(-np.pi, np.pi)
        monster = np.array([x, y, yaw], np.float32)
        player = np.round([x, y] + rng.uniform(*_START_DISTANCE) * np.array([np.cos(yaw), np.sin(yaw)]))
        trial = Trial(np.int32(level), np.int32(slot), entities.kind[slot], monster, player.astype(np.float32))
        if _is_valid(world, start, trial):
            trials.append(trial)
        if len(trials) == count:
            return trials
    raise JaxworldError(f"{world.name}, level {level}: too few of its monsters can see a place for a player")


def pursue_in_vizdoom(
    world: World, chaser: Chaser, trial: Trial, seed: int
) -> tuple[bool, Float[np.ndarray, "steps 2"]]:
    """Returns whether ViZDoom's monster arrives, and its path until then."""
    radii = np.asarray(world.kinds.radius)
    arrival_distance = radii[trial.kind] + radii[world.kinds.index("player")] + _ARRIVAL_GAP
    monster = Pose(*trial.monster.tolist())
    x, y = trial.player.tolist()
    player = Pose(x, y, yaw=0.0)
    positions = chaser.chase(world.kinds.names[trial.kind], float(radii[trial.kind]), monster, player, seed)
    path = []
    for position in itertools.islice(positions, _STEPS):
        path.append(position)
        if abs(position - trial.player).max() <= arrival_distance:
            return True, np.array(path)
    return False, np.array(path).reshape(-1, 2)


def pursue_in_jaxworld(world: World, trials: Sequence[Trial], key: PRNGKeyArray) -> Pursuit:
    """Plays the trials. The world should have only the stage that moves monsters, so that nothing pushes the player."""
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *trials)
    return jax.device_get(_pursue_batch(world, batch, jax.random.split(key, len(trials))))


def _set_up(world: World, state: State, trial: Trial) -> State:
    """Removes the other monsters, turns the trial's monster, and places the player."""
    entities = state.entities
    is_monster = world.kinds.semantic[entities.kind] == Semantic.MONSTER
    is_other = is_monster & (jnp.arange(len(entities.id)) != trial.slot)
    entities = entities.replace(active=entities.active & ~is_other).with_slot(trial.slot, yaw=trial.monster[2])
    return world.place(state.replace(entities=entities), x=trial.player[0], y=trial.player[1], yaw=0.0)


@jax.jit
def _is_valid(world: World, start: State, trial: Trial) -> Bool[Array, ""]:
    fits = player_fits(world, start, trial.player[None])[0]
    return fits & has_line_of_sight(world, _set_up(world, start, trial), trial.slot, jnp.int32(0), jnp.bool(True))


@jax.jit
def _pursue_batch(world: World, trials: Trial, keys: PRNGKeyArray) -> Pursuit:
    def pursue_one(inputs: tuple[Trial, PRNGKeyArray]) -> Pursuit:
        trial, key = inputs

        def tick(state: State, _: None) -> tuple[State, tuple[Array, Array]]:
            next_state = world.step(state, Action())
            old = state.entities.position[trial.slot]
            new = next_state.entities.position[trial.slot]
            origin = old.at[2].add(_RAY_HEIGHT)
            ray = (new - old).at[2].set(0)
            free = world.terrain.trace(state.terrain, state.entities.cell[trial.slot], origin, ray, STOPS_MONSTERS)
            return next_state, (new[:2], free < 1)

        state = _set_up(world, world.reset(key, trial.level), trial)
        _, (positions, crossings) = jax.lax.scan(tick, state, length=_STEPS * _REPEAT)
        path = positions[_REPEAT - 1 :: _REPEAT]
        has_crossed = jnp.cumsum(crossings)[_REPEAT - 1 :: _REPEAT] > 0
        arrival_distance = world.kinds.radius[trial.kind] + world.kinds.radius[state.entities.kind[0]] + _ARRIVAL_GAP
        is_near = jnp.max(abs(path - trial.player[None]), axis=1) <= arrival_distance
        last_step = jnp.where(is_near.any(), jnp.argmax(is_near), _STEPS - 1)
        return Pursuit(is_near.any(), has_crossed[last_step], path)

    return jax.lax.map(pursue_one, (trials, keys))
