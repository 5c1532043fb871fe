"""Scoring agents in jaxworld and in ViZDoom."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxworld as jw
from jaxworld.evaluate import episodes, score, scoring
from jaxworld.vizdoom.tasks import read_settings

# An episode lasts for a random number of ticks, and pays for each tick of `use`.
LOTTERY = """
[terrain]
grid = "@"

[episode]
buttons = ["use", "jump"]

[variables]
luck = 0

[[rules]]
when = "tick == 0"
then = "luck = integer(1, 150)"

[[rules]]
when = "pressed(use)"
then = "reward(1)"

[[rules]]
when = "tick + 1 >= luck"
then = "end()"
"""


class DelayedAgent:
    """Presses `use` from its 21st step on, so it scores only if its carry lasts."""

    repeat = 2

    def start(self):
        return 0

    def observe(self, world, state):
        return state.tick

    def act(self, observation, carry, key):
        return jw.Action(use=carry >= 20), carry + 1


class UntraceableDelayedAgent(DelayedAgent):
    def act(self, observation, carry, key):
        return jw.Action(use=1.0 if observation >= 40 and carry >= 20 else 0.0), carry + 1


class Gunner:
    """For `basic`, in either simulator: steps towards the reddest column, and fires when that is ahead."""

    repeat = 4
    xp = jnp

    def start(self):
        return None

    def act(self, frame, carry, key):
        height, width, _ = frame.shape
        band = frame[height * 45 // 100 : height * 55 // 100].astype(float)
        redness = self.xp.maximum(band[..., 0] - band[..., 1] - band[..., 2], 0).sum(axis=0) + 1e-6
        offset = (redness * self.xp.linspace(-1, 1, width)).sum() / redness.sum()
        return jw.Action(strafe=self.xp.sign(offset) * (abs(offset) > 0.06), attack=abs(offset) <= 0.06), None


class NumpyGunner(Gunner):
    xp = np


@pytest.fixture(scope="module")
def lottery(world_from):
    return world_from(LOTTERY, resolution=(8, 8)).without_stage("movement")


@pytest.fixture
def _needs_vizdoom():
    pytest.importorskip("vizdoom")


def test_every_episode_is_whole_and_the_carry_lasts_through_it(lottery):
    result = score(DelayedAgent(), lottery, episodes=200)
    np.testing.assert_array_equal(result.returns, np.maximum(result.lengths - 40, 0))
    assert stats.kstest(result.lengths, stats.uniform(0.5, 150).cdf).pvalue > 0.01
    assert result.interval == pytest.approx(stats.ttest_1samp(result.returns, 0).confidence_interval())
    assert (result.cut_off, result.notes, result.video) == (0, (), None)

    assert (score(DelayedAgent(), lottery, episodes=200).lengths == result.lengths).all()
    assert (score(DelayedAgent(), lottery, episodes=200, seed=1).lengths != result.lengths).mean() > 0.9
    capped = score(DelayedAgent(), lottery, episodes=200, cap=50)
    np.testing.assert_array_equal(capped.lengths, np.minimum(result.lengths, 50))
    assert capped.cut_off == np.sum(result.lengths >= 50) and "50 ticks" in capped.notes[0]


def test_an_agent_that_jax_cannot_trace_plays_too(lottery):
    result = score(UntraceableDelayedAgent(), lottery, episodes=5)
    np.testing.assert_array_equal(result.returns, np.maximum(result.lengths - 40, 0))
    assert result.mean_return > 0


def test_the_video_has_the_first_episodes_in_order(lottery):
    results = episodes.play_jaxworld(
        lottery, episodes.EpisodeConfig(DelayedAgent(), lottery.buttons, 200, 999, 2, 0, video_steps=150)
    )
    ticks = np.concatenate([np.arange(0, length, 2) for length in results.lengths])
    assert [int(state.tick) for state in results.snapshots] == ticks[:150].tolist()


@pytest.mark.usefixtures("_needs_vizdoom")
def test_an_agent_that_looks_beats_random_play_in_vizdoom(monkeypatch):
    monkeypatch.setattr(scoring, "_VIDEO_STEPS", 9)
    result = score(Gunner(), "doom/basic", engine="vizdoom", episodes=8, video=True)
    assert result.mean_return > 0 > score("random", "vizdoom:basic.cfg", engine="ViZDoom", episodes=8).mean_return
    assert result.video.shape == (9, 240, 320, 3) and result.video.std() > 10
    # This one runs in a single process, and fewer episodes are the first of more.
    assert score(NumpyGunner(), "doom/basic", engine="vizdoom", episodes=5).returns.tolist() == list(result.returns[:5])


@pytest.mark.usefixtures("_needs_vizdoom")
def test_vizdoom_keeps_a_configs_size_and_greyscale(tmp_path):
    wad = read_settings("vizdoom:basic").path.with_suffix(".wad")
    (tmp_path / "basic.wad").symlink_to(wad)
    lines = "doom_scenario_path = basic.wad", "available_buttons = { ATTACK }", "episode_timeout = 20"
    (tmp_path / "grey.cfg").write_text("\n".join([*lines, "screen_resolution = RES_200X150", "screen_format = GRAY8"]))
    video = score("random", tmp_path / "grey.cfg", engine="vizdoom", episodes=1, video=True).video
    assert video.shape[1:] == (150, 200, 3) and video.std() > 5 and (video[..., 0] == video[..., 2]).all()


@pytest.mark.usefixtures("_needs_vizdoom")
def test_vizdoom_plays_an_agent_with_deltas_on_the_wad_that_it_is_given(tmp_path):
    wad = read_settings("vizdoom:deadly_corridor").path.with_suffix(".wad")  # its reward is the distance gained
    lines = (
        "available_buttons = { MOVE_FORWARD_BACKWARD_DELTA }",
        "episode_timeout = 20",
        "screen_resolution = RES_256X144",
    )
    (tmp_path / "wide.cfg").write_text("\n".join(lines))
    agent = jw.Agent({}, (6, 8, 3), (("move_forward_backward_delta=25",),) * 2, 4, (), (4,), recurrent=False)
    blank = jnp.zeros((1, 1, *agent.shape), jnp.uint8), agent.start()[None], jnp.zeros((1, 1), bool)
    shapes = jax.eval_shape(agent.network.init, jax.random.key(0), *blank)["params"]
    agent = agent.replace(weights=jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes))
    result = score(agent, tmp_path / "wide.cfg", engine="vizdoom", episodes=1, wad=wad, skill=1)
    assert result.mean_return > 50
    assert result.resolution == (144, 256)


@pytest.mark.usefixtures("_needs_vizdoom")
@pytest.mark.parametrize(
    ("agent", "world", "options", "message"),
    [
        (DelayedAgent(), "doom/basic", {}, "DelayedAgent sees jaxworld's state"),
        (Gunner(), "doom/health_gathering", {}, "health_gathering.cfg: the agent chose"),
        (Gunner(), "maze", {}, "maze: ViZDoom needs a .cfg"),
        (Gunner(), "doom/basci", {}, "Did you mean 'doom/basic'"),
        (Gunner(), "doom/basic", {"bots": 1}, "leave out bots"),
    ],
)
def test_what_vizdoom_cannot_play_is_refused(agent, world, options, message):
    with pytest.raises(jw.JaxworldError, match=message):
        score(agent, world, engine="vizdoom", episodes=1, **options)


def test_what_is_no_agent_is_refused_by_name_and_cause(lottery, tmp_path):
    class BadResultAgent(DelayedAgent):
        def act(self, observation, carry, key):
            return 1, carry

    jw.save(tmp_path / "numbers", {"a": jnp.zeros(2)})
    for name in ("run/final", "broken"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        jw.save(tmp_path / name, jw.Agent({}, (8, 8, 3), (("use",), ("attack",)), 4, (), (8,), False))
    next((tmp_path / "broken").glob("*.json")).write_text('{"format": "jaxworld-checkpoint", "for')
    for agent, message in [
        (tmp_path / "numbers", "numbers: this is a dict, not an agent"),
        (tmp_path / "broken", "broken: .*damaged"),
        (tmp_path / "run", "run presses attack, which .*world.toml lacks"),
        ("randm", "Did you mean 'random'"),
        (jw.random_policy, "not an agent"),
        (BadResultAgent(), r"BadResultAgent.act must return \(jw.Action, carry\)"),
    ]:
        with pytest.raises(jw.JaxworldError, match=message):
            score(agent, lottery, episodes=200)
