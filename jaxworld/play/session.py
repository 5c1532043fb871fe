"""One game and its tabs. All of it belongs to the game's thread; slow work goes to two others and comes back."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxworld.core.action import BUTTONS
from jaxworld.core.state import TICKS_A_SECOND
from jaxworld.core.traced_errors import require_room
from jaxworld.errors import JaxworldValueError
from jaxworld.play.agents import BUILT_IN, Pilot
from jaxworld.play.controls import Controls, Deed, action_of
from jaxworld.play.folder import Checkpoint, Folder
from jaxworld.play.game import Game
from jaxworld.play.programs import Programs
from jaxworld.play.stage_choices import as_made, switched
from jaxworld.play.tabs import Tab, seat
from jaxworld.play.worker import Post, Worker
from jaxworld.play.world_versions import Edition, Watch
from jaxworld.record.config import choose_buttons

_AGENTS_REST = TICKS_A_SECOND  # ticks for which an ended episode shows before agents start the next


@dataclasses.dataclass(frozen=True)
class Settings:
    name: str  # of the world, as it was given
    folder: Folder
    open_renderer: Callable[[], Any]
    channels: tuple[str, ...]  # of a recording
    seed: int = 0


class Session:
    def __init__(self, edition: Edition, settings: Settings, post: Post) -> None:
        self.edition, self.settings, self.folder = edition, settings, settings.folder
        self.compiler, self.disk = Worker(post), Worker(post)
        self.tabs: list[Tab] = []
        self.game: Game | None = None  # until the first world has compiled
        self.paused = False
        self.waiting = True  # for a person's first key of the episode
        self.joined = 0  # players that tabs have added
        self.task_buttons = False  # whether people have only the buttons that agents have
        self.choices = as_made(edition)
        self.agents: dict[int, str] = {}  # by player
        self.checkpoints: dict[str, Checkpoint] = {}
        self.changing = False  # whether another world, or other stages, are being compiled
        self.problem: str | None = None  # why the world's file, as it is now, is not the one that runs
        self.tools: dict[Any, Any] = {}  # compiled on demand: each is None until it is made, or the reason it cannot be
        self._watch, self._rested = Watch(settings.name, edition), 0
        self.survey()
        self._open("compiling the world", lambda: edition, self._set_problem)

    def notify(self, text: str, bad: bool = False) -> None:
        for tab in self.tabs:
            tab.notify(text, bad)

    def complain(self, text: str) -> None:
        self.notify(text, bad=True)

    def enter(self, tab: Tab) -> None:
        self.tabs.append(tab)
        seat(self.tabs, self.edition.world.players)
        self.survey()

    def leave(self, tab: Tab) -> None:
        self.tabs.remove(tab)
        seat(self.tabs, self.edition.world.players)
        if not self.tabs and self.game and self.game.tape:
            self.game.tape.cut()

    def survey(self) -> None:
        self.disk.submit("", self.folder.checkpoints, lambda found: setattr(self, "checkpoints", found), self.complain)

    def tool(self, key: Any, label: str, make: Callable[[Programs], Any]) -> Any:
        """What `make` returns; None until it has, or the text of its error."""
        if key not in self.tools and self.game:
            self.tools[key], keep = None, functools.partial(self.tools.__setitem__, key)
            self.compiler.submit(label, functools.partial(make, self.game.programs), keep, keep)
        return self.tools.get(key)

    def pass_tick(self) -> None:
        """A 35th of a second has gone by."""
        for player in list(self.agents):
            self.pilot(player)  # so that it compiles, or is refused, in a paused game too
        people = [tab for tab in self.tabs if tab.player is not None and tab.player not in self.agents]
        if self.game and self.tabs and (not people or any(tab.controls.is_active for tab in people)):
            self.waiting = False
        if self.game and self.tabs and not self.paused and not self.waiting:
            if not self.game.now.ended:
                self.step(self.game)
            elif all(tab.eye in self.agents for tab in self.tabs):
                self._rested += 1
                if self._rested > _AGENTS_REST:
                    self.game.restart()
        for tab in self.tabs:
            tab.controls.forget()

    def step(self, game: Game) -> None:
        self._rested, self.waiting = 0, False
        had_room = not game.now.state.overflow
        game.advance(action_of([self._deed(game, player) for player in range(self.edition.world.players)]))
        if game.now.state.overflow:
            self._stop_recording("the world has run out of room")
        if had_room:
            require_room(self.edition.world.name, game.now.state.overflow)

    def _deed(self, game: Game, player: int) -> Deed:
        if pilot := self.pilot(player):
            return pilot.take(game)
        controls = next((tab.controls for tab in self.tabs if tab.player == player), None) or Controls()
        return controls.take(*self.buttons)

    @property
    def buttons(self) -> tuple[tuple[str, ...], bool]:
        """Those that people have, and whether they have the mouse."""
        return choose_buttons(self.edition.world, None) if self.task_buttons else (tuple(BUTTONS), True)

    def pilot(self, player: int) -> Pilot | None:
        if (name := self.agents.get(player)) is None:
            return None

        def make(programs: Programs) -> Pilot:
            return Pilot(name, BUILT_IN.get(name) or self._open_model(name), programs, player, self.settings.seed)

        if isinstance(pilot := self.tool((name, player), f"compiling {name}", make), str):
            del self.agents[player], self.tools[name, player]
            self.complain(pilot)
            return None
        return pilot

    def restage(self, game: Game, choices: dict[str, str]) -> None:
        edition, programs, choices = self.edition, game.programs, self.choices | choices

        def done(programs: Programs) -> None:
            self.choices = choices
            self._stop_recording("the stages have changed")
            game.restage(programs)

        def work() -> Programs:
            return programs.restaged(switched(edition, choices, self._open_model))

        self._change("compiling the stages", work, done, self.complain)

    def change_players(self, change: int) -> None:
        edition, name, players = self.edition, self.settings.name, self.edition.world.players + change
        label = "adding a player" if change > 0 else "removing a player"
        self._open(label, lambda: edition.reopened(name, players=players), self.complain, change)

    def _stop_recording(self, cause: str) -> None:
        if self.game and self.game.tape:
            self.complain(f"The recording {self.game.tape.path.name} has stopped, since {cause}")
            self.game.stop_tape()

    def look_at_files(self) -> None:
        if not self.changing and self._watch.has_changed():
            edition, name = self.edition, self.settings.name
            self._open(f"reloading {name}", lambda: edition.reopened(name), self._set_problem)

    def _open(
        self, label: str, open_edition: Callable[[], Edition], failed: Callable[[str], None], joins: int = 0
    ) -> None:
        """Stages that were switched stay so."""
        changed = dict(self.choices.items() - as_made(self.edition).items())

        def work() -> tuple[Edition, dict[str, str], Programs]:
            edition = open_edition()
            choices = {
                stage: changed.get(stage, choice) if stage in edition.rules else choice
                for stage, choice in as_made(edition).items()
            }
            return edition, choices, Programs(switched(edition, choices, self._open_model))

        def done(made: tuple[Edition, dict[str, str], Programs]) -> None:
            self.edition, self.choices, programs = made
            self.joined, self.waiting = self.joined + joins, True
            self._stop_recording("the world has changed")
            if self.game:
                self.notify(f"The episode has begun again in the new {self.settings.name}")
            self.game = self.game.sequel(programs) if self.game else Game(programs, self.settings.seed)
            self.agents = {player: name for player, name in self.agents.items() if player < programs.world.players}
            self.problem, self.tools = None, {}
            self._watch.follow(self.edition)
            seat(self.tabs, programs.world.players)

        self._change(label, work, done, failed)

    def _change(self, label: str, work: Callable[[], Any], *outcomes: Callable[[Any], None]) -> None:
        """One at a time, since each starts from the last one's result."""
        if self.changing:
            raise JaxworldValueError("another change is still being compiled. Try again when it is done.")

        def end(callback: Callable[[Any], None], outcome: Any) -> None:
            self.changing = False
            callback(outcome)

        self.changing = True
        self.compiler.submit(label, work, *(functools.partial(end, callback) for callback in outcomes))

    def _set_problem(self, text: str) -> None:
        self.problem = text
        self._watch.follow(self.edition)

    def _open_model(self, name: str) -> Any:
        if name not in self.checkpoints:
            raise JaxworldValueError(f"{name} is no longer in {self.folder.path}")
        return self.folder.load(self.checkpoints[name].path)
