"""The small world that the environment tests share."""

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


@pytest.fixture(scope="session")
def corridor_file(tmp_path_factory):
    """A world in which running straight ahead wins."""
    path = tmp_path_factory.mktemp("corridor") / "corridor.toml"
    path.write_text(CORRIDOR)
    return path


@pytest.fixture(scope="session")
def corridor(corridor_file):
    return jw.make(corridor_file, resolution=(12, 16))
