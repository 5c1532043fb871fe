"""A video model on the page, with a model whose frames show what it was given."""

import pytest

import jaxworld as jw
from jaxworld.learned.video.base import ConditioningConfig
from jaxworld.play.video_loop import VideoLoop
from tests.play.room import Client, StubVideoModel


def test_each_tab_steers_a_video_of_its_own():
    with VideoLoop("stub", StubVideoModel(), None, 0) as loop:
        walker, watcher = Client(loop), Client(loop)
        walker.wait_until(lambda: walker.frame)
        walker.send("input", held=["move_forward"], yaw=0.6)
        walker.wait_until(lambda: walker.pixels[0, 0, 0] >= 3)
        assert walker.pixels[0, 0, 1] == 60  # the whole turn arrives, once
        watcher.wait_until(lambda: watcher.frame.get("frame", 0) >= 3)
        assert not watcher.pixels.any()

        walker.send("input")
        walker.send("restart")
        walker.wait_until(lambda: not walker.pixels.any())
        walker.send("pause", on=True)
        walker.wait_until(lambda: walker.status["paused"])
        assert walker.notice("step") == "a video model has no `step`"


def test_a_model_that_needs_the_state_is_refused():
    model = StubVideoModel()
    model.conditioning = ConditioningConfig("none", "none", "given", ())
    with pytest.raises(jw.JaxworldError, match="cannot be played without a simulator"):
        VideoLoop("stub", model, None, 0)
