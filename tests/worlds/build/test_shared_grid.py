"""Mazes that share one mesh play and look as they do with a mesh each, and those with doors can be played through."""

from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.levels import has_level, level_index, level_number
from jaxworld.terrain.sectors.shared_grid import SharedGridTerrain
from jaxworld.worlds.generators.mazes import CELL_SIZE, DOOR_COLOURS, generate_mazes

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def shared():
    return jw.make("maze", levels=5000, resolution=(8, 8))


def test_a_maze_is_the_same_in_a_shared_mesh_as_in_its_own(shared):
    own = jw.make("maze", levels=2, resolution=(8, 8))
    assert isinstance(shared.terrain, SharedGridTerrain) and not isinstance(own.terrain, SharedGridTerrain)

    def play(world, level):
        state = world.reset(KEY, level)
        for tick, turn in enumerate(np.random.default_rng(level).integers(-1, 2, 30).repeat(10)):
            state = world.step(state, jw.Action(forward=1.0, turn=float(turn)))
            if tick % 10 == 0:
                frame = world.render(state)
                yield state.entities.position, frame.rgb, frame.depth, frame.semantic

    for level in own.levels:
        jax.tree.map(np.testing.assert_array_equal, list(play(shared, level)), list(play(own, level)))


def test_a_level_costs_a_few_hundred_bytes_and_is_found_by_its_number(shared):
    per_level = [leaf for leaf in jax.tree.leaves(shared) if leaf.ndim and len(leaf) % 5000 == 0]
    assert sum(leaf.nbytes for leaf in per_level) < 700 * 5000
    assert shared.reset(KEY, 4999).level == 4999
    with pytest.raises(jw.JaxworldError, match="no level 5000"):
        shared.reset(KEY, 5000)


def test_a_range_of_levels_has_the_members_that_python_says():
    levels = range(7, 40, 3)
    numbers = np.arange(-5, 50, dtype=np.int32)
    with jax.numpy_dtype_promotion("standard"):
        assert numbers[np.asarray(has_level(levels, numbers))].tolist() == list(levels)
        assert not has_level(levels, jnp.float32(7.5))
        indices = level_index(levels, np.array(levels, np.int32))
        assert (indices.tolist(), level_number(levels, indices).tolist()) == (list(range(11)), list(levels))


def find_route(is_open, start, end):
    """Returns the centres of the squares on a shortest way between two points, by breadth-first search."""
    is_open = is_open[::-1].T  # by x and y
    start, end = (tuple((np.asarray(point[:2]) // CELL_SIZE).astype(int)) for point in (start, end))
    routes = {start: [start]}
    queue = deque([start])
    while end not in routes:
        x, y = square = queue.popleft()
        for neighbour in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
            if is_open[neighbour] and neighbour not in routes:
                routes[neighbour] = [*routes[square], neighbour]
                queue.append(neighbour)
    return (np.array(routes[end]) + 0.5) * CELL_SIZE


def walk_to(world, state, kind):
    """Walks to the entity of a kind, pressing use all the way, until it is there or stuck."""
    is_open = generate_mazes([int(state.level)], 3, 3).is_open[0]
    slot = np.argmax(np.asarray(state.entities.kind) == world.kinds.index(kind))
    for waypoint in find_route(is_open, state.entities.position[0], state.entities.position[slot]):
        for tick in range(101):
            offset = waypoint - np.asarray(state.entities.position)[0, :2]
            if np.hypot(*offset) < 16:
                break
            if tick == 100 or state.terminated:
                return state
            turn = np.arctan2(offset[1], offset[0]) - np.asarray(state.entities.yaw)[0]
            state = world.step(state, jw.Action(forward=1.0, yaw=float(turn), use=float(tick % 2)))
    return state


def test_a_maze_with_doors_is_won_with_its_keys_and_not_without():
    world = jw.make("maze", size=3, doors=3, levels=[11, 5, 2**31 - 1], resolution=(8, 8))
    for level in world.levels:
        state = world.reset(KEY, level)
        for colour in DOOR_COLOURS:
            state = walk_to(world, state, f"{colour}_key")
            assert state.entities.attributes[f"has_{colour}_key"][0] == 1
        state = walk_to(world, state, "goal")
        assert state.terminated and state.reward[0] > 0.99

    start = world.reset(KEY, 11)
    is_key = np.asarray(start.entities.kind) == world.kinds.index("red_key")
    without_key = start.replace(entities=start.entities.replace(active=start.entities.active & ~is_key))
    stuck = walk_to(world, without_key, "goal")
    assert not stuck.terminated and not np.asarray(stuck.terrain.shift).any()
