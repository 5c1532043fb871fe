"""ViZDoom's tasks. benchmarks/tasks.py compares all of them with ViZDoom at length."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.resources import tree_bytes
from jaxworld.evaluate import compare, score
from jaxworld.vizdoom.tasks import read_settings
from jaxworld.worlds.catalogue import list_worlds

pytest.importorskip("vizdoom")

NOT_IN_VIZDOOM = ("doom/arena", "doom/duel")  # ViZDoom has no such tasks
TASKS = [
    name.removeprefix("doom/") for name in list_worlds() if name.startswith("doom/") and name not in NOT_IN_VIZDOOM
]


@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_vizdooms_buttons_and_timeout(task):
    world = jw.make(f"doom/{task}")
    settings = read_settings(f"vizdoom:{task}")
    assert world.buttons == settings.buttons
    assert world.params["outcome/timeout"] == settings.timeout


def test_a_task_pays_only_for_what_it_uses():
    assert len(TASKS) == 13
    assert tree_bytes(jax.eval_shape(jw.make("doom/defend_the_center").reset, jax.random.key(0))) < 8000
    assert not {"weapons", "behaviour", "projectiles"} & set(jw.make("doom/health_gathering").stages)
    assert not {"projectiles", "hazards"} & set(jw.make("doom/basic").stages)


def test_on_skill_5_a_scripted_task_has_room_for_the_drops_of_later_lives():
    normal, nightmare = (jw.make("vizdoom:deadly_corridor.cfg", skill=skill).kinds.pool_ends for skill in (3, 5))
    assert np.diff(nightmare)[-1] >= np.diff(normal)[-1] + 2 * 6


def test_random_play_defends_the_centre_as_long_as_in_vizdoom():
    result = compare(jw.make("doom/defend_the_center"), "vizdoom:defend_the_center", 32, picture=False)
    assert result.agrees


def test_an_agent_scores_alike_here_and_in_vizdoom():
    ours, real = (score("agents/basic", "doom/basic", engine=name, episodes=48) for name in ("jaxworld", "vizdoom"))
    assert ours.mean_return == pytest.approx(real.mean_return, rel=0.1)
    assert np.ptp(ours.returns) > 20
