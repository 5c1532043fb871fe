"""`record`: checks what is asked for, and adds the episodes that a recording still lacks."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import jax

from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.config.files import shareable_path
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, listing, match_name, warn
from jaxworld.evaluate.agents import fit_buttons, open_agent, sees
from jaxworld.evaluate.comparison import MOST_REPEAT
from jaxworld.evaluate.scoring import ENGINES
from jaxworld.record.channels import with_channels
from jaxworld.record.config import MOUSE, Shoot, choose_buttons, choose_channels
from jaxworld.record.players import BUILT_IN, check_random_starts
from jaxworld.record.provenance import as_stored, params_about, player_about, world_about
from jaxworld.record.simulated_episodes import simulated_episodes
from jaxworld.record.vizdoom_episodes import open_real_game
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import Location
from jaxworld.storage.recordings.writer import Recorder, stored_about
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.env import check_playable
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.catalogue import find_entry
from jaxworld.worlds.options import open_with_options
from jaxworld.worlds.recorded import first_release_options
from jaxworld.worlds.spec import Source
from jaxworld.worlds.task_files import find_config, played_source

USUAL_EPISODES, USUAL_STEPS = 16, 1000
MOST_EPISODES, MOST_STEPS = 10**9, 10**6
_PIXEL_BYTES = {"rgb": 3, "depth": 4, "semantic": 1, "instance": 4}
_ENGINE_TABLES = ("terrain", "episode", "view")  # those of a world file that ViZDoom is set up from
_COPIES = 3  # of an episode, as it is gathered and written


@standard_promotion()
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
    given, stored = world, stored_about(out)
    is_made = isinstance(given, World)
    if stored is not None and not is_made and options.get("slots") is None:
        options |= first_release_options(stored)
    world, source, about = _open_world(given, options, real)
    shoot = Shoot(player, *choose_buttons(world, buttons), channels, steps, repeat, seed, bool(random_starts))
    like = world.reset(jax.random.key(0))
    _check(world, shoot, player_name, tree_bytes(like))
    about |= {"fingerprint": world.fingerprint, "kinds": world.kinds.names, "engine": ENGINES[real]}
    about |= {"params": params_about(world)} | player_about(player)
    about |= {} if source is None else {"view": source.spec.view.model_dump()}
    about |= {
        "player": shareable_path(player_name),
        "buttons": [*shoot.buttons, *[MOUSE] * shoot.mouse],
        "channels": channels,
    }
    about |= {"steps": steps, "repeat": repeat, "seed": seed, "random_starts": shoot.random_starts}
    about |= {"resolution": world.resolution} if shoot.frames else {}

    with contextlib.ExitStack() as stack:
        if real and source is not None:
            game = stack.enter_context(open_real_game(source, world, find_config(cast(str, given)), shoot))
            observed, partly = game.observed() if "state" in channels else ([], [])
            seen = [name for name in channels if name not in ("state", "caption")]
            about["observed_for_the_player_only"] = partly
            observed = ["action", "reward", "is_terminal", *observed, *seen]
            recorder = Recorder(out, as_stored(about, stored, is_made), observed)
            stack.enter_context(recorder.alone())
            played: Iterable[Any] = map(game.episode, range(len(recorder), episodes))
        else:
            recorder = Recorder(out, as_stored(about, stored, is_made))
            stack.enter_context(recorder.alone())
            played = (
                simulated_episodes(world, shoot, range(len(recorder), episodes)) if len(recorder) < episodes else ()
            )
        report(len(recorder), max(len(recorder), episodes))
        for episode in played:
            recorder.add(with_channels(world, like, episode, channels))
            report(len(recorder), episodes)
    return Recording(out)


def _open_player(given: Any, real: bool) -> tuple[Any, str]:
    if isinstance(given, str) and (name := given.strip().casefold()) in BUILT_IN:
        return name, name
    try:
        agent, name = open_agent(given)
    except JaxworldError as error:
        raise JaxworldValueError(f"{error} The built-in players are {listing(BUILT_IN)}.") from error
    if real and sees(agent) == "state":
        raise JaxworldValueError(
            f"{name} sees jaxworld's whole state, and ViZDoom gives a part. Use one that sees pixels."
        )
    return agent, name


def _open_world(given: Any, options: Mapping[str, Any], real: bool) -> tuple[World, Source | None, dict[str, Any]]:
    """The world, its source, and what a recording notes to make it again."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(given, World):
        if real or options:
            cause = "ViZDoom cannot play it" if real else f"it is too late for {listing(options)}"
            raise JaxworldValueError(f"{given.name} is a jw.World that is already made, so {cause}. Pass its source.")
        return given, None, world_about(given, given.name, {"resolution": given.resolution})
    source, resolution = open_with_options(given, options)
    if real:
        check_playable(source)
    world, name = assemble(source, resolution).world, find_entry(os.fsdecode(given)).name
    about = world_about(world, name, options)
    if real and (played := played_source(given, _ENGINE_TABLES)) != name:
        warn(f"ViZDoom plays {played}, without the kinds, spawns and rules that {name} adds.")
        about |= {"source": shareable_path(played), "state_of": about["source"]}
        about["episode"] = source.spec.episode.model_dump(exclude_defaults=True)
    return world, source, about


def _check(world: World, shoot: Shoot, player_name: str, state_bytes: int) -> None:
    if not isinstance(shoot.player, str):
        fit_buttons(shoot.player, player_name, shoot.buttons, world.name)
    elif not shoot.buttons and not (shoot.mouse and shoot.plays("random")):
        raise JaxworldValueError(f"{world.name}: the {player_name} player needs at least one button.")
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
