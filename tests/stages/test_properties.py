"""Properties, hate and patrols in one room. The expected figures were measured in ViZDoom."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.core.kinds import Activity
from jaxworld.stages.monsters.goals import hate, set_goal
from jaxworld.stages.properties import get_property, hurt_now, set_property

ROOM = """
terrain = { grid = "@....\\n.....", cell = 256, legend."." = { ceiling = 256 } }
kinds.player = { health = 100 }
kinds.guard = { height = 56, health = 20, solid = true, hunts = true, melee = { damage = 1 } }
kinds.flag = { radius = 8 }
"""
WORLD = f"""{ROOM}
spawns = [
    {{ kind = "guard", at = [400, 384], set = {{ tid = 5, walk_speed = 20, hates = 99, goal = 1, height = 50 }} }},
    {{ kind = "guard", at = [600, 100], set = {{ damage_factor = 0.7, is_invulnerable = 0, mass = 50 }} }},
    {{ kind = "flag", at = [700, 384, 200], set = {{ tid = 1, next_goal = 2, gravity = 1 }} }},
    {{ kind = "flag", at = [460, 184, 0], set = {{ tid = 2, next_goal = 1, goal_delay = 1, scale_x = 1 }} }},
]

[[rules]]
each = "guard"
when = "self.alpha == 0.5"
then = ["hunt(self, nearest(guard))", "self.render_style = style_shadow", "player.view_height = 20"]
"""
PLAYER, WALKER, SENTRY, FAR_FLAG, NEAR_FLAG = range(5)


@pytest.fixture(scope="module")
def world(world_from):
    return world_from(WORLD, resolution=(60, 80))


@pytest.fixture(scope="module")
def start(world):
    return world.reset(jax.random.key(0))


@pytest.fixture(autouse=True)
def standard_rules():
    with standard_promotion():
        yield


def only(slot):
    return jnp.arange(5) == slot


@jax.jit
def damage_stage(world, state):
    return world.stages["damage"](world, state, jw.Action(), state.key)


def play(world, state, ticks, forward=0.0):
    """Returns the entities after each tick, stacked."""
    history = []
    for _ in range(ticks):
        state = world.step(state, jw.Action(forward=forward))
        history.append(state.entities)
    return jax.tree.map(lambda *fields: np.stack(fields), *history)


def test_a_monster_turns_within_52_units_of_each_patrol_point_and_waits_for_the_next(world, start):
    run = play(world, start, 140)
    goal = run.attributes["goal-tid"][:, WALKER]
    first, second = np.flatnonzero(np.diff(goal))[:2] + 1
    assert run.position[first, WALKER, :2].tolist() == [660, 384]  # the first stride of 20 that ends within 52
    assert (run.activity[first : first + 35, WALKER] == Activity.IDLE).all()
    assert run.activity[first + 45, WALKER] == Activity.MOVE
    np.testing.assert_allclose(run.position[second, WALKER, :2], [660, 384] - 12 * np.full(2, 200**0.5), atol=0.01)
    assert (run.attributes["target"][:, WALKER] == -1).all()  # although it faced the player on the way back


def test_an_item_falls_and_a_slow_player_walks_as_in_vizdoom(world, start):
    run = play(world, set_property(world, start, "speed", only(PLAYER), 0.6), 22, forward=1.0)
    assert run.position[13:, FAR_FLAG, 2].tolist() == [109, 95, 80, 64, 47, 29, 10, 0, 0]
    distances = run.position[[4, 9], PLAYER, 0] - start.entities.position[PLAYER, 0]
    np.testing.assert_allclose(distances, [6.2, 19.7], atol=0.05)


def test_scripted_damage_lands_at_once_rounds_down_and_heals_up_to_full_health(world, start):
    hurt = jax.jit(lambda state, amount: hurt_now(world, state, only(PLAYER), amount))
    state = set_property(world, start, "damage_factor", only(PLAYER), 0.7)
    healths = []
    for amount in (15.0, 1.0, -4.0, -25.0, 200.0, -25.0):
        state = hurt(state, amount)
        healths.append(float(get_property(world, state, "health", PLAYER)))
    assert healths == [90, 90, 94, 100, -40, -40]
    assert state.events["died"].tolist() == [True, False, False]
    assert state.events["damage"][PLAYER] == 150
    assert hurt(set_property(world, start, "invulnerable", only(PLAYER), 1), 200.0).entities.health[PLAYER] == 100


@pytest.mark.parametrize(("hate_type", "target"), [(1, PLAYER), (5, -1)])
def test_the_type_of_hate_decides_whether_a_monster_turns_on_the_player(world, start, hate_type, target):
    state = hate(world, start, only(SENTRY), 99, hate_type)
    entities = state.entities.with_slot(SENTRY, hurt=10, attacker=PLAYER)
    state = state.replace(entities=entities, events=state.events | {"struck": only(SENTRY)[:3]})
    after = damage_stage(world, state).entities
    assert after.health[SENTRY] == 13
    assert after.attributes["target"][SENTRY] == target


@pytest.mark.parametrize(("hate_type", "target"), [(0, WALKER), (1, -1), (2, WALKER)])
def test_a_monster_finds_one_that_it_hates_behind_it_only_if_it_need_not_see(world, start, hate_type, target):
    state = set_goal(world, start, only(WALKER), 0, 0, 0)
    run = play(world, hate(world, state, only(SENTRY), 5, hate_type), 12)
    assert run.attributes["target"][-1, SENTRY] == target


def test_a_rule_reads_and_sets_properties_and_starts_a_hunt(world, start):
    after = world.step(set_property(world, start, "alpha", only(SENTRY), 0.5), jw.Action())
    assert after.entities.attributes["target"][1:3].tolist() == [-1, WALKER]
    assert [get_property(world, after, "render_style", slot) for slot in (WALKER, SENTRY)] == [1, 68]
    assert world.renderer.camera(after, PLAYER).z == 20


def test_frames_show_scale_and_render_style(world, start):
    entities = start.entities.with_slot(NEAR_FLAG, position=[300, 384, 0])
    in_view = start.replace(entities=entities.replace(active=only(PLAYER) | only(NEAR_FLAG)))

    def render(**properties):
        state = in_view
        for name, value in properties.items():
            state = set_property(world, state, name, only(NEAR_FLAG), value)
        frame = world.render(state)
        return np.asarray(frame.rgb, float), np.asarray(frame.instance == start.entities.id[NEAR_FLAG])

    background, hidden = render(render_style=0)
    _, narrow = render(scale_x=4)
    sprite, wide = render(scale_x=12)
    assert not hidden.any()
    assert wide.sum() == pytest.approx(3 * narrow.sum(), rel=0.15)
    for style, expected in ((64, 0.25 * sprite + 0.75 * background), (5, 0 * sprite), (68, 0.7 * background)):
        rgb, _ = render(scale_x=12, render_style=style, alpha=0.25)
        np.testing.assert_allclose(rgb[wide], expected[wide], atol=1.5)


def test_a_kinds_own_attribute_is_not_taken_for_the_property_of_that_name(world_from):
    world = world_from(ROOM + 'kinds.coin.attributes.mass = 3\nspawns = [{ kind = "coin", set = { mass = 4 } }]')
    assert "mass" in world.kinds.attributes
    assert "body-mass" not in world.kinds.attributes


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        ("self.walk_speed = 1", "'flag' has no property 'walk_speed': only players and actors do"),
        ("self.scalex = 1", "Did you mean 'scale_x'"),
        ("self.render_style = style_fuzy", "Did you mean 'style_fuzzy'"),
        ("hunt(self, player)", "is not a monster"),
    ],
)
def test_a_wrong_use_of_a_property_is_named(world_from, effect, message):
    with pytest.raises(jw.JaxworldError, match=message):
        world_from(ROOM + f'spawns = [{{ kind = "flag" }}]\nrules = [{{ each = "flag", then = "{effect}" }}]')
