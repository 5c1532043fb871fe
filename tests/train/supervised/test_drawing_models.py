"""The neural renderer and the video model, trained at the smallest size and then used."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.learned.video.transformer import CONTROL
from jaxworld.record import record
from jaxworld.train import train
from jaxworld.train.config import read_config
from jaxworld.train.supervised.data import Data
from jaxworld.train.supervised.video.action_model import ActionVideoModel, VideoSettings
from jaxworld.train.supervised.video.dataset import Footage
from tests.conftest import assert_same

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

KEY = jax.random.key(0)
SIZE = (8, 8)
TINY = {"resolution": SIZE, "patch": 4, "width": 32, "depth": 1}
VIDEO = TINY | {"name": "video", "channels": 24, "window": 2}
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
    folder = tmp_path_factory.mktemp("drawing")
    (folder / "blue_room.toml").write_text(ROOM)
    channels = "state,rgb,depth,semantic"
    record(folder / "blue_room.toml", folder / "room", episodes=3, steps=31, channels=channels, resolution=SIZE)
    return folder


@pytest.fixture(scope="module")
def world(folder):
    return jw.make(folder / "blue_room.toml", resolution=SIZE)


def trained(folder, name, model, batches=2, recording="room", **optimiser):
    optimiser |= {"batch": 4, "batches": batches, "learning_rate": 0.01}
    config = {"learner": "supervised", "steps": 8 * batches, "model": model, "optimiser": optimiser}
    return jw.load(train(config | {"data": {"recordings": [folder / recording]}}, folder / name).out / "final")


@pytest.fixture(scope="module")
def renderer(folder):
    model = TINY | {"name": "renderer", "history": 1, "precision": "bfloat16"}
    return trained(folder, "renderer", model, batches=40, muon=True)


def test_the_renderer_learns_the_room_and_never_reads_the_textured_frame(folder, world, renderer):
    frame = world.render(world.reset(KEY))
    rgb, carry = renderer.draw(frame, renderer.start(), KEY)
    assert_same(renderer.draw(frame.replace(rgb=None, instance=None), renderer.start(), KEY), (rgb, carry))
    assert rgb.dtype == np.uint8 and carry.known.all()
    true = np.asarray(frame.rgb, float)
    assert np.square(rgb - true).mean() < np.square(true - true.mean(axis=(0, 1))).mean() * 0.8
    assert np.any(renderer.draw(frame, renderer.start(255 - frame.rgb[None]), KEY)[0] != rgb)


def test_the_renderer_refuses_what_it_cannot_draw(world, renderer):
    frame = world.render(world.reset(KEY))
    with pytest.raises(jw.JaxworldError, match=r"resolution=\(8, 8\)"):
        renderer.draw(frame.replace(depth=frame.depth[1:]), renderer.start(), KEY)
    with pytest.raises(jw.JaxworldError, match="the carry must come from"):
        renderer.draw(frame, None, KEY)
    with pytest.raises(jw.JaxworldError, match="uint8 frames of shape"):
        renderer.start(frame.rgb)


def test_rollout_draws_its_video_with_the_renderer(folder, renderer, capsys):
    painter = renderer.weights["painter"]
    white = {name: painter[name] | {"bias": painter[name]["bias"] + by} for name, by in (("own", 99), ("share", -99))}
    jw.save(folder / "white", renderer.replace(weights=renderer.weights | {"painter": painter | white}))
    command = ["rollout", str(folder / "blue_room.toml"), "--worlds", "1", "--steps", "2", "--json", "--out"]
    assert main([*command, str(folder / "neural.png"), "--renderer", str(folder / "white")]) == 0
    assert json.loads(capsys.readouterr().out)["resolution"] == list(SIZE)
    assert np.min(Image.open(folder / "neural.png")) == 255
    assert main([*command, str(folder / "not.png"), "--renderer", "agents/basic"]) == 2
    assert "is not a neural renderer" in capsys.readouterr().err


def test_each_phase_trains_its_own_weights_alone(folder):
    silent = VIDEO | {"keys": "none", "mouse": "none"}
    base = trained(folder, "base", silent)
    lora = trained(folder, "lora", silent | {"base": str(folder / "base"), "phase": "lora"})
    acting = trained(folder, "acting", VIDEO | {"base": str(folder / "lora"), "phase": "actions"})
    module = {name for name in acting.weights if name.startswith(CONTROL)}
    assert module and not module & base.weights.keys()
    assert_same({name: acting.weights[name] for name in acting.weights.keys() - module}, base.weights)
    assert_same(acting.adapters, lora.adapters)

    def film(model, action):
        carry, frames = model.begin(caption="A BLUE room!"), []
        for _ in range(4):  # past the window
            drawn, carry = model.advance(carry, action, None, KEY)
            frames.append(drawn)
        return np.concatenate(frames)

    dropped, still = acting.without_adapters(), jw.Action(yaw=0.0)
    assert np.any(film(acting, still) != film(dropped, still)) and film(dropped, still).shape == (16, *SIZE, 3)
    assert np.any(film(dropped, still) != film(dropped, jw.Action(yaw=1.0)))
    with pytest.raises(jw.JaxworldError, match="no word that this model knows: blue, room"):
        base.begin(caption="a desert")
    with pytest.raises(jw.JaxworldError, match=r"has width = 32, and \[model\] asks for 64"):
        trained(folder, "wider", VIDEO | {"base": str(folder / "base"), "width": 64})


def untrained(folder, state, **more):
    """With weights that are all set, as trained ones are."""
    data = Data([folder / "room"], "the test")
    settings = {name: value for name, value in VIDEO.items() if name != "name"} | {"frames": 100, "state": state}
    learner = ActionVideoModel(VideoSettings(**settings, **more, discrete=["turn_held"], sampling_steps=1), data)
    random = np.random.default_rng(0)
    weights = jax.tree.map(lambda one: np.float32(random.normal(0, 0.1, one.shape)), jax.eval_shape(learner.init, KEY))
    return learner, weights, next(learner.examples(data, 2, 0, 0))


def test_training_goes_on_from_the_forecaster_of_a_base(folder):
    learner, weights, _ = untrained(folder, "predicted")
    jw.save(folder / "forecasting", learner.product(weights))
    heir = untrained(folder, "predicted", base=str(folder / "forecasting"))[0]
    assert_same(jax.jit(heir.init)(KEY)["forecaster"], weights["forecaster"])


def test_a_base_is_found_beside_its_config(tmp_path):
    jw.save(tmp_path / "first", {"weights": np.ones(1)})
    tables = 'data.recordings = ["room"]\nmodel = { name = "video", base = "first" }'
    (tmp_path / "run.toml").write_text('learner = "supervised"\nsteps = 1\n' + tables)
    assert read_config(tmp_path / "run.toml").model["base"] == str(tmp_path / "first")


@pytest.mark.parametrize("use", ["given", "skeletons", "predicted"])
def test_the_state_reaches_the_frames(folder, world, use):
    learner, weights, _ = untrained(folder, use)
    model, state = learner.product(weights), world.place(world.reset(KEY), x=96.0, y=160.0, yaw=0.0)
    moved = world.place(state, x=170.0, y=130.0, yaw=0.0, entity=1)

    def frames(first, later):
        later = jax.tree.map(lambda field: jnp.stack([field] * 4), later)
        return model.advance(model.begin(world, first), jw.Action(), later, KEY)[0]

    assert model.reads_state == (use != "predicted")
    assert np.any(frames(state, state) != frames(state, moved)) == model.reads_state
    assert np.any(frames(state, state) != frames(moved, state)) != model.reads_state
    with pytest.raises(jw.JaxworldError, match="maze has others"):
        model.begin(jw.make("maze"), state)


def test_key_points_lie_on_the_entity_that_the_ordinary_renderer_draws(folder):
    learner, weights, _ = untrained(folder, "skeletons")
    sketcher, world = learner.product(weights).sketcher, jw.make(folder / "blue_room.toml", resolution=(32, 32))
    state = world.place(world.reset(KEY), x=96.0, y=160.0, yaw=0.4)
    spots = np.asarray(sketcher.skeletons(sketcher.sketch(state), (32, 32))).sum(axis=-1)
    body = np.argwhere(world.render(state).instance == state.entities.id[1])
    np.testing.assert_allclose(
        (np.indices((32, 32)) * spots).sum(axis=(1, 2)) / spots.sum(), body.mean(axis=0), atol=1.5
    )


def test_a_latent_does_not_see_later_ones_and_the_forecaster_has_a_gradient(folder):
    learner, weights, batch = untrained(folder, "predicted")
    model, (true, window) = learner.product(weights), learner._window(batch, KEY)
    denoise = jax.jit(lambda noisy: model.denoise(noisy, np.zeros((2, 2), "f4"), model.conditions(window)))
    changed = [np.any(denoise(true) != denoise(true.at[:, at].add(1)), axis=(0, 2, 3)).tolist() for at in range(2)]
    assert changed == [[True, True], [False, True]]
    gradient = jax.jit(jax.grad(lambda part: learner.loss(weights | {"forecaster": part}, batch, KEY)[0]))
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradient(weights["forecaster"])))


def test_runs_stay_in_one_episode_and_resume_when_the_frames_do_not_fit(tmp_path):
    recorder = jw.Recorder(tmp_path)
    for episode, rows in enumerate((5, 2, 6, 7, 4)):
        recorder.add({"row": 100 * episode + np.arange(rows)})

    def runs(start, count):
        batches = Footage(Data([tmp_path], "the test"), ["row"], 3, 8, lambda _, rows: rows["row"]).batches(8, 0, start)
        return np.array([next(batches) for _ in range(count)])

    whole = runs(0, 40)
    assert (np.diff(whole) == 1).all() and set((whole // 100).ravel()) == {0, 2, 3, 4}
    np.testing.assert_array_equal(runs(17, 23), whole[17:])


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
        trained(folder, "refused", VIDEO | changes)
