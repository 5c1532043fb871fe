"""Discrete action sets."""

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.learned.agent.actions import default_actions, index_to_action, parse_actions

BUTTONS = ("attack", "move_forward", "turn_left_right_delta")


def test_a_delta_has_a_default_action_for_each_way():
    actions = default_actions(BUTTONS)
    assert actions[:3] == ((), ("attack",), ("move_forward",))
    np.testing.assert_allclose(np.degrees(index_to_action(actions, np.arange(5)).yaw), [0, 0, 0, 3.5, -3.5], atol=0.01)


def test_alternatives_stand_for_all_their_combinations():
    actions = parse_actions(["none", "turn_left_right_delta=+2|none + Attack|move_forward"], BUTTONS)
    turn = "turn_left_right_delta=2"
    assert actions == ((), ("attack", turn), ("move_forward", turn), ("attack",), ("move_forward",))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("turn_left_right_delta", "needs a number"),
        ("turn_left_right_delta=nan", "needs a number"),
        ("attack=2", "takes no value"),
        ("+".join(["none|attack"] * 40), "the limit is 1,024"),
    ],
)
def test_a_wrong_action_is_refused(name, message):
    with pytest.raises(jw.JaxworldError, match=message):
        parse_actions([name], BUTTONS)
