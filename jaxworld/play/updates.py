"""What the tabs are told: a frame whenever the game changes, and the status and the inspector a few times a second."""

from typing import Any

import jax
import numpy as np

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.play.commands import agent_names
from jaxworld.play.folder import SAVES
from jaxworld.play.game import Game
from jaxworld.play.inspector import inspect
from jaxworld.play.neural_view import NeuralView
from jaxworld.play.programs import draw_map
from jaxworld.play.session import Session
from jaxworld.play.stage_choices import as_made, offers
from jaxworld.play.tabs import FRAMES_IN_FLIGHT, Tab

_MAP_TICKS = 3  # between maps of a moving game; a whole level's takes ten times as long as a frame
_CLASSES = [semantic.name.lower().replace("_", " ") for semantic in Semantic]


def send_frame(session: Session, game: Game, tab: Tab, busy: float) -> None:
    """`busy` is the time that the game's thread has worked for in all, in seconds."""
    tool, state, eye = _tool_for(session, tab), game.now.state, tab.eye
    # The ordinary picture stands in while a view compiles, or if it cannot be made.
    view = "rgb" if tab.view in ("neural", "map") and (tool is None or isinstance(tool, str)) else tab.view
    still = session.paused or session.waiting or game.now.ended
    subject = (view, eye, game.played // (_MAP_TICKS if view == "map" and not still else 1), game.jumps, still)
    if subject == tab.shown or tab.undrawn >= FRAMES_IN_FLIGHT:
        return
    tab.shown = subject
    marks = []
    if view == "neural":
        pixels = tool.picture(game, eye, still)
    elif view == "map":
        pixels, places = tool(state)
        marks = _marks(game, np.asarray(places))
    else:
        pixels = getattr(game.frame(eye), view)
    header = {
        "view": view,
        "tick": int(state.tick),
        "health": f"{np.asarray(state.entities.health)[eye]:.0f}",
        "return": f"{game.now.returns[eye]:.5g}",
        "rewards": [[tick, f"{amounts[eye]:+.4g}"] for tick, amounts in game.now.rewards if amounts[eye]],
        "ended": game.now.ended,
        "ending": _ending(state, eye),
        "player": eye,
        "marks": marks,
        "behind": game.behind,
        "ahead": game.ahead,
        "played": game.played,
        "busy": busy,
    }
    tab.show(header, np.asarray(pixels))


def _ending(state: State, player: int) -> str | None:
    if state.truncated:
        return "Time ran out"
    if not state.terminated:
        return None
    return "You died" if np.asarray(state.entities.activity)[player] >= Activity.DEATH else "The task is over"


def _marks(game: Game, places: np.ndarray) -> list[dict[str, Any]]:
    entities, world = jax.device_get(game.now.state.entities), game.programs.world
    return [
        dict(zip(("x", "y", "radius"), places[slot].astype(float).round(1).tolist(), strict=True))
        | {"slot": slot, "kind": int(entities.kind[slot]), "yaw": round(float(entities.yaw[slot]), 2)}
        | {"is_player": slot < world.seats, "acts": slot < world.kinds.pool_ends[Pool.ACTORS]}
        | {"alive": bool(entities.activity[slot] < Activity.DEATH)}
        for slot in np.flatnonzero(entities.active).tolist()
    ]


def _tool_for(session: Session, tab: Tab) -> Any:
    if tab.view == "map":
        return session.tool("map", "compiling the map", lambda programs: programs.of_state(draw_map))
    if tab.view == "neural":
        renderer = session.settings.open_renderer
        return session.tool("neural", "compiling the neural view", lambda programs: NeuralView(renderer(), programs))
    return None


def send_status(session: Session) -> None:
    game, edition, world = session.game, session.edition, session.edition.world
    stages = [
        {"name": stage, "choice": session.choices[stage], "first": first, "own": edition.networks.get(stage)}
        | {"offers": offers(edition, session.checkpoints, stage)}
        for stage, first in as_made(edition).items()
    ]
    here, shelf = {tab.player for tab in session.tabs}, session.folder.path / SAVES
    shared = {
        "world": world.name,
        "description": edition.source.spec.description if edition.source else "",
        "folder": str(session.folder.path),
        "classes": _CLASSES,
        "buttons": world.buttons,
        "task_buttons": session.task_buttons,
        "ready": game is not None,
        "paused": session.paused,
        "waiting": session.waiting,
        "kinds": world.kinds.names,
        "can_join": edition.can_grow,
        "can_leave": session.joined > 0,
        "busy": [label for label in dict.fromkeys(session.compiler.labels + session.disk.labels) if label],
        "changing": session.changing,
        "problem": session.problem,
        "warnings": edition.warnings,
        "stages": stages,
        "players": [{"tab": player in here, "agent": session.agents.get(player)} for player in range(world.players)],
        "agents": agent_names(session),
        "saves": [
            found.path.name
            for found in session.checkpoints.values()
            if found.path.parent == shelf and found.fingerprint == world.origin
        ],
        "recording": game.tape.path.name if game and game.tape else None,
    }
    for tab in session.tabs:
        failure = session.tools.get(tab.view)
        own = {"player": tab.player, "view": tab.view, "view_problem": failure if isinstance(failure, str) else None}
        tab.update("status", shared | own)
        if game and (tab.is_drawing or tab.undrawn < FRAMES_IN_FLIGHT):
            tab.is_drawing = False
            tab.update("inspection", inspect(world, game.now.state, tab.eye if tab.slot is None else tab.slot))
