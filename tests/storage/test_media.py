"""Videos and pictures, checked by decoding them again."""

import errno
import shutil

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from jaxworld.errors import JaxworldError, JaxworldOSError
from jaxworld.storage.media import TILE_GAP, check_media_path, tile, write_media


def flat_colour_frames(count, height, width):
    """Frames of four flat colours each, which a lossy codec keeps."""
    colours = np.random.default_rng(0).integers(0, 256, (count, 2, 2, 3), np.uint8)
    return colours[:, np.arange(height) * 2 // height][:, :, np.arange(width) * 2 // width]


def enlarge(frames, factor):
    return frames.repeat(factor, axis=-3).repeat(factor, axis=-2)


def read_gif(path):
    with Image.open(path) as gif:
        pairs = [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]
    return np.stack([frame for frame, _ in pairs]), [duration for _, duration in pairs]


def test_tiles_run_row_by_row_with_black_gaps():
    frames = np.random.default_rng(0).integers(1, 256, (2, 5, 4, 6, 3), np.uint8)
    grid = tile(frames)
    assert grid.shape == (2, 2 * 4 + TILE_GAP, 3 * 6 + 2 * TILE_GAP, 3)
    np.testing.assert_array_equal(grid[:, :4, -6:], frames[:, 2])
    np.testing.assert_array_equal(grid[:, -4:, :6], frames[:, 3])
    assert np.count_nonzero(grid) == frames.size
    assert tile(frames[0], columns=1).shape == (5 * 4 + 4 * TILE_GAP, 6, 3)
    np.testing.assert_array_equal(tile(frames[0, :1], columns=4), frames[0, 0])


@pytest.mark.filterwarnings("ignore:os.fork")  # the decoder forks; the encoder does not
@pytest.mark.parametrize(("height", "width", "size"), [(16, 16, (512, 512)), (33, 171, (514, 100)), (1, 601, (602, 2))])
def test_mp4_of_any_size_decodes_to_the_same_colours(tmp_path, capfd, height, width, size):
    frames = flat_colour_frames(5, height, width)
    write_media(tmp_path / "video.MP4", frames, 8.75)
    assert capfd.readouterr() == ("", "")
    details, *decoded = imageio_ffmpeg.read_frames(str(tmp_path / "video.MP4"))
    assert (details["codec"], details["size"], details["fps"]) == ("h264", size, 8.75)
    assert details["pix_fmt"].startswith("yuv420p")
    decoded = np.stack([np.frombuffer(frame, np.uint8).reshape(size[1], size[0], 3) for frame in decoded])
    corners = np.ix_(range(5), [0, -1], [0, -1])
    assert len(decoded) == 5
    np.testing.assert_allclose(decoded[corners].astype(int), frames[corners].astype(int), atol=8)


def test_gif_keeps_every_frame_and_the_pace(tmp_path):
    frames = flat_colour_frames(7, 10, 100)
    write_media(tmp_path / "video.gif", frames, 35)
    decoded, durations = read_gif(tmp_path / "video.gif")
    np.testing.assert_array_equal(decoded, enlarge(frames, 6))
    assert sum(durations) == 200


def test_fast_gif_drops_frames_instead_of_slowing_down(tmp_path):
    write_media(tmp_path / "video.gif", flat_colour_frames(20, 2, 64), 100)
    assert read_gif(tmp_path / "video.gif")[1] == [20] * 10


@pytest.mark.parametrize(("width", "factor"), [(64, 8), (160, 4), (700, 1)])
def test_png_is_the_last_frame_enlarged_without_blur(tmp_path, width, factor):
    frames = np.random.default_rng(0).integers(0, 256, (3, 5, width, 3), np.uint8)
    write_media(tmp_path / "new" / "last.Png", frames, 35)
    with Image.open(tmp_path / "new" / "last.Png") as image:
        np.testing.assert_array_equal(image, enlarge(frames[-1], factor))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("video.avi", r"\.avi is not a known format.*\.mp4, \.gif or \.png"),
        ("video", "no suffix"),
        ("taken.png", "already exists"),
        ("folder.gif", "not a plain file"),
        ("taken.png/video.mp4", "is a file, not a folder"),
    ],
)
def test_bad_path_is_refused_early(tmp_path, name, message):
    (tmp_path / "taken.png").write_text("mine")
    (tmp_path / "folder.gif").mkdir()
    with pytest.raises(JaxworldError, match=message):
        check_media_path(tmp_path / name, False)
    with pytest.raises(JaxworldError, match=message):
        write_media(tmp_path / name, flat_colour_frames(1, 4, 4), 35)
    assert (tmp_path / "taken.png").read_text() == "mine"


def test_checking_a_path_creates_nothing(tmp_path):
    assert check_media_path(tmp_path / "a" / "b.mp4", False) == tmp_path / "a" / "b.mp4"
    assert not list(tmp_path.iterdir())


def test_read_only_place_is_refused(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("os.mkdir", refuse)
    with pytest.raises(JaxworldOSError, match="cannot be written: Read-only file system"):
        check_media_path(tmp_path / "video.mp4", False)


def test_overwriting_replaces_the_file_only_if_the_encoder_succeeds(tmp_path, monkeypatch):
    path = tmp_path / "video.mp4"
    path.write_bytes(b"old")
    with monkeypatch.context() as patch:
        patch.setenv("IMAGEIO_FFMPEG_EXE", shutil.which("false"))
        with pytest.raises(JaxworldOSError, match="ffmpeg failed"):
            write_media(path, flat_colour_frames(3, 8, 8), 35, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
    write_media(path, flat_colour_frames(3, 8, 8), 35, overwrite=True)
    assert path.read_bytes()[4:8] == b"ftyp"


@pytest.mark.parametrize(
    ("frames", "fps", "message"),
    [
        (np.zeros((1, 4, 4, 3)), 35, "not float64"),
        (np.zeros((4, 4, 3), np.uint8), 35, r"not uint8\[4, 4, 3\]"),
        (np.zeros((0, 4, 4, 3), np.uint8), 35, "not empty"),
        (np.zeros((1, 4, 4, 3), np.uint8), 0, "fps must be"),
        (np.zeros((1, 4, 4, 3), np.uint8), float("nan"), "fps must be"),
    ],
)
def test_bad_frames_are_refused(tmp_path, frames, fps, message):
    with pytest.raises(JaxworldError, match=message):
        write_media(tmp_path / "video.gif", frames, fps)
