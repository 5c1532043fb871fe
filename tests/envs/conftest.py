"""The small worlds that the environment tests share."""

import pytest

import jaxworld as jw

CORRIDOR = '''
[terrain]
grid = """
######
#@..G#
######
"""
legend.G = { tag = "far" }

[episode]
buttons = ["move_forward", "move_backward", "turn_left"]
timeout = 62
living_reward = -1

[variables]
luck = 0

[[rules]]
when = "tick == 0"
then = "luck = uniform(0, 1)"

[[rules]]
when = "inside(player, far)"
then = ["reward(100)", "end()"]
'''

RACE = '''
[terrain]
grid = """
@..G
@..G
"""
legend.G = { tag = "far" }

[episode]
players = 2
buttons = ["move_forward"]
timeout = 62
combat = false

[[rules]]
each = "player"
when = "tick == 0"
then = "self.angle = uniform(0, 2)"

[[rules]]
each = "player"
when = "inside(self, far)"
then = ["reward(1, self)", "end()"]
'''


@pytest.fixture(scope="session")
def corridor_file(tmp_path_factory):
    """A world in which running straight ahead wins."""
    path = tmp_path_factory.mktemp("corridor") / "corridor.toml"
    path.write_text(CORRIDOR)
    return path


@pytest.fixture(scope="session")
def corridor(corridor_file):
    return jw.make(corridor_file, resolution=(12, 16))


@pytest.fixture(scope="session")
def race(world_from):
    return world_from(RACE, resolution=(12, 16))


@pytest.fixture(scope="session")
def maze():
    """Six levels, whose episodes last 10 ticks. The rollouts' tests compile the same world."""
    world = jw.make("maze", levels=range(3, 9), resolution=(8, 8))
    return world.with_params({"outcome/timeout": 10, "outcome/living_reward": 1})
