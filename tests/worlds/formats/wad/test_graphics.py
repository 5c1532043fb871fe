"""A WAD's textures, flats and sprites."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from jaxworld.errors import JaxworldError, JaxworldWarning
from jaxworld.worlds.formats.wad.container import Wad, installed_iwad
from jaxworld.worlds.formats.wad.graphics import WadGraphics
from tests import wadkit
from tests.wadkit import in_namespace, patch, texture_lumps

COLOURS = np.random.default_rng(0).integers(256, size=(256, 3), dtype=np.uint8)
PALETTE = [("PLAYPAL", COLOURS.tobytes()), ("COLORMAP", np.repeat(np.arange(34, dtype=np.uint8), 256).tobytes())]
PATCHES = in_namespace("P", [("BACK", patch([[1, 2], [3, 4]])), ("FRONT", patch([[-1, 7], [8, 9]]))])


@pytest.fixture
def load_graphics(tmp_path):
    """Opens WADs, each given as a list of lumps, on top of one that has only a palette."""

    def load_graphics(*files):
        paths = [wadkit.write_wad(tmp_path / f"{n}.wad", lumps) for n, lumps in enumerate([*files, PALETTE])]
        return WadGraphics([Wad.open(path) for path in paths])

    return load_graphics


def texel_rows(picture):
    """Returns a picture's palette indices as nested lists, with -1 where it is transparent."""
    return np.where(picture.opaque, picture.indices.astype(int), -1).tolist()


def encode(pixels, format="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def test_each_shade_of_the_palette_goes_through_the_colour_map(load_graphics):
    np.testing.assert_array_equal(load_graphics().palette.colours, np.broadcast_to(COLOURS[:32, None], (32, 256, 3)))


def test_patches_are_layered_clipped_and_scaled(load_graphics):
    placements = [("BACK", 0, 0), ("FRONT", 1, 0), ("FRONT", 3, -1), ("BACK", 50, 0)]
    wall = load_graphics([*texture_lumps({"WALL": (4, 2, placements)}, scale=(16, 0)), *PATCHES]).texture("wall")
    assert texel_rows(wall) == [[1, 2, 7, 8], [3, 8, 9, -1]]
    assert wall.scale == (2, 1)


def test_the_users_file_comes_first_even_for_patches(load_graphics):
    base = [*texture_lumps({"A": (1, 1, [("BACK", 0, 0)]), "B": (1, 1, [("BACK", 0, 0)])}), *PATCHES]
    user = [*texture_lumps({"B": (1, 1, [("FRONT", 0, -1)])}), ("BACK", patch([[5]]))]
    graphics = load_graphics(user, base)
    assert (texel_rows(graphics.texture("A")), texel_rows(graphics.texture("B"))) == ([[5]], [[8]])
    assert graphics.texture_names() == ["A", "B"]


def test_walls_and_flats_stand_in_for_each_other(load_graphics):
    flats = in_namespace("FF", [("BOTH", bytes([1]) * 64**2), ("FLOOR", bytes(range(128)) * 128)])
    walls = in_namespace("TX", [("WALL", patch([[2]]))])
    graphics = load_graphics(
        [*flats, *walls, *texture_lumps({"BOTH": (1, 1, [("LOGO", 0, 0)])}), ("LOGO", patch([[3]]))]
    )
    assert (graphics.flat("BOTH").indices[0, 0], graphics.texture("BOTH").indices[0, 0]) == (1, 3)
    assert texel_rows(graphics.texture("FLOOR")) == [list(range(128))] * 128
    assert (texel_rows(graphics.flat("WALL")), texel_rows(graphics.flat("LOGO"))) == ([[2]], [[3]])
    assert graphics.flat_names() == ["BOTH", "FLOOR"]
    assert (graphics.texture("ABSENT"), graphics.flat("ABSENT"), graphics.texture("COLORMAP")) == (None, None, None)


@pytest.mark.parametrize(("side", "scale"), [(32, 1), (64, 1), (128, 2), (256, 4)])
def test_a_large_raw_flat_still_covers_64_units(load_graphics, side, scale):
    flat = load_graphics(in_namespace("F", [("FLOOR", bytes(side**2))])).flat("FLOOR")
    assert (flat.indices.shape, flat.scale) == ((side, side), (scale, scale))


def test_the_textures_lump_defines_walls_flats_and_sprites(load_graphics):
    text = b"""// texture NO, 1, 1
        Texture optional "Wall", 3, 2 { XScale 2.0 YScale 0.5 Patch "back", 1, 0 { FlipX } WorldPanning }
        flat Turned, 2, 2 { patch BACK, 0, 0 { rotate 90 } }
        WallTexture Nested, 1, 1 { Patch Wall, -1, 0 }
        Texture Loop, 1, 1 { Patch Loop, 0, 0 }
        Sprite BALLA0, 1, 1 { Offset 3, 4 Patch BACK, 0, 0 }"""
    graphics = load_graphics([("TEXTURES", text), *PATCHES])
    assert (texel_rows(graphics.texture("WALL")), graphics.texture("WALL").scale) == (
        [[-1, 2, 1], [-1, 4, 3]],
        (2, 0.5),
    )
    assert texel_rows(graphics.flat("TURNED")) == [[3, 1], [4, 2]]
    assert texel_rows(graphics.texture("NESTED")) == [[2]]
    assert graphics.texture("LOOP") is None
    assert graphics.sprite("BALL", "A")[0].origin == (3, 4)


def test_a_missing_patch_is_left_out_with_a_warning(load_graphics):
    walls = {"PART": (1, 1, [("BACK", 0, 0), ("GONE", 0, 0)]), "NONE": (1, 1, [("GONE", 0, 0)])}
    graphics = load_graphics([*texture_lumps(walls), *PATCHES])
    with pytest.warns(JaxworldWarning, match="texture PART: drawn without patch GONE"):
        assert texel_rows(graphics.texture("PART")) == [[1]]
    assert graphics.texture("NONE") is None


def test_a_tall_patch_counts_rows_from_its_last_post(load_graphics):
    column = bytes([254, 1, 0, 5, 0, 100, 2, 0, 6, 7, 0, 255])
    tall = load_graphics([("TALL", struct.pack("<4hI", 1, 400, 0, 0, 12) + column)]).texture("TALL")
    assert np.flatnonzero(tall.opaque).tolist() == [254, 354, 355]
    assert tall.indices[tall.opaque].tolist() == [5, 6, 7]


def test_a_png_keeps_its_origin_and_holes(load_graphics):
    pixels = np.dstack([COLOURS[None, [10, 20, 30]] ^ 1, np.array([[255, 0, 200]], np.uint8)])
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"grAb", struct.pack(">ii", 2, -5))
    (picture,) = load_graphics(in_namespace("S", [("BALLA0", encode(pixels, pnginfo=chunks))])).sprite("ball", "a")
    assert (texel_rows(picture), picture.origin) == ([[10, -1, 30]], (2, -5))


@pytest.mark.parametrize(("format", "side", "slack"), [("PNG", 32, 0), ("JPEG", 32, 0), ("PNG", 300, 14)])
def test_true_colour_takes_the_nearest_in_the_palette(load_graphics, format, side, slack):
    data = encode(np.random.default_rng(1).integers(256, size=(side, side, 3), dtype=np.uint8), format)
    chosen = load_graphics(in_namespace("F", [("NOISE", data)])).flat("NOISE").indices[0]
    distances = np.linalg.norm(np.asarray(Image.open(io.BytesIO(data)), float)[0, :, None] - COLOURS, axis=-1)
    assert (distances[np.arange(side), chosen] <= distances.min(axis=1) + slack).all()


def test_rotations_are_ordered_mirrored_and_filled_in(load_graphics):
    names = ("IMPSA1", "IMPSA2A8", "IMPSA3A7", "IMPSA4A6", "IMPSA5", "IMPSB1", "IMPSC1")
    base = in_namespace("S", [(name, patch([[n, 9, 9]], origin=(0, 1))) for n, name in enumerate(names)])
    sprites = load_graphics(in_namespace("SS", [("IMPSC0", patch([[8]]))]), base)
    views = sprites.sprite("IMPS", "A")
    assert [texel_rows(view)[0] for view in views] == [*([n, 9, 9] for n in range(5)), *([9, 9, n] for n in (3, 2, 1))]
    assert (views[1].origin, views[7].origin) == ((0, 1), (2, 1))
    assert [texel_rows(view) for view in sprites.sprite("IMPS", "B")] == [[[5, 9, 9]]] * 8
    assert [texel_rows(view) for view in sprites.sprite("IMPS", "C")] == [[[8]]]
    assert sprites.sprite("IMPS", "D") is None


@pytest.mark.parametrize(
    ("lumps", "message"),
    [
        (in_namespace("TX", [("BAD", patch([[1], [2], [3]])[:-3])]), "lump BAD: damaged picture: column 0"),
        (in_namespace("TX", [("BAD", b"junk")]), "lump BAD: damaged picture"),
        (in_namespace("F", [("BAD", bytes(100))]), "lump BAD: .*not a raw flat"),
        (in_namespace("TX", [("BAD", encode(COLOURS)[:200])]), "lump BAD: damaged PNG"),
        (in_namespace("TX", [("BAD", encode(np.zeros((1, 4097), np.uint8)))]), "lump BAD: the picture is 4097x1"),
        (texture_lumps({"BAD": (5000, 1, [])}), "lump TEXTURE1, texture BAD: .* 1 to 4096"),
        (texture_lumps({"BAD": (1, 1, [("A", 0, 0)] * 257)}), "lump TEXTURE1, texture BAD: it has 257 patches"),
        (texture_lumps({})[1:], "lump TEXTURE1: no PNAMES"),
        ([*texture_lumps({}), ("TEXTURE1", struct.pack("<I", 10**6))], "lump TEXTURE1: .*limit is 32,768"),
        ([*texture_lumps({}), ("TEXTURE1", struct.pack("<2I", 1, 99))], "lump TEXTURE1: texture 0 lies past"),
        ([*texture_lumps({}), ("PNAMES", struct.pack("<I", 3))], "lump PNAMES: it is cut off"),
        ([("TEXTURES", b"texture BAD, wide, 4 {}")], "lump TEXTURES, texture BAD: expected a number"),
        ([("PLAYPAL", b"abc"), ("BAD", patch([[1]]))], "lump PLAYPAL: it has 3 bytes, but needs 768"),
    ],
)
def test_damage_is_named_by_file_and_lump(load_graphics, lumps, message):
    with pytest.raises(JaxworldError, match=rf"0\.wad, {message}"):
        load_graphics(lumps).texture("BAD")


def test_without_a_palette_the_message_asks_for_an_iwad(tmp_path):
    with pytest.raises(JaxworldError, match=r"no PLAYPAL lump\. Pictures need an IWAD"):
        _ = WadGraphics([Wad.open(wadkit.write_wad(tmp_path / "a.wad", []))]).palette


def test_freedoom_has_the_standard_pictures():
    freedoom = WadGraphics([Wad.open(installed_iwad("freedoom2"))])
    brightness = freedoom.palette.colours.mean(axis=(1, 2))
    assert (np.diff(brightness) < 0).all()
    assert freedoom.texture("STARTAN2").indices.shape == (128, 128)
    assert freedoom.texture("STARTAN2").opaque.all() and not freedoom.texture("MIDGRATE").opaque.all()
    assert freedoom.texture("STARTAN2") is freedoom.texture("startan2")
    assert {freedoom.flat(name).indices.shape for name in freedoom.flat_names()} == {(64, 64)}
    assert (len(freedoom.sprite("TROO", "A")), len(freedoom.sprite("MEDI", "A"))) == (8, 1)
