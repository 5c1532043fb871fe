"""A frame's positions, light and view, against the geometry that the world was made from."""

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.core.frame import WEAPON_INSTANCE

KEY = jax.random.key(0)
SIZE = (24, 32)
GRID = "#####\n#@..#\n#...#\n#####"  # its open cells span 128 to 512 in x, and 128 to 384 in y
ROOM = f'''
[terrain]
grid = """
{GRID}
"""
cell = 128
[kinds.post]
[kinds.tall_post]
height = 100
[[spawns]]
kind = "post"
at = [400, 300]
[[spawns]]
kind = "tall_post"
at = [400, 200]
'''


def look(world, pitch=0.0):
    state = world.place(world.reset(KEY), x=180.0, y=240.0, yaw=0.1)
    return state, world.render(state.replace(entities=state.entities.with_slot(0, pitch=pitch)))


@pytest.mark.parametrize("voxels", [False, True])
def test_each_pixel_lies_on_the_surface_that_it_shows(world_from, voxels):
    _, frame = look(world_from(ROOM, resolution=SIZE, voxels=voxels), pitch=0.2)
    x, y, z = np.moveaxis(np.asarray(frame.position), -1, 0)
    semantic = np.asarray(frame.semantic)
    assert (frame.position.shape, frame.position.dtype) == ((*SIZE, 3), np.float32)
    to_nearest_wall = np.min(np.abs([x - 128, x - 512, y - 128, y - 384]), axis=0)
    for surface, error in {
        jw.Semantic.FLOOR: z,
        jw.Semantic.CEILING: z - 128,
        jw.Semantic.WALL: to_nearest_wall,
    }.items():
        assert np.any(semantic == surface)
        np.testing.assert_allclose(error[semantic == surface], 0, atol=0.1)


def test_a_batch_has_each_frames_positions_and_a_frame_without_a_view_says_so(world_from):
    world = world_from(ROOM, resolution=SIZE)
    frames = [look(world, pitch)[1] for pitch in (0.0, 0.3)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *frames)
    np.testing.assert_allclose(batch.position, [frame.position for frame in frames], atol=1e-3)
    with pytest.raises(jw.JaxworldError, match="has no `view`"):
        _ = frames[0].replace(view=None).position


def test_light_is_the_factor_on_the_colours(world_from):
    world = world_from(ROOM, resolution=SIZE)
    dim, bright = (look(world.with_params({"renderer/light": level}))[1] for level in (110.0, 255.0))
    assert np.min(bright.light) == 255 > 1.5 * np.mean(dim.light)
    expected = np.float32(bright.rgb) * np.float32(dim.light)[..., None] / 255
    assert np.abs(np.float32(dim.rgb) - expected).mean() < 5  # the palette rounds each shade


def test_a_sprites_box_holds_its_pixels_and_names_its_kind(world_from):
    state, frame = jax.device_get(look(world_from(ROOM, resolution=SIZE)))
    boxes = frame.view.sprites
    rows = [list(boxes.instance).index(entity) for entity in state.entities.id[1:3]]
    assert np.count_nonzero(boxes.instance) == len(set(boxes.kind[rows])) == len(set(boxes.pose[rows])) == 2
    for row in rows:
        first_pixel = np.argwhere(frame.instance == boxes.instance[row]).min(axis=0)[::-1]
        np.testing.assert_allclose(boxes.corner[row] * SIZE[::-1], first_pixel, atol=1.5)


def test_a_pose_is_the_same_in_every_world_and_at_every_size():
    pytest.importorskip("vizdoom")
    poses = []
    for name, size in (("doom/arena", (32, 32)), ("freedoom2/MAP01", (64, 64))):
        world = jw.make(name, resolution=size)
        boxes = jax.device_get(world.render(world.reset(KEY)).view.sprites)
        poses.append(boxes.pose[boxes.instance == WEAPON_INSTANCE].item())
    assert poses[0] == poses[1] != 0


def test_a_place_is_its_level_whatever_else_the_world_has(world_from):
    def places(source, **options):
        return np.asarray(jw.make(source, **options).renderer.places).tolist()

    assert len(set(places("maze", levels=50))) == 50
    assert places("maze", levels=[7, 3]) == [places("maze", levels=50)[level] for level in (7, 3)]
    first_grid, second_grid = (world_from(f'terrain.grid = "{grid}"').renderer.places for grid in ("@.#.", "@#.."))
    assert first_grid != second_grid
    pytest.importorskip("vizdoom")
    first, second = places("freedoom2", map=["MAP02", "MAP01"], monsters=False)
    assert [second] == places("freedoom2/MAP01", specials=False) != [first]
