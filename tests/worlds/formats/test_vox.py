"""MagicaVoxel's .vox files."""

import struct

import jax
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.worlds.formats.vox import MARGIN, read_vox_level


def pack_ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def chunk(name, content=b"", children=b""):
    return name + pack_ints(len(content), len(children)) + content + children


def pack_dict(**entries):
    return pack_ints(len(entries)) + b"".join(
        pack_ints(len(word)) + word.encode() for pair in entries.items() for word in pair
    )


def model(size, *voxels):
    return chunk(b"SIZE", pack_ints(*size)) + chunk(b"XYZI", pack_ints(len(voxels)) + bytes(np.ravel(voxels).tolist()))


def transform_node(node, child, layer=-1, **frame):
    return chunk(b"nTRN", pack_ints(node) + pack_dict() + pack_ints(child, -1, layer, 1) + pack_dict(**frame))


def group_node(node, *children):
    return chunk(b"nGRP", pack_ints(node) + pack_dict() + pack_ints(len(children), *children))


def shape_node(node, number):
    return chunk(b"nSHP", pack_ints(node) + pack_dict() + pack_ints(1, number) + pack_dict())


def vox(*chunks):
    return b"VOX " + pack_ints(150) + chunk(b"MAIN", children=b"".join(chunks))


ROD = model((3, 1, 1), (0, 0, 0, 1), (1, 0, 0, 2), (2, 0, 0, 3))
SCENE = vox(
    *(ROD, transform_node(0, 1), group_node(1, 2, 4, 5), transform_node(2, 3), shape_node(3, 0)),
    transform_node(4, 3, _t="5 0 2", _r=str(1 | 0 << 2 | 1 << 4)),  # a quarter turn about z
    transform_node(5, 3, layer=1, _t="-40 0 0"),
    chunk(b"LAYR", pack_ints(1) + pack_dict(_hidden="1") + pack_ints(-1)),
    chunk(b"NOTE", b"anything"),
)


def read(tmp_path, data):
    (tmp_path / "a.vox").write_bytes(data)
    return read_vox_level(tmp_path / "a.vox", 32.0).layout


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
    assert [read(tmp_path, vox(ROD)).materials[index].tint for index in (1, 2)] == [(1, 1, 1), (1, 1, 0.8)]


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
        (vox(ROD[:24], chunk(b"XYZI", pack_ints(2**30))), "too few for what it says"),
        (vox(ROD, transform_node(0, 1), group_node(1, 0)), "holds itself"),
        (vox(ROD, transform_node(0, 7)), "node 7, which the file lacks"),
        (vox(ROD, transform_node(0, 1), shape_node(1, 4)), "model 4, and the file has 1"),
        (vox(ROD, transform_node(0, 1, _r="0"), shape_node(1, 0)), "rotation '0'"),
        (
            vox(ROD, *(group_node(index, index + 1, index + 1) for index in range(40)), shape_node(40, 0)),
            "more than 16,384 parts",
        ),
        (
            vox(ROD, group_node(0, 1, 2), transform_node(1, 2, _t="9000 9000 0"), shape_node(2, 0)),
            "A world holds at most",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_and_excess_are_named(tmp_path, data, message):
    with pytest.raises(jw.JaxworldError, match=rf"a\.vox.*{message}"):
        read(tmp_path, data)


def test_any_changed_byte_loads_or_is_refused(tmp_path):
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        data = bytearray(SCENE)
        data[random.integers(len(data))] = random.choice([0, 1, 45, 57, 128, 255])
        try:
            read(tmp_path, bytes(data))
        except jw.JaxworldError:
            refused += 1
    assert 100 < refused < 400
