"""What the tabs are sent: a frame whenever the game changes, and the status and inspector a few times a second."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxworld.core.frame import Semantic
from jaxworld.core.kinds import Activity, Pool
from jaxworld.core.state import State
from jaxworld.core.world import World
from jaxworld.play.folder import SAVES
from jaxworld.play.game import Game
from jaxworld.play.inspector import inspect_state
from jaxworld.play.neural_view import NeuralView
from jaxworld.play.session import Session
from jaxworld.play.stage_choices import available_choices, default_choices
from jaxworld.play.tabs import Tab
from jaxworld.render.top_down import fit_map_view

_MAP_INTERVAL_TICKS = 3  # while the game runs; a whole level's map takes ten times as long as a frame
_SEMANTIC_CLASS_NAMES = [semantic.name.lower().replace("_", " ") for semantic in Semantic]


def send_frame(session: Session, game: Game, tab: Tab, busy_seconds: float) -> None:
    """Sends a tab its view, if that has changed and the tab is keeping up.

    `busy_seconds` is the total time for which the game thread has worked. It goes into the header, to measure the load.
    """
    view = tab.view
    view_renderer = _compile_view(session, view)
    if view in ("neural", "map") and view_renderer is None:
        view = "rgb"  # while the view compiles, or if it cannot be made
    player = tab.viewed_player
    snapshot = game.current
    is_still = session.paused or session.waiting_for_input or snapshot.ended
    interval = _MAP_INTERVAL_TICKS if view == "map" and not is_still else 1
    frame_key = (view, player, game.ticks_played // interval, game.jumps, is_still)
    if frame_key == tab.last_frame_key or not tab.can_take_frame:
        return
    tab.last_frame_key = frame_key

    state = snapshot.state
    markers = []
    if view == "neural":
        pixels = view_renderer.render(game, player, is_still)
    elif view == "map":
        pixels, circles = view_renderer(state)
        markers = _map_markers(game, np.asarray(circles))
    else:
        pixels = getattr(game.frame(player), view)
    header = {
        "view": view,
        "tick": int(state.tick),
        "health": f"{np.asarray(state.entities.health)[player]:.0f}",
        "return": f"{snapshot.returns[player]:.5g}",
        "rewards": [[tick, f"{reward[player]:+.4g}"] for tick, reward in snapshot.recent_rewards if reward[player]],
        "ended": snapshot.ended,
        "ending": _describe_ending(state, player),
        "player": player,
        "markers": markers,
        "behind": game.ticks_behind,
        "ahead": game.ticks_ahead,
        "played": game.ticks_played,
        "busy": busy_seconds,
    }
    tab.send_frame(header, np.asarray(pixels))


def send_status(session: Session) -> None:
    """Sends each tab the status and its inspector's fields, where those have changed."""
    shared_status = _shared_status(session)
    for tab in session.tabs:
        compilation = session.compilations.get(tab.view)
        tab_status = {"player": tab.player, "view": tab.view, "view_problem": compilation and compilation.error}
        tab.send_if_changed("status", shared_status | tab_status)
        if session.game and (tab.drew_since_inspection or tab.can_take_frame):
            tab.drew_since_inspection = False
            slot = tab.viewed_player if tab.inspected_slot is None else tab.inspected_slot
            tab.send_if_changed("inspection", inspect_state(session.version.world, session.game.current.state, slot))


def _shared_status(session: Session) -> dict[str, Any]:
    game = session.game
    version = session.version
    world = version.world
    stages = [
        {
            "name": stage,
            "choice": session.stage_choices[stage],
            "default_choice": default_choice,
            "own_network": version.network_sources.get(stage),
            "choices": available_choices(version, session.checkpoints, stage),
        }
        for stage, default_choice in default_choices(version).items()
    ]
    players_with_tab = {tab.player for tab in session.tabs}
    players = [
        {"tab": player in players_with_tab, "agent": session.agents.get(player)} for player in range(world.players)
    ]
    saves = [
        info.path.name
        for info in session.checkpoints.values()
        if info.path.parent == session.folder.path / SAVES and info.fingerprint == world.origin
    ]
    job_labels = session.compile_worker.pending_labels + session.disk_worker.pending_labels
    return {
        "world": world.name,
        "description": version.source.spec.description if version.source else "",
        "folder": str(session.folder.path),
        "classes": _SEMANTIC_CLASS_NAMES,
        "buttons": world.buttons,
        "task_buttons": session.task_buttons_only,
        "ready": game is not None,
        "paused": session.paused,
        "waiting": session.waiting_for_input,
        "kinds": world.kinds.names,
        "can_join": version.can_add_player,
        "can_leave": session.added_players > 0,
        "busy": [label for label in dict.fromkeys(job_labels) if label],
        "changing": session.is_changing_world,
        "problem": session.load_error,
        "warnings": version.warnings,
        "stages": stages,
        "players": players,
        "agents": session.agent_names,
        "saves": saves,
        "recording": game.recorder.path.name if game and game.recorder else None,
    }


def _compile_view(session: Session, view: str) -> Any:
    """Returns what renders the map or the neural view. It is None until that has compiled, and for other views."""
    if view == "map":
        return session.compile_on_demand(view, "compiling the map", lambda world: world.compile(_render_map)).result
    if view == "neural":
        load = session.settings.load_renderer
        label = "compiling the neural view"
        return session.compile_on_demand(view, label, lambda world: NeuralView(load(), world)).result
    return None


def _render_map(world: World, state: State) -> tuple[UInt8[Array, "height width 3"], Float[Array, "slots 3"]]:
    """Renders the terrain from above. Also returns each entity's column, row and radius in pixels, for the page."""
    entities = state.entities
    height, width = world.resolution
    centre, units_per_pixel = fit_map_view(world, state, world.resolution)
    x, y = ((entities.position[:, :2] - centre[None]) / units_per_pixel).T
    radius = world.kinds.radius[entities.kind] / units_per_pixel
    circles = jnp.stack([width / 2 + x, height / 2 - y, radius], axis=1)
    without_entities = state.replace(entities=entities.replace(active=jnp.zeros_like(entities.active)))
    return world.top_down(without_entities, world.resolution), circles


def _map_markers(game: Game, circles: Float[np.ndarray, "slots 3"]) -> list[dict[str, Any]]:
    entities = jax.device_get(game.current.state.entities)
    world = game.compiled.world
    markers = []
    for slot in np.flatnonzero(entities.active).tolist():
        x, y, radius = circles[slot].astype(float).round(1).tolist()
        markers.append(
            {
                "x": x,
                "y": y,
                "radius": radius,
                "slot": slot,
                "kind": int(entities.kind[slot]),
                "yaw": round(float(entities.yaw[slot]), 2),
                "is_player": slot < world.seats,
                "is_actor": slot < world.kinds.pool_ends[Pool.ACTORS],
                "alive": bool(entities.activity[slot] < Activity.DEATH),
            }
        )
    return markers


def _describe_ending(state: State, player: int) -> str | None:
    if state.truncated:
        return "Time ran out"
    if not state.terminated:
        return None
    return "You died" if np.asarray(state.entities.activity)[player] >= Activity.DEATH else "The task is over"
