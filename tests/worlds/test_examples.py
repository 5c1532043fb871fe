"""Each example is played to its end by a script that reads the state."""

import functools
import math
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.kinds import Activity

EXAMPLES = Path(jw.__file__).parent / "worlds" / "examples"
BUTTONS = {"forward": 0.0, "yaw": 0.0, "use": 0.0, "attack": 0.0, "sprint": 0.0}


@functools.cache
def load_example(name: str) -> jw.World:
    return jw.make(EXAMPLES / f"{name}.toml", resolution=(8, 8))


class Game:
    """One episode of an example, played a tick at a time."""

    def __init__(self, name: str, seed: int = 0) -> None:
        self.world = load_example(name)
        self.state = self.world.reset(jax.random.key(seed))
        self.rewards: list[float] = []

    @property
    def xy(self) -> np.ndarray:
        return np.asarray(self.state.entities.position)[0, :2]

    @property
    def is_over(self) -> bool:
        return bool(self.state.terminated) or bool(self.state.truncated)

    @property
    def large_rewards(self) -> list[float]:
        """The rewards so far, without the small living reward of each tick."""
        return [round(reward, 2) for reward in self.rewards if abs(reward) > 0.01]

    def positions(self, kind: str) -> list[np.ndarray]:
        """Returns the x and y of the living entities of a kind, nearest first."""
        entities = jax.device_get(self.state.entities)
        is_living = (
            entities.active & (entities.kind == self.world.kinds.index(kind)) & (entities.activity < Activity.DEATH)
        )
        return sorted(entities.position[is_living, :2], key=lambda place: np.linalg.norm(place - self.xy))

    def tick(self, towards: np.ndarray | None = None, **buttons: float) -> None:
        if towards is not None:
            dx, dy = towards - self.xy
            buttons["yaw"] = math.remainder(math.atan2(dy, dx) - np.asarray(self.state.entities.yaw)[0], math.tau)
        self.state = self.world.step(self.state, jw.Action(**BUTTONS | {k: float(v) for k, v in buttons.items()}))
        self.rewards.append(np.asarray(self.state.reward)[0].item())

    def ticks(self, limit: int = 3000) -> Iterator[int]:
        for tick in range(limit):
            if self.is_over:
                return
            yield tick

    def walk(self, *cells: tuple[float, float], until: Callable[[], bool] = lambda: False, **buttons: float) -> None:
        """Walks through grid cells, given by column and by row from the bottom, for at most 150 ticks each."""
        for goal in (np.array(cells) + 0.5) * 64:
            for _ in self.ticks(150):
                if until() or np.linalg.norm(goal - self.xy) < 12:
                    break
                self.tick(goal, **{"forward": 0.6} | buttons)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_an_example_describes_itself_and_needs_no_iwad(path: Path) -> None:
    assert tomllib.loads(path.read_text())["description"]
    assert set(load_example(path.stem).kinds.names) <= {"player", *tomllib.loads(path.read_text())["kinds"]}


def test_a_forager_wins_on_berries_that_grow_back() -> None:
    game = Game("forage")
    for _ in game.ticks():
        berries = game.positions("berry")
        game.tick(berries[0] if berries else None, forward=0.6 * bool(berries))
    assert game.state.variables["eaten"] == 12
    assert game.large_rewards[-1] == 6
    assert game.state.overflow == 0


def test_an_idle_forager_starves() -> None:
    game = Game("forage")
    for _ in game.ticks():
        game.tick()
    assert game.large_rewards == [-5]
    assert abs(len(game.rewards) - 100 / 0.08) <= 1


def test_the_gate_opens_only_to_the_key() -> None:
    game = Game("locked_gate")
    column, row = game.positions("brass_key")[0] // 64
    game.walk((2, 3), (8, 3), use=1)
    assert game.xy[0] < 6 * 64 and game.large_rewards == []
    way = [(3, 3), (3, 1)] if row == 1 else [(column, 3)]
    game.walk(*way, (column, row), *way[::-1], (8, 3))
    assert game.xy[0] < 6 * 64 and game.large_rewards == [0.25]
    game.walk((8, 3), (8, 4), use=1)
    assert game.large_rewards == [0.25, 0.25, 1] and game.state.terminated


def test_the_warden_passes_whoever_stops_when_he_turns() -> None:
    game = Game("red_light")
    for _ in game.ticks():
        game.tick(forward=math.cos(np.asarray(game.state.entities.yaw)[1]) > 0)
    assert game.large_rewards == [1]


def test_the_warden_sends_a_runner_back() -> None:
    game = Game("red_light")
    for _ in game.ticks(46):
        game.tick(forward=1)
    assert game.large_rewards == [-0.25]
    assert game.xy.tolist() == [96, 160]


def test_the_t_maze_pays_for_remembering_the_cue() -> None:
    cues = set()
    for seed in range(6):
        game = Game("t_maze", seed)
        obeys = seed % 2 == 0
        game.tick()
        left = bool(game.positions("left_cue"))
        assert left != bool(game.positions("right_cue"))
        game.walk((9, 3))
        assert not game.positions("left_cue") and not game.positions("right_cue")
        game.walk((9, 5 if left == obeys else 1))
        assert game.large_rewards == [1 if obeys else -1] and game.state.terminated
        cues.add(left)
    assert cues == {False, True}


def test_pads_and_the_spring_cross_the_lava_unhurt() -> None:
    game = Game("lava_pads")
    game.walk((3, 5), until=lambda: game.xy[0] > 400)
    game.walk((13, 5), forward=1)
    game.walk((14, 4), until=lambda: game.xy[1] < 128)
    game.walk((3, 1))
    assert game.large_rewards == [1] and game.state.entities.health[0] == 100


def test_wading_through_the_lava_kills() -> None:
    game = Game("lava_pads")
    game.walk((1, 3), (3, 1), forward=1, sprint=1)
    assert game.large_rewards == [-1] and game.state.terminated


def test_a_player_who_aims_and_shoots_survives_the_last_stand() -> None:
    game = Game("last_stand")
    for _ in game.ticks():
        wraiths = game.positions("wraith")
        game.tick(wraiths[0] if wraiths else None, attack=bool(wraiths))
    assert game.large_rewards == [1] * 9 + [6] and game.state.overflow == 0


def test_the_wraiths_kill_whoever_does_not_shoot() -> None:
    game = Game("last_stand")
    for _ in game.ticks():
        game.tick()
    assert game.large_rewards == [-5] and game.state.terminated
