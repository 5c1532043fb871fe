"""`record`: checks its arguments, and adds the episodes that a recording still lacks."""

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Int

from jaxworld.backend.promotion import standard_promotion
from jaxworld.backend.resources import require_memory, tree_bytes
from jaxworld.config.files import shareable_path
from jaxworld.core.world import World
from jaxworld.errors import JaxworldError, JaxworldValueError, join_names, match_name, warn
from jaxworld.evaluate.agents import match_buttons, observation_type, open_agent
from jaxworld.evaluate.comparison import MAX_REPEAT
from jaxworld.evaluate.scoring import ENGINES
from jaxworld.record.channels import add_channels
from jaxworld.record.config import MOUSE, MOUSE_DELTAS, RecordingConfig, parse_buttons, parse_channels
from jaxworld.record.players import BUILT_IN_PLAYERS
from jaxworld.record.provenance import describe_params, describe_player, describe_world, reconcile
from jaxworld.record.random_starts import check_random_starts
from jaxworld.record.simulated_episodes import cut_episode, simulate_episodes
from jaxworld.record.vizdoom_episodes import VizdoomCollector, open_collector
from jaxworld.storage.recordings.action_index import ACTION_INDEX, NO_ACTION, ActionList
from jaxworld.storage.recordings.fields import Fields
from jaxworld.storage.recordings.reader import Recording
from jaxworld.storage.recordings.store import Location
from jaxworld.storage.recordings.writer import Recorder, read_about
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.env import check_playable
from jaxworld.worlds.build.assemble import assemble
from jaxworld.worlds.catalogue import resolve_source
from jaxworld.worlds.make import open_with_options
from jaxworld.worlds.recorded import first_release_options
from jaxworld.worlds.spec import Source
from jaxworld.worlds.task_files import find_vizdoom_config, source_played_by_vizdoom

DEFAULT_EPISODES = 16
DEFAULT_STEPS = 1000
MAX_EPISODES = 10**9
MAX_STEPS = 10**6

_BYTES_PER_PIXEL = {"rgb": 3, "depth": 4, "semantic": 1, "instance": 4}
_ROWS_IN_A_WRITE = 1024
_EPISODE_COPIES = 3  # in memory at once, as an episode is gathered and written
_VIZDOOM_TABLES = ("terrain", "episode", "view")  # the tables of a world file that ViZDoom is set up from


@standard_promotion()
def record(
    world: World | str | os.PathLike[str],
    out: Location,
    *,
    engine: str = "jaxworld",
    player: Any = "random",
    episodes: int = DEFAULT_EPISODES,
    steps: int = DEFAULT_STEPS,
    repeat: int | None = None,
    hold: int = 1,
    decisions: int | None = None,
    channels: str | Iterable[str] | None = None,
    buttons: str | Iterable[str] | None = None,
    random_starts: bool = False,
    seed: int = 0,
    trust_code: bool = False,
    report: Callable[[int, int], object] = lambda done, total: None,
    **options: Any,
) -> Recording:
    """Plays episodes in jaxworld or in ViZDoom, and stores them as an offline dataset.

    If `out` already holds a recording with the same settings, it is resumed. Episode n is the same however often the
    recording is stopped.

    Args:
        world: A source for `jw.make`. With `engine="jaxworld"` it may also be a `World`.
        out: The recording's folder.
        engine: The simulator to play in: "jaxworld" or "vizdoom".
        player: "random", "bot", "scripted", an agent, its checkpoint, or a name such as "agents/basic".
        episodes: The number of episodes that the recording is to hold in all.
        steps: The steps after which an episode is truncated. An episode of n steps has n + 1 rows.
        repeat: The action repeat, in ticks. The default is an agent's own, or else 1.
        hold: The steps for which the player holds each decision. With `repeat=1` and `hold=4`, an agent acts every
            fourth tick, and every tick has a row.
        decisions: A budget for the whole recording, in place of `episodes`. The last episode is cut short to fit it.
        channels: Some of "state", "camera", "rgb", "depth", "semantic", "instance" and "caption", as a list or
            separated by commas. The default is all. Actions, their indices, rewards and terminations are always
            stored.
        buttons: The player's buttons, which may include "mouse". The default is the world's buttons, with a mouse if
            any of them turns the player.
        random_starts: Whether each episode starts at a random pose, anywhere on the map that the player fits.
        seed: The seed of all randomness.
        trust_code: Whether to import the Python code that a run's config names for its agent.
        report: A progress callback, given the number of episodes that `out` holds and the number that it is to hold.
            With `decisions`, it counts those. It is first called once the arguments have been accepted.
        **options: Options for `jw.make`.

    Returns:
        The recording, open for reading.

    Raises:
        JaxworldValueError: If an argument is wrong, ViZDoom cannot play the world, or `out` holds a recording with
            other settings.
        JaxworldError: If an episode would not fit in memory, `out` cannot be written or another process is recording
            there, or ViZDoom is not installed or fails.
    """
    engine = match_name(str(engine), ENGINES, "engine")
    in_vizdoom = engine == "vizdoom"
    episodes = as_count(episodes, "episodes", most=MAX_EPISODES)
    steps = as_count(steps, "steps", most=MAX_STEPS)
    hold = as_count(hold, "hold", most=MAX_REPEAT)
    if decisions is not None:
        decisions = as_count(decisions, "decisions", most=MAX_EPISODES)
    seed = as_seed(seed)
    channels = parse_channels(channels)
    player, player_name = _open_player(player, in_vizdoom, trust_code)
    repeat = as_count(getattr(player, "repeat", 1) if repeat is None else repeat, "repeat", most=MAX_REPEAT)

    world_argument = world
    is_world_object = isinstance(world_argument, World)
    stored = read_about(out)
    if stored is not None and not is_world_object and options.get("slots") is None:
        options |= first_release_options(stored)
    world, source, about = _open_world(world_argument, options, in_vizdoom)
    keys, has_mouse = parse_buttons(world, buttons)
    config = RecordingConfig(player, keys, has_mouse, channels, steps, repeat, seed, bool(random_starts), hold)
    template = world.reset(jax.random.key(0))
    _check_config(world, config, player_name, tree_bytes(template))
    about |= _describe_settings(world, source, config, engine, player_name)
    action_list = _choose_action_list(config, stored)
    if action_list is not None:
        about |= action_list.to_about()

    with contextlib.ExitStack() as stack:
        collector = None
        observed = None  # which means every field
        if in_vizdoom and source is not None:
            config_file = find_vizdoom_config(cast(str, world_argument))
            collector = stack.enter_context(open_collector(source, world, config_file, config))
            observed, about["observed_for_the_player_only"] = collector.observed_fields()
            if action_list is not None:
                observed.append(ACTION_INDEX)
        recorder = Recorder(out, reconcile(about, stored, is_world_object), observed)
        stack.enter_context(recorder.alone())

        def finish(episode: Fields) -> Fields:
            if action_list is not None:
                episode[ACTION_INDEX] = action_list.find(episode, episode["reward"].shape)
                episode[ACTION_INDEX][-1] = NO_ACTION
            return add_channels(world, template, episode, channels)

        if decisions is None:
            play = _episode_player(world, config, collector, range(len(recorder), episodes))
            report(len(recorder), max(len(recorder), episodes))
            while len(recorder) < episodes:
                recorder.add(finish(play(steps)))
                report(len(recorder), episodes)
        else:
            play = _episode_player(world, config, collector, range(len(recorder), MAX_EPISODES))
            made = count_decisions(Recording(out).lengths, hold) if len(recorder) else 0
            _record_decisions(recorder, lambda max_steps: finish(play(max_steps)), config, made, decisions, report)
    return Recording(out)


def count_decisions(lengths: Int[np.ndarray, " episodes"], hold: int) -> int:
    """Returns the number of a player's decisions in episodes with these numbers of rows."""
    return int(np.sum(-(-(lengths - 1) // hold)))


def _episode_player(
    world: World, config: RecordingConfig, collector: VizdoomCollector | None, numbers: range
) -> Callable[[int], Fields]:
    """Returns a function that plays the next of the numbered episodes, for at most so many steps."""
    if collector is not None:
        remaining = iter(numbers)
        return lambda max_steps: collector.play_episode(next(remaining), max_steps)
    episodes = simulate_episodes(world, config, numbers)
    return lambda max_steps: cut_episode(next(episodes), max_steps)


def _record_decisions(
    recorder: Recorder,
    play: Callable[[int], Fields],
    config: RecordingConfig,
    made: int,
    budget: int,
    report: Callable[[int, int], object],
) -> None:
    """Plays until the budget is spent. Short episodes are written together, since a write takes as long as they do."""
    report(made, max(made, budget))
    unwritten: list[Fields] = []
    while made < budget:
        unwritten.append(play(min(config.steps, (budget - made) * config.hold)))
        made += count_decisions(np.array([len(unwritten[-1]["reward"])]), config.hold)
        if made >= budget or sum(len(episode["reward"]) for episode in unwritten) >= _ROWS_IN_A_WRITE:
            recorder.extend(unwritten)
            unwritten = []
            report(made, budget)


def _open_player(player: Any, in_vizdoom: bool, trust_code: bool) -> tuple[Any, str]:
    """Returns an agent or the name of a built-in player, and the name to note it by."""
    if isinstance(player, str) and (name := player.strip().casefold()) in BUILT_IN_PLAYERS:
        return name, name
    try:
        agent, name = open_agent(player, trust_code)
    except JaxworldError as error:
        raise type(error)(f"{error} The built-in players are {join_names(BUILT_IN_PLAYERS)}.") from error
    if in_vizdoom and observation_type(agent) == "state":
        raise JaxworldValueError(
            f"{name} sees jaxworld's whole state, and ViZDoom gives a part. Use one that sees pixels."
        )
    return agent, name


def _open_world(
    world: Any, options: Mapping[str, Any], in_vizdoom: bool
) -> tuple[World, Source | None, dict[str, Any]]:
    """Returns the world, its source unless it came as a `World`, and the metadata that makes it again."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(world, World):
        if in_vizdoom or options:
            cause = "ViZDoom cannot play it" if in_vizdoom else f"it is too late for {join_names(options)}"
            raise JaxworldValueError(f"{world.name} is a jw.World that is already made, so {cause}. Pass its source.")
        return world, None, describe_world(world, world.name, {"resolution": world.resolution})

    source, resolution = open_with_options(world, options)
    if in_vizdoom:
        check_playable(source)
    built = assemble(source, resolution).world
    name = resolve_source(os.fsdecode(world)).name
    about = describe_world(built, name, options)
    if in_vizdoom and (played := source_played_by_vizdoom(world, _VIZDOOM_TABLES)) != name:
        warn(f"ViZDoom plays {played}, without the kinds, spawns and rules that {name} adds.")
        about["state_of"] = about["source"]
        about["source"] = shareable_path(played)
        about["episode"] = source.spec.episode.model_dump(exclude_defaults=True)
    return built, source, about


def _check_config(world: World, config: RecordingConfig, player_name: str, state_bytes: int) -> None:
    """Raises if the player cannot play with these settings, or if an episode would not fit in memory."""
    if not isinstance(config.player, str):
        match_buttons(config.player, player_name, config.buttons_with_mouse, world.name)
    elif not config.buttons and not (config.mouse and config.player_is("random")):
        raise JaxworldValueError(f"{world.name}: the {player_name} player needs at least one button.")
    if config.random_starts:
        check_random_starts(world)
    pixel_bytes = sum(_BYTES_PER_PIXEL[name] for name in config.frame_channels)
    row_bytes = state_bytes + math.prod(world.resolution) * pixel_bytes
    timeout = float(world.params.get("outcome/timeout", 0)) or math.inf
    require_memory(
        int(_EPISODE_COPIES * row_bytes * min(config.steps, timeout / config.repeat)),
        f"an episode of {config.steps:,} steps",
        "Use fewer steps or channels, or a lower resolution.",
    )


def _choose_action_list(config: RecordingConfig, stored: Mapping[str, Any] | None) -> ActionList | None:
    """Returns the actions that `action_index` numbers: an agent's own, or else the combinations of the keys."""
    if stored is not None and ActionList.from_about(stored) is None:
        return None  # a recording that began without the field cannot gain it
    # Every world takes the mouse, so an agent may move it even where the buttons have none.
    buttons = config.buttons_with_mouse if isinstance(config.player, str) else config.buttons + MOUSE_DELTAS
    return ActionList.from_agent(config.player, buttons) or ActionList.from_buttons(buttons)


def _describe_settings(
    world: World, source: Source | None, config: RecordingConfig, engine: str, player_name: str
) -> dict[str, Any]:
    """Returns the rest of a recording's metadata."""
    about = {
        "fingerprint": world.fingerprint,
        "kinds": world.kinds.names,
        "engine": engine,
        "params": describe_params(world),
        **describe_player(config.player),
    }
    if engine == "jaxworld":
        about["dynamics"] = world.dynamics
    if source is not None:
        about["view"] = source.spec.view.model_dump()
    about |= {
        "player": shareable_path(player_name),
        "buttons": [*config.buttons, MOUSE] if config.mouse else list(config.buttons),
        "channels": config.channels,
        "steps": config.steps,
        "repeat": config.repeat,
        "seed": config.seed,
        "random_starts": config.random_starts,
    }
    if config.hold > 1:
        about["hold"] = config.hold
    if config.frame_channels:
        about["resolution"] = world.resolution
    return about
