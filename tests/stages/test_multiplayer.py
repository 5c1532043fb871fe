"""Several players in one world: the duel's rules, the bot, and who sees whom."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely

import jaxworld as jw
from jaxworld.core.kinds import Activity

pytest.importorskip("vizdoom")

TICKS = 400
CORNERS = [[32, 32], [864, 32], [32, 736], [864, 736]]
# The pillars of the duel's grid, by the column and the row from the bottom of each 64-unit cell.
PILLARS = [(x, y) for x in (2, 10) for y in (2, 9)] + [(x, y) for x in (3, 11) for y in (2, 9)]
PILLARS += [(x, y) for x in (2, 11) for y in (3, 8)] + [(x, y) for x in (6, 7) for y in (5, 6)]


@pytest.fixture(scope="module")
def duel():
    return jw.make("doom/duel", resolution=(60, 160), weapon=False)


def whole_state(world, state):
    return state


def play(world, poses, health=(100, 100), **buttons):
    """The states of some ticks from two poses, with buttons held by each player."""
    state = world.reset(jax.random.key(0))
    for slot, (x, y, yaw) in enumerate(poses):
        state = world.place(state, x=float(x), y=float(y), yaw=float(yaw), entity=slot)
    state = state.replace(entities=state.entities.with_head(health=jnp.array(health, float)))
    held = {name: np.broadcast_to(np.float32(buttons.get(name, 0)), (TICKS, 1, 2)) for name in ("forward", "attack")}
    states = jax.tree.map(lambda field: field[None], state)
    _, states = jw.rollout(
        world, states, jw.Action(**held), state.key, steps=TICKS, auto_reset=False, record=whole_state
    )
    return jax.tree.map(lambda field: np.asarray(field[:, 0]), states.replace(key=None))


FACING = [(400, 96, 0), (480, 96, np.pi)]


@pytest.mark.parametrize("shooter", [0, 1])
def test_a_kill_is_a_frag_and_a_reward_taken_from_the_victim(duel, shooter):
    victim = 1 - shooter
    states = play(duel, FACING, attack=np.arange(2) == shooter)
    (death,) = np.flatnonzero(states.events["died"][:, victim])
    scores = states.entities.attributes
    assert np.flatnonzero(states.reward.any(axis=1)).tolist() == [death]
    assert states.reward[death, [shooter, victim]].tolist() == [1, -1]
    assert not scores["frags"][:death].any() and not states.terminated.any()
    assert scores["frags"][-1, [shooter, victim]].tolist() == [1, 0]
    assert scores["deaths"][-1, [shooter, victim]].tolist() == [0, 1]


def test_two_who_kill_each_other_both_score_and_respawn_healed_at_different_starts(duel):
    states = play(duel, FACING, health=(1, 1), attack=1)
    entities = states.entities
    death = np.flatnonzero(states.events["died"].all(axis=1))[0]
    assert entities.attributes["frags"][death].tolist() == [1, 1] and not states.reward[death].any()
    assert (entities.activity[death : death + 35, :2] >= Activity.DEATH).all()
    assert entities.attributes["shells"][death, :2].tolist() == [39, 39]
    back = death + 36
    assert entities.health[back, :2].tolist() == [100, 100]
    assert entities.attributes["shells"][back, :2].tolist() == [40, 40]
    assert entities.attributes["frags"][back].tolist() == entities.attributes["deaths"][back].tolist() == [1, 1]
    first, second = entities.position[back, :2, :2].tolist()
    assert first in CORNERS and second in CORNERS and first != second
    assert states.events["fired"][back:].any(axis=0).all()


def test_a_death_without_an_attacker_costs_a_frag(duel):
    states = play(duel, FACING, health=(100, 0))
    assert states.entities.attributes["frags"][-1].tolist() == [0, -1] and not states.reward.any()


def test_an_item_goes_to_whoever_touches_it_and_returns_after_its_delay(duel):
    states = play(duel, [(32, 32, 0), (416, 608, 0)], health=(10, 10))
    health = states.entities.health[:, :2]
    first, second = np.flatnonzero(np.diff(health[:, 1], prepend=10))
    assert (health[:, 0] == 10).all() and health[[first, second], 1].tolist() == [35, 60]
    assert second - first == pytest.approx(350, abs=2) and not states.overflow.any()


def test_players_who_run_at_each_other_stop_box_to_box(duel):
    x = play(duel, [(200, 32, 0), (600, 32, np.pi)], forward=1).entities.position[:, :2, 0]
    gap = x[:, 1] - x[:, 0]
    assert gap.min() >= 32 - 1e-3 and gap[-1] < 34 and x[-1].mean() == pytest.approx(400, abs=8)


def test_a_player_is_shown_walking_shooting_and_at_rest(duel):
    activity = play(duel, [(100, 32, 0), (32, 736, 0)], forward=[1, 0], attack=[0, 1]).entities.activity
    assert activity[30, 0] == Activity.MOVE and activity[-1, 0] == Activity.IDLE
    assert set(activity[:, 1]) == {Activity.IDLE, Activity.RANGED}


def test_each_player_sees_the_other_exactly_when_the_floor_plan_allows(duel):
    """A picture is narrower than 60 units and wider than 8, so poses with only that margin in view prove nothing."""
    walls = shapely.union_all([shapely.box(64 * x, 64 * y, 64 * x + 64, 64 * y + 64) for x, y in PILLARS])
    rng = np.random.default_rng(0)
    positions = rng.uniform([20, 20], [876, 748], (1000, 2, 2))
    positions = positions[(shapely.distance(walls, shapely.points(positions)) > 24).all(axis=1)]
    positions = positions[np.linalg.norm(positions[:, 0] - positions[:, 1], axis=1) > 64][:400]
    apart = positions[:, ::-1] - positions
    yaws = np.arctan2(apart[..., 1], apart[..., 0]) + rng.uniform(-1.2, 1.2, apart.shape[:2])

    def look(world, positions, yaws):
        state = world.reset(jax.random.key(0))
        for slot in range(2):
            state = world.place(state, x=positions[slot, 0], y=positions[slot, 1], yaw=yaws[slot], entity=slot)
        shown = jax.vmap(lambda player: world.render(state, player).instance)(jnp.arange(2))
        return jnp.any(shown[:, None] == state.entities.id[None, :2, None, None], axis=(2, 3))

    drawn = np.asarray(jax.jit(jax.vmap(look, (None, 0, 0)))(duel, positions, yaws))

    def in_view(half_width):
        """Returns whether each of 31 points across the other player is in view."""
        ahead = np.stack([np.cos(yaws), np.sin(yaws)], -1)
        left = np.stack([-np.sin(yaws), np.cos(yaws)], -1)
        rays = apart + np.linspace(-half_width, half_width, 31)[:, None, None, None] * left
        lines = shapely.linestrings(np.stack([positions + 0 * rays, positions + rays], axis=-2))
        return (np.abs(np.sum(rays * left, -1)) < np.sum(rays * ahead, -1)) & ~shapely.intersects(walls, lines)

    must = in_view(6).all(axis=0)
    may = in_view(30).any(axis=0)
    sees = drawn[:, [0, 1], [1, 0]]
    assert sees[must].all() and not sees[~may].any() and not drawn[:, [0, 1], [0, 1]].any()
    assert must.sum(axis=0).min() > 80 and (~may).sum(axis=0).min() > 80 and np.mean(may & ~must) < 0.15


def test_the_bot_roams_and_beats_a_random_player():
    world = jw.make("doom/duel", players=1)
    states = jax.vmap(world.reset)(jax.random.split(jax.random.key(0), 8))
    _, states = jw.rollout(
        world, states, jw.random_policy, jax.random.key(1), steps=525, repeat=4, auto_reset=False, record=whole_state
    )
    player, bot = np.asarray(states.entities.attributes["frags"][-1]).T
    assert (world.players, world.seats) == (1, 2) and states.truncated[-1].all()
    assert (bot > player).all() and bot.mean() > 4
    np.testing.assert_array_equal(states.reward.sum(axis=0)[:, 0], player - bot)
    cells = np.asarray(states.entities.position[:, :, 1, :2] // 128).swapaxes(0, 1)
    assert min(len(np.unique(path, axis=0)) for path in cells) > 20  # of 42
