"""Reading a .cfg, and playing it in ViZDoom."""

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.vizdoom.tasks import open_task, read_settings

pytest.importorskip("vizdoom")


@pytest.mark.parametrize(
    ("config", "error_type", "message"),
    [("vizdoom:basik.cfg", ValueError, "'basic.cfg'"), ("none.cfg", FileNotFoundError, "no such file")],
)
def test_an_unknown_config_is_refused(config, error_type, message):
    with pytest.raises(jw.JaxworldError, match=message) as raised:
        read_settings(config)
    assert isinstance(raised.value, error_type)


def test_an_idle_episode_lasts_until_the_timeout_or_the_cap():
    settings = read_settings("vizdoom:BASIC")
    assert settings.buttons == ("move_left", "move_right", "attack")
    with open_task(settings) as task:
        assert task.episode(lambda: np.zeros(3, bool), seed=0, steps=1000, repeat=7) == (-300, 300)
        assert task.episode(lambda: np.zeros(3, bool), seed=0, steps=5, repeat=4) == (-20, 20)


def test_a_value_that_vizdoom_skips_is_refused(tmp_path):
    (tmp_path / "task.cfg").write_text('available_buttons = { ATTACK }\nepisode_timeout = "50"\n')
    with pytest.raises(jw.JaxworldError, match="ViZDoom reads episode_timeout as 0"):
        read_settings(tmp_path / "task.cfg")
