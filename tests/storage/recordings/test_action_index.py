"""An action's index, against the buttons that made the action."""

import types

import numpy as np

from jaxworld.core.action import Action
from jaxworld.record.config import RecordingConfig
from jaxworld.record.players import inputs_to_action, random_inputs
from jaxworld.storage.recordings.action_index import ActionList


def as_fields(action):
    return {f"action/{name}": np.asarray(values) for name, values in vars(action).items() if values is not None}


def test_each_key_that_a_random_player_held_is_in_its_action():
    keys = ("move_left", "move_right", "look_up", "speed", "select_weapon2", "select_weapon3", "turn180")
    inputs = random_inputs(RecordingConfig("random", keys, False, (), 500, 35, 0, False), np.random.default_rng(0))
    listed = ActionList.from_about(ActionList.from_buttons(keys).to_about())
    indices = listed.find(as_fields(inputs_to_action(keys, inputs)), (500,))
    assert [set(listed.actions[index]) for index in indices] == [set(np.compress(row[:-2], keys)) for row in inputs]
    assert len(listed.actions) == 3 * 2 * 2 * 3 * 2 and listed.actions[0] == ()


def test_an_agents_own_list_keeps_its_order_and_its_deltas_and_other_actions_have_no_index():
    actions = (("attack",), ("attack", "turn_left_right_delta=-5"), ("turn_left_right_delta=1e+02",), ("attack",))
    listed = ActionList.from_agent(types.SimpleNamespace(actions=actions), ["attack", "turn_left_right_delta"])
    assert ActionList.from_about(listed.to_about()) == ActionList(actions, ())
    # The mouse moves in whole steps, and 5 degrees to the left become 911 of them.
    played = Action(attack=np.float32([1, 1, 1, 0, 0.5]), yaw=np.radians([5.004, 0, -5.004, 0, 0]))
    assert listed.find(as_fields(played), (5,)).tolist() == [1, 0, -1, -1, -1]


def test_an_agents_groups_give_their_combinations():
    agent = types.SimpleNamespace(actions=(), groups=(((), ("attack",)), (("jump",), ("use",))))
    listed = ActionList.from_agent(agent, ["attack", "jump", "use", "turn_left_right_delta"])
    assert listed == ActionList((("jump",), ("use",), ("attack", "jump"), ("attack", "use")), ("yaw",))


def test_there_is_no_list_without_keys_or_with_too_many():
    assert ActionList.from_agent(types.SimpleNamespace(actions=[0, 1]), ["attack"]) is None
    assert ActionList.from_buttons(["turn_left_right_delta"]) is None
    moves = ["move_forward", "move_backward", "move_left", "move_right", "turn_left", "turn_right"]
    others = ["jump", "crouch", "speed", "attack", "use", *(f"select_weapon{slot}" for slot in range(1, 8))]
    assert ActionList.from_buttons(moves + others) is None
