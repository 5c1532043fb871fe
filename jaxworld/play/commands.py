"""What each of a page's messages does."""

from collections.abc import Callable
from pathlib import Path

from jaxworld.core.checks import check_index
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name
from jaxworld.play.agents import BUILT_IN
from jaxworld.play.folder import RECORDINGS, SAVES
from jaxworld.play.game import Game
from jaxworld.play.inspector import edited
from jaxworld.play.messages import Edit, Input, Inspect, Look, Message, Named, Order, Seat, Seek, Stages, Switch
from jaxworld.play.recorder import Tape
from jaxworld.play.session import Session
from jaxworld.play.stage_choices import checked
from jaxworld.play.tabs import Tab
from jaxworld.record.config import MOUSE
from jaxworld.storage.checkpoints.checkpoint import save

MOST_WRITES = 32  # that may wait for the disk when another is asked for


def obey(session: Session, tab: Tab, message: Message) -> None:
    match message:
        case Input():
            tab.controls.hear(message)
        case Order(type="drawn"):
            tab.undrawn, tab.is_drawing = max(tab.undrawn - 1, 0), True
        case Look(view=view):
            tab.view = view
            if isinstance(session.tools.get(view), str):  # choosing a view that failed tries it again
                del session.tools[view]
        case Inspect(slot=slot):
            tab.slot = slot
        case Switch(type="pause", on=on):
            session.paused = on
            session.waiting &= on
        case _ if session.game is None:
            raise JaxworldValueError("the world is not running yet")
        case _:
            _change_game(session, session.game, tab, message)


def _change_game(session: Session, game: Game, tab: Tab, message: Message) -> None:
    if not session.disk.labels:
        session.folder.forget_claims()
    match message:
        case Order(type="step"):
            session.paused = True
            if not game.now.ended:
                session.step(game)
        case Seek(ticks=ticks):
            session.paused = True
            game.seek(ticks)
        case Order(type="restart"):
            game.restart()
            session.waiting = True
        case Order(type="join") if tab.player is None:
            if not session.edition.can_grow:
                raise JaxworldValueError(f"{session.settings.name} has no start for another player")
            session.change_players(+1)
        case Order(type="leave") if session.joined:
            session.change_players(-1)
        case Edit(slot=slot, field=field, value=value):
            game.edit(edited(game.programs, game.now.state, slot, field, value))
        case Stages(choices=choices):
            session.restage(game, checked(session.edition, session.checkpoints, choices))
        case Switch(on=on):
            _refuse_while_recording(game, "the buttons")
            session.task_buttons = on
        case Seat(player=player, agent=agent):
            _refuse_while_recording(game, "who plays")
            check_index(player, session.edition.world.players, "player")
            session.agents = {other: name for other, name in session.agents.items() if other != player}
            if agent is not None:
                session.agents[player] = match_name(agent, agent_names(session), "agent")
                session.pilot(player)
        case Named() if len(session.disk.labels) >= MOST_WRITES:
            raise JaxworldValueError("the disk has not caught up yet. Try again in a moment.")
        case Named(type="save", name=name, overwrite=overwrite):
            _save(session, tab, game, name, overwrite)
        case Named(type="load", name=name):
            _load(session, tab, session.folder.place(SAVES, name))
        case Named(type="record", name=name) if game.tape is None:
            game.tape = _tape(session, game, session.folder.claim(RECORDINGS, name, "play"))
        case Order(type="stop"):
            if game.tape and not game.tape.ticks:
                tab.notify("Nothing was played, so nothing was recorded")
            game.stop_tape()


def agent_names(session: Session) -> list[str]:
    return [*BUILT_IN, *(name for name, found in session.checkpoints.items() if found.type == "Agent")]


def _refuse_while_recording(game: Game, what: str) -> None:
    if game.tape:
        raise JaxworldValueError(f"a recording notes {what} once, so stop it first")


def _save(session: Session, tab: Tab, game: Game, name: str, overwrite: bool) -> None:
    state, returns = game.programs.to_save(game.now.state), game.now.returns
    notes = {"returns": returns.tolist()}
    path = session.folder.claim(SAVES, name, "save", overwrite)
    session.disk.submit(
        "saving",
        lambda: save(path, state, overwrite=overwrite, notes=notes),
        lambda _: tab.notify(f"Saved {SAVES}/{path.name}"),
        tab.complain,
    )
    session.survey()


def _load(session: Session, tab: Tab, path: Path) -> None:
    def done(found: tuple[object, list[float] | None]) -> None:
        assert session.game is not None
        saved, returns = found
        try:
            session.game.load(session.game.programs.from_save(saved), returns)
            session.paused = True
            tab.notify(
                f"Loaded {SAVES}/{path.name}" + ". It has no return, so that counts from here." * (returns is None)
            )
        except JaxworldError as error:
            tab.complain(f"{SAVES}/{path.name}: {error}")

    session.disk.submit("loading", lambda: session.folder.load_save(path), done, tab.complain)


def _tape(session: Session, game: Game, path: Path) -> Tape:
    def written(episodes: int) -> None:
        session.notify(f"{RECORDINGS}/{path.name} has {episodes} episode{'s' * (episodes > 1)}")

    def failed(text: str) -> None:
        game.tape = None if game.tape is tape else game.tape
        session.complain(f"the recording has stopped: {text}")

    def later(write: Callable[[], int]) -> None:
        session.disk.submit("writing the recording", write, written, failed)

    buttons, mouse = session.buttons
    players = [session.agents.get(player, "person") for player in range(session.edition.world.players)]
    about = session.edition.about | {"player": ", ".join(players), "buttons": [*buttons, *[MOUSE] * mouse]}
    about |= {"stages": session.choices} if game.programs.world is not session.edition.world else {}
    tape = Tape(path, game.programs, about, session.settings.channels, later)
    return tape
