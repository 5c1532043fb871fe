"""The shipped stages for entities and events, and the world that is made of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.kinds import Activity
from jaxworld.evaluate import score

KEY = jax.random.key(0)
ENGINE_TICKS = 306  # the mean length of ViZDoom's take_cover under random play


@pytest.fixture(scope="module")
def world():
    return jw.pretrained("doom/take_cover")


@jax.jit
def play(world, keys):
    """Each episode's states, under a key drawn anew every four ticks."""

    def episode(key):
        def tick(state, strafe):
            return (state := world.step(state, jw.Action(strafe=strafe))), state

        return jax.lax.scan(tick, world.reset(key), jnp.repeat(jax.random.rademacher(key, (200,), float), 4))[1]

    return jax.vmap(episode)(keys)


def episodes(world):
    return jax.device_get(play(world, jax.random.split(KEY, 32)).replace(key=None))


@pytest.fixture(scope="module")
def played(world):
    return episodes(world)


def test_every_stage_is_learned(world):
    assert all(type(stage).__module__.startswith("jaxworld.learned.") for stage in world.stages.values())


@pytest.mark.parametrize("name", ["entities", "events"])
def test_the_stages_conform(world, name):
    jw.check_stage(world, name)


def test_episodes_last_as_the_engines_do_and_end_with_the_players_death(played):
    assert played.tick[:, -1].mean() == pytest.approx(ENGINE_TICKS, rel=0.2)
    np.testing.assert_array_equal(played.terminated, played.entities.health[..., 0] <= 0)
    np.testing.assert_array_equal(played.reward.sum(axis=(1, 2)), played.tick[:, -1])
    np.testing.assert_array_equal(played.events["died"][..., 0].sum(axis=1), played.terminated[:, -1])


def test_fireballs_fly_at_the_engines_speed_and_hurt_only_up_close(world, played):
    entities = played.entities
    flying = entities.active & (entities.kind == world.kinds.index("imp_ball")) & (entities.activity < Activity.DEATH)
    assert np.mean(abs(np.linalg.norm(entities.velocity[flying], axis=1) - 10) < 0.3) > 0.9  # 0.96 as shipped
    apart = abs(entities.position - entities.position[:, :, :1])[..., :2].max(axis=3)
    nearest = np.where(entities.active & (entities.kind == world.kinds.index("imp_ball")), apart, np.inf).min(axis=2)
    hurt = played.events["damage"][..., 0] > 0
    assert hurt.sum() >= len(hurt) and np.mean(nearest[hurt] < 36) > 0.97


def test_the_timeout_is_a_parameter(world):
    played = episodes(world.with_params({"events/timeout": 20.0}))
    assert (played.tick[:, -1] == 20).all() and played.truncated[:, -1].all()


def test_kinds_are_matched_by_name_and_a_rule_still_intervenes(world, world_from):
    text = """extends = "doom/take_cover"
    [[spawns]]
    kind = "column"
    at = [-200, 40]
    [[rules]]
    when = "tick == 150"
    then = "reward(1000)"
    """
    mixed = world_from(text.replace("    ", ""))
    assert mixed.kinds.index("imp") != world.kinds.index("imp")
    for name in set(mixed.stages) - {"rules"}:
        mixed = mixed.without_stage(name)
    mixed = mixed.with_stage("fate", world.stages["events"]).with_stage("motion", world.stages["entities"])
    state, total, seen = mixed.reset(KEY), 0.0, set()
    for _ in range(400):
        state = mixed.step(
            state.replace(entities=state.entities.with_slot(0, health=1e4), terminated=jnp.bool(False)), jw.Action()
        )
        total += state.reward[0]
        seen |= {mixed.kinds.names[kind] for kind in np.asarray(state.entities.kind)[state.entities.active]}
    assert total > 1300 and seen == {"player", "imp", "imp_ball", "column"}


def test_a_world_with_other_kinds_is_refused(world):
    other = jw.make("doom/basic")
    with pytest.raises(jw.JaxworldError, match=r"entities stage was not trained on .*cacodemon"):
        other.with_stage("behaviour", world.stages["entities"])
    with pytest.raises(jw.JaxworldError, match=r"events stage needs kinds .*imp_ball"):
        other.with_stage("damage", world.stages["events"])


def test_the_agent_that_never_saw_the_engine_outlives_random_play_there():
    pytest.importorskip("vizdoom")
    assert score("agents/take_cover", "doom/take_cover", engine="vizdoom", episodes=8).mean_return > 1.5 * ENGINE_TICKS
