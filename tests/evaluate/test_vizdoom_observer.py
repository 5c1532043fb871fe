"""An agent's own observation function, in ViZDoom."""

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.evaluate.vizdoom_observer import VizdoomObserver
from jaxworld.learned.agent.user_code import UserCode
from jaxworld.vizdoom.tasks import open_task, read_settings

pytest.importorskip("vizdoom")


def make_observer(observe):
    agent = jw.Agent({}, (24, 32, 3), (), 4, (), (4,), False, user_observer=UserCode("mine").with_value(observe))
    return VizdoomObserver(agent, (240, 320))


def test_the_frame_and_the_players_numbers_are_vizdooms():
    def observe(world, state):
        frame = world.render(state)
        entities = state.entities
        return frame.rgb, frame.depth, entities.position[0, :2], entities.health[:1], entities.attributes["bullets"][0]

    observer = make_observer(observe)
    with open_task(read_settings("vizdoom:basic"), labels=observer.reads_depth) as task:
        rgb, depth, position, health, bullets = observer(task)
        np.testing.assert_array_equal(rgb, task.screen()[5::10, 5::10])
    assert (position.tolist(), health.tolist(), bullets) == ([-384, 32], [100], 50)
    assert depth[10, 2] < depth[10, 12] and 380 < depth[10, 12] < 470  # the far wall is 448 units ahead


@pytest.mark.parametrize(
    ("observe", "wanted"),
    [
        (lambda world, state: world.render(state).instance, "frame.instance"),
        (lambda world, state: state.entities.health[1], "state.entities.health of other entities"),
        (lambda world, state: state.entities.health.sum(), "all of state.entities.health"),
        (lambda world, state: state.entities.health / 100, "all of state.entities.health"),
    ],
)
def test_what_vizdoom_cannot_tell_is_refused_by_name(observe, wanted):
    with pytest.raises(jw.JaxworldError, match=f"function mine: it reads {wanted}, which ViZDoom cannot give"):
        make_observer(observe)
