"""Matching a learned stage's kinds, attributes and events to a world's."""

import jax.numpy as jnp
import pytest

import jaxworld as jw
from jaxworld.core.kinds import Pool
from jaxworld.learned.binding import Binding

pytestmark = pytest.mark.usefixtures("inside_jaxworld")

GEMS = '[terrain]\ngrid = "@"\n[kinds.gem]\n[[spawns]]\nkind = "gem"'


@pytest.fixture(scope="module")
def world(world_from):
    return world_from(GEMS)


def test_kinds_are_matched_by_name_and_not_by_number(world):
    binding = Binding(kinds=("ghost", "gem")).bind(world, "it")
    player, gem = map(world.kinds.index, ("player", "gem"))
    assert binding.to_model_ids(jnp.array([gem, player])).tolist() == [1, 2]
    assert binding.to_world_kinds(jnp.arange(2)).tolist() == [-1, gem]


@pytest.mark.parametrize(
    ("binding", "options", "message"),
    [
        (Binding(attributes=("mana",)), {}, "needs attributes .* mana"),
        (Binding(events=("sang",)), {}, "needs events .* sang"),
        (Binding(("ghost",)), {"required_kinds": ["ghost"]}, "needs kinds .* ghost"),
        (Binding(("player",)), {"pools": list(Pool)}, "not trained on .* gem"),
    ],
)
def test_a_world_that_does_not_fit_is_refused(world, binding, options, message):
    with pytest.raises(jw.JaxworldError, match=message):
        binding.bind(world, "it", **options)
