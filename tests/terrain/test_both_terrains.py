"""One world file on sectors and on voxels: walking, combat, rules, frames and gradients must work alike."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.frame import FAR, Semantic

YARD = '''
[terrain]
grid = """
oooo....#...
oooo....#...
........#...
..-.^.~.....
"""
legend."." = { light = 255 }
legend.o = { ceiling_texture = "sky" }
legend."-" = { floor = 16 }
legend."^" = { floor = 48, ceiling = 192 }
legend."~" = { damage = 5 }

[kinds.player]
inherits = "doom_player"

[[spawns]]
kind = "player"
at = [40, 160]

[[spawns]]
kind = "imp"
at = [700, 200]

[[spawns]]
kind = "clip"

[[rules]]
each = "imp"
when = "died(self)"
then = ["reward(1)", "teleport(player, x=160, y=32)"]
'''
TICKS = 200


@pytest.fixture(scope="module")
def worlds(world_from):
    return {
        name: world_from(YARD, voxels=size, resolution=(48, 64), weapon=False)
        for name, size in (("sectors", False), ("voxels", 16))
    }


@pytest.fixture(params=["sectors", "voxels"])
def world(request, worlds):
    return worlds[request.param]


def state_with_pose(world, x, y, yaw, imp=(700, 200, 0)):
    """Returns a first state with the player and the imp at given poses, and the clip out of the way."""
    state = world.reset(jax.random.key(0))
    clip_slot = len(state.entities.id) - 1
    for slot, pose in {0: (x, y, yaw), 1: imp, clip_slot: (740, 20, 0)}.items():
        state = world.place(state, x=float(pose[0]), y=float(pose[1]), yaw=float(pose[2]), entity=slot)
    return state


def record_state(world, state):
    return state


def play(world, state, forward=0.0, attack=0.0, jump=0.0):
    """Holds an action for `TICKS` ticks, and returns every state."""
    states = jax.tree.map(lambda field: field[None], state)
    action = jw.Action(forward=forward, attack=attack, jump=jump)
    _, run = jw.rollout(world, states, action, state.key, steps=TICKS, auto_reset=False, record=record_state)
    return jax.tree.map(lambda field: field[:, 0], run)


def test_a_player_slides_along_a_wall_into_its_corner(world):
    path = play(world, state_with_pose(world, 300, 200, 0.5), forward=1.0).entities.position[:, 0]
    assert path[:, 1].max() <= 240.01 and path[:, 0].max() <= 496.01
    np.testing.assert_allclose(path[-1], [496, 240, 0], atol=1)


def test_both_terrains_give_the_same_path_over_a_step(worlds):
    sectors, voxels = (
        play(world, state_with_pose(world, 40, 32, 0), forward=1.0).entities.position[:, 0] for world in worlds.values()
    )
    np.testing.assert_allclose(sectors, voxels, atol=0.5)
    assert sectors[:, 2].max() == 16 and 239 < sectors[-1, 0] <= 240


def test_a_jump_gets_on_to_a_ledge_and_a_floor_hurts(world):
    assert play(world, state_with_pose(world, 220, 32, 0), forward=1.0, jump=1.0).entities.position[:, 0, 0].max() > 330
    assert play(world, state_with_pose(world, 416, 32, 0)).entities.health[-1, 0] == 100 - 5 * 6


def test_walls_stop_shots_and_a_kill_runs_the_rule(world):
    assert play(world, state_with_pose(world, 400, 200, 0), attack=1.0).entities.health[20, 1] == 60
    run = play(world, state_with_pose(world, 40, 160, 0, imp=(200, 160, 0)), attack=1.0)
    assert run.reward.sum() == 1
    np.testing.assert_allclose(run.entities.position[np.argmax(run.reward[:, 0]), 0], [160, 32, 16])


def test_a_monster_sees_throws_and_closes_in(world):
    run = play(world, state_with_pose(world, 40, 160, 0, imp=(450, 160, np.pi)))
    assert run.entities.health[-1, 0] < 100 and run.entities.position[:, 1, 0].min() < 250
    assert (run.entities.active & (run.entities.kind == world.kinds.index("imp_ball"))).any()


def test_all_four_channels_agree(worlds):
    sectors, voxels = (
        world.render(state_with_pose(world, 40, 160, 0.2, imp=(200, 170, 3))) for world in worlds.values()
    )
    assert set(np.unique(voxels.semantic)) >= {
        Semantic.SKY,
        Semantic.WALL,
        Semantic.FLOOR,
        Semantic.CEILING,
        Semantic.MONSTER,
    }
    assert np.mean(sectors.semantic == voxels.semantic) > 0.95 and np.mean(sectors.instance == voxels.instance) > 0.99
    assert np.mean(np.isclose(sectors.depth, voxels.depth, rtol=0.01)) > 0.95 and voxels.depth.max() == FAR
    assert not np.any((sectors.semantic == Semantic.WALL) & (voxels.semantic == Semantic.SKY) & (sectors.depth < 300))
    shaded = [Semantic.WALL, Semantic.CEILING]  # voxels are darker on their sides and underneath
    alike = (sectors.semantic == voxels.semantic) & ~np.isin(sectors.semantic, shaded)
    assert np.corrcoef(sectors.rgb[alike].ravel(), voxels.rgb[alike].ravel())[0, 1] > 0.8


def test_the_neighbourhood_and_the_map_view_agree(worlds):
    sectors, voxels = (world.neighbourhood(state_with_pose(world, 230, 40, 0.3)) for world in worlds.values())
    chex.assert_trees_all_close(sectors, voxels, rtol=1e-7, atol=0.05)
    for world in worlds.values():
        assert len(np.unique(world.top_down(state_with_pose(world, 230, 40, 0), (48, 96)).reshape(-1, 3), axis=0)) >= 6


def test_gradients_through_a_slide_agree_and_those_of_depth_match_finite_differences(worlds):
    def derivatives(world):
        world = world.replace(stage_order=("control", "movement"))
        state = world.adopt(state_with_pose(world, 300, 215, 0.0))

        def outcome(yaw):
            start = state.replace(entities=state.entities.with_slot(0, yaw=yaw))
            end = jax.lax.scan(lambda now, _: (world.step(now, jw.Action(forward=1.0)), None), start, length=25)[0]
            return jnp.stack([end.entities.position[0, 0], world.render(start).depth[24, 32]])

        value_and_derivative = jax.jit(lambda yaw: jax.jvp(outcome, (yaw,), (1.0,)))
        (low, _), (_, derivative), (high, _) = (value_and_derivative(yaw) for yaw in (0.69, 0.7, 0.71))
        assert (
            float(derivative[1]) == pytest.approx(float(high[1] - low[1]) / 0.02, rel=0.01)
            and np.abs(derivative).min() > 10
        )
        return derivative

    np.testing.assert_allclose(*map(derivatives, worlds.values()), rtol=0.02)


def test_the_gradient_of_a_smooth_frame_points_to_the_true_yaw(world):
    def loss(yaw, target):
        state = state_with_pose(world, 100, 160, 0.3)
        rgb = world.render(state.replace(entities=state.entities.with_slot(0, yaw=yaw)), smooth=True).rgb
        return jnp.mean((rgb - target) ** 2), rgb

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    target = gradient(0.3, jnp.zeros((48, 64, 3)))[1]
    assert gradient(0.28, target)[0] < 0 < gradient(0.32, target)[0]
    assert np.abs(target - world.render(state_with_pose(world, 100, 160, 0.3)).rgb / 255).mean() < 0.06


def test_a_saved_world_and_state_have_the_same_future(world, tmp_path):
    state = state_with_pose(world, 40, 160, 0, imp=(300, 160, 3))
    jw.save(tmp_path / "both", (world, state))
    chex.assert_trees_all_equal(
        play(*jw.load(tmp_path / "both"), forward=1.0, attack=1.0), play(world, state, forward=1.0, attack=1.0)
    )
