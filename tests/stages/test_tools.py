"""The tools of a user's stage: spawning, damage, sight and rays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.conformance import check_reads
from jaxworld.stages import tools
from tests.core.test_stage import make_stage

KEY = jax.random.key(0)
# Along x: the player at 32, a goblin at 160, a wall from 192 to 256, and another goblin at 288.
HALL = """
terrain = { grid = "@.g#g", legend.g.kind = "goblin" }
episode = { start_tick = 0, damage_made_reward = 1 }
kinds.goblin = { category = "monster", health = 10, height = 56, solid = true, drops = "coin" }
kinds.coin = { slots = 2 }
stages = { damage = true, control = false, movement = false }
"""
NEAR = 1
FAR = 2


@pytest.fixture(scope="module")
def hall(world_from):
    return world_from(HALL)


@pytest.fixture(scope="module")
def start(hall):
    return hall.reset(KEY)


def shoot(world, state):
    """Shoots east and west from the player, and hits nothing in the west."""
    victims = tools.hitscan(world, state, 0, jnp.array([0, jnp.pi]))
    return tools.damage(world, state, victims, 6, attacker=0)


SHOOTER = make_stage(shoot, reads=tools.READS, writes=tools.DAMAGE_WRITES)


def test_damage_is_blamed_so_rewards_deaths_and_drops_follow(hall, start):
    world = hall.with_stage("shoot", SHOOTER, before="damage")
    check_reads(world, "shoot", start)
    hurt = world.step(start, jw.Action())
    assert hurt.entities.health[:3].tolist() == [100, 4, 10]
    assert hurt.reward == 6  # which only the blamed player earns
    killed = world.step(hurt, jw.Action())
    assert killed.events["died"].tolist() == [False, True, False]
    coins = killed.entities.active & (killed.entities.kind == world.kinds.index("coin"))
    assert killed.entities.position[coins, 0].tolist() == [160]


def test_damage_adds_up_ignores_what_cannot_be_hurt_and_has_a_gradient(hall, start):
    def pending(amount):
        victims = jnp.array([NEAR, NEAR, -1, 3, 99, FAR])
        state = tools.damage(hall, start, victims, amount * jnp.array([1.0, 2, 4, 8, 16, -1]), attacker=4)
        return state.entities.attributes["hurt"], state.events["struck"]

    (hurt, struck), (gradient, _) = jax.jit(lambda: jax.jvp(pending, (2.0,), (1.0,)))()
    assert hurt.tolist() == [0, 6, 0]
    assert gradient.tolist() == [0, 3, 0]
    assert not struck.any()  # slot 4 is for an item, which cannot be blamed


@pytest.mark.parametrize("voxels", [False, True])
def test_sight_rays_and_spawns_respect_the_walls_of_both_terrains(world_from, hall, voxels):
    world = world_from(HALL, voxels=True) if voxels else hall

    @jax.jit
    def use_tools(world, state):
        sight = tools.in_sight(world, state, 0, jnp.array([NEAR, FAR, -1, 3]))
        rays = tools.cast_rays(world, state, [32, 32, 40], [[320, 0, 0], [80, 0, 0], [0, 0, -80]])
        victims = tools.hitscan(world, state, jnp.array([0, NEAR, NEAR]), jnp.array([0, 0, jnp.pi]), slope=0)
        positions = [[96, 32], [224, 32], [32, 32], [100, 32], [104, 32]]
        state, slots = tools.spawn(world, state, "Coin", positions, where=jnp.arange(5) != 2, yaw=jnp.arange(5))
        return sight, rays, victims, state, slots

    sight, rays, victims, state, slots = use_tools(world, world.reset(KEY))
    assert sight.tolist() == [True, False, False, False]
    np.testing.assert_allclose(rays, [0.5, 1, 0.5], atol=1e-3)
    assert victims.tolist() == [NEAR, -1, 0]
    # One coin would be in the wall, one is masked, and the last finds no slot. Only that one is an overflow.
    assert slots.tolist() == [3, -1, -1, 4, -1]
    assert state.overflow == 1
    assert state.entities.position[3:].tolist() == [[96, 32, 0], [100, 32, 0]]
    assert state.entities.yaw[3:].tolist() == [0, 3]


def test_a_spawn_with_a_key_finds_a_free_place(hall, start):
    spawn = functools.partial(tools.spawn, hall, start, "coin")
    states, slots = jax.jit(jax.vmap(lambda key: spawn(key=key)))(jax.random.split(KEY, 32))
    x = np.asarray(states.entities.position[:, 3, 0])
    assert (slots == 3).all() and len(set(x)) == 32
    assert ((x > 0) & (x < 192)).all()  # the cell beyond the wall is full of its goblin


def spawning(*arguments, **keywords):
    return lambda world, state: tools.spawn(world, state, *arguments, **keywords)[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (shoot, r'runs after the stage "damage".*before="damage"'),
        (lambda world, state: shoot(world.without_stage("damage"), state), "has none.*stages.damage = true"),
        (lambda world, state: tools.damage(world, state, state.entities.active, 1), "integer slots.*goes in `where`"),
        (lambda world, state: tools.damage(world, state, jnp.arange(2), jnp.ones(3)), r"victim \(2,\), amount \(3,\)"),
        (lambda world, state: tools.cast_rays(world, state, [0, 0], [0, 0, 1]), r"origin.*\[..., 3\], not \[2\]"),
        (spawning("medikit", [0, 0]), "unknown kind 'medikit'.*kinds.medikit.slots = 8"),
        (spawning("player", [0, 0]), "cannot add a player"),
        (spawning("coin"), "needs a `position`, or a `key`"),
        (spawning("coin", [0, 0], hurt=1), "spawn of 'coin': unknown field 'hurt'"),
        (spawning("coin", [0, 0], velocity=[1, 2]), r"velocity of spawn must broadcast to \[3\]"),
    ],
)
def test_a_tool_that_cannot_do_its_job_names_the_stage_and_the_cause(hall, start, function, message):
    world = hall.with_stage("mine", make_stage(function, reads=()))
    with pytest.raises(jw.JaxworldError, match=f"^stage 'mine'.*{message}"):
        check_reads(world, "mine", start)


def test_a_kind_without_slots_is_refused(hall, start):
    full = hall.replace(kinds=hall.kinds.replace(pool_ends=(1, 3, 3, 3, 3)))
    with pytest.raises(jw.JaxworldError, match="no slots for 'coin'"):
        tools.spawn(full, start, "coin", [0, 0])
