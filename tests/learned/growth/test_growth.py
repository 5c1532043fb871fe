"""Worlds that are known only in part, and the stages that grow them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.learned.binding import Binding
from jaxworld.learned.growth import Completion, Discovery, unexplored
from jaxworld.learned.growth.network import CropNetwork, CropNetworkConfig
from jaxworld.learned.growth.visibility import visible_voxels
from jaxworld.terrain.voxels.crops import Crop, CropShape
from tests.accelerators import colliding_sums, export
from tests.conftest import assert_same
from tests.learned.growth.rooms import known_voxels, rooms, solid_voxels, voxel_materials

KEY = jax.random.key(0)
KINDS = ("dragon", "gem")
SHAPE = CropShape(side=16, layers=8, below=2)
DESIGN = CropNetworkConfig(width=8, depth=1, grain=2)
NOTHING = np.zeros((1, 16, 16, 8), bool)


def random_weights(network, *inputs):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, KEY, *inputs)["params"]
    return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)


@pytest.fixture(scope="module")
def completion():
    """A stage that mostly predicts a floor at the player's own level, with noise that depends on its inputs."""
    weights = random_weights(CropNetwork(DESIGN), DESIGN.pool(NOTHING, NOTHING))
    weights["logits"]["bias"] = np.tile(np.float32([9, 9, -9, -9, -9, -9, -9, 0]), 16)
    return Completion(weights, np.float32(0), DESIGN, SHAPE, 16.0)


@pytest.fixture(scope="module")
def discovery():
    inputs = DESIGN.pool(*[NOTHING] * 3), np.zeros((1, 2, 2, len(KINDS)), np.float32)
    weights = random_weights(CropNetwork(DESIGN, len(KINDS)), *inputs)
    return Discovery(weights, np.float32(10), np.float32(1), DESIGN, SHAPE, 16.0, Binding(KINDS))


@pytest.fixture(scope="module")
def truth(world_from):
    return world_from(rooms(), resolution=(24, 32))


@pytest.fixture(scope="module")
def world(truth, completion, discovery):
    return unexplored(truth).with_stage("completion", completion).with_stage("discovery", discovery)


def walk(world, state, ticks=60):
    states = [state]
    for _ in range(ticks):
        states.append(world.step(states[-1], jw.Action(forward=-1.0, strafe=0.3)))
    return states


@standard_promotion()
def test_a_view_reveals_what_rays_reach_and_little_more():
    solid = np.ones((24, 24, 8), bool)
    solid[1:23, 1:23, 1:7] = False
    solid[12, :14] = True
    eye = np.float32([5.3, 8.6, 3.5])
    seen = np.asarray(jax.jit(visible_voxels)(solid, eye, 0.2, 0.0))

    # March many random rays through the field of view in small steps.
    rng = np.random.default_rng(0)
    right = rng.uniform(-0.97, 0.97, 20_000)
    up = rng.uniform(-0.6, 0.6, 20_000)
    rays = np.stack([np.cos(0.2) + right * np.sin(0.2), np.sin(0.2) - right * np.cos(0.2), up], axis=1)
    reached = np.zeros_like(solid)
    marching = np.ones(len(rays), bool)
    for depth in np.arange(0, 24, 0.05):
        voxel = tuple((eye + depth * rays[marching]).astype(int).T)
        reached[voxel] = True
        marching[marching] = ~solid[voxel]
    assert (seen & reached).sum() > 0.95 * reached.sum()
    assert (seen & ~reached).sum() < 0.25 * reached.sum()
    assert not seen[:4].any()
    assert not seen[13:, :12].any()


def test_an_episode_starts_with_only_its_first_view(truth, world):
    true_state = truth.reset(KEY)
    state = world.reset(KEY)
    known = known_voxels(world, state)
    material = voxel_materials(world, state)
    assert 0 < known.mean() < 0.1
    np.testing.assert_array_equal(material[known], voxel_materials(truth, true_state)[known])
    assert solid_voxels(world, state)[~known].all()
    assert not material[~known].any()
    assert true_state.entities.active.sum() == 5
    assert state.entities.active.sum() == 2
    assert np.mean(world.render(state).depth == truth.render(true_state).depth) > 0.97


def test_the_unknown_stops_a_body_and_is_drawn_black(world):
    state = world.reset(KEY)
    behind = state.replace(entities=state.entities.with_slot(0, yaw=np.pi))
    assert not world.render(behind).rgb.any()
    assert world.render(state).rgb.any()
    stuck = walk(world.without_stage("completion").without_stage("discovery"), state)[-1]
    assert state.entities.position[0, 0] - stuck.entities.position[0, 0] < 17


def test_what_is_hidden_has_no_effect(world_from, world, truth):
    other = unexplored(world_from(rooms(hidden=".xx."), resolution=(24, 32)))
    assert not np.array_equal(other.terrain.voxels.words, world.terrain.voxels.words)
    swapped = world.replace(terrain=world.terrain.replace(voxels=other.terrain.voxels))
    assert_same(walk(swapped, swapped.reset(KEY))[-1], walk(world, world.reset(KEY))[-1])


@standard_promotion()
def test_completion_writes_its_prediction_on_unknown_voxels_only(world, completion):
    before = world.reset(KEY)
    after = world.step(before, jw.Action())
    crop = world.terrain.crop(before, 0, SHAPE)
    box = tuple(slice(max(low, 0), low + size) for low, size in zip(crop.corner.tolist(), (16, 16, 8), strict=True))
    known = known_voxels(world, before)
    inside = np.zeros_like(known)
    inside[box] = True
    np.testing.assert_array_equal(known_voxels(world, after), known | inside)
    np.testing.assert_array_equal(voxel_materials(world, after)[known], voxel_materials(world, before)[known])

    read = jax.jit(lambda terrain: (crop.solid(terrain), crop.read(terrain.edits.known)))
    solid_before, known_before = jax.device_get(read(before.terrain))
    solid_after, known_after = jax.device_get(read(after.terrain))
    predicted = np.asarray(jax.jit(Completion.logits)(completion, solid_before[None], known_before[None]))[0] > 0
    new = known_after & ~known_before
    assert 0 < predicted[new].mean() < 1
    np.testing.assert_array_equal(solid_after[new], predicted[new])


def test_what_was_written_stays_as_the_player_walks_on(world):
    states = walk(world, world.reset(KEY))
    early = known_voxels(world, states[1])
    late = known_voxels(world, states[-1])
    assert states[0].entities.position[0, 0] - states[-1].entities.position[0, 0] > 64
    assert late.sum() > early.sum()
    assert late[early].all()
    np.testing.assert_array_equal(voxel_materials(world, states[-1])[early], voxel_materials(world, states[1])[early])


def test_an_unknown_voxel_is_neither_air_nor_solid(completion):
    logits = jax.jit(Completion.logits)
    unknown = logits(completion, NOTHING, NOTHING)
    np.testing.assert_array_equal(unknown, logits(completion, ~NOTHING, NOTHING))
    for solid in (NOTHING, ~NOTHING):
        assert not np.allclose(unknown, logits(completion, solid, ~NOTHING), atol=0.01)


def test_entities_are_found_once_and_only_on_floor_that_was_unknown(world):
    states = walk(world, world.reset(KEY))
    first = jax.device_get(states[0].entities)
    last = jax.device_get(states[-1].entities)
    new = last.active & ~first.active
    assert new.sum() >= 2
    assert set(last.kind[new].tolist()) == {world.kinds.index("gem")}
    assert len(set(last.id[last.active].tolist())) == last.active.sum()
    x, y, z = np.floor((last.position[new] - np.asarray(world.terrain.origin)) / 16).astype(int).T
    solid = solid_voxels(world, states[-1])
    assert not known_voxels(world, states[0])[x, y, z].any()
    assert (solid[x, y, z - 1] & ~solid[x, y, z]).all()

    still = states[1]
    for _ in range(12):
        still = world.step(still, jw.Action())
    assert (still.next_id, still.overflow) == (states[1].next_id, states[1].overflow)


def test_entities_without_a_slot_are_counted(world):
    crowded = world.with_params({"discovery/abundance": 1e4})
    state = crowded.step(crowded.reset(KEY), jw.Action())
    assert state.entities.active.all()
    assert state.overflow > 0


def test_a_full_pool_leaves_voxels_unknown_and_counts_them(world):
    voxels = world.terrain.voxels.replace(pool=3)
    terrain_state = world.reset(KEY).terrain
    terrain_state = terrain_state.replace(
        edits=voxels.empty_edits().replace(known=jnp.zeros_like(terrain_state.edits.known))
    )
    crop = Crop(voxels, SHAPE, np.int32([-4, -4, -2]))
    ones = np.ones((16, 16, 8), np.int32)
    terrain_state, refused = jax.jit(crop.write)(terrain_state, ones, ones > 0)
    assert refused == 9 - 3
    assert np.bitwise_count(terrain_state.edits.known).sum() == 3 * 16 * 6


@standard_promotion()
def test_a_voxel_that_is_dug_becomes_known(world):
    state = world.reset(KEY)
    terrain_state, _ = jax.jit(world.terrain.voxels.with_voxel)(state.terrain, np.int32([3, 3, 2]), np.int32(0), True)
    dug = state.replace(terrain=terrain_state)
    assert np.argwhere(known_voxels(world, dug) & ~known_voxels(world, state)).tolist() == [[3, 3, 2]]
    assert np.argwhere(solid_voxels(world, dug) != solid_voxels(world, state)).tolist() == [[3, 3, 2]]


@pytest.mark.parametrize("name", ["completion", "discovery"])
def test_the_stages_conform(world, name):
    jw.check_stage(world.without_stage("outcome"), name)


def test_a_grown_world_continues_identically_after_saving(world, tmp_path):
    state = walk(world, world.reset(KEY), 10)[-1]
    jw.save(tmp_path / "grown", (world, state))
    assert_same(walk(*jw.load(tmp_path / "grown"))[-1], walk(world, state)[-1])


def test_a_growing_world_exports_for_accelerators(world):
    states = jax.eval_shape(jax.vmap(world.reset), jax.random.split(KEY, 2))
    exported = export(jax.vmap(lambda state: world.step(state, jw.Action(forward=1.0))), states)
    assert "stablehlo.dot_general" in exported.mlir_module()
    assert not colliding_sums(exported)


def test_a_world_that_is_known_has_no_mask(truth):
    assert truth.reset(KEY).terrain.edits is None


def test_worlds_that_do_not_fit_are_refused(world_from, truth, world, completion, discovery):
    for call, message in [
        (lambda: unexplored(world_from(rooms().replace("voxels = 16", ""))), "only voxels"),
        (lambda: unexplored(world), "already"),
        (lambda: unexplored(truth, chunks=0), "chunks must be"),
        (lambda: truth.with_stage("completion", completion), r"unexplored\("),
        (lambda: world.with_stage("completion", completion.replace(voxel=32.0)), "voxels=32"),
        (lambda: world.with_stage("discovery", discovery.replace(binding=Binding(("dragon",)))), "knows dragon"),
        (lambda: world.step(truth.reset(KEY), jw.Action()), "another world"),
    ]:
        with pytest.raises(jw.JaxworldError, match=message):
            call()
