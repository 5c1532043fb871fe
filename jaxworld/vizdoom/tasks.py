"""A task in the engine, as its .cfg describes it."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped, UInt8

from jaxworld.config.files import SCENARIO_PREFIX
from jaxworld.core.action import BUTTONS, Action
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.process import RESOLUTION, running, vizdoom
from jaxworld.worlds.formats.cfg import listed_values

# The engine's button for each axis of the mouse, and its value for a radian.
_MOUSE = {"yaw": ("turn_left_right_delta", -math.degrees(1)), "pitch": ("look_up_down_delta", math.degrees(1))}
_AXES = ("forward", "strafe", "turn")
_NUMBERS = (
    *("living_reward", "death_penalty", "map_exit_reward", "kill_reward"),
    *("episode_timeout", "episode_start_time", "doom_skill"),
)
_PLAINLY = "Write values plainly, with no quotes or commas, and with each comment on a line of its own."


class Settings(NamedTuple):
    path: Path
    buttons: tuple[str, ...]  # in lower case, as in `world.buttons`
    timeout: int  # ticks; 0 for none
    resolution: tuple[int, int] = RESOLUTION
    greyscale: bool = False


class Sight(NamedTuple):
    semantic: UInt8[np.ndarray, "height width"]
    depth: Float[np.ndarray, "height width"]


def read_settings(config: str | Path) -> Settings:
    """Takes a path, or a name such as "vizdoom:basic.cfg"."""
    path = Path(config).expanduser()
    if str(config).casefold().startswith(SCENARIO_PREFIX):
        folder, name = Path(vizdoom().scenarios_path), str(config)[len(SCENARIO_PREFIX) :]
        shipped = sorted(file.name for file in folder.glob("*.cfg"))
        path = folder / match_name(name if "." in name else f"{name}.cfg", shipped, "ViZDoom scenario")
    game = load_config(path.resolve())
    buttons = tuple(button.name.lower() for button in game.get_available_buttons())
    if not buttons:
        raise JaxworldValueError(f"{path}: it lists no available_buttons, so there is nothing to play.")
    resolution = game.get_screen_height(), game.get_screen_width()
    greyscale = game.get_screen_format() == vizdoom().ScreenFormat.GRAY8
    return Settings(path.resolve(), buttons, game.get_episode_timeout(), resolution, greyscale)


def buttons_for(settings: Settings, action: Action) -> Float[np.ndarray, " buttons"]:
    """The inverse of `press`, for one player's action. What no button of the task can do is refused."""
    values = np.zeros(len(settings.buttons))
    for field, given in vars(action).items():
        amount = 0.0 if given is None else np.asarray(given, float).item()
        if not math.isfinite(amount):
            continue
        if field in _AXES:
            amount = min(max(amount, -1.0), 1.0)
        elif field not in _MOUSE and field != "weapon":
            amount = float(amount > 0.5)
        if not amount:
            continue
        key = next((name for name, does in BUTTONS.items() if does[0] == field and np.isclose(does[1], amount)), None)
        by_mouse = field in _MOUSE and key not in settings.buttons
        button, value = (_MOUSE[field][0], _MOUSE[field][1] * amount) if by_mouse else (key, 1.0)
        asked = f"{settings.path}: the agent chose Action({field}={amount:g})"
        if button is None:
            raise JaxworldValueError(f"{asked}, which no key can do: in ViZDoom a key is either held or not.")
        if button not in settings.buttons:
            raise JaxworldValueError(
                f"{asked}, which needs {button.upper()}. The available_buttons are {listing(settings.buttons).upper()}."
            )
        values[settings.buttons.index(button)] = value
    return values


class Task:
    """One engine process."""

    def __init__(self, game: Any) -> None:
        self._game = game

    def screen(self) -> UInt8[np.ndarray, "height width 3"]:
        return buffers.rgb_of(self._game.get_state())

    def sight(self) -> Sight:
        """Needs a task opened with `sees`."""
        state = self._game.get_state()
        return Sight(buffers.semantic_of(state), buffers.depth_of(state.depth_buffer))

    def episode(
        self, choose: Callable[[], Shaped[np.ndarray, " buttons"]], *, seed: int, steps: int, repeat: int
    ) -> tuple[float, int]:
        """The return and the length in ticks of one episode of at most `steps` steps."""
        game = self._start(seed)
        first = last = game.get_episode_time()
        for _ in range(steps):
            if game.is_episode_finished():
                break
            game.make_action(choose().tolist(), repeat)
            # Leaving the level resets the clock.
            last = max(last + 1, game.get_episode_time())
        return game.get_total_reward(), last - first

    def film(
        self, held: Bool[np.ndarray, "steps buttons"], *, seed: int, repeat: int
    ) -> UInt8[np.ndarray, "steps+1 height width 3"]:
        """The first frame and one after each step. The engine draws none once the episode ends; those are black."""
        game = self._start(seed)
        frames = np.zeros((len(held) + 1, game.get_screen_height(), game.get_screen_width(), 3), np.uint8)
        for step in range(len(frames)):
            if game.is_episode_finished():
                break
            frames[step] = self.screen()
            if step < len(held):
                game.make_action(held[step].tolist(), repeat)
        return frames

    def _start(self, seed: int) -> Any:
        self._game.set_seed(seed)
        self._game.new_episode()
        return self._game


@contextlib.contextmanager
def open_task(settings: Settings, *, sees: bool = False) -> Iterator[Task]:
    """Without the status bar, which we do not draw, whatever the file says. `sees` turns on depth and labels."""
    game = load_config(settings.path)
    game.set_depth_buffer_enabled(sees)
    game.set_labels_buffer_enabled(sees)
    game.clear_available_game_variables()
    for unused in ("automap_buffer", "notifications_buffer", "objects_info", "sectors_info"):
        getattr(game, f"set_{unused}_enabled")(False)
    game.set_render_hud(False)
    game.set_render_all_frames(False)
    with running(game, str(settings.path), settings.resolution, settings.greyscale):
        yield Task(game)


def load_config(path: Path) -> Any:
    if not path.is_file():
        raise JaxworldValueError(f'{path}: no such file. Pass a .cfg, or a name such as "{SCENARIO_PREFIX}basic.cfg".')
    if path.suffix.lower() != ".cfg":
        raise JaxworldValueError(
            f"{path}: ViZDoom needs a .cfg file, which names the WAD, the buttons and the rewards."
        )
    game = vizdoom().DoomGame()
    game.load_config(str(path))
    _check_read_alike(path, game)
    return game


def _check_read_alike(path: Path, game: Any) -> None:
    """ViZDoom passes over a value that it cannot parse, and would then play another task under this one's name."""
    written = listed_values(path)
    for key in [key for key in _NUMBERS if key in written]:
        read = getattr(game, f"get_{key}")()
        try:
            number = float(written[key])
        except ValueError:  # then jaxworld refuses it too
            continue
        if not math.isclose(read, number, rel_tol=1e-6) and (key, read) != ("episode_start_time", 1):
            raise JaxworldValueError(f"{path}: ViZDoom reads {key} as {read:g}, not {written[key]}. {_PLAINLY}")
    buttons = set(written.get("available_buttons", "").upper().replace("_", "").replace(",", " ").split())
    if lost := buttons - {button.name.replace("_", "") for button in game.get_available_buttons()}:
        raise JaxworldValueError(f"{path}: ViZDoom does not read {listing(sorted(lost))} among the buttons. {_PLAINLY}")
