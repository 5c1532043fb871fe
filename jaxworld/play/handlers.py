"""Acts on the messages that a tab sends. All of it runs on the game thread."""

from collections.abc import Callable
from pathlib import Path

from jaxworld.core.checks import check_index
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.play.folder import RECORDINGS, SAVES
from jaxworld.play.game import Game
from jaxworld.play.inspector import edit_field
from jaxworld.play.messages import (
    Command,
    EditField,
    FileCommand,
    Input,
    Inspect,
    Message,
    Seek,
    SetAgent,
    SetStages,
    SetView,
    Toggle,
)
from jaxworld.play.recorder import PlayRecorder
from jaxworld.play.session import Session
from jaxworld.play.stage_choices import check_choices
from jaxworld.play.tabs import Tab
from jaxworld.record.config import MOUSE
from jaxworld.storage.checkpoints.checkpoint import save

MAX_PENDING_DISK_JOBS = 32


def handle_message(session: Session, tab: Tab, message: Message) -> None:
    """Acts on one message, or raises a `JaxworldError` that says why it is refused."""
    match message:
        case Input():
            tab.controls.update(message)
        case Command(type="drawn"):
            tab.acknowledge_frame()
        case SetView(view=view):
            tab.view = view
            if view in session.compilations and session.compilations[view].error is not None:
                del session.compilations[view]  # choosing a view that failed tries it again
        case Inspect(slot=slot):
            tab.inspected_slot = slot
        case Toggle(type="pause", on=on):
            session.paused = on
            if not on:
                session.waiting_for_input = False
        case _ if session.game is None:
            raise JaxworldValueError("the world is not running yet")
        case _:
            _handle_game_message(session, session.game, tab, message)


def _handle_game_message(session: Session, game: Game, tab: Tab, message: Message) -> None:
    """Acts on a message that needs a running game."""
    if not session.disk_worker.pending_labels:
        session.folder.clear_reservations()
    match message:
        case Command(type="step"):
            session.paused = True
            if not game.current.ended:
                session.step(game)
        case Seek(ticks=ticks):
            session.paused = True
            game.seek(ticks)
        case Command(type="restart"):
            game.restart()
            session.waiting_for_input = True
        case Command(type="join") if tab.player is None:
            if not session.version.can_add_player:
                raise JaxworldValueError(f"{session.settings.name} has no start for another player")
            session.change_player_count(+1)
        case Command(type="leave") if session.added_players:
            session.change_player_count(-1)
        case EditField(slot=slot, field=field, value=value):
            game.set_state(edit_field(game.compiled, game.current.state, slot, field, value))
        case SetStages(choices=choices):
            session.change_stages(game, check_choices(session.version, session.checkpoints, choices))
        case Toggle(type="task_buttons", on=on):
            _check_not_recording(game, "the buttons")
            session.task_buttons_only = on
        case SetAgent(player=player, agent=agent):
            _check_not_recording(game, "who plays")
            _set_agent(session, player, agent)
        case FileCommand() if len(session.disk_worker.pending_labels) >= MAX_PENDING_DISK_JOBS:
            raise JaxworldError("the disk has not caught up yet. Try again in a moment.")
        case FileCommand(type="save", name=name, overwrite=overwrite):
            _save(session, tab, game, name, overwrite)
        case FileCommand(type="load", name=name):
            _load(session, tab, session.folder.path_for(SAVES, name))
        case FileCommand(type="record", name=name) if game.recorder is None:
            _start_recording(session, game, session.folder.reserve(RECORDINGS, name, "play"))
        case Command(type="stop"):
            if game.recorder and not game.recorder.ticks:
                tab.notify("Nothing was played, so nothing was recorded")
            game.stop_recording()


def _check_not_recording(game: Game, setting: str) -> None:
    if game.recorder:
        raise JaxworldValueError(f"a recording notes {setting} once, so stop it first")


def _set_agent(session: Session, player: int, agent: str | None) -> None:
    check_index(player, session.version.world.players, "player")
    session.agents.pop(player, None)
    if agent is not None:
        session.agents[player] = match_name(agent, session.agent_names, "agent")
        session.agent_controller(player)  # starts to compile it


def _save(session: Session, tab: Tab, game: Game, name: str, overwrite: bool) -> None:
    state = game.compiled.export_state(game.current.state)
    notes = {"returns": game.current.returns.tolist()}
    path = session.folder.reserve(SAVES, name, "save", overwrite)
    session.disk_worker.submit(
        "saving",
        lambda: save(path, state, overwrite=overwrite, notes=notes),
        on_success=lambda _: tab.notify(f"Saved {SAVES}/{path.name}"),
        on_error=tab.notify_error,
    )
    session.rescan_checkpoints()


def _load(session: Session, tab: Tab, path: Path) -> None:
    def on_loaded(result: tuple[object, list[float] | None]) -> None:
        game = session.game  # the world may have been reloaded in the meantime
        assert game is not None
        saved_state, returns = result
        try:
            game.load(game.compiled.import_state(saved_state), returns)
        except JaxworldError as error:
            tab.notify_error(f"{SAVES}/{path.name}: {error}")
            return
        session.paused = True
        remark = ". It has no return, so that counts from here." if returns is None else ""
        tab.notify(f"Loaded {SAVES}/{path.name}{remark}")

    session.disk_worker.submit("loading", lambda: session.folder.load_save(path), on_loaded, tab.notify_error)


def _start_recording(session: Session, game: Game, path: Path) -> None:
    def on_written(episodes: int) -> None:
        noun = "episode" if episodes == 1 else "episodes"
        session.notify(f"{RECORDINGS}/{path.name} has {episodes} {noun}")

    def on_error(text: str) -> None:
        if game.recorder is recorder:
            game.recorder = None
        session.notify_error(f"the recording has stopped: {text}")

    def submit_write(write: Callable[[], int]) -> None:
        session.disk_worker.submit("writing the recording", write, on_written, on_error)

    buttons, has_mouse = session.human_controls
    players = [session.agents.get(player, "person") for player in range(session.version.world.players)]
    about = session.version.about | {
        "player": ", ".join(players),
        "buttons": [*buttons, MOUSE] if has_mouse else list(buttons),
    }
    if game.compiled.world is not session.version.world:  # stages have been swapped
        about["stages"] = session.stage_choices
    recorder = PlayRecorder(path, game.compiled, about, session.settings.channels, submit_write)
    game.recorder = recorder
