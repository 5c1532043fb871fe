"""The shipped stages for entities and events, and the world that is made of them."""

import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.kinds import Activity
from jaxworld.evaluate import score
from jaxworld.learned.entities import events
from jaxworld.learned.entities.event_networks import status_features
from jaxworld.learned.entities.features import EntityFeatures
from jaxworld.learned.entities.sampling import RandomSampler
from jaxworld.ops.random import HashRng

KEY = jax.random.key(0)
VIZDOOM_TICKS = 306  # the mean length of an episode of ViZDoom's take_cover under random play


@pytest.fixture(scope="module")
def world():
    return jw.pretrained("doom/take_cover")


@jax.jit
def play(world, keys):
    """Returns each episode's states, with a random strafe that is held for four ticks."""

    def tick(state, strafe):
        state = world.step(state, jw.Action(strafe=strafe))
        return state, state

    def episode(key):
        strafes = jnp.repeat(jax.random.rademacher(key, (200,), float), 4)
        return jax.lax.scan(tick, world.reset(key), strafes)[1]

    return jax.vmap(episode)(keys)


def play_episodes(world):
    return jax.device_get(play(world, jax.random.split(KEY, 32)).replace(key=None))


@pytest.fixture(scope="module")
def states(world):
    return play_episodes(world)


def test_every_stage_is_learned(world):
    assert all(type(stage).__module__.startswith("jaxworld.learned.") for stage in world.stages.values())


@pytest.mark.parametrize("name", ["entities", "events"])
def test_the_stages_conform(world, name):
    for other in set(world.stages) - {name}:
        world = world.without_stage(other)
    jw.check_stage(world, name)


def test_episodes_last_as_long_as_vizdooms_and_end_with_the_players_death(states):
    assert states.tick[:, -1].mean() == pytest.approx(VIZDOOM_TICKS, rel=0.2)
    np.testing.assert_array_equal(states.terminated, states.entities.health[..., 0] <= 0)
    np.testing.assert_array_equal(states.reward.sum(axis=(1, 2)), states.tick[:, -1])
    np.testing.assert_array_equal(states.events["died"][..., 0].sum(axis=1), states.terminated[:, -1])


def test_fireballs_fly_at_vizdooms_speed_and_hurt_only_up_close(world, states):
    entities = states.entities
    is_fireball = entities.active & (entities.kind == world.kinds.index("imp_ball"))
    speeds = np.linalg.norm(entities.velocity[is_fireball & (entities.activity < Activity.DEATH)], axis=1)
    assert np.mean(abs(speeds - 10) < 0.3) > 0.9  # 0.96 as shipped

    distance = abs(entities.position - entities.position[:, :, :1])[..., :2].max(axis=3)
    nearest = np.where(is_fireball, distance, np.inf).min(axis=2)
    is_hurt = states.events["damage"][..., 0] > 0
    assert is_hurt.sum() >= len(is_hurt)
    assert np.mean(nearest[is_hurt] < 36) > 0.97


def test_the_timeout_is_a_parameter(world):
    states = play_episodes(world.with_params({"events/timeout": 20.0}))
    assert (states.tick[:, -1] == 20).all()
    assert states.truncated[:, -1].all()


def test_kinds_are_matched_by_name_and_a_rule_still_intervenes(world, world_from):
    text = """
    extends = "doom/take_cover"
    [[spawns]]
    kind = "column"
    at = [-200, 40]
    [[rules]]
    when = "tick == 150"
    then = "reward(1000)"
    """
    hybrid = world_from(textwrap.dedent(text))
    assert hybrid.kinds.index("imp") != world.kinds.index("imp")
    for name in set(hybrid.stages) - {"rules"}:
        hybrid = hybrid.without_stage(name)
    # Under other names, the stages must still find their memory.
    hybrid = hybrid.with_stage("fate", world.stages["events"]).with_stage("motion", world.stages["entities"])

    @jax.jit
    def play_immortal(world, state):
        def tick(state, _):
            state = state.replace(entities=state.entities.with_slot(0, health=1e4), terminated=jnp.bool(False))
            state = world.step(state, jw.Action())
            return state, (state.reward, state.entities.kind, state.entities.active)

        return jax.lax.scan(tick, state, length=400)[1]

    rewards, kinds, active = jax.device_get(play_immortal(hybrid, hybrid.reset(KEY)))
    assert rewards.sum() > 1300
    assert {hybrid.kinds.names[kind] for kind in kinds[active]} == {"player", "imp", "imp_ball", "column"}


@pytest.mark.parametrize(("child", "overflow"), [("imp", 0), ("imp_ball", 1)])
def test_only_a_projectile_that_finds_no_room_is_an_overflow(world, child, overflow, inside_jaxworld):
    """The model's own wrong arrivals can fill the other pools, which must not end a long run."""
    stage = world.stages["events"]

    @jax.jit
    def spawn_into_full_pools(state):
        taken = jnp.arange(len(state.entities.active)) == 2  # such a slot is empty, but not yet free
        state = state.replace(entities=state.entities.replace(active=~taken), events=state.events | {"taken": taken})
        features = EntityFeatures.from_state(world, state, stage.slots)
        status = status_features(jnp.ones((stage.slots, 1)), jnp.zeros((stage.slots, 2)))
        tick = events._Tick(features, features.present, status, RandomSampler(HashRng.from_key(KEY), 1.0, 0.0))
        children = jnp.zeros(stage.slots, int).at[1].set(stage.offspring.index(child) + 1)
        return stage._spawn(world, state, tick, events._SpawnRequests(children, jnp.int32(0), jnp.zeros(stage.width)))

    assert spawn_into_full_pools(world.reset(KEY)).overflow == overflow


def test_a_world_with_other_kinds_is_refused(world):
    other = jw.make("doom/basic")
    with pytest.raises(jw.JaxworldError, match=r"entities stage was not trained on .*cacodemon"):
        other.with_stage("behaviour", world.stages["entities"])
    with pytest.raises(jw.JaxworldError, match=r"events stage needs kinds .*imp_ball"):
        other.with_stage("damage", world.stages["events"])


def test_the_shipped_monsters_take_a_map_with_keens():
    pytest.importorskip("vizdoom")
    world = jw.make("freedoom2/MAP27", specials=False)
    assert "keen" in world.with_stage("behaviour", jw.pretrained("doom/entities")).stages["behaviour"].binding.kinds


def test_the_agent_that_never_saw_vizdoom_outlives_random_play_there():
    pytest.importorskip("vizdoom")
    assert score("agents/take_cover", "doom/take_cover", engine="vizdoom", episodes=8).mean_return > 2.5 * VIZDOOM_TICKS
