"""The neural renderer and the video model, trained at the smallest size and then used."""

import functools
import json

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.learned.video.action_conditioning import CONTROL_PREFIX
from jaxworld.record import record
from jaxworld.train import train
from jaxworld.train.config import read_config
from jaxworld.train.supervised.data import Dataset
from jaxworld.train.supervised.video.action_model import ActionVideoModel, VideoSettings
from jaxworld.train.supervised.video.dataset import ClipSampler
from jaxworld.train.supervised.video.renderer import RendererModel, RendererSettings
from jaxworld.train.supervised.video.warping_model import WarpingSettings, WarpingVideoTrainer

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

KEY = jax.random.key(0)
SIZE = (8, 8)
TINY = {"resolution": SIZE, "patch": 4, "width": 32, "depth": 1}
VIDEO = TINY | {"name": "video", "channels": 24, "window": 2}
WARPING = TINY | {"name": "warping_video"}
ROOM = '''[terrain]
grid = """
#####
#@..#
#...#
#####
"""
[kinds.post]
health = 5
solid = true
[[spawns]]
kind = "post"
at = [200, 160]
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    (folder / "blue_room.toml").write_text(ROOM)
    channels = "state,rgb,depth,semantic"
    record(
        folder / "blue_room.toml",
        folder / "room",
        episodes=3,
        steps=31,
        channels=channels,
        resolution=SIZE,
        buttons="move_forward,turn_left,mouse",
    )
    return folder


@pytest.fixture(scope="module")
def world(folder):
    return jw.make(folder / "blue_room.toml", resolution=SIZE)


def train_model(folder, name, model, batches=2, **optimiser):
    config = {
        "learner": "supervised",
        "steps": 8 * batches,
        "data": {"recordings": [folder / "room"]},
        "model": model,
        "optimiser": optimiser | {"batch": 4, "batches": batches, "learning_rate": 0.01},
    }
    return jw.load(train(config, folder / name).out / "final")


@pytest.fixture(scope="module")
def renderer(folder):
    model = TINY | {"name": "renderer", "history": 1, "precision": "bfloat16"}
    return train_model(folder, "renderer", model, batches=40, muon=True)


@pytest.fixture(scope="module")
def untrained(folder):
    """A function from a state mode to a training model, nonzero random weights like trained ones, and a batch."""
    data = Dataset([folder / "room"], "the test")
    sizes = {name: value for name, value in VIDEO.items() if name != "name"}

    @functools.cache
    def make(state, base=None, warping=False):
        shared = {"frames": 100, "state": state, "base": base, "discrete": ["turn_held"], "sampling_steps": 1}
        if warping:
            trainer = WarpingVideoTrainer(WarpingSettings(**TINY, **shared), data)
        else:
            trainer = ActionVideoModel(VideoSettings(**sizes, **shared), data)
        rng = np.random.default_rng(0)
        shapes = jax.eval_shape(trainer.init, KEY)
        weights = jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.1, leaf.shape)), shapes)
        return trainer, weights, next(trainer.batches(data, 2, 0, 0))

    return make


def test_the_renderer_learns_the_room_and_never_reads_the_textured_frame(world, renderer):
    frame = world.render(world.reset(KEY))
    rgb, carry = jax.device_get(renderer.draw(frame, renderer.start(), KEY))
    without_rgb = frame.replace(rgb=None, instance=None)
    chex.assert_trees_all_equal(renderer.draw(without_rgb, renderer.start(), KEY), (rgb, carry))
    assert rgb.dtype == np.uint8
    assert carry.known.all()
    target = np.asarray(frame.rgb, float)
    assert np.square(rgb - target).mean() < np.square(target - target.mean(axis=(0, 1))).mean() * 0.8
    inverted_history = renderer.start(255 - np.asarray(frame.rgb)[None])
    assert not np.array_equal(renderer.draw(frame, inverted_history, KEY)[0], rgb)


def test_a_renderer_can_be_trained_with_no_history_at_all(folder):
    data = Dataset([folder / "room"], "the test")
    trainer = RendererModel(RendererSettings(**TINY, frames=100, history=1, dropped=1), data)
    loss, _ = jax.eval_shape(trainer.loss, jax.eval_shape(trainer.init, KEY), next(trainer.batches(data, 2, 0, 0)), KEY)
    assert loss.shape == ()


def test_the_renderer_refuses_what_it_cannot_draw(world, renderer):
    frame = world.render(world.reset(KEY))
    with pytest.raises(jw.JaxworldError, match=r"resolution=\(8, 8\)"):
        renderer.draw(frame.replace(depth=frame.depth[1:]), renderer.start(), KEY)
    with pytest.raises(jw.JaxworldError, match="the carry must come from"):
        renderer.draw(frame, None, KEY)
    with pytest.raises(jw.JaxworldError, match="uint8 frames of shape"):
        renderer.start(frame.rgb)


def test_rollout_draws_its_video_with_the_renderer(folder, renderer, capsys):
    weights = jax.tree.map(np.array, renderer.weights)
    weights["painter"]["own"]["bias"] += 99  # generates white
    weights["painter"]["share"]["bias"] -= 99  # and warps nothing from the previous frame
    jw.save(folder / "white", renderer.replace(weights=weights))
    command = ["rollout", str(folder / "blue_room.toml"), "--worlds", "1", "--steps", "2", "--json", "--out"]
    assert main([*command, str(folder / "neural.png"), "--renderer", str(folder / "white")]) == 0
    assert json.loads(capsys.readouterr().out)["resolution"] == list(SIZE)
    assert np.min(Image.open(folder / "neural.png")) == 255
    assert main([*command, str(folder / "not.png"), "--renderer", "agents/basic"]) == 2
    assert "is not a neural renderer" in capsys.readouterr().err


def test_each_phase_trains_its_own_weights_alone(folder):
    no_actions = WARPING | {"keys": "none", "mouse": "none"}
    base = train_model(folder, "base", no_actions)
    lora = train_model(folder, "lora", no_actions | {"base": str(folder / "base"), "phase": "lora"})
    model = train_model(folder, "actions", WARPING | {"base": str(folder / "lora"), "phase": "actions"}, batches=8)
    action_module = {name for name in model.weights if name.startswith(CONTROL_PREFIX)}
    assert action_module
    assert not action_module & base.weights.keys()
    frozen = {name: layer for name, layer in model.weights.items() if name not in action_module}
    chex.assert_trees_all_equal(frozen, base.weights)
    chex.assert_trees_all_equal(model.adapters, lora.adapters)

    def generate(model, action):
        carry = model.begin(caption="A BLUE room!")
        video = []
        for _ in range(4):
            frames, carry = model.advance(carry, action, None, KEY)
            video.append(frames)
        return np.concatenate(video)

    still = generate(model.without_adapters(), jw.Action(yaw=0.0))
    chex.assert_shape(still, (4 * model.stride, *SIZE, 3))
    assert np.any(still != generate(model, jw.Action(yaw=0.0)))
    assert np.any(still != generate(model.without_adapters(), jw.Action(yaw=1.0)))
    with pytest.raises(jw.JaxworldError, match="no word that this model knows: blue, room"):
        base.begin(caption="a desert")
    with pytest.raises(jw.JaxworldError, match=r"has width = 32, and \[model\] asks for 64"):
        train_model(folder, "wider", WARPING | {"base": str(folder / "base"), "width": 64})


def test_training_goes_on_from_the_forecaster_of_a_base(folder, untrained):
    trainer, weights, _ = untrained("predicted")
    jw.save(folder / "forecasting", trainer.export(weights))
    fine_tuner, _, _ = untrained("predicted", base=str(folder / "forecasting"))
    forecaster = jax.jit(lambda key: fine_tuner.init(key)["forecaster"])(KEY)
    chex.assert_trees_all_equal(forecaster, weights["forecaster"])


def test_a_base_is_found_beside_its_config(tmp_path):
    jw.save(tmp_path / "first", {"weights": np.ones(1)})
    tables = 'data.recordings = ["room"]\nmodel = { name = "video", base = "first" }'
    (tmp_path / "run.toml").write_text('learner = "supervised"\nsteps = 1\n' + tables)
    assert read_config(tmp_path / "run.toml").model["base"] == str(tmp_path / "first")


@pytest.mark.parametrize("mode", ["given", "skeletons", "predicted"])
@pytest.mark.parametrize("warping", [False, True])
def test_the_state_reaches_the_frames(world, untrained, mode, warping):
    trainer, weights, _ = untrained(mode, warping=warping)
    model = trainer.export(weights)
    state = world.place(world.reset(KEY), x=96.0, y=160.0, yaw=0.0)
    moved = world.place(state, x=170.0, y=130.0, yaw=0.0, entity=1)

    @jax.jit
    def generate(model, first_state, later_state):
        later_states = jax.vmap(lambda: later_state, axis_size=model.stride)()
        return model.advance(model.begin(world, first_state), jw.Action(), later_states, KEY)[0]

    frames = np.asarray(generate(model, state, state))
    assert model.reads_state == (mode != "predicted")
    assert np.array_equal(frames, generate(model, state, moved)) != model.reads_state
    assert np.array_equal(frames, generate(model, moved, state)) == model.reads_state
    with pytest.raises(jw.JaxworldError, match="maze has others"):
        model.begin(jw.make("maze"), state)


def test_key_points_lie_on_the_entity_that_the_ordinary_renderer_draws(folder, untrained):
    trainer, weights, _ = untrained("skeletons")
    encoder = trainer.export(weights).sketcher
    world = jw.make(folder / "blue_room.toml", resolution=(32, 32))
    state = world.place(world.reset(KEY), x=96.0, y=160.0, yaw=0.4)
    heatmaps = jax.jit(lambda state: encoder.keypoint_heatmaps(encoder.encode(state), (32, 32)))(state)
    heatmap = np.asarray(heatmaps).sum(axis=-1)
    centre = (np.indices((32, 32)) * heatmap).sum(axis=(1, 2)) / heatmap.sum()
    body_pixels = np.argwhere(np.asarray(world.render(state).instance) == np.asarray(state.entities.id)[1])
    np.testing.assert_allclose(centre, body_pixels.mean(axis=0), atol=1.5)


def test_the_transformers_window_slides_and_its_actions_count(untrained):
    trainer, weights, _ = untrained("none")
    model = trainer.export(weights)

    def generate(yaw):
        carry = model.begin(caption="blue room")
        for _ in range(model.window + 1):
            frames, carry = model.advance(carry, jw.Action(yaw=yaw), None, KEY)
        return np.asarray(frames)

    assert generate(0.0).shape == (4, *SIZE, 3)
    assert np.any(generate(0.0) != generate(1.0))


def test_a_latent_does_not_attend_to_later_ones(untrained):
    trainer, weights, batch = untrained("predicted")
    model = trainer.export(weights)

    @jax.jit
    def denoise(offsets):
        latents, window = trainer._make_window(batch, KEY)
        noisy = latents + offsets[None, :, None, None]
        return model.denoise(noisy, np.zeros((2, 2), np.float32), model.build_conditioning(window))

    unchanged = np.asarray(denoise(np.zeros(2, np.float32)))
    changed = [np.any(unchanged != np.asarray(denoise(offsets)), axis=(0, 2, 3)) for offsets in np.eye(2, dtype="f4")]
    np.testing.assert_array_equal(changed, [[True, True], [False, True]])


def test_the_forecaster_has_a_gradient(untrained):
    trainer, weights, batch = untrained("predicted")

    def loss(forecaster):
        return trainer.loss(weights | {"forecaster": forecaster}, batch, KEY)[0]

    gradients = jax.device_get(jax.jit(jax.grad(loss))(weights["forecaster"]))
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradients))


def test_clips_stay_in_one_episode_and_resume_when_the_frames_do_not_fit(tmp_path):
    recorder = jw.Recorder(tmp_path)
    for episode, rows in enumerate((5, 2, 6, 7, 4)):
        recorder.add({"row": 100 * episode + np.arange(rows)})

    def sample(start, count):
        sampler = ClipSampler(Dataset([tmp_path], "the test"), ["row"], 3, 8, lambda _, episode: episode["row"])
        batches = sampler.batches(8, 0, start)
        return np.array([next(batches) for _ in range(count)])

    uninterrupted = sample(0, 40)
    assert (np.diff(uninterrupted) == 1).all()
    assert set((uninterrupted // 100).ravel()) == {0, 2, 3, 4}
    np.testing.assert_array_equal(sample(17, 23), uninterrupted[17:])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patch": 3}, "must divide both sides of 8x8"),
        ({"width": 40}, "multiple of 32"),
        ({"channels": 1000}, "at most 192"),
        ({"phase": "lora"}, "needs a `base`"),
        ({"base": "agents/basic"}, "must be a video model"),
        ({"window": 20}, "no episode has the 84 rows"),
        ({"state": "given", "discrete": ["mana"]}, "has no attribute mana"),
    ],
)
def test_a_config_that_cannot_be_trained_is_refused(folder, changes, message):
    with pytest.raises(jw.JaxworldError, match=message):
        train_model(folder, "refused", VIDEO | changes)
