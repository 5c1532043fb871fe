"""Whether a world plays like a task in the engine."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

import jax
import numpy as np
from jaxtyping import Array, UInt8

from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.action import BUTTONS, press
from jaxworld.core.state import State
from jaxworld.core.world import World, at_resolution
from jaxworld.errors import JaxworldValueError, listing, match_name
from jaxworld.evaluate.episodes import Play, Player, play_engine, play_world
from jaxworld.rollouts.transition import transition
from jaxworld.storage.media import tile
from jaxworld.validation import as_count, as_seed
from jaxworld.vizdoom.process import RESOLUTION
from jaxworld.vizdoom.tasks import Settings, open_task, read_settings

SHARE, STANDARD_ERRORS = 0.1, 3.0  # two means agree if they are within either
COMPARED_TICKS = 2100  # of an episode, unless another cap is given
MOST_EPISODES, MOST_REPEAT = 10_000, 1000
PLAYERS = get_args(Player)
_FILMS, _SHOWN_STEPS, _SPELL = 2, (0, 2, 5, 10, 20, 35), 3


class Statistic(NamedTuple):
    mean: float
    deviation: float  # the sample standard deviation
    error: float  # the standard error of the mean

    @classmethod
    def of(cls, values: np.ndarray) -> "Statistic":
        deviation = float(np.std(values, ddof=1))
        return cls(float(np.mean(values)), deviation, deviation / math.sqrt(len(values)))

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.error:.2g} (sd {self.deviation:.3g})"


class Pair(NamedTuple):
    ours: Statistic
    engine: Statistic

    @property
    def agrees(self) -> bool:
        """Within 10% of the engine's mean, or three standard errors of the difference."""
        noise = math.hypot(self.ours.error, self.engine.error)
        return abs(self.ours.mean - self.engine.mean) <= max(SHARE * abs(self.engine.mean), STANDARD_ERRORS * noise)

    def summary(self) -> dict[str, Any]:
        return {"ours": self.ours._asdict(), "engine": self.engine._asdict(), "agrees": self.agrees}


@dataclasses.dataclass(frozen=True)
class Comparison:
    world: str
    against: str
    player: Player
    episodes: int
    returns: Pair
    lengths: Pair  # ticks
    notes: tuple[str, ...]
    # Rows in pairs, ours above the engine's, under the same buttons. Chance differs, so monsters do too.
    picture: UInt8[np.ndarray, "height width 3"] | None = dataclasses.field(repr=False)

    @property
    def agrees(self) -> bool:
        return self.returns.agrees and self.lengths.agrees

    def summary(self) -> dict[str, Any]:
        """Everything but the picture, fit for JSON."""
        plain = {name: value for name, value in vars(self).items() if name != "picture"}
        return plain | {"returns": self.returns.summary(), "lengths": self.lengths.summary(), "agrees": self.agrees}


@standard_promotion()
def compare(
    world: World,
    config: str | Path,
    episodes: int = 200,
    player: str = "random",
    seed: int = 0,
    repeat: int = 4,
    *,
    cap: int = COMPARED_TICKS,
    picture: bool = True,
    advance: Callable[[int], None] = lambda _: None,
) -> Comparison:
    """Plays the buttons of a ViZDoom .cfg in the engine and in `world`.

    Args:
        config: a path, or a name such as "vizdoom:basic.cfg".
        player: "random" holds one button a step; "scripted" aims, dodges and collects.
        cap: the ticks after which both are cut off, if the .cfg has no timeout.
        advance: called with a number of finished episodes, which add up to twice `episodes`.
    """
    episodes, repeat = as_count(episodes, "episodes", 2, MOST_EPISODES), as_count(repeat, "repeat", most=MOST_REPEAT)
    cap, seed = as_count(cap, "cap"), as_seed(seed)
    player = cast(Player, match_name(player, PLAYERS, "player"))
    if world.players != 1:
        raise JaxworldValueError(f"{world.name} has {world.players} players; only a world with one can be compared.")
    settings = read_settings(config)._replace(resolution=RESOLUTION)
    if unknown := [button.upper() for button in settings.buttons if button not in BUTTONS]:
        raise JaxworldValueError(
            f"{settings.path}: the players cannot press {listing(unknown)}. Compare a copy without."
        )
    notes = []
    if set(world.buttons) != set(settings.buttons):
        notes.append(
            f"The world's buttons ({listing(world.buttons)}) differ from the .cfg's ({listing(settings.buttons)}). "
            "Both played the .cfg's."
        )
    if not settings.timeout:
        notes.append(f"The .cfg has no timeout, so episodes are cut off after {cap:,} ticks in both.")

    world = at_resolution(world, RESOLUTION)
    # Twice the timeout, so that a world whose own is longer or missing shows as a difference.
    steps = math.ceil((2 * settings.timeout or cap) / repeat)
    play = Play(player, settings.buttons, episodes, steps, repeat, seed)
    theirs, ours = play_engine(settings, play, advance), play_world(world, play, advance)
    return Comparison(
        world=world.name,
        against=str(config),
        player=player,
        episodes=episodes,
        returns=Pair(Statistic.of(ours.returns), Statistic.of(theirs.returns)),
        lengths=Pair(Statistic.of(ours.lengths), Statistic.of(theirs.lengths)),
        notes=tuple(notes),
        picture=side_by_side(world, settings, seed, repeat) if picture else None,
    )


def side_by_side(world: World, settings: Settings, seed: int, repeat: int) -> UInt8[np.ndarray, "height width 3"]:
    """The first frames and some later ones, under the same random buttons."""
    random, frames = np.random.default_rng(seed), []
    with open_task(settings) as task:
        for film_seed in random.integers(2**31, size=_FILMS).tolist():
            pressed = random.integers(len(settings.buttons), size=_SHOWN_STEPS[-1]).repeat(_SPELL)[: _SHOWN_STEPS[-1]]
            held = np.eye(len(settings.buttons), dtype=bool)[pressed]
            states = [world.reset(jax.random.key(film_seed))]
            for buttons in held:
                states.append(_hold(world, states[-1], buttons, settings.buttons, repeat))
            frames += [np.asarray(world.render(states[step]).rgb) for step in _SHOWN_STEPS]
            frames += list(task.film(held, seed=film_seed, repeat=repeat)[list(_SHOWN_STEPS)])
    return tile(np.stack(frames), columns=len(_SHOWN_STEPS))


@jax.jit(static_argnames=("buttons", "repeat"))
def _hold(world: World, state: State, held: Array, buttons: tuple[str, ...], repeat: int) -> State:
    return transition(world, state, press(buttons, held), repeat).state
