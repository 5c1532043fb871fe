"""Videos with tables become recordings, however the tables were typed."""

import json
import math
import shutil

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.storage.media import write_media
from jaxworld.storage.recordings.importing import import_videos

GREYS = [20, 90, 160, 230]
HEADER = ["frame", "forward", "mouse_yaw", "x", "y", "yaw_degrees", "reward", "done", "caption", "ammo"]
ROWS = [
    [0, 1, 0.25, 10.5, -3, 90, 0, 0, "a hall, lit", 5],
    [1, -1, 0, 11.5, -3, 180, 0, 0, "a café", 4],
    [2, 0, -0.125, 12.5, -4, 45, 2.5, 1, "", 4],
    [0, 1, 0, 0, 0, 0, 0, 0, "again", 9],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def as_csv(separator=",", cell=str):
    lines = [[f'"{text}"' if separator in text else text for text in map(cell, row)] for row in [HEADER, *ROWS]]
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "walk.mp4"
    write_media(path, np.broadcast_to(np.uint8(GREYS)[:, None, None, None], (4, 16, 512, 3)), 20)
    return path


@pytest.fixture
def imported(video, tmp_path):
    def run(table, **options):
        (tmp_path / "walk.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        return import_videos(shutil.copy(video, tmp_path), tmp_path / "out", **options)

    return run


TABLES = {
    "clean": as_csv(),
    "german": as_csv(";", lambda cell: str(cell).replace(".", ",")).encode("cp1252"),
    "excel": as_csv("\t").replace("\n", "\t\r\n").encode("utf-16"),
    "typed": "\ufeffMy walk: x and y\n\n" + as_csv("|").replace("mouse_yaw", " Mouse Yaw ").replace("\n", "\n||\n\n"),
    "spaces": as_csv(" ").replace(" \n", " 4\n").replace("1  4", '1 "" 4'),
    "joined": "x and y\n" + as_csv().replace("\n2,", "\n" + ",".join(HEADER).upper() + "\n2,"),
    "records": json.dumps({"Rows": [{name.upper(): cell for name, cell in row.items()} for row in RECORDS]}),
    "columns": json.dumps({name: [row[name] for row in RECORDS] for name in HEADER}),
    "lines": "\n\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_form_of_a_table_gives_the_same_episodes(imported, name):
    recording = imported(TABLES[name], resolution=(4, 6))
    assert (recording.lengths.tolist(), recording.about["fps"]) == ([3, 1], 20)
    episode = recording.episode(0)
    expected = {
        "action/forward": [[1], [-1], [0]],
        "action/yaw": [[0.25], [0], [-0.125]],
        "state/entities/position": [[[10.5, -3, 0]], [[11.5, -3, 0]], [[12.5, -4, 0]]],
        "state/entities/yaw": [[math.pi / 2], [math.pi], [math.pi / 4]],
        "reward": [[0], [0], [2.5]],
        "is_terminal": [False, False, True],
        "extra/ammo": [5, 4, 4],
    }
    assert episode.keys() == {*expected, "rgb", "caption", "clip/name", "clip/digest"}
    for field, values in expected.items():
        np.testing.assert_allclose(episode[field], values, rtol=1e-6)
    assert episode["caption"].tolist() == ["a hall, lit", "a café", ""]
    assert episode["rgb"].shape == (3, 4, 6, 3)
    np.testing.assert_allclose(episode["rgb"].mean(axis=(1, 2, 3)), GREYS[:3], atol=3)


def test_buttons_add_up_and_a_yaw_without_a_position_is_the_mouse(imported):
    with pytest.warns(jw.JaxworldWarning, match="yaw is read as radians, but reaches 30"):
        episode = imported("MOVE_LEFT,MOVE_RIGHT,yaw\nyes,,0\nTRUE,1,0\n0,1,30\n0,0,0\n").episode(0)
    assert episode["action/strafe"][:, 0].tolist() == [-1, 0, 1, 0]
    assert episode["action/yaw"][2, 0] == 30


BAD_TABLES = {
    r"walk.mp4 has 4 frames, and .*walk.csv has 3 rows": "forward\n1\n1\n1\n",
    r"has 4 frames, and .* has 5 rows": "forward" + "\n1" * 5,
    "walk.csv, line 4: forward is 'w', not a number": "forward\n1\n\nw\n1\n1",
    "line 2: x is '', not a number": "x,y\n,1",
    "line 2: x is '1,234', in which ',' may": "x;y\n1,234;1",
    "line 2: x is '1.234', in which '.' may": "x;y\n1.234;1,5",
    "line 2: use is 'NaN', not a number": "use\nNaN",
    "line 3: it has 1 cells, and the header has 2": "x,y\n1,2\n1\n",
    "line 3: frame is '2', after 0": "frame,use\n0,1\n2,1\n3,1\n4,1",
    "two columns are named use": "use,USE\n1,1",
    "done and terminal both give": "done,terminal\n1,1",
    "no header names a known column": "1,0\n0,1",
    "no rows": "forward\n",
    "line 1, column 14: not JSON": '[{"forward": ]',
    "columns of one length": '{"forward": [1, 2], "use": [1]}',
    "not a text file": b"PK\3\4\0\0\1\2",
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_a_bad_table_is_refused_by_place_and_cause_before_any_write(imported, tmp_path, cause):
    with pytest.raises(jw.JaxworldError, match=cause):
        imported(BAD_TABLES[cause])
    assert not (tmp_path / "out").exists()


def test_a_video_must_be_one_and_have_a_table(video, tmp_path):
    shutil.copy(video, tmp_path)
    with pytest.raises(jw.JaxworldError, match=r"walk\.mp4: it has no table"):
        import_videos(tmp_path, tmp_path / "out")
    (tmp_path / "rows.csv").write_text(as_csv())
    for data in (video.read_bytes()[:-300], b"ffconcat version 1.0\nfile walk.mp4\n"):
        (tmp_path / "bad.mp4").write_bytes(data)
        with pytest.raises(jw.JaxworldError, match=r"bad\.mp4: this is not a video, or it is damaged"):
            import_videos(tmp_path / "bad.mp4", tmp_path / "out", table=tmp_path / "rows.csv")


def test_a_stopped_import_goes_on_without_repeats(imported, monkeypatch):
    add = jw.Recorder.add
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(jw.Recorder, "add", lambda recorder, episode: 1 / 0 if len(recorder) else add(recorder, episode))
        imported(TABLES["clean"])
    for name in ("german", "lines"):
        assert imported(TABLES[name]).lengths.tolist() == [3, 1]
    with pytest.raises(jw.JaxworldError, match=r"walk\.mp4 cannot be added to .*out: rgb is uint8\[T, 4, 6, 3\]"):
        imported(TABLES["clean"], resolution=(4, 6))


def test_frame_rates_may_differ_only_a_little(tmp_path):
    for name, fps in (("a", 30), ("b", 29.97), ("c", 20)):
        write_media(tmp_path / f"{name}.mp4", np.zeros((2, 2, 512, 3), np.uint8), fps)
        (tmp_path / f"{name}.csv").write_text("use\n1\n0")
    with pytest.raises(jw.JaxworldError, match=r"c\.mp4 cannot be added .* fps = 30\.0, not 20\.0"):
        import_videos(tmp_path, tmp_path / "out")
    assert len(jw.Recording(tmp_path / "out")) == 2


def test_gf_minecraft_comes_in_our_axes_with_actions_before_their_frames(video, tmp_path):
    def entry(ws, ad, scs, yaw, yaw_delta, pos):
        return dict(ws=ws, ad=ad, scs=scs, pitch=30, yaw=yaw, pitch_delta=0.5, yaw_delta=yaw_delta, pos=pos)  # noqa: C408

    actions = {
        "3": entry(0, 0, 3, 90, 0, [-1, 64, 1]),
        "0": entry(9, 9, 9, 0, 9, [0, 64, 0]),
        "1": entry(1, 1, 1, 0, 0, [0, 64, 1]),  # yaw 0 faces +z
        "2": entry(2, 2, 2, 90, 6, [-1, 64, 1]),  # a quarter turn to the right faces -x
    }
    for folder in ("video", "metadata"):
        (tmp_path / folder).mkdir()
    for name in ("seed_1_part_1", "seed_2_part_2"):
        shutil.copy(video, tmp_path / "video" / f"{name}.mp4")
        (tmp_path / "metadata" / f"{name}.json").write_text(json.dumps({"biome": "plains", "actions": actions}))
    (tmp_path / "annotation.csv").write_text(
        "Original video name,Start frame index,End frame index,Prompt\n"
        'seed_1_part_1.mp4,0,1,"Grass,\nwet"\nseed_1_part_1.mp4,3,80,Sand\nseed_2_part.mp4,0,3,Snow\n'
    )
    first, second = import_videos(tmp_path, tmp_path / "out")
    pressed = {
        name: first[f"action/{name}"][:, 0].tolist() for name in ("forward", "strafe", "jump", "crouch", "sprint")
    }
    assert list(pressed.values()) == [[1, -1, 0, 0], [-1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]
    position, yaw = first["state/entities/position"][:, 0], first["state/entities/yaw"][:, 0]
    np.testing.assert_allclose(
        np.diff(position, axis=0)[:2] / 32, [[np.cos(a), np.sin(a), 0] for a in yaw[1:3]], atol=1e-6
    )
    np.testing.assert_allclose(np.diff(np.unwrap(yaw)), first["action/yaw"][:3, 0], atol=1e-6)
    assert first["action/yaw"][1, 0] == pytest.approx(-math.pi / 2)
    assert (position[0, 2], first["state/entities/pitch"][0, 0]) == pytest.approx((2048, -math.pi / 6))
    assert first["caption"].tolist() == ["Grass,\nwet", "Grass,\nwet", "", "Sand"]
    assert (second["caption"][3], second["extra/biome"][0]) == ("Snow", "plains")


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        ([str(2**60 + step) for step in range(4)], [2**60 + step for step in range(4)]),
        (["007", "010", "1e3", "2"], None),
        (["1767139200.123456789", "1767139200.123456788", "1", "2"], None),
        (["no", "47", "1", "2"], None),
        (["1_0", "2", "3", "4"], None),
        (["0.1", "1.000000000000000056e-01", "1e3", "-2"], [0.1, 0.1, 1000, -2]),
    ],
)
def test_no_cell_of_an_extra_column_changes(imported, cells, kept):
    table = "forward;own\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert imported(table).episode(0)["extra/own"].tolist() == (kept or cells)


def test_a_row_may_begin_with_a_hash_where_that_is_text(imported):
    table = "caption,forward\n# a remark\n#1 imp ahead,1\n" + "walks,1\n" * 3
    assert imported(table).episode(0)["caption"].tolist() == ["#1 imp ahead", "walks", "walks", "walks"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("forward,weapon\n1,2.9\n" + "1,0\n" * 3, "line 2: weapon is '2.9'"),
        ("forward,caption\n" + "1,a\n" * 3 + "1," + "a" * 3000, "line 5: caption takes 3,000 bytes"),
    ],
)
def test_a_cell_that_cannot_be_kept_is_refused(imported, table, message):
    with pytest.raises(jw.JaxworldError, match=message):
        imported(table)


def test_a_video_is_not_imported_again_with_a_corrected_table(imported):
    recording = imported("forward\n1\n1\n1\n1\n")
    with pytest.raises(jw.JaxworldError, match="already holds this video"):
        imported("forward\n1\n1\n1\n0\n")
    assert len(jw.Recording(recording.name)) == 1
