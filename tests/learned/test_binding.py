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
    binding = Binding(kinds=("ghost", "gem")).to(world, "it")
    player, gem = map(world.kinds.index, ("player", "gem"))
    assert binding.own_rows(jnp.array([gem, player])).tolist() == [1, 2]
    assert binding.world_rows(jnp.arange(2)).tolist() == [-1, gem]


@pytest.mark.parametrize(
    ("binding", "demands", "message"),
    [
        (Binding(attributes=("mana",)), {}, "needs attributes .* mana"),
        (Binding(events=("sang",)), {}, "needs events .* sang"),
        (Binding(("ghost",)), {"needed": ["ghost"]}, "needs kinds .* ghost"),
        (Binding(("player",)), {"pools": list(Pool)}, "not trained on .* gem"),
    ],
)
def test_a_world_that_does_not_fit_is_refused(world, binding, demands, message):
    with pytest.raises(jw.JaxworldError, match=message):
        binding.to(world, "it", **demands)
