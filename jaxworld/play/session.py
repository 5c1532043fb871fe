"""One game with its tabs, agents and background jobs. Only the game thread may touch a session."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from jaxworld.core.action import PLAIN_BUTTONS
from jaxworld.core.state import TICKS_PER_SECOND
from jaxworld.core.traced_errors import check_overflow
from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError
from jaxworld.play.agents import BUILT_IN_AGENTS, AgentController
from jaxworld.play.compiled_world import CompiledWorld
from jaxworld.play.controls import PlayerAction, no_op, stack_actions
from jaxworld.play.folder import CheckpointInfo, PlayFolder
from jaxworld.play.game import Game
from jaxworld.play.stage_choices import apply_choices, default_choices
from jaxworld.play.tabs import Tab, assign_players
from jaxworld.play.worker import Post, Worker
from jaxworld.play.world_versions import FileWatcher, WorldVersion
from jaxworld.record.config import parse_buttons

_AUTO_RESTART_TICKS = TICKS_PER_SECOND  # for which an ended episode is shown when only agents are being watched


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the command line fixes for a session."""

    name: str  # of the world, as the user gave it
    folder: PlayFolder
    load_renderer: Callable[[], Any]  # for the neural view
    channels: tuple[str, ...]  # of a recording
    seed: int = 0


@dataclasses.dataclass
class Compilation:
    """A view or an agent that is compiled on demand. Both fields are None while it compiles."""

    result: Any = None
    error: str | None = None


class Session:
    """Everything that the game thread owns. Slow work goes to two workers, whose results `post` brings back."""

    def __init__(self, version: WorldVersion, settings: Settings, post: Post) -> None:
        self.version = version
        self.settings = settings
        self.folder = settings.folder
        self.compile_worker = Worker(post)
        self.disk_worker = Worker(post)
        self.tabs: list[Tab] = []
        self.game: Game | None = None  # None until the first world has compiled
        self.paused = False
        self.waiting_for_input = True  # an episode does not start until a person presses a key
        self.added_players = 0  # by tabs that joined
        self.task_buttons_only = False  # whether people are limited to the buttons that agents have
        self.stage_choices = default_choices(version)
        self.agents: dict[int, str] = {}  # an agent's name, by the player that it controls
        self.checkpoints: dict[str, CheckpointInfo] = {}
        self.compilations: dict[Hashable, Compilation] = {}  # by a view's name, or by an agent's name and player
        self.is_changing_world = False  # whether another world, or other stages, are being compiled
        self.load_error: str | None = None  # why the world's file, as it is now, is not what runs
        self._watcher = FileWatcher(settings.name, version)
        self._ticks_since_ending = 0
        self.rescan_checkpoints()
        self._load_world("compiling the world", lambda: version, self._set_load_error)

    # Tabs

    def add_tab(self, tab: Tab) -> None:
        """Adds a tab, and gives it a player if one is free."""
        self.tabs.append(tab)
        assign_players(self.tabs, self.version.world.players)
        self.rescan_checkpoints()

    def remove_tab(self, tab: Tab) -> None:
        """Removes a tab. When the last has gone, the episode that is being recorded is written."""
        self.tabs.remove(tab)
        assign_players(self.tabs, self.version.world.players)
        if not self.tabs and self.game and self.game.recorder:
            self.game.recorder.end_episode()

    def notify(self, text: str) -> None:
        """Shows a notice in every tab."""
        for tab in self.tabs:
            tab.notify(text)

    def notify_error(self, text: str) -> None:
        """Shows an error in every tab."""
        for tab in self.tabs:
            tab.notify_error(text)

    # Stepping

    def tick(self) -> None:
        """Is called 35 times a second. It steps the game if that is running and a tab is open."""
        for player in list(self.agents):
            self.agent_controller(player)  # so that an agent compiles, or is refused, in a paused game too
        if self.game and self.tabs:
            human_tabs = [tab for tab in self.tabs if tab.player is not None and tab.player not in self.agents]
            if not human_tabs or any(tab.controls.is_active for tab in human_tabs):
                self.waiting_for_input = False
            if not self.paused and not self.waiting_for_input:
                self._step_or_restart(self.game)
        for tab in self.tabs:
            tab.controls.clear()

    def step(self, game: Game) -> None:
        """Simulates one tick with every player's action. It raises when the world first runs out of slots."""
        self._ticks_since_ending = 0
        self.waiting_for_input = False
        had_overflow = bool(game.current.state.overflow)
        game.step(stack_actions([self._next_action(game, player) for player in range(self.version.world.players)]))
        if game.current.state.overflow:
            self._interrupt_recording("the world has run out of room")
        if not had_overflow:
            check_overflow(self.version.world.label, game.current.state.overflow)

    @property
    def human_controls(self) -> tuple[tuple[str, ...], bool]:
        """The buttons that people have, and whether they have the mouse."""
        return parse_buttons(self.version.world, None) if self.task_buttons_only else (tuple(PLAIN_BUTTONS), True)

    def _step_or_restart(self, game: Game) -> None:
        if not game.current.ended:
            self.step(game)
        elif all(tab.viewed_player in self.agents for tab in self.tabs):
            self._ticks_since_ending += 1
            if self._ticks_since_ending > _AUTO_RESTART_TICKS:
                game.restart()

    def _next_action(self, game: Game, player: int) -> PlayerAction:
        if controller := self.agent_controller(player):
            return controller.next_action(game)
        for tab in self.tabs:
            if tab.player == player:
                return tab.controls.next_action(*self.human_controls)
        return no_op()

    def _interrupt_recording(self, cause: str) -> None:
        if self.game and self.game.recorder:
            self.notify_error(f"The recording {self.game.recorder.path.name} has stopped, since {cause}")
            self.game.stop_recording()

    # Agents, views and checkpoints

    @property
    def agent_names(self) -> list[str]:
        """The agents that the page offers."""
        return [*BUILT_IN_AGENTS, *(name for name, info in self.checkpoints.items() if info.type == "Agent")]

    def agent_controller(self, player: int) -> AgentController | None:
        """Returns a player's agent, or None if it has none or that is still compiling. One that fails is removed."""
        name = self.agents.get(player)
        if name is None:
            return None

        def build(compiled: CompiledWorld) -> AgentController:
            agent = BUILT_IN_AGENTS.get(name) or self._load_model(name)
            return AgentController(name, agent, compiled, player, self.settings.seed)

        compilation = self.compile_on_demand((name, player), f"compiling {name}", build)
        if compilation.error is not None:
            del self.agents[player]
            del self.compilations[name, player]
            self.notify_error(compilation.error)
        return compilation.result

    def compile_on_demand(self, key: Hashable, label: str, build: Callable[[CompiledWorld], Any]) -> Compilation:
        """Returns the compilation of `key`, and starts `build` in the background at the first call. It needs a game."""
        if key not in self.compilations:
            assert self.game is not None
            compiled = self.game.compiled
            compilation = Compilation()
            self.compilations[key] = compilation
            self.compile_worker.submit(
                label,
                lambda: build(compiled),
                on_success=lambda result: setattr(compilation, "result", result),
                on_error=lambda text: setattr(compilation, "error", text),
            )
        return self.compilations[key]

    def rescan_checkpoints(self) -> None:
        """Lists the folder's checkpoints again, after any pending write."""

        def on_listed(checkpoints: dict[str, CheckpointInfo]) -> None:
            self.checkpoints = checkpoints

        self.disk_worker.submit("", self.folder.list_checkpoints, on_listed, self.notify_error)

    def _load_model(self, name: str) -> Any:
        if name not in self.checkpoints:
            raise JaxworldFileNotFoundError(f"{name} is no longer in {self.folder.path}")
        return self.folder.load(self.checkpoints[name].path)

    # Changing the world

    def change_stages(self, game: Game, changes: dict[str, str]) -> None:
        """Compiles other stages in the background. The game then goes on from the same state."""
        version = self.version
        old_compiled = game.compiled
        choices = self.stage_choices | changes

        def compile_stages() -> CompiledWorld:
            return old_compiled.with_stages(apply_choices(version, choices, self._load_model))

        def on_compiled(compiled: CompiledWorld) -> None:
            self.stage_choices = choices
            self._interrupt_recording("the stages have changed")
            game.change_stages(compiled)

        self._submit_change("compiling the stages", compile_stages, on_compiled, self.notify_error)

    def change_player_count(self, change: int) -> None:
        """Makes the world again with `change` more players. The episode then restarts."""
        version = self.version
        players = version.world.players + change
        label = "adding a player" if change > 0 else "removing a player"
        self._load_world(label, lambda: version.reload(self.settings.name, players=players), self.notify_error, change)

    def reload_if_files_changed(self) -> None:
        """Makes the world again if one of its files has been saved."""
        if not self.is_changing_world and self._watcher.has_changed():
            version = self.version
            name = self.settings.name
            self._load_world(f"reloading {name}", lambda: version.reload(name), self._set_load_error)

    def _load_world(
        self, label: str, load: Callable[[], WorldVersion], on_error: Callable[[str], None], added_players: int = 0
    ) -> None:
        """Loads and compiles a version of the world in the background. Stages that the user has swapped stay so."""
        overrides = dict(self.stage_choices.items() - default_choices(self.version).items())

        def load_and_compile() -> tuple[WorldVersion, dict[str, str], CompiledWorld]:
            version = load()
            choices = default_choices(version)
            choices |= {stage: choice for stage, choice in overrides.items() if stage in version.rule_stages}
            return version, choices, CompiledWorld(apply_choices(version, choices, self._load_model))

        def on_compiled(result: tuple[WorldVersion, dict[str, str], CompiledWorld]) -> None:
            self.version, self.stage_choices, compiled = result
            self.added_players += added_players
            self._start_game(compiled)

        self._submit_change(label, load_and_compile, on_compiled, on_error)

    def _start_game(self, compiled: CompiledWorld) -> None:
        self.waiting_for_input = True
        self._interrupt_recording("the world has changed")
        if self.game:
            self.notify(f"The episode has begun again in the new {self.settings.name}")
            self.game = self.game.restart_in(compiled)
        else:
            self.game = Game(compiled, self.settings.seed)
        players = compiled.world.players
        self.agents = {player: name for player, name in self.agents.items() if player < players}
        self.load_error = None
        self.compilations = {}
        self._watcher.watch_new_files(self.version)
        assign_players(self.tabs, players)

    def _submit_change(
        self, label: str, work: Callable[[], Any], on_success: Callable[[Any], None], on_error: Callable[[str], None]
    ) -> None:
        """Allows only one change at a time, since each starts from the result of the last."""
        if self.is_changing_world:
            raise JaxworldError("another change is still being compiled. Try again when it is done.")

        def succeed(result: Any) -> None:
            self.is_changing_world = False
            on_success(result)

        def fail(text: str) -> None:
            self.is_changing_world = False
            on_error(text)

        self.is_changing_world = True
        self.compile_worker.submit(label, work, succeed, fail)

    def _set_load_error(self, text: str) -> None:
        self.load_error = text
        self._watcher.watch_new_files(self.version)
