"""Each metric passes the real world with its renderer, and catches the fault that it is there for."""

import json
import re
import types

import chex
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.cli import main
from jaxworld.evaluate.video import image_metrics, judge, make_clips
from jaxworld.evaluate.video.action_scripts import random_script
from jaxworld.evaluate.video.ground_truth import MonsterStates, _label_frame
from jaxworld.evaluate.video.metrics import METRICS, Scores, beats
from jaxworld.evaluate.video.models import TeacherForcedRenderer
from jaxworld.evaluate.video.runner import Runner
from jaxworld.record.config import RecordingConfig
from jaxworld.record.players import inputs_to_action, random_inputs
from tests.evaluate.video import faulty
from tests.evaluate.video.faulty import SIZE, Faulty, Sliding

pytest.importorskip("vizdoom")
metrics = pytest.importorskip("skimage.metrics")

MARKUP_NAME = "<script>alert($1)</script> & 'co'"
TRUTH = "true frames"
BASELINE = "last frame repeated"


@pytest.fixture(scope="module")
def clips():
    return make_clips(jw.make("doom/arena", resolution=SIZE), count=8, frames=32, caption="<b>room</b>")


@pytest.fixture(scope="module")
def report(clips):
    faults = {
        "ignores actions": faulty.ignore_actions,
        "forgetful": faulty.forget_the_dead,
        "never empty": faulty.never_run_dry,
    }
    models = {MARKUP_NAME: faulty.TrueRenderer()} | {name: Faulty(fault) for name, fault in faults.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxworld.evaluate.video.runner._SINGLE_CLIPS", 2)
        return judge(models, clips, dimensions="state, persistence, picture")


def values(report, name):
    return types.SimpleNamespace(**{metric: figure["value"] for metric, figure in report.figures[name].items()})


def test_the_judges_read_true_frames(report):
    true = values(report, TRUTH)
    assert min(true.count, true.alive_or_dead, true.flashes, true.stays_dead) > 0.96
    assert min(true.action_following, true.points) > 0.9 and max(true.ghosts, true.dry_flashes) < 0.02


def test_the_real_world_with_its_renderer_is_the_ceiling(report):
    best = values(report, MARKUP_NAME)
    true = values(report, TRUTH)
    assert best.psnr > 49 and best.ssim > 0.99 and best.flow_mse < 0.01 and best.resumes == 1
    assert best.count == pytest.approx(true.count, abs=0.02)
    assert best.save_size > 10 * values(report, "ignores actions").save_size  # its carry holds the world
    assert report.figures[MARKUP_NAME]["psnr"]["rank"] == 1


def test_a_model_that_ignores_actions_is_not_ranked(report):
    ignoring = values(report, "ignores actions")
    assert (
        ignoring.action_following < 0.5
        and ignoring.flow_mse > 1
        and ignoring.looks_away < 0.3
        and ignoring.points < 0.5
    )
    assert not report.summary()["models"]["ignores actions"]["ranked"]
    assert {figure["rank"] for figure in report.figures["ignores actions"].values()} == {None}


def test_standing_still_does_not_pass_for_remembering(report):
    assert values(report, BASELINE).stays_dead == 0 and values(report, BASELINE).looks_away == 0


def test_forgetting_the_dead_is_caught(report):
    forgetful = values(report, "forgetful")
    assert forgetful.stays_dead < 0.2 and forgetful.action_following > 0.85 and forgetful.looks_away == 1
    assert forgetful.return_psnr < 35 and forgetful.alive_or_dead < values(report, MARKUP_NAME).alive_or_dead


def test_flashes_from_an_empty_gun_are_caught(report):
    assert values(report, "never empty").dry_flashes > 0.25 and values(report, MARKUP_NAME).dry_flashes < 0.02


def test_state_that_is_not_in_the_carry_is_caught(clips):
    assert (
        not Runner(faulty.HiddenState(), make_clips(clips.world, count=2, frames=4)).check_resumption().identical.any()
    )


def test_a_traced_model_makes_the_same_frames_as_a_called_one(clips):
    traced, called = (Runner(Sliding(traceable), clips) for traceable in (True, False))
    video = traced.generate(int)
    assert video.shape == (8, 32, *SIZE, 3) and (video[:, 0] != video[:, -1]).any()
    np.testing.assert_array_equal(video, called.generate(int))
    assert Runner(Sliding(True), make_clips(clips.world, count=2, frames=10)).check_resumption().identical.all()


def test_a_renderer_that_redraws_a_clip_gets_the_state_after_each_action(clips):
    fewer = make_clips(clips.world, count=2, frames=3)
    with pytest.MonkeyPatch.context() as patch:  # a frame that costs no compiling
        patch.setattr(jw.World, "render", lambda _, state: jw.Frame(np.full((*SIZE, 3), state.tick, "u1"), 0, 0, 0))
        video = Runner(TeacherForcedRenderer(faulty.TrueRenderer()), fewer).generate(int)
    np.testing.assert_array_equal(video[:, :, 0, 0, 0], [[12, 15, 18]] * 2)


def test_the_page_holds_its_pictures_and_no_markup_of_a_name(report, tmp_path):
    report.write(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.count("<script>") == 1 and "&lt;script&gt;alert($1)" in page and "<b>room" not in page
    sources = re.findall(r"(?:src|href)=['\"](.{11})", page)
    assert len(sources) == 4 + 5 * 6 and set(sources) == {"data:image/"}
    with pytest.raises(jw.JaxworldError, match="already exists"):
        report.write(tmp_path / "a.html")


def test_the_command_judges_a_users_model(clips, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    name = "tests.evaluate.video.faulty:Sliding"
    assert main(["evaluate", name, "--clips", "2", "--frames", "5", "--dimensions", "Latency", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["out"] == "report-2.html" and (tmp_path / "report.html").read_text() == "mine"
    assert result["models"][name]["role"] == "model given the true state"
    figures = result["models"][name]["figures"]
    assert set(figures) == {"action_following", "flow_mse", "frame_time", "response_time"}
    assert figures["response_time"]["value"] == pytest.approx(5 * figures["frame_time"]["value"] + 4 * 3000 / 35)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere", "neither a shipped model"),
        ("nowhere:make", "importing nowhere failed"),
        ("builtins:dict", "not a model with begin"),
        ("written written", "two models are called written"),
        ("written --world maze --out a.png", "End the name in .html"),
        ("written --world maze --moves mouse", "unknown --moves"),
        ("written --world maze --clips 1", "--clips must be"),
        ("written --world maze --episodes 3", "--episodes goes only with"),
        ("random --world maze --frames 3", "only with models that make frames"),
    ],
)
def test_bad_input_is_one_message(line, message, capsys):
    assert main(["evaluate", *line.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and len(output.err.strip().splitlines()) == 1 and not output.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"repeat": 2}, "Make them with repeat=2"),
        ({"stride": 0}, "mine: stride must be"),
        ({"resolution": (8, 8)}, "at least 16"),
        ({"advance": lambda *_: (np.zeros((1, *SIZE, 3)), None)}, r"mine: .* uint8\[1, 32, 32, 3\], not float64"),
    ],
)
def test_a_model_that_breaks_the_protocol_is_refused(clips, change, message):
    model = Faulty()
    vars(model).update(change)
    with pytest.raises(jw.JaxworldError, match=message):
        judge({"mine": model}, make_clips(clips.world, count=2, frames=1), dimensions=(), judges=())


def test_a_clip_is_what_its_actions_make_whatever_the_count(clips):
    fewer = make_clips(clips.world, count=2, frames=32)
    chex.assert_trees_all_equal(fewer.fields, {name: values[:2] for name, values in clips.fields.items()})
    turn = np.diff(clips.fields["state/entities/yaw"][:, 3:, 0])
    np.testing.assert_allclose(np.sin(turn), np.sin(3 * clips.script["yaw"]), atol=1e-4)


def test_play_has_the_distribution_of_a_recordings_random_player(clips):
    buttons = clips.world.buttons
    rng = np.random.default_rng(0)
    ours = random_script("play", buttons, 20_000, 3, rng)
    theirs = inputs_to_action(
        buttons, random_inputs(RecordingConfig("random", buttons, True, (), 20_000, 3, 0, False), rng)
    )
    for name in ("forward", "strafe", "attack", "yaw"):
        actual, expected = (
            [np.abs(steps).mean(), np.mean(np.diff(steps) != 0)] for steps in (ours[name], getattr(theirs, name))
        )
        np.testing.assert_allclose(actual, expected, rtol=0.12)
    keys, small, large = (random_script(moves, buttons, 99, 3, rng) for moves in ("keys", "small_mouse", "large_mouse"))
    assert [name for name in keys if keys[name].any()] == ["forward", "strafe"] and not small["forward"].any()
    assert 0 < np.abs(small["yaw"]).min() < np.abs(small["yaw"]).max() < np.abs(large["yaw"]).min()


def test_flow_finds_true_turns_and_not_their_mirror_image(clips):
    turning = make_clips(clips.world, jw.Action(yaw=np.array([[0.02], [-0.06]])), count=2, frames=12)
    rgb = turning.true_frames(SIZE).rgb
    flow = image_metrics.optical_flow(rgb[:, 3], rgb[:, 4:])
    assert Scores(*image_metrics.flow_accuracy(turning, flow)).summary()["value"] > 0.7
    assert Scores(*image_metrics.flow_accuracy(turning, -flow)).summary()["value"] < 0


def test_psnr_and_ssim_are_those_of_single_frames(clips):
    true, generated = np.split(clips.true_frames(SIZE).rgb[:2, :3], 2)
    ssim = [metrics.structural_similarity(*pair, channel_axis=-1) for pair in zip(true[0], generated[0], strict=True)]
    np.testing.assert_allclose(image_metrics.ssim(generated, true)[0], ssim, atol=1e-4)
    assert image_metrics.psnr(generated, true)[0, 1] == pytest.approx(
        metrics.peak_signal_noise_ratio(true[0, 1], generated[0, 1])
    )


@pytest.mark.parametrize(
    ("columns", "slots", "count"),
    [((12, 15), [0, 1], 2), ((9, 12), [0, 1], None), ((7, 11), [0], None), ((20, 21), [0], None)],
)
def test_only_large_uncovered_monsters_that_stand_apart_are_counted(columns, slots, count):
    instance = np.zeros((32, 32), int)
    instance[8:16, slice(*columns)] = 2
    instance[10:20, 5:8] = 1
    both = np.ones(2, bool)
    labels = _label_frame(
        instance, np.array([1, 2]), MonsterStates(both, ~both, both, np.array([100, 200]), np.zeros(2))
    )
    assert ([body.slot for body in labels.bodies], labels.living_count) == (slots, count)


def test_intervals_are_over_clips_and_comparisons_are_paired():
    values = np.random.default_rng(0).normal(size=(400, 1)).repeat(12, axis=1)
    assert np.ptp(Scores.from_values(values).summary()["interval"]) == pytest.approx(2 * 1.96 / 20, rel=0.15)
    assert [span["frames"] for span in Scores.from_values(values).over_time()][-1] == [11, 12]
    assert beats(Scores.from_values(values + 0.01), Scores.from_values(values), METRICS["psnr"])
    assert not beats(Scores.from_values(values[::-1] + 0.01), Scores.from_values(values), METRICS["psnr"])
