"""Turning an action back into ViZDoom's buttons."""

import itertools

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.action import action_from_buttons
from jaxworld.vizdoom.buttons import action_to_buttons

KEYS = ("attack", "move_left", "turn_left", "move_backward", "speed", "select_weapon3")


@pytest.mark.parametrize(
    "choices",
    [
        dict.fromkeys(KEYS, (0, 1)),
        dict.fromkeys(("strafe", "speed", "turn_right", "look_up", "select_next_weapon", "turn180"), (0, 1)),
        dict.fromkeys(("turn_left", "turn_right"), (0, 1)),
        dict.fromkeys(("look_up_down_delta", "turn_left_right_delta", "move_left_right_delta"), (-7, 0, 3)),
    ],
)
def test_it_is_the_inverse_of_action_from_buttons(choices):
    buttons = tuple(choices)
    values = np.array(list(itertools.product(*choices.values())), np.float32)
    actions = jax.device_get(action_from_buttons(buttons, values))
    for row, expected in enumerate(values):
        action = jax.tree.map(lambda field, row=row: field[row], actions)
        np.testing.assert_allclose(action_to_buttons(buttons, action, "task.cfg"), expected, atol=0.006)


def test_the_mouse_becomes_degrees():
    action = jw.Action(yaw=np.pi / 18, pitch=np.pi / 36, use=np.nan)
    np.testing.assert_allclose(action_to_buttons(("look_up_down_delta", "turn_left_right_delta"), action, ""), [5, -10])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (jw.Action(strafe=1.0), r"task.cfg: .*strafe=1.*MOVE_RIGHT.*are ATTACK, MOVE_LEFT"),
        (jw.Action(yaw=0.1), "TURN_LEFT_RIGHT_DELTA"),
        (jw.Action(turn=0.3), "held or not"),
        (jw.Action(keys=1), "SELECT_WEAPON1"),
    ],
)
def test_what_the_buttons_cannot_do_is_refused(action, message):
    with pytest.raises(jw.JaxworldError, match=message):
        action_to_buttons(KEYS, action, "task.cfg")
