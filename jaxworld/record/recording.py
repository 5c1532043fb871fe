"""`record`: checks what is asked for, and adds the episodes that a recording still lacks."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxworld.core.checks import as_count, as_seed
from jaxworld.core.errors import JaxworldError, listing, match_name, warn
from jaxworld.core.memory import require_memory, tree_bytes
from jaxworld.core.world import World
from jaxworld.engine.twin import check_playable
from jaxworld.envs.task_files import find_config
from jaxworld.evaluate.agents import fit_buttons, open_agent, sees
from jaxworld.evaluate.comparison import MOST_REPEAT
from jaxworld.evaluate.scoring import ENGINES
from jaxworld.record.channels import with_channels
from jaxworld.record.plan import MOUSE, Shoot, choose_buttons, choose_channels
from jaxworld.record.players import BUILT_IN
from jaxworld.record.real import open_real_game
from jaxworld.record.simulated import simulated_episodes
from jaxworld.record.starts import check_random_starts
from jaxworld.storage.recordings.recorder import Recorder
from jaxworld.storage.recordings.recording import Recording
from jaxworld.storage.recordings.store import Location
from jaxworld.worlds.assemble import assemble
from jaxworld.worlds.catalogue import GAMES, find_entry
from jaxworld.worlds.files import SCENARIO_PREFIX
from jaxworld.worlds.options import open_with_options
from jaxworld.worlds.spec import Source

USUAL_EPISODES, USUAL_STEPS = 16, 1000
MOST_EPISODES, MOST_STEPS = 10**9, 10**6
_PIXEL_BYTES = {"rgb": 3, "depth": 4, "semantic": 1, "instance": 4}
_COPIES = 3  # of an episode, as it is gathered and written


def record(
    world: World | str | os.PathLike[str],
    out: Location,
    *,
    engine: str = "jaxworld",
    player: Any = "random",
    episodes: int = USUAL_EPISODES,
    steps: int = USUAL_STEPS,
    repeat: int | None = None,
    channels: str | Iterable[str] | None = None,
    buttons: str | Iterable[str] | None = None,
    random_starts: bool = False,
    seed: int = 0,
    report: Callable[[int, int], object] = lambda done, total: None,
    **options: Any,
) -> Recording:
    """Records until `out` holds `episodes` episodes. Episode n is the same however often this is stopped.

    Args:
        world: a source for `jw.make`, or for jaxworld's own engine a world.
        engine: "jaxworld" or "vizdoom".
        player: "random", "bot", "scripted", an agent, its checkpoint or a name such as "agents/basic".
        steps: after which an episode is cut off.
        repeat: the ticks of a step: 1 by default, or an agent's own.
        channels: some of state, camera, rgb, depth, semantic, instance and caption; by default all.
        buttons: those that the player has, and "mouse"; by default the world's, with a mouse if they can turn.
        random_starts: start each episode anywhere on the map.
        report: hears how many episodes `out` holds, first once the input is accepted.
        options: for `jw.make`.
    """
    real = match_name(str(engine), ENGINES, "engine") == "vizdoom"
    episodes, steps = as_count(episodes, "episodes", most=MOST_EPISODES), as_count(steps, "steps", most=MOST_STEPS)
    seed, channels = as_seed(seed), choose_channels(channels)
    player, player_name = _open_player(player, real)
    repeat = as_count(getattr(player, "repeat", 1) if repeat is None else repeat, "repeat", most=MOST_REPEAT)
    world, source, about = open_world(world, options, real)
    shoot = Shoot(player, *choose_buttons(world, buttons), channels, steps, repeat, seed, bool(random_starts))
    like = world.reset(jax.random.key(0))
    _check(world, shoot, player_name, tree_bytes(like))
    about |= {"fingerprint": world.fingerprint, "kinds": world.kinds.names, "engine": ENGINES[real]}
    about |= {"player": player_name, "buttons": [*shoot.buttons, *[MOUSE] * shoot.mouse], "channels": channels}
    about |= {"steps": steps, "repeat": repeat, "seed": seed, "random_starts": shoot.random_starts}
    about |= {"resolution": world.resolution} if shoot.frames else {}

    with contextlib.ExitStack() as stack:
        if real and source is not None:
            game = stack.enter_context(open_real_game(source, world, find_config(about["source"]), shoot))
            observed, partly = game.observed() if "state" in channels else ([], [])
            seen = [name for name in channels if name not in ("state", "caption")]
            about["observed_for_the_player_only"] = partly
            recorder = Recorder(out, about, ["action", "reward", "is_terminal", *observed, *seen])
            played: Iterable[Any] = map(game.episode, range(len(recorder), episodes))
        else:
            recorder = Recorder(out, about)
            played = (
                simulated_episodes(world, shoot, range(len(recorder), episodes)) if len(recorder) < episodes else ()
            )
        report(count := len(recorder), max(count, episodes))
        for episode in played:
            recorder.add(with_channels(world, like, episode, channels))
            if len(recorder) != (count := count + 1):
                raise JaxworldError(f"{out}: another process is recording there too. Stop it, and start a new folder.")
            report(count, episodes)
    return Recording(out)


def _open_player(given: Any, real: bool) -> tuple[Any, str]:
    if isinstance(given, str) and (name := given.strip().casefold()) in BUILT_IN:
        return name, name
    try:
        agent, name = open_agent(given)
    except JaxworldError as error:
        raise JaxworldError(f"{error} The built-in players are {listing(BUILT_IN)}.") from error
    if real and sees(agent) == "state":
        raise JaxworldError(f"{name} sees jaxworld's whole state, and ViZDoom gives a part. Use one that sees pixels.")
    return agent, name


def open_world(given: Any, options: Mapping[str, Any], real: bool) -> tuple[World, Source | None, dict[str, Any]]:
    """The world, its source, and what `jw.make` needs to make it again from any working directory."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(given, World):
        if real or options:
            cause = "ViZDoom cannot play it" if real else f"it is too late for {listing(options)}"
            raise JaxworldError(f"{given.name} is a jw.World that is already made, so {cause}. Pass its source.")
        return given, None, {"source": given.name, "options": {}}
    source, resolution = open_with_options(given, options)
    entry = find_entry(os.fsdecode(given))
    if real:
        check_playable(source)
        if entry.format == "toml" and not entry.built_in:
            warn(f"ViZDoom plays the map of {entry.name}, without the kinds, spawns and rules that the file adds.")
    tables = (source.spec.terrain, source.spec.episode, source.spec.view, source.spec.gradients)
    settled = {name: value for table in tables for name, value in table} | {"resolution": resolution}
    kept: dict[str, Any] = {name: settled[name] if name in settled else bool(options[name]) for name in sorted(options)}
    kept |= {"iwad": _absolute(kept["iwad"])} if kept.get("iwad") not in (None, *GAMES) else {}
    name = entry.name if entry.built_in or entry.name.casefold().startswith(SCENARIO_PREFIX) else _absolute(entry.file)
    return assemble(source, resolution).world, source, {"source": name, "options": kept}


def _absolute(path: str) -> str:
    return str(Path(path).resolve())


def _check(world: World, shoot: Shoot, player_name: str, state_bytes: int) -> None:
    if not isinstance(shoot.player, str):
        fit_buttons(shoot.player, player_name, shoot.buttons, world.name)
    elif not shoot.buttons and not (shoot.mouse and shoot.plays("random")):
        raise JaxworldError(f"{world.name}: the {player_name} player needs at least one button.")
    if shoot.random_starts:
        check_random_starts(world)
    pixels = world.resolution[0] * world.resolution[1]
    row = state_bytes + pixels * sum(_PIXEL_BYTES[name] for name in shoot.frames)
    timeout = float(world.params.get("outcome/timeout", 0)) or float("inf")
    require_memory(
        int(_COPIES * row * min(shoot.steps, timeout / shoot.repeat)),
        f"an episode of {shoot.steps:,} steps",
        "Use fewer steps or channels, or a lower resolution.",
    )
