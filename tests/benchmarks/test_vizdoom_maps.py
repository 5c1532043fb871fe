"""The poses and the frames that the measures take from ViZDoom."""

import pytest

from jaxworld.vizdoom.env import Pose
from measures.vizdoom_maps import open_viewer
from tests.wadkit import Room, Thing, box, write_map

pytest.importorskip("vizdoom")

YARD = [Room(box(0, 0, 1024, 512), ceiling_texture="F_SKY1")]


def test_view_has_depth_in_units_and_masks(tmp_path):
    wad = write_map(tmp_path / "yard.wad", YARD, [Thing(64, 64), Thing(300, 200, type=2028)])
    with open_viewer(wad) as viewer:
        actual, view = viewer.view(Pose(200, 256, 0))
        raised, _ = viewer.view(Pose(200, 256, 2.0, 0.3))
    assert actual.position.tolist() == [200, 256, 0]
    assert (raised.yaw, raised.pitch) == pytest.approx((2.0, 0.3), abs=1e-3)
    assert view.depth[55, 80] == pytest.approx(824, abs=8)
    assert view.sky[0].all() and not view.sky[60:].any()
    assert view.sprites[:, 80:].any() and not view.sprites[:, :80].any()
