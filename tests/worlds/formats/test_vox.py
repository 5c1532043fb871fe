import struct

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.worlds.formats.vox import MARGIN, vox_level


def numbers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def chunk(name, content=b"", children=b""):
    return name + numbers(len(content), len(children)) + content + children


def table(**entries):
    return numbers(len(entries)) + b"".join(
        numbers(len(word)) + word.encode() for pair in entries.items() for word in pair
    )


def model(size, *voxels):
    return chunk(b"SIZE", numbers(*size)) + chunk(b"XYZI", numbers(len(voxels)) + bytes(np.ravel(voxels).tolist()))


def move(node, child, layer=-1, **frame):
    return chunk(b"nTRN", numbers(node) + table() + numbers(child, -1, layer, 1) + table(**frame))


def group(node, *children):
    return chunk(b"nGRP", numbers(node) + table() + numbers(len(children), *children))


def shape(node, number):
    return chunk(b"nSHP", numbers(node) + table() + numbers(1, number) + table())


def vox(*chunks):
    return b"VOX " + numbers(150) + chunk(b"MAIN", children=b"".join(chunks))


ROD = model((3, 1, 1), (0, 0, 0, 1), (1, 0, 0, 2), (2, 0, 0, 3))
SCENE = vox(
    *(ROD, move(0, 1), group(1, 2, 4, 5), move(2, 3), shape(3, 0)),
    move(4, 3, _t="5 0 2", _r=str(1 | 0 << 2 | 1 << 4)),  # a quarter turn about z
    move(5, 3, layer=1, _t="-40 0 0"),
    chunk(b"LAYR", numbers(1) + table(_hidden="1") + numbers(-1)),
    chunk(b"NOTE", b"anything"),
)


def read(tmp_path, data):
    (tmp_path / "a.vox").write_bytes(data)
    return vox_level(tmp_path / "a.vox", 32.0).layout


def test_a_scene_moves_turns_and_hides_its_models(tmp_path):
    voxels = read(tmp_path, SCENE).voxels[MARGIN:-MARGIN, MARGIN:-MARGIN, 1:]
    assert voxels.shape == (6, 3, 3) and np.count_nonzero(voxels) == 6
    assert voxels[:3, 1, 0].tolist() == voxels[5, :, 2].tolist() == [1, 2, 3]


def test_a_model_is_drawn_in_its_own_colours_before_the_player(tmp_path):
    wall = model((5, 1, 3), *((x, 0, z, 7) for x in range(5) for z in range(3)))
    palette = np.zeros((256, 4), np.uint8)
    palette[6] = 200, 100, 20, 255
    (tmp_path / "Wall.VOX").write_bytes(vox(wall, chunk(b"RGBA", palette.tobytes())))
    world = jw.make(tmp_path / "Wall.VOX", resolution=(21, 21))
    frame = world.render(world.reset(jax.random.key(0)))
    assert frame.depth[10, 10] == pytest.approx(6.5 * 32) and "digging" in world.stages
    np.testing.assert_allclose(frame.rgb[10, 10] / frame.rgb[10, 10, 0], [1, 0.5, 0.1], atol=0.02)
    assert [read(tmp_path, vox(ROD)).materials[at].tint for at in (1, 2)] == [(1, 1, 1), (1, 1, 0.8)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"PK\3\4" + bytes(40), "not a MagicaVoxel file"),
        (vox(ROD)[:-3], "cut short"),
        (vox(ROD[:-3]), "byte 44: this chunk runs past the end"),
        (vox(), "shows no voxels"),
        (vox(model((300, 1, 1))), "SIZE chunk at byte 20: the model is 300 x 1 x 1; each side must be from 1 to 256"),
        (vox(model((2, 2, 2), (5, 0, 0, 1))), r"a voxel lies at \[5, 0, 0\]"),
        (vox(ROD[24:]), "no SIZE chunk"),
        (vox(ROD[:24], chunk(b"XYZI", numbers(2**30))), "too few for what it says"),
        (vox(ROD, move(0, 1), group(1, 0)), "holds itself"),
        (vox(ROD, move(0, 7)), "node 7, which the file lacks"),
        (vox(ROD, move(0, 1), shape(1, 4)), "model 4, and the file has 1"),
        (vox(ROD, move(0, 1, _r="0"), shape(1, 0)), "rotation '0'"),
        (vox(ROD, *(group(at, at + 1, at + 1) for at in range(40)), shape(40, 0)), "more than 16,384 parts"),
        (vox(ROD, group(0, 1, 2), move(1, 2, _t="9000 9000 0"), shape(2, 0)), "A world holds at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_and_excess_are_named(tmp_path, data, message):
    with pytest.raises(jw.JaxworldError, match=rf"a\.vox.*{message}"):
        read(tmp_path, data)


def test_any_changed_byte_loads_or_is_refused(tmp_path):
    random, refused = np.random.default_rng(0), 0
    for _ in range(400):
        data = bytearray(SCENE)
        data[random.integers(len(data))] = random.choice([0, 1, 45, 57, 128, 255])
        try:
            read(tmp_path, bytes(data))
        except jw.JaxworldError:
            refused += 1
    assert 100 < refused < 400
