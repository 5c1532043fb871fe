"""One monster of the engine, alone on a map with a player who stands still."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxworld.vizdoom.maps import START_TICK, Pose
from jaxworld.vizdoom.objects import engine_names
from jaxworld.vizdoom.process import running, vizdoom, wad_path
from jaxworld.vizdoom.static_maps import stilled_wad
from jaxworld.worlds.formats.wad.container import Wad

_PLAYER_RADIUS = 16


class Chaser:
    """One engine process. The player cannot be hurt, and is put back whenever a shot pushes it."""

    def __init__(self, game: Any) -> None:
        self._game = game

    def chase(
        self, kind: str, radius: float, monster: Pose, player: Pose, seed: int, repeat: int
    ) -> Iterator[Float[np.ndarray, "2"]]:
        """The monster's x and y after every `repeat` ticks, until it is gone."""
        game, names = self._game, {ours: theirs for theirs, ours in engine_names()["kinds"].items()}
        name, stand = names.get(kind, kind.replace("_", "")).casefold(), f"warp {round(player.x)} {round(player.y)}"
        game.set_seed(seed)
        game.new_episode()
        # The engine summons a fixed way ahead of the player, and turns the newcomer clockwise from the player's yaw.
        yaw, ahead = math.radians(game.get_game_variable(vizdoom().GameVariable.ANGLE)), 2 * radius + _PLAYER_RADIUS
        behind = f"warp {round(monster.x - ahead * math.cos(yaw))} {round(monster.y - ahead * math.sin(yaw))}"
        for command in ("god", behind, f"summon {name} {round(math.degrees(yaw - monster.yaw)) % 360}", stand):
            game.send_game_command(command)
        number = None
        while True:
            game.make_action([], repeat)
            if (state := game.get_state()) is None:
                return
            objects = state.objects
            number = next((one.id for one in objects if one.name.casefold() == name), -1) if number is None else number
            if (found := next((one for one in objects if one.id == number), None)) is None:
                return
            yield np.array([found.position_x, found.position_y])
            if math.dist(state.game_variables, player[:2]) > 1:
                game.send_game_command(stand)


@contextlib.contextmanager
def open_chaser(wad: str | Path, map: str) -> Iterator[Chaser]:
    """A map of a game's WAD, with no other monster, and with nothing that can be set off."""
    module, file = vizdoom(), Wad.open(wad_path(wad))
    game = module.DoomGame()
    game.set_doom_game_path(str(file.path))
    game.set_doom_map(map)
    game.set_episode_start_time(START_TICK)
    game.set_objects_info_enabled(True)
    game.set_available_game_variables([module.GameVariable.POSITION_X, module.GameVariable.POSITION_Y])
    game.add_game_args("-nomonsters +sv_cheats 1")
    with tempfile.TemporaryDirectory(prefix="jaxworld-engine-") as folder:
        (copy := Path(folder) / "still.wad").write_bytes(stilled_wad(file, map, np.zeros(0, bool)))
        game.set_doom_scenario_path(str(copy))
        with running(game, str(wad)):
            yield Chaser(game)
