"""The shipped agents, and the observations that an agent takes."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate import score
from jaxworld.storage.pretrained import pretrained_names

ROOT = Path(__file__).parents[3]
KEY = jax.random.key(0)
# By task: the minimum mean return, and the number of episodes that it is measured over.
TARGETS = {"basic": (70, 20), "defend_the_center": (10, 3), "health_gathering": (1500, 3), "my_way_home": (0.5, 6)}
TARGETS |= {"deadly_corridor": (1000, 6)}


@pytest.fixture(scope="module")
def agent():
    return jw.pretrained("Agents/Basic")


@pytest.mark.parametrize("task", TARGETS)
def test_a_shipped_agent_reaches_its_target_return_in_vizdoom(task):
    pytest.importorskip("vizdoom")
    min_return, episodes = TARGETS[task]
    assert score(f"agents/{task}", f"doom/{task}", engine="vizdoom", episodes=episodes).mean_return >= min_return


def test_shipped_checkpoints_are_small_and_each_has_its_config():
    sizes = {
        name: sum(path.stat().st_size for path in (ROOT / "checkpoints" / name).rglob("*") if path.is_file())
        for name in pretrained_names()
    }
    assert max(sizes.values()) <= 8e6
    assert sum(sizes.values()) <= 30e6
    elsewhere = {"doom/basic_video": "model_based/basic_video"}
    assert [name for name in sizes if not (ROOT / "experiments" / f"{elsewhere.get(name, name)}.toml").is_file()] == []


def test_a_larger_frame_is_sampled_at_the_centres_of_the_agents_pixels(agent):
    small = np.random.default_rng(0).integers(256, size=agent.shape, dtype=np.uint8)
    large = np.zeros((3 * agent.shape[0], 5 * agent.shape[1], 3), np.uint8)
    large[1::3, 2::5] = small
    np.testing.assert_array_equal(agent.resample(large), small)
    assert agent.resample(small[:1, :1]).shape == agent.shape


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((2, 8, 8, 3), np.uint8), None]
)
def test_anything_but_one_uint8_frame_is_refused(agent, frame):
    with pytest.raises(jw.JaxworldError, match="one uint8 frame"):
        agent.act(frame, agent.start(), KEY)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(jw.JaxworldError, match="Did you mean 'agents/basic'"):
        jw.pretrained("agents/basci")
