"""Plays a ViZDoom task as its .cfg describes it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from jaxworld.config.files import SCENARIO_PREFIX
from jaxworld.core.kinds import Kinds
from jaxworld.errors import JaxworldFileNotFoundError, JaxworldValueError, join_names, match_name
from jaxworld.vizdoom import buffers
from jaxworld.vizdoom.map_settings import MapSettings
from jaxworld.vizdoom.process import RESOLUTION, import_vizdoom, run_game
from jaxworld.worlds.formats.cfg import read_raw_settings

# The settings of a .cfg that ViZDoom and jaxworld must read as the same number.
_NUMERIC_KEYS = (
    "living_reward",
    "death_penalty",
    "map_exit_reward",
    "kill_reward",
    "episode_timeout",
    "episode_start_time",
    "doom_skill",
)
_SYNTAX_ADVICE = "Write values plainly, with no quotes or commas, and with each comment on a line of its own."


class TaskSettings(NamedTuple):
    """What a caller needs to know of a .cfg before it starts ViZDoom."""

    path: Path
    buttons: tuple[str, ...]  # in lower case, as in `world.buttons`
    timeout: int  # ticks, or 0 for none
    resolution: tuple[int, int] = RESOLUTION
    greyscale: bool = False
    variables: tuple[str, ...] = ()  # the names of its game variables
    status_bar: bool = False  # whatever the .cfg says, since it must be as the world has it
    map_settings: MapSettings = MapSettings()


class SemanticView(NamedTuple):
    """What the scripted player looks at."""

    semantic: UInt8[np.ndarray, "height width"]  # `Semantic` classes; all terrain is WALL
    depth: Float[np.ndarray, "height width"]  # map units


class Task:
    """One ViZDoom process that plays a task."""

    def __init__(self, game: Any) -> None:
        self._game = game

    def screen(self) -> UInt8[np.ndarray, "height width 3"]:
        """Returns the current frame."""
        return buffers.read_rgb(self._game.get_state())

    def read_variables(self, variables: Sequence[Any]) -> list[float]:
        """Returns the present value of each `vizdoom.GameVariable`, also once the episode has ended."""
        return [self._game.get_game_variable(variable) for variable in variables]

    def semantic_view(self, kinds: Kinds | None = None) -> SemanticView:
        """Returns the current frame's segmentation and depth. The task must have been opened with `labels`."""
        state = self._game.get_state()
        return SemanticView(buffers.read_semantic(state, kinds), buffers.decode_depth(state.depth_buffer))

    def episode(
        self, policy: Callable[[], Shaped[np.ndarray, " buttons"]], *, seed: int, steps: int, repeat: int
    ) -> tuple[float, int]:
        """Plays one episode, and returns its return and its length in ticks.

        Args:
            policy: Returns the value of each button for the next step. It may call `screen` or `semantic_view`.
            seed: ViZDoom's seed.
            steps: The steps after which the episode is truncated.
            repeat: The ticks in a step.
        """
        game = self._game
        self._reset(seed)
        first_tick = game.get_episode_time()
        tick = first_tick
        for _ in range(steps):
            if game.is_episode_finished():
                break
            game.make_action(policy().tolist(), repeat)
            tick = max(tick + 1, game.get_episode_time())  # leaving the level resets ViZDoom's clock
        return game.get_total_reward(), tick - first_tick

    def record_frames(
        self, pressed: Float[np.ndarray, "steps buttons"], *, seed: int, repeat: int
    ) -> UInt8[np.ndarray, "steps+1 height width 3"]:
        """Plays these buttons, and returns the first frame and one after each step. Those after the end are black."""
        game = self._game
        self._reset(seed)
        frames = np.zeros((len(pressed) + 1, game.get_screen_height(), game.get_screen_width(), 3), np.uint8)
        for step in range(len(frames)):
            if game.is_episode_finished():
                break
            frames[step] = self.screen()
            if step < len(pressed):
                game.make_action(pressed[step].tolist(), repeat)
        return frames

    def _reset(self, seed: int) -> None:
        self._game.set_seed(seed)
        self._game.new_episode()


@contextlib.contextmanager
def open_task(settings: TaskSettings, *, labels: bool = False) -> Iterator[Task]:
    """Starts a ViZDoom process for a task. `labels` turns on the label and depth buffers."""
    game = load_config(settings.path)
    settings.map_settings.configure(game)
    if labels:
        game.set_render_crosshair(False)  # which would be drawn into the depth buffer
    game.set_depth_buffer_enabled(labels)
    game.set_labels_buffer_enabled(labels)
    game.clear_available_game_variables()
    game.set_automap_buffer_enabled(False)
    game.set_notifications_buffer_enabled(False)
    game.set_objects_info_enabled(False)
    game.set_sectors_info_enabled(False)
    game.set_render_hud(settings.status_bar)
    game.set_render_all_frames(False)
    with run_game(game, str(settings.path), settings.resolution, settings.greyscale):
        yield Task(game)


def read_settings(config: str | Path) -> TaskSettings:
    """Reads a .cfg, given its path or a name such as "vizdoom:basic.cfg"."""
    path = Path(config).expanduser()
    if str(config).casefold().startswith(SCENARIO_PREFIX):
        path = _find_scenario(str(config)[len(SCENARIO_PREFIX) :])
    game = load_config(path.resolve())
    buttons = tuple(button.name.lower() for button in game.get_available_buttons())
    if not buttons:
        raise JaxworldValueError(f"{path}: it lists no available_buttons, so there is nothing to play.")
    return TaskSettings(
        path=path.resolve(),
        buttons=buttons,
        timeout=game.get_episode_timeout(),
        resolution=(game.get_screen_height(), game.get_screen_width()),
        greyscale=game.get_screen_format() == import_vizdoom().ScreenFormat.GRAY8,
        variables=tuple(variable.name for variable in game.get_available_game_variables()),
    )


def load_config(path: Path) -> Any:
    """Returns a `vizdoom.DoomGame` that has loaded a .cfg, and has not been started."""
    if not path.is_file():
        raise JaxworldFileNotFoundError(
            f'{path}: no such file. Pass a .cfg, or a name such as "{SCENARIO_PREFIX}basic.cfg".'
        )
    if path.suffix.lower() != ".cfg":
        raise JaxworldValueError(
            f"{path}: ViZDoom needs a .cfg file, which names the WAD, the buttons and the rewards."
        )
    game = import_vizdoom().DoomGame()
    game.load_config(str(path))
    _check_parsed_alike(path, game)
    return game


def _find_scenario(name: str) -> Path:
    """Returns the path of a .cfg that ships with ViZDoom. The suffix may be left out."""
    folder = Path(import_vizdoom().scenarios_path)
    known = sorted(file.name for file in folder.glob("*.cfg"))
    return folder / match_name(name if "." in name else f"{name}.cfg", known, "ViZDoom scenario")


def _check_parsed_alike(path: Path, game: Any) -> None:
    """Raises if ViZDoom reads the .cfg differently from jaxworld.

    ViZDoom silently skips a value that it cannot parse, and would then play another task under this one's name.
    """
    texts = read_raw_settings(path)
    for key in _NUMERIC_KEYS:
        if key not in texts:
            continue
        try:
            expected = float(texts[key])
        except ValueError:  # jaxworld rejects that too, when it makes the world
            continue
        actual = getattr(game, f"get_{key}")()
        is_earliest_start = key == "episode_start_time" and actual == 1  # ViZDoom raises a start of 0 to 1
        if not math.isclose(actual, expected, rel_tol=1e-6) and not is_earliest_start:
            raise JaxworldValueError(f"{path}: ViZDoom reads {key} as {actual:g}, not {texts[key]}. {_SYNTAX_ADVICE}")

    listed = set(texts.get("available_buttons", "").upper().replace("_", "").replace(",", " ").split())
    parsed = {button.name.replace("_", "") for button in game.get_available_buttons()}
    if skipped := sorted(listed - parsed):
        raise JaxworldValueError(
            f"{path}: ViZDoom does not read {join_names(skipped)} among the buttons. {_SYNTAX_ADVICE}"
        )
